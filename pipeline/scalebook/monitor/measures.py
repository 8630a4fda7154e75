"""What a pass notes about a batch's features, as a mergeable value. drift.py interprets it."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from scalebook.arrays import Floats, Integers, Mask, cached_blocks
from scalebook.artifact.contents import Contents
from scalebook.artifact.manifest import MISSING_LEVEL, Dropped, Training
from scalebook.moments import Moments
from scalebook.read import values
from scalebook.read.batch import Batch
from scalebook.read.table import has_text


@dataclass(frozen=True)
class Measures:
    rows: int
    moments: Moments
    # Per numeric feature: the values at or above its minimum, above its maximum, then above each bin edge.
    above: Integers
    levels: list[Integers]  # per category: the rows at each level, then unseen, then missing
    varied: Integers  # per dropped column: the rows that have it, and those that differ from its constant

    def merge(self, other: "Measures | None") -> "Measures":
        if other is None:
            return self
        return Measures(
            self.rows + other.rows,
            self.moments.merge(other.moments),
            self.above + other.above,
            [mine + theirs for mine, theirs in zip(self.levels, other.levels, strict=True)],
            self.varied + other.varied,
        )


class Gauge:
    def __init__(self, contents: Contents, training: Training) -> None:
        self._manifest = contents.manifest
        shapes = training.distributions
        self._edges = np.full(
            (len(shapes), 2 + max((len(shape.edges) for shape in shapes), default=0)), np.inf
        )
        self._edges[:, 0] = np.nextafter(contents.per_feature("minimum")[: len(shapes)], -np.inf)
        self._edges[:, 1] = contents.per_feature("maximum")[: len(shapes)]
        for row, shape in zip(self._edges, shapes, strict=True):
            row[2 : 2 + len(shape.edges)] = shape.edges

    def measure(self, batch: Batch, numbers: Floats, gaps: Mask, level_codes: list[Integers]) -> Measures:
        above = np.zeros(self._edges.shape, np.int64)
        # Comparing and counting bits is several times as fast as a search or a histogram.
        for block in cached_blocks(numbers):
            bits = np.packbits(numbers[block, None, :] > self._edges[block, :, None], axis=-1)
            above[block] = np.bitwise_count(bits).sum(axis=-1, dtype=np.uint32)
        sizes = [len(category.levels) + 2 for category in self._manifest.categories]
        levels = [
            np.bincount(codes % size, minlength=size) for codes, size in zip(level_codes, sizes, strict=True)
        ]
        varied = np.array([_varied(batch, one) for one in self._manifest.dropped], np.int64)
        return Measures(len(batch), Moments.of(numbers, None, gaps), above, levels, varied)


def _varied(batch: Batch, dropped: Dropped) -> tuple[int, int]:
    """A dropped column is not part of the contract, so nothing in it is an error."""
    dtype = batch.frame.schema.get(dropped.column)
    if dtype is None or not has_text(dtype):
        return 0, 0
    apart = batch.apart()
    if not isinstance(dropped.value, str) and (dtype.is_numeric() or dtype in (pl.String, pl.Boolean)):
        numbers = values.number(apart, dropped.column)
        unread = sum(len(fault.rows) for fault in apart.faults)
        return len(batch), int((~np.isnan(numbers) & (numbers != dropped.value)).sum()) + unread
    text = values.levels(apart, dropped.column)
    return len(batch), int((text != str(dropped.value or MISSING_LEVEL)).sum())
