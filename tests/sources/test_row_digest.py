"""The ledger keeps digests of rows, so the method is checked against hashlib."""

import hashlib
import json
import struct
from datetime import date

import polars as pl
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from scalebook.sources.row_digest import RowTotal, hashes_of

SCHEMA = {"number": pl.Float64, "count": pl.Int64, "text": pl.String, "day": pl.Date, "flag": pl.Boolean}
CELLS = (st.floats(), st.integers(-(2**63), 2**63 - 1), st.text(max_size=4), st.dates(), st.booleans())
ROWS = st.lists(st.tuples(*(st.none() | cells for cells in CELLS)), max_size=8)


def total_of(rows):
    return RowTotal.of(hashes_of(pl.DataFrame(rows, SCHEMA, orient="row").to_arrow()))


def sha256_of_json(value):
    return hashlib.sha256(json.dumps(value, separators=(",", ":")).encode()).hexdigest()


def cell_bytes(cell):
    if isinstance(cell, float):
        return struct.pack("<d", float("nan") if cell != cell else cell)
    if isinstance(cell, str):
        return hashlib.sha256(cell.encode()).digest()[:8]
    return struct.pack("<q", (cell - date(1970, 1, 1)).days if isinstance(cell, date) else cell)


@given(ROWS)
def test_it_is_as_the_manual_says(rows):
    sums = [0] * 4
    for row in rows:
        present = {name: cell for name, cell in sorted(zip(SCHEMA, row, strict=True)) if cell is not None}
        of_names = struct.pack("<Q", sum(int(sha256_of_json(name)[:16], 16) for name in present) % 2**64)
        cells = map(cell_bytes, present.values())
        numbers = struct.unpack("<4Q", hashlib.sha256(of_names + b"".join(cells)).digest())
        sums = [(total + number) % 2**64 for total, number in zip(sums, numbers, strict=True)]
    assert total_of(rows).sha256 == sha256_of_json([len(rows), *sums])


@given(ROWS, ROWS)
def test_order_and_division_do_not_count(first, second):
    assert total_of(first + second) == total_of(second[::-1]).merge(total_of(first))


def test_each_value_of_other_types_counts():
    for values in ([[1], [2], [], None], [{"a": 1}, {"a": None}, None], [b"a", b"", None]):
        assert len(set(hashes_of(pa.table({"x": values}))[:, 0])) == len(values)
