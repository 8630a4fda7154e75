"""The names, types and order of the columns that go into a transform and come out of it.

These schemas validate a description of the data, a row per column. Validating the data's own frame costs
a millisecond a column, and fails on legal names such as `*` and `^a$`.
"""

from collections.abc import Collection, Mapping, Sequence
from itertools import zip_longest

import pandera.polars as pa
import polars as pl

from scalebook_schemas.enforcement import rule

# What each use of a column accepts. "cells" is untyped text, as in a CSV file, which is parsed later.
ACCEPTED = {
    "number": ("integer", "float", "decimal", "boolean"),
    "category": ("integer", "float", "decimal", "boolean", "text", "date"),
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

SCALED = pa.DataFrameSchema(
    {
        "expected": pa.Column(pl.String, unique=True),
        "found": pa.Column(pl.String),
        "dtype": pa.Column(pl.String, pa.Check.eq("Float64")),
    },
    checks=[rule("the features come last, in the artifact's order", pl.col("expected") == pl.col("found"))],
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


def describe_scaled(features: Sequence[str], schema: Mapping[str, pl.DataType]) -> pl.DataFrame:
    """For `SCALED`: the expected features beside the output's last columns."""
    last = list(schema)[-len(features) :]
    rows = [(wanted, name, str(schema.get(name))) for wanted, name in zip_longest(features, last)]
    return pl.DataFrame(rows, schema=dict.fromkeys(SCALED.columns, pl.String), orient="row")
