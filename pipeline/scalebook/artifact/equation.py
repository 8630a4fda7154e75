"""Give an artifact an equation, and convert it to original units."""

import math
from collections.abc import Mapping
from typing import Any, get_args

import numpy as np
import polars as pl

from scalebook.arrays import Floats
from scalebook.artifact.contents import Contents
from scalebook.artifact.manifest import Fitted, Link, Manifest
from scalebook.config import INTERCEPT
from scalebook.errors import ConfigError, DataError
from scalebook.phrases import counted, listed, nearest


def with_equation(
    table: pl.DataFrame, manifest: Manifest, intercept: float, slopes: Floats, **facts: Any
) -> Contents:
    predictors, response = table.filter(role="predictor"), table.filter(role="response")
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
    model = Fitted(
        intercept=intercept, original_intercept=original_intercept, conversion_error=error, **facts
    )
    return Contents.sealed(table, manifest.model_copy(update={"model": model}))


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


def attach(
    parent: Contents, estimates: Mapping[str, float], absent_as_zero: bool, link: Link, offset: str | None
) -> Contents:
    """A child of `parent` with coefficients that were fitted elsewhere on its scaled output."""
    _check_attachable(parent, link, offset)
    features, given = set(parent.features), dict(estimates)
    spellings = [term for term in given if str(term).lower() in ("(intercept)", "intercept", "const")]
    intercepts = [term for term in spellings if term not in features]
    if len(intercepts) > 1:
        raise DataError(f"the coefficients have several intercepts: {listed(intercepts)}", "Keep one.")
    absent = [name for name in parent.features if name not in given]
    if unknown := [str(term) for term in given if term not in features and term not in intercepts]:
        hinted = [
            f"{term} (is it {hint}?)" if (hint := nearest(term, absent)) else term for term in unknown[:8]
        ]
        raise DataError(
            f"the coefficients have {counted(len(unknown), 'unknown term')}: {listed(hinted + unknown[8:])}",
            f"Fit on the scaled features, under their own names: {listed(parent.features)}.",
        )
    if not intercepts:
        raise DataError(
            "the coefficients have no intercept", f"Add the term {INTERCEPT}, with 0 if there is none."
        )
    if absent and not absent_as_zero:
        raise DataError(
            f"the coefficients lack {counted(len(absent), 'term')}: {listed(absent)}",
            "Add them or, if the export leaves out zeros, pass --absent-as-zero (absent_as_zero=True).",
        )
    if bad := [term for term, value in given.items() if not _finite(value)]:
        raise DataError(f"the estimate is not a finite number for: {listed(bad)}", "Give each term a number.")
    slopes = np.array([float(given.get(name, 0.0)) for name in parent.features])
    manifest = parent.manifest.model_copy(update={"parent": parent.id})
    intercept = float(given[intercepts[0]])
    return with_equation(
        parent.constants, manifest, intercept, slopes, origin="attached", link=link, offset=offset
    )


def _finite(value: Any) -> bool:
    try:
        return math.isfinite(value)
    except (TypeError, OverflowError):
        return False


def _check_attachable(parent: Contents, link: Link, offset: str | None) -> None:
    scaling, columns = parent.config.scaling, parent.config.columns
    if link not in get_args(Link):
        raise ConfigError(f"unknown link {link!r}", f"Choose one of {listed(get_args(Link))}.")
    if scaling.missing == "keep":
        raise ConfigError(
            'an artifact with scaling.missing = "keep" cannot hold a model', 'Fit it with "mean" or "error".'
        )
    if (link != "identity" or offset) and scaling.response != "unchanged":
        raise ConfigError(
            f"a link or an offset needs an unchanged response, but this artifact's is {scaling.response}",
            'Fit it with scaling.response = "unchanged".',
        )
    if offset is not None and offset in (
        *columns.numeric,
        *columns.categorical,
        columns.target,
        columns.weight,
    ):
        raise ConfigError(
            f"the offset {offset} already has another role",
            "Give it a column of its own, on the link's scale: log exposure, not exposure.",
        )
