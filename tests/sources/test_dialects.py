"""Text files as people save them give the constants of a clean file, or a message that names the cause."""

import gzip
import unicodedata
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import scalebook as sb
from support import IS_THOROUGH, constants, fit, write

CLEAN = "id,größe cm,cost,region\n007,1.5,1200,north\n008,2,30.25,Zürich\n009,4.25,7,north\n010,3,15,None\n"
COLUMNS = {"numeric": ["größe cm", "cost"], "categorical": ["region"]}
HEADER, BODY = CLEAN.split("\n", 1)
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def each_line(change, text=CLEAN):
    return "".join(change(line) + "\n" for line in text.splitlines())


SAME = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "no last line end": CLEAN.rstrip(),
    "title": 'Costs, by "region\n\n' + CLEAN,
    "export notes": "Report,cost,,\nRows,4,,\n,,,\n" + CLEAN,
    "group names": ",measures,,place\n" + CLEAN,
    "sep line": "sep=;\n" + GERMAN,
    "empty rows": CLEAN.replace("\n008", "\n\n  \n,,,\n008") + ",,,\n\n",
    "trailing columns": each_line(lambda line: line + ",,"),
    "trailing separator on rows": HEADER + "\n" + each_line(lambda line: line + ",", BODY),
    "trailing separator on the header": HEADER + ",\n" + BODY,
    "quotes": each_line(lambda line: '"' + line.replace(",", '","') + '"'),
    "spaces": CLEAN.replace(",", " , "),
    "spaces around quotes": each_line(lambda line: ' "' + line.replace(",", '" , "') + '" '),
    "letter case": HEADER.upper() + "\n" + BODY,
    "spacing": CLEAN.replace("größe cm", " größe\u00a0 cm "),
    "wrapped header": CLEAN.replace("größe cm", '"größe\ncm"'),
    "unicode form": unicodedata.normalize("NFD", CLEAN),
    "decimal comma": GERMAN,
    "quoted decimal comma": each_line(lambda line: '"' + line.replace(";", '","') + '"', GERMAN),
    "thousands commas": CLEAN.replace("1200", '"1,200.0"'),
    "thousands points": GERMAN.replace("1200", "1.200,00"),
    "thousands spaces": GERMAN.replace("1200", "1\u202f200"),
    "full-width digits": CLEAN.replace("4.25", "\uff14\uff0e\uff12\uff15"),
    "a level padded with NULs": CLEAN.replace("7,north", "7,north\0\0"),
    "files joined end to end": CLEAN.replace("\n009", f"\n\ufeff{HEADER}\n009"),
    "exponents": CLEAN.replace("1200", "+1.2E3"),
    "an exact header wins": each_line(lambda line: line + (",COST" if line == HEADER else ",9")),
    "an inch mark": each_line(lambda line: line + (",note" if line == HEADER else ',5" or 6 " pipe')),
    "a note on two lines": each_line(lambda line: line + (",note" if line == HEADER else ',"a,\n""b"""')),
}


@pytest.mark.parametrize("form", SAME)
def test_the_same_as_a_clean_file(form):
    clean = fit(pl.read_csv(CLEAN.encode()), **COLUMNS)
    assert fit(write("d.csv", SAME[form]), **COLUMNS).constants.equals(clean.constants)


@pytest.mark.parametrize("name", ["D.CSV", "d.tsv.gz", "files [2]/данные (1).csv", "d[1].txt"])
def test_file_names(name):
    content = gzip.compress(CLEAN.encode()) if name.endswith(".gz") else CLEAN
    assert constants(fit(write(name, content), **COLUMNS)) == constants(
        fit(write("clean.csv", CLEAN), **COLUMNS)
    )


