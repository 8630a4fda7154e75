"""report.html: one file that opens offline and prints."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import jinja2
import numpy as np

from scalebook.artifact.artifact import Artifact
from scalebook.artifact.coefficients import MULTIPLIERS
from scalebook.artifact.conversion import both_predictions
from scalebook.design.effects import original_slopes
from scalebook.phrases import figure, percent
from scalebook.reports import charts, facts
from scalebook.reports.cautions import cautions
from scalebook.scoring.ranking import ranking_titles
from scalebook.scoring.small_groups import disclosed_scores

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


def page(artifact: Artifact, run: Mapping[str, Any]) -> str:
    return _template().render(
        config=artifact.config,
        id=artifact.id,
        overview=facts.overview(artifact),
        lineage=facts.lineage(artifact),
        constants=facts.constants(artifact).to_dicts(),
        has_levels=bool(artifact.design.factors),
        steps=facts.steps(artifact),
        metrics=run.get("metrics", {}),
        drift=run.get("drift") or {},
        shared_keys=run.get("shared_keys"),
        model=artifact.manifest.model,
        **(_model_parts(artifact, run.get("metrics", {})) if artifact.manifest.model else {}),
    )


def _model_parts(artifact: Artifact, metrics: Mapping[str, Any]) -> dict[str, Any]:
    model = artifact.model
    design = artifact.design
    slopes = np.array(artifact.design.model.slopes)
    ranked = np.argsort(-np.abs(slopes), kind="stable").tolist()
    predictions = both_predictions(
        artifact.constants.filter(role="predictor"),
        design.response_constants,
        (model.intercept, slopes),
        (model.original_intercept, original_slopes(design)),
    )
    # Rows that the model has not seen say most about it.
    scores, scored_on = model.scores, model.scored_on
    if metrics.get("validation", {}).get("by_decile"):
        scores, scored_on = metrics["validation"], "the validation rows"
    own_scores = {str(scored_on).removeprefix("the ").removesuffix(" rows"): scores} if scores else {}
    parts = {
        "coefficients": facts.coefficients(artifact).to_dicts(),
        "groups": {feature.name: feature.group for feature in design.features if feature.group},
        "multiplier": MULTIPLIERS.get(model.link),
        "rating": artifact.rating_table().to_dicts() if model.link == "log" else None,
        "effects": [(design.names[index], slopes[index]) for index in ranked if slopes[index]],
        "shapes": charts.column_effects(artifact),
        "scored_on": scored_on,
        "diagnostics": charts.diagnostics(artifact, disclosed_scores(design, scores)) if scores else [],
        "rankings": ranking_titles(model.family),
        "scores": metrics or own_scores,
        "response": design.response_constants,
        "checks": list(zip(_PROBES, *predictions, strict=True)),
        "cautions": list(cautions(artifact)),
        "equivalents": facts.equivalents(artifact),
    }
    if model.cv and model.penalty is not None:
        named = ranked[: len(charts.COLOURS)]
        parts["error_curve"] = charts.error_curve(model.cv, model.penalty)
        parts["path"] = charts.coefficient_path(model.cv, model.penalty, named)
        parts["legend"] = list(zip((design.names[index] for index in named), charts.COLOURS, strict=False))
    return parts
