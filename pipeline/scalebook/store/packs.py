"""Search a long ledger without a request for each entry.

A pack is a compressed copy of a run of entries. It only says which entries are worth reading, and it can be
deleted at any time.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa

from scalebook.errors import IntegrityError, ScalebookError
from scalebook.store.chain import Chain

SIZE = 250  # entries
_SEPARATOR = b"\0"  # This byte never occurs in JSON.
_FEW, _DIGEST = 8, re.compile(rb'"[0-9a-f]{64}"')


class Packs:
    def __init__(self, chain: Chain) -> None:
        self._chain = chain
        # A job may search several times. Keeping the packs saves three quarters of the reads of `trace`.
        self._fetched: dict[range, bytes] = {}

    def search(self, wanted: Sequence[Collection[bytes]], numbers: range) -> Iterator[int]:
        """The numbers, in the order given, of the entries that hold a pattern from each collection."""
        if not numbers:
            return
        lowest, highest = sorted((numbers[0], numbers[-1]))
        pack_starts = range((lowest - 1) // SIZE * SIZE + 1, highest + 1, SIZE)
        for start in pack_starts[:: numbers.step]:
            run = range(start, min(start + SIZE, highest + 1))
            text = self._text(run)
            if not _matches(text, wanted):
                continue
            entries = list(zip(run, text.split(_SEPARATOR), strict=False))
            for number, content in entries[:: numbers.step]:
                if number in numbers and _matches(content, wanted):
                    yield number

    def _text(self, run: range) -> bytes:
        """The entries of the run, joined. A pack that is absent or damaged is made again."""
        if run in self._fetched:
            return _unpacked(self._fetched[run]) or b""
        packed = self._chain.blobs.get(_name(run)) if len(run) == SIZE else None
        text = _unpacked(packed) if packed else None
        if packed is None or text is None or _entries_in(text) != len(run):
            packed = self._pack(run)
            text = _unpacked(packed) or b""
        self._fetched[run] = packed
        return text

    def _pack(self, run: range) -> bytes:
        packed = pa.compress(_SEPARATOR.join(self._chain.contents(run)), "zstd", asbytes=True)
        if len(run) == SIZE:
            with suppress(ScalebookError):  # An auditor may have no right to write.
                self._chain.blobs.put(_name(run), packed)
        return bytes(packed)

    def extend(self, number: int) -> None:
        """Write the pack that this new entry completes. On an object store, the first search writes it."""
        if number % SIZE == 0 and not self._chain.blobs.is_remote:
            with suppress(ScalebookError):
                self._pack(range(number - SIZE + 1, number + 1))

    def check(self, first: int, contents: Sequence[bytes]) -> None:
        """A pack that was edited could hide an entry from a search."""
        name = _name(range(first, first + SIZE))
        packed = self._chain.blobs.get(name)
        if packed is not None and _unpacked(packed) not in (None, _SEPARATOR.join(contents)):
            raise IntegrityError(
                f"{self._chain.blobs.root / name} is not a true copy of its ledger entries",
                "Delete it, and find out who changed it. It is made again when it is needed.",
            )


def _matches(text: bytes, wanted: Sequence[Collection[bytes]]) -> bool:
    return all(_has_any(text, patterns) for patterns in wanted)


def _has_any(text: bytes, patterns: Collection[bytes]) -> bool:
    if len(patterns) > _FEW:  # These are digests. One pass finds them all, where each would take its own.
        return not set(patterns).isdisjoint(_DIGEST.findall(text))
    return any(pattern in text for pattern in patterns)


def _name(run: range) -> str:
    return f"cache/packs/{run.start:012d}.zst"


def _entries_in(text: bytes) -> int:
    """Counts the separators. With bytes.count, `trace` takes about 15% longer at 100,000 entries."""
    return len(text) - int(np.count_nonzero(np.frombuffer(text, np.uint8))) + 1


def _unpacked(packed: bytes) -> bytes | None:
    try:
        return bytes(pa.input_stream(pa.py_buffer(packed), compression="zstd").read())
    except OSError:
        return None
