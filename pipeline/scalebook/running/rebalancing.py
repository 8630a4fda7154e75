"""Find the factor that gives a tariff, on some rows, the total that it has without its overrides."""

import math
from collections.abc import Sequence

import numpy as np
import polars as pl

from scalebook.apply.driver import Writers
from scalebook.apply.encoder import Encoder
from scalebook.apply.intake import Preparation
from scalebook.apply.operations import Columns, Predict
from scalebook.artifact.artifact import Artifact
from scalebook.artifact.manifest import Override, SourceFile
from scalebook.backends.frames import Collector
from scalebook.design import nodes
from scalebook.design.cells import Cells
from scalebook.design.evaluate import Values, linear_predictor
from scalebook.errors import DataError
from scalebook.files.spool import Spool
from scalebook.numerics.arrays import Floats
from scalebook.running.job import Job, input_file
from scalebook.running.request import look_at, source_of
from scalebook.tariff.combining import Balance

_MEMORY = 2**25  # bytes of rows that are kept in memory, before the rest go to a temporary file


class _RateParts(Predict):
    """Gives each row's exposure, its linear predictor, and whether each override applies to it."""

    def __init__(self, preparation: Preparation, overrides: Sequence[Override]) -> None:
        super().__init__(preparation, measure=True)
        factors = {factor.name: factor for factor in self.design.factors}
        self._levels = [
            nodes.Indicator(
                factors[override.column].code, factors[override.column].levels.index(override.level)
            )
            for override in overrides
        ]
        self.schema = {str(place): pl.Float64() for place in range(2 + len(overrides))}

    def _beside(self, cells: Cells, values: Values) -> Columns:
        extra = self._extra(cells)
        exposure = (
            np.ones(values.rows) if extra is None else extra if self.design.model.exposure else np.exp(extra)
        )
        parts = [exposure, linear_predictor(self.design, values), *map(values.number, self._levels)]
        return {name: pl.Series(part) for name, part in zip(self.schema, parts, strict=True)}


def balance_on(job: Job, address: str, label: str, tariff: Artifact) -> Balance:
    """`label` is the address as the request has it."""
    from scipy.optimize import brentq

    assert tariff.manifest.tariff is not None
    overrides, equation = tariff.manifest.tariff.overrides, tariff.design.model
    shifts = np.log([override.relativity / override.fitted for override in overrides])
    operation = _RateParts(tariff.preparation, overrides)
    source = source_of(job, address, operation)
    with Spool[Floats](_MEMORY) as batches:
        collector = Collector(
            Encoder("frame", operation.schema), lambda rows: batches.append(rows.to_numpy())
        )
        look_at(job, source, tariff, operation, Writers({"": collector})).settle_all()

        def totals(level: float, has_overrides: bool = True) -> Floats:
            """Of all rows, and then of each override's."""
            sums = np.zeros(1 + len(overrides))
            for rows in batches:
                linear = rows[:, 1] + level - (0 if has_overrides else rows[:, 2:] @ shifts)
                prices = rows[:, 0] * np.clip(
                    np.exp(linear), equation.minimum or 0, equation.maximum or np.inf
                )
                sums += [prices.sum(), *(prices @ rows[:, 2:])]
            return sums

        before = totals(0.0, has_overrides=False)
        if not before[0]:
            raise DataError(f"{label} has no exposure to rebalance on", "Give the portfolio's rows.")
        level, reach = 0.0, float(np.abs(shifts).sum()) + 0.01
        if not math.isclose(totals(0.0)[0], before[0], rel_tol=1e-14):
            level = brentq(lambda level: totals(level)[0] - before[0], -reach, reach, xtol=1e-15)
        after, counts = totals(level), sum(rows[:, 2:].sum(axis=0) for rows in batches)
    effects = [
        {"rows": int(rows), "total_before": float(old), "total_after": float(new)}
        for rows, old, new in zip(np.asarray(counts), before[1:], after[1:], strict=True)
    ]
    digests = {part: part.digest() for part in source.sound_parts()}
    job.inputs = [input_file(part, sha256, "rebalance") for part, sha256 in digests.items()]
    sources = [SourceFile(role="rebalance", location=label, sha256=sha256) for sha256 in digests.values()]
    return Balance(math.exp(level), float(before[0]), effects, sources)
