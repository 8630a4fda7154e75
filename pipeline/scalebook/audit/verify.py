"""Check a store's ledger and artifacts, and on request its outputs and constants."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from scalebook.artifact.identity import RESTORE
from scalebook.errors import ConfigError, IntegrityError, file_access
from scalebook.files import digest
from scalebook.files.locations import Location, PathText, is_table_address, is_within, locate
from scalebook.parallel.threads import in_order
from scalebook.phrases import counted, listed
from scalebook.results import Json, VerifyResult
from scalebook.running.job import ArtifactLike, Job
from scalebook.store.archive import Archive, needs_alias
from scalebook.store.events import Entry, Made
from scalebook.store.outputs import current_outputs
from scalebook.store.overview import NAME as OVERVIEW
from scalebook.store.overview import Overview, saved_overview
from scalebook.store.signatures import Trust
from scalebook.tables.addresses import table_at
from scalebook.tables.partitions import partition_address, split_partition
from scalebook.tables.stored import StoredTable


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
    if job.as_of and not artifact:
        raise needs_alias("--as-of")
    named_artifact = job.load(artifact) if artifact else None
    result: Json = {"artifact": named_artifact.id} if named_artifact else {}
    if job.archive:
        result |= _check_store(job.archive, head, Trust.of(trust))
        if not result["entries"]:
            job.warn("the ledger has no entries: its first job was stopped, or they have all been deleted")
        for entry in result["backwards"][:5]:
            job.warn(
                f"ledger entry {entry['number']} is dated {entry['time']}, "
                f"before the last one's {entry['after']}"
            )
        if outputs:
            paths = _checked_outputs(job.archive, under, job.execution.workers)
            result |= {"outputs": len(paths), "outputs_read": paths}
    if recompute:
        # This imports the code that fits, which no other check needs.
        from scalebook.audit import recompute as recomputing

        result["recomputed"] = recomputing.recompute(job.archive, named_artifact, job.execution)
        for check in result["recomputed"]:
            if check["result"].startswith("retired"):
                job.warn(
                    f"artifact {check['artifact'][:12]} was not derived again, since it is {check['result']}"
                )
    return job.result(VerifyResult, result)


@dataclass
class _LedgerSummary:
    """What one pass over the ledger finds."""

    last: Entry | None = None
    head_found_at: int | None = None  # the number of the entry that has the hash given as --head
    objection: str | None = None  # why the first untrusted entry after that one is not trusted
    signers: Counter[str] = field(default_factory=Counter)
    backwards: list[Json] = field(default_factory=list)  # entries that are dated before the previous one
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
            self.head_found_at = entry.number
            self.objection = None  # A head that was kept elsewhere vouches for every entry up to it.


def _check_store(archive: Archive, head: str | None, trust: Trust | None) -> Json:
    if head is not None and not re.fullmatch(r"[0-9a-fA-F]{16,64}", head):
        problem = "--head is not a hash"
        raise ConfigError(problem, "Give the head that an earlier verify printed, 16 digits or more.")
    summary = _LedgerSummary()
    saved, overview, corrected = saved_overview(archive), Overview(archive), archive.corrector()
    for entry in archive.ledger.entries():
        summary.add(entry, head, trust)
        if saved and entry.number <= saved.entries:
            overview.add(corrected(entry))
    if saved and saved.to_bytes() != overview.to_bytes():  # It could hide a hold from `status`.
        raise IntegrityError(
            f"{archive.folder / OVERVIEW} is not a true summary of the ledger",
            "Delete it, and find out who changed it. It is made again when it is needed.",
        )
    length = summary.last.number if summary.last else 0
    restore = "Restore the ledger from a backup, and find out who changed it."
    if head and summary.head_found_at is None:
        problem = (
            f"no ledger entry has the hash {head}: the ledger, which ends at entry {length}, "
            "was cut or rewritten"
        )
        raise IntegrityError(problem, restore)
    if summary.objection:
        raise IntegrityError(
            summary.objection, f"{restore} To vouch for entries from before signing began, give --head."
        )
    ids = sorted({*summary.files, *archive.ids()})
    for artifact_id in ids:
        archive.load(artifact_id)  # Loading checks the contents against the id.
        for sha256, number in summary.files.get(artifact_id, {}).items():
            if digest.of_file(archive.path(artifact_id)) != sha256:
                problem = f"{archive.path(artifact_id)} is not the file that ledger entry {number} recorded"
                raise IntegrityError(problem, RESTORE)
    return {
        "store": str(archive.folder.resolve()),
        "entries": length,
        "artifacts": len(ids),
        "head": summary.last.hash if summary.last else None,
        "head_found_at": summary.head_found_at,
        "signers": dict(summary.signers) if trust else None,
        "backwards": summary.backwards,
        "unrecorded": [artifact_id for artifact_id in ids if artifact_id not in summary.files],
    }


def _checked_outputs(archive: Archive, under: PathText | None, workers: int | None) -> list[str]:
    """Check that every output that was not replaced or removed is in its place."""
    recorded = current_outputs(archive)
    paths = sorted(filter(_lies_under(under), recorded) if under else recorded)
    if not paths:
        problem = f"the ledger lists no outputs{f' under {under}' if under else ''}, so none was checked"
        raise ConfigError(problem, "Check the store, and the path. `scalebook log --json` lists the outputs.")

    in_tables = _digests_in_tables(list(filter(is_table_address, paths)), workers)

    def fault(path: str) -> str | None:
        versions = recorded[path]
        newest = versions[0].entry
        sha256 = in_tables.get(path) if is_table_address(path) else _digest_of_file(locate(path))
        if sha256 in [version.output.sha256 for version in versions]:
            return None
        # A job that was killed while it published may not have reached this file.
        if sha256 is None and newest.outcome == "unconfirmed":
            return None
        return f"{path} {'was altered' if sha256 else 'is missing'} (entry {newest.number})"

    with in_order(fault, paths, workers) as results:
        faults = list(filter(None, results))
    if faults:
        raise IntegrityError(
            f"{len(faults):,} of {counted(len(paths), 'output')} failed the check: {listed(faults, 5)}",
            "Find out who changed the files. To restore a partition, run its job again. "
            "If you removed it and its input on purpose, run the job with --prune. "
            "If the store has moved without its outputs, set SCALEBOOK_STORE_HOME to where it was.",
        )
    return paths


def _lies_under(under: PathText) -> Callable[[str], bool]:
    """For a folder, that includes the tables whose files are in it."""
    if is_table_address(under):
        identity = table_at(str(under), Path()).identity
        return lambda path: is_table_address(path) and _table_of(path).identity == identity
    folder = locate(under)

    def is_in_folder(path: str) -> bool:
        place = _table_of(path).place if is_table_address(path) else locate(path)
        return place is not None and is_within(place, folder)

    return is_in_folder


def _table_of(path: str) -> StoredTable:
    return table_at(split_partition(path)[0], Path())


def _digest_of_file(location: Location) -> str | None:
    with file_access("read", location):
        return digest.of_file(location) if location.is_file() else None


def _digests_in_tables(paths: Sequence[str], workers: int | None) -> dict[str, str]:
    """By the partitions' addresses. Each table is read once."""
    if not paths:
        return {}
    from scalebook.audit.tables import digests_in

    partitions_of: dict[str, list[str]] = defaultdict(list)
    for table, partition in map(split_partition, paths):
        partitions_of[table].append(partition)
    return {
        partition_address(table, partition): sha256
        for table, partitions in partitions_of.items()
        for partition, sha256 in digests_in(table, partitions, workers).items()
    }
