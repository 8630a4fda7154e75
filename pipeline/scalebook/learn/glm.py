"""Fit a model by passes over its rows, at one penalty or at the best of a grid."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from scalebook.config import Model
from scalebook.learn.basis import bases_of
from scalebook.learn.cross_validation import HeldOutErrors, ModelFit, chosen_fit, given_grid
from scalebook.learn.folds import FoldRule
from scalebook.learn.likelihoods import Likelihood, stated
from scalebook.learn.plan import FeaturePlan
from scalebook.learn.scaling import ScaledPlan
from scalebook.numerics.arrays import Floats
from scalebook.parallel.threads import Execution
from scalebook.solve.glm import GlmPath, GlmSolver
from scalebook.statistics.engine import Engine

# Counts and shares are taken to vary as chance makes them, unless Pearson's dispersion is above this.
_OVERDISPERSED = 2


def fit(
    model: Model, plans: Sequence[FeaturePlan], engine: Engine, rule: FoldRule | None, execution: Execution
) -> tuple[ScaledPlan, ModelFit]:
    first, *others = bases_of(plans)
    with stated(model, first, engine, execution) as (solver, (whole, *in_first)):
        if rule is None:
            return whole.scaled, _final_fit(solver, whole, float(model.penalty))
        grid = given_grid(model) if model.grid else solver.default_grid(whole.problem)
        path, *fold_paths = solver.paths(grid)
        folds = list(map(_errors, in_first, fold_paths))
        for basis in others:
            execution.progress("Cross-validating", 1 + len(folds), len(plans))
            with stated(model, basis, engine, execution) as (fold_solver, likelihoods):
                folds += map(_errors, likelihoods, fold_solver.paths(grid))
        slopes = np.array([whole.coefficients(theta)[1:] for theta in path.thetas])

        def fit_at(place: int) -> ModelFit:
            return _final_fit(solver, whole, float(grid[place]), path.thetas[place])

        return whole.scaled, chosen_fit(model, rule, grid, folds, whole.scaled, slopes, fit_at)


def _errors(fold: Likelihood, path: GlmPath) -> HeldOutErrors:
    deviances = np.array(path.deviances) * fold.layout.target_scale**2
    return HeldOutErrors(deviances, fold.held_out_rows, fold.problem.held_out_weight, fold.far_features)


def _final_fit(
    solver: GlmSolver, whole: Likelihood, strength: float, start: Floats | None = None
) -> ModelFit:
    solution = solver.solve(whole.problem, strength, start)
    fitted = ModelFit(replace(solution, theta=whole.coefficients(solution.theta)), strength)
    freedom = whole.problem.rows - len(solution.theta)
    has_constraints = whole.penalty().signs.any()
    if strength or has_constraints or (solver.family.has_dispersion and freedom < 1):
        return fitted
    residuals, information = solver.residuals_and_information(whole.problem, solution.theta)
    pearson = residuals.pearson / freedom if freedom > 0 else 0.0
    dispersion = pearson if solver.family.has_dispersion or pearson > _OVERDISPERSED else None
    to_coefficients = whole.unit * whole.parameters.matrix
    covariance = to_coefficients @ (to_coefficients @ np.linalg.inv(information)).T
    if dispersion is None:
        return replace(fitted, covariance=covariance)
    return replace(
        fitted, covariance=dispersion * covariance, dispersion=dispersion * whole.layout.target_scale**2
    )
