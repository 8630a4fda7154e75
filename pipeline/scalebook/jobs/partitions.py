"""Transform or predict a folder into a folder with the same layout, doing only what has changed."""

import copy
import json
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from scalebook import digest
from scalebook.apply.operations import Operation
from scalebook.apply.outcome import Outcome
from scalebook.apply.stream import open_output, stream
from scalebook.apply.writer import FORMATS, Writer
from scalebook.cluster import on_cluster
from scalebook.config import Reading
from scalebook.errors import ConfigError, DataError, ScalebookError, file_access
from scalebook.jobs.applying import Work, input_record
from scalebook.jobs.job import Job, file_record
from scalebook.locations import Location, Remote, locate, read_bytes, state_of
from scalebook.parallel import Pace, default_workers, in_order
from scalebook.read.files import DataFile
from scalebook.read.source import Input, Source
from scalebook.staging import Staging, exclusive, write_file
from scalebook.store.store import Store


@dataclass(frozen=True)
class _Partition:
    file: DataFile
    target: Location
    draft: Path


class _Digests:
    """Remembers the digests of local files by their size, inode and times, as git does."""

    def __init__(self, store: Store | None, folder: Location) -> None:
        self._path = store and store.folder / "cache" / f"{digest.of_value(str(folder.resolve()))}.json"
        self._known: dict[str, Any] = {}
        self._current: dict[str, Any] = {}
        with suppress(OSError, ValueError, TypeError):
            self._known = dict(json.loads(self._path.read_bytes())) if self._path else {}

    def of(self, location: Location, state: tuple[int, ...]) -> str:
        known = self._known.get(f"{location.resolve()} {state}")
        return self.note(location, state, known if isinstance(known, str) else digest.of_file(location))

    def note(self, location: Location, state: tuple[int, ...], sha256: str) -> str:
        self._current[f"{location.resolve()} {state}"] = sha256
        return sha256

    def save(self) -> None:
        if self._path:
            write_file(self._path, json.dumps(self._current).encode())


def _targets(work: Work, folder: Location) -> dict[str, DataFile]:
    """Each input file under its output's path within the folder."""
    source = locate(work.request.input).resolve()
    real = folder.resolve()
    if isinstance(real, Path) and real.is_file():
        raise ConfigError(
            f"the output {folder} is a file, not a folder", "End a file's name in .parquet, .csv or .arrow."
        )
    paths = [str(source), *(str(file.path.resolve()) for file in work.files)]
    if any(PurePosixPath(path).is_relative_to(str(real)) for path in paths) or PurePosixPath(
        str(real)
    ).is_relative_to(paths[0]):
        raise ConfigError(
            f"the output folder {folder} and the input overlap", "Write to a folder apart from the input."
        )
    targets: dict[str, DataFile] = {}
    for file in work.files:
        inner = PurePosixPath(str(file.inner))
        if inner.suffix.lower() not in FORMATS:
            inner = (inner.with_suffix("") if inner.suffix.lower() == ".gz" else inner).with_suffix(
                ".parquet"
            )
        if (other := targets.setdefault(str(inner), file)) is not file:
            raise ConfigError(
                f"{other.location} and {file.location} would both become {inner}", "Rename one."
            )
    return targets


def _listed(marker: Location) -> list[str]:
    """The files that earlier jobs put in the folder. Only these are ever deleted."""
    with file_access("read", marker):
        if not marker.is_file():
            return []
    try:
        names = [str(name) for name in json.loads(read_bytes(marker))["files"]]
    except (ValueError, KeyError, TypeError):
        raise ConfigError(
            f"{marker} is not scalebook's list of outputs", "Move it away, or use another folder."
        ) from None
    return [
        name
        for name in names
        if not PurePosixPath(name).is_absolute() and ".." not in PurePosixPath(name).parts
    ]


def _recorded(job: Job, folder: Location, settings: object) -> dict[str, Any]:
    """The outputs of the last job into this folder, if it did the same thing with the same artifact."""
    assert job.artifact is not None
    for entry in job.store.ledger.newest_first() if job.store else ():
        if entry["outcome"] == "done" and entry.get("folder") == str(folder.resolve()):
            same = (entry["action"], entry["artifact"], entry["settings"]) == (
                job.action,
                job.artifact.id,
                settings,
            )
            return {output["path"]: output for output in entry["outputs"]} if same else {}
    return {}


def _write(
    operation: Operation, reading: Reading, pace: Pace, rejects: Writer | None, partition: _Partition
) -> tuple[Outcome, str]:
    file, operation = partition.file, copy.copy(operation)
    one = Input(file.open(operation.needs.names, reading), operation.needs, reading, file)
    # The path goes on holding the partition's columns, and readers would take its value over the file's.
    if clashes := [name for name in file.partition if name in operation.changes(one.schema)[1]]:
        raise DataError(
            f"the column {clashes[0]} is in the path of {file.location}, where it cannot be scaled",
            "Write one file instead of a folder, or list the column under columns.categorical.",
        )
    with open_output(operation, [one], partition.target, partition.draft, omit=one.from_path) as writer:
        return stream(Source([one]), {"": (operation, writer)}, pace, rejects=rejects)[""], writer.close()


