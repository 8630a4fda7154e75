"""NumPy array types. A matrix of data has one row per column of the table, so each is contiguous."""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]


def new_matrix(columns: int, rows: int) -> Floats:
    """Not initialised. Arrow reuses memory, where NumPy would have the system clear it for each task."""
    size = 8 * columns * rows
    # Tasks differ a little in their rows. Buffers of one size fit each other's places.
    buffer = pa.allocate_buffer(size + -size % 2**23 if size > 2**23 else size)
    return np.frombuffer(buffer, count=columns * rows).reshape(columns, rows)


class Rows(Mapping[str, Floats]):
    """A matrix's rows by name. With thousands of them, a dict takes longer to make than they take to use."""

    def __init__(self, matrix: Floats, places: Mapping[str, int]) -> None:
        self.matrix, self.places = matrix, places

    def __getitem__(self, name: str) -> Floats:
        row: Floats = self.matrix[self.places[name]]
        return row

    def __iter__(self) -> Iterator[str]:
        return iter(self.places)

    def __len__(self) -> int:
        return len(self.places)


def copied(matrix: Floats) -> Floats:
    copy = new_matrix(*matrix.shape)
    copy[:] = matrix
    return copy


def cached_blocks(matrix: Floats) -> Iterator[slice]:
    """Runs of the matrix's rows that stay in the processor's cache over several passes."""
    step = max(2**18 // max(matrix.shape[1], 1), 1)
    return (slice(start, start + step) for start in range(0, len(matrix), step))
