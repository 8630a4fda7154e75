"""A folder in, a folder out: each partition is issued once, judged alone, and left as it was issued."""

import gzip
import json
import os
import shutil
from pathlib import Path

import polars as pl
import pytest

import scalebook as sb
from scalebook.storage import digest
from support import fit, ledger, motor_job, package, policies, snapshot, write


@pytest.fixture
def nightly(cli, monkeypatch):
    """Five days wait in `in`. Runs the job, and gives the counts of partitions that are not 0."""
    monkeypatch.setenv("SCALEBOOK_STORE", "store")
    cli("fit", motor_job())
    cli("promote", "motor@latest", "production")
    for day in range(1, 6):
        write(f"in/day={day}/a.parquet", policies(30, day))

    def run(*options, command="transform", source="in", output="out", status=0):
        ran = cli(command, "motor@production", source, "-o", output, "--json", *options, status=status)
        run.err = ran.err
        return {key: count for key, count in ran.json.get("partitions", {}).items() if count}

    return run


def promote_another():
    artifact = sb.fit(motor_job(write("more.parquet", policies(500, 77))), store="store")
    sb.Store("store").promote(artifact, "production")
    return artifact


def ids(folder="out"):
    return sorted(pl.read_parquet(folder)["id"])


def test_the_layout_is_kept(cli, nightly):
    assert nightly() == {"written": 5}
    assert sorted(snapshot("out")) == [f"out/day={day}/a.parquet" for day in range(1, 6)]
    assert pl.read_parquet("out/day=2/a.parquet").equals(sb.load("motor@latest").transform(policies(30, 2)))
    nightly()
    job = cli("trace", "out/day=2/a.parquet", "--json").json["job"]
    assert (job["number"], [Path(one["path"]).parent.name for one in job["inputs"]]) == (3, ["day=2"])


def test_only_the_new_day_is_read(nightly, monkeypatch):
    nightly()
    write("in/day=6/a.csv", policies(30, 6))
    read, real = [], digest.of_file
    monkeypatch.setattr(digest, "of_file", lambda path: read.append(str(path)) or real(path))
    assert nightly() == {"written": 1, "skipped": 5}
    assert [path for path in read if "day=" in path] == ["in/day=6/a.csv"]
    shutil.rmtree("store/cache")
    assert nightly() == {"skipped": 6}


@pytest.mark.parametrize("with_store", [True, False])
@pytest.mark.parametrize("order", [("", "/day=1"), ("/day=1", ""), ("/day=1", "/day=1")])
@pytest.mark.parametrize("rows", [30, 20])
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
    assert [one["sha256"] for one in ledger()[-1]["removed"]] == gone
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


def test_a_day_named_without_its_folder_would_double_rows_and_is_held(nightly):
    nightly()
    before = snapshot("out")
    assert nightly(source="in/day=3", status=2)["held"] == 1
    assert snapshot("out") == before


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
    assert [one["outcome"] for one in sb.Store().log(run_id="night-1")["entries"]] == ["held", "done"]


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
    assert [one["reason"] for one in ledger()[-1]["removed"]] == ["missing", "altered"]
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
    assert nightly("--gate", output="elsewhere") == {"written": 5}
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
    files = {name: {"sha256": one["sha256"], "rows": one["rows"]} for name, one in listing["files"].items()}
    older = {"complete": True, "source": "in", "artifact": sb.load("motor@production").id, "files": files}
    write("out.run.json", json.dumps(older))
    before = snapshot("out")
    promote_another()
    assert nightly(command="predict") == {"skipped": 5}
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


def test_a_file_that_has_lost_its_rows_holds_its_partition(nightly):
    write("in/day=1/b.parquet", policies(30, 9))
    nightly()
    write("in/day=1/b.parquet", policies(30, 9).clear())
    assert nightly(status=3) == {"skipped": 4, "held": 1}
    assert len(ids()) == 180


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


def with_a_bad_row(day, folder="in"):
    rows = policies(30, day)
    rows[0, "age"] = None
    write(f"{folder}/day={day}/a.parquet", rows)


@pytest.mark.parametrize("name", ["r.csv", "r.parquet"])
def test_rejects_outlive_a_lost_list_and_another_job(nightly, name):
    options = "--rejects", name, "--max-rejects", "0.5"
    with_a_bad_row(2)
    nightly(*options)
    os.remove("out.run.json")
    with_a_bad_row(6)
    nightly(*options)
    assert "1 row whose partitions are not known" in nightly.err
    with_a_bad_row(7, "other")
    nightly(*options, source="other", output="other-out")
    with_a_bad_row(8)
    nightly(*options)
    found = pl.read_csv(name) if name == "r.csv" else pl.read_parquet(name)
    assert found["id"].to_list() == [60, 180, 210, 240]


def test_starting_afresh_repeats_no_rejects(nightly):
    options = "--rejects", "r.csv", "--max-rejects", "0.5"
    with_a_bad_row(2)
    nightly(*options)
    shutil.rmtree("out")
    nightly(*options)
    assert pl.read_csv("r.csv")["id"].to_list() == [60]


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


@pytest.mark.parametrize(("source", "store"), [("in", None), ("in", "store"), ("in/a.csv", "store")])
def test_csv_is_inverted_only_with_the_constants_that_scaled_it(source, store):
    write("in/a.csv", policies(60))
    scaled = "z" if source == "in" else "z.csv"
    first, second = (fit(policies(200, seed), numeric=["age"]) for seed in (1, 2))
    sb.transform(first, source, scaled, store=store)
    with pytest.raises(sb.DataError, match=f"was scaled by artifact {first.id[:12]}"):
        sb.transform(second, scaled, "raw.csv", inverse=True, store=store)
    sb.transform(first, scaled, "raw.csv", inverse=True, store=store)
    assert pl.read_csv("raw.csv")["age"].to_list() == pytest.approx(policies(60)["age"].to_list())
