"""Which constants scaled rows that have no footer. A table says so in a column, and text is looked up."""

from collections.abc import Collection, Iterator, Sequence

from scalebook.artifact.artifact import Artifact
from scalebook.config import Reading
from scalebook.design.checks import ARTIFACT_COLUMN, already_scaled
from scalebook.errors import DataError
from scalebook.files import digest
from scalebook.files.data_file import DataFile
from scalebook.sinks.listing import listing_bytes, parse_listing
from scalebook.sinks.places import enclosing_data_set, marker_of
from scalebook.sources.contract import Contract
from scalebook.sources.file_source import FilePart
from scalebook.sources.input import joined
from scalebook.sources.source import Part, Source
from scalebook.sources.tasks import Inputs, task_rows
from scalebook.store.archive import Archive
from scalebook.store.outputs import outputs_with


def refuse_other_constants(source: Source, artifact: Artifact, archive: Archive | None) -> None:
    alike = {artifact.id, artifact.manifest.parent}
    for label, maker in _named_makers(source) if source.address else _makers_of_texts(source.files, archive):
        if maker in alike:
            continue
        other = archive.load(maker) if archive and archive.has(maker) else None
        if other is None or other.preparation.scaling_id != artifact.preparation.scaling_id:
            raise DataError(
                f"{label} was scaled by artifact {maker[:12]}, not by {artifact.id[:12]}",
                "Invert it with the artifact that scaled it or, if the two have the same constants, "
                "pass --assume-scaled.",
            )
        alike.add(maker)


def scaled_already(
    parts: Sequence[Part], contract: Contract, archive: Archive | None
) -> Iterator[tuple[Part, DataError]]:
    """The files in which a recorded job scaled a column that must be raw."""
    by_label = {part.label: part for part in parts if isinstance(part, FilePart) and contract.raw}
    for label, maker in _makers_of_texts([part.file for part in by_label.values()], archive):
        # It may have scaled only other columns. If it is not at hand, that cannot be shown.
        features = archive.load(maker).features if archive and archive.has(maker) else contract.raw
        if not set(features).isdisjoint(contract.raw):
            yield by_label[label], already_scaled(label, f"it is an output of artifact {maker[:12]}")


def _named_makers(source: Source) -> Iterator[tuple[str, str]]:
    inputs = Inputs.of_parts(source.sound_parts(), Contract((), ((ARTIFACT_COLUMN, "category"),)), Reading())
    if ARTIFACT_COLUMN in inputs.inputs[0].schema:
        for task in inputs.tasks([ARTIFACT_COLUMN], task_rows(1)):
            for piece in task:
                makers = joined([piece]).column(ARTIFACT_COLUMN).drop_nulls().unique(maintain_order=True)
                yield from ((piece.input.label, str(maker)) for maker in makers)


def _makers_of_texts(files: Sequence[DataFile], archive: Archive | None) -> Iterator[tuple[str, str]]:
    texts = [file for file in files if file.path.suffix.lower() in (".csv", ".jsonl", ".ndjson")]
    listed = _listed_makers(texts)
    if archive or listed:
        digests = {file.location: digest.of_file(file.path) for file in texts}
        makers = listed | (_recorded_makers(archive, set(digests.values())) if archive and digests else {})
        yield from ((location, makers[sha256]) for location, sha256 in digests.items() if sha256 in makers)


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
