"""The programs that run what scalebook exports: four SQL engines, onnxruntime and a spreadsheet."""

import io
import os
import sqlite3
import subprocess
import tempfile
from contextlib import closing

import duckdb
import numpy as np
import onnxruntime
import openpyxl
import polars as pl

from scalebook.reports.files import render
from support import package, program, write
from warehouses import postgres_connection, postgres_server


def inserted(database, frame, placeholder):
    kinds = {
        pl.Float64: "DOUBLE PRECISION",
        pl.Float32: "REAL",
        pl.Date: "DATE",
        pl.Datetime("ms"): "TIMESTAMP",
        pl.String: "TEXT",
        pl.Decimal(38, 3): "DECIMAL(18, 3)",
        pl.Int64: "BIGINT",
        pl.Boolean: "BOOLEAN",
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

        def run(frame, sql):
            inserted(database, frame.cast({pl.Date: pl.String, pl.Datetime: pl.String}), "?")
            return database.execute(sql).fetchall()

        yield run


def postgres_engine():
    with postgres_server() as port, postgres_connection(port) as database:
        yield lambda frame, sql: inserted(database, frame, "%s") or database.execute(sql).fetchall()


def spark_engine():
    package("pyspark")
    program("java")
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    from pyspark.sql import SparkSession

    with tempfile.TemporaryDirectory() as folder:
        settings = {
            "spark.ui.enabled": "false",
            "spark.sql.codegen.wholeStage": "false",
            "spark.sql.codegen.factoryMode": "NO_CODEGEN",
            "spark.sql.session.timeZone": "UTC",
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


def in_onnxruntime(model, rows):
    """The model's output, with the rows sent as the docs tell a service to. Optimisations are the default."""
    session = onnxruntime.InferenceSession(model)
    tensors = {}
    for declared in session.get_inputs():
        cells = rows.get_column(declared.name)
        if declared.type == "tensor(string)":
            texts = cells.dt.to_string("%FT%T") if cells.dtype == pl.Datetime else cells.cast(pl.String)
            tensors[declared.name] = np.array(texts.fill_null("").to_list(), object)
        else:
            by_shortest_text = cells.cast(pl.String) if cells.dtype == pl.Float32 else cells
            tensors[declared.name] = by_shortest_text.cast(pl.Float64).to_numpy()
    return session.run(None, tensors)[0]


def recalculated(cases):
    """Type each record into its artifact's calculator. Gives those sheets, as LibreOffice calculates them."""
    office, books = program("soffice"), {}
    with tempfile.TemporaryDirectory() as folder:
        for number, (artifact, record) in enumerate(cases):
            if artifact not in books:
                # Saving from here drops the stored results.
                books[artifact] = openpyxl.load_workbook(io.BytesIO(render(artifact, "r.xlsx")))
            extra = artifact.design.model.extra_column
            inputs = len(artifact.design.ingredients_of(*artifact.inputs, *filter(None, [extra])))
            for label, cell in books[artifact]["Calculator"][f"A8:B{7 + inputs}"]:
                value = record[label.value or ""]
                value = int(value) if isinstance(value, bool) else value
                cell.value = None if value != value else value
                cell.data_type = "s" if isinstance(value, str) else "n"
            books[artifact].save(f"{folder}/{number}.xlsx")
        names = [f"{number}.xlsx" for number in range(len(cases))]
        options = [f"-env:UserInstallation=file://{folder}/profile", "--headless", "--convert-to", "xlsx"]
        command = [office, *options, "--outdir", "done", *names]
        subprocess.run(command, cwd=folder, check=True, capture_output=True, timeout=250)
        return [
            openpyxl.load_workbook(f"{folder}/done/{name}", data_only=True)["Calculator"] for name in names
        ]
