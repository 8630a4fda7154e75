"""Map a function over a source's tasks, on threads or on a cluster. The tasks are the same either way."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain, groupby, islice, repeat
from operator import call, itemgetter
from typing import TypeVar

from threadpoolctl import threadpool_limits

from scalebook.config import Reading
from scalebook.files import digest
from scalebook.parallel.cluster import on_cluster
from scalebook.parallel.threads import Execution, in_order
from scalebook.sources.batch import Batch
from scalebook.sources.contract import Contract
from scalebook.sources.input import Input, Piece
from scalebook.sources.source import Part, versions_of
from scalebook.sources.table import Selection, loaded
from scalebook.sources.tasks import Inputs, Task, batches, grouped, share, task_rows

Result = TypeVar("Result")
Digests = Callable[[], dict[Part, str]]  # It waits for the parts' digests.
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
def over_parts(
    function: Callable[[str, Task], Result],
    source: Inputs,
    columns: Sequence[str],
    rows: int,
    execution: Execution,
) -> Iterator[Iterator[Iterator[Result]]]:
    """For each part, its tasks' results. They are the same as if the source had no other part.

    The function is given the part's keys as text. Use up each part's results before taking the next.
    """

    def calls() -> Iterator[Callable[[], tuple[int, list[Result]]]]:
        for index, (opened, part) in enumerate(zip(source.inputs, source.parts, strict=True)):
            alone, of_task = Inputs([opened], [part]), partial(function, repr(sorted(part.keys.items())))
            if execution.scheduler:
                of_part = cluster_tasks(of_task, alone, columns, rows, execution.scheduler)
            else:
                tasks = alone.tasks(columns, rows, workers=execution.workers)
                of_part = (partial(_each, of_task, [task]) for task in tasks)
            yield from (partial(_numbered, index, work) for work in of_part)

    def by_part(numbered: Iterator[tuple[int, list[Result]]]) -> Iterator[Iterator[Result]]:
        done = 0
        for index, of_part in groupby(numbered, itemgetter(0)):
            yield from repeat(iter(()), index - done)  # A part without rows has no task.
            yield chain.from_iterable(results for _, results in of_part)
            done = index + 1
        yield from repeat(iter(()), len(source.parts) - done)

    if execution.scheduler:
        running = on_cluster(call, calls(), execution.scheduler)
    else:
        running = in_order(call, calls(), execution.workers)
    with running as numbered:
        yield by_part(numbered)


def _numbered(index: int, work: Callable[[], Result]) -> tuple[int, Result]:
    return index, work()


def _each(function: Callable[[Task], Result], tasks: Iterable[Task]) -> list[Result]:
    return [function(task) for task in tasks]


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
) -> Iterable[Callable[[], list[Result]]]:
    """Calls that a worker can make. It opens its own files, and is sent any other rows."""
    if not (source.parts and all(part.is_portable for part in source.parts)):
        tasks = source.tasks(columns, rows, keep_text=keep_text)
        return (partial(_run, function, [list(map(_loaded, task))]) for task in tasks)
    reader = _Reader(source.inputs[0].contract, source.inputs[0].reading, columns, rows, keep_text)
    return [partial(reader.run, function, work) for work in _assignments(source, reader, scheduler)]


def _loaded(piece: Piece) -> Piece:
    chunk = piece.chunk
    return replace(piece, chunk=loaded(chunk.load(), chunk.places, whole=chunk.whole, passed=chunk.passed))


def _run(function: Callable[[Task], Result], tasks: Iterable[Task]) -> list[Result]:
    with threadpool_limits(1, "blas"):
        return _each(function, tasks)


@contextmanager
def digests_of(
    parts: Sequence[Part], execution: Execution, known: digest.Digests | None = None
) -> Iterator[Digests]:
    """Large files are digested beside the caller's work. Leaving abandons that, so refusals stay quick."""
    known = known or digest.Digests()
    if execution.scheduler and all(part.is_portable for part in parts):
        yield cache(partial(_digests_from_cluster, parts, known, execution.scheduler))
        return
    digest_all = partial(versions_of, parts, known)
    if all(part.size for part in parts) and sum(part.size for part in parts) < _SMALL_BYTES:
        yield cache(digest_all)
        return
    from scalebook.parallel.pool import on_threads

    # With one worker, joblib would use the caller's own thread.
    with on_threads([digest_all], workers=2) as results:
        try:
            yield cache(partial(next, results))
        finally:
            known.stop.set()


def _digests_from_cluster(parts: Sequence[Part], known: digest.Digests, scheduler: str) -> dict[Part, str]:
    unknown = [part for part in parts if known.recall(part.origin, part.state_for(known)) is None]
    with on_cluster(call, [part.for_worker().digest for part in unknown], scheduler) as digests:
        for part, sha256 in zip(unknown, digests, strict=True):
            known.note(part.origin, part.state_for(known), sha256)
    return versions_of(parts, known)


@dataclass(frozen=True)
class _Assignment:
    """Tasks that one worker cuts from the files for itself."""

    parts: list[Part]
    first_row: int
    only_task: int | None = None


@dataclass(frozen=True)
class _Reader:
    contract: Contract
    reading: Reading
    columns: Sequence[str]
    rows: int
    keep_text: bool

    def sizes(self, source: Input | Part) -> list[tuple[int, int]]:
        """Each chunk's rows, and its share of a task."""
        opened = source if isinstance(source, Input) else source.open_chosen(self.contract, self.reading)
        chunks = opened.chunks(Selection(self.columns, self.rows))
        return [(len(chunk.places), share(opened.table, chunk, self.rows)) for chunk in chunks]

    def run(self, function: Callable[[Task], Result], assignment: _Assignment) -> list[Result]:
        inputs = Inputs([part.open_chosen(self.contract, self.reading) for part in assignment.parts])
        tasks = inputs.tasks(self.columns, self.rows, assignment.first_row, self.keep_text)
        if assignment.only_task is not None:
            tasks = islice(tasks, assignment.only_task, assignment.only_task + 1)
        return _run(function, tasks)


def _assignments(source: Inputs, reader: _Reader, scheduler: str) -> list[_Assignment]:
    parts = [part.for_worker() for part in source.parts]
    seekable = [not opened.where and opened.table.seeks(reader.rows) for opened in source.inputs]
    if seekable == [False]:
        return [_Assignment(parts, 0)]
    # Row numbers run over all files, so workers first count the rows of those whose footer does not tell.
    streamed = [part for part, can_seek in zip(parts, seekable, strict=True) if not can_seek]
    streamed_sizes: list[list[tuple[int, int]]] = []
    if streamed:
        with on_cluster(reader.sizes, streamed, scheduler) as results:
            streamed_sizes = list(results)
    shares: list[tuple[_Assignment, int]] = []
    first_row = 0
    for opened, part, can_seek in zip(source.inputs, parts, seekable, strict=True):
        sizes = reader.sizes(opened) if can_seek else streamed_sizes.pop(0)
        if can_seek and len(sizes) > 1:
            shares += [(_Assignment([part], first_row, index), reader.rows) for index in range(len(sizes))]
        elif sizes:
            shares.append((_Assignment([part], first_row), sum(taken for _, taken in sizes)))
        first_row += sum(rows for rows, _ in sizes)
    return [
        replace(group[0], parts=[assignment.parts[0] for assignment in group])
        for group in grouped(shares, reader.rows)
    ]
