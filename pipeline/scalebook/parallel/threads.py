"""Map over tasks on joblib's threads, in order and in bounded memory."""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from operator import call
from typing import NoReturn, TypeVar

import polars as pl

from scalebook.errors import ConfigError

Task = TypeVar("Task")
Result = TypeVar("Result")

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
    with closing(_results(_calls(function, tasks), workers)) as results:
        yield results


def _results(calls: Iterator[Callable[[], Result]], workers: int) -> Generator[Result, None, None]:
    first_two = list(islice(calls, 2))
    # A tiny job has one task, and is spared the import of joblib.
    if len(first_two) < 2:
        yield from map(call, first_two)
        return
    from scalebook.parallel.pool import on_threads

    calls = chain(iter(first_two), calls)
    del first_two  # A task may hold its rows, which must not stay for the whole pass.
    with on_threads(calls, workers) as results:
        # `yield from` would close joblib's generator before on_threads could stop it quietly.
        for result in results:  # noqa: UP028
            yield result


def _calls(function: Callable[[Task], Result], tasks: Iterable[Task]) -> Iterator[Callable[[], Result]]:
    """An error in making a task takes that task's turn, after the results of those before it."""
    try:
        for task in tasks:
            yield partial(function, task)
    except Exception as error:
        yield partial(_raise, error)


def _raise(error: Exception) -> NoReturn:
    raise error
