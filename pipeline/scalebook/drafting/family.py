"""The family that suits a target."""

import numpy as np

from scalebook.config import FamilyName
from scalebook.drafting.column import Choice, Column
from scalebook.drafting.names import hints_at
from scalebook.numerics.arrays import Floats
from scalebook.phrases import figure, number_text

FEWEST_ROWS = 16  # Fewer show no distribution.
_YES = ("yes", "true", "y", "t", "1", "ja", "oui", "positive", "up", "high")


def family_of(target: Column, exposure: Choice | None, weight: Choice | None) -> tuple[FamilyName, str]:
    """The bounds are those of all rows, since a run scores the validation rows too."""
    values, lowest, highest = target.values, target.tally.lowest, target.tally.highest
    if is_binary(target) and not exposure:
        return "binomial", "has two values"
    if exposure and target.is_whole and not is_mostly_zero_amount(target):
        return "poisson", "is a count"
    if lowest < 0 or (len(values) < FEWEST_ROWS and not exposure):
        return "gaussian", ""
    if weight and are_whole(values * weight.column.values):
        if highest <= 1 and weight.column.is_whole:
            return "binomial", f"is a share of {weight.column.name}"
        if lowest == 0 and np.median((values * weight.column.values)[values > 0]) <= 20:
            return "poisson", f"is a count for each unit of {weight.column.name}"
    if looks_like_a_count(target):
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


def is_binary(target: Column) -> bool:
    if not target.is_number:
        return True
    has_two_values = set(np.unique(target.values)) == target.tally.extremes.keys()
    return has_two_values and target.is_whole and len(target.values) >= 6


def looks_like_a_count(target: Column) -> bool:
    values = target.values
    if not target.is_whole or target.tally.lowest < 0:
        return False
    leans_right = np.mean((values - values.mean()) ** 3) > 0
    is_small = target.tally.lowest == 0 and np.median(values[values > 0]) <= 20 and leans_right
    return bool(is_small) or hints_at(target.name, "count")


def is_mostly_zero_amount(target: Column) -> bool:
    return bool((target.values == 0).mean() >= 0.5) and not looks_like_a_count(target)


def _has_long_tail(values: Floats) -> bool:
    low, median, high = np.quantile(values, [0.05, 0.5, 0.95])
    return bool(high - median > 1.7 * (median - low) and high >= 2 * median)


def are_whole(values: Floats) -> bool:
    return bool((np.abs(values - values.round()) < 0.01).mean() > 0.99)
