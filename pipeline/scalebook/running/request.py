"""What a job's options come to, for the verbs that apply an artifact to a delivery."""

from collections.abc import Sequence
from typing import Any

from scalebook.apply.driver import Recipe, Writers
from scalebook.apply.operations import PREDICTION, Evaluate, Operation
from scalebook.apply.verdict import MAX_REJECTS, Policy
from scalebook.artifact.artifact import Artifact
from scalebook.config import Drift, Reading
from scalebook.files.digest import Digests
from scalebook.options import JobInput
from scalebook.phrases import counted, listed
from scalebook.running.delivery import Delivery, chosen_rows
from scalebook.running.job import Job
from scalebook.scoring.scores import Scorer
from scalebook.sinks.facts import Intent
from scalebook.sinks.issued import Maker
from scalebook.sinks.sink import Sink
from scalebook.sources.source import Source, versions_of
from scalebook.store.archive import is_reference, load_from
from scalebook.store.events import Change


def policy_of(job: Job, stored: Drift) -> Policy:
    options = job.options
    return Policy.of(
        stored, options.get("gate"), options.get("threshold"), options.get("max_rejects", MAX_REJECTS)
    )


def recipe_of(job: Job, artifact: Artifact, operation: Operation) -> Recipe:
    policy = policy_of(job, artifact.config.drift)
    if policy.drift.gate and operation.action != "inverse":
        artifact.preparation.require_training_rows()
    return Recipe({"": operation}, job.reading(operation.reading), policy)


def intent_of(job: Job, artifact: Artifact, reading: Reading, column: str = PREDICTION) -> Intent:
    flags = {name: bool(job.options.get(name)) for name in ("prune", "backfill", "keep_issued", "accept")}
    maker = Maker(job.action, artifact.id, reading, column)
    return Intent(maker, job.reading_flags, backfill_from=_backfill_from(job), dated={}, **flags)


def _backfill_from(job: Job) -> str | None:
    """The artifact's file is not opened if the store names it, since it may be the damaged one."""
    given = job.options.get("backfill_from")
    if given is None or isinstance(given, Artifact):
        return given.id if given else None
    return (
        job.archive.resolve(str(given)) if job.archive and is_reference(given) else load_from(None, given).id
    )


def source_of(job: Job, given: JobInput, operation: Operation) -> Source:
    return job.opener().job_input(given, operation.contract, job.reading(operation.reading))


def look_at(job: Job, source: Source, artifact: Artifact, operation: Operation, writers: Writers) -> Delivery:
    """For a verb that writes no file. It judges the rows as one that does."""
    recipe = recipe_of(job, artifact, operation)
    return Delivery(job, source, Sink(writers), recipe, intent_of(job, artifact, recipe.reading))


def warn_of_training_rows(job: Job, source: Source, artifact: Artifact) -> list[str]:
    """Gives the labels of the parts that are, by their digests, the artifact's own training source."""
    trained_on = {file.sha256 for file in artifact.manifest.sources if file.role == "source" and file.sha256}
    rows = artifact.manifest.rows
    if not (trained_on and rows):
        return []
    chosen = chosen_rows(job, source, job.reading(artifact.design.reading))
    parts = [part for partition in chosen.partitions() for part in partition.parts]
    versions = versions_of(parts, Digests(workers=job.execution.workers))
    labels = [part.label for part in parts if versions[part] in trained_on]
    if labels:
        job.warn(
            f"artifact {artifact.id[:12]} was trained on {counted(rows.train, 'row')} of a source that "
            f"includes {listed(labels, 3)}, and scores on training rows flatter a model"
        )
    return labels


def scores_on(
    job: Job, given: JobInput, artifact: Artifact, by: Sequence[str] | str = (), against: str | None = None
) -> tuple[dict[str, Any], Source]:
    operation = Evaluate(artifact.preparation, job.assumes_raw, measure=True, by=by, against=against)
    source = source_of(job, given, operation)
    with Scorer(artifact.design, against) as scorer:
        delivery = look_at(job, source, artifact, operation, Writers(scorer=scorer))
        delivery.settle_all()
        return delivery.counts().scores(scorer), source


def loosened(job: Job, stored: Drift) -> dict[str, Change]:
    """Each setting that lets through what the artifact's own would stop."""
    policy, guard = policy_of(job, stored), "assume_scaled" if job.action == "inverse" else "assume_raw"
    changes = {guard: Change(before=False, after=True)} if job.assumes_raw else {}
    for key, after in policy.drift:
        before = getattr(stored, key)
        # Fewer false alarms means fewer alarms, as does a gate that is off.
        is_looser = after < before if key in ("gate", "false_alarms") else after > before
        if is_looser:
            changes[key] = Change(before=before, after=after)
    if policy.max_rejects > MAX_REJECTS:
        changes["max_rejects"] = Change(before=MAX_REJECTS, after=policy.max_rejects)
    return changes
