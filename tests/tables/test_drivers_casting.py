"""Rows take a table's types only where no value changes."""

from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from scalebook.errors import DataError
from scalebook.tables.casting import check_columns, conformed

TEXT, ZONED = pa.large_string(), pa.timestamp("us", "UTC")


def converted(values, arrow_type):
    return conformed(pa.table({"x": values}), pa.schema({"x": arrow_type}), "delta:/t")["x"]


@pytest.mark.parametrize(
    ("values", "arrow_type", "expected"),
    [
        ([2.0, None], pa.int64(), [2, None]),
        ([0.5, float("inf"), float("nan")], pa.float32(), [0.5, float("inf"), float("nan")]),
        (
            [0.1, 1e-7, 1e15],
            pa.decimal128(23, 7),
            [Decimal("0.1000000"), Decimal("1e-7"), Decimal("1000000000000000.0000000")],
        ),
        ([Decimal("0.10")], pa.float64(), [0.1]),
        ([Decimal("12.00")], pa.int16(), [12]),
        ([12], pa.decimal128(4, 2), [Decimal("12.00")]),
        ([12], TEXT, ["12"]),
        (["7", "-3"], pa.int32(), [7, -3]),
        (["2027-01-02"], pa.date32(), [date(2027, 1, 2)]),
        (["2027-01-02 03:04:05"], pa.timestamp("us"), [datetime(2027, 1, 2, 3, 4, 5)]),
        (pa.array(["a", None]).dictionary_encode(), TEXT, ["a", None]),
        (pa.nulls(1), pa.date32(), [None]),
        (pa.array([1000], pa.timestamp("ns")), pa.timestamp("us"), [datetime(1970, 1, 1, microsecond=1)]),
    ],
)
def test_values_that_stay_the_same_are_converted(values, arrow_type, expected):
    column = converted(values, arrow_type)
    assert column.type == arrow_type
    assert repr(column.to_pylist()) == repr(expected)


@pytest.mark.parametrize(
    ("values", "arrow_type", "example"),
    [
        ([1.0, 2.0, 1.5], pa.int64(), "1.5"),
        ([float("nan")], pa.int64(), "nan"),
        ([2.0**63], pa.int64(), "9.22"),
        ([0.5, 0.1], pa.float32(), "0.1"),
        ([1e300], pa.float32(), "1e+300"),
        ([1, 40_000], pa.int16(), "40000"),
        ([2**53 + 1], pa.float64(), "9007199254740993"),
        (pa.array([2**63], pa.uint64()), pa.int64(), "9223372036854775808"),
        ([0.125], pa.decimal128(9, 2), "0.125"),
        ([1e-60], pa.decimal128(9, 2), "1e-60"),
        ([1e60], pa.decimal128(38, 2), "1e+60"),
        ([float("nan")], pa.decimal128(9, 2), "nan"),
        ([100], pa.decimal128(4, 2), "100"),
        ([Decimal("1.005")], pa.decimal128(9, 2), "1.005"),
        ([Decimal("0.12345678901234567891")], pa.float64(), "0.12345678901234567891"),
        (["7", "007"], pa.int64(), "007"),
        (["soon"], pa.date32(), "soon"),
        ([datetime(2027, 1, 2, 3)], pa.date32(), "2027-01-02 03"),
        (pa.array([1], pa.timestamp("ns")), pa.timestamp("us"), "1970-01-01 00:00:00.000000001"),
        ([[1.5]], pa.large_list(pa.int64()), "[1.5]"),
    ],
)
def test_a_value_that_would_change_is_named(values, arrow_type, example):
    with pytest.raises(DataError, match=r"the column x of delta:/t is .*, which cannot hold the") as raised:
        converted(values, arrow_type)
    assert f"value '{example}" in raised.value.problem


@pytest.mark.parametrize(
    ("source", "target"),
    [
        (pa.float64(), TEXT),
        (pa.bool_(), pa.int64()),
        (pa.date32(), pa.int32()),
        (ZONED, pa.timestamp("us")),
        (pa.timestamp("us"), ZONED),
        (pa.struct({"a": pa.int64()}), pa.struct({"b": pa.int64()})),
    ],
)
def test_types_that_never_fit_are_refused_without_rows(source, target):
    with pytest.raises(DataError, match="values as they are"):
        check_columns(pa.schema({"x": source}), pa.schema({"x": target}), "delta:/t")


def test_columns_are_matched_by_name():
    moment = datetime(2027, 1, 2, tzinfo=UTC)
    schema = pa.schema([pa.field("at", ZONED), pa.field("n", pa.int32(), nullable=False)])
    rows = pa.table({"n": [1], "at": pa.array([moment], pa.timestamp("ms", "Asia/Kolkata"))})
    assert conformed(rows, schema, "delta:/t").equals(pa.table([[moment], [1]], schema=schema))
    with pytest.raises(DataError, match="it lacks N; the rows lack n"):
        conformed(rows.rename_columns(["N", "at"]), schema, "delta:/t")
    with pytest.raises(DataError, match="is int32 not null, which cannot hold the int64 value null"):
        conformed(pa.table({"n": [1, None], "at": [moment] * 2}), schema, "delta:/t")
