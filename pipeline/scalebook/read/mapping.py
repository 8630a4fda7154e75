"""Map a function over a source's tasks, on threads or on a cluster. The tasks are the same either way."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import TypeVar

from threadpoolctl import threadpool_limits

from scalebook import digest
from scalebook.cluster import on_cluster
from scalebook.config import Reading
from scalebook.errors import ConfigError
from scalebook.locations import Location
from scalebook.parallel import Pace, in_order
from scalebook.read.contract import Needs
from scalebook.read.files import DataFile
from scalebook.read.source import Input, Source, Task, grouped, share

Result = TypeVar("Result")


@contextmanager
def over_tasks(
    function: Callable[[Task], Result], source: Source, columns: Sequence[str], rows: int, pace: Pace
) -> Iterator[Iterator[Result]]:
    if pace.scheduler is None:
        with in_order(function, source.tasks(columns, rows), pace.workers) as results:
            yield results
        return
    if not source.files:
        raise ConfigError(
            "a cluster's workers read files, and this data is a frame", "Write it to Parquet first."
        )
    reader = _Reader(source.inputs[0].needs, source.inputs[0].reading, columns, rows)
    with on_cluster(
        partial(reader.run, function), _errands(source, reader, pace.scheduler), pace.scheduler
    ) as lists:
        yield chain.from_iterable(lists)


@contextmanager
def digests_of(files: Sequence[DataFile], pace: Pace) -> Iterator[Callable[[], dict[Location, str]]]:
    """Gives a function that waits for the files' digests."""

    def from_workers() -> dict[Location, str]:
        assert pace.scheduler is not None
        with on_cluster(
            digest.of_file, [file.from_anywhere().path for file in files], pace.scheduler
        ) as found:
            return dict(zip((file.path for file in files), list(found), strict=True))

    with digest.alongside(() if pace.scheduler else [file.path for file in files]) as local:
        yield from_workers if pace.scheduler else local.result


@dataclass(frozen=True)
class _Errand:
    """Tasks that one worker cuts from the files for itself."""

    files: list[DataFile]
    first_row: int
    only: int | None = None


@dataclass(frozen=True)
class _Reader:
    needs: Needs
    reading: Reading
    columns: Sequence[str]
    rows: int

    def _open(self, file: DataFile) -> Input:
        return Input(file.open(self.needs, self.reading), self.needs, self.reading, file)

    def sizes(self, one: Input | DataFile) -> list[tuple[int, int]]:
        """Each chunk's rows, and its share of a task."""
        one = one if isinstance(one, Input) else self._open(one)
        return [
            (len(chunk.places), share(one.table, chunk, self.rows))
            for chunk in one.chunks(self.columns, self.rows)
        ]

    def run(self, function: Callable[[Task], Result], errand: _Errand) -> list[Result]:
        tasks = Source([self._open(file) for file in errand.files]).tasks(
            self.columns, self.rows, errand.first_row
        )
        with threadpool_limits(1, "blas"):
            return list(
                map(function, tasks if errand.only is None else islice(tasks, errand.only, errand.only + 1))
            )


def _errands(source: Source, reader: _Reader, scheduler: str) -> list[_Errand]:
    files = [file.from_anywhere() for file in source.files]
    seeks = [one.table.seeks(reader.rows) for one in source.inputs]
    # Row numbers run over all files, so workers first count the rows of those whose footer does not tell.
    streamed = [file for file, can in zip(files, seeks, strict=True) if not can]
    counted: list[list[tuple[int, int]]] = []
    if streamed:
        with on_cluster(reader.sizes, streamed, scheduler) as found:
            counted = list(found)[::-1]
    items: list[tuple[_Errand, int]] = []
    first_row = 0
    for one, file, can in zip(source.inputs, files, seeks, strict=True):
        sizes = reader.sizes(one) if can else counted.pop()
        if can and len(sizes) > 1:
            items += [(_Errand([file], first_row, index), reader.rows) for index in range(len(sizes))]
        elif sizes:
            items.append((_Errand([file], first_row), sum(taken for _, taken in sizes)))
        first_row += sum(rows for rows, _ in sizes)
    return [
        _Errand([errand.files[0] for errand in group], group[0].first_row, group[0].only)
        for group in grouped(items, reader.rows)
    ]
