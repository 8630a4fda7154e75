"""The measures, and a gate that trips on real faults and not on honest batches."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

import scalebook as sb
from scalebook.apply.operations import Measure
from scalebook.sources.columnar import FrameTable
from scalebook.sources.input import joined
from scalebook.sources.tasks import Inputs
from support import case, fit, ledger, motor_job, policies, write

MOTOR = {"numeric": ["age", "mileage"], "categorical": ["region"], "target": "cost"}


def by_column(report):
    return {drift.column: drift for drift in report.columns}


@pytest.mark.usefixtures("small_tasks")
def test_the_measures_equal_numpys():
    training = policies(1000).with_columns(mileage=pl.when(pl.col("id") % 10 > 0).then("mileage"))
    batch = policies(600, 1).with_columns(
        mileage=pl.when(pl.col("id") % 4 > 0).then(pl.col("mileage") * 3),
        region=pl.col("region").replace("south", "west"),
    )
    artifact = fit(training, missing="mean", unseen="reference", model={"penalty": 0.1}, **MOTOR)
    drifts = by_column(artifact.drift(batch))
    then, now, mileage = (
        training["mileage"].drop_nulls().to_numpy(),
        batch["mileage"].drop_nulls().to_numpy(),
        drifts["mileage"],
    )
    assert mileage.mean_shift == pytest.approx((now.mean() - then.mean()) / then.std(ddof=1))
    assert mileage.spread_ratio == pytest.approx(now.std() / then.std())
    assert mileage.out_of_range == np.mean((now < then.min()) | (now > then.max()))
    assert mileage.missing_change == pytest.approx(0.15)
    shares = np.bincount(
        np.searchsorted(np.quantile(then, np.arange(1, 10) / 10, method="midpoint"), now), minlength=10
    ) / len(now)
    shares = np.maximum(shares, 1e-4)
    assert mileage.psi == pytest.approx(((shares - 0.1) * np.log(shares / 0.1)).sum())
    assert drifts["region"].unseen == (batch["region"] == "west").mean()
    moved = artifact.predict(batch)["prediction"].mean() - artifact.predict(training)["prediction"].mean()
    assert sum(drift.prediction_shift for drift in drifts.values()) == pytest.approx(moved)
    assert [name for name, drift in drifts.items() if drift.severe] == ["mileage", "region"]


def test_weights_do_not_make_the_training_rows_look_drifted():
    data = policies().with_columns(w=pl.col("age") ** 3)
    for drift in fit(data, weight="w", model={"penalty": 0.1}, **MOTOR).drift(data).columns:
        assert (drift.mean_shift or 0, drift.psi, drift.prediction_shift) == pytest.approx(
            (0, 0, 0), abs=1e-12
        )


def test_the_bins_are_bounded_and_the_same_under_any_batching(monkeypatch):
    data = policies(30_000)
    whole = fit(data, **MOTOR).manifest.training.distributions
    monkeypatch.setattr("scalebook.sources.tasks._TASK_ROWS", 700)
    cut = fit(data, **MOTOR).manifest.training.distributions
    assert [(shape.edges, shape.counts) for shape in whole] == [(shape.edges, shape.counts) for shape in cut]
    assert sum(whole[1].counts) == 8192


def test_a_dropped_column_that_starts_to_vary(cli):
    data = policies().with_columns(vat=19, country=pl.lit("DE"))
    fit(data, numeric=["age", "vat"], categorical=["country"], constant="drop").save("a.parquet")
    cli("drift", "a.parquet", write("same.csv", data))
    changed = data.with_columns(vat=19 + pl.col("id") % 2, country=pl.lit("FR"))
    printed = cli("drift", "a.parquet", write("changed.csv", changed), "--json", status=5).json
    assert [(drift["column"], drift["out_of_range"]) for drift in printed["columns"] if drift["severe"]] == [
        ("vat", 0.5),
        ("country", 1),
    ]


def test_the_gate(cli):
    cli("fit", motor_job(), "-o", "a.parquet")
    miles = write("miles.csv", policies(300, 1).with_columns(pl.col("mileage") / 1.609))
    arguments = ["predict", "a.parquet", miles, "-o", "p.csv", "--store", "store"]
    assert "mileage !" in cli("drift", "a.parquet", miles, status=5).out
    assert "severe drift in miles.csv: mileage" in cli(*arguments, "--gate", status=5).err
    assert not Path("p.csv").exists()
    assert "warning: severe drift" in cli(*arguments).err
    assert [(entry["outcome"], entry["drift"]["severe"]) for entry in ledger()[1:]] == [
        ("refused", True),
        ("done", True),
    ]
    assert cli(*arguments, "--gate", "--threshold", "psi=5", "--threshold", "mean_shift=2").err == ""
    assert "nearest known key is psi" in cli(*arguments, "--threshold", "pis=5", status=2).err
    cli("fit", motor_job(drift={"gate": True}), "-o", "a.parquet")
    cli(*arguments, status=5)
    cli(*arguments, "--no-gate")
    cli(
        "run",
        motor_job(drift={"gate": True}, data={"source": "policies.parquet", "production": miles}),
        status=5,
    )
    assert not Path("out").exists()


def real_data(name):
    """A table, its categorical columns, a column to put in other units, and two columns to swap."""
    if name == "wine":
        data = pl.read_csv(case("files/winequality-red.csv"), separator=";", infer_schema_length=None)
        return data, [], "alcohol", ("pH", "sulphates")
    if name == "concrete":
        return pl.read_csv(case("glmnet/concrete/data.csv")).drop("part"), [], "water", ("cement", "fly_ash")
    data = pl.read_csv(case("files/Telco-Customer-Churn.csv"), null_values=" ").drop("customerID")
    return data, data.select(pl.col(pl.String)).columns, "MonthlyCharges", ("tenure", "TotalCharges")


@pytest.mark.parametrize("name", ["wine", "concrete", "telco"])
@pytest.mark.parametrize("rows", [1, 10, 100, 10_000])
def test_on_real_data_faults_trip_the_gate_and_honest_batches_do_not(name, rows):
    data, categorical, converted, (left, right) = real_data(name)
    data = data.sample(fraction=1, shuffle=True, seed=0)
    training, later = data[: len(data) // 2], data[len(data) // 2 :]
    numeric = [column for column in data.columns if column not in categorical]
    artifact = fit(training, numeric=numeric, categorical=categorical, missing="mean")
    operation, random = Measure(artifact.preparation), np.random.default_rng(rows)

    def tripped(frame, batches):
        (piece,) = next(
            Inputs.of_table(FrameTable(frame), operation.contract, artifact.config.data).tasks(None, 10**6)
        )
        picks = (joined([piece]).pick(random.integers(0, len(frame), rows)) for _ in range(batches))
        return np.mean(
            [
                operation.intake.drift(operation(batch).outcomes[0].measures, artifact.config.drift).severe
                for batch in picks
            ]
        )

    assert tripped(later, 100 if rows > 100 else 300) <= 0.01
    assert tripped(later.with_columns(pl.lit(None, pl.Float64).alias(converted)), 10) == 1
    # One row can be told from an honest outlier only when it is far out, so the rest start at ten.
    if rows >= 10:
        assert tripped(later.with_columns(pl.col(converted) / 10.764), 20) == 1
        assert tripped(later.rename({left: right, right: left}), 20) == 1
    assert not artifact.drift(later).severe
    with pytest.raises(sb.DataError, match="no rows"):
        artifact.drift(later.clear())
