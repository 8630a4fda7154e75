"""Rows in memory, and what is wrong with them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from typing import Protocol

import numpy as np
import polars as pl

from scalebook.errors import DataError
from scalebook.numerics.arrays import Floats, Integers, Mask
from scalebook.phrases import counted, quoted
from scalebook.sources.intervals import intervals_as_text
from scalebook.sources.spelling import Spelling
from scalebook.sources.table import PassedOver, Table, unnamed


@dataclass(frozen=True)
class Fault:
    column: str
    problem: str
    remedy: str
    rows: Integers  # positions in the batch's frame


class BatchFormula(Protocol):
    """Makes a derived column from a batch's own, and records the rows for which it cannot."""

    @property
    def ingredients(self) -> tuple[str, ...]: ...

    def __call__(self, batch: "Batch") -> Floats: ...


@dataclass(frozen=True, eq=False)
class NumberBlock(Mapping[str, Callable[[], pl.Series]]):
    """Columns of a frame in memory that are already numbers. As a mapping, it gives each in its own type."""

    names: tuple[str, ...]
    places: Mapping[str, int]
    matrix: Floats  # It may be the user's own memory.
    load: Callable[[str], pl.Series]

    def __getitem__(self, name: str) -> Callable[[], pl.Series]:
        if name not in self.places:
            raise KeyError(name)
        return partial(self.load, name)

    def __iter__(self) -> Iterator[str]:
        return iter(self.places)

    def __len__(self) -> int:
        return len(self.places)


@dataclass(frozen=True)
class Batch:
    """Checks record faults and go on. The caller raises them together, or sets their rows aside."""

    frame: pl.DataFrame
    table: Table
    spelling: Spelling
    is_day_first: Callable[[str], bool | None]
    places: range | Integers
    first_row: int  # from 0, over the whole source
    picked: Integers | None = None  # the frame's rows that count, in the order wanted
    faults: list[Fault] = field(default_factory=list)
    # Small files share a batch. These are its tables, each with the position of its first row.
    parts: Sequence[tuple[int, Table]] = ()
    passed: tuple[PassedOver, ...] = ()
    # Columns of Float64 that are not in the frame. Each is decoded as it is used, and so is never held long.
    later: Mapping[str, Callable[[], pl.Series]] = field(default_factory=dict)
    derived: Mapping[str, BatchFormula] = field(default_factory=dict)  # These are read only as numbers.
    out: Floats | None = None  # where the new numbers are to go, if they have a place already

    def __contains__(self, column: str) -> bool:
        if column in self.derived:
            return all(name in self for name in self.derived[column].ingredients)
        return column in self.later or column in self.frame

    def stored(self, name: str) -> pl.Series:
        """All of the frame's rows, picked or not."""
        cells = self.later[name]() if name in self.later else self.frame.get_column(name)
        return intervals_as_text(unnamed(cells))

    def __len__(self) -> int:
        return len(self.places if self.picked is None else self.picked)

    def pick(self, rows: Integers) -> "Batch":
        """A view of some rows that shares this batch's faults."""
        return replace(self, picked=rows if self.picked is None else self.picked[rows])

    def where(self, is_wanted: Mask) -> "Batch":
        return self if is_wanted.all() else self.pick(np.flatnonzero(is_wanted))

    def without_faults(self) -> "Batch":
        """The same rows with no faults, for a look whose findings must not count against the job."""
        return replace(self, faults=[])

    def decoded(self) -> "Batch":
        """With every column in the frame, for work that uses each more than once."""
        columns = [load().alias(name) for name, load in self.later.items()]
        return replace(self, frame=self.frame.hstack(columns), later={}) if columns else self

    def positions(self) -> Integers:
        return np.arange(len(self)) if self.picked is None else self.picked

    def spans(self) -> list[tuple[int, int]]:
        """Where each table's rows start and stop, among those that count. They must be picked in order."""
        starts = [start for start, _ in self.parts]
        if self.picked is not None:
            starts = np.searchsorted(self.picked, starts).tolist()
        return list(pairwise([*starts, len(self)]))

    def row_numbers(self) -> Integers:
        """From 0, over the whole source."""
        return self.first_row + self.positions()

    def places_in_files(self) -> range | Integers:
        """Each row's line or row number in its own file, whatever else a job reads."""
        if self.picked is None:
            return self.places
        is_range = isinstance(self.places, range)
        return self.places[0] + self.positions() if is_range else np.asarray(self.places)[self.positions()]

    def column(self, name: str) -> pl.Series:
        return self.stored(name) if self.picked is None else self.stored(name).gather(self.picked)

    def flag(self, column: str, where: Mask | pl.Series, problem: str, remedy: str) -> None:
        """Record a fault. A cell keeps only its first, which is the cause of any others."""
        if not where.any():
            return
        mask = where.fill_null(False).to_numpy() if isinstance(where, pl.Series) else where
        rows = np.sort(self.positions()[mask])
        causes = (column, *self.derived[column].ingredients) if column in self.derived else (column,)
        for earlier in self.faults:
            if earlier.column in causes:
                rows = np.setdiff1d(rows, earlier.rows, assume_unique=True)
        if len(rows):
            self.faults.append(Fault(column, problem, remedy, rows))

    def table_at(self, row: int) -> Table:
        return next((table for start, table in reversed(self.parts) if start <= row), self.table)

    def place(self, row: int) -> str:
        return f"{self.table.place} {self.places[row]:,}"

    def cell(self, column: str, row: int) -> str:
        if column in self.derived:
            return ", ".join(f"{name} is {self.cell(name, row)}" for name in self.derived[column].ingredients)
        value = self.stored(column)[row] if column in self else None
        return "empty" if value is None else quoted(value)

    def describe(self, fault: Fault) -> str:
        shown = [f"{self.place(row)} ({self.cell(fault.column, row)})" for row in map(int, fault.rows[:3])]
        rest = f" and at least {len(fault.rows) - 3:,} more" if len(fault.rows) > 3 else ""
        return f"column {fault.column} {fault.problem}: {', '.join(shown)}{rest}"

    def raise_faults(self, *other_remedies: str) -> None:
        if not self.faults:
            return
        first = min(int(fault.rows[0]) for fault in self.faults)
        end = next((start for start, _ in self.parts if start > first), len(self.places))
        in_first_file = [fault for fault in self.faults if fault.rows[0] < end]
        faults = [replace(fault, rows=fault.rows[fault.rows < end]) for fault in in_first_file]
        lines = [self.describe(fault) for fault in faults[:8]]
        if len(faults) > 8:
            lines.append(f"and {counted(len(faults) - 8, 'more problem')}")
        body = f", {lines[0]}" if len(lines) == 1 else ":\n  " + "\n  ".join(lines)
        remedies = [*dict.fromkeys(fault.remedy for fault in faults[:8]), *other_remedies]
        raise DataError(f"in {self.table_at(first).name}{body}", "\n".join(remedies))
