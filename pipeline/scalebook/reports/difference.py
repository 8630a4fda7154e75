"""What moved between two artifacts."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from scalebook.artifact.artifact import Artifact
from scalebook.artifact.rating import levels_in_order
from scalebook.config import INTERCEPT
from scalebook.design.design import Factor
from scalebook.design.effects import level_effects
from scalebook.design.evaluate import Values
from scalebook.design.nodes import Band
from scalebook.reports import facts

# Columns of an artifact's table, each with its name in the result.
_COMPARED = {
    "center": "center",
    "scale": "scale",
    "coefficient": "standardized",
    "original_coefficient": "original",
}


def _rows(artifact: Artifact) -> dict[str, dict[str, Any]]:
    rows = {row["feature"]: row for row in artifact.constants.iter_rows(named=True)}
    for feature in artifact.design.features:
        rows[feature.name] |= {"value": feature.value, "group": feature.group}
    if model := artifact.manifest.model:
        intercept = {"coefficient": model.intercept, "original_coefficient": model.original_intercept}
        return {INTERCEPT: intercept} | rows
    return rows


def _settings(artifact: Artifact) -> dict[str, Any]:
    manifest = artifact.manifest
    sections = artifact.config.model_dump(mode="json", exclude={"store", "output", "features"})
    settings = {"name": sections.pop("name")}
    for column, steps in artifact.config.features.items():
        sections[f"features.{column}"] = steps.model_dump(mode="json", exclude_defaults=True)
    for section, keys in sections.items():
        settings |= {f"{section}.{key}": value for key, value in (keys or {}).items()}
    for column, sentences in groupby(facts.steps(artifact), itemgetter(0)):
        settings[f"steps of {column}"] = " ".join(sentence for _, sentence in sentences)
    settings |= {f"rows.{name}": count for name, count in manifest.rows or () if count is not None}
    for factor in artifact.design.factors:
        settings[f"reference level of {factor.name}"] = factor.levels[factor.reference]
    if tariff := manifest.tariff:
        terms = tariff.model_dump(include={"loading", "minimum", "maximum", "balance"})
        terms |= {f"model {model.name}": model.id for model in tariff.models}
        terms |= {f"overrides.{own.column}.{own.level}": own.relativity for own in tariff.overrides}
        settings |= {f"tariff.{key}": value for key, value in terms.items()}
    settings |= {f"SHA-256 of {source.location}": source.sha256 for source in manifest.sources}
    if model := manifest.model:
        settings |= {"chosen penalty": model.penalty, "link": model.link, "offset": model.offset}
    return settings


def _change(name: str, old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    change: dict[str, Any] = {"feature": name}
    for column, label in _COMPARED.items():
        a, b = old.get(column), new.get(column)
        change |= {f"{label}_a": a, f"{label}_b": b}
        change[f"{label}_change"] = None if a is None or b is None else b - a
    # A feature that is scaled within groups has its centers and scales in its expression.
    by_group = bool(old.get("group") or new.get("group")) and old.get("value") != new.get("value")
    is_comparable = change["scale_change"] is not None and not by_group
    moved = by_group or any(old.get(column) != new.get(column) for column in _COMPARED)
    return change | {
        "groups_changed": by_group,
        "center_shift": change["center_change"] / old["scale"] if is_comparable else None,
        "scale_ratio": new["scale"] / old["scale"] if is_comparable else None,
        "status": "added" if not old else "removed" if not new else "changed" if moved else "same",
    }


def difference(a: Artifact, b: Artifact) -> dict[str, Any]:
    """`center_shift` is in A's training scales. Each `_change` is B minus A."""
    old, new = _rows(a), _rows(b)
    before, after = _settings(a), _settings(b)
    changed = [key for key in before | after if before.get(key) != after.get(key)]
    return {
        "a": a.id,
        "b": b.id,
        "features": [_change(name, old.get(name, {}), new.get(name, {})) for name in old | new],
        "relativities": list(_relativities(a, b)),
        "settings": [{"setting": key, "a": before.get(key), "b": after.get(key)} for key in changed],
    }


