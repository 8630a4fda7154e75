"""The names, types and order of the columns that go into a transform and come out of it.

These schemas validate a description of the data, a row per column. Validating the data's own frame costs
a millisecond a column, and fails on legal names such as `*` and `^a$`.
"""

from collections.abc import Collection, Mapping, Sequence

import pandera.polars as pa
import polars as pl

from scalebook_schemas.enforcement import rule

# What each use of a column accepts. "cells" is untyped text, as in a CSV file, which is parsed later.
ACCEPTED = {
    "number": ("integer", "float", "decimal", "boolean"),
    "category": ("integer", "float", "decimal", "boolean", "text", "date", "datetime"),
    "key": ("integer", "decimal", "text", "date", "datetime", "binary"),
    "time": ("integer", "float", "text", "date", "datetime"),
}
_PAIRS = [f"{use}:{kind}" for use, kinds in ACCEPTED.items() for kind in (*kinds, "cells", "null")]

INPUT = pa.DataFrameSchema(
    {
        "column": pa.Column(pl.String),
        "use": pa.Column(pl.String, pa.Check.isin(list(ACCEPTED))),
        "kind": pa.Column(pl.String, nullable=True),
    },
    checks=[
        rule("present", pl.col("kind").is_not_null()),
        rule("type", pl.col("kind").is_null() | pl.concat_str("use", "kind", separator=":").is_in(_PAIRS)),
    ],
    strict=True,
    ordered=True,
)


def scaled_schema(features: Sequence[str]) -> pa.DataFrameSchema:
    """For `describe` of a transform's output: a design's features, together, in order and as Float64."""
    names, is_feature = pl.Series(features, dtype=pl.String), pl.col("column").is_in(list(features))
    position = pl.int_range(pl.len()).filter(is_feature)
    return pa.DataFrameSchema(
        {"column": pa.Column(pl.String, unique=True), "dtype": pa.Column(pl.String)},
        checks=[
            rule(
                "has the design's features, in order",
                pl.col("column").filter(is_feature).implode() == names.implode(),
            ),
            rule("the features stand together", position.max() - position.min() == is_feature.sum() - 1),
            rule("a feature is Float64", ~is_feature | (pl.col("dtype") == "Float64")),
        ],
        strict=True,
        ordered=True,
    )


def _kind(dtype: pl.DataType) -> str:
    if dtype.is_integer():
        return "integer"
    if dtype.is_float():
        return "float"
    if dtype in (pl.String, pl.Categorical, pl.Enum):
        return "text"
    if isinstance(dtype, pl.Extension):
        return "binary" if dtype.ext_name() == "arrow.uuid" else "extension"
    return dtype.base_type().__name__.lower()


def describe_input(
    uses: Sequence[tuple[str, str]], schema: Mapping[str, pl.DataType], cells: Collection[str] = ()
) -> pl.DataFrame:
    """For `INPUT`: each needed column and its use, with the kind of values that the input has there."""
    kinds = [
        None if name not in schema else "cells" if name in cells else _kind(schema[name]) for name, _ in uses
    ]
    return pl.DataFrame(
        {"column": [name for name, _ in uses], "use": [use for _, use in uses], "kind": kinds},
        schema=dict.fromkeys(INPUT.columns, pl.String),
    )


def describe(schema: Mapping[str, pl.DataType]) -> pl.DataFrame:
    return pl.DataFrame({"column": list(schema), "dtype": list(map(str, schema.values()))})
