"""A folder in, a folder out: each partition is issued once, judged alone, and left as it was issued."""

import json
import os
import shutil
from pathlib import Path

import polars as pl
import pytest

import scalebook as sb
from five_days import ids, promote_another
from scalebook.files import digest
from support import ledger, policies, snapshot, write


def test_the_layout_is_kept(cli, nightly):
    assert nightly() == {"written": 5}
    assert sorted(snapshot("out")) == [f"out/day={day}/a.parquet" for day in range(1, 6)]
    assert pl.read_parquet("out/day=2/a.parquet").equals(sb.load("motor@latest").transform(policies(30, 2)))
    nightly()
    job = cli("trace", "out/day=2/a.parquet", "--json").json["job"]
    assert (job["number"], [Path(file["path"]).parent.name for file in job["inputs"]]) == (3, ["day=2"])


def test_only_the_new_day_is_read(nightly, monkeypatch):
    nightly()
    write("in/day=6/a.csv", policies(30, 6))
    read, real = [], digest.of_file
    monkeypatch.setattr(digest, "of_file", lambda path, stop: read.append(str(path)) or real(path, stop))
    assert nightly() == {"written": 1, "skipped": 5}
    assert [path for path in read if "day=" in path] == ["in/day=6/a.csv"]
    shutil.rmtree("store/cache")
    assert nightly() == {"skipped": 6}


@pytest.mark.parametrize("with_store", [True, False])
@pytest.mark.parametrize("order", [("", "/day=1"), ("/day=1", ""), ("/day=1", "/day=1")])
@pytest.mark.parametrize("rows", [30, 28])
def test_a_day_under_another_name_is_issued_once(nightly, monkeypatch, order, with_store, rows):
    artifact = sb.load("motor@production")
    if not with_store:
        monkeypatch.delenv("SCALEBOOK_STORE")
    sb.transform(artifact, f"in{order[0]}", f"out{order[0]}")
    Path("in/day=1/a.parquet").unlink()
    write("in/day=1/b.parquet", policies(30, 1).head(rows))
    sb.transform(artifact, f"in{order[1]}", f"out{order[1]}")
    assert ids("out/day=1") == list(range(30, 30 + rows))


def test_outputs_outlive_their_inputs_until_they_are_pruned(cli, nightly):
    nightly()
    write("out/notes.txt", "mine")
    before = snapshot("out")
    for day in range(1, 5):
        shutil.rmtree(f"in/day={day}")
    assert nightly() == {"skipped": 1, "expired": 4}
    assert snapshot("out") == before
    assert nightly("--prune") == {"skipped": 1, "removed": 4}
    assert sorted(os.listdir("out")) == ["day=5", "notes.txt"]
    gone = [digest.of_bytes(before[f"out/day={day}/a.parquet"]) for day in range(1, 5)]
    assert [file["sha256"] for file in ledger()[-1]["removed"]] == gone
    assert "pruned: day=1, day=2, day=3 and 1 more" in cli("log").out
    cli("verify", "--outputs")


def test_each_task_stages_one_day_at_the_same_path(nightly):
    for day in (1, 2, 3):
        shutil.rmtree("stage", ignore_errors=True)
        write(f"stage/day={day}/a.parquet", policies(30, day))
        nightly(source="stage")
    assert ids() == list(range(30, 120))


@pytest.mark.parametrize("source", ["in/day=3*", "late"])
def test_another_input_deletes_no_earlier_day(nightly, source):
    nightly()
    write("late/day=9/a.parquet", policies(30, 9))
    before = snapshot("out")
    nightly(source=source)
    assert snapshot("out").items() >= before.items()


def test_a_promotion_changes_nothing_that_was_issued(cli, nightly):
    nightly(command="predict", output="priced")
    nightly()
    priced, scaled = snapshot("priced"), snapshot("out")
    newer = promote_another()
    write("in/day=6/a.parquet", policies(30, 6))
    assert nightly(command="predict", output="priced") == {"written": 1, "skipped": 5}
    assert snapshot("priced").items() > priced.items()
    assert pl.read_parquet("priced/day=6/a.parquet").equals(newer.predict(policies(30, 6)))

    nightly(status=2)
    assert "one set of constants" in nightly.err
    assert snapshot("out") == scaled
    assert nightly("--keep-issued") == {"written": 1, "skipped": 5}
    shutil.copy("out/day=1/a.parquet", "kept.parquet")
    assert nightly("--backfill") == {"written": 5, "skipped": 1}
    assert pl.read_parquet("out/day=1/a.parquet").equals(newer.transform(policies(30, 1)))
    assert "backfill" in cli("trace", "kept.parquet").out.partition("SUPERSEDED")[2].splitlines()[0]


