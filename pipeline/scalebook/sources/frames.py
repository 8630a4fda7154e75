"""A user's frame of any kind, as a table."""

import sys
from collections.abc import Collection, Sequence
from typing import Any

import polars as pl

from scalebook.errors import ConfigError
from scalebook.sources.columnar import FrameTable
from scalebook.sources.frame_kinds import NAME, Frame, kind_of
from scalebook.sources.names import bind, distinct_names


def is_null(value: object) -> bool:
    pandas = sys.modules.get("pandas")
    return value is None or (pandas is not None and (value is pandas.NA or value is pandas.NaT))


def is_interval(value: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.Interval)


def is_frame(data: Any) -> bool:
    return isinstance(data, pl.LazyFrame) or kind_of(data) is not None


def frame_of(data: Any) -> Frame:
    kind = kind_of(data)
    if kind is None:
        raise ConfigError(
            f"expected a Polars, pandas or Arrow frame, not {type(data).__name__}",
            "Columns bind by name, so wrap the data in a frame, such as polars.DataFrame(data).",
        )
    return kind(data)


def headers(data: Any) -> list[str]:
    return data.collect_schema().names() if isinstance(data, pl.LazyFrame) else frame_of(data).headers()


def as_table(data: Any, wanted: Collection[str], label: str = NAME) -> FrameTable:
    """The wanted columns in Polars. The others stand in as nulls, so that messages can name them."""
    names, needed = distinct_names(headers(data), wanted, NAME), set(wanted)
    used = [place for place, bound in enumerate(bind(names, needed, label)) if bound in needed]
    if isinstance(data, pl.LazyFrame):
        frame = frame_of(data.select(pl.selectors.by_name([names[place] for place in used])).collect())
        columns, offsets = typed_columns(frame, range(len(used)))
    else:
        frame = frame_of(data)
        columns, offsets = typed_columns(frame, used)
    by_place, nulls = dict(zip(used, columns, strict=True)), _nulls(len(frame))
    table = FrameTable(
        pl.DataFrame({name: by_place.get(place, nulls) for place, name in enumerate(names)}), label
    )
    table.offsets = {names[place]: offset for place, offset in offsets.items()}
    table.index_names = frame.index_names()
    return table


def typed_columns(frame: Frame, positions: Sequence[int]) -> tuple[list[pl.Series], dict[int, int]]:
    """A column of nothing but nulls has whatever type its reader fell back on, so it gets none."""
    columns, offsets = frame.columns(positions) if positions else ([], {})
    return [
        _nulls(len(column)) if 0 < len(column) == column.null_count() else column for column in columns
    ], offsets


def _nulls(rows: int) -> pl.Series:
    return pl.Series(dtype=pl.Null).extend_constant(None, rows)
