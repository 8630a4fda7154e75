"""Take the logarithm or the square root."""

import math

import numpy as np

from scalebook.design.evaluate import OUTSIDE_DOMAIN, outside
from scalebook.design.nodes import Function
from scalebook.errors import ConfigError, DataError
from scalebook.learn.steps.column import NumericColumn
from scalebook.learn.training_set import TrainingSet
from scalebook.phrases import number_text

_WORDS = {
    "log": "Its natural logarithm",
    "log1p": "The natural logarithm of 1 plus it",
    "sqrt": "Its square root",
}


def learn(column: NumericColumn, training: TrainingSet) -> NumericColumn:
    name = column.steps.function
    if name is None:
        return column
    # A fold's design must also be able to predict the rows that it holds out.
    candidates = [candidate for candidate in training.outside_domain if candidate.column == column.name]
    if candidates:
        lowest = min(candidates, key=lambda candidate: candidate.value)
        if outside(np.array(column.at(lowest.value)), name).any():
            raise DataError(lowest.place, OUTSIDE_DOMAIN)
    (at_missing,) = column.at(math.nan)
    if outside(np.array(at_missing), name):
        raise ConfigError(
            f"features.{column.name} fills a missing value with {number_text(at_missing)}, "
            f"which has no {name}",
            "Fill with another number, clip above it, or use log1p in the place of log.",
        )
    return column.then(
        f"{_WORDS[name]} is taken.", value=Function(column.value, name), label=f"{name}({column.label})"
    )
