"""What steps may ask of the training rows: for all of them, and for each fold's share.

Every question is answered fold by fold in one pass, so each fold's model learns from the other folds alone.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import accumulate
from typing import Any, NamedTuple, TypeVar

import numpy as np

from scalebook.config import Config
from scalebook.design import nodes
from scalebook.design.evaluate import Values
from scalebook.design.levels import Coded, LevelInput
from scalebook.numerics.arrays import Floats
from scalebook.numerics.moments import Moments
from scalebook.statistics.blocks import Blocks, Fold, TrainingBlock
from scalebook.statistics.quantiles import (
    Brackets,
    Noted,
    Target,
    interpolated,
    order_statistics,
    ranks_around,
)
from scalebook.statistics.summary import Summary, Tally, added, tally_of

Part = TypeVar("Part")
_MONOTONE = (nodes.Value, nodes.Clip, nodes.Function, nodes.Hinge)


class Stream(NamedTuple):
    """An expression's values, in the rows where `within` is 1."""

    node: nodes.Number
    categories: tuple[LevelInput, ...] = ()
    within: nodes.Indicator | None = None

    def values(self, rows: Values) -> Floats:
        found = rows.number(self.node)
        return found if self.within is None else found[rows.code(self.within.of) == self.within.code]


class Evidence:
    def __init__(
        self,
        config: Config,
        rows: Blocks[TrainingBlock],
        summaries: Mapping[Fold, Summary],
        scheme: str | None,
        lowest: Mapping[str, tuple[float, str]],
    ) -> None:
        self.config, self.rows, self.summaries, self.lowest = config, rows, summaries, lowest
        self.folds = sorted(summaries)
        self._expanding = scheme == "time"
        held_out = [] if scheme is None else self.folds[self._expanding :]
        light = {fold: replace(summary, products=None) for fold, summary in summaries.items()}
        self._cross_validates = bool(held_out) and len(self.folds) > 1
        alone: dict[Fold, tuple[Fold, ...]] = {fold: (fold,) for fold in self.folds}
        names = self.per_set(alone, lambda left, right: left + right)
        found = zip(names, [None, *held_out], self.per_set(light, Summary.merge), strict=False)
        # All training rows first, then those that predict each held-out fold.
        self.sets = [TrainingSet(self, index, *facts) for index, facts in enumerate(found)]
        self._answers: dict[Hashable, Any] = {}
        self._statistics: dict[tuple[Stream, int, int], float] = {}
        self._counts: dict[Stream, dict[Any, int]] = {}

    def per_set(self, parts: Mapping[Fold, Part], merge: Callable[[Part, Part], Part]) -> Iterator[Part]:
        ordered = [parts[fold] for fold in self.folds]
        yield reduce(merge, ordered)
        if not self._cross_validates:
            return
        before = accumulate(ordered[:-1], merge)
        if self._expanding:
            yield from before
            return
        after = list(accumulate(reversed(ordered[1:]), merge))
        yield after.pop()
        for earlier in before:
            yield merge(earlier, after.pop()) if after else earlier

    def by_fold(
        self, function: Callable[[TrainingBlock], Part], merge: Callable[[Part, Part], Part]
    ) -> dict[Fold, Part]:
        """One pass."""
        parts: dict[Fold, Part] = {}
        for fold, part in self.rows.map(partial(_with_fold, function)):
            parts[fold] = merge(parts[fold], part) if fold in parts else part
        return parts

    def answer(self, function: "partial[Part]", merge: Callable[[Part, Part], Part]) -> list[Part]:
        """For each training set. Sets that ask the same question share its pass."""
        question = function.func, function.args
        if question not in self._answers:
            self._answers[question] = list(self.per_set(self.by_fold(function, merge), merge))
        return list(self._answers[question])

    def quantiles(self, wishes: Iterable[tuple["TrainingSet", Stream, float]]) -> list[float]:
        """Exact, and without weights. NaN where there is no value. Asking for many at once saves passes."""
        wishes = list(wishes)
        bases = [_base(stream) for _, stream, _ in wishes]
        self._count(bases)
        places = []
        for (training, _, share), base in zip(wishes, bases, strict=True):
            count = sum(self._counts[base][fold] for fold in training.folds)
            first, second, fraction = ranks_around(count, share)
            places.append(
                ([(base, training.index, first), (base, training.index, second)] if count else [], fraction)
            )
        self._find({key for keys, _ in places for key in keys} - self._statistics.keys())
        found = []
        for (_, stream, _), base, (keys, fraction) in zip(wishes, bases, places, strict=True):
            pair = np.array([self._statistics[key] for key in keys] or [math.nan] * 2)
            if base != stream and isinstance(base.node, nodes.Value):
                pair = Values(2, {base.node.column: pair}, {}).number(stream.node)
            found.append(interpolated(pair.tolist(), fraction))
        return found

    def _count(self, streams: Iterable[Stream]) -> None:
        unknown = []
        for stream in dict.fromkeys(streams):
            if stream not in self._counts and isinstance(stream.node, nodes.Value) and stream.within is None:
                index = self.sets[0].summary.numbers.index(stream.node)
                self._counts[stream] = {
                    fold: int(one.moments.count[index]) for fold, one in self.summaries.items()
                }
            elif stream not in self._counts:
                unknown.append(stream)
        if unknown:
            counts = self.by_fold(partial(_counted, unknown), np.add)
            self._counts |= {
                one: {fold: int(counts[fold][index]) for fold in counts} for index, one in enumerate(unknown)
            }

    def _find(self, keys: set[tuple[Stream, int, int]]) -> None:
        streams = list(dict.fromkeys(stream for stream, _, _ in keys))
        number = {stream: index for index, stream in enumerate(streams)}
        targets = {key: Target(number[key[0]], self.sets[key[1]].folds, key[2]) for key in keys}
        counts = {index: self._counts[stream] for index, stream in enumerate(streams)}
        found = order_statistics(
            targets.values(), counts, lambda brackets: self.rows.map(partial(_noted, streams, brackets))
        )
        self._statistics |= {key: found[target] for key, target in targets.items()}


