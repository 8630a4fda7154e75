"""What an equation makes of single inputs, in original units and on the link's scale."""

import numpy as np

from scalebook.design.design import Design, Factor
from scalebook.numerics.arrays import Floats


def original_slopes(design: Design) -> Floats:
    scales = [feature.scale for feature in design.features]
    return np.asarray(design.response_constants[1] * np.array(design.model.slopes) / scales)


def dummies_of(design: Design, factor: Factor) -> dict[int, int]:
    """For each of the factor's codes that has a dummy, that feature's position."""
    return {code: dummy.position for code, dummy in design.dummies.get(factor.code, {}).items()}


def level_effects(design: Design, factor: Factor) -> Floats:
    """Of each level's own dummy. The reference has 0."""
    effects = np.zeros(len(factor.levels))
    dummies = dummies_of(design, factor)
    effects[list(dummies)] = original_slopes(design)[list(dummies.values())]
    return effects
