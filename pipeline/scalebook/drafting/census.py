"""Count, over a whole file, what a config for it will have to allow."""

from collections import Counter
from dataclasses import replace

import numpy as np
import polars as pl

from scalebook.config import SIDES, Split
from scalebook.design.levels import read_levels
from scalebook.drafting.survey import MARKER, MOST_LEVELS, SurveyedColumn
from scalebook.numerics.arrays import Floats, Mask
from scalebook.numerics.sample import Sample
from scalebook.sources import values
from scalebook.sources.batch import Batch
from scalebook.sources.spelling import USUAL_MARKERS
from scalebook.sources.tasks import Inputs, batches, task_rows
from scalebook.split.labels import TRAIN, Splitter, columns_used

_SENTINELS = np.array([-99, -200, -999, -9999, -99999, -99.9, -999.9, 999, 9999, 99999, 999999])
_MICROSECONDS_PER_DAY = 86_400e6


def rows_by_day(source: Inputs, name: str) -> Counter[int]:
    """The rows on each day, with days counted from 1970. The result is empty if any row has no date."""
    days = Counter[int]()
    for task in source.tasks([name], task_rows(1)):
        for batch in batches(task):
            times = values.times(batch, name, in_utc=False)
            if np.isnan(times).any():
                return Counter()
            row_days = (times // _MICROSECONDS_PER_DAY).astype(np.int64)
            distinct_days, rows = np.unique(row_days, return_counts=True)
            days.update(dict(zip(distinct_days.tolist(), rows.tolist(), strict=True)))
    return days


def count(
    source: Inputs, columns: list[SurveyedColumn], rule: Split, target: SurveyedColumn | None
) -> list[int]:
    """Fill in the columns' counts under this split. Gives the rows in each partition."""
    rows = np.zeros(len(SIDES), np.int64)
    names = [*(column.name for column in columns), *(name for name, _ in columns_used(rule))]
    size = min(max(2**22 // max(len(columns), 1), 256), 2**15)
    sample = Sample.of(np.empty((len(columns), 0)), np.empty(0, np.int64), size)
    for task in source.tasks(list(dict.fromkeys(names)), task_rows(len(names)), keep_text=True):
        for batch in batches(task):
            labels = Splitter(rule).label(batch).side
            batch.raise_faults()
            rows += np.bincount(labels, minlength=len(SIDES))
            training = labels == TRAIN
            used = training & _has_value(batch.without_faults(), target) if target else training
            used_values = np.empty((len(columns), int(used.sum())))
            for column, row in zip(columns, used_values, strict=True):
                count_column = _count_numbers if column.kind == "number" else _count_levels
                row[:] = count_column(batch.without_faults(), column, used, training)[used]
            sample = sample.merge(Sample.of(used_values, batch.row_numbers()[used], size, sample.bound))
    for column, row in zip(columns, sample.values, strict=True):
        column.sample = row
    return rows.tolist()


def _has_value(batch: Batch, column: SurveyedColumn) -> Mask:
    if column.kind == "number":
        return ~np.isnan(values.number(batch, column.name))
    return ~read_levels(batch, column.name).where(None)


def _count_levels(batch: Batch, column: SurveyedColumn, used: Mask, training: Mask) -> Floats:
    """Gives each row's position among `column.levels`."""
    if len(column.levels) > MOST_LEVELS:
        return np.zeros(len(batch))
    coded = read_levels(batch, column.name)
    column.levels.update(dict(zip(coded.levels, np.bincount(coded.codes).tolist(), strict=True)))
    column.training_levels.update(coded.levels[code] for code in np.unique(coded.codes[used]))
    column.missing += int(coded.where(None).sum())
    column.missing_in_training += int((coded.where(None) & training).sum())
    position = {level: index for index, level in enumerate(column.levels)}
    return np.array([position[level] for level in coded.levels], np.float64)[coded.codes]


def _widened(bounds: tuple[float, float], numbers: Floats) -> tuple[float, float]:
    low, high = bounds
    return float(np.fmin.reduce(numbers, initial=low)), float(np.fmax.reduce(numbers, initial=high))


def _count_numbers(batch: Batch, column: SurveyedColumn, used: Mask, training: Mask) -> Floats:
    numbers = values.number(batch, column.name)
    cells = batch.column(column.name)
    absent = np.isnan(numbers)
    column.missing += int(absent.sum())
    column.missing_in_training += int((absent & training).sum())
    column.zeros_without_target += int((numbers[training & ~used] == 0).sum())
    column.training_range = _widened(column.training_range, numbers[used])
    suspect = np.isin(numbers, _SENTINELS)
    column.sentinels.update(numbers[suspect].tolist())
    column.ordinary_range = _widened(column.ordinary_range, numbers[~suspect])
    if cells.dtype == pl.String:
        words = cells.filter(pl.Series(absent)).drop_nulls().str.strip_chars()
        column.markers.update(
            words.filter(words.str.contains(MARKER) | words.str.to_lowercase().is_in(USUAL_MARKERS[1:]))
        )
    for fault in batch.faults:
        marked = cells.gather(fault.rows).cast(pl.String).str.strip_chars().str.contains(MARKER).to_numpy()
        if not marked.all() and not column.problem:
            column.problem = batch.describe(replace(fault, rows=fault.rows[~marked]))
            column.remedy = fault.remedy
    return numbers


def sentinels(columns: list[SurveyedColumn]) -> list[float]:
    """Round numbers such as -999 that repeat, and that lie far outside every column that has them."""

    def is_far(column: SurveyedColumn, value: float) -> bool:
        low, high = column.ordinary_range
        reach = 2 * (high - low)
        return low < high and (value < 0 <= low or not low - reach < value < high + reach)

    counts = sum((column.sentinels for column in columns), Counter[float]())
    return [
        value
        for value, times in sorted(counts.items())
        if times > 1 and all(is_far(column, value) for column in columns if value in column.sentinels)
    ]
