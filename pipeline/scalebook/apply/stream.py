"""Apply an operation to a source, in flat memory, keeping the order of its rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from scalebook.apply.operations import Operation, Predict, Transform
from scalebook.apply.outcome import Outcome
from scalebook.apply.writer import Writer, format_of
from scalebook.locations import Location
from scalebook.parallel import Execution, in_order
from scalebook.read.batch import Batch
from scalebook.read.contract import stamp_of
from scalebook.read.input import Input, joined
from scalebook.read.source import Source, Task, common_schema, task_rows

REJECT_COLUMNS = ("reject_source", "reject_reason")
# Where some rows go: what is done to them, and the file that takes them, if any.
Route = tuple[Operation, Writer | None]


def open_output(
    operation: Operation, inputs: Sequence[Input], target: Location, draft: Path, omit: Sequence[str] = ()
) -> Writer:
    for one in inputs:
        operation.admit(one)
    schema = common_schema(inputs)
    if isinstance(operation, Predict) and format_of(target) != "csv":
        schema = operation.with_numbers(schema)
    output = {name: dtype for name, dtype in operation.output_schema(schema).items() if name not in omit}
    if isinstance(operation, Transform):
        operation.check_output(output)
    stamps = [stamp_of(one.table) for one in inputs]
    scaled = operation.scaled_after({name for stamp in stamps for name in stamp.get("scaled", ())}, schema)
    scalings = {scaling for stamp in stamps for scaling in stamp.get("scalings", ())}
    if isinstance(operation, Transform):
        scalings.add(operation.contents.scaling_id)
    stamp = {
        "artifact": operation.contents.id,
        "action": operation.action,
        "scaled": [name for name in output if name in scaled],
        "scalings": sorted(scalings) if scaled else [],
    }
    return Writer(target, draft, output, stamp, operation.never_null())


def open_rejects(operation: Operation, inputs: Sequence[Input], target: Location, draft: Path) -> Writer:
    # Rejects that were corrected and are tried again bring the last reasons with them.
    schema = {name: dtype for name, dtype in common_schema(inputs).items() if name not in REJECT_COLUMNS}
    scaled = sorted({name for one in inputs for name in stamp_of(one.table).get("scaled", ())})
    stamp = {"artifact": operation.contents.id, "action": "reject", "scaled": scaled, "scalings": []}
    return Writer(target, draft, schema | dict.fromkeys(REJECT_COLUMNS, pl.String()), stamp)


def stream(
    source: Source,
    routes: Mapping[str, Route],
    execution: Execution,
    divide: Callable[[Batch], Mapping[str, Batch]] | None = None,
    rejects: Writer | None = None,
    observe: Callable[[Input, Outcome], None] | None = None,
) -> dict[str, Outcome]:
    """`divide` sends rows down routes by name. Without it there is one route.

    `observe` is given each piece's outcome, in the order of the rows.
    """

    def work(task: Task) -> tuple[list[tuple[str, Input, Outcome]], list[tuple[Writer, Any, int]]]:
        outcomes: list[tuple[str, Input, Outcome]] = []
        frames: dict[Writer, list[pl.DataFrame]] = {}
        for piece in task:
            whole = joined([piece])
            for name, batch in (divide(whole) if divide else dict.fromkeys(routes, whole)).items():
                outcomes.append((name, piece.input, _apply(batch, *routes[name], rejects, frames)))
        tables = {writer: pl.concat(parts, rechunk=False) for writer, parts in frames.items()}
        return outcomes, [
            (writer, writer.encode(rows), rows.height) for writer, rows in tables.items() if rows.height
        ]

    operation, writer = next(iter(routes.values()))
    width = (
        max(len(one.schema) for one in source.inputs)
        + len(operation.contents.features)
        - len(operation.contents.numeric)
    )
    columns = (
        None
        if writer
        else [*operation.contract.names, *(one.column for one in operation.contents.manifest.dropped)]
    )
    keep_text = bool(
        rejects or (writer and isinstance(operation, Predict) and format_of(writer.target) == "csv")
    )
    totals, done = dict.fromkeys(routes, Outcome()), 0
    with in_order(
        work,
        source.tasks(columns, task_rows(width), keep_text=keep_text, workers=execution.workers),
        execution.workers,
    ) as results:
        for outcomes, writes in results:
            for writer, encoded, rows in writes:
                writer.write(encoded, rows)
            for name, one, outcome in outcomes:
                if observe:
                    observe(one, outcome)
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
        frames.setdefault(writer, []).append(writer.rows_of(batch, columns))
    batch.raise_faults()
    return outcome
