"""The commands that make artifacts and use them."""

import json
import logging
import os
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from scalebook.cli.app import (
    ArtifactName,
    AssumeRaw,
    Common,
    Gate,
    InputName,
    ReadingOptions,
    Recorded,
    Result,
    Speed,
    Thresholds,
    command,
)
from scalebook.errors import ConfigError, DriftError, ScalebookError

_START, _LEARN, _APPLY, _INSPECT = "Start", "Learn", "Apply", "Inspect"
ConfigName = Annotated[str, Argument(metavar="CONFIG", help="A TOML file.")]
ArtifactCopy = Annotated[
    str | None, Option("--output", "-o", metavar="FILE", help="Write the artifact here too.")
]


@command(_START)
def demo(
    common: Recorded,
    speed: Speed,
    folder: Annotated[Path, Argument(metavar="[DIR]")] = Path("scalebook-demo"),
) -> Result:
    """Write a synthetic insurance portfolio and a config, then run it."""
    from scalebook.jobs.demo import write_demo

    return _run(str(write_demo(folder)), common, speed, Gate(), assume_raw=False)


@command(_START)
def init(
    data: Annotated[str, Argument(metavar="DATA", help="A file, folder or glob.")],
    common: Common,
    reading: ReadingOptions,
    target: Annotated[str | None, Option(metavar="COL", help="The column to predict.")] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Write it to a new file.")
    ] = None,
) -> Result:
    """Print a commented config drafted from a file."""
    from scalebook.config import Reading
    from scalebook.jobs.drafting import draft
    from scalebook.staging import write_file

    if output and output.exists():
        raise ConfigError(
            f"{output} exists, and may hold your edits", "Delete it first, or name another file."
        )
    # A config's paths are relative to its own folder, which is not known when it is printed.
    source = data if "://" in data else os.path.abspath(os.path.expanduser(data))
    if output and "://" not in data:
        source = Path(os.path.relpath(source, output.resolve().parent)).as_posix()
    text, warnings = draft(data, source, target, Reading().overridden(**reading.given()))
    for warning in warnings:
        logging.getLogger("scalebook").warning(warning)
    if output:
        write_file(output, text.encode())
    shown = f"Wrote {output}. Read it, then: scalebook run {output}\n" if output else text
    return Result({"config": text}, lambda: _verbatim(shown))


def _verbatim(text: str) -> None:
    """A config or a query is UTF-8 whatever the locale."""
    sys.stdout.flush()
    sys.stdout.buffer.write(text.encode(errors="surrogateescape"))


@command(_LEARN)
def run(
    config: ConfigName, common: Recorded, speed: Speed, gate: Gate, assume_raw: AssumeRaw = False
) -> Result:
    """The main job: split, fit, transform each partition, report."""
    return _run(config, common, speed, gate, assume_raw)


def _run(config: str, common: Recorded, speed: Speed, gate: Gate, assume_raw: bool) -> Result:
    from scalebook.cli import display
    from scalebook.jobs.run import run_job

    with speed.pace() as pace, common.job("run", pace) as job:
        data = run_job(job, config, assume_raw, gate.given())
    return Result(data, lambda: display.new_artifact(job.artifact, data))


@command(_LEARN)
def fit(
    config: ConfigName,
    common: Recorded,
    speed: Speed,
    output: ArtifactCopy = None,
    assume_raw: AssumeRaw = False,
) -> Result:
    """Learn an artifact, and publish it to the store."""
    from scalebook.cli import display
    from scalebook.jobs.fitting import fit_job
    from scalebook.locations import locate

    with speed.pace() as pace, common.job("fit", pace) as job:
        data = fit_job(job, config, locate(output) if output else None, assume_raw)
    return Result(data, lambda: display.new_artifact(job.artifact, data))


