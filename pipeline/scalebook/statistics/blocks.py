"""The training rows as blocks of numbers and codes, for the passes after the first."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, Generic, TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from scalebook.design.evaluate import Values
from scalebook.design.levels import Coded, LevelInput
from scalebook.files.spool import Spool
from scalebook.numerics.arrays import Floats, Mask, copied
from scalebook.parallel.cluster import results
from scalebook.parallel.threads import Execution, in_order
from scalebook.sources.passes import over_tasks
from scalebook.sources.tasks import Inputs, Task

MEMORY = 2**26  # bytes of rows that stay in memory
RUN_ROWS = 2**14
Fold = int | str
Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class TrainingBlock:
    """Training rows of one fold, before any step."""

    fold: Fold
    columns: tuple[str, ...]  # the numeric inputs, any exposure or offset, and any target
    numbers: Floats
    gaps: Mask
    levels: dict[str, Coded]
    weights: Floats | None
    first_row: int

    def __len__(self) -> int:
        return int(self.numbers.shape[1])

    def column(self, name: str | None) -> Floats | None:
        return None if name is None else self.numbers[self.columns.index(name)]

    def runs(self) -> Iterator["TrainingBlock"]:
        """Copies, of a size that stays in the processor's cache while the steps are evaluated."""
        pieces = -(-len(self) // RUN_ROWS)
        for start, stop in pairwise(len(self) * piece // pieces for piece in range(pieces + 1)):
            yield replace(
                self,
                numbers=copied(self.numbers[:, start:stop]),
                levels={
                    name: Coded(one.levels, one.codes[start:stop].astype(np.int32))
                    for name, one in self.levels.items()
                },
                weights=None if self.weights is None else self.weights[start:stop].copy(),
                first_row=self.first_row + start,
            )

    def values(self, categories: Sequence[LevelInput] = ()) -> Values:
        codes = {}
        for one in categories:
            levels, rows = self.levels[one.column]
            codes[one.column] = np.array([one.resolved(one.code_of(level)) for level in levels], np.int64)[
                rows
            ]
        complete = {name for name, has_gaps in zip(self.columns, self.gaps, strict=True) if not has_gaps}
        return Values(len(self), dict(zip(self.columns, self.numbers, strict=True)), codes, complete)


class Blocks(ExitStack, ABC, Generic[Item]):
    """The blocks are the same, and come in the same order, wherever they are kept."""

    workers: int | None = None

    @abstractmethod
    def map(self, function: Callable[[Item], Result]) -> Iterator[Result]: ...

    def derived(self, function: Callable[[Item], Result]) -> "Blocks[Result]":
        """Keep what the function makes of each block."""
        kept = SpooledBlocks[Result](self.workers, 4 * MEMORY)
        for item in self.map(function):
            kept.spool.append(item)
        return kept


class SpooledBlocks(Blocks[Item]):
    def __init__(self, workers: int | None, memory: int = MEMORY) -> None:
        super().__init__()
        self.spool = self.enter_context(Spool[Item](memory))
        self.workers = workers

    def map(self, function: Callable[[Item], Result]) -> Iterator[Result]:
        with in_order(
            lambda index: function(self.spool.get(index)), range(len(self.spool)), self.workers
        ) as found:
            yield from found


def _each(function: Callable[[Any], Any], nested: list[list[Any]]) -> list[list[Any]]:
    with threadpool_limits(1, "blas"):
        return [[function(item) for item in items] for items in nested]


class ClusterBlocks(Blocks[Item]):
    """They stay with the workers. Dask spills them to disk, and makes a lost worker's again."""

    def __init__(self, client: Any, futures: list[Any]) -> None:
        super().__init__()
        self._client, self._futures = client, futures

    def _submitted(self, function: Callable[[Item], Any]) -> Iterator[Any]:
        return (self._client.submit(partial(_each, function), future, pure=False) for future in self._futures)

    def map(self, function: Callable[[Item], Result]) -> Iterator[Result]:
        return (
            item
            for nested in results(self._client, self._submitted(function))
            for items in nested
            for item in items
        )

    def derived(self, function: Callable[[Item], Result]) -> "Blocks[Result]":
        return ClusterBlocks(self._client, list(self._submitted(function)))


def _on_blocks(
    function: Callable[[TrainingBlock], Result], blocks_of: Callable[[Task], list[TrainingBlock]], task: Task
) -> list[Result]:
    return list(map(function, blocks_of(task)))


class RereadBlocks(Blocks[TrainingBlock]):
    """For a fit that was not expected to need its rows again."""

    def __init__(
        self,
        blocks_of: Callable[[Task], list[TrainingBlock]],
        source: Inputs,
        columns: Sequence[str],
        rows: int,
        execution: Execution,
    ) -> None:
        super().__init__()
        self._blocks_of, self._pass = blocks_of, (source, columns, rows, execution)

    def map(self, function: Callable[[TrainingBlock], Result]) -> Iterator[Result]:
        with over_tasks(partial(_on_blocks, function, self._blocks_of), *self._pass) as lists:
            yield from (item for items in lists for item in items)
