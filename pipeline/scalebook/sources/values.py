"""A batch's columns as numbers and times. Fitting and applying share these rules."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from scalebook import limits
from scalebook.numerics.arrays import Floats, Mask, cached_blocks, copied, new_matrix
from scalebook.sources.batch import Batch, NumberBlock
from scalebook.sources.dates import read_times
from scalebook.sources.names import folded
from scalebook.sources.spelling import Misreading


class Numbers(NamedTuple):
    matrix: Floats  # a row for each name, with NaN where a value is missing or at fault
    gaps: Mask  # which rows have NaN
    extremes: Floats  # each row's lowest value, and then its highest. Without any, they are infinite.


def numbers(batch: Batch, names: Sequence[str], out: Floats | None = None) -> Numbers:
    """The matrix is `out`, if that is given. Otherwise it may be a frame's own memory."""
    ready = _ready(batch)
    is_as_it_is = out is None and ready is not None and ready.names == names
    matrix = (
        ready.matrix if ready and is_as_it_is else new_matrix(len(names), len(batch)) if out is None else out
    )
    extremes, gaps = np.empty((2, len(names))), np.zeros(len(names), bool)
    for block in cached_blocks(matrix):
        for name, values in () if is_as_it_is else zip(names[block], matrix[block], strict=True):
            if ready and name in ready.places:
                values[:] = ready.matrix[ready.places[name]]
            elif len(batch):
                _read(batch, name, values)
        extremes[:, block] = (
            matrix[block].min(axis=1, initial=np.inf),
            matrix[block].max(axis=1, initial=-np.inf),
        )
    # One comparison clears most columns: it fails for NaN, infinity and large values alike.
    if (np.maximum(-extremes[0], extremes[1]) < limits.EXACT_INTEGERS).all():
        return Numbers(matrix, gaps, extremes)
    gaps = np.isnan(extremes[0])
    for index in np.flatnonzero(gaps).tolist():
        extremes[:, index] = _extremes(matrix[index])
    large = np.flatnonzero(np.maximum(-extremes[0], extremes[1]) >= limits.EXACT_INTEGERS)
    matrix = copied(matrix) if is_as_it_is and len(large) else matrix
    for index in large.tolist():
        if names[index] not in batch.derived:
            _check_large(batch, names[index], matrix[index])
        gaps[index], extremes[:, index] = np.isnan(matrix[index]).any(), _extremes(matrix[index])
    return Numbers(matrix, gaps, extremes)


def _extremes(values: Floats) -> tuple[float, float]:
    return np.fmin.reduce(values, initial=np.inf), np.fmax.reduce(values, initial=-np.inf)


def _ready(batch: Batch) -> NumberBlock | None:
    """The batch's columns that need no reading."""
    block = batch.later
    return block if isinstance(block, NumberBlock) and batch.picked is None else None


def is_ready(batch: Batch, names: Sequence[str]) -> bool:
    """Would `numbers` give these without a copy?"""
    ready = _ready(batch)
    return ready is not None and ready.names == names


def _read(batch: Batch, name: str, values: Floats) -> None:
    if name in batch.derived:
        values[:] = batch.derived[name](batch)
        return
    series = batch.stored(name)
    # Picking rows is far quicker among numbers than among texts.
    if series.dtype == pl.String and (plain := batch.spelling.plain_numbers(series)) is not None:
        series = plain
    if series.dtype == pl.String:
        parsed, misreadings = batch.spelling.numbers(batch.column(name), name)
        _flag(batch, name, misreadings)
        values[:] = parsed.to_numpy()
    elif batch.picked is None:
        values[:] = _floats(series)
    else:
        np.take(_floats(series), batch.picked, out=values, mode="clip")  # "raise" would copy twice.
    if markers := [*batch.spelling.marker_numbers, *batch.spelling.reading.missing_in.get(name, ())]:
        # A Float32 column holds -999.9 to its own precision.
        stored = pl.Series(markers).cast(series.dtype if series.dtype.is_float() else pl.Float64)
        values[np.isin(values, stored.to_numpy())] = np.nan
    if batch.spelling.float32_readings and series.dtype == pl.Float32:
        for widened, edge in batch.spelling.float32_readings.get(name, {}).items():
            values[values == widened] = edge


