"""Tell measurements from levels, ids and dates, by their values."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from scalebook.config import SIDES
from scalebook.drafting.cells import share
from scalebook.drafting.column import MOST_LEVELS, Column
from scalebook.drafting.dates import date_spelling
from scalebook.drafting.names import hints_at
from scalebook.drafting.profile import Profile
from scalebook.drafting.repeats import Repeats
from scalebook.phrases import figure, listed

_FEWEST_KEYS = 15  # Fewer are too few to split by.
_MANY_VALUES, _VERY_MANY_VALUES = 100, 2_000
_FEW_ROWS = 20  # A value that has more rows says enough about itself to be a level.
_NEARLY_UNIQUE = 1.05  # rows per value


@dataclass(frozen=True)
class Role:
    kind: Literal["number", "levels", "id", "date", "side", "other"]
    reason: str = ""
    # The rest is for ids.
    rows_per_value: float = 1.0
    is_key: bool = False  # Could a split go by it?
    # What it is, if another id is the better key. A customer's income repeats just as their id does.
    otherwise: Literal["number", "levels", "id"] = "id"


def roles_of(profile: Profile, target: Column | None) -> dict[str, Role]:
    """For each column but the target. The ids that repeat come last, with the best key first among them."""
    columns = [column for column in profile.columns if column is not target]
    usable_target = target if target and (target.is_number or target.distinct == 2) else None
    roles = {
        column.name: _role(
            Repeats(column, [other for other in columns if other is not column], usable_target, profile.rows)
        )
        for column in columns
    }
    if not any(role.kind in ("number", "levels") for role in roles.values()):
        # A lone counter or date is what an experiment varied, or what a series runs over.
        lone = [
            column for column in columns if column.is_number and roles[column.name].kind in ("id", "date")
        ]
        return roles | {
            column.name: Role("number") for column in lone if not hints_at(column.name, "row", "id")
        }
    repeating = [column for column in columns if roles[column.name].rows_per_value > 1]
    repeating.sort(key=lambda column: _preference(column, roles[column.name]))
    for place, column in enumerate(repeating):
        role = roles.pop(column.name)
        roles[column.name] = Role(role.otherwise) if place and role.otherwise != "id" else role
    return roles


def _preference(column: Column, role: Role) -> tuple[float, ...]:
    """Lowest is best. Of sure ids that is the coarsest, which keeps a customer's policies together too."""
    is_doubtful = role.otherwise == "number"
    is_labelled = hints_at(column.name, "id") or not column.is_number
    size = role.rows_per_value if is_doubtful else -role.rows_per_value
    is_too_fine, is_too_coarse = role.rows_per_value < _NEARLY_UNIQUE, role.rows_per_value > _FEW_ROWS
    return is_too_fine, is_doubtful, not is_labelled, is_too_coarse, size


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
    if column.format.unit or not column.is_whole or column.tally.lowest < 0 or column.distinct < 3:
        return Role("number")
    return _role_of_whole_numbers(repeats)


def _role_of_text(repeats: Repeats) -> Role:
    column, rows_per_value, distinct = repeats.column, repeats.rows_per_value, repeats.distinct
    if {"train"} < {level.lower() for level in column.tally.levels or ()} <= set(SIDES):
        return Role("side", "it says which rows are for training")
    has_rows_for_levels = column.tally.levels is not None and (
        distinct <= 5 or rows_per_value >= (2 if distinct <= _MANY_VALUES else 3)
    )
    is_prose = share(column.cells, r"(\S+\s+){6}") > 0.5 and not has_rows_for_levels
    if is_prose or hints_at(column.name, "prose"):
        return Role("other", "it is free text")
    is_numbered = share(column.cells, r"^\S*[0-9]\S*$") > 0.9
    if rows_per_value == 1 and not has_rows_for_levels:
        is_key = (is_numbered or hints_at(column.name, "id")) and not hints_at(column.name, "row")
        return Role("id", "it is different in every row", is_key=is_key)
    is_place = has_rows_for_levels and hints_at(column.name, "place")
    if distinct >= _FEWEST_KEYS and not is_place and _is_text_key(repeats, is_numbered, has_rows_for_levels):
        return _repeating_id(repeats)
    if has_rows_for_levels:
        return Role("levels")
    return Role("other", f"its {distinct:,} values have too few rows each to be levels")


def _is_text_key(repeats: Repeats, is_numbered: bool, has_rows_for_levels: bool) -> bool:
    """Texts such as P0017 are ids more readily than words such as Norway are."""
    if _is_named_as_key(repeats):
        return True
    is_plentiful = repeats.distinct >= _MANY_VALUES
    if not is_numbered:
        has_few_rows = repeats.rows_per_value < 5 or not has_rows_for_levels
        return has_few_rows and bool(repeats.attributes) and (is_plentiful or repeats.is_regular)
    if repeats.attributes and _is_panel(repeats) and (is_plentiful or repeats.is_regular):
        return True
    few_rows = _FEW_ROWS if repeats.distinct > 5 * _MANY_VALUES else 8
    return not has_rows_for_levels or (
        repeats.rows_per_value < few_rows and (is_plentiful or repeats.is_regular)
    )


