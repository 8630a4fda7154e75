"""report.html: one file that opens offline and prints."""

import math
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

import numpy as np

from scalebook import limits
from scalebook.artifact.artifact import Artifact
from scalebook.artifact.coefficients import MULTIPLIERS
from scalebook.artifact.conversion import both_predictions
from scalebook.artifact.relativities import Relativities
from scalebook.design.effects import original_slopes
from scalebook.phrases import figure, percent
from scalebook.reports import charts, facts
from scalebook.reports.cautions import cautions
from scalebook.reports.equivalents import equivalents
from scalebook.reports.importance import importances
from scalebook.reports.panels import Panels
from scalebook.reports.templating import template
from scalebook.scoring.ranking import ranking_titles
from scalebook.scoring.small_groups import disclosed_scores

_PROBES = ("Every feature at its center", "At its minimum", "At its maximum", "Minima and maxima in turn")
_SMALL_MODEL = 25  # features


def page(artifact: Artifact, run: Mapping[str, Any]) -> str:
    metrics = run.get("metrics", {})
    return template("report.html").render(
        config=artifact.config,
        id=artifact.id,
        overview=facts.overview(artifact),
        lineage=facts.lineage(artifact),
        constants=facts.constants(artifact).to_dicts(),
        has_levels=bool(artifact.design.factors),
        steps=facts.steps(artifact),
        metrics=metrics,
        drift=run.get("drift") or {},
        shared_keys=run.get("shared_keys"),
        model=artifact.manifest.model,
        **(_findings(artifact, metrics) | _equation(artifact) if artifact.manifest.model else {}),
    )


def _findings(artifact: Artifact, metrics: Mapping[str, Any]) -> dict[str, Any]:
    """How good the model is, which columns matter, and what each does."""
    model, design = artifact.model, artifact.design
    # Rows that the model has not seen say most about it.
    scores, scored_on = model.scores or {}, model.scored_on
    if metrics.get("validation", {}).get("by_decile"):
        scores, scored_on = metrics["validation"], "the validation rows"
    scores = disclosed_scores(design, scores)
    own_scores = {str(scored_on).removeprefix("the ").removesuffix(" rows"): scores} if scores else {}
    relativities = Relativities(design, artifact.manifest)
    panels, sizes = Panels(artifact, relativities, scores), importances(relativities)
    slopes = design.model.slopes
    active = [term for term, positions in relativities.terms.items() if any(slopes[at] for at in positions)]
    in_use = {column for term in active for column in term}
    ranked = [column for column in sizes if column in in_use]
    pairs = [term for term in active if len(term) > 1]
    return {
        "scored_on": scored_on if scores else None,
        "headlines": list(_headlines(artifact, scores)) if scores else [],
        "scores": metrics or own_scores,
        "rankings": ranking_titles(model.family),
        "diagnostics": charts.lift_and_calibration(scores.get("by_decile", []), panels.rate_title),
        "withheld": scores.get("withheld_levels", 0),
        "importances": [
            (column, sizes[column], _typical_effect(artifact, sizes[column])) for column in ranked
        ],
        "idle": [column for column in relativities.axes if column not in in_use],
        "most_panels": limits.PANELS,
        "panels": [panels.of_column(column) for column in ranked[: limits.PANELS]],
        "pairs": [panels.of_pair(term) for term in pairs[: limits.PANELS]],
        "pair_count": len(pairs),
        "base_policy": facts.base_policy(relativities, relativities.axes),
        "base_of_pairs": facts.base_policy(relativities, chain.from_iterable(pairs)),
        "rating": _rating(artifact, relativities) if model.link == "log" else None,
        "cautions": list(cautions(artifact)),
    }


