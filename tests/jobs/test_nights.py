"""Any sequence of deliveries and jobs keeps the six rules of docs/nightly.md, row by row.

The model knows only ids: which are in which input file, and what each was last published as.
"""

import gzip
import hashlib
import io
import itertools
import os
import re
import secrets
from collections import Counter, defaultdict
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

import polars as pl
import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test

import scalebook as sb
from scalebook.files.locations import files_under, locate
from scalebook.files.remote import Remote
from scalebook.files.staging import write_file
from scalebook.sinks.table_change import TableChange
from support import IS_THOROUGH, fit, policies, require_everything

ROWS = 20
PICK = st.integers(0, 99)
FORMATS = st.sampled_from(["parquet", "csv", "csv.gz"])
MINE = b"the user's own file"


@cache
def artifacts():
    return [fit(policies(200, seed), numeric=["age"], target="cost", model={"penalty": 0}) for seed in (0, 1)]


def encoded(rows, name):
    content = io.BytesIO()
    (rows.write_parquet if name.endswith("parquet") else rows.write_csv)(content)
    return gzip.compress(content.getvalue()) if name.endswith(".gz") else content.getvalue()


class Killed(BaseException):
    pass


def kill_at(patch, step):
    """From that change to a file on, none succeeds. So the job cannot clear up, as after SIGKILL."""
    calls = itertools.count(1)

    def mortal(real):
        def call(place, *given, **named):
            # A dead job's turn would pass on by itself, but this process lives on.
            if ".lock/" not in str(place) and next(calls) >= step:
                raise Killed
            return real(place, *given, **named)

        return call

    for owner, names in (
        (os, ("replace", "link", "unlink", "rmdir")),
        (Remote, ("put", "unlink", "replace")),
    ):
        for name in names:
            patch.setattr(owner, name, mortal(getattr(owner, name)))
    patch.setattr(TableChange, "commit", mortal(TableChange.commit))


