"""How the predictions for a portfolio move from one artifact to another."""

from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl

from scalebook.apply.driver import Writers
from scalebook.apply.encoder import Encoder
from scalebook.apply.operations import PREDICTION, Columns, Predict
from scalebook.artifact.artifact import Artifact
from scalebook.artifact.relativities import levels_in_order
from scalebook.backends.frames import Collector
from scalebook.design.cells import Cells
from scalebook.design.design import Design
from scalebook.design.evaluate import Values
from scalebook.errors import ConfigError
from scalebook.files.spool import Spool
from scalebook.numerics.arrays import Floats
from scalebook.options import JobInput
from scalebook.running.job import Job
from scalebook.running.pairing import side_by_side
from scalebook.running.request import look_at, source_of
from scalebook.scoring.changes import Changes
from scalebook.sources.source import Source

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
    if unlikeness := _unlikeness(old.design, new.design, bool(old.manifest.tariff and new.manifest.tariff)):
        if not job.options.get("accept"):
            raise ConfigError(
                f"the predictions cannot be compared: {unlikeness}",
                "Leave out --data, or compare two models of one target. If they are alike, pass --accept.",
            )
        job.warn(f"the predictions may not be comparable: {unlikeness}")
    changes = Changes(new.design)
    source = source_of(job, given, Predict(new.preparation))
    with Spool[Floats](_MEMORY) as earlier, Spool[Floats](_MEMORY) as later:
        _price(job, source, old, lambda rows: earlier.append(rows[PREDICTION].to_numpy()))
        _price(job, source, new, lambda rows: later.append(rows.to_numpy()))
        for before, rows in side_by_side(earlier, later, source.label):
            changes.add(before, rows[:, 0], list(rows[:, 1:].T.astype(np.int64)))
    return changes.summary(
        {factor.name: levels_in_order(factor, new.manifest) for factor in new.design.factors}
    )


def _unlikeness(old: Design, new: Design, are_tariffs: bool) -> str | None:
    """Why two models do not predict the same quantity, if they do not."""
    has_targets = old.response is not None and new.response is not None
    for amount, rate, names in ((old, new, "AB"), (new, old, "BA")):
        exposure, weight = amount.model.exposure, rate.response and rate.response.weight
        if exposure and not rate.model.extra_column and (weight == exposure or not has_targets):
            return f"{names[0]} predicts an amount for each row's {exposure}, and {names[1]} a rate"
    before, after = (side.response.outcome if side.response else "no named target" for side in (old, new))
    return None if are_tariffs or before == after else f"A predicts {before}, and B predicts {after}"
