"""Float32 cells at the edges of bands.

A Float32 0.7 widens to 0.69999999, which is below an edge of 0.7, although the same table as CSV has that
cell at the edge. So a cell whose shortest text is an edge is read as that text. Any other is only widened.
"""

import math
from collections.abc import Iterable

import numpy as np

from scalebook.config import Config

_INVERSES = {None: np.positive, "log": np.exp, "log1p": np.expm1, "sqrt": np.square}


def edge_readings(edges: Iterable[float]) -> dict[float, float]:
    """Each widened Float32 that falls short of its edge, with the number that it is read as."""
    readings = {}
    for edge in edges:
        with np.errstate(over="ignore"):
            cell = np.float32(edge)
        widened, shortest = float(cell), float(str(cell))
        # An edge that came through a logarithm or an interpolation may be off in its last bits.
        if widened < shortest and math.isclose(shortest, edge, rel_tol=1e-12):
            readings[widened] = shortest
    return readings


def configured_readings(config: Config) -> dict[str, dict[float, float]]:
    """For a fit: the readings of each column whose edges the config gives."""
    with np.errstate(over="ignore"):
        return {
            column: edge_readings(_INVERSES[steps.function](steps.bands))
            for column, steps in config.features.items()
            if isinstance(steps.bands, tuple)
        }
