"""Weighted cross products of columns, where each level stands for a 0/1 column that is never made.

The products of two factors' levels are a two-way table of the weights.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, combinations, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scalebook.numerics.arrays import Floats

Codes = NDArray[np.int32]  # a row for each row of data, with each factor's place among all levels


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
    return grams(dense, codes, sizes, np.ones((1, len(dense))) if weights is None else weights[None])[0]


def grams(dense: Floats, codes: Codes, sizes: Sequence[int], weights: Floats) -> list[Gram]:
    """One for each row of the weights."""
    levels = indicators(codes, sum(sizes)).T if sizes else None
    cells = table_sums(codes, sizes, list(combinations(range(len(sizes)), 2)), weights)
    results = []
    for by_row, own_cells in zip(weights, cells, strict=True):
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
    """For each row of `columns`, its sums in these pairs' tables. Those follow each other, row by row."""
    from scipy.sparse import coo_array

    by_factor = codes.T.copy()
    by_factor -= np.cumsum([0, *sizes], dtype=np.int32)[:-1, None]
    sums = np.empty((len(columns), sum(sizes[left] * sizes[right] for left, right in pairs)))
    start = 0
    for left, right in pairs:
        # Making a sparse table dense adds up the entries of each cell.
        table = coo_array((columns[0], (by_factor[left], by_factor[right])), (sizes[left], sizes[right]))
        cells = slice(start, start + sizes[left] * sizes[right])
        for table.data, own_sums in zip(columns, sums, strict=True):
            table.toarray(out=own_sums[cells].reshape(table.shape))
        start = cells.stop
    return sums
