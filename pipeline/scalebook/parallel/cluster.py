"""Map over tasks on a Dask cluster."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from typing import Any, TypeVar

from scalebook.errors import InputOutputError, extra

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
    """A future is submitted as it is drawn, so only a few are drawn ahead of their use."""
    submitted = deque(islice(futures, 4 * max(_threads(client), 1)))
    while submitted:
        yield _result(client, submitted.popleft())
        submitted.extend(islice(futures, 1))


def _result(client: Any, future: Any) -> Any:
    from distributed import KilledWorker
    from distributed.comm import CommClosedError

    last_seen = time.monotonic()
    # Dask itself would wait for ever for a worker to join.
    while True:
        with suppress(TimeoutError, CancelledError):
            future.exception(timeout=1)
        if future.done():
            break
        if client.status == "running" and _threads(client):
            last_seen = time.monotonic()
        if client.status != "running" or time.monotonic() - last_seen > _SECONDS_WITHOUT_WORKERS:
            raise _lost()
    try:
        return future.result()
    except (KilledWorker, CancelledError, CommClosedError) as error:
        raise _lost() from error


def _threads(client: Any) -> int:
    try:
        return sum(client.nthreads().values())
    except OSError:
        raise _lost() from None


def _lost() -> InputOutputError:
    return InputOutputError(
        "the Dask cluster did not finish the job: its scheduler or all of its workers are out of reach",
        "Check the address, and that the workers have this scalebook and enough memory. Then retry.",
    )
