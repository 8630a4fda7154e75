"""The verbs transform and predict."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypedDict, Unpack

from scalebook.apply.inverse import losses
from scalebook.apply.operations import PREDICTION
from scalebook.apply.writer import FORMATS
from scalebook.errors import ConfigError, file_access
from scalebook.jobs.one_file import to_file
from scalebook.jobs.request import Request, operation_for
from scalebook.jobs.verdict import MAX_REJECTS, Policy
from scalebook.parallel.threads import Execution
from scalebook.running.job import ArtifactLike, Job, Result, reading_with
from scalebook.running.lineage import Flow
from scalebook.storage.files import DataFile, find_files
from scalebook.storage.locations import Location, PathText, is_there, locate
from scalebook.store.archive import Archive


class Flags(TypedDict, total=False):
    """The flags of both commands. docs/commands.md and docs/nightly.md describe them."""

    store: PathText | None
    run_id: str | None
    note: str | None
    gate: bool | None
    threshold: Mapping[str, float] | None
    accept: bool
    assume_raw: bool
    rejects: PathText | None
    max_rejects: float
    prune: bool
    backfill: bool
    keep_issued: bool
    dry_run: bool
    workers: int | None
    scheduler: str | None
    missing_value: Any
    decimal: str | None
    thousands: str | None
    date_format: str | None
    encoding: str | None
    sheet: str | None
    units_row: str | None
    totals_row: str | None


def transform(
    artifact: ArtifactLike,
    source: PathText,
    output: PathText,
    *,
    inverse: bool = False,
    assume_scaled: bool = False,
    **flags: Unpack[Flags],
) -> Result:
    """Scale a file or a folder with stored constants, or undo that. Gives what --json prints.

    If partitions are held, the others are published first, and the error's `details` are that result.
    """
    if inverse:
        flags["assume_raw"] = assume_scaled
    return _apply("inverse" if inverse else "transform", artifact, source, output, **flags)


def predict(
    artifact: ArtifactLike,
    source: PathText,
    output: PathText,
    *,
    as_: str = PREDICTION,
    **flags: Unpack[Flags],
) -> Result:
    """Add a prediction to the raw rows of a file or a folder. Otherwise it is like `transform`."""
    return _apply("predict", artifact, source, output, as_=as_, **flags)


def _apply(
    action: str,
    artifact: ArtifactLike,
    source: PathText,
    output: PathText,
    *,
    as_: str = PREDICTION,
    store: PathText | None = None,
    run_id: str | None = None,
    note: str | None = None,
    gate: bool | None = None,
    threshold: Mapping[str, float] | None = None,
    accept: bool = False,
    assume_raw: bool = False,
    rejects: PathText | None = None,
    max_rejects: float = MAX_REJECTS,
    prune: bool = False,
    backfill: bool = False,
    keep_issued: bool = False,
    dry_run: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    **reading: Any,
) -> Result:
    if unknown := sorted(reading.keys() - {*Flags.__annotations__, "missing_values"}):
        raise TypeError(f"{action}() got an unexpected keyword argument {unknown[0]!r}")
    execution = Execution.of_job(workers, scheduler)
    with Job(action, Archive.given(store), execution, run_id, note, records=not dry_run) as job:
        where, target = locate(source), locate(output)
        loaded = job.load(artifact)
        policy = Policy.of(loaded.config.drift, gate, threshold, max_rejects)
        if action == "inverse" and (gate or threshold):
            problem = "drift is measured on raw rows, not by --inverse"
            raise ConfigError(problem, "Leave out --gate and --threshold.")
        if action != "inverse" and policy.drift.gate:
            loaded.preparation.require_training_rows()
        operation = operation_for(action, loaded, assume_raw, as_)
        for loss in losses(loaded.design) if action == "inverse" else ():
            job.warn(loss)
        request = Request(
            artifact,
            loaded,
            os.fspath(source),
            operation,
            reading_with(operation.reading, reading),
            policy,
            unguarded=assume_raw,
            accept=accept,
            rejects=locate(rejects) if rejects else None,
        )
        job.begin(Flow([where], {target: operation.made_from()}))
        files = [] if prune and _has_expired(where, target) else find_files([request.source], Path())
        if action == "inverse" and not assume_raw:
            from scalebook.running.scaled_by import refuse_other_constants

            refuse_other_constants(files, loaded, job.archive)
        if _writes_partitions(files, os.fspath(output), target):
            # A job on one file starts sooner without these.
            from scalebook.jobs.partitions.issue import to_folder
            from scalebook.jobs.partitions.plan import Asked

            asked = Asked(prune=prune, backfill=backfill, keep_issued=keep_issued, accept=accept)
            return to_folder(job, request, files, target, asked, dry_run)
        if prune or keep_issued:
            raise ConfigError(
                f"--prune and --keep-issued are for a folder of partitions, and {target} is one file",
                "Leave them out, or give a folder as the input and as -o.",
            )
        return to_file(job, request, files, target, dry_run)


def _has_expired(source: Location, output: Location) -> bool:
    """Is this a job on one partition whose input has gone, from a data set that is still there?"""
    named = "=" in source.name and source.name == output.name
    with file_access("read", source):
        return named and not source.is_dir() and not source.is_file() and source.parent.is_dir()


def _writes_partitions(files: list[DataFile], written: str, output: Location) -> bool:
    if any(file.inner is None for file in files):
        return False
    if written.endswith("/") or not output.suffix:
        return True
    if output.suffix.lower() in FORMATS:
        return False
    return "=" in output.name or bool(is_there(output, as_folder=True))
