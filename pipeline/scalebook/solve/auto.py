"""Choose each group's ridge penalty by restricted likelihood, and the steps that the rows support.

A ridge penalty says that a group's coefficients are drawn from one normal distribution about 0. Its variance
is estimated by the update of Fellner and Schall, as Wood and Fasiolo (2017) give it for any family. Each pass
over the rows gives a quadratic model of the loss, and several updates are made on that.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, lapack

from scalebook.numerics.arrays import Floats, Integers, Mask
from scalebook.solve.cholesky import ActiveSetCholesky
from scalebook.solve.glm import GlmSolver
from scalebook.solve.likelihood import Residuals
from scalebook.solve.newton import INFINITE, GlmProblem, Iterate, evaluate
from scalebook.solve.penalty import Penalty
from scalebook.solve.quadratic import Quadratic, descend
from scalebook.solve.stepwise import supported_steps

_MOST_PASSES = 60
_PASSES_WITH_STEPS = 20  # After these the choice of steps stands, so that it cannot go round in circles.
_MOST_UPDATES = 8  # in one pass
# Penalties, as multiples of the mean information in a row.
_WEAKEST, _FIRST, _STRONGEST = 1e-9, 1e-3, 1e9
_NO_FREEDOM = 0.002
# The search ends when a step changes the scaled deviance by less than this. Chance alone changes it by 1.
_NEGLIGIBLE = 0.02


class Group(NamedTuple):
    """Coefficients that share one penalty."""

    places: slice
    are_steps: bool = False  # Each is 0 unless the rows support it.


@dataclass(frozen=True)
class Start:
    theta: Floats
    strengths: Floats  # for each group


@dataclass(frozen=True)
class Posterior:
    """The coefficients under a quadratic model of the loss and a penalty."""

    theta: Floats
    active: Integers  # those that are not held at 0
    root: Floats  # root' root is their covariance, in units of the noise
    freedoms: Floats  # each coefficient's share of the effective degrees of freedom


@dataclass(frozen=True)
class Tuned:
    iterate: Iterate  # with the chosen penalty, and close to its optimum
    strengths: Floats  # for each group
    dispersion: float
    posterior: Posterior

    def std_errors(self, combinations: Floats) -> Floats:
        """Of each row's combination of the coefficients."""
        spread = combinations[:, self.posterior.active] @ self.posterior.root.T
        return np.asarray(np.sqrt(_noise(self.iterate, self.dispersion) * np.square(spread).sum(axis=1)))


def tune(
    solver: GlmSolver, problem: GlmProblem, groups: Sequence[Group], start: Start | None = None
) -> Tuned:
    """The coefficients outside the groups are not penalised."""
    null = solver.null_model(problem)
    strengths = np.full(len(groups), null.size * max(_FIRST, 1 / problem.rows))
    is_left_out = np.zeros(len(null.theta), bool)
    for group in groups:
        is_left_out[group.places] = group.are_steps
    if start:
        strengths = start.strengths
        is_left_out &= start.theta == 0
    penalty = _penalty(null.penalty, groups, strengths, is_left_out)
    iterate = solver.started(problem, penalty, start.theta if start else None)
    tuned = Tuned(iterate, strengths, math.nan, _posterior(*iterate.quadratic(), iterate.trial))
    for passes in range(_MOST_PASSES):
        iterate.wants_hessian = True
        sums = evaluate(solver.family, solver.rows, [iterate], expected=True)
        if not iterate.take(sums, 0):
            continue
        freedom = problem.rows - float(tuned.posterior.freedoms.sum())
        dispersion = _dispersion(solver, iterate, sums.residuals, freedom)
        if passes < _PASSES_WITH_STEPS:
            _choose_steps(iterate, groups, tuned.strengths, dispersion)
        tuned = _updated(iterate, groups, tuned.strengths, dispersion)
        iterate.propose()
        if iterate.step_size**2 * problem.weight <= _NEGLIGIBLE * dispersion:
            break
    return tuned


def _dispersion(solver: GlmSolver, iterate: Iterate, residuals: Residuals, freedom: float) -> float:
    """The variance of the scores over their information. Pearson's would follow a few tiny exposures."""
    problem = iterate.problem
    estimate = residuals.score_squares / residuals.information * problem.rows / max(freedom, 1)
    if solver.family.has_dispersion:
        # A perfect fit leaves only rounding.
        return max(estimate, 1e-16 * solver.null_deviance(iterate) * problem.weight / problem.rows)
    # Counts vary at least as chance makes them, even where a model has enough levels to follow every row.
    return max(estimate, min(residuals.least_event, 1.0))


