"""Which rows land where."""

from datetime import UTC, date, datetime, timedelta

import duckdb
import polars as pl
import pytest

import scalebook as sb
from support import fit, key_words, motor_job, policies, write


def parts(cli, source, split, **data):
    job = motor_job(data={"source": source, **data}, split=split, columns={"numeric": ["age"]}, model=None)
    names = [
        name
        for name in cli("run", job, "--json").json["files"]
        if name.startswith(("train", "valid", "prod"))
    ]
    return {
        name.partition(".")[0]: pl.read_parquet(f"out/{name}")["id"].cast(int).to_list() for name in names
    }


def test_a_composite_key_can_be_recomputed_in_sql(cli):
    data = policies().with_columns(day=pl.lit(date(2024, 2, 29)) + pl.duration(days=pl.col("id") % 50))
    split = {"method": "key", "key": ["region", "day"], "seed": 3, "validation": 0.3}
    query = """SELECT id FROM 'd.parquet'
        WHERE ('0x' || sha256('3:' || region || chr(31) || day)[1:8])::UBIGINT / 4294967296 < 0.3"""
    sides = parts(cli, write("d.parquet", data), split)
    assert sides["validation"] == [row[0] for row in duckdb.sql(query).fetchall()]
    assert sides == parts(cli, write("d.csv", data), split)


@pytest.mark.usefixtures("small_tasks")
def test_random_hashes_the_row_number_over_the_sorted_paths(cli):
    data = policies(900)
    files = [write("b.csv", data[300:]), write("a.parquet", data[:300])]
    expected = [row for row in range(900) if key_words(row)[0] / 2**32 < 0.2]
    assert parts(cli, files, {"method": "random"})["validation"] == expected


@pytest.mark.parametrize("name", ["d.parquet", "d.csv"])
@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
def test_time_follows_the_columns_own_clock(cli, name, zone):
    times = [
        "2025-01-01 00:00",
        "2025-06-01 00:00",
        "2025-12-31 23:59",
        "2026-01-01 00:00",
        "2026-02-01 00:30",
    ]
    data = policies(5).with_columns(t=pl.Series(times).str.to_datetime().dt.replace_time_zone(zone))
    split = {
        "method": "time",
        "column": "t",
        "validation_from": date(2026, 1, 1),
        "production_from": date(2026, 2, 1),
    }
    assert parts(cli, write(name, data), split) == {"train": [0, 1, 2], "validation": [3], "production": [4]}
    instant = {"method": "time", "column": "t", "validation_from": datetime(2026, 1, 1, tzinfo=UTC)}
    if zone:
        assert parts(cli, name, instant) == {"train": [0, 1, 2, 3], "validation": [4]}
    else:
        with pytest.raises(sb.DataError, match="has no time zone"):
            fit(name, numeric=["age"], split=instant)


@pytest.mark.parametrize("hours", [(9, -8), (1, 0)])
@pytest.mark.parametrize("layout", ["one file", "text files", "zoned files"])
def test_times_of_several_zones_are_split_by_instant(cli, hours, layout):
    midnight = datetime(2026, 1, 1, tzinfo=UTC)
    instants = [midnight + timedelta(minutes=20 * (row - 30)) for row in range(60)]
    zones = [f"Etc/GMT{-offset:+}" for offset in hours]
    rows = policies(60).with_columns(t=pl.Series(instants))
    halves = [
        rows.gather_every(2, half).with_columns(pl.col("t").dt.convert_time_zone(zone))
        for half, zone in enumerate(zones)
    ]
    if layout != "zoned files":
        halves = [half.with_columns(pl.col("t").dt.to_string("%FT%T%:z")) for half in halves]
    for number, table in enumerate([pl.concat(halves)] if layout == "one file" else halves):
        write(f"d/{number}.parquet", table)
    split = {"method": "time", "column": "t", "validation_from": date(2026, 1, 1)}
    job = motor_job(data={"source": "d"}, split=split, columns={"numeric": ["age"]}, model=None)
    assert "taken in UTC" in cli("fit", job, "-o", "a.parquet").err
    artifact = sb.load("a.parquet")
    assert artifact.constants["center"][0] == pytest.approx(rows["age"][:30].mean())
    assert [artifact.split(half)["train"].height for half in halves] == [15, 15]
    cli("verify", "--recompute", "--store", "store")


