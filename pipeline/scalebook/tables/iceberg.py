"""An Iceberg table, through PyIceberg.

Its scans hold whole files in memory, and its overwrites take a whole table of rows. So this calls the steps
beneath them, some of which are private. The extra pins PyIceberg's minor version for that reason.
"""

import re
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from pyiceberg import exceptions
from pyiceberg.catalog import load_catalog
from pyiceberg.expressions import AlwaysTrue
from pyiceberg.io import pyarrow as arrow_io
from pyiceberg.manifest import FileFormat
from pyiceberg.partitioning import PartitionFieldValue, PartitionKey
from pyiceberg.table import WriteTask
from pyiceberg.transforms import IdentityTransform, VoidTransform
from pyiceberg.utils.config import Config

from scalebook.errors import ConfigError, DataError, InputOutputError, ScalebookError, is_system_error
from scalebook.phrases import natural_order
from scalebook.tables.column_types import SIGNED, TEXT, new_schema, plain, plain_schema, text_field
from scalebook.tables.failures import raced, reason
from scalebook.tables.lakes import (
    LakeFile,
    LakeSnapshot,
    check_layout,
    open_parquet,
    rounds_of_files,
    runs_of,
)
from scalebook.tables.partitions import check_keys, key_texts, partition_name
from scalebook.tables.stored import Change, Prepared, Rows, Schema, Snapshot, StoredTable

_SHORT_INTEGERS = dict.fromkeys([pa.int8(), pa.int16(), pa.uint8()], pa.int32())


class Iceberg(StoredTable):
    has_own_partitions = True

    def __init__(self, catalog_name: str, identifier: tuple[str, ...]) -> None:
        self.address = f"iceberg:{catalog_name}/{'.'.join(identifier)}"
        self._catalog_name, self._identifier = catalog_name, identifier

    @contextmanager
    def _catalog(self) -> Iterator[Any]:
        name = self._catalog_name
        with _failures("open", self.address):
            # PyIceberg's own copy of the settings is from when it was imported.
            settings = Config().get_catalog_config(name)
            if not settings:
                raise ConfigError(
                    f"no Iceberg catalog is named {name}",
                    f"Add it to .pyiceberg.yaml, or set PYICEBERG_CATALOG__{name.upper()}__URI.",
                )
            catalog = load_catalog(name, **settings)
        with catalog:
            yield catalog

    @contextmanager
    def snapshot(
        self, partition_by: Sequence[str] = (), version: int | None = None
    ) -> Iterator[Snapshot | None]:
        with self._catalog() as catalog:
            snapshot = None
            absent = suppress(exceptions.NoSuchTableError, exceptions.NoSuchNamespaceError)
            with _failures("read", self.address), absent:
                snapshot = _IcebergSnapshot(catalog.load_table(self._identifier), version, self.address)
            yield snapshot

    def schema_for(self, wanted: Schema) -> Schema:
        return new_schema(wanted, self.address, SIGNED | _SHORT_INTEGERS)

    @contextmanager
    def prepare(self, base: Snapshot | None, change: Change) -> Iterator[Prepared]:
        assert base is None or isinstance(base, _IcebergSnapshot)
        if base:
            base.check_writable()
            check_layout(base, change, self.address)
        check_keys(change.keys, change.schema, self.address)
        with self._catalog() as catalog:
            with _failures("write", self.address):
                transaction = self._update(catalog, base) if base else self._creation(catalog, change)
                update = transaction.update_snapshot({"scalebook_artifact": change.artifact})
                removed = base.files_in(change.deleted) if base else []
                producer = update.overwrite() if removed else update.fast_append()
            io = transaction._table.io
            unreferenced: list[str] = []

            def commit() -> dict[str, str]:
                # If the reply is lost, the commit may still have been made. So its files stay.
                unreferenced.clear()
                with _failures("write", self.address):
                    transaction.commit_transaction()
                    table = catalog.load_table(self._identifier)
                    committed = _IcebergSnapshot(table, producer.snapshot_id, self.address)
                return committed.fingerprints_of(change.added_to)

            try:
                for data_file in self._write_files(transaction.table_metadata, io, change):
                    unreferenced.append(data_file.file_path)
                    producer.append_data_file(data_file)
                with _failures("write", self.address):
                    if removed:
                        producer.delete_by_predicate(AlwaysTrue())  # It only says which manifests to search.
                    for file in removed:
                        producer.delete_data_file(file.entry.file)
                    producer.commit()  # This writes the manifests. The catalog hears nothing yet.
                yield Prepared(producer.snapshot_id, commit)
            finally:
                with suppress(OSError):
                    for path in unreferenced:
                        io.delete(path)

    def _update(self, catalog: Any, base: "_IcebergSnapshot") -> Any:
        table = catalog.load_table(self._identifier)
        if (
            _head(table.metadata) != _head(base.metadata)
            or base.version != table.metadata.current_snapshot_id
        ):
            raise raced(self.address)
        # A retry would commit on top of rows that the job has not seen. Only this copy has the property.
        properties = table.metadata.properties | {"commit.retry.num-retries": "0"}
        table.metadata = table.metadata.model_copy(update={"properties": properties})
        return table.transaction()

    def _creation(self, catalog: Any, change: Change) -> Any:
        catalog.create_namespace_if_not_exists(self._identifier[:-1])
        transaction = catalog.create_table_transaction(self._identifier, change.schema)
        with transaction.update_spec() as spec:
            for key in change.keys:
                spec.add_identity(key)
        return transaction

    def _write_files(self, metadata: Any, io: Any, change: Change) -> Iterator[Any]:
        schema, spec = metadata.schema(), metadata.spec()
        write_id, numbers = uuid.uuid4(), count()

        def task(rows: Rows) -> Any:
            values = [
                PartitionFieldValue(field, rows[schema.find_column_name(field.source_id)][0].as_py())
                for field in spec.fields
            ]
            key = PartitionKey(values, spec, schema) if values else None
            return WriteTask(write_id, next(numbers), schema, rows.to_batches(), partition_key=key)

        for files in rounds_of_files(change):
            with _failures("write", self.address):
                yield from arrow_io.write_file(io, metadata, map(task, files.values()))
            files.clear()


