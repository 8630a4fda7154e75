"""Weighted cross-products of the model's columns, as a mergeable value.

The columns are a 1, each number as (x - origin) or 0 where it is missing, a 0/1 column per level, and a 0/1
"observed" column for each number that has gaps. Moving an origin is then a linear map, and a missing value
is always filled with the origin. So any fold's mean fill follows from this matrix, without the rows.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from scalebook.design.levels import Coded
from scalebook.numerics.arrays import Floats, Mask


class ColumnKey(NamedTuple):
    """Names a column of the matrix: a number, one level of a code, or where either is observed."""

    node: Hashable
    level: str | None = None
    observed: bool = False


@dataclass(frozen=True)
class CrossProducts:
    keys: tuple[ColumnKey, ...]  # for rows 1 onward; row 0 is the column of ones
    origin: Floats
    matrix: Floats

    @classmethod
    def of(
        cls,
        names: Sequence[Hashable],
        values: Floats,
        origin: Floats,
        gaps: Mask,
        categories: Mapping[Any, Coded],
        weights: Floats | None,
    ) -> "CrossProducts":
        gappy = np.flatnonzero(gaps)
        keys = [ColumnKey(name) for name in names]
        keys += [ColumnKey(names[index], observed=True) for index in gappy.tolist()]
        for node, coded in categories.items():
            keys += [ColumnKey(node, level, observed=level is None) for level in coded.levels]
        size, after_numbers = len(keys) + 1, len(names) + 1
        matrix = np.zeros((size, size))
        # Narrow blocks stay in the cache. Wide ones need enough rows to be worth a matrix product.
        step = max(2**18 // size, min(4 * size, 2048))
        for start in range(0, values.shape[1], step):
            rows = slice(start, start + step)
            block = np.empty((size, values[:, rows].shape[1]))
            block[0] = 1
            np.subtract(values[:, rows], origin[:, None], out=block[1:after_numbers])
            first_level = after_numbers + len(gappy)
            if len(gappy):
                is_observed = ~np.isnan(block[1 + gappy])
                block[after_numbers:first_level] = is_observed
                block[1 + gappy] = np.where(is_observed, block[1 + gappy], 0)
            block[first_level:] = 0
            for levels, codes in categories.values():
                block[first_level + codes[rows], np.arange(block.shape[1])] = 1
                if None in levels:
                    block[first_level + levels.index(None)] = codes[rows] != levels.index(None)
                first_level += len(levels)
            if weights is not None:
                block *= np.sqrt(weights[rows])
            matrix += block @ block.T
        return cls(tuple(keys), np.concatenate([origin, np.zeros(size - after_numbers)]), matrix)

    def about(self, keys: Sequence[ColumnKey], origin: Floats) -> Floats:
        """The matrix for these keys and origins. A level that never occurred is a column of zeros."""
        position = {key: index for index, key in enumerate(self.keys, 1)}
        ones, zeros = 0, len(self.keys) + 1
        own = np.array([ones] + [position.get(key, ones if key.observed else zeros) for key in keys])
        observed = {key.node: index for index, key in enumerate(self.keys, 1) if key.observed}
        seen = np.array([ones] + [observed.get(key.node, ones) if observed else ones for key in keys])
        step = np.concatenate([[0], origin]) - np.concatenate([[0], self.origin, [0]])[own]
        padded = np.zeros((zeros + 1, zeros + 1))
        padded[:-1, :-1] = self.matrix
        rows = padded[own]
        rows -= step[:, None] * (padded[seen] if seen.any() else padded[ones])
        moved: Floats = np.take(rows, own, axis=1)
        moved -= (np.take(rows, seen, axis=1) if seen.any() else rows[:, :1]) * step
        return moved

    def _shifted(self, origin: Floats) -> Floats:
        """`about` for this matrix's own keys, where none has gaps. It gives the same bits sooner."""
        step = np.concatenate([[0], origin - self.origin])
        moved: Floats = self.matrix - step[:, None] * self.matrix[0]
        moved -= moved[:, :1] * step
        return moved

    def merge(self, other: "CrossProducts", origin: Floats) -> "CrossProducts":
        """`origin` is for the numbers, which both sides list first."""
        has_same_keys = self.keys == other.keys
        keys = self.keys if has_same_keys else tuple(dict.fromkeys(self.keys + other.keys))
        origin = np.concatenate([origin, np.zeros(len(keys) - len(origin))])
        if has_same_keys and not any(key.observed for key in keys):
            return CrossProducts(keys, origin, self._shifted(origin) + other._shifted(origin))
        return CrossProducts(keys, origin, self.about(keys, origin) + other.about(keys, origin))
