"""Files as Spark, Hive, Delta, pandas and spreadsheets write them."""

import json
import shutil
import subprocess
import uuid
from datetime import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from deltalake import write_deltalake

import scalebook as sb
from support import constants, fit, program, snapshot, write

TWO = pl.DataFrame({"x": [1, 3]})


def center(source, **settings):
    return constants(fit(source, **settings))["x"][0]


@pytest.fixture
def overwritten():
    write_deltalake("t", pa.table({"x": [100, 300], "d": [1, 1]}), partition_by="d")
    write_deltalake("t", pa.table({"x": [1, 3], "d": [1, 1]}), partition_by="d", mode="overwrite")


@pytest.mark.parametrize("source", ["t", "t/d=1", "t/d=*", "t/**/*.parquet"])
@pytest.mark.usefixtures("overwritten")
def test_any_path_into_a_delta_table_gives_its_live_rows(source):
    assert center(source) == 2


@pytest.mark.usefixtures("overwritten")
def test_a_delta_table_in_s3(s3):
    for name, content in snapshot("t").items():
        s3.put_object(Bucket="lake", Key=name, Body=content)
    assert [center(f"s3://lake/t{more}") for more in ("", "/d=1", "/**/*.parquet")] == [2, 2, 2]
    s3.put_object(Bucket="lake", Key="a/[1]/p.csv", Body=b"x\n1\n3\n")
    s3.put_object(Bucket="lake", Key="a/1/p.csv", Body=b"x\n10\n30\n")
    assert center("s3://lake/a/[1]/") == 2


@pytest.mark.parametrize(
    "mark", [".hoodie/hoodie.properties", "metadata/v1.metadata.json", "_spark_metadata/0"]
)
@pytest.mark.parametrize(
    "source", ["lake", "lake/t", "lake/t/data", "lake/t/data/a.parquet", "lake/*/data/*"]
)
def test_other_table_formats_are_refused(mark, source):
    write("lake/t/data/a.parquet", TWO)
    write(f"lake/t/{mark}", "{}")
    with pytest.raises(sb.DataError, match=r"in the (Hudi|Iceberg|Spark streaming) format"):
        fit(source)


def test_a_delta_column_that_was_added_later():
    write_deltalake("t", pa.table({"y": [1]}))
    write_deltalake("t", pa.table({"y": [2, 3], "x": [1, 3]}), mode="append", schema_mode="merge")
    assert fit("t", missing="mean").constants.select("center", "missing").row(0) == (2, 1)


@pytest.mark.parametrize("path", ["ab/f.parquet", "../outside/f.parquet", "file://{}/outside/f.parquet"])
def test_a_delta_file_that_is_not_in_its_partitions_folder(cli, tmp_path, path):
    write_deltalake("t", pa.table({"x": [1, 3], "d": [7, 7]}), partition_by="d")
    (stored,), log = Path("t/d=7").iterdir(), next(Path("t/_delta_log").glob("*.json"))
    shutil.move(stored, write("t/ab/f.parquet" if path.startswith("ab") else "outside/f.parquet", b""))
    log.write_text(
        log.read_text().replace(json.dumps(f"d=7/{stored.name}"), json.dumps(path.format(tmp_path)))
    )
    fit("t", ddof=0).save("a.parquet")
    cli("transform", "a.parquet", "t", "-o", "deep/out")
    assert list(snapshot("deep/out")) == ["deep/out/d=7/f.parquet"]
    assert pl.read_parquet("deep/out").rows() == [(-1, 7), (1, 7)]


def test_hives_files():
    write("t/d=1_$folder$", "")
    shutil.move(write("t/d=1/a.parquet", TWO), "t/d=1/000000_0")
    assert center("t") == 2
    write("t/d=2/part-0.json", '{"x": 9}')
    with pytest.raises(sb.ConfigError, match=r"part-0\.json"):
        fit("t")


