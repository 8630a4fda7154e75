"""One JSON file per event. Each holds the hash of the one before, and is created exclusively."""

import getpass
import json
import os
import socket
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from scalebook.errors import IntegrityError, file_access
from scalebook.storage import digest
from scalebook.storage.staging import new_draft, sync_folder
from scalebook.store import format1
from scalebook.store.events import Entry, Event, Heading

FORMAT_VERSION = 2
Stored = dict[str, Any]  # an entry as its file has it
_RESTORE = (
    "Restore the ledger from a backup, and find out who changed it. `scalebook verify` checks all of it."
)


def create_once(target: Path, content: bytes, drafts: Path) -> bool:
    """Create a whole file, or nothing if one is there. A link, unlike a rename, never replaces."""
    with file_access("write", target):
        for folder in (target.parent, drafts):
            folder.mkdir(parents=True, exist_ok=True)
        draft = new_draft(drafts)
        try:
            with draft.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            os.link(draft, target)
        except FileExistsError:
            return False
        finally:
            draft.unlink(missing_ok=True)
    sync_folder(target.parent)
    return True


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return f"uid {os.getuid()}"


class Ledger:
    def __init__(self, store: Path) -> None:
        self._folder, self._drafts = store / "ledger", store / "drafts"

    def path(self, number: int) -> Path:
        return self._folder / f"{number:012d}.json"

    def length(self) -> int:
        with file_access("read", self._folder):
            names = os.listdir(self._folder) if self._folder.is_dir() else []
        numbers = [name[:12] for name in names if name[12:] == ".json" and name[:12].isdecimal()]
        last = int(max(numbers, default=0))
        if len(numbers) != last:
            listed = set(map(int, numbers))
            # A listing can miss an entry that is being created, so look again.
            gap = next((n for n in range(1, last) if n not in listed and not self.path(n).exists()), None)
            if gap is not None:
                raise IntegrityError(f"ledger entry {gap} is missing: {self.path(gap)}", _RESTORE)
        return last

    def read(self, number: int) -> Entry:
        stored = self._stored(number)
        try:
            fields = format1.event_fields(stored) if stored["format_version"] == 1 else stored
            return Entry.model_validate(stored | {"event": fields, "stored": stored})
        except (ValueError, LookupError, TypeError):
            problem = f"ledger entry {number} was not written by scalebook: {self.path(number)}"
            raise IntegrityError(problem, _RESTORE) from None

    def _stored(self, number: int) -> Stored:
        path = self.path(number)
        with file_access("read", path):
            content = path.read_bytes()
        try:
            entry: Stored = json.loads(content)
            intact = digest.of_value({key: entry[key] for key in entry if key != "hash"}) == entry["hash"]
            version = int(entry["format_version"])
            own_number = entry["number"]
        except (ValueError, KeyError, TypeError, IndexError):
            intact = False
        if not intact:
            raise IntegrityError(f"ledger entry {number} has been edited or damaged: {path}", _RESTORE)
        if version > FORMAT_VERSION:
            raise IntegrityError(
                f"ledger entry {number} has the newer format {version}", "Upgrade scalebook."
            )
        if own_number != number:
            raise IntegrityError(
                f"ledger entry {number} is out of order: {path} holds entry {own_number}", _RESTORE
            )
        return entry

    def entries(self) -> Iterator[Entry]:
        """Oldest first, checking each link."""
        previous = None
        for number in range(1, self.length() + 1):
            entry = self.read(number)
            if entry.stored["previous"] != previous:
                raise _broken_link(number - 1, number)
            previous = entry.hash
            yield entry

    def newest_first(self) -> Iterator[Entry]:
        later: Entry | None = None
        for number in range(self.length(), 0, -1):
            entry = self.read(number)
            if later and later.stored["previous"] != entry.hash:
                raise _broken_link(number, number + 1)
            yield entry
            later = entry

    def aliases(self, number: int | None = None) -> dict[str, str]:
        """As they stood after that entry, or else as they stand now."""
        number = self.length() if number is None else number
        return self._aliases_after(self._stored(number) if number else None)

    def _aliases_after(self, head: Stored | None) -> dict[str, str]:
        """An entry that moves an alias lists them all, and later ones point to it: a lookup is two reads."""
        if head is None or "aliases" in head:
            return dict(head["aliases"]) if head else {}
        if head["aliases_at"] is None:
            return {}
        holder = self._stored(head["aliases_at"]["number"])
        if holder["hash"] != head["aliases_at"]["hash"]:
            raise _broken_link(holder["number"], head["number"])
        return dict(holder["aliases"])

    def append(self, heading: Heading, event: Event, moves: Mapping[str, str] | None = None) -> Stored:
        """Add an event, and point the aliases in `moves` at artifacts. The loser of a race retries."""
        fields = {**heading.as_json(), "event": event.event, "outputs": [], **event.as_json()}
        number = self.length()
        while True:
            head = self._stored(number) if number else None
            number += 1
            entry: Stored = {
                "format_version": FORMAT_VERSION,
                "number": number,
                "previous": head and head["hash"],
                "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
                "user": _user(),
                "host": socket.gethostname(),
                **fields,
            }
            if moves:
                before = self._aliases_after(head)
                entry["moved"] = {alias: {"from": before.get(alias), "to": to} for alias, to in moves.items()}
                entry["aliases"] = before | dict(moves)
            elif head and "aliases" in head:
                entry["aliases_at"] = {"number": head["number"], "hash": head["hash"]}
            else:
                entry["aliases_at"] = head and head["aliases_at"]
            entry["hash"] = digest.of_value(entry)
            if create_once(self.path(number), json.dumps(entry, indent=1).encode() + b"\n", self._drafts):
                return entry


def _broken_link(earlier: int, later: int) -> IntegrityError:
    problem = (
        f"ledger entry {earlier} or {later} has been rewritten: {later} does not hold the hash of {earlier}"
    )
    return IntegrityError(problem, _RESTORE)
