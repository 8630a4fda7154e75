"""The verb attach."""

import os
from typing import Annotated, Unpack

from scalebook.artifact.units import objection_without_rows
from scalebook.design.families import Link
from scalebook.files.locations import locate
from scalebook.options import AttachOptions, Flag, JobInput, PathText, argument, verb
from scalebook.results import ArtifactResult
from scalebook.running.attaching import checked_on_training_rows, estimates_in
from scalebook.running.job import ArtifactArgument, Job, artifact_files, input_file
from scalebook.running.lineage import Flow
from scalebook.running.new_artifact import ArtifactCopy, check_destination, publish_artifact
from scalebook.running.request import scores_on
from scalebook.sources.opening import data_sets_among, files_among
from scalebook.store.events import Acceptance, Made


@verb
def attach(
    artifact: ArtifactArgument,
    coefficients: Annotated[
        PathText, argument("COEFFICIENTS", "A table with the columns term and estimate.")
    ],
    *,
    output: ArtifactCopy = None,
    link: Annotated[Link | None, Flag("Default: that of the config's family.", "identity|log|logit")] = None,
    offset: Annotated[str | None, Flag("The offset's column, on the link's scale.", "COL")] = None,
    absent_as_zero: Annotated[bool, Flag("A feature that is not listed has slope 0.")] = False,
    data: Annotated[
        JobInput | None, Flag("Check them on these rows, not on the training rows.", "INPUT")
    ] = None,
    **options: Unpack[AttachOptions],
) -> ArtifactResult:
    """Make a new artifact from a table of terms and estimates, fitted on this one's scaled output.

    They are scored on `data`, or else on the recorded training rows, and refused if a constant does clearly
    better, or if they look like coefficients in original units.
    """
    with Job.of("attach", options) as job:
        parent, accept = job.load(artifact), options.get("accept", False)
        target = locate(output) if output else None
        check_destination(job, target, [*artifact_files(artifact), *files_among([coefficients, data])])
        job.begin(Flow(data_sets_among([coefficients]), {target: {}} if target else {}))
        estimates = estimates_in(job, parent, os.fspath(coefficients), job.reading())
        # They are judged below, by rows if there are any.
        child = parent.with_coefficients(
            estimates, absent_as_zero=absent_as_zero, link=link, offset=offset, accept=True
        )
        if data is None:
            child = checked_on_training_rows(job, child, parent, artifact, accept)
        else:
            table = job.inputs
            job.reading_flags = {}  # They were for the table of coefficients.
            scores, source = scores_on(job, data, child)
            child = child.checked(scores, source.label, accept)
            job.inputs = table + [input_file(part, part.digest(), "data") for part in source.sound_parts()]
        accepted = []
        scores = child.model.scores or {}
        doubt = None
        if not scores:
            doubt = objection_without_rows(child.design, parent.design, child.manifest, child.config)
        if doubt and not accept:
            raise doubt
        if doubt or scores.get("accepted"):
            digests = tuple(sorted(str(file.sha256) for file in job.inputs))
            objection = "clearly worse than a constant, or in original units"
            accepted.append(Acceptance(batch=os.fspath(coefficients), inputs=digests, objection=objection))
        if job.archive:
            job.archive.add(parent)
        return publish_artifact(job, child, target, Made(parent=parent.id, accepted=tuple(accepted)))
