"""How many rows have each value, in flat memory, and bands of about equal size from that."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from scalebook.design import nodes
from scalebook.design.evaluate import Values
from scalebook.numerics.arrays import Floats, Integers
from scalebook.statistics.blocks import TrainingBlock
from scalebook.statistics.questions import Question

_MOST_VALUES = 2**12


@dataclass(frozen=True)
class Histogram:
    """Where there are too many values, their last bits are dropped.

    No more are dropped than all rows together need. So the order of the rows and of the merges has no say.
    """

    values: Floats  # rising
    rows: Integers
    dropped_bits: int

    @classmethod
    def of(cls, rising: Floats, rows: Integers, dropped_bits: int = 0) -> "Histogram":
        bits = rising.view(np.uint64)
        differences = bits[1:] ^ bits[:-1]
        if len(differences) >= _MOST_VALUES:
            # Neighbours stay apart if they differ in a bit that is kept.
            last_to_join = np.partition(differences, -_MOST_VALUES)[-_MOST_VALUES]
            dropped_bits = max(dropped_bits, int(last_to_join).bit_length())
        shift = np.uint64(dropped_bits)
        starts = np.flatnonzero(np.append(len(bits) > 0, differences >> shift))
        values = (bits[starts] >> shift << shift).view(np.float64)
        return cls(values, np.add.reduceat(rows, starts), dropped_bits)

    def merge(self, other: "Histogram") -> "Histogram":
        values, rows = np.append(self.values, other.values), np.append(self.rows, other.rows)
        order = np.argsort(values, kind="stable")
        return Histogram.of(values[order], rows[order], max(self.dropped_bits, other.dropped_bits))

    def band_starts(self, most: int) -> Floats:
        """The lowest value of each band. A common value takes one band, and the rest share the others."""
        if len(self.values) <= most:
            return self.values
        below = np.append(0, np.cumsum(self.rows))
        starts = [0]
        for bands_left in range(most, 1, -1):
            start = starts[-1]
            ideal = below[start] + (below[-1] - below[start]) / bands_left
            next_start = start + 1 + int(np.abs(below[start + 1 :] - ideal).argmin())
            if next_start == len(self.values):
                break
            starts.append(next_start)
        return self.values[starts]


@dataclass(frozen=True)
class HistogramOf(Question[Histogram]):
    """Without weights, and over the rows where the number is not missing."""

    number: nodes.Number

    def answer(self, block: TrainingBlock, values: Values) -> Histogram:
        # Adding 0 turns a negative zero into 0.
        observed = pl.Series(values.number(self.number) + 0.0, nan_to_null=True).drop_nulls()
        rows, rising = observed.sort().rle().struct.unnest().get_columns()
        return Histogram.of(rising.to_numpy(), rows.cast(pl.Int64).to_numpy())
