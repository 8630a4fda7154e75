"""The choice of a penalty, from each fold's errors along the grid."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from scalebook.artifact.manifest import Curve
from scalebook.config import Model
from scalebook.learn.folds import FoldRule
from scalebook.numerics.arrays import Floats
from scalebook.solve.quadratic import Solution, UnsolvableError


@dataclass(frozen=True)
class ModelFit:
    """On the standardized features: each less its mean, over its deviation."""

    solution: Solution  # with the intercept first
    penalty: float
    covariance: Floats | None  # of the coefficients, at penalty 0
    curve: Curve | None = None


class HeldOutErrors(NamedTuple):
    deviances: Floats  # along the grid, as far as it could be solved
    weight: float


def given_grid(model: Model) -> Floats:
    return np.unique(model.grid)[::-1]


def chosen_fit(
    model: Model,
    rule: FoldRule,
    grid: Floats,
    folds: Sequence[HeldOutErrors],
    thetas: Floats,
    slope_factors: Floats,
    fit_at: Callable[[float, Floats], ModelFit],
) -> ModelFit:
    """`thetas` are the solutions on all training rows along the grid. Each ends with its slopes."""
    count = min(len(thetas), *(len(fold.deviances) for fold in folds))
    errors = np.array([fold.deviances[:count] for fold in folds])
    weights = [fold.weight for fold in folds]
    mean = np.average(errors, axis=0, weights=weights)
    size = float(mean.max()) or 1.0  # Squares of squared errors could overflow.
    variance = np.average(((errors - mean) / size) ** 2, axis=0, weights=weights)
    standard_error = size * np.sqrt(variance / (len(folds) - 1))
    while True:
        chosen = best = int(np.argmin(mean[:count]))
        if model.penalty == "cv-1se":
            chosen = int(np.argmax(mean <= mean[best] + standard_error[best]))
        try:
            fit = fit_at(float(grid[chosen]), thetas[chosen])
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
        path=(thetas[:count, -len(slope_factors) :] * slope_factors).tolist(),
        best=grid[best],
        at_edge="largest" if best == 0 else "smallest" if best == count - 1 else None,
        unsolved=len(grid) - count,
    )
    return replace(fit, curve=curve)
