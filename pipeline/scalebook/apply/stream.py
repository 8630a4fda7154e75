"""Apply an operation to a source, in flat memory, keeping the order of its rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from scalebook.apply.common_schema import common_schema
from scalebook.apply.operations import Operation, Predict, Transform
from scalebook.apply.outcome import Outcome
from scalebook.apply.writer import Writer, format_of
from scalebook.design.checks import stamp_of
from scalebook.parallel.threads import Execution, in_order
from scalebook.read.batch import Batch
from scalebook.read.input import Input, joined
from scalebook.read.tasks import Inputs, Task, batches, task_rows
from scalebook.storage.locations import Location

REJECT_COLUMNS = ("reject_source", "reject_reason")
# Where some rows go: what is done to them, and the file that takes them, if any.
Route = tuple[Operation, Writer | None]
Divide = Callable[[Batch], Mapping[str, Batch]]


def open_output(
    operation: Operation, inputs: Sequence[Input], target: Location, draft: Path, omit: Sequence[str] = ()
) -> Writer:
    for one in inputs:
        operation.admit(one)
    schema = common_schema(inputs)
    if isinstance(operation, Predict) and format_of(target) != "csv":
        schema = operation.with_numbers(schema)
    output = {name: dtype for name, dtype in operation.output_schema(schema).items() if name not in omit}
    stamps = [stamp_of(one.table) for one in inputs]
    scaled = operation.scaled_after({name for stamp in stamps for name in stamp.get("scaled", ())}, schema)
    scalings = {scaling for stamp in stamps for scaling in stamp.get("scalings", ())}
    if isinstance(operation, Transform):
        scalings.add(operation.preparation.scaling_id)
    stamp = {
        "artifact": operation.preparation.id,
        "action": operation.action,
        "scaled": [name for name in output if name in scaled],
        "scalings": sorted(scalings) if scaled else [],
    }
    return Writer(target, draft, output, stamp, operation.never_null())


def open_rejects(operation: Operation, inputs: Sequence[Input], target: Location, draft: Path) -> Writer:
    # Rejects that were corrected and are tried again bring the last reasons with them.
    schema = {name: dtype for name, dtype in common_schema(inputs).items() if name not in REJECT_COLUMNS}
    scaled = sorted({name for one in inputs for name in stamp_of(one.table).get("scaled", ())})
    stamp = {"artifact": operation.preparation.id, "action": "reject", "scaled": scaled, "scalings": []}
    return Writer(target, draft, schema | dict.fromkeys(REJECT_COLUMNS, pl.String()), stamp)


def stream(
    source: Inputs,
    routes: Mapping[str, Route],
    execution: Execution,
    divide: Divide | None = None,
    rejects: Writer | None = None,
    observe: Callable[[str, Input, Outcome], None] | None = None,
) -> dict[str, Outcome]:
    """`divide` sends rows down routes by name. Without it there is one route.

    `observe` is given each file's outcome in each batch, with its route, in the order of the rows.
    """

    def work(task: Task) -> tuple[list[tuple[str, Outcome]], list[tuple[Writer, Any, int]], Task]:
        outcomes: list[tuple[str, Outcome]] = []
        frames: dict[Writer, list[pl.DataFrame]] = {}
        # Setting rows aside would blur where one file ends and the next begins.
        for whole in (joined([piece]) for piece in task) if rejects else batches(task):
            for name, batch in (divide(whole) if divide else dict.fromkeys(routes, whole)).items():
                outcomes.append(
                    (name, replace(_apply(batch, *routes[name], rejects, frames), passed=whole.passed))
                )
        tables = {writer: pl.concat(parts, rechunk=False) for writer, parts in frames.items()}
        writes = [
            (writer, writer.encode(rows), rows.height) for writer, rows in tables.items() if rows.height
        ]
        return outcomes, writes, task

    operation, writer = next(iter(routes.values()))
    design = operation.design
    width = max(len(one.schema) for one in source.inputs) + len(design.features) - len(design.numbers)
    columns = None if writer else operation.columns_looked_at
    # A number is wanted as it is stored where it is written out again.
    keep_text = bool(rejects)
    if writer and isinstance(operation, Predict):
        keep_text |= format_of(writer.target) == "csv" or not any(one.cells for one in source.inputs)
    tasks = source.tasks(columns, task_rows(width), keep_text=keep_text, workers=execution.workers)
    totals, done = dict.fromkeys(routes, Outcome()), 0
    with in_order(work, tasks, execution.workers) as results:
        for outcomes, writes, task in results:
            for writer, encoded, rows in writes:
                writer.write(encoded, rows)
            inputs = (piece.input for piece in task)
            for name, outcome in outcomes:
                if observe:
                    for part in outcome.parts or [outcome]:
                        observe(name, next(inputs, task[-1].input), part)
                totals[name] = totals[name].merge(outcome)
                done += outcome.rows + outcome.rejected
            execution.progress(operation.action.capitalize(), done, source.height)
    return totals


def _apply(
    batch: Batch,
    operation: Operation,
    writer: Writer | None,
    rejects: Writer | None,
    frames: dict[Writer, list[pl.DataFrame]],
) -> Outcome:
    columns, outcome = operation(batch)
    if batch.faults and rejects:
        reasons: dict[int, list[str]] = {}
        for fault in batch.faults:
            for row in fault.rows.tolist():
                reasons.setdefault(row, []).append(f"column {fault.column} {fault.problem}")
        bad, clean = np.array(sorted(reasons)), batch.apart()
        places = pl.Series(REJECT_COLUMNS[0], [f"{batch.table.name}, {batch.place(row)}" for row in bad])
        why = pl.Series(REJECT_COLUMNS[1], ["; ".join(reasons[row]) for row in bad])
        frames.setdefault(rejects, []).append(
            rejects.rows_of(clean.pick(bad), {places.name: places, why.name: why})
        )
        first = f"in {batch.table.name}, {batch.describe(batch.faults[0])}"
        rest = _apply(clean.pick(np.setdiff1d(batch.positions(), bad)), operation, writer, None, frames)
        return replace(rest, rejected=len(bad), first_rejection=first)
    if writer:
        rows = writer.rows_of(batch, columns)
        operation.check_output(rows.schema)
        frames.setdefault(writer, []).append(rows)
    batch.raise_faults()
    return outcome
