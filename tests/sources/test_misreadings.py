"""Input that could be read as other numbers, or lose rows, without a word."""

from decimal import Decimal

import openpyxl
import polars as pl
import pytest

import scalebook as sb
from support import constants, fit, motor_job, policies, write


def workbook(rows, change=lambda sheet: None):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    change(book.active)
    book.save("d.xlsx")
    return "d.xlsx"


@pytest.mark.parametrize("unit", ["-", "1"])
def test_a_unit_takes_no_sign_and_no_digit(unit):
    artifact = fit(write("d.csv", "x\n-21\nNA\n-11\n15\n31\n"), units={"x": unit}, missing="mean")
    assert constants(artifact)["x"][0] == 3.5


@pytest.mark.parametrize("cell", ["610-", "(610)"])
def test_a_sign_behind_a_number_is_not_a_unit(cell):
    assert constants(fit(write("d.csv", f"x\n520\n{cell}\n450\n"), units={"x": "-"}))["x"][0] == 120


@pytest.mark.parametrize(("separator", "rows"), [(",", 2), (";", 40)])
def test_one_stray_cell_does_not_multiply_a_column(separator, rows):
    lines = ["id,x", "98,5", *(f"{row},{1 + row}.125" for row in range(rows)), "99,1.250.125"]
    with pytest.raises(sb.DataError, match="decimal or a thousands mark"):
        fit(write("d.csv", "\n".join(lines).replace(",", separator)))


def test_a_marker_may_be_inf():
    artifact = fit(write("d.csv", "x\n1\nInf\n2\n"), reading={"missing_values": ["Inf"]}, missing="mean")
    assert constants(artifact)["x"][0] == 1.5


@pytest.mark.parametrize("header_at", [2, 4])
def test_data_above_the_header_is_not_a_title(header_at):
    rows = [[1, 5.5, "a"], [2, 7, "b"], [3, 9, "a"], [4, 1, "b"]]
    rows.insert(header_at, ["id", "x", "c"])
    for path in (write("d.csv", "".join(",".join(map(str, row)) + "\n" for row in rows)), workbook(rows)):
        with pytest.raises(sb.DataError, match=f"{header_at + 1} is the header, but a row above it"):
            fit(path)


@pytest.mark.parametrize("size", [1, 3, 256, 700])
def test_subtotals_of_groups(size, small_tasks):
    groups = [
        f"{name},{x}\n" * size + f"{name} Total,{x * size}\n" for name, x in (("north", 1), ("south", 3))
    ]
    path = write("d.csv", "region,x\n" + "".join(groups) + f"Grand Total,{4 * size}\n")
    with pytest.raises(sb.DataError, match=f"line {size + 2} looks like a totals row"):
        fit(path)
    dropped = fit(path, reading={"totals_row": "drop"})
    assert dropped.manifest.rows.train == 2 * size
    assert constants(dropped)["x"][0] == pytest.approx(2, rel=3e-16)


def test_names_with_total_in_them_are_data():
    names = [f"shop {row}" for row in range(20)] + ["Paste", "Paste Total", "Total Logistics Ltd", "last"]
    path = write("d.csv", pl.DataFrame({"name": names, "x": range(1, 25)}))
    assert fit(path, reading={"totals_row": "drop"}).manifest.rows.train == 24


def test_a_percentage_is_the_same_in_a_workbook_and_its_export():
    def as_percent(sheet):
        sheet["A2"].number_format = sheet["A3"].number_format = "0.0%"
        sheet["A4"].number_format = '0"%"_%'

    export = fit(write("d.csv", "x\n7%\n32.5%\n50%\n"), units={"x": "%"})
    assert fit(workbook([["x"], [0.07], [0.325], [50]], as_percent), units={"x": "%"}).constants.equals(
        export.constants
    )


def test_a_merged_label_holds_for_its_rows():
    rows = [["c", "x"], ["a", 1], [None, 2], [None, 3], ["b", 4]]
    artifact = fit(workbook(rows, lambda sheet: sheet.merge_cells("A2:A4")), categorical=["c"])
    assert constants(artifact)["c=b"][0] == 0.25


