"""Answer a round of questions in one pass, fold by fold, so that the pass serves every training set."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial, reduce
from typing import Any, TypeVar

from scalebook.statistics.asking import Asking, run_rounds, together
from scalebook.statistics.blocks import Blocks, TrainingBlock
from scalebook.statistics.folds import Fold, Folds, HeldOut
from scalebook.statistics.quantiles import QuantilesOf, find_quantiles
from scalebook.statistics.questions import Question, RoundAnswers, SummaryOf
from scalebook.statistics.summary import Summary

Result = TypeVar("Result")


class Engine:
    def __init__(self, blocks: Blocks[TrainingBlock], folds: Folds, inputs: Mapping[Fold, Summary]) -> None:
        """`inputs` is the first pass's summary of each fold's columns, before any step."""
        self.blocks, self.folds, self.inputs = blocks, folds, inputs
        self.rows = sum(summary.rows for summary in inputs.values())
        self._answers: dict[tuple[HeldOut, Any], Any] = {}

    def run(self, asker: Asking[Result]) -> Result:
        """The asker yields pairs: the fold that its training set holds out, and a question."""
        return run_rounds(asker, self._answer_round)

    def summaries(self, question: SummaryOf) -> Mapping[Fold, Summary]:
        """These are not remembered, since their products may be large."""
        if question.is_answered_by(self.inputs[self.folds.names[0]]):
            return self.inputs
        return self.one_pass([question])[0]

    def _answer_round(self, requests: list[tuple[HeldOut, Any]]) -> list[Any]:
        """Quantiles may need a few passes. The other questions are answered in the first of them."""
        new = [request for request in dict.fromkeys(requests) if request not in self._answers]
        of_quantiles = [request for request in new if isinstance(request[1], QuantilesOf)]
        others = [question for _, question in new if isinstance(question, Question)]
        askers = [self._for_every_set(others), find_quantiles(of_quantiles, self.folds, self.rows)]
        for answers in run_rounds(together(askers), self.one_pass):
            self._answers |= answers
        return [self._answers[request] for request in requests]

    def _for_every_set(self, questions: Iterable[Question[Any]]) -> Asking[dict[tuple[HeldOut, Any], Any]]:
        distinct = list(dict.fromkeys(questions))
        answers = yield distinct
        return {
            (held_out, question): answer
            for question, by_fold in zip(distinct, answers, strict=True)
            for held_out, answer in self.folds.merged(by_fold)
        }

    def one_pass(self, questions: Sequence[Question[Any]]) -> list[dict[Fold, Any]]:
        if not questions:
            return []
        # The blocks come in a fixed order, so the bits do not depend on who answered for which.
        answers = reduce(RoundAnswers.merge, self.blocks.map(partial(RoundAnswers.of, questions)))
        return [answers.to(index) for index in range(len(questions))]
