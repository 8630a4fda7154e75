"""Notes below a table are never records, and records are never notes."""

from datetime import date

import openpyxl
import polars as pl
import pytest

import scalebook as sb
from support import constants, fit, write

TOWNS = ["Bern", "Oslo", "Rome", "Linz", "Graz", "Cork"]
ROWS = [[town, 10 * number, number**2 + 0.125, "ab"[number % 2]] for number, town in enumerate(TOWNS, 1)]
HEADER = ["town", "x", "y", "kind"]


def as_text(foot, separator=",", padded=False, order=(0, 1, 2, 3)):
    lines = [separator.join(str(row[column]) for column in order) for row in [HEADER, *ROWS]]
    lines += [line + separator * (3 - line.count(separator)) * padded for line in foot]
    return write("d.csv", "\n".join(lines) + "\n")


def as_sheet(foot):
    book = openpyxl.Workbook()
    for row in [HEADER, *ROWS, *foot]:
        book.active.append(row)
    book.save("d.xlsx")
    return "d.xlsx"


def rows_and_center(path):
    artifact = fit(path, missing="mean")
    return artifact.manifest.rows.train, constants(artifact)["x"][0]


@pytest.mark.parametrize("rule", ["__________", '"---"', "\\.", "```", "* * *", "=====", "~~~"])
@pytest.mark.parametrize("notes", [[], ["Provisional", "© Office, 2026", "Stand: 01.02.2026 / 10:15:00"]])
@pytest.mark.parametrize("padded", [False, True])
def test_a_footer_that_starts_with_a_rule(rule, notes, padded, logged):
    assert rows_and_center(as_text([rule, *notes], ";", padded)) == (6, 35)
    assert rows_and_center(as_text([rule, *notes], "\t", padded, order=(1, 0, 2, 3))) == (6, 35)
    assert f"passed over {1 + len(notes)} note" in logged()


@pytest.mark.parametrize("rule", ["\\.", "```", "__________"])
def test_a_rule_below_a_single_column(rule):
    assert rows_and_center(write("d.csv", f"x\n1\n3\n{rule}\n")) == (2, 2)


@pytest.mark.parametrize("rule", ["-----", "-----,,,", "---,---,---,---"])
def test_a_rule_between_records_ends_nothing(rule):
    assert rows_and_center(as_text([rule, "Nice,70,1,a", rule])) == (7, 40)
    path = as_text([rule, "Total,210,91.75,"])
    assert fit(path, reading={"totals_row": "drop"}).manifest.rows.train == 6


@pytest.mark.parametrize(
    "foot",
    [
        [[], ["Provisional"]],
        [[], ["Source", "Statistics Office"], ["Contact", "A. Clerk", "Room B", "by post"]],
        [[], ["Last updated", date(2026, 1, 2)]],
        [["1) Without the suburbs"], ["2) Estimated"]],
        [[], ["Legend"], [":", "not available"], ["p", "provisional"]],
        [[], ["Checked by", None, None, None, None, "the office"]],
        [[], [None, None, "All figures are rounded"]],
        [[], *([f"Remark on item {number}"] for number in range(90))],
    ],
)
def test_notes_below_a_sheets_table(cli, foot):
    assert rows_and_center(as_sheet(foot)) == (6, 35)
    with_notes = cli("init", "d.xlsx").out
    assert with_notes == cli("init", as_sheet([])).out


@pytest.mark.parametrize(
    "foot",
    [["Nice,,,"], ["", "Bern,,,"], ["New York,NA,,"], ["New York,,,a"], ["-,-,-,-"], ["", "Nice,35,,"]],
)
def test_a_sparse_last_record_is_kept(foot):
    assert fit(as_text(foot), missing="mean", reading={"missing_values": ["-"]}).manifest.rows.train == 7


@pytest.mark.parametrize(
    ("foot", "message"),
    [
        (["New York,,,"], "line 8 could be a note or a record"),
        (["", "Source: own survey,,,", "Nice,70,,"], "line 10 starts like a note or follows one"),
        (["", "Source: own survey,,,", "Bern,,2.5,"], "line 10 follows a note"),
        (["-----", "Number of rows in all,6,,"], "line 9 starts like a note"),
        (["-----", "Nice\t70\t1\t2"], "line 9 is a ragged row"),
        (["Source: own survey,,,", "Rows,6,6,6"], "line 9 starts like a note or follows one"),
        (["Ber"], "line 8 is a ragged row"),
        (["Nice,oops,,"], "line 8 .'oops'."),
    ],
)
def test_a_row_that_could_be_either_is_refused(foot, message):
    with pytest.raises(sb.DataError, match=message):
        fit(as_text(foot), missing="mean")


def test_a_numbered_footnote_is_no_record():
    text = "id,kind,x\n1,a,10\n2,b,30\n\n1,Without the suburbs,\n"
    assert rows_and_center(write("d.csv", text)) == (2, 20)


def test_a_footer_is_not_written_out(cli):
    fit(as_text([]), missing="mean").save("a.parquet")
    cli("transform", "a.parquet", as_text(["__________", "Provisional"], padded=True), "-o", "z.csv")
    assert pl.read_csv("z.csv")["town"].to_list() == TOWNS
