"""One schema for an output whose inputs differ."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from operator import itemgetter

import polars as pl

from scalebook.errors import DataError
from scalebook.sources.input import Input
from scalebook.sources.table import has_text


def common_schema(inputs: Sequence[Input]) -> dict[str, pl.DataType]:
    return common_of((opened.table.name, opened.schema) for opened in inputs)


def common_of(schemas: Iterable[tuple[str, Mapping[str, pl.DataType]]]) -> dict[str, pl.DataType]:
    """Every column of any schema, in a type that loses nothing where they differ. Each comes with a name."""
    # For each column and each of its types, the first schema that has it so.
    first_with: dict[str, dict[pl.DataType, str]] = {}
    for schema, alike in groupby(schemas, itemgetter(1)):
        first, _ = next(alike)
        for name, dtype in schema.items():
            first_with.setdefault(name, {}).setdefault(dtype, first)
    return {name: _common_type(name, dtypes) for name, dtypes in first_with.items()}


def _common_type(name: str, first_with: dict[pl.DataType, str]) -> pl.DataType:
    dtypes = [dtype for dtype in first_with if dtype != pl.Null] or [pl.Null()]
    if len(dtypes) == 1:
        return dtypes[0]
    zones = {getattr(dtype, "time_zone", None) for dtype in dtypes}
    if len(zones) == 1 and all(dtype in (pl.Date, pl.Datetime) for dtype in dtypes):
        return max(dtypes, key=lambda dtype: ["", "ms", "us", "ns"].index(getattr(dtype, "time_unit", "")))
    if all(dtype.is_numeric() for dtype in dtypes):
        empties = [pl.DataFrame(schema={"common": dtype}) for dtype in dtypes]
        widest = pl.concat(empties, how="vertical_relaxed").dtypes[0]
        return pl.String() if widest == pl.Int128 else widest
    if not all(map(has_text, dtypes)):
        kinds = "; ".join(f"{dtype} in {first_with[dtype]}" for dtype in dtypes)
        raise DataError(f"the column {name} has types that do not mix: {kinds}", "Give it one type.")
    return pl.String()
