"""Work on all of a source's keys in flat memory. Their hashes are spooled, and taken a range at a time."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack

import numpy as np

from scalebook import limits
from scalebook.config import Split
from scalebook.design.levels import Coded
from scalebook.errors import DataError
from scalebook.files.spool import Spool
from scalebook.numerics.arrays import Integers
from scalebook.phrases import quoted
from scalebook.split.labels import Hashes

_RANGE_BITS = 6
TaggedHashes = tuple[Hashes, Integers]  # a tag for each hash


class _HashRanges(ExitStack):
    def __init__(self) -> None:
        super().__init__()
        self._spools = [self.enter_context(Spool[TaggedHashes](2**19)) for _ in range(2**_RANGE_BITS)]

    def add(self, hashes: Hashes, tags: Integers) -> None:
        ranges = (hashes >> (64 - _RANGE_BITS)).astype(np.uint8)
        order = np.argsort(ranges, kind="stable")
        ends = np.cumsum(np.bincount(ranges, minlength=2**_RANGE_BITS))
        for spool, rows in zip(self._spools, np.split(order, ends[:-1]), strict=True):
            if len(rows):
                spool.append((hashes[rows], tags[rows]))

    def __iter__(self) -> Iterator[TaggedHashes]:
        """Each range's pairs, sorted by hash and then by tag."""
        for spool in filter(len, self._spools):
            hashes, tags = map(np.concatenate, zip(*spool, strict=True))
            order = np.lexsort((tags, hashes))
            yield hashes[order], tags[order]


def strata_cuts(rule: Split, keys: Iterable[tuple[Hashes, Coded]]) -> dict[str | None, int]:
    """For each level, the hash below which lies its validation share, to the nearest key."""
    tags: dict[str | None, int] = {}
    with _HashRanges() as ranges:
        for hashes, (levels, codes) in keys:
            ranges.add(hashes, np.array([tags.setdefault(level, len(tags)) for level in levels])[codes])
            if len(tags) > limits.LEVELS:
                raise DataError(
                    f"{rule.stratify} has more than the limit of {limits.LEVELS:,} levels to stratify by",
                    "Name a column with few levels, such as a yes-or-no target.",
                )
        counts = np.zeros(len(tags), np.int64)
        for pairs in ranges:
            counts += np.bincount(_distinct(rule, list(tags), *pairs)[1], minlength=len(tags))
        wanted = np.floor(counts * (rule.validation or 0) + 0.5).astype(np.int64)
        cuts = {}
        for pairs in ranges:
            hashes, key_tags = _distinct(rule, list(tags), *pairs)
            in_range = np.bincount(key_tags, minlength=len(tags))
            for tag in np.flatnonzero((wanted > 0) & (wanted <= in_range)).tolist():
                cuts[tag] = int(hashes[key_tags == tag][wanted[tag] - 1]) + 1
            wanted -= in_range
    return {level: cuts.get(tag, 0) for level, tag in tags.items()}


def _distinct(rule: Split, levels: list[str | None], hashes: Hashes, tags: Integers) -> TaggedHashes:
    repeated = hashes[1:] == hashes[:-1]
    conflicts = np.flatnonzero(repeated & (tags[1:] != tags[:-1]))
    if len(conflicts):
        at = conflicts[0]
        raise DataError(
            f"one {' and '.join(rule.key)} has rows with both {quoted(levels[tags[at]])} and "
            f"{quoted(levels[tags[at + 1]])} under {rule.stratify}, so it belongs to no one stratum",
            "Stratify by a column that is the same in all of a key's rows, or remove split.stratify.",
        )
    first = np.append(True, ~repeated)
    return hashes[first], tags[first]


def shared_rows(keys: Iterable[TaggedHashes]) -> int:
    """Of the rows tagged 1, how many have a key that a row tagged 0 has too."""
    with _HashRanges() as ranges:
        for hashes, tags in keys:
            ranges.add(hashes, tags)
        # The other kind, a table, overflows on hashes in NumPy 2.0.
        return sum(
            int(np.isin(hashes[tags == 1], hashes[tags == 0], kind="sort").sum()) for hashes, tags in ranges
        )
