"""From a summary of the planned features to their centers and scales."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from scalebook import limits
from scalebook.design import nodes
from scalebook.design.design import Feature
from scalebook.errors import DataError
from scalebook.learn.basis import observed_key
from scalebook.learn.evidence import Stream, TrainingSet
from scalebook.learn.plan import FeaturePlan
from scalebook.learn.steps.column import Term
from scalebook.learn.steps.groups import QUARTILES
from scalebook.numerics.arrays import Floats, Mask
from scalebook.numerics.moments import Moments
from scalebook.phrases import counted, listed
from scalebook.statistics.summary import Summary


@dataclass(frozen=True)
class ScaledPlan:
    """The terms of a plan that vary in its rows."""

    plan: FeaturePlan
    terms: list[Term]
    moments: Moments  # of their values, with filled inputs
    observed: Floats  # the rows in which their inputs were not missing
    deviation: Floats
    center: Floats
    scale: Floats
    constant: list[Term]

    def features(self) -> tuple[Feature, ...]:
        config, found = self.plan.training.config, []
        policies = {
            name: config.steps_of(name).missing for name in (*self.plan.numeric, *self.plan.categories)
        }
        with_gaps = {
            name for name, policy in policies.items() if policy == "mean" and name in self.plan.numeric
        }
        for term, mean, center, scale in zip(
            self.terms, self.moments.origin.tolist(), self.center.tolist(), self.scale.tolist(), strict=True
        ):
            value = term.value
            keeps = any(policies[name] == "keep" for name in nodes.columns_of(term.value))
            if nodes.may_be_missing(value, with_gaps) and not keeps:
                value = nodes.Fill(value, nodes.Constant(mean + 0.0))
            found.append(Feature(term.name, value, center + 0.0, scale, term.column, term.level))
        return tuple(found)

    @property
    def penalty_factors(self) -> Floats:
        """Solvers work on standardized features.

        A penalty acts on the features as scaled, so it is weighed by these.
        """
        model = self.plan.training.config.model
        free = set(model.unpenalised) if model else set()
        is_free = [bool(free) and free.issuperset(self._columns(term)) for term in self.terms]
        return np.where(is_free, 0.0, self.scale / self.deviation)

    @staticmethod
    def _columns(term: Term) -> Iterable[str]:
        return nodes.columns_of(term.value) if isinstance(term.value, nodes.Product) else [term.column]


def _stream(plan: FeaturePlan, node: nodes.Number) -> Stream:
    return Stream(
        node, tuple(plan.categories[name].input for name in nodes.columns_of(node) if name in plan.categories)
    )


def quartile_wishes(plan: FeaturePlan) -> list[tuple[TrainingSet, Stream, float]]:
    robust = [nodes.unfilled(term.value) for term in plan.terms if term.method == "robust"]
    return [(plan.training, _stream(plan, node), share) for node in robust for share in QUARTILES]


def scaled(plan: FeaturePlan, summary: Summary) -> ScaledPlan:
    training = plan.training
    every = summary.moments_of([term.key for term in plan.terms])
    kept = np.flatnonzero(every.varies).tolist()
    terms = [plan.terms[index] for index in kept]
    moments = every.taken(kept)
    ddof = training.config.scaling.ddof
    observed = summary.moments_of(list(map(observed_key, terms)))
    # Where only the fill makes a feature vary, the filled values are all there is to scale by.
    basis = Moments(*np.where(observed.varies, list(vars(observed).values()), list(vars(moments).values())))
    names = [term.name for term in terms]
    methods = np.array([term.method for term in terms], str)
    deviation = checked_deviation(moments, names, ddof)
    center = basis.origin.copy()
    scale = checked_deviation(basis, names, ddof)
    center[methods == "none"], scale[methods == "none"] = 0, 1
    minmax = methods == "minmax"
    robust = np.flatnonzero(methods == "robust")
    center[minmax], scale[minmax] = basis.minimum[minmax], (basis.maximum - basis.minimum)[minmax]
    if len(robust):
        streams = [_stream(plan, nodes.unfilled(terms[index].value)) for index in robust]
        quartiles = training.evidence.quantiles(
            (training, one, share) for one in streams for share in QUARTILES
        )
        lower, center[robust], upper = np.reshape(quartiles, (-1, 3)).T
        scale[robust] = upper - lower
    flat = ~(scale >= limits.SMALLEST_SPREAD)
    if training.is_whole:
        _refuse(
            names,
            flat,
            "the interquartile range is 0",
            'Give it method = "standard" under [features], or use bands.',
        )
    constant = [term for term, varies in zip(plan.terms, every.varies, strict=True) if not varies]
    found = ScaledPlan(
        plan, terms, moments, observed.count, deviation, center, np.where(flat, deviation, scale), constant
    )
    if training.is_whole:
        _refuse_constant(found)
    return found


def _refuse_constant(found: ScaledPlan) -> None:
    """A cell of an interaction that has no rows is nobody's column, so it is only left out."""
    names = [term.name for term in found.constant if not isinstance(term.value, nodes.Product)]
    training = found.plan.training
    if not found.terms or (names and training.config.scaling.constant == "error"):
        raise DataError(
            f"{counted(len(names), 'feature')} would be constant in the "
            f"{counted(training.summary.rows, 'training row')}: {listed(names)}",
            "Choose bounds, edges and knots within the data; after a function, edges and knots are on its "
            'scale, such as logarithms. Flag only columns that have gaps. Or set scaling.constant = "drop".',
        )


def checked_deviation(moments: Moments, names: Sequence[str], ddof: int) -> Floats:
    varies, deviation = moments.varies, moments.deviation(ddof)
    _refuse(
        names,
        varies & (moments.weight < limits.SMALLEST_SPREAD),
        "the weights are too small",
        "Rescale them.",
    )
    _refuse(
        names,
        varies & ~(moments.divisor(ddof) > 1e-6 * moments.weight),
        "one row holds nearly all of the weight",
        "Check the weights, or set scaling.ddof = 0.",
    )
    _refuse(
        names,
        varies & ~((deviation >= limits.SMALLEST_SPREAD) & np.isfinite(deviation)),
        f"the spread is below {limits.SMALLEST_SPREAD:g}, or its square is past what Float64 can hold",
        "Express the values, and any weights, in units nearer to 1.",
    )
    return deviation


def _refuse(names: Sequence[str], where: Mask, problem: str, remedy: str) -> None:
    if where.any():
        raise DataError(
            f"no exact scale can be learned for {listed(np.array(names)[where])}: {problem}", remedy
        )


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
