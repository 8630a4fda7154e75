"""Compare a batch with the training rows, from the artifact alone. docs/drift.md gives the method."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from scalebook.config import Drift
from scalebook.design.levels import MISSING, UNSEEN
from scalebook.monitor.baseline import Baseline, LevelBaseline, NumberBaseline
from scalebook.monitor.measures import Measures
from scalebook.numerics.arrays import Floats, Integers
from scalebook.phrases import listed

_TESTS_PER_COLUMN = 4
_TESTED_LEVELS = 20


@dataclass(frozen=True)
class ColumnDrift:
    column: str
    kind: str  # numeric, categorical or dropped
    mean_shift: float | None = None
    spread_ratio: float | None = None
    out_of_range: float | None = None
    missing: float | None = None
    missing_change: float | None = None
    unseen: float | None = None
    psi: float | None = None
    prediction_shift: float | None = None
    severe: tuple[str, ...] = ()  # the reasons


@dataclass(frozen=True)
class DriftReport:
    rows: int
    columns: tuple[ColumnDrift, ...]
    broken: tuple[str, ...] = ()  # what the gate's first tier found
    row_counts: tuple[str, ...] = ()  # of partitions that are far smaller or larger than usual

    @property
    def severe(self) -> bool:
        return bool(self.broken or self.row_counts) or any(column.severe for column in self.columns)

    def as_json(self) -> dict[str, Any]:
        return {
            "rows": self.rows,
            "severe": self.severe,
            "broken": list(self.broken),
            "row_counts": list(self.row_counts),
            "columns": [vars(column) | {"severe": list(column.severe)} for column in self.columns],
        }

    def reasons(self) -> str:
        drifted = [
            f"{column.column} ({'; '.join(column.severe)})" for column in self.columns if column.severe
        ]
        return listed(self.broken or [*self.row_counts, *drifted], 5)


class Comparison:
    """Of batches with one artifact's training rows."""

    def __init__(self, baseline: Baseline, numeric: Sequence[NumberBaseline]) -> None:
        self._baseline, self._numeric = baseline, numeric
        self._means, self._scales = (
            np.array([(training.mean, training.scale) for training in numeric]).reshape(-1, 2).T
        )
        self._missing = np.array([training.missing / baseline.rows for training in numeric])
        self._shares = np.zeros(
            (len(numeric), max((len(training.counts) for training in numeric), default=1))
        )
        for row, training in zip(self._shares, numeric, strict=True):
            row[: len(training.counts)] = np.array(training.counts) / max(sum(training.counts), 1)

    def report(self, measures: Measures, limits: Drift, brief: bool = False) -> DriftReport:
        """A brief report leaves out the numeric columns that are within every threshold."""
        tests = _DriftTests(self._baseline, measures, limits)
        shown = self._past_a_threshold(measures, limits) if brief else range(len(self._numeric))
        numeric = [tests.numeric(self._numeric[index], index) for index in shown]
        categorical = map(tests.categorical, self._baseline.categories, measures.levels)
        return DriftReport(measures.rows, (*numeric, *categorical, *tests.dropped()))

    def _past_a_threshold(self, measures: Measures, limits: Drift) -> list[int]:
        seen = np.maximum(measures.moments.count, 1)
        above = measures.above
        bins = -np.diff(np.column_stack([seen, above[:, 2:], np.zeros(len(seen))]), axis=1)
        batch_shares = np.maximum(bins / seen[:, None], 1e-4)
        training_shares = np.maximum(self._shares, 1e-4)
        past = ((batch_shares - training_shares) * np.log(batch_shares / training_shares)).sum(
            axis=1
        ) >= 0.99 * limits.psi
        past |= np.abs(measures.moments.origin - self._means) >= 0.99 * limits.mean_shift * self._scales
        past |= seen - above[:, 0] + above[:, 1] >= 0.99 * limits.out_of_range * seen
        past |= np.abs(1 - measures.moments.count / measures.rows - self._missing) >= 0.99 * limits.missing
        return np.flatnonzero(past).tolist()


def _evidence(batch: Floats, training: Floats) -> float:
    """The log likelihood ratio (half of G) against two rows of counts having the same shares."""
    table = np.array([batch, training], np.float64)
    expected = table.sum(axis=0) * table.sum(axis=1, keepdims=True) / table.sum()
    return float((table[table > 0] * np.log(table[table > 0] / expected[table > 0])).sum())


def _psi(batch: Floats, training: Floats) -> float:
    batch_shares, training_shares = (np.maximum(counts / counts.sum(), 1e-4) for counts in (batch, training))
    return float(((batch_shares - training_shares) * np.log(batch_shares / training_shares)).sum())


