"""Keep each part's output rows in a spool, with the columns that a table needs, until the commit."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

from scalebook.apply.batches import REJECTS
from scalebook.apply.driver import Destination, RowWriter, Writers
from scalebook.apply.encoder import Encoder
from scalebook.apply.operations import Operation
from scalebook.apply.writer import Writer
from scalebook.design.checks import ARTIFACT_COLUMN
from scalebook.sinks.drafts import refuse_scaled_keys
from scalebook.sources.batch import Batch
from scalebook.sources.input import Input
from scalebook.sources.names import folded
from scalebook.sources.spooled import PackedRun, SpooledRows
from scalebook.tables.casting import check_columns
from scalebook.tables.stored import Schema


@dataclass(frozen=True)
class _TableEncoder(Encoder):
    constants: Mapping[str, str | None] = field(default_factory=dict)

    def rows_of(self, batch: Batch, new: Mapping[str, pl.Series]) -> pl.DataFrame:
        columns = {
            name: pl.repeat(text, len(batch), dtype=pl.String, eager=True)
            for name, text in self.constants.items()
        }
        return super().rows_of(batch, {**new, **columns})

    def encode(self, frame: pl.DataFrame) -> list[PackedRun]:
        return PackedRun.all_of(frame.to_arrow())


@dataclass
class TableDraft:
    keys: Mapping[str, str | None]  # those in its name
    rows: SpooledRows | None  # None in a dry run
    sets_rows_aside: bool
    rejects: Path | None
    encoder: Encoder = field(init=False)

    @property
    def runs(self) -> list[tuple[int, int]]:
        return self.rows.runs if self.rows else []

    def write(self, encoded: Any, rows: int) -> None:
        if self.rows is not None:
            self.rows.extend(encoded)


@dataclass(frozen=True)
class TableDrafts(Destination):
    drafts: Mapping[str, TableDraft] = field(default_factory=dict)  # by the label of each part
    address: str = ""
    schema: Schema | None = None  # the table's, if it exists
    is_for_each_part = True

    @contextmanager
    def open(self, inputs: Sequence[Input], operation: Operation) -> Iterator[Writers]:
        (opened,) = inputs
        draft = self.drafts[opened.label]
        draft.encoder = _encoder(opened, operation, draft.keys)
        if self.schema is not None:
            check_columns(arrow_schema(draft.encoder.schema), self.schema, self.address)
        writers: dict[str, RowWriter] = {"": draft}
        with ExitStack() as stack:
            if draft.sets_rows_aside:
                encoder = Encoder.for_rejects("ipc", operation, inputs)
                rejects = stack.enter_context(Writer(draft.rejects or Path(), draft.rejects, encoder))
                writers[REJECTS] = rejects
            # The rows get their digest at the commit, when they have the table's types.
            yield Writers(writers, finish=lambda: "")
            if draft.sets_rows_aside and rejects.rows:
                rejects.close()


def _encoder(opened: Input, operation: Operation, keys: Mapping[str, str | None]) -> Encoder:
    """A table has a column for each key, even if the operation turns that key into dummies."""
    columns = {folded(name): name for name in opened.schema}
    own_keys = [columns[folded(key)] for key in keys if folded(key) in columns]
    constants = {key: text for key, text in keys.items() if folded(key) not in columns}
    refuse_scaled_keys([*own_keys, *constants], opened, operation)
    constants[ARTIFACT_COLUMN] = operation.preparation.id
    schema = dict(Encoder.for_output("ipc", operation, [opened], omit=[ARTIFACT_COLUMN]).schema)
    schema |= {key: opened.schema[key] for key in own_keys if key not in schema}
    return _TableEncoder("table", schema | dict.fromkeys(constants, pl.String()), constants=constants)


def arrow_schema(schema: Mapping[str, pl.DataType]) -> Schema:
    return pl.DataFrame(schema=schema).to_arrow().schema
