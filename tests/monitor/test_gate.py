"""The first tier stops broken batches by default, and lets honest ones through."""

import runpy
from collections import Counter
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import scalebook as sb
from scalebook.jobs.demo import portfolio
from support import ROOT, case, fit, ledger, write

NUMERIC = ["age", "mileage", "vehicle_value", "claim_free_years"]
ROWS = portfolio(3000)
BATCH = ROWS.tail(500)
HALF = pl.int_range(pl.len()) % 2 == 0


def scaled(name):
    return (pl.col(name) - ROWS[name].mean()) / ROWS[name].std()


BROKEN = {
    "in cents": BATCH.with_columns(pl.col("vehicle_value") * 100),
    "in hundreds": BATCH.with_columns(pl.col("vehicle_value") / 100),
    "one column scaled": BATCH.with_columns(scaled("age")),
    "half the rows scaled": BATCH.with_columns(
        pl.when(HALF).then(scaled(name)).otherwise(name) for name in NUMERIC
    ),
    "all zero": BATCH.with_columns(age=0),
    "all missing": BATCH.with_columns(mileage=pl.lit(None, pl.Float64)),
    "a marker": BATCH.with_columns(age=pl.when(pl.int_range(pl.len()) % 90 == 0).then(-999).otherwise("age")),
}


@pytest.fixture(scope="module")
def motor():
    return fit(ROWS.head(2500), numeric=NUMERIC, target="cost", missing="mean", model={"penalty": 0.1})


@pytest.mark.parametrize("fault", BROKEN)
def test_a_broken_batch_is_stopped_until_it_is_accepted(cli, motor, fault):
    batch = BROKEN[fault]
    for method in (motor.predict, motor.transform):
        with pytest.raises(sb.DriftError, match="looks broken"):
            method(batch)
        assert len(method(batch, accept=True)) == len(batch)
    motor.save("a.parquet")
    arguments = ["predict", "a.parquet", write("b.parquet", batch), "-o", "p.csv", "--store", "store"]
    cli(*arguments, status=5)
    assert not Path("p.csv").exists()
    cli(*arguments, "--accept")
    assert ledger()[-1]["accepted"][0]["batch"] == "b.parquet"
    assert "accepted by an earlier job" in cli(*arguments).err


def test_a_lazy_frame_is_stopped_when_it_is_collected(motor):
    lazy = motor.predict(BROKEN["in cents"].lazy())
    with pytest.raises(sb.DriftError, match="vehicle_value"):
        lazy.collect()


def test_one_record_is_never_judged(motor):
    assert motor.predict_record(BROKEN["in cents"].row(0, named=True)) > 2000


def test_imported_constants_stop_what_their_centers_rule_out():
    sb.import_constants(
        write("c.csv", "feature,center,scale\nvehicle_value,20000,10000\n"), output="a.parquet"
    )
    artifact = sb.load("a.parquet")
    assert len(artifact.transform(BATCH)) == len(BATCH)
    for fault in ("in cents", "in hundreds"):
        with pytest.raises(sb.DriftError):
            artifact.transform(BROKEN[fault])


def test_format_1_is_judged_by_its_bins():
    folder = ROOT / "tests/fixtures/format-1"
    artifact, batch = sb.load(folder / "artifact.parquet"), pl.read_csv(folder / "policies.csv")
    assert len(artifact.predict(batch)) == len(batch)
    for factor in (100, 0.01, 0):
        with pytest.raises(sb.DriftError):
            artifact.predict(batch.with_columns(pl.col("mileage") * factor))


def test_a_rising_series_is_scaled_with_a_warning(cli):
    fit({"x": np.arange(10, 21, 2) / 100}).save("a.parquet")
    batch = write("b.csv", pl.DataFrame({"x": np.arange(40, 50) / 100}))
    assert "warning: severe drift" in cli("transform", "a.parquet", batch, "-o", "z.csv").err
    assert pl.read_csv("z.csv")["x"][0] == pytest.approx(0.25 / np.std(np.arange(10, 21, 2) / 100, ddof=1))


def test_real_batches():
    benchmark = runpy.run_path(str(ROOT / "benchmarks/gate.py"))
    tallies = [benchmark["tally"](path, every=3) for path in sorted(case("batches").glob("*.parquet"))]
    tried, stopped = (sum(counts, Counter()) for counts in zip(*tallies, strict=True))
    assert tried["Honest"] > 1500
    assert stopped.pop("Honest", 0) <= 0.005 * tried.pop("Honest")
    assert stopped.total() >= 0.95 * tried.total()
