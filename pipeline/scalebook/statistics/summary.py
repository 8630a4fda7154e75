"""All that is kept of a set of training rows. Summaries merge; nothing is ever subtracted."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from scalebook.design.levels import Coded
from scalebook.design.nodes import Code, Number
from scalebook.numerics.arrays import Floats, Mask
from scalebook.numerics.moments import Moments
from scalebook.statistics.products import ColumnKey, CrossProducts

# For each level, with None for missing: its rows, weight, sum of squared weights, and size.
Tally = dict[str | None, Floats]
ROWS, WEIGHT, SIZE = 0, 1, 3


def tally_of(coded: Coded, weights: Floats | None, exposure: Floats | None) -> Tally:
    """A level's size is its exposure, or else its weight."""
    rows = np.bincount(coded.codes, minlength=len(coded.levels)).astype(np.float64)
    sums = [
        rows if weights is None else np.bincount(coded.codes, weights**power, len(rows)) for power in (1, 2)
    ]
    size = sums[0] if exposure is None else np.bincount(coded.codes, exposure, len(rows))
    table = np.column_stack([rows, *sums, size])
    return {coded.levels[index]: table[index] for index in np.flatnonzero(rows).tolist()}


def added(left: Tally, right: Tally) -> Tally:
    return left | {level: left[level] + sums if level in left else sums for level, sums in right.items()}


@dataclass(frozen=True)
class Summary:
    rows: int
    weight: float
    numbers: tuple[Number, ...]
    moments: Moments  # of the numbers
    tallies: dict[Code, Tally]
    products: CrossProducts | None

    @classmethod
    def of(
        cls,
        numbers: tuple[Number, ...],
        values: Floats,
        gaps: Mask,
        codes: Mapping[Code, Coded],
        weights: Floats | None,
        exposure: Floats | None = None,
        with_products: bool = False,
    ) -> "Summary":
        moments = Moments.of(values, weights, gaps)
        rows = values.shape[1]
        tallies = {code: tally_of(coded, weights, exposure) for code, coded in codes.items()}
        products = (
            CrossProducts.of(numbers, values, moments.origin, gaps, codes, weights) if with_products else None
        )
        return cls(
            rows, float(rows if weights is None else weights.sum()), numbers, moments, tallies, products
        )

    def merge(self, other: "Summary") -> "Summary":
        moments = self.moments.merge(other.moments)
        tallies = {code: added(tally, other.tallies[code]) for code, tally in self.tallies.items()}
        products = self.products and other.products and self.products.merge(other.products, moments.origin)
        return Summary(
            self.rows + other.rows, self.weight + other.weight, self.numbers, moments, tallies, products
        )

    def renamed(self, code: Code, names: Mapping[str, str]) -> "Summary":
        """With some levels counted under other names."""
        tally: Tally = {}
        for level, sums in self.tallies[code].items():
            name = None if level is None else names.get(level, level)
            tally[name] = tally[name] + sums if name in tally else sums
        keys = {ColumnKey(code, old): ColumnKey(code, new) for old, new in names.items()}
        return replace(
            self, tallies=self.tallies | {code: tally}, products=self.products and self.products.renamed(keys)
        )

    @cached_property
    def position(self) -> dict[object, int]:
        return {number: index for index, number in enumerate(self.numbers)}

    def has(self, key: ColumnKey) -> bool:
        return key.node in (self.position if key.level is None else self.tallies)

    def moments_of(self, keys: Sequence[ColumnKey]) -> Moments:
        """Those of a dummy follow from its level's tally."""
        table = np.column_stack(list(vars(self.moments).values()))
        totals: dict[object, list[float]] = {
            code: [
                math.fsum(sums[field] for level, sums in tally.items() if level is not None)
                for field in range(3)
            ]
            for code, tally in self.tallies.items()
        }

        def dummy(key: ColumnKey) -> list[float]:
            rows, weight, squares = totals[key.node]
            own_rows, own = self.tallies[key.node].get(key.level, (0, 0))[:2]  # type: ignore[index]
            share, spread = (own / weight, own * (weight - own) / weight) if weight else (0, 0)
            return [rows, weight, squares, own_rows == rows, own_rows > 0, share, 0, spread]

        found = [table[self.position[key.node]] if key.level is None else dummy(key) for key in keys]
        return Moments(*np.array(found, np.float64).reshape(-1, 8).T)
