"""Choose the penalty from the folds' summaries. No row is read again, and nothing leaks between folds."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate

import numpy as np

from scalebook.arrays import Floats
from scalebook.artifact.manifest import Curve
from scalebook.config import Model, Scaling
from scalebook.errors import DataError
from scalebook.learn.equations import Equations
from scalebook.learn.folds import Fold, Folds
from scalebook.learn.products import Term
from scalebook.learn.solve import path, zeroing_penalty
from scalebook.learn.summary import Summary
from scalebook.parallel import Execution, in_order
from scalebook.phrases import counted

_GRID_POINTS = 100
_LARGEST_RIDGE = 1000.0


def default_grid(equations: Equations, l1_ratio: float) -> Floats:
    """A penalty term matters in proportion to its size over the smallest eigenvalue that the data has."""
    top = zeroing_penalty(equations, l1_ratio) if l1_ratio else _LARGEST_RIDGE
    if not top or not len(equations.cross):
        raise DataError(
            "the target is constant, or unrelated to every feature, so no penalty is better than another",
            "Check columns.target, or give model.penalty a number.",
        )
    sizes = np.linalg.eigvalsh(equations.gram)
    negligible = float(np.clip(1e-4 * sizes[sizes > 1e-12 * sizes[-1]][0], 1e-9 * sizes[-1], 1e-4))
    # The L1 term is in the response's units, like `top`. The L2 term has none.
    ends = ([negligible * top] if l1_ratio else []) + ([negligible / (1 - l1_ratio)] if l1_ratio < 1 else [])
    return np.geomspace(top, min(ends), _GRID_POINTS)


def _rounds(parts: list[Summary], expanding: bool) -> Iterator[tuple[Summary, Summary]]:
    """Each held-out fold, after the summary of the rows that predict it."""
    before = accumulate(parts[:-1], Summary.merge)
    if expanding:
        yield from zip(before, parts[1:], strict=True)
        return
    after = list(accumulate(reversed(parts[1:]), Summary.merge))
    yield after.pop(), parts[0]
    for earlier, held_out in zip(before, parts[1:], strict=True):
        yield earlier.merge(after.pop() if after else None), held_out


def cross_validate(
    summaries: Mapping[Fold, Summary],
    folds: Folds,
    terms: Sequence[Term],
    whole: Equations,
    model: Model,
    scaling: Scaling,
    execution: Execution,
) -> tuple[float, Curve]:
    parts = [summaries[fold] for fold in sorted(summaries)]
    expanding = folds.scheme == "time"
    if (count := len(parts) - expanding) < 2:
        raise DataError(
            f"cross-validation needs 2 folds, but the training rows fall into {counted(count, 'fold')}",
            "Use more rows or keys, check model.folds, or give model.penalty a number.",
        )
    grid = np.unique(model.grid)[::-1] if model.grid else default_grid(whole, model.l1_ratio)

    def score(pair: tuple[Summary, Summary]) -> tuple[Floats, float]:
        equations = Equations.of(pair[0], terms, scaling)
        return equations.squared_errors(path(equations, grid, model.l1_ratio), pair[1])

    scores = []
    # Small systems spend their time in Python, where threads only contend.
    with in_order(score, _rounds(parts, expanding), execution.workers if len(terms) > 200 else 1) as results:
        for result in results:
            scores.append(result)
            execution.progress("Cross-validating", len(scores), count)
    errors, weights = np.array([error for error, _ in scores]), np.array([weight for _, weight in scores])
    mse = np.average(errors, axis=0, weights=weights)
    size = float(mse.max()) or 1.0  # Squares of squared errors could overflow.
    se = size * np.sqrt(np.average(((errors - mse) / size) ** 2, axis=0, weights=weights) / (count - 1))
    best = int(np.argmin(mse))
    chosen = int(np.argmax(mse <= mse[best] + se[best])) if model.penalty == "cv-1se" else best
    curve = Curve(
        folds=count,
        scheme=folds.scheme,
        penalty=grid.tolist(),
        mse=mse.tolist(),
        se=se.tolist(),
        path=whole.for_all_features(path(whole, grid, model.l1_ratio)).tolist(),
        best=grid[best],
        at_edge="largest" if best == 0 else "smallest" if best == len(grid) - 1 else None,
    )
    return float(grid[chosen]), curve
