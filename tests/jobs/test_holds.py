"""Rules 3 to 6: issued values stay, trouble stays where it is, holds last, and users' files are safe."""

import errno
import fcntl
import json
import os
import shutil
from pathlib import Path

import polars as pl
import pytest

import scalebook as sb
from five_days import ids, promote_another
from scalebook.store.ledger import Ledger
from support import ROOT, motor_job, policies, snapshot, write


@pytest.mark.parametrize("has_store", [True, False])
@pytest.mark.parametrize(
    "change",
    [
        lambda: write("in/day=1/late.parquet", policies(1, 900)),
        lambda: policies(30, 1).write_parquet("in/day=1/a.parquet", compression="gzip"),
    ],
    ids=["a late row", "another compression"],
)
def test_a_day_keeps_the_artifact_that_issued_it(nightly, monkeypatch, change, has_store):
    first = sb.load("motor@production")
    nightly(command="predict")
    second = promote_another()
    change()
    if not has_store:
        monkeypatch.delenv("SCALEBOOK_STORE")
        with pytest.raises(
            sb.ConfigError, match=f"artifact {first.id[:12]}, which issued its rows and is not at hand"
        ):
            sb.predict(second, "in", "out")
    assert sb.predict(second if has_store else first, "in", "out")["partitions"]["written"] == 1
    assert pl.read_parquet("out/day=1/*").equals(first.predict(pl.read_parquet("in/day=1/*")))


def test_a_backfill_uses_the_artifact_that_is_named_now(nightly):
    first = sb.load("motor@production")
    os.rename("in/day=4", "later")
    nightly(command="predict")
    promote_another()
    os.rename("later", "in/day=4")
    nightly("--run-id", "n4", command="predict")
    sb.Store().promote(first, "production")
    assert nightly("--run-id", "n4", "--backfill", command="predict") == {"written": 1, "skipped": 4}
    assert pl.read_parquet("out/*/*", hive_partitioning=False).equals(
        first.predict(pl.read_parquet("in/*/*", hive_partitioning=False))
    )


def test_a_run_id_binds_one_output(nightly):
    first = sb.predict("motor@production", "in", "one", run_id="tonight")["artifact"]
    second = promote_another().id
    used = [
        sb.predict("motor@production", "in", name, run_id="tonight")["artifact"] for name in ("one", "two")
    ]
    assert used == [first, second]


def test_one_data_set_has_one_name_for_its_predictions(nightly):
    nightly(command="predict")
    write("in/day=6/a.parquet", policies(30, 6))
    nightly("--as", "price", command="predict", status=2)
    assert not Path("out/day=6").exists()
    assert nightly("--as", "price", "--backfill", command="predict") == {"written": 6}
    assert "price" in pl.read_parquet("out")


def test_a_broken_late_file_cannot_hide_in_its_day(nightly):
    write("in/day=9/a.parquet", policies(3000, 9))
    nightly()
    write("in/day=9/late.parquet", policies(300, 9).with_columns(age=0))
    assert nightly(status=5) == {"skipped": 5, "held": 1}
    assert len(ids("out/day=9")) == 3000


@pytest.mark.parametrize(
    "name", ["a.parquet.tmp", "a.parquet.bak", "manifest.json", "_temporary/0/a.parquet", "_started_7"]
)
def test_a_stray_or_unfinished_file_holds_only_its_day(nightly, name):
    shutil.copy("in/day=1/a.parquet", write(f"in/day=1/{name}", ""))
    assert nightly("--accept", status=2) == {"written": 4, "held": 1}
    assert name.partition("/")[0] in nightly.err
    assert not Path("out/day=1").exists()
    shutil.rmtree("in/day=1")
    write("in/day=1/a.parquet", policies(30, 1))
    assert nightly() == {"written": 1, "skipped": 4}


def test_a_day_that_was_written_again_with_no_files_is_held(nightly):
    nightly()
    os.remove("in/day=1/a.parquet")
    write("in/day=1/_SUCCESS", "")
    write("in/day=8/_SUCCESS", "")
    assert nightly("--prune", status=3) == {"skipped": 4, "held": 1}
    assert nightly("--accept") == {"skipped": 4, "removed": 1}
    assert nightly() == {"skipped": 4}


