"""Search the residuals of a model for the pairs of columns that explain the most of them.

Pairs are ranked by coarse tables of the residuals, as in Lou, Caruana, Gehrke and Hooker (2013). Here the
measure is the smoothed table's marginal likelihood. The best pair is taken out before the next is chosen.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from scalebook import limits
from scalebook.design.design import Factor
from scalebook.design.families import Family
from scalebook.learn.layout import ColumnLayout
from scalebook.learn.likelihoods import Likelihood
from scalebook.learn.steps.pairs import Pair
from scalebook.numerics.arrays import Floats
from scalebook.numerics.gram import table_sums
from scalebook.solve.auto import Tuned
from scalebook.solve.likelihood import EncodedBlock, scores_and_information
from scalebook.statistics.blocks import Blocks, TrainingBlock

_FALSE_PAIRS = 0.01  # the chance that noise gives any pair
_RUNNERS_UP = 12  # Beside as many as are still wanted, these stay in the search.
_MOST_STEPS = 6  # in taking one pair out of the residuals
_FREE = 1e-2  # a precision that only keeps an empty row or column of a table at 0
_Places = tuple[int, int]  # of two axes


class _Table(NamedTuple):
    """Sums over each cell's rows."""

    scores: Floats
    information: Floats
    score_squares: Floats


@dataclass(frozen=True)
class _Evidence:
    gain: float  # in the log of the marginal likelihood
    variance: float  # of the patterns' coefficients


def search_pairs(
    most: int, likelihood: Likelihood, tuned: Tuned, family: Family, blocks: Blocks[TrainingBlock]
) -> dict[Pair, float]:
    """The pairs that the rows support, best first, each with a first guess at its penalty."""
    axes = _strongest_axes(likelihood, tuned) if most else []
    candidates = _candidates(axes, likelihood)
    if not candidates:
        return {}
    # Under no interaction, twice the gain is 0 half of the time and else chi-squared (Self and Liang, 1987).
    least_gain = NormalDist().inv_cdf(_FALSE_PAIRS / len(candidates)) ** 2 / 2
    room = limits.MODEL_FEATURES - len(likelihood.scaled.plan.terms)
    coefficients = likelihood.problem.columns.encoded(tuned.iterate.trial)
    strengths: dict[Pair, float] = {}
    with blocks.derived(partial(_on_axes, likelihood.layout, coefficients, axes)) as rows:
        residuals = _Residuals(rows, _sizes(axes), family, tuned.dispersion)
        while len(strengths) < most:
            candidates = {places: pair for places, pair in candidates.items() if len(pair.patterns) <= room}
            tables = residuals.tables(list(candidates))
            evidence = {
                places: _evidence(pair, tables[places], tuned.dispersion)
                for places, pair in candidates.items()
            }
            ranking = sorted(evidence, key=lambda places: -evidence[places].gain)
            if not ranking or evidence[ranking[0]].gain <= least_gain:
                break
            best = ranking[0]
            pair, variance = candidates[best], evidence[best].variance
            if residuals.take_out_poor_margins(best, pair, tables[best]):
                continue
            strengths[pair] = tuned.dispersion / (likelihood.problem.weight * variance)
            room -= len(pair.patterns)
            candidates = {places: candidates[places] for places in ranking[1 : 1 + most + _RUNNERS_UP]}
            if len(strengths) < most:
                residuals.take_out(best, pair, variance, tables[best])
    return strengths


def _strongest_axes(likelihood: Likelihood, tuned: Tuned) -> list[Factor]:
    """Pairs grow as the square of the columns, so only the columns with the most freedom may enter."""
    axes, parameters = likelihood.scaled.plan.axes, likelihood.parameters
    freedoms = dict.fromkeys((axis.name for axis in axes), 0.0)
    for group, places in zip(parameters.groups, parameters.places, strict=True):
        if group.effect in freedoms:
            freedoms[group.effect] += float(tuned.posterior.freedoms[places].sum())
    strongest = sorted(freedoms, key=lambda name: -freedoms[name])[: limits.COLUMNS_IN_PAIRS]
    return [axis for axis in axes if axis.name in strongest]


def _candidates(axes: Sequence[Factor], likelihood: Likelihood) -> dict[_Places, Pair]:
    columns = likelihood.scaled.plan.training.config.columns
    listed = set(map(frozenset, columns.interactions))
    pairs = {
        (left, right): Pair(axes[left], axes[right]) for left, right in combinations(range(len(axes)), 2)
    }
    return {
        places: pair
        for places, pair in pairs.items()
        if pair.shape[0] * pair.shape[1] <= limits.PAIR_CELLS
        and {pair.left.name, pair.right.name} not in listed
        and pair.name not in (*columns.numeric, *columns.categorical)
    }


def _sizes(axes: Sequence[Factor]) -> tuple[int, ...]:
    """The last place on each axis is for a missing value."""
    return tuple(len(axis.levels) + 1 for axis in axes)


def _on_axes(
    layout: ColumnLayout, coefficients: Floats, axes: Sequence[Factor], block: TrainingBlock
) -> EncodedBlock:
    """The block with the model's linear predictor as its offset, and the axes as its factors."""
    encoded, values = layout.encode(block), block.values(layout.question.categories)
    sizes = _sizes(axes)
    starts = np.cumsum([0, *sizes])
    by_axis = [
        start + values.code(axis.code) % size for axis, size, start in zip(axes, sizes, starts, strict=False)
    ]
    codes = np.column_stack(by_axis).astype(np.int32)
    offset = encoded.linear_predictor(coefficients)
    return replace(encoded, dense=np.empty((len(block), 0)), codes=codes, sizes=sizes, offset=offset)


