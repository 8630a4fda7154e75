"""What a job needs of its input."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from scalebook.numerics.arrays import Mask
from scalebook.sources.batch import Batch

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

    @cached_property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for name, _ in self.required + self.optional))

    def used_as(self, *uses: Use) -> set[str]:
        return {name for name, use in self.required + self.optional if use in uses}

    @cached_property
    def numeric(self) -> list[str]:
        return list(dict.fromkeys(name for name, use in self.required + self.optional if use == "number"))
