"""Solve Poisson, gamma, Tweedie and binomial models, advancing many folds and penalties in each pass.

Gradients are exact, so a borrowed Hessian affects only the speed. Models share one until theirs converges
slowly.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from scalebook.design.families import Family
from scalebook.errors import DataError
from scalebook.numerics.arrays import Floats
from scalebook.parallel.threads import in_order
from scalebook.solve.divergence import refuse_divergence, refuse_lost_curvature
from scalebook.solve.likelihood import EncodedRows, LossSums, Residuals
from scalebook.solve.newton import INFINITE, GlmProblem, Iterate, evaluate
from scalebook.solve.paths import THREADED_WIDTH, default_grid
from scalebook.solve.penalty import Penalty
from scalebook.solve.quadratic import KKT_LIMIT, Quadratic, Solution, UnsolvableError, checked_residual, solve

_MOST_PASSES = 100
_STAGES = 8  # A path is followed in about this many stages, each a few penalties wide.
_HESSIAN_CELLS = 2**24  # over the models of one stage
_LEAST_PROGRESS = 0.3  # A model whose next step is over this share of its last gets a new Hessian.
_MANY_ROWS = 10**5


@dataclass
class GlmPath:
    """One problem along a grid."""

    thetas: list[Floats] = field(default_factory=list)
    deviances: list[float] = field(default_factory=list)  # on the held-out rows


class GlmSolver:
    """For problems on the same rows, each with its penalty. It starts from their models with no slopes."""

    def __init__(
        self,
        family: Family,
        rows: EncodedRows,
        penalties: Mapping[GlmProblem, Penalty],
        workers: int | None,
    ) -> None:
        self.family, self.rows, self._penalties, self._workers = family, rows, penalties, workers
        self.problems = list(penalties)
        self._nulls = {problem: _null_model(problem, penalty) for problem, penalty in penalties.items()}
        nulls = list(self._nulls.values())
        # On many rows the folds are alike enough to start with one Hessian.
        self._unlike = set() if nulls[-1].problem.rows > _MANY_ROWS else set(penalties)
        has_free_slopes = any(not null.penalty.is_penalised[1:].all() for null in nulls)
        self._converge(nulls, 1e-9, may_diverge=has_free_slopes)
        if not all(math.isfinite(null.loss) for null in nulls):
            raise DataError(
                "the model's mean overflows before any feature enters it",
                "Check that the offset is on the link's scale: log exposure, not exposure.",
            )
        for null in nulls:
            refuse_lost_curvature(null)
        self._unlike.clear()

    def null_model(self, problem: GlmProblem) -> Iterate:
        return self._nulls[problem]

    def default_grid(self, problem: GlmProblem) -> Floats:
        null = self._nulls[problem]
        quadratic, _ = null.quadratic(2 * null.loss)
        return default_grid(quadratic, self._penalties[problem])

    def paths(self, grid: Floats) -> list[GlmPath]:
        """One for each problem, as far down the grid as all can be solved."""
        paths = [GlmPath() for _ in self.problems]
        latest = list(self._nulls.values())
        most_at_once = _HESSIAN_CELLS // sum(len(null.theta) ** 2 for null in latest)
        width = max(min(math.ceil(len(grid) / _STAGES), most_at_once), 1)
        # The held-out deviance is less sensitive to the coefficients where there are many rows.
        tolerance = 2e-5 if latest[0].problem.rows > _MANY_ROWS else 1e-7
        for start in range(0, len(grid), width):
            stage = [self._run_from(iterate, grid[start : start + width]) for iterate in latest]
            iterates = [iterate for run in stage for iterate in run]
            self._propose(iterates)
            unsolved = self._converge(iterates, tolerance)
            solved = min((iterates.index(iterate) % len(stage[0]) for iterate in unsolved), default=width)
            if not start + solved:
                raise _stuck(iterates[0])
            for path, run in zip(paths, stage, strict=True):
                path.thetas += [iterate.trial for iterate in run[:solved]]
                path.deviances += [iterate.held_out_deviance for iterate in run[:solved]]
            latest = [run[-1] for run in stage]
            if unsolved:
                break
        return paths

    def _run_from(self, iterate: Iterate, strengths: Floats) -> list[Iterate]:
        penalty = self._penalties[iterate.problem]
        return [iterate.at(penalty.at(strength)) for strength in strengths.tolist()]

    def started(self, problem: GlmProblem, penalty: Penalty, start: Floats | None) -> Iterate:
        """An iterate whose trial is `start`, or else the first step from the model with no slopes."""
        iterate = self._nulls[problem].at(penalty)
        if start is not None:
            return replace(iterate, trial=start, loss=math.inf)
        iterate.propose()
        return iterate

    def solve(self, problem: GlmProblem, strength: float, start: Floats | None = None) -> Solution:
        null, penalty = self._nulls[problem], self._penalties[problem].at(strength)
        if not strength:
            solve(*null.at(penalty).quadratic(2 * null.loss))  # It refuses collinear features by name.
        iterate = self.started(problem, penalty, start)
        residual = self.polish(iterate)
        return replace(solve(*self._quadratic(iterate), iterate.theta), kkt_residual=residual)

    def polish(self, iterate: Iterate) -> float:
        """Step on until only rounding is left. Gives the optimality residual."""
        has_converged = self._reaches_rounding(iterate)
        refuse_lost_curvature(iterate)
        if not has_converged:
            raise _stuck(iterate)
        return checked_residual(*self._quadratic(iterate), iterate.theta, 10 * KKT_LIMIT)

    def residuals_and_information(self, problem: GlmProblem, theta: Floats) -> tuple[Residuals, Floats]:
        iterate = replace(self._nulls[problem], trial=theta, wants_hessian=True)
        sums = evaluate(self.family, self.rows, [iterate], expected=True)
        return sums.residuals, problem.hessian(sums, 0, 1.0)

    def null_deviance(self, iterate: Iterate) -> float:
        """The unit that the iterate's errors are measured in."""
        return max(2 * self._nulls[iterate.problem].loss, 1e-8 * iterate.size)

    def _quadratic(self, iterate: Iterate) -> tuple[Quadratic, Penalty]:
        return iterate.quadratic(self.null_deviance(iterate))

    def _reaches_rounding(self, iterate: Iterate) -> bool:
        last_size = math.inf
        iterate.wants_hessian = not iterate.is_near_its_hessian
        for _ in range(_MOST_PASSES):
            if not iterate.take(evaluate(self.family, self.rows, [iterate]), 0):
                continue
            iterate.propose()
            refuse_divergence(self.family, self.rows, iterate)
            size = iterate.step_size / math.sqrt(self.null_deviance(iterate))
            # A small step that no longer halves is made of rounding.
            if size <= 1e-11 or (iterate.wants_hessian and last_size / 2 <= size <= 1e-8):
                return True
            # After a short step the Hessian is nearly the same, unless the steps have stopped shrinking.
            is_short = np.abs(iterate.trial - iterate.theta).max() < 1e-2
            iterate.wants_hessian = not (is_short and size < last_size / 10)
            last_size = size
        return False

    def _converge(
        self, iterates: list[Iterate], tolerance: float, may_diverge: bool = False
    ) -> list[Iterate]:
        """Gives those that did not."""
        active, last_lenders = list(iterates), dict[Iterate, Iterate]()
        for passes in range(_MOST_PASSES):
            if not active:
                break
            wanting = [iterate for iterate in active if iterate.wants_hessian or not passes]
            lenders = self._lenders(wanting, across_penalties=not passes)
            for iterate in active:
                iterate.wants_hessian = lenders.get(iterate) is iterate
            sums = evaluate(self.family, self.rows, active)
            last_sizes = {iterate: iterate.step_size for iterate in active}
            moved = [iterate for index, iterate in enumerate(active) if iterate.take(sums, index)]
            _lend_hessians(moved, lenders, sums, active)
            self._propose(moved)
            for iterate in moved:
                if may_diverge:
                    refuse_divergence(self.family, self.rows, iterate)
                iterate.wants_hessian = iterate.step_size > _LEAST_PROGRESS * last_sizes[iterate]
                if iterate.step_size <= tolerance * math.sqrt(2 * max(iterate.loss, 1e-8 * iterate.size)):
                    iterate.wants_hessian = False
                    active.remove(iterate)
            self._unlike |= {
                borrower.problem
                for borrower, lender in last_lenders.items()
                if borrower.wants_hessian and not lender.wants_hessian
                if borrower.penalty.strength == lender.penalty.strength
            }
            last_lenders = lenders
        return active

    def _lenders(self, wanting: Sequence[Iterate], across_penalties: bool) -> dict[Iterate, Iterate]:
        """Whose Hessian each is to have. Folds share one, unless it has served them worse than its owner."""
        groups: dict[object, list[Iterate]] = defaultdict(list)
        for iterate in wanting:
            problem = iterate.problem if iterate.problem in self._unlike else None
            groups[problem, across_penalties or iterate.penalty.strength].append(iterate)
        lenders: dict[Iterate, Iterate] = {}
        for group in groups.values():
            of_first_problem = [iterate for iterate in group if iterate.problem is group[0].problem]
            lenders |= dict.fromkeys(group, of_first_problem[len(of_first_problem) // 2])
        return lenders

    def _propose(self, iterates: Sequence[Iterate]) -> None:
        is_wide = any(len(iterate.theta) > THREADED_WIDTH for iterate in iterates)
        with in_order(Iterate.propose, iterates, self._workers if is_wide else 1) as proposals:
            list(proposals)


def _null_model(problem: GlmProblem, penalty: Penalty) -> Iterate:
    """An infinite L1 term keeps every penalised slope at exactly 0."""
    theta = np.zeros(len(problem.names))
    theta[0] = problem.first_intercept
    only_free = Penalty(
        INFINITE, penalty.is_penalised.astype(np.float64), np.zeros(len(theta)), penalty.signs
    )
    return Iterate(problem, only_free, theta, theta)


def _lend_hessians(
    moved: Sequence[Iterate], lenders: Mapping[Iterate, Iterate], sums: LossSums, evaluated: list[Iterate]
) -> None:
    """A lender whose own step failed has nothing to lend."""
    hessians = {(iterate.problem, iterate): iterate.hessian for iterate in moved}
    for borrower in moved:
        lender = lenders.get(borrower, borrower)
        if lender is borrower or lender not in moved:
            continue
        if (borrower.problem, lender) not in hessians:
            converted = borrower.problem.hessian(sums, evaluated.index(lender), lender.problem.weight)
            hessians[borrower.problem, lender] = converted
        borrower.use_hessian(hessians[borrower.problem, lender])


def _stuck(iterate: Iterate) -> UnsolvableError:
    return UnsolvableError(
        f"the model did not converge at penalty {iterate.penalty.strength:g} in {_MOST_PASSES} passes",
        "Raise model.penalty, clip features that have extreme values, or remove nearly collinear ones.",
    )
