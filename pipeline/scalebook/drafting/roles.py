"""Tell measurements from levels, ids and dates, by their values."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from scalebook.config import SIDES
from scalebook.drafting.cells import share
from scalebook.drafting.column import MOST_LEVELS, Column
from scalebook.drafting.names import hints_at
from scalebook.drafting.profile import Profile
from scalebook.drafting.repeats import Repeats
from scalebook.phrases import figure, listed

_MANY_VALUES = 20  # Fewer are too few to split by.
_FEW_ROWS = 20  # A value that has more rows says enough about itself to be a level.
_SPREADSHEET_DAYS = 29_221, 51_136  # 1980 to 2040


@dataclass(frozen=True)
class Role:
    kind: Literal["number", "levels", "id", "date", "side", "other"]
    reason: str = ""
    # The rest is for ids.
    rows_per_value: float = 1.0
    is_key: bool = False  # Could a split go by it?
    # What it is, if another id is the better key. A number that is fixed for each customer repeats as their id does.
    otherwise: Literal["number", "levels", "id"] = "id"


def roles_of(profile: Profile, target: Column | None) -> dict[str, Role]:
    """For each column but the target. The ids that repeat come last, with the best key first among them."""
    columns = [column for column in profile.columns if column is not target]
    usable_target = target if target and (target.is_number or target.distinct == 2) else None
    roles, repeating = {}, []
    for column in columns:
        others = [other for other in columns if other is not column]
        repeats = Repeats(column, others, usable_target, profile.rows)
        roles[column.name] = role = _role(repeats)
        if role.is_key and role.rows_per_value > 1:
            repeating.append(repeats)
    repeating.sort(key=lambda repeats: _preference(repeats, roles[repeats.column.name]))
    for place, repeats in enumerate(repeating):
        role = roles.pop(repeats.column.name)
        roles[repeats.column.name] = Role(role.otherwise) if place and role.otherwise != "id" else role
    return roles


def _preference(repeats: Repeats, role: Role) -> tuple[bool, bool, bool, float]:
    """Of sure ids the coarsest is best, since a customer's policies stay together too. Of others, the finest."""
    is_sure = role.otherwise != "number"
    size = -role.rows_per_value if is_sure else role.rows_per_value
    return role.rows_per_value < 1.02, not is_sure, role.rows_per_value > _FEW_ROWS, size


def _role(repeats: Repeats) -> Role:
    column = repeats.column
    if column.format.kind == "unusable":
        return Role("other", column.format.flaw)
    if column.format.kind == "date":
        return Role("date", "it is a date")
    if column.tally.problem:
        return Role("other", f"{column.tally.problem}. {column.tally.remedy}")
    if not column.distinct:
        return Role("other", "it is empty")
    if not column.is_number:
        return _role_of_text(repeats)
    if not column.is_whole or column.tally.lowest < 0 or column.distinct < 3:
        return Role("number")
    return _role_of_whole_numbers(repeats)


def _role_of_text(repeats: Repeats) -> Role:
    column, rows_per_value, distinct = repeats.column, repeats.rows_per_value, repeats.distinct
    if {"train"} < {level.lower() for level in column.tally.levels or ()} <= set(SIDES):
        return Role("side", "it says which rows are for training")
    has_few_values = column.tally.levels is not None and (
        rows_per_value >= 3 or distinct <= 5 or (distinct <= 100 and rows_per_value >= 2)
    )
    if hints_at(column.name, "prose") or (share(column.cells, r"(\S+\s+){6}") > 0.5 and not has_few_values):
        return Role("other", "it is free text")
    is_named = hints_at(column.name, "id")
    is_numbered = share(column.cells, r"^\S*[0-9]\S*$") > 0.9
    if rows_per_value == 1 and not has_few_values:
        is_key = (is_named or is_numbered) and not hints_at(column.name, "row")
        return Role("id", "it is different in every row", is_key=is_key)
    if distinct >= _MANY_VALUES and not (has_few_values and hints_at(column.name, "place")):
        evidence = _evidence_of_entities(repeats)
        if is_numbered:
            is_id = (
                rows_per_value < 8 or not has_few_values or (bool(repeats.attributes) and _is_panel(repeats))
            )
            is_id &= bool(evidence) or distinct >= 100 or not has_few_values
        else:
            is_id = bool(evidence) and (rows_per_value < 5 or not has_few_values)
        if is_id or _is_named_as_key(repeats):
            return _repeating_id(repeats, evidence)
    if has_few_values:
        return Role("levels")
    return Role("other", f"its {distinct:,} values have too few rows each to be levels")


