"""What a pass notes about a batch's features, as a mergeable value. drift.py interprets it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from scalebook.design.cells import Cells
from scalebook.design.levels import LOOKALIKE, MISSING_LEVEL, OTHER_LEVEL, UNSEEN, read_levels
from scalebook.monitor.baseline import Baseline, NumberBaseline
from scalebook.numerics.arrays import Floats, Integers, cached_blocks
from scalebook.numerics.moments import Moments
from scalebook.sources import values
from scalebook.sources.batch import Batch
from scalebook.sources.table import has_text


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
            [left + right for left, right in zip(self.levels, other.levels, strict=True)],
            self.varied + other.varied,
        )


def thresholds(baselines: Sequence[NumberBaseline]) -> Floats:
    """The values that `Measures.above` counts from."""
    edges = np.full(
        (len(baselines), 2 + max((len(training.edges) for training in baselines), default=0)), np.inf
    )
    for row, training in zip(edges, baselines, strict=True):
        row[: 2 + len(training.edges)] = (
            np.nextafter(training.minimum, -np.inf),
            training.maximum,
            *training.edges,
        )
    return edges


def measure(baseline: Baseline, edges: Floats, cells: Cells, batch: Batch) -> Measures:
    numbers = cells.numbers[: len(edges)]
    above = np.zeros(edges.shape, np.int64)
    for block in cached_blocks(numbers):
        above[block] = _counted_above(numbers[block], edges[block])
    levels = []
    for category, codes in zip(baseline.categories, cells.codes, strict=True):
        size = len(category.counts) + 2
        # The codes for unseen and missing are -2 and -1, so the remainder puts them last.
        levels.append(np.bincount(np.where(codes == LOOKALIKE, UNSEEN, codes) % size, minlength=size))
    varied = np.array([_varied(batch, *dropped) for dropped in baseline.dropped], np.int64)
    return Measures(len(batch), Moments.of(numbers, None, cells.gaps[: len(edges)]), above, levels, varied)


def _counted_above(numbers: Floats, edges: Floats) -> Integers:
    """For each column, how many of its values are above each of its edges.

    Counting packed bits is 3 to 4 times as fast as `np.count_nonzero` along an axis.
    """
    rows = numbers.shape[1]
    is_above = np.zeros((*edges.shape, rows + -rows % 64), bool)  # whole words of 64 bits
    # NumPy copies short rows into a buffer unless the buffer is tiny, which doubles the time for 1,000 rows.
    with np.errstate():  # Leaving this block restores the size of the buffer.
        np.setbufsize(16)
        np.greater(numbers[:, None, :], edges[:, :, None], out=is_above[..., :rows])
    words = np.packbits(is_above, axis=-1).view(np.uint64)
    return np.asarray(np.bitwise_count(words).sum(axis=-1, dtype=np.int64))


def _varied(batch: Batch, column: str, constant: float | str | None) -> tuple[int, int]:
    """The rows that have a dropped column, and those in which it differs from its constant.

    A dropped column is not part of the contract, so a cell that cannot be read is counted and is no error.
    """
    dtype = batch.frame.schema.get(column)
    if dtype is None or not has_text(dtype) or constant == OTHER_LEVEL:
        return 0, 0
    lenient = batch.without_faults()
    if not isinstance(constant, str) and (dtype.is_numeric() or dtype in (pl.String, pl.Boolean)):
        numbers = values.number(lenient, column)
        unread = sum(len(fault.rows) for fault in lenient.faults)
        same = np.isclose(numbers, np.nan if constant is None else constant, rtol=1e-15, atol=0)
        return len(batch), int((~np.isnan(numbers) & ~same).sum()) + unread
    coded = read_levels(lenient, column)
    differs = ~coded.where(None) & ~coded.where(str(constant or MISSING_LEVEL))
    return len(batch), int(differs.sum())
