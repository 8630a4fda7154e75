"""The verbs that apply an artifact to a delivery: transform, predict, evaluate and drift."""

from typing import Unpack

from scalebook.apply.driver import Writers
from scalebook.apply.operations import PREDICTION, Measure
from scalebook.artifact.artifact import Artifact
from scalebook.errors import DataError, DriftError
from scalebook.files.locations import PathText, path_text
from scalebook.running.issuing import issue
from scalebook.running.job import ArtifactLike, Job, Result
from scalebook.running.request import ApplyFlags, LookFlags, Request
from scalebook.sources.file_source import FileSource
from scalebook.store.archive import Archive


def transform(
    artifact: ArtifactLike,
    source: PathText,
    output: PathText,
    *,
    inverse: bool = False,
    assume_scaled: bool = False,
    **flags: Unpack[ApplyFlags],
) -> Result:
    """Scale a file or a folder with stored constants, or undo that. Gives what --json prints.

    If partitions are held, the others are published first, and the error's `details` are that result.
    """
    if inverse:
        flags["assume_raw"] = assume_scaled
    request = Request.of("transform", flags, ApplyFlags)
    return issue("inverse" if inverse else "transform", artifact, source, output, request)


def predict(
    artifact: ArtifactLike,
    source: PathText,
    output: PathText,
    *,
    as_: str = PREDICTION,
    **flags: Unpack[ApplyFlags],
) -> Result:
    """Add a prediction to the raw rows of a file or a folder. Otherwise it is like `transform`."""
    return issue("predict", artifact, source, output, Request.of("predict", flags, ApplyFlags), as_)


def evaluate(
    artifact: ArtifactLike, source: PathText, *, store: PathText | None = None, **flags: Unpack[LookFlags]
) -> Result:
    """Score a model on raw rows whose outcomes are known. Nothing is written or recorded."""
    request = Request.of("evaluate", flags, LookFlags)
    with Job("evaluate", Archive.given(store), request.execution, records=False) as job:
        pattern, loaded = path_text(source), job.load(artifact)
        scores = request.scores(job, FileSource([pattern]), loaded)
        for totals in scores["by_level"]:
            totals["factor"] = loaded.design.label_of(totals["factor"])
        return job.result({"artifact": loaded.id, "family": loaded.model.family, **scores})


def drift(
    artifact: ArtifactLike, source: PathText, *, store: PathText | None = None, **flags: Unpack[LookFlags]
) -> Result:
    """Compare files with the training rows. Nothing is written or recorded; see `severe` in the result."""
    request = Request.of("drift", flags, LookFlags)
    with Job("drift", Archive.given(store), request.execution, records=False) as job:
        pattern, loaded = path_text(source), job.load(artifact)
        operation = Measure(loaded.preparation, request.assume_raw)
        delivery = request.look(job, FileSource([pattern]), loaded, operation, Writers())
        delivery.settle_all(passes=DriftError)  # What the gate finds is this verb's result.
        report = delivery.drift()
        if report is None:
            problem = f"{pattern} has no rows to compare with the training rows"
            raise DataError(problem, "Check the export that made it.")
        facts = {"artifact": loaded.id, **report.as_json(), "reasons": report.reasons()}
        return job.result(facts | {"effect_unit": _effect_unit(loaded)})


def _effect_unit(artifact: Artifact) -> str | None:
    """Of each column's `prediction_shift`."""
    model, columns = artifact.manifest.model, artifact.config.columns
    if model is None:
        return None
    if model.link != "identity":
        return f"units of the {model.link} scale"
    return columns.units.get(columns.target or "", "the target's units")
