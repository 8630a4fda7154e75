"""Give each level of another column its own center and scale."""

from dataclasses import replace

import numpy as np

from scalebook.design.levels import LevelInput
from scalebook.design.nodes import Affine, Fill, Indicator, Level, Lookup, unfilled
from scalebook.errors import DataError
from scalebook.learn.evidence import Stream, TrainingSet
from scalebook.learn.steps.column import NumericColumn
from scalebook.numerics.arrays import Floats
from scalebook.phrases import listed, number_text, quoted

QUARTILES = (0.25, 0.5, 0.75)


def learn(column: NumericColumn, group: LevelInput, training: TrainingSet) -> NumericColumn:
    moments = training.by_group(column.value, group)
    code = Level(group.column)
    method = column.steps.method
    center = moments.origin
    scale = moments.deviation(training.config.scaling.ddof)
    if method == "minmax":
        center, scale = moments.minimum, moments.maximum - moments.minimum
    elif method == "robust":
        streams = [
            Stream(unfilled(column.value), (group,), Indicator(code, index))
            for index in range(len(group.levels))
        ]
        quartiles = training.evidence.quantiles(
            (training, one, share) for one in streams for share in QUARTILES
        )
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

    def by_group(constants: Floats) -> Lookup:
        """In a fold, a group with too few rows takes the middle of the other groups' constants."""
        stand_in = np.median(constants[usable]) if usable.any() else 1.0
        return Lookup(code, tuple(np.where(usable, constants, stand_in).tolist()))

    value = Fill(column.value, by_group(moments.origin)) if column.steps.missing == "mean" else column.value
    term = replace(column.term(column.label, Affine(value, by_group(center), by_group(scale))), method="none")
    constants = zip(group.levels, by_group(center).table, by_group(scale).table, strict=True)
    listing = "; ".join(
        f"{level}: {number_text(middle)}, {number_text(spread)}" for level, middle, spread in constants
    )
    sentence = (
        f"Each level of {group.column} has its own {method} center and scale, "
        f"and the coefficient is for the result. {listing}."
    )
    if column.steps.missing == "mean":
        sentence += " A missing value becomes its group's mean."
    return column.then(sentence, made=(term,))
