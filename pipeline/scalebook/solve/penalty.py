"""The elastic net's penalty, with a factor for each coefficient."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from scalebook.numerics.arrays import Floats


@dataclass(frozen=True)
class Penalty:
    """strength * (l1_ratio * |factors * theta|_1 + (1 - l1_ratio) / 2 * |factors * theta|_2^2)"""

    strength: float
    l1_ratio: float
    factors: Floats  # 0 leaves a coefficient free

    def at(self, strength: float) -> "Penalty":
        return Penalty(strength, self.l1_ratio, self.factors)

    @cached_property
    def l1(self) -> Floats:
        """The weight on each |theta|."""
        return self.strength * self.l1_ratio * self.factors

    @cached_property
    def l2(self) -> Floats:
        """The weight on each theta^2 / 2."""
        return self.strength * (1 - self.l1_ratio) * self.factors**2

    def of(self, theta: Floats) -> float:
        return float(self.l1 @ np.abs(theta) + self.l2 @ theta**2 / 2)
