"""Act on what a pass found: warn, record, or stop the job."""

from typing import Any

from scalebook.apply.drift import assess
from scalebook.apply.outcome import Outcome
from scalebook.artifact.contents import Contents
from scalebook.config import Drift
from scalebook.errors import DriftError
from scalebook.jobs.job import Job

_RECORDED_COLUMNS = 20


def for_ledger(drift: dict[str, Any] | None) -> dict[str, Any] | None:
    """The severe columns, then those that moved most. An entry stays small however wide the data is."""
    if drift is None:
        return None
    ranked = sorted(drift["columns"], key=lambda one: (not one["severe"], -(one["psi"] or 0)))
    brief = [{key: value for key, value in one.items() if value not in (None, [])} for one in ranked]
    return drift | {"columns": brief[:_RECORDED_COLUMNS]}


def review(
    job: Job, contents: Contents, outcome: Outcome, limits: Drift, subject: str
) -> dict[str, Any] | None:
    """The drift, as JSON, if it was measured."""
    for warning in outcome.warnings(contents.config.scaling):
        job.warn(f"in {subject}, {warning}")
    if outcome.measures is None or not outcome.rows:
        return None
    report = assess(contents, outcome.measures, limits)
    if report.severe and limits.gate:
        error = DriftError(
            f"severe drift in {subject}: {report.reasons()}",
            "Nothing was published. Check the batch's units and columns; `scalebook drift` shows "
            "every measure. "
            "If the change is real, fit again.",
        )
        error.details["drift"] = for_ledger(report.as_json())
        raise error
    if report.severe:
        job.warn(f"severe drift in {subject}: {report.reasons()}")
    return report.as_json()
