"""Squared error. Every fold's model and its error come from the summaries, without the rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from scalebook.config import Config
from scalebook.design import nodes
from scalebook.learn.basis import Basis, summaries
from scalebook.learn.evidence import Evidence
from scalebook.learn.folds import FoldRule
from scalebook.learn.models.cross_validation import ModelFit, chosen_fit, grid_of
from scalebook.learn.plan import FeaturePlan
from scalebook.learn.scaling import ScaledPlan, response_constants, scaled
from scalebook.numerics.arrays import Floats
from scalebook.parallel.threads import Execution, in_order
from scalebook.solve.quadratic import Quadratic, path, solve
from scalebook.statistics.products import ColumnKey
from scalebook.statistics.summary import Summary


def response_of(config: Config) -> nodes.Number:
    target = nodes.Value(str(config.columns.target))
    offset = config.columns.offset
    return target if offset is None else nodes.Sum((1.0, -1.0), (target, nodes.Value(offset)))


@dataclass(frozen=True)
class _LeastSquares:
    scaled: ScaledPlan
    keys: list[ColumnKey]  # of the features, then of the response
    center: Floats
    scale: Floats
    mean: Floats  # of (x - center) / scale: what rounding the centers left over
    response_center: float
    quadratic: Quadratic

    @classmethod
    def of(cls, plan: FeaturePlan, summary: Summary) -> "_LeastSquares":
        assert summary.products is not None
        found = scaled(plan, summary)
        (c_y, s_y) = response_constants(plan.training)
        keys = [*(term.key for term in found.terms), ColumnKey(response_of(plan.training.config))]
        response = summary.moments_of(keys[-1:])
        center = np.append(found.moments.origin, response.origin)
        scale = np.append(found.deviation, s_y)
        products = summary.products.about(keys, center)
        products /= products[0, 0]
        mean = products[0, 1:] / scale
        covariance = products[1:, 1:] / scale / scale[:, None] - np.outer(mean, mean)
        covariance = (covariance + covariance.T) / 2
        # A constant response leaves nothing to explain, and only rounding to fit.
        cross = covariance[:-1, -1].copy() if response.varies[0] else np.zeros(len(keys) - 1)
        deviation = float(np.sqrt(max(covariance[-1, -1], 0))) if response.varies[0] else 0.0
        names = [term.name for term in found.terms]
        quadratic = Quadratic(
            np.ascontiguousarray(covariance[:-1, :-1]), cross, found.penalty_factors, deviation, names
        )
        return cls(found, keys, center, scale, mean, c_y, quadratic)

    def fit(self, penalty: float, l1_ratio: float, start: Floats | None = None) -> ModelFit:
        solution = solve(self.quadratic, penalty, l1_ratio, start)
        level = (self.center[-1] - self.response_center) / self.scale[-1]
        intercept = float(level + (self.mean[-1] - solution.theta @ self.mean[:-1]))
        covariance = None if penalty else self._covariance(solution.theta)
        return ModelFit(
            self.scaled,
            intercept,
            solution.theta,
            penalty,
            solution.kkt_residual,
            solution.unique,
            covariance,
        )

    def _covariance(self, theta: Floats) -> Floats | None:
        freedom = self.scaled.plan.training.summary.rows - len(theta) - 1
        if freedom < 1:
            return None
        inverse = np.eye(len(theta) + 1)
        inverse[1:, 1:] = np.linalg.inv(self.quadratic.gram)
        return inverse * max(self.quadratic.deviation**2 - float(theta @ self.quadratic.cross), 0) / freedom

    def squared_errors(self, slopes: Floats, held_out: Summary) -> tuple[Floats, float]:
        """Each model's weighted mean squared error on other rows, in original units; and their weight."""
        assert held_out.products is not None
        products = held_out.products.about(self.keys, self.center)
        # A residual is a combination of the columns 1, x - center and y - center.
        level = self.mean[-1] - slopes @ self.mean[:-1]
        residual = np.column_stack(
            [-level, -slopes / self.scale[:-1], np.full(len(slopes), 1 / self.scale[-1])]
        )
        residual *= self.scale[-1]
        weight = float(products[0, 0])
        return np.maximum(((residual @ products) * residual).sum(axis=1) / weight, 0), weight


def fit(bases: Sequence[Basis], evidence: Evidence, folds: FoldRule | None, execution: Execution) -> ModelFit:
    model = evidence.config.model
    assert model is not None
    rounds: Iterator[tuple[FeaturePlan, Summary, Summary | None]]
    rounds = (one for basis in bases for one in summaries(basis, evidence, with_products=True))
    whole = _LeastSquares.of(*next(rounds)[:2])
    if folds is None:
        return whole.fit(float(model.penalty), model.l1_ratio)
    grid = grid_of(model, whole.quadratic)

    def solved(task: tuple[_LeastSquares, Summary | None]) -> tuple[Floats, float]:
        problem, held_out = task
        slopes = path(problem.quadratic, grid, model.l1_ratio)
        return (slopes, 0.0) if held_out is None else problem.squared_errors(slopes, held_out)

    tasks = chain(
        [(whole, None)], ((_LeastSquares.of(plan, summary), held_out) for plan, summary, held_out in rounds)
    )
    found = []
    # Small systems spend their time in Python, where threads only contend.
    with in_order(solved, tasks, execution.workers if len(whole.keys) > 200 else 1) as results:
        for result in results:
            found.append(result)
            execution.progress("Cross-validating", len(found), len(evidence.sets))
    (slopes, _), *scores = found
    return chosen_fit(
        model, folds, grid, scores, slopes, lambda at: whole.fit(float(grid[at]), model.l1_ratio, slopes[at])
    )
