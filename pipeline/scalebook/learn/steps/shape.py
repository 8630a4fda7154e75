"""Cut a number into fine bands, whose effects the model's penalty ties to their neighbours'."""

import math

import numpy as np

from scalebook import limits
from scalebook.config import Config
from scalebook.design.axes import labels_of, round_edges
from scalebook.design.design import Factor
from scalebook.design.evaluate import FUNCTIONS
from scalebook.design.nodes import Band, Clip, Function, Number
from scalebook.learn.steps.column import NumericColumn, Shaped, dummies, reference_of
from scalebook.learn.training_set import TrainingSet
from scalebook.phrases import counted, number_text
from scalebook.statistics.asking import Asking
from scalebook.statistics.histogram import Histogram, HistogramOf
from scalebook.statistics.summary import LevelCount, LevelCounts

_TIES = {
    "smooth": "Neighbouring bands are drawn toward each other.",
    "increasing": "No band has a lower effect than the one below it.",
    "decreasing": "No band has a higher effect than the one below it.",
    "steps": "Neighbouring bands have the same effect, unless the training rows tell them apart.",
}


def learn(
    column: NumericColumn, training: TrainingSet, edges: tuple[float, ...] | None
) -> Asking[NumericColumn]:
    """`edges` are those that an earlier fit kept, if there was one."""
    config = training.config
    shape = config.shape_of(column.name)
    if shape == "linear":
        return column
    if column.factor:
        return column.then(_TIES[shape], shaped=Shaped(shape, column.factor, len(column.factor.levels)))
    histogram = yield from training.ask(HistogramOf(ranked_by(column)))
    if len(histogram.values) < (3 if shape == "smooth" else 2):
        return column  # A line through two values fits any shape.
    most = _most_bands(config)
    has_each_value = len(histogram.values) <= most and not histogram.dropped_bits
    edges = edges or round_edges(histogram.values if has_each_value else histogram.band_starts(most // 2))
    factor = _factor(column, edges, histogram, training)
    # Under "auto", a slope lies beneath the bands. Without it, the penalty would flatten a straight effect.
    has_slope = config.is_auto and shape != "steps" and column.name not in config.unpenalised
    is_in_interaction = any(column.name in names for names in config.columns.interactions)
    made = dummies(factor, column.name, config, may_be_constant=True)
    sentence = f"It is cut into {counted(len(factor.levels), 'band')}. {_TIES[shape]}"
    if is_in_interaction or (has_slope and not has_each_value):
        low, high = _range_of(column, training)
        made = (column.term(column.label, Clip(column.value, low, high)), *made)
        sentence += f" {column.label} also has a slope, from {number_text(low)} to {number_text(high)}."
        has_slope = False
    values = None
    if has_slope:
        # Each band has one value, so the slope needs no feature of its own.
        function = column.steps.function
        values = FUNCTIONS[function](histogram.values) if function else histogram.values
    shaped = Shaped(shape, factor, len(factor.levels), values)
    return column.then(sentence, factor=factor, made=made, shaped=shaped)


def ranked_by(column: NumericColumn) -> Number:
    """A function keeps the order of the values, so bands are cut before it, in the column's own unit."""
    return column.value.of if isinstance(column.value, Function) else column.value


def _range_of(column: NumericColumn, training: TrainingSet) -> tuple[float, float]:
    """In the training rows, where a fill may lie outside the observed values."""
    moments = training.moments(column.name)
    gaps = [math.nan] if moments.count[0] < training.inputs.rows else []
    ends = column.at(*moments.minimum, *moments.maximum, *gaps)
    return float(np.nanmin(ends)), float(np.nanmax(ends))


def _most_bands(config: Config) -> int:
    shaped = sum(config.shape_of(name) != "linear" for name in config.columns.numeric)
    return max(min(limits.SHAPE_BANDS, limits.BANDS_OF_ALL_SHAPES // shaped), 4)


def _factor(
    column: NumericColumn, edges: tuple[float, ...], histogram: Histogram, training: TrainingSet
) -> Factor:
    """Unless the config names one, the reference is the commonest value's band, or else the median's."""
    labels = labels_of(edges)
    rows = np.bincount(np.searchsorted(edges, histogram.values, "right"), histogram.rows, len(labels))
    has_each_value, named = len(labels) == len(histogram.values), training.config.columns.reference
    reference = int(rows.argmax() if has_each_value else np.searchsorted(rows.cumsum(), rows.sum() / 2))
    if named != "largest" and column.name in named:
        counts = LevelCounts(dict.fromkeys(labels, LevelCount()))
        reference = reference_of(column.name, labels, counts, training)
    return Factor(column.name, Band(ranked_by(column), edges), labels, reference)
