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
_TESTED_LEVELS = 20  # Rarer levels are pooled in the test of a change in shares.
_LEAST_SHARE = 1e-4  # The PSI takes an empty bin to have this share, since it needs a logarithm.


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
    """Compares batches with one artifact's training rows."""

    def __init__(self, baseline: Baseline, numeric: Sequence[NumberBaseline]) -> None:
        self._baseline = baseline
        self._numeric = numeric
        self._means = np.array([training.mean for training in numeric])
        self._scales = np.array([training.scale for training in numeric])
        self._missing = np.array([training.missing_share or 0 for training in numeric])
        most_bins = max((len(training.counts) for training in numeric), default=1)
        self._shares = np.zeros((len(numeric), most_bins))
        for row, training in zip(self._shares, numeric, strict=True):
            row[: len(training.counts)] = np.array(training.counts) / max(sum(training.counts), 1)

    def report(self, measures: Measures, limits: Drift, brief: bool = False) -> DriftReport:
        """A brief report leaves out the numeric columns that are within every threshold.

        With a full report for each file, a transform of 1,000 small files takes over 50% longer.
        """
        tests = _DriftTests(self._baseline, measures, limits)
        shown = self._past_a_threshold(measures, limits) if brief else range(len(self._numeric))
        numeric = [tests.numeric(self._numeric[index], index) for index in shown]
        categorical = map(tests.categorical, self._baseline.categories, measures.levels)
        return DriftReport(measures.rows, (*numeric, *categorical, *tests.dropped()))

    def _past_a_threshold(self, measures: Measures, limits: Drift) -> list[int]:
        """The numeric columns that could be severe. The factor 0.99 keeps rounding from hiding one."""
        moments, above = measures.moments, measures.above
        seen = np.maximum(moments.count, 1)
        bins = -np.diff(np.column_stack([seen, above[:, 2:], np.zeros(len(seen))]), axis=1)
        outside = seen - above[:, 0] + above[:, 1]
        missing_change = 1 - moments.count / measures.rows - self._missing
        past = _psi_of_shares(bins / seen[:, None], self._shares) >= 0.99 * limits.psi
        past |= np.abs(moments.origin - self._means) >= 0.99 * limits.mean_shift * self._scales
        past |= outside >= 0.99 * limits.out_of_range * seen
        past |= np.abs(missing_change) >= 0.99 * limits.missing
        return np.flatnonzero(past).tolist()


def _evidence(batch: Floats, training: Floats) -> float:
    """The log likelihood ratio (half of G) against two rows of counts having the same shares."""
    table = np.array([batch, training], np.float64)
    expected = table.sum(axis=0) * table.sum(axis=1, keepdims=True) / table.sum()
    return float((table[table > 0] * np.log(table[table > 0] / expected[table > 0])).sum())


def _psi(batch: Floats, training: Floats) -> float:
    """The population stability index between two rows of counts."""
    return float(_psi_of_shares(batch / batch.sum(), training / training.sum()))


def _psi_of_shares(batch: Floats, training: Floats) -> Floats:
    batch, training = np.maximum(batch, _LEAST_SHARE), np.maximum(training, _LEAST_SHARE)
    return np.asarray(((batch - training) * np.log(batch / training)).sum(axis=-1))


