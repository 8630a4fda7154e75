"""State each training set's Poisson, gamma, Tweedie or binomial model as a problem, and have it solved."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np

from scalebook.config import INTERCEPT, Model
from scalebook.design.families import family_of, linked
from scalebook.errors import DataError
from scalebook.learn.basis import Basis, bases_of
from scalebook.learn.cross_validation import HeldOutErrors, ModelFit, chosen_fit, given_grid
from scalebook.learn.folds import FoldRule
from scalebook.learn.layout import ColumnLayout
from scalebook.learn.plan import FeaturePlan
from scalebook.learn.scaling import ScaledPlan, scaled_plan
from scalebook.learn.training_set import TrainingSet
from scalebook.numerics.arrays import Floats
from scalebook.parallel.threads import Execution
from scalebook.solve.glm import GlmSolver
from scalebook.solve.newton import GlmProblem
from scalebook.solve.penalty import Penalty
from scalebook.statistics.engine import Engine


def fit(
    model: Model, plans: Sequence[FeaturePlan], engine: Engine, rule: FoldRule | None, execution: Execution
) -> tuple[ScaledPlan, ModelFit]:
    first, *others = bases_of(plans)
    with _solver(model, first, engine, execution) as (solver, scaled):
        whole = solver.problems[0]
        if rule is None:
            return scaled, _final_fit(solver, float(model.penalty))
        grid = given_grid(model) if model.grid else solver.default_grid(whole)
        paths = solver.paths(grid)
        for basis in others:
            execution.progress("Cross-validating", len(paths), len(plans))
            with _solver(model, basis, engine, execution) as (fold_solver, _):
                paths += fold_solver.paths(grid)
        thetas = np.array(paths[0].thetas)
        folds = [HeldOutErrors(np.array(path.deviances), path.held_out_weight) for path in paths[1:]]
        fit_at = partial(_final_fit, solver)
        return scaled, chosen_fit(model, rule, grid, folds, thetas, scaled.slope_factors, fit_at)


def _final_fit(solver: GlmSolver, strength: float, start: Floats | None = None) -> ModelFit:
    whole = solver.problems[0]
    solution = solver.solve(whole, strength, start)
    return ModelFit(solution, strength, None if strength else solver.covariance(whole, solution.theta))


@contextmanager
def _solver(
    model: Model, basis: Basis, engine: Engine, execution: Execution
) -> Iterator[tuple[GlmSolver, ScaledPlan]]:
    """A solver of the basis's training sets, and the scaling of the first."""
    by_fold = engine.summaries(basis.question)
    _, whole = next(engine.folds.merged(by_fold))
    layout = ColumnLayout.of(basis, whole)
    scalings = [scaled_plan(*pair) for pair in basis.with_summaries(engine.folds, by_fold)]
    penalties = {}
    for scaled in scalings:
        factors = np.append(0.0, scaled.penalty_factors(model))
        penalties[_problem(model, scaled, layout, engine)] = Penalty(1.0, model.l1_ratio, factors)
    family = family_of(model.family, model.power)
    with engine.blocks.derived(layout.encode) as rows:
        yield GlmSolver(family, rows, penalties, layout.dense_width, execution.workers), scalings[0]


def _problem(model: Model, scaled: ScaledPlan, layout: ColumnLayout, engine: Engine) -> GlmProblem:
    training = scaled.plan.training
    free_levels = {
        place: f"{factor.name}={level}"
        for factor in scaled.plan.factors
        for place, level in zip(layout.level_places[factor.code], factor.levels, strict=False)
        if not model.penalty or factor.name in model.unpenalised
    }
    return GlmProblem(
        columns=layout.standardizer(scaled),
        names=[INTERCEPT, *(term.name for term in scaled.terms)],
        first_intercept=_first_intercept(model, training),
        learned_from=frozenset(training.folds),
        rows=training.inputs.rows,
        weight=training.inputs.weight,
        held_out=training.held_out,
        held_out_weight=1.0 if training.held_out is None else engine.inputs[training.held_out].weight,
        target=str(training.config.columns.target),
        free_levels=free_levels,
    )


def _first_intercept(model: Model, training: TrainingSet) -> float:
    columns = training.config.columns
    mean = training.moments(str(columns.target)).origin
    rate = mean / training.moments(columns.exposure).origin if columns.exposure else mean
    intercept = float(linked(rate, family_of(model.family, model.power).link)[0])
    if not math.isfinite(intercept):
        rows = "training row" if training.is_whole else "row that one of the folds learns from"
        raise DataError(
            f"{columns.target} is {mean[0]:g} in every {rows}, so the model has no finite optimum",
            "Check the target. For rare events, use fewer folds, or give model.penalty a number.",
        )
    return intercept - (float(training.moments(columns.offset).origin[0]) if columns.offset else 0)
