"""Values that a number really takes, as far as the summary of its training rows tells."""

import math

import numpy as np

from scalebook.monitor.baseline import NumberBaseline
from scalebook.numerics.arrays import Floats

_MOST_WHOLE_VALUES = 128
_EDGES_OF_DECILES = 9
# In a normal tail, the last percentile starts this many times the ninth decile's width past that decile.
_TAIL_WIDTHS = 2.4


def is_whole(training: NumberBaseline) -> bool:
    """An edge is midway between two values, so between whole numbers it is a multiple of a half."""
    ends = (training.minimum, training.maximum, *(2 * edge for edge in training.edges))
    return bool(training.rows) and all(float(end).is_integer() for end in ends)


def few_values(training: NumberBaseline) -> Floats | None:
    """All of its values, if they are so few that each has a bin. Each follows from the edge below it."""
    if not training.rows or len(training.edges) >= _EDGES_OF_DECILES:
        return None
    values = [training.minimum]
    for edge in training.edges:
        values.append(float(f"{2 * edge - values[-1]:.12g}"))
    is_rising = bool((np.diff(values) > 0).all())
    return np.array(values) if is_rising and values[-1] == training.maximum else None


def quantiles(training: NumberBaseline, shares: Floats) -> Floats:
    """Approximate, from the deciles. The outermost percent on each side is taken to be one value."""
    low, high, edges = training.minimum, training.maximum, training.edges
    if not sum(training.counts):
        return low + shares * (high - low)
    below = np.cumsum(training.counts)[:-1] / sum(training.counts)
    if (values := few_values(training)) is not None:
        return values[np.searchsorted(below, shares)]
    if len(edges) > 1:
        low = max(low, edges[0] - _TAIL_WIDTHS * (edges[1] - edges[0]))
        high = min(high, edges[-1] + _TAIL_WIDTHS * (edges[-1] - edges[-2]))
    points = np.interp(shares, [0.01, *np.clip(below, 0.01, 0.99), 0.99], [low, *edges, high])
    return np.round(points) if is_whole(training) else np.asarray(points)


def listed_values(training: NumberBaseline) -> Floats:
    """Each value where there are few, and else round ones that are closest where the rows are."""
    low, high = training.minimum, training.maximum
    if (values := few_values(training)) is not None:
        return values
    if is_whole(training) and high - low <= _MOST_WHOLE_VALUES:
        return np.arange(low, high + 1)
    points = np.unique(quantiles(training, np.linspace(0, 1, 21)))
    if len(points) < 2:
        return np.unique([low, high])
    digits = [-math.floor(math.log10(spacing)) for spacing in np.gradient(points)]
    rounded = [round(point, places) for point, places in zip(points.tolist(), digits, strict=True)]
    low, high = _inward(low, digits[0] + 1, +1), _inward(high, digits[-1] + 1, -1)
    return np.unique(np.clip([low, *rounded, high], low, high) + 0.0)


def _inward(end: float, digits: int, direction: int) -> float:
    """An end of the range, rounded so that it stays within it."""
    rounded = round(end, digits)
    return rounded if direction * (rounded - end) >= 0 else round(rounded + direction * 10.0**-digits, digits)