def _role_of_whole_numbers(repeats: Repeats) -> Role:
    column, rows_per_value = repeats.column, repeats.rows_per_value
    if not hints_at(column.name, "id", "place"):
        if spelling := date_spelling(repeats):
            return Role("date", f"it is a date, written as {spelling}")
        if column.tally.lowest >= 1800 and column.tally.highest <= 2100:
            return Role("number")  # These are years.
    if hints_at(column.name, "row") and rows_per_value == 1:
        return Role("id", "it numbers the rows")
    if rows_per_value < _NEARLY_UNIQUE:
        if reason := _evidence_of_row_ids(repeats):
            return Role("id", reason, rows_per_value, is_key=True)
    elif repeats.distinct >= _FEWEST_KEYS and (key := _numeric_key(repeats)):
        return key
    if reason := _evidence_of_codes(repeats):
        is_usable = rows_per_value >= 3 and repeats.distinct <= MOST_LEVELS
        return Role("levels", reason) if is_usable else Role("other", f"{reason}, with too few rows for each")
    return Role("number")


def _evidence_of_row_ids(repeats: Repeats) -> str:
    column = repeats.column
    if repeats.fill == 1 and column.tally.lowest <= 1 and repeats.distinct >= 8:
        return "it numbers the rows"
    is_long = repeats.digits >= 6 or column.tally.highest >= 1e8
    is_suspect = hints_at(column.name, "serial") or (is_long and repeats.is_flat and not repeats.is_round)
    if hints_at(column.name, "id") or (is_suspect and repeats.distinct >= _FEWEST_KEYS and not repeats.trend):
        return "it is different in every row, like an id"
    return "it is different in every row, though its values lie close together" if repeats.avoids_ties else ""


def _numeric_key(repeats: Repeats) -> Role | None:
    """An id's rows belong together, and its size says nothing about the target."""
    column = repeats.column
    if hints_at(column.name, "place") and repeats.distinct <= _VERY_MANY_VALUES:
        return None
    if _is_named_as_key(repeats):
        return _repeating_id(repeats)
    # A short numbering starts at 1. Ages and hours, which a table may run through as regularly, do not.
    is_small_measure = (
        column.tally.highest < 2 * _MANY_VALUES
        and column.tally.lowest != 1
        and repeats.distinct < _MANY_VALUES
    )
    if is_small_measure or repeats.is_round or not _is_panel(repeats):
        return None
    is_consecutive = repeats.fill > 0.4 and repeats.is_flat
    is_plentiful = repeats.distinct >= _MANY_VALUES
    signs = [
        hints_at(column.name, "serial"),
        bool(repeats.attributes),
        bool(repeats.attributes) and repeats.is_flat and (is_plentiful or len(repeats.attributes) > 1),
        repeats.is_regular,
        is_plentiful and (is_consecutive or (repeats.is_regular and repeats.is_balanced)),
        is_plentiful and is_consecutive and (column.tally.lowest > 5 * repeats.distinct or repeats.has_jumps),
        repeats.digits >= 6 and repeats.is_flat,
    ]
    # Ids are often given out in some order, so much evidence outweighs a trend.
    if sum(signs) < (2 if not repeats.trend else 3 if repeats.trend < 0.3 else 4):
        return None
    is_sure = is_consecutive or hints_at(column.name, "serial")
    return _repeating_id(repeats) if is_sure else replace(_repeating_id(repeats), otherwise="number")


def _is_panel(repeats: Repeats) -> bool:
    """Things that are followed over time have few rows each, or the same number, or are very many."""
    return repeats.rows_per_value <= _FEW_ROWS or repeats.is_balanced or repeats.distinct > _VERY_MANY_VALUES


def _is_named_as_key(repeats: Repeats) -> bool:
    """A few dozen shops with many rows each are levels, whatever their column is called."""
    has_many = repeats.distinct >= _MANY_VALUES or repeats.rows_per_value <= 50
    return has_many and hints_at(repeats.column.name, "id")


def _repeating_id(repeats: Repeats) -> Role:
    reason = f"it is an id, with about {figure(repeats.rows_per_value, 3)} rows for each value"
    if repeats.attributes:
        reason += f", and those rows have the same {listed(repeats.attributes, 3)}"
    elif repeats.period is not None:
        reason += f", and those rows never have the same {repeats.period}"
    could_be_levels = repeats.rows_per_value > _FEW_ROWS and repeats.distinct <= MOST_LEVELS
    otherwise: Literal["levels", "id"] = "levels" if could_be_levels else "id"
    return Role("id", reason, repeats.rows_per_value, is_key=True, otherwise=otherwise)


def _evidence_of_codes(repeats: Repeats) -> str:
    column = repeats.column
    is_long = repeats.digits >= 4 and not repeats.is_round
    if hints_at(column.name, "id"):
        return "it is named like an id"
    if hints_at(column.name, "place", "code"):
        is_short = (
            repeats.rows_per_value >= 3 and (repeats.fill > 0.2 or repeats.digits) and not repeats.trend
        )
        if is_long or is_short or hints_at(column.name, "serial"):
            return "it is named like a code"
    if repeats.rows_per_value < 5 or repeats.distinct > MOST_LEVELS:
        return ""
    # A measurement with so many rows for each value would take the values between them too.
    if is_long and repeats.distinct >= 50 and repeats.fill < 0.3 and repeats.trend < 0.3:
        steps = np.diff(np.unique(column.observed)).astype(np.int64)
        if np.median(steps) > np.gcd.reduce(steps) and np.median(column.counts) >= 5:
            return f"its values are {repeats.distinct:,} scattered numbers of {repeats.digits} digits"
    is_numbering = repeats.fill > 0.4 and (column.tally.lowest <= 1 or repeats.distinct >= _MANY_VALUES)
    if is_numbering and repeats.is_flat and repeats.has_jumps:
        return "the target jumps from each value to the next"
    return ""
