"""The training rows as blocks of numbers and codes, and the places that keep them between passes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, pairwise
from typing import Any, Generic, TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from scalebook.design.evaluate import Values
from scalebook.design.levels import Coded, LevelInput
from scalebook.files.spool import Spool
from scalebook.numerics.arrays import Floats, Mask, copied
from scalebook.parallel.cluster import results
from scalebook.parallel.threads import in_order
from scalebook.sources.tasks import Task
from scalebook.statistics.folds import Fold

MEMORY = 2**26  # bytes of rows that stay in memory
RUN_ROWS = 2**14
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

    def runs(self, rows: int = RUN_ROWS) -> Iterator["TrainingBlock"]:
        """Copies, of a size that stays in the processor's cache while the steps are evaluated."""
        count = -(-len(self) // rows)
        for start, stop in pairwise(len(self) * run // count for run in range(count + 1)):
            levels = {
                name: Coded(coded.levels, coded.codes[start:stop].astype(np.int32))
                for name, coded in self.levels.items()
            }
            yield replace(
                self,
                numbers=copied(self.numbers[:, start:stop]),
                levels=levels,
                weights=None if self.weights is None else self.weights[start:stop].copy(),
                first_row=self.first_row + start,
            )

    def values(self, categories: Sequence[LevelInput] = ()) -> Values:
        codes = {}
        for category in categories:
            coded = self.levels[category.column]
            resolved = [category.resolved(category.code_of(level)) for level in coded.levels]
            codes[category.column] = np.array(resolved, np.int64)[coded.codes]
        complete = {name for name, has_gaps in zip(self.columns, self.gaps, strict=True) if not has_gaps}
        return Values(len(self), dict(zip(self.columns, self.numbers, strict=True)), codes, complete)


class Blocks(ExitStack, ABC, Generic[Item]):
    """The blocks are the same, and come in the same order, wherever they are kept."""

    workers: int | None = None

    @abstractmethod
    def map(self, function: Callable[[Item], Result]) -> Iterator[Result]:
        """One pass."""

    def derived(self, function: Callable[[Item], Result]) -> "Blocks[Result]":
        """Keep what the function makes of each block."""
        kept = SpooledBlocks[Result](self.workers, 3 * MEMORY)
        for item in self.map(function):
            kept.spool.append(item)
        return kept


class SpooledBlocks(Blocks[Item]):
    def __init__(self, workers: int | None, memory: int) -> None:
        super().__init__()
        self.spool = self.enter_context(Spool[Item](memory))
        self.workers = workers

    def map(self, function: Callable[[Item], Result]) -> Iterator[Result]:
        with in_order(partial(self._apply, function), range(len(self.spool)), self.workers) as outputs:
            yield from outputs

    def _apply(self, function: Callable[[Item], Result], index: int) -> Result:
        return function(self.spool.get(index))


class ClusterBlocks(Blocks[Item]):
    """They stay with the workers. Dask spills them to disk, and makes a lost worker's again."""

    def __init__(self, client: Any, futures: list[Any]) -> None:
        """Each future holds the blocks of one or more tasks, as a list for each task."""
        super().__init__()
        self._client, self._futures = client, futures

    def map(self, function: Callable[[Item], Result]) -> Iterator[Result]:
        for by_task in results(self._client, self._submitted(function)):
            yield from chain.from_iterable(by_task)

    def derived(self, function: Callable[[Item], Result]) -> "Blocks[Result]":
        return ClusterBlocks(self._client, list(self._submitted(function)))

    def _submitted(self, function: Callable[[Item], Any]) -> Iterator[Any]:
        for future in self._futures:
            yield self._client.submit(partial(_on_worker, function), future, pure=False)


def _on_worker(function: Callable[[Item], Result], by_task: list[list[Item]]) -> list[list[Result]]:
    with threadpool_limits(1, "blas"):
        return [[function(block) for block in blocks] for blocks in by_task]


class RereadBlocks(Blocks[TrainingBlock]):
    """For a fit that was not expected to need its rows again. Each pass reads the source."""

    def __init__(
        self,
        over_tasks: Callable[[Callable[[Task], Any]], AbstractContextManager[Iterator[Any]]],
        blocks_of: Callable[[Task], list[TrainingBlock]],
    ) -> None:
        super().__init__()
        self._over_tasks, self._blocks_of = over_tasks, blocks_of

    def map(self, function: Callable[[TrainingBlock], Result]) -> Iterator[Result]:
        with self._over_tasks(partial(_on_task, function, self._blocks_of)) as by_task:
            yield from chain.from_iterable(by_task)


def _on_task(
    function: Callable[[Item], Result], blocks_of: Callable[[Task], list[Item]], task: Task
) -> list[Result]:
    return [function(block) for block in blocks_of(task)]
