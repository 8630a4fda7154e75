"""Cut a number into bands, which are levels."""

import math

import numpy as np

from scalebook.design.axes import labels_of
from scalebook.design.design import Factor
from scalebook.design.evaluate import FUNCTIONS
from scalebook.design.nodes import DOMAINS, Band, Function, Indicator, Number, Sum, unfilled
from scalebook.learn.steps.column import NumericColumn, dummies, numbers_text, reference_of
from scalebook.learn.training_set import TrainingSet
from scalebook.limits import LARGEST_VALUE
from scalebook.statistics.asking import Asking, together
from scalebook.statistics.quantiles import QuantilesOf
from scalebook.statistics.questions import Grouping, LevelCountsOf, MomentsByGroup
from scalebook.statistics.summary import LevelCounts


def learn(column: NumericColumn, training: TrainingSet) -> Asking[NumericColumn]:
    asked = column.steps.bands
    if asked is None:
        return column
    if isinstance(asked, int):
        edges = yield from _of_equal_size(asked, column, training)
        origin = f", the training quantiles for {asked} bands of equal size"
    else:
        edges, origin = asked, ""
        # Without a dummy, an empty band would be priced as the reference, however far away that is.
        if training.config.scaling.constant == "drop" or not training.is_whole:
            edges = yield from _without_empty_bands(asked, column, training)
        if unused := [edge for edge in asked if edge not in edges]:
            origin = f", and not at {numbers_text(unused)}, which would leave a band without training rows"
    band, labels = _band(column.value, edges), labels_of(edges)
    counts = yield from _counts(band, labels, training)
    factor = Factor(column.name, band, labels, reference_of(column.name, labels, counts, training))
    sentence = f"It is cut into bands at {numbers_text(edges)}{origin}. An edge is in the band above it."
    return column.then(sentence, factor=factor, made=dummies(factor, column.label, training.config))


def _counts(band: Band, labels: tuple[str, ...], training: TrainingSet) -> Asking[LevelCounts]:
    """A filled value counts in the band that it falls in."""
    return training.ask(LevelCountsOf(Grouping(band, labels), training.config.columns.exposure))


def _band(value: Number, edges: tuple[float, ...]) -> Band:
    """A logarithm's last bit differs between engines and processors, and an edge may be a common value's.

    So the function's input is compared with the edges' own inputs. The function still refuses what it should.
    """
    if not isinstance(value, Function):
        return Band(value, edges)
    return Band(Sum((1.0, 0.0), (value.of, value)), tuple(_least_input(value.name, edge) for edge in edges))


def _least_input(function: str, edge: float) -> float:
    """The smallest float at which the function reaches the edge, by bisection."""
    low, high = DOMAINS[function][0], LARGEST_VALUE
    with np.errstate(divide="ignore"):
        if FUNCTIONS[function](low) >= edge:
            return low
    while low < (middle := low / 2 + high / 2) < high:
        low, high = (low, middle) if FUNCTIONS[function](middle) >= edge else (middle, high)
    return high


def _of_equal_size(count: int, column: NumericColumn, training: TrainingSet) -> Asking[tuple[float, ...]]:
    """None is empty. There are fewer only if the column has fewer distinct values."""
    (lowest,) = column.at(*training.moments(column.name).minimum)
    shares = tuple(band / count for band in range(1, count))
    is_current = not training.config.has_first_rules
    quantiles = yield from training.quantiles(QuantilesOf(column.value, shares, is_exact=is_current))
    edges = {edge for edge in quantiles if edge > lowest}
    if quantiles[0] <= lowest:
        # An edge at the lowest value would have nothing below it, so it moves up to the next value.
        next_value = yield from _next_value(lowest, column, training)
        if next_value < min(edges, default=math.inf):
            edges.add(next_value)
    kept = yield from _without_empty_bands(tuple(sorted(edges)) or (lowest,), column, training)
    while is_current and len(kept) < count - 1:
        more = yield from _halving_edges(kept, count - 1 - len(kept), column, training)
        if not more:
            break
        kept = tuple(sorted([*kept, *more]))
    return kept


def _next_value(value: float, column: NumericColumn, training: TrainingSet) -> Asking[float]:
    observed = unfilled(column.value)
    is_above = Band(observed, (math.nextafter(value, math.inf),))
    moments = yield from training.ask(MomentsByGroup(observed, is_above, 2))
    return float(moments.minimum[1])


def _halving_edges(
    edges: tuple[float, ...], most: int, column: NumericColumn, training: TrainingSet
) -> Asking[list[float]]:
    """Ties have cost some bands. So the largest ones that have several values are cut at their medians."""
    observed = unfilled(column.value)
    band = Band(observed, edges)
    moments = yield from training.ask(MomentsByGroup(observed, band, len(edges) + 1))
    divisible = np.flatnonzero(moments.minimum < moments.maximum).tolist()
    largest = sorted(divisible, key=lambda code: -moments.count[code])[:most]

    def edge_in(code: int) -> Asking[float]:
        question = QuantilesOf(observed, (0.5,), within=Indicator(band, code), is_exact=True)
        (median,) = yield from training.quantiles(question)
        is_lowest = median <= moments.minimum[code]
        return (yield from _next_value(median, column, training)) if is_lowest else median

    return (yield from together(map(edge_in, largest)))


def _without_empty_bands(
    edges: tuple[float, ...], column: NumericColumn, training: TrainingSet
) -> Asking[tuple[float, ...]]:
    """An empty band joins the one below it, and the lowest joins the one above."""
    labels = labels_of(edges)
    counts = yield from _counts(Band(column.value, edges), labels, training)
    starts = [start for start, label in zip((-math.inf, *edges), labels, strict=True) if label in counts]
    return tuple(starts[1:]) or edges