@pytest.mark.parametrize("has_store", [True, False])
def test_a_hold_outlasts_its_input_and_a_look_elsewhere(cli, nightly, monkeypatch, has_store):
    sb.load("motor@production").save("a.parquet")
    if not has_store:
        monkeypatch.delenv("SCALEBOOK_STORE")
    job = ["predict", "a.parquet", "in", "-o", "out", "--json"]
    write("in/day=3/a.parquet", policies(30, 3).with_columns(age=0))
    cli(*job, status=5)
    cli("predict", "a.parquet", "in/day=3", "-o", "scratch.csv", "--accept")
    cli(*job, status=5)
    for is_there in (True, False):
        plan = cli(*job, "--dry-run").json["plan"]
        assert [step["partition"] for step in plan if step["action"] == "hold"] == ["day=3"]
        shutil.rmtree("in/day=3", ignore_errors=not is_there)
        ran = cli(*job, "--prune", status=5)
        assert (ran.json["partitions"]["held"], "is still held" in ran.err) == (1, True)
    closed = cli("predict", "a.parquet", "in/day=3", "-o", "out/day=3", "--accept", "--json").json
    assert [acceptance["batch"] for acceptance in closed["accepted"]] == ["day=3"]
    cli(*job)


@pytest.mark.parametrize("then", [None, 0, 2], ids=["nothing", "a header", "a small late file"])
def test_a_held_late_file_is_not_forgotten_when_it_expires(nightly, then):
    nightly()
    write("in/day=1/late.csv", policies(30, 9).with_columns(age=0))
    nightly(status=5)
    nightly(source="in/*/*.parquet", status=5)
    os.remove("in/day=1/late.csv")
    if then is not None:
        write("in/day=1/later.csv", policies(30, 10).head(then))
    for _ in range(2):
        assert nightly(status=5) == {"skipped": 4, "held": 1}
        assert nightly.err.count("is still held") == 1
    write("in/day=1/again.csv", policies(30, 9))
    assert nightly() == {"skipped": 4, "written": 1}


@pytest.mark.parametrize("remedy", ["put back", "accept"])
def test_a_broken_correction_is_put_back_or_given_up(nightly, remedy):
    nightly()
    write("in/day=1/a.parquet", policies(30, 1).with_columns(age=0))
    nightly(status=5)
    os.remove("in/day=1/a.parquet")
    nightly(status=5)
    if remedy == "accept":
        nightly("--accept")
    else:
        write("in/day=1/a.parquet", policies(30, 1))
    assert "held" not in nightly()


@pytest.mark.parametrize(
    ("pending", "held"), [("0/task/day=6/b.parquet", ["day=6"]), ("0/part.parquet", ["day=6", "day=7"])]
)
def test_a_work_folder_at_the_root_holds_what_it_may_be_filling(cli, nightly, pending, held):
    nightly()
    for day in (6, 7):
        write(f"in/day={day}/a.parquet", policies(30, day))
    write(f"in/_temporary/{pending}", policies(30, 8))
    ran = cli("transform", "motor@production", "in", "-o", "out", "--json", status=2)
    assert [hold["partition"] for hold in ran.json["held"]] == held
    cli("transform", "motor@production", "in", "-o", "all.parquet", status=2)
    shutil.rmtree("in/_temporary")
    assert nightly()["written"] == len(held)


def test_removing_a_stray_file_that_was_alone_ends_its_hold(nightly):
    write("in/day=6/a.parquet.tmp", b"unfinished")
    nightly(status=2)
    shutil.rmtree("in/day=6")
    assert "held" not in nightly()


def test_a_link_that_leads_nowhere_holds_only_its_day(nightly):
    os.symlink("absent.parquet", "in/day=1/b.parquet")
    assert nightly(status=6) == {"written": 4, "held": 1}


def test_an_acceptance_is_for_those_rows_alone(nightly):
    broken = policies(30, 6).with_columns(pl.col("mileage") * 100)
    write("in/day=6/a.parquet", broken)
    nightly("--accept", command="predict")
    write("in/day=6/late.parquet", policies(30, 7))
    promote_another()
    nightly(command="predict")
    assert nightly("--backfill", command="predict") == {"written": 6}
    write("in/day=7/a.parquet", broken)
    assert nightly(command="predict", status=5) == {"skipped": 6, "held": 1}


