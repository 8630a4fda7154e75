"""Exact deciles, Gini index and AUC.

Rows are taken in the order of their scores. To bound memory, one range of scores is sorted at a time.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise

import numpy as np
import pyarrow as pa

from scalebook.numerics.arrays import Floats

TOTALS = ("rows", "exposure", "observed", "fitted")
_ROWS_AT_A_TIME = 2**20
_SAMPLE_ROWS = 2**14
# Each call reads the rows again, in batches. A batch is its rows' scores, and an array of their TOTALS.
BatchReader = Callable[[], Iterable[tuple[Floats, Floats]]]


def ranking_titles(family: str) -> dict[str, str]:
    """By the scores' keys. For a yes-or-no target, two figures go by the name of Gini."""
    if family != "binomial":
        return {"gini": "Gini"}
    return {"gini": "Gini (Lorenz)", "auc": "AUC", "normalized_gini": "Gini (2 AUC - 1)"}


def ranked(
    batches: BatchReader, rows: int, exposure: float, observed: float, width: int = len(TOTALS)
) -> tuple[float | None, float | None, list[tuple[int, Floats]]]:
    """The Gini index, the AUC, and the totals of each tenth of the exposure. Equal scores stay together.

    `width` counts the totals, of which there may be more after the TOTALS.
    """
    deciles = np.zeros((width, 10))
    area = 0.0  # under the Lorenz curve, in units of exposure times outcome
    for totals in _totals_by_score(batches, rows):
        # For each score: the exposure and the outcome of all lower scores, plus half of its own.
        amounts = totals[1:3]
        in_earlier_ranges = deciles[1:3].sum(axis=1)[:, None]
        exposure_below, observed_below = in_earlier_ranges + np.cumsum(amounts, axis=1) - amounts / 2
        area += float(totals[1] @ observed_below)
        tenth = np.minimum(10 * exposure_below / exposure, 9).astype(np.int64)
        deciles += [np.bincount(tenth, row, 10) for row in totals]
    gini = 1 - 2 * area / (exposure * observed) if observed > 0 else None
    # For outcomes of 0 and 1, the area under the ROC curve follows from that under the Lorenz curve.
    auc = 0.5 + gini / (2 * (1 - observed / exposure)) if gini is not None and observed < exposure else None
    return gini, auc, [(index + 1, totals) for index, totals in enumerate(deciles.T) if totals[0]]


def _totals_by_score(batches: BatchReader, rows: int) -> Iterator[Floats]:
    """For each range of scores, the TOTALS of each distinct score in rising order."""
    ranges = math.ceil(rows / _ROWS_AT_A_TIME)
    cuts = np.empty(0)
    if ranges > 1:
        pa.default_memory_pool().release_unused()  # The sorts can then have the memory of the pass before.
        stride = rows // _SAMPLE_ROWS + 1
        sample = np.concatenate([scores[::stride].copy() for scores, _ in batches()])
        cuts = np.unique(np.quantile(sample, np.arange(1, ranges) / ranges, method="lower"))
    for low, high in pairwise([-np.inf, *cuts, np.inf]):
        pieces = []
        for scores, totals in batches():
            within = (scores > low) & (scores <= high)
            # A score that very many rows share becomes a cut. Its rows are summed at once, to save memory.
            tied = within & (scores == high)
            single = within & ~tied
            pieces.append((scores, totals) if single.all() else (scores[single], totals[:, single]))
            if tied.any():
                pieces.append((np.array([high]), totals[:, tied].sum(axis=1, keepdims=True)))
        scores = np.concatenate([piece_scores for piece_scores, _ in pieces])
        if len(scores):
            order = np.argsort(scores)
            starts = np.flatnonzero(np.diff(scores[order], prepend=-np.inf))
            ordered = np.hstack([totals for _, totals in pieces]).take(order, axis=1)
            yield np.add.reduceat(ordered, starts, axis=1)
