"""Find the sources that an artifact was fitted on, and check that they are still the recorded bytes."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from scalebook.artifact.artifact import Artifact
from scalebook.errors import ConfigError, DataError, InputOutputError, IntegrityError
from scalebook.files import digest
from scalebook.files.data_file import DataFile
from scalebook.files.locations import Location, locate
from scalebook.sources.file_source import find_files
from scalebook.store.archive import Archive
from scalebook.store.events import Made

Recorded = dict[str, list[DataFile]]  # by the key of [data]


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
    sources = [locate(source.location) for source in artifact.manifest.sources]
    relative = [path for path in sources if isinstance(path, Path) and not path.is_absolute()]
    return [folder for folder in candidates if all((folder / str(path)).is_file() for path in relative)]


def recorded_files(artifact: Artifact, folders: list[Location]) -> Recorded:
    """Each fit that gave this id had the same sources, so any of their folders will do."""
    first, *others = dict.fromkeys(folders)
    for folder in others:
        with suppress(IntegrityError):
            return _files_in(artifact, folder)
    return _files_in(artifact, first)


def _files_in(artifact: Artifact, folder: Location) -> Recorded:
    config = artifact.config
    files_of: dict[str, list[DataFile]] = {}
    searched: dict[tuple[str, int | None], dict[str, DataFile]] = {}
    remedy = (
        "Put the original back. To check one artifact alone, name it: scalebook verify ARTIFACT --recompute."
    )
    for source in artifact.manifest.sources:
        where = f"the source {source.location} of artifact {artifact.id[:12]}"
        if (key := (source.role, source.delta_version)) not in searched:
            try:
                files = find_files(getattr(config.data, source.role), folder, source.delta_version)
            except (InputOutputError, DataError) as error:
                raise IntegrityError(f"{where} is gone: {error.problem}", remedy) from None
            searched[key] = {file.location: file for file in files}
        # Files that have joined the folder since are left out.
        if (file := searched[key].get(source.location)) is None:
            raise IntegrityError(f"{where} is gone from {folder}", remedy)
        if source.version and not isinstance(file.path, Path):
            recorded = replace(file, path=file.path.at_version(source.version))
            with suppress(InputOutputError):  # That version may have expired.
                file = recorded if digest.of_file(recorded.path) == source.sha256 else file
        if digest.of_file(file.path) != source.sha256:
            raise IntegrityError(f"{where} has changed since the fit: {file.path}", remedy)
        files_of.setdefault(source.role, []).append(file)
    return files_of
