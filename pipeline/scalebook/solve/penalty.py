"""A penalty with its own weights for each coefficient, which may also hold some of them to one sign."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from scalebook.numerics.arrays import Floats, Mask


@dataclass(frozen=True)
class Penalty:
    """strength * sum(lasso * |theta| + ridge * theta^2 / 2)"""

    strength: float
    lasso: Floats
    ridge: Floats
    signs: Floats  # 1 or -1 where a coefficient cannot have the other sign, and else 0

    @classmethod
    def elastic_net(cls, l1_ratio: float, factors: Floats) -> "Penalty":
        """It acts on factors * theta, so a factor of 0 leaves a coefficient free."""
        return cls(1.0, l1_ratio * factors, (1 - l1_ratio) * factors**2, np.zeros(len(factors)))

    def at(self, strength: float) -> "Penalty":
        return replace(self, strength=strength)

    @cached_property
    def is_penalised(self) -> Mask:
        """At any strength above 0."""
        return (self.lasso > 0) | (self.ridge > 0)

    @cached_property
    def l1(self) -> Floats:
        """The weight on each |theta|."""
        return self.strength * self.lasso

    @cached_property
    def l2(self) -> Floats:
        """The weight on each theta^2 / 2."""
        return self.strength * self.ridge

    @cached_property
    def sticks_at_zero(self) -> Mask:
        """The coefficients whose optimum may be exactly 0."""
        return np.asarray((self.l1 > 0) | (self.signs != 0))

    def pull(self, gradient: Floats) -> Floats:
        """How steeply the loss falls as each coefficient leaves 0, in a direction that it may take."""
        return np.where(self.signs == 0, np.abs(gradient), gradient * self.signs)

    def of(self, theta: Floats) -> float:
        return float(self.l1 @ np.abs(theta) + self.l2 @ theta**2 / 2)
