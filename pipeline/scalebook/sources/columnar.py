"""Typed tables: Parquet, Arrow IPC and frames in memory."""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from scalebook.errors import DataError, file_access, is_system_error
from scalebook.files.locations import Location, open_input
from scalebook.sources.names import distinct_names, refuse_duplicates
from scalebook.sources.table import Chunk, NumberedRows, Selection, Table, loaded, recut

_POLARS_PANICS_ON = re.compile(r"(^|[ <])(decimal256|\w+_interval|run_end_encoded|\w*list_view|\w+_union)\b")
_LONG_COLUMN, _COLUMNS_AT_ONCE = 2**15, 7  # Columns of this many rows are decoded a few at a time.
_NOTHING = Selection([], 2**16)
_FIXED_OFFSET = re.compile(r"([+-])([0-9]{2}):?([0-9]{2})")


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


def _offset(field: Any) -> int | None:
    match = _FIXED_OFFSET.fullmatch(getattr(field.type, "tz", None) or "")
    return int(f"{match[1]}{int(match[2]) * 60 + int(match[3])}") * 60_000_000 if match else None


def _has_coded_intervals(field: Any) -> bool:
    if not isinstance(field.type, pa.DictionaryType):
        return False
    # Until pandas is imported, Arrow knows the type only by the field's metadata.
    name = (field.metadata or {}).get(b"ARROW:extension:name", b"").decode()
    return "pandas.interval" in (name, getattr(field.type.value_type, "extension_name", ""))


def _decoded(column: Any) -> Any:
    """Polars has no dictionaries of intervals, and Arrow cannot cast one."""
    if isinstance(column, pa.ChunkedArray):
        return pa.chunked_array(map(_decoded, column.chunks), column.type.value_type)
    return column.dictionary.take(column.indices)


def _keep_extension_type(field: Any) -> None:
    """Polars 1 drops a type that is not registered, and would take a pandas period for a number."""
    name = getattr(field.type, "extension_name", None)
    name = name or (field.metadata or {}).get(b"ARROW:extension:name", b"").decode()
    if name and pl.__version__.startswith("1."):
        with suppress(ValueError, pl.exceptions.ComputeError):  # It is registered already.
            pl.register_extension_type(name, pl.Extension)


def from_arrow(data: Any) -> pl.DataFrame:
    """Polars has no time zones such as +05:30, so those columns become the same instants in UTC."""
    if isinstance(data, pl.DataFrame):
        return data.clone()
    for index, field in enumerate(data.schema):
        if _offset(field) is not None:
            data = data.set_column(index, field.name, data[index].cast(pa.timestamp(field.type.unit, "UTC")))
        elif _has_coded_intervals(field):
            data = data.set_column(index, field.with_type(field.type.value_type), _decoded(data[index]))
            field = data.schema.field(index)
        _keep_extension_type(field)
    frame = pl.from_arrow(data, rechunk=False)
    assert isinstance(frame, pl.DataFrame)
    frame.columns = data.schema.names  # Polars renames an unnamed column.
    return frame


@lru_cache(maxsize=16)
def _described(serialized: bytes) -> tuple[pl.Schema, dict[str, int]]:
    """Object stands for a type that Polars lacks. Such a column is in the way only if it is used."""
    arrow = pa.ipc.read_schema(pa.py_buffer(serialized))
    dtypes: dict[tuple[str, str], pl.DataType] = {}
    kinds = [(str(field.type), str(field.metadata)) for field in arrow]  # An Enum's levels are metadata.
    for kind, field in dict(zip(kinds, arrow, strict=True)).items():
        dtypes[kind] = pl.Object()
        with suppress(pl.exceptions.PolarsError):
            if not _POLARS_PANICS_ON.search(kind[0]):
                dtypes[kind] = from_arrow(pa.Table.from_batches([], pa.schema([field]))).dtypes[0]
    offsets = {field.name: offset for field in arrow if (offset := _offset(field)) is not None}
    return pl.Schema(zip(arrow.names, map(dtypes.__getitem__, kinds), strict=True)), offsets


