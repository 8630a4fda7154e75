"""joblib's threads, paced by the code that takes their results.

As it comes, joblib starts a task whenever one ends, so a slow consumer's results pile up. It also raises the
first error in time, polls for results every 10 ms, and leaves its threads running after an error. A back end
is joblib's way to change such things.
"""

import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from joblib import Parallel, delayed
from joblib.parallel import ThreadingBackend

Result = TypeVar("Result")


@contextmanager
def on_threads(calls: Iterable[Callable[[], Result]], workers: int) -> Iterator[Iterator[Result]]:
    """The first calls start at once. Leaving the block drops those that wait, and joins those that run."""
    parallel = Parallel(
        workers, _PacedThreads(), return_as="generator", verbose=0, pre_dispatch=workers, batch_size=1
    )
    results = parallel(delayed(call)() for call in calls)
    try:
        yield results
    finally:
        # Closing the generator would stop joblib too, but with a warning about the unused results.
        with suppress(_AbandonedError):
            results.throw(_AbandonedError())


class _AbandonedError(Exception):
    """No more results are wanted."""


class _PacedThreads(ThreadingBackend):  # type: ignore[misc]
    # joblib then calls retrieve_result for each task in turn, on the consumer's thread.
    supports_retrieve_callback = False
    supports_return_generator = True

    def configure(self, *arguments: Any, **options: Any) -> Any:
        workers = super().configure(*arguments, **options)
        # A finalizer also runs at the interpreter's exit, in case a pass was left unfinished.
        self.terminate = weakref.finalize(self, _join, self._get_pool())
        return workers

    def start_call(self) -> None:
        # joblib would draw a task for every thread at once. A task may hold its rows, so it draws one.
        self.parallel._cached_effective_n_jobs = 1

    def submit(self, func: Any, callback: Any = None) -> Any:
        return super().submit(func), callback

    def retrieve_result(self, out: Any, timeout: float | None = None) -> Any:
        job, start_next_task = out
        start_next_task()
        return self.retrieve_result_callback(job.get())


def _join(pool: Any) -> None:
    """Running tasks must end: a thread left inside Arrow or Polars can crash the interpreter's exit."""
    pool.terminate()
    pool.join()
