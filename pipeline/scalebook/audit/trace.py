"""Find the job, the constants and the training data behind a file, by the file's digest."""

import os
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path

from scalebook.config import Reading
from scalebook.design.checks import stamp_of
from scalebook.errors import ConfigError, DataError, IntegrityError
from scalebook.files import digest
from scalebook.files.data_file import DataFile
from scalebook.files.locations import Location, PathText, is_table_address, locate
from scalebook.reports import facts
from scalebook.results import Json, TraceResult
from scalebook.running.job import Job, full_path
from scalebook.sources.contract import Contract
from scalebook.sources.formats import IPC, PARQUET, open_table
from scalebook.store.archive import Archive
from scalebook.store.events import Entry, Made, OutputFile, Promoted, Published, with_places
from scalebook.store.outputs import RecordedOutput, current_outputs, outputs_with

_MOST_LISTED = 100  # of the jobs that wrote the same bytes, and of promotions


def trace(job: Job, file: PathText, partition: Sequence[str]) -> TraceResult:
    assert job.archive is not None
    where, sha256 = _address_and_digest(job.archive, file, partition)
    writes = (recorded for recorded in outputs_with(job.archive, [sha256]) if recorded.was_written)
    matches = list(islice(writes, _MOST_LISTED)) or _as_stored_artifact(job.archive, sha256)
    if not matches:
        raise _unknown_file(job.archive, where, sha256)
    # Several jobs may have written these bytes. Prefer the newest one that wrote them to this very path.
    match = next((recorded for recorded in matches if recorded.path == full_path(where)), matches[0])
    described = facts.as_json(job.archive.load(match.artifact))
    made = _entry_that_made(job.archive, match.artifact)
    return job.result(
        TraceResult,
        {
            "artifact": match.artifact,
            "file": {"path": os.fspath(file), "sha256": sha256, "written_as": match.path},
            "job": _job_behind(job.archive, match),
            "superseded": _superseded(job.archive, match),
            "earlier_jobs": [
                {"number": other.entry.number, "artifact": other.artifact}
                for other in reversed(matches)
                if other.entry is not match.entry
            ],
            "made": job.archive.shown(made) if made else None,
            "promotions": _promotions(job.archive, match.artifact),
            "split": described["config"]["split"],
            **{key: described[key] for key in ("name", "rows", "sources", "parent", "constants")},
            **_of_a_tariff(job.archive, described),
        },
    )


def _of_a_tariff(archive: Archive, described: Json) -> Json:
    """Its terms, and where each of its models came from."""
    if not described.get("tariff"):
        return {}
    models = []
    for model in described["tariff"]["models"]:
        made, origin = _entry_that_made(archive, model["id"]), {}
        if archive.has(model["id"]):
            parent = facts.as_json(archive.load(model["id"]))
            origin = {
                "rows": parent["rows"],
                "sources": parent["sources"],
                "split": parent["config"]["split"],
            }
        models.append({**model, **origin, "made": archive.shown(made) if made else None})
    return {"tariff": described["tariff"], "models": models}


def _address_and_digest(
    archive: Archive, file: PathText, partition: Sequence[str]
) -> tuple[Location | str, str]:
    if is_table_address(file):
        from scalebook.audit.tables import digest_of_partition

        return digest_of_partition(archive, str(file), partition)
    where = locate(file)
    if isinstance(where, Path) and where.is_dir():
        is_delta = (where / "_delta_log").is_dir()
        remedy = f"Name the table as delta:{where}." if is_delta else "Name one of its files."
        raise ConfigError(f"{where} is a folder", remedy)
    if partition:
        raise ConfigError(f"--partition is for a table, and {where} is a file", "Leave it out.")
    return where, digest.of_file(where)


def _job_behind(archive: Archive, match: RecordedOutput) -> Json:
    """The job's entry, cut down to this one output, since an entry may cover a thousand partitions."""
    entry, output, _ = match
    about_other_files = ("aliases", "moved_at", "removed", "held", "drifted", "holds_opened", "holds_closed")
    fields = {key: value for key, value in entry.stored.items() if key not in about_other_files}
    inputs = [file.as_json() for file in entry.inputs if output.input in (None, file.path)]
    fields |= {"inputs": inputs, "outputs": [output.as_json()]}
    return with_places(fields, partial(archive.place, entry))


def _entry_that_made(archive: Archive, artifact_id: str) -> Entry | None:
    for entry in archive.history([artifact_id], ["fit", "run", "attach", "import", "combine"], after=0):
        if isinstance(entry.event, Made) and entry.artifact == artifact_id:
            return entry
    return None


def _promotions(archive: Archive, artifact_id: str) -> list[Json]:
    """The artifact's latest promotions, and the rollbacks from it, oldest first."""
    newest_first = (
        archive.shown(entry)
        for entry in archive.history([artifact_id], ["promote", "rollback"])
        if isinstance(entry.event, Promoted) and artifact_id in (entry.artifact, entry.event.withdrawn)
    )
    return list(islice(newest_first, _MOST_LISTED))[::-1]


def _as_stored_artifact(archive: Archive, sha256: str) -> list[RecordedOutput]:
    """The file may be a copy of an artifact in the store."""
    for entry in archive.history([sha256], after=0):
        if entry.artifact_sha256 == sha256:
            path = full_path(archive.path(str(entry.artifact)))
            return [RecordedOutput(entry, OutputFile(path=path, sha256=sha256), path)]
    return []


def _superseded(archive: Archive, match: RecordedOutput) -> Json | None:
    """The first later job that removed or replaced the file at its path, with the reason."""
    path, sha256 = match.path, match.output.sha256
    for entry in archive.history(place=path, after=match.entry.number):
        if not isinstance(entry.event, Published):
            continue
        job = {key: entry.stored[key] for key in ("number", "time", "action", "artifact", "run_id")}
        for removal in entry.event.removed:
            if removal.sha256 == sha256 and archive.place(entry, removal.path) == path:
                return job | {"reason": removal.reason}
        others = (output for output in entry.event.outputs if output.sha256 != sha256)
        if any(archive.place(entry, output.path) == path for output in others):
            return job | {"reason": "replaced"}
    return None


def _unknown_file(archive: Archive, where: Location | str, sha256: str) -> IntegrityError:
    claim = ""
    if not isinstance(where, str) and where.suffix.lower() in PARQUET + IPC:
        with suppress(DataError):
            stamp = stamp_of(open_table(DataFile(where, str(where)), Contract(()), Reading()))
            claim = f", though its footer names artifact {stamp['artifact'][:12]}" if stamp else ""
    what = "rows" if isinstance(where, str) else "a file"
    return IntegrityError(
        f"no job in {archive.folder} wrote {what} with the contents of {where}{claim}",
        _why_unknown(archive, full_path(where), sha256),
    )


def _why_unknown(archive: Archive, path: str, sha256: str) -> str:
    if versions := current_outputs(archive, under=path).get(path):
        return (
            f"Entry {versions[0].entry.number} wrote other contents there, so it was changed afterwards. "
            "`scalebook verify --outputs` lists all such files."
        )
    for entry in archive.history([sha256]):
        if any(file.sha256 == sha256 for file in entry.inputs):
            return f"It was an input of entry {entry.number} ({entry.action}). Trace an output instead."
    return (
        "It may have been edited or saved again, or its job used another store or none. "
        "Reports cannot be traced."
    )