def _headlines(artifact: Artifact, scores: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Each figure with its title."""
    model = artifact.model
    if model.link == "identity":
        if scores.get("r2") is not None:
            yield f"{scores['r2']:z.3f}", "R²"
        unit = facts.target_unit(artifact.design)
        yield figure(scores.get("rmse"), 4), f"RMSE, in {unit}" if unit else "RMSE"
    else:
        if scores.get("null_deviance") and scores.get("deviance") is not None:
            yield percent(1 - scores["deviance"] / scores["null_deviance"]), "less deviance than a constant"
        key = "auc" if model.family == "binomial" else "gini"
        if scores.get(key) is not None:
            yield f"{scores[key]:z.3f}", ranking_titles(model.family)[key]
    # Under squared error the totals may be near 0, and then their ratio means nothing.
    if scores.get("gini") is not None and scores.get("fitted") and scores.get("observed"):
        yield f"{scores['observed'] / scores['fitted']:.3f}", "observed ÷ fitted"
    yield f"{scores['rows']:,}", "rows"


def _typical_effect(artifact: Artifact, deviation: float) -> str:
    if artifact.model.link == "identity":
        return f"± {figure(deviation, 3)} {facts.target_unit(artifact.design) or ''}"
    return f"\N{MULTIPLICATION SIGN} {math.exp(min(deviation, 50)):.2f}"


def _rating(artifact: Artifact, relativities: Relativities) -> dict[str, Any]:
    """The rating table's rows. Those of a two-way table are laid out as one."""
    base, *rows = artifact.rating_table().to_dicts()
    listed, grids, start = [base], [], 0
    for table in relativities.tables():
        cells, start = rows[start : start + table.effects.size], start + table.effects.size
        if len(table.axes) != 2:
            listed += cells
            continue
        down, across = table.axes
        places = np.arange(len(cells)).reshape(table.effects.shape)
        if len(across.labels) > len(down.labels):  # A page has more room for rows than for columns.
            down, across, places = across, down, places.T
        lines = [(label, [cells[at] for at in row]) for label, row in zip(down.labels, places, strict=True)]
        grids.append({"columns": (down.column, across.column), "across": across.labels, "lines": lines})
    return {"rows": listed, "grids": grids}


def _is_small_and_plain(artifact: Artifact) -> bool:
    """Is it a small ridge, lasso or least-squares fit, each of whose coefficients can be read alone?"""
    model, config = artifact.model, artifact.config
    has_splines = any(steps.spline for steps in config.features.values())
    if model.effects or config.has_shapes or config.columns.interactions or has_splines:
        return False
    return len(artifact.features) <= _SMALL_MODEL and (model.link == "identity" or bool(model.penalty))


def _equation(artifact: Artifact) -> dict[str, Any]:
    """The coefficients, and how they were found."""
    model, design = artifact.model, artifact.design
    slopes = np.array(design.model.slopes)
    predictions = both_predictions(
        artifact.constants.filter(role="predictor"),
        design.response_constants,
        (model.intercept, slopes),
        (model.original_intercept, original_slopes(design)),
    )
    parts = {
        "leads_with_coefficients": _is_small_and_plain(artifact),
        "coefficients": facts.coefficients(artifact).to_dicts(),
        "groups": {
            feature.name: feature.group for feature in design.other_features.values() if feature.group
        },
        "multiplier": MULTIPLIERS.get(model.link),
        "response": design.response_constants,
        "checks": list(zip(_PROBES, *predictions, strict=True)),
        "equivalents": equivalents(artifact),
        "is_tariff": artifact.manifest.tariff is not None,
        "tariff_terms": list(facts.tariff_terms(artifact.manifest.tariff))
        if artifact.manifest.tariff
        else [],
    }
    if model.cv and model.penalty is not None:
        named = np.argsort(-np.abs(slopes), kind="stable")[: len(charts.COLOURS)].tolist()
        parts["error_curve"] = charts.error_curve(model.cv, model.penalty)
        parts["path"] = charts.coefficient_path(model.cv, model.penalty, named)
        parts["legend"] = list(zip((design.names[index] for index in named), charts.COLOURS, strict=False))
    return parts
