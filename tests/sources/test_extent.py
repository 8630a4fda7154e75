"""Where a table ends, and which of its rows are not records."""

import polars as pl
import pytest

import scalebook as sb
from support import constants, fit, write

HEADER = "shop,x,y\n"
ROWS = "".join(f"s{row},{10 * row},{row**2}\n" for row in range(1, 13))
TOTAL = "Total,780,650\n"
BY_KIND = "year,kind,x\n2024,a,10\n2025,a,30\n2024,b,20\n2025,b,40\n"
NOTES = "".join(f"Note {number},,\n" for number in range(1, 5))
DROP = {"totals_row": "drop"}


def rows_and_center(artifact):
    return artifact.manifest.rows.train, constants(artifact)["x"][0]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (HEADER + TOTAL + ROWS, (12, 65)),
        (HEADER + ROWS + TOTAL + NOTES, (12, 65)),
        (HEADER + ROWS + TOTAL + ",,\n" * 5000, (12, 65)),
        (HEADER + ROWS.replace("s7", "Total,1,1\ns7"), (12, 65)),
        ("year,kind,x\n2024,a,10\n2024,b,20\n2024,Total,30\n2025,a,30\n2025,b,40\n2025,Total,70\n", (4, 25)),
        ("kind,x\nTotal,30\na,10\nb,20\nTotal,70\na,30\nb,40\n", (4, 25)),
        (BY_KIND + "2024,Total,30\n2025,Total,70\n", (4, 25)),
        (BY_KIND + "2024,Total,30\n2025,Total,70\nTotal,a,40\nTotal,b,60\nTotal,Total,100\n", (4, 25)),
        (BY_KIND + "2024,,30\n2025,,70\n,,100\n", (4, 25)),
        ("kind,x\n" + "north,10\nTotal,50\nwest,40\n" * 200, (400, 25)),
        ("kind,x\na,10\nb,20\nTotal,31\na,30\nb,40\nTotal,70\n", (4, 25)),
        (HEADER + ROWS + TOTAL + "Avg,65,54\nMin,10,1\nMax,120,144\n", (12, 65)),
        (HEADER + ",780,650\n" + ROWS, (12, 65)),
        *(
            (HEADER + ROWS + f"{label},780,650\n", (12, 65))
            for label in ("All", "All shops", "Total:", "Итого")
        ),
        ("x,label\n10,a\n20,b\n30,c\n60,Sum\n", (3, 20)),
    ],
)
@pytest.mark.usefixtures("small_tasks")
def test_a_totals_label_counts_wherever_it_stands(text, expected, logged):
    path = write("d.csv", text)
    with pytest.raises(sb.DataError, match="looks like a totals row"):
        fit(path)
    assert rows_and_center(fit(path, reading=DROP)) == expected
    assert "totals row" in logged()


def test_more_subtotals_than_are_examined(monkeypatch):
    monkeypatch.setattr("scalebook.sources.handmade.totals._EXAMINED", 20)
    groups = "".join(f"g{group},1\ng{group},3\ng{group} Total,4\n" for group in range(100))
    assert rows_and_center(fit(write("d.csv", f"g,x\n{groups}"), reading=DROP)) == (200, 2)


@pytest.mark.parametrize("total", [TOTAL, "Total,710,601\n"])
def test_a_label_that_does_not_add_up_is_not_dropped_with_a_total(total):
    with pytest.raises(sb.DataError, match=r"(?s)line 8 .*'Somme'.*does not add up"):
        fit(write("d.csv", HEADER + ROWS.replace("s7", "Somme") + total), reading=DROP)


def test_a_level_called_total_that_has_half_of_the_rows_is_data():
    rows = "".join(f"{cover},{x}\n" for cover in ("Total", "Partial") for x in range(20, 60))
    assert (
        fit(write("d.csv", f"cover,x\n{rows}"), categorical=["cover"], numeric=["x"]).manifest.rows.train
        == 80
    )


