"""Give an artifact an equation, and convert it to original units."""

import math
from typing import Any

import numpy as np
import polars as pl

from scalebook.artifact.manifest import FORMAT_VERSION, Manifest, StoredModel
from scalebook.errors import DataError
from scalebook.numerics.arrays import Floats

CenterAndScale = tuple[float, float]
Coefficients = tuple[float, Floats]  # an intercept and the slopes


def with_equation(
    table: pl.DataFrame, manifest: Manifest, intercept: float, slopes: Floats, **facts: Any
) -> tuple[pl.DataFrame, Manifest]:
    predictors = table.filter(role="predictor")
    response = table.filter(role="response")
    response_constants = response.select("center", "scale").row(0) if response.height else (0.0, 1.0)
    response_center, response_scale = response_constants
    slopes = slopes + 0.0  # Adding 0 turns a negative zero into 0.
    with np.errstate(all="ignore"):  # The check below reports overflow.
        original = response_scale * slopes / predictors["scale"].to_numpy()
        shifts = -original * predictors["center"].to_numpy()
        terms = np.array([response_center, response_scale * intercept, *shifts])
        original_intercept = math.fsum(terms) if np.isfinite(np.abs(terms).sum()) else math.nan
        error = conversion_error(
            predictors, response_constants, (intercept, slopes), (original_intercept, original)
        )
    blank = [None] * response.height
    table = table.with_columns(
        coefficient=pl.Series([*slopes, *blank], dtype=pl.Float64),
        original_coefficient=pl.Series([*original, *blank], dtype=pl.Float64),
    )
    model = StoredModel(
        intercept=intercept, original_intercept=original_intercept, conversion_error=error, **facts
    )
    return table, manifest.model_copy(update={"model": model, "format_version": FORMAT_VERSION})


def _probes(predictors: pl.DataFrame) -> Floats:
    """Synthetic records, as columns: the centers, the minima, the maxima, and minima and maxima in turn."""
    center, scale = predictors["center"], predictors["scale"]
    low = predictors["minimum"].fill_null(center - scale).to_numpy()
    high = predictors["maximum"].fill_null(center + scale).to_numpy()
    return np.column_stack([center.to_numpy(), low, high, np.where(np.arange(len(low)) % 2, low, high)])


def both_predictions(
    predictors: pl.DataFrame, response: CenterAndScale, standardized: Coefficients, original: Coefficients
) -> tuple[Floats, Floats]:
    """Predictions for some synthetic records: by the standardized equation, and by the original one."""
    response_center, response_scale = response
    raw = _probes(predictors)
    scaled = (raw - predictors["center"].to_numpy()[:, None]) / predictors["scale"].to_numpy()[:, None]
    return response_center + response_scale * _linear(standardized, scaled), _linear(original, raw)


def _linear(coefficients: Coefficients, records: Floats) -> Floats:
    intercept, slopes = coefficients
    return np.asarray(intercept + (slopes[:, None] * records).sum(axis=0))


def conversion_error(
    predictors: pl.DataFrame, response: CenterAndScale, standardized: Coefficients, original: Coefficients
) -> float:
    """The largest gap between the two forms' predictions. More than rounding can explain is refused."""
    by_standardized, by_original = both_predictions(predictors, response, standardized, original)
    error = float(np.abs(by_standardized - by_original).max())
    response_center, _ = response
    _, standardized_slopes = standardized
    intercept, slopes = original
    # Rounding errors are in proportion to the sizes of the terms that are added.
    largest_terms = np.abs(slopes * np.abs(_probes(predictors)).max(axis=1))
    size = abs(response_center) + abs(intercept) + largest_terms.sum()
    vanished = (standardized_slopes != 0) & (slopes == 0)
    if not error <= 1e-11 * size < math.inf or vanished.any():
        raise DataError(
            f"the equation does not survive conversion to original units: the two forms differ by {error:g}",
            "Check the coefficients' sizes, or express the columns in units nearer to 1.",
        )
    return error
