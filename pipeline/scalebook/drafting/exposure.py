"""Find the column that a count or an amount is in proportion to."""

from collections.abc import Sequence

import numpy as np

from scalebook.drafting.column import Choice, Column
from scalebook.drafting.family import (
    FEWEST_ROWS,
    is_binary,
    is_mostly_zero_amount,
    looks_like_a_count,
)
from scalebook.drafting.names import hints_at
from scalebook.drafting.regression import Slope, controls, correlation, poisson_slope
from scalebook.numerics.arrays import Floats

_MOST_CANDIDATES = 4


def is_part_of_a_year(column: Column) -> bool:
    """Terms of cover are fractions, and many are a full year. A leap year is a little more than 1."""
    if column.is_whole or column.distinct < 3:
        return False
    if hints_at(column.name, "size") and column.tally.highest <= 1.01:
        return True
    return bool(np.isclose(column.observed, 1, atol=0.003).mean() >= 0.05 and np.median(column.observed) <= 1)


def exposure_of(target: Column, features: Sequence[Column]) -> Choice | None:
    """A positive column whose logarithm has a slope near 1.

    Real policies that end early have more claims, so the slope of a term of cover may be far below 1.
    """
    values = target.values
    if target.tally.lowest < 0 or not target.is_number:
        return None
    candidates = [column for column in features if column.is_number and (column.values > 0).mean() >= 0.8]
    named = [column for column in candidates if hints_at(column.name, "exposure")]
    if is_binary(target) and not (hints_at(target.name, "count") and target.tally.highest == 1):
        return None
    if not target.is_whole and (values == 0).mean() < 0.2:
        return None
    if named:
        return Choice(named[0], "it is named so")
    # Whether there is a claim says more about the exposure than the claim's size does.
    counts = (values > 0).astype(np.float64) if is_mostly_zero_amount(target) else values
    candidates = [column for column in candidates if column.distinct > 2 and _has_exposure_range(column)]
    if not looks_like_a_count(target):
        # Amounts say little about a slope, so one beside a 0 counts against any column but a term of cover.
        candidates = [
            column
            for column in candidates
            if is_part_of_a_year(column) or not (column.values[values > 0] == 0).any()
        ]
    candidates.sort(key=lambda column: (not is_part_of_a_year(column), -correlation(column.ranks, counts)))
    for column in candidates[:_MOST_CANDIDATES]:
        others = controls([other for other in features if not restates(other, column)], counts)
        if slope := _exposure_slope(
            column, counts, others, looks_like_a_count(target) or target.tally.lowest <= 10
        ):
            reason = f"the slope of its logarithm is {slope.estimate:.2f} ± {2 * slope.error:.2f}"
            return Choice(
                column, f"it is part of a year, and {reason}" if is_part_of_a_year(column) else reason
            )
    return None


def restates(column: Column, other: Column) -> bool:
    """Is it the other on another scale, such as its logarithm?"""
    return column.is_number and correlation(column.ranks, other.ranks) > 0.9999


def _has_exposure_range(column: Column) -> bool:
    """Over a narrow range or a bell, such as that of ages or temperatures, any effect looks like a power."""
    if is_part_of_a_year(column) or hints_at(column.name, "size"):
        return True
    lowest, low, median, high, highest = np.quantile(column.observed, [0.01, 0.05, 0.5, 0.95, 0.99])
    has_thin_ends = (high - low) < 0.87 * (
        highest - lowest
    )  # This is 0.92 for even spread, and 0.71 for a bell.
    is_bell = has_thin_ends and 0.7 < (high - median) / max(median - low, 1e-300) < 1.4
    return bool(not is_bell and (highest >= 4.5 * lowest or column.tally.highest <= 1.01))


def _exposure_slope(column: Column, counts: Floats, others: Floats, is_count: bool) -> Slope | None:
    rows = column.values > 0
    sizes, counts, others = column.values[rows], counts[rows], others[rows]
    if len(sizes) < FEWEST_ROWS or np.ptp(counts) == 0 or np.ptp(sizes) == 0:
        return None
    slope, is_named = poisson_slope(counts, np.log(sizes), others), hints_at(column.name, "size")
    if is_part_of_a_year(column) and is_count:
        is_positive = slope.estimate > 3 * slope.error or is_named
        return slope if is_positive and slope.estimate + 2 * slope.error > 0.3 else None
    # A price in whole dollars is in proportion to a floor area too, but varies far more than a count does.
    if not (is_count or slope.dispersion < 5) or not slope.is_near(1, 0.3 if is_named else 0.1):
        return None
    as_feature = poisson_slope(counts, sizes / sizes.std(), others)
    return slope if is_named or slope.deviance < as_feature.deviance else None
