"""Find the sources that an artifact was fitted on, and check that they are still the recorded bytes."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from scalebook.artifact.artifact import Artifact
from scalebook.artifact.manifest import SourceFile
from scalebook.config import Config
from scalebook.errors import DataError, InputOutputError, IntegrityError, ScalebookError
from scalebook.files.anchor import split_place
from scalebook.files.digest import Digests
from scalebook.files.locations import Location, is_table_address, locate
from scalebook.files.remote import Remote
from scalebook.learn.formulas import chosen_by
from scalebook.running.job import full_path
from scalebook.sources.file_source import FilePart, FileSource
from scalebook.sources.opening import Opener, data_sets_among, files_among
from scalebook.sources.source import Part, versions_of
from scalebook.store.archive import Archive
from scalebook.store.events import Entry, Made
from scalebook.tables.partitions import keys_of, split_partition

Recorded = dict[str, list[Part]]  # by the key of [data]


class RetiredError(IntegrityError):
    """A source is no longer kept. What is left of the sources is as it was."""


@dataclass(frozen=True)
class Site:
    """Where one fit's sources are now."""

    folder: Location  # its config's
    archive: Archive | None = None
    entry: Entry | None = field(default=None, repr=False)

    def moved(self, config: Config) -> dict[str, str] | None:
        """Where the config's absolute addresses now lead. None if this fit named its sources otherwise."""
        addresses = source_addresses(config)
        places: Sequence[str | None] = list(map(fixed_place, addresses))
        if not (self.archive and self.entry and any(places)):
            return {}
        if not self.entry.has_absolute_places:
            assert isinstance(self.entry.event, Made)
            if list(map(bool, self.entry.event.source_places)) != list(map(bool, places)):
                return None
            places = self.entry.event.source_places
        pairs = zip(addresses, places, strict=True)
        return {address: self.archive.place(self.entry, place) for address, place in pairs if place}


def source_addresses(config: Config) -> list[str]:
    return [*config.data.source, *config.data.validation, *config.data.production]


def fixed_place(address: str) -> str | None:
    """In full, if it is a path or a bucket's address that does not start from the config's folder."""
    is_fixed = split_place(os.path.expanduser(address)) is not None
    return full_path(data_sets_among([address])[0]) if is_fixed else None


def config_folders(archive: Archive | None) -> dict[str | None, list[Site]]:
    """For each artifact, the sites of its fits, oldest first."""
    sites: dict[str | None, list[Site]] = {}
    if archive is None:
        return sites
    for entry in archive.ledger.mentioning(["config_folders"], after=0):
        if isinstance(entry.event, Made) and entry.event.config_folders:
            folder = archive.anchor.full(entry.event.config_folders[0])
            if entry.has_absolute_places and len(entry.event.config_folders) == 1 and entry.inputs:
                folder = archive.former_places.as_moved_with(folder, entry.inputs[0].path)
            sites.setdefault(entry.artifact, []).append(
                Site(locate(folder, archive.ledger.home), archive, entry)
            )
    return sites


def fitted_ancestor(archive: Archive | None, artifact: Artifact) -> Artifact:
    while archive and artifact.manifest.parent and archive.has(artifact.manifest.parent):
        artifact = archive.load(artifact.manifest.parent)
    return artifact


def unrecorded_folders(artifact: Artifact, candidates: Iterable[Location] = (Path(),)) -> list[Site]:
    """Without a ledger, a folder will do if every source has a full address, or is found from there."""
    sources = files_among([source.location for source in artifact.manifest.sources])
    relative = [path for path in sources if isinstance(path, Path) and not path.is_absolute()]
    return [Site(folder) for folder in candidates if all((folder / str(path)).is_file() for path in relative)]


def recorded_parts(artifact: Artifact, sites: list[Site], stack: ExitStack) -> Recorded:
    """Each fit that gave this id had the same sources. The next one's are read only if these are retired."""
    retirements = []
    for site in sites:
        moved = site.moved(artifact.config)
        if moved is not None:
            try:
                return _Finder(artifact, site.folder, moved, stack).parts()
            except RetiredError as retirement:
                retirements.append(retirement)
    raise retirements[0] if retirements else RetiredError("no ledger entry says where its sources are")


