"""Refuse a model that has no finite optimum, and name the level or the column that is the cause."""

import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from scalebook.design.design import Factor
from scalebook.design.levels import LevelInput
from scalebook.learn.models.newton import GlmProblem, Iterate, NewtonSolver
from scalebook.numerics.arrays import Floats, Mask
from scalebook.phrases import listed
from scalebook.solve.quadratic import CONDITION_LIMIT, UnsolvableError
from scalebook.statistics.blocks import TrainingBlock

_FAR = 1e6  # on the link's scale


def refuse_divergence(solver: NewtonSolver, model: Iterate) -> None:
    """Without a finite optimum, the steps go on in a direction where the loss has lost its curvature.

    An extreme value takes the curvature away too. But then the other rows' loss rises further on.
    """
    problem, step = model.problem, model.trial - model.theta
    assert problem.first_hessian is not None
    first_curvature = float(step @ problem.first_hessian @ step)
    length = math.sqrt(max(first_curvature / problem.first_hessian[0, 0], 0))
    if model.step_size**2 > 1e-8 * first_curvature or length < 1e-6:
        return
    moving = np.abs(step) > 1e-3 * np.abs(step).max()
    if not _free(model)[moving].all():
        return
    if levels := list(_settled_levels(problem, solver)):
        raise _refusal(problem, listed(levels, 5))
    names = [name for name, moves in zip(problem.names[1:], moving[1:], strict=True) if moves]
    problem.suspicion = f"{listed(names)} {'separates' if len(names) == 1 else 'separate'} the outcomes"
    far = replace(model, trial=model.theta + _FAR / length * step, wants_hessian=False)
    if solver.evaluate([far]).loss[0, 0] / problem.weight <= model.loss * (1 + 1e-6) + 1e-9 * model.size:
        raise _refusal(problem, problem.suspicion)


def refuse_lost_curvature(model: Iterate) -> None:
    """After the last step. Rounding may have ended a divergence before it was proved."""
    if model.problem.suspicion:
        sizes = np.linalg.eigvalsh(model.hessian[np.ix_(_free(model), _free(model))])
        if sizes[0] * CONDITION_LIMIT <= sizes[-1]:
            raise _refusal(model.problem, f"{model.problem.suspicion}, or has extreme values that nearly do")


def _free(model: Iterate) -> Mask:
    return np.asarray((model.problem.factors == 0) | (model.penalty == 0))


def _refusal(problem: GlmProblem, cause: str) -> UnsolvableError:
    where = "" if problem.training.is_whole else " in the rows that one of the folds learns from"
    return UnsolvableError(
        f"the model has no finite optimum without a penalty{where}: {cause}",
        "Give model.penalty a value above 0 and leave that column penalised, pool thin levels, "
        "or clip or remove the column.",
    )


def _outcomes(
    categories: Sequence[LevelInput], factors: Sequence[Factor], target: str, block: TrainingBlock
) -> Floats:
    """For each level in turn: its rows, and the sum of its targets."""
    values, found = block.values(categories), []
    for factor in factors:
        codes = values.code(factor.code) % (len(factor.levels) + 1)
        size = len(factor.levels) + 1
        found.append([np.bincount(codes, one, size)[:-1] for one in (None, values.numbers[target])])
    return np.hstack([np.empty((2, 0)), *found])


def _settled_levels(problem: GlmProblem, solver: NewtonSolver) -> Iterator[str]:
    """Levels in which the target is always at the edge of what the family allows."""
    plan, training, config = problem.scaled.plan, problem.training, problem.training.config
    assert config.model is not None
    target = str(config.columns.target)
    factors = [
        one for one in plan.factors if not config.model.penalty or one.name in config.model.unpenalised
    ]
    if not factors:
        return
    count = partial(_outcomes, [one.input for one in plan.categories.values()], factors, target)
    by_fold = training.evidence.by_fold(count, operator.add)
    totals = np.sum([by_fold[fold] for fold in training.folds], axis=0).T
    levels = [f"{one.name}={level}" for one in factors for level in one.levels]
    for level, (rows, total) in zip(levels, totals, strict=True):
        if rows and (total == 0 or (solver.family.link == "logit" and total == rows)):
            yield f"{target} is always {total / rows:g} in the level {level}"
