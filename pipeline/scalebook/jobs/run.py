"""The main job: split, fit, transform each partition, report."""

import json
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from typing import Any

import numpy as np

from scalebook import digest, split
from scalebook.apply.operations import Transform
from scalebook.apply.outcome import Outcome
from scalebook.apply.stream import open_output, stream
from scalebook.artifact import file
from scalebook.artifact.contents import Contents
from scalebook.config import PARTITIONS, Config
from scalebook.errors import ConfigError, ScalebookError, file_access
from scalebook.jobs.fitting import open_sources, train_in_job
from scalebook.jobs.gate import for_ledger, review
from scalebook.jobs.job import Job, file_record
from scalebook.learn.sources import Sources
from scalebook.locations import Location, PathText, is_within, locate, open_input
from scalebook.parallel import Pace
from scalebook.read.batch import Batch
from scalebook.read.columnar import ParquetTable
from scalebook.read.contract import stamp_of
from scalebook.report import facts
from scalebook.report.files import render
from scalebook.staging import Staging, exclusive
from scalebook.store.store import Store

_OUTPUTS = (
    *(f"{name}.parquet" for name in PARTITIONS),
    "artifact.parquet",
    "coefficients.csv",
    "report.html",
    "run.json",
)


def run(
    config: Config | PathText,
    *,
    store: PathText | None = None,
    assume_raw: bool = False,
    gate: bool | None = None,
    run_id: str | None = None,
    note: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> dict[str, Any]:
    """Do what `scalebook run` does, and give what it prints with --json."""
    with Job("run", Store.given(store), Pace(workers, scheduler), run_id, note) as job:
        return run_job(job, config, assume_raw, {} if gate is None else {"gate": gate})


def run_job(
    job: Job, request: Config | PathText, assume_raw: bool, drift: Mapping[str, Any]
) -> dict[str, Any]:
    config, sources = open_sources(job, request, assume_raw)
    limits, folder = config.drift.overridden(**drift), locate(config.output, config.folder)
    with ExitStack() as stack:
        staging = stack.enter_context(Staging(one.path for one in sources.files))
        _check_places(job, config, folder, staging)
        contents = train_in_job(job, config, sources)
        outcomes, outputs = _transform(job, contents, sources, folder, staging, stack, assume_raw)
        drifts = {
            name: review(job, contents, one, limits, f"the {name} rows") for name, one in outcomes.items()
        }
        for caution in facts.cautions(contents):
            job.warn(caution)
        described = facts.as_json(contents)
        summary = {
            "artifact": contents.id,
            "name": config.name,
            "rows": described["rows"],
            "metrics": {name: one.errors.metrics() for name, one in outcomes.items() if one.errors},
            "missing": {name: dict(one.missing) for name, one in outcomes.items()},
            "unseen": {name: dict(one.unseen) for name, one in outcomes.items()},
            "drift": {name: found for name, found in drifts.items() if found},
            "warnings": job.warnings,
        }

        def write(name: str, content: bytes) -> None:
            staging.write(folder / name, content)
            outputs[name] = {"sha256": digest.of_bytes(content)}

        write("artifact.parquet", file.to_bytes(contents))
        for name in ("coefficients.csv", "report.html") if config.model else ("report.html",):
            write(name, render(contents, name, summary))
        summary["files"] = dict(outputs)
        write("run.json", json.dumps({"complete": True, **summary}, indent=1).encode() + b"\n")
        with exclusive(folder):
            # run.json goes first and comes last: while it is there, the files beside it are one whole set.
            staging.remove(folder / "run.json")
            for name in _OUTPUTS:
                if name not in outputs and _is_ours(folder / name):
                    staging.remove(folder / name)
            job.publish(
                staging,
                alias="latest",
                outputs=[file_record(folder / name, **record) for name, record in outputs.items()],
                config_folders=job.config_folders(config.folder),
                drift={name: for_ledger(found) for name, found in summary["drift"].items()},
                **{key: summary[key] for key in ("rows", "metrics", "missing", "unseen")},
            )
    return described | summary | {"output": str(folder), "store": job.store and str(job.store.folder)}


def _check_places(job: Job, config: Config, folder: Location, staging: Staging) -> None:
    assert job.store is not None
    for name in _OUTPUTS:
        staging.check(folder / name)
    for pattern in (*config.data.source, *config.data.validation, *config.data.production):
        for written in (folder, job.store.folder):
            if is_within(written, locate(pattern, config.folder)):
                raise ConfigError(
                    f"{written} is inside the source {pattern}, so the next run would read it as data",
                    "Put output and store outside the source folder.",
                )


def _transform(
    job: Job,
    contents: Contents,
    sources: Sources,
    folder: Location,
    staging: Staging,
    stack: ExitStack,
    assume_raw: bool,
) -> tuple[dict[str, Outcome], dict[str, dict[str, Any]]]:
    config, rows = contents.config, contents.manifest.rows
    names = [name for name in PARTITIONS if getattr(rows, name)]

    from_split = [
        name for name in names if name not in sources.apart or getattr(rows, name) > sources.counts[name]
    ]

    def operation(name: str, unguarded: bool) -> Transform:
        return Transform(
            contents, unguarded, measure=name != "train", score=bool(config.model) and name != "production"
        )

    def divide(batch: Batch) -> dict[str, Batch]:
        labels = split.label(batch, config.split).partition
        batch.raise_faults()
        picks = {name: np.flatnonzero(labels == PARTITIONS.index(name)) for name in from_split}
        return {name: batch.pick(picked) for name, picked in picks.items() if len(picked)}

    writers = {}
    for name in names:
        target, inputs = folder / f"{name}.parquet", list(sources.main.inputs if name in from_split else ())
        if name in sources.apart:
            inputs += sources.apart[name].checked(operation(name, assume_raw).needs).inputs
        writers[name] = stack.enter_context(
            open_output(operation(name, True), inputs, target, staging.draft(target))
        )
    # The source defines what raw is, so only rows from elsewhere can be scaled ones in disguise.
    outcomes = stream(
        sources.main, {name: (operation(name, True), writers[name]) for name in names}, job.pace, divide
    )
    for name in names:
        if name in sources.apart:
            more = stream(sources.apart[name], {name: (operation(name, assume_raw), writers[name])}, job.pace)
            outcomes[name] = outcomes[name].merge(more[name])
    sources.check_unchanged()
    return outcomes, {
        writer.target.name: {"sha256": writer.close(), "rows": writer.rows} for writer in writers.values()
    }


def _is_ours(path: Location) -> bool:
    """Did an earlier run write this? A user's own file of the same name is left alone."""
    with suppress(ScalebookError), file_access("read", path):
        if path.suffix == ".parquet":
            return bool(stamp_of(ParquetTable(path, path.name)))
        with open_input(path) as start:
            return bool(start.read(26) == b"term,standardized,original")
    return False