def _role_of_whole_numbers(repeats: Repeats) -> Role:
    column, rows_per_value = repeats.column, repeats.rows_per_value
    if hints_at(column.name, "row") and rows_per_value == 1:
        return Role("id", "it numbers the rows")
    if not hints_at(column.name, "id", "place"):
        if spelling := _date_spelling(repeats):
            return Role("date", f"it is a date, written as {spelling}")
        if column.tally.lowest >= 1800 and column.tally.highest <= 2100:
            return Role("number")  # These are years.
    if rows_per_value < 1.02 and (reason := _evidence_of_row_ids(repeats)):
        return Role("id", reason, rows_per_value, is_key=True)
    if rows_per_value >= 1.02 and repeats.distinct >= _MANY_VALUES and (role := _numeric_key(repeats)):
        return role
    if reason := _evidence_of_codes(repeats):
        is_usable = rows_per_value >= 3 and repeats.distinct <= MOST_LEVELS
        return Role("levels", reason) if is_usable else Role("other", f"{reason}, with too few rows for each")
    return Role("number")


def _date_spelling(repeats: Repeats) -> str | None:
    column = repeats.column
    numbers, is_named = np.unique(column.observed), hints_at(column.name, "date")
    if len(numbers) < 6 and not is_named:
        return None

    def are_months(months: np.ndarray) -> bool:
        return bool(
            ((months >= 1800_01) & (months <= 2100_12) & (months % 100 >= 1) & (months % 100 <= 12)).all()
        )

    if are_months(numbers):
        return "year and month"
    if are_months(numbers // 100) and ((numbers % 100 >= 1) & (numbers % 100 <= 31)).all():
        return "year, month and day"
    first, last = (10_000, 73_050) if is_named else _SPREADSHEET_DAYS
    if first <= numbers[0] and numbers[-1] <= last and not hints_at(column.name, "serial"):
        follows_calendar = (
            np.isin(np.diff(numbers), (1, 7, 28, 29, 30, 31, 90, 91, 92, 365, 366)).mean() > 0.7
        )
        spans_few_years = np.ptp(numbers) < 10 * 366 and len(numbers) >= _MANY_VALUES and not repeats.is_round
        is_even = repeats.is_flat and (follows_calendar or spans_few_years)
        if is_named or (is_even and not (repeats.attributes and repeats.rows_per_value < 5)):
            return "a spreadsheet's day number"
    return "seconds since 1970" if is_named and numbers[0] >= 3e8 and numbers[-1] < 4e9 else None


def _evidence_of_row_ids(repeats: Repeats) -> str:
    column = repeats.column
    if (
        repeats.fill == 1
        and column.tally.lowest <= 1
        and repeats.distinct >= 8
        and not _is_only_input(repeats)
    ):
        return "it numbers the rows"
    is_long = repeats.digits >= 6 or column.tally.highest >= 1e8
    is_arbitrary = is_long and repeats.distinct >= _MANY_VALUES and repeats.is_flat and not repeats.is_round
    is_suspect = is_arbitrary or (hints_at(column.name, "serial") and repeats.distinct >= _MANY_VALUES)
    if hints_at(column.name, "id") or (is_suspect and not repeats.has_trend):
        return "it is different in every row, like an id"
    if repeats.avoids_ties and not _is_only_input(repeats):
        return "it is different in every row, though its values lie close together"
    return ""


def _is_only_input(repeats: Repeats) -> bool:
    """A lone column beside the target is what an experiment varied, however regular its values are."""
    return not repeats.others


def _numeric_key(repeats: Repeats) -> Role | None:
    column, has_few_rows = repeats.column, repeats.rows_per_value <= _FEW_ROWS
    if hints_at(column.name, "place"):
        return None
    evidence = _evidence_of_entities(repeats)
    if _is_named_as_key(repeats):
        return _repeating_id(repeats, evidence)
    is_serial = repeats.fill > 0.5 and repeats.is_flat
    if repeats.has_trend and not (is_serial and len(repeats.attributes) > 1):
        return None
    if hints_at(column.name, "serial") and (evidence or is_serial) and (has_few_rows or _is_panel(repeats)):
        return _repeating_id(repeats, evidence)
    is_plentiful = repeats.distinct >= 100
    if is_serial and (has_few_rows or repeats.distinct > MOST_LEVELS):
        is_offset = column.tally.lowest > 5 * repeats.distinct
        if repeats.attributes or (is_plentiful and (evidence or is_offset or repeats.has_jumps)):
            return _repeating_id(repeats, evidence)
    is_regular = repeats.is_balanced or bool(repeats.period)
    if repeats.attributes:
        is_id = _is_panel(repeats) and (is_regular or repeats.is_flat)
    else:
        is_id = has_few_rows and not repeats.is_round and is_regular and repeats.fill < 0.5 and is_plentiful
    return replace(_repeating_id(repeats, evidence), otherwise="number") if is_id else None


def _is_panel(repeats: Repeats) -> bool:
    """Things that are followed over time have few rows each, or else the same number."""
    return repeats.rows_per_value <= _FEW_ROWS or repeats.is_balanced or repeats.distinct > MOST_LEVELS


def _is_named_as_key(repeats: Repeats) -> bool:
    """A few dozen shops with many rows each are levels, whatever their column is called."""
    return hints_at(repeats.column.name, "id") and (repeats.distinct >= 100 or repeats.rows_per_value <= 50)


def _evidence_of_entities(repeats: Repeats) -> str:
    if repeats.attributes:
        return f"they agree in {listed(repeats.attributes, 3)}"
    if repeats.period is not None:
        return f"no two of them have the same {repeats.period}"
    return "each has about as many" if repeats.is_balanced else ""


def _repeating_id(repeats: Repeats, evidence: str) -> Role:
    rows_per_value = repeats.rows_per_value
    reason = (
        f"it is an id: a value has about {figure(rows_per_value, 2)} rows{evidence and ', and '}{evidence}"
    )
    could_be_levels = rows_per_value > _FEW_ROWS and repeats.distinct <= MOST_LEVELS
    return Role("id", reason, rows_per_value, is_key=True, otherwise="levels" if could_be_levels else "id")


def _evidence_of_codes(repeats: Repeats) -> str:
    column = repeats.column
    is_long = repeats.digits >= 4 and not repeats.is_round
    if hints_at(column.name, "id") or (
        hints_at(column.name, "place", "code") and (is_long or not repeats.has_trend)
    ):
        is_amount = repeats.fill < 0.2 and not repeats.digits and not hints_at(column.name, "id", "serial")
        return "" if is_amount or (repeats.rows_per_value < 3 and not is_long) else "it is named like a code"
    if repeats.rows_per_value < 5 or repeats.distinct > MOST_LEVELS:
        return ""
    # A measurement with so many rows for each value would take the values between them too.
    if is_long and repeats.distinct >= _MANY_VALUES and repeats.fill < 0.3 and not repeats.has_trend:
        steps = np.diff(np.unique(column.observed)).astype(np.int64)
        if np.median(steps) > np.gcd.reduce(steps) and np.median(column.counts) >= 5:
            return f"its values are {repeats.distinct:,} scattered numbers of {repeats.digits} digits"
    if repeats.fill > 0.8 and repeats.is_flat and repeats.has_jumps:
        return "the target jumps from each value to the next"
    return ""
