"""Numbers and layouts as people and programs write them."""

import gzip

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import scalebook as sb
from scalebook.config import Reading
from scalebook.design.checks import checked
from scalebook.sources import values
from scalebook.sources.contract import Contract
from scalebook.sources.file_source import FileSource
from scalebook.sources.tasks import Inputs, batches
from support import IS_THOROUGH, constants, fit, write

BY_PART = {"method": "column", "column": "part"}


def read(path, keep_text=False, rows=1000, **units):
    """The numbers in x, the texts in c, and each row's line."""
    contract = Contract((("x", "number"),), (("c", "category"),), units)
    source, cells_read = (
        checked(Inputs.of_parts(FileSource([str(path)]).sound_parts(), contract, Reading())),
        [],
    )
    for task in source.tasks(None, rows, keep_text=keep_text, workers=2):
        for batch in batches(task):
            numbers = pl.Series(values.number(batch, "x"), nan_to_null=True)
            batch.raise_faults()
            texts = batch.column("c") if "c" in batch.frame else [None] * len(batch)
            cells_read += zip(numbers, texts, map(int, batch.places), strict=True)
    return cells_read


def test_an_accountants_numbers(tmp_path):
    cells = ['" $(1,200.50)"', '" $3,000.50 "', '" $-   "', "610-", '"1,36,170.00"', "-$5", "($6)"]
    write("d.csv", "c,x\n" + "".join(f"a,{cell}\n" for cell in cells))
    assert [row[0] for row in read(tmp_path / "d.csv", x="$")] == [-1200.5, 3000.5, 0, -610, 136170, -5, -6]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("d.txt", 'c          x\nup       1.5\n"a b"   12.5\n'),
        ("d.dat", '"c" "x"\n"1" "up" 1.5\n"2" "a b" 12.5\n'),
        ("d.data", "c\tx\n1\tup\t1.5\n2\ta b\t12.5\n"),
        ("d", "c,x\nup,1.5\na b,12.5\n"),
        ("d.csv", "x,note,note,c\n1.5,u,v,up\n12.5,w,z,a b\n"),
    ],
)
def test_other_layouts(cli, tmp_path, name, text):
    assert [row[:2] for row in read(tmp_path / write(name, text))] == [(1.5, "up"), (12.5, "a b")]
    assert 'numeric = ["x"]' in cli("init", name).out.replace('"column_1", ', "")


def test_decimal_commas_without_quotes_are_not_row_names():
    with pytest.raises(sb.DataError):
        fit(write("d.csv", "x,c\n1,5,a\n2,5,b\n3,7,a\n"))


def test_a_quoted_value_past_the_limit():
    content = gzip.compress(b'x,c\n1,"' + b"line\n" * 2**22 + b'"\n', 1)
    with pytest.raises(sb.DataError, match="line 2 has a quoted value that runs past the limit of 16 MB"):
        fit(write("d.csv.gz", content))


@pytest.mark.parametrize("cell", ["2,5", "1,234.5"])
def test_validation_cells_do_not_settle_the_marks(cell):
    path = write("d.csv", f"part;x\ntrain;1,250\ntrain;2,500\ntrain;3,750\nvalidation;{cell}\n")
    with pytest.raises(sb.DataError, match=r"data\.decimal"):
        fit(path, split=BY_PART)


NUMBERS = st.sampled_from(
    ["1", "-20", "1,250", "2.500", "2,5", "3.25", "1.234,5", "1,234.5", "", "NA", "1e3"]
)


@settings(max_examples=60)
@given(
    st.lists(NUMBERS, min_size=2, max_size=4),
    st.lists(st.lists(NUMBERS, min_size=3, max_size=3), min_size=2, max_size=2),
)
def test_no_later_cell_moves_a_constant(training, others):
    def outcome(later):
        parts = ["validation", "production", "validation"] + ["train"] * (len(training) + 1)
        rows = "".join(f"{part};{cell}\n" for part, cell in zip(parts, [*later, *training, "7"], strict=True))
        try:
            return constants(fit(write("d.csv", f"part;x\n{rows}"), split=BY_PART, missing="mean"))
        except sb.DataError as error:
            return error.remedy

    assert outcome(others[0]) == outcome(others[1])


