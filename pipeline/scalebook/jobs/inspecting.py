"""The verbs that only read an artifact: show, report and export."""

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Any, Unpack

from scalebook.apply.operations import PREDICTION
from scalebook.errors import ConfigError, InputOutputError
from scalebook.files.locations import Location, PathText, locate, read_bytes
from scalebook.files.staging import Staging, write_file
from scalebook.options import Flag, LoadOptions, output_flag, verb
from scalebook.phrases import listed
from scalebook.reports import facts
from scalebook.reports.files import render
from scalebook.reports.run_summary import RunSummary
from scalebook.results import ArtifactResult, ExportResult, ReportResult
from scalebook.running.job import ArtifactArgument, Job, artifact_files
from scalebook.running.table_folder import stage_tables
from scalebook.sinks import places
from scalebook.store.archive import Archive


@verb
def show(artifact: ArtifactArgument, **options: Unpack[LoadOptions]) -> ArtifactResult:
    """The artifact's manifest, constants and coefficients, as plain values."""
    with Job.of("show", options, records=False) as job:
        return job.result(ArtifactResult, facts.as_json(job.load(artifact)))


@verb
def export(
    artifact: ArtifactArgument,
    output: Annotated[PathText | None, output_flag("FILE", "Write an ONNX model to this .onnx file.")] = None,
    *,
    dialect: Annotated[str | None, Flag("Or print SQL for duckdb, postgres, sqlite or spark.", "D")] = None,
    table: Annotated[str | None, Flag("SQL: the table or view, such as sales.policies.", "T")] = None,
    from_: Annotated[str | None, Flag("SQL: or any relation, used as it is written.")] = None,
    predict: Annotated[bool, Flag("Give the prediction instead of the scaled features.")] = False,
    as_: Annotated[str | None, Flag("The name of the prediction, or of the ONNX output.", "NAME")] = None,
    keep: Annotated[
        Sequence[str] | None, Flag("SQL: select this column too. Repeat for more.", "COL")
    ] = None,
    **options: Unpack[LoadOptions],
) -> ExportResult:
    """Scale or predict elsewhere: in an ONNX model at `output`, or in a SELECT, the result's `sql`."""
    with Job.of("export", options, records=False) as job:
        if output is not None:
            target = locate(output)
            _check_onnx_request(
                target, {"--dialect": dialect, "--table": table, "--from": from_, "--keep": keep}
            )
            loaded = job.load(artifact)
            places.check_file(target, loaded)
            write_file(target, loaded.to_onnx(predict=predict, as_=as_), artifact_files(artifact))
            return job.result(ExportResult, {"artifact": loaded.id, "output": os.fspath(output)})
        if dialect is None:
            raise ConfigError("export needs a format", "Give --dialect for SQL, or -o model.onnx for ONNX.")
        loaded, name = job.load(artifact), PREDICTION if as_ is None else as_
        sql = loaded.to_sql(dialect, table, from_=from_, predict=predict, as_=name, keep=keep or ())
        return job.result(ExportResult, {"artifact": loaded.id, "sql": sql})


def _check_onnx_request(target: Location, sql_options: Mapping[str, object]) -> None:
    remedy = "For ONNX, give -o model.onnx. SQL is printed: leave out -o, and redirect it with > query.sql."
    if not target.name.lower().endswith(".onnx"):
        raise ConfigError(f"export writes only ONNX files, and {target} does not end in .onnx", remedy)
    if given := [flag for flag, value in sql_options.items() if value]:
        raise ConfigError(f"only SQL takes {listed(given)}, and {target} would be an ONNX model", remedy)


@verb
def report(
    artifact: ArtifactArgument,
    output: Annotated[PathText | None, output_flag("FILE", ".html, .xlsx, .md, .csv or .parquet.")] = None,
    *,
    rating: Annotated[bool, Flag("As .csv or .parquet: the rating table.")] = False,
    tables: Annotated[PathText | None, Flag("Write CSV tables for a rating engine here.", "DIR")] = None,
    **options: Unpack[LoadOptions],
) -> ReportResult:
    """Write a report, in the format of the output's extension. With `rating`, a table is the rating table.

    With `tables`, write a folder of look-up tables for a rating engine.
    """
    with Job.of("report", options, records=False) as job:
        if output is None and tables is None:
            raise ConfigError("the report has nowhere to go", "Give -o FILE, or --tables DIR.")
        loaded, inputs = job.load(artifact), artifact_files(artifact)
        written: dict[str, Any] = {"artifact": loaded.id, "output": output and os.fspath(output)}
        with Staging(inputs) as staging:
            if tables is not None:
                names = stage_tables(job, staging, locate(tables), loaded)
                written["tables"] = [str(locate(tables) / name) for name in names]
            if output is not None:
                target = locate(output)
                staging.check(target)
                places.check_file(target, loaded)
                staging.write(target, render(loaded, target.name, _run_of(job, loaded.id, inputs), rating))
            staging.sync()
            staging.publish()
        return job.result(ReportResult, written)


def _run_of(job: Job, artifact_id: str, files: Sequence[Location]) -> dict[str, Any] | None:
    """Metrics and drift belong to a run. The ledger's are sealed; run.json is for where there is no store."""
    run = _last_run(job.archive, artifact_id) if job.archive else None
    return _run_beside(files[0], artifact_id) if files and run is None else run


def _last_run(archive: Archive, artifact_id: str) -> dict[str, Any] | None:
    entries = archive.ledger.mentioning([artifact_id], ["run"])
    wanted = ("run", "done", artifact_id)
    return next(
        (entry.stored for entry in entries if (entry.action, entry.outcome, entry.artifact) == wanted), None
    )


def _run_beside(artifact: Location, artifact_id: str) -> dict[str, Any] | None:
    path, summary = artifact.with_name("run.json"), None
    with suppress(InputOutputError, ValueError):  # There is none, or it is some other program's.
        summary = json.loads(read_bytes(path))
    if not isinstance(summary, dict) or summary.get("artifact") != artifact_id:
        return None
    try:
        RunSummary.model_validate(summary)
    except ValueError:
        problem = f"{path} has been edited: its metrics or drift are not as `scalebook run` wrote them"
        raise ConfigError(problem, "Give the store with --store, or move the file away.") from None
    return summary
