"""A table gives every verb what a file with the same rows gives it."""

from datetime import date, timedelta
from pathlib import Path

import polars as pl
import pyarrow as pa
import pytest
from polars.testing import assert_frame_equal

import scalebook as sb
from scalebook.sources.table_source import PartitionPart
from support import constants, fit, ledger, motor_job, original, policies, write
from warehouses import warehouse_of


def days(*numbers, rows=100):
    first = date(2027, 1, 1)
    return pl.concat(policies(rows, day).with_columns(day=first + timedelta(day - 1)) for day in numbers)


@pytest.fixture(scope="module")
def model():
    return fit(
        policies(), numeric=["age", "mileage"], categorical=["region"], target="cost", model={"penalty": 0}
    )


def by_id(rows):
    return rows.sort("id")


def test_a_run_has_the_constants_and_the_split_of_a_file(warehouse, cli):
    rows = days(1, 2, 3)
    warehouse.write("policies", rows.sample(fraction=1, shuffle=True, seed=0), ["day"])
    cli("run", motor_job(write("rows.parquet", rows), output="of_file"))
    cli("run", motor_job(warehouse.address("policies"), output="of_table"), "--partition-by", "day")
    of_file, of_table = (sb.load(f"{folder}/artifact.parquet") for folder in ("of_file", "of_table"))
    for name, pair in constants(of_file).items():
        assert constants(of_table)[name] == pytest.approx(pair, rel=1e-13)
    assert original(of_table) == pytest.approx(original(of_file), rel=1e-9)
    for side in ("train", "validation"):
        assert_frame_equal(
            *(by_id(pl.read_parquet(f"{folder}/{side}.parquet")) for folder in ("of_file", "of_table"))
        )
    assert [source.location.rpartition("#")[2] for source in of_table.manifest.sources] == [
        f"day=2027-01-0{day}" for day in (1, 2, 3)
    ]

    warehouse.append("policies", days(4))
    assert "the same to the bit" in cli("verify", of_table.id, "--store", "store", "--recompute").out
    warehouse.update("policies", "cost", 1.5, "id = 100")
    if warehouse.kind in ("delta", "iceberg"):  # The version that was fitted on is still there.
        cli("verify", of_table.id, "--store", "store", "--recompute")
    if warehouse.kind != "iceberg":
        warehouse.compact("policies")
        # Compacting a Delta table vacuums that version.
        status, verdict = (2, "is retired") if warehouse.kind == "delta" else (4, "has changed since the fit")
        refusal = cli("verify", of_table.id, "--store", "store", "--recompute", status=status).err
        assert "day=2027-01-01" in refusal
        assert verdict in refusal