def test_summer_time_is_no_other_zone():
    times = ["2025-07-01T12:00+02:00", "2025-12-31T23:30+01:00", "2026-01-01T00:30+01:00"]
    split = {"method": "time", "column": "t", "validation_from": date(2026, 1, 1)}
    assert fit({"x": [1, 2, 3], "t": times}, numeric=["x"], split=split).manifest.rows.validation == 1


def test_the_time_column_may_be_a_feature():
    artifact = fit(
        {"x": [2000, 2002, 2009]}, split={"method": "time", "column": "x", "validation_from": 2005}
    )
    assert artifact.constants["center"][0] == 2001


def test_sources_that_are_already_apart(cli):
    files = {
        "validation": write("v.csv", policies(30, 20)),
        "production": write("p.parquet", policies(10, 99).drop("cost")),
    }
    sides = parts(cli, write("t.parquet", policies(100)), {"method": "none"}, **files)
    assert sides == {
        "train": [*range(100)],
        "validation": [*range(600, 630)],
        "production": [*range(990, 1000)],
    }
    assert sb.load("out/artifact.parquet").constants["center"][0] == pytest.approx(
        policies(100)["age"].mean()
    )
    mixed = parts(cli, "t.parquet", {"method": "random"}, **files)
    assert sorted(mixed["train"] + mixed["validation"]) == sides["train"] + sides["validation"]


@pytest.mark.parametrize(
    ("column", "split", "message"),
    [
        ([1.0, 2.5, 2.0**53], {"method": "key", "key": "k"}, "too large to be exact: row 2 .*, row 3"),
        ([True, False, True], {"method": "key", "key": "k"}, "k is Boolean, not a key"),
        ([1, None, 3], {"method": "key", "key": "k"}, "column k has no key: row 2"),
        (["train", "test", "train"], {"method": "column", "column": "k"}, r"or production: row 2 \('test'\)"),
        (
            [date(2020, 1, 1), None, None],
            {"method": "time", "column": "k", "validation_from": "2021-01-01"},
            "no time to split by",
        ),
        (
            [date(2020, 1, 1)] * 3,
            {"method": "time", "column": "k", "validation_from": "2021-01-01"},
            "no validation rows.*3 train",
        ),
        ([1, 2, 3], {"method": "random", "validation": 1e-9}, "no validation rows"),
    ],
)
def test_refusals(column, split, message):
    with pytest.raises(sb.DataError, match=message):
        fit({"x": [1, 2, 3], "k": column}, split=split)


def test_validation_must_have_rows_of_its_own():
    source = write("t.csv", "x\n1\n2\n")
    for content, message in (("x\n", "has no rows"), ("x\n1\n2\n", "is a copy of the source")):
        with pytest.raises(sb.DataError, match=message):
            fit(source, reading={"validation": write("v.csv", content)})
    with pytest.raises(sb.ConfigError, match="is in both"):
        fit("*.csv", reading={"validation": "v.csv"})


@pytest.mark.parametrize("name", ["d.csv", "d.parquet"])
def test_a_whole_float_is_the_same_key_as_its_integer(name):
    rows = pl.DataFrame({"k": range(17850, 17950), "x": [row**2 for row in range(100)]})
    split = {"method": "key", "key": "k"}
    as_floats = write(name, rows.cast({"k": pl.Float64}))
    assert fit(as_floats, split=split).constants.equals(fit(rows, split=split).constants)


def test_a_key_that_a_spreadsheet_turned_into_a_float():
    with pytest.raises(sb.DataError, match=r"written as a float.*line 2 \('7.000'\), line 3 \('1.23E\+11'\)"):
        fit(write("d.csv", "k,x\n7.000,1\n1.23E+11,2\n"), split={"method": "key", "key": "k"})
