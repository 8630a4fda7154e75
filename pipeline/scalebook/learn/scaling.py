"""From a summary of the planned features to their centers and scales."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from scalebook import limits
from scalebook.config import Model
from scalebook.design import nodes
from scalebook.design.design import Feature
from scalebook.errors import DataError
from scalebook.learn.plan import FeaturePlan
from scalebook.learn.steps.column import Term
from scalebook.learn.training_set import TrainingSet
from scalebook.numerics.arrays import Floats, Mask
from scalebook.numerics.moments import Moments
from scalebook.phrases import counted, listed
from scalebook.statistics.summary import Summary


@dataclass(frozen=True)
class ScaledPlan:
    """The terms of a plan that vary in its rows, or that are priced without rows and so are not scaled."""

    plan: FeaturePlan
    terms: list[Term]
    moments: Moments  # of their values, with filled inputs
    observed: Floats  # the rows in which their inputs were not missing
    deviation: Floats
    center: Floats
    scale: Floats
    constant: list[Term]

    def features(self) -> tuple[Feature, ...]:
        plan, config = self.plan, self.plan.training.config
        policies = {name: config.steps_of(name).missing for name in (*plan.numeric, *plan.categories)}
        mean_filled = {name for name in plan.numeric if policies[name] == "mean"}
        kept = {name for name, policy in policies.items() if policy == "keep"}
        constants = (
            np.column_stack([self.moments.origin, self.center, self.scale]) + 0.0
        )  # No negative zeros.
        features = []
        for term, (mean, center, scale) in zip(self.terms, constants.tolist(), strict=True):
            value = term.value
            if (
                mean_filled
                and nodes.may_be_missing(value, mean_filled)
                and kept.isdisjoint(nodes.columns_of(value))
            ):
                value = nodes.Fill(value, nodes.Constant(mean))
            features.append(Feature(term.name, value, center, scale, term.column, term.level))
        return tuple(features)

    @property
    def slope_factors(self) -> Floats:
        """They turn a solver's slopes, on (x - mean) / deviation, into those on (x - center) / scale."""
        return self.scale / self.deviation

    def penalty_factors(self, model: Model) -> Floats:
        """A penalty acts on the features as they are scaled."""
        factors, unpenalised = self.slope_factors, set(model.unpenalised)
        for index, term in enumerate(self.terms):
            columns = nodes.columns_of(term.value) if isinstance(term.value, nodes.Product) else [term.column]
            if unpenalised.issuperset(columns):
                factors[index] = 0
        return factors


def scaled_plan(plan: FeaturePlan, summary: Summary) -> ScaledPlan:
    of_all_terms = summary.moments_of([term.key for term in plan.terms])
    is_kept = of_all_terms.varies | np.array([term.may_be_constant for term in plan.terms], bool)
    kept = np.flatnonzero(is_kept).tolist()
    terms, moments = [plan.terms[index] for index in kept], of_all_terms.taken(kept)
    constant = [plan.terms[index] for index in np.flatnonzero(~is_kept)]
    observed = summary.moments_of([term.observed_key for term in terms])
    # Where only the fill makes a feature vary, the filled values are all there is to scale by.
    scaled_by = Moments(*np.where(observed.varies, observed.table(), moments.table()))
    names, ddof = [term.name for term in terms], plan.training.config.scaling.ddof
    deviation = np.where(moments.varies, checked_deviation(moments, names, ddof), 1)
    center, scale = scaled_by.origin.copy(), checked_deviation(scaled_by, names, ddof)
    for index, (term, varies) in enumerate(zip(terms, moments.varies, strict=True)):
        if term.method == "none" or not varies:
            center[index], scale[index] = 0, 1
        elif term.method == "minmax":
            center[index] = scaled_by.minimum[index]
            scale[index] = scaled_by.maximum[index] - scaled_by.minimum[index]
        elif term.method == "robust":
            lower, center[index], upper = plan.quartiles[term]
            scale[index] = upper - lower
    is_flat = ~(scale >= limits.SMALLEST_SPREAD)
    if plan.training.is_whole:
        remedy = 'Give it method = "standard" under [features], or use bands.'
        _refuse(names, is_flat, "the interquartile range is 0", remedy)
        if constant:
            _refuse_constant(plan.training, constant, has_others=bool(terms))
    scale = np.where(is_flat, deviation, scale)
    return ScaledPlan(plan, terms, moments, observed.count, deviation, center, scale, constant)


def _refuse_constant(training: TrainingSet, constant: list[Term], has_others: bool) -> None:
    """A cell of an interaction that has no rows is nobody's column, so it is only left out."""
    names = [term.name for term in constant if not isinstance(term.value, nodes.Product)]
    if not has_others or (names and training.config.scaling.constant == "error"):
        raise DataError(
            f"{counted(len(names), 'feature')} would be constant in the "
            f"{counted(training.inputs.rows, 'training row')}: {listed(names)}",
            "Choose bounds, edges and knots within the data; after a function, edges and knots are on its "
            'scale, such as logarithms. Flag only columns that have gaps. Or set scaling.constant = "drop".',
        )


def checked_deviation(moments: Moments, names: Sequence[str], ddof: int) -> Floats:
    varies, deviation = moments.varies, moments.deviation(ddof)
    is_light = moments.weight < limits.SMALLEST_SPREAD
    _refuse(names, varies & is_light, "the weights are too small", "Rescale them.")
    is_shared = moments.divisor(ddof) > 1e-6 * moments.weight
    remedy = "Check the weights, or set scaling.ddof = 0."
    _refuse(names, varies & ~is_shared, "one row holds nearly all of the weight", remedy)
    is_in_range = (deviation >= limits.SMALLEST_SPREAD) & np.isfinite(deviation)
    problem = f"the spread is below {limits.SMALLEST_SPREAD:g}, or its square is past what Float64 can hold"
    _refuse(
        names, varies & ~is_in_range, problem, "Express the values, and any weights, in units nearer to 1."
    )
    return deviation


def _refuse(names: Sequence[str], where: Mask, problem: str, remedy: str) -> None:
    if where.any():
        refused = listed(np.array(names)[where])
        raise DataError(f"no exact scale can be learned for {refused}: {problem}", remedy)


def response_constants(training: TrainingSet) -> tuple[float, float]:
    config = training.config
    target = str(config.columns.target)
    response = config.scaling.response
    moments = training.moments(target)
    deviation = float(checked_deviation(moments, [target], config.scaling.ddof)[0])
    if response == "standardized" and np.isnan(deviation) and training.is_whole:
        raise DataError(
            f"the target {target} is constant in the training rows, so it has no scale",
            'Check the target, or set scaling.response = "centered".',
        )
    center = 0.0 if response == "unchanged" else float(moments.origin[0]) + 0.0
    return center, deviation if response == "standardized" and not np.isnan(deviation) else 1.0
