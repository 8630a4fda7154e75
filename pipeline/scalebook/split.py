"""Label each row train, validation or production, before anything is learned."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta

import numpy as np
import polars as pl
import polars_hash

from scalebook.arrays import Floats, Integers, Mask
from scalebook.config import PARTITIONS, Split
from scalebook.keys import key_text
from scalebook.read import values
from scalebook.read.batch import Batch
from scalebook.read.contract import Use

TRAIN, VALIDATION, PRODUCTION = range(3)


@dataclass(frozen=True)
class Labels:
    partition: Integers  # an index into PARTITIONS
    fold_hash: Integers | None = None  # kept where the split had to hash anyway
    time: Floats | None = None


def columns_used(split: Split) -> tuple[tuple[str, Use], ...]:
    keys: tuple[tuple[str, Use], ...] = tuple((name, "key") for name in split.key)
    if split.column is None:
        return keys
    if split.method == "column":
        return (*keys, (split.column, "category"))
    return ((split.column, "number" if isinstance(split.validation_from, float) else "time"),)


def label(batch: Batch, split: Split) -> Labels:
    if split.method in ("key", "random"):
        share, fold_hash = hashes(batch, split)
        return Labels((share / 2**32 < (split.validation or 0)).astype(np.int64), fold_hash)
    if split.method == "time":
        moments = _times(batch, split)
        starts = [
            _position(start) for start in (split.validation_from, split.production_from) if start is not None
        ]
        return Labels(np.searchsorted(starts, moments, side="right"), time=moments)
    if split.column is None:
        return Labels(np.full(len(batch), TRAIN))
    text = values.levels(batch, split.column).str.to_lowercase()
    codes = text.cast(pl.Enum(PARTITIONS), strict=False).to_physical()
    remedy = "Label every row with one of those three words."
    batch.flag(split.column, codes.is_null(), "is not train, validation or production", remedy)
    return Labels(codes.fill_null(PRODUCTION).cast(pl.Int64).to_numpy())


def trains(split: Split, batch: Batch) -> Mask:
    return np.asarray(label(batch, split).partition == TRAIN)


def hashes(batch: Batch, split: Split) -> tuple[Integers, Integers]:
    """The first four bytes of SHA-256("<seed>:<key>") and the next four. Without a key, the row number."""
    parts = [key_text(batch, name, split.key_spelling == "as-written") for name in split.key]
    parts = parts or [pl.Series(batch.row_numbers()).cast(pl.String)]
    text = f"{split.seed}:" + parts[0]
    for part in parts[1:]:
        text = text + "\x1f" + part
    digest = polars_hash.col("key").chash.sha2_256()
    start = text.to_frame("key").select(digest).to_series().str.slice(0, 16)
    words = start.str.to_integer(base=16, dtype=pl.UInt64).to_numpy()
    return (words >> 32).astype(np.int64), (words & 0xFFFFFFFF).astype(np.int64)


def _times(batch: Batch, split: Split) -> Floats:
    assert split.column is not None
    start = split.validation_from
    if isinstance(start, float):
        moments: Floats = values.number(batch, split.column)
    else:
        moments = values.times(batch, split.column, in_utc=isinstance(start, datetime) and bool(start.tzinfo))
    batch.flag(split.column, np.isnan(moments), "has no time to split by", "Give each row one, or remove it.")
    return moments


def _position(start: datetime | date | float) -> float:
    if not isinstance(start, date):
        return start
    moment = start if isinstance(start, datetime) else datetime.combine(start, time())
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - datetime(1970, 1, 1, tzinfo=UTC)) / timedelta(
        microseconds=1
    )
