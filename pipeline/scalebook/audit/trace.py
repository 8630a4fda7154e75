"""The verb trace."""

import os
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from scalebook.config import Reading
from scalebook.design.checks import stamp_of
from scalebook.errors import ConfigError, DataError, IntegrityError
from scalebook.files import digest
from scalebook.files.data_file import DataFile
from scalebook.files.locations import Location, PathText, locate
from scalebook.reports import facts
from scalebook.results import TraceResult
from scalebook.running.job import Job, full_path
from scalebook.sources.contract import Contract
from scalebook.sources.formats import IPC, PARQUET, open_table
from scalebook.store.archive import Archive
from scalebook.store.events import Made, OutputFile, Promoted, Published
from scalebook.store.outputs import Recorded, outputs_with

_MOST_LISTED = 100  # of the jobs that wrote the same bytes, and of promotions


def trace(job: Job, file: PathText) -> TraceResult:
    assert job.archive is not None
    where = locate(file)
    if isinstance(where, Path) and where.is_dir():
        raise ConfigError(f"{where} is a folder", "Name one of its files.")
    sha256 = digest.of_file(where)
    written = (one for one in outputs_with(job.archive, [sha256]) if not one.output.skipped)
    matches = list(islice(written, _MOST_LISTED)) or _stored(job.archive, sha256)
    if not matches:
        raise _unknown(job.archive, where)
    # Several jobs may have written these bytes. The newest that wrote them to this very path says most.
    match = max(matches, key=lambda one: one.output.path == full_path(where))
    entry, output = match.entry, match.output
    described = facts.as_json(job.archive.load(match.artifact))
    inputs = [one.as_json() for one in entry.inputs if output.input in (None, one.path)]
    # An entry may be about a thousand partitions, of which one is of interest.
    about_others = ("aliases", "moved_at", "removed", "held", "drifted")
    own = {key: value for key, value in entry.stored.items() if key not in about_others}
    made = job.archive.history([match.artifact], ["fit", "run", "attach", "import"], after=0)
    birth = next(
        (one for one in made if isinstance(one.event, Made) and one.artifact == match.artifact), None
    )
    moves = job.archive.history([match.artifact], ["promote"])
    promotions = (one for one in moves if isinstance(one.event, Promoted) and one.artifact == match.artifact)
    return job.result(
        TraceResult,
        {
            "artifact": match.artifact,
            "file": {"path": os.fspath(file), "sha256": sha256, "written_as": output.path},
            "job": own | {"inputs": inputs, "outputs": [output.as_json()]},
            "superseded": _superseded(job.archive, match),
            "earlier_jobs": [
                {"number": other.entry.number, "artifact": other.artifact}
                for other in reversed(matches)
                if other.entry is not entry
            ],
            "made": birth and birth.stored,
            "promotions": [one.stored for one in islice(promotions, _MOST_LISTED)][::-1],
            "split": described["config"]["split"],
            **{key: described[key] for key in ("name", "rows", "sources", "parent", "constants")},
        },
    )


def _stored(archive: Archive, sha256: str) -> list[Recorded]:
    """The file may be a copy of an artifact in the store."""
    for entry in archive.history([sha256], after=0):
        if entry.artifact_sha256 == sha256:
            path = full_path(archive.path(str(entry.artifact)))
            return [Recorded(entry, OutputFile(path=path, sha256=sha256))]
    return []


def _superseded(archive: Archive, match: Recorded) -> dict[str, Any] | None:
    """The next thing that happened at its path."""
    path, sha256 = match.output.path, match.output.sha256
    for entry in archive.history([path], after=match.entry.number):
        if isinstance(entry.event, Published):
            reasons = [one.reason for one in entry.event.removed if (one.path, one.sha256) == (path, sha256)]
            reasons += [
                "replaced" for one in entry.event.outputs if one.path == path and one.sha256 != sha256
            ]
            if reasons:
                job = {key: entry.stored[key] for key in ("number", "time", "action", "artifact", "run_id")}
                return job | {"reason": reasons[0]}
    return None


def _unknown(archive: Archive, where: Location) -> IntegrityError:
    claim = ""
    if where.suffix.lower() in PARQUET + IPC:
        with suppress(DataError):
            stamp = stamp_of(open_table(DataFile(where, str(where)), Contract(()), Reading()))
            claim = f", though its footer names artifact {stamp['artifact'][:12]}" if stamp else ""
    return IntegrityError(
        f"no job in {archive.folder} wrote a file with the contents of {where}{claim}",
        "It has been changed or rewritten since, or its job used another store or none. "
        "What `report` writes is not recorded.",
    )
