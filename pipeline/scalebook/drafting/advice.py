"""What a sample of the training rows suggests: leaks, a family, an exposure, a weight and steps."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from scalebook.config import FamilyName
from scalebook.drafting.survey import SurveyedColumn
from scalebook.numerics.arrays import Floats, Mask
from scalebook.phrases import counted, figure, listed

# With fewer rows on either side, two columns can agree by chance.
_FEWEST_ROWS = 8
# The search for a formula that gives the target compares every pair of columns, so its size is capped.
_COMPARED_ROWS = 500
_MOST_COMPARED_COLUMNS = 500
_THIN_LEVEL_ROWS = 30
_EXPOSURE_NAME = re.compile(r"(?i)^(earned[\W_]?)?(expo(sure)?s?([\W_].*)?|(policy|person|risk)[\W_]?years)$")
_TIME_NAME = re.compile(r"(?i)(^|[\W_])(years?|duration|period|term)($|[\W_])")
_CODE_NAME = re.compile(r"(?i)(district|zone|region|class|group|type|category)$")
_COUNT_NAME = re.compile(r"(?i)count|freq|claims|^n(b|um|o)?[\W_]|[\W_]n$|nb$|^n(b|um)")
_YES = ("yes", "true", "y", "t", "1", "ja", "oui", "positive")


def leaks(features: Sequence[SurveyedColumn], target: SurveyedColumn) -> dict[str, str]:
    """The columns that give the target away, each with the reason."""
    reasons = {}
    is_zero = _outcome(target) == 0
    if min(is_zero.sum(), (~is_zero).sum()) >= _FEWEST_ROWS:
        nothing = "0" if target.kind == "number" else f"not {positive_level(target)}"
        for column in features:
            if column.kind == "number" and np.array_equal(np.nan_to_num(column.sample) == 0, is_zero):
                reasons[column.name] = f"it is 0 or missing exactly where the target is {nothing}"
            elif _separates(column, is_zero):
                reasons[column.name] = f"its value tells exactly where the target is {nothing}"
    numbers = [column for column in features if column.kind == "number" and column.name not in reasons]
    for left, sign, right in _formulas(numbers, target):
        reasons |= dict.fromkeys((left.name, right.name), f"the target is {left.name} {sign} {right.name}")
    parts = _parts(numbers, target)
    reason = "it equals the target" if len(parts) == 1 else f"the target is the sum of {listed(parts, 3)}"
    return reasons | dict.fromkeys(parts, reason)


def weight_among(numbers: Sequence[SurveyedColumn], target: SurveyedColumn) -> SurveyedColumn | None:
    """The count or the exposure that the target is an average over, if there is one.

    Either the target is another column divided by it, or it is 0 wherever the target is missing.
    """
    divisors = [right for _, sign, right in _formulas(numbers, target) if sign == "/"]
    gaps = target.missing_in_training
    companions = [column for column in numbers if column.zeros_without_target == gaps >= _FEWEST_ROWS]
    for column in divisors + companions:
        is_count = _COUNT_NAME.search(column.name) and not (column.sample % 1).any()
        if (is_count or exposure_among([column])) and (column.sample > 0).all():
            return column
    return None


def _formulas(
    numbers: Sequence[SurveyedColumn], target: SurveyedColumn
) -> Iterator[tuple[SurveyedColumn, str, SurveyedColumn]]:
    """The pairs of columns whose product or quotient is the target, where that is above 0."""
    rows = np.flatnonzero(target.sample > 0)[:_COMPARED_ROWS]
    # A column of ones is left out. Its product with any copy of the target would be the target.
    usable = [
        column for column in numbers if (column.sample[rows] > 0).all() and (column.sample[rows] != 1).any()
    ]
    if target.kind != "number" or len(rows) < 2 * _FEWEST_ROWS:
        return
    if not 1 < len(usable) <= _MOST_COMPARED_COLUMNS:
        return
    logs = np.log([column.sample[rows] for column in usable])
    target_logs = np.log(target.sample[rows])
    for left_index, left in enumerate(usable):
        for sign, combined in (("*", logs[left_index] + logs), ("/", logs[left_index] - logs)):
            # An average that was rounded to cents is a little off.
            agrees = (np.abs(combined - target_logs) < 1e-3).mean(axis=1) >= 0.99
            for right_index in np.flatnonzero(agrees).tolist():
                if sign == "/" or right_index > left_index:
                    yield left, sign, usable[right_index]


def _outcome(target: SurveyedColumn) -> Floats:
    if target.kind == "number":
        return target.sample
    return np.asarray(target.sample == list(target.levels).index(positive_level(target)), np.float64)


def _separates(column: SurveyedColumn, is_zero: Mask) -> bool:
    """Whether the column has few values, none of which occurs both where the target is 0 and elsewhere."""
    sample = np.nan_to_num(column.sample, nan=np.inf)
    most = 2 if column.kind == "number" else len(sample) / _FEWEST_ROWS
    return len(np.unique(sample)) <= most and not len(np.intersect1d(sample[is_zero], sample[~is_zero]))


def _parts(numbers: Sequence[SurveyedColumn], target: SurveyedColumn) -> list[str]:
    """The columns that add up to the target, if any do."""
    most_columns = min(_MOST_COMPARED_COLUMNS, len(target.sample) / _FEWEST_ROWS)
    if target.kind != "number" or not 0 < len(numbers) <= most_columns:
        return []
    matrix = np.nan_to_num(np.column_stack([column.sample for column in numbers]))
    is_part = np.abs(np.linalg.lstsq(matrix, target.sample)[0] - 1) < 0.05
    # Parts that were rounded to cents need not add up to the last digit.
    adds_up = np.isclose(matrix[:, is_part].sum(axis=1), target.sample, rtol=1e-3, atol=0).mean() >= 0.99
    return [column.name for column, part in zip(numbers, is_part, strict=True) if part and adds_up]


def positive_level(target: SurveyedColumn) -> str:
    """The level of a two-level target that reads as yes, or else the rarer one."""
    levels = [level for level in target.levels if level is not None]
    return min(levels, key=lambda level: (level.lower() not in _YES, target.levels[level], level))


def exposure_among(numbers: Sequence[SurveyedColumn]) -> SurveyedColumn | None:
    """A column that is named as an exposure, or else a length of time that is at most one year."""
    usable = [column for column in numbers if column.training_range[0] >= 0]
    named = [column for column in usable if _EXPOSURE_NAME.match(column.name)]
    times = [column for column in usable if _TIME_NAME.search(column.name) and column.distinct > 2]
    # A leap year is a little more than 1.
    within_a_year = [column for column in times if column.training_range[1] <= 1.01]
    return next(iter(named + within_a_year), None)


def may_be_code(column: SurveyedColumn, rows: int) -> bool:
    """Whether a column of numbers takes few values, or is whole and named like a category."""
    is_named = bool(_CODE_NAME.search(column.name)) and not (np.nan_to_num(column.sample) % 1).any()
    return column.distinct > 2 and (is_named or column.distinct <= min(10, rows / 10))


def family_for(target: SurveyedColumn, has_exposure: bool) -> tuple[FamilyName, str]:
    """The family that suits the target, and the evidence for it."""
    lowest, highest = target.training_range
    values = target.sample
    is_whole = bool((values == values.round()).all())
    reads_as_count = bool(_COUNT_NAME.search(target.name))
    if target.kind != "number":
        return "binomial", "has two levels"
    if lowest < 0 or len(values) < 2 * _FEWEST_ROWS:
        return "gaussian", ""
    if is_whole and (lowest, highest) == (0, 1) and not (has_exposure and reads_as_count):
        return "binomial", "is 0 or 1"
    if is_whole and lowest == 0 and (reads_as_count or np.median(values[values > 0]) <= 20):
        return "poisson", f"is a whole number from 0 to {figure(highest)}, like a count"
    if is_whole and reads_as_count:
        return "poisson", "is a whole number, and is named like a count"
    if (values == 0).mean() >= 0.2:
        return "tweedie", f"is an amount that is 0 in {(values == 0).mean():.0%} of the rows"
    if lowest > 0 and _tail(values) >= 8:
        return "gamma", "is above 0, with a long tail"
    return "gaussian", ""


def _tail(values: Floats) -> float:
    """The 99th percentile of the values above 0, as a multiple of their median."""
    positive = values[values > 0]
    return float(np.quantile(positive, 0.99) / np.median(positive)) if len(positive) >= 50 else 1.0


def steps_for(column: SurveyedColumn) -> Iterator[tuple[str, dict[str, object]]]:
    """The evidence for a step, and its keys under [features]."""
    if column.kind == "category":
        thin = [
            level for level, rows in column.levels.items() if level is not None and rows < _THIN_LEVEL_ROWS
        ]
        if 2 <= len(thin) < len(column.levels) - 1:
            evidence = (
                f"{counted(len(thin), 'level')} with fewer than {_THIN_LEVEL_ROWS} rows: {listed(thin, 4)}"
            )
            yield evidence, {"pool_below": _THIN_LEVEL_ROWS, "unseen": "other"}
        return
    values = column.sample[~np.isnan(column.sample)]
    lowest, highest = column.training_range
    if lowest >= 0 and _tail(values) >= 5:
        evidence = f"a long tail: its 99th percentile is {_tail(values):,.0f} times its median"
        yield evidence, {"function": "log" if lowest > 0 else "log1p"}
    elif len(values) >= 200:
        low, high = np.quantile(values, [0.01, 0.99]).tolist()
        if high > low and max(highest - high, low - lowest) > 3 * (high - low):
            evidence = (
                f"outliers: it runs from {figure(lowest)} to {figure(highest)}, and 98% of it "
                f"from {figure(low)} to {figure(high)}"
            )
            yield evidence, {"clip_quantiles": [0.01, 0.99]}
