"""Give each level of another column its own center and scale."""

import numpy as np

from scalebook.design.levels import LevelInput
from scalebook.design.nodes import Affine, Fill, Indicator, Level, Lookup, unfilled
from scalebook.errors import DataError
from scalebook.learn.steps.column import QUARTILES, NumericColumn, Term
from scalebook.learn.training_set import TrainingSet
from scalebook.numerics.arrays import Floats, Mask
from scalebook.phrases import listed, number_text, quoted
from scalebook.statistics.asking import Asking, together
from scalebook.statistics.quantiles import QuantilesOf
from scalebook.statistics.questions import MomentsByGroup


def learn(column: NumericColumn, group: LevelInput, training: TrainingSet) -> Asking[NumericColumn]:
    code, count, method = Level(group.column), len(group.levels), column.steps.method
    moments = yield from training.ask(
        MomentsByGroup(unfilled(column.value), code, count, categories=(group,))
    )
    center, scale = moments.origin, moments.deviation(training.config.scaling.ddof)
    if method == "minmax":
        center, scale = moments.minimum, moments.maximum - moments.minimum
    elif method == "robust":
        questions = [
            QuantilesOf(column.value, QUARTILES, (group,), Indicator(code, at)) for at in range(count)
        ]
        quartiles = yield from together(map(training.quantiles, questions))
        lower, center, upper = np.reshape(quartiles, (-1, 3)).T
        scale = upper - lower
    usable = moments.varies & (scale > 0)
    if not usable.all() and training.is_whole:
        raise DataError(
            f"{column.name} has no {method} scale where {group.column} is "
            f"{listed(map(quoted, np.array(group.levels)[~usable]))}: "
            "those training rows have too few distinct values",
            f"Pool thin levels with features.{group.column}.pool_below, or remove by.",
        )
    centers, scales = _lookup(code, center, usable), _lookup(code, scale, usable)
    listing = "; ".join(
        f"{level}: {number_text(middle)}, {number_text(spread)}"
        for level, middle, spread in zip(group.levels, centers.table, scales.table, strict=True)
    )
    sentence = (
        f"Each level of {group.column} has its own {method} center and scale, "
        f"and the coefficient is for the result. {listing}."
    )
    value = column.value
    if column.steps.missing == "mean":
        value = Fill(value, _lookup(code, moments.origin, usable))
        sentence += " A missing value becomes its group's mean."
    return column.then(
        sentence, made=(Term(column.label, Affine(value, centers, scales), column.name, "none"),)
    )


def _lookup(code: Level, constants: Floats, usable: Mask) -> Lookup:
    """In a fold, a group with too few rows takes the middle of the other groups' constants."""
    stand_in = np.median(constants[usable]) if usable.any() else 1.0
    return Lookup(code, tuple(np.where(usable, constants, stand_in).tolist()))
