"""Fit an artifact."""

from typing import Any

from scalebook.api import Artifact
from scalebook.artifact.contents import Contents
from scalebook.config import Config
from scalebook.jobs.artifacts import check_destination, publish_artifact
from scalebook.jobs.job import Job, file_record
from scalebook.learn.sources import Sources
from scalebook.learn.training import train
from scalebook.locations import Location, PathText
from scalebook.parallel import Pace
from scalebook.store.store import Store


def fit(
    config: Config | PathText,
    data: Any = None,
    *,
    assume_raw: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Artifact:
    """Split, then learn from the training rows. `data` is a frame to use in place of `data.source`.

    Nothing is written: `save` the result, or use `run` to publish it to a store.
    """
    config = config if isinstance(config, Config) else Config.load(config)
    return Artifact.of(train(config, Sources.open(config, data, assume_raw), Pace(workers, scheduler)))


def open_sources(job: Job, config: Config | PathText, assume_raw: bool) -> tuple[Config, Sources]:
    config = config if isinstance(config, Config) else Config.load(config)
    job.name, job.store = config.name, job.store or Store(config.store, config.folder)
    sources = Sources.open(config, assume_raw=assume_raw)
    job.inputs = [file_record(file.path, None) for file in sources.files]
    return config, sources


def train_in_job(job: Job, config: Config, sources: Sources) -> Contents:
    job.artifact = contents = train(config, sources, job.pace)
    pairs = zip(sources.files, contents.manifest.sources, strict=True)
    job.inputs = [file_record(file.path, source.sha256, role=source.role) for file, source in pairs]
    return contents


def fit_job(job: Job, path: PathText, output: Location | None, assume_raw: bool) -> dict[str, Any]:
    config, sources = open_sources(job, path, assume_raw)
    check_destination(job, output, (file.path for file in sources.files))
    contents = train_in_job(job, config, sources)
    return publish_artifact(job, contents, output, config_folders=job.config_folders(config.folder))
