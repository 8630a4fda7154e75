"""The verb fit."""

from typing import Any

from scalebook.artifact.artifact import Artifact
from scalebook.config import Config
from scalebook.files.locations import PathText, locate
from scalebook.parallel.threads import Execution
from scalebook.reports import facts
from scalebook.running.fitting import (
    as_config,
    find_sources,
    fit_and_publish,
    open_sources,
    train_in_job,
    use_configs_store,
)
from scalebook.running.job import Job, Result
from scalebook.store.archive import Archive


def fit(
    config: Config | PathText,
    data: Any = None,
    *,
    store: PathText | None = None,
    output: PathText | None = None,
    assume_raw: bool = False,
    run_id: str | None = None,
    note: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Artifact:
    """Split, then learn from the training rows. `data` is a frame to use in place of `data.source`.

    With `store`, the artifact is published there as name@latest, and recorded. With `output`, it is saved.
    """
    with Job(
        "fit", Archive(store) if store else None, Execution.of_job(workers, scheduler), run_id, note
    ) as job:
        config = as_config(config)
        if store or output:
            fit_and_publish(job, config, data, output, assume_raw)
        else:
            files = find_sources(job, config, data, [])
            train_in_job(job, config, *open_sources(job, config, files, data, assume_raw))
            for caution in facts.cautions(job.artifact) if job.artifact else ():
                job.warn(caution)
    assert job.artifact is not None
    return job.artifact


def fit_into_store(
    config: Config | PathText,
    *,
    store: PathText | None = None,
    output: PathText | None = None,
    assume_raw: bool = False,
    run_id: str | None = None,
    note: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Result:
    """The command. It has no caller to hand the artifact to, so without a store it uses the config's."""
    with Job("fit", Archive.given(store), Execution.of_job(workers, scheduler), run_id, note) as job:
        config = as_config(config)
        use_configs_store(job, config, [locate(output)] if output else [])
        return fit_and_publish(job, config, None, output, assume_raw)
