"""The files that the ledger says were written: by their digests, and at each path now."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from scalebook.store import format1
from scalebook.store.archive import Archive
from scalebook.store.events import Entry, OutputFile, Published


class RecordedOutput(NamedTuple):
    entry: Entry
    output: OutputFile

    @property
    def artifact(self) -> str:
        return self.output.artifact or str(self.entry.artifact)

    @property
    def was_written(self) -> bool:
        return not format1.was_left_alone(self.entry, self.output)


def outputs_with(archive: Archive, digests: Collection[str]) -> Iterator[RecordedOutput]:
    """The outputs that have one of these digests, newest first."""
    for entry in archive.history(digests):
        if isinstance(entry.event, Published):
            yield from (RecordedOutput(entry, file) for file in entry.event.outputs if file.sha256 in digests)


def current_outputs(archive: Archive, under: str = "") -> dict[str, list[RecordedOutput]]:
    """For each path, the newest entry that wrote it, unless a later one removed it.

    If that entry is unconfirmed, the path may still hold what it held before, which is then listed too.
    With `under`, the result is complete only for the paths that start with it.
    """
    by_path: dict[str, list[RecordedOutput]] = {}
    settled: set[str] = set()  # the paths about which older entries no longer matter
    for entry in format1.without_replaced_folders(archive.history(prefix=under)):
        event = entry.event
        if not isinstance(event, Published):
            continue
        for file in event.outputs:
            if file.path not in settled:
                by_path.setdefault(file.path, []).append(RecordedOutput(entry, file))
        written = {file.path for file in event.outputs}
        if entry.outcome != "unconfirmed":
            settled |= written
        settled |= {file.path for file in event.removed} - written
    return by_path
