"""The files that the ledger says were written: by their digests, and at each path now."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from scalebook.store import format1
from scalebook.store.archive import Archive
from scalebook.store.events import Entry, OutputFile, Published


class RecordedOutput(NamedTuple):
    entry: Entry
    output: OutputFile  # as it is recorded
    path: str  # where it is, in full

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
            for file in entry.event.outputs:
                if file.sha256 in digests:
                    yield RecordedOutput(entry, file, archive.place(entry, file.path))


def current_outputs(archive: Archive, under: str = "") -> dict[str, list[RecordedOutput]]:
    """For each path, the newest entry that wrote it, unless a later one removed it.

    If that entry is unconfirmed, the path may still hold what it held before, which is then listed too.
    With `under`, it has only the paths that start with that place.
    """
    by_path: dict[str, list[RecordedOutput]] = {}
    settled: set[str] = set()  # the paths about which older entries no longer matter
    for entry in format1.without_replaced_folders(archive.history(place=under)):
        event = entry.event
        if not isinstance(event, Published):
            continue
        written = {archive.place(entry, file.path): file for file in event.outputs}
        for path in written.keys() - settled:
            by_path.setdefault(path, []).append(RecordedOutput(entry, written[path], path))
        if entry.outcome != "unconfirmed":
            settled.update(written)
        settled |= {archive.place(entry, file.path) for file in event.removed} - written.keys()
    return {path: versions for path, versions in by_path.items() if path.startswith(under)}
