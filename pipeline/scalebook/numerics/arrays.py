"""NumPy array types. A matrix of data has one row per column of the table, so each is contiguous."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]


def new_matrix(columns: int, rows: int) -> Floats:
    """Not initialised. Arrow reuses memory, where NumPy would have the system clear it for each task."""
    return np.frombuffer(pa.allocate_buffer(8 * columns * rows)).reshape(columns, rows)


def cached_blocks(matrix: Floats) -> Iterator[slice]:
    """Runs of the matrix's rows that stay in the processor's cache over several passes."""
    step = max(2**16 // max(matrix.shape[1], 1), 1)
    return (slice(start, start + step) for start in range(0, len(matrix), step))
