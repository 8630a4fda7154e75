"""Tables of all four kinds, made and read with their own libraries and nothing of scalebook."""

import atexit
import glob
import os
import shutil
import subprocess
import tempfile
import uuid
from contextlib import ExitStack, closing, contextmanager
from functools import cache
from pathlib import Path
from unittest import mock
from urllib.parse import quote

import polars as pl
import pyarrow as pa
import pytest

from support import free_port, package, require, require_everything

KINDS = ("delta", "iceberg", "postgres", "duckdb")


@pytest.fixture(params=KINDS)
def warehouse(request, tmp_path_factory):
    if request.param == "iceberg":  # Its commits are the slowest.
        require_everything()
    with warehouse_of(request.param, tmp_path_factory.mktemp("warehouse")) as opened:
        yield opened


def _fixture_of(kind, name):
    @pytest.fixture(name=name)
    def of_one_kind(tmp_path):
        with warehouse_of(kind, tmp_path) as opened:
            yield opened

    return of_one_kind


delta = _fixture_of("delta", "delta")
iceberg = _fixture_of("iceberg", "iceberg")
postgres = _fixture_of("postgres", "postgres")
duck = _fixture_of("duckdb", "duck")


@pytest.fixture
def postgres_port():
    with postgres_server() as port:
        yield port


@contextmanager
def warehouse_of(kind, folder):
    """An empty warehouse. Its files, if it has any, are in the folder."""
    folder = Path(folder).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    kinds = {"delta": Delta, "iceberg": Iceberg, "postgres": Postgres, "duckdb": DuckDB}
    with ExitStack() as stack:
        yield kinds[kind](folder, stack)


