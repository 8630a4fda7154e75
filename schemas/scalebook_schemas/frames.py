"""Schemas for users' own frames, before a transform and after it. Other columns may be among theirs."""

from collections.abc import Collection, Mapping, Sequence

import pandera.polars as pa
import polars as pl
from pandera.api.polars.types import PolarsData

from scalebook_schemas.enforcement import FINITE
from scalebook_schemas.inputs import ACCEPTED, kind_of


def raw_schema(uses: Mapping[str, str], may_be_missing: Collection[str], ordered: bool) -> pa.DataFrameSchema:
    """`uses` has each column's use, in order."""
    columns = {
        name: pa.Column(checks=[_of_a_kind_for(use), _NOT_INFINITE], nullable=name in may_be_missing)
        for name, use in uses.items()
    }
    return pa.DataFrameSchema(columns, ordered=ordered)


def scaled_schema(features: Sequence[str], may_be_missing: bool, target: str | None) -> pa.DataFrameSchema:
    columns = {name: pa.Column(pl.Float64, FINITE, nullable=may_be_missing) for name in features}
    if target is not None:
        columns[target] = pa.Column(pl.Float64, FINITE, nullable=True, required=False)
    return pa.DataFrameSchema(columns, ordered=True)


def _kind_in(column: PolarsData) -> str:
    return kind_of(column.lazyframe.collect_schema()[str(column.key)])


def _of_a_kind_for(use: str) -> pa.Check:
    return pa.Check(lambda column: _kind_in(column) in ACCEPTED[use], error=f"has the type of a {use}")


def _is_not_infinite(column: PolarsData) -> pl.LazyFrame | bool:
    """NaN passes here, since it stands for a missing value."""
    return _kind_in(column) != "float" or column.lazyframe.select(~pl.col(column.key).is_infinite())


_NOT_INFINITE = pa.Check(_is_not_infinite, error="finite")
