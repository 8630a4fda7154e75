"""An Iceberg table, in a catalog of PyIceberg's.

PyIceberg's own overwrite needs all the rows in memory, so this writes the files and then commits their list.
"""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, count
from typing import Any

import pyarrow as pa
from pyiceberg import exceptions
from pyiceberg.catalog import load_catalog
from pyiceberg.expressions import AlwaysTrue
from pyiceberg.io import pyarrow as arrow_io
from pyiceberg.partitioning import PartitionFieldValue, PartitionKey
from pyiceberg.schema import make_compatible_name
from pyiceberg.table import WriteTask
from pyiceberg.utils.config import Config

from scalebook.errors import ConfigError
from scalebook.parallel.threads import in_order
from scalebook.tables.column_types import (
    SIGNED,
    new_schema,
    refuse_names,
)
from scalebook.tables.failures import raced
from scalebook.tables.iceberg_snapshot import IcebergSnapshot, iceberg_errors
from scalebook.tables.lakes import (
    check_layout,
    rounds_of_files,
)
from scalebook.tables.partitions import check_keys
from scalebook.tables.stored import Prepared, Replacement, Rows, Schema, Snapshot, StoredTable

_SHORT_INTEGERS = dict.fromkeys([pa.int8(), pa.int16(), pa.uint8()], pa.int32())


class Iceberg(StoredTable):
    has_own_partitions = True

    def __init__(self, catalog_name: str, identifier: tuple[str, ...]) -> None:
        self.address = f"iceberg:{catalog_name}/{'.'.join(identifier)}"
        self._catalog_name, self._identifier = catalog_name, identifier

    @contextmanager
    def _catalog(self) -> Iterator[Any]:
        name = self._catalog_name
        with iceberg_errors("open", self.address):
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
            with iceberg_errors("read", self.address), absent:
                snapshot = IcebergSnapshot(catalog.load_table(self._identifier), version, self.address)
            yield snapshot

    def schema_for(self, wanted: Schema) -> Schema:
        refuse_names(["''" for name in wanted.names if not name], "are empty", self.address)
        # Data files spell `a b` as `a_x20b`.
        spelled = [make_compatible_name(name) for name in wanted.names]
        alike = [name for name in wanted.names if spelled.count(make_compatible_name(name)) > 1]
        refuse_names(alike, "are spelled alike in its files", self.address)
        return new_schema(wanted, self.address, SIGNED | _SHORT_INTEGERS)

    @contextmanager
    def prepare(self, base: Snapshot | None, change: Replacement) -> Iterator[Prepared]:
        assert base is None or isinstance(base, IcebergSnapshot)
        if base:
            base.check_writable()
            check_layout(base, change, self.address)
        check_keys(change.keys, change.schema, self.address)
        with self._catalog() as catalog:
            with iceberg_errors("write", self.address):
                transaction = self._update(catalog, base) if base else self._creation(catalog, change)
                update = transaction.update_snapshot({"scalebook_artifact": change.artifact})
                removed = base.files_in(change.deleted) if base else []
                producer = update.overwrite() if removed else update.fast_append()
            io = transaction._table.io
            unreferenced: list[str] = []

            def commit() -> dict[str, str]:
                # If the reply is lost, the commit may still have been made. So its files stay.
                unreferenced.clear()
                with iceberg_errors("write", self.address):
                    transaction.commit_transaction()
                    table = catalog.load_table(self._identifier)
                    committed = IcebergSnapshot(table, producer.snapshot_id, self.address)
                return committed.fingerprints_of(change.added_to)

            try:
                for data_file in self._write_files(transaction.table_metadata, io, change):
                    unreferenced.append(data_file.file_path)
                    producer.append_data_file(data_file)
                with iceberg_errors("write", self.address):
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

    def _update(self, catalog: Any, base: IcebergSnapshot) -> Any:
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

    def _creation(self, catalog: Any, change: Replacement) -> Any:
        catalog.create_namespace_if_not_exists(self._identifier[:-1])
        transaction = catalog.create_table_transaction(self._identifier, change.schema)
        with transaction.update_spec() as spec:
            for key in change.keys:
                spec.add_identity(key)
        return transaction

    def _write_files(self, metadata: Any, io: Any, change: Replacement) -> Iterator[Any]:
        schema, spec = metadata.schema(), metadata.spec()
        stored_schema = arrow_io.schema_to_pyarrow(schema, include_field_ids=False)
        write_id, numbers = uuid.uuid4(), count()

        def task(rows: Rows) -> Any:
            values = [
                PartitionFieldValue(field, rows[schema.find_column_name(field.source_id)][0].as_py())
                for field in spec.fields
            ]
            key = PartitionKey(values, spec, schema) if values else None
            batches = rows.cast(stored_schema).to_batches()
            return WriteTask(write_id, next(numbers), schema, batches, partition_key=key)

        def write(tasks: list[Any]) -> list[Any]:
            with iceberg_errors("write", self.address):
                return list(arrow_io.write_file(io, metadata, iter(tasks)))

        # PyIceberg gives a file one thread, so one round is written while the next is gathered.
        rounds = (list(map(task, files.values())) for files in rounds_of_files(change))
        with in_order(write, rounds, 2) as written:
            yield from chain.from_iterable(written)


def _head(metadata: Any) -> tuple[object, ...]:
    return metadata.table_uuid, metadata.current_schema_id, metadata.default_spec_id
