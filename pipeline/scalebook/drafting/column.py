"""One column of the data: what all of its cells add up to, and a sample of them."""

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from scalebook.drafting.cells import CellFormat
from scalebook.numerics.arrays import Floats, Integers, Mask

MOST_LEVELS = 10_000  # Text with more distinct values is taken for ids.


@dataclass(frozen=True)
class Tally:
    """Over all rows."""

    missing: int = 0
    # The lowest and the highest number, each with the rows that have it.
    extremes: dict[float, int] = field(default_factory=dict)
    words: Counter[str] = field(default_factory=Counter)  # the markers among numbers, such as ? and NA
    levels: frozenset[str] | None = frozenset()  # of text. None if there are too many.
    problem: str = ""  # with the first cells that cannot be read
    remedy: str = ""

    @property
    def lowest(self) -> float:
        return min(self.extremes, default=np.inf)

    @property
    def highest(self) -> float:
        return max(self.extremes, default=-np.inf)

    def merge(self, other: "Tally") -> "Tally":
        ends = Counter(self.extremes) + Counter(other.extremes)
        levels = None if self.levels is None or other.levels is None else self.levels | other.levels
        return Tally(
            self.missing + other.missing,
            {end: ends[end] for end in (min(ends), max(ends))} if ends else {},
            self.words + other.words,
            None if levels is None or len(levels) > MOST_LEVELS else levels,
            self.problem or other.problem,
            self.remedy or other.remedy,
        )


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    format: CellFormat
    tally: Tally
    cells: pl.Series  # in the sample: text, numbers or dates' microseconds, with null where missing

    def at(self, rows: Mask) -> "Column":
        return replace(self, cells=self.cells.filter(pl.Series(rows)))

    def as_levels(self) -> "Column":
        return replace(self, format=CellFormat("text"))

    @property
    def is_number(self) -> bool:
        return self.format.kind == "number"

    @cached_property
    def is_present(self) -> Mask:
        return self.cells.is_not_null().to_numpy()

    @cached_property
    def codes(self) -> Integers:
        """Each row's place among the distinct values in order, from 0, or -1 where it is missing."""
        return self.cells.rank("dense").fill_null(0).to_numpy().astype(np.int32) - 1

    @cached_property
    def counts(self) -> Integers:
        """The rows of each distinct value."""
        return np.bincount(self.codes[self.is_present])

    @property
    def distinct(self) -> int:
        return len(self.counts)

    @cached_property
    def values(self) -> Floats:
        """With NaN where missing. Text stands in as its codes."""
        if self.format.kind == "text":
            return np.where(self.is_present, self.codes, np.nan)
        return self.cells.to_numpy()

    @property
    def observed(self) -> Floats:
        return self.values[self.is_present]

    @cached_property
    def is_whole(self) -> bool:
        return self.is_number and bool((self.observed == self.observed.round()).all())

    @property
    def ranks(self) -> Floats:
        """From 0 to 1, with ties at their middle, and NaN where missing."""
        middles = (np.cumsum(self.counts) - self.counts / 2) / max(self.counts.sum(), 1)
        return np.asarray(np.append(middles, np.nan)[self.codes])


class Choice(NamedTuple):
    """A column for a role, and the evidence."""

    column: Column
    reason: str
