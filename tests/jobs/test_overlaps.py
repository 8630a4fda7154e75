"""Deliveries that would double issued rows, or replace rows that they do not deliver again."""

import gzip
import os
import shutil
from pathlib import Path

import polars as pl
import pytest

import scalebook as sb
from five_days import ids, promote_another
from support import package, policies, snapshot, write


def test_a_day_named_without_its_folder_would_double_rows_and_is_held(nightly):
    nightly()
    before = snapshot("out")
    assert nightly(source="in/day=3", status=2)["held"] == 1
    assert snapshot("out") == before


def test_a_day_under_another_spelling_is_held(nightly):
    nightly()
    os.rename("in/day=1", "in/day=01")
    assert nightly(status=2) == {"skipped": 4, "held": 1, "expired": 1}
    assert nightly("--prune") == {"written": 1, "skipped": 4, "removed": 1}
    assert len(ids()) == len(set(ids())) == 150


def test_a_copy_within_a_partition_is_pointed_out(nightly):
    shutil.copytree("in/day=1", "in/day=6")
    nightly()
    assert "twice" not in nightly.err
    shutil.copy("in/day=1/a.parquet", "in/day=1/b.parquet")
    nightly()
    assert "there twice: day=1/b.parquet" in nightly.err


def test_a_second_source_does_not_replace_the_first(nightly):
    nightly()
    write("other/day=1/a.parquet", policies(30, 9))
    before = snapshot("out")
    assert nightly(source="other", status=2)["held"] == 1
    assert "in/day=1/a.parquet, which is still there" in nightly.err
    assert snapshot("out") == before
    shutil.rmtree("in/day=1")
    assert nightly(source="other")["written"] == 1
    assert ids("out/day=1") == list(range(270, 300))


@pytest.mark.parametrize("name", ["a.parquet.bak", "a.tmp", "a.parquet~", "a.parquet.1"])
def test_a_backup_beside_a_file_doubles_no_rows(nightly, name):
    shutil.copy("in/day=1/a.parquet", f"in/day=1/{name}")
    nightly(status=2)
    assert name in nightly.err
    assert not Path("out/day=1").exists()


def test_a_file_that_was_compressed_is_held(nightly):
    first = Path(write("flat/a.csv", policies(30, 1)))
    nightly(source="flat")
    Path("flat/a.csv.gz").write_bytes(gzip.compress(first.read_bytes()))
    first.unlink()
    assert nightly(source="flat", status=2)["held"] == 1
    nightly("--prune", source="flat")
    assert sorted(snapshot("out")) == ["out/a.parquet"]


def test_a_change_of_keys_is_held_and_a_moved_day_is_pointed_out(nightly):
    nightly()
    os.rename("in/day=1", "in/date=1")
    assert nightly(status=2)["held"] == 1
    assert "the keys have changed" in nightly.err
    os.rename("in/date=1", "in/day=9")
    nightly()
    assert "whose output stays: day=9/a.parquet" in nightly.err


def test_compacting_a_delta_table_reprices_nothing(nightly):
    package("deltalake")
    import deltalake

    for part in (1, 2):
        rows = policies(30, part).with_columns(day=1).to_arrow()
        deltalake.write_deltalake("table", rows, partition_by="day", mode="append")
    first = sb.load("motor@production")
    nightly(command="predict", source="table")
    before = pl.read_parquet("out").sort("id")
    promote_another()
    deltalake.DeltaTable("table").optimize.compact()
    assert nightly(command="predict", source="table", status=2) == {"held": 1}
    sb.predict(first, "table", "out")
    assert nightly(command="predict", source="table") == {"skipped": 1}
    assert pl.read_parquet("out").sort("id").equals(before)
