"""All that a plan is made from. What is costly to find out is looked up when it is first needed."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from scalebook.apply.driver import PartitionResult, PartResult
from scalebook.apply.sketch import Overlap, Sketch
from scalebook.errors import ConfigError
from scalebook.files.data_file import keys_in
from scalebook.phrases import listed
from scalebook.sinks.issued import Issued, IssuedFile, Maker
from scalebook.sinks.sink import Sink
from scalebook.sinks.steps import Purpose, ReadOrder, Step
from scalebook.sources.source import Part, Partition, Source

COMPARED = 8  # of the files that share rows with a new one: those that share most


@dataclass(frozen=True)
class Intent:
    """What the job asks for."""

    maker: Maker
    reading_flags: Mapping[str, Any] = field(default_factory=dict)
    prune: bool = False
    backfill: bool = False
    keep_issued: bool = False
    accept: bool = False
    backfill_from: str | None = None  # the only artifact whose outputs are written again
    dated: Mapping[str, Maker] = field(default_factory=dict)  # by partition, under --as-of-key

    def backfills(self, files: Iterable[IssuedFile]) -> bool:
        return self.backfill or any(file.artifact == self.backfill_from for file in files)

    def maker_in(self, partition: Partition | None) -> Maker:
        """With the part of --where that the partition's keys do not settle."""
        if partition is None:
            return self.maker
        maker = self.dated.get(partition.name, self.maker)
        return replace(maker, where=partition.where) if partition.where else maker


