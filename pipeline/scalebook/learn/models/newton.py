"""Proximal Newton's method for any family, advancing many folds and penalties in each pass.

A step minimises the penalty plus a quadratic model of the loss (Lee, Sun and Saunders, 2014). Gradients are
exact, so a borrowed Hessian affects only the speed. Models share one until theirs converges slowly.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from scalebook.config import INTERCEPT
from scalebook.design.families import Family
from scalebook.learn.models.likelihood import EncodedBlock, LossRequest, LossSums, evaluate
from scalebook.learn.scaling import ScaledPlan
from scalebook.numerics.arrays import Floats
from scalebook.parallel.threads import in_order
from scalebook.solve.cholesky import ActiveSetCholesky
from scalebook.solve.quadratic import Quadratic, descend
from scalebook.statistics.blocks import Blocks

MOST_PASSES = 100
INFINITE_PENALTY = 1e100


@dataclass(eq=False)
class GlmProblem:
    """One training set."""

    scaled: ScaledPlan
    standardizer: Any
    needs_own_hessian: bool = False
    first_hessian: Floats | None = None  # with only the intercept
    suspicion: str | None = None  # why it may have no finite optimum

    def __post_init__(self) -> None:
        self.training = self.scaled.plan.training
        self.factors = np.append(0.0, self.scaled.penalty_factors)
        self.names = [INTERCEPT, *(term.name for term in self.scaled.terms)]
        self.weight, held_out = self.training.summary.weight, self.training.held_out
        self.held_out_weight = 1.0 if held_out is None else self.training.evidence.summaries[held_out].weight

    def hessian(self, on_layout: Floats) -> Floats:
        return np.ascontiguousarray(self.standardizer.T @ (self.standardizer.T @ on_layout).T)


@dataclass(eq=False)
class Iterate:
    """One training set at one penalty. `theta` is the best point so far, and `trial` the next to evaluate."""

    problem: GlmProblem
    penalty: float
    l1_ratio: float
    theta: Floats
    trial: Floats
    loss: float = math.inf
    gradient: Floats = field(default_factory=lambda: np.empty(0))
    hessian: Floats = field(default_factory=lambda: np.empty((0, 0)))
    held_out: tuple[float, Floats] = field(default_factory=lambda: (math.nan, np.empty(0)))  # loss, gradient
    step_size: float = math.inf  # in the Hessian's norm
    wants_hessian: bool = True
    _faces: tuple[Floats | None, ActiveSetCholesky] = (None, ActiveSetCholesky())

    def at(self, penalty: float, l1_ratio: float) -> "Iterate":
        """A start for another penalty. The loss and its gradient do not depend on that."""
        return replace(
            self,
            penalty=penalty,
            l1_ratio=l1_ratio,
            step_size=math.inf,
            wants_hessian=False,
            _faces=(None, ActiveSetCholesky()),
        )

    def objective(self, theta: Floats, loss: float) -> float:
        weighed = self.problem.factors * theta
        return loss + self.penalty * float(
            self.l1_ratio * np.abs(weighed).sum() + (1 - self.l1_ratio) * (weighed @ weighed) / 2
        )

    @property
    def size(self) -> float:
        """What the quadratic is divided by, to have about a unit diagonal."""
        return max(float(self.hessian[0, 0]), 1e-300)

    def quadratic(self, deviance: float = 0.0) -> Quadratic:
        gram = self.hessian / self.size
        cross = gram @ self.theta - self.gradient / self.size
        return Quadratic(
            gram, cross, self.problem.factors, math.sqrt(deviance / self.size), self.problem.names, self.size
        )

    def propose(self) -> None:
        if self.problem.first_hessian is None:
            self.problem.first_hessian = self.hessian
        if self._faces[0] is not self.hessian:
            self._faces = self.hessian, ActiveSetCholesky()
        quadratic = self.quadratic()
        weights = quadratic.weights(min(self.penalty / self.size, INFINITE_PENALTY), self.l1_ratio)
        self.trial = descend(quadratic, *weights, self.theta, self._faces[1])
        step = self.trial - self.theta
        self.step_size = math.sqrt(max(float(step @ self.hessian @ step), 0))

    def take(self, sums: LossSums, index: int) -> bool:
        """Move to the trial if it is no worse. Otherwise shorten the step."""
        problem = self.problem
        loss = sums.loss[0, index] / problem.weight
        best = self.objective(self.theta, self.loss)
        gradients = problem.standardizer.T @ sums.gradient[:, :, index].T
        # A loss is a difference of sums that may be far larger, and rounds as they do.
        rounding = 1e-12 * (abs(best) + (self.size * (1 + abs(self.theta[0])) if self.hessian.size else 0))
        if not (self.objective(self.trial, loss) <= best + rounding and np.isfinite(gradients[:, 0]).all()):
            self.trial, self.wants_hessian = self.theta + (self.trial - self.theta) / 4, True
            return False
        self.theta, self.loss, self.gradient = self.trial, loss, gradients[:, 0] / problem.weight
        self.held_out = (
            sums.loss[1, index] / problem.held_out_weight,
            gradients[:, 1] / problem.held_out_weight,
        )
        if index in sums.hessians:
            self.hessian = problem.hessian(sums.hessians[index] / problem.weight)
        return True

    @property
    def held_out_deviance(self) -> float:
        """At the trial, to first order. That step is too small for the second order to show."""
        loss, gradient = self.held_out
        with np.errstate(all="ignore"):
            deviance = 2 * (loss + float(gradient @ (self.trial - self.theta)))
        return max(deviance, 0) if deviance < INFINITE_PENALTY else INFINITE_PENALTY


@dataclass(frozen=True)
class NewtonSolver:
    family: Family
    rows: Blocks[EncodedBlock]
    workers: int | None
    slow: float  # A model whose step shrinks by less than this factor gets its own Hessian.

    def evaluate(self, models: Sequence[Iterate], expected: bool = False) -> LossSums:
        folds = models[0].problem.training.evidence.folds
        learned = {id(model.problem): set(model.problem.training.folds) for model in models}
        request = LossRequest(
            self.family,
            np.column_stack([model.problem.standardizer @ model.trial for model in models]),
            {fold: np.array([fold in learned[id(model.problem)] for model in models]) for fold in folds},
            {fold: np.array([fold == model.problem.training.held_out for model in models]) for fold in folds},
            [index for index, model in enumerate(models) if model.wants_hessian],
            expected,
        )
        return evaluate(self.rows, request)

    def propose(self, models: Sequence[Iterate]) -> None:
        is_wide = any(len(model.theta) > 200 for model in models)
        with in_order(Iterate.propose, models, self.workers if is_wide else 1) as done:
            list(done)

    def converge(
        self,
        models: Sequence[Iterate],
        tolerance: float,
        leaders: Sequence[Iterate] = (),
        check: Callable[[Iterate], None] | None = None,
    ) -> list[Iterate]:
        """Gives those that did not. `check` sees each step before it is taken.

        After the first pass, the others take the Hessian of their leader, or of the first.
        """
        active = list(models)
        for leader in leaders:
            leader.wants_hessian = True
        for _ in range(MOST_PASSES):
            if not active:
                break
            sums = self.evaluate(active)
            before = {model: model.step_size for model in active}
            moved = [model for index, model in enumerate(active) if model.take(sums, index)]
            self._share(moved, [leader for leader in leaders if leader in moved], active, sums)
            leaders = ()
            self.propose(moved)
            for model in moved:
                if check:
                    check(model)
                if model.step_size <= tolerance * math.sqrt(2 * max(model.loss, 1e-8 * model.size)):
                    active.remove(model)
                model.wants_hessian = model.step_size > self.slow * before[model]
                model.problem.needs_own_hessian |= model.wants_hessian and model in active
        return active

    def _share(
        self, models: Sequence[Iterate], leaders: Sequence[Iterate], evaluated: list[Iterate], sums: LossSums
    ) -> None:
        if not leaders:
            return
        shared = sums.hessians[evaluated.index(leaders[0])] / leaders[0].problem.weight
        hessians = {leader.problem: leader.hessian for leader in leaders}
        for model in models:
            if model.problem not in hessians:
                hessians[model.problem] = model.problem.hessian(shared)
            model.hessian = hessians[model.problem]
