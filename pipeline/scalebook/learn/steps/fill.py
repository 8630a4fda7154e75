"""Fill a missing input with the median or with a number. The mean fills each feature, when that is scaled."""

from scalebook.config import Steps
from scalebook.design.nodes import Constant, Fill
from scalebook.learn.evidence import TrainingSet
from scalebook.learn.steps.column import NumericColumn
from scalebook.phrases import number_text


def shares(steps: Steps) -> list[float]:
    return [0.5] if steps.missing == "median" else []


def learn(column: NumericColumn, training: TrainingSet) -> NumericColumn:
    missing = column.steps.missing
    if missing == "median":
        (fill,) = training.quantiles(column.value, [0.5])
        sentence = f"A missing value becomes the training median, {number_text(fill)}."
    elif isinstance(missing, float):
        fill = missing
        sentence = f"A missing value becomes {number_text(missing)}."
    else:
        return column
    return column.then(sentence, value=Fill(column.value, Constant(fill)))
