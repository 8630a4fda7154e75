"""What the gate and the drift measures know of the training rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from scalebook.numerics.arrays import Floats


@dataclass(frozen=True)
class TypicalSize:
    """The mean of log|x| over the values that are not 0. Where it is not stored, two bounds on it."""

    low: float = -math.inf
    high: float = math.inf
    deviation: float = 0.0  # of log|x|
    count: float = math.inf  # the values behind these figures


@dataclass(frozen=True)
class NumberBaseline:
    """One numeric column in the training rows."""

    column: str
    center: float
    scale: float
    minimum: float
    maximum: float
    rows: int = 0  # that had a value; 0 if the range is only assumed
    size: TypicalSize = TypicalSize()
    zero_share: float = 1.0  # an upper bound on the share of values that are 0
    missing: int = 0
    # These are unweighted, since a batch may have no weights. The counts are of a sample, between the edges.
    mean: float = 0.0
    deviation: float = 0.0
    edges: tuple[float, ...] = ()
    counts: tuple[int, ...] = ()
    scaling: tuple[float, float] | None = None  # the center and scale of the feature with the column's name
    # These are set only if the prediction is linear in the column. `fill` stands in for a missing value.
    slope: float | None = None
    fill: float = 0.0
    real_values: tuple[float, ...] = ()  # Numbers that the config says are no markers for missing.

    @property
    def missing_share(self) -> float | None:
        return self.missing / (self.missing + self.rows) if self.rows else None


@dataclass(frozen=True)
class LevelBaseline:
    """One categorical column in the training rows."""

    column: str
    counts: Floats  # at each level
    missing: int
    missing_level: int | None  # the level that missing values count under, alone or pooled with others
    effects: Floats | None  # of each level on the prediction, where they depend on no other column


@dataclass(frozen=True)
class Baseline:
    rows: int  # 0 for imported constants
    numbers: Sequence[NumberBaseline]
    categories: Sequence[LevelBaseline]
    dropped: Sequence[tuple[str, float | str | None]]  # each constant column, with its value
    extra: NumberBaseline | None = None  # the exposure or the offset
    target_mean: float = 0.0
