"""Any sequence of deliveries and jobs, against a model of what must have been issued."""

import hashlib
import itertools
import shutil
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import polars as pl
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
from support import fit, policies, write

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
    def __init__(self):
        super().__init__()
        self.top = Path(tempfile.mkdtemp(dir=".")).resolve()
        (self.top / "in").mkdir()
        self.store = sb.Store(self.top / "store")
        self.serials = itertools.count(1)
        self.inputs = {}  # day: Delivered
        self.issued = {}  # day: Delivered, and the artifact that priced it
        self.corrupted = set()
        self.last_run = None
        self.promote(0)

    def teardown(self):
        shutil.rmtree(self.top)

    def outputs(self, day):
        return sorted((self.top / f"out/day={day}").glob("*"))

    @rule(which=st.sampled_from([0, 1]))
    def promote(self, which):
        self.production = artifacts()[which]
        self.store.promote(self.production, "production")

    @rule(day=DAYS, files=st.sampled_from([1, 2]), broken=st.sampled_from([False, False, False, True]))
    def deliver(self, day, files, broken):
        shutil.rmtree(self.top / f"in/day={day}", ignore_errors=True)
        self.inputs[day] = delivered = Delivered(next(self.serials), broken)
        for number, part in enumerate(delivered.rows.iter_slices(ROWS // files)):
            write(self.top / f"in/day={day}/{delivered.serial}-{number}.parquet", part)

    @precondition(lambda self: self.inputs)
    @rule(data=st.data())
    def deliver_under_another_name(self, data):
        day = data.draw(st.sampled_from(sorted(self.inputs)))
        for path in list((self.top / f"in/day={day}").iterdir()):
            path.rename(path.with_name(f"again-{path.name}"))

    @precondition(lambda self: len(self.inputs) > 1)
    @rule(data=st.data())
    def expire(self, data):
        day = data.draw(st.sampled_from(sorted(self.inputs)))
        shutil.rmtree(self.top / f"in/day={day}")
        del self.inputs[day]

    @precondition(lambda self: self.issued.keys() - self.corrupted)
    @rule(data=st.data())
    def corrupt(self, data):
        day = data.draw(st.sampled_from(sorted(self.issued.keys() - self.corrupted)))
        self.outputs(day)[0].write_bytes(b"damaged")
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
            paths = self.top / "in" / scope, self.top / "out" / scope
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
            found = pl.concat(map(pl.read_parquet, self.outputs(day))).sort("id")
            prices = [artifact.predict_record(row) for row in delivered.rows.iter_rows(named=True)]
            assert found.equals(delivered.rows.with_columns(prediction=pl.Series(prices)))

    @invariant()
    def each_output_traces_to_a_true_entry(self):
        for day in self.issued.keys() - self.corrupted:
            for path in self.outputs(day):
                traced = self.store.trace(path)
                (output,) = traced["job"]["outputs"]
                assert (traced["artifact"], traced["superseded"]) == (self.issued[day][1].id, None)
                assert (output["path"], output["rows"]) == (str(path), len(pl.read_parquet(path)))
                assert output["sha256"] == hashlib.sha256(path.read_bytes()).hexdigest()


def test_no_row_is_lost_doubled_or_priced_again_unasked():
    run_state_machine_as_test(Nights, settings=settings(max_examples=10, stateful_step_count=25))
