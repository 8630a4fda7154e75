"""What moved between two artifacts."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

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
    config = artifact.config.model_dump(mode="json", exclude={"store": True, "output": True})
    found = {"name": config.pop("name")}
    found |= {
        f"{section}.{key}": value for section, keys in config.items() for key, value in (keys or {}).items()
    }
    found |= {f"steps of {column}": " ".join(words) for column, words in manifest.steps.items()}
    found |= {f"rows.{name}": count for name, count in manifest.rows or ()}
    found |= {f"reference level of {one.name}": one.levels[one.reference] for one in artifact.design.factors}
    found |= {f"SHA-256 of {one.location}": one.sha256 for one in manifest.sources}
    if model := manifest.model:
        found |= {"chosen penalty": model.penalty, "link": model.link, "offset": model.offset}
    return found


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
    """Of the levels that both have, on a common base: A's reference level, if B has it too.

    A column in an interaction has no one relativity for a level, so it is left out.
    """
    if not all(side.manifest.model and side.model.link == "log" for side in (a, b)):
        return []
    old, new = (
        {
            one.name: dict(zip(one.levels, level_effects(side.design, one).tolist(), strict=True))
            for one in side.design.factors
        }
        for side in (a, b)
    )
    found = []
    interacting = {name for side in (a, b) for names in side.config.columns.interactions for name in names}
    for factor in (one for one in a.design.factors if one.name not in interacting):
        before, after = old[factor.name], new.get(factor.name, {})
        shared = [level for level in levels_in_order(factor, a.manifest) if level in after]
        base = (
            factor.levels[factor.reference]
            if factor.levels[factor.reference] in after
            else next(iter(shared), "")
        )
        found += [
            {"factor": factor.name, "level": level, "base": base}
            | {
                side: math.exp(min(effects[level] - effects[base], 709))
                for side, effects in (("a", before), ("b", after))
            }
            for level in shared
        ]
    return found


def contract_changes(old: Artifact, new: Artifact) -> dict[str, Any]:
    """What a job that moves from one artifact to the other will need of its input, and give, differently."""
    before, after = ({one.column: one for one in side.manifest.categories} for side in (old, new))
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
