"""Code that asks is a generator. It yields a list of questions, and is sent their answers in the same order.

So it reads from top to bottom, and many such generators can wait on one pass.
"""

from collections.abc import Callable, Generator, Iterable
from itertools import islice
from typing import Any, TypeVar

Result = TypeVar("Result")
Asking = Generator[list[Any], Any, Result]


def together(askers: Iterable[Asking[Result]]) -> Asking[list[Result]]:
    """Run them side by side. Each round has the next questions of all that have not finished."""
    generators = list(askers)
    results: dict[int, Result] = {}
    replies: dict[int, list[Any] | None] = dict.fromkeys(range(len(generators)))  # None starts a generator.
    while True:
        asked: dict[int, list[Any]] = {}
        for index, reply in replies.items():
            try:
                asked[index] = generators[index].send(reply)
            except StopIteration as finished:
                results[index] = finished.value
        if not asked:
            return [results[index] for index in range(len(generators))]
        answers = iter((yield [question for questions in asked.values() for question in questions]))
        replies = {index: list(islice(answers, len(questions))) for index, questions in asked.items()}


def run_rounds(asker: Asking[Result], answer_round: Callable[[list[Any]], list[Any]]) -> Result:
    answers = None
    while True:
        try:
            questions = asker.send(answers)
        except StopIteration as finished:
            result: Result = finished.value
            return result
        answers = answer_round(questions)
