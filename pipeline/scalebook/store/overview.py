"""What the ledger's entries add up to: each output's files and open holds, and the promotions.

A copy is kept in `cache/`, so that only the entries after it are read. It can be deleted at any time.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import takewhile
from typing import Any, NamedTuple, TypedDict

from scalebook.errors import ScalebookError
from scalebook.files import digest
from scalebook.store import packs
from scalebook.store.archive import Archive
from scalebook.store.events import (
    Applied,
    Dismissed,
    Entry,
    Measured,
    OpenHold,
    Promoted,
    Published,
    Stopped,
    with_places,
)

NAME = "cache/overview"
_VERSION = 1
MOST_KEPT = 1000  # of the outputs that are single files, and of the promotions
# The copy is written again after this many files, or after a pack's worth of entries.
_WORTH_SAVING = 1000
_LONGEST_PUBLISHING = timedelta(hours=1)


class FileState(NamedTuple):
    """A file of an output, or a partition of a table."""

    partition: str
    artifact: str
    rows: int
    first_entry: int  # that wrote to its place
    measured: dict[str, Any]


class OutputState(TypedDict):
    is_partitioned: bool
    name: str | None
    action: str
    reference: str
    last_success: str | None
    last_job: dict[str, Any]
    files: dict[str, FileState]  # by their paths within it. They are lists once they have been stored.
    held: dict[str, dict[str, Any]]  # by partition


@dataclass
class Overview:
    """Places are as the store records them, so that the copy can move with it."""

    archive: Archive
    entries: int = 0
    head: str | None = None
    outputs: dict[str, OutputState] = field(default_factory=dict)
    single_files: dict[str, None] = field(default_factory=dict)  # those of the outputs, the newest last
    omitted_files: int = 0
    promotions: list[dict[str, Any]] = field(default_factory=list)
    unconfirmed: list[str] = field(default_factory=list)  # jobs that were taken to be still publishing
    home: str | None = None  # where the store was, if that decided what older entries' places mean

    def add(self, entry: Entry) -> None:
        """Entries come in order, as `Archive.history` corrects them."""
        event = entry.event
        self.entries, self.head = entry.number, entry.hash
        if entry.outcome == "unconfirmed":
            self.unconfirmed.append(str(entry.job))
        if isinstance(event, Applied):
            self._add_job(entry, event)
        elif isinstance(event, Stopped) and event.output:
            if state := self.outputs.get(self._place(entry, event.output)):
                state["last_job"] = _job(entry) | {"error": event.error}
        elif isinstance(event, Dismissed) and entry.outcome != "failed":
            if state := self.outputs.get(self._place(entry, event.folder)):
                state["held"].pop(event.hold.partition, None)
        elif isinstance(event, Promoted):
            facts = entry.model_dump(include={"action", "artifact", "user", "note"}) | _job(entry)
            self.promotions += [
                facts | {"alias": alias, "effective": event.effective} for alias in entry.moved
            ]
            del self.promotions[:-MOST_KEPT]

    def _place(self, entry: Entry, recorded: str) -> str:
        if not entry.has_absolute_places:
            return recorded
        self.home = str(self.archive.ledger.home)
        return self.archive.anchor.recorded(self.archive.place(entry, recorded))

    def _add_job(self, entry: Entry, event: Applied) -> None:
        files = [file for file in event.outputs if not file.rejects]
        recorded = event.folder or (files[0].path if files else None)
        if recorded is None:
            return
        place = self._place(entry, recorded)
        earlier = self.outputs.get(place)
        self.outputs[place] = state = OutputState(
            is_partitioned=bool(event.folder),
            name=entry.name,
            action=entry.action,
            reference=event.reference,
            last_success=entry.time if entry.outcome == "done" else earlier and earlier["last_success"],
            last_job=_job(entry),
            files=earlier["files"] if earlier and entry.stored["format_version"] > 1 else {},
            held=_holds_after(earlier["held"] if earlier else {}, entry, event),
        )
        gone = dict(_taken_out(state["files"], event, recorded))
        for file in files:
            inner = file.path.removeprefix(recorded)
            before = state["files"].get(inner) or gone.get(inner)
            state["files"][inner] = FileState(
                file.partition or inner.removeprefix("/"),
                file.artifact or str(entry.artifact),
                file.rows or 0,
                FileState(*before).first_entry if before else entry.number,
                file.measured.as_json() if file.measured else {},
            )
        self.single_files.pop(place, None)
        if not event.folder:
            self.single_files[place] = None
        if len(self.single_files) > MOST_KEPT:
            oldest = next(iter(self.single_files))
            del self.single_files[oldest], self.outputs[oldest]
            self.omitted_files += 1

    def lasting_holds(self, output: str) -> dict[str, OpenHold]:
        """For a data set whose own record is lost."""
        anchor = self.archive.anchor
        state = self.outputs.get(anchor.recorded(output))
        holds = [hold for hold in (state["held"].values() if state else ()) if "input" in hold]
        return {hold["partition"]: OpenHold.model_validate(with_places(hold, anchor.full)) for hold in holds}

    def to_bytes(self) -> bytes:
        content = json.dumps({key: value for key, value in vars(self).items() if key != "archive"}).encode()
        return _checksum(content) + content


def partitions_of(state: OutputState) -> Iterator[dict[str, Any]]:
    grouped: dict[str, list[FileState]] = {}
    for file in map(FileState._make, state["files"].values()):
        grouped.setdefault(file.partition, []).append(file)
    unmeasured = Measured().model_dump()
    for partition, files in grouped.items():
        measured = files[0].measured
        if len(files) > 1:
            measured = Measured.over([(file.rows, Measured(**file.measured)) for file in files]).as_json()
        yield {
            "partition": partition,
            "artifacts": list(dict.fromkeys(file.artifact for file in files)),
            "rows": sum(file.rows for file in files),
            "first_entry": min(file.first_entry for file in files),
            **unmeasured,
            **measured,
        }


def _job(entry: Entry) -> dict[str, Any]:
    return {"number": entry.number, "time": entry.time, "outcome": entry.outcome}


def _taken_out(files: dict[str, FileState], event: Published, output: str) -> Iterator[tuple[str, FileState]]:
    for removal in event.removed:
        inner = removal.path.removeprefix(output)
        if inner in files:
            yield inner, files.pop(inner)


def _holds_after(
    before: dict[str, dict[str, Any]], entry: Entry, event: Applied
) -> dict[str, dict[str, Any]]:
    """Before format 3, an entry had only the first few of its own job's holds."""
    closed = {*event.holds_closed, *(file.partition for file in event.outputs)}
    lists_all = event.lists_all_holds or entry.has_absolute_places
    held = {} if lists_all else {name: hold for name, hold in before.items() if name not in closed}
    for hold in (*event.held, *event.holds_opened):
        since = before.get(hold.partition, {}).get("since", entry.time)
        is_known = hold.partition in held and not isinstance(hold, OpenHold)
        held[hold.partition] = held[hold.partition] if is_known else hold.as_json() | {"since": since}
    return held


