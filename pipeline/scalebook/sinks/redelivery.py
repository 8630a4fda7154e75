"""Within one partition: which issued files its new parts replace, and whether that loses or doubles rows."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import PurePosixPath

from scalebook.apply.sketch import Sketch, SketchIndex
from scalebook.errors import ConfigError, DataError
from scalebook.phrases import counted, listed
from scalebook.sinks.facts import COMPARED, Facts
from scalebook.sinks.steps import ReadOrder, Step
from scalebook.sources.source import Part, Partition

# A redelivery may lose this share of the rows. So a file that is under this share of another is not one.
TENTH = 0.1


def with_new_rows(facts: Facts, step: Step, partition: Partition, nothing_is_held: bool) -> Step:
    """The step that writes the partition's new parts, and its old ones under --backfill."""
    intent, files = facts.intent, facts.files_of.get(step.partition, {})
    backfilled = {
        name: part
        for name, part in step.kept.items()
        if intent.backfills([files[name]]) and not files[name].is_made_by(intent.maker_in(partition))
    }
    absent = [name for name in files if name not in step.kept]
    # A file that went just before the partition was held counts as just gone until the hold ends.
    was_held = step.partition in facts.issued.held
    current = [name for name in absent if not files[name].gone or (was_held and facts.has_just_left(name))]
    new_names = {part.name for part in step.new}
    replaced = [
        name for name in current if (name in new_names or partition.is_whole) and facts.has_lost_input(name)
    ]
    if not (step.new or backfilled or replaced):
        return step

    doubt = None
    if absent and facts.are_sketched(step.new):
        others = [name for name in absent if name not in replaced]
        suspects = [name for name in others if name in current or name in new_names]
        redelivered, doubt = _redelivered(facts, step, replaced, others, suspects, nothing_is_held)
        replaced += redelivered
    reason = "re-delivered" if replaced else "backfill" if backfilled else "a late file" if files else "new"
    parts = [*backfilled.values(), *step.new]
    maker = intent.maker_in(partition) if backfilled else facts.maker_for(step, replaced)
    # A large file's stored sketch is too coarse to show whether a small file repeats it.
    coarse = [name for name in step.kept if step.new and name not in backfilled and facts.is_coarse(name)]
    step = replace(
        step,
        action="write" if parts else "prune",
        reason=reason,
        order=ReadOrder.of(partition, parts, maker, "issue") if parts else None,
        rereads=tuple(facts.reread(partition, name, "identify") for name in coarse),
        writes=backfilled | _named(facts, step.new, taken=files.keys() - set(replaced)),
        removes=dict.fromkeys(backfilled, "backfill")
        | {name: "backfill" if intent.backfills([files[name]]) else reason for name in replaced},
    )
    if mixture := facts.mixed_makers(step, replaced):
        return step.held(mixture)
    if step.order and not facts.was_read(step.order):
        return step
    written = sum(facts.result_of(step, part).counts.rows for part in step.writes.values())
    if step.new and written < _rows(facts, step.removes):
        step = step.warned(
            f"a redelivery leaves {counted(_rows(facts, step.removes) - written, 'row')} fewer"
        )
    for objection in filter(None, (_loss(facts, step, partition), doubt)):
        step = step.objected(objection, intent.accept)
    return _without_copies(facts, step)


