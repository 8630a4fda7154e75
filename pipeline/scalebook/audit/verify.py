"""The verb verify."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime

from scalebook.artifact.identity import RESTORE
from scalebook.errors import ConfigError, IntegrityError, file_access
from scalebook.files import digest
from scalebook.files.locations import Location, PathText, is_within, locate
from scalebook.parallel.threads import in_order
from scalebook.phrases import listed
from scalebook.results import Json, VerifyResult
from scalebook.running.job import ArtifactLike, Job
from scalebook.store.archive import Archive
from scalebook.store.events import Entry, Made
from scalebook.store.outputs import current_outputs
from scalebook.store.signatures import Trust


def verify(
    job: Job,
    artifact: ArtifactLike | None,
    head: str | None,
    trust: Sequence[PathText],
    outputs: bool,
    under: PathText | None,
    recompute: bool,
) -> VerifyResult:
    if under and not outputs:
        raise ConfigError("--under limits --outputs, which is not given", "Give both.")
    only = job.load(artifact) if artifact else None
    found: Json = {"artifact": only.id} if only else {}
    if job.archive:
        found |= _ledger_and_artifacts(job.archive, head, Trust.of(trust))
        if not found["entries"]:
            job.warn("the ledger has no entries: its first job was stopped, or they have all been deleted")
        for one in found["backwards"][:5]:
            job.warn(
                f"ledger entry {one['number']} is dated {one['time']}, before the last one's {one['after']}"
            )
        if outputs:
            found["outputs"] = _outputs(job.archive, locate(under) if under else None, job.execution.workers)
    if recompute:
        from scalebook.audit import recompute as recomputing

        found["recomputed"] = recomputing.recompute(job.archive, only, job.execution)
    return job.result(VerifyResult, found)


@dataclass
class _Walk:
    """What one pass over the ledger finds."""

    last: Entry | None = None
    anchored: int | None = None  # the entry that has the earlier head's hash
    objection: str | None = None  # to the first entry after that one which is not trusted
    signers: Counter[str] = field(default_factory=Counter)
    backwards: list[Json] = field(default_factory=list)
    # For each artifact, the digests that were recorded, each with the first entry that has it.
    files: dict[str, dict[str, int]] = field(default_factory=dict)

    def add(self, entry: Entry, head: str | None, trust: Trust | None) -> None:
        if self.last and datetime.fromisoformat(entry.time) < datetime.fromisoformat(self.last.time):
            self.backwards.append({"number": entry.number, "time": entry.time, "after": self.last.time})
        self.last = entry
        if entry.artifact and entry.artifact_sha256:
            self.files.setdefault(entry.artifact, {}).setdefault(entry.artifact_sha256, entry.number)
        if isinstance(entry.event, Made) and entry.event.parent:
            self.files.setdefault(entry.event.parent, {})
        objection = trust.objection(entry.stored) if trust else None
        if objection:
            self.objection = self.objection or f"ledger entry {entry.number} {objection}"
        elif trust:
            self.signers[str(entry.signer)] += 1
        if head and entry.hash.startswith(head.lower()):
            self.anchored, self.objection = entry.number, None


def _ledger_and_artifacts(archive: Archive, head: str | None, trust: Trust | None) -> Json:
    if head is not None and not re.fullmatch(r"[0-9a-fA-F]{16,64}", head):
        problem = "--head is not a hash"
        raise ConfigError(problem, "Give the head that an earlier verify printed, 16 digits or more.")
    walk = _Walk()
    for entry in archive.ledger.entries():
        walk.add(entry, head, trust)
    length = walk.last.number if walk.last else 0
    files = walk.files
    restore = "Restore the ledger from a backup, and find out who changed it."
    if head and walk.anchored is None:
        problem = (
            f"no ledger entry has the hash {head}: the ledger, which ends at entry {length}, "
            "was cut or rewritten"
        )
        raise IntegrityError(problem, restore)
    if walk.objection:
        raise IntegrityError(
            walk.objection, f"{restore} To vouch for entries from before signing began, give --head."
        )
    ids = sorted({*files, *archive.ids()})
    for artifact_id in ids:
        archive.load(artifact_id)
        for sha256, number in files.get(artifact_id, {}).items():
            if digest.of_file(archive.path(artifact_id)) != sha256:
                problem = f"{archive.path(artifact_id)} is not the file that ledger entry {number} recorded"
                raise IntegrityError(problem, RESTORE)
    return {
        "entries": length,
        "artifacts": len(ids),
        "head": walk.last.hash if walk.last else None,
        "head_found_at": walk.anchored,
        "signers": dict(walk.signers) if trust else None,
        "backwards": walk.backwards,
        "unrecorded": [artifact_id for artifact_id in ids if artifact_id not in files],
    }


def _outputs(archive: Archive, under: Location | None, workers: int | None) -> int:
    """Check that every output that was not replaced or removed is in its place. Gives their number."""
    recorded = current_outputs(archive)
    paths = sorted(path for path in recorded if under is None or is_within(locate(path), under))
    if not paths:
        problem = f"the ledger lists no outputs{f' under {under}' if under else ''}, so none was checked"
        raise ConfigError(problem, "Check the store, and the path. `scalebook log --json` lists the outputs.")

    def fault(path: str) -> str | None:
        location, versions = locate(path), recorded[path]
        with file_access("read", path):
            sha256 = digest.of_file(location) if location.is_file() else None
        if sha256 in [file.sha256 for _, file in versions]:
            return None
        # A job that was killed while it published may not have reached this file.
        if sha256 is None and versions[0][0].outcome == "unconfirmed":
            return None
        return f"{path} {'was altered' if sha256 else 'is missing'} (entry {versions[0][0].number})"

    with in_order(fault, paths, workers) as results:
        faults = list(filter(None, results))
    if faults:
        raise IntegrityError(
            f"{len(faults):,} of {len(paths):,} outputs are not as they were issued: {listed(faults, 5)}",
            "Find out who changed them. A folder job writes a partition again while its input is there, and "
            "with --prune records that it has gone. --under PATH checks only the outputs there.",
        )
    return len(paths)
