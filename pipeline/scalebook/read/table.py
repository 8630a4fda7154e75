"""What every format provides."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from scalebook.arrays import Integers
from scalebook.errors import DataError
from scalebook.phrases import listed, quoted

# A table of cells ends in a chunk of at least this many rows, so a totals row has rows above it.
TAIL = 16


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows. `load` may run on any thread, and may give more columns than were asked for."""

    places: range | Integers  # the line or row number of each, from 1
    load: Callable[[], pl.DataFrame]
    whole: bool = False  # the table has no other rows
    last: bool = False

    @classmethod
    def of(
        cls, frame: pl.DataFrame, places: range | Integers, whole: bool = False, last: bool = False
    ) -> "Chunk":
        return cls(places, lambda: frame, whole, last)


class Table(ABC):
    """One file, sheet or frame."""

    name: str
    schema: pl.Schema
    height: int | None = None  # unknown until a text file has been read
    place = "row"
    # Typed by people: text may hold numbers, and the rows may include units or totals.
    cells = False
    titled = False  # Text above the header was skipped.
    # Without other evidence, is 1.234 a little over one?
    point_is_decimal = True

    def seeks(self, rows: int) -> bool:
        """Can each chunk be loaded without decoding those before it?"""
        return False

    def footer(self) -> dict[bytes, bytes]:
        return {}

    @abstractmethod
    def chunks(self, columns: Sequence[str], rows: int) -> Iterator[Chunk]:
        """Cut by row counts, never by bytes, so that no row's value moves a boundary and with it a digit."""


def has_text(dtype: pl.DataType) -> bool:
    """Can values of this type be written as text?"""
    return not (dtype.is_nested() or dtype.is_extension() or dtype in (pl.Binary, pl.Duration, pl.Object))


def unnamed(series: pl.Series) -> pl.Series:
    """Many Series methods look the series up by its own name, which goes wrong for a name such as ^a$."""
    return series.alias("")


def refuse_duplicates(names: Sequence[str], where: str) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            places = listed(number for number, other in enumerate(names, 1) if other == name)
            raise DataError(
                f"{where} has a duplicate header: columns {places} are each named {quoted(name)}",
                "Give each column its own name, or delete the copies.",
            )


def recut(parts: Iterator[tuple[pl.DataFrame, Integers]], rows: int) -> Iterator[Chunk]:
    """Chunks of exactly `rows` rows, and a last one with the rest."""
    frames: list[pl.DataFrame] = []
    places, whole = np.empty(0, np.int64), True
    for frame, more in parts:
        frames.append(frame)
        places = np.concatenate([places, more])
        while len(places) >= rows + TAIL:
            held = pl.concat(frames, rechunk=False)
            yield Chunk.of(held.slice(0, rows), places[:rows])
            frames, places, whole = [held.slice(rows)], places[rows:], False
    if len(places):
        yield Chunk.of(pl.concat(frames, rechunk=False), places, whole, last=True)
