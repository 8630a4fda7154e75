"""The work of transform and predict: choose the sink, deliver to it, record that, and publish."""

import os
from collections import Counter
from functools import partial
from typing import Any

from scalebook.apply.inverse import Inverse, losses
from scalebook.apply.operations import PREDICTION, Operation, Predict, Transform
from scalebook.artifact.artifact import Artifact
from scalebook.errors import ConfigError
from scalebook.files.locations import PathText, is_there, locate
from scalebook.options import JobInput
from scalebook.phrases import counted, without_cells
from scalebook.results import ApplyResult
from scalebook.running.delivery import Delivery, chosen_rows
from scalebook.running.job import ArtifactLike, Job, reference_text
from scalebook.running.lineage import DataSet, Flow
from scalebook.running.outputs import open_sink
from scalebook.running.request import intent_of, loosened, policy_of, recipe_of, source_of
from scalebook.running.scaled_by import refuse_other_constants
from scalebook.running.tally import for_ledger
from scalebook.sinks.changes import changes_of
from scalebook.sinks.issued import Maker
from scalebook.sinks.plan import Plan
from scalebook.sinks.sink import Commit, Sink
from scalebook.sources.opening import data_sets_among
from scalebook.sources.source import Source, unchanged
from scalebook.sources.table import left_out
from scalebook.store.events import Applied

_RECORDED_HOLDS = 8  # A held partition is tried again each night, and the entry should stay small.


def issue(
    job: Job, reference: ArtifactLike, given: JobInput, output: PathText, column: str = PREDICTION
) -> ApplyResult:
    action, archive = job.action, job.archive
    (target,) = data_sets_among([output]) or [locate(output)]
    # A backfill is a decision, and not a retry: it takes the artifact that the command names now.
    artifact = job.load(reference, target, is_retry=not job.options.get("backfill"))
    operation = _operation(job, artifact, column)
    recipe = recipe_of(job, artifact, operation)
    job.begin(Flow(data_sets_among([given]), {target: operation.made_from()}))
    source = source_of(job, given, operation)
    if action == "inverse":
        _check_inverse(job, artifact, chosen_rows(job, source, recipe.reading))
    sink = open_sink(job, reference, source, os.fspath(output))

    def operation_of(maker: Maker) -> Operation:
        maker_artifact = (
            archive.load(maker.artifact) if archive and maker.artifact != artifact.id else artifact
        )
        return _operation(job, maker_artifact, maker.column)

    intent = intent_of(job, artifact, recipe.reading, column)
    delivery = Delivery(job, source, sink, recipe, intent, operation_of)
    with sink.turn():  # It may finish the work of a job that was killed.
        pass
    plan = delivery.settle()
    if not delivery.has_parts and not plan.held and not _may_be_empty(job, source, target):
        raise source.emptiness()
    if not job.records:
        delivery.warn()
        return job.result(
            ApplyResult, {"artifact": artifact.id, "plan": delivery.planned(), "partitions": _counts(plan)}
        )
    if sink.data_set is None:
        delivery.settle_all()
    result = _publish(job, delivery, sink, reference)
    if delivery.plan.held:
        error = delivery.error(published=result["partitions"]["written"])
        error.details |= result
        raise error
    return result


def _operation(job: Job, artifact: Artifact, column: str) -> Operation:
    if job.action == "inverse":
        return Inverse(artifact.preparation, job.assumes_raw)
    if job.action == "predict":
        return Predict(artifact.preparation, job.assumes_raw, measure=True, column=column)
    return Transform(artifact.preparation, job.assumes_raw, measure=True)


def _check_inverse(job: Job, artifact: Artifact, source: Source) -> None:
    if job.options.get("gate") or job.options.get("threshold"):
        raise ConfigError(
            "drift is measured on raw rows, not by --inverse", "Leave out --gate and --threshold."
        )
    for loss in losses(artifact.design):
        job.warn(loss)
    if not job.assumes_raw:
        refuse_other_constants(source, artifact, job.archive)


