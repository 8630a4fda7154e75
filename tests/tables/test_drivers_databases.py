"""What is particular to PostgreSQL and DuckDB."""

import random
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from decimal import Decimal
from pathlib import Path

import polars as pl
import pyarrow as pa
import pytest
from driving import DAYS, assert_same_rows, fingerprints, prepared, put, read, table_in

from scalebook.errors import ConfigError, DataError, InputOutputError
from scalebook.tables.addresses import table_at
from scalebook.tables.stored import Replacement
from support import free_port

databases = pytest.mark.parametrize("warehouse", ["postgres", "duckdb"], indirect=True)
KEY = "0a000000-0000-4000-8000-00000000000b"


@databases
def test_a_view_is_read_and_fingerprinted_but_not_written(warehouse):
    warehouse.write("t", DAYS)
    warehouse.sql("CREATE VIEW v AS SELECT day, sum(id) AS total FROM t GROUP BY day")
    view = table_in(warehouse, "v")
    assert read(view, order_by=["day"]).rows() == [(1, 3), (2, 7), (3, 5)]
    before = fingerprints(view, ["day"])
    warehouse.update("t", "id", 6, "day = 3")
    assert [name for name, text in fingerprints(view, ["day"]).items() if text != before[name]] == ["day=3"]
    with pytest.raises(ConfigError, match="is a view"):
        put(view, read(view))


@databases
def test_a_collation_changes_neither_order_nor_partitions(warehouse):
    if warehouse.kind == "postgres":
        warehouse.sql(
            "CREATE COLLATION nocase (provider = icu, locale = 'und-u-ks-level2', deterministic = false)"
        )
    warehouse.sql("CREATE TABLE t (k text COLLATE nocase, n integer)")
    warehouse.sql("INSERT INTO t VALUES ('a', 2), (NULL, 0), ('é', 0), ('B', 0), ('a', 1), ('A', 3)")
    table = table_in(warehouse)
    assert read(table, order_by=["k", "n"]).rows() == [
        ("A", 3),
        ("B", 0),
        ("a", 1),
        ("a", 2),
        ("é", 0),
        (None, 0),
    ]
    assert len(fingerprints(table, ["k"])) == 5
    put(table, read(table, ["k"], ["k=a"])[:1], ["k"], ["k=a"])
    assert read(table, ["k"], ["k=a", "k=A"], ["k"]).rows() == [("A", 3), ("a", 2)]
    before = fingerprints(table)
    warehouse.update("t", "k", "b", "n = 0 AND k = 'B'")
    assert fingerprints(table) != before


@databases
def test_thousands_of_partitions_are_read_and_replaced_at_once(warehouse):
    frame = pl.select(id=pl.int_range(20_000)).with_columns(
        a=pl.col("id") % 101, b=(pl.col("id") % 103).cast(str)
    )
    warehouse.write("t", frame)
    table, chosen = table_in(warehouse), frame.filter(pl.col("id") % 10_403 >= 403)
    names = [f"a={a}/b={b}" for a, b in chosen.select("a", "b").unique().rows()]
    assert len(names) == 10_000
    put(table, frame.clear(), ["a", "b"], names)
    assert_same_rows(warehouse.read("t"), frame.join(chosen, "id", "anti"))


@databases
def test_partitions_keep_their_stored_order_under_an_index(warehouse):
    frame = pl.select(id=pl.int_range(300_000)).with_columns(day=pl.col("id") * 7919 % 20_000)
    warehouse.write("t", frame)
    warehouse.sql("CREATE INDEX backwards ON t (day, id DESC); ANALYZE t")
    for days in (1, 50):
        rows = read(table_in(warehouse), ["day"], [f"day={day}" for day in range(days)])
        assert rows.sort("day", maintain_order=True).equals(
            frame.filter(pl.col("day") < days).sort("day", "id")
        )


