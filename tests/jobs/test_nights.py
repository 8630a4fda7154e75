"""Any sequence of deliveries and jobs, against a model of what must have been issued."""

import hashlib
import io
import itertools
import secrets
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import polars as pl
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import scalebook as sb
from scalebook.storage.locations import files_under, locate
from scalebook.storage.staging import write_file
from support import fit, policies

DAYS = st.sampled_from([1, 2, 3])
ROWS = 12


@cache
def artifacts():
    return [fit(policies(200, seed), numeric=["age"], target="cost", model={"penalty": 0}) for seed in (0, 1)]


@dataclass(frozen=True)
class Delivered:
    serial: int  # Each delivery has ids of its own.
    broken: bool

    @property
    def rows(self):
        return policies(ROWS, self.serial).with_columns(pl.col("age") * (1000 if self.broken else 1))


class Nights(RuleBasedStateMachine):
    def __init__(self, top):
        super().__init__()
        self.top = top / secrets.token_hex(4)
        self.store = sb.Store(str(self.top / "store"))
        self.serials = itertools.count(1)
        self.inputs = {}  # day: Delivered
        self.issued = {}  # day: Delivered, and the artifact that priced it
        self.corrupted = set()
        self.last_run = None
        self.promote(0)

    def files(self, folder):
        return [one for _, one in sorted(files_under(self.top / folder).items())]

    def outputs(self, day):
        return self.files(f"out/day={day}")

    def remove_input(self, day):
        for path in self.files(f"in/day={day}"):
            path.unlink()

    @rule(which=st.sampled_from([0, 1]))
    def promote(self, which):
        self.production = artifacts()[which]
        self.store.promote(self.production, "production")

    @rule(day=DAYS, files=st.sampled_from([1, 2]), broken=st.sampled_from([False, False, False, True]))
    def deliver(self, day, files, broken):
        self.remove_input(day)
        self.inputs[day] = delivered = Delivered(next(self.serials), broken)
        for number, part in enumerate(delivered.rows.iter_slices(ROWS // files)):
            part.write_parquet(content := io.BytesIO())
            write_file(self.top / f"in/day={day}/{delivered.serial}-{number}.parquet", content.getvalue())

    @precondition(lambda self: self.inputs)
    @rule(data=st.data())
    def deliver_under_another_name(self, data):
        day = data.draw(st.sampled_from(sorted(self.inputs)))
        for path in self.files(f"in/day={day}"):
            write_file(path.with_name(f"again-{path.name}"), path.read_bytes())
            path.unlink()

    @precondition(lambda self: len(self.inputs) > 1)
    @rule(data=st.data())
    def expire(self, data):
        day = data.draw(st.sampled_from(sorted(self.inputs)))
        self.remove_input(day)
        del self.inputs[day]

    @precondition(lambda self: self.issued.keys() - self.corrupted)
    @rule(data=st.data())
    def corrupt(self, data):
        day = data.draw(st.sampled_from(sorted(self.issued.keys() - self.corrupted)))
        write_file(self.outputs(day)[0], b"damaged")
        self.corrupted.add(day)

    @precondition(lambda self: self.inputs)
    @rule(data=st.data(), flag=st.sampled_from([None, None, "backfill", "prune"]))
    def night(self, data, flag):
        day = data.draw(st.none() | st.sampled_from(sorted(self.inputs)))
        self.last_run = f"run-{next(self.serials)}", self.production
        self.run_job(day, flag)

    @precondition(lambda self: self.inputs and self.last_run)
    @rule()
    def retry(self):
        self.run_job(None, None)

    def run_job(self, only, flag):
        run_id, artifact = self.last_run
        scope, held = "" if only is None else f"day={only}", []
        try:
            paths = str(self.top / "in" / scope), str(self.top / "out" / scope)
            flags = {flag: True} if flag else {}
            sb.predict("scalebook@production", *paths, store=self.store, run_id=run_id, **flags)
        except sb.DriftError as error:
            held = [one["partition"] for one in error.details["held"]]

        days = sorted(self.inputs) if only is None else [only]
        assert held == [f"day={day}" for day in days if self.inputs[day].broken]
        for day in (day for day in days if not self.inputs[day].broken):
            unchanged = day in self.issued and self.issued[day][0] == self.inputs[day]
            if flag == "backfill" or not unchanged:
                self.issued[day] = self.inputs[day], artifact
            self.corrupted.discard(day)
        if flag == "prune" and only is None:
            self.issued = {day: issued for day, issued in self.issued.items() if day in self.inputs}
            self.corrupted &= self.issued.keys()

    @invariant()
    def each_row_is_there_once_as_it_was_issued(self):
        assert {day for day in (1, 2, 3) if self.outputs(day)} == self.issued.keys()
        for day in self.issued.keys() - self.corrupted:
            delivered, artifact = self.issued[day]
            found = pl.concat(pl.read_parquet(path.read_bytes()) for path in self.outputs(day)).sort("id")
            prices = [artifact.predict_record(row) for row in delivered.rows.iter_rows(named=True)]
            assert found.equals(delivered.rows.with_columns(prediction=pl.Series(prices)))

    @invariant()
    def each_output_traces_to_a_true_entry(self):
        for day in self.issued.keys() - self.corrupted:
            for path in self.outputs(day):
                traced = self.store.trace(str(path))
                (output,) = traced["job"]["outputs"]
                assert (traced["artifact"], traced["superseded"]) == (self.issued[day][1].id, None)
                assert (output["path"], output["rows"]) == (
                    str(path),
                    len(pl.read_parquet(path.read_bytes())),
                )
                assert output["sha256"] == hashlib.sha256(path.read_bytes()).hexdigest()


@pytest.mark.parametrize("place", ["folder", "s3"])
def test_no_row_is_lost_doubled_or_priced_again_unasked(place, request):
    if place == "s3":
        request.getfixturevalue("s3")
    top, examples = (locate("s3://lake"), 4) if place == "s3" else (Path.cwd().resolve(), 10)
    run_state_machine_as_test(
        lambda: Nights(top), settings=settings(max_examples=examples, stateful_step_count=25)
    )