class _IcebergSnapshot(LakeSnapshot):
    def __init__(self, table: Any, version: int | None, address: str) -> None:
        self.metadata, self._io, self._address = table.metadata, table.io, address
        if version is not None and table.snapshot_by_id(version) is None:
            raise ConfigError(f"{address} has no snapshot {version}", "It may have expired. Choose another.")
        scan = table.scan(snapshot_id=version)
        self._columns = scan.projection()
        self._stored_schema = arrow_io.schema_to_pyarrow(self._columns, include_field_ids=False)
        self.schema = plain_schema(self._stored_schema)
        for number, field in enumerate(self._stored_schema):
            if field.type == pa.uuid():
                text = text_field(field.name, "uuid", None).with_nullable(field.nullable)
                self.schema = self.schema.set(number, text)
        self.columns_identity = str(self._columns)
        snapshot = scan.snapshot()
        self.version = snapshot.snapshot_id if snapshot else None
        tasks = self._oldest_first(list(scan.plan_files()), snapshot) if snapshot else []
        self._key_fields = self._shared_fields({task.file.spec_id for task in tasks})
        self.keys = tuple(self._key_fields)
        self.files = [
            LakeFile(name, repr([task.file.file_path, *sorted(map(_mark, task.delete_files))]), task)
            for name, task in zip(self._partition_names(tasks), tasks, strict=True)
        ]

    def _oldest_first(self, tasks: list[Any], snapshot: Any) -> list[Any]:
        ages = {
            entry.data_file.file_path: entry.sequence_number or 0
            for manifest in snapshot.manifests(self._io)
            for entry in manifest.fetch_manifest_entry(self._io)
        }
        by_path = {task.file.file_path: task for task in tasks if task.file.record_count}
        return [by_path[path] for path in sorted(natural_order(by_path), key=ages.__getitem__)]

    def _shared_fields(self, spec_ids: set[int]) -> dict[str, Any]:
        """The partition fields that every file has, by key. The partitioning may have changed over time."""
        specs = [self.metadata.specs()[spec_id] for spec_id in sorted(spec_ids)] or [self.metadata.spec()]
        fields = {}
        for field in specs[-1].fields:
            column = self._columns.find_column_name(field.source_id)
            is_shared = all(_position(field, spec) is not None for spec in specs)
            if is_shared and column and not isinstance(field.transform, VoidTransform):
                fields[column if isinstance(field.transform, IdentityTransform) else field.name] = field
        return fields

    def _partition_names(self, tasks: list[Any]) -> list[str]:
        specs = self.metadata.specs()
        texts: dict[str, Sequence[str | None]] = {}
        for key, field in self._key_fields.items():
            values = [task.file.partition[_position(field, specs[task.file.spec_id])] for task in tasks]
            source_type = self._columns.find_type(field.source_id)
            arrow_type = arrow_io.schema_to_pyarrow(source_type)
            if isinstance(field.transform, IdentityTransform) and not _is_bytes(arrow_type):
                texts[key] = key_texts(pa.array(values, arrow_type))
            else:
                spell = field.transform.to_human_string
                texts[key] = [None if value is None else spell(source_type, value) for value in values]
        return [partition_name({key: texts[key][number] for key in texts}) for number in range(len(tasks))]

    def rows_of(self, file: LakeFile) -> Iterator[Rows]:
        data_file = file.entry.file
        path = data_file.file_path
        if data_file.file_format != FileFormat.PARQUET:
            raise DataError(f"{path}, a file of {self._address}, is not Parquet", "Rewrite it as Parquet.")
        with _failures("read", self._address), self._io.new_input(path).open() as source:
            parquet = open_parquet(source)
            stored = arrow_io.pyarrow_to_schema(
                parquet.schema_arrow,
                self.metadata.name_mapping(),
                format_version=self.metadata.format_version,
            )
            spec = self.metadata.specs()[data_file.spec_id]
            constants = arrow_io._get_column_projection_values(
                data_file, self._columns, self._columns, spec, stored.field_ids
            )
            kept = self._kept_rows(file.entry, parquet.metadata.num_rows)
            start = 0
            for batch in runs_of(parquet):
                projected = arrow_io._to_requested_schema(
                    self._columns,
                    stored,
                    batch,
                    projected_missing_fields=constants,
                    allow_timestamp_tz_mismatch=True,
                )
                columns = list(map(_as_read, projected.columns, self.schema))
                rows = pa.Table.from_arrays(columns, schema=self.schema)
                yield rows if kept is None else rows.filter(kept[start : start + len(rows)])
                start += len(rows)

    def _kept_rows(self, task: Any, row_count: int) -> Any:
        if not task.delete_files:
            return None
        kept = np.ones(row_count, bool)
        for delete_file in task.delete_files:
            positions = arrow_io._read_deletes(self._io, delete_file).get(task.file.file_path)
            if positions is not None:
                kept[positions.to_numpy()] = False
        return kept

    def check_writable(self) -> None:
        fields = self.metadata.spec().fields
        if not all(isinstance(field.transform, IdentityTransform) for field in fields):
            fault = "is partitioned by a function of a column"
        elif [field.source_id for field in fields] != [key.source_id for key in self._key_fields.values()]:
            fault = "has files from before its partitioning changed"
        elif self.metadata.format_version > 2:
            fault = f"is in version {self.metadata.format_version} of the format"
        else:
            return
        raise ConfigError(
            f"{self._address} {fault}, so scalebook cannot replace its partitions",
            "Write to a new table, or to one that is partitioned by the columns themselves.",
        )


