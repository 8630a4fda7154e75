"""A bounded sample of rows, chosen by row number alone, so that it is the same under any batching."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from scalebook.numerics.arrays import Floats, Integers

NO_BOUND = 2**64 - 1
Ranks = NDArray[np.uint64]
Texts = NDArray[np.object_]


def scrambled(numbers: Integers | Ranks) -> Ranks:
    """SplitMix64, a bijection: no two rows tie, and no periodic pattern in the data lines up with it."""
    bits = numbers.astype(np.uint64)
    bits += 1
    for factor, shift in ((0x9E3779B97F4A7C15, 30), (0xBF58476D1CE4E5B9, 27), (0x94D049BB133111EB, 31)):
        bits *= factor
        bits ^= bits >> shift
    return bits


@dataclass(frozen=True)
class Sample:
    """The rows whose scrambled row numbers, their ranks, are lowest."""

    size: int  # the most rows that it keeps
    ranks: Ranks
    values: Floats  # a row for each column of the table
    levels: tuple[Texts, ...] = ()  # for each column of levels, if they are wanted

    @classmethod
    def of(
        cls,
        values: Floats,
        row_numbers: Integers | Ranks,
        size: int,
        bound: int = NO_BOUND,
        coded: Sequence[tuple[Sequence[str | None], Integers]] = (),
    ) -> "Sample":
        """`bound` is that of a sample which this one will join. It only saves work."""
        ranks = scrambled(row_numbers)
        candidates = np.flatnonzero(ranks <= bound)
        kept = candidates[_lowest(ranks[candidates], size)]
        levels = tuple(np.array(names, object)[codes[kept]] for names, codes in coded)
        return cls(size, ranks[kept], np.take(values, kept, axis=1), levels)

    @classmethod
    def of_rows(cls, values: Floats, places: range | Integers, size: int) -> "Sample":
        if not isinstance(places, range):
            return cls.of(values, places, size)
        ranks, kept = _chosen(places, size)
        return cls(size, ranks, values.copy() if len(kept) == len(places) else values[:, kept])

    @property
    def bound(self) -> int:
        """No row of a higher rank can enter."""
        return int(self.ranks.max()) if len(self.ranks) == self.size else NO_BOUND

    def up_to(self, bound: int) -> "Sample":
        return self._taken(np.flatnonzero(self.ranks <= bound))

    def merge(self, other: "Sample") -> "Sample":
        return Sample.joined([self, other.up_to(self.bound)])

    @staticmethod
    def joined(samples: Sequence["Sample"]) -> "Sample":
        """One without rows need not have the columns of levels."""
        with_rows = [sample for sample in samples if len(sample.ranks)] or samples[:1]
        ranks = np.concatenate([sample.ranks for sample in with_rows])
        values = np.hstack([sample.values for sample in with_rows])
        levels = tuple(map(np.concatenate, zip(*(sample.levels for sample in with_rows), strict=True)))
        size = samples[0].size
        return Sample(size, ranks, values, levels)._taken(_lowest(ranks, size))

    def _taken(self, rows: Integers) -> "Sample":
        levels = tuple(column[rows] for column in self.levels)
        return replace(self, ranks=self.ranks[rows], values=np.take(self.values, rows, axis=1), levels=levels)


@lru_cache(maxsize=64)
def _chosen(places: range, size: int) -> tuple[Ranks, Integers]:
    """Frames are cut at the same rows on every call. Choosing among those takes as long as scaling them."""
    ranks = scrambled(np.arange(places.start, places.stop))
    kept = _lowest(ranks, size)
    return ranks[kept], kept


def _lowest(ranks: Ranks, count: int) -> Integers:
    """Where the lowest ranks are, in order. Of rows that tie, as those of two parts may, the first win."""
    if not 0 < count < len(ranks):
        return np.arange(min(count, len(ranks)))
    highest = np.partition(ranks, count - 1)[count - 1]
    lower = np.flatnonzero(ranks < highest)
    return np.sort(np.append(lower, np.flatnonzero(ranks == highest)[: count - len(lower)]))
