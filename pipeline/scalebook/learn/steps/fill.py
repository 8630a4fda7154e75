"""Fill a missing input with the median or with a number. The mean fills each feature, when that is scaled."""

from scalebook.design.nodes import Constant, Fill
from scalebook.learn.steps.column import NumericColumn
from scalebook.learn.training_set import TrainingSet
from scalebook.phrases import number_text
from scalebook.statistics.asking import Asking
from scalebook.statistics.quantiles import QuantilesOf


def learn(column: NumericColumn, training: TrainingSet) -> Asking[NumericColumn]:
    missing = column.steps.missing
    if missing == "median":
        (fill,) = yield from training.quantiles(QuantilesOf(column.value, (0.5,)))
        sentence = f"A missing value becomes the training median, {number_text(fill)}."
    elif isinstance(missing, float):
        fill = missing
        sentence = f"A missing value becomes {number_text(missing)}."
    else:
        return column
    return column.then(sentence, value=Fill(column.value, Constant(fill)))
