"""How the predictions for a portfolio move from one artifact to another."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from scalebook.apply.driver import Writers
from scalebook.apply.encoder import Encoder
from scalebook.apply.operations import PREDICTION, Columns, Predict
from scalebook.artifact.artifact import Artifact
from scalebook.artifact.rating import levels_in_order
from scalebook.backends.frames import Collector
from scalebook.design.cells import Cells
from scalebook.design.evaluate import Values
from scalebook.design.levels import MISSING_LEVEL
from scalebook.files.spool import Spool
from scalebook.numerics.arrays import Floats
from scalebook.options import JobInput
from scalebook.running.job import Job
from scalebook.running.pairing import side_by_side
from scalebook.running.request import look_at, source_of
from scalebook.sources.source import Source

_CHANGES = (-0.5, -0.25, -0.1, -0.05, -0.02, 0.02, 0.05, 0.1, 0.25, 0.5)
_MEMORY = 2**25  # bytes of rows that are kept in memory, before the rest go to a temporary file


class _PredictWithLevels(Predict):
    def _beside(self, cells: Cells, values: Values) -> Columns:
        return {str(at): pl.Series(values.code(factor.code)) for at, factor in enumerate(self.design.factors)}


def _price(job: Job, source: Source, artifact: Artifact, take: Callable[[pl.DataFrame], object]) -> None:
    """`take` is given the predictions in order, and after them each factor's codes."""
    schema = {PREDICTION: pl.Float64(), **{str(at): pl.Int64() for at in range(len(artifact.design.factors))}}
    operation = _PredictWithLevels(artifact.preparation, job.assumes_raw, measure=True)
    writers = Writers({"": Collector(Encoder("frame", schema), take)})
    look_at(job, source, artifact, operation, writers).settle_all()


def movement(job: Job, given: JobInput, old: Artifact, new: Artifact) -> dict[str, Any]:
    """Each artifact reads the rows in its own way, so the predictions are paired afterwards."""
    factors = new.design.factors
    bins = np.zeros((3, len(_CHANGES) + 1))
    by_level = [np.zeros((3, len(factor.levels) + 1)) for factor in factors]
    source = source_of(job, given, Predict(new.preparation))
    with Spool[Floats](_MEMORY) as earlier, Spool[Floats](_MEMORY) as later:
        _price(job, source, old, lambda rows: earlier.append(rows[PREDICTION].to_numpy()))
        _price(job, source, new, lambda rows: later.append(rows.to_numpy()))
        for before, rows in side_by_side(earlier, later, source.label):
            after, levels = rows[:, 0], rows[:, 1:].T.astype(np.int64)
            with np.errstate(divide="ignore", invalid="ignore"):
                change = np.where(after == before, 0, (after - before) / np.abs(before))
            changes = np.searchsorted(_CHANGES, change, "right")
            for table, codes in zip([bins, *by_level], [changes, *levels], strict=True):
                size = table.shape[1]
                table += [np.bincount(codes % size, weights, size) for weights in (None, before, after)]
    level_totals = []
    for factor, table in zip(factors, by_level, strict=True):
        totals = dict(zip((*factor.levels, None), table.T, strict=True))
        label = new.design.label_of(factor.name)
        level_totals += [
            {"factor": label, "level": level or MISSING_LEVEL, **_totals(totals[level])}
            for level in (*levels_in_order(factor, new.manifest), None)
            if totals[level][0]
        ]
    spans = pairwise([None, *_CHANGES, None])
    histogram = [
        {"from": low, "to": high, **_totals(sums)} for (low, high), sums in zip(spans, bins.T, strict=True)
    ]
    return {**_totals(bins.sum(axis=1)), "histogram": histogram, "by_level": level_totals}


def _totals(sums: Floats) -> dict[str, Any]:
    rows, before, after = sums.tolist()
    return {
        "rows": int(rows),
        "total_a": before,
        "total_b": after,
        "change": (after - before) / abs(before) if before else None,
    }