class _Effects(NamedTuple):
    """Of one factor, on the link's scale."""

    levels: list[str]
    by_level: dict[str, float]  # with the other side's levels that this one pooled or merged
    reference: str | None

    def relativity(self, level: str, base: str | None) -> float | None:
        if level not in self.by_level:
            return None
        return math.exp(
            min(self.by_level[level] - self.by_level[str(self.reference if base is None else base)], 709)
        )


def _effects(artifact: Artifact, factor: Factor, other: Artifact) -> _Effects:
    design = artifact.design
    effects = level_effects(design, factor).tolist()
    own = [index for index, feature in design.other_features.items() if feature.column == factor.name]
    if own and isinstance(factor.code, Band):
        # Two fits may share one trend differently between a slope and the bands, so the slope is counted in.
        (training,) = (
            number for number in artifact.preparation.baseline.numbers if number.column == factor.name
        )
        starts = np.array([training.minimum, *factor.code.edges])
        effects = (
            Values(len(starts), {factor.name: starts}, {}).number(design.effect_of(own)) + effects
        ).tolist()
    codes = {level: code for code, level in enumerate(factor.levels)}
    for category in design.categories:
        if category.column == factor.name:
            others = other.design.training_rows.get(factor.name, {})
            codes |= {level: code for level in others if (code := category.code_of(level)) >= 0}
    by_level = {level: effects[code] for level, code in codes.items()}
    return _Effects(levels_in_order(factor, artifact.manifest), by_level, factor.levels[factor.reference])


def _relativities(a: Artifact, b: Artifact) -> Iterator[dict[str, Any]]:
    """Of every level or band, with None where one side has no such level.

    A column in an interaction has no one relativity for a level, so it is left out.
    """
    if not all(side.manifest.model and side.model.link == "log" for side in (a, b)):
        return
    interacting = {name for side in (a, b) for names in side.config.columns.interactions for name in names}

    def by_factor(side: Artifact, other: Artifact) -> dict[str, _Effects]:
        factors = [factor for factor in side.design.factors if factor.name not in interacting]
        return {side.design.label_of(factor.name): _effects(side, factor, other) for factor in factors}

    old, new = by_factor(a, b), by_factor(b, a)
    for factor in old | new:
        before, after = (side.get(factor, _Effects([], {}, None)) for side in (old, new))
        levels = list(dict.fromkeys([*before.levels, *after.levels]))
        shared = before.by_level.keys() & after.by_level.keys()
        # With no level in common, each side keeps its own reference.
        base = next((level for level in (before.reference, *levels) if level in shared), None)
        for level in levels:
            relativities = {"a": before.relativity(level, base), "b": after.relativity(level, base)}
            yield {"factor": factor, "level": level, "base": base, **relativities}


def contract_changes(old: Artifact, new: Artifact) -> dict[str, Any]:
    """What a job that moves from one artifact to the other will need of its input, and give, differently."""
    before = {category.column: category for category in old.manifest.categories}
    after = {category.column: category for category in new.manifest.categories}
    columns = _added_and_removed(_columns_read(old), _columns_read(new))
    retyped, levels, references = {}, {}, {}
    for column in new.inputs:
        if column in old.inputs and (column in before) != (column in after):
            retyped[column] = "categorical" if column in after else "numeric"
    for column in filter(after.__contains__, before):
        if set(before[column].levels) != set(after[column].levels):
            levels[column] = _added_and_removed(before[column].levels, after[column].levels)
        if before[column].reference != after[column].reference:
            references[column] = {"before": before[column].reference, "after": after[column].reference}
    return {"columns": columns, "retyped": retyped, "levels": levels, "references": references}


def _columns_read(artifact: Artifact) -> list[str]:
    extra = artifact.preparation.baseline.extra
    return list(artifact.design.ingredients_of(*artifact.inputs, *([extra.column] if extra else [])))


def _added_and_removed(before: Sequence[str], after: Sequence[str]) -> dict[str, list[str]]:
    return {
        "added": [name for name in after if name not in before],
        "removed": [name for name in before if name not in after],
    }
