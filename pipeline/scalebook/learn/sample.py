"""The drift reference: bins from a bounded sample of the training rows, chosen by row number alone."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from scalebook.arrays import Floats, Integers
from scalebook.artifact.manifest import Distribution
from scalebook.moments import Moments

_BINS = 10
NO_BOUND = 2**64 - 1


def _scrambled(row_numbers: Integers) -> NDArray[np.uint64]:
    """SplitMix64, a bijection: no two rows tie, and no periodic pattern in the data lines up with it."""
    bits = (row_numbers.astype(np.uint64) + 1) * 0x9E3779B97F4A7C15
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
    return np.asarray(bits ^ (bits >> 31), np.uint64)


@dataclass(frozen=True)
class Sample:
    """The rows with the lowest ranks, which are the same rows under any batching."""

    ranks: NDArray[np.uint64]
    values: Floats

    @classmethod
    def of(cls, values: Floats, row_numbers: Integers, bound: int) -> "Sample":
        """`bound` is that of a sample which this one will join."""
        ranks = _scrambled(row_numbers)
        return cls(ranks, values)._lowest(int(np.count_nonzero(ranks <= bound)))

    @property
    def bound(self) -> int:
        """No row of a higher rank can enter."""
        return int(self.ranks.max()) if len(self.ranks) == self._size else NO_BOUND

    def merge(self, other: "Sample") -> "Sample":
        enters = other.ranks <= self.bound
        ranks = np.concatenate([self.ranks, other.ranks[enters]])
        return Sample(ranks, np.hstack([self.values, other.values[:, enters]]))._lowest(len(ranks))

    @property
    def _size(self) -> int:
        return min(max(2**19 // max(len(self.values), 1), 1024), 8192)

    def _lowest(self, most: int) -> "Sample":
        size = min(self._size, most)
        kept = np.sort(np.argpartition(self.ranks, size - 1)[:size])
        return Sample(self.ranks[kept], np.take(self.values, kept, axis=1))

    def distribution(self, index: int, unweighted: Moments) -> Distribution:
        values = self.values[index]
        distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
        below = np.cumsum(counts)
        cuts = np.empty(0, np.int64)
        if len(distinct) > 1:
            # The gap between distinct values that is nearest to each decile, so ties share a bin.
            deciles = np.arange(1, _BINS) / _BINS * below[-1]
            cuts = np.unique(np.abs(below[:-1] - deciles[:, None]).argmin(axis=1))
        middles = distinct[cuts] / 2 + distinct[cuts + 1] / 2
        return Distribution(
            mean=unweighted.origin[index],
            deviation=np.sqrt(unweighted.squares[index] / unweighted.count[index]),
            edges=np.where(middles < distinct[cuts + 1], middles, distinct[cuts]).tolist(),
            counts=tuple(np.diff([0, *below[cuts], counts.sum()]).tolist()),
        )
