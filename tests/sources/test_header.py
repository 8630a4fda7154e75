"""Which row is the header, where no wanted name points to it."""

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import scalebook as sb
from scalebook.config import Reading
from scalebook.sources.contract import Contract
from scalebook.sources.file_source import FileSource
from scalebook.sources.tasks import Inputs
from support import constants, fit, write

PLACES = "".join(f"{code};{place};{40 + 7 * code};{90 - code**2}\n" for code, place in enumerate("ABCDEF", 1))
NAMES = ["column_1", "column_2", "men", "women"]


def names_and_rows(path):
    source = Inputs.of_parts(FileSource([str(path)]).sound_parts(), Contract(()), Reading())
    return list(source.inputs[0].schema), source.count()


def as_sheet(text):
    book = openpyxl.Workbook()
    for line in text.splitlines():
        book.active.append([int(cell) if cell.isdigit() else cell or None for cell in line.split(";")])
    book.save("d.xlsx")
    return "d.xlsx"


@pytest.mark.parametrize(
    "above",
    [
        "",
        "Population\nby sex and place\n",
        "Population;;;\nby sex;in thousands;;\n",
        "Table 12411;Population;Office;final\n;;;\n",
        "Rows;6\nYear;2026\n\n",
        "Exported;01.02.2026;10:15\n",
        ";;Sex;\n",
        ";;Persons;Persons\n",
        "```csv\n",
    ],
)
def test_titles_above_a_header_with_empty_cells(above):
    text = f"{above};;men;women\n{PLACES}"
    assert names_and_rows(write("d.csv", text)) == (NAMES, 6)
    assert names_and_rows(write("d.csv", text.replace(";8", ";8,5"))) == (NAMES, 6)
    assert names_and_rows(as_sheet(text)) == (NAMES, 6)


@pytest.mark.parametrize(
    "text",
    [
        PLACES,
        f"Population\n\n{PLACES}",
        f"Population;;;\n{PLACES}Source;own survey;;\n",
        PLACES.replace("47", "?"),
        PLACES.replace("47", "unknown"),
        "5.1,3.5,setosa\n4.9,3.0,setosa\n6.2,2.9,virginica\n",
        "5,1;3,5\n4,9;3,0\n6,2;2,9\n",
        "north,5\nsouth,7\nwest,4\n",
        "north,2019,2020\nsouth,2018,2021\nwest,2001,2005\n",
        "2026-01-01,$5.00,a\n2026-01-02,$7.50,b\n",
        "p,f,s\ne,f,y\ne,b,s\np,f,y\n",
        "1.5  2  a\n2.5  7  b\n3.5  1  c\n",
        "7\n9\n8\n",
    ],
)
def test_a_file_with_no_header_is_refused(cli, text):
    assert "has no header" in cli("init", write("d.csv", text), status=3).err
    with pytest.raises(sb.DataError, match="has no header"):
        fit("d.csv")


def test_a_sheet_of_notes_gives_way_to_the_table():
    book = openpyxl.load_workbook(as_sheet(f";;men;women\n{PLACES}"))
    book.create_sheet("About", 0).append(["Counted by the office"])
    book.save("d.xlsx")
    assert names_and_rows("d.xlsx") == (NAMES, 6)
    book.copy_worksheet(book["Sheet"])
    book.save("d.xlsx")
    with pytest.raises(sb.DataError, match="several sheets"):
        names_and_rows("d.xlsx")


def test_a_sheet_with_no_header_is_refused():
    with pytest.raises(sb.DataError, match="has no header: row 2 is like the records"):
        names_and_rows(as_sheet(f"Population\n{PLACES}"))


@pytest.mark.parametrize(
    "header",
    ["code;place;2025;2026", "code;place;x;2026", "0;1;2;3", ";;2026;2025", "n;p;2026-01-31;2026-02-28"],
)
def test_figures_that_name_columns(header):
    names, rows = names_and_rows(write("d.csv", f"Population\n{header}\n{PLACES}"))
    assert (names[2:], rows) == (header.split(";")[2:], 6)


@pytest.mark.parametrize("rest", ["\nSource,own survey\n", "b,2\nc,3\n\nd,unknown\ne,4\nf,5\n"])
def test_words_further_down_are_no_header(rest):
    assert names_and_rows(write("d.csv", f"name,x\na,1\n{rest}"))[0] == ["name", "x"]


@pytest.mark.parametrize("rows", ["1,2,3\n2,9,4\n3,7,7\n", "0,9,4\n1,2,3\n2,7,7\n"])
def test_a_record_that_counts_off_is_no_header(rows):
    assert names_and_rows(write("d.csv", f",a,b\n{rows}")) == (["column_1", "a", "b"], 3)


@settings(max_examples=60)
@given(st.data())
def test_the_header_is_found_whatever_the_columns_hold(data):
    spellings = ["{}", "{}.25", "P-{}", "2026-03-{}", "{}%"]
    columns = ["{}.5", *data.draw(st.lists(st.sampled_from(spellings), min_size=2, max_size=5))]
    columns = data.draw(st.permutations(columns))
    draws = st.lists(st.integers(10, 28), min_size=len(columns), max_size=len(columns))
    records = data.draw(st.lists(draws, min_size=3, max_size=12))
    separator = data.draw(st.sampled_from(",;\t"))
    header = [f"name {letter}" for letter in "abcdef"[: len(columns)]]
    titles = data.draw(st.lists(st.sampled_from(["Report", "", f"Rows{separator}12", "====="]), max_size=3))
    lines = [separator.join(map(str.format, columns, record)) for record in records]
    path = write("d.csv", "\n".join([*titles, separator.join(header), *lines]))
    assert names_and_rows(path) == (header, len(records))


@pytest.mark.parametrize("separator", [",", ";", "\t", " "])
@pytest.mark.parametrize(
    "names", [("1", "2", "3"), ("2", "5", "11"), ("3", "1", "2"), ("Fiat", "Volvo", "Kia")]
)
def test_row_names_without_quotes(separator, names, logged):
    lines = ["x,z,c", *map("{},{}".format, names, ["1.5,6,a", "2.5,110,b", "5,4,a"])]
    path = write("d.csv", "\n".join(lines).replace(",", separator))
    assert constants(fit(path))["x"][0] == 3
    assert "passed over 1 column that the header lacks, from the left" in logged()
    assert names_and_rows(path) == (["column_1", "x", "z", "c"], 3)


@pytest.mark.parametrize(
    "text",
    [
        "c,x\na,1,234\nb,12,500.5\n",
        "c,x\na,1,5\nb,2,25\n",
        "c,x\nSmith, J,1.5\nJones, K,2.5\n",
        "z;x\n5200;1;7\n4100;2;8\n6000;3;9\n",
        "z;x\n0.5;1;7\n1.5;2;8\n",
        "c;x\na;1;7\na;2;8\n",
    ],
)
def test_an_extra_field_that_may_be_something_else_is_no_row_name(text):
    with pytest.raises(sb.DataError, match="ragged row"):
        fit(write("d.csv", text))
