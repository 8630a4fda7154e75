"""How far a partition's rows are from the training rows, in the few figures that the ledger keeps."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from scalebook.monitor.drift import Comparison, DriftReport, _psi_of_shares
from scalebook.monitor.measures import Measures


class Furthest(NamedTuple):
    psi: float
    column: str  # the one that has that PSI
    mean_shift: float | None  # the largest of any numeric column, in training scales


class ComparisonAtOnce(Comparison):
    """It takes all numeric columns together. A full report for each small file would slow a job by half."""

    def furthest(self, measures: Measures, brief: DriftReport, ignored: Collection[str]) -> Furthest | None:
        """`brief` has the categorical columns."""
        moments = measures.moments
        seen = np.maximum(moments.count, 1)
        bins = -np.diff(np.column_stack([seen, measures.above[:, 2:], np.zeros(len(seen))]), axis=1)
        numeric_psis = _psi_of_shares(bins / seen[:, None], self._shares).tolist()
        numeric_shifts = ((moments.origin - self._means) / self._scales).tolist()
        psis = {drift.column: drift.psi for drift in brief.columns if drift.psi is not None}
        shifts = []
        for index, training in enumerate(self._numeric):
            if moments.count[index] and training.column not in ignored:
                psis[training.column] = numeric_psis[index]
                shifts.append(numeric_shifts[index])
        if not psis:
            return None
        column = max(psis, key=psis.__getitem__)
        shift = max(filter(np.isfinite, shifts), key=abs, default=None)
        return Furthest(round(psis[column], 6), column, shift and round(shift, 6))