def test_sparks_timestamps_do_not_wrap(cli):
    days = [datetime(2020, 1, 1), datetime(2020, 1, 2), datetime(9999, 12, 31)]
    table = pa.table({"x": [1, 3, 5], "day": days})
    pq.write_table(table, "d.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    artifact = fit("d.parquet", split={"method": "time", "column": "day", "validation_from": "2021-01-01"})
    assert constants(artifact)["x"][0] == 2
    sb.transform(artifact, "d.parquet", "z.parquet")
    assert pl.read_parquet("z.parquet")["day"].to_list() == days


def test_a_named_index_is_kept():
    pd.DataFrame({"x": [1, 2, 3]}, pd.RangeIndex(101, 104, name="id")).to_parquet("d.parquet")
    sb.transform(fit("d.parquet"), "d.parquet", "z.csv")
    assert pl.read_csv("z.csv").rows() == [(101, -1), (102, 0), (103, 1)]


def test_times_at_a_fixed_offset_are_split_by_their_wall_clock():
    times = pd.to_datetime(["2024-01-01 10:00+05:30", "2024-01-01 23:59+05:30", "2024-01-02 00:01+05:30"])
    table = pa.table({"x": [1, 3, 50], "at": times})
    pq.write_table(table, "d.parquet")
    for data in ("d.parquet", table, table.to_pandas()):
        assert center(data, split={"method": "time", "column": "at", "validation_from": "2024-01-02"}) == 2


def test_an_interval_column_is_refused_by_name_only_where_it_is_written(cli):
    table = pa.table({"x": [1, 3], "gap": pa.array([(1, 2, 3)] * 2, pa.month_day_nano_interval())})
    with pa.ipc.new_file("d.arrow", table.schema) as file:
        file.write(table)
    fit("d.arrow").save("a.parquet")
    assert "type of gap" in cli("transform", "a.parquet", "d.arrow", "-o", "z.parquet", status=3).err


def test_a_uuid_is_a_key():
    ids = [uuid.UUID(int=7919**number % 2**128) for number in range(60)]
    pq.write_table(
        pa.table({"id": pa.array([key.bytes for key in ids], pa.uuid()), "x": range(60)}), "d.parquet"
    )
    by_id = {"method": "key", "key": "id"}
    assert center("d.parquet", split=by_id) == center(
        {"id": list(map(str, ids)), "x": range(60)}, split=by_id
    )


def test_damaged_arrow_files_are_read_or_refused():
    content = (
        pl.DataFrame({"x": range(20), "c": ["some longer text here"] * 19 + ["b"]}).write_ipc(None).getvalue()
    )
    random, refused = np.random.default_rng(0), 0
    for at in random.integers(0, len(content), 60):
        try:
            fit(
                write("d.arrow", content[:at] + b"\x7f" + content[at + 1 :]), numeric=["x"], categorical=["c"]
            )
        except sb.DataError:
            refused += 1
    assert refused > 5


@pytest.mark.parametrize("use", ["numeric", "categorical"])
@pytest.mark.parametrize(
    ("formula", "result", "shown"), [("=B2*5", 0, r"=B2\*5"), ("=#REF!", "#REF!", "#REF!")]
)
def test_a_formula_without_a_result_is_refused(use, formula, result, shown):
    with xlsxwriter.Workbook("d.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_column("A1", ["x", 1, 2])
        sheet.write_formula("A4", formula, None, result)
    with pytest.raises(sb.DataError, match=rf"column x .* row 4 \('{shown}'\)"):
        fit("d.xlsx", **{use: ["x"]})


@pytest.mark.parametrize("kind", ["xls", "ods"])
def test_other_workbook_formats(kind, tmp_path):
    write("d.csv", "Costs,\nc,x\na,1.5\nb,=B3*3\n")
    profile = f"-env:UserInstallation=file://{tmp_path}/profile"
    subprocess.run(
        [program("soffice"), profile, "--convert-to", kind, "d.csv"], check=True, capture_output=True
    )
    assert center(f"d.{kind}") == 3
    with pytest.raises(sb.DataError, match="does not tell 32% from"):
        fit(f"d.{kind}", units={"x": "%"})


def test_only_what_databricks_has_committed_is_read():
    for write_id, rows, removed in ((1, TWO * 100, []), (2, TWO, ["part-0-tid-1-a.parquet"])):
        name = f"part-0-tid-{write_id}-a.parquet"
        write(f"t/{name}", rows)
        write(f"t/_started_{write_id}", "")
        write(f"t/_committed_{write_id}", json.dumps({"added": [name], "removed": removed}))
    assert center("t") == 2
    write("t/part-0-tid-3-a.parquet", TWO * 7)
    write("t/_started_3", "")
    with pytest.raises(sb.ConfigError, match="_started_3 shows that a write there has not finished"):
        fit("t")


@pytest.mark.parametrize("source", ["t", "t/d=1", "t/*/*/*"])
def test_hives_transactional_tables_are_refused(source):
    write("t/d=1/base_0000005/a.parquet", TWO)
    write("t/d=1/delta_0000006_0000006_0000/a.parquet", TWO * 2)
    with pytest.raises(sb.DataError, match="Hive ACID"):
        fit(source)


@pytest.mark.parametrize("source", ["t", "t/region=city"])
def test_a_file_may_not_contradict_its_folder(source):
    write("t/region=city/a.parquet", TWO.with_columns(region=pl.lit("south")))
    with pytest.raises(sb.DataError, match="says region is 'city', but its own column region has 'south'"):
        fit(source)


@pytest.mark.parametrize("name", ["a.parquet", "a.csv"])
@pytest.mark.parametrize(
    ("key", "value"),
    [("01", 1), ("2027-01-02", datetime(2027, 1, 2)), ("true", True), ("a%20b", "a b"), ("2.50", 2.5)],
)
def test_a_file_may_repeat_its_folders_key_in_its_own_type(key, value, name):
    write(f"t/k={key}/{name}", TWO.with_columns(k=pl.lit(value)))
    assert center("t") == 2
