"""One model's steps of proximal Newton's method, for any family.

A step minimises the penalty plus a quadratic model of the loss (Lee, Sun and Saunders, 2014).
"""

import math
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from scalebook.design.families import Family
from scalebook.numerics.arrays import Floats
from scalebook.solve.cholesky import ActiveSetCholesky
from scalebook.solve.columns import ModelColumns
from scalebook.solve.likelihood import EncodedRows, LossRequest, LossSums, loss_sums
from scalebook.solve.penalty import Penalty
from scalebook.solve.quadratic import Quadratic, descend

INFINITE = 1e100


@dataclass(frozen=True, eq=False)
class GlmProblem:
    """A model of some folds of the encoded rows. Its first coefficient is the intercept."""

    columns: ModelColumns
    dense_columns: int  # The encoded columns after these are levels.
    names: Sequence[str]  # of the coefficients
    first_intercept: float
    learned_from: Collection[Hashable]
    rows: int
    weight: float
    held_out: Hashable | None
    held_out_weight: float
    target: str
    free_levels: Mapping[int, str]  # the names of those that no penalty holds, by their codes

    def hessian(self, sums: LossSums, index: int, weight: float) -> Floats:
        """That of a model in a pass, per unit of weight, on this problem's columns."""
        return self.columns.hessian(sums.hessians[index].matrix()) / weight


@dataclass(eq=False)
class Iterate:
    """A problem at one penalty. `theta` is the best point so far, and `trial` the next to evaluate."""

    problem: GlmProblem
    penalty: Penalty
    theta: Floats
    trial: Floats
    loss: float = math.inf
    gradient: Floats = field(default_factory=lambda: np.empty(0))
    hessian: Floats = field(default_factory=lambda: np.empty((0, 0)))
    hessian_at: Floats | None = None  # the coefficients that it was found for, if they were its own
    first_hessian: Floats | None = None  # with only the intercept
    held_out_loss: float = math.nan
    held_out_gradient: Floats = field(default_factory=lambda: np.empty(0))
    step_size: float = math.inf  # in the Hessian's norm
    wants_hessian: bool = True
    suspicion: str | None = None  # why it may have no finite optimum
    _cholesky: ActiveSetCholesky = field(default_factory=ActiveSetCholesky, init=False)

    def at(self, penalty: Penalty) -> "Iterate":
        """A start for another penalty. The loss and its gradient do not depend on that."""
        return replace(self, penalty=penalty, step_size=math.inf, wants_hessian=False)

    def use_hessian(self, hessian: Floats, at: Floats | None = None) -> None:
        self.hessian, self.hessian_at, self._cholesky = hessian, at, ActiveSetCholesky()

    @property
    def is_near_its_hessian(self) -> bool:
        """Would a new one at the trial differ by only a few percent?"""
        if self.hessian_at is None:
            return False
        moves = self.problem.columns.encoded(self.trial) - self.problem.columns.encoded(self.hessian_at)
        step = self.trial - self.hessian_at
        levels = moves[self.problem.dense_columns :]
        return bool(step @ self.hessian @ step < 0.02**2 * self.size and np.abs(levels).max(initial=0) < 0.1)

    def scaled_penalty(self) -> Penalty:
        """In the unit of its quadratic."""
        return self.penalty.at(min(self.penalty.strength / self.size, INFINITE))

    @property
    def size(self) -> float:
        """What the quadratic is divided by, to have about a unit diagonal."""
        return max(float(self.hessian[0, 0]), 1e-300)

    def quadratic(self, deviance: float = 0.0) -> tuple[Quadratic, Penalty]:
        """The model of the loss at `theta`, and the penalty in the same unit."""
        gram = self.hessian / self.size
        cross = gram @ self.theta - self.gradient / self.size
        quadratic = Quadratic(gram, cross, math.sqrt(deviance / self.size), self.problem.names, self.size)
        return quadratic, self.scaled_penalty()

    def propose(self) -> None:
        if self.first_hessian is None:
            self.first_hessian = self.hessian
        self.trial = descend(*self.quadratic(), self.theta, self._cholesky)
        step = self.trial - self.theta
        self.step_size = math.sqrt(max(float(step @ self.hessian @ step), 0))

    def take(self, sums: LossSums, index: int) -> bool:
        """Move to the trial if it is no worse. Otherwise shorten the step."""
        problem = self.problem
        loss, held_out_loss = sums.loss[:, index] / (problem.weight, problem.held_out_weight)
        gradient, held_out_gradient = problem.columns.gradients(sums.gradient[:, :, index].T).T
        best = self.loss + self.penalty.of(self.theta)
        # A loss is a difference of sums that may be far larger, and rounds as they do.
        sum_size = self.size * (1 + abs(self.theta[0])) if self.hessian.size else 0
        is_no_worse = loss + self.penalty.of(self.trial) <= best + 1e-12 * (abs(best) + sum_size)
        if not (is_no_worse and np.isfinite(gradient).all()):
            self.trial = self.theta + (self.trial - self.theta) / 4
            self.wants_hessian = True
            return False
        self.theta = self.trial
        self.loss, self.gradient = loss, gradient / problem.weight
        self.held_out_loss = held_out_loss
        self.held_out_gradient = held_out_gradient / problem.held_out_weight
        if index in sums.hessians:
            self.use_hessian(problem.hessian(sums, index, problem.weight), self.theta)
        return True

    @property
    def held_out_deviance(self) -> float:
        """At the trial, to first order. That step is too small for the second order to show."""
        with np.errstate(all="ignore"):
            deviance = 2 * (self.held_out_loss + float(self.held_out_gradient @ (self.trial - self.theta)))
        return max(deviance, 0) if deviance < INFINITE else INFINITE


def evaluate(
    family: Family, rows: EncodedRows, iterates: Sequence[Iterate], expected: bool = False
) -> LossSums:
    """Every trial, in one pass."""
    request = LossRequest(
        family,
        coefficients=np.column_stack(
            [iterate.problem.columns.encoded(iterate.trial) for iterate in iterates]
        ),
        learned_from=[iterate.problem.learned_from for iterate in iterates],
        held_out=[iterate.problem.held_out for iterate in iterates],
        hessians=[index for index, iterate in enumerate(iterates) if iterate.wants_hessian],
        expected=expected,
    )
    return loss_sums(rows, request)
