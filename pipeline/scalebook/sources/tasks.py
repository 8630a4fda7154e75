"""Opened inputs, cut into tasks."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import TypeVar

import numpy as np

from scalebook.config import Reading
from scalebook.parallel.threads import in_order
from scalebook.sources.batch import Batch
from scalebook.sources.contract import Contract
from scalebook.sources.input import Input, Piece, joined
from scalebook.sources.source import Part
from scalebook.sources.table import Chunk, Selection, Table, left_out

# About 64 MB of Float64 per task: large enough to hide Python's overhead, small enough for flat memory.
_TASK_CELLS = 2**23
_TASK_ROWS = 2**17
_OPENED_AT_ONCE = 8
Task = list[Piece]
Item = TypeVar("Item")


def task_rows(width: int) -> int:
    return max(min(_TASK_CELLS // max(width, 1), _TASK_ROWS), min(2048, _TASK_ROWS))


def batches(task: Task) -> Iterator[Batch]:
    """Typed files of one layout share a batch, since checking each by itself costs more than its rows do."""
    for _, group in groupby(task, lambda piece: piece.input.layout):
        pieces = list(group)
        batch = joined(pieces)
        for piece, (start, stop) in zip(pieces, batch.spans(), strict=True):
            if piece.input.repeated_keys:
                piece.input.check_keys(batch.pick(np.arange(start, stop)))
        yield batch


def share(table: Table, chunk: Chunk, rows: int) -> int:
    """How much of a task the chunk takes. Only whole tables, such as small files, share a task."""
    return len(chunk.places) * (4 if table.cells else 2) if chunk.whole else rows


def grouped(items: Iterable[tuple[Item, int]], room: int) -> Iterator[list[Item]]:
    group: list[Item] = []
    held = 0
    for item, size in items:
        if group and held + size > room:
            yield group
            group, held = [], 0
        group.append(item)
        if (held := held + max(size, 1)) >= room:
            yield group
            group, held = [], 0
    if group:
        yield group


@dataclass(frozen=True)
class Inputs:
    inputs: list[Input]
    parts: Sequence[Part] = ()  # that the inputs were opened from. A frame has none.

    @classmethod
    def of_parts(cls, parts: Sequence[Part], contract: Contract, reading: Reading) -> "Inputs":
        threads = _OPENED_AT_ONCE if len(parts) > 1 and parts[0].is_slow_to_open else 1
        with in_order(lambda part: part.open_chosen(contract, reading), parts, threads) as inputs:
            return cls(list(inputs), parts)

    @classmethod
    def of_table(cls, table: Table, contract: Contract, reading: Reading) -> "Inputs":
        return cls([Input(table, contract, reading)])

    @cached_property
    def height(self) -> int | None:
        heights = [None if opened.where else opened.table.height for opened in self.inputs]
        return None if None in heights else sum(filter(None, heights))

    def count(self) -> int:
        if self.height is not None:
            return self.height
        return sum(len(piece.chunk.places) for task in self.tasks(None, 2**14) for piece in task)

    def count_left_out(self) -> int:
        filtered = Inputs([opened for opened in self.inputs if opened.where])
        return sum(left_out(piece.chunk.passed) for task in filtered.tasks((), 2**14) for piece in task)

    def tasks(
        self,
        columns: Sequence[str] | None,
        rows: int,
        first_row: int = 0,
        keep_text: bool = False,
        workers: int | None = 1,
    ) -> Iterator[Task]:
        """Tasks of about `rows` rows. `None` asks for every column, and `keep_text` for numbers' own text."""

        def pieces() -> Iterator[tuple[Piece, int]]:
            start = first_row
            for opened in self.inputs:
                wanted = Selection(list(opened.schema) if columns is None else columns, rows, workers=workers)
                for chunk in opened.chunks(wanted, start, keep_text):
                    yield Piece(opened, chunk, start), share(opened.table, chunk, rows)
                    start += len(chunk.places)

        return grouped(pieces(), rows)
