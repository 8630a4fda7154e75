"""Decide what each partition needs. Nothing here writes. docs/nightly.md has the rules as a table."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from scalebook.errors import ConfigError, IntegrityError, ScalebookError
from scalebook.jobs.partitions import overlaps
from scalebook.jobs.partitions.data_set import DataSet, Digests, Holdings
from scalebook.jobs.partitions.delivery import Delivery
from scalebook.jobs.partitions.listing import Issued
from scalebook.jobs.request import Request
from scalebook.phrases import counted, listed
from scalebook.storage.locations import locate
from scalebook.store.archive import Archive

# To restore is to write the same input again with the artifact and the settings that issued it.
Action = Literal["write", "restore", "keep", "hold", "prune"]
UNCHANGED = "unchanged"
OTHER_ARTIFACT = "issued by another artifact"
OTHER_SETTINGS = "issued with other settings"
GONE = "its input has gone"


@dataclass(frozen=True)
class Asked:
    """What the user allows beyond the defaults."""

    prune: bool = False
    backfill: bool = False
    keep_issued: bool = False
    accept: bool = False


@dataclass(frozen=True)
class Step:
    partition: str
    action: Action
    reason: str
    delivery: Delivery | None = field(default=None, compare=False)
    earlier: Mapping[str, Issued] = field(default_factory=dict)  # what it replaces, removes or keeps
    leftovers: tuple[str, ...] = ()  # more files that go with those: a stopped job's, or strays
    strays: tuple[str, ...] = ()  # files of unknown origin, which only identical ones may replace
    error: ScalebookError | None = field(default=None, compare=False)  # why it is held

    @property
    def writes(self) -> bool:
        return self.action in ("write", "restore")

    def held(self, error: ScalebookError) -> "Step":
        return replace(self, action="hold", reason=error.problem, error=error)

    def as_json(self) -> dict[str, Any]:
        inputs = [file.location for file in self.delivery.files.values()] if self.delivery else []
        return {"partition": self.partition, "action": self.action, "reason": self.reason, "inputs": inputs}


@dataclass(frozen=True)
class Planner:
    request: Request
    asked: Asked
    data_set: DataSet
    delivered: Mapping[str, Delivery]
    digests: Digests
    archive: Archive | None

    def plan(self, holdings: Holdings) -> list[Step]:
        """A step for each partition that is delivered, or is issued within the job's folder."""
        issued = holdings.partitions
        undelivered = {name: files for name, files in issued.items() if name not in self.delivered}
        renamed = self._renamed(issued, undelivered)
        for old_name in renamed.values():
            del undelivered[old_name]
        in_scope = [name for name in undelivered if self.data_set.covers(name)]
        steps = [self._undelivered(name, holdings) for name in in_scope]
        steps += self._unfinished_removals(holdings)
        pruned = {step.partition for step in steps if step.action == "prune"}
        staying = {name: files for name, files in undelivered.items() if name not in pruned}
        rivals = overlaps.Overlaps(staying, in_scope, issued)
        for name, delivery in self.delivered.items():
            step = self._delivered(name, delivery, issued.get(renamed.get(name, name), {}), holdings)
            steps.append(self._unless_overlapping(step, rivals) if step.action == "write" else step)
        self._refuse_a_mixture(steps, holdings)
        return sorted(steps, key=lambda step: step.partition)

    def _renamed(
        self, issued: Mapping[str, Any], undelivered: Mapping[str, Mapping[str, Issued]]
    ) -> dict[str, str]:
        """A new file with the bytes of one that has gone is that file under another name."""
        gone = {
            files[name].input_sha256: name
            for name, files in undelivered.items()
            if name in files and files[name].rows and self.data_set.covers(name)
        }
        return {
            name: gone.pop(delivery.digests[name])
            for name, delivery in self.delivered.items()
            if name not in issued and name in delivery.files and delivery.digests[name] in gone
        }

    def _undelivered(self, partition: str, holdings: Holdings) -> Step:
        earlier = holdings.partitions[partition]
        if not self.asked.prune:
            return Step(partition, "keep", GONE, earlier=earlier)
        # A Delta table keeps the files that it no longer lists.
        from_delta = any(one.is_from_delta for one in self.delivered.values())
        if not from_delta and any(one.input and locate(one.input).is_file() for one in earlier.values()):
            return Step(partition, "keep", "its input is still there, outside this job's", earlier=earlier)
        leftovers = tuple(holdings.unfinished.get(partition, ()))
        return Step(partition, "prune", "pruned", earlier=earlier, leftovers=leftovers)

    def _unfinished_removals(self, holdings: Holdings) -> Iterator[Step]:
        for partition, names in holdings.unfinished.items():
            if partition not in holdings.partitions and partition not in self.delivered:
                yield Step(partition, "prune", "a stopped job was removing it", leftovers=tuple(names))

    def _delivered(
        self, partition: str, delivery: Delivery, earlier: Mapping[str, Issued], holdings: Holdings
    ) -> Step:
        action, reason = self._need(partition, delivery, earlier, holdings)
        leftovers = tuple(holdings.unfinished.get(partition, ()))
        strays = tuple(holdings.strays.get(partition, ()))
        if strays and self.asked.backfill:
            return Step(partition, "write", "backfill", delivery, earlier, leftovers + strays)
        step = Step(partition, action, reason, delivery, earlier, leftovers, strays)
        if action == "restore" and not self._can_restore(earlier):
            return step.held(_cannot_restore(partition, reason, earlier))
        return step

    def _need(
        self, partition: str, delivery: Delivery, earlier: Mapping[str, Issued], holdings: Holdings
    ) -> tuple[Action, str]:
        if not earlier:
            return "write", "new"
        other_maker = self._other_maker(earlier)
        if other_maker and self.asked.backfill:
            return "write", "backfill"
        recorded = [one.input_sha256 for one in earlier.values()]
        if None in recorded:
            return ("keep", other_maker) if other_maker else ("write", "its input was not recorded")
        if tuple(sorted(map(str, recorded))) != delivery.contents:
            return "write", "re-delivered"
        if partition in holdings.unfinished:
            return "restore", "unfinished"
        if not all(name in holdings.present for name in earlier):
            return "restore", "missing"
        if any(self.digests.of(holdings.present[name]) != one.sha256 for name, one in earlier.items()):
            return "restore", "altered"
        # Within a key=value folder the files' names do not matter, so issued ones can stay as they are.
        if earlier.keys() != delivery.files.keys() and (partition in delivery.files or not other_maker):
            return "restore", "renamed"
        return "keep", other_maker or UNCHANGED

    def _other_maker(self, earlier: Mapping[str, Issued]) -> str | None:
        one = next(iter(earlier.values()))
        if one.artifact != self.request.artifact.id or one.action not in (
            None,
            self.request.operation.action,
        ):
            return OTHER_ARTIFACT
        same = one.reading in (None, self.request.reading_json) and one.column == self.request.column
        return None if same else OTHER_SETTINGS

    def _can_restore(self, earlier: Mapping[str, Issued]) -> bool:
        artifact = next(iter(earlier.values())).artifact
        return artifact == self.request.artifact.id or bool(self.archive and self.archive.has(artifact))

    def _unless_overlapping(self, step: Step, rivals: overlaps.Overlaps) -> Step:
        assert step.delivery is not None
        if step.earlier:
            found = overlaps.of_redelivered(step.delivery, step.earlier)
            remedy = (
                "Name the whole partition, with the same key=value folders in the input and in -o, "
                "and give another source its own output."
            )
        else:
            found = rivals.of_new(step.partition, step.delivery)
            remedy = (
                "Give the input and -o the same key=value folders, "
                "or pass --prune to remove outputs whose input has gone."
            )
        problem = next(found, None)
        if problem is None:
            return step
        error = ConfigError(f"{step.partition}: {problem}", f"{remedy} If it is meant, pass --accept.")
        return replace(step, error=error) if self.asked.accept else step.held(error)

    def _refuse_a_mixture(self, steps: list[Step], holdings: Holdings) -> None:
        """Readers take a data set for one table, so it has one kind of rows and one set of constants."""
        replaced = {name for step in steps if step.action in ("write", "prune") for name in step.earlier}
        staying = {name: one for name, one in holdings.issued.items() if name not in replaced}
        action, top = self.request.operation.action, self.data_set.top
        if other := next((one.action for one in staying.values() if one.action not in (None, action)), None):
            raise ConfigError(
                f"{top} holds the output of {other}, which {action} would be mixed with",
                "Write to another folder.",
            )
        others = [one.artifact[:12] for one in staying.values() if one.artifact != self.request.artifact.id]
        if action == "transform" and others and not (self.asked.keep_issued or self.asked.backfill):
            raise ConfigError(
                f"{top} has {counted(len(others), 'file')} scaled by artifact "
                f"{listed(sorted(set(others)), 3)}, "
                f"not by {self.request.artifact.id[:12]}, and one data set should have one set of constants",
                "Write to a new folder; or pass --backfill to scale it all again, "
                "or --keep-issued to add only "
                "new partitions.",
            )


def _cannot_restore(partition: str, reason: str, earlier: Mapping[str, Issued]) -> ScalebookError:
    artifact = next(iter(earlier.values())).artifact[:12]
    kind = ConfigError if reason == "renamed" else IntegrityError
    return kind(
        f"{partition} is {reason}, and artifact {artifact}, which issued it, "
        "is not at hand to write it again",
        "Give the store that has it, run the job with that artifact, or pass --backfill to use this one.",
    )
