"""Level counts, and all that is kept of a set of training rows. They merge; nothing is ever subtracted."""

import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from scalebook.design.levels import Coded
from scalebook.numerics.arrays import Floats
from scalebook.numerics.moments import Moments
from scalebook.statistics.aggregates import code_counts, code_sums
from scalebook.statistics.products import ColumnKey, CrossProducts


class LevelCount(NamedTuple):
    rows: int = 0
    weight: float = 0.0
    weight_squares: float = 0.0
    size: float = 0.0  # its exposure, or else its weight


class LevelCounts(dict[str | None, LevelCount]):
    """For each level that has rows. None stands for missing."""

    @classmethod
    def of(cls, coded: Coded, weights: Floats | None, exposure: Floats | None) -> "LevelCounts":
        columns = {} if weights is None else {"weight": weights, "weight_squares": weights**2}
        if exposure is not None:
            columns["size"] = exposure
        rows = code_counts(coded.codes, len(coded.levels))
        sums = code_sums(coded.codes, len(coded.levels), columns) if columns else {}
        weight = sums.get("weight", rows)
        fields = rows, weight, sums.get("weight_squares", rows), sums.get("size", weight)
        counts = map(LevelCount, *(field.tolist() for field in fields))
        return cls({level: count for level, count in zip(coded.levels, counts, strict=True) if count.rows})

    def merge(self, other: "LevelCounts") -> "LevelCounts":
        merged = LevelCounts(self)
        for level, count in other.items():
            merged._add(level, count)
        return merged

    def renamed(self, names: Mapping[str, str]) -> "LevelCounts":
        """With some levels counted under other names."""
        renamed = LevelCounts()
        for level, count in self.items():
            renamed._add(None if level is None else names.get(level, level), count)
        return renamed

    def _add(self, level: str | None, count: LevelCount) -> None:
        self[level] = LevelCount(*map(operator.add, self[level], count)) if level in self else count

    def dummy_moments(self, level: str) -> list[float]:
        """The fields of Moments, for the level's 0/1 column in the rows that are not missing."""
        rows, weight, weight_squares, _ = self._observed
        own = self.get(level, LevelCount())
        minimum, maximum = own.rows == rows, own.rows > 0
        mean = own.weight / weight if weight else 0
        squares = own.weight * (weight - own.weight) / weight if weight else 0
        return [rows, weight, weight_squares, minimum, maximum, mean, 0, squares]

    @cached_property
    def _observed(self) -> list[float]:
        counts = [count for level, count in self.items() if level is not None]
        return [math.fsum(field) for field in zip(LevelCount(), *counts, strict=True)]


@dataclass(frozen=True)
class Summary:
    rows: int
    weight: float
    positions: Mapping[object, int]  # of each number in the moments
    moments: Moments
    level_counts: Mapping[Any, LevelCounts]  # for each code
    products: CrossProducts | None

    def merge(self, other: "Summary") -> "Summary":
        moments = self.moments.merge(other.moments)
        counts = {code: own.merge(other.level_counts[code]) for code, own in self.level_counts.items()}
        products = None
        if self.products and other.products:
            products = self.products.merge(other.products, moments.origin)
        rows, weight = self.rows + other.rows, self.weight + other.weight
        return Summary(rows, weight, self.positions, moments, counts, products)

    def moments_of(self, keys: Sequence[ColumnKey]) -> Moments:
        by_number = self.moments.table().T
        entries = [
            by_number[self.positions[key.node]]
            if key.level is None
            else self.level_counts[key.node].dummy_moments(key.level)
            for key in keys
        ]
        return Moments(*np.array(entries, np.float64).reshape(-1, 8).T)
