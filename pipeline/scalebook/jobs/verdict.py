"""Judge one batch alone, and act on the verdict: warn, stop, or accept and record."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from scalebook.apply.operations import Operation
from scalebook.apply.outcome import Outcome
from scalebook.config import Drift
from scalebook.errors import ConfigError, DataError, DriftError, ScalebookError
from scalebook.monitor.drift import DriftReport
from scalebook.monitor.gate import broken
from scalebook.phrases import listed
from scalebook.read.names import folded
from scalebook.read.table import mentions
from scalebook.running.job import Job, without_cells
from scalebook.store.events import Acceptance, Change, Published

MAX_REJECTS = 0.01
_RECORDED_COLUMNS = 20
_NAMED_BATCHES = 10


@dataclass(frozen=True)
class Policy:
    """What stops a batch, besides being broken."""

    drift: Drift
    max_rejects: float = MAX_REJECTS

    @classmethod
    def of(
        cls,
        stored: Drift,
        gate: bool | None,
        threshold: Mapping[str, float] | None,
        max_rejects: float = MAX_REJECTS,
    ) -> "Policy":
        if not isinstance(threshold, Mapping | None):
            raise ConfigError("threshold takes a dict", 'For example: threshold={"psi": 0.5}')
        if not isinstance(max_rejects, int | float) or not 0 <= max_rejects <= 1:
            raise ConfigError(f"max_rejects is {max_rejects!r}", "Give a share between 0 and 1.")
        settings: dict[str, Any] = dict(threshold or {}) | ({} if gate is None else {"gate": gate})
        return cls(stored.overridden(**settings), max_rejects)

    def loosened(self, stored: Drift, **overrides: bool) -> dict[str, Change]:
        """Each setting that lets through what the artifact's own would stop."""
        changes = {key: Change(before=False, after=True) for key, given in overrides.items() if given}
        for key, after in self.drift:
            before = getattr(stored, key)
            # Fewer false alarms means fewer alarms, as does a gate that is off.
            looser = after < before if key in ("gate", "false_alarms") else after > before
            if looser:
                changes[key] = Change(before=before, after=after)
        if self.max_rejects > MAX_REJECTS:
            changes["max_rejects"] = Change(before=MAX_REJECTS, after=self.max_rejects)
        return changes


@dataclass(frozen=True)
class Verdict:
    batch: str
    drift: DriftReport | None
    objection: ScalebookError | None  # why it should not be published, unless someone accepts it


def judge(
    operation: Operation,
    outcome: Outcome,
    batch: str,
    policy: Policy,
    keys: Collection[str] = (),
    brief: bool = False,
) -> Verdict:
    """`keys` are the columns that chose these rows, and so differ from training by design.

    A brief report has only the columns that may be severe.
    """
    fixed = set(map(folded, keys))
    ignored = {name for name in operation.contract.names if folded(name) in fixed} if fixed else set()
    findings = operation.findings(outcome.profile, batch, ignored) if outcome.profile else []
    report = None
    if outcome.measures and outcome.rows:
        columns = operation.intake.drift(outcome.measures, policy.drift, brief and not findings).columns
        judged = tuple(one for one in columns if folded(one.column) not in fixed)
        report = DriftReport(outcome.rows, judged, tuple(map(str, findings)))
    objection: ScalebookError | None = None
    if outcome.rejected and outcome.rejected / (outcome.rows + outcome.rejected) > policy.max_rejects:
        objection = _too_many_rejects(outcome, policy.max_rejects)
    elif findings:
        objection = broken(batch, findings)
    elif report and report.severe and policy.drift.gate:
        objection = DriftError(
            f"severe drift in {batch}: {report.reasons()}",
            "Check the batch's units and columns; `scalebook drift` shows every measure. If the change is "
            "real, pass --accept (accept=True), or fit again.",
        )
    if isinstance(objection, DriftError) and report:
        objection.details["drift"] = for_ledger(report.as_json())
    return Verdict(batch, report, objection)


