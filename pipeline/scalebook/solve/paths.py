"""A grid of strengths for a penalty, and a quadratic's solutions along it."""

from collections.abc import Iterator

import numpy as np

from scalebook.errors import DataError
from scalebook.numerics.arrays import Floats
from scalebook.solve.penalty import Penalty
from scalebook.solve.quadratic import (
    KKT_LIMIT,
    ROUNDING,
    Quadratic,
    UnsolvableError,
    checked_residual,
    descents,
    solve,
)

THREADED_WIDTH = 200  # Narrower systems spend their time in Python, where threads only contend.
_GRID_POINTS = 100
_LARGEST_RIDGE = 1000.0


def default_grid(problem: Quadratic, penalty: Penalty) -> Floats:
    """A penalty term matters in proportion to its size over the smallest eigenvalue that the data has."""
    lasso = penalty.lasso[penalty.lasso > 0]
    only_ridge = penalty.ridge[penalty.is_penalised & (penalty.lasso == 0)]
    zeroing = problem.zeroing_strength(penalty)
    top = max(zeroing, _LARGEST_RIDGE / only_ridge.min(initial=np.inf))
    if not top or not problem.deviation:
        raise DataError(
            "the target is constant, or unrelated to every feature, so no penalty is better than another",
            "Check columns.target, or give model.penalty a number.",
        )
    sizes = np.linalg.eigvalsh(problem.gram)
    smallest, largest = sizes[sizes > 1e-12 * sizes[-1]][0], sizes[-1]
    negligible = float(np.clip(1e-4 * smallest, 1e-9 * largest, 1e-4))
    # The L1 term is in the response's units, like `top`. The L2 term has none.
    l1_end = negligible * zeroing * lasso.min() / lasso.max() if zeroing else np.inf
    l2_end = negligible / penalty.ridge.max() if penalty.ridge.any() else np.inf
    return problem.unit * np.geomspace(top, min(l1_end, l2_end), _GRID_POINTS)


def path(problem: Quadratic, penalty: Penalty, grid: Floats) -> Floats:
    """A row for each strength, largest first, as far down as they can be solved."""
    if not len(problem.cross):
        return np.zeros((len(grid), 0))
    solutions = []
    try:
        for theta in _solutions(problem, penalty, grid):
            solutions.append(theta)
    except UnsolvableError:
        if not solutions:
            raise
    return np.array(solutions)


def _solutions(problem: Quadratic, penalty: Penalty, grid: Floats) -> Iterator[Floats]:
    positive, ridge = grid[grid > 0], penalty.ridge[penalty.ridge > 0]
    if not penalty.sticks_at_zero.any() and len(ridge) and ridge.max() <= 1e6 * ridge.min():
        yield from _ridge_path(problem, penalty, positive)
    else:
        for strength, theta in zip(positive, descents(problem, penalty, positive.tolist()), strict=True):
            checked_residual(problem, penalty.at(strength), theta, 100 * KKT_LIMIT)
            yield theta
    if len(positive) < len(grid):
        yield solve(problem, penalty.at(0.0)).theta


def _ridge_path(problem: Quadratic, penalty: Penalty, strengths: Floats) -> Floats:
    """One eigendecomposition serves every strength, once the free coefficients are eliminated."""
    free, gram = ~penalty.is_penalised, problem.gram
    factors = np.sqrt(penalty.ridge[~free])
    given = np.column_stack([gram[np.ix_(free, ~free)], problem.cross[free]])
    by_free = np.linalg.lstsq(gram[np.ix_(free, free)], given)[0] if free.any() else given
    reduced = np.column_stack([gram[np.ix_(~free, ~free)], problem.cross[~free]])
    reduced -= gram[np.ix_(~free, free)] @ by_free
    sizes, directions = np.linalg.eigh(reduced[:, :-1] / factors / factors[:, None])
    real = sizes > ROUNDING * sizes[-1]
    along = (reduced[:, -1] / factors @ directions[:, real]) / (sizes[real] + strengths[:, None])
    theta = np.zeros((len(strengths), len(free)))
    theta[:, ~free] = along @ directions[:, real].T / factors
    theta[:, free] = by_free[:, -1] - theta[:, ~free] @ by_free[:, :-1].T
    return theta
