"""Apply an operation to a frame in memory. A frame is any selection of rows, and is judged as one."""

import logging
import secrets
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, TypeVar, cast

import polars as pl

from scalebook.apply.driver import Destination, PartitionResult, Recipe, Writers, apply_and_judge
from scalebook.apply.encoder import Encoder
from scalebook.apply.operations import Evaluate, Measure, Operation
from scalebook.apply.outcome import Outcome
from scalebook.apply.verdict import Policy, Verdict, full_report, judge
from scalebook.config import Drift
from scalebook.design.checks import checked
from scalebook.monitor.drift import DriftReport
from scalebook.monitor.guard import FEWEST_ROWS
from scalebook.parallel.threads import Execution
from scalebook.scoring.scores import Scorer
from scalebook.sources import frames
from scalebook.sources.columnar import FrameTable
from scalebook.sources.source import Partition
from scalebook.sources.tasks import Inputs

Frame = TypeVar("Frame")
_LOG = logging.getLogger("scalebook")
_SELECTION = Policy(is_delivery=False)


@dataclass
class Collector:
    """Takes an operation's new columns, in the place of a file."""

    encoder: Encoder
    take: Callable[[pl.DataFrame], object]

    def write(self, encoded: pl.DataFrame, rows: int) -> None:
        self.take(encoded)


def apply_to_frame(
    operation: Operation, frame: Frame, accept: bool = False, name: str = frames.NAME
) -> Frame:
    if isinstance(frame, pl.LazyFrame):
        return cast(Frame, _lazily(operation, frame, accept))
    table = frames.as_table(frame, operation.contract.names, name)
    kept, added = _layout(operation, table)
    columns, result = _new_columns(operation, table, added, _SELECTION)
    _pass_gate(result.verdicts, accept)
    return cast(Frame, frames.joined(frame, kept, columns))


def drift_of_frame(operation: Measure, frame: Any, limits: Drift) -> DriftReport:
    policy = replace(_SELECTION, drift=limits)
    result = _applied(operation, frames.as_table(frame, operation.columns_looked_at), Writers(), policy)
    return full_report(operation, result.outcomes[""], policy, result.verdicts)


def scores_of_frame(operation: Evaluate, frame: Any, accept: bool) -> dict[str, Any]:
    with Scorer(operation.design) as scorer:
        table = frames.as_table(frame, operation.columns_looked_at)
        result = _applied(operation, table, Writers(scorer=scorer), _SELECTION)
        _pass_gate(result.verdicts, accept)
        return result.outcomes[""].scores(scorer)


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        _LOG.warning("scalebook: %s", warning)


def _applied(
    operation: Operation, table: FrameTable, writers: Writers, policy: Policy | None
) -> PartitionResult:
    recipe = Recipe({"": operation}, operation.reading, policy)
    ((_, result),) = apply_and_judge([Partition.of_table(table)], recipe, Destination(writers), Execution())
    warn(result.outcomes[""].warnings(operation.design))
    return result


def _pass_gate(verdicts: Iterable[Verdict], accept: bool) -> None:
    for verdict in verdicts:
        if not accept and (objection := verdict.objection):
            raise objection


def _layout(operation: Operation, table: FrameTable) -> tuple[list[int], dict[str, pl.DataType]]:
    """The positions of the frame's columns that stay, and the new columns."""
    schema = checked(Inputs.of_table(table, operation.contract, operation.reading)).inputs[0].schema
    operation.output_schema(schema)  # It refuses a column that would be overwritten.
    gone, added = operation.changes(schema)
    return [index for index, name in enumerate(schema) if name not in gone], added


def _new_columns(
    operation: Operation, table: FrameTable, added: dict[str, pl.DataType], policy: Policy | None
) -> tuple[pl.DataFrame, PartitionResult]:
    parts: list[pl.DataFrame] = []
    result = _applied(
        operation, table, Writers({"": Collector(Encoder("frame", added), parts.append)}), policy
    )
    return pl.concat(parts, rechunk=False) if parts else pl.DataFrame(schema=added), result


class _RowsSoFar:
    """The rows that a lazy frame has given. They come in any order, on several threads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._starts: set[int] = set()
        self._outcome = Outcome()

    def add(self, first_row: int, outcome: Outcome) -> Outcome:
        with self._lock:
            if first_row in self._starts:  # The frame is being collected again.
                self._starts, self._outcome = set(), Outcome()
            self._starts.add(first_row)
            self._outcome = self._outcome.merge(outcome)
            return self._outcome


def _lazily(operation: Operation, frame: pl.LazyFrame, accept: bool) -> pl.LazyFrame:
    """Names and types are checked now, and values when the frame is collected."""
    empty = pl.DataFrame(schema=frame.collect_schema())
    kept, added = _layout(operation, FrameTable(empty))
    counter, so_far = f"row {secrets.token_hex(8)}", _RowsSoFar()

    def work(morsel: pl.DataFrame) -> pl.DataFrame:
        first_row = morsel[counter][0] if morsel.height else -1
        rows = morsel.drop(counter)
        columns, result = _new_columns(operation, FrameTable(rows, frames.NAME, first_row), added, None)
        seen = so_far.add(first_row, result.outcomes[""])
        # Polars cuts even a small frame into slices, and a verdict should not depend on which comes first.
        if seen.rows >= FEWEST_ROWS:
            _pass_gate([judge(operation, seen, _SELECTION, frames.NAME, "", ())], accept)
        joined: pl.DataFrame = frames.joined(rows, kept, columns)
        return joined

    output = frames.joined(empty, kept, pl.DataFrame(schema=added)).schema
    return frame.with_row_index(counter).map_batches(work, schema=output, streamable=True)