def describe(arrow: Any, name: str) -> tuple[pl.Schema, dict[str, int]]:
    """The schema in Polars' types, and the columns' fixed offsets."""
    refuse_duplicates(arrow.names, name)
    if b"pandas.interval" not in (serialized := _serialized(arrow)):
        return _described(serialized)
    for index, field in enumerate(arrow):
        if _has_coded_intervals(field):
            arrow = arrow.set(index, field.with_type(field.type.value_type))
    return _described(_serialized(arrow))


def _serialized(arrow: Any) -> bytes:
    return bytes(arrow.remove_metadata().serialize())


class _ArrowFile(Table):
    def _describe(self, arrow: Any, wanted: Collection[str]) -> None:
        headers = arrow.names
        self._names = distinct_names(headers, wanted, self.name)
        self._is_renamed = self._names != headers
        if self._is_renamed:
            arrow = pa.schema(field.with_name(name) for field, name in zip(arrow, self._names, strict=True))
        self.schema, self.offsets = describe(arrow, self.name)
        # pandas stores an evenly spaced index, such as the ids 101, 102, 103, in the footer alone.
        self._index: dict[str, tuple[int, int]] = {}
        with suppress(ValueError, LookupError, TypeError):
            for index in json.loads(self.footer()[b"pandas"])["index_columns"]:
                if isinstance(index, dict) and index["name"] and str(index["name"]) not in self.schema:
                    steps = range(index["start"], index["stop"], index["step"])
                    # A table that was cut or partitioned keeps the footer of the whole.
                    if len(steps) == (
                        self.height or sum(len(chunk.places) for chunk in self.chunks(_NOTHING))
                    ):
                        self._index[str(index["name"])] = steps.start, steps.step
                        self.schema = pl.Schema([*self.schema.items(), (str(index["name"]), pl.Int64())])

    def _stored(self, columns: Sequence[str]) -> list[str]:
        return [name for name in columns if name not in self._index] or self.schema.names()[:1]

    def _indexed(self, data: Any, first_place: int) -> Any:
        for name, (start, step) in self._index.items():
            data = data.append_column(name, pa.array(start + step * (np.arange(len(data)) + first_place - 1)))
        return data


def _leaves(dtype: Any) -> int:
    """How many columns Parquet stores for one of this type."""
    dtype = getattr(dtype, "storage_type", dtype)
    return sum(_leaves(dtype.field(index).type) for index in range(dtype.num_fields)) or 1


