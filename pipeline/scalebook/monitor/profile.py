"""What the gate needs to know of a batch, as a mergeable value of bounded size."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from scalebook.numerics.arrays import Floats, Integers, cached_blocks
from scalebook.numerics.sample import Sample


@dataclass(frozen=True)
class Extremes:
    """The lowest value of each column, over every row. A marker such as -999 shows there first."""

    value: Floats  # infinity if the column has no value
    # These two are measured only where the value is far outside the training range.
    count: Floats
    runner_up: Floats  # the lowest of the other values

    def merge(self, other: "Extremes") -> "Extremes":
        value = np.minimum(self.value, other.value)
        sides = (self, other)
        count = sum(np.where(side.value == value, side.count, 0) for side in sides)
        others = [np.where(side.value == value, side.runner_up, side.value) for side in sides]
        return Extremes(value, np.asarray(count), np.minimum(*others))


@dataclass(frozen=True)
class Profile:
    rows: int
    sample: Sample
    lowest: Extremes
    highest: Extremes  # of the negated values, so that one rule serves both ends
    missing_levels: Counter[str]  # for each categorical column

    @classmethod
    def of(
        cls,
        numbers: Floats,
        calm: Floats,
        places: range | Integers,
        missing_levels: Counter[str],
        extremes: Floats | None = None,
    ) -> "Profile":
        """`calm` has the lowest value of each column that could be no marker, and then the highest."""
        if extremes is None:
            extremes = np.empty((2, len(numbers)))
            for block in cached_blocks(numbers):
                extremes[0, block] = np.fmin.reduce(numbers[block], axis=1, initial=np.inf)
                extremes[1, block] = np.fmax.reduce(numbers[block], axis=1, initial=-np.inf)
        # A wide table gets a smaller sample, so that a profile holds about the same number of values.
        sample_rows = min(max(2**16 // max(len(numbers), 1), 128), 1024)
        return cls(
            len(places),
            Sample.of_rows(numbers, places, sample_rows),
            _extremes(numbers, 1, extremes[0], calm[0]),
            _extremes(numbers, -1, -extremes[1], -calm[1]),
            missing_levels,
        )

    def merge(self, other: "Profile | None") -> "Profile":
        if other is None:
            return self
        return Profile(
            self.rows + other.rows,
            self.sample.merge(other.sample),
            self.lowest.merge(other.lowest),
            self.highest.merge(other.highest),
            self.missing_levels + other.missing_levels,
        )

    @cached_property
    def sizes(self) -> tuple[Floats, Integers]:
        """For each column, the mean of log|x| over the sample's values that are not 0, and their number."""
        values = self.sample.values
        with np.errstate(all="ignore"):
            logs = np.log(np.abs(values, dtype=np.float32))
            totals, nonzero = logs.sum(axis=1), np.full(len(values), values.shape[1])
            # Most columns have no zero and no gap, and each of many small files comes through here.
            if len(others := np.flatnonzero(~np.isfinite(totals))):
                is_nonzero = np.abs(values[others]) > 0  # This is also false for a missing value.
                totals[others] = np.where(is_nonzero, logs[others], 0).sum(axis=1)
                nonzero[others] = is_nonzero.sum(axis=1)
            return totals / nonzero, nonzero

    def observed(self, index: int) -> Floats:
        """The sample's values of one column, without the missing ones."""
        values: Floats = self.sample.values[index]
        return values[~np.isnan(values)]


def _extremes(numbers: Floats, sign: int, value: Floats, bounds: Floats) -> Extremes:
    count, runner_up = np.zeros(len(value)), value.copy()
    for index in np.flatnonzero(value < bounds):
        column = sign * numbers[index]
        at_end = column == value[index]
        count[index] = np.count_nonzero(at_end)
        column[at_end] = np.inf
        runner_up[index] = np.fmin.reduce(column)
    return Extremes(value, count, runner_up)
