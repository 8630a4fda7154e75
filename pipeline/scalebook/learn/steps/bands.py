"""Cut a number into bands, which are levels."""

import math
from itertools import pairwise

from scalebook.config import Steps
from scalebook.design.design import Factor
from scalebook.design.nodes import Band
from scalebook.learn.evidence import TrainingSet
from scalebook.learn.steps.column import Column, dummies, numbers_text, reference_of
from scalebook.phrases import number_text


def shares(steps: Steps) -> list[float]:
    return [band / steps.bands for band in range(1, steps.bands)] if isinstance(steps.bands, int) else []


def learn(column: Column, training: TrainingSet) -> Column:
    asked = column.steps.bands
    if asked is None:
        return column
    edges = _of_equal_size(column, training) if isinstance(asked, int) else asked
    # Without a dummy, an empty band would be priced as the reference, however far away that is.
    if not isinstance(asked, int) and (training.config.scaling.constant == "drop" or not training.is_whole):
        edges = _without_empty_bands(edges, column, training)
    band, labels = Band(column.value, edges), _labels(edges)
    factor = Factor(
        column.name, band, labels, reference_of(column.name, labels, training.tally(band, labels), training)
    )
    origin = f", the training quantiles for {asked} bands of equal size" if isinstance(asked, int) else ""
    if not isinstance(asked, int) and (unused := [edge for edge in asked if edge not in edges]):
        origin = f", and not at {numbers_text(unused)}, which would leave a band without training rows"
    sentence = f"It is cut into bands at {numbers_text(edges)}{origin}. An edge is in the band above it."
    return column.then(sentence, factor=factor, made=dummies(factor, column.label, training.config))


def _of_equal_size(column: Column, training: TrainingSet) -> tuple[float, ...]:
    """Ties may leave fewer bands, but none is empty."""
    (lowest,) = column.at(*training.moments(column.name).minimum)
    quantiles = training.quantiles(column.value, shares(column.steps))
    edges = {edge for edge in quantiles if edge > lowest}
    if quantiles[0] <= lowest:
        # An edge at the lowest value would have nothing below it, so it moves up to the next value.
        above = training.next_above(column.value, lowest)
        edges |= {above} if above < min(edges, default=math.inf) else set()
    return _without_empty_bands(tuple(sorted(edges)) or (lowest,), column, training)


def _without_empty_bands(
    edges: tuple[float, ...], column: Column, training: TrainingSet
) -> tuple[float, ...]:
    """An empty band joins the one below it, and the lowest joins the one above."""
    labels = _labels(edges)
    tally = training.tally(Band(column.value, edges), labels)
    starts = [start for start, label in zip((-math.inf, *edges), labels, strict=True) if label in tally]
    return tuple(starts[1:]) or edges


def _labels(edges: tuple[float, ...]) -> tuple[str, ...]:
    texts = ["-inf", *map(number_text, edges), "inf"]
    return tuple(f"{'(' if low == '-inf' else '['}{low},{high})" for low, high in pairwise(texts))
