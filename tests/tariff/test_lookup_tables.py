"""`report --tables`, read by an engine that knows nothing of scalebook."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings

import rating_engine
import scalebook as sb
from portfolios import EVERY_STEP, claims, designs, with_tables
from support import fit, snapshot, write

ROWS = claims(800)
COUNTS = {"target": "claims", "exposure": "years", "model": {"family": "poisson", "penalty": 0.001}}


def errors(artifact, rows, folder="tables"):
    sb.report(artifact, tables=folder)
    looked_up = np.array(rating_engine.prices(folder, rows.to_dicts()), float)
    return np.abs(looked_up / artifact.predict(rows, accept=True)["prediction"].to_numpy() - 1)


def with_extremes(rows, columns):
    ends = [rows[rows[column].arg_min()] for column in columns] + [
        rows[rows[column].arg_max()] for column in columns
    ]
    return pl.concat([rows[:25], *ends])


@settings(max_examples=6)
@given(designs())
def test_no_training_row_moves_by_over_half_a_percent(design):
    assert errors(fit(ROWS, **design, **COUNTS), with_extremes(ROWS, design["numeric"])).max() < 0.005


def test_every_step_and_pairs():
    assert errors(fit(ROWS, **EVERY_STEP, **COUNTS), with_extremes(ROWS, EVERY_STEP["numeric"])).max() < 0.005
    assert errors(with_tables(), ROWS[:25]).max() < 0.005


def test_bands_and_levels_are_exact_and_have_the_contracts_columns():
    features = {"age": {"bands": [25, 60], "missing": "mean"}, "power": {"shape": "smooth"}}
    columns = {"numeric": ["age", "power"], "categorical": ["region"], "interactions": [["age", "region"]]}
    assert errors(fit(ROWS, features=features, **columns, **COUNTS), ROWS[:100]).max() < 1e-12
    headers = {path.name: path.read_text().partition("\n")[0] for path in Path("tables").glob("*.csv")}
    assert headers == {
        "base.csv": "relativity",
        "age.csv": "age_from,age_below,relativity",
        "power.csv": "power_from,power_below,relativity",
        "region.csv": "region,relativity",
        "age-region.csv": "age_from,age_below,region,relativity",
    }
    assert pl.read_csv("tables/age.csv")["age_from", "age_below"].rows() == [(None, 25), (25, 60), (60, None)]


def test_two_numbers_that_are_multiplied_and_one_far_from_zero():
    rows = ROWS.with_columns(year=2000 + pl.col("id") % 25)
    artifact = fit(rows, numeric=["year", "size"], **COUNTS)
    assert errors(artifact, with_extremes(rows, ["year", "size"])).max() < 0.005
    assert 0.3 < pl.read_csv("tables/base.csv").item() < 1.5
    artifact = fit(rows, numeric=["debt", "size"], interactions=[["debt", "size"]], **COUNTS)
    assert errors(artifact, with_extremes(rows, ["debt", "size"])[-6:]).max() < 0.005


@pytest.mark.parametrize(
    "steps",
    [
        {},
        {"unseen": "reference", "pool_below": 20},
        {"pool_below": 20},
        {"pool_below": 20, "unseen": "other"},
    ],
)
def test_a_level_has_a_line_if_and_only_if_it_has_a_price(steps):
    artifact = fit(ROWS, categorical=["brand"], features={"brand": steps}, **COUNTS)
    assert errors(artifact, ROWS.unique("brand")).max() < 1e-12
    (looked_up,) = rating_engine.prices("tables", [record := {"brand": "new", "years": 1}])
    assert looked_up == (pytest.approx(artifact.predict_record(record)) if "unseen" in steps else None)
    assert ("b16" in Path("tables/brand.csv").read_text()) == (steps.get("unseen") != "other")


def test_awkward_names_get_files_of_their_own(logged):
    names = {
        "base": ROWS["region"],
        "a/b": ROWS["region"].shuffle(1),
        "A b": ROWS["region"].replace("city", "=1+1"),
    }
    rows = ROWS.with_columns(**names)
    assert errors(fit(rows, categorical=list(names), **COUNTS), rows[:20]).max() < 1e-12
    assert {path.name for path in Path("tables").glob("*.csv")} == {
        "base.csv",
        "base-2.csv",
        "a_b.csv",
        "A_b-2.csv",
    }
    assert "a spreadsheet would take =1+1 for a formula" in logged()


def test_a_folder_never_mixes_two_models_or_loses_a_users_file(cli):
    fit(ROWS, numeric=["age"], categorical=["region"], missing="mean", **COUNTS).save("a.parquet")
    fit(ROWS, categorical=["brand"], **COUNTS).save("b.parquet")
    for name in "ab":
        assert "base.csv" in cli("report", f"{name}.parquet", "--tables", "tables").out
    assert sorted(snapshot("tables")) == ["tables/base.csv", "tables/brand.csv", "tables/tables.json"]
    write("tables/region.csv", "mine")
    fit(ROWS, numeric=["debt"], target="cost", model={"penalty": 0}).save("linear.parquet")
    before = snapshot()
    assert (
        "region.csv, which scalebook did not write"
        in cli("report", "a.parquet", "--tables", "tables", status=2).err
    )
    assert "need a log link" in cli("report", "linear.parquet", "--tables", "new", status=2).err
    assert snapshot() == before
