"""Hold a table of one kind, and time its library's bare read and write.

warehouse.py hold KIND     loads data.parquet, prints what a job needs, and ends when its input closes
warehouse.py read ADDRESS  prints the seconds that the library takes, its import included
warehouse.py write ADDRESS the same, for the rows of z.parquet, which are in memory by then
"""

import json
import os
import sys
import time
from pathlib import Path

import polars as pl
import pyarrow.parquet as pq


def hold(kind):
    sys.path.append(str(Path(__file__).resolve().parent.parent / "tests"))
    from warehouses import warehouse_of

    with warehouse_of(kind, "warehouse") as warehouse:
        for number, batch in enumerate(pq.ParquetFile("data.parquet").iter_batches(500_000)):
            (warehouse.append if number else warehouse.write)("source", pl.DataFrame(batch))
        if kind == "postgres":  # The first scan would otherwise pay for marking the rows as committed.
            warehouse.sql("VACUUM (FREEZE, ANALYZE) source")
        settings = {name: value for name, value in os.environ.items() if name.startswith("PYICEBERG")}
        print(json.dumps([warehouse.address("NAME"), settings]), flush=True)
        for name in sys.stdin:
            warehouse.drop(name.strip())
            print(flush=True)


def read(address):
    kind, _, rest = address.partition(":")
    place, _, name = address.partition("?table=")
    if kind == "delta":
        import pyarrow as pa
        from deltalake import DeltaTable

        return count(pa.RecordBatchReader.from_stream(DeltaTable(rest).scan()))
    if kind == "iceberg":
        from pyiceberg.catalog import load_catalog

        return count(load_catalog("lake").load_table(rest.partition("/")[2]).scan().to_arrow_batch_reader())
    if kind == "duckdb":
        import duckdb

        with duckdb.connect(place.removeprefix("duckdb:"), read_only=True) as database:
            return count(database.sql(f"FROM {name}").to_arrow_reader(2**17))
    from adbc_driver_postgresql import dbapi

    with dbapi.connect(place) as connection, connection.cursor() as cursor:
        cursor.execute(f"SELECT * FROM {name}")
        return count(cursor.fetch_record_batch())


def count(batches):
    return sum(len(batch) for batch in batches)


def write(address, rows):
    kind, _, rest = address.partition(":")
    place, _, name = address.partition("?table=")
    if kind == "delta":
        from deltalake import write_deltalake

        write_deltalake(rest, rows)
    elif kind == "iceberg":
        from pyiceberg.catalog import load_catalog

        load_catalog("lake").create_table(rest.partition("/")[2], rows.schema).append(rows)
    elif kind == "duckdb":
        import duckdb

        with duckdb.connect(place.removeprefix("duckdb:")) as database:
            database.from_arrow(rows).create(name)
    else:
        from adbc_driver_postgresql import dbapi

        schema, _, table = name.partition(".")
        with dbapi.connect(place) as connection, connection.cursor() as cursor:
            cursor.adbc_ingest(table, rows, db_schema_name=schema)
            connection.commit()


def main(verb, argument):
    if verb == "hold":
        return hold(argument)
    if verb == "write":
        rows = pl.read_parquet("z.parquet").with_columns(scalebook_artifact=pl.lit("0" * 64))
        rows = rows.to_arrow(compat_level=pl.CompatLevel.oldest())
    began = time.perf_counter()
    write(argument, rows) if verb == "write" else read(argument)
    return print(time.perf_counter() - began)


if __name__ == "__main__":
    main(*sys.argv[1:])
