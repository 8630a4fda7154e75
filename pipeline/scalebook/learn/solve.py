"""Minimise  theta'G theta / 2 - c'theta + l1 * |theta|_1 + l2 / 2 * |theta|^2  exactly.

With an L1 term this is an active-set method, after the feature-sign search of Lee, Battle, Raina and Ng
(2007). It solves a linear system for a set of signs, so correlated features do not slow it and its zeros are
exact.
"""

from dataclasses import dataclass

import numpy as np

from scalebook.arrays import Floats, Integers
from scalebook.errors import DataError
from scalebook.learn.equations import Equations
from scalebook.phrases import listed

CONDITION_LIMIT = 1e10
_KKT_LIMIT = 1e-9
# Relative to the largest, an eigenvalue below this is rounding: some features are exactly dependent.
_ROUNDING = 1e-14


@dataclass(frozen=True)
class Solution:
    slopes: Floats
    kkt_residual: float
    unique: bool


def zeroing_penalty(equations: Equations, l1_ratio: float) -> float:
    return float(np.abs(equations.cross).max(initial=0)) / l1_ratio


def solve(equations: Equations, penalty: float, l1_ratio: float) -> Solution:
    l1, l2 = penalty * l1_ratio, penalty * (1 - l1_ratio)
    slopes, unique = np.zeros(len(equations.cross)), True
    if l1:
        slopes = path(equations, np.array([penalty]), l1_ratio)[0]
    gradient = equations.cross - equations.gram @ slopes - l2 * slopes
    # Features whose gradient is at the bound: those in the model, and any that could stand in for them.
    face = np.flatnonzero((slopes != 0) | (np.abs(gradient) >= l1 * (1 - 1e-9)))
    if len(face) and (slopes.any() or not l1):
        signs = np.where(slopes != 0, np.sign(slopes), np.sign(gradient))[face]
        exact, dependent = _on_face(equations, face, equations.cross[face] - l1 * signs, l2, penalty)
        unique = bool(l2) or not dependent
        if not l1 or ((exact * signs > 0).all() and (dependent or slopes[face].all())):
            slopes[face] = exact
    return Solution(slopes, _checked_residual(equations, slopes, l1, l2, _KKT_LIMIT), unique)


def path(equations: Equations, penalties: Floats, l1_ratio: float) -> Floats:
    """A row of slopes for each penalty, largest first."""
    slopes = np.zeros((len(penalties), len(equations.cross)))
    positive = penalties > 0
    if not slopes.size:
        return slopes
    if not positive.all():
        slopes[~positive] = solve(equations, 0.0, l1_ratio).slopes
    if not l1_ratio:
        sizes, directions = np.linalg.eigh(equations.gram)
        real = sizes > _ROUNDING * sizes[-1]
        along = (equations.cross @ directions[:, real]) / (sizes[real] + penalties[positive, None])
        slopes[positive] = along @ directions[:, real].T
        return slopes
    theta, reached = np.zeros(len(equations.cross)), zeroing_penalty(equations, l1_ratio)
    floor = reached * 1e-12
    for index in np.flatnonzero(positive):
        # Short steps keep each change of the active set small.
        while (reached := reached * 0.6) > max(penalties[index], floor):
            theta = _descend(equations, reached * l1_ratio, reached * (1 - l1_ratio), theta)
        reached = penalties[index]
        l1, l2 = reached * l1_ratio, reached * (1 - l1_ratio)
        slopes[index] = theta = _descend(equations, l1, l2, theta)
        _checked_residual(equations, theta, l1, l2, 100 * _KKT_LIMIT)
    return slopes


