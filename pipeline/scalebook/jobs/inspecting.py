"""The verbs that only read an artifact: show, report and export."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from scalebook.errors import ConfigError, InputOutputError
from scalebook.files.locations import Location, PathText, locate, read_bytes
from scalebook.files.staging import Staging, write_file
from scalebook.reports import facts
from scalebook.reports.files import render
from scalebook.reports.run_summary import RunSummary
from scalebook.running.job import ArtifactLike, Job, Result, artifact_files
from scalebook.sinks import places
from scalebook.store.archive import Archive


def show(artifact: ArtifactLike, *, store: PathText | None = None) -> Result:
    """The artifact's manifest, constants and coefficients, as plain values."""
    with Job("show", Archive.given(store), records=False) as job:
        return job.result(facts.as_json(job.load(artifact)))


def export(
    artifact: ArtifactLike,
    *,
    dialect: str,
    table: str | None = None,
    from_: str | None = None,
    predict: bool = False,
    as_: str = "prediction",
    keep: Sequence[str] | None = None,
    store: PathText | None = None,
) -> Result:
    """A SELECT that scales, or predicts, inside a database. Its text is the result's `sql`."""
    with Job("export", Archive.given(store), records=False) as job:
        loaded = job.load(artifact)
        sql = loaded.to_sql(dialect, table, from_=from_, predict=predict, as_=as_, keep=keep or ())
        return job.result({"artifact": loaded.id, "sql": sql})


def report(
    artifact: ArtifactLike, output: PathText, *, rating: bool = False, store: PathText | None = None
) -> Result:
    """Write a report, in the format of the output's extension. With `rating`, a table is the rating table."""
    with Job("report", Archive.given(store), records=False) as job:
        target = locate(output)
        loaded, inputs = job.load(artifact), artifact_files(artifact)
        Staging(inputs).check(target)
        places.check_file(target, loaded)
        # Metrics and drift belong to a run. The ledger's are sealed; run.json is for where there is no store.
        run = _last_run(job.archive, loaded.id) if job.archive else None
        if inputs and run is None:
            run = _run_beside(inputs[0], loaded.id)
        write_file(target, render(loaded, target.name, run, rating), inputs)
        return job.result({"artifact": loaded.id, "output": os.fspath(output)})


def _last_run(archive: Archive, artifact_id: str) -> dict[str, Any] | None:
    entries = archive.ledger.mentioning([artifact_id], ["run"])
    wanted = ("run", "done", artifact_id)
    return next((one.stored for one in entries if (one.action, one.outcome, one.artifact) == wanted), None)


def _run_beside(artifact: Location, artifact_id: str) -> dict[str, Any] | None:
    path, found = artifact.with_name("run.json"), None
    with suppress(InputOutputError, ValueError):  # There is none, or it is some other program's.
        found = json.loads(read_bytes(path))
    if not isinstance(found, dict) or found.get("artifact") != artifact_id:
        return None
    try:
        RunSummary.model_validate(found)
    except ValueError:
        problem = f"{path} has been edited: its metrics or drift are not as `scalebook run` wrote them"
        raise ConfigError(problem, "Give the store with --store, or move the file away.") from None
    return found
