"""What every kind of table promises, as one table of cases."""

import subprocess
import sys
from contextlib import ExitStack, suppress
from dataclasses import replace
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from driving import DAYS, assert_same_rows, change_for, fingerprints, prepared, put, read, rows_in, table_in
from polars.testing import assert_frame_equal

from scalebook.errors import ConfigError, DataError, InputOutputError
from scalebook.tables.addresses import table_at
from scalebook.tables.partitions import by_partition
from scalebook.tables.stored import RUN_ROWS, Replacement


def test_an_absent_table_has_no_snapshot_and_leaves_no_file(warehouse):
    before = sorted(warehouse.folder.rglob("*"))
    with table_in(warehouse).snapshot() as snapshot:
        assert snapshot is None
    assert sorted(warehouse.folder.rglob("*")) == before


def test_chosen_partitions_are_read_oldest_rows_first(warehouse):
    warehouse.write("t", DAYS, ["day"])
    for number in (6, 7, 8):
        warehouse.append("t", pl.DataFrame({"day": [1], "id": [number], "x": [0.5]}))
    table = table_in(warehouse)
    assert sorted(fingerprints(table, ["day"])) == ["day=1", "day=2", "day=3"]
    assert read(table, ["day"], ["day=1", "day=9"])["id"].to_list() == [1, 2, 6, 7, 8]
    assert read(table, ["day"], []).is_empty()


def test_a_change_replaces_appends_and_deletes_partitions(warehouse):
    table = table_in(warehouse)
    assert put(table, DAYS, ["day"]) == fingerprints(table, ["day"])
    before = fingerprints(table, ["day"])
    new_rows = pl.DataFrame({"day": [2], "id": [9], "x": [9.0]})
    written = put(table, new_rows, ["day"], deleted=["day=2", "day=3"])
    assert fingerprints(table, ["day"]) == {"day=1": before["day=1"], "day=2": written["day=2"]}
    assert put(table, new_rows, ["day"])["day=2"] == fingerprints(table, ["day"])["day=2"] != written["day=2"]
    assert put(table, DAYS.clear(), ["day"], deleted=["day=1"]) == {}
    assert_same_rows(warehouse.read("t"), pl.concat([new_rows, new_rows]))


def test_a_table_without_keys_is_one_partition(warehouse):
    table = table_in(warehouse)
    assert put(table, DAYS.clear()) == fingerprints(table) == {}
    put(table, DAYS)
    assert put(table, DAYS[:3], deleted=[""]) == fingerprints(table)
    assert_frame_equal(read(table, partitions=[""]), DAYS[:3])
    assert_same_rows(warehouse.read("t"), DAYS[:3])


def test_values_read_back_exactly(warehouse):
    moment = datetime(1969, 7, 20, 20, 17, 40, 123000)
    columns = {
        "text": pl.Series(["o'é\\", "", None]),
        "level": pl.Series(["a", "b", None], dtype=pl.Categorical),
        "nothing": pl.Series([None] * 3),
        "flag": pl.Series([True, False, None]),
        "bytes": pl.Series([b"\0\xff", b"", None]),
        "double": pl.Series([float("nan"), float("-inf"), 5e-324]),
        "single": pl.Series([0.1, float("nan"), None], dtype=pl.Float32),
        "money": pl.Series([Decimal("-0.05"), Decimal("10000.00"), None], dtype=pl.Decimal(9, 2)),
        "wide": pl.Series(
            [Decimal("9" * 20 + "." + "9" * 18), Decimal("1e-18"), Decimal(0)], dtype=pl.Decimal(38, 18)
        ),
        "date": pl.Series([date.min, date.max, None]),
        "zoned": pl.Series([moment, moment, None]).dt.replace_time_zone("Asia/Kolkata"),
    }
    for unit in ("ms", "us", "ns"):
        columns[unit] = pl.Series([moment, moment, None], dtype=pl.Datetime(unit))
    for dtype in (pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.UInt8, pl.UInt16, pl.UInt32, pl.UInt64):
        columns[str(dtype)] = pl.Series(
            [pl.select(dtype.min()).item(), pl.select(dtype.max()).item(), None], dtype=dtype
        )
    frame, table = pl.DataFrame(columns), table_in(warehouse)
    schema = table.schema_for(frame.to_arrow().schema)
    put(table, frame)
    put(table, frame, deleted=[""])
    with table.snapshot() as snapshot:
        assert snapshot.schema == schema
        stored = rows_in(snapshot)
    assert repr(stored.drop("zoned", "UInt64").rows()) == repr(frame.drop("zoned", "UInt64").rows())
    assert stored.select("zoned", "UInt64").rows() == frame.select("zoned", "UInt64").rows()
    assert_frame_equal(warehouse.read("t"), stored, check_exact=True)