def test_a_glob_leaves_other_tenants_alone(nightly):
    for tenant in (1, 2):
        write(f"by/day=1/tenant={tenant}/a.parquet", policies(30, tenant))
    write("by/day=2/tenant=1/a.parquet", policies(30, 3))
    nightly(source="by")
    shutil.rmtree("by/day=1")
    assert nightly(source="by/day=*/tenant=1") == {"skipped": 1, "expired": 1}
    assert nightly("--prune", source="by/day=*/tenant=1") == {"skipped": 1, "removed": 1}
    assert len(ids("out/day=1")) == 30


def test_a_users_file_is_not_replaced_and_costs_no_search(nightly, monkeypatch):
    nightly()
    write("out/day=6/a.parquet", "mine")
    write("in/day=6/a.parquet", policies(30, 6))
    monkeypatch.setattr(Ledger, "mentioning", lambda *_, **__: pytest.fail("the ledger was searched"))
    assert nightly("--backfill", "--accept", "--prune", status=2) == {"skipped": 5, "held": 1}
    assert Path("out/day=6/a.parquet").read_text() == "mine"


@pytest.mark.parametrize("is_after_a_run", [True, False])
@pytest.mark.parametrize(
    "name",
    [
        "train.parquet",
        "validation.parquet",
        "artifact.parquet",
        "report.html",
        "coefficients.csv",
        "run.json",
    ],
)
def test_run_replaces_no_file_of_the_users(cli, name, is_after_a_run):
    if is_after_a_run:
        cli("run", motor_job())
    write(f"out/{name}", policies(3) if name.endswith(("parquet", "csv")) else "{}")
    before = snapshot("out")
    assert f"out/{name} is not as a run wrote it" in cli("run", motor_job(), status=2).err
    assert snapshot("out") == before


def test_run_replaces_another_configs_run_with_a_warning(cli):
    cli("run", motor_job())
    assert not cli("run", motor_job()).err
    assert "held the run of another config (motor" in cli("run", motor_job(name="home")).err


def test_a_folder_named_ledger_is_no_store(nightly):
    shutil.move("in/day=1", "flat")
    for _ in range(2):
        nightly(source="flat", output="ledger")
        nightly(source="flat", output="ledger.csv")
        write("flat/b.parquet", policies(30, 9))
    assert len(ids("ledger")) == 60
    nightly(source="flat", output="store/ledger", status=2)


def test_a_lock_that_fails_is_mentioned(nightly, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", refuse)
    assert nightly() == {"written": 5}
    assert "cannot be locked" in nightly.err


@pytest.fixture
def released(tmp_path):
    """What version 0.2 made of three days, of which two have a reject and one was accepted."""
    shutil.copytree(ROOT / "tests/fixtures/folder-0.2", tmp_path, dirs_exist_ok=True)
    write("out.run.json", Path("out.run.json").read_text().replace("/srv/motor", str(tmp_path.resolve())))
    return ["predict", "artifact.parquet", "in", "-o", "out", "--json"]


def test_a_released_folder_goes_on_with_nothing_written_again(cli, released):
    before = snapshot("out"), Path("rejects.csv").read_bytes()
    night = cli(*released, "--rejects", "rejects.csv").json
    assert (night["partitions"]["skipped"], night["outputs"], night["warnings"]) == (3, [], [])
    assert (snapshot("out"), Path("rejects.csv").read_bytes()) == before
    assert [
        file.get("accepted") for file in json.loads(Path("out.run.json").read_text())["files"].values()
    ] == [None, None, True]
    write("in/day=2/a.csv", pl.read_csv("in/day=2/a.csv").fill_null(40))
    cli(*released)
    assert pl.read_csv("rejects.csv")["id", "reject_output"].rows() == [(60, "out/day=3/a.csv")]


def test_a_released_folder_knows_its_rows_on_the_first_night(cli, released):
    write("in/day=9/a.parquet", pl.read_csv("in/day=1/a.csv"))
    shutil.rmtree("in/day=1")
    assert "have left" in cli(*released, status=2).err