class ParquetTable(_ArrowFile):
    def __init__(self, path: Location, name: str, wanted: Collection[str] = ()) -> None:
        self.name, self._path, self._metadata = name, path, None
        with self._open() as reader:
            self._metadata = metadata = reader.metadata
            self.height, self._footer = metadata.num_rows, dict(metadata.metadata or {})
            self._sizes = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
            self._describe(reader.schema_arrow, wanted)
            # For each stored column, the table's column that it is a part of.
            self._owners = self._names
            if metadata.num_columns > len(self._names):
                types = zip(self._names, reader.schema_arrow.types, strict=True)
                self._owners = [name for name, dtype in types for _ in range(_leaves(dtype))]

    def seeks(self, rows: int) -> bool:
        return max(self._sizes, default=0) <= rows

    def footer(self) -> dict[bytes, bytes]:
        return self._footer

    def chunks(self, selection: Selection) -> Iterator[Chunk]:
        wanted, rows = set(self._stored(selection.columns)), selection.rows
        columns = [index for index, name in enumerate(self._owners) if name in wanted]
        groups: list[int] = []
        start = stop = 1
        for group, size in enumerate(self._sizes):
            if stop > start and stop - start + size > rows:
                yield self._chunk(groups, columns, range(start, stop), selection.numbers)
                groups, start = [], stop
            stop += size
            if size > rows:
                # A huge row group can only be decoded from its start, so it streams on this thread.
                for data in self._stream(group, columns, max(rows // 2, min(rows, 4096))):
                    yield loaded(from_arrow(self._indexed(data, start)), range(start, start + len(data)))
                    start += len(data)
            elif size:
                groups.append(group)
        if groups:
            yield self._chunk(groups, columns, range(start, stop), selection.numbers if start > 1 else ())

    def _chunk(self, groups: list[int], columns: list[int], places: range, numbers: Sequence[str]) -> Chunk:
        floats = {name for name in numbers if self.schema[name] == pl.Float64 and len(places) >= _LONG_COLUMN}
        later = [index for index in columns[1:] if self._owners[index] in floats]

        @lru_cache(maxsize=1)
        def run_of_columns(first: int) -> pl.DataFrame:
            return from_arrow(self._read(groups, later[first : first + _COLUMNS_AT_ONCE], 1))

        def column(place: int) -> pl.Series:
            return run_of_columns(place - place % _COLUMNS_AT_ONCE).to_series(place % _COLUMNS_AT_ONCE)

        load = partial(self._read, groups, sorted(set(columns) - set(later)), places.start)
        loads = {self._owners[index]: partial(column, place) for place, index in enumerate(later)}
        return Chunk(places, load, len(places) == self.height, later=loads)

    @contextmanager
    def _open(self, streams: bool = False) -> Iterator[Any]:
        with readable(self.name, "Parquet"), open_input(self._path) as handle:
            reader = pq.ParquetReader()  # ParquetFile would add a third to the time for a small file.
            reader.open(
                handle,
                metadata=self._metadata,
                buffer_size=2**16,  # Page by page stays in the processor's cache.
                # Reading whole columns ahead spares requests, but a huge row group would fill the memory.
                pre_buffer=getattr(self._path, "by_ranges", False) and not streams,
                page_checksum_verification=True,
                arrow_extensions_enabled=True,
                coerce_int96_timestamp_unit="us",  # Spark's year 9999 would wrap in nanoseconds.
            )
            yield reader

    def _read(self, groups: list[int], columns: list[int], start: int) -> Any:
        with self._open() as reader:
            data = reader.read_row_groups(groups, columns, use_threads=False)
            return self._indexed(self._named(data, columns), start)

    def _stream(self, group: int, columns: list[int], rows: int) -> Iterator[Any]:
        with self._open(streams=True) as reader:
            for data in reader.iter_batches(rows, [group], columns, use_threads=False):
                yield self._named(data, columns)

    def _named(self, data: Any, columns: list[int]) -> Any:
        if not self._is_renamed:
            return data
        return data.rename_columns(list(dict.fromkeys(self._owners[index] for index in columns)))


class IpcTable(_ArrowFile):
    """An Arrow IPC file (Feather version 2) or stream."""

    def __init__(self, path: Location, name: str, wanted: Collection[str] = ()) -> None:
        self.name, self._path = name, path
        with self._open() as reader:
            self._footer = dict(reader.schema.metadata or {})
            self._describe(reader.schema, wanted)

    def footer(self) -> dict[bytes, bytes]:
        return self._footer

    def chunks(self, selection: Selection) -> Iterator[Chunk]:
        return recut(self._parts(self._stored(selection.columns)), selection.rows)

    @contextmanager
    def _open(self) -> Iterator[Any]:
        with readable(self.name, "Arrow IPC"), open_input(self._path) as handle:
            is_file = handle.read(6) == b"ARROW1"
            handle.seek(0)
            try:
                reader = pa.ipc.open_file(handle) if is_file else pa.ipc.open_stream(handle)
            except TypeError:  # Once pandas has registered its intervals, it fails on a category of them.
                problem = f"{self.name} has a column whose extension type cannot be restored"
                raise DataError(problem, "Cast it to text before you write the file.") from None
            yield reader

    def _parts(self, columns: list[str]) -> Iterator[NumberedRows]:
        start = 1
        with self._open() as reader:
            is_file = isinstance(reader, pa.ipc.RecordBatchFileReader)
            for data in map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader:
                data.validate(full=True)  # Polars trusts the buffers, and a damaged one would crash it.
                data = data.rename_columns(self._names) if self._is_renamed else data
                places = np.arange(start, start + len(data))
                yield from_arrow(self._indexed(data.select(columns), start)), places
                start += len(data)


class FrameTable(Table):
    def __init__(self, frame: pl.DataFrame, name: str = "the frame", first_row: int = 0) -> None:
        self.name, self.schema, self.height = name, frame.schema, frame.height
        self.frame, self._first_row = frame, first_row

    def chunks(self, selection: Selection) -> Iterator[Chunk]:
        for start in range(0, self.frame.height, selection.rows):
            part, first = self.frame.slice(start, selection.rows), self._first_row + start + 1
            yield loaded(part, range(first, first + part.height))
