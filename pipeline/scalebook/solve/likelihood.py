"""One pass over the rows for many models at once: their losses, gradients and, for some, Hessians.

With every model's coefficients as a column, a block costs two matrix products. Levels stay codes, in a sparse
matrix.
"""

import math
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from scalebook.design.families import Family, inverse_link
from scalebook.numerics.arrays import Floats
from scalebook.numerics.gram import Codes, Gram, grams, indicators

_CACHED_CELLS = 2**15
Result = TypeVar("Result")


@dataclass(frozen=True)
class EncodedBlock:
    """Rows of one fold. Their columns are the dense ones, and then a 0/1 column for each level."""

    fold: Hashable
    dense: Floats  # a row for each row of data
    codes: Codes
    sizes: tuple[int, ...]  # each factor's number of levels
    target: Floats
    weight: Floats
    offset: Floats

    def linear_predictor(self, coefficients: Floats) -> Floats:
        """With the offset."""
        width = self.dense.shape[1]
        return np.asarray(
            self.offset
            + self.dense @ coefficients[:width]
            + indicators(self.codes, sum(self.sizes)) @ coefficients[width:]
        )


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
    expected: bool  # For a single model: give Fisher's information in its place, and the residuals' sums.


class Residuals(NamedTuple):
    """What the dispersion is estimated from."""

    pearson: float = 0.0
    score_squares: float = 0.0  # of each row's weighted slope of the loss
    information: float = 0.0
    least_event: float = math.inf  # the smallest weighted target above 0

    def merge(self, other: "Residuals") -> "Residuals":
        return Residuals(
            self.pearson + other.pearson,
            self.score_squares + other.score_squares,
            self.information + other.information,
            min(self.least_event, other.least_event),
        )


@dataclass(frozen=True)
class LossSums:
    """The first entry is over each model's training rows, and the second over those that it holds out."""

    loss: Floats  # half of the deviance
    gradient: Floats
    hessians: dict[int, Gram]
    residuals: Residuals

    def merge(self, other: "LossSums") -> "LossSums":
        hessians = self.hessians | other.hessians
        for model in self.hessians.keys() & other.hessians.keys():
            hessians[model] = self.hessians[model].merge(other.hessians[model])
        residuals = self.residuals.merge(other.residuals)
        return LossSums(self.loss + other.loss, self.gradient + other.gradient, hessians, residuals)


def loss_sums(rows: EncodedRows, request: LossRequest) -> LossSums:
    with np.errstate(all="ignore"):  # A step that overflows has a loss that is not finite, and is shortened.
        return reduce(LossSums.merge, rows.map(partial(_block_sums, request)))


def _block_sums(request: LossRequest, block: EncodedBlock) -> LossSums:
    learns = np.array([block.fold in folds for folds in request.learned_from])
    sides = np.array([learns, [block.fold == fold for fold in request.held_out]])
    wanted = [model for model in request.hessians if learns[model]]
    traced = [0] if request.expected else wanted
    levels = indicators(block.codes, sum(block.sizes)) if block.sizes else None
    hessians, residuals, family = {}, Residuals(), request.family
    with np.errstate(all="ignore"):
        loss, gradient, linear = _loss_and_gradient(family, request.coefficients, block, levels, traced)
        if request.expected:
            scores, information = scores_and_information(family, block, linear[0])
            curvatures, residuals = information[None], _residuals(block, scores, information)
        elif wanted:
            curvatures = block.weight * family.curvature(block.target, linear)
        if wanted:
            hessians = dict(
                zip(wanted, grams(block.dense, block.codes, block.sizes, curvatures), strict=True)
            )
    return LossSums(np.where(sides, loss, 0), np.where(sides[:, None], gradient, 0), hessians, residuals)


def scores_and_information(family: Family, block: EncodedBlock, eta: Floats) -> tuple[Floats, Floats]:
    """For each row, weighted: how steeply its loss falls as eta rises, and Fisher's information."""
    _, slope = family.loss_and_slope(block.target, eta)
    return -block.weight * slope, block.weight * family.curvature(inverse_link(eta, family.link), eta)


def _residuals(block: EncodedBlock, scores: Floats, information: Floats) -> Residuals:
    squares, events = scores**2, block.weight * block.target
    return Residuals(
        pearson=float((squares / np.maximum(information, 1e-300)).sum()),
        score_squares=float(squares.sum()),
        information=float(information.sum()),
        least_event=float(events[events > 0].min(initial=math.inf)),
    )


def _loss_and_gradient(
    family: Family, coefficients: Floats, block: EncodedBlock, levels: Any, wanted: list[int]
) -> tuple[Floats, Floats, Floats]:
    """Also gives a row of linear predictors for each of the `wanted` models."""
    models, width = coefficients.shape[1], block.dense.shape[1]
    loss = np.full(models, -(block.weight @ family.least_loss(block.target)))
    gradient = np.zeros(coefficients.shape)
    linear = np.empty((len(wanted), len(block.target)))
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
        linear[:, rows] = eta[:, wanted].T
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