@pytest.mark.parametrize("kind", ["postgres", "duckdb"])
@pytest.mark.parametrize("key_repeats", [False, True])
def test_the_id_does_not_depend_on_a_databases_order(kind, key_repeats, small_tasks):
    rows = policies(900).with_columns(pl.col("id") // (3 if key_repeats else 1))
    ids = set()
    with warehouse_of(kind, "warehouse") as warehouse:
        for stored in (rows, rows.reverse(), pl.concat([rows[:800], rows[800:].reverse()])):
            warehouse.write("policies", stored)
            ids.add(sb.fit(motor_job(warehouse.address("policies"), model={"folds": 3})).id)
    assert len(ids) == 1


def test_every_verb_reads_a_table(warehouse, model, cli):
    rows, table = days(5), warehouse.address("policies")
    warehouse.write("policies", rows)
    file = write("rows.parquet", rows)
    assert sb.evaluate(model, table)["rmse"] == pytest.approx(sb.evaluate(model, file)["rmse"], rel=1e-12)
    assert sb.drift(model, table)["columns"] == sb.drift(model, file)["columns"]
    moved = sb.Store("store").diff(model, model, data=table)["predictions"]
    assert (moved["rows"], moved["change"]) == (100, 0)
    for verb in (sb.transform, sb.predict):
        verb(model, table, "of_table.parquet")
        verb(model, file, "of_file.parquet")
        assert_frame_equal(by_id(pl.read_parquet("of_table.parquet")), pl.read_parquet("of_file.parquet"))
    cli("init", table, "--target", "cost", "-o", "policies.toml")
    assert cli("run", "policies.toml", "--json").json["name"] == "policies"
    assert 'name = "policies"' in cli("init", table).out


def test_a_nightly_job_reads_only_what_changed(warehouse, model, monkeypatch):
    fetched, fetch = set(), PartitionPart.expect
    monkeypatch.setattr(PartitionPart, "expect", lambda part: (fetched.add(part.partition), fetch(part)))

    def night():
        fetched.clear()
        counts = sb.predict(model, warehouse.address("policies"), "out", partition_by="day", store="store")
        return {name: count for name, count in counts["partitions"].items() if count}

    warehouse.write("policies", days(1, 2, 3), ["day"])
    assert (night(), len(fetched)) == ({"written": 3}, 3)
    assert (night(), fetched) == ({"skipped": 3}, set())
    warehouse.append("policies", days(4))
    assert (night(), fetched) == ({"written": 1, "skipped": 3}, {"day=2027-01-04"})
    warehouse.compact("policies")
    assert night() == {"skipped": 4}
    warehouse.update("policies", "cost", 1.5, "id = 200")
    warehouse.delete("policies", "id < 200")
    assert night() == {"written": 1, "skipped": 2, "expired": 1}
    issued = by_id(pl.read_parquet("out", hive_partitioning=True))
    assert (issued["id"].to_list(), issued["cost"][100]) == (list(range(100, 500)), 1.5)
    assert issued["day"].equals(days(1, 2, 3, 4)["day"])
    recorded = ledger()[-1]["inputs"][0]
    assert recorded["path"].endswith("#day=2027-01-02")
    assert ("version" in recorded) == (warehouse.kind in ("delta", "iceberg"))

    warehouse.delete("policies", "id >= 450")
    with pytest.raises(sb.DataError, match="would lose 50 of its 100 issued rows"):
        night()


def test_a_bad_cell_holds_its_partition_and_is_named(warehouse, model):
    rows = days(1, 2)
    warehouse.write("policies", rows.with_columns(age=pl.when(pl.col("id") != 203).then("age")), ["day"])
    with pytest.raises(sb.DataError, match=r"#day=2027-01-02, column age .*row 4") as refusal:
        sb.predict(model, warehouse.address("policies"), "out", partition_by="day")
    assert refusal.value.details["partitions"]["written"] == 1


def test_a_missing_or_empty_table_is_named(warehouse, model):
    warehouse.write("empty", policies().clear())
    for name, problem in (("absent", "there is no table at"), ("empty", "has no rows")):
        with pytest.raises(sb.InputOutputError, match=problem):
            sb.predict(model, warehouse.address(name), "out.parquet")
    assert not Path("out.parquet").exists()


def test_a_password_is_refused_and_recorded_nowhere(model, cli):
    address = "postgresql://ann:hunter2@127.0.0.1:9/db?table=t"
    model.save("model.parquet")
    cli("run", motor_job())
    for command in (
        ["fit", motor_job(address)],
        ["predict", "model.parquet", address, "-o", "out.parquet"],
        ["predict", "model.parquet", "policies.parquet", "-o", address],
        ["predict", "model.parquet", "policies.parquet", "-o", "a.csv", "--rejects", address],
        ["trace", address],
    ):
        ran = cli(*command, "--store", "store", "--json", status=2)
        assert "hunter2" not in ran.out + ran.err + str(ledger())


def test_constants_and_coefficients_come_from_tables(cli):
    with warehouse_of("duckdb", "warehouse") as warehouse:
        warehouse.write("scales", pl.DataFrame({"feature": ["age"], "center": [40.0], "scale": [8.0]}))
        warehouse.write("terms", pl.DataFrame({"term": ["(Intercept)", "age"], "estimate": [100.0, 4.0]}))
        cli("import", warehouse.address("scales"), "--store", "store")
        cli("attach", "scales@latest", warehouse.address("terms"), "--store", "store")
    assert sb.load("scales@latest", store="store").predict_record({"age": 56}) == 108


def stream_of(rows):
    table = rows.to_arrow()
    return pa.RecordBatchReader.from_batches(table.schema, table.to_batches(7))


@pytest.mark.parametrize(
    "make", [pl.DataFrame.clone, pl.DataFrame.lazy, pl.DataFrame.to_arrow, pl.DataFrame.to_pandas, stream_of]
)
def test_a_frame_or_a_stream_is_a_jobs_input(model, make):
    rows = policies(300, 1)
    sb.predict(model, make(rows), "priced.parquet", store="store")
    sb.predict(model, write("rows.parquet", rows), "of_file.parquet")
    assert_frame_equal(pl.read_parquet("priced.parquet"), pl.read_parquet("of_file.parquet"))
    assert sb.Store("store").trace("priced.parquet")["job"]["inputs"][0]["path"] == "the frame"
    assert sb.evaluate(model, make(rows))["rows"] == 300
    assert sb.fit(motor_job(), make(rows)).id == sb.fit(motor_job(), rows).id


def test_what_is_not_a_frame_is_refused(model):
    with pytest.raises(sb.ConfigError, match="a frame or an Arrow stream, not dict"):
        sb.predict(model, {"age": [1]}, "out.parquet")
    with pytest.raises(sb.DataError, match="the frame could not be read"):
        sb.predict(model, policies().lazy().cast({"region": int}), "out.parquet")


@pytest.mark.parametrize("name", ["all.parquet", "all.csv", None])
def test_partition_by_divides_any_input(model, name):
    def night(rows):
        rows = rows.sort("age")
        result = sb.predict(
            model, write(name, rows) if name else rows, "out", partition_by="day", store="store"
        )
        return {name: count for name, count in result["partitions"].items() if count}

    assert night(days(1, 2)) == {"written": 2}
    assert night(days(2, 3)) == {"written": 1, "skipped": 1} | ({"expired": 1} if name else {})
    assert (
        night(days(1).with_columns(pl.col("cost") + (name is None)))["written" if name is None else "skipped"]
        == 1
    )
    for day in (1, 2, 3):
        (file,) = Path(f"out/day=2027-01-0{day}").iterdir()
        issued = by_id((pl.read_csv if file.suffix == ".csv" else pl.read_parquet)(file))
        assert issued["prediction"].to_list() == model.predict(days(day))["prediction"].to_list()
        assert "day" not in issued


def test_a_divided_file_is_spelled_as_a_whole_and_keeps_its_lines():
    """Day 2 alone could not tell that its points divide thousands."""
    scaler = fit({"x": [900.0, 1500.0, 2600.0]})
    write("all.csv", "day;x\n1;1.234,5\n2;1.500\n1;2.000,25\n2;2.500\n")
    sb.transform(scaler, "all.csv", "out", partition_by="day")
    (file,) = Path("out/day=2").iterdir()
    assert scaler.inverse_transform(pl.read_csv(file))["x"].to_list() == pytest.approx([1500, 2500])
    write("all.csv", "day;x\n1;1.234,5\n3;1.500\n1;2.000,25\n3;oops\n")
    with pytest.raises(sb.DataError, match=r"all.csv, column x .*line 5"):
        sb.transform(scaler, "all.csv", "out", partition_by="day")
    with pytest.raises(sb.ConfigError, match=r"`partition_by` names week, which all\.csv lacks"):
        sb.transform(scaler, "all.csv", "out", partition_by="week")


def test_a_cluster_gives_the_same_bits_from_a_table(cluster, model, small_tasks):
    with warehouse_of("delta", "lake") as warehouse:
        warehouse.write("policies", days(1, 2, rows=600), ["day"])
        config = motor_job(warehouse.address("policies"), model={"family": "gamma", "folds": 3})
        assert sb.fit(config, scheduler=cluster[0]).id == sb.fit(config).id
        for name, options in (("here", {}), ("there", {"scheduler": cluster[0]})):
            sb.predict(
                model, warehouse.address("policies"), warehouse.address(name), store="store", **options
            )
        assert_frame_equal(by_id(warehouse.read("here")), by_id(warehouse.read("there")), check_exact=True)


def test_a_key_that_is_spelled_na_is_not_null(model):
    rows = policies(90).with_columns(market=pl.Series(["EU", "NA", None] * 30))
    with warehouse_of("delta", "lake") as warehouse:
        warehouse.write("policies", rows, ["market"])
        for where, kept in (("market IS NOT NULL", 60), ("market IS NULL", 30)):
            assert sb.evaluate(model, warehouse.address("policies"), where=where)["rows"] == kept


def test_another_user_reads_the_same_table(model):
    with warehouse_of("postgres", "warehouse") as warehouse:
        warehouse.write("policies", days(1))
        sb.predict(model, warehouse.address("policies"), "out", partition_by="day")
        warehouse.update("policies", "cost", 1.5, "id = 100")
        address = warehouse.address("policies").replace("test@", "") + "&user=test&sslmode=disable"
        sb.predict(model, address, "out", partition_by="day")
    assert pl.read_parquet("out").height == 100