@databases
def test_unknown_columns_are_named(warehouse):
    warehouse.write("t", DAYS)
    with pytest.raises(ConfigError, match="has no column Day to partition by"):
        read(table_in(warehouse), ["Day"])
    with pytest.raises(ConfigError, match="has no column key"):
        read(table_in(warehouse), order_by=["key"])


@databases
def test_types_that_arrow_lacks_are_read_as_text(warehouse):
    warehouse.sql("CREATE TYPE mood AS ENUM ('sad', 'o.k.')")
    warehouse.sql("CREATE TABLE t (key uuid, mood mood, doc json, span interval, clock timetz)")
    warehouse.sql(f"INSERT INTO t VALUES ('{KEY}', 'o.k.', '[1,  2]', '1 month', '01:02:03+04')")
    month = {"postgres": "P1M", "duckdb": "1 month"}[warehouse.kind]
    rows = read(table_in(warehouse), ["key", "mood"], [f"key={KEY}/mood=o.k."], ["doc"])
    assert rows.rows() == [(KEY, "o.k.", "[1,  2]", month, "01:02:03+04")]
    with pytest.raises(DataError, match=r"(?i)the column span .* is interval"):
        put(table_in(warehouse), rows)


@databases
@pytest.mark.parametrize(
    ("declared", "kept", "refused"),
    [
        ("uuid", KEY, KEY.upper()),
        ("mood", "o.k.", "okk."),
        ("bigint", 2.0, 1.5),
        ("real", 0.5, 0.1),
        ("numeric(4, 2)", Decimal("12.340"), Decimal("12.345")),
        ("integer NOT NULL", 1, None),
        ("timestamp(0)", datetime(2027, 1, 2, 3, 4, 5), datetime(2027, 1, 2, 3, 4, 5, 6000)),
        ("timestamp(3)", datetime(2027, 1, 2, 3, 4, 5, 6000), datetime(2027, 1, 2, 3, 4, 5, 6)),
    ],
)
def test_a_column_takes_only_what_it_keeps(warehouse, declared, kept, refused):
    warehouse.sql(f"CREATE TYPE mood AS ENUM ('sad', 'o.k.'); CREATE TABLE t (x {declared})")
    check_keeps(table_in(warehouse), kept, refused)


@pytest.mark.parametrize(
    ("declared", "kept", "refused"),
    [
        ("varchar(3)", "ééé", "abc "),
        ("char(3)", "a", "a "),
        ("short", "abc", "abcd"),
        ("text", "a\nb", "a\0b"),
        ("json", "[1,  2]", "[1,"),
        ("numeric", Decimal("1.5"), Decimal("1e-19")),
    ],
)
def test_a_postgres_column_takes_only_what_it_keeps(postgres, declared, kept, refused):
    postgres.sql(f"CREATE DOMAIN short AS varchar(3); CREATE TABLE t (x {declared})")
    check_keeps(table_in(postgres), kept, refused)


def check_keeps(table, kept, refused):
    put(table, pl.DataFrame({"x": [kept]}))
    with pytest.raises(DataError):
        put(table, pl.DataFrame({"x": [refused]}), deleted=[""])
    assert read(table).rows() == [(kept,)]


@databases
def test_a_constraint_leaves_the_table_as_it_was(warehouse):
    warehouse.sql("CREATE TABLE t (day bigint, id bigint PRIMARY KEY, x float8)")
    table = table_in(warehouse)
    put(table, DAYS, ["day"])
    put(table, DAYS[:2], ["day"], ["day=1"])
    with pytest.raises(DataError, match=r"(?i)constraint"):
        put(table, DAYS[[0, 0]], ["day"], ["day=1"])
    assert_same_rows(warehouse.read("t"), DAYS)


@databases
@pytest.mark.parametrize(
    "value",
    [
        "'infinity'::date",
        "'-infinity'::date",
        "'infinity'::timestamp",
        "'-infinity'::timestamptz",
        "'24:00'::time",
    ],
)
def test_an_infinite_date_is_refused(warehouse, value):
    warehouse.sql(f"CREATE TABLE t AS SELECT {value} AS until")
    with pytest.raises(DataError, match="until"):
        read(table_in(warehouse))


