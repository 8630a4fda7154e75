"""What may be asked of the training rows.

A question is a frozen value, so equal questions share an answer, and any can be sent to a cluster. It is
answered for each block by itself, and those answers merge.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import polars as pl

from scalebook.design import nodes
from scalebook.design.evaluate import Values
from scalebook.design.levels import Coded, LevelInput
from scalebook.numerics.arrays import Floats, Mask
from scalebook.numerics.moments import Moments
from scalebook.statistics.aggregates import column_moments, group_moments
from scalebook.statistics.blocks import RUN_ROWS, TrainingBlock
from scalebook.statistics.folds import Fold, Mergeable
from scalebook.statistics.products import CrossProducts
from scalebook.statistics.summary import LevelCounts, Summary

Reply = TypeVar("Reply", bound=Mergeable)


@dataclass(frozen=True)
class Question(ABC, Generic[Reply]):
    # They give the codes of the categorical columns that the question's expressions use.
    categories: tuple[LevelInput, ...] = field(default=(), kw_only=True)

    @abstractmethod
    def answer(self, block: TrainingBlock, values: Values) -> Reply:
        """`values` are the block's inputs under the question's categories."""


@dataclass(frozen=True)
class RoundAnswers:
    """The answers to a round of questions, for some of the rows: a block, a task or all of them."""

    by_fold: dict[Fold, list[Any]] = field(default_factory=dict)

    @classmethod
    def of(cls, questions: Sequence[Question[Any]], block: TrainingBlock) -> "RoundAnswers":
        values: dict[tuple[LevelInput, ...], Values] = {}
        answers = []
        for question in questions:
            if question.categories not in values:
                values[question.categories] = block.values(question.categories)
            answers.append(question.answer(block, values[question.categories]))
        return cls({block.fold: answers})

    def merge(self, other: "RoundAnswers") -> "RoundAnswers":
        merged = self.by_fold | other.by_fold
        for fold in self.by_fold.keys() & other.by_fold.keys():
            pairs = zip(self.by_fold[fold], other.by_fold[fold], strict=True)
            merged[fold] = [mine.merge(theirs) for mine, theirs in pairs]
        return RoundAnswers(merged)

    def to(self, question: int) -> dict[Fold, Any]:
        """Each fold's answer to the question at this place in the round."""
        return {fold: answers[question] for fold, answers in self.by_fold.items()}


class Grouping(NamedTuple):
    """A code, and the names of its levels. Without names, a column's levels are taken as they were read."""

    code: nodes.Code
    levels: tuple[str, ...] | None = None

    def coded(self, block: TrainingBlock, values: Values) -> Coded:
        if self.levels is None:
            assert isinstance(self.code, nodes.Level)
            return block.levels[self.code.column]
        # The code of a missing value is -1, which so becomes the last.
        return Coded([*self.levels, None], values.code(self.code) % (len(self.levels) + 1))


@dataclass(frozen=True)
class MomentsOf(Question[Moments]):
    """An entry for each number, over the rows where it is not missing."""

    numbers: tuple[nodes.Number, ...]
    is_weighted: bool = True

    def answer(self, block: TrainingBlock, values: Values) -> Moments:
        matrix, gaps = _evaluated(self.numbers, block, values)
        return column_moments(matrix, block.weights if self.is_weighted else None, gaps)


@dataclass(frozen=True)
class MomentsByGroup(Question[Moments]):
    """An entry for each of the code's first `count` values."""

    number: nodes.Number
    code: nodes.Code
    count: int

    def answer(self, block: TrainingBlock, values: Values) -> Moments:
        return group_moments(values.number(self.number), values.code(self.code), self.count, block.weights)


@dataclass(frozen=True)
class LevelCountsOf(Question[LevelCounts]):
    grouping: Grouping
    exposure: str | None = None

    def answer(self, block: TrainingBlock, values: Values) -> LevelCounts:
        return LevelCounts.of(self.grouping.coded(block, values), block.weights, block.column(self.exposure))


@dataclass(frozen=True)
class SummaryOf(Question[Summary]):
    """The numbers' moments, the groupings' level counts and, for squared error, the products of them all."""

    numbers: tuple[nodes.Number, ...]
    groupings: tuple[Grouping, ...]
    with_products: bool
    exposure: str | None = None

    @cached_property
    def _positions(self) -> dict[object, int]:
        return {number: index for index, number in enumerate(self.numbers)}

    def answer(self, block: TrainingBlock, values: Values) -> Summary:
        # Features may be many times as wide as the inputs, so they are made for a run of rows at a time.
        is_wide = len(self.numbers) > max(len(block.columns), 8)
        if len(block) > RUN_ROWS and is_wide:
            summaries = (self.answer(run, run.values(self.categories)) for run in block.runs())
            return reduce(Summary.merge, summaries)
        matrix, gaps = _evaluated(self.numbers, block, values)
        weights, exposure = block.weights, block.column(self.exposure)
        moments = column_moments(matrix, weights, gaps)
        codes = {grouping.code: grouping.coded(block, values) for grouping in self.groupings}
        products = None
        if self.with_products:
            products = CrossProducts.of(self.numbers, matrix, moments.origin, gaps, codes, weights)
        return Summary(
            rows=len(block),
            weight=float(len(block) if weights is None else pl.Series(weights).sum()),
            positions=self._positions,
            moments=moments,
            level_counts={code: LevelCounts.of(coded, weights, exposure) for code, coded in codes.items()},
            products=products,
        )

    def covers(self, other: "SummaryOf") -> bool:
        return (
            set(self.numbers) >= set(other.numbers)
            and set(self.groupings) >= set(other.groupings)
            and set(self.categories) >= set(other.categories)
        )

    def is_answered_by(self, inputs: Summary) -> bool:
        """`inputs` has the levels as they were read, and so knows of none that are pooled or merged."""
        return (
            all(number in inputs.positions for number in self.numbers)
            and all(grouping.code in inputs.level_counts for grouping in self.groupings)
            and not any(category.aliases for category in self.categories)
            and (inputs.products is not None or not self.with_products)
        )


def _evaluated(numbers: Sequence[nodes.Number], block: TrainingBlock, values: Values) -> tuple[Floats, Mask]:
    """A row for each number, and which of them may have gaps."""
    if _are_leading_inputs(numbers, block):
        return block.numbers[: len(numbers)], block.gaps[: len(numbers)]
    matrix = np.array([values.number(number) for number in numbers])
    return matrix, np.isnan(matrix.sum(axis=1))


def _are_leading_inputs(numbers: Sequence[nodes.Number], block: TrainingBlock) -> bool:
    columns = tuple(number.column if isinstance(number, nodes.Value) else None for number in numbers)
    return columns == block.columns[: len(numbers)]
