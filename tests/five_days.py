"""A nightly job on five days of policies, for the tests of folder jobs."""

import polars as pl
import pytest

import scalebook as sb
from support import motor_job, policies, write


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