def test_a_retry_uses_the_artifact_of_its_first_try(cli, nightly):
    older = sb.load("motor@production")
    write("in/day=6/a.csv", "age\n1\n")
    nightly("--run-id", "night-1", command="predict", status=3)
    promote_another()
    write("in/day=6/a.csv", policies(30, 6))
    assert nightly("--run-id", "night-1", command="predict") == {"written": 1, "skipped": 5}
    assert pl.read_csv("out/day=6/a.csv").equals(older.predict(policies(30, 6)))
    assert [entry["outcome"] for entry in sb.Store().log(run_id="night-1")["entries"]] == ["held", "done"]


def test_an_altered_or_lost_output_is_written_again_as_it_was_issued(cli, nightly):
    nightly(command="predict")
    good = snapshot("out")
    promote_another()
    Path("out/day=1/a.parquet").unlink()
    edited = Path("out/day=2/a.parquet")
    times = edited.stat()
    edited.write_bytes(edited.read_bytes()[::-1])
    os.utime(edited, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert "day=2/a.parquet was altered" in cli("verify", "--outputs", status=4).err
    assert nightly(command="predict") == {"written": 2, "skipped": 3}
    assert "in day=2, the output was altered" in nightly.err
    assert snapshot("out") == good
    assert [file["reason"] for file in ledger()[-1]["removed"]] == ["missing", "altered"]
    cli("verify", "--outputs")


def test_a_lost_listing_is_recovered_from_the_ledger(nightly):
    nightly(command="predict")
    before = snapshot("out")
    promote_another()
    Path("out.run.json").unlink()
    assert nightly(command="predict") == {"skipped": 5}
    assert snapshot("out") == before


def test_a_file_of_unknown_origin_is_not_replaced(nightly):
    write("out/day=1/mine.parquet", policies(3))
    assert nightly(status=2) == {"written": 4, "held": 1}
    assert os.listdir("out/day=1") == ["mine.parquet"]


def test_a_dry_run_prints_the_plan_and_changes_nothing(cli, nightly):
    nightly()
    shutil.rmtree("in/day=1")
    write("in/day=2/a.parquet", policies(30, 22))
    write("in/day=6/a.parquet", policies(30, 6))
    before = snapshot()
    plan = sb.transform("motor@production", "in", "out", prune=True, dry_run=True, run_id="x")["plan"]
    assert [(step["partition"], step["action"]) for step in plan if step["action"] != "keep"] == [
        ("day=1", "prune"),
        ("day=2", "write"),
        ("day=6", "write"),
    ]
    assert "re-delivered" in cli("transform", "motor@production", "in", "-o", "out", "--dry-run").out
    assert snapshot() == before


@pytest.mark.parametrize("output", ["out", "all.csv"])
def test_one_drifted_day_is_named(nightly, output):
    for day in range(6, 21):
        factor = 1.609 if day == 12 else 1
        write(f"in/day={day}/a.parquet", policies(300, day).with_columns(pl.col("mileage") * factor))
    nightly(output=output)
    assert "severe drift in in/day=12: mileage" in nightly.err
    assert nightly.err.count("severe drift") == 1


def test_a_storm_day_is_held_alone_and_accepted_once(cli, nightly):
    write("in/day=3/a.parquet", policies(300, 3).with_columns(pl.col("mileage") * 3))
    assert nightly("--gate", status=5) == {"written": 4, "held": 1}
    assert "Held: day=3" in nightly.err
    assert not Path("out/day=3").exists()
    assert nightly("--gate", "--accept", source="in/day=3", output="out/day=3") == {"written": 1}
    assert nightly("--gate") == {"skipped": 5}
    assert nightly("--gate", output="elsewhere", status=5) == {"written": 4, "held": 1}
    assert "HELD (1): day=3" in cli("log").out
    assert "ACCEPTED: in/day=3" in cli("log").out
    write("in/day=3/a.parquet", policies(300, 3).with_columns(pl.col("mileage") * 4))
    assert nightly("--gate", status=5) == {"skipped": 4, "held": 1}


@pytest.mark.parametrize(
    "day",
    [policies(30, 2).with_columns(age=pl.lit(None, pl.Int64)), policies(30, 2).clear()],
    ids=["all null", "no rows"],
)
def test_a_day_that_would_be_published_empty_is_held(nightly, day):
    nightly("--rejects", "bad.csv")
    before = snapshot("out")
    write("in/day=2/a.parquet", day)
    assert nightly("--rejects", "bad.csv", status=3) == {"skipped": 4, "held": 1}
    assert snapshot("out") == before


def test_a_bad_row_holds_its_day_unless_it_is_rejected(nightly):
    write("in/day=6/a.csv", policies(200, 6).write_csv() + "1,x,1,north,1\n")
    assert nightly(status=3) == {"written": 5, "held": 1}
    assert nightly("--rejects", "bad.csv") == {"written": 1, "skipped": 5}
    write("in/day=7/a.csv", policies(200, 7).write_csv() + "2,y,1,north,1\n")
    assert nightly("--rejects", "bad.csv") == {"written": 1, "skipped": 6}
    assert pl.read_csv("bad.csv")["age"].to_list() == ["x", "y"]
    write("in/day=6/a.csv", policies(200, 6))
    nightly("--rejects", "bad.csv")
    assert pl.read_csv("bad.csv")["age"].to_list() == ["y"]


def test_a_feature_that_names_the_partitions_is_not_drift(nightly):
    shutil.rmtree("in")
    policies(3000, 1).write_parquet("in", partition_by="region")
    assert nightly("--gate") == {"written": 3}


def test_the_log_shows_a_loosened_threshold(cli, nightly):
    nightly("--threshold", "psi=5", "--run-id", "lenient")
    assert "LOOSENED: psi from 0.25 to 5" in cli("log", "--run-id", "lenient").out


def test_a_quiet_night_adds_little_to_the_ledger(nightly):
    content = Path("in/day=1/a.parquet").read_bytes()
    for day in range(6, 151):
        write(f"in/day={day}/a.parquet", content)
    nightly()
    assert nightly() == {"skipped": 150}
    assert max(Path("store/ledger").iterdir()).stat().st_size < 1500


def test_what_the_first_release_issued_stays(nightly):
    """Its listing named one artifact for the folder, and no inputs."""
    nightly(command="predict")
    listing = json.loads(Path("out.run.json").read_text())
    files = {
        name: {"sha256": file["sha256"], "rows": file["rows"]} for name, file in listing["files"].items()
    }
    older = {"complete": True, "source": "in", "artifact": sb.load("motor@production").id, "files": files}
    write("out.run.json", json.dumps(older))
    before = snapshot("out")
    promote_another()
    assert nightly(command="predict") == {"skipped": 5}
    assert snapshot("out") == before


def test_a_file_that_has_lost_its_rows_holds_its_partition(nightly):
    write("in/day=1/b.parquet", policies(30, 9))
    nightly()
    write("in/day=1/b.parquet", policies(30, 9).clear())
    assert nightly(status=3) == {"skipped": 4, "held": 1}
    assert len(ids()) == 180


def test_a_named_pipe_is_refused(nightly):
    os.mkfifo("in/day=1/b.csv")
    nightly(status=6)
    assert "pipe" in nightly.err
    nightly(source="in/day=1/b.csv", output="z.csv", status=3)
    assert "pipe" in nightly.err


def test_starting_afresh_records_what_has_gone(nightly, cli):
    nightly()
    shutil.rmtree("in/day=1")
    shutil.rmtree("out")
    assert nightly() == {"written": 4}
    assert cli("verify", "--outputs", "--json").json["outputs"] == 4
    assert "the folder was deleted: day=1" in " ".join(cli("log").out.split())
