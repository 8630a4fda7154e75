"""Summarise the planned features. Training sets whose features are the same expressions share one pass."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import cast

import numpy as np

from scalebook.design import nodes
from scalebook.design.design import Factor
from scalebook.design.levels import Coded, LevelInput
from scalebook.learn.evidence import Evidence
from scalebook.learn.plan import FeaturePlan
from scalebook.learn.steps.column import Term
from scalebook.statistics.blocks import RUN_ROWS, Fold, TrainingBlock
from scalebook.statistics.products import ColumnKey
from scalebook.statistics.summary import Summary


def observed_key(term: Term) -> ColumnKey:
    """A center and a scale come from observed values. A dummy counts filled rows where they fall."""
    return term.key if term.is_dummy or term.method == "none" else ColumnKey(nodes.unfilled(term.value))


@dataclass
class Basis:
    categories: tuple[LevelInput, ...]
    numbers: tuple[nodes.Number, ...]
    factors: tuple[Factor, ...]
    plans: list[FeaturePlan] = field(default_factory=list)

    @classmethod
    def of(cls, plan: FeaturePlan, more: Sequence[nodes.Number]) -> "Basis":
        keys = [key for term in plan.terms for key in (term.key, observed_key(term))]
        numbers = [cast(nodes.Number, key.node) for key in keys if key.level is None]
        categories = tuple(one.input for one in plan.categories.values())
        return cls(categories, tuple(dict.fromkeys([*numbers, *more])), tuple(plan.factors), [plan])

    def covers(self, other: "Basis") -> bool:
        codes = {factor.code for factor in self.factors}
        inputs = {_meaning(one) for one in self.categories}
        return (
            set(self.numbers) >= set(other.numbers)
            and codes >= {one.code for one in other.factors}
            and inputs >= set(map(_meaning, other.categories))
        )


def _meaning(category: LevelInput) -> tuple[object, ...]:
    """What decides the codes of training rows.

    Only a fold that pools levels has rows that it has not seen.
    """
    return (
        category.column,
        category.levels,
        category.aliases,
        category.unseen if category.aliases or category.similar == "keep" else None,
    )


def bases(plans: Sequence[FeaturePlan], more: Sequence[nodes.Number]) -> list[Basis]:
    """`more` are numbers that the model needs beside the features."""
    found: list[Basis] = []
    for plan in plans:
        own = Basis.of(plan, more)
        shared = next((basis for basis in found if basis.covers(own)), None)
        if shared:
            shared.plans.append(plan)
        else:
            found.append(own)
    return found


def _summary(
    categories: Sequence[LevelInput],
    numbers: tuple[nodes.Number, ...],
    factors: Sequence[Factor],
    with_products: bool,
    block: TrainingBlock,
) -> Summary:
    if len(block) > RUN_ROWS:  # The features may be many times as wide as the inputs.
        summarise = partial(_summary, categories, numbers, factors, with_products)
        return reduce(Summary.merge, map(summarise, block.runs()))
    values = block.values(categories)
    matrix = np.array([values.number(node) for node in numbers]).reshape(len(numbers), len(block))
    codes = {
        one.code: Coded([*one.levels, None], values.code(one.code) % (len(one.levels) + 1)) for one in factors
    }
    return Summary.of(
        numbers, matrix, np.isnan(matrix.sum(axis=1)), codes, block.weights, None, with_products
    )


def summaries(
    basis: Basis, evidence: Evidence, with_products: bool
) -> Iterator[tuple[FeaturePlan, Summary, Summary | None]]:
    """For each of its plans, the summary of its training rows and that of the rows that it holds out."""
    parts: dict[Fold, Summary] = dict(evidence.summaries)
    first = next(iter(parts.values()))
    is_pooled = any(evidence.config.steps_of(one.column).pool_below for one in basis.categories)
    is_known = all(first.has(ColumnKey(node)) for node in basis.numbers) and all(
        one.code in first.tallies for one in basis.factors
    )
    if is_pooled or not is_known or (with_products and first.products is None):
        summarise = partial(_summary, basis.categories, basis.numbers, basis.factors, with_products)
        parts = evidence.by_fold(summarise, Summary.merge)
    wanted = {plan.training.index: plan for plan in basis.plans}
    for index, summary in zip(range(max(wanted) + 1), evidence.per_set(parts, Summary.merge), strict=False):
        if index in wanted:
            held_out = wanted[index].training.held_out
            yield wanted[index], summary, None if held_out is None else parts[held_out]