def number(batch: Batch, name: str) -> Floats:
    return numbers(batch, [name], np.empty((1, len(batch)))).matrix.reshape(-1)


def _floats(series: pl.Series) -> Floats:
    if series.dtype == pl.Float64:
        return series.to_numpy()
    # By way of text, a decimal is rounded once and gives the bits that its CSV form gives.
    return (series.cast(pl.String) if series.dtype.is_decimal() else series).cast(pl.Float64).to_numpy()


def _flag(batch: Batch, name: str, misreadings: list[Misreading]) -> None:
    for misreading in misreadings:
        batch.flag(name, misreading.cells, misreading.problem, misreading.remedy)


def _check_large(batch: Batch, name: str, values: Floats) -> None:
    size = np.abs(values)
    if not (large := size >= limits.EXACT_INTEGERS).any():
        return
    batch.flag(
        name, np.isinf(values), "is infinite", "Replace it with a number, or leave it empty if missing."
    )
    beyond = size > limits.LARGEST_VALUE
    batch.flag(name, beyond, f"is past the limit of {limits.LARGEST_VALUE:g}", "Express it in a larger unit.")
    if not (series := batch.column(name)).dtype.is_float():
        whole = series.cast(pl.String).str.strip_chars().cast(pl.Int128, strict=False)
        rounded = whole != pl.Series(values).cast(pl.Int128, strict=False)
        batch.flag(
            name,
            rounded & pl.Series(large),
            "has an integer that is not exact in Float64",
            "If it is an id, it is no feature. Otherwise subtract an origin, or cast it to a float yourself.",
        )
    values[beyond] = np.nan


def weights(batch: Batch, name: str, noun: str = "weight") -> Floats:
    values = number(batch, name)
    remedy = f"Give each row its {noun}, 0 or more. A row with 0 counts for nothing."
    batch.flag(name, np.isnan(values), f"has a missing {noun}", remedy)
    batch.flag(name, values < 0, f"has a negative {noun}", remedy)
    return values


def flag_errors(batch: Batch, name: str, where: Mask | pl.Series) -> None:
    remedy = "Correct it or calculate the workbook. If it means missing, declare it in data.missing_values."
    batch.flag(name, where, "has a spreadsheet's error or formula", remedy)


def times(batch: Batch, name: str, in_utc: bool) -> Floats:
    """Microseconds since 1970, on the column's own wall clock or else in UTC. NaN where missing."""
    cells = batch.column(name)
    zoned = bool(getattr(cells.dtype, "time_zone", None))
    naive = np.full(len(cells), not zoned)
    if cells.dtype.is_temporal():
        moments = (cells.dt.replace_time_zone(None) if zoned and not in_utc else cells).dt.epoch("us")
        moments += (
            0
            if in_utc
            else sum(
                offset for header, offset in batch.table.offsets.items() if folded(header) == folded(name)
            )
        )
    else:
        day_first = partial(batch.is_day_first, name)
        read, misreadings = read_times(cells.cast(pl.String), batch.spelling.reading.date_format, day_first)
        _flag(batch, name, misreadings)
        naive = read["offset"].is_null().to_numpy()
        moments = read["wall"] - read["offset"] if in_utc else read["wall"]
    if in_utc:
        remedy = "Write the time that it is compared with without an offset, or give the column a time zone."
        batch.flag(
            name,
            naive & cells.is_not_null().to_numpy(),
            "has no time zone, but is compared with a time that has",
            remedy,
        )
    return moments.cast(pl.Float64).to_numpy()
