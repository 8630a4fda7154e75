"""Find attached coefficients that are in original units, by reading them both ways."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from scalebook.artifact.manifest import Manifest, Training
from scalebook.config import Config
from scalebook.design import nodes
from scalebook.design.design import Design, Feature
from scalebook.design.families import linked
from scalebook.errors import DataError
from scalebook.numerics.arrays import Floats
from scalebook.phrases import figure

_REMEDY = (
    "Attach coefficients that were fitted on the scaled features: of a coefficient table, the column "
    "standardized. If these are right, pass --accept."
)
# A penalty shrinks slopes, and the other reading may undo a little of that. So it must gain these shares
# of the deviance that it explains, and of a constant's.
_OF_EXPLAINED, _OF_NULL = 0.02, 0.001
_TIMES_NEARER = 10
_CHI_SQUARED = 4  # two standard errors, for rows that they were not fitted on


def objection_by_scores(scores: Mapping[str, Any], rows: str, is_training: bool) -> DataError | None:
    other = scores.get("deviance_in_original_units")
    if other is None or other >= scores["null_deviance"]:
        return None
    gain, explained = scores["deviance"] - other, scores["null_deviance"] - other
    is_large = gain > max(_OF_EXPLAINED * explained, _OF_NULL * scores["null_deviance"])
    if not is_large or not (is_training or gain * scores["rows"] > _CHI_SQUARED * other):
        return None
    return _in_original_units(
        f"they give {rows} a deviance of {figure(other, 4)}, "
        f"and read as standardized {figure(scores['deviance'], 4)}"
    )


def objection_without_rows(
    design: Design, parent: Design, manifest: Manifest, config: Config
) -> DataError | None:
    return _objection_by_parent(design, parent) or _objection_by_mean(design, manifest, config)


def _in_original_units(evidence: str) -> DataError:
    return DataError(f"the coefficients look like ones in original units: read so, {evidence}", _REMEDY)


def _objection_by_parent(design: Design, parent: Design) -> DataError | None:
    if parent.equation is None or parent.model.link != design.model.link:
        return None
    given, own = (np.append(side.model.intercept, side.model.slopes) for side in (design, parent))
    centers, scales = np.array([(feature.center, feature.scale) for feature in design.features]).T
    center, scale = design.response_constants
    with np.errstate(all="ignore"):
        other = np.append(given[0] + given[1:] @ centers - center, given[1:] * scales) / scale
        is_nearer = _TIMES_NEARER * np.linalg.norm(other - own) < np.linalg.norm(given - own)
    if is_nearer and not np.allclose(given, own):
        return _in_original_units("they are the artifact's own model")
    return None


def _objection_by_mean(design: Design, manifest: Manifest, config: Config) -> DataError | None:
    """A fit with an intercept predicts about the target's mean, and the artifact knows that."""
    training, equation = manifest.training, design.model
    if not (manifest.rows and training and training.target_deviation) or equation.offset is not None:
        return None
    mean = training.target_mean or 0.0
    moments = np.array([_moments(feature, manifest, training, config) for feature in design.features])
    centers, scales = np.array([(feature.center, feature.scale) for feature in design.features]).T
    exposures = (column.center for column in training.distributions if column.column == equation.exposure)
    level, slopes = mean / next(exposures, 1.0), np.array(equation.slopes)
    with np.errstate(all="ignore"):  # What is not known, or overflows, fails the comparisons below.
        target = float(linked(np.array(level), equation.link))
        unit = training.target_deviation if equation.link == "identity" else 1.0
        center, scale = design.response_constants
        intercept = center + scale * (equation.intercept - _dot(slopes, centers / scales))
        given, given_spread = _typical(intercept, scale * slopes / scales, moments, equation.link)
        other, other_spread = _typical(equation.intercept, slopes, moments, equation.link)
        given_error, other_error = abs(given - target) / unit, abs(other - target) / unit
    # The fit may have had some other rows, and a link makes the mean approximate.
    noise = 0.01 + 1 / math.sqrt(manifest.rows.train)
    room = 3 * other_error + 0.05
    if equation.link != "identity":
        noise += min(other_spread, 1) / 2
        room += min(given_spread, 1) ** 2 / 4
    other_fits = other_spread < 3 * unit and other_error < noise
    # Least squares on these very rows gives the mean exactly, so then a small gap is evidence enough.
    is_exact = other_error < 1e-6 < given_error / 100
    if not is_exact and not (other_fits and given_error > room):
        return None
    return _in_original_units(
        f"they predict the mean of the training target, {figure(mean, 4)}, "
        "and read as standardized they do not"
    )


def _moments(feature: Feature, manifest: Manifest, training: Training, config: Config) -> tuple[float, float]:
    """The feature's training mean and deviation in original units, or NaN if the artifact lacks them."""
    is_dummy = feature.level is not None or isinstance(feature.value, nodes.IsMissing)
    methods = {config.steps_of(column).method for column in nodes.columns_of(feature.value)}
    if config.scaling.dummies == "standard" if is_dummy else methods <= {"standard", None}:
        return feature.center, feature.scale
    match feature.value:
        case nodes.Value(column) | nodes.Fill(nodes.Value(column)):
            (values,) = (values for values in training.distributions if values.column == column)
            return values.center, values.scale
        case nodes.Indicator(nodes.Level(column), code):
            (counts,) = (category.counts for category in manifest.categories if category.column == column)
            share = counts[code] / sum(counts)
            return share, math.sqrt(share * (1 - share))
    return math.nan, math.nan


def _typical(intercept: float, slopes: Floats, moments: Floats, link: str) -> tuple[float, float]:
    """The link of the mean prediction, and the linear predictor's deviation, as if it were normal."""
    means, deviations = moments.T
    linear, variance = intercept + _dot(slopes, means), _dot(slopes**2, deviations**2)
    if link == "logit":
        return linear / math.sqrt(1 + math.pi * variance / 8), math.sqrt(variance)  # as a probit would
    return linear + (variance / 2 if link == "log" else 0), math.sqrt(variance)


def _dot(slopes: Floats, values: Floats) -> float:
    return float(slopes[slopes != 0] @ values[slopes != 0])
