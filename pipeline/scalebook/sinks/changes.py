"""What the record of a data set is after a plan has been carried out."""

from typing import Any

from scalebook.files.data_file import partition_of
from scalebook.phrases import without_cells
from scalebook.sinks.facts import Facts
from scalebook.sinks.issued import FORMAT_VERSION, Issued, IssuedFile
from scalebook.sinks.plan import Plan
from scalebook.sinks.sink import Changes
from scalebook.sinks.steps import Step
from scalebook.store.events import Measured, OpenHold

# A partition's files share room for this many hashes, which keeps its record to a few kilobytes.
_HASHES_OF_A_PARTITION, _FEWEST_HASHES = 1024, 64


def hashes_kept(files_in_partition: int) -> int:
    return max(_HASHES_OF_A_PARTITION // max(files_in_partition, 1), _FEWEST_HASHES)


def changes_of(facts: Facts, plan: Plan) -> Changes:
    planned = {step.partition for step in plan.steps}
    held = {partition: hold for partition, hold in facts.issued.held.items() if partition not in planned}
    held |= {step.partition: _hold(facts, step) for step in plan.held}
    removed = {name: (step.partition, reason) for step in plan.steps for name, reason in step.removes.items()}
    files = {
        name: _updated(facts, name, file, bool(held))
        for name, file in facts.issued.files.items()
        if name not in removed
    }
    written = {}
    for step in plan.steps:
        for name, part in step.writes.items():
            written[name] = step.order_of(part), part
            files[name] = _written(facts, step, name)
    after = Issued.model_construct(
        format_version=FORMAT_VERSION, files=files, held=dict(sorted(held.items())), recent=plan.recent
    )
    return Changes(facts.intent.maker.artifact, after, written, removed)


def _hold(facts: Facts, step: Step) -> OpenHold:
    assert step.error is not None
    earlier = facts.issued.held.get(step.partition)
    if earlier and step.is_still_held:
        return earlier
    assert step.delivered is not None
    owed = earlier.rows if earlier else 0
    return OpenHold(
        partition=step.partition,
        status=step.error.exit_status,
        reason=without_cells(step.reason),
        input=step.delivered.origin,
        lasts=step.lasts or owed > 0,
        rows=max(owed, facts.rows_not_yet_issued(step) if step.lasts else 0),
    )


def _updated(facts: Facts, name: str, file: IssuedFile, anything_is_held: bool) -> IssuedFile:
    """With where its input is now."""
    news: dict[str, Any] = {}
    if name in facts.kept:
        news = {"input": facts.kept[name].origin, "gone": None}
    elif file.gone != "expired" and (file.gone or facts.is_seen_to_be_lost(name)):
        news = {"gone": "disputed" if anything_is_held else "expired"}
    is_same = all(getattr(file, key) == value for key, value in news.items())
    return file if is_same else file.model_copy(update=news)


def _written(facts: Facts, step: Step, name: str) -> IssuedFile:
    assert step.delivered is not None
    part = step.writes[name]
    order = step.order_of(part)
    result = facts.result_of(step, part)
    sketch = (
        facts.sketches[part][0].cut(hashes_kept(len(step.delivered.parts)))
        if part in facts.sketches
        else None
    )
    return IssuedFile(
        sha256=str(result.sha256),
        rows=result.counts.rows,
        rejected=result.counts.rejected,
        input=part.origin,
        input_sha256=facts.versions()[part],
        partition=None if partition_of(name) == step.partition else step.partition,
        accepted=facts.issued.files[name].accepted if order.purpose == "restore" else bool(step.accepted),
        sketch=sketch.to_text() if sketch else "",
        measured=_measured(facts, step, name),
        **order.maker.fields,
    )


def _measured(facts: Facts, step: Step, name: str) -> Measured | None:
    part = step.writes[name]
    order = step.order_of(part)
    if order.purpose == "restore":
        return facts.issued.files[name].measured
    furthest = next((verdict.furthest for verdict in step.verdicts if verdict.is_of_partition), None)
    return Measured(
        mean_prediction=facts.result_of(step, part).counts.mean_prediction,
        severe=any(verdict.drift.severe for verdict in step.verdicts),
        **(furthest._asdict() if furthest else {}),
    )
