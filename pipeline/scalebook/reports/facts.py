"""What every report says about an artifact, as plain text and values."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

import polars as pl

from scalebook.artifact.artifact import Artifact
from scalebook.artifact.manifest import StoredTariff
from scalebook.artifact.relativities import Relativities, levels_in_order
from scalebook.config import SIDES, Split
from scalebook.design.design import Design
from scalebook.design.effects import dummies_of
from scalebook.design.levels import OTHER_LEVEL
from scalebook.phrases import counted, figure, listed, number_text
from scalebook.scoring.small_groups import FEWEST_ROWS, disclosed_scores

CONSTANT_COLUMNS = ["feature", "role", "center", "scale", "unit", "count", "missing", "minimum", "maximum"]
_SCHEMES = {
    "key": "by key",
    "row": "by row",
    "time": "in expanding windows of time",
    "column": "from a column",
}


def as_json(artifact: Artifact) -> dict[str, Any]:
    """The footer and the tables, less pooled names and the totals of small groups."""
    tables = {"constants": artifact.constants.to_dicts()}
    if artifact.manifest.model:
        tables["coefficients"] = artifact.coefficients().to_dicts()
    stored = json.loads(artifact.footer)
    if stored["format_version"] == 1:
        stored |= artifact.manifest.model_dump(
            mode="json"
        )  # with the fields that the format has since gained
    stored["steps"] = {
        column: [_without_names(text) for text in words] for column, words in stored["steps"].items()
    }
    for shown, category in zip(stored["design"]["categories"], artifact.design.categories, strict=True):
        pooled = category.pooled_names
        shown["aliases"] = [alias for alias in shown["aliases"] if alias[0] not in pooled]
    if stored["model"] and stored["model"].get("scores"):
        stored["model"]["scores"] = disclosed_scores(artifact.design, stored["model"]["scores"])
    return {"id": artifact.id, "name": artifact.config.name, **stored, **tables}


def reading_order(artifact: Artifact) -> list[int]:
    """The features' positions, with each factor's dummies in the natural order of their levels."""
    order = list(range(len(artifact.features)))
    for factor in artifact.design.factors:
        dummies = {factor.levels[code]: index for code, index in dummies_of(artifact.design, factor).items()}
        natural = [dummies[level] for level in levels_in_order(factor, artifact.manifest) if level in dummies]
        for place, index in zip(dummies.values(), natural, strict=True):
            order[place] = index
    return order


def coefficients(artifact: Artifact) -> pl.DataFrame:
    return artifact.coefficients()[[0, *(index + 1 for index in reading_order(artifact))]]


def constants(artifact: Artifact) -> pl.DataFrame:
    table = artifact.constants[CONSTANT_COLUMNS]
    order = reading_order(artifact)
    return table[[*order, *range(len(order), len(table))]]


def steps(artifact: Artifact) -> list[tuple[str, str]]:
    return [
        (column, _without_names(text)) for column, words in artifact.manifest.steps.items() for text in words
    ]


def _without_names(sentence: str) -> str:
    """Artifacts of formats 1 and 2 list the names that they pooled."""
    return re.sub(rf"(?s)(?<=training rows become {re.escape(OTHER_LEVEL)}): .*", ".", sentence)


def target_unit(design: Design) -> str | None:
    return design.units.get(design.response.column) if design.response else None


def base_policy(relativities: Relativities, columns: Iterable[str]) -> str:
    """In words. A number that has only bands is stated by its band."""
    axes = [relativities.axes[column] for column in dict.fromkeys(columns)]
    return ", ".join(f"{axis.column} {axis.labels[axis.base]}" for axis in axes)


def split_rule(split: Split) -> str:
    if split.method in ("key", "random"):
        hashed = " and ".join(split.key) or "the row number"
        within = f" of each level of {split.stratify}" if split.stratify else ""
        share = f"{100 * (split.validation or 0):g}%{within}"
        return f"{share} to validation by SHA-256 of {hashed}, seed {split.seed}"
    if split.method == "time":
        starts = [
            f"{name} from {number_text(start) if isinstance(start, float) else start}"
            for name, start in (("validation", split.validation_from), ("production", split.production_from))
            if start is not None
        ]
        return f"by {split.column}: {', '.join(starts)}"
    return f"by the column {split.column}" if split.column else "none: all of the source is training data"


def model_line(artifact: Artifact) -> str:
    model, request = artifact.model, artifact.config.model
    roles = {"exposure": model.exposure, "offset": model.offset}
    extras = [f"{role} {column}" for role, column in roles.items() if column]
    link = [] if model.link == "identity" else [f"{model.link} link"]
    if tariff := artifact.manifest.tariff:
        product = " times ".join(f"{parent.name} {parent.id[:12]}" for parent in tariff.models)
        return ", ".join([f"tariff of {product}", *extras])
    if model.origin == "attached" or request is None:
        checked = f"checked on {model.scored_on}" if model.scores else "unchecked"
        return ", ".join(["fitted elsewhere and attached", *link, *extras, checked])
    family = [f"{model.family} {model.power:g}" if model.power else model.family] if link else []
    if model.penalty is None:
        freedoms = 1 + sum(effect.degrees_of_freedom for effect in model.effects)
        return ", ".join(
            [*family, *link, *extras, "penalty auto", f"about {freedoms:.1f} degrees of freedom"]
        )
    if not model.penalty:
        return ", ".join([*family, *link, *extras, "unpenalised" if link else "least squares"])
    kind = {0.0: "ridge", 1.0: "lasso"}.get(request.l1_ratio, f"elastic net (l1_ratio {request.l1_ratio:g})")
    parts = [*family, *link, *extras, kind, f"penalty {figure(model.penalty)}"]
    if model.cv:
        parts.append(f"chosen by {request.penalty} over {model.cv.folds} folds {_SCHEMES[model.cv.scheme]}")
    if request.unpenalised:
        parts.append(f"with none on {' and '.join(request.unpenalised)}")
    return ", ".join(parts)


def overview(artifact: Artifact) -> list[tuple[str, str]]:
    manifest, design = artifact.manifest, artifact.design
    facts = {"Artifact": artifact.id}
    if rows := manifest.rows:
        facts["Rows"] = ", ".join(f"{getattr(rows, name):,} {name}" for name in SIDES if getattr(rows, name))
        if rows.unused:
            facts["Rows"] += (
                f" ({counted(rows.unused, 'training row')} unused: no weight, exposure or target)"
            )
        if rows.left_out is not None and artifact.config.data.where:  # A tariff has no condition of its own.
            facts["Where"] = f"{artifact.config.data.where} ({counted(rows.left_out, 'row')} left out)"
        facts["Split"] = split_rule(artifact.config.split)
    else:
        facts["Origin"] = "imported: the constants were learned elsewhere, from rows that are not known"
    if manifest.model:
        facts["Model"] = model_line(artifact)
    tariff = list(tariff_terms(manifest.tariff)) if manifest.tariff else []
    if factors := [factor for factor in design.factors if not factor.is_pair]:
        facts["Reference"] = ", ".join(
            f"{design.label_of(factor.name)}={factor.levels[factor.reference]}" for factor in factors
        )
    if small := [
        f"{counted(count, 'level')} of {category.column}"
        for category in manifest.categories
        if (
            count := sum(
                0 < rows < FEWEST_ROWS
                for level, rows in zip(category.levels, category.counts, strict=True)
                if level != OTHER_LEVEL
            )
        )
    ]:
        facts["Small groups"] = (
            f"{listed(small)} with fewer than {FEWEST_ROWS} training rows. Their totals are withheld; "
            f"pool_below = {FEWEST_ROWS} withholds their names and coefficients too"
        )
    if manifest.dropped:
        facts["Dropped"] = (
            f"{', '.join(dropped.column for dropped in manifest.dropped)} (constant in training)"
        )
    return [*facts.items(), *tariff]


def tariff_terms(tariff: StoredTariff) -> Iterator[tuple[str, str]]:
    yield "Loading", figure(tariff.loading)
    for label, bound in (("Minimum", tariff.minimum), ("Maximum", tariff.maximum)):
        if bound:
            yield label, f"{figure(bound)} for an exposure of 1"
    for override in tariff.overrides:
        text = (
            f"{override.column}={override.level} is {figure(override.relativity)} against "
            f"{override.reference}, where the models give {figure(override.fitted, 4)}"
        )
        if override.rows and override.rows >= FEWEST_ROWS:
            before, after = figure(override.total_before), figure(override.total_after)
            text += f". Its {override.rows:,} rows go from {before} to {after}"
        yield "Override", text
    if tariff.total is not None:
        yield (
            "Rebalanced",
            f"by a factor of {figure(tariff.balance)}, to keep a total of {figure(tariff.total)}",
        )


def lineage(artifact: Artifact, most_sources: int | None = None) -> list[tuple[str, str]]:
    manifest, config = artifact.manifest, artifact.config
    unknown = () if manifest.rows else ("ddof", "constant", "missing_target")
    scaling = [f"{key} = {value}" for key, value in config.scaling if key not in unknown]
    facts = [("Scaling", ", ".join(scaling))]
    if config.columns.weight:
        facts.append(("Weight", config.columns.weight))
    if manifest.parent:
        facts.append(("Parent", manifest.parent))
    shown = manifest.sources[:most_sources]
    for source in shown:
        version = "" if source.delta_version is None else f", Delta version {source.delta_version}"
        checksum = f", SHA-256 {source.sha256}" if source.sha256 else ""
        facts.append((source.role.capitalize(), f"{source.location}{version}{checksum}"))
    if left_out := len(manifest.sources) - len(shown):
        facts.append(("", f"and {counted(left_out, 'more file')}; --json lists them all"))
    versions = ", ".join(f"{name} {version}" for name, version in manifest.libraries.items())
    return [*facts, ("Made with", f"{versions}; format {manifest.format_version}")]
