"""A sketch of a file's rows: the smallest of their hashes, from which any overlap can be estimated."""

import base64
import hashlib
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
import polars as pl
from numpy.typing import NDArray

from scalebook.numerics.sample import scrambled
from scalebook.sources import values
from scalebook.sources.batch import Batch
from scalebook.sources.names import folded
from scalebook.sources.words import Words, cell_words, number_words

Hashes = NDArray[np.uint64]
BITS = 40
_ALL: int = 2**BITS - 1
_REPEATS_KEPT = 3  # It only matters whether a row comes once, twice or more often.
_BEYOND_CHANCE = math.log(10_000)


@dataclass(frozen=True, eq=False)
class Sketch:
    rows: int
    total: int  # the sum of every row's hash
    hashes: Hashes  # sorted
    ceiling: int = _ALL  # Every row whose hash is at most this is in `hashes`.
    features_total: int = 0  # like `total`, but only of the columns that the features are made from

    @classmethod
    def of(cls, hashes: Hashes, of_features: Hashes, size: int) -> "Sketch":
        return cls(len(hashes), _total(hashes), np.sort(hashes), _ALL, _total(of_features)).cut(size)

    @classmethod
    def unknown(cls, rows: int) -> "Sketch":
        return cls(rows, 0, np.empty(0, np.uint64), ceiling=0)

    @classmethod
    def union(cls, sketches: Iterable["Sketch"]) -> "Sketch":
        every = list(sketches)
        ceiling = min((sketch.ceiling for sketch in every), default=_ALL)
        hashes = np.concatenate([np.empty(0, np.uint64), *(sketch.up_to(ceiling) for sketch in every)])
        total = sum(sketch.total for sketch in every) & _ALL
        features_total = sum(sketch.features_total for sketch in every) & _ALL
        return cls(sum(sketch.rows for sketch in every), total, np.sort(hashes), ceiling, features_total)

    def up_to(self, ceiling: int) -> Hashes:
        return self.hashes[: np.searchsorted(self.hashes, np.uint64(ceiling), "right")]

    def cut(self, size: int) -> "Sketch":
        """With at most this many hashes."""
        hashes = self.up_to(self.ceiling)
        is_surplus = np.zeros(len(hashes), bool)
        is_surplus[_REPEATS_KEPT:] = hashes[_REPEATS_KEPT:] == hashes[:-_REPEATS_KEPT]
        lean = replace(self, hashes=hashes[~is_surplus])
        if len(lean.hashes) <= size:
            return lean
        ceiling = int(lean.hashes[size]) - 1
        return replace(self, hashes=lean.up_to(ceiling).copy(), ceiling=ceiling)

    def without(self, other: "Sketch") -> "Sketch":
        """The rows that the other does not have. Their number is an estimate."""
        ceiling = min(self.ceiling, other.ceiling)
        visible = self.up_to(ceiling)
        rest = visible[~np.isin(visible, other.hashes, kind="sort")]  # A table overflows in NumPy 2.0.
        if len(rest) == len(visible):
            return self
        return Sketch(round(self.rows * len(rest) / len(visible)), _total(rest), rest, ceiling)

    @property
    def is_complete(self) -> bool:
        return self.ceiling == _ALL

    def has_same_rows(self, other: "Sketch") -> bool:
        return self.rows == other.rows and self.total == other.total

    def to_text(self) -> str:
        header = np.array([self.rows, self.total, self.features_total, self.ceiling], np.uint64)
        numbers = np.concatenate([header, self.hashes])
        return base64.b64encode(numbers.astype("<u8").view(np.uint8).reshape(-1, 8)[:, :5].tobytes()).decode()

    @classmethod
    def from_text(cls, text: str) -> "Sketch":
        stored = np.frombuffer(base64.b64decode(text, validate=True), np.uint8).reshape(-1, 5)
        padded = np.zeros((len(stored), 8), np.uint8)
        padded[:, :5] = stored
        numbers = padded.view("<u8").reshape(-1)
        rows, total, features_total, ceiling = numbers[:4].tolist()
        return cls(rows, total, numbers[4:], ceiling, features_total)


def _total(hashes: Hashes) -> int:
    return int(hashes.sum()) & _ALL


