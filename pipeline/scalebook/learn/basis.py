"""What to ask about the planned features. Training sets whose features are the same share one question."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from scalebook.design.nodes import Number
from scalebook.learn.plan import FeaturePlan
from scalebook.statistics.folds import Fold, Folds
from scalebook.statistics.questions import Grouping, SummaryOf
from scalebook.statistics.summary import Summary


@dataclass(frozen=True)
class Basis:
    question: SummaryOf
    plans: list[FeaturePlan]

    def with_summaries(
        self, folds: Folds, by_fold: Mapping[Fold, Summary]
    ) -> Iterator[tuple[FeaturePlan, Summary]]:
        """Each plan, with the summary of its own rows. These may be large, so each is made as it is used."""
        waiting = {plan.training.held_out: plan for plan in self.plans}
        for held_out, summary in folds.merged(by_fold):
            if held_out in waiting:
                yield waiting.pop(held_out), summary
            if not waiting:
                return


def bases_of(plans: Sequence[FeaturePlan], response: Number | None = None) -> list[Basis]:
    """With a response, the questions include it and ask for cross products."""
    bases: list[Basis] = []
    for plan in plans:
        question = _question(plan, response)
        shared = next((basis for basis in bases if basis.question.covers(question)), None)
        if shared:
            shared.plans.append(plan)
        else:
            bases.append(Basis(question, [plan]))
    return bases


def _question(plan: FeaturePlan, response: Number | None) -> SummaryOf:
    terms = [term for term in plan.terms if term.level is None]
    numbers = [number for term in terms for number in (term.value, term.observed)]
    if response:
        numbers.append(response)
    return SummaryOf(
        tuple(dict.fromkeys(numbers)),
        tuple(Grouping(factor.code, factor.levels) for factor in plan.factors),
        with_products=response is not None,
        categories=tuple(column.input for column in plan.categories.values()),
    )
