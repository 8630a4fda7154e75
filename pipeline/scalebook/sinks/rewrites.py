"""Find files that were merged or split, by their sums of hashes.

Sums are exact. So they tell where overlaps cannot: in data with few distinct rows, and in a small piece of a
large file.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from scalebook.apply.sketch import BITS, Sketch


def rewrites(
    new: Sequence[Sketch], old: Sequence[Sketch], total_of: Callable[[Sketch], int]
) -> Iterator[tuple[slice, slice]]:
    """Neighbouring new files and neighbouring old ones that add up to the same. Single files come first.

    One side is a single file or all of its files, since trying every pair of runs would take too long.
    """
    if not (new and old):
        return
    new_sums, old_sums = _RunningSums(new, total_of), _RunningSums(old, total_of)
    for singly in (True, False):
        for new_files in new_sums.wholes(singly):
            yield from ((new_files, run) for run in old_sums.runs_equal_to(*new_sums.of(new_files)))
        for old_files in old_sums.wholes(singly):
            yield from ((run, old_files) for run in new_sums.runs_equal_to(*old_sums.of(old_files)))


class _RunningSums:
    def __init__(self, sketches: Sequence[Sketch], total_of: Callable[[Sketch], int]) -> None:
        self._rows = np.cumsum([0, *(sketch.rows for sketch in sketches)])
        self._totals = np.cumsum([0, *map(total_of, sketches)])

    def wholes(self, singly: bool) -> list[slice]:
        count = len(self._rows) - 1
        return [slice(start, start + 1) for start in range(count)] if singly else [slice(0, count)]

    def of(self, files: slice) -> tuple[int, int]:
        """Their rows and their total."""
        rows, total = (int(sums[files.stop] - sums[files.start]) for sums in (self._rows, self._totals))
        return rows, total

    def runs_equal_to(self, rows: int, total: int) -> list[slice]:
        """At most one."""
        stops = np.searchsorted(self._rows, self._rows + rows).clip(max=len(self._rows) - 1)
        has_rows = self._rows[stops] - self._rows == rows
        has_total = (self._totals[stops] - self._totals - total) % 2**BITS == 0
        return [slice(int(start), int(stops[start])) for start in np.flatnonzero(has_rows & has_total)[:1]]
