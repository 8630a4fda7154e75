"""Compare a batch with the training rows, from the artifact alone. docs/drift.md gives the method."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from scalebook.arrays import MISSING, UNSEEN, Floats
from scalebook.artifact.contents import Contents
from scalebook.artifact.manifest import MISSING_LEVEL, Category, Distribution
from scalebook.config import Drift
from scalebook.errors import ConfigError, DataError
from scalebook.monitor.measures import Measures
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

    @property
    def severe(self) -> bool:
        return bool(self.broken) or any(one.severe for one in self.columns)

    def as_json(self) -> dict[str, Any]:
        return {
            "rows": self.rows,
            "severe": self.severe,
            "broken": list(self.broken),
            "columns": [vars(one) | {"severe": list(one.severe)} for one in self.columns],
        }

    def reasons(self) -> str:
        drifted = [f"{one.column} ({'; '.join(one.severe)})" for one in self.columns if one.severe]
        return listed(self.broken or drifted, 5)


def require_reference(contents: Contents) -> None:
    if contents.manifest.training is None:
        raise ConfigError(
            f"drift is unavailable for artifact {contents.id[:12]}: its constants were imported, "
            "without training rows",
            "Fit it from the training rows to get a drift reference.",
        )


def assess(contents: Contents, measures: Measures | None, limits: Drift) -> DriftReport:
    require_reference(contents)
    if measures is None or not measures.rows:
        raise DataError(
            "the batch has no rows to compare with the training rows", "Check the export that made it."
        )
    judge = _Judge(contents, measures, limits)
    columns = (*judge.numeric(), *judge.categorical(), *judge.dropped())
    return DriftReport(measures.rows, columns)


def _evidence(batch: Floats, training: Floats) -> float:
    """The log likelihood ratio (half of G) against two rows of counts having the same shares."""
    table = np.array([batch, training], np.float64)
    expected = table.sum(axis=0) * table.sum(axis=1, keepdims=True) / table.sum()
    return float((table[table > 0] * np.log(table[table > 0] / expected[table > 0])).sum())


def _psi(batch: Floats, training: Floats) -> float:
    now, then = (np.maximum(counts / counts.sum(), 1e-4) for counts in (batch, training))
    return float(((now - then) * np.log(now / then)).sum())


class _Judge:
    def __init__(self, contents: Contents, measures: Measures, limits: Drift) -> None:
        manifest = contents.manifest
        assert manifest.rows is not None
        self._contents, self._measures, self._limits = contents, measures, limits
        self._trained = manifest.rows.train - manifest.rows.unused
        self._slopes = contents.per_feature("original_coefficient") if manifest.model else None
        columns = len(contents.numeric) + len(manifest.categories) + len(manifest.dropped)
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
        reasons = (f"{found / rows:.0%} missing",) * bool(severe)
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
        return (f"PSI {psi:.2f}",) * (psi >= self._limits.psi and _evidence(batch, training) > bound)

    def numeric(self) -> Iterator[ColumnDrift]:
        assert self._contents.manifest.training is not None
        rows = self._contents.constants.iter_rows(named=True)
        for index, (shape, row) in enumerate(
            zip(self._contents.manifest.training.distributions, rows, strict=False)
        ):
            seen = int(self._measures.moments.count[index])
            found = self._missing(row["feature"], "numeric", self._measures.rows - seen, row["missing"])
            if self._slopes is not None:
                # A filled value sits at the center.
                now = (self._measures.moments.origin[index] - row["center"]) * seen / self._measures.rows
                then = (shape.mean - row["center"]) * row["count"] / self._trained
                found = replace(found, prediction_shift=float(self._slopes[index] * (now - then)) + 0.0)
            yield self._observed(found, index, shape, row) if seen else found

    def _observed(
        self, found: ColumnDrift, index: int, shape: Distribution, row: dict[str, float]
    ) -> ColumnDrift:
        moments, above, limits = self._measures.moments, self._measures.above[index], self._limits
        seen, step = float(moments.count[index]), float(moments.origin[index] - shape.mean)
        shift, outside = step / row["scale"], float(seen - above[0] + above[1])
        bins = -np.diff([seen, *above[2 : 2 + len(shape.edges)], 0])
        psi = _psi(bins, np.array(shape.counts)) if sum(shape.counts) else None
        # Bernstein's inequality: it allows for a long tail on the side of the shift.
        tail = row["maximum"] - shape.mean if step > 0 else shape.mean - row["minimum"]
        luck = self._surprise * (1 / seen + 1 / row["count"])
        by_chance = shape.deviation * math.sqrt(2 * luck) + 2 / 3 * tail * self._surprise / seen
        reasons = (f"mean {shift:+.3g} scales",) * (abs(shift) >= limits.mean_shift and abs(step) > by_chance)
        if self._rare(outside, seen, 2, row["count"], limits.out_of_range):
            reasons += (f"{outside / seen:.0%} out of range",)
        if psi is not None:
            reasons += self._reshaped(psi, bins, np.array(shape.counts))
        spread = math.sqrt(moments.sum_of_squares[index] / seen) / shape.deviation if seen > 1 else None
        return replace(
            found,
            mean_shift=shift,
            spread_ratio=spread,
            out_of_range=outside / seen,
            psi=psi,
            severe=found.severe + reasons,
        )

    def categorical(self) -> Iterator[ColumnDrift]:
        start = len(self._contents.numeric)
        for category, counts in zip(self._contents.manifest.categories, self._measures.levels, strict=True):
            stop = start + len(category.dummies)
            yield self._category(category, counts.astype(np.float64), slice(start, stop))
            start = stop

    def _category(self, category: Category, counts: Floats, dummies: slice) -> ColumnDrift:
        usual, now = np.array(category.counts, np.float64), counts[:UNSEEN].copy()
        real = np.ones(len(usual), bool)
        if self._contents.config.scaling.missing == "mean" and MISSING_LEVEL in category.levels:
            real[category.levels.index(MISSING_LEVEL)] = False
            now[~real] += counts[MISSING]
        rows, unseen = self._measures.rows, float(counts[UNSEEN])
        found = self._missing(
            category.column, "categorical", int(counts[MISSING]), float(self._trained - usual[real].sum())
        )
        if self._slopes is not None:
            moved = np.delete(now / rows - usual / self._trained, category.levels.index(category.reference))
            found = replace(found, prediction_shift=float(self._slopes[dummies] @ moved) + 0.0)
        now, usual = now[real], usual[real]
        if not (seen := float(now.sum()) + unseen):
            return found
        # Good and Turing: new levels turn up about as often as training saw a level just once.
        strange = self._rare(unseen, seen, (usual == 1).sum() + 1, usual.sum(), self._limits.unseen)
        psi = _psi(np.append(now, unseen), np.append(usual, 0))
        order = np.argsort(-usual, kind="stable")
        common, rest = order[:_TESTED_LEVELS], order[_TESTED_LEVELS:]
        pooled = np.append(now[common], now[rest].sum() + unseen), np.append(usual[common], usual[rest].sum())
        reasons = (f"{unseen / seen:.0%} unseen levels",) * bool(strange) + self._reshaped(psi, *pooled)
        return replace(found, unseen=unseen / seen, psi=psi, severe=found.severe + reasons)

    def dropped(self) -> Iterator[ColumnDrift]:
        for one, (rows, varied) in zip(
            self._contents.manifest.dropped, self._measures.varied.tolist(), strict=True
        ):
            if rows:
                severe = self._rare(varied, rows, 1, self._trained, self._limits.out_of_range)
                reasons = (f"was constant, now differs in {varied / rows:.0%} of rows",) * bool(severe)
                yield ColumnDrift(one.column, "dropped", out_of_range=varied / rows, severe=reasons)
