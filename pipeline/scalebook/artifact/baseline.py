"""What the gate expects of each column, from whatever the artifact holds about its training rows."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from scalebook.artifact.manifest import Category, Distribution, Manifest
from scalebook.design.design import Design
from scalebook.design.effects import level_effects, original_slopes
from scalebook.design.levels import LevelInput
from scalebook.design.nodes import Constant, Fill, Level, Value, columns_of
from scalebook.monitor.baseline import Baseline, LevelBaseline, NumberBaseline, TypicalSize

# Imported constants have no range, so this many scales on each side of the center stand in for one.
_ASSUMED_SCALES = 3
# Values in a bin that reaches 0 are taken to be at least this fraction of the bin's far edge.
_NEAR_ZERO = 0.05
# On the scale of a log or logit link, an offset of 20 multiplies the prediction or its odds by 500 million.
_LARGEST_OFFSET = 20.0


def baseline_of(
    design: Design, manifest: Manifest, ranges: Mapping[str, tuple[float, float]] | None = None
) -> Baseline:
    """`ranges` has the minimum and the maximum of those imported features that came with them."""
    equation = design.equation
    stored = manifest.training.distributions if manifest.training else ()
    real_values = tuple(manifest.settings.get("data", {}).get("real_values", ()))
    trained = {
        distribution.column: replace(_trained(distribution), real_values=real_values)
        for distribution in stored
    }
    extra = None
    if equation and equation.extra_column:
        extra = trained.get(equation.extra_column) or _untrained_offset(equation.extra_column, equation.link)
    if manifest.rows is None or manifest.training is None:
        numbers = [
            _in_range(feature.name, feature.center, feature.scale, *ranges[feature.name])
            if ranges and feature.name in ranges
            else _imported(feature.name, feature.center, feature.scale)
            for feature in design.features
        ]
        return Baseline(0, numbers, [], [], extra)
    rows = manifest.rows.train - manifest.rows.unused
    counted = {category.column: category for category in manifest.categories}
    slopes = original_slopes(design).tolist() if equation else None
    return Baseline(
        rows,
        [_with_feature(trained[number.column], design, slopes) for number in design.numbers],
        [_levels(category, counted[category.column], design) for category in design.categories],
        [(dropped.column, dropped.value) for dropped in manifest.dropped],
        extra,
        manifest.training.target_mean or 0.0,
    )


def _with_feature(baseline: NumberBaseline, design: Design, slopes: list[float] | None) -> NumberBaseline:
    """Add what the design does with the column, where that is simple enough to judge it by."""
    indices = design.features_of[baseline.column]
    for index in indices:
        feature = design.features[index]
        if feature.name != baseline.column:
            continue
        is_scaled_by_group = len(columns_of(feature.value)) > 1
        if is_scaled_by_group:
            baseline = replace(baseline, scaling=(baseline.center, baseline.scale))
        else:
            baseline = replace(baseline, scaling=(feature.center, feature.scale))
        if slopes and len(indices) == 1:
            match feature.value:
                case Value():
                    baseline = replace(baseline, slope=slopes[index], fill=baseline.center)
                case Fill(Value(), Constant(fill)):
                    baseline = replace(baseline, slope=slopes[index], fill=fill)
    return baseline


def _levels(category: LevelInput, counted: Category, design: Design) -> LevelBaseline:
    factor = next((factor for factor in design.factors if factor.code == Level(category.column)), None)
    is_alone = all(
        design.features[index].column == category.column for index in design.features_of[category.column]
    )
    effects = level_effects(design, factor) if factor and is_alone and design.equation else None
    missing_level = category.missing if isinstance(category.missing, int) else None
    return LevelBaseline(
        category.column, np.array(counted.counts, np.float64), counted.missing, missing_level, effects
    )


def _untrained_offset(column: str, link: str) -> NumberBaseline:
    """An attached offset was in no training row, so only what its link makes absurd is known."""
    if link == "identity":
        return NumberBaseline(column, 0, 1, -math.inf, math.inf)
    return NumberBaseline(column, 0, 1, -_LARGEST_OFFSET, _LARGEST_OFFSET, size=TypicalSize(high=0))


def _trained(distribution: Distribution) -> NumberBaseline:
    baseline = NumberBaseline(
        distribution.column,
        distribution.center,
        distribution.scale,
        distribution.minimum,
        distribution.maximum,
        rows=distribution.count,
        missing=distribution.missing,
        mean=distribution.mean,
        deviation=distribution.deviation,
        edges=distribution.edges,
        counts=distribution.counts,
    )
    if not sum(distribution.counts):
        return baseline
    stored = distribution.magnitudes
    if stored is None:
        return _from_bins(baseline, distribution)
    size = TypicalSize(stored.mean, stored.mean, stored.deviation, stored.count)
    return replace(baseline, size=size, zero_share=1 - stored.count / sum(distribution.counts))


def _from_bins(baseline: NumberBaseline, distribution: Distribution) -> NumberBaseline:
    """Where no magnitudes are stored, the edges of each bin give bounds on the sizes of its values."""
    edges = np.array([baseline.minimum, *distribution.edges, baseline.maximum])
    shares = np.array(distribution.counts) / sum(distribution.counts)
    has_zero = (edges[:-1] <= 0) & (edges[1:] >= 0)
    far = np.maximum(np.abs(edges[:-1]), np.abs(edges[1:]))
    near = np.where(has_zero, _NEAR_ZERO * far, np.minimum(np.abs(edges[:-1]), np.abs(edges[1:])))
    used = far > 0
    near_logs, far_logs = np.log(near[used]), np.log(far[used])
    low = np.average(near_logs, weights=shares[used])
    # The bin around 0 may hold nothing but zeros, which do not count.
    excludes_zero = ~has_zero[used]
    if excludes_zero.any():
        high = np.average(far_logs[excludes_zero], weights=shares[used][excludes_zero])
    else:
        high = far_logs.max()
    deviation = math.sqrt(np.cov((near_logs + far_logs) / 2, aweights=shares[used], ddof=0))
    size = TypicalSize(float(low), float(high), deviation, sum(distribution.counts))
    return replace(baseline, size=size, zero_share=float(shares[has_zero].sum()))


def _in_range(column: str, center: float, scale: float, minimum: float, maximum: float) -> NumberBaseline:
    """What can be said of a column from its range, which an imported MinMaxScaler knows."""
    straddles_zero = minimum <= 0 <= maximum
    smallest, largest = sorted([abs(minimum), abs(maximum)])
    size = TypicalSize(-math.inf if straddles_zero else math.log(smallest), math.log(largest))
    baseline = NumberBaseline(column, (minimum + maximum) / 2, (maximum - minimum) / 4, minimum, maximum)
    return replace(baseline, size=size, zero_share=float(straddles_zero), scaling=(center, scale))


def _imported(column: str, center: float, scale: float) -> NumberBaseline:
    """What can be said of a column from its center and its scale alone."""
    reach = _ASSUMED_SCALES * scale
    baseline = NumberBaseline(column, center, scale, center - reach, center + reach, scaling=(center, scale))
    if center == 0 or scale == 1:  # A scaler leaves these where it learned nothing, so they tell no size.
        return replace(baseline, size=TypicalSize(), zero_share=1.0)
    root_mean_square = math.hypot(center, scale)
    # By Cantelli's inequality, no more than this share of the values can be 0.
    zero_share = (scale / root_mean_square) ** 2
    # By Jensen's inequality, the other values' mean logarithm is at most that of their root mean square.
    high = math.log(root_mean_square / math.sqrt(max(1 - zero_share, 0.01)))
    # A column whose center is a scale or more from 0 is taken to have no longer a tail than a log-normal one.
    low = math.log(abs(center) * math.sqrt(1 - zero_share)) if abs(center) >= scale else -math.inf
    return replace(baseline, size=TypicalSize(low, high), zero_share=zero_share)
