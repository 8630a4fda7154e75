"""Outputs that would destroy data or be misread are refused, and so are broken streams and paths."""

import json
import os
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from deltalake import write_deltalake

import scalebook as sb
from scalebook.sources.columnar import ParquetTable
from support import motor_job, policies, snapshot, write


@pytest.fixture(autouse=True)
def _fitted(cli, monkeypatch):
    monkeypatch.setenv("SCALEBOOK_STORE", "store")
    cli("fit", motor_job())
    write("in/day=1/a.parquet", policies(30, 1))


@pytest.mark.parametrize(
    ("outputs", "reason"),
    [
        (["-o", "in"], "overlap"),
        (["-o", "in/scaled"], "overlap"),
        (["-o", "./"], "overlap"),
        (["-o", "in/all.csv"], "inside the input"),
        (["-o", "z.csv", "--rejects", "in/bad.csv"], "inside the input"),
        (["-o", "out", "--rejects", "out/bad.csv"], "inside the output"),
        (["-o", "policies.parquet"], "a source that artifact"),
        (["-o", "z.csv", "--rejects", "policies.parquet"], "a source that artifact"),
        (["-o", "table"], "Delta table"),
        (["-o", "table/more.parquet"], "Delta table"),
        (["-o", "loop/z.csv"], "cannot follow"),
        (["-o", "s3://lake//z.csv"], "one slash"),
    ],
)
def test_a_refused_output(cli, outputs, reason):
    write_deltalake("table", policies(5).to_arrow())
    os.symlink("loop", "loop")
    before = snapshot("table") | snapshot("in") | {"source": Path("policies.parquet").read_bytes()}
    assert reason in cli("transform", "motor@latest", "in", *outputs, status=2).err
    assert snapshot("table") | snapshot("in") | {"source": Path("policies.parquet").read_bytes()} == before


def test_a_run_and_a_folder_job_do_not_share_a_folder(cli):
    cli("transform", "motor@latest", "in", "-o", "out")
    cli("run", "job.toml", status=2)
    cli("run", motor_job(output="ran"))
    cli("transform", "motor@latest", "in", "-o", "ran", status=2)


def test_a_feature_in_the_path_cannot_be_scaled(cli):
    write("ages/age=30/part.parquet", policies(5).drop("age"))
    assert "in the path" in cli("transform", "motor@latest", "ages", "-o", "z", status=3).err


@pytest.mark.parametrize("listing", [{"complete": 1, "files": {}}, {"complete": True, "files": [3]}, []])
def test_a_listing_with_wrong_types(cli, listing):
    write("out.run.json", json.dumps(listing))
    assert "not scalebook's list" in cli("transform", "motor@latest", "in", "-o", "out", status=2).err


def test_a_run_json_with_wrong_types(cli, monkeypatch):
    cli("run", "job.toml")
    monkeypatch.delenv("SCALEBOOK_STORE")
    write("out/run.json", json.dumps(json.loads(Path("out/run.json").read_text()) | {"metrics": [1]}))
    assert "has been edited" in cli("report", "out/artifact.parquet", "-o", "r.html", status=2).err


def test_show_on_an_output_names_its_artifact(cli):
    made_by = cli("predict", "motor@latest", "in", "-o", "p.parquet", "--json").json["artifact"]
    complaint = cli("show", "p.parquet", status=2).err
    assert made_by[:12] in complaint
    assert "scalebook trace" in complaint


def test_a_source_that_is_replaced_by_a_shorter_one(cli, monkeypatch):
    real = ParquetTable.chunks

    def meddle(*given):
        write("policies.parquet", policies(7))
        return real(*given)

    monkeypatch.setattr(ParquetTable, "chunks", meddle)
    assert "changed while it was being read" in cli("fit", "job.toml", status=6).err


def test_recomputing_nothing_is_not_a_pass(cli):
    cli("import", write("c.csv", "feature,center,scale\nx,1,2\n"), "--store", "other")
    assert "nothing was checked" in cli("verify", "--recompute", "--store", "other", status=2).err


def test_sources_in_s3_are_recomputed_and_an_absent_bucket_is_never_issued(cli, s3):
    s3.put_object(Bucket="lake", Key="p.parquet", Body=Path("policies.parquet").read_bytes())
    sb.fit(motor_job("s3://lake/p.parquet")).save("a.parquet")
    assert "the same to the bit" in cli("verify", "a.parquet", "--recompute").out
    cli("predict", "motor@latest", "in", "-o", "s3://absent-bucket/x.parquet", status=2)
    entry = sb.Store().log()["entries"][-1]
    assert (entry["outcome"], entry["outputs"]) == ("refused", [])


@pytest.mark.parametrize(
    ("command", "status"),
    [
        ("drift motor@latest bad.csv | true", 5),
        ("predict motor@latest bad.csv -o p.csv --gate --json | true", 5),
        ("show motor@latest >&-", 6),
        ("show motor@latest > /dev/full", 6),
    ],
)
def test_the_status_survives_a_broken_output(command, status):
    write("bad.csv", policies(300, 1).with_columns(pl.col("mileage") * 3))
    line = f"'{sys.executable}' -m scalebook {command}"
    ran = subprocess.run(["bash", "-o", "pipefail", "-c", line], capture_output=True, text=True)
    assert ran.returncode == status
    assert "error: " in ran.stderr
    assert "Traceback" not in ran.stderr
