"""What every report says about an artifact, as plain text and values."""

import json
import math
from collections.abc import Iterator
from typing import Any

from scalebook.artifact.contents import Contents
from scalebook.config import PARTITIONS, Split
from scalebook.phrases import counted, figure, number_text
from scalebook.reports.coefficients import coefficient_table

_SCHEMES = {
    "key": "by key",
    "row": "by row",
    "time": "in expanding windows of time",
    "column": "from a column",
}


def as_json(contents: Contents) -> dict[str, Any]:
    tables = {"constants": contents.constants.to_dicts()}
    if contents.manifest.model:
        tables["coefficients"] = coefficient_table(contents).to_dicts()
    return {"id": contents.id, "name": contents.config.name, **json.loads(contents.footer), **tables}


def split_rule(split: Split) -> str:
    if split.method in ("key", "random"):
        what = " and ".join(split.key) or "the row number"
        return f"{100 * (split.validation or 0):g}% to validation by SHA-256 of {what}, seed {split.seed}"
    if split.method == "time":
        starts = {"validation": split.validation_from, "production": split.production_from}
        shown = {
            name: number_text(at) if isinstance(at, float) else at
            for name, at in starts.items()
            if at is not None
        }
        return f"by {split.column}: " + ", ".join(f"{name} from {at}" for name, at in shown.items())
    return f"by the column {split.column}" if split.column else "none: all of the source is training data"


def model_line(contents: Contents) -> str:
    model, request = contents.model, contents.config.model
    if model.penalty is None or request is None:
        link = "" if model.link == "identity" else f", {model.link} link"
        return f"fitted elsewhere and attached{link}{f', offset {model.offset}' if model.offset else ''}"
    if not model.penalty:
        return "least squares"
    kind = {0.0: "ridge", 1.0: "lasso"}.get(request.l1_ratio, f"elastic net (l1_ratio {request.l1_ratio:g})")
    line = f"{kind}, penalty {figure(model.penalty)}"
    if model.cv:
        line += f", chosen by {request.penalty} over {model.cv.folds} folds {_SCHEMES[model.cv.scheme]}"
    return line


def overview(contents: Contents) -> list[tuple[str, str]]:
    manifest, config = contents.manifest, contents.config
    facts = [("Artifact", contents.id)]
    if rows := manifest.rows:
        counts = ", ".join(f"{getattr(rows, name):,} {name}" for name in PARTITIONS if getattr(rows, name))
        unused = (
            f" ({counted(rows.unused, 'training row')} unused: weight 0 or no target)" if rows.unused else ""
        )
        facts += [("Rows", counts + unused), ("Split", split_rule(config.split))]
    else:
        facts.append(
            ("Origin", "imported: the constants were learned elsewhere, from rows that are not known")
        )
    if manifest.model:
        facts.append(("Model", model_line(contents)))
    if manifest.categories:
        facts.append(("Reference", ", ".join(f"{one.column}={one.reference}" for one in manifest.categories)))
    if manifest.dropped:
        facts.append(
            ("Dropped", f"{', '.join(one.column for one in manifest.dropped)} (constant in training)")
        )
    return facts


def lineage(contents: Contents, most_sources: int | None = None) -> list[tuple[str, str]]:
    manifest, config = contents.manifest, contents.config
    unknown = () if manifest.rows else ("ddof", "constant", "missing_target")
    facts = [
        ("Scaling", ", ".join(f"{key} = {value}" for key, value in config.scaling if key not in unknown))
    ]
    if config.columns.weight:
        facts.append(("Weight", config.columns.weight))
    if manifest.parent:
        facts.append(("Parent", manifest.parent))
    for source in manifest.sources[:most_sources]:
        version = "" if source.delta_version is None else f", Delta version {source.delta_version}"
        checksum = f", SHA-256 {source.sha256}" if source.sha256 else ""
        facts.append((source.role.capitalize(), f"{source.location}{version}{checksum}"))
    if most_sources and len(manifest.sources) > most_sources:
        facts.append(
            ("", f"and {counted(len(manifest.sources) - most_sources, 'more file')}; --json lists them all")
        )
    versions = ", ".join(f"{name} {version}" for name, version in manifest.libraries.items())
    return [*facts, ("Made with", f"{versions}; format {manifest.format_version}")]


def cautions(contents: Contents) -> Iterator[str]:
    model, config, training = contents.manifest.model, contents.config, contents.manifest.training
    if model is None:
        return
    if model.cv and model.cv.at_edge and len(model.cv.penalty) > 1:
        start = f"the best penalty, {figure(model.cv.best)}, is the {model.cv.at_edge} of the grid"
        if config.model and config.model.grid:
            yield f"{start}, so a better one may lie past that end. Extend model.grid."
        elif model.cv.at_edge == "largest":
            yield f"{start}: at this end the features predict no better than the mean."
        else:
            yield f"{start}: at this end the fit is practically least squares."
    if (
        model.cv
        and config.model
        and isinstance(config.model.folds, int)
        and model.cv.folds < config.model.folds
    ):
        yield f"only {counted(model.cv.folds, 'fold')} of the {config.model.folds} asked for had rows."
    if not model.unique:
        yield (
            "some features are exactly dependent, so other coefficients would fit the training rows as well."
        )
    spread = training and training.target_deviation
    if spread and model.link == "identity" and model.conversion_error > 1e-6 * spread:
        yield (
            f"in original units the equation loses digits (up to {figure(model.conversion_error, 2)}), "
            "because a "
            "feature is far from 0 for its scale. `predict` uses the standardized form, which does not."
        )


def equivalents(contents: Contents) -> list[tuple[str, str]]:
    """The arguments that give the same fit in other tools, on the scaled training rows."""
    model, training = contents.model, contents.manifest.training
    if model.penalty is None or model.l1_ratio is None or training is None:
        return []
    penalty, ratio = model.penalty, model.l1_ratio
    if not penalty:
        return [("scikit-learn", "LinearRegression()"), ("R", "lm()")]
    scikit = f"ElasticNet(alpha={penalty!r}, l1_ratio={ratio!r}, tol=1e-12, max_iter=1_000_000)"
    if not ratio:
        scikit = f"Ridge(alpha={penalty * training.weight!r})"
    # glmnet divides the response by its deviation, which rescales the L2 term alone.
    l1, l2 = penalty * ratio, penalty * (1 - ratio) * (training.target_deviation or 0) / contents.response[1]
    alpha = l1 / (l1 + l2) if l1 + l2 else math.nan
    glmnet = f"glmnet(z, w, alpha = {alpha!r}, lambda = {l1 + l2!r}, standardize = FALSE, thresh = 1e-20)"
    return [("scikit-learn", scikit), ("glmnet", glmnet)]
