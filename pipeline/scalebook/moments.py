"""Mergeable weighted moments of several columns.

Sums are kept about an origin at the mean, with the remainder that the origin's rounding leaves. This is the
corrected two-pass algorithm of Chan, Golub and LeVeque (1983), and it keeps its digits far from zero.
"""

from dataclasses import dataclass, replace

import numpy as np

from scalebook.arrays import Floats, Mask, cached_blocks


@dataclass(frozen=True)
class Moments:
    """Each field has one entry per column, over that column's observed values."""

    count: Floats
    weight: Floats
    weight_squares: Floats
    minimum: Floats
    maximum: Floats
    origin: Floats
    total: Floats  # sum of weight * (x - origin)
    squares: Floats  # sum of weight * (x - origin)^2

    @classmethod
    def of(cls, matrix: Floats, weights: Floats | None = None, gaps: Mask | None = None) -> "Moments":
        """`gaps` tells which rows of the matrix may hold NaN. Weights must be positive."""
        fields = np.zeros((8, len(matrix)))
        fields[3], fields[4] = np.inf, -np.inf
        if matrix.shape[1]:
            for block in cached_blocks(matrix):
                _fill(fields[:, block], matrix[block], weights, gaps is None or bool(gaps[block].any()))
        moments = cls(*fields)
        return moments._about(moments.mean)

    @property
    def mean(self) -> Floats:
        return self.origin + self.total / _nonzero(self.weight)

    @property
    def sum_of_squares(self) -> Floats:
        """About the mean."""
        return np.maximum(self.squares - self.total * (self.total / _nonzero(self.weight)), 0)

    def merge(self, other: "Moments") -> "Moments":
        weight = self.weight + other.weight
        start = np.where(self.weight >= other.weight, self.origin, other.origin)
        origin = start + (self._about(start).total + other._about(start).total) / _nonzero(weight)
        left, right = self._about(origin), other._about(origin)
        return Moments(
            self.count + other.count,
            weight,
            self.weight_squares + other.weight_squares,
            np.minimum(self.minimum, other.minimum),
            np.maximum(self.maximum, other.maximum),
            origin,
            left.total + right.total,
            left.squares + right.squares,
        )

    def _about(self, origin: Floats) -> "Moments":
        step = origin - self.origin
        total = self.total - step * self.weight
        return replace(self, origin=origin, total=total, squares=self.squares - step * (self.total + total))


def _nonzero(weight: Floats) -> Floats:
    return np.where(weight > 0, weight, 1.0)


def _fill(fields: Floats, values: Floats, weights: Floats | None, gaps: bool) -> None:
    count, weight, weight_squares, minimum, maximum, origin, total, squares = fields
    if gaps:
        seen = ~np.isnan(values)
        count[:] = seen.sum(axis=1)
        minimum[:] = np.fmin.reduce(values, axis=1, initial=np.inf)
        maximum[:] = np.fmax.reduce(values, axis=1, initial=-np.inf)
        values, weights = np.where(seen, values, 0.0), seen * (1.0 if weights is None else weights)
    else:
        count[:], minimum[:], maximum[:] = values.shape[1], values.min(axis=1), values.max(axis=1)
    if weights is None:
        weight[:] = weight_squares[:] = count
    else:
        weight[:], weight_squares[:] = weights.sum(axis=-1), np.square(weights).sum(axis=-1)
    # NumPy sums pairwise, so its error does not grow with the rows as a dot product's does.
    origin[:] = (values if weights is None else values * weights).sum(axis=1) / _nonzero(weight)
    deviations = values - origin[:, None]
    weighted = deviations if weights is None else deviations * weights
    total[:] = weighted.sum(axis=1)
    squares[:] = np.multiply(weighted, deviations, out=deviations).sum(axis=1)