class _DriftTests:
    """A change is severe only if it is past its threshold, and also too large to be chance."""

    def __init__(self, baseline: Baseline, measures: Measures, limits: Drift) -> None:
        self._baseline = baseline
        self._measures = measures
        self._limits = limits
        self._training_rows = baseline.rows
        columns = len(baseline.numbers) + len(baseline.categories) + len(baseline.dropped)
        # Each test may raise a false alarm with probability exp(-surprise), and together at the stated rate.
        self._surprise = math.log(_TESTS_PER_COLUMN * max(columns, 1) / limits.false_alarms)

    def _share_differs(self, count: float, rows: float, training_count: float, training_rows: float) -> bool:
        batch = np.array([count, rows - count])
        training = np.array([training_count, training_rows - training_count])
        return _evidence(batch, training) > self._surprise

    def _missing(
        self, column: str, kind: str, missing: int, training_missing: float, training_rows: float
    ) -> ColumnDrift:
        """In a tariff, each column has the training rows of one of the models."""
        rows = self._measures.rows
        change = missing / rows - training_missing / training_rows
        all_missing = missing == rows
        if all_missing and not training_missing:
            severe = True
        else:
            is_large = all_missing or abs(change) >= self._limits.missing
            severe = is_large and self._share_differs(missing, rows, training_missing, training_rows)
        reasons = (f"{missing / rows:.0%} missing",) if severe else ()
        return ColumnDrift(column, kind, missing=missing / rows, missing_change=change, severe=reasons)

    def _is_now_common(
        self, count: float, rows: float, training_count: float, training_rows: float, limit: float
    ) -> bool:
        """Whether something that training never saw is common in the batch.

        `training_count` is how often it would be expected in a second training set of the same size.
        """
        training_rows += 1
        is_large = count / rows >= max(limit, training_count / training_rows)
        return is_large and self._share_differs(count, rows, training_count, training_rows)

    def _psi_reasons(self, psi: float, batch: Floats, training: Floats) -> tuple[str, ...]:
        # The chi-squared tail bound of Laurent and Massart (2000), halved as the evidence is.
        freedom = len(batch) - 1
        bound = freedom / 2 + math.sqrt(freedom * self._surprise) + self._surprise
        return (f"PSI {psi:.2f}",) if psi >= self._limits.psi and _evidence(batch, training) > bound else ()

    def numeric(self, training: NumberBaseline, index: int) -> ColumnDrift:
        moments, rows = self._measures.moments, self._measures.rows
        seen = int(moments.count[index])
        training_rows = training.rows + training.missing
        drift = self._missing(training.column, "numeric", rows - seen, training.missing, training_rows)
        if training.slope is not None:
            # Each is the mean over all rows, with missing values filled, less the fill.
            batch_excess = (moments.origin[index] - training.fill) * seen / rows
            training_excess = (training.mean - training.fill) * training.rows / training_rows
            shift = float(training.slope * (batch_excess - training_excess))
            drift = replace(drift, prediction_shift=shift + 0.0)  # Adding 0 turns a negative zero into 0.
        return self._with_value_tests(drift, training, index) if seen else drift

    def _with_value_tests(self, drift: ColumnDrift, training: NumberBaseline, index: int) -> ColumnDrift:
        moments, above, limits = self._measures.moments, self._measures.above[index], self._limits
        seen = float(moments.count[index])
        mean_change = float(moments.origin[index] - training.mean)
        shift = mean_change / training.scale
        outside = float(seen - above[0] + above[1])
        bins = -np.diff([seen, *above[2 : 2 + len(training.edges)], 0])
        psi = _psi(bins, np.array(training.counts)) if sum(training.counts) else None
        # Bernstein's inequality bounds a shift by chance, allowing for a long tail on the side of the shift.
        tail = training.maximum - training.mean if mean_change > 0 else training.mean - training.minimum
        variance_factor = 1 / seen + 1 / training.rows
        by_chance = training.deviation * math.sqrt(2 * self._surprise * variance_factor)
        by_chance += 2 / 3 * tail * self._surprise / seen
        reasons = list(drift.severe)
        if abs(shift) >= limits.mean_shift and abs(mean_change) > by_chance:
            reasons.append(f"mean {shift:+.3g} scales")
        # Of n + 1 values from one distribution, 2 lie outside the range of the others.
        if self._is_now_common(outside, seen, 2, training.rows, limits.out_of_range):
            reasons.append(f"{outside / seen:.0%} out of range")
        if psi is not None:
            reasons += self._psi_reasons(psi, bins, np.array(training.counts))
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
        batch_counts = counts[:UNSEEN].astype(np.float64)
        training_rows = training.counts.sum() + (training.missing if training.missing_level is None else 0)
        missing = int(counts[MISSING])
        drift = self._missing(training.column, "categorical", missing, training.missing, float(training_rows))
        takes_missing = np.arange(len(training.counts)) == training.missing_level
        if training.effects is not None:
            batch_shares = (batch_counts + np.where(takes_missing, counts[MISSING], 0)) / self._measures.rows
            share_changes = batch_shares - training.counts / training_rows
            drift = replace(drift, prediction_shift=float(training.effects @ share_changes) + 0.0)
        # Missing values have a test of their own, so the tests of the levels leave them out.
        training_counts = training.counts - np.where(takes_missing, training.missing, 0)
        is_level = ~takes_missing | (training_counts > 0)
        unseen = float(counts[UNSEEN])
        return self._with_level_tests(drift, batch_counts[is_level], unseen, training_counts[is_level])

    def _with_level_tests(
        self, drift: ColumnDrift, batch: Floats, unseen: float, training: Floats
    ) -> ColumnDrift:
        rows = float(batch.sum()) + unseen
        if not rows:
            return drift
        reasons = list(drift.severe)
        # By Good and Turing's estimate, new levels turn up about as often as training saw a level just once.
        expected_unseen = (training == 1).sum() + 1
        if self._is_now_common(unseen, rows, expected_unseen, training.sum(), self._limits.unseen):
            reasons.append(f"{unseen / rows:.0%} unseen levels")
        psi = _psi(np.append(batch, unseen), np.append(training, 0))
        order = np.argsort(-training, kind="stable")
        common, rest = order[:_TESTED_LEVELS], order[_TESTED_LEVELS:]
        pooled_batch = np.append(batch[common], batch[rest].sum() + unseen)
        pooled_training = np.append(training[common], training[rest].sum())
        reasons += self._psi_reasons(psi, pooled_batch, pooled_training)
        return replace(drift, unseen=unseen / rows, psi=psi, severe=tuple(reasons))

    def dropped(self) -> Iterator[ColumnDrift]:
        columns = [column for column, _ in self._baseline.dropped]
        for column, (rows, varied) in zip(columns, self._measures.varied.tolist(), strict=True):
            if rows:
                severe = self._is_now_common(varied, rows, 1, self._training_rows, self._limits.out_of_range)
                reasons = (f"was constant, now differs in {varied / rows:.0%} of rows",) if severe else ()
                yield ColumnDrift(column, "dropped", out_of_range=varied / rows, severe=reasons)
