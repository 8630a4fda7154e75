"""The steps of a fit that `fit` and `run` share."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from scalebook.config import Config
from scalebook.config.overrides import Overrides, by_key
from scalebook.errors import ConfigError
from scalebook.files.locations import Location, PathText, locate
from scalebook.learn.formulas import chosen_by
from scalebook.learn.level_orders import with_level_orders
from scalebook.learn.refit.cache import AnswerCache
from scalebook.learn.reuse import is_answered_by_part
from scalebook.learn.sources import Sources
from scalebook.learn.training import Trained, train
from scalebook.results import ArtifactResult
from scalebook.running.job import Job, full_path, input_file
from scalebook.running.lineage import Flow
from scalebook.running.new_artifact import check_destination, publish_artifact
from scalebook.running.recorded import fixed_place, source_addresses
from scalebook.sources import frames
from scalebook.sources.contract import Contract
from scalebook.sources.filtered import skipped_partitions
from scalebook.sources.opening import Opener, data_sets_among, files_among
from scalebook.sources.passes import Digests, digests_of
from scalebook.sources.source import Source
from scalebook.sources.table import Table
from scalebook.store.archive import Archive
from scalebook.store.events import Made, Where


def as_config(job: Job, config: Config | PathText, overrides: Overrides | None, data: Any = None) -> Config:
    """With its overrides, and with the orders that the frame `data` gives to levels."""
    job.overrides = by_key(overrides)
    if not isinstance(config, Config):
        config = Config.load(config, job.overrides)
    elif job.overrides:
        config = config.overridden(job.overrides)
    return with_level_orders(config, data)


def source_places(config: Config) -> list[Location]:
    """Of those that are files."""
    return files_among(source_addresses(config), config.folder)


def use_configs_store(job: Job, config: Config, outputs: Sequence[Location]) -> None:
    """Unless the job was given one."""
    if job.archive is not None:
        return
    job.archive = Archive(config.store, config.folder)
    is_stateless = not any(isinstance(place, Path) for place in (*source_places(config), *outputs))
    if is_stateless and "store" not in config.model_fields_set and not job.archive.blobs.is_remote:
        job.warn(
            f"the data is remote, but the ledger goes to the local folder {job.archive.folder.resolve()}, "
            "which may not outlive this task. Name a store, such as --store s3://bucket/store."
        )


def find_sources(job: Job, config: Config, data: Any, outputs: Sequence[Location]) -> dict[str, Source]:
    """By the keys under [data]. `data` is a frame in the place of the source, or None."""
    if isinstance(data, str | os.PathLike):
        raise ConfigError(
            "data takes a frame, and was given a path", "Name files in the config's data.source."
        )
    job.name = config.name
    inputs = data_sets_among(source_addresses(config), config.folder) if data is None else []
    job.begin(Flow(inputs, {output: {} for output in outputs}))
    keys = ("source", "validation", "production") if data is None else ("validation", "production")
    # A database has no order of its own. Sorted by their key, its rows give the same bits every time.
    partition_by = job.partition_by or config.data.partition_by
    opener = Opener(job.resources, config.folder, partition_by, config.split.key, job.execution.workers)
    sources = {key: opener.addresses(getattr(config.data, key)) for key in keys}
    for warning in (warning for source in sources.values() for warning in source.warnings):
        job.warn(warning)
    return {
        key: chosen_by(config, source) if getattr(config.data, key) else source
        for key, source in sources.items()
    }


class Opened(NamedTuple):
    sources: Sources
    digests: Digests
    cache: AnswerCache | None


def open_sources(job: Job, config: Config, sources_of: Mapping[str, Source], data: Any) -> Opened:
    _refuse_nameless_roles(config)
    parts_of = {
        key: [part.for_worker() if job.execution.scheduler else part for part in source.sound_parts()]
        for key, source in sources_of.items()
    }
    every_part = [part for parts in parts_of.values() for part in parts]
    cache = None
    if job.archive and is_answered_by_part(config, parts_of.get("source", [])):
        cache = AnswerCache(job.archive.blobs, config.name, may_write=job.records)
    known = cache.digests if cache else None
    digests = job.resources.enter_context(digests_of(every_part, job.execution, known))
    if data is not None and not frames.is_frame(data) and hasattr(data, "__arrow_c_stream__"):
        data = table_of(job.opener().frame(data), config)
    sources = Sources.open(config, parts_of, data, job.assumes_raw, job.execution)
    job.inputs = [input_file(part) for part in sources.parts]
    return Opened(sources, digests, cache)


def table_of(frame: Source, config: Config) -> Table:
    (part,) = frame.sound_parts()
    return part.open(Contract(()), config.data).table


def _refuse_nameless_roles(config: Config) -> None:
    """The config itself allows them, since an artifact that an earlier release made must open."""
    columns, groups = config.columns, [steps.by for steps in config.features.values()]
    if "" in (columns.weight, columns.exposure, columns.offset, config.fold_column, *groups):
        raise ConfigError(
            "a weight, an exposure, an offset, folds and by need a column that has a name",
            "Name the column in the data, and in the config.",
        )


def train_in_job(job: Job, config: Config, opened: Opened) -> Trained:
    sources, digests, cache = opened
    trained = train(config, sources, job.execution, digests, cache)
    job.artifact = trained.artifact
    for warning in trained.warnings:
        job.warn(warning)
    from_files = [source for source in job.artifact.manifest.sources if source.sha256]
    pairs = zip(sources.parts, from_files, strict=True)
    job.inputs = [input_file(part, source.sha256, source.role) for part, source in pairs]
    return trained


def how_it_was_asked(job: Job, config: Config, sources: Iterable[Source]) -> dict[str, Any]:
    """For a fit's entry in the ledger."""
    assert job.artifact is not None
    rows, where = job.artifact.manifest.rows, None
    if rows and config.data.where is not None:
        skipped = skipped_partitions(*sources)
        where = Where(condition=config.data.where, left_out=rows.left_out or 0, skipped_partitions=skipped)
    overrides = json.loads(json.dumps(job.overrides, default=str))  # It may have dates and paths.
    places = tuple(map(fixed_place, source_addresses(config)))
    return {
        "config_folders": (full_path(config.folder),),
        "source_places": places if any(places) else (),
        "set": overrides,
        "where": where,
    }


def fit_and_publish(job: Job, config: Config, data: Any, output: PathText | None) -> ArtifactResult:
    target = locate(output) if output else None
    files = find_sources(job, config, data, [target] if target else [])
    opened = open_sources(job, config, files, data)
    check_destination(job, target, [part.origin for part in opened.sources.parts])
    trained = train_in_job(job, config, opened)
    event = Made(shared_keys=trained.shared_keys, **how_it_was_asked(job, config, files.values()))
    result = publish_artifact(job, trained.artifact, target, event)
    result["shared_keys"] = trained.shared_keys
    result["partitions"] = trained.partitions
    return result
