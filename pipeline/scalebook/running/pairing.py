"""Pair the rows of two passes over one input. Each artifact cuts them into batches of its own."""

from collections.abc import Iterable, Iterator

import numpy as np

from scalebook.errors import DataError
from scalebook.numerics.arrays import Floats


def side_by_side(old: Iterable[Floats], new: Iterable[Floats], label: str) -> Iterator[tuple[Floats, Floats]]:
    """Each batch of `new`, after as many rows of `old`."""
    earlier, waiting = iter(old), list[Floats]()
    for rows in new:
        while sum(map(len, waiting)) < len(rows):
            if (more := next(earlier, None)) is None:
                raise _other_rows(label)
            waiting.append(more)
        joined = np.concatenate(waiting)
        yield joined[: len(rows)], rows
        waiting = [joined[len(rows) :]]
    if any(map(len, (*waiting, *earlier))):
        raise _other_rows(label)


def _other_rows(label: str) -> DataError:
    return DataError(f"the two artifacts find different rows in {label}", "Remove its empty rows and totals.")
