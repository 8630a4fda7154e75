"""A time boundary without an offset is read on the column's own clock. A column of several has none."""

import math
from datetime import UTC, date, datetime, time
from functools import partial

import numpy as np
import polars as pl

from scalebook.config import Split
from scalebook.numerics.arrays import Floats
from scalebook.parallel.threads import Execution
from scalebook.sources import values
from scalebook.sources.batch import Batch
from scalebook.sources.input import Input, Piece, joined
from scalebook.sources.passes import over_batches
from scalebook.sources.table import Selection
from scalebook.sources.tasks import Inputs
from scalebook.split.labels import Splitter

_SUMMER_TIME = 3_600e6  # microseconds


def has_wall_clock_boundary(rule: Split) -> bool:
    start = rule.validation_from
    return rule.method == "time" and isinstance(start, date) and not getattr(start, "tzinfo", None)


def may_have_offsets(rule: Split, opened: Input) -> bool:
    """From a look at the first rows of one file. It spares most sources a pass."""
    column = str(rule.column)
    if opened.schema[column].is_temporal():
        return bool(getattr(opened.schema[column], "time_zone", None))
    chunk = next(iter(opened.chunks(Selection([column], 2**8))), None)
    return chunk is not None and not np.isnan(_instants(joined([Piece(opened, chunk, 0)]), column)).all()


def on_one_clock(rule: Split, source: Inputs, execution: Execution) -> Split:
    """The rule with its boundaries in UTC, if the times are in several zones or would be out of order."""
    column = str(rule.column)
    dtypes = {opened.schema[column] for opened in source.inputs}
    if len(dtypes) == 1 and pl.String() not in dtypes:
        return rule
    lows, highs = np.full(4, math.inf), np.full(4, -math.inf)
    with over_batches(partial(_extremes, rule), source, [column], execution) as by_batch:
        for low, high in by_batch:
            lows, highs = np.fmin(lows, low), np.fmax(highs, high)
    is_in_order = (np.maximum.accumulate(highs[:2]) < lows[1:3]).all()
    if is_in_order and highs[3] - lows[3] <= _SUMMER_TIME:
        return rule
    starts = {key: getattr(rule, key) for key in ("validation_from", "production_from")}
    return rule.model_copy(update={key: _in_utc(start) for key, start in starts.items() if start is not None})


def _in_utc(start: date) -> datetime:
    return (start if isinstance(start, datetime) else datetime.combine(start, time())).replace(tzinfo=UTC)


def _instants(batch: Batch, column: str) -> Floats:
    """NaN where a time has no zone."""
    look = batch.without_faults()
    instants = values.times(look, column, in_utc=True).copy()
    for fault in look.faults:
        instants[fault.rows] = np.nan
    return instants


def _extremes(rule: Split, batch: Batch) -> tuple[list[float], list[float]]:
    """The lowest and the highest of each side's instants, and then of the offsets."""
    labels, instants = Splitter(rule).label(batch), _instants(batch, str(rule.column))
    assert labels.time is not None
    groups = [*(instants[labels.side == side] for side in range(3)), labels.time - instants]
    lows = [float(np.fmin.reduce(group, initial=math.inf)) for group in groups]
    return lows, [float(np.fmax.reduce(group, initial=-math.inf)) for group in groups]
