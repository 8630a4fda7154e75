"""The work of `run`: fit, write the split rows, and publish them with the artifact and its reports."""

import json
from dataclasses import replace
from typing import Any

from scalebook.apply.batches import REJECTS
from scalebook.apply.operations import Transform
from scalebook.apply.writer import format_of
from scalebook.artifact.artifact import Artifact
from scalebook.config import Config
from scalebook.errors import ConfigError
from scalebook.files import digest
from scalebook.files.locations import Location, is_within, locate
from scalebook.files.staging import Staging
from scalebook.learn.formulas import chosen_by
from scalebook.phrases import counted
from scalebook.reports import facts
from scalebook.reports.cautions import cautions
from scalebook.reports.files import render
from scalebook.results import RunResult
from scalebook.running.fitting import (
    find_sources,
    how_it_was_asked,
    open_sources,
    source_places,
    table_of,
    train_in_job,
    use_configs_store,
)
from scalebook.running.job import Job, full_path
from scalebook.running.request import loosened, policy_of
from scalebook.running.split_rows import SplitRows
from scalebook.running.tally import for_ledger
from scalebook.sinks import places
from scalebook.sinks.file import FileSink
from scalebook.sinks.run_folder import RunFolder
from scalebook.sources.source import unchanged
from scalebook.store.events import Made, OutputFile


def run_config(job: Job, config: Config, data: Any) -> RunResult:
    """`data` is a frame in the place of the source, or None."""
    policy_of(job, config.drift)  # A wrong threshold is refused before the fit.
    folder, rejects = locate(config.output, config.folder), job.rejects
    use_configs_store(job, config, [folder])
    assert job.archive is not None
    sources_of = find_sources(job, config, data, [folder])
    if data is None:
        opened = open_sources(job, config, sources_of, None)
    else:
        # It is read once, so that a stream or a lazy frame gives the fit and the outputs the same rows.
        frame = job.opener().frame(data)
        opened = open_sources(job, config, sources_of, table_of(frame, config))
        sources_of["source"] = chosen_by(config, frame)
    sources = opened.sources
    staging = job.resources.enter_context(Staging(part.origin for part in sources.parts))
    run_folder = RunFolder(folder, staging)
    _check_places(config, [folder, job.archive.folder], rejects, staging)
    sink = FileSink(
        folder / "artifact.parquet", rejects, staging, job.resources, job.archive, not job.records
    )

    trained = train_in_job(job, config, opened)
    artifact, inputs = trained.artifact, job.inputs
    job.flow = replace(job.flow, outputs={folder: Transform(artifact.preparation).made_from()})
    for part, recorded in zip(sources.parts, inputs, strict=True):
        sink.digests.note(part.origin, part.state_for(sink.digests), str(recorded.sha256))
    rows = SplitRows(job, artifact, sources, sink)
    with unchanged(sources.parts):
        rows.write(sources_of, folder)
    job.inputs = inputs
    for caution in cautions(artifact):
        job.warn(caution)
    if not job.records:
        plan = [step for delivery in rows.deliveries for step in delivery.planned()]
        return job.result(RunResult, {"artifact": artifact.id, "plan": plan})

    closed = sink.close_writers()
    if REJECTS in closed and closed[REJECTS].rows:
        job.warn(f"{counted(closed[REJECTS].rows or 0, 'bad row')} went to {rejects}")
    described, drifts = facts.as_json(artifact), rows.drifts()
    counts: dict[str, Any] = {
        "rows": described["rows"],
        "metrics": rows.metrics(),
        "shared_keys": trained.shared_keys,
        "missing": {route: dict(rows.counts(route).missing) for route in rows.routes},
        "unseen": {route: dict(rows.counts(route).unseen) for route in rows.routes},
    }
    summary = {"artifact": artifact.id, "name": config.name, **counts}
    summary |= {
        "drift": {route: drift.as_json() for route, drift in drifts.items()},
        "warnings": list(job.warnings),
    }
    files = {
        f"{route}.parquet": closed[route].model_dump(include={"sha256", "rows"}) for route in rows.routes
    }
    _write_reports(artifact, summary, files, folder, staging)
    with staging.turn(folder, "run", job.warn):
        event = Made(
            outputs=(
                *([closed[REJECTS]] if REJECTS in closed else []),
                *(OutputFile(path=full_path(folder / name), **file) for name, file in files.items()),
            ),
            removed=tuple(run_folder.replace_earlier_run(files, artifact, job.warn)),
            accepted=tuple(acceptance for delivery in rows.deliveries for acceptance in delivery.accepted()),
            loosened=loosened(job, config.drift),
            drift={route: for_ledger(drift) for route, drift in drifts.items()},
            **how_it_was_asked(job, config, sources_of.values()),
            **counts,
        )
        job.publish(staging, event, alias="latest")
    where = {"output": str(folder), "store": str(job.archive.folder)}
    return job.result(RunResult, described | summary | where | {"partitions": trained.partitions})


def _check_places(
    config: Config, folders: list[Location], rejects: Location | None, staging: Staging
) -> None:
    for source in source_places(config):
        for written in filter(None, [*folders, rejects]):
            if is_within(written, source):
                raise ConfigError(
                    f"{written} is inside the source {source}, so the next run would read it as data",
                    "Put it outside the source folder.",
                )
    if rejects:
        format_of(rejects)
        staging.check(rejects)
        places.check_file(rejects)


def _write_reports(
    artifact: Artifact,
    summary: dict[str, Any],
    files: dict[str, dict[str, Any]],
    folder: Location,
    staging: Staging,
) -> None:
    """Each is added to `files`. The last is run.json, which lists the others."""

    def write(name: str, content: bytes) -> None:
        staging.write(folder / name, content)
        files[name] = {"sha256": digest.of_bytes(content)}

    write("artifact.parquet", artifact.to_bytes())
    if artifact.manifest.model:
        write("coefficients.csv", render(artifact, "coefficients.csv"))
        if artifact.model.link == "log":
            write("rating_table.csv", render(artifact, "rating_table.csv", rating=True))
    write("report.html", render(artifact, "report.html", summary))
    summary["files"] = dict(files)
    write("run.json", json.dumps({"complete": True, **summary}, indent=1).encode() + b"\n")
