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
        return bool(self.broken or self.row_counts) or any(one.severe for one in self.columns)

    def as_json(self) -> dict[str, Any]:
        return {
            "rows": self.rows,
            "severe": self.severe,
            "broken": list(self.broken),
            "row_counts": list(self.row_counts),
            "columns": [vars(one) | {"severe": list(one.severe)} for one in self.columns],
        }

    def reasons(self) -> str:
        drifted = [f"{one.column} ({'; '.join(one.severe)})" for one in self.columns if one.severe]
        return listed(self.broken or [*self.row_counts, *drifted], 5)


class Comparison:
    """Of batches with one artifact's training rows."""

    def __init__(self, baseline: Baseline, numeric: Sequence[NumberBaseline]) -> None:
        self._baseline, self._numeric = baseline, numeric
        self._means, self._scales = np.array([(one.mean, one.scale) for one in numeric]).reshape(-1, 2).T
        self._missing = np.array([one.missing / baseline.rows for one in numeric])
        self._shares = np.zeros((len(numeric), max((len(one.counts) for one in numeric), default=1)))
        for row, one in zip(self._shares, numeric, strict=True):
            row[: len(one.counts)] = np.array(one.counts) / max(sum(one.counts), 1)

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
        now = np.maximum(bins / seen[:, None], 1e-4)
        then = np.maximum(self._shares, 1e-4)
        past = ((now - then) * np.log(now / then)).sum(axis=1) >= 0.99 * limits.psi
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
    now, then = (np.maximum(counts / counts.sum(), 1e-4) for counts in (batch, training))
    return float(((now - then) * np.log(now / then)).sum())


class _DriftTests:
    def __init__(self, baseline: Baseline, measures: Measures, limits: Drift) -> None:
        self._baseline = baseline
        self._measures = measures
        self._limits = limits
        self._trained = baseline.rows
        columns = len(baseline.numbers) + len(baseline.categories) + len(baseline.dropped)
        # Each test may raise a false alarm with probability exp(-surprise), and together at the stated rate.
        self._surprise = math.log(_TESTS_PER_COLUMN * columns / limits.false_alarms)

    def _share_differs(self, found: float, rows: float, usual: float, trained: float) -> bool:
        return _evidence(np.array([found, rows - found]), np.array([usual, trained - usual])) > self._surprise

    def _missing(self, column: str, kind: str, found: int, usual: float) -> ColumnDrift:
        rows = self._measures.rows
        change = found / rows - usual / self._trained
        large = abs(change) >= self._limits.missing or found == rows
        severe = large and (
            self._share_differs(found, rows, usual, self._trained) or (found == rows and not usual)
        )
        reasons = (f"{found / rows:.0%} missing",) if severe else ()
        return ColumnDrift(column, kind, missing=found / rows, missing_change=change, severe=reasons)

    def _rare(self, found: float, rows: float, usual: float, trained: float, limit: float) -> bool:
        """Is something that training did not see, and would see `usual` times if repeated, now common?"""
        trained += 1
        return found / rows >= max(limit, usual / trained) and self._share_differs(
            found, rows, usual, trained
        )

    def _reshaped(self, psi: float, batch: Floats, training: Floats) -> tuple[str, ...]:
        # The chi-squared tail bound of Laurent and Massart (2000), halved as the evidence is.
        freedom = len(batch) - 1
        bound = freedom / 2 + math.sqrt(freedom * self._surprise) + self._surprise
        return (f"PSI {psi:.2f}",) if psi >= self._limits.psi and _evidence(batch, training) > bound else ()

    def numeric(self, known: NumberBaseline, index: int) -> ColumnDrift:
        moments, rows = self._measures.moments, self._measures.rows
        seen = int(moments.count[index])
        found = self._missing(known.column, "numeric", rows - seen, known.missing)
        if known.slope is not None:
            now = (moments.origin[index] - known.fill) * seen / rows
            then = (known.mean - known.fill) * known.rows / self._trained
            found = replace(found, prediction_shift=float(known.slope * (now - then)) + 0.0)
        return self._observed(found, known, index) if seen else found

    def _observed(self, found: ColumnDrift, known: NumberBaseline, index: int) -> ColumnDrift:
        moments, above, limits = self._measures.moments, self._measures.above[index], self._limits
        seen = float(moments.count[index])
        step = float(moments.origin[index] - known.mean)
        shift = step / known.scale
        outside = float(seen - above[0] + above[1])
        bins = -np.diff([seen, *above[2 : 2 + len(known.edges)], 0])
        psi = _psi(bins, np.array(known.counts)) if sum(known.counts) else None
        # Bernstein's inequality: it allows for a long tail on the side of the shift.
        tail = known.maximum - known.mean if step > 0 else known.mean - known.minimum
        luck = self._surprise * (1 / seen + 1 / known.rows)
        by_chance = known.deviation * math.sqrt(2 * luck) + 2 / 3 * tail * self._surprise / seen
        reasons = list(found.severe)
        if abs(shift) >= limits.mean_shift and abs(step) > by_chance:
            reasons.append(f"mean {shift:+.3g} scales")
        if self._rare(outside, seen, 2, known.rows, limits.out_of_range):
            reasons.append(f"{outside / seen:.0%} out of range")
        if psi is not None:
            reasons += self._reshaped(psi, bins, np.array(known.counts))
        comparable = seen > 1 and known.deviation > 0
        spread = math.sqrt(moments.sum_of_squares[index] / seen) / known.deviation if comparable else None
        return replace(
            found,
            mean_shift=shift,
            spread_ratio=spread,
            out_of_range=outside / seen,
            psi=psi,
            severe=tuple(reasons),
        )

    def categorical(self, known: LevelBaseline, counts: Integers) -> ColumnDrift:
        usual = known.counts
        now = counts[:UNSEEN].astype(np.float64)
        takes_missing = np.arange(len(usual)) == known.missing_level
        rows, unseen = self._measures.rows, float(counts[UNSEEN])
        found = self._missing(known.column, "categorical", int(counts[MISSING]), known.missing)
        if known.effects is not None:
            moved = (now + takes_missing * counts[MISSING]) / rows - usual / self._trained
            found = replace(found, prediction_shift=float(known.effects @ moved) + 0.0)
        usual = usual - takes_missing * known.missing
        real = ~takes_missing | (usual > 0)
        now, usual = now[real], usual[real]
        seen = float(now.sum()) + unseen
        if not seen:
            return found
        # Good and Turing: new levels turn up about as often as training saw a level just once.
        strange = self._rare(unseen, seen, (usual == 1).sum() + 1, usual.sum(), self._limits.unseen)
        psi = _psi(np.append(now, unseen), np.append(usual, 0))
        order = np.argsort(-usual, kind="stable")
        common, rest = order[:_TESTED_LEVELS], order[_TESTED_LEVELS:]
        pooled = np.append(now[common], now[rest].sum() + unseen), np.append(usual[common], usual[rest].sum())
        reasons = (f"{unseen / seen:.0%} unseen levels",) if strange else ()
        return replace(
            found, unseen=unseen / seen, psi=psi, severe=found.severe + reasons + self._reshaped(psi, *pooled)
        )

    def dropped(self) -> Iterator[ColumnDrift]:
        for (column, _), (rows, varied) in zip(
            self._baseline.dropped, self._measures.varied.tolist(), strict=True
        ):
            if rows:
                severe = self._rare(varied, rows, 1, self._trained, self._limits.out_of_range)
                reasons = (f"was constant, now differs in {varied / rows:.0%} of rows",) if severe else ()
                yield ColumnDrift(column, "dropped", out_of_range=varied / rows, severe=reasons)
