"""Fit a model under penalty = "auto". If that finds steps or pairs, plan the features again and refit."""

from collections.abc import Mapping
from itertools import compress

import numpy as np

from scalebook.config import Model
from scalebook.design.nodes import Band
from scalebook.learn.basis import bases_of
from scalebook.learn.cross_validation import ModelFit
from scalebook.learn.effects import effects_of
from scalebook.learn.likelihoods import Likelihood, stated
from scalebook.learn.pair_search import search_pairs
from scalebook.learn.parameters import ParameterGroup
from scalebook.learn.plan import FeaturePlan, Findings, plan_features
from scalebook.learn.scaling import ScaledPlan
from scalebook.numerics.arrays import Floats
from scalebook.parallel.threads import Execution
from scalebook.solve.auto import Group, Start, Tuned, tune
from scalebook.solve.glm import GlmSolver
from scalebook.solve.quadratic import Solution
from scalebook.statistics.engine import Engine


def fit(model: Model, plan: FeaturePlan, engine: Engine, execution: Execution) -> tuple[ScaledPlan, ModelFit]:
    with stated(model, bases_of([plan])[0], engine, execution) as (solver, (first,)):
        tuned = tune(solver, first.problem, _groups(first))
        pair_strengths = search_pairs(model.pairs, first, tuned, solver.family, engine.blocks)
        findings = Findings(_step_edges(first, tuned.iterate.trial), tuple(pair_strengths))
        if not (findings.edges or findings.pairs):
            return first.scaled, _finished(solver, first, tuned)
    plan = engine.run(plan_features(plan.training, findings))
    with stated(model, bases_of([plan])[0], engine, execution) as (solver, (second,)):
        start = _start(
            first, tuned, second, {pair.name: strength for pair, strength in pair_strengths.items()}
        )
        return second.scaled, _finished(solver, second, tune(solver, second.problem, _groups(second), start))


def _is_tuned(group: ParameterGroup) -> bool:
    return bool(group.penalty.is_penalised.any())


def _groups(likelihood: Likelihood) -> list[Group]:
    by_group = zip(likelihood.parameters.groups, likelihood.parameters.places, strict=True)
    return [Group(places, group.kind == "steps") for group, places in by_group if _is_tuned(group)]


def _finished(solver: GlmSolver, likelihood: Likelihood, tuned: Tuned) -> ModelFit:
    residual = solver.polish(tuned.iterate)
    theta = tuned.iterate.theta
    solution = Solution(likelihood.coefficients(theta), residual, unique=True)
    return ModelFit(solution, penalty=None, effects=effects_of(likelihood, tuned, theta))


def _step_edges(likelihood: Likelihood, theta: Floats) -> dict[str, tuple[float, ...]]:
    """For each column whose fine bands can be merged, the edges that are left."""
    plan, edges = likelihood.scaled.plan, {}
    for group, places in zip(likelihood.parameters.groups, likelihood.parameters.places, strict=True):
        if group.kind != "steps" or plan.training.config.steps_of(group.effect).bands is not None:
            continue
        band = plan.shapes[group.effect].factor.code
        if isinstance(band, Band) and not theta[places].all():
            # A column without any step still needs one feature, whose slope will be 0.
            middle = band.edges[len(band.edges) // 2]
            edges[group.effect] = tuple(compress(band.edges, theta[places])) or (middle,)
    return edges


def _start(first: Likelihood, tuned: Tuned, second: Likelihood, pair_strengths: Mapping[str, float]) -> Start:
    """The second plan has the first one's groups in the same order, and then its pairs."""
    known = tuned.iterate.trial
    theta, ridge = np.zeros((2, len(second.problem.names)))
    theta[0] = known[0]
    for old, new in zip(first.parameters.places, second.parameters.places, strict=False):
        is_merged = old.stop - old.start != new.stop - new.start
        values = known[old][known[old] != 0] if is_merged else known[old]
        theta[new.start : new.start + len(values)] = values
        ridge[new] = tuned.iterate.penalty.ridge[old.start]
    for group, places in zip(second.parameters.groups, second.parameters.places, strict=True):
        if group.kind == "pair":
            ridge[places] = pair_strengths[group.effect]
    return Start(theta, np.array([ridge[group.places.start] for group in _groups(second)]))
