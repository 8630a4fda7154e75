"""What is particular to Delta and Iceberg tables."""

import json
import struct
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime
from pathlib import Path
from uuid import UUID

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from driving import DAYS, assert_same_rows, fingerprints, prepared, put, read, rows_in, table_in

import scalebook as sb
from scalebook.errors import ConfigError, DataError, InputOutputError
from scalebook.tables.addresses import table_at
from support import fit, motor_job, policies

lakes = pytest.mark.parametrize("warehouse", ["delta", "iceberg"], indirect=True)


@lakes
def test_a_change_is_one_version_with_its_artifact(warehouse):
    table, versions = table_in(warehouse), []
    for frame in (DAYS, DAYS[:1]):
        with prepared(table, frame, ["day"], ["day=1"]) as change:
            change.commit()
        versions.append(change.version)
    stored = warehouse.table("t")
    if warehouse.kind == "delta":
        notes = {commit["version"]: commit["scalebook_artifact"] for commit in stored.history()}
    else:
        notes = {commit.snapshot_id: commit.summary["scalebook_artifact"] for commit in stored.snapshots()}
    assert notes == dict.fromkeys(versions, "abc123")
    with table.snapshot(version=versions[0]) as first, table.snapshot() as latest:
        assert [first.version, latest.version] == versions
        assert_same_rows(rows_in(first), DAYS)
    with pytest.raises(ConfigError, match=r"has no (version|snapshot) 7"), table.snapshot(version=7):
        pass


@lakes
def test_a_column_that_was_added_later_is_null_in_older_files(warehouse):
    warehouse.write("t", DAYS, ["day"])
    if warehouse.kind == "delta":
        from deltalake import Field

        warehouse.table("t").alter.add_columns(Field("note", "string"))
    else:
        warehouse.table("t").update_schema().union_by_name(pa.schema({"note": pa.string()})).commit()
    assert_same_rows(read(table_in(warehouse)), DAYS.with_columns(note=pl.lit(None, pl.String)))


@lakes
def test_other_keys_than_the_tables_are_refused(warehouse):
    warehouse.write("t", DAYS, ["day"])
    with pytest.raises(ConfigError, match="is partitioned by day, but the rows by id"):
        put(table_in(warehouse), DAYS, ["id"])


@lakes
def test_a_damaged_or_missing_file_is_named(warehouse):
    warehouse.write("t", DAYS)
    [file] = warehouse.folder.rglob("*.parquet")
    file.write_bytes(b"not Parquet at all")
    with pytest.raises(DataError, match=file.name):
        read(table_in(warehouse))
    file.unlink()
    with pytest.raises(InputOutputError, match=file.name):
        read(table_in(warehouse))


@lakes
@pytest.mark.parametrize("exists", [False, True])
def test_commits_at_the_same_instant_have_one_winner(warehouse, exists):
    if exists:
        warehouse.write("t", DAYS.clear(), ["day"])
    start = threading.Barrier(4, timeout=30)

    def wins(_):
        with prepared(table_in(warehouse), DAYS, ["day"]) as change:
            start.wait()
            try:
                return bool(change.commit())
            except InputOutputError as error:
                return False if "another writer" in str(error) else error

    with ThreadPoolExecutor(4) as threads:
        assert sorted(threads.map(wins, range(4)), key=str) == [False, False, False, True]
    assert_same_rows(warehouse.read("t"), DAYS)


def mask_first_row(delta, partition):
    """Commit a deletion vector, which deltalake reads but never writes."""
    log = delta.folder / "t" / "_delta_log"
    actions = [json.loads(line) for line in (log / f"{0:020}.json").read_text().splitlines()]
    [add] = [action["add"] for action in actions if action.get("add", {}).get("partitionValues") == partition]
    # The magic number, then one 32-bit roaring bitmap whose one container holds the position 0.
    bitmap = struct.pack("<IQI", 1681511377, 1, 0) + struct.pack("<IIHHIH", 12346, 1, 0, 0, 16, 0)
    file = delta.folder / "t" / "vector.bin"
    file.write_bytes(b"\1" + struct.pack(">I", len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap)))
    vector = {"storageType": "p", "pathOrInlineDv": file.as_uri(), "offset": 1, "sizeInBytes": len(bitmap)}
    remove = {"path": add["path"], "dataChange": True, "deletionTimestamp": 1}
    commit = [{"remove": remove}, {"add": add | {"deletionVector": vector | {"cardinality": 1}}}]
    (log / f"{1:020}.json").write_text("\n".join(map(json.dumps, commit)))