def _may_be_empty(job: Job, source: Source, target: DataSet) -> bool:
    """A job on one partition may be there to prune it, or to close its hold."""
    place = source.place
    if not (job.options.get("prune") or job.options.get("accept")) or place is None or "=" not in place.name:
        return False
    return (isinstance(target, str) or place.name == target.name) and is_there(place.parent, as_folder=True)


def _publish(job: Job, delivery: Delivery, sink: Sink, reference: ArtifactLike) -> ApplyResult:
    with sink.turn():
        # An overlapping job may have published meanwhile, perhaps these very partitions.
        plan = delivery.settle()
        with unchanged([part for step in plan.steps for part in step.writes.values()]):
            job.inputs = delivery.inputs()
        delivery.warn()
        with sink.commit(partial(changes_of, delivery.facts, plan)) as commit:
            event = _event(job, delivery, commit, reference_text(reference))
            if sink.data_set:
                held = [
                    hold.model_copy(update={"reason": without_cells(hold.reason)})
                    for hold in delivery.held()[:_RECORDED_HOLDS]
                ]
                event = event.model_copy(
                    update={"folder": sink.data_set, "partitions": _counts(plan), "held": tuple(held)}
                )
            job.publish(commit.staging, event)
    if event.rows and event.rows["rejected"] and job.rejects:
        job.warn(f"{counted(event.rows['rejected'], 'row')} broke the contract and went to {job.rejects}")
    drift = delivery.drift()
    summary: dict[str, Any] = {
        "artifact": delivery.facts.intent.maker.artifact,
        **event.model_dump(mode="json", include={"rows", "missing", "unseen", "drifted"}),
        "drift": drift.as_json() if drift else None,
        "outputs": [output.as_json() for output in event.outputs],
        "accepted": [acceptance.as_json() for acceptance in event.accepted],
    }
    if event.where:
        summary["where"] = event.where.as_json()
    if sink.data_set:
        summary["partitions"] = event.partitions
        summary["removed"] = [removal.as_json() for removal in event.removed]
        summary["held"] = [hold.as_json() for hold in delivery.held()]
    return job.result(ApplyResult, summary)


def _event(job: Job, delivery: Delivery, commit: Commit, reference: str) -> Applied:
    assert job.artifact is not None
    maker, stored, counts = delivery.facts.intent.maker, job.artifact.config.drift, delivery.counts()
    settings: dict[str, Any] = {"reading": maker.fields["reading"], "unguarded": job.assumes_raw}
    if maker.column != PREDICTION:
        settings["column"] = maker.column
    if (limits := policy_of(job, stored).drift).gate:
        settings["gate"] = limits.model_dump()
    rows = {"input": counts.rows + counts.rejected, "output": counts.rows, "rejected": counts.rejected}
    if failing := left_out(counts.passed):
        rows |= {"input": rows["input"] + failing, "left_out": failing}
    return Applied(
        reference=reference,
        settings=settings,
        outputs=tuple(commit.outputs),
        removed=tuple(commit.removed),
        rows=rows,
        where=delivery.where(),
        missing=dict(counts.missing),
        unseen=dict(counts.unseen),
        drift=for_ledger(delivery.drift()),
        drifted=delivery.drifted(),
        accepted=tuple(delivery.accepted()),
        loosened=loosened(job, stored),
    )


def _counts(plan: Plan) -> dict[str, int]:
    """Of those that are kept, `skipped` have an input and `expired` have none."""
    names = {"write": "written", "restore": "written", "keep": "skipped", "prune": "removed", "hold": "held"}
    counts = Counter(
        "expired" if step.action == "keep" and not step.delivered else names[step.action]
        for step in plan.steps
    )
    return {name: counts[name] for name in ("written", "skipped", "removed", "held", "expired")}
