"""Deviance, totals, lift and ranking of a model's predictions on rows with a known target."""

import math
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from scalebook.design.design import Design, Equation
from scalebook.design.evaluate import Values, linear_predictor
from scalebook.design.families import Link, inverse_link, linked
from scalebook.design.levels import MISSING_LEVEL
from scalebook.errors import DataError
from scalebook.files.spool import Spool
from scalebook.numerics.arrays import Floats, Integers, Mask
from scalebook.results import Json
from scalebook.scoring.breakdown import Breakdown, GroupCells, totals_by_code, totals_by_level
from scalebook.scoring.changes import Changes
from scalebook.scoring.ranking import TOTALS, ranked
from scalebook.scoring.small_groups import (
    disclosed_levels,
    disclosed_scores,
    withheld_among,
    without_small_deciles,
)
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


def flag_unfit_rivals(equation: Equation, column: str, batch: Batch, rival: Floats, is_used: Mask) -> None:
    """A rival is a column of other predictions. It needs a value that the model's deviance can score."""
    remedy = "Give each row a value in the target's units, as `predict` does. --where can leave rows out."
    batch.flag(column, is_used & np.isnan(rival), "has no value to compare with", remedy)
    with np.errstate(invalid="ignore"):
        is_unfit = is_used & ~np.isfinite(linked(rival, equation.link))
    bounds = "between 0 and 1" if equation.link == "logit" else "above 0"
    batch.flag(column, is_unfit, f"is not {bounds}, so it has no {equation.family_name} deviance", remedy)


class _Rows(NamedTuple):
    target: Floats
    weight: Floats
    offset: Floats  # on the link's scale, with the logarithm of any exposure
    linear: Floats  # without the offset
    rival: Floats | None  # the same, of the column that the model is compared with
    numbers: dict[str, Floats]  # of the columns to break the totals down by, where they may need bands


@dataclass(frozen=True)
class Scored:
    """The rows of one batch that count."""

    rows: _Rows
    sums: Floats  # the TOTALS, then the deviance, the squared residuals and the negative predictions
    by_level: list[Floats]  # for each factor, the TOTALS at each level and then where it is missing
    other_deviance: float = 0.0  # of unchecked coefficients, if they are taken to be in original units
    by_column: dict[str, dict[str, Floats] | None] = field(default_factory=dict)
    codes: list[Integers] = field(default_factory=list)  # of each factor, if there is a rival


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


def _deviance(equation: Equation, rows: _Rows, linear: Floats) -> float:
    target, weight, offset = _as_modelled(equation, *rows[:3])
    return float(weight @ equation.family.deviance(target, offset + linear))


def scored(
    design: Design,
    values: Values,
    target: Floats,
    weights: Floats | None,
    extra: Floats | None,
    by: Mapping[str, GroupCells] | None = None,
    rival: Floats | None = None,
) -> Scored:
    """`by` are columns to break the totals down by, and `rival` is other predictions to compare with."""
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
    groups = {column: cells.where(used) for column, cells in (by or {}).items()}
    numbers = {column: cells.numbers for column, cells in groups.items() if cells.numbers is not None}
    rival_linear = None if rival is None else linked(rival[used], equation.link) - offset
    rows = _Rows(target, weight, offset, linear, rival_linear, numbers)
    with np.errstate(over="ignore", invalid="ignore"):
        other_deviance = 0.0
        if equation.is_unchecked:
            other_deviance = _deviance(
                equation, rows, linear_predictor(design.in_original_units, values)[used]
            )
        squared_residuals = np.square(observed - fitted).sum()
        deviance = _deviance(equation, rows, linear)
        sums = np.array([*totals.sum(axis=1), deviance, squared_residuals, (fitted < 0).sum()])
    codes = [values.code(factor.code)[used] for factor in design.factors]
    by_level = [
        totals_by_code(own, len(factor.levels) + 1, totals)
        for factor, own in zip(design.factors, codes, strict=True)
    ]
    by_column = {
        column: cells.coded and totals_by_level(cells.coded, totals) for column, cells in groups.items()
    }
    return Scored(rows, sums, by_level, other_deviance, by_column, [] if rival is None else codes)


