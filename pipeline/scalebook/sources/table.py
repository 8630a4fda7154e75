"""What every format provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from scalebook.errors import DataError
from scalebook.numerics.arrays import Integers
from scalebook.phrases import counted
from scalebook.sources.intervals import is_interval

# A table of cells ends in a chunk of at least this many rows, so its last rows can be compared with others.
TAIL = 64
SPREADSHEET_ERRORS = frozenset("#N/A #REF! #DIV/0! #VALUE! #NAME? #NUM! #NULL! #SPILL! #CALC!".split())  # noqa: SIM905
LEFT_OUT = "left out"  # the kind of the rows that fail a `where` condition
NumberedRows = tuple[pl.DataFrame, Integers]  # rows, and the line or row number of each


@dataclass(frozen=True)
class Selection:
    """What to read, in chunks of about `rows` rows."""

    columns: Sequence[str]
    rows: int
    numbers: Sequence[str] = ()  # columns that are wanted once, as numbers, and never as they are stored
    spelling: Any = None  # of those numbers
    workers: int | None = 1


@dataclass(frozen=True)
class PassedOver:
    """Rows of a file that are not data."""

    table: str
    kind: str
    count: int
    first: str


def left_out(passed: Iterable[PassedOver]) -> int:
    return sum(rows.count for rows in passed if rows.kind == LEFT_OUT)


def mentions(passed: Iterable[PassedOver]) -> list[str]:
    """Of the rows that nobody asked to leave out."""
    groups: dict[tuple[str, str], list[PassedOver]] = {}
    for rows in passed:
        if rows.kind != LEFT_OUT:
            groups.setdefault((rows.table, rows.kind), []).append(rows)
    lines = [
        f"in {table}, passed over {counted(sum(rows.count for rows in group), kind)}, from {group[0].first}"
        for (table, kind), group in groups.items()
    ]
    return lines if len(lines) <= 6 else [*lines[:5], f"passed over rows in {len(lines) - 5:,} more places"]


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows. `load` may run on any thread, and may give more columns than were asked for."""

    places: range | Integers  # the line or row number of each, from 1
    load: Callable[[], Any]  # gives a Polars frame or an Arrow table
    whole: bool = False  # The table has no other rows.
    last: bool = False
    later: Mapping[str, Callable[[], pl.Series]] = field(default_factory=dict)  # what `load` leaves out
    passed: tuple[PassedOver, ...] = ()


class Table(ABC):
    """One file, sheet or frame."""

    name: str
    schema: pl.Schema
    index_names: tuple[str, ...] = ()  # of a pandas frame
    height: int | None = None  # unknown until a text file has been read
    place = "row"
    cells = False  # People typed it: text may hold numbers, and rows may be units, totals or notes.
    quotes_numbers = False  # Its rows are all records, but text may hold numbers.
    keys: Sequence[str] = ()  # its own columns that name its partition
    titles = 0  # the rows of text above the header
    has_row_names = False  # The header is one field short, as R writes it.
    point_is_decimal = True  # Without other evidence, is 1.234 a little over one?
    errors: frozenset[str] = frozenset()  # texts that stand for a spreadsheet's failure, never for a value
    offsets: Mapping[str, int] = {}  # of columns whose time zone is a fixed offset, in microseconds
    ragged: Mapping[int, DataError] = {}  # by line: rows that do not fit, unless they turn out to be notes

    def seeks(self, rows: int) -> bool:
        """Can each chunk be loaded without decoding those before it?"""
        return False

    def footer(self) -> dict[bytes, bytes]:
        return {}

    @abstractmethod
    def chunks(self, selection: Selection) -> Iterator[Chunk]:
        """Cut by row counts, never by bytes, so that no row's value moves a boundary and with it a digit."""


def has_text(dtype: pl.DataType) -> bool:
    """Can values of this type be written as text?"""
    return is_interval(dtype) or not (
        dtype.is_nested()
        or isinstance(dtype, pl.BaseExtension)
        or dtype in (pl.Binary, pl.Duration, pl.Object)
    )


def unnamed(series: pl.Series) -> pl.Series:
    """Many Series methods look the series up by its own name, which goes wrong for a name such as ^a$."""
    return series.alias("")


def loaded(frame: pl.DataFrame, places: range | Integers, **facts: Any) -> Chunk:
    return Chunk(places, lambda: frame, **facts)


def recut(
    parts: Iterable[NumberedRows], rows: int, join: Callable[[list[pl.DataFrame]], pl.DataFrame] = pl.concat
) -> Iterator[Chunk]:
    """Chunks of exactly `rows` rows, and a last one with the rest."""
    frames: list[pl.DataFrame] = []
    places, whole = np.empty(0, np.int64), True
    for frame, more in parts:
        frames.append(frame)
        places = np.concatenate([places, more])
        while len(places) >= rows + TAIL:
            taken, wanted = [], rows
            while wanted:
                taken.append(frames[0].head(wanted))
                frames[:1] = [frames[0].slice(wanted)] if len(frames[0]) > wanted else []
                wanted -= len(taken[-1])
            yield loaded(join(taken), places[:rows])
            places, whole = places[rows:], False
    if len(places):
        yield loaded(join(frames), places, whole=whole, last=True)
