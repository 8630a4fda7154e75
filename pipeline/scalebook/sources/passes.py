"""Map a function over a source's tasks, on threads or on a cluster. The tasks are the same either way."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain, islice
from operator import call
from typing import TypeVar

from threadpoolctl import threadpool_limits

from scalebook.config import Reading
from scalebook.errors import ConfigError
from scalebook.files import digest
from scalebook.files.data_file import DataFile
from scalebook.files.locations import Location
from scalebook.parallel.cluster import on_cluster
from scalebook.parallel.threads import Execution, in_order
from scalebook.sources.batch import Batch
from scalebook.sources.contract import Contract
from scalebook.sources.formats import open_table
from scalebook.sources.input import Input
from scalebook.sources.table import Selection
from scalebook.sources.tasks import Inputs, Task, batches, grouped, share, task_rows

Result = TypeVar("Result")
Digests = Callable[[], dict[Location, str]]  # It waits for the files' digests.
_SMALL_BYTES = 2**24  # Digesting so many takes less time than importing joblib.


@contextmanager
def over_tasks(
    function: Callable[[Task], Result],
    source: Inputs,
    columns: Sequence[str],
    rows: int,
    execution: Execution,
    keep_text: bool = False,
) -> Iterator[Iterator[Result]]:
    if execution.scheduler is None:
        tasks = source.tasks(columns, rows, keep_text=keep_text, workers=execution.workers)
        with in_order(function, tasks, execution.workers) as results:
            yield results
        return
    calls = cluster_tasks(function, source, columns, rows, execution.scheduler, keep_text)
    with on_cluster(call, calls, execution.scheduler) as lists:
        yield chain.from_iterable(lists)


@contextmanager
def over_batches(
    function: Callable[[Batch], Result], source: Inputs, columns: Sequence[str], execution: Execution
) -> Iterator[Iterator[Result]]:
    """A pass over a few columns."""
    with over_tasks(partial(_each_batch, function), source, columns, task_rows(1), execution) as by_task:
        yield chain.from_iterable(by_task)


def _each_batch(function: Callable[[Batch], Result], task: Task) -> list[Result]:
    return [function(batch) for batch in batches(task)]


def cluster_tasks(
    function: Callable[[Task], Result],
    source: Inputs,
    columns: Sequence[str],
    rows: int,
    scheduler: str,
    keep_text: bool = False,
) -> list[Callable[[], list[Result]]]:
    """Calls that a worker can make, since each opens its own files."""
    if not source.files:
        raise ConfigError(
            "a cluster's workers read files, and this data is a frame", "Write it to Parquet first."
        )
    reader = _Reader(source.inputs[0].contract, source.inputs[0].reading, columns, rows, keep_text)
    return [partial(reader.run, function, work) for work in _assignments(source, reader, scheduler)]


@contextmanager
def digests_of(files: Sequence[DataFile], execution: Execution) -> Iterator[Digests]:
    """Large files are digested beside the caller's work. Leaving abandons that, so refusals stay quick."""
    if execution.scheduler:
        yield partial(_digests_from_cluster, files, execution.scheduler)
        return
    stop = threading.Event()
    digest_all = partial(_digests, files, stop)
    if sum(file.state[0] for file in files) < _SMALL_BYTES:
        yield digest_all
        return
    from scalebook.parallel.pool import on_threads

    # With one worker, joblib would use the caller's own thread.
    with on_threads([digest_all], workers=2) as results:
        try:
            yield cache(partial(next, results))
        finally:
            stop.set()


def _digests(files: Sequence[DataFile], stop: threading.Event) -> dict[Location, str]:
    return {file.path: digest.of_file(file.path, stop) for file in files}


def _digests_from_cluster(files: Sequence[DataFile], scheduler: str) -> dict[Location, str]:
    with on_cluster(digest.of_file, [file.from_anywhere().path for file in files], scheduler) as digests:
        return dict(zip([file.path for file in files], digests, strict=True))


@dataclass(frozen=True)
class _Assignment:
    """Tasks that one worker cuts from the files for itself."""

    files: list[DataFile]
    first_row: int
    only_task: int | None = None


@dataclass(frozen=True)
class _Reader:
    contract: Contract
    reading: Reading
    columns: Sequence[str]
    rows: int
    keep_text: bool

    def _open(self, file: DataFile) -> Input:
        return Input(open_table(file, self.contract, self.reading), self.contract, self.reading, file)

    def sizes(self, source: Input | DataFile) -> list[tuple[int, int]]:
        """Each chunk's rows, and its share of a task."""
        opened = source if isinstance(source, Input) else self._open(source)
        chunks = opened.chunks(Selection(self.columns, self.rows))
        return [(len(chunk.places), share(opened.table, chunk, self.rows)) for chunk in chunks]

    def run(self, function: Callable[[Task], Result], assignment: _Assignment) -> list[Result]:
        inputs = Inputs([self._open(file) for file in assignment.files])
        tasks = inputs.tasks(self.columns, self.rows, assignment.first_row, self.keep_text)
        if assignment.only_task is not None:
            tasks = islice(tasks, assignment.only_task, assignment.only_task + 1)
        with threadpool_limits(1, "blas"):
            return [function(task) for task in tasks]


def _assignments(source: Inputs, reader: _Reader, scheduler: str) -> list[_Assignment]:
    files = [file.from_anywhere() for file in source.files]
    seekable = [opened.table.seeks(reader.rows) for opened in source.inputs]
    # Row numbers run over all files, so workers first count the rows of those whose footer does not tell.
    streamed = [file for file, can_seek in zip(files, seekable, strict=True) if not can_seek]
    streamed_sizes: list[list[tuple[int, int]]] = []
    if streamed:
        with on_cluster(reader.sizes, streamed, scheduler) as results:
            streamed_sizes = list(results)
    shares: list[tuple[_Assignment, int]] = []
    first_row = 0
    for opened, file, can_seek in zip(source.inputs, files, seekable, strict=True):
        sizes = reader.sizes(opened) if can_seek else streamed_sizes.pop(0)
        if can_seek and len(sizes) > 1:
            shares += [(_Assignment([file], first_row, index), reader.rows) for index in range(len(sizes))]
        elif sizes:
            shares.append((_Assignment([file], first_row), sum(taken for _, taken in sizes)))
        first_row += sum(rows for rows, _ in sizes)
    return [
        replace(group[0], files=[assignment.files[0] for assignment in group])
        for group in grouped(shares, reader.rows)
    ]
