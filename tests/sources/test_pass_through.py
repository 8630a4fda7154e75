"""Columns that are not features keep their values, or the job says why they cannot."""

from datetime import datetime
from decimal import Decimal

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support import fit, write


@pytest.fixture(autouse=True)
def _artifact():
    fit({"x": [1, 3]}).save("a.parquet")


def files(*columns):
    for index, column in enumerate(columns):
        pq.write_table(pa.table({"x": [2], "other": column}), write(f"in/{index}.parquet", b""))
    return "in"


@pytest.mark.parametrize(
    ("value", "narrow", "wide"),
    [
        (datetime(2026, 1, 2, 3), pa.timestamp("us"), pa.timestamp("ns")),
        (Decimal("1.25"), pa.decimal128(10, 2), pa.decimal128(12, 3)),
    ],
)
def test_types_that_differ_in_width(cli, value, narrow, wide):
    cli(
        "transform", "a.parquet", files(pa.array([value], narrow), pa.array([value], wide)), "-o", "z.parquet"
    )
    assert pl.read_parquet("z.parquet")["other"].to_list() == [value, value]


def test_a_value_that_the_wider_type_cannot_hold(cli):
    source = files(pa.array([datetime(9999, 1, 1)], pa.timestamp("us")), pa.array([0], pa.timestamp("ns")))
    assert "rounded or lost" in cli("transform", "a.parquet", source, "-o", "z.parquet", status=3).err


@pytest.mark.parametrize("kind", [pa.decimal256(50, 2)])
def test_a_type_that_polars_lacks_is_in_the_way_only_when_it_is_written(cli, kind):
    source = files(pa.array([1], kind))
    cli("drift", "a.parquet", source)
    pq.write_table(pa.table({"x": [2.5, 7], "other": pa.array([1, 2], kind)}), "two.parquet")
    assert 'numeric = ["x"]' in cli("init", "two.parquet").out
    assert "Arrow type of other" in cli("transform", "a.parquet", source, "-o", "z.parquet", status=3).err


def test_nested_and_extension_types(cli):
    tags = pa.list_(pa.dictionary(pa.int32(), pa.string()))
    source = files(*(pa.array([[tag]], tags) for tag in "ab"))
    for name, read in (("z.arrow", pl.read_ipc), ("z.parquet", pl.read_parquet)):
        cli("transform", "a.parquet", source, "-o", name)
        assert read(name)["other"].to_list() == [["a"], ["b"]]
    source = files(*[pa.array(["{}"], pa.json_())] * 2)
    assert "CSV cannot hold" in cli("transform", "a.parquet", source, "-o", "z.csv", status=3).err


def test_a_footer_of_another_shape(cli):
    pl.DataFrame({"x": [2]}).write_parquet("d.parquet", metadata={"scalebook.output": '{"scaled": ["x"]}'})
    assert (
        "footer of d.parquet is damaged"
        in cli("transform", "a.parquet", "d.parquet", "-o", "z.csv", status=3).err
    )
