"""The choice of a penalty, from each fold's errors along the grid."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from scalebook.artifact.manifest import Curve, Effect
from scalebook.config import Model
from scalebook.learn.folds import FoldRule
from scalebook.learn.scaling import ScaledPlan
from scalebook.numerics.arrays import Floats, Mask
from scalebook.solve.quadratic import Solution, UnsolvableError
from scalebook.statistics.summary import Summary

_FAR = 5  # deviations
_SWAMPED = 20


@dataclass(frozen=True)
class ModelFit:
    """On the standardized features: each less its mean, over its deviation."""

    solution: Solution  # with the intercept first
    penalty: float | None  # None where each effect has its own
    covariance: Floats | None = None  # of the coefficients, at penalty 0
    dispersion: float | None = None  # Pearson's, if the covariance is multiplied by it
    curve: Curve | None = None
    effects: tuple[Effect, ...] = ()


class HeldOutErrors(NamedTuple):
    deviances: Floats  # along the grid, as far as it could be solved
    rows: int
    weight: float
    far_features: tuple[str, ...]


def far_features(scaled: ScaledPlan, held_out: Summary) -> tuple[str, ...]:
    """Those in which a held-out row lies far beyond all of the rows that predict it."""
    numbers = [index for index, term in enumerate(scaled.terms) if term.level is None]
    held, learned = (
        held_out.moments_of([scaled.terms[index].key for index in numbers]),
        scaled.moments.taken(numbers),
    )
    beyond = np.maximum(held.maximum - learned.maximum, learned.minimum - held.minimum)
    is_far = beyond > _FAR * scaled.deviation[numbers]
    return tuple(scaled.terms[numbers[index]].name for index in np.flatnonzero(is_far))


def _is_swamped(folds: Sequence[HeldOutErrors], errors: Floats) -> Mask:
    """The folds whose error comes from a far row. Only a penalty that flattens every slope suits that."""
    is_swamped = np.zeros(len(folds), bool)
    for index in (index for index, fold in enumerate(folds) if fold.far_features):
        usual = np.quantile(np.delete(errors, index, axis=0), 0.5, axis=0, method="lower")
        best = usual.argmin()
        # What the others' choice costs this fold, in rows' worth of error. Chance makes that about 1.
        regret = (errors[index, best] - errors[index].min()) * folds[index].rows
        is_swamped[index] = regret > _SWAMPED * usual[best]
    return is_swamped


def given_grid(model: Model) -> Floats:
    return np.unique(model.grid)[::-1]


def chosen_fit(
    model: Model,
    rule: FoldRule,
    grid: Floats,
    folds: Sequence[HeldOutErrors],
    scaled: ScaledPlan,
    slopes: Floats,
    fit_at: Callable[[int], ModelFit],
) -> ModelFit:
    """`slopes` are those on all training rows along the grid, and `fit_at` takes a place in the grid."""
    count = min(len(slopes), *(len(fold.deviances) for fold in folds))
    errors = np.array([fold.deviances[:count] for fold in folds])
    is_left_out = _is_swamped(folds, errors) & (not scaled.plan.training.config.has_first_rules)
    swamping = [name for fold in compress(folds, is_left_out) for name in fold.far_features]
    errors, weights = errors[~is_left_out], np.array([fold.weight for fold in folds])[~is_left_out]
    mean = np.average(errors, axis=0, weights=weights)
    size = float(mean.max()) or 1.0  # Squares of squared errors could overflow.
    variance = np.average(((errors - mean) / size) ** 2, axis=0, weights=weights)
    standard_error = size * np.sqrt(variance / max(len(errors) - 1, 1))
    while True:
        chosen = best = int(np.argmin(mean[:count]))
        if model.penalty == "cv-1se":
            chosen = int(np.argmax(mean <= mean[best] + standard_error[best]))
        try:
            fit = fit_at(chosen)
            break
        except UnsolvableError:
            # The final fit is held to a stricter limit than the path. The curve then ends before it.
            count = chosen
            if not count:
                raise
    curve = Curve(
        folds=len(folds),
        scheme=rule.scheme,
        penalty=grid[:count].tolist(),
        deviance=mean[:count].tolist(),
        mse=mean[:count].tolist() if model.family == "gaussian" else None,
        se=standard_error[:count].tolist(),
        path=(slopes[:count] * scaled.slope_factors).tolist(),
        best=grid[best],
        at_edge="largest" if best == 0 else "smallest" if best == count - 1 else None,
        unsolved=len(grid) - count,
        folds_left_out=int(is_left_out.sum()),
        far_features=tuple(dict.fromkeys(swamping)),
    )
    return replace(fit, curve=curve)
