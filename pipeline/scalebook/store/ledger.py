"""One JSON file per event. Each holds the hash of the one before, and is created exclusively."""

import getpass
import json
import os
import secrets
import socket
import time
from collections.abc import Collection, Iterator, Mapping
from datetime import UTC, datetime
from functools import cached_property
from itertools import count

from scalebook.errors import ConfigError, IntegrityError
from scalebook.files.anchor import Anchor
from scalebook.files.blobs import Blobs
from scalebook.files.locations import locate
from scalebook.store import format1, packs
from scalebook.store.aliases import Aliases
from scalebook.store.chain import FORMAT_VERSION, RESTORE, Chain, StoredEntry, broken_link, hash_of
from scalebook.store.events import Entry, Event, Heading, with_places
from scalebook.store.signatures import Signer, Trust, file_bytes


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return f"uid {os.getuid()}"


class Ledger:
    def __init__(self, blobs: Blobs) -> None:
        self.chain = Chain(blobs)
        # Places are recorded from here. A store that has moved without its data is told where it was.
        self.home = locate(os.environ.get("SCALEBOOK_STORE_HOME") or blobs.root).resolve()
        self.anchor = Anchor(self.home)
        self._packs = packs.Packs(self.chain)
        self._signer: Signer | None = None
        self._is_ready = False

    @cached_property
    def trust(self) -> Trust | None:
        return Trust.of(())

    def head(self) -> str | None:
        length = self.chain.length()
        return self.chain.read(length)["hash"] if length else None

    def _entry(self, number: int, content: bytes) -> Entry:
        stored = self.chain.parsed(number, content)
        try:
            return Entry.model_validate(stored | {"event": format1.with_event_type(stored), "stored": stored})
        except (ValueError, LookupError, TypeError):
            problem = f"ledger entry {number} was not written by scalebook: {self.chain.place(number)}"
            raise IntegrityError(problem, RESTORE) from None

    def entry(self, number: int) -> Entry:
        return self._entry(number, self.chain.content(number))

    def entries(self) -> Iterator[Entry]:
        """All of them, oldest first, with every link and pack checked."""
        previous_hash = None
        pack_contents: list[bytes] = []
        numbers = range(1, self.chain.listed_length() + 1)
        for number, content in zip(numbers, self.chain.contents(numbers), strict=True):
            entry = self._entry(number, content)
            if entry.stored["previous"] != previous_hash:
                raise broken_link(number - 1, number)
            yield entry
            previous_hash = entry.hash
            pack_contents.append(content)
            if len(pack_contents) == packs.SIZE:
                self._packs.check(number - packs.SIZE + 1, pack_contents)
                pack_contents = []

    def newest_first(self) -> Iterator[Entry]:
        later: Entry | None = None
        numbers = range(self.chain.length(), 0, -1)
        for number, content in zip(numbers, self.chain.contents(numbers), strict=True):
            entry = self._entry(number, content)
            if later and later.stored["previous"] != entry.hash:
                raise broken_link(number, number + 1)
            yield entry
            later = entry

    def mentioning(
        self, *wanted: Collection[str], prefix: str = "", place: str = "", after: int | None = None
    ) -> Iterator[Entry]:
        """The entries whose JSON has a string from each collection, and a string that starts with `prefix`.

        With `place`, they may also name that place or one within it. The caller must check that.
        They come newest first. With `after`, they come oldest first, from the entry after that number.
        """
        patterns = [[json.dumps(text).encode() for text in group] for group in wanted]
        if prefix:
            patterns.append([json.dumps(prefix).removesuffix('"').encode()])
        if place:
            patterns.append([json.dumps(self.anchor.ending(place))[1:-1].encode()])
        length = self.chain.length()
        numbers = range(length, 0, -1) if after is None else range(after + 1, length + 1)
        for number in self._packs.search(patterns, numbers):
            yield self.entry(number)

    def aliases(self, number: int | None = None) -> Aliases:
        """As they stood after that entry, or else as they stand now."""
        number = self.chain.length() if number is None else number
        head = self.chain.read(number) if number else None
        return Aliases.after(head, self.chain, self.trust)

    def check_trusted(self, aliases: Aliases, alias: str) -> None:
        if self.trust:
            aliases.check_trusted(alias, self.chain, self.trust)

    def prepare(self) -> None:
        """Find out, before a job does any work, whether it will be able to add its entry."""
        if not self._is_ready:
            self._signer = Signer.from_environment()
            self.chain.blobs.check_conditions()
            self._is_ready = True

    def check_may_promote(self) -> None:
        """A promotion without a trusted signature would stop every job that uses its alias."""
        signer = Signer.from_environment()
        if signer is None and "SCALEBOOK_SIGNING_KEY" in os.environ:
            problem = "SCALEBOOK_SIGNING_KEY is empty, so this would not be signed"
        elif signer is None and self.trust:
            problem = "SCALEBOOK_TRUST is set and SCALEBOOK_SIGNING_KEY is not, so this would not be signed"
        elif signer and self.trust and signer.fingerprint not in self.trust.keys:
            problem = f"the signing key {signer.fingerprint[:12]} is not among those of SCALEBOOK_TRUST"
        else:
            return
        raise ConfigError(
            f"{problem}, and jobs that check signatures would refuse the alias",
            "Nothing was changed. Set SCALEBOOK_SIGNING_KEY to a trusted private key. For a store without "
            "signatures, unset both variables.",
        )

    def append(self, heading: Heading, event: Event, moves: Mapping[str, str] | None = None) -> StoredEntry:
        """Add an event, and point the aliases in `moves` at artifacts. The loser of a race retries."""
        self.prepare()
        fields = {**heading.as_json(), "event": event.event, "outputs": [], **event.as_json()}
        fields = with_places(fields, self.anchor.recorded)
        for attempt in count():
            number = self.chain.length() + 1
            head = self.chain.before(number)
            entry: StoredEntry = {
                "format_version": FORMAT_VERSION,
                "number": number,
                "previous": head["hash"] if head else None,
                "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
                "user": _user(),
                "host": socket.gethostname(),
                **fields,
                **Aliases.after(head, self.chain, self.trust).entry_fields(
                    moves or {}, number, "effective" in fields
                ),
            }
            if self._signer:
                entry = self._signer.signed(entry)
            entry = {"hash": hash_of(entry), **entry}
            if self.chain.add(number, file_bytes(entry)):
                break
            # Waits of random length keep many writers from meeting again and again.
            time.sleep(secrets.randbelow(2 ** min(attempt + 3, 9)) / 1000)
        self._packs.extend(number)
        return entry
