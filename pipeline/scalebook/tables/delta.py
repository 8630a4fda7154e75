"""A Delta table. deltalake keeps the log, and Arrow reads and writes the files.

deltalake's own scan gives rows in no fixed order, and its own writer cannot stop short of the commit.
"""

import json
import re
import time
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import CommitProperties, DeltaTable
from deltalake import Schema as DeltaSchema
from deltalake.exceptions import CommitFailedError, DeltaError, TableNotFoundError
from deltalake.transaction import AddAction, RemoveAction, create_table_with_add_actions

from scalebook.errors import ConfigError, DataError, InputOutputError, file_access, is_system_error
from scalebook.files.locations import Location, drop_copy, files_under, locate, open_input
from scalebook.files.remote import Remote
from scalebook.phrases import listed
from scalebook.tables.column_types import (
    SIGNED,
    TEXT,
    ArrowType,
    Field,
    new_schema,
    plain,
    plain_schema,
    refuse_names_alike,
)
from scalebook.tables.failures import raced, reason
from scalebook.tables.lakes import (
    LakeFile,
    LakeSnapshot,
    check_layout,
    open_parquet,
    rounds_of_files,
    runs_of,
)
from scalebook.tables.partitions import check_keys, keys_of, partition_names
from scalebook.tables.stored import RUN_ROWS, Change, Prepared, Rows, Schema, Snapshot, StoredTable

_READABLE_FEATURES = {
    *("columnMapping", "deletionVectors", "timestampNtz", "typeWidening", "typeWidening-preview"),
    *("v2Checkpoint", "vacuumProtocolCheck", "variantType", "variantType-preview"),
}
# Settings of a table or a column that its writers must enforce or calculate.
_WRITERS_DUTY = re.compile(
    r"delta\.(constraints\.|invariants|generationExpression|identity\.|columnMapping\.id)"
)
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
        with _failures("read", self.address):
            table = self._load(version)
            snapshot = None if table is None else _DeltaSnapshot(table, self.place, self.address)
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
    def prepare(self, base: Snapshot | None, change: Change) -> Iterator[Prepared]:
        assert base is None or isinstance(base, _DeltaSnapshot)
        self._check(base, change)
        now = time.time_ns() // 10**6
        actions = base.removals(change, now) if base else []
        version = base.table.version() + 1 if base else 0
        unreferenced: list[Location] = []

        def commit() -> dict[str, str]:
            with _failures("write", self.address):
                if _head(self._load()) != _head(base.table if base else None):
                    raise raced(self.address)
                # If the reply is lost, the commit may still have been made. So its files stay.
                unreferenced.clear()
                self._commit(base, change, actions)
                committed = _DeltaSnapshot(self._load(version), self.place, self.address)
            return committed.fingerprints_of(change.added_to)

        try:
            actions += self._write_files(change, now, unreferenced)
            yield Prepared(version, commit)
        finally:
            with suppress(OSError):
                for file in unreferenced:
                    file.unlink(missing_ok=True)

    def _check(self, base: Snapshot | None, change: Change) -> None:
        check_keys(change.keys, change.schema, self.address)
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

    def _write_files(self, change: Change, now: int, written: list[Location]) -> list[Any]:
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

    def _commit(self, base: "_DeltaSnapshot | None", change: Change, actions: list[Any]) -> None:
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


