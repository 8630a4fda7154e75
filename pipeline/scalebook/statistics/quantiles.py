"""Exact quantiles in flat memory.

Where a number's values fit in memory, one pass collects them and Polars sorts them. Otherwise a pass keeps a
sample, which puts each wanted rank within a bracket. The next pass counts the values below each bracket and
keeps those within it, or a sample of them. The counts prove each result, so a poor sample only costs a pass.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, Literal

import numpy as np
import polars as pl

from scalebook.design import nodes
from scalebook.design.evaluate import Values
from scalebook.design.levels import LevelInput
from scalebook.numerics.arrays import Floats, Integers
from scalebook.numerics.sample import scrambled
from scalebook.statistics.asking import Asking, together
from scalebook.statistics.blocks import TrainingBlock
from scalebook.statistics.folds import Folds, HeldOut
from scalebook.statistics.questions import Question

_KEPT_VALUES = 2**21  # in the first pass, over all numbers
_FEWEST_KEPT, _MOST_KEPT = 2**10, 2**18  # of one number
_FEW_BRACKETS = 4  # Up to this many, comparing with their ends is quicker than sorting a block.
_THINNING = 7  # a prime, so that a period in the data seldom lines up with it
_LARGEST_DENOMINATOR = 10**6
_RISING = (nodes.Value, nodes.Clip, nodes.Function, nodes.Hinge)
Bracket = tuple[float, float]
_EVERYTHING: Bracket = (-math.inf, math.inf)


@dataclass(frozen=True)
class QuantilesOf:
    """Without weights, in the rows where `within` is 1. The answer is a list, of NaN if there is no value."""

    number: nodes.Number
    shares: tuple[float, ...]
    categories: tuple[LevelInput, ...] = ()
    within: nodes.Indicator | None = None
    is_exact: bool = False  # The shares stand for simple fractions, and a short result has no rounding error.


def find_quantiles(
    requests: Sequence[tuple[HeldOut, QuantilesOf]], folds: Folds, rows: int
) -> Asking[dict[tuple[HeldOut, Any], Any]]:
    """It yields questions, and is sent each fold's answers."""
    wanted: dict[_ValuesWithin, dict[HeldOut, set[float]]] = defaultdict(lambda: defaultdict(set))
    for held_out, question in requests:
        wanted[_all_values(question)][held_out].update(question.shares)
    room = min(max(_KEPT_VALUES // max(len(wanted), 1), _FEWEST_KEPT), _MOST_KEPT)
    searches = yield from together(_search(*pair, folds, rows, room) for pair in wanted.items())
    by_values = dict(zip(wanted, searches, strict=True))
    return {
        (held_out, question): _interpolated(question, by_values[_all_values(question)][held_out])
        for held_out, question in requests
    }


@dataclass(frozen=True)
class _BracketedValues:
    count: int  # of all values
    # For each bracket: the values below its low end, up to its low end, below its high end, and up to that.
    ranks: Integers
    kept: tuple[Floats, ...]  # from each block

    def merge(self, other: "_BracketedValues") -> "_BracketedValues":
        return _BracketedValues(self.count + other.count, self.ranks + other.ranks, self.kept + other.kept)


@dataclass(frozen=True)
class _ValuesWithin(Question[_BracketedValues]):
    """Values at a bracket's ends are only counted, so ties take no memory."""

    number: nodes.Number
    within: nodes.Indicator | None
    brackets: tuple[Bracket, ...] = (_EVERYTHING,)
    thinning: int = 1  # Every so many values are sorted,
    step: int = 1  # and every so many of those are kept.

    @property
    def stride(self) -> int:
        return self.thinning * self.step

    def answer(self, block: TrainingBlock, values: Values) -> _BracketedValues:
        column = values.number(self.number)
        if self.within:
            column = column[values.code(self.within.of) == self.within.code]
        count = int(np.count_nonzero(~np.isnan(column)))
        if self.brackets == (_EVERYTHING,) and count == len(column):
            ranks, kept = np.array([[0, 0, count, count]]), column
        else:
            ranks, kept = _bracketed(column, self.brackets)
        if self.stride > 1:
            # Each block starts at another place, so that the errors of their samples cancel.
            start = int(scrambled(np.array([block.first_row]))[0]) % self.stride
            ordered = np.sort(kept[start % self.thinning :: self.thinning])
            kept = ordered[start // self.thinning :: self.step]
        return _BracketedValues(count, ranks, (kept.copy(),))  # A view would keep its block in memory.


def _bracketed(column: Floats, brackets: Sequence[Bracket]) -> tuple[Integers, Floats]:
    """Each bracket's four ranks, and the values strictly within the brackets."""
    lows, highs = np.array(brackets).T
    if len(brackets) > _FEW_BRACKETS:
        ordered = np.sort(column)  # NaN sorts last, beyond every end.
        left_out_below = np.zeros(len(brackets), np.int64)
    else:
        is_below = column < lows[:, None]
        is_within = (column <= highs[:, None]) ^ is_below
        ordered = np.sort(column[is_within.any(axis=0)])
        left_out_below = np.array([np.count_nonzero(row) for row in is_below]) - ordered.searchsorted(lows)
    sides: tuple[Literal["left", "right"], ...] = ("left", "right")
    places = np.array([ordered.searchsorted(ends, side) for ends in (lows, highs) for side in sides]).T
    inside = [ordered[after_low:before_high] for _, after_low, before_high, _ in places.tolist()]
    ranks = places + left_out_below[:, None]
    # In a bracket of one value, nothing lies between the ends.
    ranks[:, 2] = np.maximum(ranks[:, 1], ranks[:, 2])
    return ranks, np.concatenate(inside)


def _all_values(question: QuantilesOf) -> _ValuesWithin:
    """A rising function's order statistics are that function of its input's, which all folds can share."""
    number = question.number
    if _is_rising(number):
        number = nodes.Value(nodes.columns_of(number)[0])
    return _ValuesWithin(number, question.within, categories=question.categories)


def _is_rising(number: nodes.Number) -> bool:
    return all(isinstance(node, _RISING) for node in nodes.walk(number))


@dataclass
class _OrderStatistics:
    count: int
    by_rank: dict[int, float]


def _search(
    question: _ValuesWithin, shares: Mapping[HeldOut, set[float]], folds: Folds, rows: int, room: int
) -> Asking[dict[HeldOut, _OrderStatistics]]:
    """For each training set, the values on both sides of each share. `room` is for the values of one pass."""
    statistics: dict[HeldOut, _OrderStatistics] = {}
    # A first look only has to come near, so on many rows it sorts a fraction of them.
    thinning = _THINNING if rows >= 2 * _THINNING * room else 1
    question = replace(question, thinning=thinning, step=math.ceil(rows / room / thinning))
    while True:
        (by_fold,) = yield [question]
        narrower: set[Bracket] = set()
        for held_out, answer in folds.merged(by_fold):
            if held_out is None:
                whole = answer
            if held_out in shares:
                known = statistics.setdefault(held_out, _OrderStatistics(answer.count, {}))
                narrower |= _narrow(known, shares[held_out], question, answer)
        if not narrower:
            return statistics
        brackets = _disjoint(narrower)
        room *= 2  # Many brackets may chain into a wide one. A growing sample always ends that.
        expected = _expected_values(brackets, question, whole)
        question = replace(question, brackets=brackets, thinning=1, step=max(math.ceil(expected / room), 1))


def _narrow(
    known: _OrderStatistics, shares: Iterable[float], question: _ValuesWithin, answer: _BracketedValues
) -> set[Bracket]:
    """Note the order statistics that the answer proves, and give a bracket for each of the others."""
    positions = [(answer.count - 1) * share for share in shares] if answer.count else []
    ranks = {*map(math.floor, positions), *map(math.ceil, positions)} - known.by_rank.keys()
    if not ranks:
        return set()
    ordered = pl.Series(np.concatenate(answer.kept)).sort().to_numpy()
    brackets = set()
    for rank in ranks:
        outcome = _located(rank, ordered, question, answer)
        if isinstance(outcome, float):
            known.by_rank[rank] = outcome
        else:
            brackets.add(outcome)
    return brackets


def _located(
    rank: int, ordered: Floats, question: _ValuesWithin, answer: _BracketedValues
) -> float | Bracket:
    """The value of this rank if the counts prove it, and else a bracket that is likely to hold it."""
    below_low, up_to_low, below_high, up_to_high = answer.ranks.T
    index = int(np.searchsorted(up_to_high, rank, "right"))
    if index == len(question.brackets) or rank < below_low[index]:
        return _EVERYTHING
    low, high = question.brackets[index]
    if rank < up_to_low[index]:
        return low
    if rank >= below_high[index]:
        return high
    place = int(rank - up_to_low[index] + (below_high - up_to_low)[:index].sum())  # among the values within
    if question.stride == 1:
        return float(ordered[place])
    # Each block's count is off by under a stride, and those errors are independent.
    by_stride = question.stride * (2 * math.sqrt(len(answer.kept)) + 1)
    # A thinned sample is off as a random one is. This is four of its standard errors.
    by_thinning = 2 * math.sqrt((question.thinning - 1) * answer.count)
    margin = math.hypot(by_stride, by_thinning)
    first = min(math.floor((place - margin) / question.stride), len(ordered) - 1)
    last = math.ceil((place + margin) / question.stride)
    ends = ordered[first] if first >= 0 else low, ordered[last] if last < len(ordered) else high
    new_low, new_high = np.clip(ends, low, high).tolist()
    return new_low, new_high


def _disjoint(brackets: Iterable[Bracket]) -> tuple[Bracket, ...]:
    """Those that only touch stay apart, since their common end may have many ties."""
    joined: list[Bracket] = []
    for low, high in sorted(brackets):
        if joined and low < joined[-1][1]:
            joined[-1] = joined[-1][0], max(high, joined[-1][1])
        else:
            joined.append((low, high))
    return tuple(joined)


def _expected_values(brackets: Sequence[Bracket], question: _ValuesWithin, whole: _BracketedValues) -> int:
    """About how many values lie within these brackets, going by the last pass's sample."""
    if _EVERYTHING in brackets:
        return whole.count
    sample = np.concatenate(whole.kept)
    return question.stride * sum(int(((sample > low) & (sample < high)).sum()) for low, high in brackets)


def _interpolated(question: QuantilesOf, known: _OrderStatistics) -> list[float]:
    """To the bit as numpy.quantile does. Bands and knots are named by these digits."""
    if not known.count:
        return [math.nan] * len(question.shares)
    quantiles = []
    for share in question.shares:
        position = (known.count - 1) * share
        pair = np.array([known.by_rank[math.floor(position)], known.by_rank[math.ceil(position)]])
        if _is_rising(question.number):
            pair = Values(2, {nodes.columns_of(question.number)[0]: pair}, {}).number(question.number)
        (low, high), fraction = pair.tolist(), position % 1
        gap = high - low
        quantile = low + gap * fraction if fraction < 0.5 else high - gap * (1 - fraction)
        quantiles.append(_exact(quantile, low, high, share, known.count) if question.is_exact else quantile)
    return quantiles


def _exact(quantile: float, low: float, high: float, share: float, count: int) -> float:
    """In Float64, 0.7 times 90 is not 63. An edge would then miss its value, and take its rows along."""
    position = (count - 1) * Fraction(share).limit_denominator(_LARGEST_DENOMINATOR)
    fraction = position - math.floor((count - 1) * share)
    start, end = Fraction(repr(low)), Fraction(repr(high))
    exact = float(start + (end - start) * fraction)
    return exact if fraction in (0, 1) or float(f"{exact:.12g}") == exact else quantile
