"""One 32-bit word for each cell, which is the same however a format or a program spells its value.

The lists beside outputs keep hashes that are made of these words, so nothing here may change.
"""

from functools import lru_cache
from typing import Any

import numpy as np
import polars as pl
import stringzilla
from numpy.typing import NDArray

from scalebook.numerics.arrays import Floats
from scalebook.sources.spelling import USUAL_MARKERS

Words = NDArray[np.uint32]
_EXACT_IN_FLOAT32 = 2**24
_TEXTS_AT_ONCE = 2**15


def cell_words(cells: pl.Series) -> Words:
    """0 for a missing cell, and for a type that has no one spelling, such as a list."""
    dtype = cells.dtype
    if dtype == pl.Datetime:
        cells = cells.dt.replace_time_zone(None)
    if dtype in (pl.Date, pl.Datetime):
        return number_words(cells.dt.epoch("s").cast(pl.Float64).to_numpy())
    if dtype == pl.Float64:
        return number_words(cells.to_numpy())
    if dtype.is_numeric() or dtype == pl.Boolean:
        return number_words(cells.cast(pl.Float64).to_numpy())
    if dtype == pl.Binary:
        return _text_words(cells.bin.encode("hex"))
    if dtype not in (pl.String, pl.Categorical, pl.Enum, pl.Time) or not len(cells):
        return np.zeros(len(cells), np.uint32)
    texts = cells.cast(pl.String)
    if texts.head(1000).n_unique() > 500:
        return _text_words(texts)
    # Each level is worked out once, and the files of a folder mostly have the same ones.
    encoded = texts.rechunk().to_arrow().dictionary_encode(null_encoding="encode")
    levels = pl.Series(encoded.dictionary)
    words = np.fromiter(map(_level_word, levels), np.uint32) if len(levels) <= 16 else _text_words(levels)
    return np.asarray(words[encoded.indices.to_numpy()])


@lru_cache(maxsize=1024)
def _level_word(level: str | None) -> int:
    return int(_text_words(pl.Series([level], dtype=pl.String))[0])


def number_words(numbers: Floats) -> Words:
    """Seven digits count, since programs round the last few differently. Whole numbers count in full."""
    with np.errstate(over="ignore", invalid="ignore"):
        short = numbers.astype(np.float32)
        is_plain = not len(short) or max(short.max(), -short.min()) < _EXACT_IN_FLOAT32
        short += 0  # -0.0 becomes 0.0.
        words = short.view(np.uint32)
        words += 1
        if not is_plain:
            is_id = (np.abs(numbers) >= _EXACT_IN_FLOAT32) & (numbers == np.floor(numbers))
            bits = numbers[is_id].view(np.uint64)
            words[is_id] = (bits * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(32)
            words[np.isnan(numbers)] = 0
    return words


def _text_words(cells: pl.Series) -> Words:
    """Text that spells a number, a truth value or an ISO date has the word of that value."""
    texts = cells.str.strip_chars().str.to_lowercase().fill_null("")
    numbers = texts.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    is_moment = texts.str.contains(r"^[0-9]{4}-[0-9]{2}-[0-9]{2}([t ][0-9]{2}:|$)")
    if is_moment.any():
        clock = texts.str.slice(11, 8).str.pad_end(8, "0").str.replace_all(":", "").str.pad_end(6, "0")
        moments = (texts.str.head(10) + " " + clock.str.head(6)).str.to_datetime("%F %H%M%S", strict=False)
        numbers = moments.dt.epoch("s").cast(pl.Float64).zip_with(is_moment, numbers)
    words = number_words(numbers.to_numpy())
    is_spelled = texts.is_in([*USUAL_MARKERS, "true", "false"])
    if is_spelled.any():
        for text, number in (("false", 0.0), ("true", 1.0)):
            words[(texts == text).to_numpy()] = number_words(np.array([number]))
    is_other = numbers.is_null() & ~is_spelled
    words[is_other.to_numpy()] = sha256_of(texts.filter(is_other)).view("<u4")[:, 0]
    return words


def sha256_of(texts: pl.Series) -> NDArray[np.uint8]:
    """A row of 32 bytes for each text."""
    return sha256_of_cells(texts.rechunk().to_arrow(compat_level=pl.CompatLevel.oldest()))


def sha256_of_cells(cells: Any) -> NDArray[np.uint8]:
    """The same for an Arrow array of texts or of bytes."""
    keys = stringzilla.Strs(cells, view=True)
    digests = np.empty((len(cells), 32), np.uint8)
    for start in range(0, len(cells), _TEXTS_AT_ONCE):
        some = keys[start : start + _TEXTS_AT_ONCE]
        stringzilla.Sha256s(len(some)).update(some).digest(out=digests[start : start + len(some)])
    return digests
