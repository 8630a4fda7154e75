"""report.html: one file that opens offline and prints."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import jinja2
import numpy as np

from scalebook.artifact.contents import Contents
from scalebook.artifact.equation import both_predictions
from scalebook.phrases import figure, percent
from scalebook.reports import facts
from scalebook.reports.coefficients import MULTIPLIERS, coefficient_table

_PROBES = ("Every feature at its center", "At its minimum", "At its maximum", "Minima and maxima in turn")


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("scalebook.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"figure": figure, "percent": percent}
    return environment.get_template("report.html")


def page(contents: Contents, run: Mapping[str, Any]) -> str:
    return _template().render(
        config=contents.config,
        id=contents.id,
        overview=facts.overview(contents),
        lineage=facts.lineage(contents),
        constants=contents.constants.to_dicts(),
        metrics=run.get("metrics", {}),
        drift=run.get("drift", {}),
        model=contents.manifest.model,
        **(_model_parts(contents) if contents.manifest.model else {}),
    )


def _model_parts(contents: Contents) -> dict[str, Any]:
    model, slopes = contents.model, contents.per_feature("coefficient")
    ranked = [int(index) for index in np.argsort(-np.abs(slopes), kind="stable")]
    predictions = both_predictions(
        contents.constants.filter(role="predictor"),
        contents.response,
        (model.intercept, slopes),
        (model.original_intercept, contents.per_feature("original_coefficient")),
    )
    parts = {
        "coefficients": coefficient_table(contents).to_dicts(),
        "multiplier": MULTIPLIERS.get(model.link),
        "effects": [(contents.features[index], slopes[index]) for index in ranked if slopes[index]],
        "response": contents.response,
        "checks": list(zip(_PROBES, *predictions, strict=True)),
        "cautions": list(facts.cautions(contents)),
        "equivalents": facts.equivalents(contents),
    }
    if model.cv and model.penalty is not None:
        from scalebook.reports import charts

        named = ranked[: len(charts.COLOURS)]
        parts["error_curve"] = charts.error_curve(model.cv, model.penalty)
        parts["path"] = charts.coefficient_path(model.cv, model.penalty, named)
        parts["legend"] = list(
            zip((contents.features[index] for index in named), charts.COLOURS, strict=False)
        )
    return parts
