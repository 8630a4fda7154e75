"""Apply an operation to a frame in memory. A frame is any selection of rows, and is judged as one."""

import logging
import secrets
import threading
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar, cast

import polars as pl

from scalebook.apply.driver import Destination, PartitionResult, Recipe, Writers, apply_and_judge
from scalebook.apply.encoder import Encoder
from scalebook.apply.operations import Evaluate, Measure, Operation
from scalebook.apply.outcome import Outcome
from scalebook.apply.verdict import Policy, Verdict, full_report, judge
from scalebook.backends.frame_plan import FramePlan
from scalebook.config import Drift
from scalebook.monitor.drift import DriftReport
from scalebook.monitor.guard import FEWEST_ROWS
from scalebook.parallel.threads import Execution
from scalebook.scoring.scores import Scorer
from scalebook.sources import frames
from scalebook.sources.columnar import FrameTable
from scalebook.sources.frame_kinds import NAME, NamedArray
from scalebook.sources.source import Partition

Frame = TypeVar("Frame")
_LOG = logging.getLogger("scalebook")
_MOST_PLANS = 8
_SELECTION = Policy(is_delivery=False)


@dataclass
class Collector:
    """Takes an operation's new columns, in the place of a file."""

    encoder: Encoder
    take: Callable[[pl.DataFrame], object]

    def write(self, encoded: pl.DataFrame, rows: int) -> None:
        self.take(encoded)


class FrameWork:
    """An operation, with its plans for the layouts that it has met. Threads can share it."""

    def __init__(self, operation: Operation, label: str = NAME) -> None:
        self._operation, self._label = operation, label
        self._cautions = operation.cautions()
        self._plans: dict[Hashable, FramePlan] = {}

    def __call__(self, data: Frame, accept: bool = False) -> Frame:
        warn(self._cautions)
        if isinstance(data, pl.LazyFrame):
            return cast(Frame, self._lazily(data, accept))
        result, outcome = self._applied(data)
        self._judge(outcome, accept)
        return cast(Frame, result)

    def as_array(self, data: Any, accept: bool = False) -> NamedArray:
        """Only the new columns, for scikit-learn."""
        warn(self._cautions)
        result, outcome = self._applied(data, as_array=True)
        self._judge(outcome, accept)
        return cast(NamedArray, result)

    def _applied(self, data: Any, first_row: int = 0, as_array: bool = False) -> tuple[Any, Outcome]:
        frame = frames.frame_of(data)
        layout = frame.layout()
        plan = self._plans.get(layout)
        typed = plan.typed_columns(frame) if plan else None
        if plan is None or typed is None:
            plan = FramePlan.of(self._operation, frame, self._label)
            self._plans = dict([*list(self._plans.items())[-_MOST_PLANS:], (layout, plan)])
            typed = plan.typed_columns(frame)
            assert typed is not None
        result, outcome = plan.applied(frame, typed, first_row, as_array)
        warn(outcome.warnings(self._operation.design))
        return result, outcome

    def _judge(self, outcome: Outcome, accept: bool) -> None:
        _pass_gate([judge(self._operation, outcome, _SELECTION, self._label, "", ())], accept)

    def _lazily(self, frame: pl.LazyFrame, accept: bool) -> pl.LazyFrame:
        """Names and types are checked now, and values when the frame is collected."""
        empty, _ = self._applied(pl.DataFrame(schema=frame.collect_schema()))
        counter = f"row {secrets.token_hex(8)}"
        work = partial(self._applied_to_morsel, counter, _RowsSoFar(), accept)  # A closure would not pickle.
        return frame.with_row_index(counter).map_batches(work, schema=empty.schema, streamable=True)

    def _applied_to_morsel(
        self, counter: str, so_far: "_RowsSoFar", accept: bool, morsel: pl.DataFrame
    ) -> pl.DataFrame:
        first_row = morsel[counter][0] if morsel.height else -1
        result, outcome = self._applied(morsel.drop(counter), first_row)
        seen = so_far.add(first_row, outcome)
        # Polars slices even a small frame, and a verdict should not depend on which slice comes first.
        if seen.rows >= FEWEST_ROWS:
            self._judge(seen, accept)
        return cast(pl.DataFrame, result)


def drift_of_frame(operation: Measure, frame: Any, limits: Drift) -> DriftReport:
    policy = replace(_SELECTION, drift=limits)
    result = _applied(operation, frames.as_table(frame, operation.columns_looked_at), Writers(), policy)
    return full_report(operation, result.outcomes[""], policy, result.verdicts)


def scores_of_frame(operation: Evaluate, frame: Any, accept: bool) -> dict[str, Any]:
    with Scorer(operation.design, operation.against) as scorer:
        table = frames.as_table(frame, operation.columns_looked_at)
        result = _applied(operation, table, Writers(scorer=scorer), _SELECTION)
        _pass_gate(result.verdicts, accept)
        return result.outcomes[""].scores(scorer)


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        _LOG.warning("scalebook: %s", warning)


def _applied(operation: Operation, table: FrameTable, writers: Writers, policy: Policy) -> PartitionResult:
    recipe = Recipe({"": operation}, operation.reading, policy)
    ((_, result),) = apply_and_judge([Partition.of_table(table)], recipe, Destination(writers), Execution())
    warn(result.outcomes[""].warnings(operation.design))
    return result


def _pass_gate(verdicts: Iterable[Verdict], accept: bool) -> None:
    for verdict in verdicts:
        if not accept and (objection := verdict.objection):
            raise objection


class _RowsSoFar:
    """The rows that a lazy frame has given. They come in any order, on several threads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._starts: set[int] = set()
        self._outcome = Outcome()

    def __reduce__(self) -> tuple[object, ...]:
        """A lazy frame's copy has given no rows yet."""
        return _RowsSoFar, ()

    def add(self, first_row: int, outcome: Outcome) -> Outcome:
        with self._lock:
            if first_row in self._starts:  # The frame is being collected again.
                self._starts, self._outcome = set(), Outcome()
            self._starts.add(first_row)
            self._outcome = self._outcome.merge(outcome)
            return self._outcome
