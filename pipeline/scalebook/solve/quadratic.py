"""Minimise  theta'G theta / 2 - c'theta + sum(l1 * |theta|) + sum(l2 * theta^2) / 2  exactly.

With an L1 term this is an active-set method, after the feature-sign search of Lee, Battle, Raina and Ng
(2007). It solves a linear system for a set of signs, so correlated features do not slow it and its zeros are
exact. A coefficient that is held to one sign is treated alike: it stops at 0, and leaves it only that way.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from scalebook.errors import DataError
from scalebook.numerics.arrays import Floats, Integers
from scalebook.phrases import listed
from scalebook.solve.cholesky import ActiveSetCholesky
from scalebook.solve.penalty import Penalty

CONDITION_LIMIT = 1e10
KKT_LIMIT = 1e-9
# Relative to the largest, an eigenvalue below this is rounding: some features are exactly dependent.
ROUNDING = 1e-14


class UnsolvableError(DataError):
    """At this penalty. A larger one may do."""


@dataclass(frozen=True)
class Quadratic:
    gram: Floats  # of about unit diagonal
    cross: Floats
    deviation: float  # of the response, which the optimality residual is measured in
    names: Sequence[str]
    unit: float = 1.0  # The user's penalty is this many times the one that is solved for.

    def gradient(self, penalty: Penalty, theta: Floats) -> Floats:
        """Downhill, and without the L1 term."""
        return self.cross - self.gram @ theta - penalty.l2 * theta

    def at_infinity(self, penalty: Penalty) -> Floats:
        """The solution where every penalised coefficient is 0."""
        theta = np.zeros(len(self.cross))
        free = np.flatnonzero(~penalty.is_penalised & (penalty.signs == 0))
        if len(free):
            theta[free] = np.linalg.lstsq(self.gram[np.ix_(free, free)], self.cross[free])[0]
        return theta

    def zeroing_strength(self, penalty: Penalty) -> float:
        """The least at which the L1 term makes every penalised coefficient 0."""
        has_l1 = penalty.lasso > 0
        gradient = self.cross - self.gram @ self.at_infinity(penalty)
        return float((np.abs(gradient[has_l1]) / penalty.lasso[has_l1]).max(initial=0))


@dataclass(frozen=True)
class Solution:
    theta: Floats
    kkt_residual: float
    unique: bool


def solve(problem: Quadratic, penalty: Penalty, start: Floats | None = None) -> Solution:
    l1, sticks = penalty.l1, penalty.sticks_at_zero
    if not sticks.any():
        theta = np.zeros(len(problem.cross))
    elif start is None:
        (theta,) = descents(problem, penalty, [penalty.strength])
    else:
        theta = descend(problem, penalty, start, ActiveSetCholesky())
    gradient = problem.gradient(penalty, theta)
    # Features whose gradient is at the bound: those in the model, and any that could stand in for them.
    active = np.flatnonzero((theta != 0) | (penalty.pull(gradient) >= l1 * (1 - 1e-9)))
    unique = True
    if len(active) and (theta.any() or not sticks.all()):
        signs = np.where(theta != 0, np.sign(theta), np.sign(gradient))[active]
        has_sign = sticks[active]
        right = problem.cross[active] - l1[active] * signs
        exact, are_dependent = _solve_active(problem, penalty, active, right)
        unique = bool(penalty.l2.any()) or not are_dependent
        keeps_signs = (exact * signs > 0)[has_sign].all()
        if keeps_signs and (are_dependent or theta[active][has_sign].all()):
            theta = np.zeros(len(theta))
            theta[active] = exact
    return Solution(theta, checked_residual(problem, penalty, theta, KKT_LIMIT), unique)


def descents(problem: Quadratic, penalty: Penalty, strengths: Iterable[float]) -> Iterator[Floats]:
    """A solution for each strength, largest first. Each starts from the one before."""
    theta, cholesky = problem.at_infinity(penalty), ActiveSetCholesky()
    reached = problem.zeroing_strength(penalty)
    floor = reached * 1e-12
    for strength in strengths:
        # Short steps keep each change of the active set small.
        while reached * 0.6 > max(strength, floor):
            reached *= 0.6
            theta = descend(problem, penalty.at(reached), theta, cholesky)
        theta = descend(problem, penalty.at(strength), theta, cholesky)
        reached = min(reached, strength)
        yield theta


def descend(problem: Quadratic, penalty: Penalty, theta: Floats, cholesky: ActiveSetCholesky) -> Floats:
    gram, cross, l1 = problem.gram, problem.cross, penalty.l1
    free, largest = ~penalty.sticks_at_zero, np.abs(cross).max(initial=0)
    full_steps = 0
    for turn in range(200 + 20 * len(cross)):
        gradient = problem.gradient(penalty, theta)
        signs = np.where(free, 0, np.sign(theta))
        active = free | (theta != 0)
        tolerance = 1e-14 * (largest + np.abs(theta).sum())
        entering = ~active & (penalty.pull(gradient) > l1 + tolerance)
        settled = full_steps > 20 or np.abs(gradient - l1 * signs)[active].max(initial=0) <= tolerance
        if settled and not entering.any():
            break
        if settled or not turn:
            signs[entering] = np.sign(gradient[entering])
            active |= entering
            full_steps = 0
        while True:
            order, step = cholesky.solve(
                gram, penalty.l2, active, gradient - l1 * signs, np.abs(theta) + free
            )
            # A newcomer that would move against its sign is not ready to enter.
            shrinking = step * signs[order] < 0
            unready = order[shrinking & (theta[order] == 0)]
            if not len(unready):
                break
            signs[unready], active[unready] = 0, False
        if settled and not (active & entering).any():
            break
        reach = np.full(len(order), np.inf)
        reach[shrinking] = -theta[order][shrinking] / step[shrinking]
        moved = _moved(theta, order, step, reach, 1.0)
        first = reach.min(initial=np.inf)
        if first < 1:
            # Stopping at the first zero always descends. Dropping all that cross often descends further.
            stopped = _moved(theta, order, step, reach, first)
            moved = min(stopped, moved, key=partial(_objective, problem, penalty))
            full_steps = 0
        theta = moved
        full_steps += 1
    return theta


def _objective(problem: Quadratic, penalty: Penalty, theta: Floats) -> float:
    return float(theta @ (problem.gram @ theta / 2 - problem.cross)) + penalty.of(theta)


def _moved(theta: Floats, order: Integers, step: Floats, reach: Floats, length: float) -> Floats:
    moved = theta.copy()
    moved[order] = np.where(reach <= length, 0, theta[order] + length * step)
    return moved


def _solve_active(
    problem: Quadratic, penalty: Penalty, active: Integers, right: Floats
) -> tuple[Floats, bool]:
    """Solve for these features, and tell whether some of them are exactly dependent."""
    gram = problem.gram[np.ix_(active, active)]
    system = gram + np.diag(penalty.l2[active])
    unit = np.sqrt(np.diag(system))
    correlation = system / unit / unit[:, None]
    sizes = np.linalg.eigvalsh(correlation)
    if sizes[0] * CONDITION_LIMIT > sizes[-1]:
        theta = np.linalg.solve(system, right)
        return theta + np.linalg.solve(system, right - system @ theta), False
    free = active[~penalty.is_penalised[active]]
    if penalty.strength and len(free) < len(active):
        if len(free):
            # No penalty chooses among free features, so this refuses any that are dependent.
            _solve_active(problem, penalty.at(0.0), free, problem.cross[free])
        # Among exactly dependent features, a penalty prefers the solution of least norm.
        sizes, directions = np.linalg.eigh(gram)
        spanned = directions[:, sizes > ROUNDING * sizes[-1]]
        within = spanned.T @ system @ spanned
        if np.linalg.cond(within) < CONDITION_LIMIT:
            return spanned @ np.linalg.solve(within, right @ spanned), True
    sizes, directions = np.linalg.eigh(correlation)
    is_flat = sizes * CONDITION_LIMIT <= max(sizes[-1], sizes[0] * CONDITION_LIMIT)
    share = np.square(directions[:, is_flat]).sum(axis=1)
    names = [problem.names[index] for index in active[share > 1e-4 * share.max()]]
    remedy = "Remove the redundant ones, or raise model.penalty."
    if any(":" in name for name in names):
        remedy += " If a level never occurs with an interaction's reference level, choose another reference."
    cause = f"are collinear, or outnumber the rows (condition number above {CONDITION_LIMIT:.0e})"
    raise _inaccurate(problem, penalty, f"these features {cause}: {listed(names)}", remedy)


def checked_residual(problem: Quadratic, penalty: Penalty, theta: Floats, limit: float) -> float:
    """The worst breach of the optimality conditions, as a share of the response's deviation."""
    gradient, l1 = problem.gradient(penalty, theta), penalty.l1
    breach = np.where(theta == 0, penalty.pull(gradient) - l1, np.abs(gradient - l1 * np.sign(theta)))
    residual = float(breach.max(initial=0)) / (problem.deviation or 1)
    if not residual <= limit:
        worst = problem.names[int(np.argmax(breach))]
        cause = f"its optimality residual stays at {residual:.1e}, most of all for {worst}"
        raise _inaccurate(problem, penalty, cause, "Remove nearly collinear features, or raise the penalty.")
    return residual


def _inaccurate(problem: Quadratic, penalty: Penalty, cause: str, remedy: str) -> UnsolvableError:
    strength = penalty.strength * problem.unit
    return UnsolvableError(f"the model cannot be solved accurately at penalty {strength:g}: {cause}", remedy)
