"""A digest of rows that does not depend on their order, or on the files that hold them.

Each cell becomes eight bytes, and each row the SHA-256 of its cells. The rows' hashes are added up. Nulls are
left out, so a column can be added to a table. The ledger keeps these digests, so nothing here may change.
"""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from scalebook.files import digest
from scalebook.numerics.arrays import Mask
from scalebook.sources.words import sha256_of, sha256_of_cells
from scalebook.tables.stored import Rows

Cells = NDArray[np.uint64]
RowHashes = NDArray[np.uint64]  # four numbers for each row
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
    names = sorted(name for name in rows.column_names if rows[name].null_count < len(rows))
    # A row starts with the sum of a word for each column that it has a value in.
    of_names = np.zeros(len(rows), np.uint64)
    is_present = {}  # by their places in a row, for the columns that have nulls
    for place, name in enumerate(names, 1):
        if rows[name].null_count:
            is_present[place] = rows[name].is_valid().to_numpy()
        of_names += _word_of(name) * is_present.get(place, True)
    columns = [of_names, *(_cells(rows[name]) for name in names)]
    hashes = np.empty((len(rows), 4), np.uint64)
    step = max(_CELLS_AT_ONCE // len(columns), 256)
    for start in range(0, len(rows), step):
        span = slice(start, start + step)
        block = np.stack([cells[span] for cells in columns], axis=1)
        hashes[span] = _of_block(block, {place: mask[span] for place, mask in is_present.items()})
    return hashes


@lru_cache(maxsize=2**14)
def _word_of(name: str) -> np.uint64:
    return np.uint64(int(digest.of_value(name)[:16], 16))


def _of_block(block: Cells, is_present: Mapping[int, Mask]) -> RowHashes:
    """The block has a row of cells for each row."""
    rows, width = block.shape
    ends = np.arange(rows + 1) * width
    if is_present:
        counted = np.ones(block.shape, bool)
        for place, mask in is_present.items():
            counted[:, place] = mask
        block, ends = block[counted], np.append(0, counted.sum(axis=1).cumsum())
    by_row = pa.Array.from_buffers(
        pa.large_binary(), rows, [None, pa.py_buffer(8 * ends), pa.py_buffer(block)]
    )
    return sha256_of_cells(by_row).view("<u8")


def _cells(column: Any) -> Cells:
    """The width of a type does not count, so an int32 is as the same int64."""
    kind = column.type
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
