"""The main job: split, fit, transform each partition, report."""

import json
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from scalebook.apply.operations import Transform
from scalebook.apply.outcome import Outcome
from scalebook.apply.stream import open_output, stream
from scalebook.artifact.artifact import Artifact
from scalebook.config import PARTITIONS, Config
from scalebook.design.checks import checked, stamp_of
from scalebook.errors import ConfigError, ScalebookError, file_access
from scalebook.jobs.fit import as_config, open_sources, train_in_job, use_configs_store
from scalebook.jobs.verdict import Policy, Review, for_ledger, judge, warn_of_rows
from scalebook.learn.sources import Sources
from scalebook.parallel.threads import Execution
from scalebook.read.batch import Batch
from scalebook.read.columnar import ParquetTable
from scalebook.read.input import Input
from scalebook.reports import facts
from scalebook.reports.files import render
from scalebook.running.job import Job, Result, full_path
from scalebook.scoring.scores import Scorer
from scalebook.sinks import places
from scalebook.storage import digest
from scalebook.storage.files import unchanged
from scalebook.storage.locations import Location, PathText, files_under, is_within, locate, open_input
from scalebook.storage.staging import Staging
from scalebook.store.archive import Archive
from scalebook.store.events import Made, OutputFile, Removal

_OUTPUTS = (
    *(f"{name}.parquet" for name in PARTITIONS),
    "artifact.parquet",
    "coefficients.csv",
    "rating_table.csv",
    "report.html",
    "run.json",
)


