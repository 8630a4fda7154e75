"""Solve an active-set method's linear systems, keeping a Cholesky factor from one set to the next."""

from contextlib import suppress

import numpy as np

from scalebook.numerics.arrays import Floats, Integers, Mask

_SMALL = 96  # Up to this size a fresh solve is quicker than the bookkeeping, and needs no SciPy.


class ActiveSetCholesky:
    """For one matrix. Another diagonal starts the factor afresh."""

    def __init__(self) -> None:
        self._order: Integers = np.empty(0, np.int64)
        self._factor: Floats = np.empty((0, 0))
        self._diagonal: Floats = np.empty(0)

    def solve(
        self, gram: Floats, l2: Floats, active: Mask, right: Floats, standing: Floats
    ) -> tuple[Integers, Floats]:
        """The active positions, and the solution in their order.

        Those of high `standing` are least likely to leave.
        """
        # Damping lets a singular system give a direction. It moves no solution: that is where the step is 0.
        diagonal = l2 + 1e-13 * max(len(right), 10) * np.maximum(gram.diagonal(), 1e-3)
        positions = np.flatnonzero(active)
        if len(positions) > _SMALL:
            with suppress(np.linalg.LinAlgError):
                self._update(gram, diagonal, active, standing)
                return self._order, self._divided(self._divided(right[self._order]), transposed=True)
        system = gram.take(positions, axis=0).take(positions, axis=1)
        system.flat[:: len(positions) + 1] += diagonal[positions]
        return positions, np.asarray(np.linalg.solve(system, right[positions]), np.float64)

    def _update(self, gram: Floats, diagonal: Floats, active: Mask, standing: Floats) -> None:
        """The factor's rows before the first that leaves still hold."""
        if not np.array_equal(diagonal, self._diagonal):
            self._order, self._diagonal = self._order[:0], diagonal
            self._factor = np.zeros(gram.shape, order="F")
        leaving = np.flatnonzero(~active[self._order])
        self._order = self._order[: leaving[0]] if len(leaving) else self._order
        is_new = active.copy()
        is_new[self._order] = False
        new, kept = np.flatnonzero(is_new), len(self._order)
        if not len(new):
            return
        new = new[np.argsort(-standing[new], kind="stable")]
        rows = gram[new]
        below = self._divided(rows[:, self._order].T).T if kept else rows[:, :0]
        corner = rows[:, new] - below @ below.T + np.diag(diagonal[new])
        size = kept + len(new)
        self._factor[kept:size, :size] = np.hstack([below, np.linalg.cholesky(corner)])
        self._order = np.concatenate([self._order, new])

    def _divided(self, right: Floats, transposed: bool = False) -> Floats:
        from scipy.linalg.lapack import dtrtrs

        # Whole columns are contiguous, so LAPACK needs no copy.
        columns = self._factor[:, : len(self._order)]
        return np.asarray(dtrtrs(columns, right, lower=True, trans=transposed, lda=len(columns))[0])