class Overlap:
    """What new rows have in common with old ones, judged by the hashes that both sketches reach."""

    def __init__(self, new: Sketch, old: Sketch, usual: Sketch | None = None) -> None:
        """`usual` is of a larger file of the same data. It shows if rows repeat, where these are few."""
        self._new, self._old, self._usual = new, old, usual or old
        ceiling = min(new.ceiling, old.ceiling)
        new_hashes, old_hashes = new.up_to(ceiling), old.up_to(ceiling)
        distinct, positions = np.unique(np.concatenate([new_hashes, old_hashes]), return_inverse=True)
        self._in_new = np.bincount(positions[: len(new_hashes)], minlength=len(distinct))
        self._in_old = np.bincount(positions[len(new_hashes) :], minlength=len(distinct))
        self.shared = int(np.count_nonzero(self._in_new * self._in_old))
        self._seen = int(np.count_nonzero(self._in_new)), int(np.count_nonzero(self._in_old))
        self.share_of_new = self.shared / max(self._seen[0], 1)
        self.share_of_old = self.shared / max(self._seen[1], 1)

    @property
    def is_nothing(self) -> bool:
        """False too where the sketches reach no row of one side, and so cannot tell."""
        return not self.shared and min(self._seen) > 0

    @cached_property
    def is_beyond_chance(self) -> bool:
        """Data with few distinct rows repeats itself in earnest, within a file as often as between two."""
        if not self.shared:
            return False
        if self.rows_are_unique and self.shared >= min(5, min(self._seen) / 10):
            return True
        return max(self._surprise_of_pairs(), self._surprise_of_equality()) > _BEYOND_CHANCE

    @property
    def rows_are_unique(self) -> bool:
        hashes = self._usual.hashes
        seldom_repeat = len(hashes) >= 3 and np.count_nonzero(hashes[1:] == hashes[:-1]) < len(hashes) / 100
        return bool(seldom_repeat and max(self._in_new.max(initial=0), self._in_old.max(initial=0)) < 2)

    def _surprise_of_pairs(self) -> float:
        """Of the rows that come just twice, chance puts a known share on both sides. Chernoff's bound."""
        is_pair = self._in_new + self._in_old == 2
        pairs, across = int(is_pair.sum()), int((is_pair & (self._in_new == 1)).sum())
        rows = self._new.rows + self._old.rows
        expected = pairs * 2 * self._new.rows * self._old.rows / (rows * (rows - 1))
        if across <= expected:
            return 0.0
        within = pairs - across
        return across * math.log(across / expected) + within * math.log(max(within, 1) / (pairs - expected))

    def _surprise_of_equality(self) -> float:
        """Two samples have each distinct row equally often by about this chance, as a negative logarithm."""
        if not self._new.has_same_rows(self._old):
            return 0.0
        # It is halved, since rare rows match more easily than this normal approximation says.
        return (self.shared - 1) / 4 * math.log(4 * math.pi * self._new.rows / self.shared)


class SketchIndex:
    """Finds the sketches that share rows with another, without comparing every pair."""

    _POSITION_BITS = np.uint64(64 - BITS)
    _PER_ROW = (
        4  # A row may be in thousands of sketches. This many of the first, and of the last, stand for all.
    )

    def __init__(self, sketches: Sequence[Sketch]) -> None:
        entries = [
            (sketch.hashes << self._POSITION_BITS) | np.uint64(at) for at, sketch in enumerate(sketches)
        ]
        self._entries = np.concatenate([np.empty(0, np.uint64), *entries])
        self._entries.sort()
        hashes = self._entries >> self._POSITION_BITS
        later = self._entries[1:][hashes[1:] == hashes[:-1]]
        self.repeating = set(_positions(later).tolist())  # those with a row that came before

    def sharing(self, sketch: Sketch, before: int) -> list[int]:
        """Positions below `before`. Those that share most come first."""
        hashes = sketch.hashes << self._POSITION_BITS
        first = np.searchsorted(self._entries, hashes)
        end = np.searchsorted(self._entries, hashes | np.uint64(before))
        first, end = first[first < end], end[first < end]
        steps = np.arange(self._PER_ROW)[:, None]
        entries = self._entries[np.clip(np.concatenate([first + steps, end - 1 - steps]), first, end - 1)]
        positions, counts = np.unique(_positions(entries), return_counts=True)
        return list(map(int, positions[np.argsort(-counts, kind="stable")]))


def _positions(entries: Hashes) -> Hashes:
    return entries & np.uint64(2 ** (64 - BITS) - 1)


def row_hashes(
    batch: Batch,
    numeric: Collection[str],
    feature_inputs: Collection[str],
    keys: Sequence[Mapping[str, str | None]],
    layouts: Sequence[frozenset[str]],
) -> tuple[list[Hashes], Hashes]:
    """Each row's hash in each layout, and the hash of its `feature_inputs` alone.

    A layout has the folded names of columns that do not count.
    A hash depends on the values and their columns' names, and not on the order or the types of the columns.
    `keys` are those of each file in the batch. `numeric` columns are read as the job reads them.
    """
    optional, never = frozenset.union(*layouts), frozenset.intersection(*layouts)
    terms: dict[str, Hashes] = {}
    for key in {key for own in keys for key in own if folded(key) not in never}:
        words = cell_words(pl.Series([own.get(key) for own in keys], dtype=pl.String))
        terms[folded(key)] = _term(key, np.repeat(words, [stop - start for start, stop in batch.spans()]))
    of_features, of_others, scratch = np.zeros((3, len(batch)), np.uint64)
    for name in (name for name in batch.frame.columns if folded(name) not in never):
        cells = batch.column(name)
        if name in numeric and (cells.dtype == pl.String or batch.spelling.marker_numbers):
            words = number_words(values.number(batch.without_faults(), name))
        else:
            words = cell_words(cells)
        if folded(name) in optional:
            terms[folded(name)] = _term(name, words)
        elif name in feature_inputs:
            of_features += _term(name, words, scratch)
        else:
            of_others += _term(name, words, scratch)
    common = of_features + of_others
    sums = [sum((terms[name] for name in terms.keys() - layout), common) for layout in layouts]
    *in_layouts, of_features = (scrambled(words) >> np.uint64(64 - BITS) for words in (*sums, of_features))
    return in_layouts, of_features


def _term(column: str, words: Words, out: Hashes | None = None) -> Hashes:
    return np.multiply(words, _multiplier(column), out=out, dtype=np.uint64)


@lru_cache(maxsize=2**14)
def _multiplier(column: str) -> np.uint64:
    return np.uint64(int.from_bytes(hashlib.sha256(folded(column).encode()).digest()[:8]) | 1)