@pytest.mark.parametrize(
    "values",
    [
        ["o'brien", "a/b", "50% é\\", "A=b c", "a=B c", "%41", "..", "__HIVE_DEFAULT_PARTITION__", None],
        [date(2027, 1, 2), date(1900, 1, 1), None],
        [datetime(2027, 1, 2, 3, 4, 5, 6, UTC), datetime(2027, 1, 2, tzinfo=UTC), None],
        [datetime(2027, 1, 2, 3, 4, 5, 6000), datetime(2027, 1, 2), None],
        [Decimal("-1.50"), Decimal("0.00"), None],
        [True, False, None],
    ],
    ids=["text", "date", "zoned", "timestamp", "decimal", "boolean"],
)
def test_awkward_keys_each_name_one_partition(warehouse, values):
    frame = pl.DataFrame({"k": values}).join(pl.DataFrame({"n": [1, None]}), how="cross")
    frame, table = frame.with_columns(id=pl.int_range(pl.len())), table_in(warehouse)
    names = [name for name, _ in by_partition(frame.to_arrow(), ["k", "n"])]
    assert sorted(put(table, frame, ["k", "n"])) == sorted(names)
    chosen = frame["id"] % 3 == 0
    assert_same_rows(read(table, ["k", "n"], names[::3]), frame.filter(chosen))
    put(table, frame.clear(), ["k", "n"], deleted=names[::3])
    assert_same_rows(warehouse.read("t"), frame.filter(~chosen))


def test_an_empty_key_is_not_a_null(warehouse):
    frame, table = pl.DataFrame({"k": ["", None], "id": [1, 2]}), table_in(warehouse)
    if warehouse.kind == "delta":
        with pytest.raises(DataError, match="would turn into a null"):
            put(table, frame, ["k"])
        return
    put(table, frame, ["k"])
    put(table, frame.clear(), ["k"], deleted=["k="])
    assert warehouse.read("t").rows() == [(None, 2)]


@pytest.mark.parametrize("key", ["region=north", 'a"b', "a.b", "Upper Case"])
def test_awkward_names_are_kept(warehouse, key):
    names = [
        "log(power)",
        "region=north",
        'a"b',
        "a.b",
        "Upper Case",
        "c0",
        "t",
        "select",
        "$1 ?",
        "^a$",
        "é",
    ]
    frame = pl.DataFrame({name: [number, -1] for number, name in enumerate(names)})
    table = table_in(warehouse, "Odd 'name")
    written = put(table, frame, [key])
    put(table, frame, [key], deleted=list(written))
    assert sorted(read(table, [key], list(written), [key]).rows()) == sorted(frame.rows())
    assert warehouse.read("Odd 'name").columns == names
    assert sorted(warehouse.read("Odd 'name").rows()) == sorted(frame.rows())
    assert table_at(table.address, Path("/elsewhere")).address == table.address


