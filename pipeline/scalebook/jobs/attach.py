"""The verb attach."""

import os
from typing import Any

from scalebook.config import Reading
from scalebook.design.families import Link
from scalebook.files import digest
from scalebook.files.locations import PathText, locate
from scalebook.running.attaching import checked_on_training_rows, estimates_in
from scalebook.running.job import ArtifactLike, Job, Result, artifact_files, input_file, reading_with
from scalebook.running.lineage import Flow
from scalebook.running.new_artifact import check_destination, publish_artifact
from scalebook.running.request import Request
from scalebook.sources.file_source import FileSource
from scalebook.store.archive import Archive
from scalebook.store.events import Acceptance, Made


def attach(
    artifact: ArtifactLike,
    coefficients: PathText,
    *,
    output: PathText | None = None,
    link: Link | None = None,
    offset: str | None = None,
    absent_as_zero: bool = False,
    data: PathText | None = None,
    accept: bool = False,
    store: PathText | None = None,
    run_id: str | None = None,
    note: str | None = None,
    **reading: Any,
) -> Result:
    """Make a new artifact from a table of terms and estimates, fitted on this one's scaled output.

    They are scored on `data`, or else on the recorded training rows, and refused if a constant does clearly
    better.
    """
    with Job("attach", Archive.given(store), run_id=run_id, note=note) as job:
        parent = job.load(artifact)
        target = locate(output) if output else None
        check_destination(
            job, target, [locate(coefficients), *artifact_files(artifact), *map(locate, filter(None, [data]))]
        )
        job.begin(Flow([locate(coefficients)], {target: {}} if target else {}))
        estimates = estimates_in(job, parent, os.fspath(coefficients), reading_with(Reading(), reading))
        child = parent.with_coefficients(estimates, absent_as_zero=absent_as_zero, link=link, offset=offset)
        if data is not None:
            source, table = FileSource([os.fspath(data)]), job.inputs
            child = child.checked(Request({}, accept=accept).scores(job, source, child), source.label, accept)
            job.inputs = table + [
                input_file(file, digest.of_file(file.path), "data") for file in source.files
            ]
        else:
            child = checked_on_training_rows(job, child, parent, artifact, accept)
        accepted = []
        if child.model.scores and child.model.scores["accepted"]:
            inputs = tuple(sorted(str(one.sha256) for one in job.inputs))
            accepted.append(
                Acceptance(
                    batch=os.fspath(coefficients), inputs=inputs, objection="clearly worse than a constant"
                )
            )
        if job.archive:
            job.archive.add(parent)
        return publish_artifact(job, child, target, Made(parent=parent.id, accepted=tuple(accepted)))
