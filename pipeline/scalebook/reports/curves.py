"""Cut numbers into bands so fine that an effect is nearly flat in each cell."""

from collections.abc import Callable, Mapping

import numpy as np

from scalebook.numerics.arrays import Floats

_SAMPLES = 5  # in a band, from one end to the other
_MOST_ROUNDS = 80
# Gives the effect at each combination of the columns' points, with an axis for each column.
Effect = Callable[[Mapping[str, np.ndarray]], Floats]


class TooManyCellsError(Exception):
    """The table would be too large to be of use."""


def fine_edges(
    effect: Effect, column: str, edges: Floats, others: Mapping[str, np.ndarray], room: float, most: int
) -> Floats:
    """Halve the bands until the effect spans at most `room` in each, at every point of the others."""
    for _ in range(_MOST_ROUNDS):
        values = effect({column: samples_in(edges).ravel(), **others}).reshape(len(edges) - 1, _SAMPLES, -1)
        is_coarse = np.ptp(values, axis=1).max(axis=1) > room
        if not is_coarse.any():
            return edges
        edges = np.union1d(edges, _round_middles(edges[:-1][is_coarse], edges[1:][is_coarse]))
        if len(edges) > most:
            break
    raise TooManyCellsError


def samples_in(edges: Floats) -> Floats:
    """A row for each band between the edges."""
    samples = np.linspace(edges[:-1], edges[1:], _SAMPLES, axis=1)
    samples[:, -1] = np.nextafter(edges[1:], -np.inf)
    return samples


def _round_middles(lows: Floats, highs: Floats) -> Floats:
    """A short number in the middle half of each band."""
    digits = -np.floor(np.log10((highs - lows) / 2)).astype(int)
    return np.array(
        [
            round(middle, places)
            for middle, places in zip((lows / 2 + highs / 2).tolist(), digits.tolist(), strict=True)
        ]
    )


def reach(effect: Effect, column: str, low: float, high: float, others: Mapping[str, np.ndarray]) -> Floats:
    """The training range, and up to half as much again on each side, while the effect stays tame there."""
    ends = []
    for end, direction in ((low, -1), (high, 1)):
        for share in (0.5, 0.25, 0.1, 0.01, 1e-9):
            further = end + direction * share * (high - low)
            values = effect({column: np.linspace(end, further, _SAMPLES), **others})
            if np.ptp(values, axis=0).max() <= 1:
                rounded = float(_round_middles(*np.sort([[(end + further) / 2], [further]], axis=0))[0])
                ends.append(rounded)
                break
        else:
            ends.append(end if direction < 0 else np.nextafter(end, np.inf))
    return np.array(ends)
