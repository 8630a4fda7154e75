"""Hold values within bounds."""

from scalebook.design.nodes import Clip
from scalebook.learn.steps.column import NumericColumn, numbers_text
from scalebook.learn.training_set import TrainingSet
from scalebook.phrases import number_text
from scalebook.statistics.asking import Asking
from scalebook.statistics.quantiles import QuantilesOf


def learn(column: NumericColumn, training: TrainingSet) -> Asking[NumericColumn]:
    steps = column.steps
    if steps.clip:
        (low, high), origin = steps.clip, ""
    elif steps.clip_quantiles:
        low, high = yield from training.quantiles(QuantilesOf(column.value, steps.clip_quantiles))
        origin = f", the training quantiles at {numbers_text(steps.clip_quantiles)}"
    else:
        return column
    bounds = {"at least": low, "at most": high}
    limits = " and ".join(
        f"{word} {number_text(bound)}" for word, bound in bounds.items() if bound is not None
    )
    return column.then(f"It is clipped to {limits}{origin}.", value=Clip(column.value, low, high))
