"""Transform or predict a folder into a folder with the same layout, doing only what has changed."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path, PurePosixPath
from typing import Any

from scalebook.apply.operations import Operation
from scalebook.apply.outcome import Outcome
from scalebook.apply.stream import open_output, stream
from scalebook.apply.writer import FORMATS, Writer
from scalebook.cluster import on_cluster
from scalebook.config import Reading
from scalebook.errors import ConfigError, DataError, ScalebookError, file_access
from scalebook.jobs.applying import Work, input_record
from scalebook.jobs.folder import Digests, OutputFolder
from scalebook.jobs.gate import gate_part
from scalebook.jobs.job import Job, file_record
from scalebook.locations import Location, Remote, is_within, locate, state_of
from scalebook.parallel import Pace, default_workers, in_order
from scalebook.read.files import DataFile
from scalebook.read.source import Input, Source


@dataclass(frozen=True)
class _Partition:
    file: DataFile
    target: Location
    draft: Path


def _targets(work: Work, folder: Location) -> dict[str, DataFile]:
    """Each input file under its output's path within the folder."""
    source = locate(work.request.input).resolve()
    real = folder.resolve()
    if isinstance(real, Path) and real.is_file():
        raise ConfigError(
            f"the output {folder} is a file, not a folder", "End a file's name in .parquet, .csv or .arrow."
        )
    if is_within(real, source) or any(
        is_within(path, real) for path in (source, *(f.path for f in work.files))
    ):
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


def _write(
    operation: Operation, reading: Reading, pace: Pace, rejects: Writer | None, partition: _Partition
) -> tuple[Outcome, str]:
    file, operation = partition.file, copy.copy(operation)
    one = Input(file.open(operation.needs, reading), operation.needs, reading, file)
    # The path goes on holding the partition's columns, and readers would take its value over the file's.
    if clashes := [
        name for name in (*one.from_path, *file.partition) if name in operation.changes(one.schema)[1]
    ]:
        raise DataError(
            f"the column {clashes[0]} is in the path of {file.location}, where it cannot be scaled",
            "Write one file instead of a folder, or list the column under columns.categorical.",
        )
    with open_output(operation, [one], partition.target, partition.draft, omit=one.from_path) as writer:
        return stream(Source([one]), {"": (operation, writer)}, pace, rejects=rejects)[""], writer.close()


def _write_all(
    work: Work, pace: Pace, rejects: Writer | None, todo: list[_Partition]
) -> AbstractContextManager[Iterator[tuple[Outcome, str]]]:
    # Many partitions are spread over the workers. Few are each cut into tasks.
    spread = not rejects and len(todo) >= 2 * (pace.workers or default_workers())
    inner = Pace(1 if spread or pace.scheduler else pace.workers)
    write = partial(_write, work.operation, work.reading, inner, rejects)
    if pace.scheduler:
        return on_cluster(write, todo, pace.scheduler)
    return in_order(write, todo, pace.workers if spread else 1)


def _reusable(job: Job, work: Work, last: Mapping[str, Any] | None) -> dict[str, Any]:
    """The last job's outputs, if it did the same thing with the same artifact."""
    artifact = work.operation.contents.id
    if last and last["artifact"] != artifact:
        job.warn(
            f"the folder was made with artifact {last['artifact'][:12]}, so every partition is done again"
        )
    now = {"action": job.action, "artifact": artifact, "settings": work.facts({})["settings"]}
    if last is None or any(last[key] != value for key, value in now.items()):
        return {}
    return {output["path"]: output for output in last["outputs"]}


@dataclass(frozen=True)
class _Plan:
    file: DataFile
    sha256: str | None
    accepted: bool  # An earlier job passed these very rows.
    kept: dict[str, Any] | None  # the record of an output that needs no work


