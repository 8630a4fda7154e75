"""Find two files that hold one table, whatever their formats and the order of their rows."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from scalebook.design.levels import read_levels
from scalebook.errors import DataError
from scalebook.numerics.sample import scrambled
from scalebook.parallel.threads import Execution
from scalebook.sources import values
from scalebook.sources.batch import Batch
from scalebook.sources.contract import Use
from scalebook.sources.passes import over_tasks
from scalebook.sources.tasks import Inputs, Task, batches, task_rows
from scalebook.sources.words import sha256_of
from scalebook.split.labels import Hashes

_KEPT = 128  # hashes of each file
# Files with few distinct rows share them by chance, and so do very short ones.
_DISTINCT_SHARE, _FEWEST_ROWS, _FEWEST_IN_ORDER = 0.8, 8, 30
_SHARED_SHARE = 0.9
_FIRST_COLUMNS = 2


@dataclass(frozen=True)
class _Rows:
    """Of one file: the lowest of its rows' distinct hashes, and a sum that depends on their order."""

    count: int
    lowest: Hashes
    repeats: Hashes  # how many rows have each
    in_order: int

    @classmethod
    def of(cls, hashes: Hashes, positions: np.ndarray) -> "_Rows":
        lowest, repeats = np.unique(hashes, return_counts=True)
        in_order = int(scrambled(hashes + positions.astype(np.uint64)).sum())
        return cls(len(hashes), lowest[:_KEPT].copy(), repeats[:_KEPT].astype(np.uint64), in_order)

    def merge(self, other: "_Rows") -> "_Rows":
        lowest, places = np.unique(np.append(self.lowest, other.lowest), return_inverse=True)
        repeats = np.bincount(places, np.append(self.repeats, other.repeats)).astype(np.uint64)
        in_order = (self.in_order + other.in_order) % 2**64
        return _Rows(self.count + other.count, lowest[:_KEPT], repeats[:_KEPT], in_order)

    @property
    def are_distinct(self) -> bool:
        return len(self.lowest) >= max(_FEWEST_ROWS, _DISTINCT_SHARE * float(self.repeats.sum()))

    def up_to(self, other: "_Rows") -> int:
        """How many of its hashes the other would have kept, if it had those rows."""
        is_whole = len(other.lowest) < _KEPT
        return len(self.lowest) if is_whole else int(np.count_nonzero(self.lowest <= other.lowest[-1]))


def refuse_repeated_tables(
    sources: Sequence[Inputs], uses: Sequence[tuple[str, Use]], execution: Execution, is_within_first: bool
) -> None:
    """Files of the first source are compared with each other only if `is_within_first`."""
    shared = [
        (name, use)
        for name, use in uses
        if all(name in opened.schema for source in sources for opened in source.inputs)
    ]
    if not shared:
        return
    # Rows that differ in a few columns differ. Most sources are cleared so, without reading the others.
    attempts = [shared[:_FIRST_COLUMNS], shared] if len(shared) > _FIRST_COLUMNS else [shared]
    for columns in attempts:
        first, *others = (_rows_by_file(source, columns, execution) for source in sources)
        files = first | {label: rows for by_file in others for label, rows in by_file.items()}
        repeat = _first_repeat(files, first, is_within_first)
        if repeat is None and all(rows.are_distinct for rows in files.values()):
            return
    if repeat:
        copy, original = repeat
        raise DataError(
            f"{copy} repeats the rows of {original}, so validation rows would be trained on",
            "Remove one of the two, or split by a key.",
        )


def _first_repeat(
    files: Mapping[str, _Rows], first: Collection[str], is_within_first: bool
) -> tuple[str, str] | None:
    """A file, and the file of the first source that it repeats."""
    owners: dict[object, str] = {}
    for label, rows in files.items():
        hashes = rows.lowest.tolist() if rows.are_distinct else []
        order = (rows.count, rows.in_order)
        if is_within_first or label not in first:
            if order in owners and rows.count >= _FEWEST_IN_ORDER:
                return label, owners[order]
            for original, count in Counter(owners[value] for value in hashes if value in owners).items():
                comparable = min(rows.up_to(files[original]), files[original].up_to(rows))
                if count >= max(_FEWEST_ROWS, _SHARED_SHARE * comparable):
                    return label, original
        if label in first:
            for value in (order, *hashes):
                owners.setdefault(value, label)
    return None


def _rows_by_file(source: Inputs, uses: Sequence[tuple[str, Use]], execution: Execution) -> dict[str, _Rows]:
    files: dict[str, _Rows] = {}
    names = [name for name, _ in uses]
    with over_tasks(partial(_task_rows, uses), source, names, task_rows(len(names)), execution) as by_task:
        for pieces in by_task:
            for label, hashes in pieces:
                start = files[label].count if label in files else 0
                rows = _Rows.of(hashes, np.arange(start, start + len(hashes)))
                files[label] = files[label].merge(rows) if start else rows
    return files


def _task_rows(uses: Sequence[tuple[str, Use]], task: Task) -> list[tuple[str, Hashes]]:
    labels, pieces = iter(piece.input.label for piece in task), []
    for batch in batches(task):
        hashes = _hashes(batch, uses)
        pieces += [(next(labels), hashes[start:stop]) for start, stop in batch.spans()]
    return pieces


def _hashes(batch: Batch, uses: Sequence[tuple[str, Use]]) -> Hashes:
    """A cell that cannot be read counts as missing. The pass that needs its value reports it."""
    hashes = np.zeros(len(batch), np.uint64)
    for name, use in uses:
        if use == "number":
            # One format may hold as Float32 what another holds as text.
            with np.errstate(over="ignore"):
                narrow = np.nan_to_num(values.number(batch, name) + 0.0, nan=np.inf).astype(np.float32)
            cells = narrow.view(np.uint32).astype(np.uint64)
        else:
            levels, codes = read_levels(batch, name)
            texts = pl.Series([level or "" for level in levels], dtype=pl.String)
            cells = sha256_of(texts).view("<u8")[:, 0][codes] if len(codes) else hashes
        hashes = scrambled(hashes + cells)
    return hashes