@contextmanager
def postgres_server():
    """Gives its port. The user `test` needs no password, and any other user does."""
    package("psycopg")
    initdb = max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=shutil.which("initdb"))
    programs = Path(require(initdb, "PostgreSQL")).parent
    # PostgreSQL will not run as root.
    owner, port = "postgres" if os.geteuid() == 0 else None, free_port()
    with ExitStack() as stack:
        # At exit, Python may remove a TemporaryDirectory before the server in it has been stopped.
        folder = tempfile.mkdtemp()
        stack.callback(shutil.rmtree, folder)
        if owner:
            shutil.chown(folder, owner)

        def run(name, *arguments):
            command = [programs / name, "-D", "data", *arguments]
            subprocess.run(command, user=owner, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        run("initdb", "-U", "test", "-A", "trust", "-E", "UTF8", "--no-sync", "--no-locale")
        rules = "host all test 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n"
        Path(folder, "data", "pg_hba.conf").write_text(rules)
        run("pg_ctl", "-w", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k '' -F", "start")
        try:
            yield port
        finally:
            run("pg_ctl", "-w", "-m", "immediate", "stop")


def postgres_connection(port):
    import psycopg

    return psycopg.connect(host="127.0.0.1", port=port, user="test", dbname="postgres", autocommit=True)


@cache
def _shared_postgres_port():
    """One server lasts until the process ends."""
    stack = ExitStack()
    atexit.register(stack.close)
    return stack.enter_context(postgres_server())


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


def _literal(value):
    return "NULL" if value is None else "'" + str(value).replace("'", "''") + "'"


class Delta:
    kind = "delta"

    def __init__(self, folder, stack):
        package("deltalake")
        import deltalake

        self.folder, self._library = folder, deltalake

    def address(self, name):
        return f"delta:{self.folder / name}"

    def table(self, name):
        return self._library.DeltaTable(self.folder / name)

    def write(self, name, frame, partition_by=(), **options):
        options |= {"mode": "overwrite", "schema_mode": "overwrite", "partition_by": list(partition_by)}
        self._library.write_deltalake(self.folder / name, frame.to_arrow(), **options)

    def append(self, name, frame):
        self._library.write_deltalake(self.folder / name, frame.to_arrow(), mode="append")

    def read(self, name):
        if not list((self.folder / name).glob("_delta_log/*.json")):
            return None
        return pl.DataFrame(pa.table(self.table(name).scan()))

    def update(self, name, column, value, where_sql):
        self.table(name).update({quoted(column): _literal(value)}, predicate=where_sql)

    def delete(self, name, where_sql):
        self.table(name).delete(where_sql)

    def compact(self, name):
        self.table(name).optimize.compact()
        self.table(name).vacuum(retention_hours=0, dry_run=False, enforce_retention_duration=False)

    def drop(self, name):
        shutil.rmtree(self.folder / name)


class Iceberg:
    kind = "iceberg"

    def __init__(self, folder, stack):
        package("pyiceberg")
        from pyiceberg.catalog import load_catalog

        self.folder = folder
        settings = {"uri": f"sqlite:///{folder}/catalog.db", "warehouse": f"file://{folder}"}
        variables = {f"PYICEBERG_CATALOG__LAKE__{name.upper()}": value for name, value in settings.items()}
        stack.enter_context(mock.patch.dict(os.environ, variables))
        self.catalog = stack.enter_context(load_catalog("lake", **settings))
        self.catalog.create_namespace_if_not_exists("tables")

    def address(self, name):
        return f"iceberg:lake/tables.{name}"

    def table(self, name):
        return self.catalog.load_table(("tables", name))

    def write(self, name, frame, partition_by=()):
        if self.catalog.table_exists(("tables", name)):
            self.drop(name)
        with self.catalog.create_table_transaction(("tables", name), frame.to_arrow().schema) as transaction:
            with transaction.update_spec() as spec:
                for key in partition_by:
                    spec.add_identity(key)
            transaction.append(frame.to_arrow())

    def append(self, name, frame):
        self.table(name).append(frame.to_arrow())

    def read(self, name):
        if not self.catalog.table_exists(("tables", name)):
            return None
        return pl.DataFrame(self.table(name).scan().to_arrow())

    def update(self, name, column, value, where_sql):
        frame = self.read(name)
        new_value = pl.lit(value).cast(frame.schema[column])
        edited = pl.when(self._matches(frame, where_sql)).then(new_value).otherwise(frame[column])
        self._replace(name, frame.with_columns(edited.alias(column)))

    def delete(self, name, where_sql):
        frame = self.read(name)
        self._replace(name, frame.filter(~self._matches(frame, where_sql)))

    def compact(self, name):
        self._replace(name, self.read(name))

    def drop(self, name):
        self.catalog.drop_table(("tables", name))

    def _matches(self, frame, where_sql):
        """PyIceberg has no SQL, so DuckDB judges the condition."""
        import duckdb

        with duckdb.connect() as database:
            database.register("stored", frame.to_arrow())
            return database.sql(f"SELECT coalesce({where_sql}, false) FROM stored").pl().to_series()

    def _replace(self, name, frame):
        table = self.table(name)
        with table.transaction() as transaction:
            if table.scan().count():
                transaction.delete("true")
            transaction.append(frame.to_arrow())


class _Database:
    """`sql` runs a statement, in which `name_of` spells a table's name."""

    def update(self, name, column, value, where_sql):
        self.sql(f"UPDATE {self.name_of(name)} SET {quoted(column)} = {_literal(value)} WHERE {where_sql}")

    def delete(self, name, where_sql):
        self.sql(f"DELETE FROM {self.name_of(name)} WHERE {where_sql}")

    def drop(self, name):
        self.sql(f"DROP TABLE {self.name_of(name)}")


class DuckDB(_Database):
    """The file is open only during a call, so that another process can use it in between."""

    kind = "duckdb"

    def __init__(self, folder, stack):
        package("duckdb")
        self.folder, self.file = folder, folder / "warehouse.duckdb"

    def address(self, name):
        return f"duckdb:{self.file}?table={quote(name, '')}"

    def name_of(self, name):
        return quoted(name)

    def connect(self):
        import duckdb

        return duckdb.connect(self.file)

    def sql(self, statement, frame=None):
        with self.connect() as database:
            if frame is not None:
                database.register("given", frame.to_arrow())
            return database.execute(statement).fetchall()

    def write(self, name, frame, partition_by=()):
        self.sql(f"CREATE OR REPLACE TABLE {quoted(name)} AS FROM given", frame)

    def append(self, name, frame):
        self.sql(f"INSERT INTO {quoted(name)} BY NAME FROM given", frame)

    def read(self, name):
        if not self.file.exists() or (name,) not in self.sql("SHOW TABLES"):
            return None
        with self.connect() as database:
            database.execute("SET SESSION TimeZone = 'UTC'")
            return database.sql(f"FROM {quoted(name)}").pl()

    def compact(self, name):
        self.sql(f"CREATE OR REPLACE TABLE {quoted(name)} AS FROM {quoted(name)} ORDER BY ALL DESC")


_POSTGRES_TYPES = {
    "bool": pl.Boolean(),
    "int2": pl.Int16(),
    "int4": pl.Int32(),
    "int8": pl.Int64(),
    "float4": pl.Float32(),
    "float8": pl.Float64(),
    "text": pl.String(),
    "bytea": pl.Binary(),
    "date": pl.Date(),
    "time": pl.Time(),
    "timestamp": pl.Datetime("us"),
    "timestamptz": pl.Datetime("us", "UTC"),
}


def _postgres_type(dtype):
    if dtype.is_decimal():
        return f"numeric({dtype.precision}, {dtype.scale})"
    if dtype == pl.Datetime:
        return "timestamptz" if dtype.time_zone else "timestamp"
    names = {known: name for name, known in _POSTGRES_TYPES.items()}
    return names.get(dtype, "int8" if dtype.is_integer() else "text")


class Postgres(_Database):
    """A schema of its own on the shared server. It uses psycopg, which scalebook does not."""

    kind = "postgres"

    def __init__(self, folder, stack):
        package("adbc_driver_postgresql")
        self.folder, self.port, self.schema = folder, _shared_postgres_port(), f"s{uuid.uuid4().hex[:12]}"
        self.connection = stack.enter_context(closing(postgres_connection(self.port)))
        self.sql(f"CREATE SCHEMA {self.schema}; SET search_path = {self.schema}; SET TimeZone = 'UTC'")
        stack.callback(self.sql, f"SET lock_timeout = '10s'; DROP SCHEMA {self.schema} CASCADE")

    def address(self, name):
        return f"postgresql://test@127.0.0.1:{self.port}/postgres?table={self.schema}.{quote(name, '')}"

    def name_of(self, name):
        return f"{self.schema}.{quoted(name)}"

    def sql(self, statement):
        cursor = self.connection.execute(statement)
        return cursor.fetchall() if cursor.description is not None else []

    def write(self, name, frame, partition_by=()):
        columns = [f"{quoted(column)} {_postgres_type(dtype)}" for column, dtype in frame.schema.items()]
        with self.connection.transaction():
            self.sql(f"DROP TABLE IF EXISTS {self.name_of(name)}")
            self.sql(f"CREATE TABLE {self.name_of(name)} ({', '.join(columns)})")
            self.append(name, frame)

    def append(self, name, frame):
        statement = (
            f"COPY {self.name_of(name)} ({', '.join(map(quoted, frame.columns))}) FROM STDIN (FORMAT csv)"
        )
        with self.connection.cursor().copy(statement) as copy:
            for rows in frame.iter_slices(50_000):
                copy.write(rows.write_csv(include_header=False))

    def read(self, name):
        if not self.sql(f"SELECT to_regclass({_literal(self.name_of(name))})")[0][0]:
            return None
        cursor = self.connection.execute(f"SELECT * FROM {self.name_of(name)}", binary=True)
        schema = {}
        for column in cursor.description:
            kind = column.type_display.partition("(")[0]
            if kind == "numeric":
                schema[column.name] = pl.Decimal(
                    column.precision or 38, column.scale if column.precision else 18
                )
            else:
                schema[column.name] = _POSTGRES_TYPES.get(kind)
        return pl.DataFrame(cursor.fetchall(), schema, orient="row", infer_schema_length=None)

    def compact(self, name):
        self.sql(f"VACUUM FULL {self.name_of(name)}")