def _base(stream: Stream) -> Stream:
    """A rising function's order statistics are that function of its input's, which all folds can share."""
    if all(isinstance(node, _MONOTONE) for node in nodes.walk(stream.node)):
        return stream._replace(node=nodes.Value(nodes.columns_of(stream.node)[0]))
    return stream


def _with_fold(function: Callable[[TrainingBlock], Part], block: TrainingBlock) -> tuple[Fold, Part]:
    return block.fold, function(block)


def _each_stream(streams: Iterable[Stream], block: TrainingBlock) -> Iterator[Floats]:
    rows: dict[tuple[LevelInput, ...], Values] = {}
    for stream in streams:
        if stream.categories not in rows:
            rows[stream.categories] = block.values(stream.categories)
        yield stream.values(rows[stream.categories])


def _counted(streams: Sequence[Stream], block: TrainingBlock) -> Any:
    return np.array([np.count_nonzero(~np.isnan(values)) for values in _each_stream(streams, block)])


def _noted(
    streams: Sequence[Stream], brackets: Mapping[int, Brackets], block: TrainingBlock
) -> dict[tuple[int, Fold], Noted]:
    found = zip(brackets.items(), _each_stream((streams[index] for index in brackets), block), strict=True)
    salt = int(block.first_row * 2654435761 % 2**20)
    return {(index, block.fold): own.note(values, block.fold, salt) for (index, own), values in found}


def _next_above(node: nodes.Number, value: float, block: TrainingBlock) -> float:
    found = block.values().number(node)
    return float(found[found > value].min(initial=np.inf))


def _band_tally(
    band: nodes.Band, labels: tuple[str, ...], exposure: str | None, block: TrainingBlock
) -> Tally:
    codes = block.values().code(band) % (len(labels) + 1)
    return tally_of(Coded([*labels, None], codes), block.weights, block.column(exposure))


def _moments(numbers: tuple[nodes.Number, ...], block: TrainingBlock) -> Moments:
    rows = block.values()
    return Moments.of(np.array([rows.number(node) for node in numbers]), block.weights)


def _by_group(node: nodes.Number, group: LevelInput, block: TrainingBlock) -> Moments:
    rows = block.values([group])
    return Moments.by_group(rows.number(node), rows.codes[group.column], len(group.levels), block.weights)


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """The rows that one design is learned from. Its answers are about observed values, never filled ones."""

    evidence: Evidence
    index: int
    folds: tuple[Fold, ...]
    held_out: Fold | None
    summary: Summary  # of the inputs

    @property
    def config(self) -> Config:
        return self.evidence.config

    @property
    def is_whole(self) -> bool:
        """What would be refused in the final design is only left out of a fold's."""
        return self.held_out is None

    def moments(self, column: str) -> Moments:
        return self.summary.moments.taken([self.summary.position[nodes.Value(column)]])

    def quantiles(self, node: nodes.Number, shares: Iterable[float]) -> list[float]:
        return self.evidence.quantiles((self, Stream(nodes.unfilled(node)), share) for share in shares)

    def means(self, numbers: tuple[nodes.Number, ...]) -> list[float]:
        """Of expressions of numeric inputs, where they are not missing."""
        moments = self.evidence.answer(partial(_moments, numbers), Moments.merge)[self.index]
        return [mean + 0.0 for mean in moments.origin.tolist()]

    def next_above(self, node: nodes.Number, value: float) -> float:
        """Infinity if there is none."""
        return self.evidence.answer(partial(_next_above, nodes.unfilled(node), value), min)[self.index]

    def tally(self, band: nodes.Band, labels: tuple[str, ...]) -> Tally:
        """A filled value counts in the band that it falls in."""
        return self.evidence.answer(partial(_band_tally, band, labels, self.config.columns.exposure), added)[
            self.index
        ]

    def by_group(self, node: nodes.Number, group: LevelInput) -> Moments:
        return self.evidence.answer(partial(_by_group, nodes.unfilled(node), group), Moments.merge)[
            self.index
        ]
