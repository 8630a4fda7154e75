"""How an artifact is printed for people."""

import json
import sys
from collections.abc import Mapping
from typing import Any

import polars as pl

from scalebook.artifact.artifact import Artifact
from scalebook.artifact.coefficients import MULTIPLIERS
from scalebook.artifact.identity import table_of
from scalebook.artifact.manifest import Manifest
from scalebook.cli.layout import pairs, table
from scalebook.phrases import counted, figure
from scalebook.reports import facts
from scalebook.store.archive import is_reference, load

MOST_SOURCES = 5
_ROWS_AFTER_A_JOB = 40


def constants(shown: Artifact, most: int | None = None) -> None:
    rows = [
        [
            row["feature"] + " (response)" * (row["role"] == "response"),
            *(figure(row[column]) for column in ("center", "scale", "minimum", "maximum")),
            f"{row['missing']:,}" if row["missing"] else "",
            row["unit"] or "",
        ]
        for row in facts.constants(shown).iter_rows(named=True)
    ]
    table(["feature", "center", "scale", "minimum", "maximum", "missing", "unit"], rows, (0, -1), most)


def _coefficients(shown: Artifact, most: int | None = None) -> None:
    columns = [
        "standardized",
        "original",
        *filter(None, [MULTIPLIERS.get(shown.model.link)]),
        *(["std_error"] if shown.model.std_errors else []),
        "center",
        "scale",
    ]
    rows = [
        [row["term"], *(figure(row[column]) for column in columns), row["unit"] or ""]
        for row in facts.coefficients(shown).iter_rows(named=True)
    ]
    table(["term", *columns, "unit"], rows, (0, -1), most)


def steps(artifact: Artifact, longest: int | None = None) -> None:
    if artifact.manifest.steps:
        print()
        pairs(
            (column, text if len(text) <= (longest or len(text)) else f"{text[:longest]}...")
            for column, text in facts.steps(artifact)
        )


def _metrics(artifact: Artifact, metrics: Mapping[str, Any]) -> None:
    target = artifact.config.columns.target or ""
    if artifact.model.link != "identity":
        keys = ("deviance", "null_deviance", "observed", "fitted", "gini", "auc")
        rows = [
            [name, f"{found['rows']:,}", *(figure(found.get(key), 5) for key in keys)]
            for name, found in metrics.items()
        ]
        table([target, "rows", "deviance", "of a constant", "observed", "fitted", "Gini", "AUC"], rows)
        return
    rows = [
        [
            label,
            f"{found['rows']:,}",
            figure(scores["rmse"], 5),
            figure(scores["mae"], 5),
            "" if scores["r2"] is None else f"{scores['r2']:z.3f}",
        ]
        for name, found in metrics.items()
        for label, scores in ((name, found), ("  mean only", found["baseline"]))
    ]
    table([target, "rows", "RMSE", "MAE", "R²"], rows)


def _artifact_in(data: Mapping[str, Any]) -> Artifact:
    """The new artifact that a result describes."""
    manifest = {
        key: value for key, value in data.items() if key in (*Manifest.model_fields, "id", "checksum")
    }
    return Artifact(
        table_of(pl.DataFrame(data["constants"], infer_schema_length=None).to_dict()), json.dumps(manifest)
    )


def artifact(data: Mapping[str, Any], artifact: str, store: str | None) -> None:
    # An older format is shown with the fields that it has gained, so the result does not rebuild it.
    shown = load(data["id"] if is_reference(artifact) else artifact, store=store)
    pairs([("Name", shown.config.name), *facts.overview(shown)])
    if shown.manifest.model:
        _coefficients(shown)
    constants(shown)
    steps(shown)
    print()
    pairs([*facts.lineage(shown, MOST_SOURCES), *(("Note", caution) for caution in facts.cautions(shown))])


def new_artifact(data: Mapping[str, Any]) -> None:
    shown = _artifact_in(data)
    pairs([("Artifact", f"{shown.config.name} {shown.id[:12]}"), *facts.overview(shown)[1:]])
    (_coefficients if shown.manifest.model else constants)(shown, _ROWS_AFTER_A_JOB)
    steps(shown, longest=200)
    metrics, model = data.get("metrics"), shown.manifest.model
    if metrics:
        _metrics(shown, metrics)
    elif model and model.scores:
        _metrics(shown, {str(model.scored_on).removeprefix("the "): model.scores})
    print()
    places = [
        ("Left out", f"{counted(found['missing_target'], f'{name} row')} with no target")
        for name, found in (metrics or {}).items()
        if found["missing_target"]
    ]
    if drifts := data.get("drift"):
        places.append(
            (
                "Drift",
                ", ".join(
                    f"{name} {'SEVERE' if found['severe'] else 'ok'}" for name, found in drifts.items()
                ),
            )
        )
    if data["output"]:
        places.append(
            ("Wrote", f"{data['output']}: {', '.join(data['files'])}" if "files" in data else data["output"])
        )
    if data["store"]:
        places.append(("Stored", f"{shown.config.name}@latest in {data['store']}"))
    pairs(places)


def draft(data: Mapping[str, Any], output: str | None) -> None:
    _verbatim(f"Wrote {output}. Read it, then: scalebook run {output}\n" if output else data["config"])


def query(data: Mapping[str, Any]) -> None:
    _verbatim(data["sql"] + "\n")


def report(data: Mapping[str, Any]) -> None:
    print(f"Wrote {data['output']}")


def _verbatim(text: str) -> None:
    """A config or a query is UTF-8 whatever the locale."""
    sys.stdout.flush()
    sys.stdout.buffer.write(text.encode(errors="surrogateescape"))
