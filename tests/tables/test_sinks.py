"""Jobs that write to a table. The six rules are in test_nights.py."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import scalebook as sb
from scalebook.sinks.table_change import TableChange, TableChanger
from support import fit, ledger, policies, require_everything, snapshot, write
from warehouses import warehouse_of


@pytest.fixture(scope="module")
def model():
    return fit(
        policies(), numeric=["age", "mileage"], categorical=["region"], target="cost", model={"penalty": 0}
    )


def deliver(*numbers):
    for day in numbers:
        write(f"in/day={day}/a.parquet", policies(100, day))


def night(model, warehouse, source="in", **options):
    return sb.predict(model, source, warehouse.address("priced"), store="store", **options)


def issued(warehouse, name="priced"):
    rows = warehouse.read(name)
    return None if rows is None else rows.sort("id")


def test_values_survive_from_table_to_table(warehouse, model):
    rows = policies(60).with_columns(
        day=pl.when(pl.col("id") < 50).then(date(2027, 1, 2)),
        amount=pl.when(pl.col("id") > 0).then(
            pl.lit(Decimal("12345678901234567890.0123456789"), pl.Decimal(38, 10))
        ),
        seen=pl.when(pl.col("id") > 1).then(datetime(2027, 3, 28, 0, 59, 59, 999999, UTC)),
        **{'it\'s "odd"': pl.when(pl.col("id") > 2).then(pl.lit("'; DROP TABLE x; --"))},
    )
    warehouse.write("policies", rows, ["day"])
    result = night(model, warehouse, warehouse.address("policies"), partition_by="day")
    expected = model.predict(rows).with_columns(scalebook_artifact=pl.lit(model.id))
    assert_frame_equal(issued(warehouse), expected, check_exact=True)
    assert [output["partition"] for output in result["outputs"]] == [
        "day=2027-01-02",
        "day=__HIVE_DEFAULT_PARTITION__",
    ]
    assert all(
        ("version" in output) == (warehouse.kind in ("delta", "iceberg")) for output in result["outputs"]
    )
    assert night(model, warehouse, warehouse.address("policies"), partition_by="day")["outputs"] == []


def test_trace_and_verify_go_by_the_rows(warehouse, model, cli):
    deliver(1, 2)
    night(model, warehouse)
    write("in/day=2/late.csv", policies(30, 90))
    night(model, warehouse)
    warehouse.compact("priced")
    table = warehouse.address("priced")
    traced = cli("trace", table, "--partition", "day=2", "--store", "store", "--json").json
    assert (traced["artifact"], traced["job"]["number"], traced["job"]["outputs"][0]["rows"]) == (
        model.id,
        2,
        130,
    )
    assert model.id[:12] in cli("trace", table, "--partition", "day=1", "--store", "store").out
    assert "--partition: day=2, day=1" in cli("trace", table, "--store", "store", status=2).err
    assert cli("verify", "--outputs", "--under", table, "--store", "store", "--json").json["outputs"] == 2

    before = issued(warehouse)
    warehouse.update("priced", "prediction", 0.5, "id = 207")
    assert "#day=2 was altered (entry 2)" in cli("verify", "--outputs", "--store", "store", status=4).err
    cli("trace", table, "--partition", "day=2", "--store", "store", status=4)
    Path("in/day=2/late.csv").unlink()
    assert "written again" in "".join(night(model, warehouse)["warnings"])
    assert_frame_equal(issued(warehouse), before, check_exact=True)
    cli("verify", "--outputs", "--store", "store")


@pytest.mark.parametrize(("expired", "edited"), [("a", 4500), ("late", 107)])
def test_an_edited_row_is_restored_beside_the_rows_of_an_expired_file(duck, model, expired, edited):
    deliver(1)
    night(model, duck)
    write("in/day=1/late.parquet", policies(5, 900))
    night(model, duck)
    before = issued(duck)
    Path(f"in/day=1/{expired}.parquet").unlink()
    duck.update("priced", "prediction", 0.5, f"id = {edited}")
    night(model, duck)
    assert_frame_equal(issued(duck), before, check_exact=True)


def test_overlapping_jobs_take_turns(model):
    with warehouse_of("delta", "lake") as warehouse, ThreadPoolExecutor(4) as threads:
        deliver(1, 2, 3)
        results = threads.map(
            lambda source: night(model, warehouse, source), ["in/day=1", "in", "in/day=3", "in"]
        )
        assert sum(result["partitions"]["written"] for result in results) == 3
        assert issued(warehouse)["id"].to_list() == list(range(100, 400))


def test_damage_to_expired_rows_is_never_passed_as_sound(duck, model, cli):
    deliver(1)
    night(model, duck)
    Path("in/day=1/a.parquet").unlink()
    duck.update("priced", "prediction", 0.5, "id = 107")
    write("in/day=1/late.parquet", policies(5, 900))
    for _ in range(2):
        assert "changed by another program, in day=1" in "".join(night(model, duck)["warnings"])
        assert issued(duck).height == 105
        cli("verify", "--outputs", "--store", "store", status=4)
    night(model, duck, prune=True)
    assert issued(duck).height == 5
    cli("verify", "--outputs", "--store", "store")


def test_a_table_that_cannot_take_the_rows_is_left_as_it_was(warehouse, model):
    deliver(1)
    shape = model.predict(policies(1)).with_columns(day=1, scalebook_artifact=pl.lit(""))
    for existing, kind, problem in (
        (shape, sb.ConfigError, "holds rows.* that no job of this store is known to have written"),
        (
            shape.clear().cast({"prediction": pl.Int64}),
            sb.DataError,
            "prediction .* cannot hold the float64 value",
        ),
        (shape.clear().cast({"prediction": pl.Float32}), sb.DataError, "prediction .* cannot hold"),
        (shape.clear().drop("scalebook_artifact"), sb.DataError, "it lacks scalebook_artifact"),
    ):
        warehouse.write("priced", existing)
        with pytest.raises(kind, match=problem):
            night(model, warehouse)
        assert issued(warehouse).height == existing.height
    warehouse.write("priced", shape.clear())
    write("in/day=1/a.parquet", policies(100, 1))
    night(model, warehouse)
    assert issued(warehouse)["day"].to_list() == [1] * 100


@pytest.mark.parametrize(
    "warehouse", ["delta", "iceberg", "postgres"], indirect=True
)  # DuckDB locks its file.
def test_a_racing_writer_stops_the_job_and_a_retry_doubles_nothing(warehouse, model, monkeypatch):
    deliver(1)
    night(model, warehouse)
    write("in/day=1/a.parquet", policies(100, 1).with_columns(pl.col("cost") + 1))
    carry_out = TableChanger.carry_out

    def after_another_writer(*arguments):
        changed = carry_out(*arguments)
        warehouse.update("priced", "mileage", 7.5, "id = 100")
        return changed

    before = issued(warehouse)
    with monkeypatch.context() as patch:
        patch.setattr(TableChanger, "carry_out", after_another_writer)
        with pytest.raises(sb.InputOutputError):
            night(model, warehouse)
    assert issued(warehouse)["cost"].equals(before["cost"])
    night(model, warehouse)
    assert issued(warehouse)["cost"].equals(before["cost"] + 1)
    assert sb.Store("store").verify(outputs=True)["outputs"] == 1


@pytest.mark.parametrize("has_arrived", [False, True])
def test_a_commit_whose_reply_is_lost(duck, model, monkeypatch, has_arrived):
    deliver(1)
    night(model, duck)
    deliver(2)
    commit = TableChange.commit

    def without_a_reply(*arguments):
        if has_arrived:
            commit(*arguments)
        raise sb.InputOutputError("the connection was lost")

    with monkeypatch.context() as patch:
        patch.setattr(TableChange, "commit", without_a_reply)
        with pytest.raises(sb.InputOutputError):
            night(model, duck)
    assert night(model, duck)["partitions"]["written"] == (not has_arrived)
    assert issued(duck)["id"].to_list() == list(range(100, 300))
    store = sb.Store("store")
    assert store.verify(outputs=True)["outputs"] == 2
    assert store.trace(duck.address("priced"), partition="day=2")["job"]["outcome"] == "done"


def test_a_lost_connection_is_status_6(model, cli, monkeypatch):
    model.save("model.parquet")
    deliver(1)
    with warehouse_of("postgres", "warehouse") as warehouse:
        carry_out = TableChanger.carry_out

        def cut_off(*arguments):
            others = "pid <> pg_backend_pid() AND backend_type = 'client backend' AND state <> 'idle'"
            warehouse.sql(f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE {others}")
            return carry_out(*arguments)

        night(model, warehouse)
        write("in/day=1/late.parquet", policies(10, 50))
        night(model, warehouse)
        write("in/day=1/a.parquet", policies(100, 1).with_columns(pl.col("cost") + 1))
        before = issued(warehouse)
        monkeypatch.setattr(TableChanger, "carry_out", cut_off)
        cli("predict", "model.parquet", "in", "-o", warehouse.address("priced"), "--store", "store", status=6)
        assert_frame_equal(issued(warehouse), before)


def test_sigkill_leaves_the_table_wholly_old_or_wholly_new(warehouse, model):
    """Each job is killed a little later after it has announced its commit."""
    require_everything()
    model.save("model.parquet")
    command = [sys.executable, "-m", "scalebook", "predict", "model.parquet", "in", "--store", "store", "-o"]
    for attempt, delay in enumerate([0, 0.002, 0.005, 0.01, 0.02, 0.04, 0.08]):
        before = issued(warehouse)
        for day in (1, 2, 3 + attempt):
            write(f"in/day={day}/a.parquet", policies(2000, day).with_columns(pl.col("cost") + attempt))
        with subprocess.Popen([*command, warehouse.address("priced")], stdout=subprocess.DEVNULL) as job:
            while job.poll() is None and not list(Path("store").glob("tables/*/next.json")):
                time.sleep(0.0005)
            time.sleep(delay)
            if job.poll() is None:
                os.kill(job.pid, signal.SIGKILL)
        after_the_kill = issued(warehouse)
        night(model, warehouse)
        after = issued(warehouse)
        assert after["id"].to_list() == list(range(2000, 2000 * (4 + attempt)))
        is_old = after_the_kill is before or (before is not None and after_the_kill.equals(before))
        assert is_old or after_the_kill.equals(after)
        assert sb.Store("store").verify(outputs=True)["outputs"] == 3 + attempt


def test_a_table_needs_a_store_and_a_place_of_its_own(duck, model):
    deliver(1)
    duck.write("policies", policies())
    with pytest.raises(sb.ConfigError, match="needs a store"):
        sb.predict(model, "in", duck.address("priced"))
    for source, output in ((duck.address("policies"), duck.address("POLICIES")), ("in", "delta:in/priced")):
        with pytest.raises(sb.ConfigError, match="and the input overlap"):
            sb.predict(model, source, output, store="store")


def test_a_dry_run_changes_nothing(duck, model):
    deliver(1)
    night(model, duck)
    deliver(2)
    before = snapshot()
    plan = night(model, duck, dry_run=True)["plan"]
    assert [(step["partition"], step["action"]) for step in plan] == [("day=1", "keep"), ("day=2", "write")]
    assert snapshot() == before


def test_dropping_the_table_starts_afresh(duck, model):
    deliver(1, 2)
    night(model, duck)
    duck.drop("priced")
    Path("in/day=1/a.parquet").unlink()
    assert night(model, duck)["partitions"]["written"] == 1
    assert {removal["reason"] for removal in ledger()[-1]["removed"]} == {"the table was dropped"}
    assert sb.Store("store").verify(outputs=True)["outputs"] == 1


def test_rejects_go_with_their_rows(duck, model):
    def with_gaps(day, *ids):
        write(
            f"in/day={day}/a.parquet",
            policies(200, day).with_columns(age=pl.when(~pl.col("id").is_in(ids)).then("age")),
        )

    with_gaps(1, 200)
    with_gaps(2, 400, 401)
    night(model, duck, rejects="bad.csv")
    assert (issued(duck).height, pl.read_csv("bad.csv")["id"].to_list()) == (397, [200, 400, 401])
    with_gaps(2, 401)
    night(model, duck, rejects="bad.csv")
    assert (issued(duck).height, pl.read_csv("bad.csv")["id"].to_list()) == (398, [200, 401])


def test_a_scaled_table_keeps_its_keys_and_is_inverted_only_by_its_artifact(duck, model):
    rows = policies(300, 1)
    sb.transform(model, rows, duck.address("scaled"), partition_by="region", store="store")
    scaled = issued(duck, "scaled")
    assert scaled.columns == [*model.transform(rows).columns, "region", "scalebook_artifact"]
    assert_frame_equal(scaled.drop("region", "scalebook_artifact"), model.transform(rows), check_exact=True)
    other = fit(policies(300, 2), numeric=["age", "mileage"], categorical=["region"])
    with pytest.raises(sb.DataError, match=f"was scaled by artifact {model.id[:12]}"):
        sb.transform(other, duck.address("scaled"), "raw.parquet", inverse=True)


def test_where_chooses_the_rows_that_are_inverted(duck):
    scalers = [fit(policies(300, seed), numeric=["age"]) for seed in (1, 2)]
    for day, scaler in enumerate(scalers, 1):
        deliver(day)
        sb.transform(scaler, "in", duck.address("scaled"), store="store", keep_issued=True)
    with pytest.raises(sb.DataError, match="was scaled by artifact"):
        sb.transform(scalers[1], duck.address("scaled"), "raw.parquet", inverse=True)
    sb.transform(scalers[1], duck.address("scaled"), "raw.parquet", inverse=True, where="day = '2'")
    assert pl.read_parquet("raw.parquet")["age"].to_list() == pytest.approx(policies(100, 2)["age"].to_list())


def test_files_and_days_can_come_one_job_at_a_time(duck, model):
    deliver(1, 2)
    night(model, duck, "in/day=1")
    night(model, duck, "in/day=2/a.parquet")
    assert night(model, duck)["partitions"]["skipped"] == 2
    Path("in/day=1/a.parquet").unlink()
    assert night(model, duck, "in/day=2", prune=True)["partitions"]["removed"] == 0
    assert issued(duck).group_by("day").len().sort("day").rows() == [("1", 100), ("2", 100)]


def test_a_delta_table_in_a_bucket(s3, model):
    deliver(1, 2)
    for written in (2, 0):
        result = sb.predict(model, "in", "delta:s3://lake/priced", store="s3://lake/store")
        assert result["partitions"]["written"] == written
    assert sb.evaluate(model, "delta:s3://lake/priced")["rows"] == 200
    assert sb.Store("s3://lake/store").verify(outputs=True)["outputs"] == 2


def test_a_column_can_be_added_to_the_table(duck, model):
    deliver(1)
    write("in/day=1/b.parquet", policies(100, 7))
    night(model, duck)
    Path("in/day=1/a.parquet").unlink()
    night(model, duck)
    duck.sql("ALTER TABLE priced ADD COLUMN note VARCHAR")
    write("in/day=1/b.parquet", policies(100, 7).with_columns(note=pl.lit("new")))
    assert night(model, duck)["warnings"] == []
    assert issued(duck)["note"].to_list() == [None] * 100 + ["new"] * 100
    assert sb.Store("store").verify(outputs=True)["outputs"] == 1


@pytest.mark.parametrize("edits_both", [False, True])
def test_an_edited_row_whose_input_has_expired_is_never_dropped(duck, model, edits_both):
    deliver(1)
    write("in/day=1/b.parquet", policies(100, 7))
    night(model, duck)
    Path("in/day=1/a.parquet").unlink()
    night(model, duck)
    duck.update("priced", "prediction", 0.5, "id IN (100, 700)" if edits_both else "id = 100")
    write("in/day=1/b.parquet", policies(100, 7).with_columns(pl.col("cost") + 1))
    with pytest.raises(sb.IntegrityError, match="cannot be told apart") if edits_both else nullcontext():
        night(model, duck)
    assert (issued(duck).height, issued(duck)["prediction"][0]) == (200, 0.5)


def test_a_job_that_forgets_its_keys_is_refused(model):
    with warehouse_of("delta", "lake") as lake:
        first, second = (policies(100, day).with_columns(day=day) for day in (1, 2))
        lake.write(
            "priced", model.predict(first).with_columns(scalebook_artifact=pl.lit("")).clear(), ["day"]
        )
        with pytest.raises(sb.ConfigError, match="Pass partition_by='day'"):
            night(model, lake, first)
        night(model, lake, first, partition_by="day")
        with pytest.raises(sb.ConfigError, match="by partitions of day, and this job's are of no key"):
            night(model, lake, second)
        night(model, lake, second, partition_by="day")
        assert issued(lake).height == 200


def test_a_job_says_when_a_partition_keeps_its_artifact_or_loses_rows(duck, model):
    night(model, duck, policies(100))
    newer = fit(policies(300, 2), numeric=["age"], target="cost", model={"penalty": 0})
    warnings = "".join(night(newer, duck, policies(100)[5:])["warnings"])
    assert f"written by artifact {model.id[:12]}" in warnings
    assert "a redelivery leaves 5 rows fewer" in warnings