class Nights(RuleBasedStateMachine):
    def __init__(self, top, has_keys, seen):
        super().__init__()
        self.top, self.has_keys, self.seen = top / secrets.token_hex(4), has_keys, seen
        self.store = sb.Store(str(self.top / "store"))
        self.serials = itertools.count(1)
        self.inputs = {}  # path: rows
        self.strays, self.users_files = set(), set()
        self.published = {}  # id: its partition, its input values and its prediction
        self.unsettled = set()  # partitions that have had more than honest moves, and so may be held
        self.may_go = set()  # ids that a redelivery has left out
        self.accepted, self.held = set(), set()
        self.broken = set()  # partitions that the gate holds
        self.snapshots = 0
        self.promotions = []
        self.promote(0)
        for _ in range(3):
            self.deliver("parquet", is_broken=False)
        self.night(None)

    def new_path(self, day, format):
        return (
            f"day={day}/{next(self.serials)}.{format}"
            if self.has_keys
            else f"{day}-{next(self.serials)}.{format}"
        )

    def partition(self, path):
        return path.partition("/")[0] if self.has_keys else re.sub("csv.gz$", "parquet", path)

    def day(self, path):
        return path.removeprefix("day=").replace("/", "-").partition("-")[0]

    def pick(self, number):
        return sorted(self.inputs)[number % len(self.inputs)]

    def has_no_copy(self, path):
        """A changed copy is a snapshot, and one under another day's key may be meant. Both are published."""
        counts = Counter(id for rows in self.inputs.values() for id in rows["id"])
        return all(counts[id] == 1 for id in self.inputs[path]["id"])

    def put(self, path, rows, is_honest=False):
        write_file(self.top / "in" / path, encoded(rows, path))
        self.inputs[path] = rows
        self.unsettled |= set() if is_honest else {self.partition(path)}

    def remove(self, path):
        (self.top / "in" / path).unlink()
        self.unsettled.add(self.partition(path))
        return self.inputs.pop(path)

    def fresh(self, is_broken=False):
        return policies(ROWS, next(self.serials)).with_columns(pl.col("age") * (1000 if is_broken else 1))

    @rule(which=st.sampled_from([0, 1]))
    def promote(self, which):
        self.promotions.append(artifacts()[which])
        self.store.promote(self.promotions[-1], "production")

    @precondition(lambda self: len(self.promotions) > 1)
    @rule()
    def roll_back(self):
        self.promote(artifacts().index(self.promotions[-2]))

    @rule(format=FORMATS, is_broken=st.sampled_from([False, False, True]))
    def deliver(self, format, is_broken):
        self.put(self.new_path(next(self.serials), format), self.fresh(is_broken), not is_broken)

    @rule(number=PICK, format=FORMATS, is_broken=st.sampled_from([False, False, True]))
    def deliver_late(self, number, format, is_broken):
        """The day's first file may have expired long ago."""
        days = sorted({self.day(partition) for partition, *_ in self.published.values()})
        self.put(self.new_path(days[number % len(days)], format), self.fresh(is_broken), not is_broken)

    @precondition(lambda self: len(self.inputs) > 2)
    @rule(number=PICK)
    def expire(self, number):
        self.remove(self.pick(number))

    @rule(number=PICK)
    def correct_a_row(self, number):
        path = self.pick(number)
        rows = self.inputs[path].clone()
        rows[0, "cost"] += 1
        if self.has_no_copy(path):
            self.put(path, rows, is_honest=rows["age"].min() < 1000)

    @rule(number=PICK, share=st.sampled_from([0.5, 0.95]))
    def truncate(self, number, share):
        path = self.pick(number)
        rows = self.inputs[path]
        if len(rows) >= ROWS and self.has_no_copy(path):
            self.may_go |= set(rows["id"][int(share * len(rows)) :])
            self.put(path, rows.head(int(share * len(rows))))

    @rule(number=PICK, format=FORMATS)
    def rename(self, number, format):
        path = self.pick(number)
        self.put(self.new_path(self.day(path), format), self.remove(path).reverse())

    @rule(number=PICK, format=FORMATS)
    def copy(self, number, format):
        path = self.pick(number)
        self.put(self.new_path(self.day(path), format), self.inputs[path])

    @precondition(lambda self: len(self.inputs) > 2)
    @rule(first=PICK, second=PICK, format=FORMATS, to_a_new_day=st.booleans())
    def merge(self, first, second, format, to_a_new_day):
        paths = list(dict.fromkeys([self.pick(first), self.pick(second)]))
        day = next(self.serials) if to_a_new_day else self.day(paths[0])
        if all(map(self.has_no_copy, paths)):
            self.put(self.new_path(day, format), pl.concat(map(self.remove, paths)))

    @rule(number=PICK)
    def leave_a_stray(self, number):
        path = f"{self.pick(number)}.tmp"
        write_file(self.top / "in" / path, b"unfinished")
        self.strays.add(path)
        self.unsettled.add(self.partition(path))

    @rule()
    def repair(self):
        for path in self.strays:
            (self.top / "in" / path).unlink()
        self.strays = set()
        for path, rows in list(self.inputs.items()):
            if rows["age"].min() > 1000 and not set(rows["id"]) & self.accepted:
                self.put(path, rows.with_columns(pl.col("age") // 1000))

    @rule()
    def put_a_users_file_in_the_way(self):
        path = self.new_path(next(self.serials), "parquet")
        write_file(self.top / "out" / path, MINE)
        self.users_files.add(path)
        self.put(path, self.fresh())

    @rule(number=PICK)
    def damage_an_output(self, number):
        path = self.pick(number)
        name = path.replace("csv.gz", "parquet")
        if self.partition(path) not in self.unsettled | self.held and name in self.outputs():
            write_file(self.top / "out" / name, b"damaged")
            self.night(None)

    @rule(flag=st.sampled_from([None, None, None, "prune", "backfill"]))
    def night(self, flag):
        self.check(self.job(**{flag: True} if flag else {}), flag)

    @rule(step=st.integers(1, 16), number=PICK, expires=st.booleans())
    def kill(self, step, number, expires):
        self.killed_job(step)
        if expires and len(self.inputs) > 2:
            self.remove(self.pick(number))
        self.check(self.job(), None)

    @precondition(lambda self: self.has_keys)
    @rule()
    def accept_a_broken_day(self):
        path = self.new_path(next(self.serials), "parquet")
        self.put(path, self.fresh(is_broken=True))
        self.job(self.partition(path), accept=True)
        self.accepted |= set(self.inputs[path]["id"])
        self.night(None)

    @precondition(lambda self: self.has_keys)
    @rule(kept=st.integers(1, 3), churn=st.sampled_from([1, 4, 15]))
    def deliver_a_snapshot(self, kept, churn):
        """An honest series in a data set of its own, whose retention varies."""
        self.snapshots += churn
        name = f"snapshots/day={self.snapshots:04d}/a.parquet"
        write_file(self.top / name, encoded(policies(2000).slice(self.snapshots, 40), name))
        for _, path in sorted(files_under(self.top / "snapshots").items())[:-kept]:
            path.unlink()
        assert self.job(source="snapshots", output="priced")["partitions"]["written"] == 1

    def killed_job(self, step):
        with pytest.MonkeyPatch.context() as patch, suppress(Killed):
            kill_at(patch, step)
            self.job()

    def output(self, name, scope):
        return str(self.top / name / scope)

    def job(self, scope="", source="in", output="out", **flags):
        paths = str(self.top / source / scope), self.output(output, scope)
        try:
            return sb.predict("scalebook@production", *paths, store=self.store, **flags)
        except sb.ScalebookError as error:
            if "held" not in error.details:
                raise
            return error.details

    def outputs(self):
        files = files_under(self.top / "out")
        return {name: files[name].read_bytes() for name in files if name not in self.users_files}

    def issued_rows(self, delivered):
        for name, content in self.outputs().items():
            rows = (pl.read_csv if name.endswith("csv") else pl.read_parquet)(content)
            for row in rows.cast({"id": int, "cost": float}).iter_rows(named=True):
                yield self.partition(name), row

    def check_outputs(self, result):
        assert all((self.top / "out" / path).read_bytes() == MINE for path in self.users_files), "rule 6"
        for output in result["outputs"][:2]:
            traced = self.store.trace(output["path"])
            assert traced["file"]["sha256"] == hashlib.sha256(locate(output["path"]).read_bytes()).hexdigest()
            assert traced["superseded"] is None

    def check(self, result, flag):
        held = {hold["partition"] for hold in result["held"]}
        delivered = {
            row["id"]: (self.partition(path), (row["age"], row["cost"]))
            for path, rows in self.inputs.items()
            for row in rows.iter_rows(named=True)
            if self.partition(path) not in held
        }
        after = {}
        for partition, row in self.issued_rows(delivered):
            assert row["id"] not in after, "rule 2: no row is issued twice"
            after[row["id"]] = partition, (row["age"], row["cost"]), row["prediction"]
        self.check_nothing_is_lost(after, flag)
        self.check_values(after, delivered, flag)
        self.check_holds({hold["partition"]: hold["status"] for hold in result["held"]}, after, delivered)
        self.check_outputs(result)
        self.seen.update(hold["status"] for hold in result["held"])
        self.seen.update(key for key, count in result["partitions"].items() if count)
        self.published, self.held = after, held
        self.unsettled &= held

    def check_nothing_is_lost(self, after, flag):
        in_input = {id for rows in self.inputs.values() for id in rows["id"]}
        sizes = Counter(partition for partition, *_ in self.published.values())
        lost = self.published.keys() - after.keys()
        assert not lost & in_input, "rule 1: a row that is still delivered is never removed"
        if flag != "prune":
            assert lost <= self.may_go, "rule 1: only a redelivery removes rows"
            for partition, count in Counter(self.published[id][0] for id in lost).items():
                assert count <= sizes[partition] / 10, "rule 1: and at most a tenth of them"

    def check_values(self, after, delivered, flag):
        def makers(rows):
            pairs = itertools.product(artifacts(), rows)
            return {
                artifact
                for artifact, (_, (age, _), price) in pairs
                if artifact.predict_record({"age": age}) == price
            }

        before_in = defaultdict(list)
        for row in self.published.values():
            before_in[row[0]].append(row)
        for id, row in after.items():
            assert row[1][0] < 1000 or id in self.accepted, "rule 4: a broken row needs --accept"
            if flag == "backfill" and delivered.get(id, [None])[0] == row[0]:
                assert makers([row]) == {self.promotions[-1]}, "rule 3: a backfill uses today's artifact"
            elif id in self.published:
                assert makers([row]) == makers([self.published[id]]), "rule 3: a row keeps its artifact"
            elif row[0] in before_in:
                assert makers([row]) <= makers(before_in[row[0]]), "rule 3: a late row gets its partition's"
            elif row[0] not in self.unsettled:
                assert makers([row]) == {self.promotions[-1]}, "a new partition gets today's artifact"

    def check_holds(self, statuses, after, delivered):
        held = statuses.keys()
        for id, row in delivered.items():
            assert after[id][:2] == row, "what is not held is published as it is delivered"
        strays = {self.partition(path) for path in self.strays}
        assert strays <= held, "rule 4: a stray file holds its partition"
        assert held <= self.unsettled | self.held, "rule 4: trouble stays where it is"
        present = {self.partition(path) for path in [*self.inputs, *self.strays]}
        assert self.broken - present <= held, "rule 5: a hold lasts though its input has expired"
        broken = {self.partition(path) for path, rows in self.inputs.items() if rows["age"].min() > 1000}
        self.broken = (self.broken - present) | {hold for hold in broken & held if statuses[hold] == 5}


class TableNights(Nights):
    """The same histories, with a table as the output. Its own library reads it."""

    def __init__(self, top, has_keys, seen, warehouse):
        self.warehouse, self.suffix = warehouse, secrets.token_hex(4)
        self.table = f"out_{self.suffix}"
        super().__init__(top, has_keys, seen)

    def output(self, name, scope):
        return self.warehouse.address(f"{name}_{self.suffix}")

    def partition(self, path):
        return path.partition("/")[0] if self.has_keys else path

    def rows(self):
        return self.warehouse.read(self.table).sort("id")

    def issued_rows(self, delivered):
        by_id = {artifact.id: artifact for artifact in artifacts()}
        for row in self.rows().iter_rows(named=True):
            assert by_id[row["scalebook_artifact"]].predict_record({"age": row["age"]}) == row["prediction"]
            # Without keys, a table does not say which file a row came from.
            known = delivered.get(row["id"]) or self.published.get(row["id"]) or [f"0-{row['id']}"]
            yield f"day={row['day']}" if self.has_keys else known[0], row

    def check_outputs(self, result):
        for output in result["outputs"][:1]:
            traced = self.store.trace(self.output("out", ""), partition=output.get("partition", ()))
            assert (traced["file"]["sha256"], traced["superseded"]) == (output["sha256"], None)

    def killed_job(self, step):
        before = self.rows()
        super().killed_job(step)
        after_the_kill = self.rows()
        self.job()
        assert after_the_kill.equals(before) or after_the_kill.equals(self.rows()), "wholly old or wholly new"

    @rule()
    def put_a_users_file_in_the_way(self):
        self.warehouse.append(self.table, self.rows().head(1).with_columns(pl.col("id") * 0 - 1))
        before = self.rows()
        with pytest.raises(sb.ConfigError, match="no job of this store is known to have written"):
            self.job()
        assert self.rows().equals(before), "rule 6"
        self.warehouse.delete(self.table, "id = -1")

    @rule(number=PICK, deletes=st.booleans())
    def damage_an_output(self, number, deletes):
        path = self.pick(number)
        id = self.inputs[path]["id"][0]
        is_issued = id in self.published and self.published[id][0] == self.partition(path)
        if is_issued and self.partition(path) not in self.unsettled | self.held:
            if deletes:
                self.warehouse.delete(self.table, f"id = {id}")
            else:
                self.warehouse.update(self.table, "prediction", 0.5, f"id = {id}")
            self.night(None)

    @rule()
    def compact_and_verify(self):
        self.warehouse.compact(self.table)
        assert self.store.verify(outputs=True)["outputs"]


def run_nights(machine, examples, steps=40):
    examples *= int(os.environ.get("SCALEBOOK_TEST_NIGHTS", 6 if IS_THOROUGH else 1))
    seen = Counter()
    run_state_machine_as_test(
        lambda: machine(seen=seen),
        settings=settings(max_examples=examples, stateful_step_count=steps, phases=[Phase.generate]),
    )
    return seen


@pytest.mark.parametrize("has_keys", [True, False], ids=["keys", "flat"])
@pytest.mark.parametrize("place", ["folder", "s3"])
def test_the_six_rules_hold(place, has_keys, request):
    if place == "s3":
        request.getfixturevalue("s3")
    top, examples = (locate("s3://lake"), 1) if place == "s3" else (Path.cwd().resolve(), 4)
    seen = run_nights(partial(Nights, top, has_keys), examples)
    # A few histories need not have every outcome.
    assert seen.keys() >= (
        {2, 5, "written", "held", "expired"} if IS_THOROUGH and place != "s3" else {"written"}
    )


@pytest.mark.parametrize("has_keys", [True, False], ids=["keys", "flat"])
def test_the_six_rules_hold_in_a_table(warehouse, has_keys):
    require_everything()
    seen = run_nights(partial(TableNights, Path.cwd().resolve(), has_keys, warehouse=warehouse), 1)
    assert seen.keys() >= {"written", "held"}