@pytest.mark.parametrize(
    "edits",
    [[(1.25, 2)], [(None, 1)], [(1.5, 1), (0.0, 2)]],
    ids=["one cell", "zero to null", "a swap"],
)
def test_a_fingerprint_notices_an_edit(warehouse, edits):
    warehouse.write("t", DAYS, ["day"])
    before = fingerprints(table_in(warehouse), ["day"])
    assert fingerprints(table_in(warehouse), ["day"]) == before
    for value, row in edits:
        warehouse.update("t", "x", value, f"id = {row}")
    assert fingerprints(table_in(warehouse), ["day"])["day=1"] != before["day=1"]


def test_a_snapshot_does_not_see_later_changes(warehouse):
    warehouse.write("t", DAYS, ["day"])
    table = table_in(warehouse)
    with table.snapshot(["day"]) as snapshot:
        warehouse.delete("t", "id = 1")
        put(table, DAYS, ["day"])
        assert_same_rows(rows_in(snapshot), DAYS)
    assert len(read(table)) == 9


@pytest.mark.parametrize("exists", [False, True])
def test_a_change_that_is_not_committed_leaves_nothing(warehouse, exists):
    table = table_in(warehouse)
    if exists:
        warehouse.write("t", DAYS, ["day"])
    files = set(warehouse.folder.rglob("*.parquet"))
    with prepared(table, DAYS[:1], ["day"], deleted=["day=1"]):
        pass
    stop = DataError("a row is bad")

    def failing(rows):
        yield from rows
        raise stop

    with table.snapshot(["day"]) as base:
        change = change_for(table, base, DAYS, ["day"], ["day=1"])
        with (
            pytest.raises(DataError) as raised,
            table.prepare(base, replace(change, rows=failing(change.rows))),
        ):
            pass
    assert raised.value is stop
    assert set(warehouse.folder.rglob("*.parquet")) == files
    if exists:
        assert_same_rows(warehouse.read("t"), DAYS)
    else:
        assert warehouse.read("t") is None


@pytest.mark.parametrize("deleted", [[], ["day=1"]], ids=["append", "replace"])
@pytest.mark.parametrize("exists", [False, True])
def test_the_loser_of_a_race_changes_nothing(warehouse, exists, deleted):
    table = table_in(warehouse)
    if exists:
        warehouse.write("t", DAYS, ["day"])
    with table.snapshot(["day"]) as base:
        change = change_for(table, base, DAYS[:2], ["day"], deleted)
        put(table, DAYS[:1], ["day"])
        with pytest.raises(InputOutputError, match="another writer"), table.prepare(base, change) as late:
            late.commit()
    assert_same_rows(warehouse.read("t"), pl.concat([DAYS, DAYS[:1]]) if exists else DAYS[:1])


@pytest.mark.parametrize("exists", [False, True])
def test_of_two_prepared_changes_only_one_is_committed(warehouse, exists, monkeypatch):
    if warehouse.kind == "postgres":
        monkeypatch.setattr("scalebook.tables.postgres._LOCK_WAIT", "50ms")
    table = table_in(warehouse)
    if exists:
        warehouse.write("t", DAYS.clear(), ["day"])
    outcomes = []
    with ExitStack() as stack:
        changes = []
        with suppress(InputOutputError):  # A database refuses the second one at once.
            for _ in range(2):
                changes.append(stack.enter_context(prepared(table, DAYS, ["day"])))
        for change in changes:
            with suppress(InputOutputError):
                outcomes.append(change.commit())
    assert len(outcomes) == 1
    assert_same_rows(warehouse.read("t"), DAYS)


def test_one_table_is_written_while_another_is_read(warehouse):
    warehouse.write("in", DAYS)
    output = table_in(warehouse, "out")
    with table_in(warehouse, "in").snapshot() as source, output.snapshot() as base:
        rows = (rows for _, rows in source.read(None))
        with output.prepare(base, Replacement(source.schema, (), [], [""], rows, "abc123")) as change:
            change.commit()
    assert_same_rows(warehouse.read("out"), DAYS)


