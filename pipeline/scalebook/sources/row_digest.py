"""A digest of rows that does not depend on their order, or on the files that hold them.

Each cell becomes eight bytes, and each row the SHA-256 of its cells. The rows' hashes are added up. The
ledger keeps these digests, so nothing here may change.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from scalebook.files import digest
from scalebook.sources.words import sha256_of, sha256_of_cells
from scalebook.tables.stored import Rows

Cells = NDArray[np.uint64]
RowHashes = NDArray[np.uint64]  # four numbers for each row
_NULL = np.uint64(0x7FF4_6E75_6C6C_0001)  # As a float it is a NaN that no arithmetic gives.
_CELLS_AT_ONCE = 2**17  # So many stay in the processor's cache while they are turned into rows.


@dataclass(frozen=True)
class RowTotal:
    rows: int = 0
    sums: tuple[int, ...] = (0, 0, 0, 0)  # of the hashes' four numbers, each modulo 2^64

    @classmethod
    def of(cls, hashes: RowHashes) -> "RowTotal":
        return cls(len(hashes), tuple(int(numbers.sum()) for numbers in hashes.T))

    @classmethod
    def over(cls, totals: Iterable["RowTotal"]) -> "RowTotal":
        return reduce(cls.merge, totals, cls())

    def merge(self, other: "RowTotal") -> "RowTotal":
        sums = tuple((mine + theirs) % 2**64 for mine, theirs in zip(self.sums, other.sums, strict=True))
        return RowTotal(self.rows + other.rows, sums)

    @property
    def sha256(self) -> str:
        return digest.of_value([self.rows, *self.sums])


def hashes_of(rows: Rows) -> RowHashes:
    names = sorted(rows.column_names)
    of_names = np.uint64(int(digest.of_value(names)[:16], 16))
    columns = [np.full(len(rows), of_names), *(_cells(rows[name]) for name in names)]
    hashes = np.empty((len(rows), 4), np.uint64)
    step = max(_CELLS_AT_ONCE // len(columns), 256)
    for start in range(0, len(rows), step):
        block = np.stack([cells[start : start + step] for cells in columns], axis=1)
        offsets = pa.py_buffer(np.arange(len(block) + 1) * block.strides[0])
        by_row = pa.Array.from_buffers(pa.large_binary(), len(block), [None, offsets, pa.py_buffer(block)])
        hashes[start : start + step] = sha256_of_cells(by_row).view("<u8")
    return hashes


def _cells(column: Any) -> Cells:
    """The width of a type does not count, so an int32 is as the same int64."""
    kind = column.type
    if pa.types.is_null(kind):
        return np.full(len(column), _NULL)
    if pa.types.is_floating(kind):
        numbers = column.cast(pa.float64()).to_numpy()
        is_nan = np.isnan(numbers)
        cells = (np.where(is_nan, np.nan, numbers) if is_nan.any() else numbers).view(np.uint64)
    elif pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        cells = _whole_numbers(column)
    elif pa.types.is_temporal(kind) and kind.bit_width <= 64:
        cells = _whole_numbers(column.cast(pa.int64() if kind.bit_width == 64 else pa.int32()))
    else:
        cells = _of_texts(_as_texts(column))
    if column.null_count:
        cells = np.where(column.is_null().to_numpy(), _NULL, cells)
    return np.asarray(cells)


def _whole_numbers(column: Any) -> Cells:
    filled = column.fill_null(pa.scalar(0).cast(column.type)) if column.null_count else column
    return np.asarray(filled.to_numpy().astype(np.uint64))


def _as_texts(column: Any) -> Any:
    try:
        return (
            column.cast(pa.large_string())
            if pa.types.is_decimal(column.type)
            else column.cast(pa.large_binary())
        )
    except pa.ArrowException:  # Lists, structs and the like have no bytes of their own.
        texts = [json.dumps(cell, default=str) for cell in column.to_pylist()]
        return pa.chunked_array([texts], pa.large_string())


def _of_texts(column: Any) -> Cells:
    """Each distinct text is hashed once."""
    encoded = column.combine_chunks().dictionary_encode(null_encoding="encode")
    levels = pl.Series(encoded.dictionary).cast(pl.Binary).fill_null(b"")
    return np.asarray(sha256_of(levels).view("<u8")[:, 0][encoded.indices.to_numpy()])
