"""Answer an auditor from the store: what happened, what made this file, and has anything changed?"""

import re
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any

from scalebook import digest
from scalebook.artifact.contents import RESTORE
from scalebook.config import Reading
from scalebook.errors import ConfigError, IntegrityError
from scalebook.jobs.job import Job, file_record
from scalebook.locations import locate
from scalebook.read.contract import Needs, stamp_of
from scalebook.read.files import IPC, PARQUET, DataFile
from scalebook.report import facts
from scalebook.staging import Staging
from scalebook.store.ledger import Entry
from scalebook.store.store import Store, is_reference, load_artifact


def promote(job: Job, reference: str, alias: str) -> dict[str, Any]:
    assert job.store is not None
    contents = job.load(reference)
    name = contents.config.name
    alias = alias.removeprefix(f"{name}@")
    if not re.fullmatch(r"[\w-]+", alias) or alias.lower() == "latest":
        raise ConfigError(
            f"{alias!r} cannot be an alias of {name}",
            "Use letters, digits, - and _, as in production. The alias latest follows the newest fit "
            "by itself.",
        )
    before = job.store.ledger.aliases().get(f"{name}@{alias}")
    job.publish(Staging(), alias=alias, reference=reference)
    return {"alias": f"{name}@{alias}", "artifact": contents.id, "previous": before}


def _bound(text: str, option: str, end_of_day: bool) -> datetime:
    try:
        if len(text) <= 10:
            clock = datetime.max.time() if end_of_day else datetime.min.time()
            return datetime.combine(date.fromisoformat(text), clock, UTC)
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise ConfigError(
            f"{option} {text} is not a date", "Write it as 2026-01-31 or 2026-01-31T08:00, in UTC."
        ) from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def log(
    store: Store,
    name: str | None,
    artifact: str | None,
    since: str | None,
    until: str | None,
    limit: int | None,
) -> dict[str, Any]:
    """The newest `limit` entries that pass the filters, oldest first."""
    start = _bound(since or "0001-01-01", "--since", end_of_day=False)
    end = _bound(until or "9999-12-31", "--until", end_of_day=True)
    # An id need not be in the store: a refused run's artifact never is.
    if artifact and ("@" in artifact or not is_reference(artifact)):
        artifact = load_artifact(artifact, store.folder).id
    found: list[Entry] = []
    for entry in store.ledger.newest_first():
        wanted = name in (None, entry["name"]) and (entry["artifact"] or "").startswith(
            (artifact or "").lower()
        )
        if wanted and start <= datetime.fromisoformat(entry["time"]) <= end:
            if len(found) == limit:
                return {"entries": found[::-1], "more": True}
            found.append(entry)
    return {"entries": found[::-1], "more": False}


def last_run(store: Store, artifact_id: str) -> Entry | None:
    wanted = ("run", "done", artifact_id)
    entries = store.ledger.newest_first()
    return next((one for one in entries if (one["action"], one["outcome"], one["artifact"]) == wanted), None)


def trace(store: Store, path: str) -> dict[str, Any]:
    where = locate(path)
    if isinstance(where, Path) and where.is_dir():
        raise ConfigError(f"{path} is a folder", "Name one of its files.")
    sha256, jobs, promotions = digest.of_file(where), [], []
    births: dict[str, Entry] = {}
    stored: set[str] = set()
    for entry in store.ledger.entries():
        if entry["outcome"] != "done":
            continue
        outputs = entry["outputs"]
        if entry["artifact"] not in stored:
            stored.add(entry["artifact"])
            outputs = [*outputs, file_record(store.path(entry["artifact"]), entry["artifact_sha256"])]
        if made := [one for one in outputs if one["sha256"] == sha256 and not one.get("skipped")]:
            jobs.append((entry, made[0]))
        elif entry["action"] == "promote":
            promotions.append(entry)
        if entry["action"] in ("fit", "run", "attach", "import"):
            births.setdefault(entry["artifact"], entry)
    if not jobs:
        stamp = (
            stamp_of(DataFile(where, path).open(Needs(()), Reading()))
            if where.suffix.lower() in PARQUET + IPC
            else {}
        )
        claim = f", though its footer names artifact {stamp['artifact'][:12]}" if stamp else ""
        raise IntegrityError(
            f"no job in {store.folder} wrote a file with the contents of {path}{claim}",
            "It has been changed or rewritten since, or its job used another store or none. "
            "What `report` writes is not recorded.",
        )
    entry, output = jobs[-1]
    contents = store.load(entry["artifact"])
    described = facts.as_json(contents)
    inputs = [one for one in entry["inputs"] if output.get("input", one["path"]) == one["path"]]
    return {
        "artifact": contents.id,
        "file": {"path": path, "sha256": sha256, "written_as": output["path"]},
        "job": {key: value for key, value in entry.items() if key != "aliases"}
        | {"inputs": inputs, "outputs": [output]},
        "earlier_jobs": [
            {"number": other["number"], "artifact": other["artifact"]} for other, _ in jobs[:-1]
        ],
        "made": births.get(contents.id),
        "promotions": [one for one in promotions if one["artifact"] == contents.id],
        "split": described["config"]["split"],
        **{key: described[key] for key in ("name", "rows", "sources", "parent", "constants")},
    }


def verify(store: Store, head: str | None) -> dict[str, Any]:
    if head is not None and not re.fullmatch(r"[0-9a-fA-F]{16,64}", head):
        raise ConfigError(
            "--head is not a hash", "Give the head that an earlier verify printed, 16 digits or more."
        )
    last: Entry = {"number": 0, "hash": None}
    files: dict[str, dict[str, int]] = {}
    anchored = None
    for last in store.ledger.entries():
        if "artifact_sha256" in last:
            files.setdefault(last["artifact"], {}).setdefault(last["artifact_sha256"], last["number"])
        if last.get("parent"):
            files.setdefault(last["parent"], {})
        if head and last["hash"].startswith(head.lower()):
            anchored = last["number"]
    if head and anchored is None:
        raise IntegrityError(
            f"no ledger entry has the hash {head}: the ledger, which ends at entry {last['number']}, "
            "was cut or rewritten",
            "Restore the ledger from a backup, and find out who changed it.",
        )
    ids = sorted({*files, *store.ids()})
    for artifact_id in ids:
        store.load(artifact_id)
        for sha256, number in files.get(artifact_id, {}).items():
            if digest.of_file(store.path(artifact_id)) != sha256:
                raise IntegrityError(
                    f"{store.path(artifact_id)} is not the file that ledger entry {number} recorded", RESTORE
                )
    return {
        "entries": last["number"],
        "artifacts": len(ids),
        "head": last["hash"],
        "head_found_at": anchored,
        "unrecorded": [artifact_id for artifact_id in ids if artifact_id not in files],
    }
