"""A report as the bytes of a file, by extension."""

import io
import re
from collections.abc import Iterable, Mapping
from typing import Any

import polars as pl

from scalebook.artifact.artifact import Artifact
from scalebook.errors import ConfigError
from scalebook.phrases import figure
from scalebook.reports import facts
from scalebook.reports.cautions import cautions


def render(
    artifact: Artifact, name: str, run: Mapping[str, Any] | None = None, rating: bool = False
) -> bytes:
    """`run` is a run.json or a ledger entry, with what the artifact cannot know: metrics and drift."""
    kind = name.lower().rpartition(".")[2]
    # The template engine and the workbook writer load only when they are used.
    if kind == "html":
        from scalebook.reports.page import page

        return page(artifact, run or {}).encode()
    if kind == "xlsx":
        from scalebook.reports.workbook import workbook

        return workbook(artifact)
    if kind == "md":
        return _markdown(artifact).encode()
    if rating:
        table = artifact.rating_table()
    else:
        table = facts.coefficients(artifact) if artifact.manifest.model else facts.constants(artifact)
    if kind == "csv":
        # A spreadsheet would run a cell that starts like a formula.
        escaped = table.with_columns(pl.col(pl.String).str.replace(r"^(\s*[-=+@]|[\t\r])", "'$1"))
        return escaped.write_csv().encode()
    if kind == "parquet":
        table.write_parquet(buffer := io.BytesIO())
        return buffer.getvalue()
    raise ConfigError(
        f"cannot tell the format of the report {name}", "End it in .html, .xlsx, .md, .csv or .parquet."
    )


def _escaped(value: object) -> str:
    if isinstance(value, float):
        return figure(value, 10).replace(",", "")
    text = re.sub(r"[\x00-\x1f]", " ", "" if value is None else str(value))
    text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    # An underscore between letters or digits is not markup.
    return re.sub(r"([\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", text)


def _table(table: pl.DataFrame) -> str:
    rules = ["---:" if dtype.is_numeric() else "---" for dtype in table.dtypes]
    rows = [table.columns, rules, *([_escaped(cell) for cell in row] for row in table.iter_rows())]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _list(pairs: Iterable[tuple[str, str]]) -> str:
    return "\n".join(f"- **{_escaped(label)}:** {_escaped(text)}" for label, text in pairs)


def _markdown(artifact: Artifact) -> str:
    parts = [f"# {_escaped(artifact.config.name)}", _list(facts.overview(artifact))]
    if artifact.manifest.model:
        parts += ["## Coefficients", _table(facts.coefficients(artifact))]
        parts += [f"Note: {_escaped(caution)}" for caution in cautions(artifact)]
        if artifact.model.link == "log":
            parts += ["## Rating table", _table(artifact.rating_table())]
    if artifact.manifest.steps:
        parts += ["## Steps", _list(facts.steps(artifact))]
    parts += ["## Constants", _table(facts.constants(artifact))]
    parts += ["## Lineage", _list(facts.lineage(artifact))]
    return "\n\n".join(parts) + "\n"
