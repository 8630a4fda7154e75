"""Fit a Poisson, gamma, Tweedie or binomial model, with its penalty chosen by cross-validation."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import numpy as np

from scalebook.design.families import family_of, linked
from scalebook.errors import DataError
from scalebook.learn.basis import Basis, summaries
from scalebook.learn.evidence import Evidence, TrainingSet
from scalebook.learn.folds import FoldRule
from scalebook.learn.models.cross_validation import ModelFit, chosen_fit, grid_of
from scalebook.learn.models.divergence import refuse_divergence, refuse_lost_curvature
from scalebook.learn.models.likelihood import ColumnLayout
from scalebook.learn.models.newton import INFINITE_PENALTY, MOST_PASSES, GlmProblem, Iterate, NewtonSolver
from scalebook.learn.scaling import scaled
from scalebook.numerics.arrays import Floats
from scalebook.parallel.threads import Execution
from scalebook.solve.quadratic import KKT_LIMIT, UnsolvableError, checked_residual, solve

_STAGES = 8  # A path is followed in about this many stages, each a few penalties wide.
_HESSIAN_CELLS = 2**24  # over the models of one stage


def fit(bases: Sequence[Basis], evidence: Evidence, folds: FoldRule | None, execution: Execution) -> ModelFit:
    model = evidence.config.model
    assert model is not None
    with ExitStack() as stack:
        solver, nulls = _start(bases[0], evidence, execution, stack)
        null = nulls[0]
        if folds is None:
            return _final(solver, null, null.at(float(model.penalty), model.l1_ratio))
        grid = grid_of(model, null.quadratic(2 * null.loss), null.size)
        (path, *others) = _paths(solver, nulls, grid, model.l1_ratio)
        done = len(nulls)
        for basis in bases[1:]:
            execution.progress("Cross-validating", done, len(evidence.sets))
            with ExitStack() as own:
                others += _paths(*_start(basis, evidence, execution, own), grid, model.l1_ratio)
            done += len(basis.plans)

        def fit_at(index: int) -> ModelFit:
            start = replace(
                null.at(float(grid[index]), model.l1_ratio), trial=path.thetas[index], loss=math.inf
            )
            return _final(solver, null, start)

        scores = [(np.array(one.deviances), one.weight) for one in others]
        return chosen_fit(model, folds, grid, scores, np.array(path.thetas)[:, 1:], fit_at)


def _start(
    basis: Basis, evidence: Evidence, execution: Execution, stack: ExitStack
) -> tuple[NewtonSolver, list[Iterate]]:
    """The basis's rows, and each of its training sets' model at an infinite penalty."""
    request = evidence.config.model
    rounds = list(summaries(basis, evidence, with_products=False))
    assert request is not None
    _, summary, held_out = rounds[0]
    # Any number may have gaps in rows that this summary does not cover.
    covered = summary if held_out is None else summary.merge(held_out)
    layout = ColumnLayout.of(basis, covered, evidence.sets[0].summary.rows)
    family = family_of(request.family, request.power)
    rows = stack.enter_context(evidence.rows.derived(layout.encode))
    solver = NewtonSolver(family, rows, execution.workers, slow=0.15 if layout.dense_width <= 16 else 0.3)
    nulls = []
    for plan, summary, _ in rounds:
        found = scaled(plan, summary)
        theta = np.append(_first_intercept(plan.training, solver), np.zeros(len(found.terms)))
        nulls.append(
            Iterate(GlmProblem(found, layout.standardizer(found)), INFINITE_PENALTY, 1.0, theta, theta)
        )
    for one in nulls[1:] if len(nulls) > 2 and summary.rows > 10**5 else ():
        one.wants_hessian = False
    check = partial(refuse_divergence, solver) if request.unpenalised else None
    solver.converge(nulls, 1e-9, [one for one in nulls if one.wants_hessian], check)
    if not all(math.isfinite(one.loss) for one in nulls):
        raise DataError(
            "the model's mean overflows before any feature enters it",
            "Check that the offset is on the link's scale: log exposure, not exposure.",
        )
    for one in nulls:
        refuse_lost_curvature(one)
        one.problem.needs_own_hessian = False
    return solver, nulls


def _first_intercept(training: TrainingSet, solver: NewtonSolver) -> float:
    columns = training.config.columns
    target = training.moments(str(columns.target))
    rate = target.origin / training.moments(columns.exposure).origin if columns.exposure else target.origin
    intercept = float(linked(rate, solver.family.link)[0])
    if not math.isfinite(intercept):
        rows = "training row" if training.is_whole else "row that one of the folds learns from"
        raise DataError(
            f"{columns.target} is {target.origin[0]:g} in every {rows}, so the model has no finite optimum",
            "Check the target. For rare events, use fewer folds, or give model.penalty a number.",
        )
    return intercept - (float(training.moments(columns.offset).origin[0]) if columns.offset else 0)


class _Path:
    def __init__(self, null: Iterate) -> None:
        self.last, self.weight = null, null.problem.held_out_weight
        self.thetas, self.deviances = list[Floats](), list[float]()


def _paths(solver: NewtonSolver, nulls: Sequence[Iterate], grid: Floats, l1_ratio: float) -> list[_Path]:
    paths = [_Path(null) for null in nulls]
    rows = nulls[0].problem.training.summary.rows
    width = max(
        min(math.ceil(len(grid) / _STAGES), _HESSIAN_CELLS // sum(len(null.theta) ** 2 for null in nulls)), 1
    )
    for start in range(0, len(grid), width):
        stage = [
            [path.last.at(penalty, l1_ratio) for penalty in grid[start : start + width].tolist()]
            for path in paths
        ]
        models = [model for own in stage for model in own]
        leaders = [own[len(own) // 2] for own in stage if own is stage[0] or own[0].problem.needs_own_hessian]
        solver.propose(models)
        # The held-out deviance is less sensitive to the coefficients where there are many rows.
        unsolved = solver.converge(models, 2e-5 if rows > 10**5 else 1e-7, leaders)
        solved = min((own.index(model) for own in stage for model in own if model in unsolved), default=width)
        if not start + solved:
            raise _stuck(models[0])
        for path, own in zip(paths, stage, strict=True):
            path.thetas += [model.trial for model in own[:solved]]
            path.deviances += [model.held_out_deviance for model in own[:solved]]
            path.last = own[-1]
        if unsolved:
            break
    return paths


def _final(solver: NewtonSolver, null: Iterate, model: Iterate) -> ModelFit:
    """With its own Hessian in every pass, until only rounding is left."""
    deviance, before = 2 * null.loss, math.inf
    if not model.penalty:
        solve(null.quadratic(deviance), 0.0, 0.0)  # It refuses collinear features by name.
    if math.isfinite(model.loss):
        model.propose()
    for _ in range(MOST_PASSES):
        model.wants_hessian = True
        if not model.take(solver.evaluate([model]), 0):
            continue
        model.propose()
        refuse_divergence(solver, model)
        size = model.step_size / math.sqrt(max(deviance, 1e-8 * model.size))
        if size <= 1e-11 or before / 2 <= size <= 1e-8:
            break
        before = size
    else:
        refuse_lost_curvature(model)
        raise _stuck(model)
    refuse_lost_curvature(model)
    quadratic = model.quadratic(max(deviance, 1e-8 * model.size))
    penalty = model.penalty / model.size
    residual = checked_residual(quadratic, model.theta, penalty, model.l1_ratio, 10 * KKT_LIMIT)
    solution = solve(quadratic, penalty, model.l1_ratio, model.theta)
    covariance = None if model.penalty else _covariance(solver, model)
    theta = solution.theta
    return ModelFit(
        model.problem.scaled, float(theta[0]), theta[1:], model.penalty, residual, solution.unique, covariance
    )


def _covariance(solver: NewtonSolver, model: Iterate) -> Floats | None:
    freedom = model.problem.training.summary.rows - len(model.theta)
    sums = solver.evaluate([model], expected=True)
    if solver.family.has_dispersion and freedom < 1:
        return None
    dispersion = sums.pearson / freedom if solver.family.has_dispersion else 1.0
    return np.asarray(dispersion * np.linalg.inv(model.problem.hessian(sums.hessians[0])), np.float64)


def _stuck(model: Iterate) -> UnsolvableError:
    return UnsolvableError(
        f"the model did not converge at penalty {model.penalty:g} in {MOST_PASSES} passes",
        "Raise model.penalty, clip features that have extreme values, or remove nearly collinear ones.",
    )
