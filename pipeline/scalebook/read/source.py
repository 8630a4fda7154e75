"""A source: tables bound to a job's names and cut into tasks."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np
import polars as pl

from scalebook.config import Reading
from scalebook.errors import DataError
from scalebook.read import trim
from scalebook.read.batch import Batch
from scalebook.read.contract import Needs, check_columns, check_footer
from scalebook.read.files import DataFile, find_files
from scalebook.read.names import bind
from scalebook.read.spelling import Spelling
from scalebook.read.table import Chunk, Table, has_text
from scalebook.read.totals import totals_rows

# About 64 MB of Float64 per task: large enough to hide Python's overhead, small enough for flat memory.
_TASK_CELLS = 2**23
_TASK_ROWS = 2**17


def task_rows(width: int) -> int:
    return max(min(_TASK_CELLS // max(width, 1), _TASK_ROWS), min(2048, _TASK_ROWS))


class Input:
    """One table, under the job's names for its columns."""

    def __init__(self, table: Table, needs: Needs, reading: Reading, file: DataFile | None = None) -> None:
        self.table, self.file, self.needs, self.reading = table, file, needs, reading
        own = dict(table.schema)
        in_path = {name: value for name, value in (file.partition if file else {}).items() if name not in own}
        headers = own | {name: value.dtype for name, value in in_path.items()}
        names = bind(list(headers), needs.names, table.name)
        self._header_of = dict(zip(names, headers, strict=True))
        self._own_names = dict(zip(own, names, strict=False))
        self._in_path = {
            name: in_path[header] for name, header in self._header_of.items() if header in in_path
        }
        self.from_path = list(self._in_path)
        self.schema = dict(zip(names, headers.values(), strict=True))
        # Text that may be parsed as numbers. In a typed format, text where a number belongs is a mistake.
        untyped = self.schema if table.cells else self._in_path
        self.cells = {name for name in untyped if self.schema[name] == pl.String}
        self._numeric = [name for name in needs.numeric if name in self.schema]
        self._spelling = Spelling(reading, needs.units, self._numeric, self._scan, table.point_is_decimal)

    def batch(self, chunk: Chunk, first_row: int = 0) -> Batch:
        frame = chunk.load().clone()
        frame.columns = [self._own_names[header] for header in frame.columns]
        if self._in_path:
            values = self._in_path.items()
            frame = frame.hstack(
                [value.new_from_index(0, frame.height).alias(name) for name, value in values]
            )
        return Batch(frame, self.table, self._spelling, chunk.places, first_row)

    def _raw_chunks(self, columns: Sequence[str], rows: int) -> Iterator[Chunk]:
        stored = [
            self._header_of[name] for name in columns if name in self.schema and name not in self._in_path
        ]
        return self.table.chunks(stored or list(self._own_names)[:1], rows)

    def _batches(self, columns: Sequence[str]) -> Iterator[Batch]:
        return map(self.batch, self._raw_chunks(columns, max(2**14 // max(len(columns), 1), 64)))

    def _scan(self, columns: Sequence[str]) -> Iterator[list[pl.Series]]:
        return ([batch.column(name) for name in columns] for batch in self._batches(columns))

    def chunks(self, columns: Sequence[str], rows: int) -> Iterator[Chunk]:
        above = None
        for chunk in self._raw_chunks(columns, rows):
            if self.table.cells:
                batch = self.batch(chunk)
                chunk, above = self._trimmed(chunk, batch, above), batch
            yield chunk

    def _trimmed(self, chunk: Chunk, batch: Batch, above: Batch | None) -> Chunk:
        """`above` is the batch before this one."""
        reading = self.reading
        extra = trim.header_rows(batch)
        if reading.totals_row != "keep":
            drop = reading.totals_row == "drop"
            extra |= totals_rows(
                batch, above, self._numeric, chunk.last, lambda: self._batches(self._numeric), drop
            )
        if above is None and trim.is_units_row(batch, self._numeric, reading.units_row == "drop"):
            extra[0] = True
        if not extra.any():
            return chunk
        return Chunk.of(chunk.load().filter(pl.Series(~extra)), np.asarray(chunk.places)[~extra], chunk.whole)


@dataclass(frozen=True)
class Piece:
    """Rows that a worker will load."""

    input: Input
    chunk: Chunk
    first_row: int

    def __len__(self) -> int:
        return len(self.chunk.places)

    def read(self) -> Batch:
        return self.input.batch(self.chunk, self.first_row)


Task = list[Piece]
Item = TypeVar("Item")


def share(table: Table, chunk: Chunk, rows: int) -> int:
    """How much of a task the chunk takes. Only whole tables, such as small files, share a task."""
    return len(chunk.places) * (4 if table.cells else 1) if chunk.whole else rows


def grouped(items: Iterable[tuple[Item, int]], room: int) -> Iterator[list[Item]]:
    group: list[Item] = []
    held = 0
    for item, size in items:
        if group and held + size > room:
            yield group
            group, held = [], 0
        group.append(item)
        if (held := held + max(size, 1)) >= room:
            yield group
            group, held = [], 0
    if group:
        yield group


class Source:
    def __init__(self, inputs: list[Input]) -> None:
        self.inputs = inputs

    def checked(self, needs: Needs) -> "Source":
        checked = set()
        for one in self.inputs:
            check_footer(one.table, needs)
            if (layout := (tuple(one.schema.items()), frozenset(one.cells))) not in checked:
                check_columns(one.table, one.schema, one.cells, needs)
                checked.add(layout)
        return self

    @classmethod
    def of_files(cls, files: Sequence[DataFile], needs: Needs, reading: Reading) -> "Source":
        return cls([Input(file.open(needs, reading), needs, reading, file) for file in files]).checked(needs)

    @classmethod
    def at(cls, patterns: Sequence[str], folder: Path, needs: Needs, reading: Reading) -> "Source":
        return cls.of_files(find_files(patterns, folder), needs, reading)

    @classmethod
    def of_table(cls, table: Table, needs: Needs, reading: Reading) -> "Source":
        return cls([Input(table, needs, reading)]).checked(needs)

    @property
    def files(self) -> list[DataFile]:
        return [one.file for one in self.inputs if one.file]

    @property
    def height(self) -> int | None:
        heights = [one.table.height for one in self.inputs]
        return None if None in heights else sum(filter(None, heights))

    def count(self) -> int:
        if self.height is not None and not any(one.table.cells for one in self.inputs):
            return self.height
        return sum(len(piece) for task in self.tasks(None, 2**14) for piece in task)

    def tasks(self, columns: Sequence[str] | None, rows: int, first_row: int = 0) -> Iterator[Task]:
        """Tasks of about `rows` rows. `None` asks for every column."""

        def pieces() -> Iterator[tuple[Piece, int]]:
            start = first_row
            for one in self.inputs:
                for chunk in one.chunks(list(one.schema) if columns is None else columns, rows):
                    yield Piece(one, chunk, start), share(one.table, chunk, rows)
                    start += len(chunk.places)

        return grouped(pieces(), rows)


def common_schema(inputs: Sequence[Input]) -> dict[str, pl.DataType]:
    """Every column of any input, in a type that loses nothing where the inputs differ."""
    found: dict[str, dict[pl.DataType, str]] = {}
    for one in inputs:
        for name, dtype in one.schema.items():
            found.setdefault(name, {}).setdefault(dtype, one.table.name)
    return {name: _common_type(name, dtypes) for name, dtypes in found.items()}


def _common_type(name: str, found: dict[pl.DataType, str]) -> pl.DataType:
    dtypes = [dtype for dtype in found if dtype != pl.Null] or [pl.Null()]
    if len(dtypes) == 1:
        return dtypes[0]
    zones = {getattr(dtype, "time_zone", None) for dtype in dtypes}
    if len(zones) == 1 and all(dtype in (pl.Date, pl.Datetime) for dtype in dtypes):
        return max(dtypes, key=lambda dtype: ["", "ms", "us", "ns"].index(getattr(dtype, "time_unit", "")))
    if all(dtype.is_numeric() for dtype in dtypes):
        empties = [pl.DataFrame(schema={"common": dtype}) for dtype in dtypes]
        widest = pl.concat(empties, how="vertical_relaxed").dtypes[0]
        return pl.String() if widest == pl.Int128 else widest
    if not all(map(has_text, dtypes)):
        kinds = "; ".join(f"{dtype} in {found[dtype]}" for dtype in dtypes)
        raise DataError(f"the column {name} has types that do not mix: {kinds}", "Give it one type.")
    return pl.String()
