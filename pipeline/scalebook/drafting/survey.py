"""What each column of an unknown file is, judged from its first rows."""

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import polars as pl

from scalebook.config import SIDES
from scalebook.design.levels import read_levels
from scalebook.numerics.arrays import Floats
from scalebook.sources import values
from scalebook.sources.batch import Batch
from scalebook.sources.spelling import USUAL_MARKERS

ColumnKind = Literal["number", "category", "id", "date", "partition", "other"]
MOST_LEVELS = 100
MARKER = r"(?i)^(\?+|-+|\.|\*+|\\N|\u2013|\u2014|none|nil|missing|unknown|n\.a\.?|n/d|nd|<na>|\(null\))$"
_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|key|uuid|guid|no|nr|number|code|zip|postcode|index|idx)[\W_]*$|^id[\W_])"
    r"|[a-z]I[Dd]$|^ID[a-z]|^[Ii]d[A-Z]"
)
_ROW_NAME = re.compile(r"(?i)^(column_1|unnamed: 0|__index_level_0__|row([\W_]?(names?|num))?|#)$")
_TEXT_NAME = re.compile(r"(?i)(^|[\W_])(comments?|notes?|remarks?|description|address|e-?mail)$")
_NUMBER_AND_UNIT = (
    r"^(?<before>\p{Sc}?) *[+\u2212-]?[.,]?[0-9][0-9.,' \u00a0\u202f]*(?:[eE][+-]?[0-9]+)?"
    r"(?<after>\p{Sc}|%|\p{L}[\p{L}²³/]{0,7}|°[CF])?$"
)
_DATE_LIKE = r"^\w{1,9}[-/. ]\w{1,9},?[-/. ][0-9]{1,4}([T ,]|$)"
_DATE_IN_DIGITS = r"^[0-9]+[-/.][0-9]+[-/.][0-9]+( |$)"
_OTHER_USABLE_TYPES = (pl.String, pl.Categorical, pl.Enum, pl.Boolean, pl.Date, pl.Datetime)


@dataclass
class SurveyedColumn:
    name: str
    kind: ColumnKind
    why: str = ""  # why it is not a feature
    unit: str | None = None
    distinct: int = 0  # among the first rows
    key_worthy: bool = False  # It could be the key of a split.
    repeats: bool = False  # Some of its first rows share a value.
    is_readable_date: bool = False
    # census.py fills in the remaining fields, from the whole file.
    missing: int = 0
    missing_in_training: int = 0
    zeros_without_target: int = 0  # in the training rows
    markers: Counter[str] = field(default_factory=Counter)
    problem: str = ""  # with the first cells that cannot be read as numbers
    remedy: str = ""
    levels: Counter[str | None] = field(default_factory=Counter)
    training_levels: set[str | None] = field(default_factory=set)
    training_range: tuple[float, float] = (np.inf, -np.inf)
    sentinels: Counter[float] = field(default_factory=Counter)  # numbers such as -999 that may mean missing
    ordinary_range: tuple[float, float] = (np.inf, -np.inf)  # of the other numbers
    # In a sample of the training rows: numbers, or for a category a code for each level.
    sample: Floats = field(default_factory=lambda: np.empty(0))


