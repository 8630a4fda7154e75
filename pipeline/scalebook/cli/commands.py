"""The commands that make artifacts and use them."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal

from typer import Argument, Option

import scalebook as sb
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
    Workers,
    command,
    keywords,
)

_START, _LEARN, _APPLY, _INSPECT = "Start", "Learn", "Apply", "Inspect"
ConfigName = Annotated[str, Argument(metavar="CONFIG", help="A TOML file.")]
PredictionName = Annotated[str, Option("--as", metavar="NAME", help="The name of the new column.")]
ArtifactCopy = Annotated[
    str | None, Option("--output", "-o", metavar="FILE", help="Write the artifact here too.")
]


@command(_START)
def demo(
    common: Recorded,
    speed: Speed,
    folder: Annotated[str, Argument(metavar="[DIR]")] = "scalebook-demo",
) -> Result:
    """Write a synthetic insurance portfolio and a config, then run it."""
    from scalebook.cli import display

    return Result(sb.demo(folder, **keywords(common, speed)), display.new_artifact)


@command(_START)
def init(
    data: Annotated[str, Argument(metavar="DATA", help="A file, folder or glob.")],
    common: Common,
    reading: ReadingOptions,
    target: Annotated[str | None, Option(metavar="COL", help="The column to predict.")] = None,
    output: Annotated[
        str | None, Option("--output", "-o", metavar="FILE", help="Write it to a new file.")
    ] = None,
) -> Result:
    """Print a commented config drafted from a file."""
    drafted = sb.init(data, target=target, output=output, **keywords(reading))
    shown = f"Wrote {output}. Read it, then: scalebook run {output}\n" if output else drafted["config"]
    return Result(drafted, lambda data: _verbatim(shown))


def _verbatim(text: str) -> None:
    """A config or a query is UTF-8 whatever the locale."""
    sys.stdout.flush()
    sys.stdout.buffer.write(text.encode(errors="surrogateescape"))


@dataclass(frozen=True)
class Rejects:
    rejects: Annotated[
        str | None, Option(metavar="FILE", help="Put rows that break the contract here, and go on.")
    ] = None
    max_rejects: Annotated[
        float, Option(min=0, max=1, metavar="SHARE", help="Fail above this share of rejects.")
    ] = 0.01
    dry_run: Annotated[
        bool, Option("--dry-run", metavar="", help="Judge the rows and print the plan, but change nothing.")
    ] = False


@command(_LEARN)
def run(
    config: ConfigName,
    common: Recorded,
    speed: Speed,
    gate: Gate,
    rejects: Rejects,
    assume_raw: AssumeRaw = False,
) -> Result:
    """The main job: split, fit, transform each partition, report."""
    from scalebook.cli import apply_display, display

    data = sb.run(config, assume_raw=assume_raw, **keywords(common, speed, gate, rejects))
    return Result(data, apply_display.plan if rejects.dry_run else display.new_artifact)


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
    from scalebook.jobs.fit import fit_into_store

    data = fit_into_store(config, output=output, assume_raw=assume_raw, **keywords(common, speed))
    return Result(data, display.new_artifact)


@command(_LEARN)
def attach(
    artifact: ArtifactName,
    coefficients: Annotated[
        str, Argument(metavar="COEFFICIENTS", help="A table with the columns term and estimate.")
    ],
    common: Recorded,
    reading: ReadingOptions,
    output: ArtifactCopy = None,
    link: Annotated[
        Literal["identity", "log", "logit"] | None,
        Option(help="The model's link. By default, that of the config's family, or else identity."),
    ] = None,
    offset: Annotated[
        str | None, Option(metavar="COL", help="The offset's column, on the link's scale.")
    ] = None,
    absent_as_zero: Annotated[
        bool, Option("--absent-as-zero", metavar="", help="A feature that is not listed has slope 0.")
    ] = False,
    data: Annotated[
        str | None, Option(metavar="INPUT", help="Check them on these rows, not on the training rows.")
    ] = None,
    accept: Annotated[
        bool, Option("--accept", metavar="", help="Attach them even if they do worse than a constant.")
    ] = False,
) -> Result:
    """Add coefficients that were fitted elsewhere on the scaled data."""
    from scalebook.cli import display

    options = keywords(common, reading)
    made = sb.attach(
        artifact,
        coefficients,
        output=output,
        link=link,
        offset=offset,
        absent_as_zero=absent_as_zero,
        data=data,
        accept=accept,
        **options,
    )
    return Result(made, display.new_artifact)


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

    data = sb.import_constants(
        constants, output=output, name=name, missing=missing, **keywords(common, reading)
    )
    return Result(data, display.new_artifact)


@dataclass(frozen=True, kw_only=True)
class Outputs(Rejects):
    output: Annotated[
        str,
        Option(
            "--output",
            "-o",
            metavar="OUT",
            help="A .parquet, .csv or .arrow file; or, for a folder, a folder.",
        ),
    ]


def _partitions(flag: str, text: str) -> Any:
    return Option(flag, metavar="", help=text, rich_help_panel="Partitions")


@dataclass(frozen=True)
class Partitions:
    prune: Annotated[bool, _partitions("--prune", "Remove the outputs whose input has gone.")] = False
    backfill: Annotated[
        bool, _partitions("--backfill", "Write again what another artifact, or other settings, issued.")
    ] = False
    keep_issued: Annotated[
        bool, _partitions("--keep-issued", "Let transform add to what another artifact scaled.")
    ] = False


def _applied(job: Callable[..., dict[str, Any]], outputs: Outputs, *groups: object) -> Result:
    from scalebook.cli import apply_display

    show = apply_display.plan if outputs.dry_run else partial(apply_display.applied, output=outputs.output)
    try:
        return Result(job(**keywords(outputs, *groups)), show)
    except sb.ScalebookError as error:
        if "partitions" not in error.details:
            raise
        return Result(error.details, show, error)


@command(_APPLY)
def transform(
    artifact: ArtifactName,
    source: InputName,
    outputs: Outputs,
    common: Recorded,
    speed: Speed,
    partitions: Partitions,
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
    job = partial(
        sb.transform, artifact, source, inverse=inverse, assume_raw=assume_raw, assume_scaled=assume_scaled
    )
    return _applied(job, outputs, common, speed, partitions, gate, reading)


@command(_APPLY)
def predict(
    artifact: ArtifactName,
    source: InputName,
    outputs: Outputs,
    common: Recorded,
    speed: Speed,
    partitions: Partitions,
    gate: Gate,
    reading: ReadingOptions,
    name: PredictionName = "prediction",
    assume_raw: AssumeRaw = False,
) -> Result:
    """Add a prediction, in original units, to raw data."""
    job = partial(sb.predict, artifact, source, as_=name, assume_raw=assume_raw)
    return _applied(job, outputs, common, speed, partitions, gate, reading)


@command(_APPLY)
def drift(
    artifact: ArtifactName,
    source: InputName,
    common: Common,
    thresholds: Thresholds,
    reading: ReadingOptions,
    workers: Workers = None,
    assume_raw: AssumeRaw = False,
    accept: Annotated[
        bool, Option("--accept", metavar="", help="Measure files that repeat each other.")
    ] = False,
) -> Result:
    """Compare a batch with the training rows. Exits 5 if drift is severe."""
    from scalebook.cli import apply_display

    options = keywords(common, thresholds, reading)
    data = sb.drift(artifact, source, workers=workers, assume_raw=assume_raw, accept=accept, **options)
    error = sb.DriftError(
        f"severe drift in {source}: {data['reasons']}",
        "Check the batch's units and columns. If the change is real, fit again.",
    )
    return Result(data, apply_display.drift, error if data["severe"] else None)


@command(_APPLY)
def export(
    artifact: ArtifactName,
    dialect: Annotated[str, Option(metavar="D", help="duckdb, postgres, sqlite or spark.")],
    common: Common,
    table: Annotated[
        str | None, Option(metavar="T", help="The table or view, such as sales.policies.")
    ] = None,
    relation: Annotated[
        str | None, Option("--from", metavar="TEXT", help="Or any relation, used as it is written.")
    ] = None,
    name: PredictionName = "prediction",
    predict: Annotated[
        bool, Option("--predict", metavar="", help="Select every column and a prediction instead.")
    ] = False,
    keep: Annotated[
        list[str] | None, Option(metavar="COL", help="Select this column too. Repeat for more.")
    ] = None,
) -> Result:
    """Print a SQL SELECT that scales, or predicts, inside a database."""
    data = sb.export(
        artifact,
        dialect=dialect,
        table=table,
        from_=relation,
        predict=predict,
        as_=name,
        keep=keep,
        store=common.store,
    )
    return Result(data, lambda data: _verbatim(data["sql"] + "\n"))


@command(_INSPECT)
def evaluate(
    artifact: ArtifactName,
    source: InputName,
    common: Common,
    reading: ReadingOptions,
    gate: Gate,
    workers: Workers = None,
    assume_raw: AssumeRaw = False,
) -> Result:
    """Score a model on raw rows whose outcomes are known."""
    from scalebook.cli import score_display

    data = sb.evaluate(
        artifact, source, workers=workers, assume_raw=assume_raw, **keywords(common, gate, reading)
    )
    return Result(data, score_display.evaluation)


@command(_INSPECT)
def show(artifact: ArtifactName, common: Common) -> Result:
    """Show the constants, coefficients and lineage."""
    from scalebook.cli import display

    loaded = sb.load(artifact, store=common.store)
    return Result(sb.show(loaded), lambda data: display.artifact(loaded))


@command(_INSPECT)
def report(
    artifact: ArtifactName,
    output: Annotated[
        str, Option("--output", "-o", metavar="FILE", help=".html, .xlsx, .md, .csv or .parquet.")
    ],
    common: Common,
    rating: Annotated[
        bool, Option("--rating", metavar="", help="As .csv or .parquet: the rating table.")
    ] = False,
) -> Result:
    """Write a report, in the format of its extension."""
    return Result(
        sb.report(artifact, output, rating=rating, store=common.store), lambda data: print(f"Wrote {output}")
    )
