"""The verb combine."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Unpack

from scalebook.config.base import built, plain
from scalebook.config.files import blamed_on, settings_in, with_variables
from scalebook.config.overrides import by_key, overridden
from scalebook.config.tariff import TariffConfig
from scalebook.files.locations import Location, is_table_address, locate
from scalebook.options import CombineOptions, ConfigOverrides, PathText, argument, verb
from scalebook.results import ArtifactResult
from scalebook.running.job import Job, artifact_files
from scalebook.running.lineage import Flow
from scalebook.running.new_artifact import ArtifactCopy, check_destination, publish_artifact
from scalebook.running.rebalancing import balance_on
from scalebook.sources.opening import data_sets_among, files_among
from scalebook.store.archive import Archive, is_reference
from scalebook.store.events import Made
from scalebook.tariff.combining import Balance, combined


@verb
def combine(
    config: Annotated[PathText | dict[str, Any], argument("TARIFF", "A TOML file with a [tariff] section.")],
    *,
    output: ArtifactCopy = None,
    set: ConfigOverrides = None,
    **options: Unpack[CombineOptions],
) -> ArtifactResult:
    """Make a tariff: the product of some models' rates, with a loading, bounds and overrides.

    `config` is a TOML file, or a dict with the same keys.
    """
    with Job.of("combine", options) as job:
        job.overrides = by_key(set)
        settings, folder = _settings(config, job.overrides)
        request, job.name = settings.tariff, settings.name
        job.archive = job.archive or Archive(settings.store, folder)
        references = [model if is_reference(model) else _placed(model, folder) for model in request.models]
        parents = [job.load(reference) for reference in references]
        job.artifact, job.name = None, settings.name
        rows = _placed(request.rebalance, folder) if request.rebalance else None
        target = locate(output) if output else None
        model_files = [file for reference in references for file in artifact_files(reference)]
        check_destination(job, target, [*model_files, *files_among([rows])])
        job.begin(Flow(data_sets_among([rows] if rows else []), {target: {}} if target else {}))
        tariff = combined(settings.name, request, parents, Balance())
        if rows:
            balance = balance_on(job, rows, str(request.rebalance), tariff)
            tariff = combined(settings.name, request, parents, balance)
        for parent in parents:
            job.archive.add(parent)
        assert tariff.manifest.tariff is not None
        record = tariff.manifest.tariff.model_dump(mode="json")
        return publish_artifact(job, tariff, target, Made(tariff=record, set=job.overrides))


def _settings(
    config: PathText | Mapping[str, Any], overrides: Mapping[str, Any]
) -> tuple[TariffConfig, Location]:
    """Also gives the folder that its paths start from."""
    folder: Location
    if isinstance(config, Mapping):
        given, subject, folder = plain(dict(config)), "the tariff", Path()
    else:
        where = locate(config)
        given, subject, folder = settings_in(where), os.fspath(config), where.parent
    with blamed_on(subject):
        return built(TariffConfig, with_variables(overridden(given, overrides)), "the config"), folder


def _placed(address: str, folder: Location) -> str:
    return address if is_table_address(address) else str(locate(address, folder))