@command(_LEARN)
def attach(
    artifact: ArtifactName,
    coefficients: Annotated[
        str, Argument(metavar="COEFFICIENTS", help="A table with the columns term and estimate.")
    ],
    common: Recorded,
    reading: ReadingOptions,
    output: ArtifactCopy = None,
    link: Annotated[Literal["identity", "log", "logit"], Option(help="The model's link.")] = "identity",
    offset: Annotated[
        str | None, Option(metavar="COL", help="The offset's column, on the link's scale.")
    ] = None,
    absent_as_zero: Annotated[
        bool, Option("--absent-as-zero", metavar="", help="A feature that is not listed has slope 0.")
    ] = False,
) -> Result:
    """Add coefficients that were fitted elsewhere on the scaled data."""
    from scalebook.cli import display
    from scalebook.config import Reading
    from scalebook.jobs.importing import attach_job
    from scalebook.locations import locate

    with common.job("attach") as job:
        settings, target = Reading().overridden(**reading.given()), locate(output) if output else None
        data = attach_job(job, artifact, coefficients, target, settings, absent_as_zero, link, offset)
    return Result(data, lambda: display.new_artifact(job.artifact, data))


@command(_LEARN, "import")
def import_constants(
    constants: Annotated[
        str, Argument(metavar="CONSTANTS", help="A table with the columns feature, center and scale.")
    ],
    common: Recorded,
    reading: ReadingOptions,
    output: ArtifactCopy = None,
    name: Annotated[
        str | None, Option(metavar="TEXT", help="Its name in the store. Default: the file's.")
    ] = None,
    missing: Annotated[
        Literal["error", "mean", "keep"], Option(help="The policy for missing values.")
    ] = "error",
) -> Result:
    """Make an artifact from an existing table of constants."""
    from scalebook.cli import display
    from scalebook.config import Reading
    from scalebook.jobs.importing import import_job
    from scalebook.locations import locate

    with common.job("import") as job:
        settings, target = Reading().overridden(**reading.given()), locate(output) if output else None
        data = import_job(job, constants, target, settings, name, missing)
    return Result(data, lambda: display.new_artifact(job.artifact, data))


@dataclass(frozen=True)
class Outputs:
    output: Annotated[
        str,
        Option(
            "--output",
            "-o",
            metavar="OUT",
            help="A .parquet, .csv or .arrow file; or, for a folder, a folder.",
        ),
    ]
    rejects: Annotated[
        str | None, Option(metavar="FILE", help="Put rows that break the contract here, and go on.")
    ] = None
    max_rejects: Annotated[
        float, Option(min=0, max=1, metavar="SHARE", help="Fail above this share of rejects.")
    ] = 0.01


def _apply(
    action: str,
    artifact: str,
    source: str,
    unguarded: bool,
    outputs: Outputs,
    common: Recorded,
    speed: Speed,
    gate: Gate,
    reading: ReadingOptions,
) -> Result:
    from scalebook.apply.writer import FORMATS
    from scalebook.cli import display
    from scalebook.jobs.applying import Request, Work, to_file
    from scalebook.jobs.partitions import to_folder
    from scalebook.locations import locate

    with speed.pace() as pace, common.job(action, pace) as job:
        output, rejects = locate(outputs.output), locate(outputs.rejects) if outputs.rejects else None
        request = Request(
            artifact, source, reading.given(), gate.given(), unguarded, rejects, outputs.max_rejects
        )
        work = Work.prepare(job, request)
        named_as_folder = outputs.output.endswith("/") or not output.suffix
        is_folder = isinstance(output, Path) and output.is_dir() and output.suffix.lower() not in FORMATS
        partitioned = work.files[0].inner is not None and (named_as_folder or is_folder)
        data = (to_folder if partitioned else to_file)(job, work, output)
    return Result(data, lambda: display.applied(data, outputs.output))


@command(_APPLY)
def transform(
    artifact: ArtifactName,
    source: InputName,
    outputs: Outputs,
    common: Recorded,
    speed: Speed,
    gate: Gate,
    reading: ReadingOptions,
    inverse: Annotated[
        bool, Option("--inverse", metavar="", help="From scaled values back to original units.")
    ] = False,
    assume_raw: AssumeRaw = False,
    assume_scaled: Annotated[
        bool, Option("--assume-scaled", metavar="", help="With --inverse: accept input that looks raw.")
    ] = False,
) -> Result:
    """Scale data with stored constants."""
    action, unguarded = ("inverse", assume_scaled) if inverse else ("transform", assume_raw)
    return _apply(action, artifact, source, unguarded, outputs, common, speed, gate, reading)


