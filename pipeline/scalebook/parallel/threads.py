"""Map over tasks on threads or on a Dask cluster, in order and in bounded memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

import polars as pl

from scalebook.errors import ConfigError

Task = TypeVar("Task")
Result = TypeVar("Result")
Pending = TypeVar("Pending")

# Called with the step's name, the rows done and, where known, the rows in all.
Progress = Callable[[str, int, int | None], None]


def _silent(step: str, done: int, total: int | None) -> None:
    """A named function, since a cluster's tasks are pickled."""


# Where jobs that start in this context report their progress. The command line draws a bar from it.
PROGRESS: ContextVar[Progress] = ContextVar("progress", default=_silent)


@dataclass(frozen=True)
class Execution:
    """How a pass over the data runs. It never changes a result."""

    workers: int | None = None
    scheduler: str | None = None  # the address of a Dask scheduler
    progress: Progress = _silent

    @classmethod
    def of_job(cls, workers: int | None, scheduler: str | None) -> "Execution":
        if workers is not None and (not isinstance(workers, int) or workers < 1):
            raise ConfigError(f"workers is {workers!r}", "Give a whole number of 1 or more.")
        return cls(workers, scheduler, PROGRESS.get())


def default_workers() -> int:
    # Polars counts the cores that a container allows. Past eight threads, memory grows faster than speed.
    return min(pl.thread_pool_size(), 8)


@contextmanager
def in_order(
    function: Callable[[Task], Result], tasks: Iterable[Task], workers: int | None
) -> Iterator[Iterator[Result]]:
    """Give each task's result, or raise its error, in task order whatever the number of workers."""
    workers = workers or default_workers()
    if workers == 1:
        yield map(function, tasks)
        return
    pool = ThreadPoolExecutor(workers)
    try:
        futures = (pool.submit(function, task) for task in tasks)
        yield (future.result() for future in ahead(futures, workers + 1))
    finally:
        # Running tasks must end: a thread left inside Arrow or Polars can crash the interpreter's exit.
        pool.shutdown(cancel_futures=True)


def ahead(items: Iterator[Pending], count: int) -> Iterator[Pending]:
    """Draw items `count` ahead of their use. An error in drawing one waits for the items before it."""
    drawn: deque[Pending] = deque()
    try:
        for item in items:
            drawn.append(item)
            if len(drawn) >= count:
                yield drawn.popleft()
    except Exception:
        yield from drawn
        raise
    yield from drawn
