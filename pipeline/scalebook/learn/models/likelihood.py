"""One pass over the rows for many models at once: their losses, gradients and, for some, Hessians.

With every model's coefficients as a column, a block costs two matrix products. Levels stay codes, in a sparse
matrix.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from scalebook.design.design import Factor
from scalebook.design.families import Family, inverse_link
from scalebook.design.levels import LevelInput
from scalebook.design.nodes import Number
from scalebook.learn.basis import Basis
from scalebook.learn.scaling import ScaledPlan
from scalebook.numerics.arrays import Floats, Mask
from scalebook.statistics.blocks import Blocks, Fold, TrainingBlock
from scalebook.statistics.products import ColumnKey
from scalebook.statistics.summary import Summary

_CACHED_CELLS = 2**15


@dataclass(frozen=True)
class EncodedBlock:
    fold: Fold
    dense: Floats  # a row for each row of data
    codes: NDArray[np.int32]  # for each factor, the position of the row's level among all levels
    target: Floats
    weight: Floats
    offset: Floats


@dataclass(frozen=True)
class ColumnLayout:
    """The columns that all of a basis's training sets share: 1, each number less an origin, where some are
    missing, and each level."""

    categories: tuple[LevelInput, ...]
    numbers: tuple[Number, ...]
    origins: Floats
    gappy: tuple[int, ...]
    factors: tuple[Factor, ...]
    target: str
    exposure: str | None
    offset: str | None

    @classmethod
    def of(cls, basis: Basis, summary: Summary, rows: int) -> Self:
        """`summary` must cover all `rows` of the training rows."""
        used = dict.fromkeys(
            term.value for plan in basis.plans for term in plan.terms if term.key.level is None
        )
        moments = summary.moments_of([ColumnKey(node) for node in used])
        columns = basis.plans[0].training.config.columns
        gappy = tuple(np.flatnonzero(moments.count < rows).tolist())
        roles = str(columns.target), columns.exposure, columns.offset
        return cls(basis.categories, tuple(used), moments.origin, gappy, basis.factors, *roles)

    @property
    def dense_width(self) -> int:
        return 1 + len(self.numbers) + len(self.gappy)

    @property
    def starts(self) -> list[int]:
        """Of each factor among the levels, and then their count. Each has a last place for missing."""
        return [0, *np.cumsum([len(factor.levels) + 1 for factor in self.factors], dtype=np.int64).tolist()]

    def encode(self, block: TrainingBlock) -> EncodedBlock:
        values = block.values(self.categories)
        columns = np.ones((self.dense_width, len(block)))
        for row, node, origin in zip(columns[1:], self.numbers, self.origins, strict=False):
            np.subtract(values.number(node), origin, out=row)
        for row, index in zip(columns[1 + len(self.numbers) :], self.gappy, strict=True):
            row[:] = np.isnan(columns[1 + index])
            columns[1 + index, row == 1] = 0
        codes = [
            start + values.code(one.code) % (len(one.levels) + 1)
            for start, one in zip(self.starts, self.factors, strict=False)
        ]
        offset = (
            np.log(values.numbers[self.exposure])
            if self.exposure
            else values.numbers.get(self.offset or "", np.zeros(len(block)))
        )
        weight = np.ones(len(block)) if block.weights is None else block.weights
        levels = np.array(codes, np.int32).reshape(len(codes), len(block)).T.copy()
        return EncodedBlock(
            block.fold, columns.T.copy(), levels, values.numbers[self.target].copy(), weight, offset.copy()
        )

    def standardizer(self, scaled: ScaledPlan) -> Any:
        """The sparse matrix that turns these columns into 1 and a training set's standardized features."""
        number = {node: index for index, node in enumerate(self.numbers)}
        missing = {index: 1 + len(self.numbers) + place for place, index in enumerate(self.gappy)}
        start = {
            one.code: (self.dense_width + at, len(one.levels))
            for at, one in zip(self.starts, self.factors, strict=False)
        }
        entries = [(0, 0, 1.0)]
        for column, (term, mean, deviation) in enumerate(
            zip(scaled.terms, scaled.moments.origin, scaled.deviation, strict=True), 1
        ):
            if term.key.level is None:
                index = number[term.value]
                own = 1 + index
                shift = self.origins[index] - mean
                absent = missing.get(index)
            else:
                first, count = start[term.value.of]  # type: ignore[union-attr, index]
                own, shift, absent = first + term.value.code, -mean, first + count  # type: ignore[union-attr]
            # A missing value is filled with the mean, which is 0 once it is standardized.
            entries += [(own, column, 1 / deviation), (0, column, shift / deviation)]
            entries += [] if absent is None else [(absent, column, -shift / deviation)]
        rows, columns, values = zip(*entries, strict=True)
        return sparse.csr_array(
            (values, (rows, columns)), (self.dense_width + self.starts[-1], len(scaled.terms) + 1)
        )