class _DeltaSnapshot(LakeSnapshot):
    def __init__(self, table: Any, place: Location, address: str) -> None:
        self.table, self._place, self._address = table, place, address
        if unknown := set(table.protocol().reader_features or ()) - _READABLE_FEATURES:
            raise DataError(
                f"{address} uses features of Delta that scalebook cannot read: {listed(sorted(unknown))}",
                "Copy its rows to a table without them.",
            )
        self._settings = table.metadata().configuration
        self._mapping = self._settings.get("delta.columnMapping.mode", "none")
        self._fields = pa.schema(table.schema().to_arrow())
        self.schema = plain_schema(self._fields)
        self.keys = tuple(table.metadata().partition_columns)
        self.version = table.version()
        self.columns_identity = repr([(self._stored_name(field), str(field)) for field in self._fields])
        self.files = self._list_files()

    def _list_files(self) -> list[LakeFile]:
        actions = pa.table(self.table.get_add_actions())
        if not len(actions):
            return []
        actions = actions.sort_by([("modification_time", "ascending"), ("path", "ascending")])
        columns = {"path", "size_bytes", "num_records", "deletion_vector"} & set(actions.column_names)
        key_values = pa.table({key: actions["partition"].combine_chunks().field(key) for key in self.keys})
        names = partition_names(key_values) if self.keys else [""] * len(actions)
        files = []
        for number, entry in enumerate(actions.select(list(columns)).to_pylist()):
            vector = entry.setdefault("deletion_vector", None)
            entry["keys"] = {key: key_values[key][number] for key in self.keys}
            if entry["num_records"] != (vector["cardinality"] if vector else 0):
                files.append(LakeFile(names[number], f"{entry['path']} {vector}", entry))
        return files

    def rows_of(self, file: LakeFile) -> Iterator[Rows]:
        location = self._locate(file.entry["path"])
        try:
            with _failures("read", f"{location}, a file of {self._address}"), open_input(location) as source:
                parquet = open_parquet(source)
                names = self._names_in(parquet.schema_arrow)
                kept = self._kept_rows(file, parquet.metadata.num_rows)
                start = 0
                for batch in runs_of(parquet):
                    columns = [self._column(field, batch, names, file) for field in self._fields]
                    rows = pa.Table.from_arrays(columns, schema=self.schema)
                    yield rows if kept is None else rows.filter(kept.slice(start, len(rows)))
                    start += len(rows)
        finally:
            drop_copy(location)

    def _locate(self, uri: str) -> Location:
        path = re.sub("^s3a:", "s3:", re.sub("^file:/+", "/", unquote(uri)))
        return locate(path) if "://" in path or path.startswith("/") else self._place / path

    def _names_in(self, stored: Schema) -> dict[str, str]:
        """What a file calls each column. It lacks those that were added after it was written."""
        if self._mapping == "id":
            names = {(field.metadata or {}).get(b"PARQUET:field_id"): field.name for field in stored}
            if None in names:
                raise pa.ArrowInvalid("its columns have no ids")
            marks = {field.name: field.metadata[b"delta.columnMapping.id"] for field in self._fields}
        else:
            names = {name.lower(): name for name in stored.names}
            marks = {field.name: self._stored_name(field).lower() for field in self._fields}
        return {column: names[mark] for column, mark in marks.items() if mark in names}

    def _column(self, field: Field, batch: Any, names: dict[str, str], file: LakeFile) -> Any:
        wanted = self.schema.field(field.name).type
        if field.name in self.keys:
            return pa.repeat(file.entry["keys"][field.name].cast(wanted), len(batch))
        if field.name not in names:
            return pa.nulls(len(batch), wanted)
        column = batch[names[field.name]]
        if column.type == wanted:
            return column
        # A cast matches a struct's fields by name, and a view then renames them.
        return column.cast(self._stored_type(field.type)).view(wanted)

    def _stored_name(self, field: Field) -> str:
        if self._mapping == "none":
            return str(field.name)
        return str(field.metadata[b"delta.columnMapping.physicalName"].decode())

    def _stored_type(self, logical: ArrowType) -> ArrowType:
        if pa.types.is_struct(logical):
            return pa.struct([(self._stored_name(part), self._stored_type(part.type)) for part in logical])
        if pa.types.is_map(logical):
            return pa.map_(self._stored_type(logical.key_type), self._stored_type(logical.item_type))
        if pa.types.is_list(logical):
            return pa.large_list(self._stored_type(logical.value_type))
        return plain(logical)

    @cached_property
    def _masks(self) -> dict[str, Any]:
        """A bit for each row of the files that have deletion vectors."""
        vectors = pa.table(self.table.deletion_vectors())
        locations = [str(self._locate(uri)) for uri in vectors["filepath"].to_pylist()]
        return dict(zip(locations, vectors["selection_vector"], strict=True))

    def _kept_rows(self, file: LakeFile, row_count: int) -> Any:
        if not file.entry["deletion_vector"]:
            return None
        mask = self._masks[str(self._locate(file.entry["path"]))].values
        return pa.concat_arrays([mask, pa.repeat(True, row_count - len(mask))])

    def removals(self, change: Change, now: int) -> list[Any]:
        """The actions that delete the change's partitions, if scalebook can write to this table."""
        settings = [
            *self._settings,
            *(key.decode() for field in self._fields for key in field.metadata or ()),
        ]
        if duties := sorted({name for name in settings if _WRITERS_DUTY.match(name)}):
            raise ConfigError(
                f"{self._address} has settings that scalebook cannot honour as a writer: {listed(duties)}",
                "Write to a table without constraints, generated columns and column mapping.",
            )
        files = self.files_in(change.deleted)
        # deltalake's action has no place for a deletion vector, and without it the file would stay.
        if masked := sorted({file.partition for file in files if file.entry["deletion_vector"]}):
            raise ConfigError(
                f"{self._address} has deletion vectors in rows that are to be replaced: {listed(masked)}",
                "Purge them first: REORG TABLE ... APPLY (PURGE).",
            )
        return [
            RemoveAction(unquote(file.entry["path"]), True, now, file.entry["size_bytes"]) for file in files
        ]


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
        return location.stat().st_size
    buffer = pa.BufferOutputStream()
    pq.write_table(rows, buffer, **options)
    content = buffer.getvalue().to_pybytes()
    location.put(content)
    return len(content)


@contextmanager
def _failures(verb: str, what: str) -> Iterator[None]:
    try:
        yield
    except (DeltaError, OSError, pa.ArrowException) as error:
        text = reason(error)
        if verb == "write" and re.search("already exists|Failed to commit transaction: 0", text):
            raise raced(what) from None
        if isinstance(error, CommitFailedError) and re.search("(?i)append-only|unsupported|feature", text):
            raise ConfigError(f"cannot write {what}: {text}", "Write to a new table.") from None
        if verb == "write" or is_system_error(error) or re.search("(?i)object.?store|os error|request", text):
            remedy = "Check the path, its permissions and the connection, then try again."
            raise InputOutputError(f"cannot {verb} {what}: {text}", remedy) from None
        raise DataError(f"cannot read {what}: {text}", "Repair the table, or restore it.") from None
