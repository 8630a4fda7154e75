"""One pass over the rows for many models at once: their losses, gradients and, for some, Hessians.

With every model's coefficients as a column, a block costs two matrix products. Levels stay codes, in a sparse
matrix.
"""

from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from scalebook.design.families import Family, inverse_link
from scalebook.numerics.arrays import Floats

_CACHED_CELLS = 2**15
Result = TypeVar("Result")


@dataclass(frozen=True)
class EncodedBlock:
    """Rows of one fold. Their columns are the dense ones, and then a 0/1 column for each level."""

    fold: Hashable
    dense: Floats  # a row for each row of data
    codes: NDArray[np.int32]  # for each factor, the position of the row's level among all levels
    target: Floats
    weight: Floats
    offset: Floats


class EncodedRows(Protocol):
    def map(self, function: Callable[[EncodedBlock], Result]) -> Iterator[Result]:
        """One pass, in a fixed order."""


@dataclass(frozen=True)
class LossRequest:
    family: Family
    coefficients: Floats  # on the blocks' columns, with a column for each model
    learned_from: Sequence[Collection[Hashable]]  # each model's folds
    held_out: Sequence[Hashable]
    hessians: Sequence[int]  # the models that want one
    expected: bool  # Give Fisher's information in its place, and Pearson's statistic.


@dataclass(frozen=True)
class LossSums:
    """The first entry is over each model's training rows, and the second over those that it holds out."""

    loss: Floats  # half of the deviance
    gradient: Floats
    hessian_parts: dict[int, list[Any]]  # dense by dense, then any levels by dense and levels by levels
    pearson: float

    def merge(self, other: "LossSums") -> "LossSums":
        parts = self.hessian_parts | other.hessian_parts
        for model in self.hessian_parts.keys() & other.hessian_parts.keys():
            pairs = zip(self.hessian_parts[model], other.hessian_parts[model], strict=True)
            parts[model] = [mine + theirs for mine, theirs in pairs]
        return LossSums(
            self.loss + other.loss, self.gradient + other.gradient, parts, self.pearson + other.pearson
        )

    def hessian(self, model: int) -> Floats:
        dense, *with_levels = self.hessian_parts[model]
        if not with_levels:
            return np.asarray(dense)
        mixed, levels = with_levels
        return np.block([[dense, mixed.T], [mixed, levels.toarray()]])


def loss_sums(rows: EncodedRows, request: LossRequest) -> LossSums:
    with np.errstate(all="ignore"):  # A step that overflows has a loss that is not finite, and is shortened.
        return reduce(LossSums.merge, rows.map(partial(_block_sums, request)))


def _block_sums(request: LossRequest, block: EncodedBlock) -> LossSums:
    learns = np.array([block.fold in folds for folds in request.learned_from])
    sides = np.array([learns, [block.fold == fold for fold in request.held_out]])
    wanted = [model for model in request.hessians if learns[model]]
    levels = _indicators(block, len(request.coefficients)) if block.codes.size else None
    hessian_parts, pearson, family = {}, 0.0, request.family
    with np.errstate(all="ignore"):
        loss, gradient, linear = _loss_and_gradient(family, request.coefficients, block, levels, wanted)
        for model, eta in zip(wanted, linear.T, strict=True):
            if request.expected:
                curvature = family.curvature(inverse_link(eta, family.link), eta)
                slope = family.loss_and_slope(block.target, eta)[1]
                pearson += float(block.weight @ (slope**2 / curvature))
            else:
                curvature = family.curvature(block.target, eta)
            hessian_parts[model] = _hessian_parts(block, levels, block.weight * curvature)
    return LossSums(np.where(sides, loss, 0), np.where(sides[:, None], gradient, 0), hessian_parts, pearson)


def _indicators(block: EncodedBlock, columns: int) -> Any:
    rows, factors = block.codes.shape
    row_starts = np.arange(rows + 1, dtype=np.int32) * factors
    shape = rows, columns - block.dense.shape[1]
    return sparse.csr_array((np.ones(block.codes.size), block.codes.ravel(), row_starts), shape)


def _loss_and_gradient(
    family: Family, coefficients: Floats, block: EncodedBlock, levels: Any, wanted: list[int]
) -> tuple[Floats, Floats, Floats]:
    """Also gives the linear predictors of the `wanted` models."""
    models, width = coefficients.shape[1], block.dense.shape[1]
    loss = np.full(models, -(block.weight @ family.least_loss(block.target)))
    gradient = np.zeros(coefficients.shape)
    linear = np.empty((len(block.target), len(wanted)))
    has_weights = bool((block.weight != 1).any())
    # Sparse products are quick only on whole blocks, and the arithmetic between them only within the cache.
    # This array first holds the levels' part of each linear predictor, and then each slope.
    by_row = None if levels is None else levels @ coefficients[width:]
    step = max(_CACHED_CELLS // models, 256)
    for start in range(0, len(block.target), step):
        rows = slice(start, start + step)
        eta = block.dense[rows] @ coefficients[:width]
        eta += block.offset[rows, None]
        if by_row is not None:
            eta += by_row[rows]
        linear[rows] = eta[:, wanted]
        losses, slope = family.loss_and_slope(block.target[rows, None], eta)
        if has_weights:
            slope *= block.weight[rows, None]
        loss += block.weight[rows] @ losses
        gradient[:width] += block.dense[rows].T @ slope
        if by_row is not None:
            by_row[rows] = slope
    if levels is not None:
        gradient[width:] = levels.T @ by_row
    return loss, gradient, linear


def _hessian_parts(block: EncodedBlock, levels: Any, curvature: Floats) -> list[Any]:
    root = np.sqrt(curvature)
    dense = block.dense * root[:, None]
    if levels is None:
        return [dense.T @ dense]
    entries = np.repeat(root, block.codes.shape[1])
    weighted = sparse.csr_array((entries, levels.indices, levels.indptr), levels.shape)
    return [dense.T @ dense, weighted.T @ dense, weighted.T @ weighted]
