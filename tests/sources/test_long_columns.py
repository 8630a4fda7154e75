"""Long Parquet columns are decoded a few at a time, which must change nothing."""

from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import scalebook as sb
from scalebook.sources.columnar import ParquetTable
from scalebook.sources.table import Selection
from support import constants, fit, write

NAMES = [f"x{number}" for number in range(17)]
ROWS = 3 * 2**15


@pytest.fixture
def table():
    random = np.random.default_rng(0)
    numbers = pl.DataFrame(random.normal(50, 9, (ROWS, len(NAMES))), schema=NAMES)
    return numbers.with_columns(id=pl.int_range(ROWS), y=pl.sum_horizontal(NAMES) + random.normal(size=ROWS))


def saved(table):
    table.write_parquet("long.parquet", row_group_size=2**15)
    return "long.parquet"


def test_a_file_gives_what_its_frame_gives(table):
    table[70_000, "x9"], table[5, "x16"] = None, -200.0
    options = {"numeric": NAMES[::-1], "target": "y", "model": {"penalty": 0.1}, "missing": "mean"}
    options |= {"split": {"method": "key", "key": "id"}, "reading": {"missing_values": [-200]}}
    artifact, from_frame = fit(saved(table), **options), fit(table, **options)
    np.testing.assert_allclose(
        list(constants(artifact).values()), list(constants(from_frame).values()), 1e-13
    )
    sb.transform(artifact, "long.parquet", "scaled.parquet")
    sb.predict(artifact, "long.parquet", "priced.parquet")
    assert pl.read_parquet("scaled.parquet").equals(artifact.transform(table))
    assert pl.read_parquet("priced.parquet").equals(artifact.predict(table))


@pytest.mark.parametrize("value", [None, np.nan, np.inf])
def test_a_bad_value_in_a_late_column_is_named_or_set_aside(table, value):
    artifact = fit(write("good.parquet", table[:2000]), numeric=NAMES)
    table[70_000, "x15"] = value
    with pytest.raises(sb.DataError, match=r"x15 .*row 70,?001"):
        fit(saved(table), numeric=NAMES)
    with pytest.raises(sb.DataError, match=r"x15 .*row 70,?001"):
        sb.transform(artifact, "long.parquet", "scaled.parquet")
    sb.transform(artifact, "long.parquet", "scaled.parquet", rejects="rejects.parquet")
    assert pl.read_parquet("rejects.parquet")["id", "x3"].equals(table[70_000]["id", "x3"])
    assert pl.read_parquet("scaled.parquet").equals(artifact.transform(table.filter(pl.col("id") != 70_000)))


def test_a_huge_row_group_is_not_held_in_memory():
    rows = 2**21
    table = pa.table({"x": np.random.default_rng(0).normal(size=rows)})
    pq.write_table(table, "huge.parquet", row_group_size=rows, use_dictionary=False)
    before, file = pa.total_allocated_bytes(), ParquetTable(Path("huge.parquet"), "huge.parquet")
    held = [pa.total_allocated_bytes() - before for _ in file.chunks(Selection(["x"], 2**14))]
    assert max(held) < table.nbytes / 2
