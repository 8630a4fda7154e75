"""The verb fit."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from scalebook.artifact.artifact import Artifact
from scalebook.config import Config
from scalebook.learn.sources import Sources, find_sources
from scalebook.learn.training import Trained, train
from scalebook.parallel.threads import Execution
from scalebook.read.passes import Digests, digests_of
from scalebook.reports import facts
from scalebook.running.job import Job, Result, input_file
from scalebook.running.lineage import Flow
from scalebook.running.new_artifact import check_destination, publish_artifact
from scalebook.storage.locations import Location, PathText, locate
from scalebook.store.archive import Archive
from scalebook.store.events import Made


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
            _fit_and_publish(job, config, data, output, assume_raw)
        else:
            train_in_job(job, config, *open_sources(job, config, data, assume_raw, []))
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
        return _fit_and_publish(job, config, None, output, assume_raw)


def as_config(config: Config | PathText) -> Config:
    return config if isinstance(config, Config) else Config.load(config)


def source_places(config: Config) -> list[Location]:
    data = config.data
    return [locate(one, config.folder) for one in (*data.source, *data.validation, *data.production)]


def use_configs_store(job: Job, config: Config, outputs: Sequence[Location]) -> None:
    """Unless the job was given one."""
    if job.archive is not None:
        return
    job.archive = Archive(config.store, config.folder)
    is_stateless = not any(isinstance(one, Path) for one in (*source_places(config), *outputs))
    if is_stateless and "store" not in config.model_fields_set and not job.archive.blobs.is_remote:
        job.warn(
            f"the data is remote, but the ledger goes to the local folder {job.archive.folder.resolve()}, "
            "which may not outlive this task. Name a store, such as --store s3://bucket/store."
        )


def open_sources(
    job: Job, config: Config, data: Any, assume_raw: bool, outputs: Sequence[Location]
) -> tuple[Sources, Digests]:
    job.name = config.name
    job.begin(Flow(source_places(config) if data is None else [], {one: {} for one in outputs}))
    found = find_sources(config, data is not None, bool(job.execution.scheduler))
    every_file = [file for files in found.values() for file in files]
    digests = job.resources.enter_context(digests_of(every_file, job.execution))
    sources = Sources.open(config, found, data, assume_raw, job.execution)
    job.inputs = [input_file(file) for file in sources.files]
    return sources, digests


def train_in_job(job: Job, config: Config, sources: Sources, digests: Digests) -> Trained:
    trained = train(config, sources, job.execution, digests)
    job.artifact = trained.artifact
    for warning in trained.warnings:
        job.warn(warning)
    from_files = [source for source in job.artifact.manifest.sources if source.sha256]
    pairs = zip(sources.files, from_files, strict=True)
    job.inputs = [input_file(file, source.sha256, source.role) for file, source in pairs]
    return trained


def _fit_and_publish(
    job: Job, config: Config, data: Any, output: PathText | None, assume_raw: bool
) -> Result:
    target = locate(output) if output else None
    sources, digests = open_sources(job, config, data, assume_raw, [target] if target else [])
    check_destination(job, target, sources.files)
    trained = train_in_job(job, config, sources, digests)
    event = Made(config_folders=job.config_folders(config.folder), shared_keys=trained.shared_keys)
    return publish_artifact(job, trained.artifact, target, event) | {"shared_keys": trained.shared_keys}
