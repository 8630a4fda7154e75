"""Exact deciles, Gini index and AUC.

Rows are taken in the order of their scores, a range of scores at a time.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise

import numpy as np

from scalebook.numerics.arrays import Floats

TOTALS = ("rows", "exposure", "observed", "fitted")
_ROWS_AT_A_TIME = 2**20
Parts = Callable[[], Iterable[tuple[Floats, Floats]]]  # gives scores, and the TOTALS of each


def ranked(
    parts: Parts, rows: int, exposure: float, observed: float
) -> tuple[float | None, float | None, list[tuple[int, Floats]]]:
    """The Gini index, the AUC, and the totals of each tenth of the exposure. Equal scores stay together."""
    deciles, area = np.zeros((len(TOTALS), 10)), 0.0
    for totals in _in_order(parts, rows):
        # Each score's exposure and outcome, with half of its own and all of those below it.
        middles = deciles[1:3].sum(axis=1)[:, None] + np.cumsum(totals[1:3], axis=1) - totals[1:3] / 2
        area += float(totals[1] @ middles[1])
        tenth = np.minimum(10 * middles[0] / exposure, 9).astype(np.int64)
        deciles += [np.bincount(tenth, row, 10) for row in totals]
    gini = 1 - 2 * area / (exposure * observed) if observed > 0 else None
    # For outcomes of 0 and 1, the area under the Lorenz curve and that under the ROC curve say the same.
    auc = 0.5 + gini / (2 * (1 - observed / exposure)) if gini is not None and observed < exposure else None
    return gini, auc, [(index + 1, totals) for index, totals in enumerate(deciles.T) if totals[0]]


def _in_order(parts: Parts, rows: int) -> Iterator[Floats]:
    ranges, cuts = -(-rows // _ROWS_AT_A_TIME), np.empty(0)
    if ranges > 1:
        sample = np.concatenate([scores[:: rows // 2**14 + 1].copy() for scores, _ in parts()])
        cuts = np.unique(np.quantile(sample, np.arange(1, ranges) / ranges, method="lower"))
    for low, high in pairwise([-np.inf, *cuts, np.inf]):
        pieces = []
        for scores, totals in parts():
            within = (scores > low) & (scores <= high)
            # Only a cut can be a score that very many rows share.
            tied = within & (scores == high)
            pieces.append((scores[within & ~tied], totals[:, within & ~tied]))
            if tied.any():
                pieces.append((np.array([high]), totals[:, tied].sum(axis=1, keepdims=True)))
        scores = np.concatenate([piece_scores for piece_scores, _ in pieces])
        if len(scores):
            order = np.argsort(scores)
            starts = np.flatnonzero(np.diff(scores[order], prepend=-np.inf))
            yield np.add.reduceat(np.hstack([totals for _, totals in pieces])[:, order], starts, axis=1)
