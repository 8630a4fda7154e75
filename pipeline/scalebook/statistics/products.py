"""Weighted cross-products of the model's columns, as a mergeable value.

The columns are a 1, each number as (x - origin) or 0 where it is missing, a 0/1 column per level, and a 0/1
"observed" column for each number that has gaps. Moving an origin is then a linear map, and a missing value
is always filled with the origin. So any fold's mean fill follows from this matrix, without the rows.
"""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from scalebook.design.levels import Coded
from scalebook.numerics.arrays import Floats, Integers, Mask
from scalebook.numerics.gram import Gram, gram

_FEW_LEVELS = 16  # Up to this many, BLAS multiplies a factor's 0/1 columns sooner than its codes are counted.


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
        few = {node: coded for node, coded in categories.items() if len(coded.levels) <= _FEW_LEVELS}
        many = {node: coded for node, coded in categories.items() if node not in few}
        observed_levels = []
        for node, coded in (few | many).items():
            start = 1 + len(keys)
            keys += [ColumnKey(node, level, observed=level is None) for level in coded.levels]
            if None in coded.levels:
                observed_levels.append(slice(start, len(keys)))
        sizes = [len(coded.levels) for coded in many.values()]
        width = 1 + len(keys) - sum(sizes)
        # Narrow runs of rows stay in the cache. Wide ones need enough rows to be worth a matrix product, and
        # a table of two factors needs about as many rows as it has cells.
        step = max(2**18 // width, min(4 * width, 2048), min(math.prod(sorted(sizes)[-2:]), 2**22 // width))

        def gram_of(rows: slice) -> Gram:
            dense = _dense_columns(
                values[:, rows],
                origin,
                gappy,
                [Coded(coded.levels, coded.codes[rows]) for coded in few.values()],
            )
            codes = np.empty((dense.shape[1], len(many)), np.int32)
            for column, coded, start in zip(
                codes.T, many.values(), accumulate(sizes, initial=0), strict=False
            ):
                column[:] = start + coded.codes[rows]
            return gram(dense.T, codes, sizes, None if weights is None else weights[rows])

        runs = (slice(start, start + step) for start in range(0, values.shape[1], step))
        matrix = reduce(Gram.merge, map(gram_of, runs)).matrix()
        for levels in observed_levels:
            # The column after these levels is that of missing cells. "Observed" is the sum of the levels.
            matrix[levels.stop] = matrix[levels].sum(axis=0)
            matrix[:, levels.stop] = matrix[:, levels].sum(axis=1)
        return cls(tuple(keys), np.concatenate([origin, np.zeros(len(keys) - len(names))]), matrix)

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


def _dense_columns(values: Floats, origin: Floats, gappy: Integers, factors: Sequence[Coded]) -> Floats:
    """A row for each: 1, the numbers, where those with gaps are observed, and the factors' levels."""
    after_numbers = 1 + len(values)
    first_level = after_numbers + len(gappy)
    dense = np.empty((first_level + sum(len(coded.levels) for coded in factors), values.shape[1]))
    dense[0] = 1
    np.subtract(values, origin[:, None], out=dense[1:after_numbers])
    if len(gappy):
        is_observed = ~np.isnan(dense[1 + gappy])
        dense[after_numbers:first_level] = is_observed
        dense[1 + gappy] = np.where(is_observed, dense[1 + gappy], 0)
    dense[first_level:] = 0
    for levels, codes in factors:
        dense[first_level + codes, np.arange(len(codes))] = 1
        first_level += len(levels)
    return dense