@dataclass
class Facts:
    intent: Intent
    source: Source
    sink: Sink
    issued: Issued
    delivered: list[Partition]
    versions: Callable[[], Mapping[Part, str]]
    has_artifact: Callable[[str], bool]
    results: dict[ReadOrder, PartitionResult] = field(default_factory=dict)
    sketches: dict[Part, list[Sketch]] = field(default_factory=dict)  # each part's own comes first
    _lost: dict[str, bool] = field(default_factory=dict)  # for the issued files that were asked about
    _applied: dict[tuple[Part, Maker], PartResult] = field(default_factory=dict)
    _stored: dict[str, Sketch] = field(default_factory=dict)

    @cached_property
    def files_of(self) -> dict[str, dict[str, IssuedFile]]:
        return self.issued.by_partition()

    @cached_property
    def kept(self) -> dict[str, Part]:
        """Each issued file whose input is delivered as it was, under any name in its partition."""
        kept: dict[str, Part] = {}
        for partition in self.delivered:
            files = self.files_of.get(partition.name, {})
            names_of: dict[tuple[str | None, str], list[str]] = {}
            for name, file in files.items():
                names_of.setdefault((file.input_sha256, name.rpartition(".")[2]), []).append(name)
            if not files:
                continue
            # A part that has its old name chooses first, so that a copy of it is the new one.
            for part in sorted(partition.parts, key=lambda part: part.name not in files):
                if names := names_of.get((self.versions()[part], part.name.rpartition(".")[2])):
                    kept[names.pop(names.index(part.name) if part.name in names else 0)] = part
        return kept

    @cached_property
    def _fullest(self) -> Sketch:
        """It is found once, after the first rows have been read."""
        files = self.issued.files
        issued = [self.sketch_of(max(files, key=lambda name: len(files[name].sketch or "")))] if files else []
        read = [sketches[0] for sketches in self.sketches.values()]
        return max([*issued, *read], key=lambda sketch: len(sketch.hashes))

    def is_concern(self, partition: str, origin: str | None) -> bool:
        is_named = self.sink.covers(partition) and self.source.selects(keys_in(f"{partition}/"))
        return is_named and self.source.covers(origin or "")

    def has_lost_input(self, name: str) -> bool:
        file = self.issued.files[name]
        if name in self.kept or file.gone:
            return name not in self.kept
        if name not in self._lost:
            self._lost[name] = file.input is None or self.source.has_lost(file.input)
        return self._lost[name]

    def has_just_left(self, name: str) -> bool:
        """Has its input gone since the last job that held nothing?"""
        return self.issued.files[name].gone != "expired" and self.has_lost_input(name)

    def is_seen_to_be_lost(self, name: str) -> bool:
        """A job does not go looking for the inputs of partitions that it does not name."""
        is_concern = self.is_concern(self.issued.partition_of(name), self.issued.files[name].input)
        return (is_concern or name in self._lost) and self.has_lost_input(name)

    def may_prune(self, name: str) -> bool:
        is_concern = self.is_concern(self.issued.partition_of(name), self.issued.files[name].input)
        return self.intent.prune and is_concern and self.has_lost_input(name)

    def sketch_of(self, name: str) -> Sketch:
        """Of an issued file. It is fuller if the input has been read again, and empty if none is known."""
        if name in self.kept and self.kept[name] in self.sketches:
            return self.sketches[self.kept[name]][0]
        if name not in self._stored:
            file = self.issued.files[name]
            self._stored[name] = Sketch.from_text(file.sketch) if file.sketch else Sketch.unknown(file.rows)
        return self._stored[name]

    def overlap(self, new: Sketch, old: Sketch) -> Overlap:
        return Overlap(new, old, max(new, old, self._fullest, key=lambda sketch: len(sketch.hashes)))

    def is_coarse(self, name: str) -> bool:
        text = self.issued.files[name].sketch
        return bool(text) and not Sketch.from_text(text or "").is_complete

    def are_sketched(self, parts: Collection[Part]) -> bool:
        return bool(parts) and all(part in self.sketches for part in parts)

    def sketch_of_parts(self, parts: Iterable[Part]) -> Sketch:
        return Sketch.union(self.sketches[part][0] for part in parts)

    def rows_not_yet_issued(self, step: Step) -> int:
        """Of the step's new parts. If they have not been read, they count as a row each."""
        if not self.are_sketched(step.new):
            return len(step.new)
        issued = Sketch.union(map(self.sketch_of, self.files_of.get(step.partition, ())))
        return self.sketch_of_parts(step.new).without(issued).rows

    def was_read(self, order: ReadOrder) -> bool:
        return order in self.results and not self.results[order].fault

    def reread(self, partition: Partition, name: str, purpose: Purpose) -> ReadOrder:
        """The order to read an issued file's input as it was read then."""
        return ReadOrder.of(
            partition, [self.kept[name]], self.issued.files[name].maker(self.intent.maker), purpose
        )

    @property
    def remedy_for_moved_rows(self) -> str:
        how = "pass --prune"
        if self.intent.prune:
            how = "resolve any other holds, and prune with a job that names both partitions"
        return f"To remove the output whose input has gone, {how}. To keep that as well, pass --accept."

    def accepts(self, step: Step) -> bool:
        return self.intent.accept or self.sink.was_accepted(lambda: self.versions_in(step))

    def versions_in(self, step: Step) -> tuple[str, ...]:
        """Of the rows that the step has judged."""
        parts = step.order.partition.parts if step.order else ()
        return tuple(sorted(self.versions()[part] for part in parts if part in self.versions()))

    def maker_for(self, step: Step, heirs_of: Collection[str]) -> Maker:
        """New rows get the artifact of the files that they replace, or else that of their partition."""
        names = list(heirs_of or self.files_of.get(step.partition, ()))
        if self.intent.backfills(self.issued.files[name] for name in names) or not names:
            return self.intent.maker_in(step.delivered)
        maker = self.issued.files[names[-1]].maker(self.intent.maker)
        return replace(maker, reading=maker.reading.overridden(**self.intent.reading_flags))

    def mixed_makers(self, step: Step, heirs_of: Collection[str]) -> ConfigError | None:
        artifacts = sorted({self.issued.files[name].artifact[:12] for name in heirs_of})
        conditions = {self.issued.files[name].where for name in heirs_of}
        is_backfill = self.intent.backfills(self.issued.files[name] for name in heirs_of)
        if is_backfill or max(len(artifacts), len(conditions)) < 2:
            return None
        if len(artifacts) < 2:
            return ConfigError(
                f"{step.partition} replaces rows that were chosen by several conditions",
                "Deliver them apart again, or pass --backfill to choose them by this job's --where.",
            )
        return ConfigError(
            f"{step.partition} replaces rows that artifacts {listed(artifacts)} issued, and no one artifact "
            "would keep all of their values",
            "Deliver them apart again, or pass --backfill to give them this job's artifact.",
        )

    def note(self, order: ReadOrder, result: PartitionResult) -> None:
        self.results[order] = result
        for part, part_result in zip(order.partition.parts, result.parts, strict=False):
            if part_result.sketches:
                self.sketches[part] = part_result.sketches
            if order.purpose != "identify":
                self._applied[part, order.maker] = part_result

    def result_of(self, step: Step, part: Part) -> PartResult:
        return self._applied[part, step.order_of(part).maker]
