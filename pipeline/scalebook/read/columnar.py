"""Typed tables: Parquet, Arrow IPC and frames in memory."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from scalebook.arrays import Integers
from scalebook.errors import DataError, file_access, is_system_error
from scalebook.locations import Location, open_input
from scalebook.read.table import Chunk, Table, recut, refuse_duplicates

_BUFFER = 2**16


@contextmanager
def readable(name: str, kind: str) -> Iterator[None]:
    with file_access("read", name):
        try:
            yield
        except (pa.ArrowException, pl.exceptions.PolarsError, OSError, UnicodeDecodeError) as error:
            if is_system_error(error):
                raise
            raise DataError(
                f"{name} is not a readable {kind} file: {str(error).splitlines()[0]}",
                "It may be cut short or in another format. Export it again, or correct its extension.",
            ) from None


def _frame(data: Any) -> pl.DataFrame:
    frame = pl.from_arrow(data, rechunk=False)
    assert isinstance(frame, pl.DataFrame)
    frame.columns = data.schema.names  # Polars renames an unnamed column.
    return frame


def _schema(arrow: Any, name: str) -> pl.Schema:
    refuse_duplicates(arrow.names, name)
    dtypes = {kind: _dtype(field) for kind, field in {_kind(field): field for field in arrow}.items()}
    return pl.Schema({field.name: dtypes[_kind(field)] for field in arrow})


def _kind(field: Any) -> tuple[str, str]:
    return str(field.type), str(field.metadata)  # Polars keeps an Enum's levels in the metadata.


def _dtype(field: Any) -> pl.DataType:
    """Object stands for a type that Polars lacks. Such a column is in the way only if it is used."""
    if "decimal256" not in str(field.type):  # On this one it would panic.
        with suppress(pl.exceptions.PolarsError):
            return _frame(pa.Table.from_batches([], pa.schema([field]))).dtypes[0]
    return pl.Object()


class ParquetTable(Table):
    def __init__(self, path: Location, name: str) -> None:
        self.name, self._path = name, path
        with readable(name, "Parquet"), open_input(path) as handle:
            file = pq.ParquetFile(handle)
            self._metadata = file.metadata
            self.schema = _schema(file.schema_arrow, name)
        self.height = self._metadata.num_rows

    def seeks(self, rows: int) -> bool:
        return all(
            self._metadata.row_group(group).num_rows <= rows for group in range(self._metadata.num_row_groups)
        )

    def footer(self) -> dict[bytes, bytes]:
        return dict(self._metadata.metadata or {})

    def chunks(self, columns: Sequence[str], rows: int) -> Iterator[Chunk]:
        groups: list[int] = []
        start = stop = 1
        for group in range(self._metadata.num_row_groups):
            size = self._metadata.row_group(group).num_rows
            if stop > start and stop - start + size > rows:
                yield Chunk(range(start, stop), partial(self._read, groups, columns))
                groups, start = [], stop
            stop += size
            if size > rows:
                # A huge row group can only be decoded from its start, so it streams on this thread.
                for frame in self._stream(group, columns, max(rows // 2, min(rows, 4096))):
                    yield Chunk.of(frame, range(start, start + frame.height))
                    start += frame.height
            elif size:
                groups.append(group)
        if groups:
            yield Chunk(range(start, stop), partial(self._read, groups, columns), whole=start == 1)

    @contextmanager
    def _open(self, buffer_size: int) -> Iterator[Any]:
        with readable(self.name, "Parquet"), open_input(self._path) as handle:
            yield pq.ParquetFile(
                handle,
                metadata=self._metadata,
                pre_buffer=False,
                buffer_size=buffer_size,
                page_checksum_verification=True,
            )

    def _read(self, groups: list[int], columns: Sequence[str]) -> pl.DataFrame:
        # Page by page stays in the cache. In S3 each read is a request, so there whole columns are read.
        with self._open(_BUFFER if isinstance(self._path, Path) else 0) as file:
            return _frame(file.read_row_groups(groups, list(columns), use_threads=False))

    def _stream(self, group: int, columns: Sequence[str], rows: int) -> Iterator[pl.DataFrame]:
        with self._open(_BUFFER) as file:
            for batch in file.iter_batches(rows, [group], list(columns), use_threads=False):
                yield _frame(batch)


class IpcTable(Table):
    """An Arrow IPC file (Feather version 2), or a stream when its name ends in .arrows."""

    def __init__(self, path: Location, name: str) -> None:
        self.name, self._path = name, path
        self._stream = path.suffix.lower() == ".arrows"
        with self._open() as reader:
            self.schema = _schema(reader.schema, name)
            self._footer = dict(reader.schema.metadata or {})

    def footer(self) -> dict[bytes, bytes]:
        return self._footer

    def chunks(self, columns: Sequence[str], rows: int) -> Iterator[Chunk]:
        return recut(self._batches(columns), rows)

    @contextmanager
    def _open(self) -> Iterator[Any]:
        with readable(self.name, "Arrow IPC"), open_input(self._path) as handle:
            yield pa.ipc.open_stream(handle) if self._stream else pa.ipc.open_file(handle)

    def _batches(self, columns: Sequence[str]) -> Iterator[tuple[pl.DataFrame, Integers]]:
        start = 1
        with self._open() as reader:
            for batch in reader if self._stream else map(reader.get_batch, range(reader.num_record_batches)):
                yield _frame(batch.select(list(columns))), np.arange(start, start + batch.num_rows)
                start += batch.num_rows


class FrameTable(Table):
    def __init__(self, frame: pl.DataFrame, name: str = "the frame", first_row: int = 0) -> None:
        self.name, self.schema, self.height = name, frame.schema, frame.height
        self.frame, self._first_row = frame, first_row

    def chunks(self, columns: Sequence[str], rows: int) -> Iterator[Chunk]:
        for start in range(0, self.frame.height, rows):
            part = self.frame.slice(start, rows)
            first = self._first_row + start + 1
            yield Chunk.of(part, range(first, first + part.height))
