"""Write partitions aside and judge each alone, on threads or on a cluster."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from scalebook.apply.operations import Operation
from scalebook.apply.outcome import Outcome
from scalebook.apply.stream import open_output, open_rejects, stream
from scalebook.config import Reading
from scalebook.design.checks import checked
from scalebook.errors import DataError
from scalebook.jobs.verdict import Policy, Verdict, judge
from scalebook.parallel.cluster import on_cluster
from scalebook.parallel.threads import Execution, default_workers, in_order
from scalebook.read.tasks import Inputs
from scalebook.storage.files import DataFile, unchanged
from scalebook.storage.locations import Location, drop_copy


@dataclass(frozen=True)
class FileOrder:
    input: DataFile
    target: Location
    draft: Path
    rejects: Path | None  # a scratch file for its rejected rows


@dataclass(frozen=True)
class Order:
    """All that a worker needs to write one partition."""

    batch: str
    files: Sequence[FileOrder]
    operation: Operation
    reading: Reading
    policy: Policy | None  # None for a partition that was judged when it was first issued
    keys: Sequence[str]  # the columns that name it


@dataclass(frozen=True)
class WrittenFile:
    sha256: str
    rows: int
    rejected: int


@dataclass(frozen=True)
class Written:
    files: list[WrittenFile]
    outcome: Outcome
    verdict: Verdict


def write_all(
    orders: Sequence[Order], execution: Execution
) -> AbstractContextManager[Iterator[Written | DataError]]:
    """In order, each partition's result, or the fault in its input."""
    if execution.scheduler and orders:
        return on_cluster(partial(_write, Execution(1)), orders, execution.scheduler)
    # Many partitions are spread over the workers. Few are each cut into tasks.
    if len(orders) >= 2 * (execution.workers or default_workers()):
        return in_order(partial(_write, Execution(1)), orders, execution.workers)
    return in_order(partial(_write, Execution(execution.workers)), orders, 1)


def _write(execution: Execution, order: Order) -> Written | DataError:
    total, files = Outcome(), []
    try:
        with unchanged([file.input for file in order.files]):
            for file in order.files:
                outcome, sha256 = _write_file(order, file, execution)
                drop_copy(file.input.path)
                total = total.merge(outcome)
                files.append(WrittenFile(sha256, outcome.rows, outcome.rejected))
        verdict = Verdict(order.batch, None, None)
        if order.policy:
            verdict = judge(order.operation, total, order.batch, order.policy, order.keys, brief=True)
    except DataError as fault:
        return fault.with_traceback(None)  # Its frames would keep the rows in memory.
    return Written(files, replace(total, profile=None), verdict)


def _write_file(order: Order, file: FileOrder, execution: Execution) -> tuple[Outcome, str]:
    operation = copy.copy(order.operation)
    source = Inputs.of_files([file.input], operation.contract, order.reading)
    checked(source)
    (one,) = source.inputs
    # The path goes on holding the partition's columns, and readers would take its value over the file's.
    written = operation.changes(one.schema)[1]
    if clashes := [name for name in (*one.from_path, *file.input.partition) if name in written]:
        raise DataError(
            f"the column {clashes[0]} is in the path of {file.input.location}, where it cannot be scaled",
            "Write one file instead of a folder, or list the column under columns.categorical.",
        )
    with ExitStack() as stack:
        writer = stack.enter_context(open_output(operation, [one], file.target, file.draft, one.from_path))
        rejects = None
        if file.rejects:
            rejects = stack.enter_context(open_rejects(operation, [one], Path("rejects.arrow"), file.rejects))
        outcome = stream(source, {"": (operation, writer)}, execution, rejects=rejects)[""]
        if rejects and outcome.rejected:
            rejects.close()
        return outcome, writer.close()
