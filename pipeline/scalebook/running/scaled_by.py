"""CSV has no footer to say which constants scaled it. The ledger, or its folder's list, may know."""

from collections.abc import Collection, Sequence

from scalebook.artifact.artifact import Artifact
from scalebook.errors import DataError
from scalebook.files import digest
from scalebook.files.data_file import DataFile
from scalebook.sinks.listing import listing_bytes, parse_listing
from scalebook.sinks.places import enclosing_data_set, marker_of
from scalebook.store.archive import Archive
from scalebook.store.outputs import outputs_with


def refuse_other_constants(files: Sequence[DataFile], artifact: Artifact, archive: Archive | None) -> None:
    texts = [file for file in files if file.path.suffix.lower() == ".csv"]
    listed = _listed_makers(texts)
    if not archive and not listed:
        return
    by_digest = {digest.of_file(file.path): file for file in texts}
    makers = listed | (_recorded_makers(archive, by_digest) if archive and by_digest else {})
    alike = {artifact.id, artifact.manifest.parent}
    for sha256, file in by_digest.items():
        maker = makers.get(sha256, artifact.id)
        if maker in alike:
            continue
        other = archive.load(maker) if archive and archive.has(maker) else None
        if other is None or other.preparation.scaling_id != artifact.preparation.scaling_id:
            raise DataError(
                f"{file.location} was scaled by artifact {maker[:12]}, not by {artifact.id[:12]}",
                "Invert it with the artifact that scaled it or, if the two have the same constants, "
                "pass --assume-scaled.",
            )
        alike.add(maker)


def _listed_makers(files: Sequence[DataFile]) -> dict[str, str]:
    """Artifact ids, by the digests of the files that they scaled."""
    one_in_each_folder = {file.path.parent: file.path for file in files}
    tops = filter(None, set(map(enclosing_data_set, one_in_each_folder.values())))
    listings = [parse_listing(listing_bytes(marker), marker) for marker in map(marker_of, tops)]
    issued = [file for listing in listings for file in listing.files.values()]
    return {file.sha256: file.artifact for file in issued if file.action == "transform"}


def _recorded_makers(archive: Archive, digests: Collection[str]) -> dict[str, str]:
    return {
        recorded.output.sha256: recorded.artifact
        for recorded in outputs_with(archive, digests)
        if recorded.entry.action == "transform" and not recorded.output.rejects
    }
