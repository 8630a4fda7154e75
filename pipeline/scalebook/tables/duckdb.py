"""A table or a view in a DuckDB file."""

import os
import re
import tempfile
import threading
import uuid
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from scalebook.errors import ConfigError, DataError, InputOutputError, file_access
from scalebook.tables.column_types import (
    TEXT,
    UUID_PATTERN,
    Field,
    new_schema,
    one_of,
    plain,
    refuse_names_alike,
    text_field,
)
from scalebook.tables.databases import (
    DatabaseColumn,
    DatabaseSnapshot,
    DatabaseTable,
    Transaction,
    identifier,
    literal,
)
from scalebook.tables.failures import raced, reason
from scalebook.tables.stored import RUN_ROWS, Rows, Schema

# The types that Arrow has too. Any other is read as DuckDB's text for it.
_SHARED_TYPES = {
    *("boolean", "tinyint", "smallint", "integer", "bigint", "utinyint", "usmallint", "uinteger", "ubigint"),
    *("float", "double", "decimal", "varchar", "blob", "date", "time"),
    *("timestamp", "timestamp_ms", "timestamp_ns", "timestamp with time zone"),
}
# By default DuckDB keeps all that it has read, up to 80% of the machine's memory. Under a limit it spills.
_THREADS = min(pa.cpu_count(), 4)
_LEAST_MEMORY = _THREADS * 2**28
_MEMORY_A_COLUMN = _THREADS * 2**22  # A sort of 500 columns fails under the least limit.
_SPILL_PREFIX = "scalebook-spill-"
# One process writes a file at a time, so this orders all of scalebook's commits to it.
_COMMITTING = threading.Lock()


class DuckDB(DatabaseTable):
    place: Path

    def __init__(self, address: str, file: Path, schema_name: str, name: str, only_reads: bool) -> None:
        super().__init__(address, schema_name, name)
        self.place, self._only_reads = file, only_reads

    def schema_for(self, wanted: Schema) -> Schema:
        refuse_names_alike(wanted, self.address)
        return new_schema(wanted, self.address, {pa.timestamp("ns"): pa.timestamp("ns")})

    @contextmanager
    def transaction(self, writes: bool) -> Iterator[Transaction]:
        if writes:
            with file_access("write", self.place):
                self.place.parent.mkdir(parents=True, exist_ok=True)
        with _failures(self.address):
            connection = self._connect(writes)
        with closing(connection):
            with _failures(self.address):
                self._configure(connection)
                connection.execute("BEGIN")
            yield _DuckDBTransaction(self, connection)

    def _connect(self, writes: bool) -> Any:
        """A process has a file open in one mode. So a job that may write there reads in that mode too."""
        if writes:
            return duckdb.connect(self.place)
        try:
            return duckdb.connect(self.place, read_only=self._only_reads)
        except (duckdb.IOException, duckdb.ConnectionException, duckdb.PermissionException):
            return duckdb.connect(self.place, read_only=not self._only_reads)

    def _configure(self, connection: Any) -> None:
        # Given a CSV or Parquet file, DuckDB opens a database in memory, whose tables would be lost.
        sql = "SELECT path FROM duckdb_databases() WHERE database_name = current_database()"
        if not connection.execute(sql).fetchone()[0]:
            raise ConfigError(f"{self.place} is not a DuckDB file", "Correct the address.")
        connection.execute("SET SESSION TimeZone = 'UTC'")
        # The other settings are the whole database's, so they are left to a program that has it open.
        if connection.execute("FROM duckdb_connection_count()").fetchone()[0] > 1:
            return
        spill_folder = os.path.join(tempfile.gettempdir(), f"{_SPILL_PREFIX}{uuid.uuid4().hex}")
        connection.execute(f"SET threads = {_THREADS}")
        connection.execute(f"SET memory_limit = '{_LEAST_MEMORY} bytes'")
        connection.execute(f"SET temp_directory = {literal(spill_folder)}")
        connection.execute("SET autoinstall_known_extensions = false")


