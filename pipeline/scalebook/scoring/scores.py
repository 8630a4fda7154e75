"""Deviance, totals, lift and ranking of a model's predictions on rows with a known target."""

import math
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

from scalebook.design.design import Design, Equation
from scalebook.design.evaluate import Values, linear_predictor
from scalebook.design.families import Link, inverse_link, linked
from scalebook.design.levels import MISSING_LEVEL
from scalebook.errors import DataError
from scalebook.files.spool import Spool
from scalebook.numerics.arrays import Floats
from scalebook.results import Json
from scalebook.scoring.ranking import TOTALS, ranked
from scalebook.scoring.small_groups import disclosed_scores
from scalebook.sources.batch import Batch

_MEMORY = 2**25  # bytes of rows that are kept in memory, before the rest go to a temporary file


def flag_unfit_targets(
    equation: Equation,
    column: str,
    batch: Batch,
    target: Floats,
    weights: Floats | None,
    extra: Floats | None,
) -> None:
    """Flag the targets that the model cannot have. `extra` is the exposure or the offset."""
    family = equation.family
    is_used = np.ones(len(target), bool) if weights is None else weights != 0
    if equation.exposure and extra is not None:
        remedy = f"Correct {equation.exposure}, or remove the row. No rate explains a claim in no time."
        batch.flag(
            column, is_used & (extra == 0) & (target > 0), "has a claim in a row with no exposure", remedy
        )
        is_used &= extra != 0
    remedy = (
        f"A {equation.family_name} target is {family.targets}. Correct the value, "
        "or choose another model.family."
    )
    batch.flag(
        column,
        is_used & family.refuses(target),
        f"has a value that a {equation.family_name} model cannot have",
        remedy,
    )


@dataclass(frozen=True)
class Scored:
    """The rows of one batch that count."""

    target: Floats
    weight: Floats
    offset: Floats  # on the link's scale, with the logarithm of any exposure
    linear: Floats  # without the offset
    sums: Floats  # the TOTALS, then the deviance, the squared residuals and the negative predictions
    by_level: list[Floats]  # for each factor, the TOTALS at each level and then where it is missing
    other_deviance: float = 0.0  # of unchecked coefficients, if they are taken to be in original units


def _totals(link: Link, target: Floats, weight: Floats, offset: Floats, linear: Floats) -> Floats:
    exposure = np.exp(offset) if link == "log" else 1
    return np.array(
        [
            np.ones(len(target)),
            weight * exposure,
            weight * target,
            weight * inverse_link(linear + offset, link),
        ]
    )


def _as_modelled(
    equation: Equation, target: Floats, weight: Floats, offset: Floats
) -> tuple[Floats, Floats, Floats]:
    """The target, the weight and the offset that the deviance is of."""
    if not equation.weighs_by_exposure:
        return target, weight, offset
    exposure = np.exp(offset)
    return target / exposure, weight * exposure, np.zeros(len(offset))


def scored(
    design: Design, values: Values, target: Floats, weights: Floats | None, extra: Floats | None
) -> Scored:
    equation = design.model
    weight = np.ones(len(target)) if weights is None else weights
    if extra is None:
        offset = np.zeros(len(target))
    elif equation.exposure:
        offset = linked(extra, "log")
    else:
        offset = extra
    used = ~np.isnan(target) & (weight > 0) & np.isfinite(offset)
    target, weight, offset = target[used], weight[used], offset[used]
    with np.errstate(over="ignore", invalid="ignore"):
        linear = values.number(equation.bounded(design.linear_predictor))[used]
    totals = _totals(equation.link, target, weight, offset, linear)
    _, _, observed, fitted = totals
    with np.errstate(over="ignore", invalid="ignore"):
        outcome, importance, shift = _as_modelled(equation, target, weight, offset)
        deviance = importance @ equation.family.deviance(outcome, shift + linear)
        other_deviance = 0.0
        if equation.is_unchecked:
            other = linear_predictor(design.in_original_units, values)[used]
            other_deviance = float(importance @ equation.family.deviance(outcome, shift + other))
        squared_residuals = np.square(observed - fitted).sum()
        sums = np.array([*totals.sum(axis=1), deviance, squared_residuals, (fitted < 0).sum()])
    by_level: list[Floats] = []
    for factor in design.factors:
        size = len(factor.levels) + 1
        codes = values.code(factor.code)[used] % size  # The code for missing is -1, so it comes last.
        by_level.append(np.array([np.bincount(codes, row, size) for row in totals], np.float64))
    return Scored(target, weight, offset, linear, sums, by_level, other_deviance)


