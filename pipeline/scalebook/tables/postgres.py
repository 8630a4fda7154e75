"""A table or a view in PostgreSQL, through ADBC."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import polars as pl
import pyarrow as pa
from adbc_driver_manager import Error as AdbcError
from adbc_driver_postgresql import dbapi

from scalebook.errors import ConfigError, DataError, InputOutputError
from scalebook.tables.column_types import (
    SIGNED,
    TEXT,
    UUID_PATTERN,
    ArrowType,
    Field,
    new_schema,
    no_type_for,
    one_of,
    refuse_names,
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
from scalebook.tables.stored import Rows, Schema

# The types that Arrow has too. Any other but NUMERIC is read as PostgreSQL's text for it.
_SHARED_TYPES = {
    "boolean": pa.bool_(),
    "smallint": pa.int16(),
    "integer": pa.int32(),
    "bigint": pa.int64(),
    "real": pa.float32(),
    "double precision": pa.float64(),
    "bytea": pa.large_binary(),
    "date": pa.date32(),
    "time without time zone": pa.time64("us"),
    "timestamp without time zone": pa.timestamp("us"),
    "timestamp with time zone": pa.timestamp("us", "UTC"),
}
_ANY_TEXT = r"^[^\x00]*$"
_TEXT_PATTERNS = {
    "text": _ANY_TEXT,
    "character varying": _ANY_TEXT,
    "json": _ANY_TEXT,
    "character": r"^([^\x00]*[^\x00 ])?$",  # It drops spaces from the end.
    "uuid": UUID_PATTERN,
}
_LONGEST_NAME = 63  # in bytes; PostgreSQL cuts a longer one short
_USUAL_SCALE = 18  # of a NUMERIC that declares none
_TABLES = ("r", "p")  # pg_class's kinds for a plain table and a partitioned one
_LOCK_WAIT = "5s"  # Autovacuum gives up its lock after a second.
_SETTINGS = {
    "application_name": "scalebook",
    "client_encoding": "UTF8",
    "standard_conforming_strings": "on",
    "TimeZone": "UTC",
    "DateStyle": "ISO, YMD",
    "IntervalStyle": "iso_8601",
    "extra_float_digits": "3",
    # Otherwise a scan may join another one in the middle of the table.
    "synchronize_seqscans": "off",
    # A snapshot waits for as long as its job runs.
    "idle_in_transaction_session_timeout": "0",
    # Compiling an expression of many columns takes longer than it saves.
    "jit": "off",
}
# A domain is followed down to the type that it stands for.
_COLUMNS = """
WITH RECURSIVE columns AS (
    SELECT attnum, attname, attnotnull, atttypid AS type, atttypmod AS modifier
    FROM pg_attribute WHERE attrelid = {table}::regclass AND attnum > 0 AND NOT attisdropped
    UNION ALL
    SELECT attnum, attname, attnotnull OR typnotnull, typbasetype, typtypmod
    FROM columns JOIN pg_type ON pg_type.oid = type WHERE typtype = 'd'
)
SELECT attname::text, NOT attnotnull AS nullable, format_type(type, modifier),
    ARRAY(SELECT enumlabel::text FROM pg_enum WHERE enumtypid = type ORDER BY enumsortorder)
