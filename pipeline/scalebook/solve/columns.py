"""How a model's coefficients give those of the columns that the rows are encoded in."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from scalebook.numerics.arrays import Floats, Integers


@dataclass(frozen=True, eq=False)
class ModelColumns:
    """The encoded columns' coefficients are matrix @ theta + given."""

    matrix: Any  # sparse
    given: Floats
    groups: Sequence[slice]  # All of the coefficients, in runs that reach the same few encoded columns.

    def encoded(self, theta: Floats) -> Floats:
        return np.asarray(self.matrix @ theta + self.given)

    def gradients(self, encoded: Floats) -> Floats:
        """`encoded` has a row for each encoded column."""
        return np.asarray(self.matrix.T @ encoded)

    def hessian(self, encoded: Floats) -> Floats:
        return self._by_group(np.ascontiguousarray(self._by_group(encoded).T))

    def _by_group(self, encoded: Floats) -> Floats:
        return np.vstack([block @ encoded[reached] for reached, block in self._blocks])

    @cached_property
    def _blocks(self) -> list[tuple[Integers, Any]]:
        """A shape's or a pair's part of the matrix is nearly full, and BLAS multiplies that far sooner."""
        by_coefficient = self.matrix.T.tocsr()
        blocks = []
        for group in self.groups:
            reached = np.unique(by_coefficient[group].indices).astype(np.int64)
            block = by_coefficient[group][:, reached]
            is_full = 10 * block.nnz > block.shape[0] * block.shape[1]
            blocks.append((reached, block.toarray() if is_full else block))
        return blocks
