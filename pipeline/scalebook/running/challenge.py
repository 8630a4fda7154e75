"""Score a challenger and the incumbent on the same rows, and compare them row by row."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import polars as pl

from scalebook.apply.driver import Writers
from scalebook.apply.encoder import Encoder
from scalebook.apply.operations import BatchResult, Evaluate
from scalebook.artifact.artifact import Artifact
from scalebook.backends.frames import Collector
from scalebook.design.families import linked
from scalebook.errors import ConfigError, DataError
from scalebook.files.spool import Spool
from scalebook.numerics.arrays import Floats
from scalebook.numerics.moments import Moments
from scalebook.options import JobInput
from scalebook.results import Json
from scalebook.running.delivery import Delivery
from scalebook.running.job import Job
from scalebook.running.pairing import side_by_side
from scalebook.running.request import intent_of, recipe_of, source_of, warn_of_training_rows
from scalebook.sinks.sink import Sink
from scalebook.sources.batch import Batch
from scalebook.sources.source import Source

_COLUMNS = ("target", "weight", "exposure", "prediction")
_MEMORY = 2**25  # bytes of rows that are kept in memory, before the rest go to a temporary file
_STANDARD_ERRORS = 2


class _Outcomes(Evaluate):
    """Gives every row, so that two artifacts' rows can be paired."""

    def __call__(self, batch: Batch) -> BatchResult:
        cells, values, outcomes = self._admitted(batch)
        extra, ones = self._extra(cells), np.ones(len(batch))
        scored = self._scored(batch, values, extra, BatchResult({}, outcomes), ranks=False)
        target, weights = self._outcome(batch)
        exposure = extra if extra is not None and self.design.model.exposure else ones
        columns = (
            target,
            ones if weights is None else weights,
            exposure,
            self._predicted(batch, values, extra),
        )
        return replace(scored, columns=dict(zip(_COLUMNS, map(pl.Series, columns), strict=True)))


def challenge(job: Job, given: JobInput, challenger: Artifact, incumbent: Artifact | None) -> Json:
    """The evidence. Both are scored by the incumbent's deviance and weights, so that the figures compare."""
    operation = _Outcomes(challenger.preparation, measure=True)
    source = source_of(job, given, operation)
    judge = incumbent or challenger
    if incumbent:
        _check_comparable(incumbent, challenger)
    sums = _Sums(judge)
    with Spool[Floats](_MEMORY) as new, Spool[Floats](_MEMORY) as old:
        _read(job, source, challenger, new.append, is_judged=True)
        if incumbent:
            _read(job, source, incumbent, old.append, is_judged=False)
        for old_rows, new_rows in side_by_side(old if incumbent else new, new, source.label):
            sums.add(old_rows, new_rows)
    trained_on = [label for side in {challenger, judge} for label in warn_of_training_rows(job, source, side)]
    facts = {"incumbent": incumbent and incumbent.id, "has_training_rows": bool(trained_on)}
    return facts | sums.evidence(source.label)


def _check_comparable(incumbent: Artifact, challenger: Artifact) -> None:
    old, new = (side.design.response for side in (incumbent, challenger))
    if not (incumbent.manifest.model and old and new and old.outcome == new.outcome):
        raise ConfigError(
            f"the incumbent {incumbent.id[:12]} does not predict the same target, so --check cannot compare",
            "Promote it without --check, or under another alias.",
        )


def _read(
    job: Job, source: Source, artifact: Artifact, take: Callable[[Floats], object], is_judged: bool
) -> None:
    """The incumbent's gate has no say. A change in the data that stops it may be why it is replaced."""
    operation = _Outcomes(artifact.preparation, measure=True)
    recipe = recipe_of(job, artifact, operation)
    recipe = recipe if is_judged else replace(recipe, policy=None)
    encoder = Encoder("frame", dict.fromkeys(_COLUMNS, pl.Float64()))
    sink = Sink(Writers({"": Collector(encoder, lambda rows: take(rows.to_numpy()))}))
    sink.needs_versions = True
    Delivery(job, source, sink, recipe, intent_of(job, artifact, recipe.reading)).settle_all()


class _Sums:
    def __init__(self, judge: Artifact) -> None:
        self._model, self._family = judge.model, judge.design.model.family
        self._weight = 0.0
        self._totals = np.zeros(4)  # the incumbent's and the challenger's deviances, then their predictions
        self._differences: Moments | None = None

    def add(self, old: Floats, new: Floats) -> None:
        target, weight, exposure, _ = old.T
        counts = ~np.isnan(target) & (weight > 0) & (exposure > 0)
        target, weight, exposure = target[counts], weight[counts], exposure[counts]
        predictions = np.array([old[counts, -1], new[counts, -1]])
        if self._model.weighs_by_exposure:  # Its deviance is that of the rate.
            target, predictions, weight = target / exposure, predictions / exposure, weight * exposure
        with np.errstate(all="ignore"):
            deviances = weight * self._family.deviance(target, linked(predictions, self._family.link))
            # A prediction that the family cannot have, such as a negative count, is infinitely bad.
            deviances[np.isnan(deviances)] = np.inf
            self._totals += [*deviances.sum(axis=1), *(predictions @ weight)]
            differences = np.nan_to_num(deviances[1:] - deviances[:1], posinf=0, neginf=0)
            moments = Moments.of(differences, None, np.zeros(1, bool))
            self._differences = self._differences.merge(moments) if self._differences else moments
        self._weight += float(weight.sum())

    def evidence(self, label: str) -> Json:
        """Deviances are means by weight. A figure that is not finite is None."""
        rows = int(self._differences.count[0]) if self._differences else 0
        if self._differences is None or rows < 2:
            raise DataError(f"{label} has too few rows to compare by", "Give rows with known outcomes.")
        old, new, old_mean, new_mean = (self._totals / self._weight).tolist()
        standard_error = math.sqrt(rows * self._differences.sum_of_squares[0] / (rows - 1)) / self._weight
        allowed = _STANDARD_ERRORS * standard_error if math.isfinite(standard_error) else 0
        figures = {
            "incumbent_deviance": old,
            "challenger_deviance": new,
            "difference": new - old,
            "standard_error": standard_error,
            "incumbent_mean": old_mean,
            "challenger_mean": new_mean,
        }
        finite = {key: value if math.isfinite(value) else None for key, value in figures.items()}
        # The same model, fitted again, may differ by rounding in every row.
        is_worse = not math.isfinite(new) or new - old > allowed + 1e-12 * old
        return {"rows": rows, "family": self._model.family, **finite, "is_worse": is_worse}
