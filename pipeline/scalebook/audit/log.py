"""List the ledger's entries that pass some filters."""

from datetime import UTC, date, datetime, time, timedelta

from scalebook.errors import ConfigError
from scalebook.results import Json, LogResult
from scalebook.running.job import ArtifactLike, Job
from scalebook.store.archive import is_reference

# Entries are in order of time only as far as their machines' clocks agree. So the search back in time goes on
# until it meets a long run of entries that are too old even for a clock that is wrong by a day.
_CLOCK_ERROR = timedelta(days=1)
_OLD_ENTRIES_IN_A_ROW = 250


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
    entries: list[Json] = []
    old_in_a_row = 0
    has_more = False
    mentions = [[text] for text in (run_id, name) if text]
    for entry in job.archive.history(*mentions, prefix=prefix):
        written_at = datetime.fromisoformat(entry.time)
        old_in_a_row = old_in_a_row + 1 if start - written_at > _CLOCK_ERROR else 0
        if old_in_a_row == _OLD_ENTRIES_IN_A_ROW:
            break
        # The search finds a text in any field, so each filter is checked against its own field here.
        if name not in (None, entry.name) or run_id not in (None, entry.run_id):
            continue
        if not (entry.artifact or "").startswith(prefix) or not start <= written_at <= end:
            continue
        if len(entries) == limit:
            has_more = True
            break
        entries.append(entry.stored)
    return job.result(LogResult, {"entries": entries[::-1], "more": has_more})


def _id_prefix(job: Job, artifact: ArtifactLike | None) -> str:
    if artifact is None:
        return ""
    # An id need not be in the store: a refused run's artifact never is.
    if isinstance(artifact, str) and is_reference(artifact) and "@" not in artifact:
        return artifact.lower()
    return job.load(artifact).id


def _moment(given: str | date, option: str, time_of_day: time) -> datetime:
    """A date without a time stands for `time_of_day`. A time without a zone is in UTC."""
    text = given if isinstance(given, str) else given.isoformat()
    try:
        if len(text) <= 10:
            return datetime.combine(date.fromisoformat(text), time_of_day, UTC)
        moment = datetime.fromisoformat(text)
    except ValueError:
        problem = f"{option} {text} is not a date"
        raise ConfigError(problem, "Write it as 2026-01-31 or 2026-01-31T08:00, in UTC.") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
