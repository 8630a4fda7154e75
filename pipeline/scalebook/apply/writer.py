"""Write rows to Parquet, CSV, JSON Lines or Arrow IPC as they come, and digest the file alongside."""

import json
import os
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from scalebook.apply.encoder import TEXT_FORMATS, Encoder
from scalebook.design.checks import FOOTER_KEY
from scalebook.errors import ConfigError, file_access
from scalebook.files.digest import RunningDigest
from scalebook.files.locations import Location
from scalebook.sources.formats import IPC, JSON_LINES, PARQUET
from scalebook.sources.table import unnamed

FORMATS = dict.fromkeys(PARQUET, "parquet") | dict.fromkeys(IPC, "ipc") | {".csv": "csv"}
FORMATS |= dict.fromkeys(JSON_LINES, "jsonl")


def format_of(path: Location) -> str:
    if (kind := FORMATS.get(path.suffix.lower())) is None:
        raise ConfigError(
            f"cannot tell the format of the output {path}",
            "End its name in .parquet, .csv, .jsonl or .arrow.",
        )
    return kind


def _flush_to_disk(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


class Writer:
    """Without a draft to write to, as in a dry run, it only counts the rows."""

    def __init__(self, target: Location, draft: Path | None, encoder: Encoder) -> None:
        self.target, self.encoder = target, encoder
        self.rows = 0
        self._draft = draft
        self._file: Any = None
        self._arrow_writer: Any = None
        self._digest = RunningDigest(draft or Path())
        self._digester = ThreadPoolExecutor(1)
        self._flusher = ThreadPoolExecutor(1)
        self._flushed: Future[None] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._digester.shutdown(cancel_futures=True)
        self._flusher.shutdown()
        for part in (self._arrow_writer, self._file):
            with suppress(OSError, pa.ArrowException):  # The draft is about to be deleted.
                if part is not None:
                    part.close()

    def write(self, encoded: Any, rows: int) -> None:
        self.rows += rows
        if self._draft is None:
            return
        is_first = self._file is None
        with file_access("write", self.target):
            if is_first:
                self._open(self._draft, encoded)
            (self._arrow_writer or self._file).write(encoded)
        if is_first:  # A small file is done before a thread could start.
            return
        self._digester.submit(self._digest.catch_up)
        if self._flushed is None or self._flushed.done():
            self._wait_for_flush()
            self._flushed = self._flusher.submit(_flush_to_disk, self._draft)

    def _wait_for_flush(self) -> None:
        """The disk works alongside, so that little is left to wait for. The system reports a failure once."""
        with file_access("write", self.target):
            if self._flushed:
                self._flushed.result()

    def close(self) -> str:
        """Finish the file, and give its SHA-256."""
        if self._draft is None:
            return ""
        with file_access("write", self.target):
            if self._file is None:
                self._open(self._draft, self.encoder.encode(pl.DataFrame(schema=self.encoder.schema)))
            if self._arrow_writer:
                self._arrow_writer.close()
            self._wait_for_flush()
            self._file.close()
        self._digester.shutdown()
        return self._digest.catch_up()

    def _open(self, draft: Path, first: Any) -> None:
        self._file = pa.OSFile(os.fsencode(draft), "wb")
        if self.encoder.format == "csv":
            self._file.write(pl.DataFrame(schema=self.encoder.schema).write_csv().encode())
        if self.encoder.format in TEXT_FORMATS:
            return
        schema = first.schema.with_metadata({FOOTER_KEY: json.dumps(self.encoder.stamp)})
        if self.encoder.format == "ipc":
            self._arrow_writer = pa.ipc.new_file(self._file, schema)
            return
        # A dictionary shrinks dummies and counts. On continuous values it only triples the time.
        top = pl.DataFrame(first.slice(0, 2000))
        repetitive = [
            column.name
            for column in top
            if column.dtype.is_nested()
            or column.dtype in (pl.Null, pl.Categorical, pl.Enum)  # Polars 1 reads categories only so.
            or unnamed(column).n_unique() <= len(column) / 2
        ]
        # Snappy cannot shrink such values either, and no query skips row groups by a scaled feature's range.
        continuous = set(self.encoder.never_null) - set(repetitive)
        leaves = _leaves(schema)
        others = [path for path in leaves if path not in continuous]
        nested = set(leaves) - set(schema.names)
        self._arrow_writer = pq.ParquetWriter(
            self._file,
            schema,
            compression=dict.fromkeys(others, "snappy"),
            write_statistics=others,
            use_dictionary=[*repetitive, *nested],
        )


def _leaves(schema: Any) -> list[str]:
    """Parquet's own names for the columns, which differ for nested ones."""
    pq.write_metadata(schema, sink := pa.BufferOutputStream())
    return [column.path for column in pq.read_metadata(pa.BufferReader(sink.getvalue())).schema]
