"""Columns of one name, and pandas' intervals."""

import subprocess
import sys

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

import scalebook as sb
from support import constants, fit, require_everything

BANDED = {"numeric": ["x"], "categorical": ["band"], "missing": "mean"}


@pytest.mark.parametrize(
    ("path", "save"),
    [
        ("d.parquet", pq.write_table),
        ("d.parquet", lambda table, path: pq.write_table(table, path, row_group_size=1)),
        ("d.arrow", pyarrow.feather.write_feather),
    ],
)
@pytest.mark.parametrize("first", [["a", "b"], [{"u": 1, "v": [2]}, {"u": 3, "v": []}]])
def test_two_unused_columns_of_one_name(cli, path, save, first):
    save(pa.table([first, [7, 8], [1.0, 3.0]], names=["note", "note", "x"]), path)
    artifact = fit(path, ddof=0)
    assert constants(artifact)["x"] == (2, 1)
    artifact.save("a.parquet")
    cli("transform", "a.parquet", path, "-o", "z.parquet")
    written = pl.read_parquet("z.parquet").to_dict(as_series=False)
    assert written == {"note (column 1)": first, "note (column 2)": [7, 8], "x": [-1, 1]}
    with pytest.raises(sb.DataError, match="columns 1, 2 are each named 'note'"):
        fit(path, numeric=["note"])


def test_two_unused_columns_of_one_name_in_a_frame():
    table = pa.table([["a", "b"], [7, 8], [1.0, 3.0]], names=["note", "note", "x"])
    artifact = fit(table, ddof=0)
    assert artifact.transform(table).equals(table.set_column(2, "x", [[-1.0, 1.0]]))
    scaled = artifact.transform(pd.DataFrame([["a", 7, 1.0], ["b", 8, 3.0]], columns=table.column_names))
    assert (list(scaled), scaled.to_numpy().tolist()) == (table.column_names, [["a", 7, -1], ["b", 8, 1]])


def banded(kind):
    frame = pd.DataFrame({"x": [1.0, 5, 20, 30, 7]})
    bands = {
        "cut": pd.cut(frame["x"], [0, 9, 99]),
        "quantiles": pd.qcut(frame["x"], 2),
        "whole": pd.arrays.IntervalArray.from_tuples([(0, 9), (0, 9), (9, 99), (9, 99), (0, 9)]),
        "left": pd.arrays.IntervalArray.from_tuples([(1e-5, 2), (2, 3.5), None, (2, 3.5), (1e-5, 2)], "left"),
    }
    return frame.assign(band=bands[kind])


@pytest.mark.parametrize("kind", ["cut", "quantiles", "whole", "left"])
def test_an_interval_is_its_text_in_frames_and_records(kind):
    frame = banded(kind)
    artifact = fit(frame, **BANDED)
    assert artifact.constants.equals(fit(frame.astype({"band": "string"}), **BANDED).constants)
    expected = artifact.transform(frame).to_dict("records")
    assert artifact.transform(pa.Table.from_pandas(frame)).to_pylist() == expected
    assert list(map(artifact.transform_record, frame.to_dict("records"))) == expected


@pytest.mark.parametrize("kind", ["whole", "left"])
def test_an_interval_in_parquet(cli, kind):
    frame = banded(kind)
    frame.to_parquet("d.parquet")
    assert fit("d.parquet", **BANDED).constants.equals(fit(frame, **BANDED).constants)
    fit(frame).save("a.parquet")
    for output in ("z.parquet", "z.csv"):
        cli("transform", "a.parquet", "d.parquet", "-o", output)
    assert pd.read_parquet("z.parquet")["band"].equals(frame["band"])
    assert pd.read_csv("z.csv")["band"].astype("string").equals(frame["band"].astype("string"))


def test_a_file_that_pandas_cannot_open_itself_is_refused():
    banded("cut").to_feather("d.arrow")
    with pytest.raises(sb.DataError, match=r"extension type cannot be restored|not a readable Arrow"):
        fit("d.arrow", **BANDED)


def test_a_missing_value_does_not_rename_the_intervals():
    artifact = fit(banded("cut"), **BANDED)
    record = {"x": 20.0, "band": pd.Interval(9, 99)}
    assert artifact.transform_record(record | {"band": pd.Interval(9.0, 99.0)}) == artifact.transform_record(
        record
    )


def test_intervals_are_read_before_pandas_has_registered_their_type():
    require_everything()
    banded("whole").to_parquet("d.parquet")
    banded("cut").to_feather("d.arrow")
    for path in ("d.parquet", "d.arrow"):
        ran = subprocess.run(
            [sys.executable, "-m", "scalebook", "init", path], capture_output=True, check=True
        )
        assert b'categorical = ["band"]' in ran.stdout
