"""What commands print for people."""

import json
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import polars as pl
from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from scalebook.artifact.artifact import Artifact
from scalebook.artifact.coefficients import MULTIPLIERS
from scalebook.artifact.identity import table_of
from scalebook.artifact.manifest import Manifest
from scalebook.phrases import counted, figure, listed, percent, printable
from scalebook.reports import facts

MOST_SOURCES = 5
_ROWS_AFTER_A_JOB = 40
_PATIENCE = 0.5  # seconds of work before a progress bar appears


def _console() -> Console:
    # In a log or a pipe, lines stay whole.
    return Console(width=None if sys.stdout.isatty() else 10_000, highlight=False)


def _print(renderable: Table | Text) -> None:
    console = _console()
    with console.capture() as captured:
        console.print(renderable)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def heading(text: str) -> None:
    print()
    _print(Text(printable(text), "bold"))


def pairs(items: Iterable[tuple[str, str]]) -> None:
    grid = Table.grid(Column(style="dim", no_wrap=True), Column(overflow="fold"), padding=(0, 2))
    for label, text in items:
        grid.add_row(Text(printable(label)), Text(printable(text)))
    _print(grid)


def table(
    header: Sequence[str],
    rows: Sequence[Sequence[str]],
    text_columns: Iterable[int] = (0,),
    most: int | None = None,
    more: str = "`scalebook show` lists them all.",
) -> None:
    """Numbers are never cut or wrapped; text gives way."""
    left = {index % len(header) for index in text_columns}
    used = [index for index in range(len(header)) if any(row[index] for row in rows)]
    shown = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for index in used:
        justify: Any = "left" if index in left else "right"
        shown.add_column(
            Text(printable(header[index])), justify=justify, overflow="fold", no_wrap=index not in left
        )
    for row in rows[:most]:
        shown.add_row(*(Text(printable(row[index])) for index in used))
    print()
    _print(shown)
    if most and len(rows) > most:
        print(f"... and {len(rows) - most:,} more. {more}")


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
    """The artifact that a result describes."""
    manifest = {
        key: value for key, value in data.items() if key in (*Manifest.model_fields, "id", "checksum")
    }
    return Artifact(
        table_of(pl.DataFrame(data["constants"], infer_schema_length=None).to_dict()), json.dumps(manifest)
    )


def artifact(shown: Artifact) -> None:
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


def partition_counts(counts: Mapping[str, int]) -> str:
    labels = {"removed": "removed", "held": "held", "expired": "kept without an input"}
    others = [f"{counts[key]:,} {label}" for key, label in labels.items() if counts[key]]
    return ", ".join([f"{counts['written']:,} written", f"{counts['skipped']:,} unchanged", *others])


def applied(data: Mapping[str, Any], output: str) -> None:
    if "plan" in data:
        _plan(data)
        return
    rows = data["rows"]
    lines = [("Artifact", data["artifact"][:12]), ("Wrote", f"{counted(rows['output'], 'row')} to {output}")]
    if rows["rejected"]:
        lines.append(("Rejected", f"{rows['rejected']:,} of {counted(rows['input'], 'row')}"))
    if "partitions" in data:
        lines.append(("Partitions", partition_counts(data["partitions"])))
    if data.get("held"):
        lines.append(("Held", listed(one["partition"] for one in data["held"])))
    if data["accepted"]:
        lines.append(("Accepted", listed(one["batch"] for one in data["accepted"])))
    for key in ("missing", "unseen"):
        if data[key]:
            lines.append(
                (key.capitalize(), ", ".join(f"{name} ({count:,})" for name, count in data[key].items()))
            )
    if data["drift"]:
        where = f" in {listed(data['drifted'], 3)}" if data["drifted"] else ""
        lines.append(("Drift", f"SEVERE{where}" if data["drift"]["severe"] else "ok"))
    pairs(lines)


def _plan(data: Mapping[str, Any]) -> None:
    pairs([("Artifact", data["artifact"][:12])])
    # Each change has a line. What is kept is summed up by its reason.
    kept: dict[str, list[str]] = {}
    rows = []
    for step in data["plan"]:
        if step["action"] == "keep":
            kept.setdefault(step["reason"], []).append(step["partition"])
        else:
            rows.append([step["action"], step["partition"], step["reason"]])
    rows += [["keep", listed(partitions, 2), reason] for reason, partitions in kept.items()]
    table(["action", "partition", "reason"], rows, (0, 1, 2))
    print("\nThis was a dry run. Nothing was written, and no rows were judged.")


def drift(data: Mapping[str, Any]) -> None:
    verdict = "BROKEN" if data["broken"] else "SEVERE" if data["severe"] else "ok"
    pairs([("Artifact", data["artifact"][:12]), ("Rows", f"{data['rows']:,}"), ("Drift", verdict)])
    rows = [
        [
            one["column"]
            + (" (dropped)" if one["kind"] == "dropped" else "")
            + (" !" if one["severe"] else ""),
            "" if one["mean_shift"] is None else f"{one['mean_shift']:+z,.2f}",
            "" if one["spread_ratio"] is None else f"{one['spread_ratio']:,.2f}",
            *(percent(one[key]) for key in ("out_of_range", "missing", "unseen")),
            "" if one["psi"] is None else f"{one['psi']:.3f}",
            figure(one["prediction_shift"], 3),
        ]
        for one in data["columns"]
    ]
    table(["column", "shift", "spread", "outside", "missing", "unseen", "PSI", "effect"], rows)
    print("\nshift: of the mean, in training scales. spread: ratio to training's.")
    print("outside: of the training range.")
    if data["effect_unit"]:
        print(f"effect: on the mean prediction, in {printable(data['effect_unit'])}.")


@contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int | None], None]]:
    """On standard error. It leaves no trace."""
    from rich.progress import Progress

    bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
    began = time.monotonic()
    steps: dict[str, Any] = {}

    def progress(step: str, done: int, total: int | None) -> None:
        if time.monotonic() - began > _PATIENCE:
            if step not in steps:
                for earlier in steps.values():
                    bar.update(earlier, visible=False)
                steps[step] = bar.add_task(step, total=total)
                bar.start()
            bar.update(steps[step], completed=done, description=step if total else f"{step}: {done:,} rows")

    try:
        yield progress
    finally:
        if steps:
            bar.stop()