def test_a_workbooks_mixed_column_keeps_its_numbers_text():
    artifact = fit(workbook([["c"], [0.375], ["a"]]), categorical=["c"])
    assert artifact.manifest.categories[0].levels == ("0.375", "a")


def test_trailing_zeros_matter_only_where_they_tell_levels_apart():
    prices = fit(write("d.csv", "c\n1.50\n2.50\n3.00\n"), categorical=["c"])
    expected = prices.transform(pl.DataFrame({"c": ["2.50"]}))
    assert all(
        prices.transform(pl.DataFrame({"c": [level]})).equals(expected) for level in (2.5, Decimal("2.500"))
    )
    assert prices.transform_record({"c": 2.5}) == expected.row(0, named=True)
    versions = fit({"c": ["1.1", "1.10", "1.20"]}, categorical=["c"])
    assert versions.features == ("c=1.10", "c=1.20")
    with pytest.raises(sb.DataError, match="no training row had"):
        versions.transform_record({"c": "1.2"})
    with pytest.raises(sb.DataError, match="no training row had"):
        fit({"c": ["3.1", "3.9"]}, categorical=["c"]).transform_record({"c": "3.10"})


def test_init_takes_no_slip_for_a_unit(cli):
    ran = cli("init", write("d.csv", "x,z\n52000,5\n61000,2\n45k,3\n38000,9\n47000,6\n59000,5\n"))
    assert "units" not in ran.out.partition("# Not a feature")[0]
    assert "line 4 ('45k')" in ran.err


def test_the_inverse_does_not_use_the_raw_datas_spelling(cli):
    reading = {"decimal": ",", "thousands": ".", "missing_values": [-1], "encoding": "cp1252"}
    artifact = fit({"x": [0, 8, 16]}, reading=reading)
    artifact.save("a.parquet")
    cli("transform", "a.parquet", write("d.csv", "name;x\nMüller;17\nb;0\n".encode("cp1252")), "-o", "z.csv")
    cli("transform", "a.parquet", "z.csv", "-o", "x.csv", "--inverse")
    assert pl.read_csv("x.csv").rows() == [("Müller", 17), ("b", 0)]
    assert artifact.inverse_transform(pl.DataFrame({"x": [-1.0]})).item() == 0


def test_a_rare_flag_is_not_scaled_twice():
    rows = pl.DataFrame({"x": ([1] + [0] * 99) * 10})
    artifact = fit(rows)
    with pytest.raises(sb.DataError, match="already scaled"):
        artifact.transform(artifact.transform(rows))


def test_keys_in_other_forms():
    by_id = {"split": {"method": "key", "key": "id"}, "numeric": ["age"]}
    as_decimal = policies().cast({"id": pl.Decimal(10, 2)})
    assert fit(as_decimal, **by_id) == fit(policies(), **by_id)
    with pytest.raises(sb.DataError, match="has no key"):
        fit(write("d.csv", "id,age\n1,2\n?,3\n"), reading={"missing_values": ["?"]}, **by_id)


def test_one_file_linked_into_two_partitions(cli, tmp_path):
    cli("fit", motor_job(), "-o", "a.parquet")
    for day in (1, 2):
        (tmp_path / f"days/day={day}").mkdir(parents=True)
        (tmp_path / f"days/day={day}/p.parquet").symlink_to(tmp_path / "policies.parquet")
    assert cli("predict", "a.parquet", "days", "-o", "p.csv", "--json").json["rows"]["output"] == 800


def test_a_subtotal_of_another_column():
    path = write("d.csv", "region,x,paid\nn,1,5\nn,2,5\nn Total,,10\ns,3,5\ns,4,5\n")
    assert fit(path, reading={"totals_row": "drop"}).manifest.rows.train == 4


