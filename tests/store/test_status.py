"""`status` tells what is running from the ledger alone, and `dismiss` closes a hold."""

import json
import re
import shutil
from pathlib import Path

import polars as pl
import pytest

import scalebook as sb
from projects import Project
from scalebook.files.journal import Journal
from scalebook.store import overview, packs
from scalebook.store.archive import Archive
from scalebook.store.chain import Chain
from support import ledger, motor_job, policies, write


@pytest.fixture
def running(project):
    project.artifact = project.fit()
    project("promote", project.artifact, "production")
    project.deliver(1, 2)
    project.night()
    return project


@pytest.fixture
def local(cli):
    project = Project(str(Path.cwd().resolve()), cli)
    project("promote", project.fit(), "production")
    return project


def held(project):
    return [hold["partition"][-2:] for output in project.store.status()["outputs"] for hold in output["held"]]


def test_a_reason_of_several_lines_is_not_cut_at_its_colon(cli):
    sb.fit(motor_job(), store="store")
    batch = write(
        "in/day=1/part.csv", policies(100, 1).with_columns(age=pl.lit("old"), region=pl.lit("moon"))
    )
    job = "predict", "motor@latest", "--store", "store"
    plan = cli(*job, "in", "-o", "priced", "--dry-run")
    cli(*job, "in", "-o", "priced", status=3)
    cli(*job, "policies.parquet", "-o", "priced.csv")
    cli(*job, batch, "-o", "priced.csv", status=3)
    both_faults = r"part\.csv: column age has text.*; column region has a level"
    assert re.search(both_faults, plan.out)
    assert re.search(both_faults, cli("log", "--store", "store").out)
    assert len(re.findall(both_faults, cli("status", "--store", "store", status=5).out)) == 2


def test_a_hold_shows_until_it_is_resolved(running):
    success = running.store.log()["entries"][-1]["time"]
    status = running("status", "--json").json
    assert status["aliases"]["motor@production"] == running.artifact
    running.deliver(3, broken=True)
    for _ in range(2):
        running.night(status=5)
    (output,) = running("status", "--json", status=5).json["outputs"]
    assert (output["output"], output["last_success"]) == (running / "priced", success)
    assert output["artifacts"] == {running.artifact: 2}
    (hold,) = output["held"]
    assert (hold["partition"], hold["since"]) == (
        "day=2026-01-03",
        running.store.log()["entries"][-2]["time"],
    )
    assert "mileage" in hold["reason"]
    assert re.search("HELD +day=2026-01-03 since", running("status", status=5).out)
    # A job on another day succeeds, and the hold stays.
    running.deliver(4)
    running(
        "predict", "motor@production", running / "in/day=2026-01-04", "-o", running / "priced/day=2026-01-04"
    )
    assert held(running) == ["03"]
    running.deliver(3)
    running.night()
    running("status")


