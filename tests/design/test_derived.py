"""Columns that a formula makes. DuckDB calculates the same formulas for comparison."""

from pathlib import Path

import duckdb
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import scalebook as sb
from scalebook.sklearn import StoredScaler
from support import constants, fit, motor_job, original, policies, write

PER_YEAR = {"per_year": "mileage / age"}
FORMULAS = st.recursive(
    st.sampled_from(["a", "b", '"c d"', "(a / 49)", "(b + 1e-3)"]),
    lambda inner: st.one_of(
        st.builds("{} {} {}".format, inner, st.sampled_from("+-*"), inner),
        st.builds("{} / (abs({}) + 0.5)".format, inner, inner),
        st.builds("{}({}, 2.5, {})".format, st.sampled_from(["least", "GREATEST"]), inner, inner),
        st.builds("-({})".format, inner),
        st.builds("sqrt(abs({}))".format, inner),
    ),
    max_leaves=6,
)


@given(FORMULAS)
def test_a_formula_has_the_bits_that_duckdb_gives(formula):
    rows = policies(20).select(a=pl.col("age") - 40.5, b="mileage", **{"c d": "cost"}, other="id")
    artifact = fit(rows, derived={"x": formula}, numeric=["x", "other"], method="none", constant="drop")
    expected = duckdb.from_arrow(rows.to_arrow()).select(f"{formula} AS x").pl()["x"]
    if expected.n_unique() == 1:
        assert artifact.features == ("other",)
        return
    assert artifact.transform(rows, accept=True)["x"].equals(expected)
    assert artifact.transform_record(rows.row(0, named=True))["x"] == expected[0]


def test_each_role_gives_the_fit_of_columns_that_were_made_beforehand():
    derived = PER_YEAR | {"bent": "ln(per_year)", "rate": "cost / age", "w": "sqrt(age)", "term": "age / 80"}
    settings = {"numeric": ["bent"], "target": "rate", "weight": "w", "exposure": "term"}
    settings["model"] = {"family": "gamma", "penalty": 0.01}
    rows = policies()
    made = duckdb.sql(
        f"SELECT {', '.join(f'{text} AS {name}' for name, text in derived.items())} FROM rows"
    ).pl()
    ours, theirs = fit(write("a.csv", rows), derived=derived, **settings), fit(made, **settings)
    assert original(ours) == pytest.approx(original(theirs), rel=1e-9)
    assert ours.evaluate(rows)["deviance"] == pytest.approx(theirs.evaluate(made)["deviance"], rel=1e-9)
    assert ours.predict(rows.drop("cost"))["prediction"].to_list() == pytest.approx(
        theirs.predict(made)["prediction"].to_list(), rel=1e-9
    )
    assert ours.transform(rows)["rate"].equals(made["rate"])
    assert ours.transform_record(rows.row(0, named=True)) == ours.transform(rows).row(0, named=True)
    assert "rate" not in ours.transform(rows.drop("cost")).columns


def test_ingredients_pass_through_as_they_were_written():
    artifact = fit(policies(), derived=PER_YEAR, numeric=["per_year", "age"])
    sb.transform(artifact, write("a.csv", "Mileage,age\n09000.50,30\n"), "z.csv")
    header, row = Path("z.csv").read_text().splitlines()
    center, scale = constants(artifact)["per_year"]
    assert (header, row.split(",")[0]) == ("mileage,per_year,age", "09000.50")
    assert float(row.split(",")[1]) == (9000.5 / 30 - center) / scale


def test_inputs_schemas_the_inverse_and_scikit_learn():
    rows = policies()
    artifact = fit(rows, derived=PER_YEAR, numeric=["per_year"], order="strict")
    assert artifact.inputs == tuple(artifact.input_schema.columns) == ("age", "mileage")
    artifact.input_schema.validate(rows)
    scaled = artifact.output_schema.validate(artifact.transform(rows))
    expected = rows.with_columns(per_year=pl.col("mileage") / pl.col("age"))
    assert_frame_equal(artifact.inverse_transform(scaled), expected, rel_tol=1e-12)
    assert StoredScaler(artifact).transform(rows.to_pandas())[:, 0].tolist() == scaled["per_year"].to_list()
    assert artifact.drift(rows.with_columns(pl.col("mileage") * 3)).severe
    with pytest.raises(sb.DriftError, match="per_year"):
        artifact.transform(rows.with_columns(pl.col("mileage") * 1000))
    for apply, given_rows in (
        (artifact.transform, scaled),
        (artifact.transform_record, scaled.row(0, named=True)),
    ):
        with pytest.raises(sb.ConfigError, match="the name of a derived one: per_year"):
            apply(given_rows)


def test_a_row_without_a_result_is_named_once_or_set_aside():
    artifact = fit(policies(), derived=PER_YEAR, numeric=["per_year"])
    source = write("a.csv", "age,mileage\n30,9000\n0,9000\nold,9000\n,9000\n")
    with pytest.raises(
        sb.DataError, match=r"per_year divides by zero: line 3 \(mileage is '9000', age is '0'\)"
    ):
        sb.transform(artifact, source, "z.csv")
    sb.transform(artifact, source, "z.csv", rejects="bad.csv", max_rejects=1)
    assert pl.read_csv("bad.csv")["reject_reason"].to_list() == [
        "column per_year divides by zero",
        "column age has text that is not a number",
        "column per_year has a missing value",
    ]


@pytest.mark.parametrize(
    ("derived", "message"),
    [
        ({"x": "age +"}, "does not parse"),
        ({"x": "age 2"}, "does not parse|operator is missing"),
        ({"x": "age mileage"}, "an operator is missing before mileage"),
        ({"x": "age--1"}, "has a comment"),
        ({"x": "age; mileage"}, "not one expression"),
        ({"x": ""}, "not one expression"),
        ({"x": "log(age)"}, "not supported"),
        ({"x": "age ^ 2"}, "not supported"),
        ({"x": "'age'"}, "not supported"),
        ({"x": "1 + 2"}, "uses no column"),
        ({"x": "(" * 500 + "age" + ")" * 500}, "does not parse|too deeply nested"),
        ({"x": "+".join(["age"] * 300)}, "over 200"),
        ({"x": "y", "y": "age"}, "not derived before it"),
        ({"x": "age", "mileage": "age * 2"}, "the name of a derived one: mileage"),
        ({"y": "cost / 2", "x": "age + y"}, "x is derived from the target"),
        ({"x": "age", "id": "age"}, "cannot have levels or decide the split"),
    ],
    ids=range(16),
)
def test_a_bad_formula_is_refused(derived, message):
    with pytest.raises(sb.ConfigError, match=message):
        fit(policies(), derived=derived, target="cost", split={"method": "key", "key": "id"})


def test_a_feature_cannot_be_what_a_derived_target_is_made_from():
    with pytest.raises(sb.ConfigError, match="both come from cost"):
        fit(policies(), derived={"y": "ln(abs(cost))"}, numeric=["cost"], target="y")


def test_a_run_is_reported_and_derived_again(cli):
    columns = {"numeric": ["per_year", "age"], "target": "cost"}
    result = cli("run", motor_job(derived=PER_YEAR, columns=columns), "--json").json
    assert result["format_version"] == 3
    assert "Derived as mileage / age." in Path("out/report.html").read_text()
    recomputed = cli("verify", "--recompute", "--store", "store", "--json").json["recomputed"]
    assert [entry["result"] for entry in recomputed] == ["the same to the bit"]
    attached = sb.load("out/artifact.parquet").with_coefficients({"const": 1, "per_year": 1, "age": 0})
    assert attached.manifest.format_version == 3
