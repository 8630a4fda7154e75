"""The first tier stops broken batches by default, and lets honest ones through."""

import runpy
from collections import Counter
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import scalebook as sb
from scalebook.drafting.demo import portfolio
from support import ROOT, case, fit, ledger, require_everything, write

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
    # Some training rows had no mileage, and a frame may be a selection of just such rows.
    for method in (motor.predict, motor.transform) if fault != "all missing" else ():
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
    with pytest.raises(sb.DriftError):
        artifact.transform(BROKEN["in cents"])
    with pytest.raises(sb.DriftError):
        sb.transform(artifact, write("b.parquet", BROKEN["in hundreds"]), "z.parquet")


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


def test_a_frame_is_a_selection_and_a_file_is_a_delivery():
    from sklearn.inspection import partial_dependence
    from sklearn.linear_model import Ridge
    from sklearn.pipeline import make_pipeline

    from scalebook.sklearn import ScalebookScaler

    rows = ROWS.select("age", vehicle_age=pl.int_range(pl.len()) % 15).cast(pl.Float64).to_pandas()
    pipeline = make_pipeline(ScalebookScaler(), Ridge()).fit(rows, ROWS["cost"].to_numpy())
    new = rows[rows.vehicle_age == 0]
    assert pipeline.predict(new) == pytest.approx(pipeline.predict(rows)[new.index])
    assert partial_dependence(pipeline, rows, ["vehicle_age"])["average"].shape == (1, 15)
    with pytest.raises(sb.DriftError, match="vehicle_age is 0 in every row"):
        sb.transform(fit(rows, numeric=list(rows)), write("new.csv", pl.from_pandas(new)), "z.csv")


def week(number, factor=1):
    """It grows 40 times in 60 weeks."""
    values = np.random.default_rng(number).lognormal(3, 0.2, 50) * 40 ** (number / 60) * factor
    return write(f"in/week={number}/a.parquet", pl.DataFrame({"x": values}))


@pytest.mark.parametrize("weeks_in_a_job", [1, 60])
def test_slow_growth_is_drift_and_a_jump_is_broken(weeks_in_a_job):
    artifact = fit(week(0))
    for number in range(1, 61):
        week(number)
        if number % weeks_in_a_job == 0:
            result = sb.transform(artifact, "in", "out")
    assert "in/week=60" in result["drifted"]
    assert not result["drift"]["broken"]
    week(61, factor=100)
    with pytest.raises(sb.DriftError, match="1 partition held"):
        sb.transform(artifact, "in", "out")


@pytest.mark.parametrize(("rows", "is_drift"), [(20, True), (40, False), (2000, False), (3000, True)])
def test_a_partition_of_an_unusual_length_is_drift(motor, rows, is_drift):
    for day in range(4):
        write(f"in/day={day}/a.parquet", ROWS.sample(300, seed=day).with_columns(policy_id=day))
    sb.predict(motor, "in", "out")
    write("in/day=4/a.parquet", ROWS.sample(rows, seed=4))
    if is_drift:
        with pytest.raises(sb.DriftError, match=f"{rows:,} rows, where 300 are usual"):
            sb.predict(motor, "in", "out", gate=True)
    assert sb.predict(motor, "in", "out")["drift"]["severe"] == is_drift


def test_real_batches_night_after_night():
    require_everything()
    benchmark = runpy.run_path(str(ROOT / "benchmarks/gate.py"))
    tallies = [
        benchmark["tally"](path, faults_a_night=1) for path in sorted(case("batches").glob("*.parquet"))
    ]
    tried, stopped = (sum(counts, Counter()) for counts in zip(*tallies, strict=True))
    assert tried["Honest"] > 1500
    assert stopped.pop("Honest", 0) <= 0.005 * tried.pop("Honest")
    assert stopped.total() >= 0.95 * tried.total()