def test_the_ledger_has_each_partitions_measures(running):
    late = policies(70, 9).with_columns(pl.col("age") // 2 + 40)
    running.put("in/day=2026-01-02/late.parquet", late)
    running.night()
    for name in (*running.files("in"),):
        running.remove(f"in/{name}")
        running.remove(f"priced/{name}")
    first, second = running.store.status()["outputs"][0]["partitions"]
    artifact = sb.load("motor@production", store=running.store)
    both = artifact.predict(pl.concat([policies(30, 2), late]))["prediction"]
    assert (second["rows"], second["mean_prediction"]) == (100, pytest.approx(both.mean()))
    assert (first["severe"], second["severe"], second["column"]) == (False, True, "age")
    for partition, rows in ((first, policies(30, 1)), (second, late)):
        columns = artifact.drift(rows).columns
        assert partition["psi"] == pytest.approx(max(column.psi for column in columns), abs=1e-6)
        shift = max((column.mean_shift or 0 for column in columns), key=abs)
        assert partition["mean_shift"] == pytest.approx(shift, abs=1e-6)


def test_a_dismissed_hold_stays_closed(running):
    running.deliver(3, 4, broken=True)
    running.night(status=5)
    for day in (3, 4):
        running.remove(f"in/day=2026-01-0{day}/a.parquet")
    running.night(status=5)
    before, output = running.files(), running / "priced"
    assert "open holds are" in running("dismiss", output, "day=2026-01-01", "--note", "x", status=2).err
    running("dismiss", running / "other", "day=2026-01-03", "--note", "x", status=2)
    running("dismiss", output, "day=2026-01-03", "--note", " ", status=2)
    running("dismiss", output, "day=2026-01-03", status=2)
    assert running.files() == before
    running("dismiss", output, "day=2026-01-03", "--note", "The feed lost it")
    assert held(running) == ["04"]
    assert [hold["partition"] for hold in running.night(status=5)["held"]] == ["day=2026-01-04"]
    running.store.dismiss(f"{output}/", "day=2026-01-04", note="Likewise")
    running.night()
    running("status")
    assert re.search("closed the hold on day=2026-01-03 .* The feed lost it", running("log").out)
    running("verify", "--outputs", "--trust", "ours.pub")
    running.deliver(3, broken=True)
    running.night(status=5)


def test_a_tables_status_and_dismissal(local, warehouse):
    table = warehouse.address("priced")

    def night(status=0):
        local("predict", "motor@production", "in", "-o", table, status=status)

    local.deliver(1, 2)
    local.deliver(3, broken=True)
    night(5)
    (output,) = local("status", "--json", status=5).json["outputs"]
    means = warehouse.read("priced").group_by("day").agg(pl.col("prediction").mean()).sort("day")
    assert [partition["mean_prediction"] for partition in output["partitions"]] == pytest.approx(
        means["prediction"].to_list()
    )
    shutil.rmtree("in/day=2026-01-03")
    night(5)
    local("dismiss", table, output["held"][0]["partition"], "--note", "lost")
    local("status")
    night()


def test_every_hold_is_known_and_an_entry_grows_only_with_what_changed(local):
    local.deliver(1)
    local.deliver(*range(2, 22), broken=True)
    for _ in range(2):
        local.night(status=5)
    assert len(held(local)) == 20
    assert (len(ledger()[-1]["held"]), "holds_opened" in ledger()[-1], ledger()[-1]["outputs"]) == (
        8,
        False,
        [],
    )
    # The holds outlast both their input and the folder's list.
    for day in range(2, 22):
        shutil.rmtree(f"in/day=2026-01-{day:02}")
    local.remove("priced.run.json")
    assert local.night(status=5)["partitions"]["held"] == 20
    shutil.rmtree("priced")
    local.night()
    assert held(local) == []


def test_a_job_that_fails_is_no_success(local, monkeypatch):
    local.deliver(1)
    local.night()
    success = ledger()[-1]["time"]
    local.deliver(2)
    with monkeypatch.context() as patch:
        patch.setattr(Journal, "publish", lambda _: (_ for _ in ()).throw(OSError("the disk is full")))
        local.night(status=6)
    (output,) = local.store.status()["outputs"]
    assert (output["last_success"], output["last_job"]["outcome"]) == (success, "failed")
    assert len(output["partitions"]) == 1
    assert "FAILED" in local("status").out


def test_status_reads_only_the_entries_after_its_summary(local, monkeypatch):
    monkeypatch.setattr(packs, "SIZE", 4)
    for day in range(1, 8):
        local.deliver(day, broken=day == 2)
        local.night(status=5 * (day > 1))
    read, content = [], Chain.content
    with monkeypatch.context() as patch:
        patch.setattr(Chain, "content", lambda chain, number: read.append(number) or content(chain, number))
        quick = local.store.status()["outputs"]
    assert set(read) == {2, 8, 9}
    local("verify")
    summary = overview.saved_overview(Archive("store"))
    summary.outputs["../priced"]["held"].clear()
    Path("store", overview.NAME).write_bytes(summary.to_bytes())
    assert "not a true summary" in local("verify", status=4).err
    Path("store", overview.NAME).write_bytes(b"damaged")
    assert json.dumps(local.store.status()["outputs"]) == json.dumps(quick)


def test_the_page_is_one_file_with_its_text_escaped(running):
    running.put("in/day=<img src=x>/a.parquet", policies(30, 3).with_columns(pl.col("mileage") * 1000))
    running.night(status=5)
    running("promote", running.fit("b", 1.1), "production", "--note", "<script>alert(1)</script>")
    running("status", "-o", running / "status.html", status=5)
    page = running.read("status.html").decode()
    assert "<h1>1 partition held</h1>" in page
    assert "day=&lt;img src=x&gt;" in page
    assert not re.search("<script|<img|https?:", page)
    assert len(re.findall(">promoted [0-9a-f]{8}<", page)) == 2
    assert all(title in page for title in ("Rows ·", "Drift:", "Mean prediction ·"))
    running("status", "-o", running / "status.csv", status=2)


def test_a_store_with_no_job_has_a_page(local):
    local("status", "-o", "status.html")
    assert "Nothing is held" in Path("status.html").read_text()
