"""Between partitions: find new rows that are issued already. Only the rows count, never the names."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter

from scalebook.apply.batches import Layout, layout_of
from scalebook.apply.sketch import Overlap, Sketch, SketchIndex
from scalebook.errors import ConfigError
from scalebook.files.data_file import keys_in
from scalebook.phrases import listed
from scalebook.sinks.facts import COMPARED, Facts
from scalebook.sinks.rewrites import rewrites
from scalebook.sinks.steps import Step

_SNAPSHOT_SHARE = 0.1  # A snapshot has at least this share of its rows in another.


@dataclass(frozen=True, eq=False)
class _File:
    """An issued file, or a new part."""

    name: str
    partition: str
    layout: Layout
    sketch: Sketch
    position: int  # in the index
    is_issued: bool
    may_have_left: bool


def without_repeats(
    facts: Facts, steps: list[Step], nothing_is_held: bool, feasible: Callable[[Step], Step]
) -> list[Step]:
    """A new part is compared with every issued file, and with the new parts before it.

    `feasible` holds a step that cannot be carried out. Rows that have moved may need another artifact.
    """
    to_check = [step for step in steps if not step.error and facts.are_sketched(step.new)]
    comparison = _Comparison(facts, steps, to_check, nothing_is_held)
    checked = comparison.steps
    while to_check:
        for step in to_check:
            checked[step.partition] = feasible(comparison.checked(step))
        held = [step for step in to_check if checked[step.partition].error]
        to_check = [step for step in to_check if not checked[step.partition].error]
        # A held partition keeps files that it would have replaced, and the others may repeat those.
        if not any(step.removes for step in held):
            break
    for step in to_check:
        for old in comparison.predecessors[step.partition]:
            owner = checked[old.partition]
            checked[old.partition] = replace(owner, removes={old.name: "pruned", **owner.removes})
    return list(checked.values())


class _Comparison:
    def __init__(
        self, facts: Facts, steps: list[Step], with_new_rows: list[Step], nothing_is_held: bool
    ) -> None:
        self._facts, self._nothing_is_held = facts, nothing_is_held
        self.steps = {step.partition: step for step in steps}
        # For a partition, the files elsewhere that it replaces.
        self.predecessors: dict[str, list[_File]] = {}
        self._with_new_rows = with_new_rows
        self._files: list[_File] = []
        self._new: dict[str, _File] = {}
        issued = facts.issued.files if with_new_rows else {}
        # The index favours the first files and the last. So those that may have just left come first.
        for name in sorted(issued, key=lambda name: name in facts.kept or issued[name].gone == "expired"):
            partition, layout, sketch = (
                facts.issued.partition_of(name),
                layout_of(keys_in(name)),
                facts.sketch_of(name),
            )
            new = self.steps[partition].new if partition in self.steps and name not in facts.kept else ()
            # Of a file that is delivered again, only the rows that do not come again have left.
            left = sketch.without(facts.sketch_of_parts(new)) if facts.are_sketched(new) else sketch
            self._add(name, partition, layout, left, is_issued=True, may_have_left=True)
            if left is not sketch:
                self._add(name, partition, layout, sketch.without(left), is_issued=True)
        for step in with_new_rows:
            layout = layout_of(step.delivered.keys if step.delivered else {})
            for part in step.new:
                self._new[part.label] = self._add(part.label, step.partition, layout, facts.sketches[part][0])
        self._index = SketchIndex([file.sketch for file in self._files])

    def _add(
        self,
        name: str,
        partition: str,
        layout: Layout,
        sketch: Sketch,
        is_issued: bool = False,
        may_have_left: bool = False,
    ) -> _File:
        self._files.append(_File(name, partition, layout, sketch, len(self._files), is_issued, may_have_left))
        return self._files[-1]

    def _has_left(self, file: _File) -> bool:
        return file.may_have_left and self._facts.has_just_left(file.name)

    def _has_expired(self, file: _File) -> bool:
        return file.may_have_left and self._facts.has_lost_input(file.name)

    def checked(self, step: Step) -> Step:
        facts, moved = self._facts, dict[_File, None]()
        own_rows = Sketch.union(map(facts.sketch_of, facts.files_of.get(step.partition, ())))
        for part in step.new:
            new = self._new[part.label]
            # There is a sketch for each layout, since a key may have moved between a file and its path.
            own, *other_layouts = facts.sketches[part]
            for sketch in [own, *other_layouts] if new.position in self._index.repeating else other_layouts:
                rows = sketch.without(own_rows)
                if rivals := dict(self._rivals(rows, step.partition, new.position)):
                    snapshots = {file for file in rivals if self._is_snapshot(file, new)}
                    sources = self._moved_from(rows, rivals, snapshots)
                    others = {file: overlap for file, overlap in rivals.items() if file not in sources}
                    copied = self._copied(new, rows, others, snapshots)
                    # Rows that come back after their file has expired have moved too.
                    returned = [file for file in copied if self._has_expired(file)]
                    moved |= dict.fromkeys(sources + returned)
                    if staying := [file for file in copied if file not in returned]:
                        step = self._as_a_copy(step, new, rows, staying)
                    elif not copied and _is_mostly_there(rows, others, snapshots):
                        step = step.warned(
                            "most or all of the rows are in another partition too, so they are there twice"
                        )
        moved = moved or dict.fromkeys(self._rewritten.get(step.partition, ()))
        if step.delivered and step.delivered.is_whole and not step.delivered.keys and not moved:
            # An engine has rewritten the table. The files that it dropped did not merely expire.
            dropped = [file for file in self._dropped if file.partition != step.partition]
            if not all(self._goes(file, step) for file in dropped):
                problem = f"{step.delivered.label} came as its table dropped what made {_names(dropped)}"
                step = step.objected(ConfigError(problem, facts.remedy_for_moved_rows), facts.accepts(step))
        return self._succeeding(step, list(moved))

    @cached_property
    def _rewritten(self) -> dict[str, list[_File]]:
        """For a partition, the files elsewhere that have just left and whose rows its new parts add up to."""
        facts, sources = self._facts, dict[str, list[_File]]()
        old = [file for file in self._files if file.may_have_left and file.sketch.rows]
        left = [file for file in old if facts.is_seen_to_be_lost(file.name) and self._has_left(file)]
        # An UPDATE may change every row of a table. The rows are then known by their features' columns.
        for total_of, in_tables in ((attrgetter("total"), False), (attrgetter("features_total"), True)):
            # Rows that are also in a file that stays are a copy or a snapshot.
            staying = {total_of(file.sketch) for file in set(old) - set(left)}
            parts = [
                (step.partition, facts.sketches[part])
                for step in self._with_new_rows
                if step.delivered and (step.delivered.is_whole or not in_tables)
                for part in step.new
                if facts.sketches[part][0].rows and total_of(facts.sketches[part][0]) not in staying
            ]
            for new in zip(*(sketches for _, sketches in parts), strict=False):  # in each layout
                for came, went in rewrites(new, [file.sketch for file in left], total_of):
                    rows, before = Sketch.union(new[came]), Sketch.union(file.sketch for file in left[went])
                    if in_tables or facts.overlap(rows, before).is_beyond_chance:
                        for partition, _ in parts[came]:
                            elsewhere = [file for file in left[went] if file.partition != partition]
                            sources.setdefault(partition, elsewhere)
        return sources

    @cached_property
    def _dropped(self) -> list[_File]:
        return [file for file in self._files if not file.layout and self._has_left(file)]

    def _rivals(self, rows: Sketch, partition: str, before: int) -> Iterator[tuple[_File, Overlap]]:
        """Files of other partitions that share more of these rows than chance explains."""
        compared = 0
        for position in self._index.sharing(rows, before):
            file = self._files[position]
            if file.partition != partition and (file.is_issued or not self.steps[file.partition].error):
                compared += not self._has_left(file)
                if compared <= COMPARED or self._has_left(file):
                    overlap = self._facts.overlap(rows, file.sketch)
                    if overlap.is_beyond_chance:
                        yield file, overlap

    def _is_snapshot(self, old: _File, new: _File) -> bool:
        """Is the old file one of a series, in which the same rows come again and again?"""
        # On the second night of a series, there is nothing yet to show that it is one.
        may_be_first = bool(old.layout) and self._facts.files_of.keys() == {old.partition}
        # Rows that have left for other new files have moved, and are not yet there twice.
        shares = (
            overlap.share_of_new
            for file, overlap in self._rivals(old.sketch, old.partition, new.position)
            if file.is_issued or not self._has_left(old)
        )
        return old.layout == new.layout and (
            may_be_first or any(share >= _SNAPSHOT_SHARE for share in shares)
        )

    def _moved_from(self, rows: Sketch, rivals: dict[_File, Overlap], snapshots: set[_File]) -> list[_File]:
        """The files that have just left their input, if these rows are theirs."""
        left = [file for file in rivals if self._has_left(file)]
        singles = [file for file in left if file not in snapshots]
        # A snapshot has moved only if it comes again with just its rows, which `_rewritten` finds.
        if singles and _share_in(rows, left) == 1:
            return left
        is_most = _share_in(rows, singles) > 0.5 or any(rivals[file].share_of_old > 0.5 for file in singles)
        return singles if is_most else []

    def _copied(
        self, new: _File, rows: Sketch, rivals: dict[_File, Overlap], snapshots: set[_File]
    ) -> list[_File]:
        """Under another value of the same keys, the same rows may be meant. Anywhere else they are a copy."""
        elsewhere = [
            file
            for file in rivals
            if not self._has_left(file) and (not file.layout or file.layout != new.layout)
        ]
        singles = [file for file in elsewhere if file not in snapshots]
        return (
            [file for file in elsewhere if file.sketch.has_same_rows(rows)]
            or [file for file in singles if rivals[file].share_of_old == 1]
            or (singles if _share_in(rows, singles) == 1 else [])
        )

    def _as_a_copy(self, step: Step, new: _File, rows: Sketch, copied: list[_File]) -> Step:
        problem = f"{new.name} repeats the rows of {_names(copied)}"
        error = ConfigError(problem, "Remove one of them. If the rows are meant twice, pass --accept.")
        return step.objected(error, self._facts.accepts(step), lasts=_share_in(rows, copied) < 1)

    def _goes(self, old: _File, step: Step) -> bool:
        """Will this job remove the issued file, if the step goes ahead?"""
        owner = self.steps.get(old.partition)
        if owner is None or owner.error or not (old.name in owner.removes or self._facts.may_prune(old.name)):
            return False
        if old.name in owner.removes or self._nothing_is_held:
            return True
        by_layout = zip(*(self._facts.sketches[part] for part in step.new), strict=True)
        return any(Overlap(Sketch.union(sketches), old.sketch).share_of_old == 1 for sketches in by_layout)

    def _succeeding(self, step: Step, moved: list[_File]) -> Step:
        """Rows that have moved here keep their artifact, and their old output must go."""
        facts, own_files = self._facts, self._facts.files_of.get(step.partition, {})
        going = self.predecessors[step.partition] = [file for file in moved if self._goes(file, step)]
        pruned = [file.name for file in moved if facts.may_prune(file.name)]
        if mixture := pruned and facts.mixed_makers(step, [*pruned, *own_files]):
            return step.held(mixture)
        if staying := [file for file in moved if file not in going]:
            error = ConfigError(
                f"{listed((part.label for part in step.new), 3)} repeats rows that are issued in "
                f"{_names(staying)}, and that have left their input",
                facts.remedy_for_moved_rows,
            )
            has_own_rows = _share_in(facts.sketch_of_parts(step.new), staying) < 1
            step = step.objected(error, facts.accepts(step), lasts=has_own_rows)
        if step.order and going and not own_files:
            maker = facts.maker_for(step, [file.name for file in going])
            return replace(step, order=replace(step.order, maker=maker))
        return step


def _is_mostly_there(rows: Sketch, rivals: dict[_File, Overlap], snapshots: set[_File]) -> bool:
    return any(
        file.sketch.has_same_rows(rows) or (file not in snapshots and overlap.share_of_new > 0.5)
        for file, overlap in rivals.items()
    )


def _share_in(rows: Sketch, files: Sequence[_File]) -> float:
    return Overlap(rows, Sketch.union(file.sketch for file in files)).share_of_new if files else 0


def _names(files: Sequence[_File]) -> str:
    return listed((file.name for file in files), 3)