def _descend(equations: Equations, l1: float, l2: float, theta: Floats) -> Floats:
    gram, cross = equations.gram, equations.cross
    # Damping lets a singular system give a direction. It moves no solution: that is where the step is 0.
    damping = l2 + 1e-13 * max(len(cross), 10)
    largest, full_steps = np.abs(cross).max(), 0

    def objective(point: Floats) -> float:
        return float(point @ (gram @ point + l2 * point - 2 * cross) / 2 + l1 * np.abs(point).sum())

    for turn in range(200 + 20 * len(cross)):
        gradient = cross - gram @ theta - l2 * theta
        signs = np.sign(theta)
        tolerance = 1e-14 * (largest + np.abs(theta).sum())
        entering = (signs == 0) & (np.abs(gradient) > l1 + tolerance)
        settled = full_steps > 20 or np.abs((gradient - l1 * signs) * signs).max() <= tolerance
        if settled and not entering.any():
            break
        if settled or not turn:
            signs[entering], full_steps = np.sign(gradient[entering]), 0
        while True:
            face = np.flatnonzero(signs)
            system = gram.take(face, axis=0).take(face, axis=1)
            system.flat[:: len(face) + 1] += damping
            step = np.asarray(np.linalg.solve(system, gradient[face] - l1 * signs[face]), np.float64)
            # A newcomer that would move against its sign is not ready to enter.
            shrinking = step * signs[face] < 0
            if not (unready := shrinking & (theta[face] == 0)).any():
                break
            signs[face[unready]] = 0
        if settled and theta[face].all():
            break
        reach = np.full(len(face), np.inf)
        reach[shrinking] = -theta[face][shrinking] / step[shrinking]
        moved = _moved(theta, face, step, reach, 1.0)
        if (first := reach.min(initial=np.inf)) < 1:
            # Stopping at the first zero always descends. Dropping all that cross often descends further.
            moved, full_steps = min(_moved(theta, face, step, reach, first), moved, key=objective), 0
        theta, full_steps = moved, full_steps + 1
    return theta


def _moved(theta: Floats, face: Integers, step: Floats, reach: Floats, length: float) -> Floats:
    moved = theta.copy()
    moved[face] = np.where(reach <= length, 0, theta[face] + length * step)
    return moved


def _on_face(
    equations: Equations, face: Integers, right: Floats, l2: float, penalty: float
) -> tuple[Floats, bool]:
    """Solve for these features, and tell whether some of them are exactly dependent."""
    gram = equations.gram[np.ix_(face, face)]
    system = gram + l2 * np.eye(len(face))
    unit = np.sqrt(np.diag(system))
    correlation = system / unit / unit[:, None]
    sizes = np.linalg.eigvalsh(correlation)
    if sizes[0] * CONDITION_LIMIT > sizes[-1]:
        slopes = np.linalg.solve(system, right)
        return slopes + np.linalg.solve(system, right - system @ slopes), False
    if penalty:
        # Among exactly dependent features, a penalty prefers the solution of least norm.
        sizes, directions = np.linalg.eigh(gram)
        real = sizes > _ROUNDING * sizes[-1]
        if (sizes[real][0] + l2) * CONDITION_LIMIT > sizes[-1] + l2:
            return directions[:, real] @ (right @ directions[:, real] / (sizes[real] + l2)), True
    sizes, directions = np.linalg.eigh(correlation)
    share = np.square(
        directions[:, sizes * CONDITION_LIMIT <= max(sizes[-1], sizes[0] * CONDITION_LIMIT)]
    ).sum(axis=1)
    names = [equations.terms[index].name for index in face[share > 1e-4 * share.max()]]
    raise DataError(
        f"the model cannot be solved accurately at penalty {penalty:g}: these features are collinear, or "
        f"outnumber the rows (condition number above {CONDITION_LIMIT:.0e}): {listed(names)}",
        "Remove the redundant ones, or raise model.penalty.",
    )


def _checked_residual(equations: Equations, slopes: Floats, l1: float, l2: float, limit: float) -> float:
    """The worst breach of the optimality conditions, as a share of the response's deviation."""
    gradient = equations.cross - equations.gram @ slopes - l2 * slopes
    breach = np.where(slopes == 0, np.abs(gradient) - l1, np.abs(gradient - l1 * np.sign(slopes)))
    residual = float(breach.max(initial=0)) / (equations.deviation or 1)
    if not residual <= limit:
        raise DataError(
            f"the model cannot be solved accurately at penalty {l1 + l2:g}: its optimality residual stays at "
            f"{residual:.1e}, most of all for {equations.terms[int(np.argmax(breach))].name}",
            "Remove nearly collinear features, or raise the penalty.",
        )
    return residual
