"""The columns that a likelihood's passes work on, which all of a basis's training sets share.

They are 1, each number less an origin, a 0/1 column for each number that has gaps, and then the levels.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from scalebook.config.sections import Columns
from scalebook.design.nodes import Code, Indicator, Number
from scalebook.learn.basis import Basis
from scalebook.learn.scaling import ScaledPlan
from scalebook.numerics.arrays import Floats
from scalebook.solve.likelihood import EncodedBlock
from scalebook.statistics.blocks import TrainingBlock
from scalebook.statistics.products import ColumnKey
from scalebook.statistics.questions import SummaryOf
from scalebook.statistics.summary import Summary


@dataclass(frozen=True)
class ColumnLayout:
    question: SummaryOf
    roles: Columns
    numbers: tuple[Number, ...]
    origins: Floats
    gappy: tuple[int, ...]

    @classmethod
    def of(cls, basis: Basis, whole: Summary) -> Self:
        numbers = dict.fromkeys(
            term.value for plan in basis.plans for term in plan.terms if term.level is None
        )
        moments = whole.moments_of([ColumnKey(number) for number in numbers])
        gappy = tuple(np.flatnonzero(moments.count < whole.rows).tolist())
        return cls(
            basis.question, basis.plans[0].training.config.columns, tuple(numbers), moments.origin, gappy
        )

    @property
    def dense_width(self) -> int:
        return 1 + len(self.numbers) + len(self.gappy)

    @cached_property
    def level_places(self) -> dict[Code, range]:
        """Where each factor's levels are among all levels. Its last place is for a missing value."""
        places, start = {}, 0
        for code, levels in self.question.groupings:
            places[code] = range(start, start + len(levels or ()) + 1)
            start = places[code].stop
        return places

    def encode(self, block: TrainingBlock) -> EncodedBlock:
        values, roles = block.values(self.question.categories), self.roles
        dense = np.ones((self.dense_width, len(block)))
        for row, number, origin in zip(dense[1:], self.numbers, self.origins, strict=False):
            np.subtract(values.number(number), origin, out=row)
        for row, index in zip(dense[1 + len(self.numbers) :], self.gappy, strict=True):
            row[:] = np.isnan(dense[1 + index])
            dense[1 + index, row == 1] = 0
        codes = np.empty((len(block), len(self.level_places)), np.int32)
        for column, grouping in zip(codes.T, self.question.groupings, strict=True):
            column[:] = self.level_places[grouping.code].start + grouping.coded(block, values).codes
        offset = np.zeros(len(block))
        if roles.exposure:
            offset = np.log(values.numbers[roles.exposure])
        elif roles.offset:
            offset = values.numbers[roles.offset].copy()
        target = values.numbers[str(roles.target)].copy()
        weight = np.ones(len(block)) if block.weights is None else block.weights
        return EncodedBlock(block.fold, dense.T.copy(), codes, target, weight, offset)

    def standardizer(self, scaled: ScaledPlan) -> Any:
        """The sparse matrix that turns these columns into 1 and a training set's standardized features."""
        positions = {number: index for index, number in enumerate(self.numbers)}
        gap_columns = {index: 1 + len(self.numbers) + place for place, index in enumerate(self.gappy)}
        entries = [(0, 0, 1.0)]
        features = zip(scaled.terms, scaled.moments.origin, scaled.deviation, strict=True)
        for feature, (term, mean, deviation) in enumerate(features, 1):
            gap_column: int | None
            if term.level is not None and isinstance(term.value, Indicator):
                places = self.level_places[term.value.of]
                column, gap_column = self.dense_width + places[term.value.code], self.dense_width + places[-1]
                shift = -mean
            else:
                index = positions[term.value]
                column, gap_column = 1 + index, gap_columns.get(index)
                shift = self.origins[index] - mean
            entries += [(column, feature, 1 / deviation), (0, feature, shift / deviation)]
            if gap_column is not None:
                # A missing value is filled with the mean, which is 0 once it is standardized.
                entries.append((gap_column, feature, -shift / deviation))
        rows, columns, weights = zip(*entries, strict=True)
        width = self.dense_width + sum(map(len, self.level_places.values()))
        return sparse.csr_array((weights, (rows, columns)), (width, len(scaled.terms) + 1))