def _noise(iterate: Iterate, dispersion: float) -> float:
    """The covariance of the coefficients is this times the inverse of the iterate's penalised quadratic."""
    return dispersion / (iterate.problem.weight * iterate.size)


def _penalty(like: Penalty, groups: Sequence[Group], strengths: Floats, is_left_out: Mask) -> Penalty:
    ridge = np.zeros(len(is_left_out))
    for group, strength in zip(groups, strengths, strict=True):
        ridge[group.places] = strength
    return replace(like, strength=1.0, lasso=np.where(is_left_out, INFINITE, 0.0), ridge=ridge)


def _posterior(quadratic: Quadratic, penalty: Penalty, start: Floats) -> Posterior:
    theta = np.zeros(len(start))
    is_active = penalty.l1 == 0
    if penalty.signs.any():
        theta = descend(quadratic, penalty, start, ActiveSetCholesky())
        is_active &= (penalty.signs == 0) | (theta != 0)
    active = np.flatnonzero(is_active)
    system = quadratic.gram[np.ix_(active, active)]
    # The damping is for unpenalised columns that are collinear. The final solve refuses those by name.
    system.flat[:: len(active) + 1] += penalty.l2[active] + 1e-12 * np.maximum(system.diagonal(), 1e-3)
    root, _ = lapack.dtrtri(cholesky(system.T, lower=True, overwrite_a=True), lower=True, overwrite_c=True)
    if not penalty.signs.any():
        theta[active] = root.T @ (root @ quadratic.cross[active])
    freedoms = np.zeros(len(theta))
    freedoms[active] = np.maximum(1 - penalty.l2[active] * np.einsum("ij,ij->j", root, root), 0)
    return Posterior(theta, active, root, freedoms)


def _updated(iterate: Iterate, groups: Sequence[Group], strengths: Floats, dispersion: float) -> Tuned:
    """Update the penalties on the iterate's quadratic, and give the iterate the last of them."""
    quadratic, penalty = iterate.quadratic()
    is_left_out = penalty.lasso > 0
    posterior = _posterior(quadratic, penalty, iterate.theta)
    moves, gains = np.zeros(len(groups)), np.ones(len(groups))
    for _ in range(_MOST_UPDATES):
        freedoms = _totals(posterior.freedoms, groups)
        squares = _totals(posterior.theta**2, groups)
        with np.errstate(divide="ignore", invalid="ignore"):
            # A group with nothing in the model has no say on its own penalty.
            wanted = dispersion * freedoms / (iterate.problem.weight * squares)
            last_moves, moves = moves, np.where(freedoms > 1e-9, np.log(wanted / strengths).clip(-3, 3), 0)
        # A stronger penalty would change nothing, and would take longer to undo if an effect shows after all.
        moves[(freedoms < _NO_FREEDOM) & (moves > 0)] = 0
        # The update creeps where a group has no effect, so a move that keeps its direction is lengthened.
        gains = np.where(moves * last_moves > 0, 2 * gains, 1)
        strengths = strengths * np.exp(np.clip(gains * moves, -3, 3))
        strengths = np.clip(strengths, _WEAKEST * iterate.size, _STRONGEST * iterate.size)
        iterate.penalty = _penalty(penalty, groups, strengths, is_left_out)
        posterior = _posterior(quadratic, iterate.scaled_penalty(), posterior.theta)
        changes = np.abs(_totals(posterior.freedoms, groups) - freedoms)
        if (changes <= 0.02 + 0.005 * freedoms).all() and (moves > -1).all():
            break
    return Tuned(iterate, strengths, dispersion, posterior)


def _totals(by_coefficient: Floats, groups: Sequence[Group]) -> Floats:
    return np.array([by_coefficient[group.places].sum() for group in groups])


def _choose_steps(iterate: Iterate, groups: Sequence[Group], strengths: Floats, dispersion: float) -> None:
    for group in groups:
        if not group.are_steps:
            continue
        quadratic, penalty = iterate.quadratic()
        is_left_out = penalty.lasso > 0
        others = replace(penalty, lasso=penalty.lasso.copy())
        others.lasso[group.places] = INFINITE
        rest = _posterior(quadratic, others, iterate.theta * (others.lasso == 0))
        # The quadratic in the steps alone, with the other coefficients at their best for any steps.
        shared = rest.root @ quadratic.gram[rest.active, group.places]
        gram = quadratic.gram[group.places, group.places] - shared.T @ shared
        cross = quadratic.cross[group.places] - quadratic.gram[group.places] @ rest.theta
        noise = _noise(iterate, dispersion)
        is_left_out[group.places] = ~supported_steps(gram, cross, noise, ~is_left_out[group.places])
        iterate.penalty = _penalty(penalty, groups, strengths, is_left_out)
