"""What applying an artifact to some rows came to."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from scalebook.design.design import Design
from scalebook.design.levels import OTHER_LEVEL
from scalebook.monitor.measures import Measures
from scalebook.monitor.profile import Profile
from scalebook.numerics.arrays import Floats
from scalebook.numerics.moments import Moments
from scalebook.phrases import listed
from scalebook.scoring.scores import Scorer
from scalebook.sources.table import PassedOver


@dataclass(frozen=True)
class Errors:
    """Moments of the target, and of the absolute errors of the model and of the training mean."""

    moments: Moments
    no_target: int
    weighted: bool

    @classmethod
    def of(cls, target: Floats, prediction: Floats, baseline: float, weights: Floats | None) -> "Errors":
        known = ~np.isnan(target)
        used = known if weights is None else known & (weights > 0)
        matrix = np.array([target[used], np.abs(target - prediction)[used], np.abs(target - baseline)[used]])
        moments = Moments.of(matrix, None if weights is None else weights[used], np.zeros(3, bool))
        return cls(moments, int((~known).sum()), weights is not None)

    def merge(self, other: "Errors | None") -> "Errors":
        if other is None:
            return self
        return Errors(self.moments.merge(other.moments), self.no_target + other.no_target, self.weighted)

    def metrics(self) -> dict[str, object]:
        moments = self.moments
        counts = {"rows": int(moments.count[0]), "missing_target": self.no_target, "weighted": self.weighted}
        variance = moments.sum_of_squares / (moments.weight[0] or 1)

        def scores(row: int) -> dict[str, float | None]:
            if not moments.count[0]:
                return dict.fromkeys(("rmse", "mae", "r2"))
            mse = float(variance[row] + moments.mean[row] ** 2)
            r2 = float(1 - mse / variance[0]) if moments.minimum[0] < moments.maximum[0] else None
            return {"rmse": math.sqrt(mse), "mae": float(moments.mean[row]), "r2": r2}

        return {**counts, **scores(1), "baseline": scores(2)}


@dataclass(frozen=True)
class Outcome:
    rows: int = 0
    missing: Counter[str] = field(default_factory=Counter)
    unseen: Counter[str] = field(default_factory=Counter)
    measures: Measures | None = None
    errors: Errors | None = None
    profile: Profile | None = None
    rejected: int = 0
    first_rejection: str = ""
    passed: tuple[PassedOver, ...] = ()
    predicted: float | None = None  # the sum of the predictions

    @property
    def mean_prediction(self) -> float | None:
        if self.predicted is None or not self.rows or not math.isfinite(self.predicted):
            return None
        return self.predicted / self.rows

    def merge(self, other: "Outcome") -> "Outcome":
        return Outcome(
            self.rows + other.rows,
            self.missing + other.missing,
            self.unseen + other.unseen,
            self.measures.merge(other.measures) if self.measures else other.measures,
            self.errors.merge(other.errors) if self.errors else other.errors,
            self.profile.merge(other.profile) if self.profile else other.profile,
            self.rejected + other.rejected,
            self.first_rejection or other.first_rejection,
            self.passed + other.passed,
            other.predicted if self.predicted is None else self.predicted + (other.predicted or 0),
        )

    def scores(self, scorer: Scorer) -> dict[str, Any]:
        """The scorer has had these rows."""
        scores = scorer.scores()
        assert self.errors is not None
        return self.errors.metrics() | scores

    def warnings(self, design: Design) -> Iterator[str]:
        counts_by_kind: dict[str, list[str]] = {"reference": [], "pooled": []}
        categories = {category.column: category for category in design.categories}
        for name, count in self.unseen.items():
            if name in categories and (stand_in := categories[name].unseen) != "error":
                kind = "pooled" if categories[name].levels[stand_in] == OTHER_LEVEL else "reference"
                counts_by_kind[kind].append(f"{name} ({count:,})")
        for kind, counts in counts_by_kind.items():
            if counts:
                yield f"levels that no training row had were treated as the {kind} level: {listed(counts)}"
