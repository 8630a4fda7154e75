"""joblib's threads, paced by the code that takes their results.

As it comes, joblib starts a task whenever one ends, so a slow consumer's results pile up. It also raises the
first error in time, polls for results every 10 ms, and leaves its threads running after an error. A back end
is joblib's way to change such things.
"""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from joblib import Parallel, delayed
from joblib.parallel import ParallelBackendBase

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


class _PacedThreads(ParallelBackendBase):  # type: ignore[misc]
    """joblib's own pool takes 2 ms to start and stop, and a Poisson fit makes hundreds of short passes."""

    # joblib then calls retrieve_result for each task in turn, on the consumer's thread.
    supports_retrieve_callback = False
    supports_return_generator = True
    uses_threads = True

    def effective_n_jobs(self, n_jobs: int) -> int:
        return n_jobs

    def configure(self, n_jobs: int, parallel: Any, **options: Any) -> int:
        self.parallel, self._threads = parallel, ThreadPoolExecutor(n_jobs)
        return n_jobs

    def start_call(self) -> None:
        # joblib would draw a task for every thread at once. A task may hold its rows, so it draws one.
        self.parallel._cached_effective_n_jobs = 1

    def submit(self, func: Any, callback: Any = None) -> Any:
        return self._threads.submit(func), callback

    def retrieve_result(self, out: Any, timeout: float | None = None) -> Any:
        future, start_next_task = out
        start_next_task()
        return future.result()

    def terminate(self) -> None:
        """Running tasks must end: a thread left inside Arrow or Polars can crash the interpreter's exit."""
        self._threads.shutdown(cancel_futures=True)
