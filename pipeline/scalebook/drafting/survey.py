"""What each column of an unknown file is, and what a config for it will have to allow."""

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import polars as pl

from scalebook import split
from scalebook.arrays import Floats, Mask
from scalebook.config import PARTITIONS, Split
from scalebook.read import values
from scalebook.read.batch import Batch
from scalebook.read.source import Source, batches, task_rows
from scalebook.read.spelling import USUAL_MARKERS

Kind = Literal["number", "category", "id", "date", "partition", "other"]
MOST_LEVELS = 100
_MARKER = r"(?i)^(\?+|-+|\.|\*+|\\N|\u2013|\u2014|none|nil|missing|unknown|n\.a\.?|n/d|nd|<na>|\(null\))$"
_SENTINELS = np.array([-99, -200, -999, -9999, -99999, -99.9, -999.9, 999, 9999, 99999, 999999])
_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|key|uuid|guid|no|nr|number|code|zip|postcode|index|idx)[\W_]*$|^id[\W_])|[a-z]I[Dd]$"
)
_ROW_NAME = re.compile(r"(?i)^(column_1|unnamed: 0|__index_level_0__|row([\W_]?(names?|num))?|#)$")
_TEXT_NAME = re.compile(r"(?i)(^|[\W_])(comments?|notes?|remarks?|description|address|e-?mail)$")
_NUMBER_AND_UNIT = (
    r"^(?<before>\p{Sc}?) *[+\u2212-]?[.,]?[0-9][0-9.,' \u00a0\u202f]*(?:[eE][+-]?[0-9]+)?"
    r"(?<after>\p{Sc}|%|\p{L}[\p{L}²³/]{0,7}|°[CF])?$"
)


@dataclass
class Column:
    name: str
    kind: Kind
    why: str = ""  # it is not a feature
    unit: str | None = None
    distinct: int = 0  # among the first rows
    key_worthy: bool = False
    times: Floats | None = None  # of the first rows
    # The rest is counted over the whole file.
    missing: int = 0
    missing_in_training: int = 0
    markers: Counter[str] = field(default_factory=Counter)
    problem: str = ""
    remedy: str = ""
    levels: Counter[str | None] = field(default_factory=Counter)
    training_levels: set[str | None] = field(default_factory=set)
    training_range: tuple[float, float] = (np.inf, -np.inf)
    sentinels: Counter[float] = field(default_factory=Counter)
    ordinary_range: tuple[float, float] = (np.inf, -np.inf)


def classify(batch: Batch, name: str, parsed: bool) -> Column:
    """From the first rows. `parsed` tells whether text in this column may hold numbers."""
    cells = batch.column(name)
    dtype = cells.dtype
    if not (
        dtype.is_numeric() or dtype in (pl.String, pl.Categorical, pl.Enum, pl.Boolean, pl.Date, pl.Datetime)
    ):
        return Column(name, "other", f"its type is {dtype}")
    apart = batch.apart()
    text = cells.cast(pl.String).str.strip_chars()
    text = text.filter(~text.str.to_lowercase().is_in(USUAL_MARKERS) & ~text.str.contains(_MARKER))
    distinct = text.n_unique()
    if not distinct and values.levels(apart, name).drop_nulls().n_unique() < 2:
        return Column(name, "other", "it is empty")
    if dtype.is_temporal() or (
        dtype == pl.String
        and distinct
        and _share(text, r"^\w{1,9}[-/. ]\w{1,9},?[-/. ][0-9]{1,4}([T ,]|$)") > 0.9
    ):
        times = values.times(apart, name, in_utc=False)
        if (
            dtype.is_temporal()
            or not np.isnan(times).all()
            or _share(text, r"^[0-9]+[-/.][0-9]+[-/.][0-9]+( |$)") > 0.9
        ):
            return Column(
                name,
                "date",
                "it is a date",
                distinct=distinct,
                times=None if np.isnan(times).any() else times,
            )
    if parsed and _share(text, "^=") > 0.8:
        return Column(
            name, "other", "its formulas have no stored results: open it in a spreadsheet and save it"
        )
    if {"train"} < set(text.str.to_lowercase().unique()) <= set(PARTITIONS):
        return Column(name, "partition", "it labels the partitions")
    whole = _share(text, r"^[+-]?[0-9]+$") == 1 and not dtype.is_float()
    numeric = dtype.is_numeric() or (parsed and _share(text, _NUMBER_AND_UNIT) >= 0.8)
    column = Column(name, "category", distinct=distinct)
    few = distinct <= MOST_LEVELS and (distinct <= len(text) / 2 or distinct <= 5)
    if numeric and whole and _counts_rows(name, text):
        return replace(column, kind="id", why="it numbers the rows", key_worthy=bool(_ID_NAME.search(name)))
    coded = whole and _share(text, r"^0[0-9]") > 0
    if coded or (_ID_NAME.search(name) and (whole or not numeric)):
        if few and distinct <= len(text) / 10:
            return column
        return replace(column, kind="id", why="it is an id", key_worthy=distinct >= min(20, len(cells)))
    if numeric:
        parts = text.str.extract_groups(_NUMBER_AND_UNIT).struct.unnest().fill_null("") if parsed else None
        units = set() if parts is None else set(parts["before"] + parts["after"]) - {""}
        # A letter in a few cells is a slip, or a multiplier as in 45k.
        usual = parts is not None and (parts["before"] + parts["after"] != "").sum() >= 0.9 * len(text)
        # Labels such as 1st and 2nd, or 4WD and 2WD, are levels and not measurements.
        if not units or not (few and (len(units) > 1 or distinct <= 3 < len(text) / 2)):
            return replace(column, kind="number", unit=units.pop() if len(units) == 1 and usual else None)
    words = text.str.count_matches(r"\S+").mean() if len(text) else 0
    if _TEXT_NAME.search(name) or not isinstance(words, float) or words > 6:
        return replace(column, kind="other", why="it is free text")
    if few:
        return column
    if distinct == len(cells) and words == 1:
        return replace(column, kind="id", why="it is different in every row, like an id", key_worthy=True)
    return replace(column, kind="other", why=f"it is free text or an id, with {distinct:,} different values")


