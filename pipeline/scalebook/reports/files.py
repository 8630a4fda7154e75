"""A report as the bytes of a file, by extension."""

import io
import re
from collections.abc import Iterable, Mapping
from typing import Any

import polars as pl

from scalebook.artifact.contents import Contents
from scalebook.errors import ConfigError
from scalebook.phrases import figure
from scalebook.reports import facts
from scalebook.reports.coefficients import coefficient_table

CONSTANT_COLUMNS = ["feature", "role", "center", "scale", "unit", "count", "missing", "minimum", "maximum"]


def render(contents: Contents, name: str, run: Mapping[str, Any] | None = None) -> bytes:
    """`run` is a run.json or a ledger entry, with what the artifact cannot know: metrics and drift."""
    kind = name.lower().rpartition(".")[2]
    # The template engine, the plotting library and the workbook writer load only when they are used.
    if kind == "html":
        from scalebook.reports.page import page

        return page(contents, run or {}).encode()
    if kind == "xlsx":
        from scalebook.reports.workbook import workbook

        return workbook(contents)
    if kind == "md":
        return _markdown(contents).encode()
    table = coefficient_table(contents) if contents.manifest.model else contents.constants[CONSTANT_COLUMNS]
    if kind == "csv":
        # A spreadsheet would run a cell that starts like a formula.
        return (
            table.with_columns(pl.col(pl.String).str.replace(r"^(\s*[-=+@]|[\t\r])", "'$1"))
            .write_csv()
            .encode()
        )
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
    return "\n".join(f"- **{label}:** {_escaped(text)}" for label, text in pairs)


def _markdown(contents: Contents) -> str:
    parts = [f"# {_escaped(contents.config.name)}", _list(facts.overview(contents))]
    if contents.manifest.model:
        parts += ["## Coefficients", _table(coefficient_table(contents))]
        parts += [f"Note: {_escaped(caution)}" for caution in facts.cautions(contents)]
    parts += [
        "## Constants",
        _table(contents.constants[CONSTANT_COLUMNS]),
        "## Lineage",
        _list(facts.lineage(contents)),
    ]
    return "\n\n".join(parts) + "\n"
