"""Minimise  theta'G theta / 2 - c'theta + sum(l1 * |theta|) + sum(l2 * theta^2) / 2  exactly.

With an L1 term this is an active-set method, after the feature-sign search of Lee, Battle, Raina and Ng
(2007). It solves a linear system for a set of signs, so correlated features do not slow it and its zeros are
exact.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from scalebook.errors import DataError
from scalebook.numerics.arrays import Floats, Integers
from scalebook.phrases import listed
from scalebook.solve.cholesky import ActiveSetCholesky

CONDITION_LIMIT = 1e10
KKT_LIMIT = 1e-9
# Relative to the largest, an eigenvalue below this is rounding: some features are exactly dependent.
_ROUNDING = 1e-14


class UnsolvableError(DataError):
    """At this penalty. A larger one may do."""


@dataclass(frozen=True)
class Quadratic:
    gram: Floats  # of about unit diagonal
    cross: Floats
    factors: Floats  # on the penalty of each coefficient; 0 leaves it free
    deviation: float  # of the response, which the optimality residual is measured in
    names: Sequence[str]
    unit: float = 1.0  # The user's penalty is this many times the one that is solved for.

    def weights(self, penalty: float, l1_ratio: float) -> tuple[Floats, Floats]:
        return penalty * l1_ratio * self.factors, penalty * (1 - l1_ratio) * self.factors**2

    def at_infinity(self) -> Floats:
        """The solution where every penalised coefficient is 0."""
        theta = np.zeros(len(self.cross))
        free = np.flatnonzero(self.factors == 0)
        if len(free):
            theta[free] = np.linalg.lstsq(self.gram[np.ix_(free, free)], self.cross[free])[0]
        return theta

    def zeroing_penalty(self, l1_ratio: float) -> float:
        penalised = self.factors > 0
        gradient = self.cross - self.gram @ self.at_infinity()
        return float((np.abs(gradient[penalised]) / self.factors[penalised]).max(initial=0)) / l1_ratio


@dataclass(frozen=True)
class Solution:
    theta: Floats
    kkt_residual: float
    unique: bool


def solve(problem: Quadratic, penalty: float, l1_ratio: float, start: Floats | None = None) -> Solution:
    (l1, l2) = problem.weights(penalty, l1_ratio)
    theta = np.zeros(len(problem.cross))
    unique = True
    if l1.any():
        theta = (
            _lasso_path(problem, [penalty], l1_ratio)[0]
            if start is None
            else descend(problem, l1, l2, start, ActiveSetCholesky())
        )
    gradient = problem.cross - problem.gram @ theta - l2 * theta
    # Features whose gradient is at the bound: those in the model, and any that could stand in for them.
    face = np.flatnonzero((theta != 0) | (np.abs(gradient) >= l1 * (1 - 1e-9)))
    if len(face) and (theta.any() or not l1.all()):
        signs = np.where(theta != 0, np.sign(theta), np.sign(gradient))[face]
        bound = l1[face] > 0
        exact, dependent = _on_face(problem, face, problem.cross[face] - l1[face] * signs, l2[face], penalty)
        unique = bool(l2.any()) or not dependent
        if (exact * signs > 0)[bound].all() and (dependent or theta[face][bound].all()):
            theta = np.zeros(len(theta))
            theta[face] = exact
    return Solution(theta, checked_residual(problem, theta, penalty, l1_ratio, KKT_LIMIT), unique)


def path(problem: Quadratic, penalties: Floats, l1_ratio: float) -> Floats:
    """A row for each penalty, largest first, as far down as they can be solved."""
    positive, found = penalties[penalties > 0], list[Floats]()
    if not len(problem.cross):
        return np.zeros((len(penalties), 0))
    factors = problem.factors[problem.factors > 0]
    try:
        if not l1_ratio and len(factors) and factors.max() <= 1e3 * factors.min():
            found += list(_ridge_path(problem, positive))
        else:
            _lasso_path(problem, positive.tolist(), l1_ratio, found, check=True)
        found += [solve(problem, 0.0, l1_ratio).theta] * (len(penalties) - len(positive))
    except UnsolvableError:
        if not found:
            raise
    return np.array(found)


def _ridge_path(problem: Quadratic, penalties: Floats) -> Floats:
    """One eigendecomposition serves every penalty, once the free coefficients are eliminated."""
    free, gram = problem.factors == 0, problem.gram
    factors = problem.factors[~free]
    given = np.column_stack([gram[np.ix_(free, ~free)], problem.cross[free]])
    by_free = np.linalg.lstsq(gram[np.ix_(free, free)], given)[0] if free.any() else given
    reduced = (
        np.column_stack([gram[np.ix_(~free, ~free)], problem.cross[~free]])
        - gram[np.ix_(~free, free)] @ by_free
    )
    sizes, directions = np.linalg.eigh(reduced[:, :-1] / factors / factors[:, None])
    real = sizes > _ROUNDING * sizes[-1]
    along = (reduced[:, -1] / factors @ directions[:, real]) / (sizes[real] + penalties[:, None])
    theta = np.zeros((len(penalties), len(free)))
    theta[:, ~free] = along @ directions[:, real].T / factors
    theta[:, free] = by_free[:, -1] - theta[:, ~free] @ by_free[:, :-1].T
    return theta


def _lasso_path(
    problem: Quadratic,
    penalties: Sequence[float],
    l1_ratio: float,
    found: list[Floats] | None = None,
    check: bool = False,
) -> list[Floats]:
    """Solutions are added to `found` as they come, so those before a failure are kept."""
    theta = problem.at_infinity()
    faces = ActiveSetCholesky()
    found = [] if found is None else found
    reached = problem.zeroing_penalty(l1_ratio) if l1_ratio else 0.0
    floor = reached * 1e-12
    for penalty in penalties:
        # Short steps keep each change of the active set small.
        while reached * 0.6 > max(penalty, floor):
            reached *= 0.6
            theta = descend(problem, *problem.weights(reached, l1_ratio), theta, faces)
        theta = descend(problem, *problem.weights(penalty, l1_ratio), theta, faces)
        reached = min(reached, penalty)
        if check:
            checked_residual(problem, theta, penalty, l1_ratio, 100 * KKT_LIMIT)
        found.append(theta)
    return found


def descend(problem: Quadratic, l1: Floats, l2: Floats, theta: Floats, faces: ActiveSetCholesky) -> Floats:
    gram, cross, free = problem.gram, problem.cross, l1 == 0
    largest, full_steps = np.abs(cross).max(initial=0), 0

    def objective(point: Floats) -> float:
        return float(point @ (gram @ point + l2 * point - 2 * cross) / 2 + l1 @ np.abs(point))

    for turn in range(200 + 20 * len(cross)):
        gradient = cross - gram @ theta - l2 * theta
        signs = np.where(free, 0, np.sign(theta))
        active = free | (theta != 0)
        tolerance = 1e-14 * (largest + np.abs(theta).sum())
        entering = ~active & (np.abs(gradient) > l1 + tolerance)
        settled = full_steps > 20 or np.abs(gradient - l1 * signs)[active].max(initial=0) <= tolerance
        if settled and not entering.any():
            break
        if settled or not turn:
            signs[entering], full_steps = np.sign(gradient[entering]), 0
            active |= entering
        while True:
            face, step = faces.solve(gram, l2, active, gradient - l1 * signs, np.abs(theta) + free)
            # A newcomer that would move against its sign is not ready to enter.
            shrinking = step * signs[face] < 0
            unready = face[shrinking & (theta[face] == 0)]
            if not len(unready):
                break
            signs[unready], active[unready] = 0, False
        if settled and not (active & entering).any():
            break
        reach = np.full(len(face), np.inf)
        reach[shrinking] = -theta[face][shrinking] / step[shrinking]
        moved = _moved(theta, face, step, reach, 1.0)
        first = reach.min(initial=np.inf)
        if first < 1:
            # Stopping at the first zero always descends. Dropping all that cross often descends further.
            moved = min(_moved(theta, face, step, reach, first), moved, key=objective)
            full_steps = 0
        theta, full_steps = moved, full_steps + 1
    return theta


def _moved(theta: Floats, face: Integers, step: Floats, reach: Floats, length: float) -> Floats:
    moved = theta.copy()
    moved[face] = np.where(reach <= length, 0, theta[face] + length * step)
    return moved


def _on_face(
    problem: Quadratic, face: Integers, right: Floats, l2: Floats, penalty: float
) -> tuple[Floats, bool]:
    """Solve for these features, and tell whether some of them are exactly dependent."""
    gram = problem.gram[np.ix_(face, face)]
    system = gram + np.diag(l2)
    unit = np.sqrt(np.diag(system))
    correlation = system / unit / unit[:, None]
    sizes = np.linalg.eigvalsh(correlation)
    if sizes[0] * CONDITION_LIMIT > sizes[-1]:
        theta = np.linalg.solve(system, right)
        return theta + np.linalg.solve(system, right - system @ theta), False
    free = face[problem.factors[face] == 0]
    if penalty and 0 < len(free) < len(face):
        _on_face(problem, free, problem.cross[free], np.zeros(len(free)), 0.0)
    if penalty and len(free) < len(face):
        # Among exactly dependent features, a penalty prefers the solution of least norm.
        sizes, directions = np.linalg.eigh(gram)
        spanned = directions[:, sizes > _ROUNDING * sizes[-1]]
        within = spanned.T @ system @ spanned
        if np.linalg.cond(within) < CONDITION_LIMIT:
            return spanned @ np.linalg.solve(within, right @ spanned), True
    sizes, directions = np.linalg.eigh(correlation)
    share = np.square(
        directions[:, sizes * CONDITION_LIMIT <= max(sizes[-1], sizes[0] * CONDITION_LIMIT)]
    ).sum(axis=1)
    names = [problem.names[index] for index in face[share > 1e-4 * share.max()]]
    remedy = "Remove the redundant ones, or raise model.penalty."
    if any(":" in name for name in names):
        remedy += " If a level never occurs with an interaction's reference level, choose another reference."
    raise UnsolvableError(
        f"the model cannot be solved accurately at penalty {penalty * problem.unit:g}: these features are "
        f"collinear, or outnumber the rows (condition number above {CONDITION_LIMIT:.0e}): {listed(names)}",
        remedy,
    )


def checked_residual(
    problem: Quadratic, theta: Floats, penalty: float, l1_ratio: float, limit: float
) -> float:
    """The worst breach of the optimality conditions, as a share of the response's deviation."""
    l1, l2 = problem.weights(penalty, l1_ratio)
    gradient = problem.cross - problem.gram @ theta - l2 * theta
    breach = np.where(theta == 0, np.abs(gradient) - l1, np.abs(gradient - l1 * np.sign(theta)))
    residual = float(breach.max(initial=0)) / (problem.deviation or 1)
    if not residual <= limit:
        raise UnsolvableError(
            f"the model cannot be solved accurately at penalty {penalty * problem.unit:g}: its optimality "
            f"residual stays at {residual:.1e}, most of all for {problem.names[int(np.argmax(breach))]}",
            "Remove nearly collinear features, or raise the penalty.",
        )
    return residual
