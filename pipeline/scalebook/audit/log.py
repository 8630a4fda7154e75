"""The verb log."""

from datetime import UTC, date, datetime, time, timedelta
from typing import Any

from scalebook.errors import ConfigError
from scalebook.results import LogResult
from scalebook.running.job import ArtifactLike, Job
from scalebook.store.archive import is_reference

# Entries are in order of time only as far as their machines' clocks agree. So the search ends after this many
# in a row that are a day too old.
_OLD_ENTRIES, _CLOCK_ERROR = 250, timedelta(days=1)


def log(
    job: Job,
    name: str | None,
    artifact: ArtifactLike | None,
    run_id: str | None,
    since: str | date | None,
    until: str | date | None,
    limit: int | None,
) -> LogResult:
    assert job.archive is not None
    if limit is not None and limit < 1:
        raise ConfigError(f"the limit is {limit}", "Give 1 or more.")
    start = _moment(since or date.min, "--since", time.min)
    end = _moment(until or date.max, "--until", time.max)
    prefix = _id_prefix(job, artifact)
    found: list[dict[str, Any]] = []
    old = 0
    for entry in job.archive.history(*([text] for text in (run_id, name) if text), start=prefix):
        old = old + 1 if start - datetime.fromisoformat(entry.time) > _CLOCK_ERROR else 0
        if old == _OLD_ENTRIES:
            break
        if name not in (None, entry.name) or run_id not in (None, entry.run_id):
            continue
        if (entry.artifact or "").startswith(prefix) and start <= datetime.fromisoformat(entry.time) <= end:
            if len(found) == limit:
                return job.result(LogResult, {"entries": found[::-1], "more": True})
            found.append(entry.stored)
    return job.result(LogResult, {"entries": found[::-1], "more": False})


def _id_prefix(job: Job, artifact: ArtifactLike | None) -> str:
    if artifact is None:
        return ""
    # An id need not be in the store: a refused run's artifact never is.
    if isinstance(artifact, str) and is_reference(artifact) and "@" not in artifact:
        return artifact.lower()
    return job.load(artifact).id


def _moment(given: str | date, option: str, clock: time) -> datetime:
    """`clock` is the time of day that a bare date stands for."""
    text = given if isinstance(given, str) else given.isoformat()
    try:
        if len(text) <= 10:
            return datetime.combine(date.fromisoformat(text), clock, UTC)
        moment = datetime.fromisoformat(text)
    except ValueError:
        problem = f"{option} {text} is not a date"
        raise ConfigError(problem, "Write it as 2026-01-31 or 2026-01-31T08:00, in UTC.") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
