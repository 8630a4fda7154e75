"""The columns that an operation adds to a batch."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import polars as pl

from scalebook.numerics.arrays import Floats


@dataclass(frozen=True, eq=False)
class NewColumns(Mapping[str, pl.Series]):
    """Numbers stay in one matrix, which a frame in memory takes whole. They become series on demand."""

    places: Mapping[str, int]  # of the matrix's rows, in order
    matrix: Floats
    may_be_null: bool = False  # NaN then stands for null.
    others: Mapping[str, pl.Series] = field(default_factory=dict)

    def __getitem__(self, name: str) -> pl.Series:
        if name in self.others:
            return self.others[name]
        return pl.Series(name, self.matrix[self.places[name]], nan_to_null=self.may_be_null)

    def __contains__(self, name: object) -> bool:
        return name in self.places or name in self.others

    def __iter__(self) -> Iterator[str]:
        return iter({**self.places, **self.others})

    def __len__(self) -> int:
        return len({**self.places, **self.others})
