"""What the gate expects of each column, from whatever the artifact holds about its training rows."""

import math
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


def baseline_of(design: Design, manifest: Manifest) -> Baseline:
    equation = design.equation
    shapes = {shape.column: shape for shape in manifest.training.distributions} if manifest.training else {}
    extra = None
    if equation and equation.extra_column:
        column = equation.extra_column
        extra = _trained(shapes[column]) if column in shapes else _untrained_offset(column, equation.link)
    if manifest.rows is None or manifest.training is None:
        numbers = [_imported(one.name, one.center, one.scale) for one in design.features]
        return Baseline(0, [replace(one, scaling=(one.center, one.scale)) for one in numbers], [], [], extra)
    rows = manifest.rows.train - manifest.rows.unused
    counted = {one.column: one for one in manifest.categories}
    slopes = original_slopes(design).tolist() if equation else None
    return Baseline(
        rows,
        [_with_feature(_trained(shapes[one.column]), design, slopes) for one in design.numbers],
        [_levels(one, counted[one.column], design) for one in design.categories],
        [(one.column, one.value) for one in manifest.dropped],
        extra,
        manifest.training.target_mean or 0.0,
    )


def _with_feature(known: NumberBaseline, design: Design, slopes: list[float] | None) -> NumberBaseline:
    """Add what the design does with the column, where that is simple enough to judge it by."""
    own = design.features_of[known.column]
    for index in own:
        feature = design.features[index]
        if feature.name != known.column:
            continue
        by_group = len(columns_of(feature.value)) > 1
        known = replace(
            known, scaling=(known.center, known.scale) if by_group else (feature.center, feature.scale)
        )
        if slopes and len(own) == 1:
            match feature.value:
                case Value():
                    known = replace(known, slope=slopes[index], fill=known.center)
                case Fill(Value(), Constant(fill)):
                    known = replace(known, slope=slopes[index], fill=fill)
    return known


def _levels(category: LevelInput, counted: Category, design: Design) -> LevelBaseline:
    factor = next((one for one in design.factors if one.code == Level(category.column)), None)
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


def _trained(shape: Distribution) -> NumberBaseline:
    known = NumberBaseline(
        shape.column,
        shape.center,
        shape.scale,
        shape.minimum,
        shape.maximum,
        rows=shape.count,
        missing=shape.missing,
        mean=shape.mean,
        deviation=shape.deviation,
        edges=shape.edges,
        counts=shape.counts,
    )
    if not sum(shape.counts):
        return known
    stored = shape.magnitudes
    if stored is None:
        return _from_bins(known, shape)
    size = TypicalSize(stored.mean, stored.mean, stored.deviation, stored.count)
    return replace(known, size=size, zero_share=1 - stored.count / sum(shape.counts))


def _from_bins(known: NumberBaseline, shape: Distribution) -> NumberBaseline:
    """Format 1 has no magnitudes. Each bin's edges bound those of its values."""
    edges = np.array([known.minimum, *shape.edges, known.maximum])
    shares = np.array(shape.counts) / sum(shape.counts)
    has_zero = (edges[:-1] <= 0) & (edges[1:] >= 0)
    far = np.maximum(np.abs(edges[:-1]), np.abs(edges[1:]))
    near = np.where(has_zero, _NEAR_ZERO * far, np.minimum(np.abs(edges[:-1]), np.abs(edges[1:])))
    used = far > 0
    near_logs, far_logs = np.log(near[used]), np.log(far[used])
    low = np.average(near_logs, weights=shares[used])
    # The bin around 0 may hold nothing but zeros, which do not count.
    apart = ~has_zero[used]
    high = np.average(far_logs[apart], weights=shares[used][apart]) if apart.any() else far_logs.max()
    deviation = math.sqrt(np.cov((near_logs + far_logs) / 2, aweights=shares[used], ddof=0))
    size = TypicalSize(float(low), float(high), deviation, sum(shape.counts))
    return replace(known, size=size, zero_share=float(shares[has_zero].sum()))


def _imported(column: str, center: float, scale: float) -> NumberBaseline:
    root_mean_square = math.hypot(center, scale)
    # By Cantelli's inequality, no more than this share of the values can be 0.
    zero_share = (scale / root_mean_square) ** 2
    # By Jensen's inequality, the other values' mean logarithm is at most that of their root mean square.
    high = math.log(root_mean_square / math.sqrt(max(1 - zero_share, 0.01)))
    # A column whose center is a scale or more from 0 is taken to have no longer a tail than a log-normal one.
    low = math.log(abs(center) * math.sqrt(1 - zero_share)) if abs(center) >= scale else -math.inf
    reach = _ASSUMED_SCALES * scale
    size = TypicalSize(low, high)
    return NumberBaseline(
        column, center, scale, center - reach, center + reach, size=size, zero_share=zero_share
    )