def test_deletion_vectors_are_honoured(delta):
    frame = DAYS.with_columns(day=pl.format("{} %41/é", "day"))
    delta.write("t", frame, ["day"], configuration={"delta.enableDeletionVectors": "true"})
    table = table_in(delta)
    before = fingerprints(table)
    mask_first_row(delta, {"day": "1 %41/é"})
    assert_same_rows(delta.read("t"), frame[1:])
    assert_same_rows(read(table), frame[1:])
    [changed] = [name for name, text in fingerprints(table).items() if text != before[name]]
    with pytest.raises(ConfigError, match="has deletion vectors in rows that are to be replaced"):
        put(table, frame[:1], ["day"], [changed])
    put(table, frame[:1], ["day"])
    assert_same_rows(delta.read("t"), frame)


def test_a_job_on_a_plain_path_goes_on_when_the_table_gains_a_deletion_vector(delta):
    rows, path = policies(60).with_columns(day=pl.col("id") // 30), str(delta.folder / "t")
    delta.write("t", rows, ["day"], configuration={"delta.enableDeletionVectors": "true"})
    scaler = fit(rows, numeric=["age"])
    sb.transform(scaler, path, "out")
    mask_first_row(delta, {"day": "1"})
    sb.transform(scaler, path, "out")
    assert sorted(pl.read_parquet("out")["id"]) == [*range(30), *range(31, 60)]
    sb.fit(motor_job(path), store="store")
    assert sb.Store("store").verify(recompute=True)["recomputed"][0]["result"] == "the same to the bit"
    with pytest.raises(sb.DataError, match="Name the whole table, as delta:"):
        sb.transform(scaler, f"{path}/day=1", "day.parquet")
    delta.write("t", rows, ["day"])
    sb.transform(scaler, path, "out")
    assert sorted(pl.read_parquet("out")["id"]) == list(range(60))


def test_partitions_that_deltalake_wrote_are_replaced(delta):
    frame = pl.DataFrame({"k": ["a/b", "50% é", "%41", "a+b c", "x:y#z?", None], "id": range(6)})
    delta.write("t", frame, ["k"])
    table = table_in(delta)
    assert_same_rows(read(table), frame)
    put(table, frame, ["k"], list(fingerprints(table)))
    delta.table("t").create_checkpoint()
    delta.compact("t")
    assert_same_rows(delta.read("t"), frame)
    assert_same_rows(pl.read_delta(delta.folder / "t")[frame.columns], frame)
    assert pl.scan_delta(delta.folder / "t").filter(pl.col("id") > 3).collect().height == 2
    assert delta.table("t").to_pyarrow_dataset().count_rows(pa.compute.field("id") > 3) == 2


@pytest.mark.parametrize("mode", ["name", "id"])
def test_column_mapping_is_honoured(delta, mode):
    frame = DAYS.with_columns(pair=pl.struct("id", "x"), pairs=pl.concat_list(pl.struct("x")))
    delta.write("t", frame, ["day"], configuration={"delta.columnMapping.mode": mode})
    assert read(table_in(delta)).rows() == frame.rows()
    with pytest.raises(ConfigError, match="columnMapping"):
        put(table_in(delta), frame, ["day"])


def test_a_folder_with_awkward_characters_is_one_table(delta):
    table = table_at("delta:a b%41#[1]é", delta.folder)
    put(table, DAYS)
    put(table, DAYS[:1], deleted=[""])
    assert_same_rows(read(table), DAYS[:1])
    assert list(delta.folder.iterdir()) == [table.place]


def test_a_constraint_is_not_bypassed(delta):
    delta.write("t", DAYS)
    delta.table("t").alter.add_constraint({"positive": "id > 0"})
    with pytest.raises(ConfigError, match=r"delta\.constraints\.positive"):
        put(table_in(delta), DAYS)


def test_an_append_only_table_keeps_its_rows(delta):
    delta.write("t", DAYS, configuration={"delta.appendOnly": "true"})
    with pytest.raises(ConfigError, match="append"):
        put(table_in(delta), DAYS[:1], deleted=[""])
    assert_same_rows(delta.read("t"), DAYS)


def test_a_table_is_not_created_among_other_files(delta):
    (delta.folder / "t").mkdir()
    DAYS.write_parquet(delta.folder / "t" / "mine.parquet")
    with pytest.raises(ConfigError, match=r"holds other files: mine\.parquet"):
        put(table_in(delta), DAYS)


@pytest.mark.parametrize(("service", "scheme"), [("s3", "s3"), ("azure", "az")])
def test_a_delta_table_in_a_bucket_has_conditional_commits(request, monkeypatch, service, scheme):
    request.getfixturevalue(service)
    table = table_at(f"delta:{scheme}://lake/t", Path())
    frame = DAYS.with_columns(day=pl.format("{} %41/é", "day"))
    # Without scalebook's own look at the log, only the service can stop the second commit.
    monkeypatch.setattr("scalebook.tables.delta._head", lambda table: None)
    written = {}
    for _ in range(2):
        with prepared(table, frame[:1], ["day"]) as late:
            written = put(table, frame, ["day"], list(written))
            with pytest.raises(InputOutputError, match="another writer"):
                late.commit()
        assert_same_rows(read(table), frame)
    from deltalake import DeltaTable

    scan = DeltaTable(str(table.place), storage_options={"allow_http": "true"}).scan()
    assert_same_rows(pl.DataFrame(pa.table(scan)), frame)


def test_a_transform_gives_a_key_that_is_not_a_column(iceberg):
    from pyiceberg.transforms import DayTransform

    frame = pl.DataFrame({"at": [datetime(2027, 1, 2, 3), datetime(2027, 1, 3), None], "id": [1, 2, 3]})
    iceberg.write("t", frame.clear())
    iceberg.table("t").update_spec().add_field("at", DayTransform(), "day").commit()
    iceberg.append("t", frame)
    table = table_in(iceberg)
    assert list(fingerprints(table)).count("day=__HIVE_DEFAULT_PARTITION__") == 1
    assert read(table, partitions=["day=2027-01-02"]).rows() == frame[:1].rows()
    with pytest.raises(ConfigError, match="partitioned by a function"):
        put(table, frame)


def test_the_keys_are_those_that_every_file_has(iceberg):
    iceberg.write("t", DAYS, ["day"])
    iceberg.table("t").update_spec().add_identity("id").commit()
    iceberg.append("t", DAYS[:1])
    table = table_in(iceberg)
    assert read(table, partitions=["day=1"])["id"].to_list() == [1, 2, 1]
    with pytest.raises(ConfigError, match="before its partitioning changed"):
        put(table, DAYS, ["day"])


def test_a_renamed_key_and_a_widened_column_are_read_and_written(iceberg):
    from pyiceberg.types import LongType

    iceberg.write("t", DAYS.cast({"id": pl.Int32}), ["day"])
    iceberg.table("t").update_schema().rename_column("day", "night").update_column("id", LongType()).commit()
    nights = DAYS.rename({"day": "night"})
    put(table_in(iceberg), nights[:1], ["night"], ["night=1"])
    assert_same_rows(read(table_in(iceberg)), nights.filter(pl.col("id") != 2))


def test_an_iceberg_uuid_is_read_as_text(iceberg):
    key = UUID(int=2**100 + 10)
    rows = pa.table({"key": pa.array([key.bytes, None], pa.uuid()), "on": [date(2027, 1, 2)] * 2})
    iceberg.catalog.create_table("tables.t", rows.schema).append(rows)
    assert read(table_in(iceberg))["key"].to_list() == [str(key), None]


def add_delete_file(iceberg, content, monkeypatch):
    """Commit a file that deletes the first row. PyIceberg reads these, but has no way to write one."""
    from pyiceberg import manifest

    table = iceberg.table("t")
    [task] = table.scan().plan_files()
    path = iceberg.folder / "deletes.parquet"
    pq.write_table(pa.table({"file_path": [task.file.file_path], "pos": [0]}), path)
    deletes = manifest.DataFile.from_args(
        content=manifest.DataFileContent[content],
        file_path=str(path),
        file_format=manifest.FileFormat.PARQUET,
        partition=task.file.partition,
        record_count=1,
        file_size_in_bytes=path.stat().st_size,
    )
    with monkeypatch.context() as patch, table.transaction() as transaction:
        patch.setattr(manifest.ManifestWriterV2, "content", lambda self: manifest.ManifestContent.DELETES)
        with transaction.update_snapshot().fast_append() as producer:
            producer.append_data_file(deletes)


def test_position_deletes_are_honoured(iceberg, monkeypatch):
    iceberg.write("t", DAYS)
    table = table_in(iceberg)
    before = fingerprints(table)
    add_delete_file(iceberg, "POSITION_DELETES", monkeypatch)
    assert read(table).rows() == iceberg.read("t").rows() == DAYS[1:].rows()
    assert fingerprints(table) != before
    put(table, DAYS[:2], deleted=[""])
    assert read(table).rows() == iceberg.read("t").rows() == DAYS[:2].rows()


def test_equality_deletes_are_refused(iceberg, monkeypatch):
    iceberg.write("t", DAYS)
    add_delete_file(iceberg, "EQUALITY_DELETES", monkeypatch)
    with pytest.raises(DataError, match="equality deletes"):
        read(table_in(iceberg))


def test_a_namespace_is_created_but_a_catalog_is_not(iceberg):
    put(table_at("iceberg:lake/new.t", Path()), DAYS)
    assert iceberg.catalog.load_table("new.t").scan().count() == 5
    with pytest.raises(ConfigError, match="no Iceberg catalog is named pond"):
        read(table_at("iceberg:pond/new.t", Path()))
