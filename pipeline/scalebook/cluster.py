"""Map over tasks on a Dask cluster, through joblib's backend."""

import pickle
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import joblib

from scalebook.errors import InputOutputError, ScalebookError, extra

Task = TypeVar("Task")
Result = TypeVar("Result")
_PATIENCE = 60  # seconds without any worker


def _call(packed: str) -> Any:
    function, task = pickle.loads(bytes.fromhex(packed))
    try:
        return function(task), None
    except ScalebookError as error:  # Raised in task order, so the first bad row is the one reported.
        return None, error


@contextmanager
def on_cluster(
    function: Callable[[Task], Result], tasks: Iterable[Task], scheduler: str
) -> Iterator[Iterator[Result]]:
    """Give each task's result in task order. Dask runs a lost worker's tasks again."""
    with extra("dask", "--scheduler"):
        from distributed import Client
    pending: set[Any] = set()

    class Watched(Client):  # type: ignore[misc]
        def submit(self, *arguments: Any, **options: Any) -> Any:
            pending.add(future := super().submit(*arguments, **options))
            return future

    def results(outcomes: Iterator[Any]) -> Iterator[Result]:
        while True:
            try:
                result, refusal = next(outcomes)
            except StopIteration:
                return
            except (OSError, joblib.parallel.TimeoutError, CancelledError) as error:
                raise _lost() from error
            if refusal:
                raise refusal
            yield result

    try:
        client = Watched(scheduler, timeout=10)
    except (OSError, ValueError):
        raise _lost() from None
    done = threading.Event()
    with client, joblib.parallel_config(backend="dask", wait_for_workers_timeout=_PATIENCE):
        pool = joblib.Parallel(-1, return_as="generator", batch_size=1)
        watchdog = threading.Thread(target=_watch, args=(client, pending, pool, done), daemon=True)
        # joblib would scatter a large argument, to be lost with its worker. It leaves text in the task.
        try:
            outcomes = pool(joblib.delayed(_call)(pickle.dumps((function, task)).hex()) for task in tasks)
        except OSError:
            raise _lost() from None
        watchdog.start()
        try:
            yield results(outcomes)
        finally:
            done.set()
            with suppress(InterruptedError):  # Cancels what is left, without joblib's warning about it.
                outcomes.throw(InterruptedError)


def _watch(client: Any, pending: set[Any], pool: Any, done: threading.Event) -> None:
    """joblib waits forever for a task that Dask has given up on. A timeout of 0 ends that wait."""
    last_seen = time.monotonic()
    while not done.wait(0.5):
        futures = list(pending)
        pending.difference_update(future for future in futures if future.status == "finished")
        failed = client.status != "running" or any(
            future.status in ("error", "cancelled") for future in futures
        )
        with suppress(Exception):
            if not failed and client.nthreads():
                last_seen = time.monotonic()
        if failed or time.monotonic() - last_seen > _PATIENCE:
            pool.timeout = 0
            return


def _lost() -> InputOutputError:
    return InputOutputError(
        "the Dask cluster did not finish the job: its scheduler or all of its workers are out of reach",
        "Check the address, and that the workers have this scalebook and enough memory. Then retry.",
    )
