"""A scheduler and two worker processes give what one process gives."""

import os
import sys
import time
from pathlib import Path

import polars as pl
import pytest

import scalebook as sb
from portfolios import EVERY_STEP, claims
from scalebook.parallel.cluster import on_cluster
from scalebook.parallel.threads import Execution
from scalebook.sources.columnar import ParquetTable
from scalebook.sources.delimited import DelimitedTable
from support import fit, motor_job, policies, snapshot, write
from truths import effects, fitted, table


def test_the_cluster_equals_one_process_even_when_a_worker_is_killed(cli, cluster, monkeypatch):
    address, workers = cluster
    policies(500_000).write_parquet(write("data/a=1/groups.parquet", b""), row_group_size=70_000)
    policies(200_000, 3).write_parquet(write("data/a=2/huge.parquet", b""), row_group_size=10**6)
    write("data/a=3/text.csv", policies(80_000, 10))
    for day in range(6):
        write(f"data/a=4/{day}.{'csv' if day % 2 else 'parquet'}", policies(500, 2000 + day))
    by_time = {"method": "time", "column": "id", "validation_from": 700_000}
    alone = [
        sb.fit(motor_job("data", split=split, model={"folds": 3}))
        for split in (by_time, {"method": "random"})
    ]
    alone[1].save("a.parquet")
    cli("transform", "a.parquet", "data", "-o", "local")

    # From here on, this process may open headers and footers, but reads no rows.
    for reader, method in (
        (ParquetTable, "_read"),
        (ParquetTable, "_stream"),
        (DelimitedTable, "_tokenised"),
    ):
        monkeypatch.setattr(reader, method, lambda *_: pytest.fail("the client read rows"))
    assert sb.fit(motor_job("data", split=by_time, model={"folds": 3}), scheduler=address) == alone[0]
    cli("transform", "a.parquet", "data", "-o", "shared", "--scheduler", address)
    assert sorted(snapshot("shared").values()) == sorted(snapshot("local").values())
    bad = motor_job(write("bad.csv", policies().with_columns(age=pl.lit("old"))))
    assert "line 2 ('old')" in cli("fit", bad, "--scheduler", address, status=3).err

    done = []

    def kill_one(step, rows, total):
        done.append(rows)
        workers[0].kill()

    monkeypatch.setattr(Execution, "of_job", lambda *given: Execution(*given, progress=kill_one))
    job = motor_job("data", split={"method": "random"}, model={"folds": 3})
    assert cli("fit", job, "--scheduler", address, "--json").json["id"] == alone[1].id
    assert workers[0].wait() == -9
    assert done[0] < max(done) / 10


def test_steps_and_families_on_a_cluster(cluster):
    for part in range(3):
        write(f"data/{part}.parquet", claims(40_000, part))
    options = {"target": "claims", "exposure": "years", "split": {"method": "key", "key": "id"}}
    alone = fit("data", model={"family": "poisson", "folds": 3}, **options, **EVERY_STEP)
    assert sb.fit(alone.config, scheduler=cluster[0]) == alone
    shaped = alone.config.overridden({"model": {"family": "poisson", "shape": "smooth", "pairs": 2}})
    assert sb.fit(shaped, scheduler=cluster[0]) == sb.fit(shaped)
    sb.predict(alone, "data", "here")
    sb.predict(alone, "data", "there", scheduler=cluster[0])
    assert pl.read_parquet("there").equals(pl.read_parquet("here"))


def test_without_dask(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(sb.ConfigError, match=r'pip install "dask\[distributed\]>='):
        sb.fit(motor_job(), scheduler="tcp://127.0.0.1:1")


@pytest.mark.parametrize("function", [os._exit, time.sleep])
def test_a_lost_cluster_is_an_error_and_not_a_hang(cluster, monkeypatch, function):
    address, (*_, scheduler) = cluster
    monkeypatch.setattr("scalebook.parallel.cluster._SECONDS_WITHOUT_WORKERS", 2)
    with on_cluster(function, [99], address) as results:
        if function is time.sleep:
            scheduler.kill()
        with pytest.raises(sb.InputOutputError, match="did not finish"):
            list(results)


def test_a_tasks_own_error_comes_back(cluster):
    def fail(kind):
        raise kind("from the task")

    for kind in (TimeoutError, PermissionError):
        with on_cluster(fail, [kind], cluster[0]) as results, pytest.raises(kind, match="from the task"):
            list(results)


def test_a_run_and_a_job_on_one_file_are_done_by_the_workers(cli, cluster, monkeypatch):
    policies(200_000).write_parquet("policies.parquet", row_group_size=70_000)
    write("later/day=1/a.parquet", policies(300, 900))
    data = {"source": "policies.parquet", "production": "later"}
    cli("run", motor_job(data=data, output="here"))
    cli("predict", "here/artifact.parquet", "policies.parquet", "-o", "here.csv")
    for method in ("_read", "_stream"):
        monkeypatch.setattr(ParquetTable, method, lambda *_: pytest.fail("the client read rows"))
    cli("run", motor_job(data=data, output="there"), "--scheduler", cluster[0])
    cli("predict", "here/artifact.parquet", "policies.parquet", "-o", "there.csv", "--scheduler", cluster[0])
    for name in ("/train.parquet", "/validation.parquet", "/production.parquet", ".csv"):
        assert Path(f"there{name}").read_bytes() == Path(f"here{name}").read_bytes()


def test_the_search_for_pairs_on_a_cluster(cluster):
    for part in range(3):
        write(f"data/{part}.parquet", table("gamma", lambda x, u, g: (x > 20) * (g > 3) / 2, 3000, part))
    alone = fitted("gamma", "data", numeric="xu", categorical="g", model={"shape": "steps", "pairs": 2})
    assert "x:g" in effects(alone)
    assert sb.fit(alone.config, scheduler=cluster[0]) == alone
