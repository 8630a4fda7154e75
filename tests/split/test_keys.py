"""A key is on one side of the split, however each file spells it."""

import string
import unicodedata
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import scalebook as sb
from support import fit, motor_job, policies, write

BY_KEY = {"method": "key", "key": "k"}
HOURS = pl.Series([datetime(2024, 1, 1) + timedelta(hours=7 * step) for step in range(90)])
DAYS = pl.Series([datetime(2024, 1, 1) + timedelta(step) for step in range(90)])
NUMBERS = pl.Series(range(90))
NANOSECONDS = (HOURS.dt.epoch("ns") + 1234).cast(pl.Datetime("ns"))
UTC = HOURS.dt.replace_time_zone("UTC")
PARIS = UTC.dt.convert_time_zone("Europe/Paris")


def two_files(first, second, suffix):
    write("d/a.parquet", pl.DataFrame({"k": first, "x": range(90)}))
    write(f"d/b{suffix}", pl.DataFrame({"k": second, "x": range(90), "other": 1}))
    return "d"


@pytest.mark.parametrize(
    ("first", "second", "suffix"),
    [
        (HOURS, HOURS, ".csv"),
        (HOURS, HOURS.dt.to_string("%F %R"), ".csv"),
        (HOURS, HOURS.dt.to_string("%F %-H:%M"), ".csv"),
        (NANOSECONDS, NANOSECONDS, ".csv"),
        (UTC, PARIS, ".parquet"),
        (UTC, PARIS, ".csv"),
        (DAYS.dt.date(), DAYS, ".parquet"),
        ([f"é{n}" for n in NUMBERS], [unicodedata.normalize("NFD", f"é{n}") for n in NUMBERS], ".parquet"),
        (NUMBERS, " " + NUMBERS.cast(str), ".parquet"),
    ],
)
def test_one_side(first, second, suffix):
    both = fit(two_files(first, second, suffix), split=BY_KEY, ddof=0)
    alone = fit("d/a.parquet", split=BY_KEY, ddof=0)
    assert both.constants["center"][0] == pytest.approx(alone.constants["center"][0], rel=1e-14)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (NUMBERS, NUMBERS.cast(str).str.zfill(3)),
        (UTC, HOURS),
        *((DAYS, DAYS.dt.to_string(form)) for form in ("%d/%m/%Y", "%Y%m%d", "%d-%b-%Y")),
        *(
            (DAYS.dt.to_string("%d/%m/%Y"), DAYS.dt.to_string(form))
            for form in ("%-d/%-m/%Y", "%d.%m.%Y", "%m/%d/%Y")
        ),
        ("ab" + NUMBERS.cast(str), "AB" + NUMBERS.cast(str)),
        (NUMBERS.cast(str).str.zfill(8), NUMBERS.cast(str).str.zfill(6)),
        *((NUMBERS + 1000, [form.format(n + 1000) for n in NUMBERS]) for form in ("{:,}", '="{}"')),
    ],
)
def test_spellings_that_may_or_may_not_be_one_key(first, second):
    with pytest.raises(sb.DataError, match="both sides of the split"):
        fit(two_files(first, second, ".csv"), split=BY_KEY)


def test_other_keys_in_each_file_are_no_other_spelling():
    first, second = (
        [f"{a}-{b:02}" for a in numbers for b in range(10)] for numbers in (range(9), range(5, 14))
    )
    assert fit(two_files(first, second, ".csv"), split=BY_KEY).manifest.rows.validation


def test_two_sources_with_the_same_bytes():
    with pytest.raises(sb.DataError, match=r"b\.csv is a copy of .*a\.csv"):
        fit([write(name, "x\n1\n2\n") for name in ("a.csv", "b.csv")])
    assert fit([write(name, "x\n") for name in "cd"] + ["a.csv"]).manifest.rows.train == 2


@pytest.mark.parametrize("apart", [True, False])
def test_keys_that_validation_shares_with_training_are_counted(cli, apart):
    training, validation = policies(100), policies(130).tail(40)
    if apart:
        data = {"source": write("t.parquet", training), "validation": write("v.csv", validation)}
        job = motor_job(data=data, split={"method": "none", "key": "id"})
    else:
        rows = pl.concat(
            [training.with_columns(part=pl.lit("train")), validation.with_columns(part=pl.lit("validation"))]
        )
        job = motor_job(write("d.parquet", rows), split={"method": "column", "column": "part", "key": "id"})
    ran = cli("run", job, "--json")
    assert ran.json["shared_keys"] == 10
    for text in (ran.err, Path("out/report.html").read_text("utf-8")):
        assert "10 validation rows" in text


@pytest.mark.parametrize("spelling", ["P{}", "Pol{}"])
@pytest.mark.parametrize("in_one_file", [True, False])
def test_keys_that_differ_only_in_case(spelling, in_one_file):
    keys = [spelling.format(number) for number in range(6000)]
    halves = [
        pl.DataFrame({"k": half, "x": range(6000)}) for half in (keys, list(map(str.lower, keys[::-1])))
    ]
    source = (
        [write("a.csv", pl.concat(halves))]
        if in_one_file
        else [write("a.csv", halves[0]), write("b.parquet", halves[1])]
    )
    with pytest.raises(sb.DataError, match="both sides of the split"):
        fit(source, split=BY_KEY)
    assert fit(source, split=BY_KEY | {"key_spelling": "as-written"}).manifest.rows.validation


def test_ids_whose_case_is_part_of_them():
    letters = np.array(list(string.ascii_letters + string.digits))
    keys = list(map("".join, np.random.default_rng(0).choice(letters, (20_000, 5))))
    assert len(set(map(str.lower, keys))) < len(set(keys))
    assert fit({"k": keys, "x": range(len(keys))}, split=BY_KEY).manifest.rows.validation


MOTOR = {"numeric": ["age", "mileage"], "categorical": ["region"], "split": {"method": "random"}}


@pytest.mark.parametrize(
    "copy",
    [
        lambda rows: rows,
        lambda rows: rows.reverse().select(reversed(rows.columns)).cast({"mileage": pl.Float32}),
        lambda rows: rows[100:],
    ],
)
@pytest.mark.usefixtures("small_tasks")
def test_one_table_in_two_formats(copy):
    write("d/p.csv", policies(900))
    write("d/p.parquet", copy(policies(900)))
    with pytest.raises(sb.DataError, match=r"p\.parquet repeats the rows of .*p\.csv"):
        fit("d", **MOTOR)
    with pytest.raises(sb.DataError, match="repeats the rows"):
        fit("d/p.csv", reading={"validation": "d/p.parquet"}, **MOTOR | {"split": {"method": "none"}})


@pytest.mark.parametrize("columns", [{}, {"numeric": ["age"]}, {"numeric": []}])
def test_files_that_share_rows_by_chance(columns):
    files = [
        write(f"{seed}.parquet", policies(rows, seed)) for seed, rows in enumerate([20, 40, 40, 90, 3000])
    ]
    assert fit(files, **MOTOR | columns).manifest.rows.validation
    with pytest.raises(sb.DataError, match="repeats the rows"):
        fit([*files, write("again.csv", policies(3000, 4))], **MOTOR | columns)
