"""State each training set's model as a problem for passes over the rows, and read the solver's answer."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from scalebook.config import Config, Model
from scalebook.design.families import family_of, linked
from scalebook.design.nodes import Value
from scalebook.errors import DataError
from scalebook.learn.basis import Basis
from scalebook.learn.cross_validation import far_features
from scalebook.learn.layout import ColumnLayout
from scalebook.learn.parameters import Parameters, parameters_of
from scalebook.learn.scaling import ScaledPlan, response_constants, scaled_plan
from scalebook.learn.training_set import TrainingSet
from scalebook.numerics.arrays import Floats
from scalebook.parallel.threads import Execution
from scalebook.solve.columns import ModelColumns
from scalebook.solve.glm import GlmSolver
from scalebook.solve.newton import GlmProblem
from scalebook.solve.penalty import Penalty
from scalebook.statistics.engine import Engine
from scalebook.statistics.summary import Summary


@dataclass(frozen=True, eq=False)
class Likelihood:
    """One training set's model."""

    scaled: ScaledPlan
    layout: ColumnLayout
    parameters: Parameters
    problem: GlmProblem
    held_out_rows: int = 0
    far_features: tuple[str, ...] = ()

    @property
    def unit(self) -> float:
        """The solver's unit for the target, in that of the response as the config scales it."""
        return self.layout.target_scale / response_constants(self.scaled.plan.training)[1]

    def penalty(self) -> Penalty:
        penalty = self.parameters.penalty()
        return replace(penalty, lasso=penalty.lasso / self.unit)

    def coefficients(self, theta: Floats) -> Floats:
        """The intercept, and the slopes on the standardized features."""
        center, scale = response_constants(self.scaled.plan.training)
        coefficients = self.unit * self.parameters.coefficients(theta)
        coefficients[0] += (self.layout.target_center - center) / scale
        return coefficients


@contextmanager
def stated(
    model: Model, basis: Basis, engine: Engine, execution: Execution
) -> Iterator[tuple[GlmSolver, list[Likelihood]]]:
    """A solver of the basis's training sets, which keeps their encoded rows."""
    by_fold = engine.summaries(basis.question)
    _, whole = next(engine.folds.merged(by_fold))
    layout = ColumnLayout.of(basis, whole)
    likelihoods = []
    for plan, summary in basis.with_summaries(engine.folds, by_fold):
        scaled, held_out = scaled_plan(plan, summary), plan.training.held_out
        parameters = parameters_of(scaled, model)
        problem = _problem(model, scaled, parameters, layout, engine)
        likelihood = Likelihood(scaled, layout, parameters, problem)
        if held_out is not None:
            far = far_features(scaled, by_fold[held_out])
            likelihood = replace(likelihood, held_out_rows=by_fold[held_out].rows, far_features=far)
        likelihoods.append(likelihood)
    penalties = {likelihood.problem: likelihood.penalty() for likelihood in likelihoods}
    family = family_of(model.family, model.power)
    with engine.blocks.derived(layout.encode) as rows:
        yield GlmSolver(family, rows, penalties, layout.dense_width, execution.workers), likelihoods


def _problem(
    model: Model, scaled: ScaledPlan, parameters: Parameters, layout: ColumnLayout, engine: Engine
) -> GlmProblem:
    plan, training = scaled.plan, scaled.plan.training
    free_levels = {
        place: f"{factor.name}={level}"
        for factor in plan.factors
        for place, level in zip(layout.level_places[factor.code], factor.levels, strict=False)
        if (not model.penalty or factor.name in model.unpenalised) and factor not in plan.fixed
    }
    standardizer = layout.standardizer(scaled)
    groups = [slice(0, 1), *parameters.places]
    held_out = None if training.held_out is None else engine.inputs[training.held_out]
    return GlmProblem(
        columns=ModelColumns(standardizer @ parameters.matrix, standardizer @ parameters.given, groups),
        names=parameters.names,
        first_intercept=_first_intercept(model, training, layout),
        learned_from=frozenset(training.folds),
        rows=training.inputs.rows,
        weight=_total_weight(training.inputs, training.config),
        held_out=training.held_out,
        held_out_weight=_total_weight(held_out, training.config) if held_out else 1.0,
        target=str(training.config.columns.target),
        free_levels=free_levels,
    )


def _total_weight(inputs: Summary, config: Config) -> float:
    if not config.weighs_by_exposure:
        return inputs.weight
    return inputs.weight * float(inputs.moments.origin[inputs.positions[Value(str(config.columns.exposure))]])


def _first_intercept(model: Model, training: TrainingSet, layout: ColumnLayout) -> float:
    columns = training.config.columns
    mean = training.moments(str(columns.target)).origin
    rate = mean / training.moments(columns.exposure).origin if columns.exposure else mean
    intercept = float(linked(rate, family_of(model.family, model.power).link)[0])
    if not math.isfinite(intercept):
        rows = "training row" if training.is_whole else "row that one of the folds learns from"
        advice = "" if training.is_whole else ' For rare events, use fewer folds, or model.penalty = "auto".'
        raise DataError(
            f"{columns.target} is {mean[0]:g} in every {rows}, so the model has no finite optimum",
            f"Check the target.{advice}",
        )
    offset = float(training.moments(columns.offset).origin[0]) if columns.offset else 0
    return (intercept - offset - layout.target_center) / layout.target_scale
