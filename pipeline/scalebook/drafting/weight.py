"""Find the column that the target is an average over."""

from collections.abc import Sequence

import numpy as np

from scalebook.drafting.column import Choice, Column
from scalebook.drafting.exposure import is_part_of_a_year
from scalebook.drafting.family import FEWEST_ROWS, are_whole
from scalebook.drafting.leaks import formula_for
from scalebook.drafting.names import hints_at
from scalebook.drafting.regression import Slope, controls, correlation, group_means, residuals


def weight_of(target: Column, features: Sequence[Column], zero_without_target: set[str]) -> Choice | None:
    """The count or the exposure that the target is an average over. `zero_without_target` names columns."""
    if not target.is_number:
        return None
    numbers = [column for column in features if column.is_number]
    candidates = _candidates(features)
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
        if not (is_count or is_part_of_a_year(column) or hints_at(column.name, "count", "exposure")):
            continue
        if divisors == [column.name]:
            return Choice(column, f"the target is {formula}")
        # A total is missing there too, but it grows with the column and an average does not.
        if column.name in zero_without_target and correlation(column.ranks, target.ranks) < 0.5:
            return Choice(column, "it is 0 wherever the target is missing")
        if _makes_whole(column, target):
            return Choice(column, "the target times it is a whole number")
    return None


def _makes_whole(column: Column, target: Column) -> bool:
    """The target must have fractions that another row's weight would not clear."""
    rows = (target.values != 0) & column.is_present
    outcome, weights = target.values[rows], column.values[rows]
    by_chance = np.abs(outcome * np.roll(weights, 1) - (outcome * np.roll(weights, 1)).round()) >= 0.01
    return bool(by_chance.sum() >= FEWEST_ROWS and are_whole(outcome * weights))


def weight_by_variance(target: Column, features: Sequence[Column]) -> Choice | None:
    """An average of n things has 1 / n of their variance, and the same mean. No feature may be a leak."""
    candidates = _candidates(features)
    if not (target.is_number and candidates) or target.distinct < 50 or (target.values == 0).mean() > 0.2:
        return None
    errors = residuals(controls(features, target.values), target.values)
    spread = np.log(np.square(errors) + 1e-6 * errors.var() + 1e-300)
    for column in candidates:
        rows = column.values > 0
        logs = np.log(column.values[rows])
        if logs.std() == 0 or _moves_the_mean(column, target):
            continue
        ratio = spread[rows].std() / logs.std()
        slope = Slope(correlation(logs, spread[rows]) * ratio, ratio / np.sqrt(len(logs)))
        if slope.is_near(-1, 0.15):
            return Choice(column, "the target's variance falls in proportion to it")
    return None


def _moves_the_mean(column: Column, target: Column) -> bool:
    """By tenths of the column, since a bend that the controls miss also passes for variance."""
    tenths = np.minimum(column.ranks[column.is_present] * 10, 9).astype(np.int64)
    outcome = target.values[column.is_present]
    means, counts, _ = group_means(tenths, outcome)
    overall, variance = outcome.mean(), outcome.var()
    # Three times what chance gives, and a hundredth of the variance.
    allowed = (3 * len(means) + 0.01 * len(outcome)) * variance
    return bool(counts @ np.square(means - overall) > allowed)


def _candidates(features: Sequence[Column]) -> list[Column]:
    numbers = [column for column in features if column.is_number and column.distinct > 1]
    return [column for column in numbers if (column.values > 0).mean() >= 0.98]
