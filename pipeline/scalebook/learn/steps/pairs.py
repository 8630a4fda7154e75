"""A pair is a two-way table. Each side of it has a column's levels, or coarse bands of a number."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from scalebook.design.axes import labels_of, round_edges
from scalebook.design.design import Factor
from scalebook.design.nodes import Band, Cell
from scalebook.learn.steps.column import NumericColumn
from scalebook.learn.steps.shape import ranked_by
from scalebook.learn.training_set import TrainingSet
from scalebook.numerics.arrays import Floats
from scalebook.statistics.asking import Asking
from scalebook.statistics.histogram import HistogramOf

_BANDS = 16
_PATTERNS = 96  # Rougher patterns than these are shrunk to nearly nothing, and only cost time.


def axis_of(column: NumericColumn, training: TrainingSet) -> Asking[Factor]:
    if column.factor and column.steps.bands is not None:
        return column.factor
    histogram = yield from training.ask(HistogramOf(ranked_by(column)))
    edges = round_edges(histogram.band_starts(_BANDS))
    reference = np.bincount(np.searchsorted(edges, histogram.values, "right"), histogram.rows).argmax()
    return Factor(column.name, Band(ranked_by(column), edges), labels_of(edges), int(reference))


@dataclass(frozen=True)
class Pair:
    left: Factor
    right: Factor

    @property
    def name(self) -> str:
        return f"{self.left.name}:{self.right.name}"

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.left.levels), len(self.right.levels)

    @property
    def factor(self) -> Factor:
        left, right, width = self.left, self.right, len(self.right.levels)
        cells = tuple(map(":".join, product(left.levels, right.levels)))
        return Factor(
            self.name, Cell(left.code, right.code, width), cells, left.reference * width + right.reference
        )

    @cached_property
    def patterns(self) -> Floats:
        """A row for each cell. One ridge penalty on these columns smooths the table along its banded sides.

        Every pattern sums to 0 along each side, so that the columns' own effects stay with the columns.
        """
        (left, left_sizes), (right, right_sizes) = _waves(self.left), _waves(self.right)
        sizes = np.outer(left_sizes, right_sizes)
        # Patterns of equal size stay or go together, so that the order of the levels has no say.
        smallest = np.sort(sizes, axis=None)[-_PATTERNS:][0]
        rows, columns = np.nonzero(sizes >= smallest * (1 - 1e-9))
        patterns = (left[:, None, rows] * right[None, :, columns]).reshape(-1, len(rows)) * sizes[
            rows, columns
        ]
        return np.asarray(patterns / np.sqrt(np.square(patterns).sum(axis=1).mean()))


def _waves(axis: Factor) -> tuple[Floats, Floats]:
    """Cosines over the levels, and their sizes: as in a random walk for bands, and all equal for levels."""
    count = len(axis.levels)
    angles = np.pi * np.arange(1, count) / count
    waves = np.cos(np.outer(np.arange(count) + 0.5, angles))
    return waves, 1 / np.sin(angles / 2) if isinstance(axis.code, Band) else np.ones(count - 1)
