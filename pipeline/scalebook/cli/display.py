"""How an artifact is printed for people."""

import math
import sys
from collections.abc import Iterator, Mapping

import polars as pl

from scalebook.artifact.artifact import Artifact
from scalebook.artifact.coefficients import MULTIPLIERS
from scalebook.artifact.identity import table_of
from scalebook.artifact.manifest import Manifest
from scalebook.cli.layout import formatted, pairs, table
from scalebook.phrases import counted, figure, printable
from scalebook.reports import facts
from scalebook.reports.cautions import cautions
from scalebook.results import ArtifactResult, ExportResult, InitResult, Json, ReportResult, RunResult
from scalebook.scoring.ranking import ranking_titles
from scalebook.store.archive import is_reference, load

MOST_SOURCES = 5
MOST_FEATURES = 40  # Only `show` lists more.


def constants(artifact: Artifact, most: int | None = None) -> None:
    rows = [
        [
            f"{row['feature']} (response)" if row["role"] == "response" else row["feature"],
            *(figure(row[column]) for column in ("center", "scale", "minimum", "maximum")),
            f"{row['missing']:,}" if row["missing"] else "",
            row["unit"] or "",
        ]
        for row in facts.constants(artifact).iter_rows(named=True)
    ]
    table(["feature", "center", "scale", "minimum", "maximum", "missing", "unit"], rows, (0, -1), most)


def _coefficients(artifact: Artifact, most: int | None = None) -> None:
    columns = ["standardized", "original"]
    if artifact.model.link in MULTIPLIERS:
        columns.append(MULTIPLIERS[artifact.model.link])
    if artifact.model.std_errors:
        columns.append("std_error")
    columns += ["center", "scale"]
    rows = [
        [row["term"], *(figure(row[column]) for column in columns), row["unit"] or ""]
        for row in facts.coefficients(artifact).iter_rows(named=True)
    ]
    table(["term", *columns, "unit"], rows, (0, -1), most)


def _effects(artifact: Artifact) -> None:
    """What penalty = "auto" chose. A column's range is about its mean, on the scale of a prediction."""
    link = artifact.model.link
    rows = []
    for effect in artifact.model.effects:
        ends = [min(effect.effects), max(effect.effects)] if effect.effects else []
        shown = [figure(end if link == "identity" else math.exp(min(end, 709)), 3) for end in ends]
        rows.append([effect.name, effect.kind, f"{effect.degrees_of_freedom:.1f}", " to ".join(shown)])
    title = (
        f"{MULTIPLIERS[link].replace('_', ' ')} to the mean"
        if link in MULTIPLIERS
        else "range about the mean"
    )
    table(["effect", "kind", "degrees of freedom", title], rows, (0, 1))


def _steps(artifact: Artifact, longest: int | None = None) -> None:
    if artifact.manifest.steps:
        print()
        pairs(
            (column, f"{text[:longest]}..." if longest and len(text) > longest else text)
            for column, text in facts.steps(artifact)
        )


def _metrics(artifact: Artifact, metrics: Mapping[str, Json]) -> None:
    target = artifact.config.columns.target or ""
    if artifact.model.link != "identity":
        titles = {
            "deviance": "deviance",
            "null_deviance": "null deviance",
            "observed": "observed",
            "fitted": "fitted",
        }
        keys = titles | ranking_titles(artifact.model.family)
        rows = [
            [name, f"{scores['rows']:,}", *(figure(scores.get(key), 5) for key in keys)]
            for name, scores in metrics.items()
        ]
        table([target, "rows", *keys.values()], rows)
        return
    rows = [
        [
            label,
            f"{scores['rows']:,}",
            figure(errors["rmse"], 5),
            figure(errors["mae"], 5),
            formatted(errors["r2"], "z.3f"),
        ]
        for name, scores in metrics.items()
        for label, errors in ((name, scores), ("  mean only", scores["baseline"]))
    ]
    table([target, "rows", "RMSE", "MAE", "R²"], rows)


def _artifact_in(data: RunResult) -> Artifact:
    """Rebuild the new artifact from the job's result. That lacks pooled names, so the id may differ."""
    footer = {key: value for key, value in data.items() if key in Manifest.model_fields}
    columns = pl.DataFrame(data["constants"], infer_schema_length=None).to_dict()
    return Artifact.sealed(table_of(columns), Manifest.model_validate(footer))


def show(data: ArtifactResult, artifact: str, store: str | None) -> None:
    # For an older format the result has added fields, so it would not rebuild an artifact with this id.
    loaded = load(data["id"] if is_reference(artifact) else artifact, store=store)
    pairs([("Name", loaded.config.name), *facts.overview(loaded)])
    if loaded.manifest.model:
        if loaded.model.effects:
            _effects(loaded)
        _coefficients(loaded)
    constants(loaded)
    _steps(loaded)
    print()
    pairs([*facts.lineage(loaded, MOST_SOURCES), *(("Note", caution) for caution in cautions(loaded))])


def new_artifact(data: RunResult) -> None:
    artifact = _artifact_in(data)
    model = artifact.manifest.model
    pairs([("Artifact", f"{artifact.config.name} {data['id'][:12]}"), *facts.overview(artifact)[1:]])
    if model and model.effects:
        _effects(artifact)
    is_a_set_of_tables = model and (model.effects or artifact.manifest.tariff)
    if model and (len(artifact.features) < MOST_FEATURES or not is_a_set_of_tables):
        _coefficients(artifact, MOST_FEATURES)
    if not model:
        constants(artifact, MOST_FEATURES)
    _steps(artifact, longest=200)
    if data.get("metrics"):
        _metrics(artifact, data["metrics"])
    elif model and model.scores:
        _metrics(artifact, {str(model.scored_on).removeprefix("the "): model.scores})
    print()
    pairs(_closing_lines(data, artifact.config.name))


def _closing_lines(data: RunResult, name: str) -> Iterator[tuple[str, str]]:
    for partition, scores in (data.get("metrics") or {}).items():
        if scores["missing_target"]:
            yield "Left out", f"{counted(scores['missing_target'], f'{partition} row')} with no target"
    partitions = data.get("partitions", {})
    if sum(partitions.values()) > 1:
        yield "Partitions", f"{partitions['read']:,} read, {partitions['reused']:,} reused from the cache"
    if data.get("drift"):
        verdicts = [
            f"{partition} {'SEVERE' if drift['severe'] else 'ok'}"
            for partition, drift in data["drift"].items()
        ]
        yield "Drift", ", ".join(verdicts)
    if output := data["output"]:
        yield "Wrote", f"{output}: {', '.join(data['files'])}" if "files" in data else output
    if data["store"]:
        yield "Stored", f"{name}@latest in {data['store']}"


def draft(data: InitResult, output: str | None) -> None:
    _verbatim(f"Wrote {output}. Read it, then: scalebook run {output}\n" if output else data["config"])


def export(data: ExportResult) -> None:
    if "sql" in data:
        _verbatim(data["sql"] + "\n")
    else:
        print(f"Wrote {data['output']}")


def report(data: ReportResult) -> None:
    for path in filter(None, [*data.get("tables", []), data["output"]]):
        print(f"Wrote {printable(path)}")


def _verbatim(text: str) -> None:
    """A config or a query is UTF-8 whatever the locale."""
    sys.stdout.flush()
    sys.stdout.buffer.write(text.encode(errors="surrogateescape"))
