"""Fine bands beside a slope, and tables of two columns."""

import math

import numpy as np
import polars as pl
import pytest

import scalebook as sb
from portfolios import claims, with_tables
from scalebook.design import nodes
from scalebook.design.evaluate import Values
from scalebook.reports.difference import difference
from support import ROOT, write


def test_a_cell_is_missing_where_either_code_is():
    cell = nodes.Cell(nodes.Band(nodes.Value("x"), (1.0, 2.0)), nodes.Level("c"), 3)
    values = Values(4, {"x": np.array([0, 2, np.nan, 1])}, {"c": np.array([2, 1, 2, -1])})
    assert values.code(cell).tolist() == [2, 7, -1, -1]


def test_the_look_ups_give_what_the_coefficients_of_the_dummies_do():
    artifact, rows = with_tables(), claims(300, 1)
    assert rows["age"].has_nulls()
    scaled, table = artifact.transform(rows)[list(artifact.features)].to_numpy(), artifact.coefficients()
    original = scaled * table["scale"][1:].to_numpy() + table["center"][1:].to_numpy()
    for features, form in ((scaled, "standardized"), (original, "original")):
        rates = np.exp(table[form][0] + features @ table[form][1:].to_numpy())
        np.testing.assert_allclose(artifact.predict(rows)["prediction"], rates * rows["years"], rtol=1e-12)
    assert not any(isinstance(node, nodes.Indicator) for node in nodes.walk(artifact.design.prediction))


def test_an_artifact_of_the_first_rules_adds_each_dummy():
    design = sb.load(ROOT / "tests/fixtures/format-2/artifact.parquet").design
    assert sum(isinstance(part.of, nodes.Indicator) for part in design.linear_predictor.parts[1:]) > 1


def test_the_inverse_gives_the_number_and_no_pair():
    artifact, rows = with_tables(), claims(100, 1).drop_nulls("age")
    back = artifact.inverse_transform(artifact.transform(rows))
    assert set(back.columns) == set(rows.columns)
    assert back["region", "brand"].equals(rows["region", "brand"])
    np.testing.assert_allclose(back["age", "power"], rows["age", "power"], rtol=1e-12)


def test_a_float32_cell_is_at_the_edge_of_a_band_within_a_pair():
    assert float(np.float32(40.1)) < 40.1
    rows = claims(3, 1).with_columns(power=40.1)
    narrow = with_tables().predict(rows.cast({"power": pl.Float32}))
    assert narrow["prediction"].equals(with_tables().predict(rows)["prediction"])


def test_scores_have_each_cell():
    rows = claims(5000, 1)
    by_level = with_tables().evaluate(rows)["by_level"]
    (cell,) = (totals for totals in by_level if totals["level"] == "[20,47.5):north")
    within = rows.filter(pl.col("age").is_between(20, 47.5), region="north")
    assert (cell["factor"], cell["rows"], cell["observed"]) == (
        "age:region",
        within.height,
        within["claims"].sum(),
    )


def test_a_diff_counts_the_slope_into_its_bands():
    artifact = with_tables()
    slopes = dict(artifact.coefficients()["term", "standardized"].rows())
    steeper = artifact.with_coefficients(slopes | {"age": slopes["age"] + 1})
    ages = [row for row in difference(artifact, steeper)["relativities"] if row["factor"] == "age"]
    scale = artifact.constants.filter(feature="age")["scale"].item()
    years = float(ages[-1]["level"]) - float(ages[-1]["base"])
    assert years > 50
    assert ages[-1]["b"] / ages[-1]["a"] == pytest.approx(math.exp(years / scale))


def test_every_report_takes_them(cli):
    with_tables().save("a.parquet")
    write("rows.parquet", claims(500, 1))
    for output in ("r.html", "r.xlsx"):
        cli("report", "a.parquet", "-o", output)
    assert "age:region" in cli("show", "a.parquet").out
    assert "age:region" in cli("diff", "a.parquet", "a.parquet", "--data", "rows.parquet", "--json").out
    assert not cli("drift", "a.parquet", "rows.parquet", "--json").json["severe"]