FROM columns JOIN pg_type ON pg_type.oid = type WHERE typtype <> 'd' ORDER BY attnum
"""


class Postgres(DatabaseTable):
    def __init__(self, address: str, uri: str, schema_name: str, name: str) -> None:
        super().__init__(address, schema_name, name)
        self._uri = uri
        if max(len(schema_name.encode()), len(name.encode())) > _LONGEST_NAME:
            raise ConfigError(
                f"PostgreSQL would cut a name in {address} to {_LONGEST_NAME} bytes", "Choose a shorter one."
            )

    @property
    def identity(self) -> str:
        table, *options = re.sub(r"//[^/@]*@", "//", self.address, count=1).split("&")
        return "&".join(
            [table, *(option for option in options if option.startswith(("hostaddr=", "service=")))]
        )

    def schema_for(self, wanted: Schema) -> Schema:
        too_long = [name for name in wanted.names if not 0 < len(name.encode()) <= _LONGEST_NAME]
        refuse_names(too_long, f"are empty or over {_LONGEST_NAME} bytes long", self.address)
        fields = []
        for field in new_schema(wanted, self.address, SIGNED | {pa.int8(): pa.int16()}):
            if pa.types.is_nested(field.type):
                raise no_type_for(field.name, field.type, self.address)
            fields.append(text_field(field.name, "text", _ANY_TEXT) if field.type == TEXT else field)
        return pa.schema(fields)

    @contextmanager
    def transaction(self, writes: bool) -> Iterator[Transaction]:
        with _failures(self.address):
            connection = dbapi.connect(self._uri, autocommit=True)
        transaction = _PostgresTransaction(self, connection)
        try:
            transaction.begin(writes)
            yield transaction
        finally:
            with suppress(AdbcError):
                transaction.cursor.close()
                connection.close()


class _PostgresTransaction(Transaction):
    def __init__(self, table: Postgres, connection: Any) -> None:
        super().__init__(table)
        self._connection = connection
        self.cursor = connection.cursor()

    def begin(self, writes: bool) -> None:
        kind = self._kind()
        # A writer must see what was committed while it waited for its lock.
        self.execute(f"BEGIN ISOLATION LEVEL {'READ COMMITTED' if writes else 'REPEATABLE READ, READ ONLY'}")
        for name, value in (_SETTINGS | {"lock_timeout": _LOCK_WAIT}).items():
            self.execute(f"SET LOCAL {name} = {literal(value)}")
        if kind in _TABLES:
            # An index scan has an order of its own. Indexes still serve bitmap scans, which do not.
            self.execute("SET LOCAL enable_indexscan = off")
        if kind in (*_TABLES, "v"):
            # The first query fixes the snapshot. A table that was truncated and filled after that would
            # look empty, so the lock comes first.
            self.execute(f"LOCK TABLE {self.quoted_name} IN ACCESS SHARE MODE")

    def _new_cursor(self) -> Any:
        """Closing the last one ends its read, if that was left unfinished."""
        self.cursor.close()
        self.cursor = self._connection.cursor()
        return self.cursor

    def execute(self, sql: str) -> None:
        with _failures(self.table.address):
            self._new_cursor().executescript(sql)

    def query(self, sql: str, in_order: bool = False) -> Iterator[Rows]:
        if in_order:  # Parallel workers give their rows as they come.
            self.execute("SET LOCAL max_parallel_workers_per_gather = 0")
        with _failures(self.table.address):
            cursor = self._new_cursor()
            cursor.execute(sql)
            for batch in cursor.fetch_record_batch():
                yield pa.Table.from_batches([batch])
        if in_order:
            self.execute("SET LOCAL max_parallel_workers_per_gather TO DEFAULT")

    def _fetch(self, sql: str) -> list[tuple[Any, ...]]:
        columns = [[column.to_pylist() for column in rows.columns] for rows in self.query(sql)]
        return [row for batch in columns for row in zip(*batch, strict=True)]

    def _kind(self) -> str | None:
        kinds = self._fetch(
            "SELECT relkind::text FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace "
            f"WHERE nspname = {literal(self.table.schema_name)} AND relname = {literal(self.table.name)}"
        )
        return kinds[0][0] if kinds else None

    def is_view(self) -> bool:
        return self._kind() in ("v", "m")

    def columns(self) -> list[DatabaseColumn] | None:
        if self._kind() is None:
            return None
        described = self._fetch(_COLUMNS.format(table=literal(self.quoted_name)))
        columns = []
        for name, nullable, declared, labels in described:
            field = self._field(name, declared, labels).with_nullable(nullable)
            value = f"t.{identifier(name)}"
            columns.append(DatabaseColumn(field, declared, f"{value}::text" if field.type == TEXT else value))
        return columns

    def _field(self, name: str, declared: str, labels: list[str]) -> Field:
        kind = re.sub(r"\(.*?\)", "", declared)
        sizes = [int(size) for size in re.findall(r"(?<=[(,])-?\d+", declared)]
        if kind in _SHARED_TYPES:
            rounds_seconds = sizes and sizes[0] < 6
            limits = {"declared": declared, "tick": str(10 ** (6 - sizes[0]))} if rounds_seconds else None
            return pa.field(name, _SHARED_TYPES[kind], metadata=limits)
        if kind == "numeric":
            decimal = self._decimal_type(name, sizes)
            return pa.field(name, decimal) if decimal else text_field(name, declared, None)
        pattern = one_of(labels) if labels else _TEXT_PATTERNS.get(kind)
        return text_field(name, declared, pattern, sizes[0] if pattern and sizes else None)

    def _decimal_type(self, name: str, sizes: list[int]) -> ArrowType | None:
        """None if no decimal of 38 digits holds the column's values."""
        if sizes and 0 <= sizes[1] <= sizes[0] <= 38:
            return pa.decimal128(*sizes)
        if sizes and 0 <= sizes[1] <= 38:
            return pa.decimal128(38, sizes[1])
        if sizes:
            return None
        value = identifier(name)
        [(scale, largest)] = self._fetch(
            f"SELECT coalesce(max(min_scale({value})), 0), coalesce(trunc(max(abs({value}))), 0)::text "
            f"FROM {self.quoted_name}"
        )
        spare_digits = 38 - len(largest.lstrip("0"))
        if not largest.isdigit() or scale > spare_digits:
            return None
        # The type follows the values only where it must, so that it is the same from day to day.
        return pa.decimal128(38, max(scale, min(_USUAL_SCALE, spare_digits)))

    def row_hash(self, columns: Sequence[DatabaseColumn]) -> str:
        # A row's binary form is exact, and is several times as quick to make as its text.
        row = f"record_send(ROW({', '.join(column.value for column in columns)}))"
        return f"('x' || encode(substr(sha256({row}), 1, 8), 'hex'))::bit(64)::bigint"

    def create(self, schema: Schema) -> None:
        # CREATE SCHEMA IF NOT EXISTS needs the right to create one even where it exists.
        if not self._fetch(f"SELECT 1 FROM pg_namespace WHERE nspname = {literal(self.table.schema_name)}"):
            self.execute(f"CREATE SCHEMA {self.quoted_schema}")
        columns = [f"{identifier(field.name)} {_declaration(field.type)}" for field in schema]
        self.execute(f"CREATE TABLE {self.quoted_name} ({', '.join(columns)})")

    def insert(self, rows: Rows, columns: Sequence[DatabaseColumn]) -> None:
        sent = pa.table({column.field.name: _as_sent(rows[column.field.name], column) for column in columns})
        with _failures(self.table.address):
            cursor = self._new_cursor()
            cursor.adbc_ingest(self.table.name, sent, "append", db_schema_name=self.table.schema_name)

    def exclude_writers(self) -> None:
        self.execute(f"LOCK TABLE {self.quoted_name} IN SHARE ROW EXCLUSIVE MODE")

    def commit(self, base: DatabaseSnapshot | None, partitions: Collection[str]) -> None:
        self.execute("COMMIT")


