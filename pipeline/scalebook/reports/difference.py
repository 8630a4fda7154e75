"""What moved between two artifacts."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from scalebook.artifact.artifact import Artifact
from scalebook.artifact.rating import levels_in_order
from scalebook.config import INTERCEPT
from scalebook.design.effects import level_effects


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
    config = artifact.config.model_dump(mode="json", exclude={"store", "output", "features"})
    settings = {"name": config.pop("name")}
    for column, steps in artifact.config.features.items():
        config[f"features.{column}"] = steps.model_dump(mode="json", exclude_defaults=True)
    settings |= {
        f"{section}.{key}": value for section, keys in config.items() for key, value in (keys or {}).items()
    }
    settings |= {f"steps of {column}": " ".join(words) for column, words in manifest.steps.items()}
    settings |= {f"rows.{name}": count for name, count in manifest.rows or ()}
    settings |= {
        f"reference level of {factor.name}": factor.levels[factor.reference]
        for factor in artifact.design.factors
    }
    settings |= {f"SHA-256 of {source.location}": source.sha256 for source in manifest.sources}
    if model := manifest.model:
        settings |= {"chosen penalty": model.penalty, "link": model.link, "offset": model.offset}
    return settings


def _change(name: str, old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    change: dict[str, Any] = {"feature": name}
    labels = {
        "center": "center",
        "scale": "scale",
        "coefficient": "standardized",
        "original_coefficient": "original",
    }
    for column, label in labels.items():
        a, b = old.get(column), new.get(column)
        change |= {
            f"{label}_a": a,
            f"{label}_b": b,
            f"{label}_change": None if None in (a, b) else new[column] - a,
        }
    # A feature that is scaled within groups has its centers and scales in its expression.
    by_group = bool(old.get("group") or new.get("group")) and old.get("value") != new.get("value")
    both = change["scale_change"] is not None and not by_group
    moved = by_group or any(old.get(column) != new.get(column) for column in labels)
    return change | {
        "groups_changed": by_group,
        "center_shift": change["center_change"] / old["scale"] if both else None,
        "scale_ratio": new["scale"] / old["scale"] if both else None,
        "status": "added" if not old else "removed" if not new else "changed" if moved else "same",
    }


def difference(a: Artifact, b: Artifact) -> dict[str, Any]:
    """`center_shift` is in A's training scales. Each `_change` is B minus A."""
    old = _rows(a)
    new = _rows(b)
    before = _settings(a)
    after = _settings(b)
    return {
        "a": a.id,
        "b": b.id,
        "features": [_change(name, old.get(name, {}), new.get(name, {})) for name in old | new],
        "relativities": _relativities(a, b),
        "settings": [
            {"setting": key, "a": before.get(key), "b": after.get(key)}
            for key in before | after
            if before.get(key) != after.get(key)
        ],
    }


def _relativities(a: Artifact, b: Artifact) -> list[dict[str, Any]]:
    """Of every level or band, with None where one side has no such level.

    A column in an interaction has no one relativity for a level, so it is left out.
    """
    if not all(side.manifest.model and side.model.link == "log" for side in (a, b)):
        return []
    interacting = {name for side in (a, b) for names in side.config.columns.interactions for name in names}
    old, new = (_effects(side, interacting) for side in (a, b))
    rows = []
    for factor in old | new:
        before, after = (side.get(factor, _Effects([], {}, None)) for side in (old, new))
        levels = list(dict.fromkeys([*before.levels, *after.levels]))
        shared = [level for level in (before.reference, *levels) if level in before.of and level in after.of]
        # With no level in common, each side keeps its own reference, whose effect is 0.
        base = shared[0] if shared else None
        rows += [
            {"factor": factor, "level": level, "base": base}
            | {"a": before.relativity(level, base), "b": after.relativity(level, base)}
            for level in levels
        ]
    return rows


class _Effects(NamedTuple):
    """Of one factor, on the link's scale."""

    levels: list[str]
    of: dict[str, float]  # each level, and each one that was pooled or merged into another
    reference: str | None

    def relativity(self, level: str, base: str | None) -> float | None:
        if level not in self.of:
            return None
        return math.exp(min(self.of[level] - (0 if base is None else self.of[base]), 709))


def _effects(artifact: Artifact, left_out: Collection[str]) -> dict[str, _Effects]:
    design, by_factor = artifact.design, {}
    aliases = {category.column: category.aliases for category in design.categories}
    for factor in (factor for factor in design.factors if factor.name not in left_out):
        effects = level_effects(design, factor).tolist()
        codes = dict(aliases.get(factor.name, ())) | {level: code for code, level in enumerate(factor.levels)}
        by_factor[design.label_of(factor.name)] = _Effects(
            levels_in_order(factor, artifact.manifest),
            {level: effects[code] for level, code in codes.items()},
            factor.levels[factor.reference],
        )
    return by_factor


def contract_changes(old: Artifact, new: Artifact) -> dict[str, Any]:
    """What a job that moves from one artifact to the other will need of its input, and give, differently."""
    before, after = (
        {category.column: category for category in side.manifest.categories} for side in (old, new)
    )
    shared = [column for column in before if column in after]
    levels = {column: _added_and_removed(before[column].levels, after[column].levels) for column in shared}
    references = {
        column: {"before": before[column].reference, "after": after[column].reference} for column in shared
    }
    return {
        "columns": _added_and_removed(_columns_read(old), _columns_read(new)),
        "retyped": {
            column: "categorical" if column in after else "numeric"
            for column in new.inputs
            if column in old.inputs and (column in before) != (column in after)
        },
        "levels": {column: change for column, change in levels.items() if any(change.values())},
        "references": {
            column: pair for column, pair in references.items() if pair["before"] != pair["after"]
        },
    }


def _columns_read(artifact: Artifact) -> list[str]:
    equation = artifact.design.equation
    extra = [equation.extra_column] if equation and equation.extra_column else []
    return [*artifact.inputs, *extra]


def _added_and_removed(before: Sequence[str], after: Sequence[str]) -> dict[str, list[str]]:
    return {
        "added": [name for name in after if name not in before],
        "removed": [name for name in before if name not in after],
    }
