"""The dummies of one code, taken together. A row has one of them on, so their work is a look-up."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from scalebook.design import nodes


@dataclass(frozen=True)
class Dummy:
    position: int  # among the features
    # Its scaled values.
    off: float
    on: float
    if_missing: float  # NaN unless it is filled

    @classmethod
    def of(cls, position: int, fill: float, center: float, scale: float) -> "Dummy":
        return cls(position, *((value - center) / scale for value in (0.0, 1.0, fill)))


def as_dummy(value: nodes.Number) -> tuple[nodes.Indicator, float] | None:
    """The indicator that a feature is, and what it is where the code is missing."""
    match value:
        case nodes.Indicator():
            return value, math.nan
        case nodes.Fill(nodes.Indicator() as indicator, nodes.Constant(fill)):
            return indicator, fill
    return None


def size_of(code: nodes.Code, level_counts: Mapping[str, int]) -> int:
    """How many values a code has."""
    match code:
        case nodes.Level(column):
            return level_counts[column]
        case nodes.Band(_, edges):
            return len(edges) + 1
        case nodes.Cell(left, _, width):
            return size_of(left, level_counts) * width
