"""The rating table: a base rate, and the relativities that multiply it."""

import math
from dataclasses import dataclass
from itertools import chain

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
from scalebook.scoring.small_groups import disclosed_levels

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
        """None if it is too large or too small for a float."""
        return math.exp(self.effect) if abs(self.effect) < 708 else None


def levels_in_order(factor: Factor, manifest: Manifest) -> list[str]:
    """The order to show levels in: natural, unless they are bands or cells, or the config orders them."""
    has_given_order = manifest.settings.get("features", {}).get(factor.name, {}).get("order")
    if has_given_order or not isinstance(factor.code, nodes.Level):
        return list(factor.levels)
    return natural_order(factor.levels)


def rates(design: Design, manifest: Manifest) -> list[Rate]:
    if design.model.link != "log" or manifest.model is None:
        raise ConfigError(
            f"a rating table needs a log link, and this model's is {design.model.link}",
            "Fit a poisson, gamma or tweedie model, or read the coefficient table.",
        )
    slopes = original_slopes(design).tolist()
    # The rates keep the features' order. A factor's rates stand in the place of its first dummy.
    by_feature = {index: _feature_rates(design, index, slopes[index]) for index in design.other_features}
    for factor in design.factors:
        dummies = list(dummies_of(design, factor).values())
        effects = dict(zip(factor.levels, level_effects(design, factor).tolist(), strict=True))
        level_rates = [
            Rate(factor.name, level, effects[level], level == factor.levels[factor.reference])
            for level in levels_in_order(factor, manifest)
        ]
        fills = {index: _value_if_missing(design, design.features[index]) for index in dummies}
        if if_missing := [slopes[index] * fill for index, fill in fills.items() if fill is not None]:
            level_rates.append(Rate(factor.name, MISSING_LEVEL, sum(if_missing)))
        by_feature[dummies[0]] = level_rates
    base_rate = Rate(BASE_RATE, None, manifest.model.original_intercept, is_base=True)
    return [base_rate, *chain.from_iterable(by_feature[index] for index in sorted(by_feature))]


def _feature_rates(design: Design, index: int, slope: float) -> list[Rate]:
    """The rate per unit of a feature, then the rate where its input is missing, if it has one."""
    feature = design.features[index]
    per = f"per scale within {feature.group}" if feature.group else PER_UNIT
    per_unit = Rate(feature.name, per, slope, feature=index)
    fill = _value_if_missing(design, feature)
    if fill is None:
        return [per_unit]
    # The column's bands have a row for a missing value too.
    has_bands = any(design.label_of(factor.name) == feature.name for factor in design.factors)
    level = f"{MISSING_LEVEL}, for the slope" if has_bands else MISSING_LEVEL
    return [per_unit, Rate(feature.name, level, slope * fill)]


def _value_if_missing(design: Design, feature: Feature) -> float | None:
    """What the feature is where its input is missing, if that is one number."""
    value = feature.value
    columns = nodes.columns_of(value)
    if isinstance(value, nodes.Fill) and isinstance(value.value, nodes.Constant):
        return value.value.value
    may_be_missing = [(number.column,) for number in design.numbers if not number.required]
    if columns not in may_be_missing or isinstance(value, nodes.IsMissing):
        return None
    one_missing_row = Values(1, {columns[0]: np.array([np.nan])}, {})
    return float(one_missing_row.number(value)[0])


def rating_table(design: Design, manifest: Manifest) -> pl.DataFrame:
    scores = manifest.model.scores if manifest.model and manifest.model.scored_on != "other rows" else None
    by_level = disclosed_levels(design, scores["by_level"]) if scores else []
    totals = {(level["factor"], level["level"]): level for level in by_level}
    totals[BASE_RATE, None] = scores or {}
    rows = []
    for rate in rates(design, manifest):
        level_totals = totals.get((rate.factor, rate.level), {})
        amounts = [level_totals.get(key) for key in ("exposure", "observed", "fitted")]
        rows.append((design.label_of(rate.factor), rate.level, rate.is_base, *amounts, rate.relativity))
    return pl.DataFrame(rows, _COLUMNS, orient="row")