@dataclass(frozen=True)
class LossRequest:
    family: Family
    coefficients: Floats  # on the layout's columns, with a column for each model
    trains: Mapping[Fold, Mask]  # the models that learn from each fold
    holds_out: Mapping[Fold, Mask]
    hessians: Sequence[int] = ()  # the models that want one
    expected: bool = False  # Give Fisher's information in its place, and Pearson's statistic.


@dataclass
class LossSums:
    """The first entry is over each model's training rows, and the second over those that it holds out."""

    loss: Floats  # half of the deviance
    gradient: Floats
    hessians: dict[int, Floats]
    pearson: float = 0.0


def evaluate(rows: Blocks[EncodedBlock], request: LossRequest) -> LossSums:
    width, count = request.coefficients.shape
    sums = LossSums(np.zeros((2, count)), np.zeros((2, width, count)), {})
    pieces = dict[int, list[Any]]()
    with np.errstate(all="ignore"):  # A step that overflows has a loss that is not finite, and is shortened.
        for fold, loss, gradient, hessians, pearson in rows.map(partial(_of_block, request)):
            for side, models in enumerate((request.trains[fold], request.holds_out[fold])):
                sums.loss[side, models] += loss[models]
                sums.gradient[side][:, models] += gradient[:, models]
            for model, new in hessians.items():
                pieces[model] = (
                    [old + more for old, more in zip(pieces[model], new, strict=True)]
                    if model in pieces
                    else new
                )
            sums.pearson += pearson
    for model, (dense, *sparse_parts) in pieces.items():
        sums.hessians[model] = dense
        if sparse_parts:
            mixed, levels = sparse_parts
            sums.hessians[model] = np.block([[dense, mixed.T], [mixed, levels.toarray()]])
    return sums


def _indicators(codes: NDArray[np.int32], levels: int) -> Any:
    rows, factors = codes.shape
    return sparse.csr_array(
        (np.ones(codes.size), codes.ravel(), np.arange(rows + 1, dtype=np.int32) * factors), (rows, levels)
    )


def _of_block(
    request: LossRequest, block: EncodedBlock
) -> tuple[Fold, Floats, Floats, dict[int, list[Any]], float]:
    family, coefficients, width = request.family, request.coefficients, block.dense.shape[1]
    wanted = [model for model in request.hessians if request.trains[block.fold][model]]
    loss = np.full(coefficients.shape[1], -(block.weight @ family.least_loss(block.target)))
    gradient = np.zeros(coefficients.shape)
    levels = _indicators(block.codes, len(coefficients) - width) if block.codes.size else None
    # Sparse products are quick only on whole blocks, and the arithmetic between them only within the cache.
    slopes = levels @ coefficients[width:] if levels is not None else None
    linear = np.empty((len(block.target), len(wanted)))
    has_weights = bool((block.weight != 1).any())
    step = max(_CACHED_CELLS // coefficients.shape[1], 256)
    with np.errstate(all="ignore"):
        for rows in (slice(start, start + step) for start in range(0, len(block.target), step)):
            eta = block.dense[rows] @ coefficients[:width]
            eta += block.offset[rows, None]
            if slopes is not None:
                eta += slopes[rows]
            linear[rows] = eta[:, wanted]
            losses, slope = family.loss_and_slope(block.target[rows, None], eta)
            if has_weights:
                slope *= block.weight[rows, None]
            loss += block.weight[rows] @ losses
            gradient[:width] += block.dense[rows].T @ slope
            if slopes is not None:
                slopes[rows] = slope
        if levels is not None:
            gradient[width:] = levels.T @ slopes
        hessians, pearson = {}, 0.0
        for model, eta in zip(wanted, linear.T, strict=True):
            curvature = family.curvature(
                inverse_link(eta, family.link) if request.expected else block.target, eta
            )
            if request.expected:
                pearson += float(
                    block.weight @ (family.loss_and_slope(block.target, eta)[1] ** 2 / curvature)
                )
            hessians[model] = _hessian(block, levels, block.weight * curvature)
    return block.fold, loss, gradient, hessians, pearson


def _hessian(block: EncodedBlock, levels: Any, curvature: Floats) -> list[Any]:
    root = np.sqrt(curvature)
    dense = block.dense * root[:, None]
    if levels is None:
        return [dense.T @ dense]
    weighted = sparse.csr_array(
        (np.repeat(root, block.codes.shape[1]), levels.indices, levels.indptr), levels.shape
    )
    return [dense.T @ dense, weighted.T @ dense, weighted.T @ weighted]
