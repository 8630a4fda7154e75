"""Apply an operation to a frame in memory."""

import logging
import secrets
import threading
from collections.abc import Iterable
from typing import Any, TypeVar, cast

import polars as pl

from scalebook.apply.operations import Operation
from scalebook.apply.outcome import Outcome
from scalebook.design.checks import checked
from scalebook.monitor.gate import broken
from scalebook.monitor.guard import FEWEST_ROWS
from scalebook.monitor.profile import Profile
from scalebook.parallel.threads import in_order
from scalebook.read import frames
from scalebook.read.columnar import FrameTable
from scalebook.read.input import Input
from scalebook.read.tasks import Inputs, Task, batches, task_rows

Frame = TypeVar("Frame")
_LOG = logging.getLogger("scalebook")


def apply_to_frame(
    operation: Operation, frame: Frame, accept: bool = False, name: str = frames.NAME
) -> Frame:
    if isinstance(frame, pl.LazyFrame):
        return cast(Frame, _lazily(operation, frame, accept))
    source = _source(operation, frames.as_table(frame, operation.contract.names, name))
    kept, added = _layout(operation, source.inputs[0])
    columns, profile = _new_columns(operation, source, added)
    if profile is not None:
        pass_gate(operation, profile, accept, whole=True)
    return cast(Frame, frames.joined(frame, kept, columns))


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        _LOG.warning("scalebook: %s", warning)


def source_of(operation: Operation, frame: Any) -> Inputs:
    """For an operation that only looks."""
    return _source(operation, frames.as_table(frame, operation.columns_looked_at))


def pass_gate(operation: Operation, profile: Profile, accept: bool, whole: bool = True) -> None:
    findings = operation.findings(profile, frames.NAME, whole=whole)
    if findings and not accept:
        raise broken(frames.NAME, findings)


def _source(operation: Operation, table: FrameTable) -> Inputs:
    return checked(Inputs.of_table(table, operation.contract, operation.reading))


def _layout(operation: Operation, one: Input) -> tuple[list[int], dict[str, pl.DataType]]:
    operation.output_schema(one.schema)  # It refuses a column that would be overwritten.
    gone, added = operation.changes(one.schema)
    return [index for index, name in enumerate(one.schema) if name not in gone], added


def _new_columns(
    operation: Operation, source: Inputs, added: dict[str, pl.DataType], first_row: int = 0
) -> tuple[pl.DataFrame, Profile | None]:
    def work(task: Task) -> tuple[pl.DataFrame, Outcome]:
        (batch,) = batches(task)
        columns, outcome = operation(batch)
        batch.raise_faults()
        made = pl.DataFrame([columns[name] for name in added])
        operation.check_output(made.schema)
        return made, outcome

    parts, total = [], Outcome()
    tasks = list(source.tasks(None, task_rows(len(added) + len(operation.design.features)), first_row))
    with in_order(work, tasks, None if len(tasks) > 1 else 1) as results:
        for part, outcome in results:
            parts.append(part)
            total = total.merge(outcome)
    warn(total.warnings(operation.design))
    return pl.concat(parts, rechunk=False) if parts else pl.DataFrame(schema=added), total.profile


class _RowsSoFar:
    """The profile of the rows that a lazy frame has given. They come in any order, on several threads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._starts: set[int] = set()
        self._profile: Profile | None = None

    def add(self, first_row: int, profile: Profile) -> Profile:
        with self._lock:
            if first_row in self._starts:  # The frame is being collected again.
                self._starts, self._profile = set(), None
            self._starts.add(first_row)
            self._profile = profile.merge(self._profile)
            return self._profile


def _lazily(operation: Operation, frame: pl.LazyFrame, accept: bool) -> pl.LazyFrame:
    """Names and types are checked now, and values when the frame is collected."""
    empty = pl.DataFrame(schema=frame.collect_schema())
    kept, added = _layout(operation, _source(operation, FrameTable(empty)).inputs[0])
    counter, so_far = f"row {secrets.token_hex(8)}", _RowsSoFar()

    def work(morsel: pl.DataFrame) -> pl.DataFrame:
        first_row = morsel[counter][0] if morsel.height else 0
        rows = morsel.drop(counter)
        one = Input(FrameTable(rows, frames.NAME, first_row), operation.contract, operation.reading)
        columns, profile = _new_columns(operation, Inputs([one]), added, first_row)
        seen = profile and so_far.add(first_row, profile)
        # Polars cuts even a small frame into slices, and a verdict should not depend on which comes first.
        if seen and seen.rows >= FEWEST_ROWS:
            pass_gate(operation, seen, accept, whole=False)
        result: pl.DataFrame = frames.joined(rows, kept, columns)
        return result

    output = frames.joined(empty, kept, pl.DataFrame(schema=added)).schema
    return frame.with_row_index(counter).map_batches(work, schema=output, streamable=True)
