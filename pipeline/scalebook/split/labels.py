"""Label each row train, validation or production, before anything is learned."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from scalebook.config import SIDES, Split
from scalebook.design.levels import read_levels
from scalebook.numerics.arrays import Floats, Integers, Mask
from scalebook.sources import values
from scalebook.sources.batch import Batch
from scalebook.sources.contract import Use
from scalebook.sources.words import sha256_of
from scalebook.split.keys import key_text

TRAIN, VALIDATION, PRODUCTION = range(3)
Hashes = NDArray[np.uint64]


class TimeSpan(NamedTuple):
    """The first and last time of some rows. It is empty unless they are split by time."""

    first: float = math.inf
    last: float = -math.inf

    def merge(self, other: "TimeSpan") -> "TimeSpan":
        return TimeSpan(min(self.first, other.first), max(self.last, other.last))


@dataclass(frozen=True)
class Labels:
    side: Integers  # an index into SIDES
    hashes: Hashes | None = None  # kept where the split had to hash anyway
    time: Floats | None = None

    @property
    def span(self) -> TimeSpan:
        if self.time is None or not len(self.time):
            return TimeSpan()
        return TimeSpan(float(self.time.min()), float(self.time.max()))


def columns_used(rule: Split) -> tuple[tuple[str, Use], ...]:
    uses: list[tuple[str, Use]] = [(name, "key") for name in rule.key]
    if rule.stratify is not None:
        uses.append((rule.stratify, "category"))
    if rule.column is not None and rule.method == "column":
        uses.append((rule.column, "category"))
    elif rule.column is not None:
        uses.append((rule.column, "number" if isinstance(rule.validation_from, float) else "time"))
    return tuple(uses)


@dataclass(frozen=True)
class Splitter:
    rule: Split
    # In a stratified split, each level's keys are held out where their hash is below its cut.
    cuts: Mapping[str | None, int] = field(default_factory=dict)

    def label(self, batch: Batch) -> Labels:
        rule = self.rule
        if rule.stratify is not None:
            hashes = self.hashes(batch)
            levels, codes = read_levels(batch, rule.stratify)
            cuts = np.array([self.cuts.get(level, 0) for level in levels], np.uint64)
            return Labels((hashes < cuts[codes]).astype(np.int64), hashes)
        if rule.method in ("key", "random"):
            hashes = self.hashes(batch)
            return Labels(((hashes >> 32) / 2**32 < (rule.validation or 0)).astype(np.int64), hashes)
        if rule.method == "time":
            moments = _times(batch, rule)
            return Labels(np.searchsorted(self._starts(), moments, side="right"), time=moments)
        if rule.column is None:
            return Labels(np.full(len(batch), TRAIN))
        levels, codes = read_levels(batch, rule.column)
        known: dict[str, int] = {name: index for index, name in enumerate(SIDES)}
        sides = np.array([known.get(str(level).lower(), -1) for level in levels])[codes]
        remedy = "Label every row with one of those three words."
        batch.flag(rule.column, sides < 0, "is not train, validation or production", remedy)
        return Labels(np.where(sides < 0, PRODUCTION, sides))

    def _starts(self) -> list[float]:
        starts = self.rule.validation_from, self.rule.production_from
        return [_position(start) for start in starts if start is not None]

    def starts_within(self, span: TimeSpan) -> list[float]:
        """A start outside the span is given as an infinity, which splits its rows in the same way."""
        return [
            -math.inf if start <= span.first else math.inf if start > span.last else start
            for start in self._starts()
        ]

    def trains(self, batch: Batch) -> Mask:
        return np.asarray(self.label(batch).side == TRAIN)

    def hashes(self, batch: Batch) -> Hashes:
        """The first eight bytes of SHA-256("<seed>:<key>"). Without a key, the row number stands for it."""
        parts = [key_text(batch, name, self.rule.key_spelling == "as-written") for name in self.rule.key]
        parts = parts or [pl.Series(batch.row_numbers()).cast(pl.String)]
        text = f"{self.rule.seed}:" + parts[0]
        for part in parts[1:]:
            text = text + "\x1f" + part
        return sha256_of(text).view(">u8")[:, 0].astype(np.uint64)


def _times(batch: Batch, rule: Split) -> Floats:
    assert rule.column is not None
    start = rule.validation_from
    if isinstance(start, float):
        moments: Floats = values.number(batch, rule.column)
    else:
        moments = values.times(batch, rule.column, in_utc=isinstance(start, datetime) and bool(start.tzinfo))
    batch.flag(rule.column, np.isnan(moments), "has no time to split by", "Give each row one, or remove it.")
    return moments


def _position(start: datetime | date | float) -> float:
    """In microseconds since 1970, unless it is a plain number."""
    if not isinstance(start, date):
        return start
    moment = start if isinstance(start, datetime) else datetime.combine(start, time())
    since = moment.replace(tzinfo=moment.tzinfo or UTC) - datetime(1970, 1, 1, tzinfo=UTC)
    return since / timedelta(microseconds=1)
