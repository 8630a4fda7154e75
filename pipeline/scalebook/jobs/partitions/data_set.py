"""An output folder as it stands: what is in it, and what is known to have been issued there."""

import json
from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

from scalebook.apply.writer import FORMATS
from scalebook.errors import ScalebookError
from scalebook.jobs.partitions.listing import EMPTY, Issued, Listing, read_listing
from scalebook.jobs.request import partition_of
from scalebook.sinks.places import enclosing_data_set, marker_of
from scalebook.storage import digest
from scalebook.storage.files import is_hidden
from scalebook.storage.locations import Location, files_under, is_there, state_of
from scalebook.storage.staging import write_file
from scalebook.store.archive import Archive
from scalebook.store.events import Applied
from scalebook.store.outputs import current_outputs


@dataclass(frozen=True)
class DataSet:
    """A job on `out/day=1` and one on `out` write the same data set, `out`."""

    top: Location
    scope: PurePosixPath  # the folder that this job names, from the top

    @classmethod
    def around(cls, folder: Location) -> "DataSet":
        real = top = folder.resolve()
        while "=" in top.name and top.parent != top:
            top = top.parent
        top = enclosing_data_set(top) or top
        return cls(top, PurePosixPath(str(real).removeprefix(str(top)).strip("/")))

    @property
    def marker(self) -> Location:
        return marker_of(self.top)

    @property
    def drafts_in(self) -> Path | None:
        """Beside the data set, where no scan sees them, unless that is another file system."""
        if not isinstance(self.top, Path):
            return None
        folder = self.top / self.scope
        below_top = [folder, *folder.parents][: len(self.scope.parts) + 1]
        return next((one for one in below_top if one.is_mount()), self.top.parent)

    def covers(self, partition: str) -> bool:
        return PurePosixPath(partition).is_relative_to(self.scope)

    def look(self, archive: Archive | None) -> "Holdings":
        names = files_under(self.top)
        present = {name: names[name] for name in names if _is_output(PurePosixPath(name))}
        # Deleting the whole folder is the way to start afresh.
        listing = read_listing(self.marker)
        if listing.complete and not names and not is_there(self.top, as_folder=True):
            afresh = EMPTY.model_copy(update={"rejects": listing.rejects})
            return Holdings(afresh, {}, {}, deleted=tuple(listing.files))
        issued = dict(listing.files)
        unknown = present.keys() - {name for name, one in issued.items() if one.input_sha256}
        if archive and unknown:
            issued |= self._from_ledger(archive, unknown)
        return Holdings(listing, issued, present)

    def _from_ledger(self, archive: Archive, names: Collection[str]) -> dict[str, Issued]:
        """The list beside the folder may be lost, as when only the folder outlives a task."""
        outputs, found = current_outputs(archive, str(self.top)), {}
        for name in names:
            for recorded in outputs.get(str(self.top / name), [])[:1]:
                entry, file = recorded
                if isinstance(entry.event, Applied) and entry.event.folder and not file.rejects:
                    found[name] = Issued(
                        sha256=file.sha256,
                        rows=file.rows or 0,
                        rejected=file.rejected,
                        artifact=recorded.artifact,
                        action=entry.action,
                        column=entry.event.settings.get("column"),
                        reading=entry.event.settings["reading"],
                        input=file.input,
                        input_sha256=file.input_sha256,
                    )
        return found

    def remove_empty_folders(self, names: Collection[str]) -> None:
        if not isinstance(self.top, Path):
            return
        for name in names:
            for parent in PurePosixPath(name).parents[:-1]:
                with suppress(OSError):
                    (self.top / parent).rmdir()


def _is_output(name: PurePosixPath) -> bool:
    return name.suffix.lower() in FORMATS and not any(map(is_hidden, name.parts))


@dataclass(frozen=True)
class Holdings:
    listing: Listing
    issued: dict[str, Issued]  # by the file's path within the data set
    present: Mapping[str, Location]  # the data files that are there, issued or not
    deleted: tuple[str, ...] = ()  # issued files that went with the whole folder

    @cached_property
    def partitions(self) -> dict[str, dict[str, Issued]]:
        grouped: dict[str, dict[str, Issued]] = defaultdict(dict)
        for name, one in self.issued.items():
            grouped[partition_of(name)][name] = one
        return dict(grouped)

    @cached_property
    def unfinished(self) -> dict[str, list[str]]:
        return _by_partition(self.listing.unfinished)

    @cached_property
    def strays(self) -> dict[str, list[str]]:
        """Data files that no job is known to have written."""
        return _by_partition(self.present.keys() - self.issued.keys() - set(self.listing.unfinished))


def _by_partition(names: Collection[str]) -> dict[str, list[str]]:
    grouped = defaultdict(list)
    for name in sorted(names):
        grouped[partition_of(name)].append(name)
    return dict(grouped)


class Digests:
    """Remembers files' digests by their size, inode and times, as git does; and objects' by their ETag."""

    def __init__(self, archive: Archive | None, data_set: DataSet, source: Location) -> None:
        self._path: Location | None = None
        if archive:
            self._path = archive.folder / "cache" / f"{digest.of_value(str(data_set.top))}.json"
        elif not (isinstance(source, Path) and isinstance(data_set.top, Path)):
            self._path = data_set.top.with_name(f".{data_set.top.name}.digests.json")
        self._known: dict[str, tuple[tuple[int, ...], str]] = {}
        with suppress(OSError, ValueError, TypeError, AttributeError):
            stored = json.loads(self._path.read_bytes()) if self._path else {}
            self._known = {path: (tuple(state), str(sha256)) for path, (state, sha256) in stored.items()}

    def of(self, location: Location, state: tuple[int, ...] | None = None) -> str:
        state = state or state_of(location)
        known = self._known.get(str(location.resolve()))
        sha256 = known[1] if known and known[0] == state else digest.of_file(location)
        self._known[str(location.resolve())] = state, sha256
        return sha256

    def note(self, location: Location, sha256: str) -> None:
        """For a file that was just written."""
        with suppress(ScalebookError):
            self._known[str(location)] = state_of(location), sha256

    def save(self, wanted: Collection[str]) -> None:
        """Keep the digests of these paths. Without them the next job is slower, and no less right."""
        if self._path:
            with suppress(ScalebookError):
                kept = {path: known for path, known in self._known.items() if path in wanted}
                write_file(self._path, json.dumps(kept).encode())