def _plan(
    job: Job, work: Work, digests: Digests, recorded: Mapping[str, Any], pair: tuple[DataFile, Location]
) -> _Plan:
    file, target = pair
    sha256 = digests.of(file.path, file.state) if job.store else None
    old = recorded.get(str(target.resolve()))
    if not old or old["input_sha256"] != sha256 or old.get("max_rejects", 0) > work.request.max_rejects:
        return _Plan(file, sha256, False, None)
    with file_access("read", target):
        # One that had rejects is done again, so that the rejects file stays whole.
        intact = (
            not old["rejected"] and target.is_file() and digests.of(target, state_of(target)) == old["sha256"]
        )
    return _Plan(file, sha256, True, old | {"skipped": True} if intact else None)


def _batch_of(file: DataFile) -> str:
    """The files in one key=value folder are one batch. Any other file is its own."""
    return file.location.rpartition("/")[0] if file.partition else file.location


def to_folder(job: Job, work: Work, folder: Location) -> dict[str, Any]:
    targets, digests, pace = _targets(work, folder), Digests(job.store, folder), job.pace
    if pace.scheduler and (work.request.rejects or isinstance(folder, Remote)):
        raise ConfigError("a cluster writes to a shared folder, without --rejects", "Leave out --scheduler.")
    destination = OutputFolder(folder, locate(work.request.input))
    destination.stale(targets)  # Refuses before any work is spent.
    plan = partial(_plan, job, work, digests, _reusable(job, work, destination.last_job(job.store)))
    with in_order(plan, [(file, folder / name) for name, file in targets.items()], pace.workers) as results:
        plans = dict(zip(targets, results, strict=True))
    job.inputs = [input_record(one.file, one.sha256) for one in plans.values()]
    outputs = {name: one.kept for name, one in plans.items() if one.kept}
    fresh = [name for name in targets if name not in outputs]
    with ExitStack() as stack:
        staging = stack.enter_context(work.staging(destination.drafts_in))
        source = work.open([targets[name] for name in fresh] or work.files[:1])
        rejects = work.open_rejects(source, staging, stack)
        todo = [
            _Partition(targets[name].from_anywhere(), folder / name, staging.draft(folder / name))
            for name in fresh
        ]
        written = stack.enter_context(_write_all(work, pace, rejects, todo))
        batches = [(key, list(names)) for key, names in groupby(fresh, lambda name: _batch_of(targets[name]))]
        total = new = Outcome()
        for subject, names in batches:
            part = Outcome()
            for name, (outcome, sha256) in zip(names, written, strict=False):
                total, part = total.merge(outcome), part if plans[name].accepted else part.merge(outcome)
                origin = {"input": str(targets[name].path.resolve()), "input_sha256": plans[name].sha256}
                limit: dict[str, Any] = {"max_rejects": work.request.max_rejects} if outcome.rejected else {}
                outputs[name] = file_record(
                    folder / name, sha256, rows=outcome.rows, rejected=outcome.rejected, **origin, **limit
                )
                pace.progress(job.action.capitalize(), len(outputs), len(targets))
            if len(batches) > 1:
                in_path = targets[names[0]].partition
                gate_part(work.operation.contents, part, work.limits, subject, len(batches), in_path)
            new = new.merge(part)
        source.check_unchanged()
        # Some of the partitions cannot have the training rows' mix of the columns that name them.
        keys = work.files[0].partition if any(one.accepted for one in plans.values()) else ()
        summary, extra = work.conclude(job, total, rejects, new, keys)
        ordered = {name: outputs[name] for name in targets}
        records = [*ordered.values(), *extra]
        removed = destination.publish(job, staging, ordered, outputs=records, **work.facts(summary))
    with suppress(ScalebookError):  # Without the cache, the next job is slower and no less right.
        for name in fresh:
            digests.note(folder / name, state_of(folder / name), outputs[name]["sha256"])
        digests.save()
    counts = {"written": len(fresh), "skipped": len(targets) - len(fresh), "removed": len(removed)}
    return summary | {"outputs": records, "partitions": counts}