def run(
    config: Config | PathText,
    *,
    store: PathText | None = None,
    assume_raw: bool = False,
    gate: bool | None = None,
    threshold: Mapping[str, float] | None = None,
    accept: bool = False,
    run_id: str | None = None,
    note: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Result:
    """Split, fit, transform each partition and report. Gives what --json prints."""
    job = Job("run", Archive.given(store), Execution.of_job(workers, scheduler), run_id, note)
    with job, ExitStack() as stack:
        config = as_config(config)
        policy = Policy.of(config.drift, gate, threshold)
        folder = locate(config.output, config.folder)
        use_configs_store(job, config, [folder])
        assert job.archive is not None
        sources, digests = open_sources(job, config, None, assume_raw, [folder])
        staging = stack.enter_context(Staging(sources.files))
        _check_places(job.archive, config, folder, staging)
        trained = train_in_job(job, config, sources, digests)
        artifact = trained.artifact
        job.flow = replace(job.flow, outputs={folder: Transform(artifact.preparation).made_from()})
        scorer = stack.enter_context(Scorer(artifact.design))
        with unchanged(sources.files):
            outcomes, files = _transform(job, artifact, sources, folder, staging, stack, assume_raw, scorer)
        review = Review(job, accept)
        drifts = _review(review, sources, outcomes, policy, assume_raw)
        for caution in facts.cautions(artifact):
            job.warn(caution)
        described = facts.as_json(artifact)
        counts: dict[str, Any] = {
            "rows": described["rows"],
            "metrics": _metrics(artifact, outcomes, scorer),
            "shared_keys": trained.shared_keys,
            "missing": {name: dict(one.missing) for name, one in outcomes.items()},
            "unseen": {name: dict(one.unseen) for name, one in outcomes.items()},
        }
        summary = {"artifact": artifact.id, "name": config.name, **counts, "drift": drifts}
        summary["warnings"] = list(job.warnings)

        def write(name: str, content: bytes) -> None:
            staging.write(folder / name, content)
            files[name] = {"sha256": digest.of_bytes(content)}

        write("artifact.parquet", artifact.to_bytes())
        if config.model:
            write("coefficients.csv", render(artifact, "coefficients.csv"))
        if config.model and artifact.model.link == "log":
            write("rating_table.csv", render(artifact, "rating_table.csv", rating=True))
        write("report.html", render(artifact, "report.html", summary))
        summary["files"] = dict(files)
        write("run.json", json.dumps({"complete": True, **summary}, indent=1).encode() + b"\n")
        with staging.turn(folder, "run"):
            # run.json goes first and comes last: while it is there, the files beside it are one whole set.
            staging.remove(folder / "run.json")
            event = Made(
                outputs=tuple(
                    OutputFile(path=full_path(folder / name), **one) for name, one in files.items()
                ),
                removed=_remove_stale(staging, [folder / name for name in _OUTPUTS if name not in files]),
                accepted=tuple(review.accepted),
                loosened=policy.loosened(config.drift, assume_raw=assume_raw),
                config_folders=job.config_folders(config.folder),
                drift={name: for_ledger(found) for name, found in drifts.items()},
                **counts,
            )
            job.publish(staging, event, alias="latest")
        return job.result(described | summary | {"output": str(folder), "store": str(job.archive.folder)})


def _metrics(artifact: Artifact, outcomes: Mapping[str, Outcome], validation: Scorer) -> dict[str, Any]:
    """The fit has scored the training rows, or else their deviance is their squared error."""
    metrics: dict[str, Any] = {name: one.errors.metrics() for name, one in outcomes.items() if one.errors}
    if "train" in metrics:
        errors = metrics["train"]
        squared = {"deviance": errors["rmse"] ** 2}
        if not artifact.model.offset:  # Beside an offset, the best constant is not the target's mean.
            squared["null_deviance"] = errors["baseline"]["rmse"] ** 2
        metrics["train"] |= {
            key: value
            for key, value in (artifact.model.scores or squared).items()
            if not key.startswith("by_")
        }
    if validation.has_rows:
        metrics["validation"] |= validation.scores()
    return metrics


def _check_places(archive: Archive, config: Config, folder: Location, staging: Staging) -> None:
    for name in _OUTPUTS:
        staging.check(folder / name)
    places.check_file(folder / "train.parquet")
    partitioned = next(
        (name for name in files_under(folder) if "=" in name.partition("/")[0] and "/" in name), None
    )
    if partitioned:
        raise ConfigError(
            f"{folder} holds partitions, such as {partitioned}, and this run's files would be read with them",
            "Give the run an output folder of its own.",
        )
    for pattern in (*config.data.source, *config.data.validation, *config.data.production):
        for written in (folder, archive.folder):
            if is_within(written, locate(pattern, config.folder)):
                raise ConfigError(
                    f"{written} is inside the source {pattern}, so the next run would read it as data",
                    "Put output and store outside the source folder.",
                )


def _review(
    review: Review, sources: Sources, outcomes: Mapping[str, Outcome], policy: Policy, assume_raw: bool
) -> dict[str, dict[str, Any]]:
    """Pass the rows that did not train through the gate. Gives their drift."""
    job, drifts = review.job, {}
    assert job.artifact is not None
    for name, outcome in outcomes.items():
        batch = f"the {name} rows"
        warn_of_rows(job, outcome, batch)
        if name == "train":
            continue
        # The source defines what raw is, so its rows cannot be scaled ones in disguise.
        verdict = judge(
            _operation(job.artifact, name, assume_raw or name not in sources.apart), outcome, batch, policy
        )
        if objection := review.objection(verdict, (str(one.sha256) for one in job.inputs)):
            raise objection
        if verdict.drift:
            drifts[name] = verdict.drift.as_json()
    review.warn_of_drift()
    return drifts


def _remove_stale(staging: Staging, paths: list[Location]) -> tuple[Removal, ...]:
    stale = [path for path in paths if _is_ours(path) and staging.remove(path)]
    return tuple(Removal(path=full_path(path), sha256=digest.of_file(path), reason="stale") for path in stale)


def _operation(artifact: Artifact, partition: str, unguarded: bool) -> Transform:
    score = bool(artifact.design.equation) and partition != "production"
    return Transform(
        artifact.preparation, unguarded, partition != "train", score, ranks=partition == "validation"
    )


def _transform(
    job: Job,
    artifact: Artifact,
    sources: Sources,
    folder: Location,
    staging: Staging,
    stack: ExitStack,
    assume_raw: bool,
    scorer: Scorer,
) -> tuple[dict[str, Outcome], dict[str, dict[str, Any]]]:
    config, rows = artifact.config, artifact.manifest.rows
    names = [name for name in PARTITIONS if getattr(rows, name)]

    from_split = [
        name for name in names if name not in sources.apart or getattr(rows, name) > sources.counts[name]
    ]

    operation = partial(_operation, artifact)

    def divide(batch: Batch) -> dict[str, Batch]:
        labels = sources.splitter.label(batch).partition
        batch.raise_faults()
        picks = {name: np.flatnonzero(labels == PARTITIONS.index(name)) for name in from_split}
        return {name: batch.pick(picked) for name, picked in picks.items() if len(picked)}

    def observe(route: str, one: Input, outcome: Outcome) -> None:
        if route == "validation" and outcome.scored:
            scorer.add(outcome.scored)

    writers = {}
    for name in names:
        target = folder / f"{name}.parquet"
        inputs = list(sources.main.inputs if name in from_split else ())
        if name in sources.apart:
            inputs += checked(sources.apart[name], operation(name, assume_raw).contract).inputs
        writers[name] = stack.enter_context(
            open_output(operation(name, True), inputs, target, staging.draft(target))
        )
    outcomes = stream(
        sources.main,
        {name: (operation(name, True), writers[name]) for name in names},
        job.execution,
        divide,
        observe=observe,
    )
    for name in names:
        if name in sources.apart:
            more = stream(
                sources.apart[name],
                {name: (operation(name, assume_raw), writers[name])},
                job.execution,
                observe=observe,
            )
            profile = more[name].profile
            if profile:
                # Among the source's own rows, a file that is already scaled could hide.
                given = ", ".join(getattr(config.data, name))
                operation(name, assume_raw).findings(profile, given)
            outcomes[name] = outcomes[name].merge(more[name])
    return outcomes, {
        writer.target.name: {"sha256": writer.close(), "rows": writer.rows} for writer in writers.values()
    }


def _is_ours(path: Location) -> bool:
    """Did an earlier run write this? A user's own file of the same name is left alone."""
    with suppress(ScalebookError), file_access("read", path):
        if path.suffix == ".parquet":
            return bool(stamp_of(ParquetTable(path, path.name)))
        with open_input(path) as start:
            return bool(start.read(20) in (b"term,standardized,or", b"factor,level,is_base"))
    return False
