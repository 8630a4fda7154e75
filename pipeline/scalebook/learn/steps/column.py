"""What steps hand to each other."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from scalebook.config import Config, Method, Steps
from scalebook.design import nodes
from scalebook.design.design import Factor
from scalebook.design.evaluate import Values
from scalebook.design.levels import MISSING_LEVEL, OTHER_LEVEL, level_text
from scalebook.errors import DataError
from scalebook.learn.evidence import TrainingSet
from scalebook.phrases import listed, number_text, quoted
from scalebook.statistics.products import ColumnKey
from scalebook.statistics.summary import SIZE, Tally


@dataclass(frozen=True)
class Term:
    """A feature before it is scaled."""

    name: str
    value: nodes.Number
    column: str
    method: Method
    level: str | None = None  # of a factor's dummy
    is_dummy: bool = False

    @property
    def key(self) -> ColumnKey:
        return (
            ColumnKey(self.value.of, self.level)
            if self.level is not None and isinstance(self.value, nodes.Indicator)
            else ColumnKey(self.value)
        )


@dataclass(frozen=True)
class NumericColumn:
    """One input, part of the way through its steps."""

    name: str
    steps: Steps
    label: str  # what it now reads as, such as log(mileage)
    value: nodes.Number
    made: tuple[Term, ...] | None = None  # if a step has made it several features
    factor: Factor | None = None
    words: tuple[str, ...] = ()  # a sentence for each step, with what it learned

    def then(self, sentence: str, **changes: object) -> "NumericColumn":
        return replace(self, words=(*self.words, sentence), **changes)  # type: ignore[arg-type]

    def term(self, name: str, value: nodes.Number) -> Term:
        return Term(name, value, self.name, self.steps.method or "standard")

    @property
    def terms(self) -> tuple[Term, ...]:
        return (self.term(self.label, self.value),) if self.made is None else self.made

    def at(self, *inputs: float) -> list[float]:
        """What it now is for these values of the input."""
        found: list[float] = (
            Values(len(inputs), {self.name: np.array(inputs)}, {}).number(self.value).tolist()
        )
        return found


@dataclass(frozen=True)
class Step:
    # It gives the column back if its settings do not ask for it.
    learn: Callable[[NumericColumn, TrainingSet], NumericColumn]
    shares: Callable[[Steps], Iterable[float]] = lambda steps: ()  # of the quantiles that it will ask for


def numbers_text(values: Iterable[float]) -> str:
    """With every digit, so that a reader can repeat the step."""
    return ", ".join(map(number_text, values))


def reference_of(name: str, levels: Sequence[str], tally: Tally, training: TrainingSet) -> int:
    wanted = training.config.columns.reference
    present = [level for level in levels if level in tally]
    ordinary = (
        [level for level in present if level not in (MISSING_LEVEL, OTHER_LEVEL)] or present or list(levels)
    )
    if wanted == "largest":
        return levels.index(max(ordinary, key=lambda level: tally[level][SIZE] if level in tally else 0))
    assert isinstance(wanted, Mapping)
    level = level_text(wanted[name]) if name in wanted else ordinary[0]
    level = next((one for one in present if one.lower() == level and level in ("true", "false")), level)
    if level not in present and name in wanted and training.is_whole:
        raise DataError(
            f"the reference level {quoted(wanted[name])} of {name} is in no training row, or is pooled",
            f"Set columns.reference to one of: {listed(map(quoted, present))}.",
        )
    return levels.index(level if level in present else ordinary[0])


def dummies(factor: Factor, label: str, config: Config) -> tuple[Term, ...]:
    return tuple(
        Term(
            f"{label}={level}",
            nodes.Indicator(factor.code, code),
            factor.name,
            config.scaling.dummies,
            level,
            True,
        )
        for code, level in enumerate(factor.levels)
        if code != factor.reference
    )
