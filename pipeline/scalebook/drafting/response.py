"""The target's family, what it is in proportion to, and what it is an average over."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from scalebook.config import FamilyName
from scalebook.drafting.column import Column
from scalebook.drafting.leaks import formula_for
from scalebook.drafting.names import hints_at
from scalebook.drafting.regression import Slope, controls, correlation, poisson_slope, residuals
from scalebook.numerics.arrays import Floats
from scalebook.phrases import figure, number_text

_FEWEST_ROWS = 16
_MOST_CANDIDATES = 4
_YES = ("yes", "true", "y", "t", "1", "ja", "oui", "positive", "up", "high")


class Choice(NamedTuple):
    """A column for a role, and the evidence."""

    column: Column
    reason: str


def family_of(target: Column, exposure: Choice | None, weight: Choice | None) -> tuple[FamilyName, str]:
    """The bounds are those of all rows, since a run scores the validation rows too."""
    values, lowest, highest = target.values, target.tally.lowest, target.tally.highest
    if _is_binary(target) and not exposure:
        return "binomial", "has two values"
    if exposure and target.is_whole and not _is_mostly_zero_amount(target):
        return "poisson", "is a count"
    if lowest < 0 or (len(values) < _FEWEST_ROWS and not exposure):
        return "gaussian", ""
    if weight and _are_whole(values * weight.column.values):
        if highest <= 1 and weight.column.is_whole:
            return "binomial", f"is a share of {weight.column.name}"
        if lowest == 0 and np.median((values * weight.column.values)[values > 0]) <= 20:
            return "poisson", f"is a count for each unit of {weight.column.name}"
    if _is_count(target):
        return "poisson", f"is a whole number from {figure(lowest)} to {figure(highest)}, like a count"
    if target.is_whole and lowest == 0 and 0 < np.median(values) <= 100 and _has_long_tail(values):
        return "poisson", "is a whole number from 0, with a long tail"
    zero_share = float((values == 0).mean())
    if lowest == 0 and (exposure or zero_share >= 0.2 or _has_long_tail(values)):
        return "tweedie", f"is an amount that is 0 in {zero_share:.0%} of the rows"
    if exposure or _has_long_tail(values):
        return "gamma", "is above 0, with a long tail"
    return "gaussian", ""


def positive_level(target: Column) -> str:
    """Of two values: the higher number, the text that reads as yes, or else the rarer text."""
    tally = target.tally
    if target.is_number:
        return number_text(tally.highest)
    rows = dict(target.cells.value_counts().iter_rows())
    return min(tally.levels or (), key=lambda level: (level.lower() not in _YES, rows.get(level, 0), level))


def _is_binary(target: Column) -> bool:
    if not target.is_number:
        return True
    has_two_values = set(np.unique(target.values)) == target.tally.extremes.keys()
    return has_two_values and target.is_whole and len(target.values) >= 6


def _is_count(target: Column) -> bool:
    values = target.values
    if not target.is_whole or target.tally.lowest < 0:
        return False
    leans_right = np.mean((values - values.mean()) ** 3) > 0
    is_small = target.tally.lowest == 0 and np.median(values[values > 0]) <= 20 and leans_right
    return bool(is_small) or hints_at(target.name, "count")


def _is_mostly_zero_amount(target: Column) -> bool:
    return bool((target.values == 0).mean() >= 0.5) and not _is_count(target)


def _has_long_tail(values: Floats) -> bool:
    low, median, high = np.quantile(values, [0.05, 0.5, 0.95])
    return bool(high - median > 1.7 * (median - low) and high >= 2 * median)


def _are_whole(values: Floats) -> bool:
    return bool((np.abs(values - values.round()) < 0.01).mean() > 0.99)


def _is_part_of_a_year(column: Column) -> bool:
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
    if _is_binary(target) and not (hints_at(target.name, "count") and target.tally.highest == 1):
        return None
    if not target.is_whole and (values == 0).mean() < 0.2:
        return None
    if named:
        return Choice(named[0], "it is named so")
    # Whether there is a claim says more about the exposure than the claim's size does.
    counts = (values > 0).astype(np.float64) if _is_mostly_zero_amount(target) else values
    candidates = [column for column in candidates if column.distinct > 2 and _has_exposure_range(column)]
    if not _is_count(target):
        # Amounts say little about a slope, so one beside a 0 counts against any column but a term of cover.
        candidates = [
            column
            for column in candidates
            if _is_part_of_a_year(column) or not (column.values[values > 0] == 0).any()
        ]
    candidates.sort(key=lambda column: (not _is_part_of_a_year(column), -correlation(column.ranks, counts)))
    for column in candidates[:_MOST_CANDIDATES]:
        others = controls([other for other in features if not restates(other, column)], counts)
        if slope := _exposure_slope(column, counts, others, _is_count(target) or target.tally.lowest <= 10):
            reason = f"the slope of its logarithm is {slope.estimate:.2f} ± {2 * slope.error:.2f}"
            return Choice(
                column, f"it is part of a year, and {reason}" if _is_part_of_a_year(column) else reason
            )
    return None


def restates(column: Column, other: Column) -> bool:
    """Is it the other on another scale, such as its logarithm?"""
    return column.is_number and correlation(column.ranks, other.ranks) > 0.9999


def _has_exposure_range(column: Column) -> bool:
    """Over a narrow range or a bell, such as that of ages or temperatures, any effect looks like a power."""
    if _is_part_of_a_year(column) or hints_at(column.name, "size"):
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
    if len(sizes) < _FEWEST_ROWS or np.ptp(counts) == 0 or np.ptp(sizes) == 0:
        return None
    slope, is_named = poisson_slope(counts, np.log(sizes), others), hints_at(column.name, "size")
    if _is_part_of_a_year(column) and is_count:
        is_positive = slope.estimate > 3 * slope.error or is_named
        return slope if is_positive and slope.estimate + 2 * slope.error > 0.3 else None
    # A price in whole dollars is in proportion to a floor area too, but varies far more than a count does.
    if not (is_count or slope.dispersion < 5) or not slope.is_near(1, 0.3 if is_named else 0.1):
        return None
    as_feature = poisson_slope(counts, sizes / sizes.std(), others)
    return slope if is_named or slope.deviance < as_feature.deviance else None


def weight_of(target: Column, features: Sequence[Column], zero_without_target: set[str]) -> Choice | None:
    """The count or the exposure that the target is an average over. `zero_without_target` names columns."""
    if not target.is_number:
        return None
    numbers = [column for column in features if column.is_number]
    candidates = [column for column in numbers if (column.values > 0).mean() >= 0.98 and column.distinct > 1]
    for column in candidates:
        if hints_at(column.name, "weight"):
            return Choice(column, "it is named so")
    if target.distinct < 3:
        return None
    formula = formula_for(target, numbers)
    divisors = formula.subtracted if formula and formula.is_product else []
    for column in candidates:
        is_count = column.is_whole and (
            column.observed.min() <= 3 or 0 <= target.tally.lowest <= target.tally.highest <= 1
        )
        if not (is_count or _is_part_of_a_year(column) or hints_at(column.name, "count", "exposure")):
            continue
        if divisors == [column.name]:
            return Choice(column, f"the target is {formula}")
        # A total is missing there too, but it grows with the column and an average does not.
        if column.name in zero_without_target and correlation(column.ranks, target.ranks) < 0.5:
            return Choice(column, "it is 0 wherever the target is missing")
        if _makes_whole(column, target):
            return Choice(column, "the target times it is a whole number")
    return _weight_by_variance(target, candidates, features)


def _makes_whole(column: Column, target: Column) -> bool:
    """The target must have fractions that another row's weight would not clear."""
    rows = (target.values != 0) & column.is_present
    outcome, weights = target.values[rows], column.values[rows]
    by_chance = np.abs(outcome * np.roll(weights, 1) - (outcome * np.roll(weights, 1)).round()) >= 0.01
    return bool(by_chance.sum() >= _FEWEST_ROWS and _are_whole(outcome * weights))


def _weight_by_variance(
    target: Column, candidates: Sequence[Column], features: Sequence[Column]
) -> Choice | None:
    """An average of n things has 1 / n of their variance, and the same mean."""
    if target.distinct < 50 or not candidates or (target.values == 0).mean() > 0.2:
        return None
    errors = residuals(controls(features, target.values), target.values)
    spread = np.log(np.square(errors) + 1e-6 * errors.var() + 1e-300)
    for column in candidates:
        rows = column.values > 0
        logs = np.log(column.values[rows])
        if logs.std() == 0 or abs(correlation(column.values, target.values)) > 0.1:
            continue
        ratio = spread[rows].std() / logs.std()
        slope = Slope(correlation(logs, spread[rows]) * ratio, ratio / np.sqrt(len(logs)))
        if slope.is_near(-1, 0.15):
            return Choice(column, "the target's variance falls in proportion to it")
    return None
