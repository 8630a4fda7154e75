"""Decide what each partition needs, by the six rules of docs/nightly.md. Nothing here reads or writes rows.

A step may order rows to be read. The plan is then made again with the results, until it orders nothing new.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from statistics import median

from scalebook.apply.batches import layout_of
from scalebook.apply.sketch import Overlap, Sketch
from scalebook.errors import BY_STATUS, ConfigError, IntegrityError
from scalebook.files.data_file import keys_in
from scalebook.files.locations import is_table_address
from scalebook.phrases import counted, listed, natural_order
from scalebook.sinks import steps as reasons
from scalebook.sinks.facts import Facts
from scalebook.sinks.redelivery import TENTH, with_new_rows
from scalebook.sinks.repeats import without_repeats
from scalebook.sinks.steps import Step
from scalebook.sources.source import Partition

_RECENT = 7  # partitions, whose sizes show how a column has grown
_USUAL, _FEWEST_USUAL = 30, 3  # partitions, whose row counts show what is usual


@dataclass(frozen=True)
class Plan:
    steps: list[Step]
    recent: tuple[dict[str, float], ...]

    @property
    def held(self) -> list[Step]:
        return [step for step in self.steps if step.error]


def plan(facts: Facts) -> Plan:
    """A step for each partition that is delivered, issued or held, within what the job names."""
    _refuse_other_keys(facts)
    # Rows that have just left their input may be in a held partition, so they are pruned only if none is.
    hopeful = _plan(facts, nothing_is_held=True)
    is_held_elsewhere = facts.issued.held.keys() - {step.partition for step in hopeful.steps}
    if facts.intent.prune and (hopeful.held or is_held_elsewhere):
        careful, holds = _plan(facts, nothing_is_held=False), {step.partition: step for step in hopeful.held}
        # The first reason is the one to resolve.
        steps = [holds.get(step.partition, step) if step.error else step for step in careful.steps]
        return replace(careful, steps=steps)
    return hopeful


def _plan(facts: Facts, nothing_is_held: bool) -> Plan:
    # A partition with neither files nor a past is only a folder.
    steps = {
        partition.name: _delivered(facts, partition, nothing_is_held)
        for partition in facts.delivered
        if partition.parts or partition.trouble or partition.name in facts.files_of
    }
    steps |= {step.partition: step for step in _undelivered(facts, set(steps))}
    recent, usual_rows = deque(facts.issued.recent, _RECENT), _usual_rows(facts)
    for name in natural_order(name for name, step in steps.items() if step.order in facts.results):
        steps[name] = _judged(facts, steps[name], recent, usual_rows)
    judged = [_unless_still_held(facts, step) for step in steps.values()]
    compared = without_repeats(facts, judged, nothing_is_held, partial(_checked, facts))
    held_parts = [part for step in compared if step.error for part in step.new]
    held_rows = Sketch.union(sketch for part in held_parts for sketch in facts.sketches.get(part, ()))
    final = [_pruned(facts, step, nothing_is_held, held_rows) for step in compared]
    _refuse_a_mixture(facts, final)
    return Plan(sorted(final, key=lambda step: step.partition), tuple(recent))


def _delivered(facts: Facts, partition: Partition, nothing_is_held: bool) -> Step:
    files, maker = facts.files_of.get(partition.name, {}), facts.intent.maker_in(partition)
    kept = {name: facts.kept[name] for name in files if name in facts.kept}
    unchanged = set(kept.values())
    new = tuple(part for part in partition.parts if part not in unchanged)
    reason = reasons.UNCHANGED
    if others := [file for file in files.values() if not file.is_made_by(maker)]:
        reason = reasons.OTHER_ARTIFACT if others[0].artifact != maker.artifact else reasons.OTHER_SETTINGS
    step = Step(partition.name, "keep", reason, partition, kept, new)
    if trouble := partition.trouble or (partition.unfinished if new else None):
        return step.held(trouble, lasts=bool(new))
    step = with_new_rows(facts, step, partition, nothing_is_held)
    for name, part in kept.items():
        if name not in step.writes and (damage := facts.sink.damage(name, files[name])):
            order = facts.reread(partition, name, "restore")
            step = replace(step, action="restore", reason=damage) if step.action == "keep" else step
            step = replace(
                step,
                rereads=(*step.rereads, order),
                writes={**step.writes, name: part},
                removes={**step.removes, name: damage},
            ).warned(f"the output was {damage}, and was written again as it had been issued")
    return _checked(facts, step)


def _undelivered(facts: Facts, delivered: set[str]) -> Iterator[Step]:
    for partition in (facts.files_of.keys() | facts.issued.held.keys()) - delivered:
        files, hold = facts.files_of.get(partition, {}), facts.issued.held.get(partition)
        has_gone = [
            facts.is_concern(partition, file.input) and facts.has_lost_input(name)
            for name, file in files.items()
        ]
        if hold:
            has_gone = [facts.is_concern(partition, hold.input) and facts.source.has_lost(hold.input)]
        if any(has_gone):
            yield Step(partition, "keep", reasons.GONE)


def _unless_still_held(facts: Facts, step: Step) -> Step:
    """A hold ends when its rows come again. Under a tenth as many are only a late file."""
    hold = facts.issued.held.get(step.partition)
    if hold is None or not hold.lasts or (step.order and not facts.was_read(step.order)):
        return step
    files = facts.files_of.get(step.partition, {})
    restored = sum(files[name].rows for name in step.kept if files[name].gone)
    new = facts.sketch_of_parts(step.new).rows if facts.are_sketched(step.new) else 0
    if step.error or (step.delivered and restored + new >= TENTH * hold.rows):
        return step
    error = BY_STATUS[hold.status](
        f"{step.partition} is still held, since its rows have not come again: {hold.reason}",
        "Deliver them again. If they will never come, close the hold with `scalebook dismiss`, or --accept.",
    )
    return replace(step, is_still_held=True).objected(error, facts.intent.accept)


def _judged(facts: Facts, step: Step, recent: deque[dict[str, float]], usual_rows: float | None) -> Step:
    """Pass the step's new rows through the gate. If they pass, they join the recent ones."""
    assert step.order is not None
    result, files = facts.results[step.order], facts.files_of.get(step.partition, {})
    verdicts = [verdict.after(recent) for verdict in result.verdicts]
    if usual_rows and not files:
        verdicts = [
            verdict.beside(usual_rows) if verdict.is_of_partition else verdict for verdict in verdicts
        ]
    step = replace(step, verdicts=tuple(verdicts))
    objection = next(filter(None, (verdict.objection for verdict in verdicts)), None)
    if objection is None:
        recent.extend(verdict.sizes for verdict in verdicts if verdict.is_of_partition and verdict.columns)
        return step
    is_backfill_of_accepted = not step.new and any(
        files[name].accepted for name in step.writes if name in files
    )
    return step.objected(objection, is_backfill_of_accepted or facts.accepts(step))


