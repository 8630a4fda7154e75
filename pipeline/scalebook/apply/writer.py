"""Write rows to Parquet, CSV or Arrow IPC as they come, and digest the file alongside."""

import io
import json
import os
from collections.abc import Collection, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from scalebook.design.checks import FOOTER_KEY
from scalebook.errors import ConfigError, DataError, file_access
from scalebook.phrases import listed
from scalebook.read.batch import Batch
from scalebook.read.formats import IPC, PARQUET
from scalebook.read.table import has_text, unnamed
from scalebook.storage.digest import RunningDigest
from scalebook.storage.locations import Location

FORMATS = dict.fromkeys(PARQUET, "parquet") | dict.fromkeys(IPC, "ipc") | {".csv": "csv"}
_DAYS = 250_000 * 365  # from 1970. Polars panics when it spells a date much further off.


def format_of(path: Location) -> str:
    if (kind := FORMATS.get(path.suffix.lower())) is None:
        raise ConfigError(
            f"cannot tell the format of the output {path}", "End its name in .parquet, .csv or .arrow."
        )
    return kind


class Writer:
    def __init__(
        self,
        target: Location,
        draft: Path,
        schema: Mapping[str, pl.DataType],
        stamp: Mapping[str, Any],
        never_null: Collection[str] = (),
    ) -> None:
        self.target = target
        self.rows = 0
        self._format = format_of(target)
        self.schema = {
            name: _undictionaried(dtype) if self._format == "ipc" else dtype for name, dtype in schema.items()
        }
        if unknown := [name for name, dtype in schema.items() if dtype == pl.Object]:
            raise DataError(
                f"Polars cannot pass through the Arrow type of {listed(unknown)}",
                "Cast it to a common type, with any time zone by name, or leave it out of the input.",
            )
        if self._format == "csv" and (unfit := [name for name in schema if not has_text(schema[name])]):
            raise DataError(
                f"CSV cannot hold the values of {listed(unfit)}", "Write Parquet or Arrow instead."
            )
        self._metadata = {FOOTER_KEY: json.dumps(stamp)}
        self._draft = draft
        self._never_null = set(never_null) if self._format == "parquet" else set()
        self._file: Any = None
        self._encoder: Any = None
        self._digest = RunningDigest(self._draft)
        self._digester = ThreadPoolExecutor(1)
        self._flusher = ThreadPoolExecutor(1)
        self._flushed: Future[None] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._digester.shutdown(cancel_futures=True)
        self._flusher.shutdown()
        for part in (self._encoder, self._file):
            with suppress(OSError, pa.ArrowException):  # The draft is about to be deleted.
                if part is not None:
                    part.close()

    def rows_of(self, batch: Batch, new: Mapping[str, pl.Series]) -> pl.DataFrame:
        """The batch under this file's schema: new columns, its own, and nulls for those of other inputs."""

        def column(name: str, dtype: pl.DataType) -> pl.Series:
            if name in new:
                return new[name]
            if name not in batch:
                return pl.Series(dtype=dtype).clear(len(batch))
            own = batch.column(name)
            if own.dtype == dtype or own.dtype == pl.Null or dtype == pl.String:
                return own.cast(dtype)
            common = own.cast(dtype, strict=False)
            problem = (
                f"has a value that would be rounded or lost, since the column is {dtype} in another file"
            )
            changed = common.cast(own.dtype, strict=False).ne_missing(own)
            batch.flag(name, changed, problem, "Give the column one type in all files.")
            return common

        return pl.DataFrame({name: column(name, dtype) for name, dtype in self.schema.items()})

    def encode(self, frame: pl.DataFrame) -> Any:
        """The part of writing that any thread may do."""
        if self._format != "csv":
            table = frame.to_arrow()
            # Parquet writes a required column three times as fast as one that may hold nulls.
            fields = [field.with_nullable(field.name not in self._never_null) for field in table.schema]
            return pa.Table.from_arrays(table.columns, schema=pa.schema(fields))
        for column in frame:
            if column.dtype in (pl.Date, pl.Datetime) and (unnamed(column).dt.epoch("d").abs() > _DAYS).any():
                problem = f"CSV cannot hold a date in {column.name} that is endless, or nearly so"
                raise DataError(problem, "Write Parquet or Arrow instead.")
        text = io.BytesIO()
        frame.write_csv(text, include_header=False)
        return text.getbuffer()

    def write(self, encoded: Any, rows: int) -> None:
        with file_access("write", self.target):
            if self._file is None:
                self._open(encoded)
            (self._encoder or self._file).write(encoded)
        self.rows += rows
        self._digester.submit(self._digest.catch_up)
        if self._flushed is None or self._flushed.done():
            self._wait_for_flush()
            self._flushed = self._flusher.submit(os.fsync, self._file.fileno())

    def _wait_for_flush(self) -> None:
        """The disk works alongside, so that little is left to wait for. The system reports a failure once."""
        with file_access("write", self.target):
            if self._flushed:
                self._flushed.result()

    def close(self) -> str:
        """Finish the file, and give its SHA-256."""
        with file_access("write", self.target):
            if self._file is None:
                self._open(self.encode(pl.DataFrame(schema=self.schema)))
            if self._encoder:
                self._encoder.close()
            self._wait_for_flush()
            self._file.close()
        return self._digester.submit(self._digest.catch_up).result()

    def _open(self, first: Any) -> None:
        self._file = pa.OSFile(os.fsencode(self._draft), "wb")
        if self._format == "csv":
            self._file.write(pl.DataFrame(schema=self.schema).write_csv().encode())
            return
        schema = first.schema.with_metadata(self._metadata)
        if self._format == "ipc":
            self._encoder = pa.ipc.new_file(self._file, schema)
            return
        # A dictionary shrinks dummies and counts. On continuous values it only triples the time.
        top = pl.DataFrame(first.slice(0, 2000))
        repetitive = [
            one.name
            for one in top
            if one.dtype.is_nested() or one.dtype == pl.Null or unnamed(one).n_unique() <= len(one) / 2
        ]
        # Snappy cannot shrink such values either, and no query skips row groups by a scaled feature's range.
        continuous = self._never_null - set(repetitive)
        others = [path for path in _leaves(schema) if path not in continuous]
        self._encoder = pq.ParquetWriter(
            self._file,
            schema,
            compression=dict.fromkeys(others, "snappy"),
            write_statistics=others,
            use_dictionary=repetitive,
        )


def _undictionaried(dtype: Any) -> Any:
    """An IPC file has one dictionary per column, which a stream of batches cannot promise."""
    if isinstance(dtype, pl.Struct):
        return pl.Struct({field.name: _undictionaried(field.dtype) for field in dtype.fields})
    if isinstance(dtype, pl.List):
        return pl.List(_undictionaried(dtype.inner))
    if isinstance(dtype, pl.Array):
        return pl.Array(_undictionaried(dtype.inner), dtype.size)
    return pl.String() if dtype == pl.Categorical else dtype


def _leaves(schema: Any) -> list[str]:
    """Parquet's own names for the columns, which differ for nested ones."""
    pq.write_metadata(schema, sink := pa.BufferOutputStream())
    return [column.path for column in pq.read_metadata(pa.BufferReader(sink.getvalue())).schema]
