"""The documented DAG, under Airflow itself."""

import os
import shutil
import subprocess
from pathlib import Path

import polars as pl

import scalebook as sb
from support import ROOT, ledger, motor_job, policies, require, write


def test_the_dag_prices_new_days_and_fails_on_a_broken_one():
    python = require(
        os.environ.get("SCALEBOOK_AIRFLOW_PYTHON"), "SCALEBOOK_AIRFLOW_PYTHON, a Python with Airflow"
    )
    Path("airflow/dags").mkdir(parents=True)
    shutil.copy(ROOT / "examples/airflow_dag.py", "airflow/dags")
    settings = {
        "AIRFLOW_HOME": str(Path("airflow").resolve()),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
        "AIRFLOW__CORE__HOSTNAME_CALLABLE": "socket.gethostname",
        "AIRFLOW__API__HOST": "127.0.0.1",
        "SCALEBOOK_STORE": str(Path("store").resolve()),
        "LAKE": str(Path.cwd()),
    }

    def airflow(*arguments):
        command = [python, "-m", "airflow", *arguments]
        return subprocess.run(command, env=os.environ | settings, capture_output=True, text=True, timeout=200)

    artifact = sb.fit(motor_job())
    sb.Store("store").promote(artifact, "production")
    write("incoming/day=1/part.parquet", policies(50, 1))
    assert airflow("db", "migrate").returncode == 0
    ran = airflow("dags", "test", "motor_nightly")
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert pl.read_parquet("priced/day=1/part.parquet").equals(artifact.predict(policies(50, 1)))
    assert ledger()[-1]["run_id"].startswith("manual__")
    write("incoming/day=2/part.parquet", policies(50, 2).with_columns(pl.col("mileage") * 1000))
    assert airflow("dags", "test", "motor_nightly").returncode != 0
    assert [entry["outcome"] for entry in ledger()] == ["done", "done", "held"]


def test_the_docs_show_that_dag():
    assert (ROOT / "examples/airflow_dag.py").read_text() in (ROOT / "docs/nightly.md").read_text("utf-8")
