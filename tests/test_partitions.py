"""A folder in, a folder out, and only the new day's work."""

import os
import shutil
from pathlib import Path

import polars as pl
import pytest

import scalebook as sb
from scalebook import digest
from support import motor_job, policies, snapshot, write


@pytest.fixture
def nightly(cli):
    cli("fit", motor_job())
    for day in range(1, 6):
        write(f"days/day=0{day}/part.parquet", policies(30, day))

    def run(*options, command="transform"):
        counts = cli(
            command, "motor@latest", "days", "-o", "scaled", "--store", "store", "--json", *options
        ).json
        return tuple(counts["partitions"].values())

    return run


def test_the_layout_is_kept(cli, nightly):
    assert nightly() == (5, 0, 0)
    assert sorted(snapshot("scaled")) == [f"scaled/day=0{day}/part.parquet" for day in range(1, 6)]
    artifact = sb.load("motor@latest", store="store")
    assert (
        pl.read_parquet("scaled").drop("day").equals(artifact.transform(pl.read_parquet("days")).drop("day"))
    )
    assert pl.read_parquet("scaled/day=02/part.parquet").equals(artifact.transform(policies(30, 2)))
    nightly()
    job = cli("trace", "scaled/day=02/part.parquet", "--store", "store", "--json").json["job"]
    assert (job["number"], [Path(one["path"]).parent.name for one in job["inputs"]]) == (2, ["day=02"])


def test_only_the_new_day_is_read(nightly, monkeypatch):
    nightly()
    write("days/day=06/part.csv", policies(30, 6))
    read, real = [], digest.of_file
    monkeypatch.setattr(digest, "of_file", lambda path: read.append(str(path)) or real(path))
    assert nightly() == (1, 5, 0)
    assert [path for path in read if "day=" in path] == ["days/day=06/part.csv"]
    assert Path("scaled/day=06/part.csv").exists()
    shutil.rmtree("store/cache")
    assert nightly() == (0, 6, 0)


def test_whatever_has_changed_is_done_again(cli, nightly):
    nightly()
    good = snapshot("scaled")
    Path("scaled/day=01/part.parquet").unlink()
    edited = Path("scaled/day=02/part.parquet")
    times = edited.stat()
    edited.write_bytes(edited.read_bytes()[::-1])
    os.utime(edited, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert nightly() == (2, 3, 0)
    assert snapshot("scaled") == good
    write("days/day=03/part.parquet", policies(30, 33))
    assert nightly() == (1, 4, 0)
    assert nightly("--missing-value", "-1") == nightly(command="predict") == (5, 0, 0)
    cli("fit", motor_job(model={"penalty": 1}))
    assert nightly(command="predict") == (5, 0, 0)


def test_stale_partitions_go_and_other_files_stay(nightly):
    nightly()
    write("scaled/notes.txt", "mine")
    shutil.rmtree("days/day=01")
    assert nightly() == (0, 4, 1)
    assert sorted(os.listdir("scaled")) == ["day=02", "day=03", "day=04", "day=05", "notes.txt"]


def test_one_bad_day_publishes_nothing_unless_it_is_rejected(cli, nightly):
    nightly()
    before = snapshot("scaled")
    write("days/day=00/part.parquet", policies(30))
    write("days/day=06/part.csv", policies(200).write_csv() + "1,x,1,north,1\n")
    cli("transform", "motor@latest", "days", "-o", "scaled", "--store", "store", status=3)
    assert snapshot("scaled") == before
    assert nightly("--rejects", "bad.csv") == (2, 5, 0)
    # The day with a reject is done again, so the rejects file stays whole.
    assert nightly("--rejects", "bad.csv") == (1, 6, 0)
    assert len(pl.read_csv("bad.csv")) == 1


@pytest.mark.usefixtures("nightly")
def test_refusals(cli):
    for target in ("days", "days/scaled", "./"):
        assert (
            "overlap"
            in cli("transform", "motor@latest", "days", "-o", target, "--store", "store", status=2).err
        )
    write("ages/age=30/part.parquet", policies(5).drop("age"))
    assert (
        "in the path" in cli("transform", "motor@latest", "ages", "-o", "z", "--store", "store", status=3).err
    )


@pytest.mark.parametrize("source", ["days/day=03", "days/day=03*", "late"])
def test_another_input_deletes_no_earlier_day(cli, nightly, source):
    nightly()
    write("late/day=09/part.parquet", policies(30))
    before = snapshot("scaled")
    assert (
        "would delete"
        in cli("transform", "motor@latest", source, "-o", "scaled", "--store", "store", status=2).err
    )
    assert snapshot("scaled") == before


def test_one_drifted_day_does_not_hide_among_good_ones(cli, nightly):
    for day in range(6, 20):
        write(
            f"days/day={day}/part.parquet",
            policies(200, day).with_columns(pl.col("mileage") / (2 if day == 12 else 1)),
        )
    options = ["--store", "store", "--gate"]
    cli("transform", "motor@latest", "days", "-o", "pooled.csv", *options)
    assert (
        "days/day=12: mileage"
        in cli("transform", "motor@latest", "days", "-o", "scaled", *options, status=5).err
    )
    shutil.rmtree("days/day=12")
    assert nightly("--gate") == (18, 0, 0)


def test_a_feature_that_names_the_partitions_is_not_drift(cli, nightly):
    shutil.rmtree("days")
    policies(3000, 1).write_parquet("days", partition_by="region")
    assert nightly("--gate") == (3, 0, 0)
    write(next(Path("days/region=north").iterdir()), policies(3000, 2).filter(region="north"))
    assert nightly("--gate") == (1, 2, 0)


def test_a_retry_does_not_judge_accepted_rejects_again(nightly):
    write("days/day=06/part.csv", policies(10).write_csv() + "1,x,1,north,1\n")
    assert [nightly("--rejects", "bad.csv") for _ in range(2)] == [(6, 0, 0), (1, 5, 0)]


@pytest.mark.usefixtures("nightly")
def test_no_output_goes_where_the_next_job_would_read_it(cli):
    for outputs in (["-o", "days/all.csv"], ["-o", "z.csv", "--rejects", "days/bad.csv"]):
        assert (
            "inside the input"
            in cli("predict", "motor@latest", "days", *outputs, "--store", "store", status=2).err
        )


def test_a_stricter_limit_judges_the_rejects_again(cli, nightly):
    write("days/day=06/part.csv", policies(10).write_csv() + "1,x,1,north,1\n")
    nightly("--rejects", "bad.csv")
    options = ["--store", "store", "--rejects", "bad.csv", "--max-rejects", "0"]
    cli("transform", "motor@latest", "days", "-o", "scaled", *options, status=3)


@pytest.mark.usefixtures("nightly")
def test_one_job_per_day_makes_a_data_set(cli):
    for day in ("day=01", "day=02"):
        cli("predict", "motor@latest", f"days/{day}", "-o", f"priced/{day}", "--store", "store")
    assert len(pl.read_parquet("priced")) == 60
    assert Path("priced.day=02.run.json").exists()