CELLS = st.sampled_from(
    ["1", " 2.5", "-0.125", "1e-3", "+4", "", "NA", "nan", "N/A", '"7.5"', "(3)", "1 200"]
)
TEXTS = st.sampled_from(["a", "", '"b,c"', '"d\ne"', ' "f" ', '"g""h"', '5" pipe', "é", "\ufeffz"])


@settings(max_examples=120 if IS_THOROUGH else 30)
@given(st.data())
def test_the_quick_and_the_strict_path_agree_wherever_blocks_are_cut(tmp_path, monkeypatch, data):
    # Without quotes and markers, a block goes to another library.
    plain = (
        st.sampled_from(["a", "", " ", "x^", "NA", "\ufeffz"]),
        st.sampled_from(["", " ", "\t2", "+1.", "nan"]),
    )
    texts, cells = data.draw(st.sampled_from([(TEXTS, CELLS), plain]))
    rows = data.draw(
        st.lists(st.tuples(texts, st.floats(-1e9, 1e9).map(repr) | cells), min_size=1, max_size=150)
    )
    ending = data.draw(st.sampled_from(["\n", "\r\n", "\r", "\n\n"]))
    path = tmp_path / write("d.csv", ending.join(["c,x,id", "a,0.5,0", *(f"{c},{x},1" for c, x in rows)]))
    with monkeypatch.context() as patch:
        patch.setattr("scalebook.sources.blocks._is_tidy", lambda *_: False)
        strict = read(path, keep_text=True)
    with monkeypatch.context() as patch:
        for name in ("_FIRST_BLOCK", "_BLOCK"):
            patch.setattr(f"scalebook.sources.text_file.{name}", data.draw(st.integers(8, 400)))
        assert read(path, rows=data.draw(st.integers(1, 60))) == strict
    assert len(strict) == len(rows) + 1


@settings(max_examples=150)
@given(st.integers(0, 10**6))
def test_damaged_text_is_read_or_refused(tmp_path, seed):
    random = np.random.default_rng(seed)
    content = bytearray(b'Title\nc,x,note\na,1.5,"u, v"\nb,2,\nTotal,3.5,\nb,4,"w\nz"\n\nSource: here\n')
    for _ in range(random.integers(1, 8)):
        at = random.integers(len(content))
        content[at : at + random.integers(3)] = bytes(
            random.choice(list(b'",;\t \r\n\0\xff\xc31.-e'), 2).tolist()
        )
    try:
        lines = [row[2] for row in read(tmp_path / write("d.csv", bytes(content)), keep_text=seed % 2)]
    except sb.DataError as error:
        lines = [] if "d.csv" in error.problem else None
    assert lines == sorted(set(lines))


def test_a_training_constant_to_a_few_units_in_the_last_place():
    with pytest.raises(sb.DataError, match="constant"):
        fit({"x": [0.1 + 0.2, 0.3, 0.3]})
    assert constants(fit({"x": [1e15, 1e15 + 2]}, ddof=0))["x"][1] == 1


@pytest.mark.parametrize("text", ["x\n950\n1.234\n12.291\n", "c,x\na,1.234\nb,12.291\nc,950\n"])
def test_a_whole_number_that_fits_only_thousands_asks_for_the_marks(text):
    with pytest.raises(sb.DataError, match="could be a decimal or a thousands mark"):
        fit(write("d.csv", text))
    assert constants(fit("d.csv", reading={"thousands": "."}))["x"][0] == 4825
    assert constants(fit("d.csv", reading={"decimal": "."}))["x"][0] == pytest.approx(321.175)


@pytest.mark.usefixtures("small_tasks")
def test_the_whole_numbers_may_be_far_from_the_others():
    with pytest.raises(sb.DataError, match="could be a decimal or a thousands mark"):
        fit(write("d.csv", "c,x\n" + "a,950\n" * 70_000 + "b,250.000\n"))


@pytest.mark.parametrize(
    "cells",
    [
        "1.234 2.500 950.000",
        "1.234 0 2.125",
        "1.234 2 3.456",
        "101.325 100 99.875",
        "1.234 950 0.125",
        "1.234 1500",
    ],
)
def test_ordinary_numbers_with_three_decimals(cells):
    path = write(
        "d.csv", "x,count\n" + "".join(f"{cell},{950 + row}\n" for row, cell in enumerate(cells.split()))
    )
    center = constants(fit(path, numeric=["x", "count"]))["x"][0]
    assert center == pytest.approx(np.mean(list(map(float, cells.split()))))
