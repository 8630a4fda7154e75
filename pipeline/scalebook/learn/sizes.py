"""Refuse too many levels, features or folds, before the memory for them is taken."""

from collections.abc import Collection, Mapping

from scalebook import limits
from scalebook.config import Config
from scalebook.errors import DataError


def check_inputs(config: Config, levels: Mapping[str, Collection[str | None]], folds: int) -> None:
    """`levels` are those of each column that have been read so far."""
    features = len(config.columns.numeric)
    for name, seen in levels.items():
        count = len(seen) - (None in seen)
        is_pooled = bool(config.steps_of(name).pool_below)
        check_levels(name, count, limits.LEVELS_BEFORE_POOLING if is_pooled else limits.LEVELS)
        if not is_pooled and name not in config.groups:
            features += max(count - 1, 0)
    check_features(config, features, folds)


def check_levels(name: str, count: int, most: int = limits.LEVELS) -> None:
    if count > most:
        raise DataError(
            f"column {name} has at least {count:,} levels, past the limit of {most:,}",
            "Pool its rare levels with pool_below or, if it is an id or free text, "
            "take it out of columns.categorical.",
        )


def check_features(config: Config, features: int, folds: int) -> None:
    if features > config.feature_limit:
        raise DataError(
            f"with their dummies the columns make at least {features:,} features, past the limit of "
            f"{config.feature_limit:,} for {'a model' if config.model else 'scaling'}",
            "Use fewer columns, or pool rare levels.",
        )
    # Folds by time have one more block, which is never held out.
    most_folds = limits.FOLDS + (config.split.method == "time")
    most = min(most_folds, limits.FOLD_MATRIX_CELLS // max(features, 1) ** 2)
    if config.model and folds > most:
        problem = f"{folds:,} folds are past the limit of {most:,} for {features:,} features"
        raise DataError(problem, "Use fewer in model.folds.")
