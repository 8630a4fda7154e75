"""How a column's cells are to be read: as numbers, as dates or as text."""

from typing import Literal, NamedTuple

import polars as pl

from scalebook.sources.intervals import is_interval
from scalebook.sources.spelling import USUAL_MARKERS
from scalebook.sources.table import SPREADSHEET_ERRORS

# Punctuation alone, such as ? or ... or :, and the words that people type where they have no number.
_MARKER = r"(?i)^([^\p{L}\p{N}]+|\\N|none|nil|missing|unknown|n\.a\.?|n/d|nd|<na>|\(null\))$"
_NUMBER_AND_UNIT = (
    r"^(?<before>\p{Sc}?) *[+\u2212(-]?[.,]?[0-9][0-9.,' \u00a0\u202f]*(?:[eE][+-]?[0-9]+)?\)?"
    r"(?<after>\p{Sc}|%|\p{L}[\p{L}²³/]{0,7}|°[CF])?$"
)
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_BEFORE_THE_YEAR = rf"[0-9]{{1,2}}[-/. ]?{_MONTH}[-/. ]?|{_MONTH}[-/. ][0-9]{{1,2}},?[-/. ]"
_DAY = rf"([0-9]{{1,4}}[-/.][0-9]{{1,2}}[-/.]|{_BEFORE_THE_YEAR})[0-9]{{1,4}}([T ,]|$)"
_DATE = rf"(?i)^({_DAY}|(19|20)[0-9]{{2}}[-/](0[1-9]|1[0-2])$)"
_OTHER_USABLE_TYPES = (pl.String, pl.Categorical, pl.Enum, pl.Boolean, pl.Date, pl.Datetime)


class CellFormat(NamedTuple):
    kind: Literal["number", "date", "text", "unusable"]
    unit: str | None = None  # that is typed beside each number
    flaw: str = ""  # why it is unusable
    is_bytes: bool = False  # Such text, as of a UUID, can be a key but not a level.


def is_marker(text: pl.Series) -> pl.Series:
    """Which trimmed cells mean missing, if they stand among numbers."""
    is_usual = text.str.to_lowercase().is_in(USUAL_MARKERS)
    return is_usual | text.str.contains(_MARKER) | text.is_in(list(SPREADSHEET_ERRORS))


def format_of_type(dtype: pl.DataType) -> CellFormat:
    if dtype.is_numeric():
        return CellFormat("number")
    if dtype == pl.Null:
        return CellFormat("unusable", flaw="it is empty")
    if dtype == pl.Binary:
        return CellFormat("text", is_bytes=True)
    if dtype not in _OTHER_USABLE_TYPES and not is_interval(dtype):
        return CellFormat("unusable", flaw=f"its type is {dtype}")
    return CellFormat("date" if dtype.is_temporal() else "text")


def format_of_text(cells: pl.Series, may_hold_numbers: bool, is_target: bool) -> CellFormat:
    text = cells.drop_nulls().str.strip_chars()
    text = text.filter(~is_marker(text))
    if share(text, _DATE) > 0.9:
        return CellFormat("date")
    if not may_hold_numbers:
        return CellFormat("text")
    if share(text, "^=") > 0.8:
        flaw = "its formulas have no stored results: open it in a spreadsheet and save it"
        return CellFormat("unusable", flaw=flaw)
    # No measurement is written with a leading zero, or with more digits than a float keeps.
    is_label = share(text, r"^[0-9]+$") > 0.8 and share(text, r"^(0[0-9]+|[0-9]{16,})$") > 0 and not is_target
    # A word among a few distinct numbers, such as 4, 6, 8 and rotary, is one more level.
    is_short_list = text.n_unique() <= min(12, len(text) / 5) and not is_target
    if is_label or share(text, _NUMBER_AND_UNIT) < (1 if is_short_list else 0.8):
        return CellFormat("text")
    parts = text.str.extract_groups(_NUMBER_AND_UNIT).struct.unnest().fill_null("")
    units = (parts["before"] + parts["after"]).replace("", None).drop_nulls()
    # A letter in only a few cells is no unit. It is a slip, or a multiplier as in 45k.
    if len(units) < 0.2 * len(text):
        return CellFormat("number")
    # Labels such as 1st and 2nd, or 4WD and 2WD, are no measurements.
    if units.n_unique() > 1 or text.n_unique() <= 3 < len(text) / 2:
        return CellFormat("text")
    return CellFormat("number", units[0] if len(units) >= 0.9 * len(text) else None)


def share(text: pl.Series, pattern: str) -> float:
    return int(text.str.contains(pattern).sum()) / max(text.count(), 1)
