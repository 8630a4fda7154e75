"""The verb drift."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from scalebook.artifact.artifact import Artifact
from scalebook.design.checks import checked
from scalebook.errors import DataError
from scalebook.jobs.one_file import apply_and_judge
from scalebook.jobs.request import Request, operation_for
from scalebook.jobs.verdict import Policy, pooled_drift, warn_of_rows
from scalebook.parallel.threads import Execution
from scalebook.read.tasks import Inputs
from scalebook.running.job import ArtifactLike, Job, Result, reading_with
from scalebook.storage.files import find_files, unchanged
from scalebook.storage.locations import PathText, locate
from scalebook.store.archive import Archive


def drift(
    artifact: ArtifactLike,
    source: PathText,
    *,
    store: PathText | None = None,
    threshold: Mapping[str, float] | None = None,
    assume_raw: bool = False,
    **reading: Any,
) -> Result:
    """Compare files with the training rows. Nothing is written or recorded; see `severe` in the result."""
    with Job("drift", Archive.given(store), Execution.of_job(None, None), records=False) as job:
        locate(source)
        loaded = job.load(artifact)
        loaded.preparation.require_training_rows()
        operation = operation_for("drift", loaded, assume_raw)
        policy = Policy.of(loaded.config.drift, None, threshold)
        request = Request(
            artifact, loaded, os.fspath(source), operation, reading_with(operation.reading, reading), policy
        )
        files = find_files([request.source], Path())
        with unchanged(files):
            outcome, verdicts = apply_and_judge(
                request, checked(Inputs.of_files(files, operation.contract, request.reading)), job.execution
            )
        warn_of_rows(job, outcome, request.source)
        report = pooled_drift(operation, outcome, policy, verdicts)
        if report is None:
            problem = f"{request.source} has no rows to compare with the training rows"
            raise DataError(problem, "Check the export that made it.")
        found = {"artifact": loaded.id, **report.as_json(), "reasons": report.reasons()}
        return job.result(found | {"effect_unit": _effect_unit(loaded)})


def _effect_unit(loaded: Artifact) -> str | None:
    """Of each column's `prediction_shift`."""
    model, columns = loaded.manifest.model, loaded.config.columns
    if model is None:
        return None
    if model.link != "identity":
        return f"units of the {model.link} scale"
    return columns.units.get(columns.target or "", "the target's units")