def to_folder(job: Job, work: Work, folder: Location) -> dict[str, Any]:
    targets, digests, pace = _targets(work, folder), _Digests(job.store, folder), job.pace
    if pace.scheduler and (work.request.rejects or isinstance(folder, Remote)):
        raise ConfigError("a cluster writes to a shared folder, without --rejects", "Leave out --scheduler.")
    # Beside the folder, not in it, where it would break other programs' scans. Likewise the drafts.
    marker = folder.resolve().with_name(f"{folder.resolve().name}.run.json")
    recorded = _recorded(job, folder, work.facts({})["settings"]) if _listed(marker) else {}

    def unchanged(name: str) -> tuple[str | None, dict[str, Any] | None]:
        file, target = targets[name], folder / name
        sha256 = digests.of(file.path, file.state) if job.store else None
        old = recorded.get(str(target.resolve()))
        with file_access("read", target):
            candidate = old and old["input_sha256"] == sha256 and not old["rejected"] and target.is_file()
        return sha256, old if old and candidate and digests.of(target, state_of(target)) == old[
            "sha256"
        ] else None

    with in_order(unchanged, targets, pace.workers) as results:
        checked = dict(zip(targets, results, strict=True))
    job.inputs = [input_record(file, checked[name][0]) for name, file in targets.items()]
    outputs: dict[str, dict[str, Any]] = {
        name: old | {"skipped": True} for name, (_, old) in checked.items() if old
    }
    fresh = [name for name in targets if name not in outputs]
    real = folder.resolve()
    with ExitStack() as stack:
        drafts_in = (real if real.is_mount() else real.parent) if isinstance(real, Path) else None
        staging = stack.enter_context(work.staging(drafts_in))
        source = work.open([targets[name] for name in fresh] or work.files[:1])
        rejects = work.open_rejects(source, staging, stack)
        todo = [
            _Partition(targets[name].from_anywhere(), folder / name, staging.draft(folder / name))
            for name in fresh
        ]
        # Many partitions are spread over the workers. Few are each cut into tasks.
        spread = not rejects and len(todo) >= 2 * (pace.workers or default_workers())
        write = partial(
            _write,
            work.operation,
            work.reading,
            Pace(1) if spread or pace.scheduler else Pace(pace.workers),
            rejects,
        )
        written = stack.enter_context(
            on_cluster(write, todo, pace.scheduler)
            if pace.scheduler
            else in_order(write, todo, pace.workers if spread else 1)
        )
        total = Outcome()
        for name, (outcome, sha256) in zip(fresh, written, strict=True):
            total = total.merge(outcome)
            origin = {"input": str(targets[name].path.resolve()), "input_sha256": checked[name][0]}
            outputs[name] = file_record(
                folder / name, sha256, rows=outcome.rows, rejected=outcome.rejected, **origin
            )
            pace.progress(job.action.capitalize(), len(outputs), len(targets))
        source.check_unchanged()
        summary, extra = work.conclude(job, total, rejects)
        ordered = {name: outputs[name] for name in targets}
        records = [*ordered.values(), *extra]
        removed = _publish(job, staging, folder, marker, ordered, outputs=records, **work.facts(summary))
    with suppress(ScalebookError):  # Without the cache, the next job is slower and no less right.
        for name in fresh:
            digests.note(folder / name, state_of(folder / name), outputs[name]["sha256"])
        digests.save()
    counts = {"written": len(fresh), "skipped": len(targets) - len(fresh), "removed": len(removed)}
    return summary | {"outputs": records, "partitions": counts}


def _publish(
    job: Job,
    staging: Staging,
    folder: Location,
    marker: Location,
    files: Mapping[str, Mapping[str, Any]],
    **facts: Any,
) -> list[str]:
    assert job.artifact is not None
    listing = {name: {"sha256": file["sha256"], "rows": file["rows"]} for name, file in files.items()}
    staging.write(
        marker,
        json.dumps({"complete": True, "artifact": job.artifact.id, "files": listing}, indent=1).encode(),
    )
    with exclusive(marker.parent if isinstance(marker, Path) else None):
        stale = [name for name in _listed(marker) if name not in files]
        # While files change, the marker says so, and lists them all for the job that follows a kill.
        staging.first(marker, json.dumps({"complete": False, "files": [*files, *stale]}).encode())
        for name in stale:
            staging.remove(folder / name)
        job.publish(staging, folder=str(folder.resolve()), **facts)
    for name in stale:
        for parent in PurePosixPath(name).parents[:-1] if isinstance(folder, Path) else ():
            with suppress(OSError):
                Path(str(folder), parent).rmdir()
    return stale