def _head(metadata: Any) -> tuple[object, ...]:
    return metadata.table_uuid, metadata.current_schema_id, metadata.default_spec_id


def _mark(delete_file: Any) -> str:
    return str(delete_file.file_path)


def _position(field: Any, spec: Any) -> int | None:
    rules = [(other.source_id, other.transform) for other in spec.fields]
    rule = field.source_id, field.transform
    return rules.index(rule) if rule in rules else None


def _is_bytes(arrow_type: Any) -> bool:
    return bool(plain(arrow_type) == pa.large_binary())


def _as_read(column: Any, field: Any) -> Any:
    if field.type == TEXT and _is_bytes(column.type):  # a UUID
        digits = pl.Series(column.cast(pa.binary(16)).cast(pa.large_binary())).bin.encode("hex")
        column = digits.str.replace(r"(.{8})(.{4})(.{4})(.{4})", "$1-$2-$3-$4-").to_arrow()
    return column.cast(field.type)


@contextmanager
def _failures(verb: str, address: str) -> Iterator[None]:
    try:
        yield
    except ScalebookError:
        raise
    except (exceptions.CommitFailedException, exceptions.TableAlreadyExistsError):
        raise raced(address) from None
    except Exception as error:  # Each kind of catalog and of storage has errors of its own.
        # This message of PyIceberg's lists the catalog's settings.
        text = re.sub("with the following properties.*", "", reason(error))
        problem = f"cannot {verb} {address}: {text}"
        refused = exceptions.ForbiddenError, exceptions.UnauthorizedError, exceptions.OAuthError
        is_misconfigured = verb == "open" and isinstance(
            error, ValueError | exceptions.NoSuchPropertyException
        )
        if is_misconfigured or isinstance(error, (*refused, exceptions.NotInstalledError)):
            raise ConfigError(problem, "Check the catalog's settings, and the user's rights.") from None
        if isinstance(error, ValueError | exceptions.ResolveError) and not is_system_error(error):
            raise DataError(problem, "Rewrite or compact the table with the engine that made it.") from None
        remedy = "Check that the catalog and the table's files can be reached, then try again."
        raise InputOutputError(problem, remedy) from None
