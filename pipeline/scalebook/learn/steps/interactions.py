"""Multiply the features of two or more columns, before any of them is scaled."""

from collections.abc import Sequence
from functools import reduce
from itertools import product

from scalebook.design.nodes import Number, Product
from scalebook.learn.steps.column import Term


def terms_of(columns: Sequence[Sequence[Term]]) -> list[Term]:
    found = []
    for parts in product(*columns):
        value: Number = reduce(Product, (part.value for part in parts))
        # A product with a number in it is scaled as that number is.
        leader = next((part for part in parts if not part.is_dummy), parts[0])
        name = ":".join(part.name for part in parts)
        column = ":".join(part.column for part in parts)
        found.append(Term(name, value, column, leader.method, is_dummy=leader.is_dummy))
    return found