def classify(batch: Batch, name: str, parsed: bool, is_target: bool) -> SurveyedColumn:
    """Judge a column by the first rows. `parsed` tells whether text in this column may hold numbers."""
    cells = batch.column(name)
    dtype = cells.dtype
    if not dtype.is_numeric() and dtype not in _OTHER_USABLE_TYPES:
        return SurveyedColumn(name, "other", f"its type is {dtype}")
    lenient = batch.without_faults()  # A cell that cannot be read in this copy is no fault of the batch.
    text = cells.cast(pl.String).str.strip_chars()
    text = text.filter(~text.str.to_lowercase().is_in(USUAL_MARKERS) & ~text.str.contains(MARKER))
    distinct = text.n_unique()
    if not distinct and len(list(filter(None, read_levels(lenient, name).levels))) < 2:
        return SurveyedColumn(name, "other", "it is empty")
    if dtype.is_temporal() or (dtype == pl.String and _share(text, _DATE_LIKE) > 0.9):
        is_unread = np.isnan(values.times(lenient, name, in_utc=False))
        if dtype.is_temporal() or not is_unread.all() or _share(text, _DATE_IN_DIGITS) > 0.9:
            return SurveyedColumn(name, "date", "it is a date", is_readable_date=not is_unread.any())
    if parsed and _share(text, "^=") > 0.8:
        why = "its formulas have no stored results: open it in a spreadsheet and save it"
        return SurveyedColumn(name, "other", why)
    if {"train"} < set(text.str.to_lowercase().unique()) <= set(SIDES):
        return SurveyedColumn(name, "partition", "it labels the partitions")

    column = SurveyedColumn(name, "category", distinct=distinct, repeats=distinct < len(text))
    is_whole = _share(text, r"^[+-]?[0-9]+$") == 1 and not dtype.is_float()
    is_numeric = dtype.is_numeric() or (parsed and _share(text, _NUMBER_AND_UNIT) >= 0.8)
    has_few_values = distinct <= MOST_LEVELS and (distinct <= len(text) / 2 or distinct <= 5)
    may_be_id = not (is_target and is_numeric)
    if may_be_id and is_numeric and is_whole and _counts_rows(name, text):
        return replace(column, kind="id", why="it numbers the rows", key_worthy=bool(_ID_NAME.search(name)))
    has_leading_zeros = is_whole and _share(text, r"^0[0-9]") > 0
    is_named_as_id = _ID_NAME.search(name) and (is_whole or not is_numeric)
    if may_be_id and (has_leading_zeros or is_named_as_id):
        if has_few_values and distinct <= len(text) / 10:
            return column
        return replace(column, kind="id", why="it is an id", key_worthy=distinct >= min(20, len(cells)))
    if is_numeric:
        typed_units = _typed_units(text) if parsed else []
        units = set(typed_units)
        # Labels such as 1st and 2nd, or 4WD and 2WD, are levels and not measurements.
        are_labels = units and has_few_values and (len(units) > 1 or distinct <= 3 < len(text) / 2)
        if not are_labels:
            # A letter in only a few cells is no unit. It is a slip, or a multiplier as in 45k.
            has_unit = len(units) == 1 and len(typed_units) >= 0.9 * len(text)
            return replace(column, kind="number", unit=units.pop() if has_unit else None)
    return _classify_text(column, text, len(cells), has_few_values)


def _typed_units(text: pl.Series) -> list[str]:
    """The unit of each cell that has one before or after its number."""
    parts = text.str.extract_groups(_NUMBER_AND_UNIT).struct.unnest().fill_null("")
    return [unit for unit in parts["before"] + parts["after"] if unit]


def _classify_text(
    column: SurveyedColumn, text: pl.Series, rows: int, has_few_values: bool
) -> SurveyedColumn:
    """Tell a category from free text and from an id."""
    mean_words = text.str.count_matches(r"\S+").mean()
    if _TEXT_NAME.search(column.name) or not isinstance(mean_words, float) or mean_words > 6:
        return replace(column, kind="other", why="it is free text")
    if has_few_values:
        return column
    distinct = column.distinct
    if mean_words == 1 and distinct == rows:
        return replace(column, kind="id", why="it is different in every row, like an id", key_worthy=True)
    if mean_words == 1 and distinct >= rows / 5 and _share(text, "[0-9]") > 0.9:
        return replace(column, kind="id", why="it has a few rows for each value, like an id", key_worthy=True)
    return replace(column, kind="other", why=f"it is free text or an id, with {distinct:,} different values")


def _share(text: pl.Series, pattern: str) -> float:
    return int(text.str.contains(pattern).sum()) / max(len(text), 1)


def _counts_rows(name: str, text: pl.Series) -> bool:
    numbers = text.cast(pl.Int64, strict=False)
    counts_up = len(text) >= 3 and numbers[0] in (0, 1) and bool((numbers.diff().drop_nulls() == 1).all())
    return bool(_ROW_NAME.match(name)) or counts_up
