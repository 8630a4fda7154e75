"""The main job, and the command line around it."""

import hashlib
import json
import os
import pty
import re
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

import scalebook as sb
from support import key_words, ledger, motor_job, policies, snapshot, write


def test_the_demo(cli):
    cli("demo", "d")
    out = Path("d/out")
    summary = json.loads((out / "run.json").read_text())
    expected = [
        "train.parquet",
        "validation.parquet",
        "production.parquet",
        "artifact.parquet",
        "coefficients.csv",
        "report.html",
    ]
    assert list(summary["files"]) == expected
    assert sorted(os.listdir(out)) == sorted([*expected, "run.json"])
    for name, record in summary["files"].items():
        assert hashlib.sha256((out / name).read_bytes()).hexdigest() == record["sha256"]
    whole = pl.concat(pl.read_parquet(out / name) for name in expected[:3])
    assert whole.equals(sb.load(out / "artifact.parquet").transform(pl.read_parquet("d/policies.parquet")))
    before = snapshot(out)
    cli("demo", "d")
    assert snapshot(out) == before
    write("d/motor.toml", "# mine")
    assert "left alone" in cli("demo", "d", status=2).err


def test_stale_outputs_go_and_a_users_own_files_stay(cli):
    cli("run", motor_job())
    write("out/production.parquet", policies(3))
    cli("run", motor_job(split={"method": "none"}, model=None))
    assert sorted(os.listdir("out")) == [
        "artifact.parquet",
        "production.parquet",
        "report.html",
        "run.json",
        "train.parquet",
    ]


@pytest.mark.parametrize(
    ("sections", "status", "message"),
    [
        ({"columns": {"numeric": ["aeg"], "target": "cost"}}, 3, "lacks 1 column: aeg (is it 'age'?)"),
        (
            {"data": {"source": "policies.parquet", "production": "bad.csv"}},
            3,
            "column age is infinite: line 2",
        ),
        ({"data": {"source": "absent.parquet"}}, 6, "matches no file"),
        ({"scaling": {"missng": "mean"}}, 2, "the nearest known key is missing"),
    ],
)
def test_a_refused_run_changes_no_output_and_no_alias(cli, sections, status, message):
    first = cli("run", motor_job(), "--json").json["id"]
    write("bad.csv", "age,mileage,region\ninf,1,north\n")
    before = snapshot("out"), snapshot("store/artifacts")
    ran = cli("run", motor_job(**sections), "--json", status=status)
    assert message in ran.json["error"]["message"]
    assert ran.json["exit_status"] == status
    assert (snapshot("out"), snapshot("store/artifacts")) == before
    assert sb.load("motor@latest", store="store").id == first


def test_a_run_does_not_write_where_it_reads(cli):
    write("data/train.parquet", policies())
    assert "is also an input" in cli("run", motor_job("data/train.parquet", output="data"), status=2).err
    assert "inside the source" in cli("run", motor_job("data", output="data/out"), status=2).err


def test_a_scaled_validation_file_is_refused(cli):
    columns = {"numeric": ["age", "mileage"], "target": "cost"}
    cli("run", motor_job(columns=columns))
    write("v.csv", pl.read_parquet("out/validation.parquet"))
    job = motor_job(columns=columns, data={"source": "policies.parquet", "validation": "v.csv"})
    assert "v.csv is already scaled" in cli("run", job, status=3).err


def test_run_from_python_equals_the_command(cli):
    from_python, printed = json.loads(json.dumps(sb.run(motor_job()))), cli("run", "job.toml", "--json").json
    assert [from_python.pop("head"), printed.pop("head")] == [entry["hash"] for entry in ledger()]
    assert from_python == printed


def test_references_and_the_store_setting(cli, monkeypatch):
    made = cli("fit", motor_job(model={}), "--store", "mine", "-o", "copy.parquet", "--json").json
    assert not Path("store").exists()
    assert "no store to look it up in" in cli("show", "motor@latest", status=2).err
    monkeypatch.setenv("SCALEBOOK_STORE", "mine")
    for reference in ("copy.parquet", "motor@latest", made["id"][:8], made["id"]):
        shown = cli("show", reference, "--json").json
        assert (shown["id"], shown["rows"]["train"]) == (
            made["id"],
            sum(key_words(key)[0] / 2**32 >= 0.2 for key in range(400)),
        )
    assert shown["model"]["penalty"] in shown["model"]["cv"]["penalty"]
    assert len(shown["model"]["cv"]["mse"]) == 100
    assert "It has motor@latest" in cli("show", "motor@production", status=2).err
    assert "motor@latest" in cli("show", "motor", status=2).err
    assert "neither a local path" in cli("log", "--store", "ftp://127.0.0.1/store", status=2).err
    assert (
        "never change" in cli("fit", "job.toml", "-o", f"mine/artifacts/{made['id']}.parquet", status=2).err
    )


def test_usage_errors_are_json_too(cli):
    assert "--output" in cli("transform", "a", "b", "--json", status=2).json["error"]["message"]
    assert cli("frobnicate", "--json", status=2).json["error"]["type"] == "ConfigError"
    assert "transform" in cli().out


def test_show_keeps_users_text_as_text(cli):
    write("d.csv", "[bold]x,c,k,y\n1,a,1,1\n2,\x1b[31mb,1,5\n4,a,1,2\n")
    columns = {"numeric": ["[bold]x", "k"], "categorical": ["c"], "target": "y", "reference": {"c": "a"}}
    cli(
        "fit",
        motor_job("d.csv", split={"method": "none"}, columns=columns, scaling={"constant": "drop"}),
        "-o",
        "a.parquet",
    )
    shown = re.sub(" +", " ", cli("show", "a.parquet").out)
    assert "\x1b" not in shown
    for expected in ("[bold]x", r"c=\x1b[31mb", "Reference c=a", "Dropped k"):
        assert expected in shown


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        (["--help"], ["polars", "numpy", "pydantic", "pandera"]),
        (
            ["fit", "job.toml"],
            ["jinja2", "joblib", "pandas", "sklearn", "sqlglot", "openpyxl", "xlsxwriter"],
        ),
        (
            ["transform", "a.parquet", "policies.parquet", "-o", "z.parquet"],
            ["scalebook.learn", "jinja2", "joblib", "sqlglot", "scipy", "obstore", "cryptography"],
        ),
    ],
)
def test_commands_import_only_what_they_use(process, arguments, unwanted):
    sb.fit(motor_job()).save("a.parquet")
    ran = process(*arguments, PYTHONVERBOSE="1")
    assert ran.returncode == 0
    assert "import 'typer'" in ran.stderr
    assert [name for name in unwanted if f"import '{name}'" in ran.stderr] == []


def test_progress_shows_on_a_terminal_only():
    slow = "import scalebook.cli.layout as d, scalebook.cli as c; d._PATIENCE = 0; c.main()"
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}
    subprocess.run(
        [sys.executable, "-c", slow, "fit", motor_job()],
        stderr=theirs,
        stdout=subprocess.DEVNULL,
        env=environment,
        check=True,
    )
    os.close(theirs)
    assert b"Fitting" in os.read(ours, 10**5)
    os.close(ours)
    assert (
        subprocess.run(
            [sys.executable, "-c", slow, "fit", "job.toml"], capture_output=True, check=True
        ).stderr
        == b""
    )
