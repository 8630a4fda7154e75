"""Find the sources that an artifact was fitted on, and check that they are still the recorded bytes."""

from collections.abc import Iterable
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from scalebook.artifact.artifact import Artifact
from scalebook.artifact.manifest import SourceFile
from scalebook.errors import ConfigError, DataError, InputOutputError, IntegrityError, ScalebookError
from scalebook.files.digest import Digests
from scalebook.files.locations import Location, is_table_address, locate
from scalebook.files.remote import Remote
from scalebook.learn.formulas import chosen_by
from scalebook.sources.file_source import FilePart, FileSource
from scalebook.sources.opening import Opener, files_among
from scalebook.sources.source import Part, Source, versions_of
from scalebook.store.archive import Archive
from scalebook.store.events import Made
from scalebook.tables.partitions import keys_of, split_partition

Recorded = dict[str, list[Part]]  # by the key of [data]


def config_folders(archive: Archive | None) -> dict[str | None, list[Location]]:
    """For each artifact, where its fits' configs were."""
    folders: dict[str | None, list[Location]] = {}
    if archive is None:
        return folders
    for entry in archive.ledger.mentioning(["config_folders"], after=0):
        if isinstance(entry.event, Made):
            for written in entry.event.config_folders:
                with suppress(ConfigError):  # A store that was moved into a bucket may have nothing above it.
                    folders.setdefault(entry.artifact, []).append(locate(written, archive.folder).resolve())
    return folders


def fitted_ancestor(archive: Archive | None, artifact: Artifact) -> Artifact:
    while archive and artifact.manifest.parent and archive.has(artifact.manifest.parent):
        artifact = archive.load(artifact.manifest.parent)
    return artifact


def unrecorded_folders(artifact: Artifact, candidates: Iterable[Location] = (Path(),)) -> list[Location]:
    """Without a ledger, a folder will do if every source has a full address, or is found from there."""
    sources = files_among([source.location for source in artifact.manifest.sources])
    relative = [path for path in sources if isinstance(path, Path) and not path.is_absolute()]
    return [folder for folder in candidates if all((folder / str(path)).is_file() for path in relative)]


def recorded_parts(artifact: Artifact, folders: list[Location], stack: ExitStack) -> Recorded:
    """Each fit that gave this id had the same sources, so any of their folders will do."""
    first, *others = dict.fromkeys(folders)
    for folder in others:
        with suppress(IntegrityError):
            return _parts_in(artifact, folder, stack)
    return _parts_in(artifact, first, stack)


def _parts_in(artifact: Artifact, folder: Location, stack: ExitStack) -> Recorded:
    searched: dict[tuple[str, int | None], dict[str, Part]] = {}
    pairs: list[tuple[SourceFile, Part]] = []
    for source in artifact.manifest.sources:
        key = source.role, source.delta_version
        try:
            if key not in searched:
                parts = chosen_by(artifact.config, _as_it_was(artifact, source, folder, stack)).sound_parts()
                searched[key] = {part.label: part for part in parts}
        except (InputOutputError, DataError) as error:
            raise _not_the_original(artifact, source, f"is gone: {error.problem}") from None
        # Files and partitions that have joined since are left out.
        if (part := searched[key].get(source.location)) is None:
            raise _not_the_original(artifact, source, f"is gone from {folder}")
        part.expect()
        pairs.append((source, _at_recorded_version(part, source)))
    parts_of: Recorded = {}
    for source, part in pairs:
        if part.digest() != source.sha256:
            raise _not_the_original(artifact, source, f"has changed since the fit: {part.origin}")
        parts_of.setdefault(source.role, []).append(part)
    return parts_of


def _as_it_was(artifact: Artifact, source: SourceFile, folder: Location, stack: ExitStack) -> Source:
    config = artifact.config
    addresses = getattr(config.data, source.role)
    if not is_table_address(source.location):
        return FileSource(addresses, folder, source.delta_version)
    partition_by = list(keys_of(split_partition(source.location)[1]))
    opener = Opener(stack, folder, partition_by, config.split.key)
    addresses = [split_partition(source.location)[0]]
    if source.version:
        with suppress(ScalebookError):  # That version may have expired, and the rows be there still.
            return _fetched(opener.addresses(addresses, int(source.version)), artifact)
    return opener.addresses(addresses)


def _fetched(source: Source, artifact: Artifact) -> Source:
    """A lake's log may list a version whose files have been vacuumed."""
    recorded = {source.location for source in artifact.manifest.sources}
    versions_of([part for part in source.sound_parts() if part.label in recorded], Digests())
    return source


def _at_recorded_version(part: Part, source: SourceFile) -> Part:
    """For an object in a bucket that keeps versions."""
    if not (source.version and isinstance(part, FilePart) and isinstance(part.file.path, Remote)):
        return part
    recorded = replace(part, file=replace(part.file, path=part.file.path.at_version(source.version)))
    with suppress(InputOutputError):  # That version may have expired.
        if recorded.digest() == source.sha256:
            return recorded
    return part


def _not_the_original(artifact: Artifact, source: SourceFile, why: str) -> IntegrityError:
    return IntegrityError(
        f"the source {source.location} of artifact {artifact.id[:12]} {why}",
        "Put the original back. To check one artifact alone, name it: scalebook verify ARTIFACT --recompute.",
    )
