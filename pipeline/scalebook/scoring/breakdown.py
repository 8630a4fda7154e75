"""Observed against fitted by any column of the data. Each value is a group, or else each band of values."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from scalebook import limits
from scalebook.design.axes import labels_of, round_edges
from scalebook.design.evaluate import Values
from scalebook.design.levels import MISSING_LEVEL, Coded, LevelInput, read_levels
from scalebook.design.nodes import Band, Value
from scalebook.errors import DataError
from scalebook.numerics.arrays import Floats, Integers, Mask
from scalebook.phrases import natural_order, number_text
from scalebook.sources import values as cell_values
from scalebook.sources.batch import Batch

_MOST_VALUES = 100  # A number with more is cut into bands.
_BANDS = 20
_SAMPLE_ROWS = 2**16


@dataclass(frozen=True)
class GroupCells:
    """One batch's cells of a column. Only all batches together tell which of the two forms is wanted."""

    coded: Coded | None  # None if there are too many levels
    numbers: Floats | None = None  # None if they are not numbers

    def where(self, is_used: Mask) -> "GroupCells":
        coded = self.coded and Coded(self.coded.levels, self.coded.codes[is_used])
        return GroupCells(coded, None if self.numbers is None else self.numbers[is_used])


def cells_of_levels(category: LevelInput, values: Values) -> GroupCells:
    """The model's own levels, which keep pooled names private."""
    return GroupCells(Coded([*category.levels], values.codes[category.column]))


def cells_in_bands(column: str, edges: tuple[float, ...], values: Values) -> GroupCells:
    codes = values.code(Band(Value(column), edges))
    return GroupCells(Coded([*labels_of(edges), None], codes % (len(edges) + 2)))


def read_cells(batch: Batch, column: str) -> GroupCells:
    numbers = None
    if column in batch.derived or (dtype := batch.stored(column).dtype).is_numeric() or dtype == pl.String:
        look = batch.without_faults()
        parsed = cell_values.number(look, column)
        numbers = None if look.faults else parsed
    if column not in batch.derived:
        is_few = batch.column(column).n_unique() <= limits.LEVELS
        return GroupCells(read_levels(batch, column) if is_few else None, numbers)
    distinct, codes = np.unique(cell_values.number(batch, column), return_inverse=True)
    if len(distinct) > _MOST_VALUES + 1:
        return GroupCells(None, numbers)
    levels = [None if np.isnan(value) else number_text(value) for value in distinct.tolist()]
    return GroupCells(Coded(levels, codes), numbers)


def totals_by_code(codes: Integers, size: int, totals: Floats) -> Floats:
    """The code for missing is -1, so it comes last."""
    places = codes % size
    return np.array([np.bincount(places, row, size) for row in totals], np.float64)


def totals_by_level(coded: Coded, totals: Floats) -> dict[str, Floats]:
    table = totals_by_code(coded.codes, max(len(coded.levels), 1), totals)
    by_level: dict[str, Floats] = {}
    for level, sums in zip(coded.levels, table.T, strict=False):
        if sums[0]:
            by_level[level or MISSING_LEVEL] = by_level.get(level or MISSING_LEVEL, 0) + sums
    return by_level


class Breakdown:
    def __init__(self, column: str) -> None:
        self._column = column
        self._by_level: dict[str, Floats] | None = {}
        self._is_numeric = True

    def add(self, by_level: Mapping[str, Floats] | None, is_numeric: bool) -> None:
        self._is_numeric &= is_numeric
        if by_level is None or self._by_level is None:
            self._by_level = None
        else:
            for level, totals in by_level.items():
                self._by_level[level] = self._by_level.get(level, 0) + totals
            if len(self._by_level) > limits.LEVELS:
                self._by_level = None
        if self._by_level is None and not self._is_numeric:
            raise DataError(
                f"{self._column} has over {limits.LEVELS:,} levels, which is too many to give totals for",
                "Choose a column with fewer, or one of numbers.",
            )

    def totals(self, batches: Callable[[], Iterable[tuple[Floats, Floats]]], rows: int) -> dict[str, Floats]:
        """In natural order. Each call of `batches` gives the numbers again, with their rows' totals."""
        by_level = self._by_level
        has_few_values = by_level is not None and len(by_level.keys() - {MISSING_LEVEL}) <= _MOST_VALUES
        if by_level is not None and (has_few_values or not self._is_numeric):
            return {level: by_level[level] for level in natural_order(by_level)}
        stride = rows // _SAMPLE_ROWS + 1
        sample = np.concatenate([numbers[::stride].copy() for numbers, _ in batches()])
        sample = sample[~np.isnan(sample)]
        shares = np.arange(_BANDS) / _BANDS
        edges = round_edges(np.unique(np.quantile(sample, shares, method="lower"))) if len(sample) else ()
        table = sum(
            totals_by_code(
                np.where(np.isnan(numbers), -1, np.digitize(numbers, edges)), len(edges) + 2, totals
            )
            for numbers, totals in batches()
        )
        labels = (*labels_of(edges), MISSING_LEVEL)
        return {label: sums for label, sums in zip(labels, np.transpose(table), strict=True) if sums[0]}
