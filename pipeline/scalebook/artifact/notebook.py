"""An artifact as a notebook shows it: a heading, and the table of constants."""

from html import escape

import polars as pl

from scalebook.artifact.manifest import Manifest
from scalebook.phrases import counted, figure, printable

_MOST_ROWS = 50
_HEADINGS = {
    "feature": "Feature",
    "unit": "Unit",
    "center": "Center",
    "scale": "Scale",
    "minimum": "Minimum",
    "maximum": "Maximum",
    "coefficient": "Coefficient, scaled",
    "original_coefficient": "Coefficient, original units",
}


def as_html(name: str, artifact_id: str, constants: pl.DataFrame, manifest: Manifest) -> str:
    features = constants.filter(role="predictor")
    columns = [column for column in _HEADINGS if features[column].count()]
    rows = features.select(columns).head(_MOST_ROWS).rows()
    if model := manifest.model:
        intercept = {
            "feature": "(Intercept)",
            "coefficient": model.intercept,
            "original_coefficient": model.original_intercept,
        }
        columns = [column for column in _HEADINGS if column in columns or column in intercept]
        rows = [tuple(map(intercept.get, columns)), *rows]
    heading = "".join(f"<th>{_HEADINGS[column]}</th>" for column in columns)
    body = "".join(f"<tr>{''.join(map(_cell, row))}</tr>" for row in rows)
    left_out = features.height - _MOST_ROWS
    footnote = f"<p>And {left_out:,} more: see <code>.constants</code>.</p>" if left_out > 0 else ""
    # Without these classes, Jupyter would set the text between two dollar signs as mathematics.
    return (
        '<div class="tex2jax_ignore mathjax_ignore">'
        f"<p><strong>{_text(name)}</strong> <code>{_text(artifact_id[:12])}</code><br>"
        f"{_text(_summary(features.height, manifest))}</p>"
        f"<table><thead><tr>{heading}</tr></thead><tbody>{body}</tbody></table>{footnote}</div>"
    )


def _summary(features: int, manifest: Manifest) -> str:
    summary = counted(features, "feature")
    if manifest.rows:
        summary += f", learned from {counted(manifest.rows.train, 'training row')}"
    elif manifest.origin == "imported":
        summary += ", imported"
    if manifest.model:
        summary += f". A {manifest.model.family} model with the {manifest.model.link} link"
    return f"{summary}."


def _cell(value: str | float | None) -> str:
    if isinstance(value, str):
        return f'<td style="text-align: left">{_text(value)}</td>'
    return f'<td style="text-align: right">{figure(value)}</td>'


def _text(text: str) -> str:
    return escape(printable(text))
