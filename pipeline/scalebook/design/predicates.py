"""The tests that a `where` condition is made of: a comparison, IN, LIKE or IS NULL.

Cells are read by the rules for features, so a test means the same on typed values and on their text.
"""

import operator
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import polars as pl

from scalebook.design.cells import with_flags
from scalebook.design.derived import BatchFormula
from scalebook.design.levels import read_levels
from scalebook.errors import ConfigError
from scalebook.numerics.arrays import Floats
from scalebook.sources import values
from scalebook.sources.batch import Batch
from scalebook.sources.spelling import USUAL_MARKERS
from scalebook.sources.table import has_text

# A time is compared on the column's own wall clock, and an instant in UTC.
Kind = Literal["number", "time", "instant", "text"]
_COMPARISONS = {"=": operator.eq, "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


@dataclass(frozen=True)
class Column:
    name: str
    formula: BatchFormula | None = None  # if it is arithmetic, and not a column of the input
    modulus: float | None = None

    @property
    def ingredients(self) -> tuple[str, ...]:
        return self.formula.ingredients if self.formula else (self.name,)


Operand = Column | float | str  # A time is a float: microseconds since 1970.


@dataclass(frozen=True)
class Predicate:
    text: str
    kind: Kind | None  # None where only the cells can tell
    test: str  # one of _COMPARISONS, or "in", "matches" or "is null"
    operands: tuple[Operand, ...]
    is_negated: bool = False

    @property
    def columns(self) -> list[Column]:
        return [operand for operand in self.operands if isinstance(operand, Column)]

    def truth(self, batch: Batch, untyped: Collection[str]) -> pl.Series:
        """Null where SQL has NULL. A cell that cannot be read is recorded as a fault."""
        for name in (name for column in self.columns for name in column.ingredients):
            self._check_type(batch, name)
        kind = self.kind or self._kind_in(batch, untyped)
        if self.test == "is null":
            truth = _is_missing(batch, self.columns[0], kind)
        elif self.test == "in":
            truth = _read(batch, self.operands[0], kind).is_in(self.operands[1:])
        elif self.test == "matches":
            truth = _read(batch, self.operands[0], kind).str.contains(str(self.operands[1]))
        else:
            truth = _COMPARISONS[self.test](*(_read(batch, operand, kind) for operand in self.operands))
        return ~truth if self.is_negated else truth

    def _check_type(self, batch: Batch, name: str) -> None:
        dtype = batch.stored(name).dtype
        is_comparable = (
            has_text(dtype) and dtype != pl.Time and not (self.kind == "number" and dtype.is_temporal())
        )
        if not is_comparable and self.test != "is null":
            raise ConfigError(
                f"the condition {self.text} cannot be tested on {batch.table.name}, where {name} is {dtype}",
                "Compare numbers with numbers, and dates with dates in quotes, such as '2026-01-31'.",
            )

    def _kind_in(self, batch: Batch, untyped: Collection[str]) -> Kind:
        """For a test of columns alone. Their types decide, or else what their cells read as."""
        dtypes = [batch.stored(column.name).dtype for column in self.columns]
        if any(dtype.is_temporal() for dtype in dtypes):
            candidates: list[Kind] = ["instant", "time"]
        elif any(dtype.is_numeric() or dtype == pl.Boolean for dtype in dtypes):
            return "number"
        elif all(column.name in untyped for column in self.columns):
            # Numbers that cannot be read must be refused, and never put in the order of their texts.
            candidates = ["number", "instant", "time", "text" if self.test in ("=", "is null") else "number"]
        else:
            return "text"
        fitting = (
            kind for kind in candidates if all(_reads_as(batch, column, kind) for column in self.columns)
        )
        return next(fitting, candidates[-1])


def _reads_as(batch: Batch, column: Column, kind: Kind) -> bool:
    """One cell of that kind is enough, so that a mistyped cell is refused and changes no other's meaning."""
    look = batch.without_faults()
    return _read(look, column, kind).count() > 0 or not look.faults


def _is_missing(batch: Batch, column: Column, kind: Kind) -> pl.Series:
    if column.formula:
        return _read(batch, column, kind).is_null()
    cells = batch.column(column.name)
    if cells.dtype != pl.String and not cells.dtype.is_numeric():
        return cells.is_null()
    if kind == "text":
        return _read(batch, column, kind).is_null()
    if kind == "number":
        look = batch.without_faults()
        is_missing = np.isnan(_numbers(look, column))
        for fault in look.faults:  # A cell that cannot be read is there all the same.
            is_missing[fault.rows] = False
        return pl.Series(is_missing)
    text = cells.cast(pl.String).str.strip_chars()
    is_marker = text.str.to_lowercase().is_in(USUAL_MARKERS) | text.is_in(batch.spelling.markers)
    return is_marker.fill_null(True)


def _read(batch: Batch, operand: Operand, kind: Kind) -> pl.Series:
    """Null where a cell is missing or at fault."""
    if not isinstance(operand, Column):
        return pl.Series([operand]).new_from_index(0, len(batch))
    if kind == "text":
        levels, codes = read_levels(batch, operand.name)
        return pl.Series(levels, dtype=pl.String).gather(codes)
    cells = _numbers(batch, operand) if kind == "number" else _times(batch, operand, kind == "instant")
    return pl.Series(cells, nan_to_null=True)


def _numbers(batch: Batch, column: Column) -> Floats:
    numbers = values.number(with_flags(batch, [column.name]), column.name)
    return np.fmod(numbers, column.modulus) if column.modulus else numbers


def _times(batch: Batch, column: Column, in_utc: bool) -> Floats:
    present = np.flatnonzero(~_is_missing(batch, column, "time").to_numpy())
    moments = np.full(len(batch), np.nan)
    if len(present):
        moments[present] = values.times(batch.pick(present), column.name, in_utc)
    for fault in batch.faults:  # A time without a zone has a value, although it is at fault.
        moments[fault.rows] = np.nan
    return moments


def as_written(batch: Batch) -> Batch:
    """With each Float32 as its shortest text, so that a cell of 0.1 equals 0.1, and categories as text."""
    columns = {}
    for name in batch.frame.columns:
        cells = batch.stored(name)
        if cells.dtype == pl.Float32:
            cells = cells.cast(pl.String).cast(pl.Float64)
        columns[name] = cells.cast(pl.String) if cells.dtype in (pl.Categorical, pl.Enum) else cells
    return replace(batch, frame=pl.DataFrame(columns))
