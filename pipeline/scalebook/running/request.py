"""The flags of the verbs that apply an artifact to a delivery, and what they come to."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, TypedDict

from scalebook.apply.driver import Recipe, Writers
from scalebook.apply.operations import PREDICTION, Evaluate, Operation
from scalebook.apply.verdict import MAX_REJECTS, Policy
from scalebook.artifact.artifact import Artifact
from scalebook.config import Drift, Reading
from scalebook.files.locations import PathText
from scalebook.parallel.threads import Execution
from scalebook.running.delivery import Delivery
from scalebook.running.job import Job, reading_settings
from scalebook.scoring.scores import Scorer
from scalebook.sinks.facts import Intent
from scalebook.sinks.issued import Maker
from scalebook.sinks.sink import Sink
from scalebook.sources.source import Source
from scalebook.store.events import Change


class GateFlags(TypedDict, total=False):
    """docs/commands.md and docs/drift.md describe them."""

    gate: bool | None
    threshold: Mapping[str, float] | None
    accept: bool
    assume_raw: bool
    workers: int | None


class LookFlags(GateFlags, total=False):
    """With the keys under [data], for a verb that reads any file."""

    missing_value: Any
    missing_values: Any
    decimal: str | None
    thousands: str | None
    date_format: str | None
    encoding: str | None
    sheet: str | None
    units_row: str | None
    totals_row: str | None


class RunFlags(GateFlags, total=False):
    store: PathText | None
    run_id: str | None
    note: str | None
    scheduler: str | None
    rejects: PathText | None
    max_rejects: float
    dry_run: bool


class ApplyFlags(LookFlags, RunFlags, total=False):
    """docs/nightly.md describes them."""

    prune: bool
    backfill: bool
    keep_issued: bool


@dataclass(frozen=True)
class Request:
    reading: Mapping[str, Any]  # the keys under [data] that the flags override
    gate: bool | None = None
    threshold: Mapping[str, float] | None = None
    accept: bool = False
    assume_raw: bool = False  # or --assume-scaled, for the inverse
    workers: int | None = None
    store: PathText | None = None
    run_id: str | None = None
    note: str | None = None
    scheduler: str | None = None
    rejects: PathText | None = None
    max_rejects: float = MAX_REJECTS
    dry_run: bool = False
    prune: bool = False
    backfill: bool = False
    keep_issued: bool = False

    @classmethod
    def of(cls, verb: str, flags: Mapping[str, Any], known: type) -> "Request":
        """`known` is the class of the verb's flags."""
        if unknown := sorted(flags.keys() - known.__annotations__.keys()):
            raise TypeError(f"{verb}() got an unexpected keyword argument {unknown[0]!r}")
        own = {field.name for field in fields(cls)}
        reading = reading_settings({key: value for key, value in flags.items() if key not in own})
        return cls(reading, **{key: value for key, value in flags.items() if key in own})

    @property
    def execution(self) -> Execution:
        return Execution.of_job(self.workers, self.scheduler)

    def policy(self, stored: Drift) -> Policy:
        return Policy.of(stored, self.gate, self.threshold, self.max_rejects)

    def recipe(self, artifact: Artifact, operation: Operation) -> Recipe:
        policy = self.policy(artifact.config.drift)
        if policy.drift.gate and operation.action != "inverse":
            artifact.preparation.require_training_rows()
        return Recipe({"": operation}, operation.reading.overridden(**self.reading), policy)

    def intent(self, action: str, artifact: Artifact, reading: Reading, column: str = PREDICTION) -> Intent:
        maker = Maker(action, artifact.id, reading, column)
        return Intent(maker, self.reading, self.prune, self.backfill, self.keep_issued, self.accept)

    def look(
        self, job: Job, source: Source, artifact: Artifact, operation: Operation, writers: Writers
    ) -> Delivery:
        """For a verb that writes no file. It judges the rows as one that does."""
        recipe = self.recipe(artifact, operation)
        return Delivery(job, source, Sink(writers), recipe, self.intent(job.action, artifact, recipe.reading))

    def scores(self, job: Job, source: Source, artifact: Artifact) -> dict[str, Any]:
        operation = Evaluate(artifact.preparation, self.assume_raw, measure=True)
        with Scorer(artifact.design) as scorer:
            delivery = self.look(job, source, artifact, operation, Writers(scorer=scorer))
            delivery.settle_all()
            return delivery.counts().scores(scorer)

    def loosened(self, stored: Drift, guard: str = "assume_raw") -> dict[str, Change]:
        """Each setting that lets through what the artifact's own would stop."""
        changes = {guard: Change(before=False, after=True)} if self.assume_raw else {}
        for key, after in self.policy(stored).drift:
            before = getattr(stored, key)
            # Fewer false alarms means fewer alarms, as does a gate that is off.
            if after < before if key in ("gate", "false_alarms") else after > before:
                changes[key] = Change(before=before, after=after)
        if self.max_rejects > MAX_REJECTS:
            changes["max_rejects"] = Change(before=MAX_REJECTS, after=self.max_rejects)
        return changes