class Scorer(ExitStack):
    """Gathers scored batches. It keeps their rows, since ranking and the null deviance take more passes."""

    def __init__(self, design: Design, against: str | None = None) -> None:
        super().__init__()
        self._against = against
        self._changes = Changes(design)
        self._breakdowns: dict[str, Breakdown] = {}
        self._design = design
        self._rows = self.enter_context(Spool[_Rows](_MEMORY))
        self._sums = np.zeros(len(TOTALS) + 3)
        self._weight = 0.0
        self._other_deviance = 0.0
        self.least_target = np.inf
        self._highest_linear = -np.inf
        self._by_level = [np.zeros((len(TOTALS), len(factor.levels) + 1)) for factor in design.factors]

    def add(self, batch: Scored) -> None:
        rows = batch.rows
        self._rows.append(rows)
        self._sums = self._sums + batch.sums
        self._other_deviance += batch.other_deviance
        self._weight = self._weight + float(rows.weight.sum())
        self._by_level = [so_far + more for so_far, more in zip(self._by_level, batch.by_level, strict=True)]
        self.least_target = min(self.least_target, rows.target.min(initial=np.inf))
        self._highest_linear = max(self._highest_linear, rows.linear.max(initial=-np.inf))
        for column, by_level in batch.by_column.items():
            self._breakdowns.setdefault(column, Breakdown(column)).add(by_level, column in rows.numbers)
        if rows.rival is not None:
            self._changes.add(
                self._totals(rows, rows.rival)[-1], self._totals(rows, rows.linear)[-1], batch.codes
            )

    def _totals(self, rows: _Rows, linear: Floats) -> Floats:
        return _totals(self._design.model.link, *rows[:3], linear)

    def _by_rate(self, is_rival: bool = False) -> Iterator[tuple[Floats, Floats]]:
        """Under a log link the offset is the exposure, and rows rank by their rate."""
        for rows in self._rows:
            linear = rows.rival if is_rival and rows.rival is not None else rows.linear
            rank = linear if self._design.model.link == "log" else linear + rows.offset
            yield rank, self._totals(rows, linear)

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
        gini, auc, deciles = ranked(self._by_rate, int(rows), exposure, observed)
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
        if self._against is not None:
            summary["against"] = {"column": self._against, **self._comparison(total_weight)}
        summary = disclosed_scores(self._design, summary)
        if self._breakdowns:
            summary["by_column"], withheld = self._by_column(int(rows))
            if withheld:
                summary["withheld_levels"] = summary.get("withheld_levels", 0) + withheld
        return summary

    def _by_column(self, count: int) -> tuple[list[Json], int]:
        """The groups that may be disclosed, and how many others there are."""

        def batches(column: str) -> Iterator[tuple[Floats, Floats]]:
            return ((rows.numbers[column], self._totals(rows, rows.linear)) for rows in self._rows)

        groups, withheld_count = [], 0
        categories = {category.column for category in self._design.categories}
        for column, breakdown in self._breakdowns.items():
            totals = {
                level: _named(sums)
                for level, sums in breakdown.totals(partial(batches, column), count).items()
            }
            training_rows = self._design.training_rows.get(column) if column in categories else None
            withheld = set(
                withheld_among({level: int(own["rows"]) for level, own in totals.items()}, training_rows)
            )
            groups += [
                {"column": column, "level": level, **totals[level]}
                for level in totals
                if level not in withheld
            ]
            withheld_count += len(withheld)
        return groups, withheld_count

    def _comparison(self, total_weight: float) -> Json:
        equation, movement = self._design.model, self._changes.summary()
        count, exposure, observed, fitted = self._sums[: len(TOTALS)].tolist()

        def with_rivals() -> Iterator[tuple[_Rows, Floats]]:
            return ((rows, rows.rival) for rows in self._rows if rows.rival is not None)

        def by_ratio() -> Iterator[tuple[Floats, Floats]]:
            for rows, rival in with_rivals():
                # Rounded, so that rows with one ratio stay together whatever their exposure.
                ratio = (
                    np.round(rows.linear - rival, 12) if equation.link != "identity" else rows.linear - rival
                )
                yield ratio, np.vstack([self._totals(rows, rows.linear), self._totals(rows, rival)[-1]])

        gini = ranked(partial(self._by_rate, is_rival=True), int(count), exposure, observed)[0]
        deciles = [
            {"decile": number, **_named(totals[:-1]), "against": float(totals[-1])}
            for number, totals in ranked(by_ratio, int(count), exposure, observed, len(TOTALS) + 1)[2]
        ]
        comparison = {
            "total": movement["total_a"],
            "deviance": sum(_deviance(equation, rows, rival) for rows, rival in with_rivals()) / total_weight,
            "gini": gini if self.least_target >= 0 else None,
            "double_lift": without_small_deciles(deciles),
            "movement": movement | {"by_level": disclosed_levels(self._design, movement["by_level"])},
        }
        if equation.link == "log" and observed > 0:
            # A premium has loadings, for which the deviance would blame it.
            own_shift, rival_shift = math.log(observed / fitted), math.log(observed / movement["total_a"])
            own = sum(_deviance(equation, rows, rows.linear + own_shift) for rows in self._rows)
            theirs = sum(_deviance(equation, rows, rival + rival_shift) for rows, rival in with_rivals())
            comparison["rebased_deviances"] = {"model": own / total_weight, "against": theirs / total_weight}
        return comparison

    def _null_deviance(self, equation: Equation, rate: float) -> float:
        """The total deviance of a model with only an intercept and the offset, fitted by Newton's method."""
        family = equation.family
        intercept = float(linked(np.array(rate), family.link))
        if not np.isfinite(intercept):
            return 0.0  # Every outcome is the same, and a constant fits them all.
        for _ in range(100):
            slope = curvature = deviance = 0.0
            for rows in self._rows:
                target, weight, offset = _as_modelled(equation, *rows[:3])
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