@pytest.mark.parametrize(
    ("content", "message", "setting"),
    [
        (
            CLEAN.replace("1200", '"1,200"'),
            "column cost has a mark that could be a decimal or a thousands mark: line 2 ('1,200')",
            {"thousands": ","},
        ),
        (GERMAN.replace("1200", "1.200"), "data.thousands", {"thousands": "."}),
        (CLEAN.replace("30.25", '"30,25"'), "does not fit the decimal mark '.': line 3 ('30,25')", None),
        (
            CLEAN.replace("\n007", "\n,cm,EUR,\n007"),
            "line 2 looks like units or a second header row: column größe cm has 'cm'",
            {"units_row": "drop"},
        ),
        (
            CLEAN + "Total,10.75,1252.25,\n",
            "line 6 looks like a totals row: column id has 'Total'",
            {"totals_row": "drop"},
        ),
        (CLEAN + ",10.75,1252.25,\n", "line 6 looks like a totals row", {"totals_row": "drop"}),
        (
            CLEAN.replace("\n009", "\nSubtotal,3.5,1230.25,\n009"),
            "line 4 looks like a totals row",
            {"totals_row": "drop"},
        ),
        (
            CLEAN.replace("7,north", "7"),
            "line 4 is a ragged row: it has 3 fields where the header (line 1) has 4",
            None,
        ),
        (
            each_line(lambda line: line + ",").replace("1200,north,", "1,200,north"),
            "line 2 is a ragged row",
            None,
        ),
        (CLEAN.replace("Zürich", '"Zürich'), "line 3, column region has an unclosed quote: '\"Zürich'", None),
        (
            CLEAN.replace("Zürich", '"Zürich').replace("None", '"None"'),
            "line 3, column region has an unclosed quote",
            None,
        ),
        (CLEAN.replace(",north", ',"'), "line 2, column region has an unclosed quote", None),
        (
            CLEAN.replace("id,", "cost,"),
            "line 1 has a duplicate header: columns 1, 3 are each named 'cost'",
            None,
        ),
        (
            CLEAN.replace("id,", "Cost,").replace("cost", "COST"),
            "two candidates for the column cost: 'COST', 'Cost'",
            None,
        ),
        ("", "d.csv is empty", None),
        (" \n\n", "d.csv is empty", None),
        (CLEAN.encode("cp1252"), "line 1 is not UTF-8 text: byte 0xF6 after 'id,gr'", {"encoding": "cp1252"}),
        (CLEAN.encode("utf-16"), "data.encoding", {"encoding": "utf-16"}),
    ],
)
def test_a_message_names_the_cause_and_its_setting_resolves_it(content, message, setting):
    with pytest.raises(sb.DataError) as caught:
        fit(write("d.csv", content), missing="mean", **COLUMNS)
    assert message in str(caught.value)
    assert "d.csv" in str(caught.value)
    if setting:
        assert next(iter(setting)) in caught.value.remedy
        assert constants(fit("d.csv", reading=setting, **COLUMNS)) == constants(
            fit(write("c.csv", CLEAN), **COLUMNS)
        )


def test_units_in_cells():
    write("d.csv", "x\n5 kg\n7kg\n9\n")
    with pytest.raises(
        sb.DataError, match=r"(?s)a unit or other text beside a number: line 2 \('5 kg'\).*columns\.units"
    ):
        fit("d.csv")
    assert constants(fit("d.csv", units={"x": "kg"}))["x"] == (7, 2)
    with pytest.raises(sb.DataError, match=r"line 3 \('7 g'\)"):
        fit(write("d.csv", "x\n5 kg\n7 g\n"), units={"x": "kg"})


@pytest.mark.parametrize(
    "text",
    [
        "x,y\n1,2\n2,4\n3,6\n",
        "kind,x,y\nTotal,1,2\npart,2,9\nTotal,3,11\n",
        "kind,x,y\npart,1,2\nown,9,9\ntotal loss,3,1\n",
    ],
)
def test_data_that_only_resembles_totals(text):
    assert fit(write("d.csv", text), numeric=["x", "y"]).manifest.rows.train == 3


@pytest.mark.usefixtures("small_tasks")
def test_evidence_and_faults_far_down_a_file():
    ones = "1;a\n" * 40_000
    assert (
        fit(write("d.csv", "x;c\n1,250;a\n" + ones + "2,5;a\n")).constants["center"][0] == 40_003.75 / 40_002
    )
    with pytest.raises(sb.DataError, match="could be a decimal or a thousands mark: line 40,002"):
        fit(write("d.csv", "x;c\n" + ones + "1.250;a\n"))
    with pytest.raises(sb.DataError, match="line 40,002 looks like a totals row"):
        fit(write("d.csv", "x;c\n" + ones + "40000;\n"))
    with pytest.raises(sb.DataError, match=r"line 40,007 \('oops'\)"):
        fit(write("d.csv", 'title\n\nx;c\n2;"two\nlines"\n\n' + ones + "oops;a\n"))
    with pytest.raises(sb.DataError, match="line 40,002 is not UTF-8"):
        fit(write("d.csv", f"x;c\n{ones}2;é\n".encode("cp1252")))