class _Residuals:
    """Those of the model, and of the pairs that have been taken out."""

    def __init__(
        self, rows: Blocks[EncodedBlock], sizes: Sequence[int], family: Family, dispersion: float
    ) -> None:
        self._rows, self._sizes, self._family, self._dispersion = rows, sizes, family, dispersion
        self._taken_out: dict[_Places, Floats] = {}

    def tables(self, wanted: Sequence[_Places]) -> dict[_Places, _Table]:
        sums = sum(self._rows.map(partial(_block_sums, self._family, dict(self._taken_out), wanted)))
        tables, start = {}, 0
        for left, right in wanted:
            shape = self._sizes[left], self._sizes[right]
            cells = np.asarray(sums)[start : start + shape[0] * shape[1]].reshape(*shape, -1)
            tables[left, right] = _Table(*cells[:-1, :-1].reshape(-1, len(_Table._fields)).T)
            start += shape[0] * shape[1]
        return tables

    def take_out_poor_margins(self, places: _Places, pair: Pair, table: _Table) -> bool:
        """Were there any? Two columns whose own effects are far off look like a pair, through the link."""
        if places in self._taken_out:
            return False
        margins, precisions = _margins(pair), np.full(sum(pair.shape), _FREE)
        step, gradient = self._newton(margins, precisions, np.zeros(len(precisions)), table)
        are_poor = bool(step @ gradient > 3 * len(precisions))  # Chance gives about 1 for each.
        if are_poor:
            self._fit(places, pair, margins, precisions, table)
        return are_poor

    def take_out(self, places: _Places, pair: Pair, variance: float, table: _Table) -> None:
        columns = np.hstack([_margins(pair), pair.patterns])
        precisions = np.append(np.full(sum(pair.shape), _FREE), np.full(pair.patterns.shape[1], 1 / variance))
        self._fit(places, pair, columns, precisions, table)

    def _fit(self, places: _Places, pair: Pair, columns: Floats, precisions: Floats, table: _Table) -> None:
        """By Fisher's scoring. `columns` has a row for each cell."""
        theta, earlier = np.zeros(len(precisions)), self._taken_out.get(places, 0.0)
        for _ in range(_MOST_STEPS):
            step, gradient = self._newton(columns, precisions, theta, table)
            # A full step overshoots where a cell is many times off.
            length = 1.0 if self._family.link == "identity" else 1 / max(np.abs(columns @ step).max() / 2, 1)
            theta += length * step
            self._taken_out[places] = earlier + np.pad((columns @ theta).reshape(pair.shape), (0, 1))
            if self._family.link == "identity" or step @ gradient < 20:
                return
            table = self.tables([places])[places]

    def _newton(
        self, columns: Floats, precisions: Floats, theta: Floats, table: _Table
    ) -> tuple[Floats, Floats]:
        """The step, and the gradient."""
        hessian = columns.T @ (columns * table.information[:, None]) / self._dispersion + np.diag(precisions)
        gradient = table.scores @ columns / self._dispersion - precisions * theta
        return np.linalg.solve(hessian, gradient), gradient


def _block_sums(
    family: Family, taken_out: Mapping[_Places, Floats], wanted: Sequence[_Places], block: EncodedBlock
) -> Floats:
    starts, eta = np.cumsum([0, *block.sizes]), block.offset.copy()
    for (left, right), effects in taken_out.items():
        eta += effects[block.codes[:, left] - starts[left], block.codes[:, right] - starts[right]]
    scores, information = scores_and_information(family, block, eta)
    return table_sums(block.codes, block.sizes, wanted, np.column_stack([scores, information, scores**2]))


def _margins(pair: Pair) -> Floats:
    rows, columns = pair.shape
    return np.hstack([np.repeat(np.eye(rows), columns, axis=0), np.tile(np.eye(columns), (rows, 1))])


def _evidence(pair: Pair, table: _Table, dispersion: float) -> _Evidence:
    # One large claim must not pass for a cell's effect. So a cell's own rows have a say in its variance.
    variances = np.maximum(dispersion * table.information, table.score_squares / 2)
    trust = np.divide(table.information, variances, out=np.zeros(len(variances)), where=variances > 0)
    root = np.sqrt(table.information * trust)[:, None]
    # Each column's own effect is no evidence for a pair, so the margins are free.
    margins, patterns = root * _margins(pair), root * pair.patterns
    of_margins = margins.T @ margins
    of_margins += np.diag(1e-9 * of_margins.diagonal() + 1e-300)
    by_margins = np.linalg.solve(of_margins, margins.T @ patterns)
    apart = pair.patterns - _margins(pair) @ by_margins
    sizes, directions = np.linalg.eigh((root * apart).T @ (root * apart))
    if not sizes[-1] > 1e-9 * np.square(patterns).sum():
        return _Evidence(0.0, 0.0)  # One column determines the other.
    sizes, slopes = np.maximum(sizes, 0), (table.scores * trust) @ apart @ directions
    grid = np.geomspace(0.1, 1e7, 49)[:, None] / sizes[-1]
    gains = (slopes**2 * grid / (1 + grid * sizes) - np.log1p(grid * sizes)).sum(axis=1) / 2
    return _Evidence(float(gains.max()), float(grid[gains.argmax(), 0]))