def _share(text: pl.Series, pattern: str) -> float:
    return int(text.str.contains(pattern).sum()) / max(len(text), 1)


def _counts_rows(name: str, text: pl.Series) -> bool:
    numbers = text.cast(pl.Int64, strict=False)
    counts_up = len(text) >= 3 and numbers[0] in (0, 1) and bool((numbers.diff().drop_nulls() == 1).all())
    return bool(_ROW_NAME.match(name)) or counts_up


def count(source: Source, columns: list[Column], rule: Split, target: Column | None) -> list[int]:
    """Fill in the columns' counts under this split. Gives the rows in each partition."""
    rows = np.zeros(len(PARTITIONS), np.int64)
    names = list(
        dict.fromkeys([*(column.name for column in columns), *(name for name, _ in split.columns_used(rule))])
    )
    for task in source.tasks(names, task_rows(len(names)), keep_text=True):
        for batch in batches(task):
            labels = split.label(batch, rule).partition
            batch.raise_faults()
            rows += np.bincount(labels, minlength=len(PARTITIONS))
            training = labels == split.TRAIN
            if target:
                training &= ~np.isnan(values.number(batch.apart(), target.name))
            for column in columns:
                if column.kind == "number":
                    _count_numbers(batch.apart(), column, training, labels == split.TRAIN)
                elif len(column.levels) <= MOST_LEVELS:
                    text = values.levels(batch, column.name).alias("level")
                    column.levels.update(dict(text.value_counts().iter_rows()))
                    column.training_levels.update(text.filter(pl.Series(training)).unique())
                    column.missing += text.null_count()
    return [int(found) for found in rows]


def _widened(bounds: tuple[float, float], numbers: Floats) -> tuple[float, float]:
    return float(np.fmin.reduce(numbers, initial=bounds[0])), float(
        np.fmax.reduce(numbers, initial=bounds[1])
    )


def _count_numbers(batch: Batch, column: Column, used: Mask, training: Mask) -> None:
    numbers, cells = values.number(batch, column.name), batch.column(column.name)
    absent = np.isnan(numbers)
    column.missing += int(absent.sum())
    column.missing_in_training += int((absent & training).sum())
    column.training_range = _widened(column.training_range, numbers[used])
    suspect = np.isin(numbers, _SENTINELS)
    column.sentinels.update(numbers[suspect].tolist())
    column.ordinary_range = _widened(column.ordinary_range, numbers[~suspect])
    if cells.dtype == pl.String:
        words = cells.filter(pl.Series(absent)).drop_nulls().str.strip_chars()
        column.markers.update(
            words.filter(words.str.contains(_MARKER) | words.str.to_lowercase().is_in(USUAL_MARKERS[1:]))
        )
    for fault in batch.faults:
        marked = cells.gather(fault.rows).cast(pl.String).str.strip_chars().str.contains(_MARKER).to_numpy()
        if not marked.all() and not column.problem:
            column.problem, column.remedy = (
                batch.describe(replace(fault, rows=fault.rows[~marked])),
                fault.remedy,
            )


def sentinels(columns: list[Column]) -> list[float]:
    """Round numbers such as -999 that repeat, and that lie far outside every column that has them."""

    def far(column: Column, value: float) -> bool:
        low, high = column.ordinary_range
        return low < high and (
            value < 0 <= low or not low - 2 * (high - low) < value < high + 2 * (high - low)
        )

    found = sum((column.sentinels for column in columns), Counter[float]())
    return [
        value
        for value, times in sorted(found.items())
        if times > 1 and all(far(column, value) for column in columns if value in column.sentinels)
    ]
