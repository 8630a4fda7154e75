"""Short ways for the tests to read and change a stored table."""

from contextlib import contextmanager
from pathlib import Path

import polars as pl
import pyarrow as pa
from polars.testing import assert_frame_equal

from scalebook.tables.addresses import table_at
from scalebook.tables.casting import conformed
from scalebook.tables.partitions import by_partition
from scalebook.tables.stored import Replacement

DAYS = pl.DataFrame({"day": [1, 1, 2, 2, 3], "id": [1, 2, 3, 4, 5], "x": [0.0, 1.5, 2.5, None, 4.5]})


def table_in(warehouse, name="t"):
    return table_at(warehouse.address(name), Path())


def change_for(table, base, frame, keys=(), deleted=()):
    wanted = frame.to_arrow()
    schema = base.schema if base else table.schema_for(wanted.schema)
    rows = conformed(wanted, schema, table.address)
    added_to = [name for name, _ in by_partition(rows, keys)]
    return Replacement(schema, tuple(keys), deleted, added_to, iter([rows[:2], rows[2:]]), "abc123")


@contextmanager
def prepared(table, frame, keys=(), deleted=()):
    with (
        table.snapshot(keys) as base,
        table.prepare(base, change_for(table, base, frame, keys, deleted)) as change,
    ):
        yield change


def put(table, frame, keys=(), deleted=()):
    with prepared(table, frame, keys, deleted) as change:
        return change.commit()


def rows_in(snapshot, partitions=None, order_by=()):
    runs = [rows for _, rows in snapshot.read(partitions, order_by)]
    assert all(rows.schema == snapshot.schema for rows in runs)
    return pl.DataFrame(pa.concat_tables([snapshot.schema.empty_table(), *runs]))


def read(table, keys=(), partitions=None, order_by=()):
    with table.snapshot(keys) as snapshot:
        return rows_in(snapshot, partitions, order_by)


def fingerprints(table, keys=()):
    with table.snapshot(keys) as snapshot:
        return snapshot.fingerprints()


def assert_same_rows(left, right):
    assert_frame_equal(left, right, check_row_order=False, check_exact=True)
