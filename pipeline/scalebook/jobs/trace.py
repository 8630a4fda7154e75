"""The verb trace."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from scalebook.config import Reading
from scalebook.design.checks import stamp_of
from scalebook.errors import ConfigError, IntegrityError
from scalebook.jobs.job import Job, Result, full_path
from scalebook.read.contract import Contract
from scalebook.read.formats import IPC, PARQUET, open_table
from scalebook.reports import facts
from scalebook.storage import digest
from scalebook.storage.files import DataFile
from scalebook.storage.locations import Location, PathText, locate
from scalebook.store.archive import Archive
from scalebook.store.events import Entry, Made, OutputFile, Promoted, Published


@dataclass(frozen=True)
class _Match:
    entry: Entry
    output: OutputFile
    superseded: dict[str, Any] | None  # the next thing that happened at its path

    @property
    def artifact(self) -> str:
        return self.output.artifact or str(self.entry.artifact)


@dataclass
class _Search:
    matches: list[_Match] = field(default_factory=list)  # newest first
    births: dict[str | None, Entry] = field(default_factory=dict)
    promotions: list[Entry] = field(default_factory=list)


def trace(job: Job, file: PathText) -> Result:
    assert job.archive is not None
    where = locate(file)
    if isinstance(where, Path) and where.is_dir():
        raise ConfigError(f"{where} is a folder", "Name one of its files.")
    sha256 = digest.of_file(where)
    search = _search(job.archive, sha256)
    if not search.matches:
        raise _unknown(job.archive, where)
    # Several jobs may have written these bytes. The newest that wrote them to this very path says most.
    match = max(search.matches, key=lambda one: one.output.path == full_path(where))
    entry, output = match.entry, match.output
    described = facts.as_json(job.archive.load(match.artifact))
    inputs = [one.as_json() for one in entry.inputs if output.input in (None, one.path)]
    # An entry may be about a thousand partitions, of which one is of interest.
    about_others = ("aliases", "removed", "held", "drifted")
    own = {key: value for key, value in entry.stored.items() if key not in about_others}
    birth = search.births.get(match.artifact)
    return job.result(
        {
            "artifact": match.artifact,
            "file": {"path": os.fspath(file), "sha256": sha256, "written_as": output.path},
            "job": own | {"inputs": inputs, "outputs": [output.as_json()]},
            "superseded": match.superseded,
            "earlier_jobs": [
                {"number": other.entry.number, "artifact": other.artifact}
                for other in reversed(search.matches)
                if other.entry is not entry
            ],
            "made": birth and birth.stored,
            "promotions": [
                one.stored for one in reversed(search.promotions) if one.artifact == match.artifact
            ],
            "split": described["config"]["split"],
            **{key: described[key] for key in ("name", "rows", "sources", "parent", "constants")},
        }
    )


def _search(archive: Archive, sha256: str) -> _Search:
    search, first_stored = _Search(), None
    later: dict[str, dict[str, Any]] = {}
    for entry in archive.history():
        event = entry.event
        if not isinstance(event, Published):
            continue
        for output in event.outputs:
            if output.sha256 == sha256 and not output.skipped:
                search.matches.append(_Match(entry, output, later.get(output.path)))
        job = {key: entry.stored[key] for key in ("number", "time", "action", "artifact", "run_id")}
        later |= {one.path: job | {"reason": "replaced"} for one in event.outputs if one.sha256 != sha256}
        later |= {one.path: job | {"reason": one.reason} for one in event.removed if one.sha256 == sha256}
        if entry.artifact_sha256 == sha256:
            first_stored = entry
        if isinstance(event, Made):
            search.births[entry.artifact] = entry
        elif isinstance(event, Promoted):
            search.promotions.append(entry)
    if first_stored and not search.matches:
        path = full_path(archive.path(str(first_stored.artifact)))
        search.matches.append(_Match(first_stored, OutputFile(path=path, sha256=sha256), None))
    return search


def _unknown(archive: Archive, where: Location) -> IntegrityError:
    claim = ""
    if where.suffix.lower() in PARQUET + IPC:
        stamp = stamp_of(open_table(DataFile(where, str(where)), Contract(()), Reading()))
        claim = f", though its footer names artifact {stamp['artifact'][:12]}" if stamp else ""
    return IntegrityError(
        f"no job in {archive.folder} wrote a file with the contents of {where}{claim}",
        "It has been changed or rewritten since, or its job used another store or none. "
        "What `report` writes is not recorded.",
    )
