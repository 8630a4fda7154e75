"""Bands in a column's own unit, and grids of inputs to tabulate an expression on."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from decimal import ROUND_FLOOR, Context, Decimal
from itertools import pairwise

import numpy as np

from scalebook.design import nodes
from scalebook.design.evaluate import Values
from scalebook.limits import LARGEST_VALUE
from scalebook.numerics.arrays import Floats
from scalebook.phrases import number_text


def labels_of(edges: tuple[float, ...]) -> tuple[str, ...]:
    texts = ["-inf", *map(number_text, edges), "inf"]
    return tuple(f"{'(' if low == '-inf' else '['}{low},{high})" for low, high in pairwise(texts))


def edges_in(expressions: Iterable[nodes.Node], column: str) -> tuple[float, ...]:
    """The column's values at which any of the expressions' bands begins."""
    parts = (part for expression in expressions for part in nodes.walk(expression))
    bands = {part for part in parts if isinstance(part, nodes.Band) and nodes.columns_of(part) == (column,)}
    edges = {edge for band in bands for edge in _raw_edges(band, column)}
    return tuple(sorted(edge for edge in edges if abs(edge) < LARGEST_VALUE))


def _raw_edges(band: nodes.Band, column: str) -> Iterable[float]:
    """A band may be of a clipped column, or of its logarithm. Those keep the order, so bisection finds it."""
    if nodes.unfilled(band.of) == nodes.Value(column):
        return band.edges
    low, high = np.full(len(band.edges), -LARGEST_VALUE), np.full(len(band.edges), LARGEST_VALUE)

    def reaches(values: Floats) -> np.ndarray:
        return np.asarray(
            Values(len(values), {column: values}, {}).number(nodes.unfilled(band.of)) >= band.edges
        )

    is_crossed = reaches(high) & ~reaches(low)
    while (np.nextafter(low, high) < high).any():
        middle = low / 2 + high / 2
        is_reached = reaches(middle)
        low, high = np.where(is_reached, low, middle), np.where(is_reached, middle, high)
    return list((high[is_crossed] + 0.0).tolist())


def band_starts(edges: tuple[float, ...]) -> Floats:
    """A value in each band: its lowest, or for the first band its highest."""
    return np.array([np.nextafter(edges[0], -np.inf), *edges] if edges else [0.0])


def tabulated(expression: nodes.Number, points: Mapping[str, np.ndarray], levels: Collection[str]) -> Floats:
    """At each combination of the columns' points, with an axis for each. `levels` have codes for points."""
    grids = dict(zip(points, np.meshgrid(*points.values(), indexing="ij"), strict=True))
    numbers = {column: grid.ravel() for column, grid in grids.items() if column not in levels}
    codes = {column: grid.ravel() for column, grid in grids.items() if column in levels}
    shape = [len(values) for values in points.values()]
    with np.errstate(all="ignore"):
        return Values(int(np.prod(shape)), numbers, codes).number(expression).reshape(shape)


def round_edges(starts: Sequence[float] | np.ndarray) -> tuple[float, ...]:
    """For each band but the first, the shortest number at or a little below its lowest value."""
    return tuple(
        _shortest(start - (start - below) / 4, start) for below, start in pairwise(map(float, starts))
    )


def _shortest(low: float, high: float) -> float:
    for digits in range(1, 18):
        rounded = float(Context(digits, ROUND_FLOOR).create_decimal(Decimal(repr(high))))
        if rounded >= low:
            return rounded
    return high