def test_a_quoted_value_across_blocks(cli):
    note = "line\n" * 30_000
    fit({"x": [1, 3]}).save("a.parquet")
    cli("transform", "a.parquet", write("d.csv", f'x,note\n1,"{note}"\n3,b\n'), "-o", "z.parquet")
    assert pl.read_parquet("z.parquet")["note"].to_list() == [note, "b"]


@pytest.mark.parametrize("before", ["", "x,c\n" + "1,a\n" * 200])
def test_a_line_past_the_limit(before):
    with pytest.raises(
        sb.DataError, match=f"line {before.count(chr(10)) + 1} is longer than the limit of 16 MB"
    ):
        fit(write("d.csv.gz", gzip.compress((before + "1" * (17 * 2**20)).encode(), 1)))


def test_missing_markers():
    cells = ["2,0", "6", "", "NA", "n/a", "#N/A", "NaN", "NULL", " ? ", "-200", "-200,0"]
    write("d.csv", "k;x\n" + "".join(f"k;{cell}\n" for cell in cells))
    artifact = fit("d.csv", missing="mean", reading={"missing_values": ["?", -200]})
    assert artifact.constants.select("center", "missing").row(0) == (4, 9)
    typed = pl.DataFrame({"x": [2, 6, -999.9]}, {"x": pl.Float32}, strict=False)
    assert constants(fit(typed, missing="mean", reading={"missing_values": [-999.9]}))["x"][0] == 4


def test_a_blank_line_in_a_single_column_is_a_missing_value():
    assert fit(write("d.csv", "x\n1\n\n3\n\n\n"), missing="mean").constants.select("count", "missing").row(
        0
    ) == (2, 1)


def test_a_level_is_the_same_in_any_format():
    forms = [
        write("a.csv", "c,k\n20,1\n3,1\n"),
        write("b.csv", "c,k\n20.0,1\n 3 ,1\n"),
        {"c": [20, 3]},
        {"c": [20.0, 3.0]},
    ]
    assert {fit(form, categorical=["c"]).manifest.categories[0].levels for form in forms} == {("20", "3")}
    words = fit(write("c.csv", "c\nNone\nNA\nnull\n007\n7\n"), categorical=["c"])
    assert words.manifest.categories[0].levels == ("007", "7", "NA", "None", "null")
    flags = fit({"c": [True, False]}, categorical=["c"], ddof=0)
    assert flags.transform(pl.DataFrame({"c": ["TRUE", "False"]}))["c=true"].to_list() == [1, -1]


def test_passed_through_columns_keep_their_text(cli):
    fit({"x": [1, 3], "y": [1, 2]}, target="y", model={"penalty": 0}).save("a.parquet")
    rows = [("007", "1.50", " a ", "NA"), ("1e3", "=1+1", 'say "hi",\nthen', "01/02/2024")]
    write("d.csv", pl.DataFrame(rows, list("abcd"), orient="row").with_columns(x=pl.Series(["1.0", "3"])))
    for command in ("transform", "predict"):
        cli(command, "a.parquet", "d.csv", "-o", "z.parquet")
        assert pl.read_parquet("z.parquet")[list("abcd")].rows() == rows
        assert pl.read_parquet("z.parquet")["x"].dtype == pl.Float64


def test_reading_settings_travel_and_flags_override_them(cli):
    german = write("de.csv", "größe;k\n1.000;a\n3.000;b\n?;c\n".encode("cp1252"))
    reading = {"thousands": ".", "encoding": "cp1252", "missing_values": ["?"]}
    fit(german, numeric=["größe"], missing="mean", ddof=0, reading=reading).save("a.parquet")
    cli("transform", "a.parquet", german, "-o", "de.parquet")
    english = write("en.csv", 'größe,k\n"1,000",a\n3000.0,b\n-,c\n')
    cli("transform", "a.parquet", english, "-o", "en.parquet", status=3)
    cli(
        "transform",
        "a.parquet",
        english,
        "-o",
        "en.parquet",
        "--encoding",
        "utf-8",
        "--thousands",
        ",",
        "--missing-value",
        "-",
    )
    assert (
        pl.read_parquet("de.parquet")["größe"].to_list()
        == pl.read_parquet("en.parquet")["größe"].to_list()
        == [-1, 1, 0]
    )