@databases
def test_a_schema_is_created(warehouse):
    address = warehouse.address("t").partition("?")[0] + '?table=warehouse."a.b"'
    put(table_at(address, Path()), DAYS)
    schema = {"postgres": "warehouse", "duckdb": "warehouse.warehouse"}[warehouse.kind]
    assert warehouse.sql(f'SELECT count(*) FROM {schema}."a.b"') == [(5,)]


@pytest.mark.parametrize(
    ("values", "arrow_type"),
    [
        (["1.5", "-100"], pa.decimal128(38, 18)),
        (["0.33333333333333333333", "1"], pa.decimal128(38, 20)),
        (["1" + "0" * 29, "0.5"], pa.decimal128(38, 8)),
        (["1" + "0" * 29, "0.0000000001"], pa.large_string()),
        (["NaN", "1.5"], pa.large_string()),
    ],
)
def test_an_unconstrained_numeric_is_exact(postgres, values, arrow_type):
    postgres.sql(f"CREATE TABLE t AS SELECT unnest('{{{','.join(values)}}}'::numeric[]) AS x")
    column = read(table_in(postgres)).to_arrow()["x"]
    assert column.type == arrow_type
    assert column.to_pylist() in (values, list(map(Decimal, values)))


def test_nan_in_a_constrained_numeric_is_refused(postgres):
    postgres.sql("CREATE TABLE t AS SELECT 'NaN'::numeric(9, 2) AS x")
    with pytest.raises(DataError, match=r"the column x .* NaN"):
        read(table_in(postgres))


def test_decimals_of_every_scale_survive_adbc(postgres):
    draws = random.Random(0)
    digits = [
        draws.randrange(-(10**size), 10**size) * 10**zeros
        for size in range(1, 38)
        for zeros in range(38 - size)
    ]
    columns = {
        f"scale {scale}": pa.array(
            [Decimal(f"{number}e-{scale}") for number in digits], pa.decimal128(38, scale)
        )
        for scale in range(39)
    }
    frame = pl.DataFrame(pa.table(columns))
    put(table_in(postgres), frame)
    assert read(table_in(postgres)).equals(frame)
    assert postgres.read("t").equals(frame)


def test_a_trigger_that_drops_rows_is_noticed(postgres):
    postgres.write("t", DAYS)
    postgres.sql("CREATE FUNCTION skip() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END'")
    postgres.sql("CREATE TRIGGER skip BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION skip()")
    with pytest.raises(DataError, match="would have 0 rows"):
        put(table_in(postgres), DAYS, deleted=[""])


def test_a_table_that_is_being_reloaded_is_not_read_as_empty(postgres):
    postgres.write("t", DAYS)
    with ThreadPoolExecutor() as threads:
        with postgres.connection.transaction():
            postgres.sql("TRUNCATE t")
            postgres.append("t", DAYS[:2])
            reading = threads.submit(read, table_in(postgres))
            while not reading.done() and not postgres.sql("SELECT 1 FROM pg_locks WHERE NOT granted"):
                time.sleep(0.01)
        assert_same_rows(reading.result(), DAYS[:2])


