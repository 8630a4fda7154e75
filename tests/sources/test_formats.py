"""Workbooks, Arrow, Delta tables, and sources of several files."""

import sys
import zipfile
from datetime import date, datetime
from pathlib import Path

import deltalake
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import scalebook as sb
from support import constants, fit, motor_job, policies, write

COLUMNS = {"numeric": ["age", "mileage"], "categorical": ["region"]}


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save("d.xlsx")
    return "d.xlsx"


def test_a_workbook_keeps_digits_types_and_text(cli):
    rows = [
        ["Costs"],
        [],
        ["ID", "X", "day"],
        ["007", 1.234567890123e-7, datetime(2024, 1, 31)],
        [],
        [8, " 2.5", datetime(2024, 2, 1)],
        [9, 1.234, None],
    ]
    artifact = fit(workbook(notes=[["Read me"]], data=rows))
    assert artifact.constants.equals(fit({"x": [1.234567890123e-7, 2.5, 1.234]}).constants)
    artifact.save("a.parquet")
    cli("transform", "a.parquet", "d.xlsx", "-o", "z.parquet")
    assert pl.read_parquet("z.parquet")["ID", "day"].rows() == [
        ("007", date(2024, 1, 31)),
        ("8", date(2024, 2, 1)),
        ("9", None),
    ]


@pytest.mark.parametrize(
    ("last", "message"),
    [
        (
            ["k", "late text"],
            r"d.xlsx, sheet data, column x has text that is not a number: row 42 \('late text'\)",
        ),
        (["k", "#DIV/0!"], r"row 42 \('#DIV/0!'\)"),
        (["k", "=B2*2"], r"row 42 \('=B2\*2'\)"),
        (["k", "1.234"], "could be a decimal or a thousands mark"),
        (["Total", 780], "row 42 looks like a totals row"),
        (["k", 1, 5], "row 42 has a value under no header"),
    ],
)
def test_bad_cells_in_a_workbook(last, message):
    with pytest.raises(sb.DataError, match=message):
        fit(workbook(data=[["k", "x"], *(["k", row] for row in range(40)), last]), missing="mean")


def test_a_sheet_is_never_guessed():
    path = workbook(a=[["x"], [1], [3]], b=[["x"], [10], [30]])
    with pytest.raises(sb.DataError, match="several sheets that could be the data: 'a', 'b'"):
        fit(path)
    assert constants(fit(path, reading={"sheet": "b"}))["x"][0] == 20
    with pytest.raises(sb.ConfigError, match="has no sheet 'c'"):
        fit(path, reading={"sheet": "c"})


