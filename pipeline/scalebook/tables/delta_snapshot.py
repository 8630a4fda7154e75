"""One version of a Delta table. deltalake lists the files, and Arrow reads them.

deltalake's own scan gives rows in no fixed order, so the rules of Delta's protocol for readers are here:
https://github.com/delta-io/delta/blob/master/PROTOCOL.md
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
from deltalake.exceptions import CommitFailedError, DeltaError
from deltalake.transaction import RemoveAction

from scalebook.errors import ConfigError, DataError, InputOutputError, is_system_error
from scalebook.files.locations import Location, drop_copy, locate, open_input
from scalebook.phrases import listed
from scalebook.tables.column_types import (
    ArrowType,
    Field,
    plain,
    plain_schema,
)
from scalebook.tables.failures import raced, reason
from scalebook.tables.lakes import (
    LakeFile,
    LakeSnapshot,
    open_parquet,
    runs_of,
)
from scalebook.tables.partitions import partition_names
from scalebook.tables.stored import Replacement, Rows, Schema

_READABLE_FEATURES = {
    *("columnMapping", "deletionVectors", "timestampNtz", "typeWidening", "typeWidening-preview"),
    *("v2Checkpoint", "vacuumProtocolCheck", "variantType", "variantType-preview"),
}
# Settings of a table or a column that its writers must enforce or calculate.
_WRITERS_DUTY = re.compile(
    r"delta\.(constraints\.|invariants|generationExpression|identity\.|columnMapping\.id)"
)


class DeltaSnapshot(LakeSnapshot):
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
        self.is_on_local_files = isinstance(place, Path)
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
            with (
                delta_errors("read", f"{location}, a file of {self._address}"),
                open_input(location) as source,
            ):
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

    def removals(self, change: Replacement, now: int) -> list[Any]:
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


@contextmanager
def delta_errors(verb: str, what: str) -> Iterator[None]:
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
