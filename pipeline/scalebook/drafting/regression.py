"""The small fits that weigh evidence in a sample. None of them reaches an artifact."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from scalebook.drafting.column import Column
from scalebook.numerics.arrays import Floats, Integers

_MOST_CONTROLS, _MOST_CONTROL_LEVELS = 40, 12


class Slope(NamedTuple):
    estimate: float
    error: float  # its standard error
    deviance: float = 0.0
    dispersion: float = 1.0

    def is_near(self, value: float, tolerance: float) -> bool:
        """Is it told from 0, and not from this value?"""
        is_clear = abs(self.estimate) > 4 * self.error and self.error < 0.25
        return is_clear and abs(self.estimate - value) <= tolerance + 2 * self.error


def correlation(left: Floats, right: Floats) -> float:
    """Over the rows that have both. It is 0 if either is constant there."""
    has_both = np.isfinite(left) & np.isfinite(right)
    left, right = left[has_both], right[has_both]
    if len(left) < 3 or np.ptp(left) == 0 or np.ptp(right) == 0:
        return 0.0
    left, right = left - left.mean(), right - right.mean()
    return float(left @ right / np.linalg.norm(left) / np.linalg.norm(right))


def group_means(codes: Integers, outcome: Floats) -> tuple[Floats, Integers, Integers]:
    """For each code that has rows: the outcome's mean, the rows, and the code."""
    counts = np.bincount(codes)
    used = np.flatnonzero(counts)
    return np.bincount(codes, outcome)[used] / counts[used], counts[used], used


def residuals(matrix: Floats, outcome: Floats) -> Floats:
    """Of least squares on the matrix's columns and an intercept."""
    centered, outcome = matrix - matrix.mean(axis=0), outcome - outcome.mean()
    return np.asarray(outcome - centered @ np.linalg.lstsq(centered, outcome)[0])


def controls(columns: Sequence[Column], outcome: Floats) -> Floats:
    """Ranks and dummies of these columns, as many of the most telling as the rows can bear."""
    terms: list[Floats] = []
    for column in columns:
        if column.is_number:
            terms.append(np.nan_to_num(column.ranks, nan=0.5))
        else:
            commonest = np.argsort(-column.counts, kind="stable")[1:_MOST_CONTROL_LEVELS]
            terms += [(column.codes == code).astype(np.float64) for code in commonest]
    terms.sort(key=lambda term: -abs(correlation(term, outcome)))
    kept = terms[: min(_MOST_CONTROLS, len(outcome) // 4)]
    return np.column_stack(kept) if kept else np.empty((len(outcome), 0))


def poisson_slope(counts: Floats, term: Floats, others: Floats) -> Slope:
    """The term's slope under a log link, with the error that Pearson's dispersion gives."""
    matrix = np.column_stack([term - term.mean(), np.ones(len(term)), others])
    mean = (counts + counts.mean()) / 2
    linear, previous = np.log(mean), np.inf
    for _ in range(25):
        information = (matrix.T * mean) @ matrix
        # The small ridge keeps a dependent column solvable, and leaves its error huge.
        covariance = np.linalg.inv(information + np.diag(1e-9 * information.diagonal() + 1e-12))
        slopes = covariance @ (matrix.T @ (mean * linear + counts - mean))
        linear = np.clip(matrix @ slopes, -30, np.log(counts.max()) + 5)
        mean = np.exp(linear)
        if abs(slopes[0] - previous) < 1e-4:
            break
        previous = slopes[0]
    dispersion = float(((counts - mean) ** 2 / mean).sum()) / max(len(counts) - matrix.shape[1], 1)
    deviance = 2 * float(counts @ (np.log(np.maximum(counts, 1e-300)) - linear) - (counts - mean).sum())
    return Slope(float(slopes[0]), float(np.sqrt(abs(covariance[0, 0]) * dispersion)), deviance, dispersion)
