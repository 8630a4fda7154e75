"""Map a function over a source's tasks, on threads or on a cluster. The tasks are the same either way."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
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
from scalebook.sources.contract import Contract
from scalebook.sources.formats import open_table
from scalebook.sources.input import Input
from scalebook.sources.table import Selection
from scalebook.sources.tasks import Inputs, Task, grouped, share

Result = TypeVar("Result")
Digests = Callable[[], dict[Location, str]]  # It waits for the files' digests.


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
        is_one_task = source.height is not None and source.height <= rows // 2
        with in_order(function, tasks, 1 if is_one_task else execution.workers) as results:
            yield results
        return
    calls = cluster_tasks(function, source, columns, rows, execution.scheduler, keep_text)
    with on_cluster(call, calls, execution.scheduler) as lists:
        yield chain.from_iterable(lists)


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
    return [partial(reader.run, function, one) for one in _assignments(source, reader, scheduler)]


@contextmanager
def digests_of(files: Sequence[DataFile], execution: Execution) -> Iterator[Digests]:
    """The work starts at once, and goes on beside the caller's."""

    def from_workers() -> dict[Location, str]:
        assert execution.scheduler is not None
        with on_cluster(
            digest.of_file, [file.from_anywhere().path for file in files], execution.scheduler
        ) as found:
            return dict(zip((file.path for file in files), list(found), strict=True))

    with digest.alongside(() if execution.scheduler else [file.path for file in files]) as local:
        yield from_workers if execution.scheduler else local.result


@dataclass(frozen=True)
class _Assignment:
    """Tasks that one worker cuts from the files for itself."""

    files: list[DataFile]
    first_row: int
    only: int | None = None


@dataclass(frozen=True)
class _Reader:
    contract: Contract
    reading: Reading
    columns: Sequence[str]
    rows: int
    keep_text: bool

    def _open(self, file: DataFile) -> Input:
        return Input(open_table(file, self.contract, self.reading), self.contract, self.reading, file)

    def sizes(self, one: Input | DataFile) -> list[tuple[int, int]]:
        """Each chunk's rows, and its share of a task."""
        one = one if isinstance(one, Input) else self._open(one)
        return [
            (len(chunk.places), share(one.table, chunk, self.rows))
            for chunk in one.chunks(Selection(self.columns, self.rows))
        ]

    def run(self, function: Callable[[Task], Result], assignment: _Assignment) -> list[Result]:
        tasks = Inputs([self._open(file) for file in assignment.files]).tasks(
            self.columns, self.rows, assignment.first_row, self.keep_text
        )
        with threadpool_limits(1, "blas"):
            return list(
                map(
                    function,
                    tasks if assignment.only is None else islice(tasks, assignment.only, assignment.only + 1),
                )
            )


def _assignments(source: Inputs, reader: _Reader, scheduler: str) -> list[_Assignment]:
    files = [file.from_anywhere() for file in source.files]
    seeks = [one.table.seeks(reader.rows) for one in source.inputs]
    # Row numbers run over all files, so workers first count the rows of those whose footer does not tell.
    streamed = [file for file, can in zip(files, seeks, strict=True) if not can]
    counted: list[list[tuple[int, int]]] = []
    if streamed:
        with on_cluster(reader.sizes, streamed, scheduler) as found:
            counted = list(found)[::-1]
    items: list[tuple[_Assignment, int]] = []
    first_row = 0
    for one, file, can in zip(source.inputs, files, seeks, strict=True):
        sizes = reader.sizes(one) if can else counted.pop()
        if can and len(sizes) > 1:
            items += [(_Assignment([file], first_row, index), reader.rows) for index in range(len(sizes))]
        elif sizes:
            items.append((_Assignment([file], first_row), sum(taken for _, taken in sizes)))
        first_row += sum(rows for rows, _ in sizes)
    return [
        _Assignment([assignment.files[0] for assignment in group], group[0].first_row, group[0].only)
        for group in grouped(items, reader.rows)
    ]
