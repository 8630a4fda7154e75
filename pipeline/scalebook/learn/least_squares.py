"""Squared error. Every fold's model and its error come from the summaries, without the rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

import numpy as np

from scalebook.config import Model
from scalebook.design import nodes
from scalebook.learn.basis import bases_of
from scalebook.learn.cross_validation import HeldOutErrors, ModelFit, chosen_fit, far_features, given_grid
from scalebook.learn.folds import FoldRule
from scalebook.learn.plan import FeaturePlan
from scalebook.learn.scaling import ScaledPlan, response_constants, scaled_plan
from scalebook.numerics.arrays import Floats
from scalebook.parallel.threads import Execution, in_order
from scalebook.solve.paths import THREADED_WIDTH, default_grid, path
from scalebook.solve.penalty import Penalty
from scalebook.solve.quadratic import Quadratic, solve
from scalebook.statistics.engine import Engine
from scalebook.statistics.products import ColumnKey
from scalebook.statistics.summary import Summary


def fit(
    model: Model, plans: Sequence[FeaturePlan], engine: Engine, rule: FoldRule | None, execution: Execution
) -> tuple[ScaledPlan, ModelFit]:
    problems = _problems(model, plans, engine)
    whole = next(problems)
    if rule is None:
        return whole.scaled, whole.fit(float(model.penalty))
    grid = given_grid(model) if model.grid else default_grid(whole.quadratic, whole.penalty)
    workers = execution.workers if len(whole.keys) > THREADED_WIDTH else 1
    folds = []
    with in_order(partial(_LeastSquares.along, grid=grid), chain([whole], problems), workers) as paths:
        slopes, _ = next(paths)
        for _, errors in paths:
            assert errors is not None
            folds.append(errors)
            execution.progress("Cross-validating", 1 + len(folds), len(plans))

    def fit_at(place: int) -> ModelFit:
        return whole.fit(float(grid[place]), slopes[place])

    return whole.scaled, chosen_fit(model, rule, grid, folds, whole.scaled, slopes, fit_at)


@dataclass(frozen=True)
class _LeastSquares:
    """One training set's problem, on its standardized features."""

    scaled: ScaledPlan
    quadratic: Quadratic
    penalty: Penalty
    keys: list[ColumnKey]  # of the features, then of the response
    center: Floats
    scale: Floats
    mean: Floats  # of (x - center) / scale: what rounding the centers left over
    held_out: Summary | None

    def fit(self, strength: float, start: Floats | None = None) -> ModelFit:
        solution = solve(self.quadratic, self.penalty.at(strength), start)
        slopes = solution.theta
        response_center, _ = response_constants(self.scaled.plan.training)
        level = (self.center[-1] - response_center) / self.scale[-1]
        intercept = level + (self.mean[-1] - slopes @ self.mean[:-1])
        covariance = None if strength else self._covariance(slopes)
        return ModelFit(replace(solution, theta=np.append(intercept, slopes)), strength, covariance)

    def _covariance(self, slopes: Floats) -> Floats | None:
        freedom = self.scaled.plan.training.inputs.rows - len(slopes) - 1
        if freedom < 1:
            return None
        inverse = np.eye(len(slopes) + 1)
        inverse[1:, 1:] = np.linalg.inv(self.quadratic.gram)
        return inverse * max(self.quadratic.deviation**2 - float(slopes @ self.quadratic.cross), 0) / freedom

    def along(self, grid: Floats) -> tuple[Floats, HeldOutErrors | None]:
        """The slopes at each penalty, and their mean squared errors on any held-out rows."""
        slopes = path(self.quadratic, self.penalty, grid)
        if self.held_out is None or self.held_out.products is None:
            return slopes, None
        products = self.held_out.products.about(self.keys, self.center)
        # A residual is a combination of the columns 1, x - center and y - center.
        level = self.mean[-1] - slopes @ self.mean[:-1]
        of_response = np.full(len(slopes), 1 / self.scale[-1])
        residual = np.column_stack([-level, -slopes / self.scale[:-1], of_response]) * self.scale[-1]
        weight = float(products[0, 0])
        errors = ((residual @ products) * residual).sum(axis=1) / weight
        far = far_features(self.scaled, self.held_out)
        return slopes, HeldOutErrors(np.maximum(errors, 0), self.held_out.rows, weight, far)


def _problems(model: Model, plans: Sequence[FeaturePlan], engine: Engine) -> Iterator[_LeastSquares]:
    columns = plans[0].training.config.columns
    response: nodes.Number = nodes.Value(str(columns.target))
    if columns.offset is not None:
        response = nodes.Sum((1.0, -1.0), (response, nodes.Value(columns.offset)))
    for basis in bases_of(plans, response):
        by_fold = engine.summaries(basis.question)
        for plan, summary in basis.with_summaries(engine.folds, by_fold):
            held_out = None if plan.training.held_out is None else by_fold[plan.training.held_out]
            yield _problem(model, scaled_plan(plan, summary), ColumnKey(response), summary, held_out)


def _problem(
    model: Model, scaled: ScaledPlan, response: ColumnKey, summary: Summary, held_out: Summary | None
) -> _LeastSquares:
    assert summary.products is not None
    _, response_scale = response_constants(scaled.plan.training)
    of_response = summary.moments_of([response])
    keys = [*(term.key for term in scaled.terms), response]
    center = np.append(scaled.moments.origin, of_response.origin)
    scale = np.append(scaled.deviation, response_scale)
    products = summary.products.about(keys, center)
    products /= products[0, 0]
    mean = products[0, 1:] / scale
    covariance = products[1:, 1:] / scale / scale[:, None] - np.outer(mean, mean)
    covariance = (covariance + covariance.T) / 2
    if not of_response.varies[0]:
        covariance[:, -1] = 0  # A constant response leaves nothing to explain, and only rounding to fit.
    quadratic = Quadratic(
        gram=np.ascontiguousarray(covariance[:-1, :-1]),
        cross=covariance[:-1, -1].copy(),
        deviation=float(np.sqrt(max(covariance[-1, -1], 0))),
        names=[term.name for term in scaled.terms],
    )
    penalty = Penalty.elastic_net(model.l1_ratio, scaled.penalty_factors(model))
    return _LeastSquares(scaled, quadratic, penalty, keys, center, scale, mean, held_out)
