"""Hold values within bounds."""

from scalebook.config import Steps
from scalebook.design.nodes import Clip
from scalebook.learn.evidence import TrainingSet
from scalebook.learn.steps.column import NumericColumn, numbers_text
from scalebook.phrases import number_text


def shares(steps: Steps) -> tuple[float, ...]:
    return steps.clip_quantiles or ()


def learn(column: NumericColumn, training: TrainingSet) -> NumericColumn:
    steps = column.steps
    if not steps.clip and not steps.clip_quantiles:
        return column
    low, high = steps.clip or training.quantiles(column.value, shares(steps))
    bounds = [
        f"{word} {number_text(bound)}"
        for word, bound in (("at least", low), ("at most", high))
        if bound is not None
    ]
    origin = f", the training quantiles at {numbers_text(shares(steps))}" if steps.clip_quantiles else ""
    return column.then(
        f"It is clipped to {' and '.join(bounds)}{origin}.", value=Clip(column.value, low, high)
    )