class _DuckDBTransaction(Transaction):
    def __init__(self, table: DuckDB, connection: Any) -> None:
        super().__init__(table)
        self._connection = connection
        self._reader: Any = None
        # Without the database's name, a schema that is named as the file is would be ambiguous.
        database = identifier(self._fetch("SELECT current_database()")[0][0])
        self.quoted_schema = f"{database}.{identifier(table.schema_name)}"

    def _end_read(self) -> None:
        """DuckDB starts no query while the result of the last is open."""
        if self._reader is not None:
            self._reader.close()
            self._reader = None

    def _fetch(self, sql: str) -> list[Any]:
        with _failures(self.table.address):
            self._end_read()
            return list(self._connection.execute(sql).fetchall())

    def execute(self, sql: str) -> None:
        self._fetch(sql)

    def query(self, sql: str, in_order: bool = False) -> Iterator[Rows]:
        with _failures(self.table.address):
            self._end_read()
            self._reader = self._connection.sql(sql).to_arrow_reader(RUN_ROWS // 2)
            for batch in self._reader:
                yield pa.Table.from_batches([batch])

    def _make_room(self, column_count: int) -> None:
        """Raise the memory limit for a wide table, if the limit is scalebook's own."""
        [(spill_folder, limit)] = self._fetch(
            "SELECT current_setting('temp_directory'), parse_formatted_bytes(current_setting('memory_limit'))"
        )
        needed = column_count * _MEMORY_A_COLUMN
        if _SPILL_PREFIX in spill_folder and needed > limit:
            self.execute(f"SET memory_limit = '{needed} bytes'")

    def _kind(self) -> str | None:
        tables = self._fetch(
            "SELECT table_schema, table_name, table_type FROM information_schema.tables "
            "WHERE table_catalog = current_database()"
        )
        kinds = {(schema.encode().lower(), name.encode().lower()): kind for schema, name, kind in tables}
        return kinds.get((self.table.schema_name.encode().lower(), self.table.name.encode().lower()))

    def is_view(self) -> bool:
        return self._kind() == "VIEW"

    def columns(self) -> list[DatabaseColumn] | None:
        if self._kind() is None:
            return None
        nullable = [row[2] == "YES" for row in self._fetch(f"DESCRIBE {self.quoted_name}")]
        self._make_room(len(nullable))
        with _failures(self.table.address):
            relation = self._connection.sql(f"FROM {self.quoted_name} LIMIT 0")
            return list(map(_column, relation.to_arrow_table().schema, relation.types, nullable))

    def row_hash(self, columns: Sequence[DatabaseColumn]) -> str:
        # hash() takes null and an empty list as the same, and may follow a text's collation.
        values = []
        for column in columns:
            is_textual = column.field.type == TEXT or pa.types.is_nested(column.field.type)
            values.append(f"encode(CAST({column.value} AS VARCHAR))" if is_textual else column.value)
        return f"hash(hash(1, {', '.join(values)}))"

    def create(self, schema: Schema) -> None:
        self.execute(f"CREATE SCHEMA IF NOT EXISTS {self.quoted_schema}")
        with _failures(self.table.address):
            types = self._connection.from_arrow(schema.empty_table()).types
        columns = [f"{identifier(name)} {kind}" for name, kind in zip(schema.names, types, strict=True)]
        self.execute(f"CREATE TABLE {self.quoted_name} ({', '.join(columns)})")

    def insert(self, rows: Rows, columns: Sequence[DatabaseColumn]) -> None:
        with _failures(self.table.address):
            # DuckDB holds what was registered until the commit. A spent stream no longer holds its rows.
            stream = pa.RecordBatchReader.from_batches(rows.schema, iter(rows.to_batches()))
            self._connection.register("scalebook_rows", stream)
            self._connection.execute(f"INSERT INTO {self.quoted_name} FROM temp.main.scalebook_rows")
            self._connection.unregister("scalebook_rows")

    def exclude_writers(self) -> None:
        """The file's lock keeps other processes out. Other connections of this one are caught by `commit`."""

    def commit(self, base: DatabaseSnapshot | None, partitions: Collection[str]) -> None:
        with _COMMITTING:
            if base:  # DuckDB sees no conflict between two inserts.
                with self.table.transaction(writes=False) as latest:
                    base.check_unchanged(latest, partitions)
            self.execute("COMMIT")


def _column(field: Field, duckdb_type: Any, nullable: bool) -> DatabaseColumn:
    name, declared = f"t.{identifier(field.name)}", str(duckdb_type)
    if duckdb_type.id in ("hugeint", "uhugeint"):  # as a sum in a view is
        read, value = pa.field(field.name, pa.decimal128(38, 0)), f"CAST({name} AS DECIMAL(38, 0))"
    elif duckdb_type.id == "timestamp_s":
        read, value = (
            pa.field(field.name, plain(field.type), metadata={"declared": declared, "tick": "1000"}),
            name,
        )
    elif _is_shared(duckdb_type):
        read, value = pa.field(field.name, plain(field.type)), name
    elif declared == "JSON":  # A cast alone leaves it JSON, which takes no collation.
        read, value = pa.field(field.name, TEXT), f"(CAST({name} AS VARCHAR) || '')"
    else:
        pattern = UUID_PATTERN if duckdb_type.id == "uuid" else None
        if duckdb_type.id == "enum":
            pattern = one_of(duckdb_type.children[0][1])
        read, value = text_field(field.name, declared, pattern), f"CAST({name} AS VARCHAR)"
    return DatabaseColumn(read.with_nullable(nullable), declared, value)


def _is_shared(duckdb_type: Any) -> bool:
    if duckdb_type.id in ("list", "struct", "map"):
        return all(_is_shared(child) for _, child in duckdb_type.children)
    if duckdb_type.id == "array":
        return _is_shared(duckdb_type.children[0][1])
    return duckdb_type.id in _SHARED_TYPES and str(duckdb_type) != "JSON"


@contextmanager
def _failures(address: str) -> Iterator[None]:
    try:
        yield
    except (duckdb.Error, OSError, pa.ArrowException) as error:
        text = reason(error)
        problem = f"cannot use {address}: {text}"
        if re.search("(?i)could not set lock|different configuration|already attached", text):
            remedy = "Close the other connection to the file, then try again."
            raise InputOutputError(problem, remedy) from None
        if re.search("(?i)conflict|already exists", text):
            raise raced(address) from None
        if re.search("(?i)constraint|Conversion Error|Out of Range", text):
            raise DataError(problem, "Correct the rows, or the table's definition.") from None
        if re.search("not a valid DuckDB|Binder Error|Catalog Error", text):
            raise ConfigError(problem, "Check the address, and the table's definition.") from None
        remedy = "Check the file, its permissions and the free space, then try again."
        raise InputOutputError(problem, remedy) from None
