"""Read coefficients that were fitted elsewhere, and score them on the rows that they were fitted on."""

import unicodedata
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from scalebook.apply.driver import Destination, Recipe, Writers, apply_and_judge
from scalebook.apply.operations import Evaluate
from scalebook.artifact.artifact import Artifact
from scalebook.artifact.storing import config_as_fitted
from scalebook.config import Reading
from scalebook.errors import DataError, IntegrityError
from scalebook.files.locations import Location
from scalebook.learn.sources import Sources
from scalebook.phrases import listed
from scalebook.running import recorded
from scalebook.running.job import ArtifactLike, Job, artifact_files
from scalebook.running.named_numbers import named_numbers
from scalebook.scoring.scores import Scorer
from scalebook.sources.batch import Batch
from scalebook.sources.contract import Contract
from scalebook.sources.names import bind, folded
from scalebook.sources.source import as_one_partition
from scalebook.sources.tasks import Inputs

# What R, broom, glmnet and pandas call the two columns. An empty header is named for its position.
_TERM_HEADERS = ("term", "column_1", "variable", "feature", "index")
_ESTIMATE_HEADERS = ("estimate", "coef", "coef.", "coefficient", "s0", "s1", "x", "0")


def estimates_in(job: Job, parent: Artifact, path: str, reading: Reading) -> dict[str, float]:
    reading = reading.overridden(totals_row="keep")  # A feature may well be called "total".
    contract = Contract((), tuple((name, "category") for name in (*_TERM_HEADERS, *_ESTIMATE_HEADERS)))
    (opened,) = Inputs.of_parts(job.opener().addresses([path]).sound_parts()[:1], contract, reading).inputs
    headers = set(map(folded, opened.schema))
    key = next((name for name in _TERM_HEADERS if folded(name) in headers), "term")
    column = next((name for name in _ESTIMATE_HEADERS if folded(name) in headers), "estimate")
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


def checked_on_training_rows(
    job: Job, child: Artifact, parent: Artifact, named_as: ArtifactLike, accept: bool
) -> Artifact:
    """The child with its scores. It comes back as it is if those rows are not at hand, or lack a column."""
    fitted = recorded.fitted_ancestor(job.archive, parent)
    sources = _training_sources(job, fitted, named_as)
    if sources is None:
        return child
    operation, splitter = Evaluate(child.preparation, assume_raw=True), sources.splitter
    contract = sources.main.inputs[0].contract
    contract = replace(contract, required=(*contract.required, *operation.contract.required))
    for opened in sources.main.inputs:
        if not set(contract.names) <= set(bind(list(opened.schema), contract.names, "")):
            return child

    def training_rows(batch: Batch) -> dict[str, Batch]:
        return {"": batch.pick(np.flatnonzero(splitter.trains(batch)))}

    recipe = Recipe({"": operation}, fitted.config.data, divide=training_rows, contract=contract)
    with Scorer(child.design) as scorer:
        partition, destination = as_one_partition(sources.main.parts), Destination(Writers(scorer=scorer))
        ((_, result),) = apply_and_judge([partition], recipe, destination, job.execution)
        scores = result.outcomes[""].scores(scorer)
    return child.checked(scores, "the training rows", accept, is_training=True)


def _training_sources(job: Job, fitted: Artifact, named_as: ArtifactLike) -> Sources | None:
    """None unless the artifact was fitted on files with a target, and those files are still as they were."""
    is_from_files = all(source.sha256 for source in fitted.manifest.sources)
    if not (fitted.manifest.rows and fitted.design.response and is_from_files):
        return None
    # `run` puts the artifact in a folder beside its config.
    paths = [path.resolve() for path in artifact_files(named_as) if isinstance(path, Path)]
    nearby: list[Location] = [Path(), *(folder for path in paths for folder in path.parents[:2])]
    folders = recorded.config_folders(job.archive).get(fitted.id, [])
    folders += recorded.unrecorded_folders(fitted, nearby)
    with suppress(IntegrityError):
        if folders:
            return Sources.open(
                config_as_fitted(fitted.manifest),
                recorded.recorded_parts(fitted, folders, job.resources),
                assume_raw=True,
            )
    return None
