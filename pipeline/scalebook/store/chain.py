"""The ledger's files: where each is, which is the last, and whether one is as it was written."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from scalebook.errors import IntegrityError, ScalebookError
from scalebook.files import digest
from scalebook.files.blobs import Blobs
from scalebook.parallel.threads import in_order

FORMAT_VERSION = 3
StoredEntry = dict[str, Any]  # an entry as its file has it
RESTORE = (
    "Restore the ledger from a backup, and find out who changed it. `scalebook verify` checks all of it."
)
_LENGTH_HINT = "cache/length"
_REQUESTS_AT_ONCE = 16


def name_of(number: int) -> str:
    return f"ledger/{number:012d}.json"


def hash_of(entry: StoredEntry) -> str:
    return digest.of_value({key: value for key, value in entry.items() if key != "hash"})


def _without_repeats(pairs: list[tuple[str, Any]]) -> StoredEntry:
    """The hash covers only the last value of a repeated key, and another reader may take the first."""
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise ValueError("a key is repeated")
    return fields


def broken_link(earlier: int, later: int) -> IntegrityError:
    problem = (
        f"ledger entry {earlier} or {later} has been rewritten: {later} does not hold the hash of {earlier}"
    )
    return IntegrityError(problem, RESTORE)


class Chain:
    def __init__(self, blobs: Blobs) -> None:
        self.blobs = blobs
        self._last_seen: int | None = None  # the number of an entry that is known to exist, or 0

    def place(self, number: int) -> str:
        return str(self.blobs.root / name_of(number))

    def length(self) -> int:
        """Search on from an entry that is known to exist, in steps that double and then halve."""
        if self._last_seen is None:
            self._last_seen = self._hinted_length() if self.blobs.is_remote else self.listed_length()
        last, step = self._last_seen, 1
        while self.blobs.has(name_of(last + step)):
            last, step = last + step, 2 * step
        while step > 1:
            step //= 2
            if self.blobs.has(name_of(last + step)):
                last += step
        self._last_seen = last
        return last

    def _hinted_length(self) -> int:
        """Listing takes a request for each thousand entries, so writers leave the length in a file."""
        hint = self.blobs.get(_LENGTH_HINT) or b""
        if hint.isdigit() and self.blobs.has(name_of(int(hint))):
            return int(hint)
        return self.listed_length()

    def listed_length(self) -> int:
        names = self.blobs.list("ledger")
        numbers = {int(name[:12]) for name in names if name[12:] == ".json" and name[:12].isdecimal()}
        self._last_seen = last = max(numbers, default=0)
        # A listing can miss an entry that is being created, so look again.
        if len(numbers) != last:
            for number in range(1, last):
                if number not in numbers and not self.blobs.has(name_of(number)):
                    raise self._missing(number)
        return last

    def _missing(self, number: int) -> IntegrityError:
        return IntegrityError(f"ledger entry {number} is missing: {self.place(number)}", RESTORE)

    def content(self, number: int) -> bytes:
        content = self.blobs.get(name_of(number))
        if content is None:
            raise self._missing(number)
        return content

    def contents(self, numbers: Iterable[int]) -> Iterator[bytes]:
        with in_order(self.content, numbers, _REQUESTS_AT_ONCE if self.blobs.is_remote else 1) as contents:
            yield from contents

    def read(self, number: int) -> StoredEntry:
        return self.parsed(number, self.content(number))

    def before(self, number: int) -> StoredEntry | None:
        """The previous entry. The first entry has none."""
        return self.read(number - 1) if number > 1 else None

    def parsed(self, number: int, content: bytes) -> StoredEntry:
        try:
            entry: StoredEntry = json.loads(content, object_pairs_hook=_without_repeats)
            is_intact = hash_of(entry) == entry["hash"]
            version = int(entry["format_version"])
            stated_number = entry["number"]
        except (ValueError, LookupError, TypeError, AttributeError):
            is_intact = False
        if not is_intact:
            problem = f"ledger entry {number} has been edited or damaged: {self.place(number)}"
            raise IntegrityError(problem, RESTORE)
        if version > FORMAT_VERSION:
            raise IntegrityError(
                f"ledger entry {number} has the newer format {version}", "Upgrade scalebook."
            )
        if stated_number != number:
            problem = (
                f"ledger entry {number} is out of order: {self.place(number)} holds entry {stated_number}"
            )
            raise IntegrityError(problem, RESTORE)
        return entry

    def add(self, number: int, content: bytes) -> bool:
        """False if another writer has taken that number."""
        is_ours = self.blobs.put_if_absent(name_of(number), content)
        self._last_seen = number
        if is_ours and self.blobs.is_remote:
            with suppress(ScalebookError):  # An old hint only costs a few more requests.
                self.blobs.put(_LENGTH_HINT, str(number).encode())
        return is_ours
