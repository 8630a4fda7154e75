"""Score a model on a source, in flat memory."""

from typing import Any

from scalebook.apply.operations import Evaluate
from scalebook.apply.outcome import Outcome
from scalebook.apply.stream import Divide, stream
from scalebook.parallel.threads import Execution
from scalebook.read.input import Input
from scalebook.read.tasks import Inputs
from scalebook.scoring.scores import Scorer


def evaluated(
    operation: Evaluate, source: Inputs, execution: Execution, divide: Divide | None = None
) -> tuple[dict[str, Any], Outcome]:
    """`divide` picks the rows, under the route's empty name."""
    with Scorer(operation.design) as scorer:

        def observe(route: str, one: Input, outcome: Outcome) -> None:
            assert outcome.scored is not None
            scorer.add(outcome.scored)

        outcome = stream(source, {"": (operation, None)}, execution, divide, observe=observe)[""]
        scores = scorer.scores()
    assert outcome.errors is not None
    return outcome.errors.metrics() | scores, outcome
