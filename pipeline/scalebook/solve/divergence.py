"""Refuse a model that has no finite optimum, and name the level or the column that is the cause."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from scalebook.design.families import Family
from scalebook.numerics.arrays import Floats, Mask
from scalebook.phrases import listed
from scalebook.solve.likelihood import EncodedBlock, EncodedRows
from scalebook.solve.newton import GlmProblem, Iterate, evaluate
from scalebook.solve.quadratic import CONDITION_LIMIT, UnsolvableError

_FAR = 1e6  # on the link's scale


def refuse_divergence(family: Family, rows: EncodedRows, iterate: Iterate) -> None:
    """Without a finite optimum, the steps go on in a direction where the loss has lost its curvature.

    An extreme value takes the curvature away too. But then the other rows' loss rises further on.
    """
    problem, step = iterate.problem, iterate.trial - iterate.theta
    assert iterate.first_hessian is not None
    first_curvature = float(step @ iterate.first_hessian @ step)
    length = math.sqrt(max(first_curvature / iterate.first_hessian[0, 0], 0))
    if iterate.step_size**2 > 1e-8 * first_curvature or length < 1e-6:
        return
    moving = np.abs(step) > 1e-3 * np.abs(step).max()
    if not _free(iterate)[moving].all():
        return
    if levels := _settled_levels(family, rows, problem):
        raise _refusal(problem, listed(levels, 5))
    names = [name for name, moves in zip(problem.names[1:], moving[1:], strict=True) if moves]
    iterate.suspicion = f"{listed(names)} {'separates' if len(names) == 1 else 'separate'} the outcomes"
    far = replace(iterate, trial=iterate.theta + _FAR / length * step, wants_hessian=False)
    far_loss = evaluate(family, rows, [far]).loss[0, 0] / problem.weight
    if far_loss <= iterate.loss * (1 + 1e-6) + 1e-9 * iterate.size:
        raise _refusal(problem, iterate.suspicion)


def refuse_lost_curvature(iterate: Iterate) -> None:
    """After the last step. Rounding may have ended a divergence before it was proved."""
    if iterate.suspicion:
        sizes = np.linalg.eigvalsh(iterate.hessian[np.ix_(_free(iterate), _free(iterate))])
        if sizes[0] * CONDITION_LIMIT <= sizes[-1]:
            raise _refusal(iterate.problem, f"{iterate.suspicion}, or has extreme values that nearly do")


def _free(iterate: Iterate) -> Mask:
    return np.asarray(~iterate.penalty.is_penalised | (iterate.penalty.strength == 0))


def _refusal(problem: GlmProblem, cause: str) -> UnsolvableError:
    where = "" if problem.held_out is None else " in the rows that one of the folds learns from"
    return UnsolvableError(
        f"the model has no finite optimum without a penalty{where}: {cause}",
        "Give model.penalty a value above 0 and leave that column penalised, pool thin levels, "
        "or clip or remove the column.",
    )


def _settled_levels(family: Family, rows: EncodedRows, problem: GlmProblem) -> list[str]:
    """Free levels in which the target is always at the edge of what the family allows."""
    if not problem.free_levels:
        return []
    counts, totals = np.asarray(sum(rows.map(partial(_outcomes, problem))))
    return [
        f"{problem.target} is always {totals[code] / counts[code]:g} in the level {name}"
        for code, name in problem.free_levels.items()
        if counts[code] and (totals[code] == 0 or (family.link == "logit" and totals[code] == counts[code]))
    ]


def _outcomes(problem: GlmProblem, block: EncodedBlock) -> Floats:
    """At each level: the problem's rows, and the sum of their targets."""
    levels = sum(block.sizes)
    if block.fold not in problem.learned_from:
        return np.zeros((2, levels))
    codes, targets = block.codes.ravel(), np.repeat(block.target, block.codes.shape[1])
    return np.array([np.bincount(codes, None, levels), np.bincount(codes, targets, levels)])
