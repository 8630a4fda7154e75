"""List the ledger's entries that pass some filters."""

from datetime import date, datetime, time, timedelta

from scalebook.errors import ConfigError
from scalebook.results import Json, LogResult
from scalebook.running.job import ArtifactLike, Job
from scalebook.store.archive import is_reference, needs_alias
from scalebook.store.times import moment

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
    start = moment(since or date.min, "--since", time.min)
    end = moment(until or date.max, "--until", time.max)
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
        entries.append(job.archive.shown(entry))
    return job.result(LogResult, {"entries": entries[::-1], "more": has_more})


def _id_prefix(job: Job, artifact: ArtifactLike | None) -> str:
    if artifact is None and job.as_of:
        raise needs_alias("--as-of")
    if artifact is None:
        return ""
    # An id need not be in the store: a refused run's artifact never is.
    if isinstance(artifact, str) and is_reference(artifact) and "@" not in artifact and not job.as_of:
        return artifact.lower()
    return job.load(artifact).id
