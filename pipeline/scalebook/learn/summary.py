"""All that is kept of a set of training rows. Summaries merge; nothing is ever subtracted."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from scalebook.arrays import Floats, Mask
from scalebook.learn.products import Coded, Products
from scalebook.moments import Moments

# For each level, with None for missing: its rows, their weight, and their sum of squared weights.
Tally = dict[str | None, Floats]


@dataclass(frozen=True)
class Summary:
    rows: int
    weight: float
    names: tuple[str, ...]  # the numeric columns, then the target
    moments: Moments
    tallies: dict[str, Tally]
    products: Products | None

    @classmethod
    def of(
        cls,
        names: tuple[str, ...],
        values: Floats,
        gaps: Mask,
        categories: Sequence[Coded],
        weights: Floats | None,
        for_model: bool,
    ) -> "Summary":
        moments = Moments.of(values, weights, gaps)
        tallies = {}
        for column, levels, codes in categories:
            count = np.bincount(codes, minlength=len(levels)).astype(np.float64)
            sums = [count if weights is None else np.bincount(codes, weights**n, len(levels)) for n in (1, 2)]
            rows = zip(levels, np.column_stack([count, *sums]), strict=True)
            tallies[column] = {level: row for level, row in rows if row[0]}
        products = (
            Products.of(names, values, moments.origin, gaps, categories, weights) if for_model else None
        )
        size = values.shape[1]
        return cls(size, float(size if weights is None else weights.sum()), names, moments, tallies, products)

    def merge(self, other: "Summary | None") -> "Summary":
        if other is None:
            return self
        moments = self.moments.merge(other.moments)
        tallies = {column: dict(tally) for column, tally in self.tallies.items()}
        for column, tally in other.tallies.items():
            for level, sums in tally.items():
                tallies[column][level] = tallies[column].get(level, 0) + sums
        products = self.products and other.products and self.products.merge(other.products, moments.origin)
        return Summary(
            self.rows + other.rows, self.weight + other.weight, self.names, moments, tallies, products
        )
