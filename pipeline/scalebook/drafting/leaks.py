"""Find the columns that give the target away: those that make a fit nearly perfect, alone or together."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from scalebook.drafting.column import Column
from scalebook.drafting.regression import correlation, group_means, residuals
from scalebook.numerics.arrays import Floats, Mask
from scalebook.phrases import listed

_FEWEST_ROWS = 8  # With fewer on either side, two columns can agree by chance.
_COMPARED_ROWS, _MOST_TERMS = 2_000, 30
# Shares of the target's variance that may be left unexplained. An honest model with several features can be
# very good, so it must be all but exact, unless it is a plain sum or product.
_BY_ONE_COLUMN, _BY_PLAIN_FORMULA, BY_ANY_FORMULA = 5e-3, 3e-4, 1e-6


class Formula(NamedTuple):
    """The target as a sum of columns or, in logarithms, as a product."""

    slopes: dict[str, float]
    is_product: bool

    @property
    def is_plain(self) -> bool:
        return all(abs(abs(slope) - 1) < 0.05 for slope in self.slopes.values())

    @property
    def is_mean(self) -> bool:
        return all(abs(slope * len(self.slopes) - 1) < 0.1 for slope in self.slopes.values())

    @property
    def tolerance(self) -> float:
        """The share of the variance that it may leave, and still give the target away."""
        if self.subtracted:
            return _BY_ONE_COLUMN
        return _BY_PLAIN_FORMULA if self.is_plain or self.is_mean else BY_ANY_FORMULA

    @property
    def subtracted(self) -> list[str]:
        """What is taken from one total to give the target, or what divides it."""
        negative = [name for name, slope in self.slopes.items() if slope < 0]
        return negative if self.is_plain and len(negative) == len(self.slopes) - 1 else []

    @property
    def leaks(self) -> list[str]:
        """Only the total of a difference holds the target. Every part of a sum does."""
        return [name for name in self.slopes if name not in self.subtracted]

    def __str__(self) -> str:
        names = sorted(self.slopes, key=lambda name: self.slopes[name] < 0)
        if not self.is_plain or self.slopes[names[0]] < 0:
            return f"{'the mean' if self.is_mean else 'a formula'} of {listed(names)}"
        signs = (" * ", " / ") if self.is_product else (" + ", " - ")
        terms = [signs[self.slopes[name] < 0] + name for name in names[1:4]]
        return names[0] + "".join(terms) + (" and so on" if len(names) > 4 else "")


def leak_alone(column: Column, target: Column) -> str:
    """How the column gives the target away by itself, or nothing. Every row has a target."""
    if column.distinct + (not column.is_present.all()) < 2 or len(target.cells) < 2 * _FEWEST_ROWS:
        return ""
    is_binary = target.distinct == 2
    has_event = target.codes == 1 if is_binary else target.values != 0
    if min(has_event.sum(), (~has_event).sum()) >= _FEWEST_ROWS:
        question = "what the target is" if is_binary else "where the target is 0"
        if _separates(column, has_event):
            return f"its value tells {question}"
        is_filled = column.is_present & (column.values != 0) if column.is_number else column.is_present
        if _implies(is_filled, has_event) or (is_binary and _implies(is_filled, ~has_event)):
            return f"{'being 0 or' if column.is_number else 'being'} missing, or not, it tells {question}"
    if is_binary:
        return ""
    if _is_bands_of(column, target):
        return "its values are bands of the target"
    explained = _explained(column, target)
    return f"alone it explains {explained:.1%} of the target" if explained > 1 - _BY_ONE_COLUMN else ""


def _separates(column: Column, has_event: Mask) -> bool:
    """Do its levels, or one cut through its numbers, put nearly every row on the right side?"""
    codes = column.codes + 1
    events, others = (
        np.bincount(codes[rows], minlength=column.distinct + 1) for rows in (has_event, ~has_event)
    )
    if column.is_number:
        # Missing values may go with either side.
        wrong = np.cumsum(events[1:] - others[1:]) + others[1:].sum()
        errors = min(events[0], others[0]) + min(
            wrong.min(), events[1:].sum() + others[1:].sum() - wrong.max()
        )
    else:
        # A level's first row is no evidence, since it could have fallen either way.
        errors = np.minimum(events, others).sum() + max(np.count_nonzero(events) - events.sum() / 4, 0)
    return bool(errors <= 0.04 * min(events.sum(), others.sum()))


def _implies(is_filled: Mask, has_event: Mask) -> bool:
    """Is it filled in for most events and never otherwise, as a claim's amount is?"""
    with_event, without = (is_filled & has_event).sum(), (is_filled & ~has_event).sum()
    by_chance = is_filled.sum() * (~has_event).mean()
    is_rare = has_event.mean() < 0.6
    return bool(
        is_rare and with_event > 0.5 * has_event.sum() and by_chance > 20 and without <= 0.005 * by_chance
    )