def test_rows_of_other_types_are_never_written(warehouse):
    warehouse.write("t", DAYS)
    table = table_in(warehouse)
    with table.snapshot() as base:
        change = Replacement(
            base.schema, (), [], [""], iter([DAYS.with_columns(id=1.5).to_arrow()]), "abc123"
        )
        with pytest.raises(TypeError, match="not conformed"), table.prepare(base, change):
            pass


def test_a_float_is_no_key(warehouse):
    with pytest.raises(ConfigError, match="cannot be partitioned by x"):
        put(table_in(warehouse), DAYS, ["x"])


def test_a_fingerprint_notices_a_renamed_column(warehouse):
    warehouse.write("t", DAYS)
    before = fingerprints(table_in(warehouse))
    if warehouse.kind == "iceberg":
        warehouse.table("t").update_schema().rename_column("x", "y").commit()
    elif warehouse.kind == "delta":
        warehouse.write("t", DAYS.rename({"x": "y"}))
    else:
        warehouse.sql(f"ALTER TABLE {warehouse.name_of('t')} RENAME x TO y")
    assert fingerprints(table_in(warehouse)) != before
    assert_frame_equal(read(table_in(warehouse)), DAYS.rename({"x": "y"}))


def test_nested_values_are_kept_or_refused(warehouse):
    frame = pl.DataFrame(
        {"list": [[1.5, None], [], None], "struct": [{"a": 1, "b": ["x"]}, None, {"a": 2, "b": []}]}
    )
    frame, table = frame.with_columns(array=pl.lit([1, 2], pl.Array(pl.UInt8, 2))), table_in(warehouse)
    if warehouse.kind == "postgres":
        with pytest.raises(DataError, match="has no type for the column list"):
            put(table, frame)
        return
    put(table, frame)
    put(table, frame, deleted=[""])
    assert read(table).rows() == warehouse.read("t").rows() == frame.rows()


def test_names_that_the_table_would_change_are_refused(warehouse):
    names = {"postgres": ["é" * 32], "iceberg": ["a b", "a_x20b"]}.get(warehouse.kind, ["Age", "age"])
    with pytest.raises(DataError, match="cannot have columns whose names"):
        put(table_in(warehouse), pl.DataFrame({name: [1] for name in names}))


def test_long_tables_come_in_long_runs_and_in_order(warehouse, monkeypatch):
    monkeypatch.setattr("scalebook.tables.lakes._ROUND_BYTES", 2**16)
    rows, table = pa.table({"id": np.arange(300_000)}), table_in(warehouse)
    runs = [rows[start : start + 1000] for start in range(0, 100_000, 1000)] + [rows[100_000:]]
    with table.prepare(None, Replacement(rows.schema, (), [], [""], iter(runs), "abc123")) as change:
        change.commit()
    with table.snapshot() as snapshot:
        next(snapshot.read(None))  # A read that is abandoned does not spoil the next.
        assert 60_000 < max(len(run) for _, run in snapshot.read(None)) <= RUN_ROWS
        assert rows_in(snapshot)["id"].to_list() == list(range(300_000))


def test_a_killed_writer_leaves_the_table_as_it_was_and_needs_no_pandas(warehouse):
    warehouse.write("t", DAYS, ["day"])
    script = f"""
import os, sys
class NoPandas:
    def find_spec(self, name, *rest):
        if name == "pandas":
            raise ModuleNotFoundError(name, name=name)
sys.meta_path.insert(0, NoPandas())
sys.path.insert(0, {str(Path(__file__).parent)!r})
from driving import *
table = table_at({warehouse.address("t")!r}, Path())
put(table, read(table, ["day"], ["day=3"]), ["day"])
with prepared(table, DAYS[:1], ["day"], ["day=1", "day=2"]):
    os._exit(9)
"""
    killed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60)
    assert killed.returncode == 9, killed.stderr
    assert_same_rows(warehouse.read("t"), pl.concat([DAYS, DAYS[4:]]))
    put(table_in(warehouse), DAYS[4:], ["day"], ["day=3"])
    assert_same_rows(warehouse.read("t"), DAYS)