def test_levels_called_total_or_average_are_data():
    levels = ["Total", "Partial", "Average", "Good"] * 10
    path = write("d.csv", pl.DataFrame({"c": levels, "year": 2024, "x": [row % 7 for row in range(40)]}))
    assert fit(path, numeric=["x", "year"], categorical=["c"], constant="drop").manifest.rows.train == 40


@pytest.mark.parametrize(
    "foot",
    [
        ",,\nSource: own survey,,\n",
        "Source: own survey\n",
        "Source: own survey, 2024\n",
        ",Figures are provisional,\n",
        ",,* rounded\n\n",
        "\n(12 rows affected)\n",
        NOTES,
    ],
)
def test_notes_below_the_table_are_mentioned(cli, foot):
    path = write("d.csv", HEADER + ROWS + foot)
    artifact = fit(path, missing="mean")
    assert rows_and_center(artifact) == (12, 65)
    artifact.save("a.parquet")
    assert " note" in cli("transform", "a.parquet", path, "-o", "z.csv").err
    assert len(pl.read_csv("z.csv")) == 12


@pytest.mark.parametrize("rows", [ROWS + "s13,,\n", ROWS.replace("s", "New shop ") + "Old town hall,,\n"])
def test_a_last_record_without_numbers_is_no_note(rows):
    assert fit(write("d.csv", HEADER + rows), missing="mean").manifest.rows.train == 13


@pytest.mark.parametrize(
    "rows",
    [ROWS + "s13\n", ROWS + "s13,1\n", "Source: own survey\n" + ROWS, ROWS + ROWS.replace(",", "\t")],
)
def test_a_row_that_is_cut_short_is_no_note(rows):
    with pytest.raises(sb.DataError, match="ragged row"):
        fit(write("d.csv", HEADER + rows), missing="mean")


def test_an_empty_row_keeps_its_position_where_nothing_else_names_it(cli):
    fit({"a": [1, 3], "b": [10, 20]}, numeric=["a", "b"], missing="mean", ddof=0).save("a.parquet")
    cli("transform", "a.parquet", write("d.csv", "a,b\n1,10\n,\n\n3,20\n,\n"), "-o", "z.csv")
    assert pl.read_csv("z.csv").rows() == [(-1, -1), (0, 0), (1, 1)]
    ran = cli("transform", "a.parquet", write("d.csv", "id,a,b\nu,1,10\n,,\nv,3,20\n"), "-o", "z.csv")
    assert "passed over 1 empty row, from line 3" in ran.err


def test_imported_constants_have_no_totals_row(cli):
    path = write("c.csv", "feature,center,scale\nage,40,10\nkm,100,20\nTotal,140,30\n")
    assert "totals row" in cli("import", path, "-o", "a.parquet", status=3).err
    cli("import", write("c.csv", "feature,center,scale\nage,40,10\ntotal,7,3\n"), "-o", "a.parquet")


@pytest.mark.parametrize("title", ["Mission: Impossible", "Source Code", "Note 20", "*s13"])
def test_a_last_record_with_its_number_is_no_note(title):
    assert rows_and_center(fit(write("d.csv", f"{HEADER}{ROWS}{title},130,\n"))) == (13, 70)


@pytest.mark.parametrize("foot", ["Source: own survey, 2024, wave 2", "Rows:,12,"])
def test_a_note_with_a_number_in_a_features_place_is_refused(foot):
    with pytest.raises(sb.DataError, match="line 14 starts like a note"):
        fit(write("d.csv", HEADER + ROWS + foot))


def test_a_header_that_repeats_in_another_order_fails_the_file(cli):
    fit({"a": [1, 3], "b": [10, 20]}, numeric=["a", "b"]).save("a.parquet")
    path = write("d.csv", "a,b\n" + "1,10\n" * 150 + "b,a\n11,2\n")
    ran = cli("transform", "a.parquet", path, "-o", "z.csv", "--rejects", "r.csv", status=3)
    assert "line 152 repeats the header in another order" in ran.err
