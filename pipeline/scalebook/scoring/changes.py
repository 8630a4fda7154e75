"""Who moves how far, from one set of predictions to another."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np

from scalebook.design.design import Design
from scalebook.design.levels import MISSING_LEVEL
from scalebook.numerics.arrays import Floats, Integers
from scalebook.results import Json

_CHANGES = (-0.5, -0.25, -0.1, -0.05, -0.02, 0.02, 0.05, 0.1, 0.25, 0.5)


class Changes:
    """The rows and both totals: by the size of the change, and at each level of the design's factors."""

    def __init__(self, design: Design) -> None:
        self._design = design
        self._by_size = np.zeros((3, len(_CHANGES) + 1))
        self._by_level = [np.zeros((3, len(factor.levels) + 1)) for factor in design.factors]

    def add(self, before: Floats, after: Floats, codes_by_factor: Sequence[Integers]) -> None:
        with np.errstate(divide="ignore", invalid="ignore"):
            change = np.where(after == before, 0, (after - before) / np.abs(before))
        sizes = np.searchsorted(_CHANGES, change, "right")
        for table, codes in zip([self._by_size, *self._by_level], [sizes, *codes_by_factor], strict=True):
            size = table.shape[1]  # The code for missing is -1, so it comes last.
            table += [np.bincount(codes % size, weights, size) for weights in (None, before, after)]

    def summary(self, orders: Mapping[str, Sequence[str]] | None = None) -> Json:
        """`orders` has each factor's levels, if they are wanted in another order than that of their codes."""
        by_level = []
        for factor, table in zip(self._design.factors, self._by_level, strict=True):
            totals = dict(zip((*factor.levels, None), table.T, strict=True))
            label = self._design.label_of(factor.name)
            by_level += [
                {"factor": label, "level": level or MISSING_LEVEL, **_named(totals[level])}
                for level in (*(orders[factor.name] if orders else factor.levels), None)
                if totals[level][0]
            ]
        spans = zip(pairwise([None, *_CHANGES, None]), self._by_size.T, strict=True)
        histogram = [{"from": low, "to": high, **_named(sums)} for (low, high), sums in spans]
        return {**_named(self._by_size.sum(axis=1)), "histogram": histogram, "by_level": by_level}


def _named(sums: Floats) -> Json:
    rows, before, after = sums.tolist()
    change = (after - before) / abs(before) if before else None
    return {"rows": int(rows), "total_a": before, "total_b": after, "change": change}
