"""The rating table: a base rate, and the relativities that multiply it."""

import math
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from scalebook.artifact.manifest import Manifest
from scalebook.design import nodes
from scalebook.design.design import Design, Factor, Feature
from scalebook.design.effects import dummies_of, level_effects, original_slopes
from scalebook.design.evaluate import Values
from scalebook.design.levels import MISSING_LEVEL
from scalebook.errors import ConfigError
from scalebook.phrases import natural_order

BASE_RATE, PER_UNIT = "(Base rate)", "per unit"
_COLUMNS = {
    "factor": pl.String,
    "level": pl.String,
    "is_base": pl.Boolean,
    **dict.fromkeys(("exposure", "observed", "fitted", "relativity"), pl.Float64),
}


@dataclass(frozen=True)
class Rate:
    factor: str
    level: str | None
    effect: float  # the logarithm of the relativity
    is_base: bool = False
    feature: int | None = None  # The relativity is raised to the power of this feature, if one is named.

    @property
    def relativity(self) -> float | None:
        return math.exp(self.effect) if abs(self.effect) < 708 else None


def levels_in_order(factor: Factor, manifest: Manifest) -> list[str]:
    """For reading. An order that the config gives stays, and so does that of bands."""
    given = manifest.settings.get("features", {}).get(factor.name, {}).get("order")
    return (
        list(factor.levels) if given or isinstance(factor.code, nodes.Band) else natural_order(factor.levels)
    )


def rates(design: Design, manifest: Manifest) -> list[Rate]:
    if design.model.link != "log" or manifest.model is None:
        raise ConfigError(
            f"a rating table needs a log link, and this model's is {design.model.link}",
            "Fit a poisson, gamma or tweedie model, or read the coefficient table.",
        )
    slopes, by_feature = original_slopes(design).tolist(), {}
    for index, feature in enumerate(design.features):
        per = f"per scale within {feature.group}" if feature.group else PER_UNIT
        rate = Rate(feature.name, per, slopes[index], feature=index)
        by_feature[index] = [
            rate,
            *(
                replace(rate, level=MISSING_LEVEL, effect=slopes[index] * fill, feature=None)
                for fill in _fills(design, feature)
            ),
        ]
    for factor in design.factors:
        dummies = list(dummies_of(design, factor).values())
        effects = dict(zip(factor.levels, level_effects(design, factor).tolist(), strict=True))
        level_rates = [
            Rate(factor.name, level, effects[level], level == factor.levels[factor.reference])
            for level in levels_in_order(factor, manifest)
        ]
        filled = [
            slopes[index] * fill for index in dummies for fill in _fills(design, design.features[index])
        ]
        by_feature |= {index: [] for index in dummies}
        by_feature[dummies[0]] = (
            [*level_rates, Rate(factor.name, MISSING_LEVEL, sum(filled))] if filled else level_rates
        )
    return [
        Rate(BASE_RATE, None, manifest.model.original_intercept, True),
        *(rate for feature_rates in by_feature.values() for rate in feature_rates),
    ]


def _fills(design: Design, feature: Feature) -> list[float]:
    """What the feature is where its input is missing, if that is one number."""
    value = feature.value
    columns = nodes.columns_of(feature.value)
    if isinstance(value, nodes.Fill) and isinstance(value.value, nodes.Constant):
        return [value.value.value]
    may_be_missing = [(number.column,) for number in design.numbers if not number.required]
    if columns not in may_be_missing or isinstance(value, nodes.IsMissing):
        return []
    return [float(Values(1, {columns[0]: np.array([np.nan])}, {}).number(value)[0])]


def rating_table(design: Design, manifest: Manifest) -> pl.DataFrame:
    all_rates = rates(design, manifest)
    scores = manifest.model.scores if manifest.model and manifest.model.scored_on != "other rows" else None
    totals = {(level["factor"], level["level"]): level for level in scores["by_level"]} if scores else {}
    totals[BASE_RATE, None] = scores or {}
    rows = []
    for rate in all_rates:
        level_totals = totals.get((rate.factor, rate.level), {})
        rows.append(
            (
                design.label_of(rate.factor),
                rate.level,
                rate.is_base,
                *map(level_totals.get, ("exposure", "observed", "fitted")),
                rate.relativity,
            )
        )
    return pl.DataFrame(rows, _COLUMNS, orient="row")
