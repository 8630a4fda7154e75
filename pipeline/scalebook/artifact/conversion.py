"""Give an artifact an equation, and convert it to original units."""

import math
from typing import Any

import numpy as np
import polars as pl

from scalebook.artifact.manifest import FORMAT_VERSION, Manifest, StoredModel
from scalebook.errors import DataError
from scalebook.numerics.arrays import Floats


def with_equation(
    table: pl.DataFrame, manifest: Manifest, intercept: float, slopes: Floats, **facts: Any
) -> tuple[pl.DataFrame, Manifest]:
    predictors = table.filter(role="predictor")
    response = table.filter(role="response")
    c_y, s_y = response.select("center", "scale").row(0) if response.height else (0.0, 1.0)
    slopes = slopes + 0.0  # No negative zeros.
    with np.errstate(all="ignore"):  # The check below reports overflow.
        original = s_y * slopes / predictors["scale"].to_numpy()
        parts = np.array([c_y, s_y * intercept, *(-original * predictors["center"].to_numpy())])
        original_intercept = math.fsum(parts) if np.isfinite(np.abs(parts).sum()) else math.nan
        error = conversion_error(predictors, (c_y, s_y), (intercept, slopes), (original_intercept, original))
    blank = [None] * response.height
    table = table.with_columns(
        coefficient=pl.Series([*slopes, *blank], dtype=pl.Float64),
        original_coefficient=pl.Series([*original, *blank], dtype=pl.Float64),
    )
    model = StoredModel(
        intercept=intercept, original_intercept=original_intercept, conversion_error=error, **facts
    )
    return table, manifest.model_copy(update={"model": model, "format_version": FORMAT_VERSION})


def probes(predictors: pl.DataFrame) -> Floats:
    """Synthetic records, as columns: the centers, the minima, the maxima, and minima and maxima in turn."""
    center, scale = predictors["center"], predictors["scale"]
    low = predictors["minimum"].fill_null(center - scale).to_numpy()
    high = predictors["maximum"].fill_null(center + scale).to_numpy()
    return np.column_stack([center.to_numpy(), low, high, np.where(np.arange(len(low)) % 2, low, high)])


def both_predictions(
    predictors: pl.DataFrame,
    response: tuple[float, float],
    standardized: tuple[float, Floats],
    original: tuple[float, Floats],
) -> tuple[Floats, Floats]:
    x = probes(predictors)
    z = (x - predictors["center"].to_numpy()[:, None]) / predictors["scale"].to_numpy()[:, None]
    by_z = response[0] + response[1] * (standardized[0] + (standardized[1][:, None] * z).sum(axis=0))
    return by_z, original[0] + (original[1][:, None] * x).sum(axis=0)


def conversion_error(
    predictors: pl.DataFrame,
    response: tuple[float, float],
    standardized: tuple[float, Floats],
    original: tuple[float, Floats],
) -> float:
    """The largest gap between the two forms' predictions. More than rounding can explain is refused."""
    by_z, by_x = both_predictions(predictors, response, standardized, original)
    size = (
        abs(response[0])
        + abs(original[0])
        + np.abs(original[1] * np.abs(probes(predictors)).max(axis=1)).sum()
    )
    error = float(np.abs(by_z - by_x).max())
    vanished = (standardized[1] != 0) & (original[1] == 0)
    if not error <= 1e-11 * size < math.inf or vanished.any():
        raise DataError(
            f"the equation does not survive conversion to original units: the two forms differ by {error:g}",
            "Check the coefficients' sizes, or express the columns in units nearer to 1.",
        )
    return error
