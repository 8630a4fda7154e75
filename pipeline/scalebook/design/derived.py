"""Columns that a formula makes from others of the same row, which are its ingredients.

In every back end, the result is missing where any ingredient is. Any other row must meet the formula's
requirements, or it is refused.
"""

import operator
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from scalebook.design import nodes
from scalebook.design.cells import with_flags
from scalebook.design.design import Derived
from scalebook.design.evaluate import Values
from scalebook.limits import LARGEST_VALUE
from scalebook.numerics.arrays import Floats
from scalebook.sources import values
from scalebook.sources.batch import Batch

_COMPARISONS = {">": operator.gt, ">=": operator.ge, "<=": operator.le, "<>": operator.ne}
_LARGEST_EXPONENT = 230.0  # Its exponential is just within LARGEST_VALUE.
_TOO_LARGE = f"goes past the limit of {LARGEST_VALUE:g}"
_REMEDY = "Correct the row, leave it out with a where condition, or bound the formula with least or greatest."


@dataclass(frozen=True)
class Requirement:
    """`of`, `comparison` and `bound` spell a condition in SQL and in a spreadsheet alike."""

    of: nodes.Number
    comparison: Literal[">", ">=", "<=", "<>"]
    bound: float
    problem: str

    def is_met_by(self, value: Any) -> Any:
        return _COMPARISONS[self.comparison](value, self.bound)


def requirements(formula: nodes.Number) -> list[Requirement]:
    """In an order in which each can be tested safely, once those before it are met."""
    return list(dict.fromkeys([*_requirements_within(formula), _within_limit(formula)]))


def _requirements_within(node: nodes.Node) -> Iterator[Requirement]:
    for operand in nodes.operands(node):
        yield from _requirements_within(operand)
    match node:
        case nodes.Function(of, "log"):
            yield Requirement(of, ">", 0.0, "takes the logarithm of 0 or less")
        case nodes.Function(of, "sqrt"):
            yield Requirement(of, ">=", 0.0, "takes the square root of a negative number")
        case nodes.Function(of, "exp"):
            yield Requirement(of, "<=", _LARGEST_EXPONENT, _TOO_LARGE)
        case nodes.Affine(scale=divisor):
            yield Requirement(divisor, "<>", 0.0, "divides by zero")
            yield _within_limit(node)
        case nodes.Product():
            yield _within_limit(node)


def _within_limit(node: nodes.Number) -> Requirement:
    return Requirement(nodes.Function(node, "abs"), "<=", LARGEST_VALUE, _TOO_LARGE)


@dataclass(frozen=True)
class BatchFormula:
    """Gives a derived column for a batch, with NaN where it is missing or at fault."""

    derived: Derived

    @property
    def ingredients(self) -> tuple[str, ...]:
        return self.derived.ingredients

    @cached_property
    def _requirements(self) -> list[Requirement]:
        return requirements(self.derived.formula)

    def __call__(self, batch: Batch) -> Floats:
        numbers = values.numbers(with_flags(batch, self.ingredients), self.ingredients).matrix
        row_values = Values(len(batch), dict(zip(self.ingredients, numbers, strict=True)), {})
        has_result = ~np.isnan(numbers).any(axis=0)
        with np.errstate(all="ignore"):  # The requirements report what NumPy would warn of.
            for requirement in self._requirements:
                refused = has_result & ~requirement.is_met_by(row_values.number(requirement.of))
                batch.flag(self.derived.column, refused, requirement.problem, _REMEDY)
                has_result &= ~refused
            return np.where(has_result, row_values.number(self.derived.formula), np.nan)


def batch_formulas(columns: Iterable[Derived]) -> dict[str, BatchFormula]:
    """As a contract takes them."""
    return {derived.column: BatchFormula(derived) for derived in columns}
