"""Read the ledger entries of format 1, which had no event types. This reader is frozen."""

import posixpath
from collections.abc import Iterable, Iterator

from scalebook.store.chain import StoredEntry
from scalebook.store.events import Entry, OutputFile, Published

_EVENTS = {"promote": "promoted", "transform": "applied", "predict": "applied", "inverse": "applied"}


def with_event_type(stored: StoredEntry) -> StoredEntry:
    """An entry of a later format is given back as it is."""
    if stored["format_version"] != 1:
        return stored
    event = _EVENTS.get(stored["action"], "made") if stored["outcome"] == "done" else "stopped"
    return stored | {"event": event}


def was_left_alone(entry: Entry, output: OutputFile) -> bool:
    """A folder job of format 1 also listed the files that were already up to date."""
    if entry.stored["format_version"] != 1:
        return False
    return any(file["path"] == output.path and file.get("skipped") for file in entry.stored["outputs"])


def without_replaced_folders(newest_first: Iterable[Entry]) -> Iterator[Entry]:
    """A job of format 1 deleted the files in its folder that it did not list, and recorded no removals.

    So of the entries of format 1 that wrote one folder, only the newest says what is there.
    """
    seen_folders: set[str] = set()
    for entry in newest_first:
        folder = _folder_written(entry)
        if folder not in seen_folders:
            yield entry
        if folder:
            seen_folders.add(folder)


def _folder_written(entry: Entry) -> str | None:
    if entry.stored["format_version"] != 1 or not isinstance(entry.event, Published):
        return None
    if entry.action == "run" and entry.event.outputs:
        return posixpath.dirname(entry.event.outputs[-1].path)
    return entry.stored.get("folder")
