"""Recognise dates that are written as whole numbers."""

import numpy as np

from scalebook.drafting.names import hints_at
from scalebook.drafting.repeats import Repeats
from scalebook.numerics.arrays import Floats

# As spreadsheets count days: 1980 to 2040, or 1927 to 2100 in a column that is named like a date.
_LIKELY_DAYS, _POSSIBLE_DAYS = (29_221, 51_136), (10_000, 73_050)
_CALENDAR_STEPS = (1, 7, 28, 29, 30, 31, 90, 91, 92, 365, 366)
_TEN_YEARS = 3_653


def date_spelling(repeats: Repeats) -> str | None:
    numbers, is_named = np.unique(repeats.column.observed), hints_at(repeats.column.name, "date")
    if len(numbers) < 6 and not is_named:
        return None
    if _are_months(numbers):
        return "year and month"
    century = 1900_00 if is_named and repeats.digits == 6 else 0
    if _are_months(century + numbers // 100) and _end_within(numbers, 31):
        return "year, month and day"
    first, last = _POSSIBLE_DAYS if is_named else _LIKELY_DAYS
    if first <= numbers[0] and numbers[-1] <= last and (is_named or _are_days(numbers, repeats)):
        return "a spreadsheet's day number"
    return "seconds since 1970" if is_named and numbers[0] >= 3e8 and numbers[-1] < 4e9 else None


def _end_within(numbers: Floats, highest: int) -> bool:
    return bool(((numbers % 100 >= 1) & (numbers % 100 <= highest)).all())


def _are_months(numbers: Floats) -> bool:
    return bool(numbers[0] >= 1800_01 and numbers[-1] <= 2100_12) and _end_within(numbers, 12)


def _are_days(numbers: Floats, repeats: Repeats) -> bool:
    """Salaries are as large, but they spread wider, follow no calendar, and thin out toward their ends."""
    if hints_at(repeats.column.name, "serial") or (repeats.attributes and repeats.rows_per_value < 5):
        return False
    follows_calendar = np.isin(np.diff(numbers), _CALENDAR_STEPS).mean() > 0.7
    spans_few_years = np.ptp(numbers) < _TEN_YEARS and len(numbers) >= 20 and not repeats.is_round
    return sum(map(bool, (follows_calendar, spans_few_years, repeats.is_flat))) >= 2
