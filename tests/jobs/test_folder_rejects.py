"""A folder job's file of rejects keeps the rows of earlier nights."""

import os
import shutil
from pathlib import Path

import polars as pl
import pytest

import scalebook as sb
from support import policies, write


def with_a_bad_row(day, folder="in"):
    rows = policies(30, day)
    rows[0, "age"] = None
    write(f"{folder}/day={day}/a.parquet", rows)


def test_lost_rejects_are_named_and_can_be_had_again(nightly):
    rows = policies(30, 2)
    rows[0, "age"] = None
    write("in/day=2/a.parquet", rows)
    options = "--rejects", "r.csv", "--max-rejects", "0.5"
    nightly(*options)
    os.remove("r.csv")
    nightly(*options)
    assert "rejected from day=2" in nightly.err
    shutil.rmtree("out/day=2")
    nightly(*options)
    assert pl.read_csv("r.csv")["id"].to_list() == [60]


@pytest.mark.parametrize("name", ["r.csv", "r.parquet"])
def test_rejects_outlive_a_lost_list_and_another_job(nightly, name):
    options = "--rejects", name, "--max-rejects", "0.5"
    with_a_bad_row(2)
    nightly(*options)
    os.remove("out.run.json")
    with_a_bad_row(6)
    nightly(*options)
    with_a_bad_row(7, "other")
    nightly(*options, source="other", output="other-out")
    with_a_bad_row(8)
    nightly(*options)
    set_aside = pl.read_csv(name) if name == "r.csv" else pl.read_parquet(name)
    assert set_aside["id"].to_list() == [60, 180, 210, 240]


def test_starting_afresh_repeats_no_rejects(nightly):
    options = "--rejects", "r.csv", "--max-rejects", "0.5"
    with_a_bad_row(2)
    nightly(*options)
    shutil.rmtree("out")
    nightly(*options)
    assert pl.read_csv("r.csv")["id"].to_list() == [60]


def test_rejects_that_cannot_be_added_to_are_not_overwritten(nightly):
    options = "--rejects", "r.csv", "--max-rejects", "0.5"
    with_a_bad_row(2)
    nightly(*options)
    nightly(*options, source="in/day=1/a.parquet", output="one.csv", status=2)
    edited = Path("r.csv").read_text().replace(",", ";") + "called the broker\n"
    write("r.csv", edited)
    write("in/day=6/a.parquet", policies(30, 6))
    assert nightly(*options)["written"] == 1
    with_a_bad_row(7)
    nightly(*options, status=2)
    assert Path("r.csv").read_text() == edited


@pytest.mark.parametrize("has_store", [True, False])
def test_rejects_belong_to_their_partition(cli, nightly, monkeypatch, has_store):
    sb.load("motor@production").save("a.parquet")
    if not has_store:
        monkeypatch.delenv("SCALEBOOK_STORE")
    with_a_bad_row(2)
    with_a_bad_row(3)
    cli("transform", "a.parquet", "in", "-o", "out", "--rejects", "r.csv", "--max-rejects", 0.5)
    cli("transform", "a.parquet", "in/day=1/a.parquet", "-o", "z.csv", "--rejects", "r.csv", status=2)
    write("in/day=2/a.parquet", policies(30, 2))
    cli("transform", "a.parquet", "in", "-o", "out")
    assert pl.read_csv("r.csv")["id", "reject_output"].rows() == [(90, "out/day=3/a.parquet")]


@pytest.mark.parametrize("output", ["out", "z.csv"])
def test_a_users_own_file_is_not_taken_for_rejects(nightly, output):
    with_a_bad_row(2)
    write("mine.csv", policies(3))
    nightly("--rejects", "mine.csv", "--max-rejects", "0.5", output=output, status=2)
    assert pl.read_csv("mine.csv").equals(policies(3))
