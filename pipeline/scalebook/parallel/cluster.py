"""Map over tasks on a Dask cluster."""

import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

from scalebook.errors import InputOutputError, extra
from scalebook.parallel.threads import ahead

Task = TypeVar("Task")
Result = TypeVar("Result")
_SECONDS_WITHOUT_WORKERS = 60


@contextmanager
def on_cluster(
    function: Callable[[Task], Result], tasks: Iterable[Task], scheduler: str
) -> Iterator[Iterator[Result]]:
    """Give each task's result in task order. Dask runs a lost worker's tasks again."""
    with connected(scheduler) as client:
        # Inside a partial, Dask does not search the task's fields for its own collections.
        yield results(client, (client.submit(partial(function, task), pure=False) for task in tasks))


@contextmanager
def connected(scheduler: str) -> Iterator[Any]:
    with extra("dask", "--scheduler"):
        from distributed import Client
    try:
        client = Client(scheduler, timeout=10, set_as_default=False)
    except (OSError, ValueError):
        raise _lost() from None
    with client:
        yield client


def results(client: Any, futures: Iterator[Any]) -> Iterator[Any]:
    try:
        threads = sum(client.nthreads().values())
    except OSError:
        raise _lost() from None
    for future in ahead(futures, 4 * max(threads, 1)):
        yield _result(client, future)


def _result(client: Any, future: Any) -> Any:
    from distributed import KilledWorker

    last_seen = time.monotonic()
    try:
        # Dask itself would wait for ever for a worker to join.
        while client.status == "running" and time.monotonic() - last_seen < _SECONDS_WITHOUT_WORKERS:
            with suppress(TimeoutError):
                return future.result(timeout=1)
            if future.done() or client.nthreads():
                last_seen = time.monotonic()
    except (KilledWorker, CancelledError, OSError) as error:
        raise _lost() from error
    raise _lost()


def _lost() -> InputOutputError:
    return InputOutputError(
        "the Dask cluster did not finish the job: its scheduler or all of its workers are out of reach",
        "Check the address, and that the workers have this scalebook and enough memory. Then retry.",
    )