class _DriftTests:
    def __init__(self, baseline: Baseline, measures: Measures, limits: Drift) -> None:
        self._baseline = baseline
        self._measures = measures
        self._limits = limits
        self._trained = baseline.rows
        columns = len(baseline.numbers) + len(baseline.categories) + len(baseline.dropped)
        # Each test may raise a false alarm with probability exp(-surprise), and together at the stated rate.
        self._surprise = math.log(_TESTS_PER_COLUMN * columns / limits.false_alarms)

    def _share_differs(self, count: float, rows: float, training_count: float, training_rows: float) -> bool:
        return (
            _evidence(
                np.array([count, rows - count]), np.array([training_count, training_rows - training_count])
            )
            > self._surprise
        )

    def _missing(self, column: str, kind: str, missing: int, training_missing: float) -> ColumnDrift:
        rows = self._measures.rows
        change = missing / rows - training_missing / self._trained
        large = abs(change) >= self._limits.missing or missing == rows
        severe = large and (
            self._share_differs(missing, rows, training_missing, self._trained)
            or (missing == rows and not training_missing)
        )
        reasons = (f"{missing / rows:.0%} missing",) if severe else ()
        return ColumnDrift(column, kind, missing=missing / rows, missing_change=change, severe=reasons)

    def _rare(
        self, count: float, rows: float, training_count: float, training_rows: float, limit: float
    ) -> bool:
        """Is something that training did not see, and would see `usual` times if repeated, now common?"""
        training_rows += 1
        return count / rows >= max(limit, training_count / training_rows) and self._share_differs(
            count, rows, training_count, training_rows
        )

    def _reshaped(self, psi: float, batch: Floats, training: Floats) -> tuple[str, ...]:
        # The chi-squared tail bound of Laurent and Massart (2000), halved as the evidence is.
        freedom = len(batch) - 1
        bound = freedom / 2 + math.sqrt(freedom * self._surprise) + self._surprise
        return (f"PSI {psi:.2f}",) if psi >= self._limits.psi and _evidence(batch, training) > bound else ()

    def numeric(self, training: NumberBaseline, index: int) -> ColumnDrift:
        moments, rows = self._measures.moments, self._measures.rows
        seen = int(moments.count[index])
        drift = self._missing(training.column, "numeric", rows - seen, training.missing)
        if training.slope is not None:
            batch_excess = (moments.origin[index] - training.fill) * seen / rows
            training_excess = (training.mean - training.fill) * training.rows / self._trained
            drift = replace(
                drift, prediction_shift=float(training.slope * (batch_excess - training_excess)) + 0.0
            )
        return self._observed(drift, training, index) if seen else drift

    def _observed(self, drift: ColumnDrift, training: NumberBaseline, index: int) -> ColumnDrift:
        moments, above, limits = self._measures.moments, self._measures.above[index], self._limits
        seen = float(moments.count[index])
        mean_change = float(moments.origin[index] - training.mean)
        shift = mean_change / training.scale
        outside = float(seen - above[0] + above[1])
        bins = -np.diff([seen, *above[2 : 2 + len(training.edges)], 0])
        psi = _psi(bins, np.array(training.counts)) if sum(training.counts) else None
        # Bernstein's inequality: it allows for a long tail on the side of the shift.
        tail = training.maximum - training.mean if mean_change > 0 else training.mean - training.minimum
        margin = self._surprise * (1 / seen + 1 / training.rows)
        by_chance = training.deviation * math.sqrt(2 * margin) + 2 / 3 * tail * self._surprise / seen
        reasons = list(drift.severe)
        if abs(shift) >= limits.mean_shift and abs(mean_change) > by_chance:
            reasons.append(f"mean {shift:+.3g} scales")
        if self._rare(outside, seen, 2, training.rows, limits.out_of_range):
            reasons.append(f"{outside / seen:.0%} out of range")
        if psi is not None:
            reasons += self._reshaped(psi, bins, np.array(training.counts))
        comparable = seen > 1 and training.deviation > 0
        spread = math.sqrt(moments.sum_of_squares[index] / seen) / training.deviation if comparable else None
        return replace(
            drift,
            mean_shift=shift,
            spread_ratio=spread,
            out_of_range=outside / seen,
            psi=psi,
            severe=tuple(reasons),
        )

    def categorical(self, training: LevelBaseline, counts: Integers) -> ColumnDrift:
        training_counts = training.counts
        batch_counts = counts[:UNSEEN].astype(np.float64)
        takes_missing = np.arange(len(training_counts)) == training.missing_level
        rows, unseen = self._measures.rows, float(counts[UNSEEN])
        drift = self._missing(training.column, "categorical", int(counts[MISSING]), training.missing)
        if training.effects is not None:
            moved = (batch_counts + takes_missing * counts[MISSING]) / rows - training_counts / self._trained
            drift = replace(drift, prediction_shift=float(training.effects @ moved) + 0.0)
        training_counts = training_counts - takes_missing * training.missing
        is_level = ~takes_missing | (training_counts > 0)
        batch_counts, training_counts = batch_counts[is_level], training_counts[is_level]
        seen = float(batch_counts.sum()) + unseen
        if not seen:
            return drift
        # Good and Turing: new levels turn up about as often as training saw a level just once.
        has_new_levels = self._rare(
            unseen, seen, (training_counts == 1).sum() + 1, training_counts.sum(), self._limits.unseen
        )
        psi = _psi(np.append(batch_counts, unseen), np.append(training_counts, 0))
        order = np.argsort(-training_counts, kind="stable")
        common, rest = order[:_TESTED_LEVELS], order[_TESTED_LEVELS:]
        pooled = (
            np.append(batch_counts[common], batch_counts[rest].sum() + unseen),
            np.append(training_counts[common], training_counts[rest].sum()),
        )
        reasons = (f"{unseen / seen:.0%} unseen levels",) if has_new_levels else ()
        return replace(
            drift, unseen=unseen / seen, psi=psi, severe=drift.severe + reasons + self._reshaped(psi, *pooled)
        )

    def dropped(self) -> Iterator[ColumnDrift]:
        for (column, _), (rows, varied) in zip(
            self._baseline.dropped, self._measures.varied.tolist(), strict=True
        ):
            if rows:
                severe = self._rare(varied, rows, 1, self._trained, self._limits.out_of_range)
                reasons = (f"was constant, now differs in {varied / rows:.0%} of rows",) if severe else ()
                yield ColumnDrift(column, "dropped", out_of_range=varied / rows, severe=reasons)
