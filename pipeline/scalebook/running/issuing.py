"""The work of transform, predict and explain: choose the sink, deliver to it, record that, and publish."""

import os
from collections import Counter
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

from scalebook.apply.inverse import Inverse, losses
from scalebook.apply.operations import PREDICTION, Explain, Operation, Predict, Transform
from scalebook.artifact.artifact import Artifact
from scalebook.errors import ConfigError
from scalebook.files.locations import PathText, is_there, locate
from scalebook.options import JobInput
from scalebook.phrases import counted, listed, without_cells
from scalebook.results import ApplyResult
from scalebook.running.dating import dated_makers
from scalebook.running.delivery import Delivery, chosen_rows
from scalebook.running.job import ArtifactLike, Job, full_path, reference_text
from scalebook.running.lineage import DataSet, Flow
from scalebook.running.outputs import open_sink
from scalebook.running.request import intent_of, loosened, policy_of, recipe_of, source_of
from scalebook.running.scaled_by import refuse_other_constants
from scalebook.running.tally import for_ledger
from scalebook.sinks.changes import changes_of
from scalebook.sinks.issued import FORMAT_VERSION, Issued, Maker
from scalebook.sinks.plan import Plan
from scalebook.sinks.sink import Commit, Sink
from scalebook.sources.opening import data_sets_among
from scalebook.sources.source import Source, unchanged
from scalebook.sources.table import left_out
from scalebook.store.archive import is_alias, needs_alias
from scalebook.store.events import Applied

_RECORDED_HOLDS = 8  # A held partition is tried again each night, and the entry should stay small.


def issue(
    job: Job,
    reference: ArtifactLike,
    given: JobInput,
    output: PathText,
    column: str = PREDICTION,
    keep: Sequence[str] = (),
) -> ApplyResult:
    action, archive = job.action, job.archive
    (target,) = data_sets_among([output]) or [locate(output)]
    # A backfill is a decision, and not a retry: it takes the artifact that the command names now.
    is_retry = not (job.options.get("backfill") or job.options.get("backfill_from"))
    is_dated = "as_of_key" in job.options
    job.output = full_path(target)
    _check_choice_of_artifacts(job, reference)
    artifact = job.load(reference, target, is_retry and not is_dated)
    operation = _operation(job, artifact, column, keep)
    recipe = recipe_of(job, artifact, operation)
    job.begin(Flow(data_sets_among([given]), {target: operation.made_from()}))
    source = source_of(job, given, operation)
    if action == "inverse":
        _check_inverse(job, artifact, chosen_rows(job, source, recipe.reading))
    sink = open_sink(job, reference, source, os.fspath(output))
    job.output = sink.data_set or job.output

    def operation_of(maker: Maker) -> Operation:
        maker_artifact = (
            archive.load(maker.artifact) if archive and maker.artifact != artifact.id else artifact
        )
        return _operation(job, maker_artifact, maker.column, keep)

    intent = intent_of(job, artifact, recipe.reading, column)
    dated = partial(dated_makers, job, str(reference), target, is_retry, intent.maker) if is_dated else None
    delivery = Delivery(job, source, sink, recipe, intent, operation_of, dated)
    with sink.turn():  # It may finish the work of a job that was killed.
        pass
    plan = delivery.settle()
    if not delivery.has_parts and not plan.held and not _may_be_empty(job, source, target):
        raise source.emptiness()
    _warn_of_what_stays(job, delivery)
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


def _check_choice_of_artifacts(job: Job, reference: ArtifactLike) -> None:
    with job.unrecorded():
        if "as_of_key" in job.options and not is_alias(reference):
            raise needs_alias("--as-of-key")
        if "as_of_key" in job.options and job.as_of:
            raise ConfigError("--as-of and --as-of-key each give a time", "Leave one of them out.")
        if "backfill_from" in job.options and job.options.get("backfill"):
            problem = "--backfill writes everything again, and --backfill-from only what one artifact issued"
            raise ConfigError(problem, "Leave one of them out.")


def _warn_of_what_stays(job: Job, delivery: Delivery) -> None:
    """A repair must not look complete while rows of the bad artifact remain."""
    facts, artifact = delivery.facts, delivery.facts.intent.backfill_from
    if artifact is None:
        return
    issued = [name for name, file in facts.issued.files.items() if file.artifact == artifact]
    removed = {name for step in delivery.plan.steps for name in step.removes}
    staying = dict.fromkeys(facts.issued.partition_of(name) for name in issued if name not in removed)
    if not issued:
        job.warn(f"artifact {artifact[:12]} issued nothing that is in {facts.sink.data_set} now")
    elif staying:
        job.warn(
            f"rows that artifact {artifact[:12]} issued stay in {counted(len(staying), 'partition')}: "
            f"{listed(staying)}. Their input has gone or is held, or this job gives them the same artifact"
        )


def _operation(job: Job, artifact: Artifact, column: str, keep: Sequence[str]) -> Operation:
    if job.action == "explain":
        return Explain(artifact.preparation, job.assumes_raw, measure=True, keep=keep)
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
        changes = cache(partial(changes_of, delivery.facts, plan))
        with sink.commit(changes) as commit:
            event = _event(job, delivery, commit, reference_text(reference))
            if sink.data_set:
                held = [
                    hold.model_copy(update={"reason": without_cells(hold.reason)})
                    for hold in delivery.held()[:_RECORDED_HOLDS]
                ]
                of_partitions = {"folder": sink.data_set, "partitions": _counts(plan), "held": tuple(held)}
                of_holds = _hold_changes(delivery.facts.issued, changes().after)
                event = event.model_copy(update=of_partitions | of_holds)
            job.publish(commit.staging, event)
    if event.rows and event.rows["rejected"] and job.rejects:
        job.warn(f"{counted(event.rows['rejected'], 'bad row')} went to {job.rejects}")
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


def _hold_changes(before: Issued, after: Issued) -> dict[str, Any]:
    """A record that is new, lost or of an earlier format does not show which holds the ledger has."""
    lists_all = before.format_version < FORMAT_VERSION
    opened = [hold for name, hold in after.held.items() if lists_all or before.held.get(name) != hold]
    closed = [name for name in before.held if name not in after.held]
    return {"holds_opened": tuple(opened), "holds_closed": tuple(closed), "lists_all_holds": lists_all}


def _event(job: Job, delivery: Delivery, commit: Commit, reference: str) -> Applied:
    assert job.artifact is not None
    maker, stored, counts = delivery.facts.intent.maker, job.artifact.config.drift, delivery.counts()
    settings: dict[str, Any] = {"reading": maker.fields["reading"], "unguarded": job.assumes_raw}
    if maker.column != PREDICTION:
        settings["column"] = maker.column
    intent = delivery.facts.intent
    chosen_by = {
        "as_of": job.as_of and job.as_of.isoformat(),
        "as_of_key": job.options.get("as_of_key"),
        "backfill_from": intent.backfill_from,
    }
    settings |= {key: value for key, value in chosen_by.items() if value}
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