class Scorer(ExitStack):
    """Gathers scored batches. It keeps their rows, since ranking and the null deviance take more passes."""

    def __init__(self, design: Design) -> None:
        super().__init__()
        self._design = design
        self._rows = self.enter_context(Spool[tuple[Floats, ...]](_MEMORY))
        self._sums = np.zeros(len(TOTALS) + 3)
        self._weight = 0.0
        self._other_deviance = 0.0
        self.least_target = np.inf
        self._highest_linear = -np.inf
        self._by_level = [np.zeros((len(TOTALS), len(factor.levels) + 1)) for factor in design.factors]

    def add(self, rows: Scored) -> None:
        self._rows.append((rows.target, rows.weight, rows.offset, rows.linear))
        self._sums = self._sums + rows.sums
        self._other_deviance += rows.other_deviance
        self._weight = self._weight + float(rows.weight.sum())
        self._by_level = [so_far + more for so_far, more in zip(self._by_level, rows.by_level, strict=True)]
        self.least_target = min(self.least_target, rows.target.min(initial=np.inf))
        self._highest_linear = max(self._highest_linear, rows.linear.max(initial=-np.inf))

    @property
    def has_rows(self) -> bool:
        return bool(self._weight)

    def scores(self) -> Json:
        """Totals are weighted. docs/models.md describes each entry."""
        if not self.has_rows:
            raise DataError(
                "no row has a target and a weight to score the model by", "Give rows with known outcomes."
            )
        equation = self._design.model
        rows, exposure, observed, fitted, deviance, squares, negative = self._sums.tolist()

        def batches() -> Iterator[tuple[Floats, Floats]]:
            # Under a log link the offset is the exposure, and rows rank by their rate.
            for target, weight, offset, linear in self._rows:
                rank = linear if equation.link == "log" else linear + offset
                yield rank, _totals(equation.link, target, weight, offset, linear)

        gini, auc, deciles = ranked(batches, int(rows), exposure, observed)
        total_weight = exposure if equation.weighs_by_exposure else self._weight
        summary: Json = {
            "rows": int(rows),
            "deviance": deviance / total_weight,
            "null_deviance": self._null_deviance(equation, observed / exposure) / total_weight,
            "exposure": exposure,
            "observed": observed,
            "fitted": fitted,
            "total_error": float(np.sqrt(squares)),
            "negative_predictions": int(negative),
            "gini": gini if self.least_target >= 0 else None,
        }
        if equation.family_name == "binomial":
            summary["auc"] = auc
            summary["normalized_gini"] = None if auc is None else 2 * auc - 1
        if equation.is_unchecked:
            is_finite = math.isfinite(self._other_deviance)
            summary["deviance_in_original_units"] = self._other_deviance / total_weight if is_finite else None
        if equation.link == "log":
            summary["highest_rate"] = math.exp(min(self._highest_linear, 709))
        summary["by_decile"] = [{"decile": number, **_named(totals)} for number, totals in deciles]
        summary["by_level"] = [
            {"factor": factor.name, "level": level, **_named(totals)}
            for factor, table in zip(self._design.factors, self._by_level, strict=True)
            for level, totals in zip((*factor.levels, MISSING_LEVEL), table.T, strict=True)
            if totals[0]
        ]
        return disclosed_scores(self._design, summary)

    def _null_deviance(self, equation: Equation, rate: float) -> float:
        """The total deviance of a model with only an intercept and the offset, fitted by Newton's method."""
        family = equation.family
        intercept = float(linked(np.array(rate), family.link))
        if not np.isfinite(intercept):
            return 0.0  # Every outcome is the same, and a constant fits them all.
        for _ in range(100):
            slope = curvature = deviance = 0.0
            for *rows, _ in self._rows:
                target, weight, offset = _as_modelled(equation, *rows)
                slope += float(weight @ family.loss_and_slope(target, intercept + offset)[1])
                curvature += float(weight @ family.curvature(target, intercept + offset))
                deviance += float(weight @ family.deviance(target, intercept + offset))
            step = slope / max(curvature, 1e-300)
            if abs(step * slope) <= 1e-15 * deviance:
                break
            intercept -= step if family.link == "identity" else min(max(step, -2), 2)
        return deviance


def _named(totals: Floats) -> dict[str, float]:
    return dict(zip(TOTALS, totals.tolist(), strict=True)) | {"rows": int(totals[0])}
