"""The constants of scikit-learn's fitted scalers, as a center and a scale for each column."""

from typing import Any, NamedTuple

import numpy as np

from scalebook.errors import ConfigError
from scalebook.numerics.arrays import Floats


class ScalerConstants(NamedTuple):
    """scikit-learn puts 1 in place of a constant column's scale. Here it is 0, wherever that can be told."""

    kind: str
    center: Floats
    scale: Floats
    scaling: dict[str, object]  # the keys of [scaling] that describe it
    ranges: tuple[Floats, Floats] | None = None  # the training minima and maxima


def constants_of(scaler: Any) -> ScalerConstants:
    """A scaler is known by its attributes, so that scikit-learn need not be imported."""
    if hasattr(scaler, "var_") and hasattr(scaler, "with_mean"):
        return _standard(scaler)
    if hasattr(scaler, "data_range_") and hasattr(scaler, "feature_range"):
        return _min_max(scaler)
    if hasattr(scaler, "center_") and hasattr(scaler, "quantile_range"):
        return _robust(scaler)
    raise ConfigError(
        f"{type(scaler).__name__} is not a fitted StandardScaler, MinMaxScaler or RobustScaler",
        "Pass one, or import a table of centers and scales.",
    )


def _standard(scaler: Any) -> ScalerConstants:
    center = _floats(scaler.mean_) if scaler.with_mean else np.zeros(scaler.n_features_in_)
    scale = np.ones(scaler.n_features_in_)
    if scaler.with_std:
        is_constant = (scaler.scale_ == 1) & ~np.isclose(scaler.var_, 1)
        scale = np.where(is_constant, 0, _floats(scaler.scale_))
    return ScalerConstants("StandardScaler", center, scale, {"ddof": 0})


def _min_max(scaler: Any) -> ScalerConstants:
    if scaler.clip:
        raise ConfigError(
            "the MinMaxScaler clips its output, which imported constants cannot do",
            'Fit an artifact with scaling.method = "minmax" and features.COLUMN.clip, or set clip=False.',
        )
    low, high = scaler.feature_range
    minimum, maximum = _floats(scaler.data_min_), _floats(scaler.data_max_)
    is_constant = ~np.isclose(scaler.scale_ * scaler.data_range_, high - low, atol=0)
    scale = np.where(is_constant, 0, _floats(scaler.data_range_) / (high - low))
    center = minimum - low * scale
    return ScalerConstants("MinMaxScaler", center, scale, {"method": "minmax"}, (minimum, maximum))


def _robust(scaler: Any) -> ScalerConstants:
    center = _floats(scaler.center_) if scaler.with_centering else np.zeros(scaler.n_features_in_)
    scale = _floats(scaler.scale_) if scaler.with_scaling else np.ones(scaler.n_features_in_)
    return ScalerConstants("RobustScaler", center, scale, {"method": "robust"})


def _floats(values: Any) -> Floats:
    return np.array(values, np.float64)