def test_a_note_that_starts_with_total_is_data(small_tasks):
    notes = ["Total loss" if row % 97 == 50 else None for row in range(2000)]
    rows = pl.DataFrame({"id": range(2000), "x": 4, "z": range(2000), "note": notes})
    assert fit(write("d.csv", rows), numeric=["x", "z"], constant="drop").manifest.rows.train == 2000
    pair = write("d.csv", "product,x,z\nPaste,1,2.9\nPaste Total,1,3.9\nSoap,2,1\n")
    assert fit(pair, numeric=["x", "z"]).manifest.rows.train == 3


SHOPS = "shop,x\n" + "".join(f"s{row},{row + 10}\n" for row in range(20))


@pytest.mark.parametrize("foot", ["Average per shop,19.5", "Total (EUR),391"])
def test_a_worded_foot(foot):
    path = write("d.csv", SHOPS + foot)
    with pytest.raises(sb.DataError, match="looks like a totals row"):
        fit(path)
    assert fit(path, reading={"totals_row": "drop"}).manifest.rows.train == 20


def test_a_last_row_that_could_be_either_is_not_dropped():
    with pytest.raises(sb.DataError, match="does not add up"):
        fit(write("d.csv", SHOPS + "Total Logistics Ltd,7"), reading={"totals_row": "drop"})


@pytest.mark.parametrize(
    ("subtotal", "total"),
    [("{} Ergebnis", "Gesamtergebnis"), ("Total {}", "Total général"), ("{} - Total", "")],
)
def test_the_grand_total_goes_with_the_subtotals(subtotal, total):
    groups = [f"{name},{x}\n" * 6 + f"{subtotal.format(name)},{6 * x}\n" for name, x in (("n", 1), ("s", 3))]
    path = write("d.csv", "region,x\n" + "".join(groups) + f"{total},24\n")
    assert fit(path, reading={"totals_row": "drop"}).manifest.rows.train == 12


@pytest.mark.parametrize("above", ['a,"1,234.5",7', "b,,6"])
def test_other_data_above_the_header(above):
    body = "id,x,z\nc,7,1\nd,9,3\n"
    assert fit(write("d.csv", f"Year,2026,\n{body}")).manifest.rows.train == 2
    with pytest.raises(sb.DataError, match="a row above it"):
        fit(write("d.csv", f"{above}\n{body}"))


def test_a_repeated_header():
    rows = [["c", "d"], ["a", "u"], ["b", "v"]]
    assert fit(workbook(rows * 2), categorical=["c"]).features == ("c=b",)
    with pytest.raises(sb.DataError, match="line 6 repeats the header"):
        fit(write("d.csv", "Title,\nc,x\na,1\nb,2\n" * 2), missing="mean")


def test_two_cells_show_the_thousands_mark():
    path = write("d.csv", 'id,x\n1,"1.234,5"\n2,"2.000"\n3,"3.100,5"\n')
    assert constants(fit(path))["x"][0] == pytest.approx(6335 / 3)


def test_a_failed_lookup_is_no_level():
    path = write("d.csv", "c\na\nb\n#N/A\n")
    with pytest.raises(sb.DataError, match="spreadsheet's error"):
        fit(path, categorical=["c"])
    assert (
        "c=#N/A"
        not in fit(path, categorical=["c"], missing="mean", reading={"missing_values": ["#N/A"]}).features
    )


def test_a_marker_with_a_decimal_comma_matches_by_value():
    path = write("d.csv", "id;x\n1;1,5\n2;999,90\n3;2,5\n")
    assert constants(fit(path, missing="mean", reading={"missing_values": ["999,9"]}))["x"][0] == 2


@pytest.mark.parametrize("reading", [{}, {"date_format": "%Y-%m-%dT%H:%M:%S%z"}])
def test_a_time_split_goes_by_the_wall_clock(reading):
    path = write("d.csv", "t,x\n" + "".join(f"2024-0{x}-01T02:00:00+05:30,{x}\n" for x in (1, 2, 3)))
    split = {"method": "time", "column": "t", "validation_from": "2024-03-01"}
    assert constants(fit(path, split=split, reading=reading))["x"][0] == 1.5
