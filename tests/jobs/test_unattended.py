"""Jobs under a scheduler: overlapping, killed, out of space, and tried again."""

import hashlib
import json
import os
import resource
import shutil
import subprocess
import sys
from itertools import count
from pathlib import Path

import polars as pl
import pytest

import scalebook as sb
from scalebook.apply import writer
from support import ledger, motor_job, policies, require_everything, snapshot, write


@pytest.fixture(scope="module")
def faulty():
    server = [sys.executable, str(Path(__file__).with_name("crash_server.py"))]
    with subprocess.Popen(server, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def run(arguments, fault, step):
            request = {"arguments": arguments, "folder": os.getcwd(), "fault": fault, "step": step}
            print(json.dumps(request), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield run


def visible(folder):
    return {name: content for name, content in snapshot(folder).items() if "/." not in name}


def a_run(cli):
    """The new run has no validation rows, so it also has a stale file to remove."""
    cli("run", motor_job(model=None, output="published"))
    return ["run", motor_job(split={"method": "none"}, model=None, output="published")], "published/run.json"


def a_folder(cli):
    cli("fit", motor_job())
    for day in (1, 2):
        write(f"days/day={day}/part.parquet", policies(20, day))
    arguments = ["predict", "motor@latest", "days", "-o", "published/days", "--store", "store"]
    cli(*arguments)
    shutil.move("days/day=1", "days/day=3")
    write("days/day=2/part.parquet", policies(20, 9))
    return [*arguments, "--prune"], "published/days.run.json"


@pytest.mark.parametrize("fault", ["kill", "term", "full"])
@pytest.mark.parametrize("job", [a_run, a_folder])
def test_a_fault_at_each_step_of_publishing(cli, faulty, job, fault):
    require_everything()
    arguments, marker = job(cli)
    for folder in ("store", "published"):
        shutil.copytree(folder, f"before/{folder}")
    old, old_entries, old_latest = visible("published"), ledger(), sb.load("motor@latest", store="store")
    new_id = cli(*arguments, "--json").json["artifact"]
    new, states = visible("published"), set()
    for step in count(1):
        for folder in ("store", "published"):
            shutil.rmtree(folder)
            shutil.copytree(f"before/{folder}", folder)
        status, calls = faulty(arguments, fault, step)
        if calls < step:
            break
        published, entries = visible("published"), ledger()
        states.add("old" if published == old else "new" if published == new else "between")
        cli("verify", "--store", "store")
        assert entries[: len(old_entries)] == old_entries
        recorded = {output["sha256"] for entry in entries for output in entry["outputs"]}
        for name, content in published.items():
            assert name == marker or hashlib.sha256(content).hexdigest() in recorded
        if marker in published and json.loads(published[marker])["complete"]:
            assert published in (old, new)
        if fault == "full":
            assert (status, published) in ((6, old), (0, new))
            assert status == 0 or sb.load("motor@latest", store="store") == old_latest
        else:
            assert status == (-9 if fault == "kill" else 143)
        assert cli(*arguments, "--json").json["artifact"] == new_id
        assert snapshot("published") == new  # with the killed job's drafts cleared away
    assert step > 8
    assert states == ({"old", "between", "new"} if fault == "kill" else {"old", "new"})


def test_a_day_that_was_staged_is_finished_though_its_input_has_expired(cli, faulty):
    require_everything()
    arguments, _ = a_folder(cli)
    arguments.remove("--prune")
    shutil.rmtree("days/day=3")
    write("days/day=4/part.parquet", policies(20, 4))
    os.remove("days/day=2/part.parquet")
    write("days/day=2/again.parquet", policies(20, 2).head(19))
    for folder in ("store", "published", "days"):
        shutil.copytree(folder, f"before/{folder}")
    finished, entries = 0, len(ledger())
    for step in count(1):
        for folder in ("store", "published", "days"):
            shutil.rmtree(folder)
            shutil.copytree(f"before/{folder}", folder)
        if faulty(arguments, "kill", step)[1] < step:
            break
        is_staged = len(ledger()) > entries
        shutil.rmtree("days/day=2")
        finished += "this one finished that" in cli(*arguments).err
        assert len(pl.read_parquet("published/days/day=2")) in ((19,) if is_staged else (19, 20))
        cli("verify", "--outputs", "--store", "store")
    assert finished > 2


def test_a_write_that_fails_part_way(cli):
    cli("run", motor_job())
    before = snapshot("out")
    write("policies.parquet", policies(20_000))
    ran = subprocess.run(
        [sys.executable, "-m", "scalebook", "run", "job.toml"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)),
        capture_output=True,
        text=True,
    )
    assert (ran.returncode, ran.stderr.splitlines()[0]) == (
        6,
        "error: cannot write out/train.parquet: File too large",
    )
    assert snapshot("out") == before
    assert ledger()[-1]["outcome"] == "failed"
    cli("run", "job.toml")
    cli("verify", "--store", "store")


WRITER = """
import sys
import scalebook.jobs.audit, scalebook.jobs.fit
from scalebook.cli import invoke

me = sys.argv[1]
print("ready", flush=True)
sys.stdin.readline()
statuses = [invoke(["run", f"{me}.toml"])]
statuses += [invoke(["promote", f"m{me}@latest", f"a{n}", "--store", "store"]) for n in range(10)]
sys.exit(max(statuses))
"""


def test_eight_writers_at_once(cli):
    require_everything()
    for me in range(8):
        shutil.move(
            motor_job(name=f"m{me}", model=None, split={"method": "random", "seed": me}), f"{me}.toml"
        )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, str(me)], **pipes) for me in range(8)]
    for child in writers:
        child.stdout.readline()
    for child in writers:
        print(file=child.stdin, flush=True)
    for child in writers:
        child.communicate(timeout=200)
    assert [child.returncode for child in writers] == [0] * 8
    assert cli("verify", "--store", "store", "--json").json["entries"] == 88
    aliases = ledger()[-1]["aliases"]
    assert len(aliases) == 88
    assert all(artifact == aliases[f"{alias[:2]}@latest"] for alias, artifact in aliases.items())
    # All eight wrote to one folder, which must hold one run's whole set.
    for name, record in json.loads(Path("out/run.json").read_text())["files"].items():
        assert hashlib.sha256(Path("out", name).read_bytes()).hexdigest() == record["sha256"]


@pytest.mark.parametrize(
    "arguments", [["run", "job.toml"], ["predict", "motor@latest", "policies.parquet", "-o", "out/p.csv"]]
)
def test_a_source_that_changes_while_it_is_read(cli, monkeypatch, arguments):
    cli("fit", motor_job())
    real = writer.Writer.write

    def meddle(*given):
        write("policies.parquet", policies(400, 1))
        real(*given)

    monkeypatch.setattr(writer.Writer, "write", meddle)
    assert "changed while it was being read" in cli(*arguments, "--store", "store", status=6).err
    assert not Path("out").exists()


def test_an_alias_is_resolved_once(cli, monkeypatch):
    old = cli("fit", motor_job(), "--json").json["id"]
    new = cli("fit", motor_job(model={"penalty": 5}), "--json").json["id"]
    cli("promote", old, "production", "--store", "store")
    real = writer.Writer.write

    def meddle(*given):
        cli("promote", new, "production", "--store", "store")
        real(*given)

    monkeypatch.setattr(writer.Writer, "write", meddle)
    cli("predict", "motor@production", "policies.parquet", "-o", "p.csv", "--store", "store")
    assert [entry["artifact"] for entry in ledger()[-2:]] == [new, old]
