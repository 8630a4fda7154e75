"""JSON Lines, in which any line may bring a new key or a new kind of value."""

import gzip
import json
from pathlib import Path

import duckdb
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import scalebook as sb
from support import constants, fit, policies, write

COLUMNS = {"numeric": ["age", "mileage"], "categorical": ["region"]}


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr("scalebook.sources.text_file._FIRST_BLOCK", 64)
    monkeypatch.setattr("scalebook.sources.text_file._BLOCK", 256)


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def unscaled(source):
    """The file's rows, as a job that leaves x as it is reads them."""
    artifact = fit({"x": [0, 1]}, method="none", missing="keep")
    sb.transform(artifact, source, "read.parquet", accept=True, assume_raw=True)
    return pl.read_parquet("read.parquet")


@pytest.mark.parametrize(
    ("name", "saved"),
    [
        ("a.jsonl", str.encode),
        ("a.NDJSON", lambda text: text.replace("\n", "\r\n\r\n").encode("utf-8-sig")),
        ("a.jsonl.gz", lambda text: gzip.compress(text.rstrip().encode())),
    ],
)
def test_it_gives_the_constants_of_the_same_rows_in_a_frame(name, saved):
    rows, split = policies(), {"method": "key", "key": "id"}
    source = write(name, saved(lines(rows.to_dicts())))
    assert constants(fit(source, split=split, **COLUMNS)) == constants(fit(rows, split=split, **COLUMNS))


def test_late_floats_late_keys_long_ids_and_nested_values(small_blocks):
    records = [{"id": 2**53 + 1 + row, "x": row, "day": "2026-01-01"} for row in range(50)]
    records += [{"x": 50.7, "id": 1, "late": {"a": [1, "é"]}, "huge": 2**70, "flag": True}, {}]
    rows = unscaled(write("a.jsonl", lines(records)))
    for key in ("id", "x", "day", "flag"):
        assert rows[key].to_list() == [record.get(key) for record in records]
    assert rows["late", "huge"].row(50) == ('{"a": [1, "é"]}', str(2**70))


VALUES = st.one_of(st.none(), st.integers(-(2**52), 2**52), st.floats(-1e99, 1e99))


@given(st.lists(st.tuples(VALUES, st.booleans()), max_size=30))
def test_every_number_keeps_its_bits_in_quotes_or_not(small_blocks, cells):
    records = [{"x": repr(value) if is_quoted and value else value} for value, is_quoted in cells]
    rows = unscaled(write("a.jsonl", lines([{"x": 0}, *records])))
    assert rows["x"].to_list() == [0, *(value for value, _ in cells)]


def test_the_point_of_a_bare_number_is_never_a_thousands_mark():
    source = write("a.jsonl", lines([{"x": "1.234,5"}, {"x": 1.234}]))
    with pytest.raises(sb.DataError, match="line 2"):
        fit(source, reading={"thousands": "."})


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b'{"x": 3.', "line 42 is not valid JSON"),
        (b'{"x": 1} {"x": 2}', "line 42 is not valid JSON"),
        (b'{"x": 1, "x": 2}', "line 42 is not valid JSON .the key 'x' comes twice"),
        (b'{"x": 1, "c": "\\ud800"}', "line 42 is not valid JSON"),
        (b'{"x": ' + b"[" * 10**5 + b"]" * 10**5 + b"}", "line 42 is not valid JSON"),
        (b"null", "line 42 is not a JSON object"),
        (b'{"x": 1, "c": "\xe9"}', "line 42 is not UTF-8"),
        (b'{"x": "many"}', "not a number: line 42"),
        (b'{"x": [1]}', "not a number: line 42"),
        (b'{"x": true}', "not a number: line 42"),
        (b'{"x": 9007199254740993}', "not exact in Float64: line 42"),
        (b'{"y": 1}', "missing value: line 42"),
    ],
    ids=range(12),
)
def test_a_bad_line_is_named(small_blocks, line, message):
    source = write("a.jsonl", lines({"x": row / 2} for row in range(40)).encode() + b"\n" + line)
    with pytest.raises(sb.DataError, match=message):
        fit(source)


def test_a_folder_is_written_as_json_lines_that_duckdb_reads(cli):
    artifact = fit(policies(), **COLUMNS)
    artifact.save("a.parquet")
    for day in (1, 2):
        bad = {"id": 2**60 + day, "age": "old", "mileage": 0.1 + 0.2, "region": "city"}
        write(f"in/day={day}/a.jsonl", lines([*policies(seed=day).to_dicts(), bad]))
        cli("transform", "a.parquet", "in", "-o", "out", "--rejects", "rejects.jsonl")
    written = duckdb.sql("SELECT * EXCLUDE (day) FROM 'out/day=2/a.jsonl'").pl()
    assert written.rows() == artifact.transform(policies(seed=2)).rows()
    rejects = list(map(json.loads, Path("rejects.jsonl").read_text().splitlines()))
    assert [(int(row["id"]), float(row["mileage"])) for row in rejects] == [
        (2**60 + day, 0.1 + 0.2) for day in (1, 2)
    ]


def test_an_infinite_value_is_not_written_as_null():
    source = write("a.parquet", pl.DataFrame({"x": [1.0], "other": [float("inf")]}))
    with pytest.raises(sb.DataError, match="cannot hold the infinite value in other"):
        sb.transform(fit({"x": [0, 1]}), source, "out.jsonl")
    assert not Path("out.jsonl").exists()
