"""Multiply the features of two or more columns, before any of them is scaled."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from itertools import product

from scalebook.design.nodes import Constant, Fill, Number, Product
from scalebook.learn.steps.column import Term
from scalebook.learn.training_set import TrainingSet
from scalebook.statistics.asking import Asking
from scalebook.statistics.questions import MomentsOf


def filled(terms: Sequence[Term], training: TrainingSet) -> Asking[tuple[Term, ...]]:
    """A numeric column's features, each with its mean in its gaps.

    They are filled before they are multiplied. A product's own mean would give a row with a gap some of the
    effect of levels that it does not have.
    """
    moments = yield from training.ask(MomentsOf(tuple(term.value for term in terms)))
    means = map(Constant, (moments.origin + 0.0).tolist())
    return tuple(replace(term, value=Fill(term.value, mean)) for term, mean in zip(terms, means, strict=True))


def terms_of(columns: Sequence[Sequence[Term]], keeps_empty_cells: bool) -> list[Term]:
    terms = []
    for parts in product(*columns):
        value: Number = reduce(Product, (part.value for part in parts))
        # A product with a number in it is scaled as that number is.
        leader = next((part for part in parts if not part.is_dummy), parts[0])
        name = ":".join(part.name for part in parts)
        column = ":".join(part.column for part in parts)
        terms.append(Term(name, value, column, leader.method, None, leader.is_dummy, keeps_empty_cells))
    return terms
