"""The verb attach."""

import os
import unicodedata
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from scalebook.apply.evaluation import evaluated
from scalebook.apply.operations import Evaluate
from scalebook.artifact.artifact import Artifact
from scalebook.audit import recorded
from scalebook.config import Reading
from scalebook.design.checks import checked
from scalebook.design.families import Link
from scalebook.errors import DataError, IntegrityError
from scalebook.jobs.evaluate import scores_on
from scalebook.learn.sources import Sources
from scalebook.phrases import listed
from scalebook.read.batch import Batch
from scalebook.read.contract import Contract
from scalebook.read.input import Input
from scalebook.read.names import folded
from scalebook.read.tasks import Inputs
from scalebook.running.job import ArtifactLike, Job, Result, artifact_files, input_file, reading_with
from scalebook.running.lineage import Flow
from scalebook.running.named_numbers import named_numbers
from scalebook.running.new_artifact import check_destination, publish_artifact
from scalebook.storage import digest
from scalebook.storage.files import find_files, unchanged
from scalebook.storage.locations import Location, PathText, locate
from scalebook.store.archive import Archive
from scalebook.store.events import Acceptance, Made

# What R, broom, glmnet and pandas call the two columns. An empty header is named for its position.
_TERM_HEADERS = ("term", "column_1", "variable", "feature", "index")
_ESTIMATE_HEADERS = ("estimate", "coef", "coef.", "coefficient", "s0", "s1", "x", "0")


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
        estimates = _estimates(job, parent, os.fspath(coefficients), reading_with(Reading(), reading))
        child = parent.with_coefficients(estimates, absent_as_zero=absent_as_zero, link=link, offset=offset)
        if data is not None:
            files = find_files([os.fspath(data)], Path())
            job.inputs += [input_file(file, digest.of_file(file.path), "data") for file in files]
            child = child.checked(
                scores_on(job, child, files, os.fspath(data), {}, False, accept), os.fspath(data), accept
            )
        else:
            child = _checked_on_training_rows(job, child, parent, artifact, accept)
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


def _estimates(job: Job, parent: Artifact, path: str, reading: Reading) -> dict[str, float]:
    reading = reading.overridden(totals_row="keep")  # A feature may well be called "total".
    headers = set[str]()
    for one in Inputs.of_files(
        find_files([path], Path())[:1],
        Contract((), tuple((name, "category") for name in (*_TERM_HEADERS, *_ESTIMATE_HEADERS))),
        reading,
    ).inputs:
        headers.update(map(folded, one.schema))
    key, column = (
        next((name for name in known if folded(name) in headers), known[0])
        for known in (_TERM_HEADERS, _ESTIMATE_HEADERS)
    )
    terms, (estimates,) = named_numbers(job, path, key, [column], reading)
    exact = set(parent.features)
    known = {_plain(name): name for name in parent.features}
    terms = [term if term in exact else known.get(_plain(term), term) for term in terms]
    if len(set(terms)) < len(terms):
        raise DataError(f"{path} lists a term in two spellings", "Keep one row for each.")
    aliased = [
        term for term, estimate in zip(terms, estimates, strict=True) if np.isnan(estimate) and term in exact
    ]
    if aliased:
        job.warn(f"{listed(aliased)} has no estimate, as R writes an aliased term, and gets a slope of 0")
    return dict(zip(terms, estimates.tolist(), strict=True)) | dict.fromkeys(aliased, 0.0)


def _plain(term: str) -> str:
    """R writes a name such as region=south in backticks, and exports lose the spaces around a name."""
    return unicodedata.normalize("NFC", term.removeprefix("`").removesuffix("`").strip())


def _checked_on_training_rows(
    job: Job, child: Artifact, parent: Artifact, named_as: ArtifactLike, accept: bool
) -> Artifact:
    """Or as it is, if those rows are not at hand, or lack the target or the offset."""
    fitted = recorded.fitted_ancestor(job.archive, parent)
    if (
        not fitted.manifest.rows
        or not fitted.design.response
        or not all(one.sha256 for one in fitted.manifest.sources)
    ):
        return child
    beside: list[Location] = [
        folder
        for path in artifact_files(named_as)
        if isinstance(path, Path)
        for folder in path.resolve().parents[:2]
    ]
    folders = recorded.config_folders(job.archive).get(fitted.id, []) + recorded.unrecorded_folders(
        fitted, [Path(), *beside]
    )
    sources = None
    with suppress(IntegrityError):
        if folders:
            sources = Sources.open(fitted.config, recorded.recorded_files(fitted, folders), assume_raw=True)
    if sources is None:
        return child
    operation = Evaluate(child.preparation, assume_raw=True)
    first = sources.main.inputs[0].contract
    contract = Contract(
        (*first.required, *operation.contract.required), units=first.units, trains=first.trains
    )
    rows = Inputs([Input(one.table, contract, one.reading, one.file) for one in sources.main.inputs])
    if not all(one.schema.keys() >= set(contract.names) for one in rows.inputs):
        return child
    operation.contract, splitter = contract, sources.splitter

    def training_rows(batch: Batch) -> dict[str, Batch]:
        return {"": batch.pick(np.flatnonzero(splitter.trains(batch)))}

    with unchanged(sources.files):
        scores = evaluated(operation, checked(rows), job.execution, training_rows)[0]
    return child.checked(scores, "the training rows", accept, is_training=True)
