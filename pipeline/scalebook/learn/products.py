"""Weighted cross-products of the model's columns, as a mergeable value.

The columns are a 1, each number as (x - origin) or 0 where it is missing, a 0/1 column per level, and a 0/1
"observed" column for each number that has gaps. Moving an origin is then a linear map, and a missing value
is always filled with the origin. So any fold's mean fill follows from this matrix, without the rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from scalebook.arrays import Floats, Integers, Mask


class Term(NamedTuple):
    column: str
    level: str | None = None
    observed: bool = False

    @property
    def name(self) -> str:
        return self.column if self.level is None else f"{self.column}={self.level}"


class Coded(NamedTuple):
    """A categorical column: its levels, and each row's index into them."""

    column: str
    levels: list[str | None]
    codes: Integers


@dataclass(frozen=True)
class Products:
    terms: tuple[Term, ...]  # for rows 1 onward; row 0 is the column of ones
    origin: Floats
    matrix: Floats

    @classmethod
    def of(
        cls,
        names: Sequence[str],
        values: Floats,
        origin: Floats,
        gaps: Mask,
        categories: Sequence[Coded],
        weights: Floats | None,
    ) -> "Products":
        gappy = np.flatnonzero(gaps)
        terms = [Term(name) for name in names] + [
            Term(names[index], observed=True) for index in gappy.tolist()
        ]
        terms += [Term(column, level) for column, levels, _ in categories for level in levels]
        size, numbers = len(terms) + 1, len(names) + 1
        matrix = np.zeros((size, size))
        # Narrow blocks stay in the cache. Wide ones need enough rows to be worth a matrix product.
        step = max(2**16 // size, min(4 * size, 2048))
        for start in range(0, values.shape[1], step):
            rows = slice(start, start + step)
            block = np.empty((size, values[:, rows].shape[1]))
            block[0] = 1
            np.subtract(values[:, rows], origin[:, None], out=block[1:numbers])
            at = numbers + len(gappy)
            if len(gappy):
                block[numbers:at] = seen = ~np.isnan(block[1 + gappy])
                block[1 + gappy] = np.where(seen, block[1 + gappy], 0)
            block[at:] = 0
            for _, levels, codes in categories:
                block[at + codes[rows], np.arange(block.shape[1])] = 1
                at += len(levels)
            if weights is not None:
                block *= np.sqrt(weights[rows])
            matrix += block @ block.T
        return cls(tuple(terms), np.concatenate([origin, np.zeros(size - numbers)]), matrix)

    def about(self, terms: Sequence[Term], origin: Floats) -> Floats:
        """The matrix for these terms and origins. A level that never occurred is a column of zeros."""
        position = {term: index for index, term in enumerate(self.terms, 1)}
        ones, zeros = 0, len(self.terms) + 1
        own = np.array([ones] + [position.get(term, ones if term.observed else zeros) for term in terms])
        seen = np.array([ones] + [position.get(Term(term.column, observed=True), ones) for term in terms])
        step = np.concatenate([[0], origin]) - np.concatenate([[0], self.origin, [0]])[own]
        padded = np.zeros((zeros + 1, zeros + 1))
        padded[:-1, :-1] = self.matrix
        rows = padded[own]
        rows -= step[:, None] * (padded[seen] if seen.any() else padded[ones])
        moved: Floats = np.take(rows, own, axis=1)
        moved -= (np.take(rows, seen, axis=1) if seen.any() else rows[:, :1]) * step
        return moved

    def merge(self, other: "Products", origin: Floats) -> "Products":
        """`origin` is for the numbers, which both sides list first."""
        terms = tuple(dict.fromkeys(self.terms + other.terms))
        origin = np.concatenate([origin, np.zeros(len(terms) - len(origin))])
        return Products(terms, origin, self.about(terms, origin) + other.about(terms, origin))
