"""Judge the rows of one file or one partition."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from scalebook.apply.furthest import Furthest
from scalebook.apply.operations import Operation
from scalebook.apply.outcome import Outcome
from scalebook.config import Drift
from scalebook.errors import ConfigError, DataError, DriftError, ScalebookError
from scalebook.monitor.drift import DriftReport
from scalebook.monitor.gate import Finding, broken
from scalebook.monitor.guard import FEWEST_ROWS
from scalebook.numerics.arrays import Floats
from scalebook.sources.names import folded

MAX_REJECTS = 0.01
_LARGEST_SCALED = 10


@dataclass(frozen=True)
class Policy:
    """What stops rows, besides being broken."""

    drift: Drift = field(default_factory=Drift)
    max_rejects: float = MAX_REJECTS
    is_delivery: bool = True  # If not, the rows are any selection, which may all be alike in earnest.

    @classmethod
    def of(
        cls, stored: Drift, gate: bool | None, threshold: Mapping[str, float] | None, max_rejects: float
    ) -> "Policy":
        if not isinstance(threshold, Mapping | None):
            raise ConfigError("threshold takes a dict", 'For example: threshold={"psi": 0.5}')
        if not isinstance(max_rejects, int | float) or not 0 <= max_rejects <= 1:
            raise ConfigError(f"max_rejects is {max_rejects!r}", "Give a share between 0 and 1.")
        settings: dict[str, Any] = dict(threshold or {}) | ({} if gate is None else {"gate": gate})
        return cls(stored.overridden(**settings), max_rejects)


@dataclass(frozen=True, eq=False)
class Verdict:
    label: str
    route: str
    policy: Policy
    findings: tuple[Finding, ...]
    drift: DriftReport  # It has only the columns that may be severe.
    too_many_rejects: DataError | None
    columns: tuple[str, ...]
    typical: Floats  # for each of those columns, the mean of log|x|
    furthest: Furthest | None
    is_of_partition: bool = False  # and not of one of its files, or of several partitions

    @property
    def objection(self) -> ScalebookError | None:
        """Why the rows should not be published, unless someone accepts them."""
        if self.too_many_rejects:
            return self.too_many_rejects
        if self.findings:
            return broken(self.label, self.findings)
        if self.drift.severe and self.policy.drift.gate:
            return DriftError(
                f"severe drift in {self.label}: {self.drift.reasons()}",
                "Check the batch's units and columns; `scalebook drift` shows every measure. If the change "
                "is real, pass --accept, or fit again.",
            )
        return None

    @property
    def is_quiet(self) -> bool:
        return not (self.findings or self.drift.severe or self.too_many_rejects)

    @property
    def is_plainly_raw(self) -> bool:
        """Is some column's typical value larger than a scaled one's could be?"""
        return bool((self.typical > np.log(_LARGEST_SCALED)).any())

    @property
    def sizes(self) -> dict[str, float]:
        pairs = zip(self.columns, self.typical.round(2).tolist(), strict=True)
        return {column: size for column, size in pairs if math.isfinite(size)}

    def after(self, recent: Iterable[Mapping[str, float]]) -> "Verdict":
        """The verdict, given the sizes in the partitions before. Slow growth is only drift."""
        findings = tuple(finding for finding in self.findings if not finding.is_growth(recent))
        return self if findings == self.findings else replace(self, findings=findings)

    def beside(self, usual_rows: float) -> "Verdict":
        """The verdict on a new partition, given how many rows the others have."""
        if usual_rows / 10 < self.drift.rows < usual_rows * 10:
            return self
        reason = f"{self.drift.rows:,} rows, where {usual_rows:,.0f} are usual"
        return replace(self, drift=replace(self.drift, row_counts=(reason,)))


def judge(
    operation: Operation, outcome: Outcome, policy: Policy, label: str, route: str, keys: Collection[str]
) -> Verdict:
    """`keys` are the columns that chose these rows, and so differ from training by design."""
    folded_keys = set(map(folded, keys))
    ignored = {name for name in operation.columns_looked_at if folded(name) in folded_keys} if keys else set()
    ignored |= {derived.column for derived in operation.design.derived if ignored >= set(derived.ingredients)}
    findings, drifts = [], DriftReport(outcome.rows, ()).columns
    columns, typical = tuple[str, ...](), np.empty(0)
    if outcome.profile:
        findings = operation.findings(outcome.profile, label, ignored, policy.is_delivery)
    if outcome.profile and outcome.measures and outcome.rows >= FEWEST_ROWS:
        columns, typical = operation.intake.columns, outcome.profile.sizes[0]
    if outcome.measures:
        drifts = operation.intake.drift(outcome.measures, policy.drift, brief=True).columns
    report = DriftReport(outcome.rows, tuple(drift for drift in drifts if drift.column not in ignored))
    too_many = _too_many_rejects(outcome, policy.max_rejects)
    furthest = None
    if outcome.measures:
        furthest = operation.intake.comparison.furthest(outcome.measures, report, ignored)
    return Verdict(label, route, policy, tuple(findings), report, too_many, columns, typical, furthest)


def _too_many_rejects(outcome: Outcome, most: float) -> DataError | None:
    total = outcome.rows + outcome.rejected
    if not outcome.rejected or outcome.rejected / total <= most:
        return None
    return DataError(
        f"{outcome.rejected:,} of {total:,} rows ({outcome.rejected / total:.2%}) are bad, "
        f"more than the {most * 100:g}% allowed. The first: {outcome.first_rejection}",
        "Correct the input. To publish the other rows, pass --accept or raise --max-rejects.",
    )


def full_report(
    operation: Operation, outcome: Outcome, policy: Policy, verdicts: Iterable[Verdict]
) -> DriftReport:
    """Every measure over all of the rows. A column is severe where one of the verdicts found it so."""
    operation.preparation.require_training_rows()
    if outcome.measures is None:
        raise DataError(
            "there are no rows to compare with the training rows", "Check the export that made them."
        )
    reasons: dict[str, tuple[str, ...]] = {}
    findings, row_counts = list[str](), list[str]()
    for verdict in verdicts:
        place = f" in {verdict.label}" if verdict.drift.rows < outcome.measures.rows else ""
        findings += [f"{finding}{place}" for finding in verdict.findings]
        row_counts += [reason + place for reason in verdict.drift.row_counts]
        for drift in verdict.drift.columns:
            if drift.severe:
                reasons.setdefault(drift.column, tuple(reason + place for reason in drift.severe))
    pooled = operation.intake.drift(outcome.measures, policy.drift).columns
    columns = tuple(replace(drift, severe=reasons.get(drift.column, ())) for drift in pooled)
    return DriftReport(outcome.measures.rows, columns, tuple(findings[:10]), tuple(row_counts[:10]))