def _usual_rows(facts: Facts) -> float | None:
    rows = [sum(file.rows for file in files.values()) for files in list(facts.files_of.values())[-_USUAL:]]
    return median(rows) if len(rows) >= _FEWEST_USUAL else None


def _checked(facts: Facts, step: Step) -> Step:
    """Hold a step whose orders cannot be carried out."""
    for order in step.orders:
        artifact = order.maker.artifact
        if order.purpose != "identify" and not facts.has_artifact(artifact):
            kind = IntegrityError if order.purpose == "restore" else ConfigError
            problem = f"{step.partition} must be written ({step.reason}) by artifact {artifact[:12]}"
            error = kind(
                f"{problem}, which issued its rows and is not at hand",
                "Give the store that has it, run the job with it, or pass --backfill to use this artifact.",
            )
            return step.held(error, lasts=bool(step.new))
        fault = facts.results[order].fault if order in facts.results else None
        if fault and order.purpose != "identify":
            return step.held(fault)
    if step.writes and all(order in facts.results for order in step.orders):
        digests = {name: facts.result_of(step, part).sha256 for name, part in step.writes.items()}
        if obstacle := facts.sink.obstacle(step.partition, digests):
            return step.held(obstacle)
    return step


def _pruned(facts: Facts, step: Step, nothing_is_held: bool, held_rows: Sketch) -> Step:
    if step.error or not facts.intent.prune:
        return step

    def may_be_replaced(name: str) -> bool:
        return facts.has_just_left(name) or Overlap(held_rows, facts.sketch_of(name)).shared > 0

    files = facts.files_of.get(step.partition, {})
    unwanted = [name for name in files if name not in step.removes and facts.may_prune(name)]
    removes = {name: "pruned" for name in unwanted if nothing_is_held or not may_be_replaced(name)}
    if len(removes) < len(unwanted):
        step = step.warned("nothing is pruned yet, since a held partition may be meant to replace its rows")
    step = replace(step, removes={**step.removes, **removes})
    return replace(step, action="prune", reason="pruned") if step.removes and step.action == "keep" else step


def _refuse_other_keys(facts: Facts) -> None:
    """A job that forgot --partition-by would take each night's rows for a redelivery of the last night's."""
    is_about_a_table = facts.source.address or is_table_address(facts.sink.data_set)
    if not (is_about_a_table and facts.issued.files and facts.delivered) or facts.intent.prune:
        return
    issued = {layout_of(keys_in(name)) for name in facts.issued.files}
    if issued.isdisjoint(layout_of(partition.keys) for partition in facts.delivered):
        before, now = keys_in(next(iter(facts.issued.files))), facts.delivered[0].keys
        raise ConfigError(
            f"{facts.sink.data_set} was written by partitions of {listed(before) or 'no key'}, "
            f"and this job's are of {listed(now) or 'no key'}",
            "Give the same --partition-by as before. To change the keys, write to a new place.",
        )


def _refuse_a_mixture(facts: Facts, steps: list[Step]) -> None:
    """Readers take a data set for one table, so it has one kind of rows and one set of constants."""
    intent, place, files = facts.intent, facts.sink.data_set, facts.issued.files
    maker = intent.maker
    removed = {
        name for step in steps for name in step.removes if step.removes[name] in ("pruned", "backfill")
    }
    staying = [file for name, file in files.items() if name not in removed]
    if other := next((file.action for file in staying if file.action not in (None, maker.action)), None):
        problem = f"{place} holds the output of {other}, which {maker.action} would be mixed with"
        raise ConfigError(problem, "Write to another folder or table.")
    if staying and all(file.column != maker.column for file in files.values()):
        raise ConfigError(
            f"{place} has its predictions under the name {staying[0].column}, not {maker.column}",
            "Pass that name with --as, or write to a new place. --backfill renames the column if every "
            "partition can be written again.",
        )
    others = [
        file.artifact[:12] for file in staying if file.artifact not in (maker.artifact, intent.backfill_from)
    ]
    if maker.action == "transform" and others and not (intent.keep_issued or intent.backfill or intent.dated):
        raise ConfigError(
            f"{place} has {counted(len(others), 'output')} scaled by artifact "
            f"{listed(sorted(set(others)), 3)}, not by {maker.artifact[:12]}, "
            "and one data set should have one set of constants",
            "Write to a new place; or pass --backfill to scale it all again, or --keep-issued to add only "
            "new partitions.",
        )
