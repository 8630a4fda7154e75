"""The file NAME.run.json beside a folder of partitions. It is the folder's record, and its journal."""

import json
from collections.abc import Collection
from pathlib import PurePosixPath
from typing import Annotated

from pydantic import AfterValidator, StrictBool, StrictInt

from scalebook.apply.operations import PREDICTION
from scalebook.errors import ConfigError, file_access
from scalebook.files.anchor import Anchor
from scalebook.files.locations import Location
from scalebook.sinks.issued import FORMAT_VERSION, Issued, IssuedFile, with_inputs
from scalebook.sinks.old_listings import upgraded
from scalebook.store.archive import Archive
from scalebook.store.events import Applied, Record
from scalebook.store.outputs import current_outputs


def _leads_nowhere_else(name: str) -> str:
    """Listed files may be moved or deleted."""
    if not name or name.startswith("/") or (".." in name and ".." in PurePosixPath(name).parts):
        raise ValueError("not within the data set")
    return name


Name = Annotated[str, AfterValidator(_leads_nowhere_else)]


class RejectsFile(Record):
    path: str  # from the folder that holds the listing
    # Version 0.2 did not write in each row whose it is. It listed each partition's count of rows, in order.
    sha256: str | None = None
    partitions: tuple[tuple[str, StrictInt], ...] = ()


class Pending(Record):
    """What a job is in the middle of."""

    shelf: Name | None = None  # the folder where its files wait, from the one that holds the listing
    written: tuple[Name, ...] = ()
    removed: tuple[Name, ...] = ()
    rejects: tuple[str, ...] = ()
    job: Annotated[str, AfterValidator(_leads_nowhere_else)] | None = None  # its token in the ledger


class Listing(Issued):
    complete: StrictBool
    files: dict[Name, IssuedFile]
    rejects: tuple[RejectsFile, ...] = ()
    pending: Pending | None = None

    def to_bytes(self, marker: Location) -> bytes:
        fields = with_inputs(self.as_json(), Anchor(marker.parent).recorded)
        return json.dumps({"complete": self.complete} | fields, indent=1).encode() + b"\n"


def listing_bytes(marker: Location) -> bytes | None:
    with file_access("read", marker):
        return marker.read_bytes() if marker.is_file() else None


def parse_listing(content: bytes | None, marker: Location, archive: Archive | None = None) -> Listing:
    if content is None:
        return Listing(complete=True, files={})
    try:
        stored = with_inputs(upgraded(json.loads(content)), Anchor(marker.parent).full)
        listing = Listing.model_validate(stored)
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
        raise ConfigError(
            f"{marker} is not scalebook's list of outputs",
            "Restore it, or move it away. With the store, the next job writes it again from the ledger.",
        ) from None
    if archive and listing.format_version < FORMAT_VERSION:
        # Its inputs are recorded in full. If the folder has moved with this store, then so have they.
        moved = with_inputs(stored, archive.former_places.now)
        if moved != stored and current_outputs(archive, str(marker).removesuffix(".run.json")):
            return Listing.model_validate(moved)
    return listing


def from_ledger(archive: Archive, top: Location, names: Collection[str]) -> dict[str, IssuedFile]:
    """The listing may be lost, as when only the folder outlives a task."""
    outputs, files = current_outputs(archive, str(top)), {}
    for name in sorted(names):
        if str(top / name) in outputs:
            recorded = outputs[str(top / name)][0]
            entry, file, _ = recorded
            if isinstance(entry.event, Applied) and entry.event.folder and not file.rejects:
                settings = entry.event.settings
                files[name] = IssuedFile(
                    rows=file.rows or 0,
                    artifact=recorded.artifact,
                    action=entry.action,
                    column=settings.get("column", PREDICTION),
                    reading=settings.get("reading"),
                    input=file.input and archive.place(entry, file.input),
                    measured=file.measured,
                    **file.model_dump(include={"sha256", "rejected", "input_sha256", "where"}),
                )
    return files
