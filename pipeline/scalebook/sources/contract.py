"""What a job needs of its input."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from scalebook.numerics.arrays import Mask
from scalebook.sources.batch import Batch, BatchFormula

Use = Literal["number", "category", "key", "time"]


@dataclass(frozen=True)
class Contract:
    required: tuple[tuple[str, Use], ...]
    optional: tuple[tuple[str, Use], ...] = ()
    units: Mapping[str, str] = field(default_factory=dict)
    order: tuple[str, ...] = ()  # columns that must come in this order
    raw: Collection[str] = ()  # columns that scalebook must not have scaled already
    may_be_empty: Collection[str] = ()  # In a file of only these columns, an empty row is a record.
    trains: Callable[[Batch], Mask] | None = None  # In a fit, only such rows show how numbers are spelled.
    # By column, the Float32 cells that are read as their shortest text, because that is the edge of a band.
    float32_readings: Mapping[str, Mapping[float, float]] = field(default_factory=dict)
    derived: Mapping[str, BatchFormula] = field(
        default_factory=dict
    )  # The input has their ingredients instead.
    compared: Collection[str] = ()  # other columns that a `where` condition may read as numbers

    def as_stored(self, uses: Iterable[tuple[str, Use]]) -> tuple[tuple[str, Use], ...]:
        """With each derived column's ingredients in its place."""
        stored: list[tuple[str, Use]] = []
        for name, use in uses:
            columns = self.derived[name].ingredients if name in self.derived else (name,)
            stored += [(column, use) for column in columns]
        return tuple(dict.fromkeys(stored))

    @cached_property
    def _uses(self) -> tuple[tuple[str, Use], ...]:
        return self.as_stored(self.required + self.optional)

    @cached_property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for name, _ in self._uses))

    @cached_property
    def kept_as_text(self) -> set[str]:
        """Columns that may be numbers, and are also wanted as they are written."""
        ingredients = {name for formula in self.derived.values() for name in formula.ingredients}
        return ingredients | self.used_as("category", "key", "time")

    def used_as(self, *uses: Use) -> set[str]:
        return {name for name, use in self._uses if use in uses}

    @cached_property
    def numeric(self) -> list[str]:
        return [name for name, use in self._uses if use == "number"]