@dataclass(frozen=True)
class _Finder:
    artifact: Artifact
    folder: Location
    moved: Mapping[str, str]
    stack: ExitStack

    def parts(self) -> Recorded:
        searched: dict[tuple[str, int | None], tuple[dict[str, Part], bool]] = {}
        present: list[tuple[SourceFile, Part, bool]] = []
        retired: list[SourceFile] = []
        for source in self.artifact.manifest.sources:
            key = source.role, source.delta_version
            if key not in searched:
                searched[key] = self._as_it_was(source)
            # Files and partitions that have joined since are left out.
            by_label, is_later_version = searched[key]
            if part := by_label.get(source.location):
                part.expect()
                present.append((source, _at_recorded_version(part, source), is_later_version))
            else:
                retired.append(source)
        parts_of: Recorded = {}
        for source, part, is_later_version in present:
            if self._digest(source, part) == source.sha256:
                parts_of.setdefault(source.role, []).append(part)
            elif is_later_version:
                retired.append(source)
            else:
                raise self._altered(source, f"has changed since the fit: {part.origin}")
        if retired:
            addresses = getattr(self.artifact.config.data, retired[0].role)
            places = data_sets_among([self.moved.get(text, text) for text in addresses], self.folder)
            raise RetiredError(f"its source {retired[0].location} is gone from {full_path(places[0])}")
        return parts_of

    def _digest(self, source: SourceFile, part: Part) -> str:
        try:
            return part.digest()
        except DataError as error:
            raise self._altered(source, f"cannot be read: {error.problem}") from None

    def _as_it_was(self, source: SourceFile) -> tuple[dict[str, Part], bool]:
        """Its parts by label; and whether they are today's, since the lake no longer has that version."""
        is_table = is_table_address(source.location)
        version = int(source.version) if is_table and source.version else source.delta_version
        if version is not None:
            with suppress(ScalebookError):
                by_label = self._listed(source, version)
                if is_table:  # A lake's log may list a version whose files have been vacuumed.
                    recorded = {source.location for source in self.artifact.manifest.sources}
                    versions_of([by_label[label] for label in by_label.keys() & recorded], Digests())
                return by_label, False
        try:
            return self._listed(source, None), version is not None
        except DataError as error:
            raise self._altered(source, f"cannot be read: {error.problem}") from None
        except InputOutputError as error:
            if not isinstance(error.__cause__, FileNotFoundError):
                raise  # A source that is out of reach is not known to be gone.
            return {}, False

    def _listed(self, source: SourceFile, version: int | None) -> dict[str, Part]:
        config = self.artifact.config
        if is_table_address(source.location):
            address, partition = split_partition(source.location)
            # A Delta table with deletion vectors is read as delta:PATH, though the config has the plain path.
            moved = {f"delta:{path}": f"delta:{place}" for path, place in self.moved.items()} | dict(
                self.moved
            )
            opener = Opener(self.stack, self.folder, list(keys_of(partition)), config.split.key, moved=moved)
            opened = opener.addresses([address], version)
        else:
            opened = FileSource(getattr(config.data, source.role), self.folder, version, self.moved)
        partitions = chosen_by(config, opened).partitions()
        return {part.label: part for partition in partitions for part in partition.parts}

    def _altered(self, source: SourceFile, how: str) -> IntegrityError:
        return IntegrityError(
            f"the source {source.location} of artifact {self.artifact.id[:12]} {how}",
            "Put the original back. To check one artifact alone, name it: "
            "scalebook verify ARTIFACT --recompute.",
        )


def _at_recorded_version(part: Part, source: SourceFile) -> Part:
    """For an object in a bucket that keeps versions."""
    if not (source.version and isinstance(part, FilePart) and isinstance(part.file.path, Remote)):
        return part
    recorded = replace(part, file=replace(part.file, path=part.file.path.at_version(source.version)))
    with suppress(InputOutputError):  # That version may have expired.
        if recorded.digest() == source.sha256:
            return recorded
    return part
