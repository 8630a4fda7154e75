"""Say which column makes a row's rate far higher than any in training."""

import math

import numpy as np

from scalebook.design.design import RATE_LIMIT, Design
from scalebook.design.evaluate import Values, linear_predictor
from scalebook.monitor.baseline import Baseline
from scalebook.numerics.arrays import Mask
from scalebook.phrases import figure
from scalebook.sources.batch import Batch

_REMEDY = (
    "Check the value and its unit. If it is real, fit on rows like it, or give the column a clip or bands."
)


def flag_extreme_rates(design: Design, baseline: Baseline, batch: Batch, values: Values, among: Mask) -> Mask:
    """Gives the rows that it flags. A row's fault is the column whose typical value would lower it most."""
    highest, bound = design.model.highest_rate, design.model.highest_linear_predictor
    if highest is None or bound is None:
        return np.zeros(len(among), bool)
    is_extreme = among & (linear_predictor(design, values) > bound)
    rows = np.flatnonzero(is_extreme)
    if not len(rows):
        return is_extreme
    numbers = {column: cells[rows] for column, cells in values.numbers.items()}
    codes = {column: cells[rows] for column, cells in values.codes.items()}
    with_typical = {
        number.column: Values(len(rows), numbers | {number.column: np.full(len(rows), number.center)}, codes)
        for number in baseline.numbers
    }
    for category in baseline.categories:
        commonest = np.full(len(rows), category.counts.argmax())
        with_typical[category.column] = Values(len(rows), numbers, codes | {category.column: commonest})
    actual, drops = Values(len(rows), numbers, codes), []
    with np.errstate(all="ignore"):
        for column, changed in with_typical.items():
            effect = design.effect_of(design.features_of[column])
            drops.append(actual.number(effect) - changed.number(effect))
    causes = np.nan_to_num(drops, nan=-math.inf).argmax(axis=0)
    problem = f"makes the rate over {RATE_LIMIT} times the highest in training, which is {figure(highest, 4)}"
    for index, column in enumerate(with_typical):
        batch.pick(rows).flag(column, causes == index, problem, _REMEDY)
    return is_extreme