def _is_bands_of(column: Column, target: Column) -> bool:
    """Does each value hold one stretch of the target, with no gap before the next?"""
    if not 1 < column.distinct <= len(target.cells) / _FEWEST_ROWS or column.is_present.mean() < 0.9:
        return False
    outcome, codes = target.values[column.is_present], column.codes[column.is_present]
    order = np.argsort(outcome, kind="stable")
    changes = np.flatnonzero(np.diff(codes[order]))
    is_tight = np.diff(outcome[order])[changes] <= max(0.2 * outcome.std(), target.is_whole)
    has_rows = np.sort(column.counts)[:-1].sum() >= _FEWEST_ROWS
    return bool(len(changes) < column.distinct and is_tight.all() and has_rows)


def _explained(column: Column, target: Column) -> float:
    """The share of the target that a line, a steady curve or the column's levels explain."""
    outcome = target.values[column.is_present]
    if len(outcome) < max(2 * _FEWEST_ROWS, len(target.cells) / 4) or np.ptp(outcome) == 0:
        return 0.0
    ranks = target.ranks[column.is_present]
    if column.is_number:
        in_order = correlation(column.ranks[column.is_present], ranks) ** 2
        # One huge row can make a line look perfect, so the order must mostly agree too.
        return max(in_order, correlation(column.observed, outcome) ** 2 if in_order > 0.5 else 0)
    means, counts, _ = group_means(column.codes[column.is_present], ranks)
    within = (ranks @ ranks - counts @ means**2) / max(len(ranks) - len(means), 1)
    return float(1 - within / ranks.var()) if len(means) <= len(ranks) / 2 else 0.0


def formula_for(target: Column, numbers: Sequence[Column]) -> Formula | None:
    """Rows at 0 would fit any product, and a few huge ones any sum, so the search goes without both."""
    outcome = target.values
    rows = np.flatnonzero(outcome != 0)[:_COMPARED_ROWS]
    if len(rows) < 2 * _FEWEST_ROWS or target.distinct < 3:
        return None
    rows = rows[np.abs(outcome[rows]) <= np.quantile(np.abs(outcome[rows]), 0.99, method="higher")]
    outcome = outcome[rows]
    terms = {column.name: np.nan_to_num(column.values[rows]) for column in numbers}
    if formula := _formula(outcome, terms, is_product=False):
        return formula
    logs = {name: np.log(term) for name, term in terms.items() if term.min() > 0}
    return _formula(np.log(outcome), logs, is_product=True) if outcome.min() > 0 else None


def _formula(outcome: Floats, terms: dict[str, Floats], is_product: bool) -> Formula | None:
    names = [name for name, term in terms.items() if np.ptp(term) > 0]
    if not names or np.ptp(outcome) == 0:
        return None
    matrix = np.column_stack([terms[name] for name in names])
    scales = matrix.std(axis=0)
    matrix = (matrix - matrix.mean(axis=0)) / scales
    chosen = _forward(matrix, outcome)
    # Real totals have a few rows that do not add up.
    misfit = np.abs(residuals(matrix[:, chosen], outcome))
    agrees = misfit <= np.quantile(misfit, 0.98, method="higher")
    matrix, outcome = matrix[agrees], outcome[agrees]

    def unexplained(columns: list[int]) -> float:
        errors = residuals(matrix[:, columns], outcome)
        return float(errors @ errors / (len(outcome) - len(columns) - 1) / outcome.var())

    if np.ptp(outcome) == 0 or (best := unexplained(chosen)) > _BY_ONE_COLUMN:
        return None
    for column in reversed(chosen.copy()):
        rest = [other for other in chosen if other != column]
        if unexplained(rest) <= max(3 * best, 1e-14):
            chosen = rest
    chosen.sort()
    with_intercept = np.column_stack([matrix[:, chosen], np.ones(len(outcome))])
    slopes = np.linalg.lstsq(with_intercept, outcome)[0][:-1] / scales[chosen]
    formula = Formula(
        {names[column]: float(slope) for column, slope in zip(chosen, slopes, strict=True)}, is_product
    )
    return formula if unexplained(chosen) <= formula.tolerance else None


def _forward(matrix: Floats, outcome: Floats) -> list[int]:
    """Columns in the order in which each explains most of what the earlier ones leave."""
    left, errors, chosen = matrix.copy(), outcome - outcome.mean(), list[int]()
    for _ in range(min(_MOST_TERMS, len(outcome) // 4, matrix.shape[1])):
        lengths = np.square(left).sum(axis=0)
        gains = np.where(
            lengths > 1e-10 * len(outcome), (errors @ left) ** 2 / np.maximum(lengths, 1e-300), 0
        )
        column = int(gains.argmax())
        if gains[column] <= 1e-16 * len(outcome) * outcome.var():
            break
        chosen.append(column)
        direction = left[:, column] / np.sqrt(lengths[column])
        errors = errors - direction * (direction @ errors)
        left -= np.outer(direction, direction @ left)
    return chosen