def cut_connections(postgres):
    others = "backend_type = 'client backend' AND application_name = 'scalebook'"
    postgres.sql(f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE {others}")


def test_a_lost_connection_is_never_a_short_read_or_a_commit(postgres):
    postgres.sql("CREATE VIEW v AS SELECT generate_series(1, 100000) AS id, repeat('x', 1000) AS filler")
    with table_in(postgres, "v").snapshot() as snapshot:
        runs = snapshot.read(None)
        next(runs)
        cut_connections(postgres)
        with pytest.raises(InputOutputError):
            list(runs)
    with prepared(table_in(postgres), DAYS) as change:
        cut_connections(postgres)
        with pytest.raises(InputOutputError):
            change.commit()
    assert postgres.read("t") is None


def test_a_password_comes_from_the_environment_and_stays_out_of_messages(postgres, monkeypatch):
    postgres.write("t", DAYS)
    postgres.sql(
        f"CREATE USER reader PASSWORD 'dummy-right'; GRANT USAGE ON SCHEMA {postgres.schema} TO reader"
    )
    table = table_at(postgres.address("t").replace("test@", "reader@"), Path())
    monkeypatch.setenv("PGPASSWORD", "dummy-wrong")
    with pytest.raises(ConfigError, match="password authentication failed") as raised:
        read(table)
    assert "dummy" not in str(raised.value) + table.address
    monkeypatch.setenv("PGPASSWORD", "dummy-right")
    with pytest.raises(ConfigError, match="permission denied for table t"):
        read(table)
    postgres.sql("GRANT SELECT ON t TO reader")
    assert_same_rows(read(table), DAYS)
    with pytest.raises(ConfigError, match="permission denied for table t"):
        put(table, DAYS)


def test_an_unknown_database_is_a_mistake_and_a_silent_server_is_worth_a_retry(postgres):
    with pytest.raises(ConfigError, match='database "other" does not exist'):
        read(table_at(postgres.address("t").replace("/postgres?", "/other?"), Path()))
    with pytest.raises(InputOutputError, match="Connection refused"):
        read(table_at(f"postgresql://test@127.0.0.1:{free_port()}/postgres?table=t", Path()))


def test_duckdb_lets_go_of_the_rows_before_the_commit(duck, monkeypatch):
    monkeypatch.setattr("scalebook.tables.databases._INSERT_BYTES", 1)
    runs = (pl.DataFrame({"x": [1]}).to_arrow().take([0] * 50_000) for _ in range(10))
    before = pa.total_allocated_bytes()
    with table_in(duck).prepare(
        None, Replacement(pa.schema({"x": pa.int64()}), (), [], [""], runs, "abc123")
    ):
        assert pa.total_allocated_bytes() - before < 3 * 8 * 50_000


def test_a_wide_table_is_given_the_memory_that_it_needs(duck):
    frame = pl.DataFrame({f"x{number}": [0.5, 1.5] for number in range(1000)})
    put(table_in(duck), frame)
    assert read(table_in(duck), order_by=["x0"]).equals(frame)


def test_a_job_that_only_reads_shares_the_file(duck):
    duck.write("t", DAYS)
    script = f"import duckdb; duckdb.connect({str(duck.file)!r}, read_only=True)"
    with table_at(duck.address("t"), Path(), only_reads=True).snapshot():
        assert subprocess.run([sys.executable, "-c", script], timeout=60).returncode == 0


def test_a_program_may_hold_the_file_open(duck):
    duck.write("t", DAYS)
    with duck.connect() as held:
        settings = held.sql("FROM duckdb_settings()").fetchall()
        put(table_in(duck, "out"), read(table_in(duck)))
        assert held.sql("SELECT count(*) FROM out").fetchall() == [(5,)]
        assert held.sql("FROM duckdb_settings()").fetchall() == settings


@pytest.mark.parametrize("read_only", [False, True])
def test_a_file_that_another_process_has_locked_is_worth_a_retry(duck, read_only):
    duck.write("t", DAYS)
    script = (
        f"import duckdb; held = duckdb.connect({str(duck.file)!r}, {read_only}); print(flush=True); input()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as other:
        other.stdout.readline()
        if read_only:
            assert_same_rows(read(table_in(duck)), DAYS)
        with pytest.raises(InputOutputError, match="Close the other connection"):
            put(table_in(duck), DAYS)
        other.communicate(b"\n")


@pytest.mark.parametrize("name", ["rows.parquet", "rows.csv", "rows.db"])
def test_a_file_of_another_format_is_no_database(duck, name):
    DAYS.write_parquet(name)
    with pytest.raises(ConfigError, match="DuckDB"):
        put(table_at(f"duckdb:{name}?table=t", Path()), DAYS)
    assert pl.read_parquet(name).equals(DAYS)