def test_a_workbook_past_the_limit():
    with zipfile.ZipFile("d.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("xl/worksheets/sheet1.xml", bytes(201 * 2**20))
    with pytest.raises(sb.DataError, match="unzips to 201 MB, past the limit of 200 MB"):
        fit("d.xlsx")


@pytest.mark.parametrize("name", ["d.parquet", "d.arrow", "d.xlsx", "d.csv.gz"])
def test_a_file_that_is_not_what_its_name_says(name):
    with pytest.raises(sb.DataError, match=f"{name} is not a"):
        fit(write(name, "x\n1\n2\n" * 9))


@pytest.mark.usefixtures("small_tasks")
def test_every_layout_gives_the_same_constants():
    data = policies(1000)
    for start in range(0, 1000, 50):
        write(f"many/{start:04d}.parquet", data[start : start + 50])
    write("many/_SUCCESS", "")
    write("many/.0000.parquet.crc", "x")
    write("many/README.md", "x")
    data.write_parquet("groups.parquet", row_group_size=70)
    data.write_ipc_stream("d.arrows")
    mixed = [
        write("m/a.parquet", data[:400].cast({"age": pl.Int8})),
        write("m/b.csv", data[400:][data.columns[::-1]]),
    ]
    expected = list(constants(fit(data, **COLUMNS)).values())
    for source in (
        write("one.parquet", data),
        "groups.parquet",
        write("d.arrow", data),
        "d.arrows",
        "many",
        "many/*",
        "**/0*.parquet",
        [*mixed, "m"],
    ):
        assert list(constants(fit(source, **COLUMNS)).values()) == [
            pytest.approx(pair, rel=1e-14) for pair in expected
        ]


def test_a_file_of_unknown_kind_in_a_folder_is_not_passed_over():
    write("d/a.csv", "x\n1\n2\n")
    write("d/b.avro", "x\n3\n")
    with pytest.raises(sb.ConfigError, match=r"b\.avro does not have the extension"):
        fit("d")


@pytest.mark.parametrize("source", ["d", "d/**/*.parquet", "d/*"])
def test_hive_values_keep_their_text(cli, source):
    for key, x in (("007", 1), ("a%2Fb", 3), ("__HIVE_DEFAULT_PARTITION__", 5)):
        write(f"d/p={key}/part.parquet", pl.DataFrame({"x": [x]}))
    assert fit(source, categorical=["p"], missing="mean").manifest.categories[0].levels == (
        "(missing)",
        "007",
        "a/b",
    )
    fit(source).save("a.parquet")
    cli("transform", "a.parquet", source, "-o", "z.parquet")
    assert pl.read_parquet("z.parquet").rows() == [("007", -1), (None, 1), ("a/b", 0)]


def test_other_columns_of_files_that_differ(cli):
    fit({"x": [1, 3]}, ddof=0).save("a.parquet")
    write(
        "d/a.parquet",
        pl.DataFrame({"n": [1], "x": [1], "id": [7]}, {"n": pl.Int8, "x": pl.Float32, "id": pl.Int64}),
    )
    write("d/b.parquet", pl.DataFrame({"X": [3], "n": [2**60 + 1], "id": ["008"], "new": [True]}))
    cli("transform", "a.parquet", "d", "-o", "z.parquet")
    assert pl.read_parquet("z.parquet").rows() == [(1, "7", None, -1), (2**60 + 1, "008", True, 1)]
    write("d/c.parquet", pl.DataFrame({"x": [3], "n": [0.5]}))
    assert "would be rounded" in cli("transform", "a.parquet", "d", "-o", "z.parquet", status=3).err


@pytest.mark.parametrize("suffix", [".parquet", ".arrow"])
@pytest.mark.usefixtures("small_tasks")
def test_typed_columns_pass_through(cli, suffix):
    fit({"x": [100, 300]}).save("a.parquet")
    others = pl.DataFrame({"x": range(600)}).with_columns(
        listed=pl.concat_list("x"),
        nested=pl.struct("x"),
        money=pl.col("x").cast(pl.Decimal(9, 2)),
        at=pl.col("x").cast(pl.Datetime("ns", "Europe/Paris")),
        kind=pl.col("x").cast(str).cast(pl.Categorical),
        grade=pl.lit("b").cast(pl.Enum(["b", "a"])),
        blob=pl.lit(b"\xff"),
    )
    cli("transform", "a.parquet", write("d.parquet", others), "-o", f"z{suffix}")
    written = (pl.read_parquet if suffix == ".parquet" else pl.read_ipc)(f"z{suffix}")
    assert written.drop("x").to_dicts() == others.drop("x").to_dicts()
    assert (
        "CSV cannot hold the values of listed, nested, blob"
        in cli("transform", "a.parquet", "d.parquet", "-o", "z.csv", status=3).err
    )


def test_a_damaged_page_is_refused_where_the_file_has_checksums():
    pq.write_table(
        pa.table({"x": [float(x) for x in range(999)]}),
        "d.parquet",
        compression=None,
        write_page_checksum=True,
    )
    content = bytearray(Path("d.parquet").read_bytes())
    content[500] ^= 1
    with pytest.raises(sb.DataError, match="not a readable Parquet file"):
        fit(write("d.parquet", bytes(content)))


def test_a_delta_table_is_read_at_a_recorded_version(cli, monkeypatch):
    current = policies().with_columns(pl.col("region").replace("city", "big city"))
    deltalake.write_deltalake("table", policies(50, 9).to_arrow(), partition_by="region")
    deltalake.write_deltalake("table", current.to_arrow(), partition_by="region", mode="overwrite")
    made = cli("fit", motor_job("table", split={"method": "none"}), "--json").json
    assert {source["delta_version"] for source in made["sources"]} == {1}
    assert [row["center"] for row in made["constants"][:4]] == pytest.approx(
        fit(current, **COLUMNS).constants["center"].to_list()
    )
    deltalake.write_deltalake("table", policies(50, 9).to_arrow(), partition_by="region", mode="overwrite")
    assert "the same to the bit" in cli("verify", "--recompute", "--store", "store").out
    monkeypatch.setitem(sys.modules, "deltalake", None)
    assert 'pip install "deltalake>=' in cli("fit", "job.toml", status=2).err


@pytest.mark.parametrize("name", ["d.parquet.gzip", "part-00000-ab.c000", "d.parq", "stream.arrow"])
def test_the_first_bytes_tell_the_format(name):
    table = pa.table({"x": [1.0, 3.0]})
    with (pa.ipc.new_stream if "stream" in name else pq.ParquetWriter)(name, table.schema) as writer:
        writer.write_table(table)
    assert constants(fit(name))["x"][0] == 2


def test_a_note_beside_the_columns_of_a_sheet():
    assert (
        fit(workbook(data=[["x"], [1], [3], [], [None, None, "Source: own survey"]])).manifest.rows.train == 2
    )


def test_an_index_in_the_footer_of_a_cut_table_is_not_believed(cli):
    whole = pa.Table.from_pandas(pd.DataFrame({"x": [1, 2, 3, 4]}, pd.RangeIndex(101, 105, name="id")))
    fit({"x": [1, 4]}).save("a.parquet")
    for table, columns in ((whole, ["id", "x"]), (whole[2:], ["x"])):
        with pa.ipc.new_file("d.arrow", table.schema) as writer:
            writer.write_table(table)
        cli("transform", "a.parquet", "d.arrow", "-o", "z.csv")
        assert pl.read_csv("z.csv").columns == columns


def test_json_in_the_place_of_a_day_is_not_passed_over():
    for name in ("2027-01-01.json", "README", "schema.json"):
        write(f"d/{name}", "{}")
    write("d/2027-01-01.csv", "x\n1\n3\n")
    assert fit("d").manifest.rows.train == 2
    write("d/2027-01-02.json", '{"x": 5}')
    with pytest.raises(sb.ConfigError, match=r"02\.json"):
        fit("d")


def test_links_neither_rename_a_partition_nor_hide_a_table():
    write("d/day=1/a.csv", "x\n1\n3\n")
    for name in ("a", "latest", "zzz"):
        Path("d", name).symlink_to("day=1")
    assert [file.location for file in fit("d").manifest.sources] == ["d/day=1/a.csv"]
    deltalake.write_deltalake("t", pa.table({"day": [2], "x": [5]}), partition_by=["day"])
    Path("d/day=2").symlink_to("../t/day=2")
    with pytest.raises(sb.DataError, match="Delta"):
        fit("d")


def test_an_endless_date_is_not_written_to_csv(cli):
    fit({"x": [1, 4]}).save("a.parquet")
    pq.write_table(pa.table({"x": [2], "until": pa.array([2**31 - 1], pa.date32())}), "d.parquet")
    assert "a date in until" in cli("transform", "a.parquet", "d.parquet", "-o", "z.csv", status=3).err
