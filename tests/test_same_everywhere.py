"""One artifact gives the same bits in a batch, a record, scikit-learn, Feast and four SQL engines."""

import glob
import math
import os
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pytest

import scalebook as sb
from scalebook.sklearn import StoredScaler
from support import ROOT, feast_python, fit, free_port, package, program, require, write

NUMERIC = ['a "b"', "größe (m²)", "select", "it's `x` {x}", "^t$"]
LEVELS = ["", "O'Brien", "o'brien", "back\\slash", "é; DROP TABLE t --", "NA", "20", "${env:HOME}", "?"]
COLUMNS = {
    "numeric": NUMERIC,
    "categorical": ["re.gion"],
    "target": "y",
    "reading": {"missing_values": [-200, "?"]},
}


def awkward(seed):
    random = np.random.default_rng(seed)
    numbers = random.normal(size=(5, 300)) * [[1], [1e-30], [49], [1e40], [0.3]] + [
        [0],
        [0],
        [10],
        [1e41],
        [1e6 + 1 / 3],
    ]
    table = pl.DataFrame(
        {
            name: [
                [None, math.nan, -200.0][row % 3] if (row + index) % 19 == 0 else x
                for row, x in enumerate(values)
            ]
            for index, (name, values) in enumerate(zip(NUMERIC, numbers.tolist(), strict=True))
        }
    )
    levels = [*LEVELS, None, *["new", " NA\t\u3000", "20.0"] * seed]
    return table.hstack(
        [
            pl.Series("re.gion", (levels * 50)[:300]),
            pl.Series("y", random.normal(size=300)),
            pl.Series("n", range(300)),
        ]
    )


@pytest.fixture(scope="module")
def artifact():
    return fit(
        awkward(0),
        missing="mean",
        unseen="reference",
        response="standardized",
        model={"penalty": 0.1},
        **COLUMNS,
    )


def scaled(artifact):
    return artifact.transform(awkward(1))[list(artifact.features)]


def test_records_and_scikit_learn(artifact):
    records = [artifact.transform_record(row) for row in awkward(1).to_dicts()]
    assert [tuple(record[name] for name in artifact.features) for record in records] == scaled(
        artifact
    ).rows()
    assert (StoredScaler(artifact).transform(awkward(1).to_pandas()) == scaled(artifact).to_numpy()).all()


FEAST = """
import sys
from datetime import UTC, datetime
from pathlib import Path
import polars as pl
from feast import FeatureStore
from feast_serving import KEY, offline_and_online, raw_store
import scalebook as sb
from scalebook.feast import scaled_view

rows = pl.read_parquet("rows.parquet")
rows = rows.with_columns(pl.col("n").cast(str).alias(KEY), event_timestamp=datetime(2025, 1, 1, tzinfo=UTC))
artifact = sb.load("a.parquet")
store, raw = raw_store(Path("feast").resolve(), rows, artifact.numeric, ["re.gion"])
for path in ("earlier.parquet", "a.parquet"):
    store.apply([scaled_view(path, [raw])])
# A new store has only what the registry kept.
found = offline_and_online(FeatureStore(config=store.config), artifact, rows[KEY, "event_timestamp"])
for name, frame in zip(("offline", "online"), found):
    frame.write_parquet(f"{name}.parquet")
"""


def test_feast(artifact):
    python = feast_python()
    write("rows.parquet", awkward(1))
    artifact.save("a.parquet")
    fit(awkward(0)[:200], missing="mean", **COLUMNS).save("earlier.parquet")
    subprocess.run(
        [python, "-c", FEAST],
        env=os.environ | {"PYTHONPATH": str(ROOT / "examples")},
        check=True,
        timeout=200,
    )
    for name in ("offline", "online"):
        assert pl.read_parquet(f"{name}.parquet").rows() == scaled(artifact).rows()


def inserted(database, frame, placeholder):
    kinds = {
        pl.Float64: "DOUBLE PRECISION",
        pl.String: "TEXT",
        pl.Decimal(38, 3): "DECIMAL(18, 3)",
        pl.Int64: "BIGINT",
    }
    columns = ", ".join(
        '"' + name.replace('"', '""') + f'" {kinds[dtype]}' for name, dtype in frame.schema.items()
    )
    database.execute('DROP TABLE IF EXISTS "my table"')
    database.execute(f'CREATE TABLE "my table" ({columns})')
    database.cursor().executemany(
        f'INSERT INTO "my table" VALUES ({", ".join([placeholder] * frame.width)})', frame.rows()
    )


def duckdb_engine():
    with duckdb.connect() as database:
        yield lambda frame, sql: database.register("my table", frame).sql(sql).fetchall()


def sqlite_engine():
    with closing(sqlite3.connect(":memory:")) as database:
        yield lambda frame, sql: inserted(database, frame, "?") or database.execute(sql).fetchall()


