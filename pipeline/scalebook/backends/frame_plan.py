"""An operation on frames of one layout. Names and types are checked once, and the values on every call."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
import polars as pl

from scalebook.apply.columns import NewColumns
from scalebook.apply.operations import Operation
from scalebook.apply.outcome import Outcome
from scalebook.design.checks import checked
from scalebook.numerics.arrays import Floats, new_matrix
from scalebook.parallel.threads import in_order
from scalebook.sources import frames
from scalebook.sources.batch import Batch, NumberBlock
from scalebook.sources.columnar import FrameTable
from scalebook.sources.frame_kinds import Frame, NamedArray, OutputLayout, as_run
from scalebook.sources.input import Input
from scalebook.sources.tasks import Inputs

# Runs of rows are long enough to hide Python's overhead, and short enough for the processor's cache.
_RUN_CELLS, _SHORTEST_RUN = 2**21, 2**12
_FEWEST_RUNS_FOR_THREADS = 3  # Starting them takes as long as a run.


@dataclass(frozen=True)
class FramePlan:
    operation: Operation
    opened: Input  # with no rows, so that no user's frame is kept
    output: OutputLayout
    others: dict[str, pl.DataType]  # the new columns that are not in the matrix
    block: dict[str, int]  # the columns that are read as one matrix, with their places in it
    block_names: tuple[str, ...]
    block_positions: Sequence[int]
    typed: dict[str, int]  # the other columns that are read, with their positions
    dtypes: tuple[pl.DataType, ...]  # of those

    @classmethod
    def of(cls, operation: Operation, frame: Frame, label: str) -> "FramePlan":
        contract = operation.contract
        table = frames.as_table(frame.native, contract.names, label)
        schema = checked(Inputs.of_table(table, contract, operation.reading)).inputs[0].schema
        operation.output_schema(schema)  # It refuses a column that would be overwritten.
        gone, added = operation.changes(schema)
        kept = [position for position, name in enumerate(schema) if name not in gone]
        empty = FrameTable(table.frame.clear(), label)
        empty.offsets = table.offsets
        opened = Input(empty, contract, operation.reading)

        positions = {name: position for position, name in enumerate(schema)}
        is_plain = frame.plain_numbers()

        def needs_no_reading(name: str) -> bool:
            is_at_edges = schema[name] == pl.Float32 and name in contract.float32_readings
            has_markers = name in operation.reading.missing_in
            return is_plain[positions[name]] and not (
                is_at_edges or has_markers or name in contract.kept_as_text
            )

        numeric = (
            [] if opened.spelling.marker_numbers else [name for name in contract.numeric if name in schema]
        )
        optional = {name for name, _ in contract.optional}
        block = tuple(name for name in numeric if needs_no_reading(name) and name not in optional)
        places = {name: place for place, name in enumerate(block)}
        typed = {name: positions[name] for name in contract.names if name in schema and name not in places}
        return cls(
            operation,
            opened,
            OutputLayout(kept, operation.numbers, len(kept) == len(schema)),
            dict(list(added.items())[len(operation.numbers) :]),
            places,
            block,
            as_run([positions[name] for name in block]),
            typed,
            tuple(schema[name] for name in typed),
        )

    def typed_columns(self, frame: Frame) -> pl.DataFrame | None:
        """None if their values give them other types than this plan was checked for."""
        columns, _ = frames.typed_columns(frame, list(self.typed.values()))
        if tuple(column.dtype for column in columns) != self.dtypes:
            return None
        return pl.DataFrame(dict(zip(self.typed, columns, strict=True))) if columns else _NO_COLUMNS

    def applied(
        self, frame: Frame, typed: pl.DataFrame, first_row: int, as_array: bool
    ) -> tuple[Any, Outcome]:
        rows = len(frame)
        matrix = new_matrix(len(self.operation.numbers), rows)
        width = max(len(self.block) + len(self.typed), len(matrix), 1)
        count = max(rows // max(_RUN_CELLS // width, _SHORTEST_RUN), 1)
        runs = [range(rows * run // count, rows * (run + 1) // count) for run in range(count) if rows]
        work = partial(self._on_run, frame, typed, matrix, first_row)
        with in_order(work, runs, None if len(runs) >= _FEWEST_RUNS_FOR_THREADS else 1) as results:
            by_run = list(results)
        others = [
            pl.concat([columns.others[name] for columns, _ in by_run]) if runs else pl.Series(name, [], dtype)
            for name, dtype in self.others.items()
        ]
        outcome = reduce(Outcome.merge, (outcome for _, outcome in by_run)) if runs else Outcome()
        if as_array:
            return NamedArray.of(self.output, matrix, others), outcome
        may_be_null = any(columns.may_be_null for columns, _ in by_run)
        return frame.joined(self.output, matrix, may_be_null, others), outcome

    def _on_run(
        self, frame: Frame, typed: pl.DataFrame, out: Floats, first_row: int, rows: range
    ) -> tuple[NewColumns, Outcome]:
        def load(name: str) -> pl.Series:
            (column,), _ = frame.columns([self.block_positions[self.block[name]]])
            return column.slice(rows.start, len(rows))

        numbers = frame.matrix(self.block_positions, rows) if self.block else np.empty((0, len(rows)))
        opened = self.opened
        batch = Batch(
            typed.slice(rows.start, len(rows)) if self.typed and len(rows) < len(frame) else typed,
            opened.table,
            opened.spelling,
            opened.is_day_first,
            places=range(first_row + rows.start + 1, first_row + rows.stop + 1),
            first_row=rows.start,
            parts=[(0, opened.table)],
            later=NumberBlock(self.block_names, self.block, numbers, load),
            derived=opened.contract.derived,
            out=out[:, rows.start : rows.stop],
        )
        result = self.operation(batch)
        batch.raise_faults()
        assert isinstance(result.columns, NewColumns)
        return result.columns, result.outcomes[0]


_NO_COLUMNS = pl.DataFrame()