def _redelivered(
    facts: Facts,
    step: Step,
    replaced: list[str],
    absent: list[str],
    suspects: list[str],
    nothing_is_held: bool,
) -> tuple[list[str], ConfigError | None]:
    """Which of the absent files have come again, by their rows; and the doubt, if the rows do not tell.

    The suspects went as the new parts came, or had one of their names.
    """
    new = facts.sketch_of_parts(step.new)
    gone = [name for name in absent if facts.has_lost_input(name)]
    # Equal rows tell even in data with few distinct rows, where an overlap does not.
    for names in ([name for name in gone if name in suspects], *([name] for name in gone)):
        if names and new.has_same_rows(Sketch.union(map(facts.sketch_of, names))):
            return names, None
    if not new.rows:
        return [name for name in gone if name in suspects], None
    overlaps = {name: facts.overlap(new, facts.sketch_of(name)) for name in absent}
    again = [name for name in gone if overlaps[name].is_beyond_chance]
    unclear = [name for name in again if overlaps[name].share_of_old < 1 - TENTH]
    unshared = [name for name in suspects if not overlaps[name].is_beyond_chance and _rows(facts, [name])]
    is_small = new.rows - _rows(facts, [*replaced, *again]) < TENTH * _rows(facts, unshared)
    if not (is_small and all(overlaps[name].is_nothing for name in unshared)):
        unclear += unshared
    if all(facts.may_prune(name) and (nothing_is_held or name in again) for name in unclear):
        return list(dict.fromkeys(again + unclear)), None
    origins = listed((facts.issued.files[name].input for name in unclear), 3)
    return again, ConfigError(
        f"{listed((part.label for part in step.new), 3)} came in the place of {origins}, and the rows do not "
        "tell whether they replace those or join them",
        facts.remedy_for_moved_rows,
    )


def _rows(facts: Facts, names: Collection[str]) -> int:
    return sum(facts.issued.files[name].rows for name in names)


def _named(facts: Facts, parts: Collection[Part], taken: set[str]) -> dict[str, Part]:
    """A part's output has the part's name, unless an output that stays has that."""
    named: dict[str, Part] = {}
    for part in parts:
        name = part.name
        while name in taken or name in named:
            path = PurePosixPath(name)
            name = str(path.with_stem(f"{path.stem}-{facts.versions()[part][:8]}"))
        named[name] = part
    return named


def _loss(facts: Facts, step: Step, partition: Partition) -> DataError | None:
    if not step.removes:
        return None
    files = facts.files_of[step.partition]
    rows = {name: facts.result_of(step, part).counts.rows for name, part in step.writes.items()}
    if step.writes.keys() & step.removes.keys():
        # Rows that are new to the partition do not make up for those that another file has lost.
        before = Sketch.union(map(facts.sketch_of, step.removes))
        for name, part in step.writes.items():
            own = facts.sketch_of(name) if name in step.removes else Sketch.union([])
            delivered = facts.sketch_of_parts([part])
            gained = delivered.without(own)
            is_all_corrected = own.rows and gained.rows == delivered.rows
            if not is_all_corrected and facts.overlap(gained, before).is_nothing:
                rows[name] = min(rows[name], own.rows)
    lost, total = _rows(facts, step.removes) - sum(rows.values()), _rows(facts, files)
    emptied = [name for name in step.removes if files[name].rows and rows.get(name) == 0]
    if lost <= TENTH * total and not emptied:
        return None
    return DataError(
        f"{partition.label} would lose {lost:,} of its {counted(total, 'issued row')}"
        + (f", since {listed(emptied, 3)} would have no rows" if emptied else ""),
        "Check the export that should have filled it. If the rows are meant to go, pass --accept.",
    )


def _without_copies(facts: Facts, step: Step) -> Step:
    """Hold new parts that repeat another file of the partition."""
    files = facts.files_of.get(step.partition, {})
    staying = [name for name in files if name in step.kept or name not in step.removes]
    if len(staying) + len(step.new) < 2 or not facts.are_sketched(step.new):
        return step
    labels = [step.kept[name].label if name in step.kept else name for name in staying]
    labels += [part.label for part in step.new]
    sketches = [*map(facts.sketch_of, staying), *(facts.sketches[part][0] for part in step.new)]
    index = SketchIndex(sketches)
    for position in range(len(staying), len(sketches)):
        for other in index.sharing(sketches[position], before=position)[:COMPARED]:
            overlap = facts.overlap(sketches[position], sketches[other])
            problem = f"{labels[position]} repeats rows of {labels[other]}"
            if overlap.is_beyond_chance:
                error = ConfigError(
                    problem, "Remove one of the two. If the rows are meant twice, pass --accept."
                )
                return step.objected(error, facts.accepts(step))
            if overlap.rows_are_unique:
                step = step.warned(f"{problem}, though too few to rule out chance")
    return step
