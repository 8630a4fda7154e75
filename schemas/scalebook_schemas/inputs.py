"""The names, types and order of the columns that a job reads.

The schema validates a description of the input, a row per column. Validating the input's own frame costs
a millisecond a column, and fails on legal names such as `*` and `^a$`.
"""

from collections.abc import Collection, Mapping, Sequence

import pandera.polars as pa
import polars as pl

from scalebook_schemas.enforcement import rule

# The kinds of values that each use of a column accepts. Any use accepts a column of nothing but nulls.
ACCEPTED = {
    "number": ("null", "integer", "float", "decimal", "boolean"),
    "category": ("null", "integer", "float", "decimal", "boolean", "text", "date", "datetime"),
    "key": ("null", "integer", "float", "decimal", "text", "date", "datetime", "binary"),
    "time": ("null", "integer", "float", "text", "date", "datetime"),
}
# "cells" is untyped text, as in a CSV file, which is parsed later.
_PAIRS = [f"{use}:{kind}" for use, kinds in ACCEPTED.items() for kind in (*kinds, "cells")]

INPUT = pa.DataFrameSchema(
    {
        "column": pa.Column(pl.String),
        "use": pa.Column(pl.String),
        "kind": pa.Column(pl.String, nullable=True),
        # Among the columns whose order is fixed: where it should be, and where it is.
        "expected_place": pa.Column(pl.Int64, nullable=True),
        "place": pa.Column(pl.Int64, nullable=True),
    },
    checks=[
        rule("present", pl.col("kind").is_not_null()),
        rule("type", pl.col("kind").is_null() | pl.concat_str("use", "kind", separator=":").is_in(_PAIRS)),
        rule("ordered", pl.col("place").eq_missing(pl.col("expected_place"))),
    ],
)


def kind_of(dtype: pl.DataType) -> str:
    if dtype.is_integer():
        return "integer"
    if dtype.is_float():
        return "float"
    if dtype in (pl.String, pl.Categorical, pl.Enum):
        return "text"
    if isinstance(dtype, pl.Extension):
        return {"arrow.uuid": "binary", "pandas.interval": "text"}.get(dtype.ext_name(), "extension")
    return dtype.base_type().__name__.lower()


def describe_input(
    uses: Sequence[tuple[str, str]],
    schema: Mapping[str, pl.DataType],
    cells: Collection[str] = (),
    order: Sequence[str] = (),
) -> pl.DataFrame:
    """For `INPUT`: each needed column and its use, with what the input has there."""
    kinds = {name: "cells" if name in cells else kind_of(schema[name]) for name, _ in uses if name in schema}
    expected_places = {name: place for place, name in enumerate(order)}
    places = {name: place for place, name in enumerate(name for name in schema if name in expected_places)}
    return pl.DataFrame(
        [(name, use, kinds.get(name), expected_places.get(name), places.get(name)) for name, use in uses],
        schema={name: column.dtype.type for name, column in INPUT.columns.items()},
        orient="row",
    )
