"""The grid of penalties, and the choice among them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from scalebook.artifact.manifest import Curve
from scalebook.config import Model
from scalebook.errors import DataError
from scalebook.learn.folds import FoldRule
from scalebook.learn.scaling import ScaledPlan
from scalebook.numerics.arrays import Floats
from scalebook.solve.quadratic import Quadratic, UnsolvableError

_GRID_POINTS = 100
_LARGEST_RIDGE = 1000.0


@dataclass(frozen=True)
class ModelFit:
    """On the standardized features: each less its mean, over its deviation."""

    scaled: ScaledPlan
    intercept: float
    slopes: Floats
    penalty: float
    kkt_residual: float
    unique: bool
    covariance: Floats | None = None  # of the intercept and the slopes, at penalty 0
    curve: Curve | None = None


def grid_of(model: Model, problem: Quadratic, size: float = 1.0) -> Floats:
    """A penalty term matters in proportion to its size over the smallest eigenvalue that the data has.

    `size` is what the problem was divided by, to have a unit diagonal.
    """
    if model.grid:
        return np.unique(model.grid)[::-1]
    ratio, factors = model.l1_ratio, problem.factors[problem.factors > 0]
    top = 0.0
    if len(factors):
        top = problem.zeroing_penalty(ratio) if ratio else _LARGEST_RIDGE / factors.min() ** 2
    if not top or not problem.deviation:
        raise DataError(
            "the target is constant, or unrelated to every feature, so no penalty is better than another",
            "Check columns.target, or give model.penalty a number.",
        )
    sizes = np.linalg.eigvalsh(problem.gram)
    negligible = float(np.clip(1e-4 * sizes[sizes > 1e-12 * sizes[-1]][0], 1e-9 * sizes[-1], 1e-4))
    # The L1 term is in the response's units, like `top`. The L2 term has none.
    ends = [negligible * top * factors.min() / factors.max()] if ratio else []
    ends += [negligible / (1 - ratio) / factors.max() ** 2] if ratio < 1 else []
    return size * np.geomspace(top, min(ends), _GRID_POINTS)


def chosen_fit(
    model: Model,
    folds: FoldRule,
    grid: Floats,
    scores: Sequence[tuple[Floats, float]],
    path: Floats,
    fit_at: Callable[[int], ModelFit],
) -> ModelFit:
    """`scores` has each fold's held-out deviances and weight.

    A path stops at a penalty that cannot be solved.
    """
    count = min(len(path), *(len(deviances) for deviances, _ in scores))
    errors = np.array([one[:count] for one, _ in scores])
    weights = np.array([weight for _, weight in scores])
    mean = np.average(errors, axis=0, weights=weights)
    size = float(mean.max()) or 1.0  # Squares of squared errors could overflow.
    se = size * np.sqrt(
        np.average(((errors - mean) / size) ** 2, axis=0, weights=weights) / (len(scores) - 1)
    )
    while True:
        best = int(np.argmin(mean[:count]))
        chosen = int(np.argmax(mean <= mean[best] + se[best])) if model.penalty == "cv-1se" else best
        try:
            fit = fit_at(chosen)
            break
        except UnsolvableError:
            count = chosen
            if not count:
                raise
    curve = Curve(
        folds=len(scores),
        scheme=folds.scheme,
        penalty=grid[:count].tolist(),
        deviance=mean[:count].tolist(),
        mse=mean[:count].tolist() if model.family == "gaussian" else None,
        se=se[:count].tolist(),
        path=(path[:count] * (fit.scaled.scale / fit.scaled.deviation)).tolist(),
        best=grid[best],
        at_edge="largest" if best == 0 else "smallest" if best == count - 1 else None,
        unsolved=len(grid) - count,
    )
    return replace(fit, curve=curve)
