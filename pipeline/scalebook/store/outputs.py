"""What the ledger says is at each path now."""

from scalebook.store.archive import Archive
from scalebook.store.events import Entry, OutputFile, Published


def current_outputs(archive: Archive, under: str = "") -> dict[str, list[tuple[Entry, OutputFile]]]:
    """For each path, the newest entry that wrote it, unless a later one removed it.

    If that entry is unconfirmed, the path may still hold what it held before, which is then listed too.
    With `under`, only the paths that start so are sure to be there.
    """
    found: dict[str, list[tuple[Entry, OutputFile]]] = {}
    settled: set[str] = set()
    mirrored: set[str] = set()
    for entry in archive.history(start=under):
        event = entry.event
        if not isinstance(event, Published) or event.mirrored in mirrored:
            continue
        for file in event.outputs:
            if file.path not in settled:
                found.setdefault(file.path, []).append((entry, file))
        if entry.outcome != "unconfirmed":
            settled.update(file.path for file in event.outputs)
        settled.update(file.path for file in event.removed)
        if event.mirrored:
            mirrored.add(event.mirrored)
    return found