def postgres_engine():
    package("psycopg")
    import psycopg

    programs = Path(
        require(
            max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=shutil.which("initdb")), "PostgreSQL"
        )
    ).parent
    # PostgreSQL will not run as root.
    owner, port = "postgres" if os.geteuid() == 0 else None, free_port()
    with tempfile.TemporaryDirectory() as folder:
        if owner:
            shutil.chown(folder, owner)

        def run(name, *arguments):
            subprocess.run(
                [programs / name, "-D", "data", *arguments],
                user=owner,
                cwd=folder,
                check=True,
                stdout=subprocess.DEVNULL,
            )

        run("initdb", "-U", "test", "-A", "trust", "-E", "UTF8", "--no-sync", "--no-locale")
        run("pg_ctl", "-w", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k ''", "start")
        try:
            with psycopg.connect(
                host="127.0.0.1", port=port, user="test", dbname="postgres", autocommit=True
            ) as database:
                yield lambda frame, sql: inserted(database, frame, "%s") or database.execute(sql).fetchall()
        finally:
            run("pg_ctl", "-w", "-m", "immediate", "stop")


def spark_engine():
    package("pyspark")
    program("java")
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    from pyspark.sql import SparkSession

    with tempfile.TemporaryDirectory() as folder:
        settings = {
            "spark.ui.enabled": "false",
            "spark.driver.host": "127.0.0.1",
            "spark.sql.warehouse.dir": folder,
        }
        with SparkSession.builder.master("local[1]").config(map=settings).getOrCreate() as spark:

            def run(frame, sql):
                path = write(tempfile.mkdtemp(dir=folder) + "/rows.parquet", frame)
                spark.read.parquet(path).createOrReplaceTempView("`my table`")
                return [tuple(row) for row in spark.sql(sql).collect()]

            yield run


ENGINES = {
    "duckdb": duckdb_engine,
    "sqlite": sqlite_engine,
    "postgres": postgres_engine,
    "spark": spark_engine,
}


@pytest.mark.filterwarnings("ignore:::pyspark", "ignore::ResourceWarning")
@pytest.mark.parametrize("dialect", ENGINES)
def test_sql(cli, artifact, dialect):
    with closing(ENGINES[dialect]()) as engine:
        execute = next(engine)

        def run(artifact, frame, *options):
            artifact.save("a.parquet")
            sql = cli("export", "a.parquet", "--dialect", dialect, "--table", "my table", *options).out
            assert sql.startswith(f"-- scalebook artifact {artifact.id}\n")
            return execute(frame, sql)

        batch = awkward(1)
        assert sorted(run(artifact, batch, "--keep", "n")) == [
            (n, *row) for n, row in enumerate(scaled(artifact).rows())
        ]
        predicted = [row[-1] for row in run(artifact, batch, "--predict")]
        np.testing.assert_allclose(predicted, artifact.predict(batch)["prediction"], rtol=1e-13, atol=1e-15)

        coded = fit({"c": ["1.50", "2", "30", None]}, categorical=["c"], missing="mean", unseen="reference")
        for levels in (
            [1.5, 2.0, 30.0, math.nan, 3.0],
            ["1.500", "1.50", "1.5", "30.0", "abc"],
            [Decimal(text) for text in ("1.500", "2", "30", "3")],
        ):
            if dialect == "sqlite" and isinstance(levels[0], Decimal):
                continue  # It has no such type.
            rows = pl.DataFrame({"c": levels})
            assert run(coded, rows) == coded.transform(rows).rows()

        # Under the default policies, a value that a batch refuses gives NULL, even where its slope is 0.
        strict = fit({"x": [1, 4], "c": ["a", "b"]}, numeric=["x"], categorical=["c"])
        strict = strict.with_coefficients({"const": 1, "x": 0, "c=b": 1}, link="log", offset="o")
        rows = [
            (1.0, "a", 0.5),
            (None, "a", 0.5),
            (math.nan, "a", 0.5),
            (math.inf, "a", 0.5),
            (1.0, "A", 0.5),
            (1.0, None, 0.5),
            (1.0, "a", None),
        ]
        bad = pl.DataFrame(rows, ["x", "c", "o"], orient="row")
        x, c = strict.transform(bad[0])["x", "c=b"].row(0)
        assert run(strict, bad) == [(x, c), *[(None, c)] * 3, *[(x, None)] * 2, (x, c)]
        assert [row[-1] for row in run(strict, bad, "--predict")] == [
            pytest.approx(strict.predict(bad[0])["prediction"][0]),
            *[None] * 6,
        ]


def test_sqlite_text_and_absent_columns_give_no_number():
    sql = fit({"x": [1, 4]}, missing="mean").to_sql("sqlite", "t")
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript("CREATE TABLE t (x); INSERT INTO t VALUES ('abc')")
        assert database.execute(sql).fetchall() == [(None,)]
        database.execute("ALTER TABLE t RENAME x TO y")
        with pytest.raises(sqlite3.OperationalError, match="no such column"):
            database.execute(sql)


def test_a_name_that_postgres_would_cut_is_refused():
    with pytest.raises(sb.ConfigError, match="would not keep the name"):
        fit({"x" * 64: [1, 4]}, numeric=["x" * 64]).to_sql("postgres", "t")
