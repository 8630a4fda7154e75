"""Each rule of each schema is what refuses a table. Nothing decides before Pandera does."""

import math

import pandera.errors
import polars as pl
import pytest

import scalebook as sb
import scalebook_schemas as schemas
from support import fit, policies

COLUMNS = {"numeric": ["age", "mileage"], "categorical": ["region"], "target": "cost"}
MISSHAPEN = {
    "in order": lambda table: table.select(reversed(table.columns)),
    "no other column": lambda table: table.with_columns(extra=1),
    "present": lambda table: table.drop("scale"),
    "of its type": lambda table: table.cast({"center": pl.String}),
    "positive": lambda table: table.with_columns(pl.col("scale") * 0),
    "finite": lambda table: table.with_columns(center=math.inf),
}


@pytest.fixture(scope="module")
def artifact():
    return fit(policies(200), **COLUMNS, model={"penalty": 0})


@pytest.mark.parametrize("rule", MISSHAPEN)
def test_the_stored_tables(artifact, rule):
    tables = (schemas.ARTIFACT, artifact.constants), (schemas.COEFFICIENTS, artifact.coefficients())
    for schema, table in tables:
        schemas.enforce(schema, table)
        with pytest.raises(schemas.SchemaBreachError, match=rule):
            schemas.enforce(schema, MISSHAPEN[rule](table))


def test_the_coefficients_start_with_the_intercept_and_keep_their_signs(artifact):
    table = artifact.coefficients()
    for wrong, rule in ((table[1:], "intercept"), (table.with_columns(-pl.col("original")), "same sign")):
        with pytest.raises(schemas.SchemaBreachError, match=rule):
            schemas.enforce(schemas.COEFFICIENTS, wrong)


def passes(call, frame, refusal):
    try:
        call(frame)
    except refusal:
        return False
    return True


FRAMES = {
    "as it was": (lambda rows: rows, True),
    "without the target": (lambda rows: rows.drop("cost"), True),
    "in other types": (lambda rows: rows.cast({"age": pl.Float32, "region": pl.Categorical}), True),
    "without a column": (lambda rows: rows.drop("age"), False),
    "text for a number": (lambda rows: rows.cast({"age": pl.String}), False),
    "a list for a level": (lambda rows: rows.with_columns(pl.concat_list("region")), False),
    "an infinity": (
        lambda rows: rows.with_columns(mileage=pl.col("mileage").shift(fill_value=math.inf)),
        False,
    ),
}


@pytest.mark.parametrize("change", FRAMES)
def test_the_input_schema_agrees_with_transform(artifact, change):
    changed, is_valid = FRAMES[change]
    frame = changed(policies(50, 1).cast({"mileage": float}))
    assert passes(artifact.input_schema.validate, frame, pandera.errors.SchemaError) == is_valid
    assert passes(artifact.transform, frame, sb.DataError) == is_valid


@pytest.mark.parametrize("is_strict", [True, False])
def test_order_counts_where_the_config_is_strict(is_strict):
    artifact = fit(policies(200), **COLUMNS, order="strict" if is_strict else "by-name")
    artifact.input_schema.validate(policies(50))
    backwards = policies(50).select(reversed(policies(1).columns))
    assert passes(artifact.input_schema.validate, backwards, pandera.errors.SchemaError) != is_strict
    assert passes(artifact.transform, backwards, sb.DataError) != is_strict


@pytest.mark.parametrize("policy", ["error", "keep"])
@pytest.mark.parametrize("gap", [None, math.nan])
def test_missing_values_count_where_the_config_refuses_them(policy, gap):
    artifact = fit(policies(200), **COLUMNS, missing=policy)
    frame = policies(50).with_columns(pl.col("age").cast(float).shift(fill_value=gap))
    assert passes(artifact.input_schema.validate, frame, pandera.errors.SchemaError) == (policy == "keep")
    if policy == "keep":
        artifact.output_schema.validate(artifact.transform(frame))


def test_the_output_schema(artifact):
    scaled = artifact.transform(policies(50, 1))
    for good in (scaled, scaled.drop("cost"), scaled.clear()):
        artifact.output_schema.validate(good)
    for wrong in (
        scaled.select(reversed(scaled.columns)),
        scaled.drop("age"),
        scaled.cast({"age": pl.Float32}),
        scaled.with_columns(age=math.inf),
        scaled.with_columns(pl.col("age").shift()),
        policies(50),
    ):
        assert not passes(artifact.output_schema.validate, wrong, pandera.errors.SchemaError)


@pytest.mark.parametrize("name", ["*", "^a$"])
def test_a_name_that_pandera_takes_for_a_pattern_is_refused(name):
    artifact = fit(pl.DataFrame({name: [1.0, 2.0, 4.0]}), numeric=[name])
    for schema in ("input_schema", "output_schema"):
        with pytest.raises(sb.ConfigError, match="Pandera cannot check"):
            getattr(artifact, schema)
