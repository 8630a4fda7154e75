"""A Delta table. deltalake keeps the log, and Arrow writes the files.

deltalake's own writer cannot stop short of the commit.
"""

import json
import os
import re
import time
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import CommitProperties, DeltaTable
from deltalake import Schema as DeltaSchema
from deltalake.exceptions import TableNotFoundError
from deltalake.transaction import AddAction, create_table_with_add_actions

from scalebook.errors import ConfigError, DataError, file_access
from scalebook.files.locations import Location, files_under
from scalebook.files.remote import Remote
from scalebook.phrases import listed
from scalebook.tables.column_types import (
    SIGNED,
    TEXT,
    new_schema,
    refuse_names_alike,
)
from scalebook.tables.delta_snapshot import DeltaSnapshot, delta_errors
from scalebook.tables.failures import raced
from scalebook.tables.lakes import (
    check_layout,
    rounds_of_files,
)
from scalebook.tables.partitions import check_keys, keys_of
from scalebook.tables.stored import RUN_ROWS, Prepared, Replacement, Rows, Schema, Snapshot, StoredTable

_OWN_FILE = re.compile(r"part-\d+-[0-9a-f]{32}\.scalebook\.parquet")


class Delta(StoredTable):
    has_own_partitions = True
    place: Location

    def __init__(self, place: Location) -> None:
        self.place = place
        self.address = f"delta:{place}"
        self._options = None
        if isinstance(place, Remote):
            # A commit is a put that fails if its version exists.
            self._options = {"allow_http": "true", "conditional_put": "etag"}

    @contextmanager
    def snapshot(
        self, partition_by: Sequence[str] = (), version: int | None = None
    ) -> Iterator[Snapshot | None]:
        with delta_errors("read", self.address):
            table = self._load(version)
            snapshot = None if table is None else DeltaSnapshot(table, self.place, self.address)
        yield snapshot

    def _load(self, version: int | None = None) -> Any:
        if not (self.place / "_delta_log").is_dir():  # deltalake would create the folder.
            return None
        try:
            table = DeltaTable(str(self.place), storage_options=self._options)
        except TableNotFoundError:
            return None
        if version is not None:
            if not 0 <= version <= table.version():
                raise ConfigError(
                    f"{self.address} has no version {version}", f"Its latest is {table.version()}."
                )
            table.load_as_version(version)
        return table

    def schema_for(self, wanted: Schema) -> Schema:
        refuse_names_alike(wanted, self.address)
        return new_schema(wanted, self.address, SIGNED | {pa.time64("us"): None})

    @contextmanager
    def prepare(self, base: Snapshot | None, change: Replacement) -> Iterator[Prepared]:
        assert base is None or isinstance(base, DeltaSnapshot)
        self._check(base, change)
        now = time.time_ns() // 10**6
        actions = base.removals(change, now) if base else []
        version = base.table.version() + 1 if base else 0
        unreferenced: list[Location] = []

        def commit() -> dict[str, str]:
            with delta_errors("write", self.address):
                if _head(self._load()) != _head(base.table if base else None):
                    raise raced(self.address)
                # If the reply is lost, the commit may still have been made. So its files stay.
                unreferenced.clear()
                self._commit(base, change, actions)
                committed = DeltaSnapshot(self._load(version), self.place, self.address)
            return committed.fingerprints_of(change.added_to)

        try:
            actions += self._write_files(change, now, unreferenced)
            yield Prepared(version, commit)
        finally:
            with suppress(OSError):
                for file in unreferenced:
                    file.unlink(missing_ok=True)

    def _check(self, base: Snapshot | None, change: Replacement) -> None:
        check_keys(change.keys, change.schema, self.address)
        if len(change.keys) == len(change.schema):
            raise ConfigError(f"{self.address} needs a column that is not a key", "Partition by fewer.")
        if base:
            check_layout(base, change, self.address)
            return
        names = [Path(name) for name in files_under(self.place)]
        foreign = [
            name
            for name in names
            if not _OWN_FILE.fullmatch(name.name) and not name.parts[0].startswith(("_delta_log", "."))
        ]
        if foreign:
            raise ConfigError(
                f"{self.place} is not a Delta table, and holds other files: {listed(foreign, 3)}",
                "Choose an empty folder. Vacuuming a table deletes the files that are not part of it.",
            )

    def _write_files(self, change: Replacement, now: int, written: list[Location]) -> list[Any]:
        write_id, numbers = uuid.uuid4().hex, count()

        def write(partition: str, rows: Rows, number: int) -> Any:
            values = self._partition_values(partition, change.schema)
            name = f"part-{number:06}-{write_id}.scalebook.parquet"
            path = f"{partition}/{name}" if partition else name
            written.append(self.place / path)
            with file_access("write", self.place / path):
                size = _write_parquet(rows.drop_columns(list(change.keys)), self.place / path)
            return AddAction(path, size, values, now, True, json.dumps({"numRecords": len(rows)}))

        actions: list[Any] = []
        with ThreadPoolExecutor(pa.cpu_count()) as threads:
            for files in rounds_of_files(change):
                actions += threads.map(write, files, files.values(), numbers)
                files.clear()
        return actions

    def _partition_values(self, partition: str, schema: Schema) -> dict[str, str | None]:
        values = dict(keys_of(partition))
        for key, text in values.items():
            if text == "":
                raise DataError(
                    f"the key {key} has an empty text, which {self.address} would turn into a null",
                    "Replace the empty texts, or partition by another column.",
                )
            if text and pa.types.is_timestamp(schema.field(key).type) and text.endswith("+00:00"):
                values[key] = text.replace(" ", "T").replace("+00:00", "Z")
        return values

    def _commit(self, base: DeltaSnapshot | None, change: Replacement, actions: list[Any]) -> None:
        # A retry would commit on top of rows that the job has not seen.
        properties = CommitProperties({"scalebook_artifact": change.artifact}, max_commit_retries=0)
        keys = list(change.keys)
        if base:
            table = self._load(base.version)  # A commit moves it on, and the snapshot must stay as it is.
            table.create_write_transaction(
                actions, "append", table.schema(), keys, commit_properties=properties
            )
        else:
            create_table_with_add_actions(
                str(self.place),
                DeltaSchema.from_arrow(change.schema),
                actions,
                partition_by=keys,
                storage_options=self._options,
                commit_properties=properties,
            )


def _head(table: Any) -> tuple[str, int] | None:
    return None if table is None else (table.metadata().id, table.version())


def _write_parquet(rows: Rows, location: Location) -> int:
    """Gives the file's size."""
    # Trying a dictionary for floats makes the write four times as slow.
    texts = [field.name for field in rows.schema if field.type == TEXT]
    options = {"use_dictionary": texts, "row_group_size": RUN_ROWS, "store_schema": False}
    if isinstance(location, Path):
        location.parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(rows, location, **options)
        # After a power cut, the log must not list a file that never reached the disk.
        with location.open("rb+") as file:
            os.fsync(file.fileno())
        return location.stat().st_size
    buffer = pa.BufferOutputStream()
    pq.write_table(rows, buffer, **options)
    content = buffer.getvalue().to_pybytes()
    location.put(content)
    return len(content)
