"""Polars, pandas and Arrow frames in; the same kind out, with its other columns never converted."""

import sys
from collections.abc import Collection
from typing import Any

import polars as pl
import pyarrow as pa

from scalebook.errors import ConfigError
from scalebook.numerics.arrays import Integers
from scalebook.sources.columnar import FrameTable, describe, from_arrow
from scalebook.sources.names import bind, refuse_duplicates

NAME = "the frame"


def is_null(value: object) -> bool:
    pandas = sys.modules.get("pandas")
    return value is None or (pandas is not None and (value is pandas.NA or value is pandas.NaT))


def is_interval(value: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.Interval)


def is_frame(data: Any) -> bool:
    pandas = sys.modules.get("pandas")
    kinds = (pl.DataFrame, pl.LazyFrame, pa.Table, pa.RecordBatch, *([pandas.DataFrame] if pandas else []))
    return isinstance(data, kinds)


def _wrapped(frame: Any) -> Any:
    import narwhals

    native = pa.table(frame) if isinstance(frame, pa.RecordBatch) else frame
    try:
        return narwhals.from_native(native, eager_only=True)
    except narwhals.exceptions.DuplicateError:
        refuse_duplicates(list(map(str, getattr(native, "column_names", native.columns))), NAME)
        raise
    except TypeError:
        raise ConfigError(
            f"expected a Polars, pandas or Arrow frame, not {type(frame).__name__}",
            "Columns bind by name, so wrap the data in a frame, such as polars.DataFrame(data).",
        ) from None


def headers(frame: Any) -> list[str]:
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return frame.collect_schema().names()
    names = list(map(str, _wrapped(frame).columns))
    refuse_duplicates(names, NAME)
    return names


def as_table(frame: Any, wanted: Collection[str], label: str = NAME) -> FrameTable:
    """The wanted columns in Polars. The others stand in as nulls, so that messages can name them."""
    names, needed = headers(frame), set(wanted)
    offsets: dict[str, int] = {}
    used = [name for name, bound in zip(names, bind(names, needed, label), strict=True) if bound in needed]
    if isinstance(frame, pl.LazyFrame):
        frame = frame.select(pl.selectors.by_name(used)).collect()
    if isinstance(frame, pl.DataFrame):
        columns_used = {name: frame.get_column(name) for name in used}
    else:
        columns = {str(column.name): column.to_native() for column in _wrapped(frame).iter_columns()}
        arrow = pa.table({name: _arrow(columns[name]) for name in used})
        schema, offsets = describe(arrow.schema, NAME)
        columns_used = from_arrow(
            arrow.select([name for name in used if schema[name] != pl.Object])
        ).to_dict()
        columns_used |= {
            name: pl.Series([object()] * len(frame), dtype=pl.Object)
            for name in used
            if name not in columns_used
        }
    # A column of nothing but nulls has whatever type its reader fell back on.
    nulls = pl.Series(dtype=pl.Null).clear(len(frame))
    columns_used = {
        name: series for name, series in columns_used.items() if not 0 < len(series) == series.null_count()
    }
    table = FrameTable(pl.DataFrame({name: columns_used.get(name, nulls) for name in names}), label)
    table.offsets = offsets
    return table


def _arrow(column: Any) -> Any:
    if isinstance(column, pa.ChunkedArray):
        return column
    if str(column.dtype).startswith(("Sparse", ">")):  # Arrow takes neither sparse nor big-endian numbers.
        column = column.to_numpy()
        return pa.array(column.astype(column.dtype.newbyteorder("=")), from_pandas=True)
    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # Mixed objects. As text, the odd ones can be named.
        return pa.array(column.astype("string"), from_pandas=True)


def rows_at(frame: Any, positions: Integers) -> Any:
    if isinstance(frame, pa.Table | pa.RecordBatch):
        return frame.take(positions)
    return _wrapped(frame)[positions].to_native()


def joined(frame: Any, kept: list[int], added: pl.DataFrame) -> Any:
    """The frame's columns at the positions `kept`, then `added`."""
    if isinstance(frame, pl.DataFrame):
        return pl.DataFrame({column.name: column for column in (*map(frame.to_series, kept), *added)})
    import narwhals

    wrapped, staying = _wrapped(frame), set(kept)
    gone = [name for index, name in enumerate(wrapped.columns) if index not in staying]
    new = narwhals.from_arrow(added.to_arrow(), backend=wrapped.implementation)
    result = wrapped.drop(gone).with_columns(*new.iter_columns()).to_native()
    if isinstance(frame, pa.RecordBatch):
        return pa.record_batch([column.combine_chunks() for column in result.columns], schema=result.schema)
    return result
