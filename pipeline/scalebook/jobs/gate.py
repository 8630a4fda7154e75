"""Act on what a pass found: warn, record, or stop the job."""

from collections.abc import Collection
from typing import Any, NoReturn

from scalebook.apply.drift import DriftReport, assess
from scalebook.apply.outcome import Outcome
from scalebook.artifact.contents import Contents
from scalebook.config import Drift
from scalebook.errors import DriftError
from scalebook.jobs.job import Job
from scalebook.read.names import folded

_RECORDED_COLUMNS = 20


def for_ledger(drift: dict[str, Any] | None) -> dict[str, Any] | None:
    """The severe columns, then those that moved most. An entry stays small however wide the data is."""
    if drift is None:
        return None
    ranked = sorted(drift["columns"], key=lambda one: (not one["severe"], -(one["psi"] or 0)))
    return drift | {"columns": ranked[:_RECORDED_COLUMNS], "omitted": len(ranked[_RECORDED_COLUMNS:])}


def _stop(report: DriftReport, subject: str) -> NoReturn:
    error = DriftError(
        f"severe drift in {subject}: {report.reasons()}",
        "Nothing was published. Check the batch's units and columns; `scalebook drift` shows every measure. "
        "If the change is real, fit again.",
    )
    error.details["drift"] = for_ledger(report.as_json())
    raise error


def review(
    job: Job, contents: Contents, outcome: Outcome, limits: Drift, subject: str, keys: Collection[str] = ()
) -> dict[str, Any] | None:
    """The drift, as JSON, if it was measured."""
    for warning in outcome.warnings(contents.config.scaling):
        job.warn(f"in {subject}, {warning}")
    if outcome.measures is None or not outcome.rows:
        return None
    report = _assess(contents, outcome, limits, keys)
    if report.severe and limits.gate:
        _stop(report, subject)
    if report.severe:
        job.warn(f"severe drift in {subject}: {report.reasons()}")
    return report.as_json()


def gate_part(
    contents: Contents, outcome: Outcome, limits: Drift, subject: str, parts: int, keys: Collection[str]
) -> None:
    """One bad partition must not hide among good ones."""
    if limits.gate and outcome.rows:
        report = _assess(contents, outcome, limits.overridden(false_alarms=limits.false_alarms / parts), keys)
        if report.severe:
            _stop(report, subject)


def _assess(contents: Contents, outcome: Outcome, limits: Drift, keys: Collection[str]) -> DriftReport:
    """`keys` are columns that chose the rows, and so differ from training by design."""
    fixed = set(map(folded, keys))
    columns = [
        one for one in assess(contents, outcome.measures, limits).columns if folded(one.column) not in fixed
    ]
    return DriftReport(outcome.rows, any(one.severe for one in columns), tuple(columns))