def _too_many_rejects(outcome: Outcome, most: float) -> DataError:
    total = outcome.rows + outcome.rejected
    return DataError(
        f"{outcome.rejected:,} of {total:,} rows ({outcome.rejected / total:.2%}) break the contract, "
        f"more than the {most * 100:g}% allowed. The first: {outcome.first_rejection}",
        "Correct the input. To publish the other rows, pass --accept or raise --max-rejects.",
    )


def for_ledger(drift: dict[str, Any] | None) -> dict[str, Any] | None:
    """The severe columns, then those that moved most. An entry stays small however wide the data is."""
    if drift is None:
        return None
    ranked = sorted(drift["columns"], key=lambda one: (not one["severe"], -(one["psi"] or 0)))
    return drift | {"columns": ranked[:_RECORDED_COLUMNS], "omitted": len(ranked[_RECORDED_COLUMNS:])}


@dataclass
class Review:
    """One job's decisions on its batches."""

    job: Job
    accept: bool
    accepted: list[Acceptance] = field(default_factory=list)
    drifted: dict[str, str] = field(default_factory=dict)

    def objection(
        self, verdict: Verdict, digests: Iterable[str], remembered: Collection[tuple[str, ...]] = ()
    ) -> ScalebookError | None:
        """What still stops the batch, given the digests of its files."""
        if verdict.objection is None:
            if verdict.drift and verdict.drift.severe:
                self.drifted[verdict.batch] = verdict.drift.reasons()
            return None
        inputs = tuple(sorted(digests))
        problem = verdict.objection.problem
        if self.accept:
            self.accepted.append(
                Acceptance(batch=verdict.batch, inputs=inputs, objection=without_cells(problem))
            )
            self.job.warn(f"accepted: {problem}")
        elif inputs and (inputs in remembered or inputs in self._accepted_in_ledger):
            self.job.warn(f"accepted by an earlier job: {problem}")
        else:
            return verdict.objection
        return None

    @cached_property
    def _accepted_in_ledger(self) -> set[tuple[str, ...]]:
        """Another model uses other columns, so only artifacts of the same name count."""
        assert self.job.artifact is not None
        entries = self.job.archive.ledger.mentioning(["accepted"]) if self.job.archive else ()
        events = [entry.event for entry in entries if entry.name == self.job.artifact.config.name]
        return {one.inputs for event in events if isinstance(event, Published) for one in event.accepted}

    def warn_of_drift(self) -> None:
        batches = list(self.drifted)
        for batch in batches[:_NAMED_BATCHES]:
            self.job.warn(f"severe drift in {batch}: {self.drifted[batch]}")
        if rest := batches[_NAMED_BATCHES:]:
            self.job.warn(f"severe drift also in {listed(rest, 20)}")


def warn_of_rows(job: Job, outcome: Outcome, batch: str) -> None:
    assert job.artifact is not None
    for warning in mentions(outcome.passed):
        job.warn(warning)
    for warning in outcome.warnings(job.artifact.design):
        job.warn(f"in {batch}, {warning}")


def pooled_drift(
    operation: Operation, outcome: Outcome, policy: Policy, verdicts: Iterable[Verdict]
) -> DriftReport | None:
    """The measures over all of the rows. A column is severe where it was in one of the batches."""
    if not outcome.measures or not outcome.rows:
        return None
    reports = {verdict.batch: verdict.drift for verdict in verdicts if verdict.drift}
    reasons: dict[str, tuple[str, ...]] = {}
    findings: list[str] = []
    for batch, report in reports.items():
        place = f" in {batch}" if report.rows < outcome.rows else ""
        findings += [finding + place for finding in report.broken]
        for one in report.columns:
            if one.severe:
                reasons.setdefault(one.column, tuple(reason + place for reason in one.severe))
    pooled = operation.intake.drift(outcome.measures, policy.drift).columns
    columns = tuple(replace(one, severe=reasons.get(one.column, ())) for one in pooled)
    return DriftReport(outcome.rows, columns, tuple(findings[:_NAMED_BATCHES]))
