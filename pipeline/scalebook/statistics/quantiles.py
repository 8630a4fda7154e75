"""Exact order statistics in flat memory, by narrowing brackets over a few passes.

A stream is a column of numbers that comes in parts, such as folds. A pass sorts each block. It counts the
values below and at the ends of each bracket, and keeps every k-th value within it. From those a narrower
bracket is chosen, until k is 1. The counts check each choice, so the sample affects only the number of
passes.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from scalebook.numerics.arrays import Floats, Integers

_KEPT_VALUES = 2**21  # over all brackets in one pass
_FEWEST_KEPT = 2**10
_FEW_BRACKETS = 4  # Up to this many, comparing with their ends is quicker than sorting a block.
_THINNING = 7  # a prime, so that a period in the data seldom lines up with it
Part = Any  # Hashable, as the name of a stream is.


class Target(NamedTuple):
    stream: Hashable
    parts: tuple[Part, ...]
    rank: int  # from 0, among the stream's values in those parts


@dataclass(frozen=True)
class Brackets:
    """What a pass notes of one stream."""

    ends: Floats  # low, high, low, high and so on, rising
    strides: Mapping[Part, Integers]  # for each bracket

    def note(self, values: Floats, part: Part, salt: int) -> "Noted":
        """`salt` differs from block to block, so that the errors of their samples cancel."""
        shift = salt * 0.6180339887498949 % 1
        if _is_thinned(self.ends, self.strides[part][0]):
            return self._skimmed(values, int(self.strides[part][0]), shift)
        is_narrow = len(self.ends) <= 2 * _FEW_BRACKETS and self.strides[part].max() == 1
        # NaN sorts last, beyond every end.
        ordered, passed = self._within(values) if is_narrow else (np.sort(values), 0)
        below = ordered.searchsorted(self.ends, "left")
        up_to = ordered.searchsorted(self.ends, "right")
        spans = zip(up_to[::2].tolist(), below[1::2].tolist(), self.strides[part].tolist(), strict=True)
        kept = [
            [ordered[start + int(shift * stride) : stop : stride].copy()] for start, stop, stride in spans
        ]
        return Noted(below + passed, up_to + passed, kept)

    def _within(self, values: Floats) -> tuple[Floats, Integers]:
        """The values in the brackets, in order; and for each end, how many of the others lie below it."""
        lows, highs = self.ends[::2], self.ends[1::2]
        below = values < lows[:, None]
        within = (values <= highs[:, None]) ^ below
        ordered = np.sort(values[within.any(axis=0)])
        passed = np.array([np.count_nonzero(row) for row in below]) - ordered.searchsorted(lows, "left")
        return ordered, passed.repeat(2)

    def _skimmed(self, values: Floats, stride: int, shift: float) -> "Noted":
        """A first look only has to come near, so it sorts a fraction of the block."""
        ordered = np.sort(values[int(shift * 1e6) % _THINNING :: _THINNING])
        places = np.arange(shift * stride, _THINNING * ordered.searchsorted(np.inf), stride) // _THINNING
        counts = np.array([0, np.count_nonzero(values == values)])
        return Noted(counts, counts, [[ordered[places.astype(np.int64)]]])


def _is_thinned(ends: Floats, stride: int) -> bool:
    return stride >= 2 * _THINNING and ends[0] == -math.inf and ends[1] == math.inf


@dataclass
class Noted:
    below: Integers  # each end
    up_to: Integers
    kept: list[list[Floats]]  # for each bracket, from each block

    def add(self, other: "Noted") -> None:
        self.below, self.up_to = self.below + other.below, self.up_to + other.up_to
        for mine, theirs in zip(self.kept, other.kept, strict=True):
            mine += theirs


# Runs a pass, and gives each block's notes by stream and part.
Pass = Callable[[Mapping[Any, Brackets]], Iterable[Mapping[tuple[Any, Part], Noted]]]


@dataclass
class _Search:
    low: float = -math.inf
    high: float = math.inf
    expected: dict[Part, float] = field(default_factory=dict)  # the values between the two, at most


def order_statistics(
    targets: Iterable[Target], counts: Mapping[Any, Mapping[Part, int]], run: Pass
) -> dict[Target, float]:
    """`counts` has the number of values of each stream in each part."""
    searches = {target: _Search(expected=dict(counts[target.stream])) for target in targets}
    found: dict[Target, float] = {}
    budget = _KEPT_VALUES
    while searches:
        brackets = _brackets(searches, budget)
        notes: dict[tuple[Hashable, Part], Noted] = {}
        for block in run(brackets):
            for key, noted in block.items():
                if notes.setdefault(key, noted) is not noted:
                    notes[key].add(noted)
        by_bracket: dict[tuple[Hashable, int], list[Target]] = {}
        for target, search in searches.items():
            index = int(np.searchsorted(brackets[target.stream].ends[::2], search.low, "right")) - 1
            by_bracket.setdefault((target.stream, index), []).append(target)
        for (stream, index), own in by_bracket.items():
            by_part = {part: notes[stream, part] for part in counts[stream] if (stream, part) in notes}
            sample = _Sample(brackets[stream], index, by_part)
            for target in own:
                outcome = sample.narrowed(target, counts[stream])
                if isinstance(outcome, _Search):
                    searches[target] = outcome
                else:
                    found[target] = outcome
                    del searches[target]
        budget *= 2  # Many brackets may chain into a wide one. A growing sample always ends that.
    return found


def _brackets(searches: Mapping[Target, _Search], budget: int) -> dict[Hashable, Brackets]:
    joined: dict[Hashable, list[_Search]] = {}
    for target, search in sorted(searches.items(), key=lambda pair: pair[1].low):
        own = joined.setdefault(target.stream, [])
        if not own or search.low > own[-1].high:
            own.append(_Search(search.low, search.high, dict(search.expected)))
        elif search.high > own[-1].high:
            own[-1].high = search.high
            own[-1].expected = {
                part: count + search.expected[part] for part, count in own[-1].expected.items()
            }
    room = max(budget // sum(map(len, joined.values())), _FEWEST_KEPT * budget // _KEPT_VALUES)
    return {
        stream: Brackets(
            np.array([end for one in own for end in (one.low, one.high)]),
            {
                part: np.array(
                    [max(math.ceil(one.expected[part] * len(one.expected) / room), 1) for one in own]
                )
                for part in own[0].expected
            },
        )
        for stream, own in joined.items()
    }


class _Sample:
    """What was kept within one bracket, in order."""

    def __init__(self, brackets: Brackets, index: int, notes: Mapping[Part, Noted]) -> None:
        self._low, self._high = brackets.ends[2 * index : 2 * index + 2].tolist()
        self._parts = list(notes)
        low, high = 2 * index, 2 * index + 1
        ends = [(one.below[low], one.up_to[low], one.below[high], one.up_to[high]) for one in notes.values()]
        self._ends = np.array(ends)
        self._strides = np.array([brackets.strides[part][index] for part in notes])
        self._blocks = np.array([len(one.kept[index]) for one in notes.values()])
        kept = [np.concatenate(one.kept[index]) for one in notes.values()]
        self._values = np.sort(np.concatenate(kept))
        self._owners = np.repeat(np.arange(len(kept)), list(map(len, kept)))
        if len(kept) > 1:
            self._owners = self._owners[np.argsort(np.concatenate(kept))]
        self._ranks: dict[tuple[Part, ...], Integers] = {}  # of the values, among those of some parts

    def narrowed(self, target: Target, counts: Mapping[Part, int]) -> float | _Search:
        used = np.array([part in target.parts for part in self._parts])
        below_low, up_to_low, below_high, up_to_high = self._ends[used].sum(axis=0).tolist()
        if target.rank < below_low:
            return _Search(-math.inf, self._low, dict(counts))
        if target.rank >= up_to_high:
            return _Search(self._high, math.inf, dict(counts))
        if not up_to_low <= target.rank < below_high:
            return float(self._low if target.rank < up_to_low else self._high)
        if target.parts not in self._ranks:
            self._ranks[target.parts] = up_to_low + np.cumsum((self._strides * used)[self._owners])
        ranks = self._ranks[target.parts]
        if self._strides[used].max() == 1:
            return float(self._values[np.searchsorted(ranks, target.rank, "right")])
        # A block's count is off by at most a stride, and those errors are independent.
        errors = self._strides * (1.1 * np.sqrt(self._blocks) + 1)
        # A thinned sample is off as a random one is: by half the root of its size, times the thinning.
        thinned = [
            _is_thinned(np.array([self._low, self._high]), stride) for stride in self._strides.tolist()
        ]
        errors = np.hypot(errors, 1.8 * np.sqrt(_THINNING * self._ends[:, 2]) * thinned)
        margin = math.hypot(*errors[used])
        first, last = np.searchsorted(ranks, [target.rank - margin, target.rank + margin]) + np.array([-1, 0])
        low = float(self._values[first]) if first >= 0 else self._low
        high = float(self._values[last]) if last < len(ranks) else self._high
        within = slice(
            np.searchsorted(self._values, low, "right"), np.searchsorted(self._values, high, "left")
        )
        sampled = np.bincount(self._owners[within], minlength=len(self._parts)) * self._strides + errors / 3
        expected = np.minimum(sampled, self._ends[:, 2] - self._ends[:, 1])
        return _Search(
            low, high, dict.fromkeys(counts, 0.0) | dict(zip(self._parts, expected.tolist(), strict=True))
        )


def ranks_around(count: int, share: float) -> tuple[int, int, float]:
    """The two ranks that a quantile lies between, and how far it is from the first."""
    position = (count - 1) * share
    first = math.floor(position)
    return first, min(first + (position > first), count - 1), position - first


def interpolated(pair: Sequence[float], fraction: float) -> float:
    """To the bit as numpy.quantile does."""
    low, high = pair
    return float(low + (high - low) * fraction if fraction < 0.5 else high - (high - low) * (1 - fraction))
