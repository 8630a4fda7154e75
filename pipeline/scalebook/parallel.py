"""Map over tasks with joblib, in order and in bounded memory."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

import joblib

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
class Pace:
    """How a pass over the data runs. It never changes a result."""

    workers: int | None = None
    scheduler: str | None = None  # the address of a Dask scheduler
    progress: Progress = _silent

    @classmethod
    def of_job(cls, workers: int | None, scheduler: str | None) -> "Pace":
        if workers is not None and (not isinstance(workers, int) or workers < 1):
            raise ConfigError(f"workers is {workers!r}", "Give a whole number of 1 or more.")
        return cls(workers, scheduler, PROGRESS.get())


def default_workers() -> int:
    # Past eight threads, memory grows faster than speed.
    return int(min(joblib.cpu_count(), 8))


@contextmanager
def in_order(
    function: Callable[[Task], Result], tasks: Iterable[Task], workers: int | None
) -> Iterator[Iterator[Result]]:
    """Give each task's result, or raise its error, in task order whatever the number of workers."""
    workers = workers or default_workers()
    turn = threading.Condition()
    taken, stopped = 0, False

    def attempt(number: int, task: Task | Exception) -> tuple[Result] | Exception:
        # joblib would run ahead of a slow consumer and pile up results.
        with turn:
            turn.wait_for(lambda: stopped or number <= taken + workers)
        if stopped or isinstance(task, Exception):
            return task if isinstance(task, Exception) else InterruptedError()
        try:
            return (function(task),)  # In a tuple, since a result may itself be an exception.
        except Exception as error:
            return error

    def guarded() -> Iterator[Task | Exception]:
        try:
            for task in tasks:
                yield task
                if stopped:
                    return
        except Exception as error:
            error.__suppress_context__ = True  # joblib draws tasks inside an except block of its own.
            yield error

    def results() -> Iterator[Result]:
        nonlocal taken
        for outcome in outcomes:
            if isinstance(outcome, Exception):
                raise outcome
            yield outcome[0]
            with turn:
                taken += 1
                turn.notify_all()

    pool = joblib.Parallel(
        workers, backend="threading", return_as="generator", batch_size=1, pre_dispatch="n_jobs"
    )
    outcomes = pool(joblib.delayed(attempt)(number, task) for number, task in enumerate(guarded()))
    try:
        yield results()
    finally:
        with turn:
            stopped = True
            turn.notify_all()
        # Let running tasks end: a thread left inside Arrow or Polars can crash the interpreter's exit.
        for _ in outcomes:
            pass
