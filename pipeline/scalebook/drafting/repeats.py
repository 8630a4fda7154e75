"""What the way that a column's values repeat says about them. Do they name things, or measure them?"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from scalebook.drafting.column import Column
from scalebook.drafting.regression import correlation, group_means
from scalebook.numerics.arrays import Floats, Integers

_MOST_PAIRS, _MOST_COMPARED_COLUMNS = 5_000, 100
_CONVINCING = 12  # Chance would give so many cases, and there are next to none.


@dataclass(frozen=True)
class Repeats:
    column: Column
    others: Sequence[Column]
    target: Column | None
    rows: int  # in all of the data

    @cached_property
    def rows_per_value(self) -> float:
        """In all of the data. A thin sample shows it by how often two of its rows agree."""
        counts, sampled_share = self.column.counts.astype(np.float64), len(self.column.cells) / self.rows
        if sampled_share == 1 or counts.mean() >= 2:
            return float(counts.mean() / sampled_share)
        return float(1 + counts @ (counts - 1) / counts.sum() / sampled_share)

    @property
    def distinct(self) -> int:
        """In all of the data."""
        return round((self.rows - self.column.tally.missing) / self.rows_per_value)

    @property
    def is_balanced(self) -> bool:
        """Has each value about as many rows? Drawn by chance, their variance would be their mean or more."""
        counts = self.column.counts
        return bool(counts.mean() > 1.5 and counts.var() < 0.25 * (counts.mean() - 1))

    @property
    def is_regular(self) -> bool:
        """Do its values come round by design, as the members of a panel do?"""
        return self.is_balanced or self.period is not None

    @cached_property
    def _sorted_values(self) -> Floats:
        return np.unique(self.column.observed)

    @property
    def fill(self) -> float:
        """The share of the whole numbers in its range that occur."""
        return self.distinct / float(np.ptp(self._sorted_values) + 1)

    @property
    def is_flat(self) -> bool:
        """Are its rows spread evenly over its range? A measurement thins out toward its ends."""
        places = (self.column.observed - self._sorted_values[0]) / np.ptp(self._sorted_values)
        evenly = np.linspace(0, 1, len(places))
        return bool(np.abs(np.sort(places) - evenly).max() < 0.04 + 1.2 / np.sqrt(self.column.distinct))

    @property
    def digits(self) -> int:
        """How many each value has, or 0 if they differ."""
        lowest, highest = (len(f"{end:.0f}") for end in self._sorted_values[[0, -1]])
        return lowest if lowest == highest else 0

    @property
    def is_round(self) -> bool:
        """Are most values multiples of 50 or one less, as prices and limits are?"""
        return bool(np.isin(self._sorted_values % 50, (0, 49)).mean() > 0.7)

    @property
    def avoids_ties(self) -> bool:
        """Measurements that lay so close together would often coincide."""
        expected = self.column.distinct * np.log(2) / (2 * np.median(np.diff(self._sorted_values)))
        return bool(
            expected > _CONVINCING and self.column.counts.sum() - self.column.distinct < expected / 10
        )

    @cached_property
    def _pairs(self) -> tuple[Integers, Integers]:
        """Rows that share a value."""
        codes = self.column.codes
        order = np.argsort(codes, kind="stable")[np.count_nonzero(codes < 0) :]
        shared = np.flatnonzero(np.diff(codes[order]) == 0)
        shared = shared[:: len(shared) // _MOST_PAIRS + 1]
        return order[shared], order[shared + 1]

    def _agreement(self, other: Column) -> tuple[int, int, float]:
        """The pairs that have the other column, those that agree in it, and those that chance would give."""
        left, right = (other.codes[rows] for rows in self._pairs)
        has_both = (left >= 0) & (right >= 0)
        chance = float(np.square(other.counts / max(other.counts.sum(), 1)).sum())
        return int(has_both.sum()), int((left == right)[has_both].sum()), chance * int(has_both.sum())

    @cached_property
    def attributes(self) -> list[str]:
        """The columns that stay the same within each value, as a customer's sex does."""
        names = []
        for other in self.others[:_MOST_COMPARED_COLUMNS]:
            pairs, agreeing, by_chance = self._agreement(other)
            is_constant = pairs - by_chance >= _CONVINCING and pairs - agreeing <= 0.15 * (pairs - by_chance)
            if is_constant and not self._is_calculated(other):
                names.append(other.name)
        return names

    def _is_calculated(self, other: Column) -> bool:
        """A square, a logarithm or a band of a number changes seldom, or smoothly, as the number rises."""
        has_both = self.column.is_present & other.is_present
        means = group_means(self.column.codes[has_both], other.ranks[has_both])[0]
        return self.column.is_number and correlation(means[1:], means[:-1]) > 0.7

    @cached_property
    def period(self) -> str | None:
        """A column that never repeats within a value, as a policy's year does not."""
        for other in self.others[:_MOST_COMPARED_COLUMNS]:
            _, agreeing, by_chance = self._agreement(other)
            if by_chance >= _CONVINCING and agreeing <= 0.02 * by_chance:
                return other.name
        return None

    @cached_property
    def _target_by_value(self) -> tuple[Floats, Integers, float]:
        """The target's mean rank at each value in order, the rows there, and the variance within values."""
        if self.target is None:
            return np.empty(0), np.empty(0, np.int64), 0.0
        has_both = self.column.is_present & self.target.is_present
        ranks = self.target.ranks[has_both]
        means, counts, _ = group_means(self.column.codes[has_both], ranks)
        return means, counts, float(ranks @ ranks - counts @ means**2) / max(len(ranks) - len(means), 1)

    @cached_property
    def trend(self) -> float:
        """The share of the target's differences between values that is gradual, or 0 if that is chance."""
        values = len(self._target_by_value[0])
        if values < 5:
            return 0.0
        explained = 1 - self._around_curve() / max(self._between_values(), 1e-300)
        is_clear = explained > 0.03 and explained * values > min(16, values / 2)
        return explained if is_clear and self._between_values() > 1e-9 else 0.0

    @property
    def has_jumps(self) -> bool:
        """Does the target differ from one value to the next, by far more than chance or a curve explains?"""
        means, counts, noise = self._target_by_value
        if len(means) < 6 or counts.mean() < 2:
            return False
        freedom, around_curve = len(means) - 3, self._around_curve()
        is_clear = around_curve > noise * max(
            freedom + 8 * np.sqrt(2 * freedom), freedom + 0.03 * counts.sum()
        )
        is_gradual = correlation(means[1:], means[:-1]) > 0.4
        return bool(is_clear and not is_gradual and around_curve > 0.5 * self._between_values())

    def _between_values(self) -> float:
        means, counts, _ = self._target_by_value
        return float(counts @ (means - np.average(means, weights=counts)) ** 2)

    def _around_curve(self) -> float:
        """The part of that sum of squares which a parabola leaves."""
        means, counts, _ = self._target_by_value
        places = np.linspace(-1, 1, len(means))
        curve = np.polyval(np.polyfit(places, means, 2, w=np.sqrt(counts)), places)
        return float(counts @ (means - curve) ** 2)
