"""The files that the ledger says were written: by their digests, and at each path now."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from scalebook.store.archive import Archive
from scalebook.store.events import Entry, OutputFile, Published


class Recorded(NamedTuple):
    entry: Entry
    output: OutputFile

    @property
    def artifact(self) -> str:
        return self.output.artifact or str(self.entry.artifact)


def outputs_with(archive: Archive, digests: Collection[str]) -> Iterator[Recorded]:
    """Newest first."""
    for entry in archive.history(digests):
        for output in entry.event.outputs if isinstance(entry.event, Published) else ():
            if output.sha256 in digests:
                yield Recorded(entry, output)


def current_outputs(archive: Archive, under: str = "") -> dict[str, list[Recorded]]:
    """For each path, the newest entry that wrote it, unless a later one removed it.

    If that entry is unconfirmed, the path may still hold what it held before, which is then listed too.
    With `under`, only the paths that start so are sure to be there.
    """
    found: dict[str, list[Recorded]] = {}
    settled: set[str] = set()
    mirrored: set[str] = set()
    for entry in archive.history(start=under):
        event = entry.event
        if not isinstance(event, Published) or event.mirrored in mirrored:
            continue
        for file in event.outputs:
            if file.path not in settled:
                found.setdefault(file.path, []).append(Recorded(entry, file))
        written = {file.path for file in event.outputs}
        if entry.outcome != "unconfirmed":
            settled |= written
        settled |= {file.path for file in event.removed} - written
        if event.mirrored:
            mirrored.add(event.mirrored)
    return found