def _declaration(arrow_type: ArrowType) -> str:
    if pa.types.is_decimal(arrow_type):
        return f"numeric({arrow_type.precision}, {arrow_type.scale})"
    names = {shared: name for name, shared in _SHARED_TYPES.items()} | {TEXT: "text"}
    return names[arrow_type]


def _as_sent(values: Rows, column: DatabaseColumn) -> Rows:
    """The server takes the bytes as the column's binary form. For a UUID, that is not its text."""
    if column.declared == "uuid":
        return pl.Series(values).str.replace_all("-", "").str.decode("hex").to_arrow()
    return values


@contextmanager
def _failures(address: str) -> Iterator[None]:
    try:
        yield
    except (AdbcError, OSError, pa.ArrowException) as error:
        # The classes of https://www.postgresql.org/docs/current/errcodes-appendix.html
        state = getattr(error, "sqlstate", None) or ""
        text = re.sub(r"^.*?(ERROR|FATAL): +|^\w+: \[libpq\] ", "", reason(error))
        problem = f"cannot use {address}: {text}"
        if state in ("42P06", "42P07", "40001", "40P01") or (state == "23505" and '"pg_' in text):
            raise raced(address) from None
        if state == "55P03":
            raise InputOutputError(f"{address} is locked by another writer", "Run the job again.") from None
        if state.startswith(("22", "23", "P0")) or "overflow" in text:
            raise DataError(problem, "Correct the rows, or the table's definition.") from None
        if state.startswith(("42", "25", "0A", "54")):
            raise ConfigError(problem, "Check the table's definition, and the user's rights on it.") from None
        if re.search("does not exist|password|pg_hba|invalid .*(URI|option|value)|permission denied", text):
            remedy = "Check the address, and the password in PGPASSWORD or ~/.pgpass."
            raise ConfigError(problem, remedy) from None
        raise InputOutputError(problem, "Check that the server can be reached, then try again.") from None
