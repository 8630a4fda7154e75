"""The rating table and `diff` state relativities at real policies. Predictions are the outside answer."""

import math

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings

import scalebook as sb
from back_ends import recalculated
from portfolios import claims, designs, with_tables
from scalebook.reports.difference import difference
from support import fit, write

POISSON = {"target": "claims", "exposure": "years", "model": {"family": "poisson", "penalty": 1e-3}}


def value_at(label, is_number):
    """A value that the label names: itself, or one in its band."""
    if not is_number:
        return label
    if label == "(missing)":
        return None
    if label[0] not in "[(":
        return float(label)
    low, high = map(float, label[1:-1].split(","))
    return low if low > -math.inf else high - 1e-6


def listed(artifact):
    """The base policy, the base rate, and each table's relativities by the cells' labels."""
    rows = artifact.rating_table().to_dicts()
    base, tables = {}, {}
    for row in rows[1:]:
        tables.setdefault(tuple(row["factor"].split(":")), {})[tuple(row["level"].split(":"))] = row[
            "relativity"
        ]
        if row["is_base"] and ":" not in row["factor"]:
            base[row["factor"]] = row["level"]
    return base, rows[0]["relativity"], tables


def assert_ratios_of_predictions(artifact):
    base, base_rate, tables = listed(artifact)
    numbers = {number.column for number in artifact.design.numbers}

    def rate(**labels):
        record = {column: value_at(label, column in numbers) for column, label in (base | labels).items()}
        return artifact.predict_record(record | {"years": 1})

    assert base_rate == pytest.approx(rate(), rel=1e-9)
    for columns, cells in tables.items():
        for labels, relativity in cells.items():
            moves = dict(zip(columns, labels, strict=True))
            expected = rate(**moves) / base_rate
            if len(columns) > 1:
                expected /= math.prod(rate(**{column: label}) / base_rate for column, label in moves.items())
            assert relativity == pytest.approx(expected, rel=1e-9), moves


@settings(max_examples=8)
@given(designs())
def test_each_relativity_is_a_ratio_of_predictions(design):
    for steps in design["features"].values():
        if "bands" in steps:
            steps["function"] = None  # Such bands are labelled in the function's unit.
    model = {"family": "poisson", "penalty": 0.05}
    assert_ratios_of_predictions(fit(claims(), **POISSON | {"model": model}, **design))


def test_pairs_and_bands_beside_a_slope_are_ratios_of_predictions():
    assert_ratios_of_predictions(with_tables())


def test_an_interaction_is_a_two_way_table_at_real_ages():
    rows = claims(3000).drop_nulls("age")
    artifact = fit(rows, numeric=["age"], categorical=["region"], interactions=[["age", "region"]], **POISSON)
    base, _, tables = listed(artifact)
    assert abs(float(base["age"]) - rows["age"].median()) <= 2
    ages = {age for age, _ in tables["age", "region"]}
    assert ages >= {"18", base["age"], "79"}
    assert len(tables["age", "region"]) == 3 * len(ages)
    assert_ratios_of_predictions(artifact)


@pytest.mark.parametrize("years", [[2019, 2020, 2021, 2022], [2000, 2000, 2010, 2025], range(1990, 2030)])
def test_the_base_is_a_year_that_the_rows_have(years):
    random = np.random.default_rng(0)
    year = random.choice(years, 2000)
    rows = pl.DataFrame({"Year": year, "claims": random.poisson(0.2 * 1.05 ** (year - 2020.0)), "years": 1.0})
    base, base_rate, tables = listed(fit(rows, numeric=["Year"], **POISSON))
    assert {int(label) for (label,) in tables["Year",]} == set(years)
    assert base_rate == pytest.approx(0.2 * 1.05 ** (int(base["Year"]) - 2020), rel=0.15)