DAYS = [date(2024, 1, 2), date(2024, 1, 31), date(2024, 2, 1), date(2024, 3, 1)]
BY_DAY = {"method": "time", "column": "day", "validation_from": date(2024, 2, 1)}


def dated(days, spelling):
    return write(
        "d.csv", pl.DataFrame({"day": [day.strftime(spelling) for day in days], "x": range(len(days))})
    )


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y-%m-%d",
        "%Y/%m/%d",
        "%Y%m%d",
        "%d/%m/%Y",
        "%-m/%-d/%Y",
        "%d.%m.%Y 23:59",
        "%d %b %Y",
        "%B %d, %Y",
        "%d-%b-%Y",
        "%m/%d/%Y 11:59:59 PM",
        "%Y-%m-%dT00:00:00.5+05:30",
    ],
)
def test_dates_with_one_reading(spelling):
    assert constants(fit(dated(DAYS, spelling), split=BY_DAY))["x"][0] == 0.5


def test_a_spreadsheets_day_numbers_are_named():
    with pytest.raises(sb.DataError, match=r"spreadsheet's day number.*line 2 \('45293'\)"):
        fit(write("d.csv", "day,x\n45293,1\n45400,2\n"), split=BY_DAY)


@pytest.mark.parametrize(
    ("spelling", "message"),
    [("%d/%m/%Y", r"ambiguous date.*line 2 \('02/01/2024'\)"), ("%d/%m/%y", "no readable date")],
)
def test_dates_with_two_readings(spelling, message):
    path = dated([DAYS[0], date(2024, 1, 5), *DAYS[2:]], spelling)
    with pytest.raises(sb.DataError, match=rf"(?s){message}.*data\.date_format"):
        fit(path, split=BY_DAY)
    assert constants(fit(path, split=BY_DAY, reading={"date_format": spelling}))["x"][0] == 0.5


@settings(max_examples=60 if IS_THOROUGH else 15)
@given(st.data())
def test_any_dialect_gives_the_same_constants(data):
    def pick(*options):
        return data.draw(st.sampled_from(options))

    random = np.random.default_rng(data.draw(st.integers(0, 99)))
    table = pl.DataFrame(
        {
            "day": [date(2024, 1, 1) + timedelta(2 * row) for row in range(25)],
            "größe cm": pl.Series(
                np.where(np.arange(25) % 7 == 3, np.nan, random.normal(0, 5000, 25).round(2)),
                nan_to_null=True,
            ),
            "cost": random.integers(0, 999, 25),
            "region": random.choice(["a;b", "c,d", 'e"f', "NA", "é|"], 25),
        }
    )
    separator, pad, decimal, always = pick(*",;\t|"), pick("", " "), pick(".", ","), pick(True, False)
    grouping, marker, spelling = (
        pick("", ","),
        pick("", "NA", "#N/A", "-200"),
        pick("%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y"),
    )

    def cell(value):
        if isinstance(value, float):
            value = f"{value:{grouping}.2f}".translate({44: ".", 46: ","} if decimal == "," else {})
        text = (
            marker if value is None else value.strftime(spelling) if isinstance(value, date) else str(value)
        )
        return (
            pad
            + ('"' + text.replace('"', '""') + '"' if always or set(text) & {separator, '"'} else text)
            + pad
        )

    table = table[data.draw(st.permutations(table.columns))]
    rows, trailing = (
        [list(map(pick(str, str.upper, str.title), table.columns)), *table.rows()],
        pick("", separator),
    )
    lines = [separator.join(map(cell, row)) + trailing for row in rows]
    lines.insert(data.draw(st.integers(1, 26)), pick("", " ", separator * 3))
    above, ending = (
        pick([], ["Export; made 1,5 days ago", ""], [f"sep={separator}"]),
        pick("\n", "\r\n", "\r"),
    )
    text = (
        pick("", "\ufeff")
        + unicodedata.normalize(pick("NFC", "NFD"), ending.join(above + lines))
        + pick("", ending)
    )
    path = write("d.csv.gz", gzip.compress(text.encode())) if pick(True, False) else write("d.csv", text)
    options = {"split": BY_DAY, "missing": "mean", "reading": {"missing_values": [-200]}, **COLUMNS}
    assert fit(path, **options).constants.equals(fit(table, **options).constants)
