"""Mergeable weighted moments of several columns.

Sums are kept about an origin at the mean, with the remainder that the origin's rounding leaves. This is the
corrected two-pass algorithm of Chan, Golub and LeVeque (1983), and it keeps its digits far from zero.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from scalebook.numerics.arrays import Floats, Mask, cached_blocks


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
    def empty(cls, columns: int) -> "Moments":
        moments = cls(*np.zeros((8, columns)))
        return replace(moments, minimum=np.full(columns, np.inf), maximum=np.full(columns, -np.inf))

    @classmethod
    def of(cls, matrix: Floats, weights: Floats | None, gaps: Mask) -> "Moments":
        """For the batches that an artifact is applied to. Those of training rows come from Polars.

        `gaps` tells which rows of the matrix may hold NaN. Weights must be positive.
        """
        fields = cls.empty(len(matrix)).table()
        if matrix.shape[1]:
            for block in cached_blocks(matrix):
                _fill(fields[:, block], matrix[block], weights, bool(gaps[block].any()))
        return cls(*fields).centered()

    @classmethod
    def stacked(cls, parts: "Iterable[Moments]") -> "Moments":
        return cls(*np.hstack([part.table() for part in parts]))

    def table(self) -> Floats:
        """A row for each field."""
        return np.array(list(vars(self).values()))

    def taken(self, columns: Sequence[int]) -> "Moments":
        return Moments(*(field[list(columns)] for field in vars(self).values()))

    def centered(self) -> "Moments":
        """With the origin at the mean."""
        return self._about(self.mean)

    @property
    def varies(self) -> Mask:
        """A range of a few units in the last place, as between 0.1 + 0.2 and 0.3, is only rounding."""
        size = np.nan_to_num(np.maximum(np.abs(self.minimum), np.abs(self.maximum)), posinf=0)
        return np.asarray(self.maximum - self.minimum > 4 * np.spacing(size))

    @property
    def mean(self) -> Floats:
        return self.origin + self.total / _nonzero(self.weight)

    @property
    def sum_of_squares(self) -> Floats:
        """About the mean."""
        return np.maximum(self.squares - self.total * (self.total / _nonzero(self.weight)), 0)

    def divisor(self, ddof: int) -> Floats:
        return self.weight - ddof * self.weight_squares / _nonzero(self.weight)

    def deviation(self, ddof: int) -> Floats:
        """NaN where a column does not vary."""
        with np.errstate(all="ignore"):
            return np.where(self.varies, np.sqrt(self.sum_of_squares / self.divisor(ddof)), np.nan)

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
        values = np.where(seen, values, 0.0)
        weights = seen * (1.0 if weights is None else weights)
    else:
        count[:] = values.shape[1]
        minimum[:] = values.min(axis=1)
        maximum[:] = values.max(axis=1)
    if weights is None:
        weight[:] = weight_squares[:] = count
    else:
        weight[:] = weights.sum(axis=-1)
        weight_squares[:] = np.square(weights).sum(axis=-1)
    # NumPy sums pairwise, so its error does not grow with the rows as a dot product's does.
    origin[:] = (values if weights is None else values * weights).sum(axis=1) / _nonzero(weight)
    deviations = values - origin[:, None]
    weighted = deviations if weights is None else deviations * weights
    total[:] = weighted.sum(axis=1)
    squares[:] = np.multiply(weighted, deviations, out=deviations).sum(axis=1)
