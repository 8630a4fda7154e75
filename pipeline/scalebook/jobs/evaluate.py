"""The verb evaluate."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from scalebook.apply.evaluation import evaluated
from scalebook.apply.operations import Evaluate
from scalebook.artifact.artifact import Artifact
from scalebook.design.checks import checked
from scalebook.jobs.verdict import warn_of_rows
from scalebook.monitor.gate import broken
from scalebook.parallel.threads import Execution
from scalebook.read.tasks import Inputs
from scalebook.running.job import ArtifactLike, Job, Result, reading_with
from scalebook.storage.files import DataFile, find_files, unchanged
from scalebook.storage.locations import PathText, locate
from scalebook.store.archive import Archive


def evaluate(
    artifact: ArtifactLike,
    source: PathText,
    *,
    store: PathText | None = None,
    assume_raw: bool = False,
    accept: bool = False,
    workers: int | None = None,
    **reading: Any,
) -> Result:
    """Score a model on raw rows whose outcomes are known. Nothing is written or recorded."""
    with Job("evaluate", Archive.given(store), Execution.of_job(workers, None), records=False) as job:
        locate(source)
        loaded = job.load(artifact)
        files = find_files([os.fspath(source)], Path())
        scores = scores_on(job, loaded, files, os.fspath(source), reading, assume_raw, accept)
        scores["by_level"] = [
            one | {"factor": loaded.design.label_of(one["factor"])} for one in scores["by_level"]
        ]
        return job.result({"artifact": loaded.id, "family": loaded.model.family, **scores})


def scores_on(
    job: Job,
    artifact: Artifact,
    files: list[DataFile],
    name: str,
    reading: Mapping[str, Any],
    assume_raw: bool,
    accept: bool,
) -> dict[str, Any]:
    operation = Evaluate(artifact.preparation, assume_raw)
    with unchanged(files):
        rows = checked(Inputs.of_files(files, operation.contract, reading_with(operation.reading, reading)))
        scores, outcome = evaluated(operation, rows, job.execution)
    warn_of_rows(job, outcome, name)
    findings = operation.findings(outcome.profile, name) if outcome.profile else []
    if findings and not accept:
        raise broken(name, findings)
    return scores
