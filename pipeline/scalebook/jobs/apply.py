"""The verbs that apply an artifact to a delivery: transform, predict, explain, evaluate and drift."""

from collections.abc import Sequence
from typing import Annotated, Unpack

from scalebook.apply.driver import Writers
from scalebook.apply.operations import PREDICTION, Measure
from scalebook.artifact.artifact import Artifact
from scalebook.errors import DataError, DriftError
from scalebook.options import (
    ApplyOptions,
    DriftOptions,
    EvaluateOptions,
    Flag,
    JobInput,
    PathText,
    PredictionName,
    argument,
    output_flag,
    verb,
)
from scalebook.results import ApplyResult, DriftResult, EvaluateResult
from scalebook.running.issuing import issue
from scalebook.running.job import ArtifactArgument, Job
from scalebook.running.request import look_at, scores_on, source_of, warn_of_training_rows

Input = Annotated[JobInput, argument("INPUT", "A file, folder, glob, s3:// address or table.")]
Output = Annotated[
    PathText,
    output_flag("OUT", "A .parquet, .csv, .jsonl or .arrow file; a folder of partitions; or a table."),
]


@verb
def transform(
    artifact: ArtifactArgument,
    source: Input,
    output: Output,
    *,
    inverse: Annotated[bool, Flag("From scaled values back to original units.")] = False,
    assume_scaled: Annotated[bool, Flag("With --inverse: accept input that looks raw.")] = False,
    **options: Unpack[ApplyOptions],
) -> ApplyResult:
    """Scale a file or a folder with stored constants, or undo that. Gives what --json prints.

    If partitions are held, the others are published first, and the error's `details` are that result.
    """
    if inverse:
        options["assume_raw"] = assume_scaled
    with Job.of("inverse" if inverse else "transform", options) as job:
        return issue(job, artifact, source, output)


@verb
def predict(
    artifact: ArtifactArgument,
    source: Input,
    output: Output,
    *,
    as_: PredictionName = PREDICTION,
    **options: Unpack[ApplyOptions],
) -> ApplyResult:
    """Add a prediction to the raw rows of a file or a folder. Otherwise it is like `transform`."""
    with Job.of("predict", options) as job:
        return issue(job, artifact, source, output, as_)


@verb
def explain(
    artifact: ArtifactArgument,
    source: Input,
    output: Output,
    *,
    keep: Annotated[
        Sequence[str] | str, Flag("Copy this column too, such as a key. Repeat for more.", "COL")
    ] = (),
    **options: Unpack[ApplyOptions],
) -> ApplyResult:
    """Write each row's prediction in parts, on the link's scale. Otherwise it is like `predict`."""
    with Job.of("explain", options) as job:
        return issue(job, artifact, source, output, keep=[keep] if isinstance(keep, str) else keep)


@verb
def evaluate(
    artifact: ArtifactArgument,
    source: Input,
    *,
    by: Annotated[Sequence[str] | str, Flag("Give the totals by this column. Repeat for more.", "COL")] = (),
    against: Annotated[
        str | None, Flag("Compare with this column of premiums or predictions.", "COL")
    ] = None,
    **options: Unpack[EvaluateOptions],
) -> EvaluateResult:
    """Score a model on raw rows whose outcomes are known. Nothing is written or recorded."""
    with Job.of("evaluate", options, records=False) as job:
        loaded = job.load(artifact)
        scores, rows = scores_on(job, source, loaded, by, against)
        scores["trained_on"] = warn_of_training_rows(job, rows, loaded)
        for totals in scores["by_level"]:
            totals["factor"] = loaded.design.label_of(totals["factor"])
        return job.result(EvaluateResult, {"artifact": loaded.id, "family": loaded.model.family, **scores})


@verb
def drift(artifact: ArtifactArgument, source: Input, **options: Unpack[DriftOptions]) -> DriftResult:
    """Compare files with the training rows. Nothing is written or recorded; see `severe` in the result."""
    with Job.of("drift", options, records=False) as job:
        loaded = job.load(artifact)
        operation = Measure(loaded.preparation, job.assumes_raw)
        rows = source_of(job, source, operation)
        delivery = look_at(job, rows, loaded, operation, Writers())
        delivery.settle_all(passes=DriftError)  # What the gate finds is this verb's result.
        report = delivery.drift()
        if report is None:
            problem = f"{rows.label} has no rows to compare with the training rows"
            raise DataError(problem, "Check the export that made it.")
        facts = {"artifact": loaded.id, **report.as_json(), "reasons": report.reasons()}
        return job.result(DriftResult, facts | {"effect_unit": _effect_unit(loaded)})


def _effect_unit(artifact: Artifact) -> str | None:
    """Of each column's `prediction_shift`."""
    model, columns = artifact.manifest.model, artifact.config.columns
    if model is None:
        return None
    if model.link != "identity":
        return f"units of the {model.link} scale"
    return columns.units.get(columns.target or "", "the target's units")