@command(_APPLY)
def predict(
    artifact: ArtifactName,
    source: InputName,
    outputs: Outputs,
    common: Recorded,
    speed: Speed,
    gate: Gate,
    reading: ReadingOptions,
    assume_raw: AssumeRaw = False,
) -> Result:
    """Add a prediction, in original units, to raw data."""
    return _apply("predict", artifact, source, assume_raw, outputs, common, speed, gate, reading)


@command(_APPLY)
def drift(
    artifact: ArtifactName,
    source: InputName,
    common: Common,
    thresholds: Thresholds,
    reading: ReadingOptions,
    assume_raw: AssumeRaw = False,
) -> Result:
    """Compare a batch with the training rows. Exits 5 if drift is severe."""
    from scalebook.cli import display
    from scalebook.jobs.applying import Request, Work, measure

    with Speed().pace() as pace:
        job = Recorded(common.store).job("drift", pace)
        report = measure(
            job, Work.prepare(job, Request(artifact, source, reading.given(), thresholds.given(), assume_raw))
        )
    error = DriftError(
        f"severe drift in {source}: {report.reasons()}",
        "Check the batch's units and columns. If the change is real, fit again.",
    )
    data = {"artifact": job.artifact and job.artifact.id, **report.as_json()}
    return Result(data, lambda: display.drift(job.artifact, report), error if report.severe else None)


@command(_APPLY)
def export(
    artifact: ArtifactName,
    dialect: Annotated[str, Option(metavar="D", help="duckdb, postgres, sqlite or spark.")],
    table: Annotated[str, Option(metavar="T", help="The table or view, such as sales.policies.")],
    common: Common,
    predict: Annotated[
        bool, Option("--predict", metavar="", help="Select every column and a prediction instead.")
    ] = False,
    keep: Annotated[
        list[str] | None, Option(metavar="COL", help="Select this column too. Repeat for more.")
    ] = None,
) -> Result:
    """Print a SQL SELECT that scales, or predicts, inside a database."""
    from scalebook.api import load

    loaded = load(artifact, store=common.store)
    sql = loaded.to_sql(dialect, table, predict=predict, keep=keep or ())
    return Result({"artifact": loaded.id, "sql": sql}, lambda: _verbatim(sql + "\n"))


@command(_INSPECT)
def show(artifact: ArtifactName, common: Common) -> Result:
    """Show the constants, coefficients and lineage."""
    from scalebook.cli import display
    from scalebook.report import facts
    from scalebook.store.store import load_artifact

    contents = load_artifact(artifact, common.store)
    return Result(facts.as_json(contents), lambda: display.artifact(contents))


@command(_INSPECT)
def report(
    artifact: ArtifactName,
    output: Annotated[
        str, Option("--output", "-o", metavar="FILE", help=".html, .xlsx, .md, .csv or .parquet.")
    ],
    common: Common,
) -> Result:
    """Write a report, in the format of its extension."""
    from scalebook.jobs.audit import last_run
    from scalebook.locations import locate, read_bytes
    from scalebook.report.files import render
    from scalebook.staging import write_file
    from scalebook.store.store import Store, is_reference, load_artifact

    contents, store = load_artifact(artifact, common.store), Store.given(common.store)
    inputs = [] if is_reference(artifact) else [locate(artifact)]
    # Metrics and drift belong to a run. The ledger's are sealed; run.json is for where there is no store.
    run = last_run(store, contents.id) if store else None
    if inputs and not run:
        with suppress(ScalebookError, ValueError, TypeError):
            beside = dict(json.loads(read_bytes(inputs[0].with_name("run.json"))))
            run = beside if beside.get("artifact") == contents.id else None
    write_file(locate(output), render(contents, output, run), inputs)
    return Result({"artifact": contents.id, "output": output}, lambda: print(f"Wrote {output}"))