def _checksum(content: bytes) -> bytes:
    return f"{_VERSION} {digest.of_bytes(content)}\n".encode()


def saved_overview(archive: Archive) -> Overview | None:
    """None unless it is whole, is of this ledger, and has no entry whose outcome has changed since."""
    checksum, _, content = (archive.blobs.get(NAME) or b"").partition(b"\n")
    if checksum + b"\n" != _checksum(content):
        return None
    saved = Overview(archive, **json.loads(content))
    chain = archive.ledger.chain
    if not 0 < saved.entries <= chain.length() or chain.read(saved.entries)["hash"] != saved.head:
        return None
    if saved.home not in (None, str(archive.ledger.home)):
        return None
    return saved if set(archive.blobs.list("publishing")).issuperset(saved.unconfirmed) else None


def overview_of(archive: Archive) -> Overview:
    overview = saved_overview(archive) or Overview(archive)
    work, is_settled, length = 0, True, archive.ledger.chain.length()
    for entry in takewhile(lambda entry: entry.number <= length, archive.history(after=overview.entries)):
        overview.add(entry)
        if entry.outcome == "unconfirmed":  # If it is still publishing, a copy would be stale at once.
            is_settled &= datetime.now(UTC) - datetime.fromisoformat(entry.time) > _LONGEST_PUBLISHING
        work += _WORTH_SAVING // packs.SIZE + len(entry.stored["outputs"])
    if is_settled and work >= _WORTH_SAVING:
        with suppress(ScalebookError):  # An auditor may have no right to write.
            archive.blobs.put(NAME, overview.to_bytes())
    return overview


def keep_up(archive: Archive, number: int) -> None:
    """Call this after the entry `number`, so that `status` is quick even if it is seldom asked.

    On an object store that would take too many requests, so there `status` does it.
    """
    if number % packs.SIZE == 0 and not archive.blobs.is_remote:
        with suppress(ScalebookError):
            overview_of(archive)
