"""A bounded sample of rows, chosen by row number alone, so that it is the same under any batching."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from scalebook.numerics.arrays import Floats, Integers

NO_BOUND = 2**64 - 1
Ranks = NDArray[np.uint64]


def scrambled(numbers: Integers | Ranks) -> Ranks:
    """SplitMix64, a bijection: no two rows tie, and no periodic pattern in the data lines up with it."""
    bits = (numbers.astype(np.uint64) + 1) * 0x9E3779B97F4A7C15
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
    return np.asarray(bits ^ (bits >> 31), np.uint64)


@dataclass(frozen=True)
class Sample:
    """The rows whose scrambled row numbers, their ranks, are lowest."""

    size: int  # the most rows that it keeps
    ranks: Ranks
    values: Floats  # a row for each column of the table

    @classmethod
    def of(cls, values: Floats, row_numbers: Integers, size: int, bound: int = NO_BOUND) -> "Sample":
        """`bound` is that of a sample which this one will join. It only saves work."""
        ranks = scrambled(row_numbers)
        return cls(size, ranks, values)._lowest(int(np.count_nonzero(ranks <= bound)))

    @property
    def bound(self) -> int:
        """No row of a higher rank can enter."""
        return int(self.ranks.max()) if len(self.ranks) == self.size else NO_BOUND

    def merge(self, other: "Sample") -> "Sample":
        enters = np.flatnonzero(other.ranks <= self.bound)
        ranks = np.concatenate([self.ranks, other.ranks[enters]])
        values = np.hstack([self.values, np.take(other.values, enters, axis=1)])
        return Sample(self.size, ranks, values)._lowest(len(ranks))

    def _lowest(self, most: int) -> "Sample":
        count = min(self.size, most)
        if count == len(self.ranks):
            return replace(self, values=np.array(self.values, order="C"))
        kept = np.sort(np.argpartition(self.ranks, count - 1)[:count]) if count else np.empty(0, np.int64)
        return Sample(self.size, self.ranks[kept], np.take(self.values, kept, axis=1))
