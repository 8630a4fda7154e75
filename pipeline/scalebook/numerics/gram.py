"""Weighted cross products of columns, where each level stands for a 0/1 column that is never made.

The products of two factors' levels are a two-way table of the weights.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, combinations, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scalebook.numerics.arrays import Floats

Codes = NDArray[np.int32]  # a row for each row of data, with each factor's place among all levels
_TABLES_AT_ONCE = 12  # Their cells then stay in the processor's cache.


@dataclass(frozen=True)
class Gram:
    """Its columns are the dense ones, and then each factor's levels. The first dense column must be 1."""

    dense: Floats
    by_level: Floats  # a row for each level, with its sums of the dense columns
    cells: Floats  # of each two factors' table in turn
    sizes: Sequence[int]  # each factor's number of levels

    def merge(self, other: "Gram") -> "Gram":
        return Gram(
            self.dense + other.dense, self.by_level + other.by_level, self.cells + other.cells, self.sizes
        )

    def matrix(self) -> Floats:
        width = len(self.dense)
        matrix = np.diag(np.append(np.zeros(width), self.by_level[:, 0]))
        matrix[:width, :width] = self.dense
        matrix[width:, :width] = self.by_level
        matrix[:width, width:] = self.by_level.T
        places = [slice(*ends) for ends in pairwise(accumulate(self.sizes, initial=width))]
        start = 0
        for left, right in combinations(places, 2):
            table = matrix[left, right]
            table[:] = self.cells[start : start + table.size].reshape(table.shape)
            matrix[right, left] = table.T
            start += table.size
        return matrix


def gram(dense: Floats, codes: Codes, sizes: Sequence[int], weights: Floats | None) -> Gram:
    if weights is None and not sizes:
        return Gram(dense.T @ dense, dense[:0], np.empty(0), sizes)
    return grams(dense, codes, sizes, np.ones((len(dense), 1)) if weights is None else weights[:, None])[0]


def grams(dense: Floats, codes: Codes, sizes: Sequence[int], weights: Floats) -> list[Gram]:
    """One for each column of the weights. They share the work of finding each row's cells."""
    levels = indicators(codes, sum(sizes)).T if sizes else None
    cells = table_sums(codes, sizes, list(combinations(range(len(sizes)), 2)), weights)
    results = []
    for by_row, own_cells in zip(weights.T, np.ascontiguousarray(cells.T), strict=True):
        root = np.sqrt(by_row)[:, None]
        rooted = dense * root
        by_level = np.empty((0, dense.shape[1])) if levels is None else levels @ (rooted * root)
        results.append(Gram(rooted.T @ rooted, by_level, own_cells, sizes))
    return results


def indicators(codes: Codes, columns: int) -> Any:
    """The 0/1 columns, as a sparse matrix. Unlike `bincount`, its products let other threads run."""
    from scipy.sparse import csr_array

    rows, factors = codes.shape
    row_starts = np.arange(rows + 1, dtype=np.int32) * factors
    return csr_array((np.ones(codes.size), codes.ravel(), row_starts), (rows, columns))


def table_sums(
    codes: Codes, sizes: Sequence[int], pairs: Sequence[tuple[int, int]], columns: Floats
) -> Floats:
    """Each column's sum in each cell of these pairs of factors. The tables follow each other, row by row."""
    sums = [indicators(*cells).T @ columns for cells in _cells(codes, sizes, pairs)]
    return np.vstack([np.empty((0, columns.shape[1])), *sums])


def _cells(
    codes: Codes, sizes: Sequence[int], pairs: Sequence[tuple[int, int]]
) -> Iterator[tuple[Codes, int]]:
    """For a few pairs at a time: each row's cells, and the number of cells.

    A cell is left * width + right + start, so one matrix product finds them all. Whole numbers stay exact.
    """
    if not pairs:
        return
    with_one = np.ones((len(codes), len(sizes) + 1))
    with_one[:, :-1] = codes
    first_levels = list(accumulate(sizes, initial=0))
    for first in range(0, len(pairs), _TABLES_AT_ONCE):
        some = pairs[first : first + _TABLES_AT_ONCE]
        strides, start = np.zeros((len(sizes) + 1, len(some))), 0
        for column, (left, right) in zip(strides.T, some, strict=True):
            column[left], column[right] = sizes[right], 1
            column[-1] = start - first_levels[left] * sizes[right] - first_levels[right]
            start += sizes[left] * sizes[right]
        yield (with_one @ strides).astype(np.int32), start
