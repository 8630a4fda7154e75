"""What steps hand to each other."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from scalebook.config import Config, Method, Shape, Steps
from scalebook.design import nodes
from scalebook.design.design import Factor
from scalebook.design.evaluate import Values
from scalebook.design.levels import MISSING_LEVEL, OTHER_LEVEL, level_text
from scalebook.errors import DataError
from scalebook.learn.training_set import TrainingSet
from scalebook.numerics.arrays import Floats
from scalebook.phrases import listed, number_text, quoted
from scalebook.statistics.products import ColumnKey
from scalebook.statistics.summary import LevelCount, LevelCounts

QUARTILES = (0.25, 0.5, 0.75)


@dataclass(frozen=True)
class Term:
    """A feature before it is scaled."""

    name: str
    value: nodes.Number
    column: str
    method: Method
    level: str | None = None  # of a factor's dummy
    is_dummy: bool = False
    may_be_constant: bool = False  # It has a coefficient even if no training row has it.
    at_knots: tuple[float, ...] = ()  # its values there, if it is a term of a cubic spline

    @property
    def key(self) -> ColumnKey:
        if self.level is not None and isinstance(self.value, nodes.Indicator):
            return ColumnKey(self.value.of, self.level)
        return ColumnKey(self.value)

    @property
    def observed(self) -> nodes.Number:
        """A center and a scale come from observed values. A dummy counts filled rows where they fall."""
        return self.value if self.is_dummy or self.method == "none" else nodes.unfilled(self.value)

    @property
    def observed_key(self) -> ColumnKey:
        return self.key if self.is_dummy else ColumnKey(self.observed)


@dataclass(frozen=True, eq=False)
class Shaped:
    """A factor whose first levels are tied to their neighbours."""

    shape: Shape
    factor: Factor
    tied: int
    values: Floats | None = None  # of each band, if the table is to hold a slope too


@dataclass(frozen=True)
class NumericColumn:
    """One input, part of the way through its steps."""

    name: str
    steps: Steps
    label: str  # what it now reads as, such as log(mileage)
    value: nodes.Number
    made: tuple[Term, ...] | None = None  # if a step has made it several features
    factor: Factor | None = None
    shaped: Shaped | None = None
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
        values = Values(len(inputs), {self.name: np.array(inputs)}, {})
        return list(values.number(self.value).tolist())


def numbers_text(values: Iterable[float]) -> str:
    """With every digit, so that a reader can repeat the step."""
    return ", ".join(map(number_text, values))


def reference_of(name: str, levels: Sequence[str], counts: LevelCounts, training: TrainingSet) -> int:
    wanted = training.config.columns.reference
    present = [level for level in levels if level in counts]
    ordinary = [level for level in present if level not in (MISSING_LEVEL, OTHER_LEVEL)]
    candidates = ordinary or present or levels
    if wanted == "largest":
        return levels.index(max(candidates, key=lambda level: counts.get(level, LevelCount()).size))
    text = level_text(wanted[name]) if name in wanted else candidates[0]
    if text in ("true", "false"):  # Tools differ in how they write a boolean.
        text = next((level for level in present if level.lower() == text), text)
    if text not in present and name in wanted and training.is_whole:
        raise DataError(
            f"the reference level {quoted(wanted[name])} of {name} is in no training row, or is pooled",
            f"Set columns.reference to one of: {listed(map(quoted, present))}.",
        )
    return levels.index(text if text in present else candidates[0])


def dummies(factor: Factor, label: str, config: Config, may_be_constant: bool = False) -> tuple[Term, ...]:
    method = config.scaling.dummies
    return tuple(
        Term(
            f"{label}={level}",
            nodes.Indicator(factor.code, code),
            factor.name,
            method,
            level,
            True,
            may_be_constant,
        )
        for code, level in enumerate(factor.levels)
        if code != factor.reference
    )
