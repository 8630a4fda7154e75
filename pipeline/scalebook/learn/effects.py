"""What penalty = "auto" chose for each effect: its degrees of freedom, its curve and that curve's errors."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from scalebook.artifact.manifest import Effect
from scalebook.design.evaluate import Values
from scalebook.design.nodes import Band
from scalebook.learn.likelihoods import Likelihood
from scalebook.learn.parameters import ParameterGroup
from scalebook.learn.plan import FeaturePlan
from scalebook.numerics.arrays import Floats
from scalebook.solve.auto import Tuned

_POINTS = 33  # of a curve that has no bands


def effects_of(likelihood: Likelihood, tuned: Tuned, theta: Floats) -> tuple[Effect, ...]:
    by_effect: dict[str, list[tuple[ParameterGroup, slice]]] = defaultdict(list)
    for group, places in zip(likelihood.parameters.groups, likelihood.parameters.places, strict=True):
        by_effect[group.effect].append((group, places))
    return tuple(_effect(name, groups, likelihood, tuned, theta) for name, groups in by_effect.items())


def _effect(
    name: str,
    groups: Sequence[tuple[ParameterGroup, slice]],
    likelihood: Likelihood,
    tuned: Tuned,
    theta: Floats,
) -> Effect:
    scaled, plan = likelihood.scaled, likelihood.scaled.plan
    effect = Effect(
        name=name,
        kind=plan.shapes[name].shape if name in plan.shapes else groups[0][0].kind,
        penalties=tuple(float(tuned.iterate.penalty.ridge[places.start]) for _, places in groups),
        degrees_of_freedom=sum(float(tuned.posterior.freedoms[places].sum()) for _, places in groups),
    )
    if effect.kind in ("interaction", "pair") or plan.training.config.steps_of(name).by:
        return effect
    values = _points(name, plan)
    combinations = np.zeros((values.rows, len(theta)))
    for group, places in groups:
        features = np.array([values.number(scaled.terms[index].value) for index in group.features]).T
        standardized = (features - scaled.moments.origin[group.features]) / scaled.deviation[group.features]
        combinations[:, places] = likelihood.layout.target_scale * standardized @ group.slopes
    curve = {
        "at": tuple(values.numbers[name].tolist()) if name in values.numbers else (),
        "effects": tuple((combinations @ theta).tolist()),
        "std_errors": tuple(tuned.std_errors(combinations).tolist()),
    }
    return effect.model_copy(update=curve)


def _points(name: str, plan: FeaturePlan) -> Values:
    """Each level, the start of each band, or else values across the training range."""
    if name in plan.categories:
        count = len(plan.categories[name].factor.levels)
        return Values(count, {}, {name: np.arange(count)})
    moments = plan.training.moments(name)
    lowest, highest = float(moments.minimum[0]), float(moments.maximum[0])
    band = next((factor.code for factor in plan.factors if factor.name == name), None)
    points = np.linspace(lowest, highest, _POINTS)
    if isinstance(band, Band):
        points = np.array([min(lowest, band.edges[0]), *band.edges])
    return Values(len(points), {name: points}, {})
