"""The rows that one design is learned from: all training rows, or those that predict one fold."""

from dataclasses import dataclass, replace

from scalebook.config import Config
from scalebook.design.nodes import Level, Value, unfilled
from scalebook.learn.block_reader import OutsideDomain
from scalebook.learn.spellings import merged_spellings
from scalebook.numerics.moments import Moments
from scalebook.statistics.asking import Asking
from scalebook.statistics.engine import Engine
from scalebook.statistics.folds import Fold, HeldOut
from scalebook.statistics.quantiles import QuantilesOf
from scalebook.statistics.questions import Question, Reply
from scalebook.statistics.summary import Summary


@dataclass(frozen=True, eq=False)
class TrainingSet:
    config: Config
    held_out: HeldOut
    folds: tuple[Fold, ...]
    inputs: Summary  # of its columns, with merged spellings but before any step
    # The rest is about all training rows.
    all_inputs: Summary
    spellings: dict[str, dict[str, str]]  # for each column of levels
    outside_domain: tuple[OutsideDomain, ...]

    @property
    def is_whole(self) -> bool:
        """What would be refused in the final design is only left out of a fold's."""
        return self.held_out is None

    def moments(self, column: str) -> Moments:
        return self.inputs.moments.taken([self.inputs.positions[Value(column)]])

    def ask(self, question: Question[Reply]) -> Asking[Reply]:
        answers: list[Reply] = yield [(self.held_out, question)]
        return answers[0]

    def quantiles(self, question: QuantilesOf) -> Asking[list[float]]:
        """They are of observed values, never of filled ones."""
        observed = unfilled(question.number)
        answers: list[list[float]] = yield [(self.held_out, replace(question, number=observed))]
        return answers[0]


def training_sets(
    config: Config, engine: Engine, outside_domain: tuple[OutsideDomain, ...]
) -> list[TrainingSet]:
    """The first has all training rows."""
    without_products = {fold: replace(summary, products=None) for fold, summary in engine.inputs.items()}
    inputs = dict(engine.folds.merged(without_products))
    spellings = {
        name: merged_spellings(name, inputs[None].level_counts[Level(name)], config.data.similar_levels)
        for name in (*config.columns.categorical, *config.groups)
    }
    for held_out, summary in inputs.items():
        counts = {
            Level(name): summary.level_counts[Level(name)].renamed(spellings[name]) for name in spellings
        }
        inputs[held_out] = replace(summary, level_counts=counts)
    return [
        TrainingSet(
            config,
            held_out,
            engine.folds.learned_from(held_out),
            summary,
            inputs[None],
            spellings,
            outside_domain,
        )
        for held_out, summary in inputs.items()
    ]
