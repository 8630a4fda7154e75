"""Polars, pandas and Arrow frames in; the same kind out, with its other columns never converted."""

import sys
from collections.abc import Collection
from itertools import compress
from typing import Any

import polars as pl
import pyarrow as pa

from scalebook.errors import ConfigError
from scalebook.read.columnar import FrameTable
from scalebook.read.names import bind
from scalebook.read.table import refuse_duplicates

NAME = "the frame"


def _is_pandas(frame: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(frame, pandas.DataFrame)


def is_null(value: object) -> bool:
    return value is None or value is getattr(sys.modules.get("pandas"), "NA", None)


def headers(frame: Any) -> list[str]:
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return frame.collect_schema().names()
    if isinstance(frame, pa.Table | pa.RecordBatch):
        names = list(frame.schema.names)
    elif _is_pandas(frame):
        names = [str(name) for name in frame.columns]
    else:
        raise ConfigError(
            f"expected a Polars, pandas or Arrow frame, not {type(frame).__name__}",
            "Columns bind by name, so wrap the data in a frame, such as polars.DataFrame(data).",
        )
    refuse_duplicates(names, NAME)
    return names


def as_table(frame: Any, wanted: Collection[str], first_row: int = 0) -> FrameTable:
    """The wanted columns in Polars. The others stand in as nulls, so that messages can name them."""
    names = headers(frame)
    needed = set(wanted)
    used = [bound in needed for bound in bind(names, needed, NAME)]
    if isinstance(frame, pl.LazyFrame):
        frame = frame.select(pl.selectors.by_name(list(compress(names, used)))).collect()
    columns = {}
    for index, (name, use) in enumerate(zip(names, used, strict=True)):
        series = _series(frame, index, name) if use else None
        # A column of nothing but nulls has whatever type its reader fell back on.
        if series is None or (0 < len(series) == series.null_count()):
            series = pl.Series(dtype=pl.Null).clear(len(frame))
        columns[name] = series
    return FrameTable(pl.DataFrame(columns), NAME, first_row)


def _series(frame: Any, index: int, name: str) -> pl.Series:
    if isinstance(frame, pl.DataFrame):
        return frame.get_column(name)
    if not _is_pandas(frame):
        return pl.Series(frame.column(index))
    column = frame.iloc[:, index]
    if str(getattr(column.dtype, "categories", column).dtype).startswith("interval"):  # from pandas.cut
        column = column.astype("string")
    try:
        return pl.Series(pa.array(column, from_pandas=True))
    except (pa.ArrowException, OverflowError):  # Mixed objects. As text, the odd ones can be named.
        return pl.Series(pa.array(column.astype("string"), from_pandas=True))


def joined(frame: Any, kept: list[int], added: pl.DataFrame) -> Any:
    """The frame's columns at the positions `kept`, then `added`."""
    if isinstance(frame, pl.DataFrame):
        return pl.DataFrame({one.name: one for one in (*map(frame.to_series, kept), *added)})
    if _is_pandas(frame):
        return sys.modules["pandas"].concat(
            [frame.iloc[:, kept], added.to_pandas().set_axis(frame.index)], axis=1
        )
    more = added.to_arrow()
    return type(frame).from_arrays(
        [frame.column(index) for index in kept] + [column.combine_chunks() for column in more.columns],
        schema=pa.schema([frame.schema.field(index) for index in kept] + list(more.schema)),
    )
