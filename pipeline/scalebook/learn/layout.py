"""The columns that a likelihood's passes work on, which all of a basis's training sets share.

They are 1, each number less an origin, a 0/1 column for each number that has gaps, and then the levels.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from scalebook.config import Config
from scalebook.design.nodes import Code, Indicator, Number, Value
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
    config: Config
    numbers: tuple[Number, ...]
    origins: Floats
    gappy: tuple[int, ...]
    # Under squared error the target is standardized, so that the solver's tolerances need no unit.
    target_center: float
    target_scale: float

    @classmethod
    def of(cls, basis: Basis, whole: Summary) -> Self:
        numbers = dict.fromkeys(
            term.value for plan in basis.plans for term in plan.terms if term.level is None
        )
        moments = whole.moments_of([ColumnKey(number) for number in numbers])
        gappy = tuple(np.flatnonzero(moments.count < whole.rows).tolist())
        training, center, scale = basis.plans[0].training, 0.0, 1.0
        config = training.config
        if config.model and config.model.family == "gaussian":
            target = training.all_inputs.moments_of([ColumnKey(Value(str(config.columns.target)))])
            center, scale = (
                float(target.origin[0]),
                float(target.deviation(0)[0]) if target.varies[0] else 1.0,
            )
        return cls(basis.question, config, tuple(numbers), moments.origin, gappy, center, scale)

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
        values, roles = block.values(self.question.categories), self.config.columns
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
            offset = values.numbers[roles.offset] / self.target_scale
        target = (values.numbers[str(roles.target)] - self.target_center) / self.target_scale
        weight = np.ones(len(block)) if block.weights is None else block.weights
        if self.config.weighs_by_exposure:
            # The exposure times the deviance of the rate is the amount's own deviance with this weight.
            power = self.config.model.power if self.config.model else None
            weight = weight * values.numbers[str(roles.exposure)] ** ((power or 2) - 1)
        sizes = tuple(map(len, self.level_places.values()))
        return EncodedBlock(block.fold, dense.T.copy(), codes, sizes, target, weight, offset)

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