def test_a_spline_is_listed_at_each_age(cli):
    features = {"age": {"spline": "linear", "knots": [25, 40], "missing": "mean"}}
    artifact = fit(claims(2000), numeric=["age"], features=features, **POISSON)
    artifact.save("a.parquet")
    cli("report", "a.parquet", "--rating", "-o", "rating.csv")
    table = pl.read_csv("rating.csv")
    assert table.columns == ["factor", "level", "is_base", "exposure", "observed", "fitted", "relativity"]
    assert table["factor", "level"].rows()[1:] == [("age", str(age)) for age in [*range(18, 80), "(missing)"]]
    assert table.row(0)[:3] == ("(Base rate)", None, True)
    assert table["observed"][0] == claims(2000)["claims"].sum()
    assert_ratios_of_predictions(artifact)


def test_a_column_that_is_derived_from_an_input_moves_with_it():
    artifact = fit(claims(), numeric=["power", "square"], derived={"square": "power * power"}, **POISSON)
    assert set(listed(artifact)[2]) == {("power",)}
    assert_ratios_of_predictions(artifact)


def test_the_calculator_is_exact_between_the_listed_values_and_looks_up_the_rest():
    features = {"age": {"bands": [25, 60], "missing": "mean"}, "value": {"spline": "cubic", "knots": 3}}
    columns = {"numeric": ["age", "value"], "categorical": ["region", "brand"]}
    interactions = [["age", "region"], ["value", "fold"]]
    columns["categorical"].append("fold")
    artifact = fit(claims(2000), features=features, interactions=interactions, **columns, **POISSON)
    record = {"value": 12345.6, "region": "south", "brand": "b10", "fold": "2", "years": 0.5}
    records = [record | {"age": age} for age in (70.5, None)]
    for sheet, record in zip(recalculated([(artifact, record) for record in records]), records, strict=True):
        assert sheet["B6"].value == pytest.approx(artifact.predict_record(record), rel=1e-12)
        lines = [cell.value for cell in sheet["A"]]
        assert lines[lines.index("Base rate") + 1 :] == [
            "age",
            "region",
            "brand",
            "age:region",
            "value, fold (calculated)",
        ]


def test_a_diff_states_both_models_at_one_policy():
    columns = {"numeric": ["power"], "categorical": ["region"]}
    old = fit(claims(), interactions=[["power", "region"]], **columns, **POISSON)
    features = {"power": {"spline": "linear", "knots": 2}}
    new = fit(claims(1500, 1), features=features, reference={"region": "south"}, **columns, **POISSON)
    rows = difference(old, new)["relativities"]
    base = {row["factor"]: value_at(row["base"], row["factor"] == "power") for row in rows} | {"years": 1}
    assert len(rows) > 8
    for row in rows:
        policy = base | {row["factor"]: value_at(row["level"], row["factor"] == "power")}
        ratios = [side.predict_record(policy) / side.predict_record(base) for side in (old, new)]
        assert [row["a"], row["b"]] == pytest.approx(ratios)


UNLIKE = {
    "A predicts an amount for each row's years, and B a rate": ("poisson", "frequency", "years"),
    "A predicts claims, and B predicts cost": ("gamma", "cost", "w"),
}


@pytest.mark.parametrize("cause", UNLIKE)
def test_a_diff_refuses_to_compare_unlike_predictions(cli, cause):
    rows = claims().with_columns(frequency=pl.col("claims") / pl.col("years"))
    family, target, weight = UNLIKE[cause]
    fit(rows, numeric=["power"], **POISSON).save("a.parquet")
    model = {"family": family, "penalty": 0}
    fit(rows, numeric=["power"], target=target, weight=weight, model=model).save("b.parquet")
    diff = "diff", "a.parquet", "b.parquet", "--data", write("book.parquet", rows)
    assert cause in cli(*diff, status=2).err
    assert "may not be comparable" in cli(*diff, "--accept").err
    assert "relativity B" in cli(*diff[:3]).out


def test_a_diff_compares_one_target_with_and_without_an_exposure(cli):
    rows = claims()
    fit(rows, numeric=["power"], **POISSON).save("a.parquet")
    fit(rows, numeric=["power"], **POISSON | {"exposure": None}).save("b.parquet")
    moved = sb.Store("store").diff("a.parquet", "b.parquet", data=rows)["predictions"]
    assert moved["change"] == pytest.approx(0, abs=1e-6)
