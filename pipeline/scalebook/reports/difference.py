"""What moved between two artifacts."""

from collections.abc import Mapping, Sequence
from typing import Any

from scalebook.artifact.contents import Contents
from scalebook.config import INTERCEPT


def _rows(contents: Contents) -> dict[str, dict[str, Any]]:
    rows = {row["feature"]: row for row in contents.constants.iter_rows(named=True)}
    if model := contents.manifest.model:
        intercept = {"coefficient": model.intercept, "original_coefficient": model.original_intercept}
        return {INTERCEPT: intercept} | rows
    return rows


def _settings(contents: Contents) -> dict[str, Any]:
    manifest = contents.manifest
    config = manifest.config.model_dump(mode="json", exclude={"store": True, "output": True})
    found = {"name": config.pop("name")}
    found |= {
        f"{section}.{key}": value for section, keys in config.items() for key, value in (keys or {}).items()
    }
    found |= {f"rows.{name}": count for name, count in manifest.rows or ()}
    found |= {f"reference level of {one.column}": one.reference for one in manifest.categories}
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
    both = change["scale_change"] is not None
    moved = any(old.get(column) != new.get(column) for column in labels)
    return change | {
        "center_shift": change["center_change"] / old["scale"] if both else None,
        "scale_ratio": new["scale"] / old["scale"] if both else None,
        "status": "added" if not old else "removed" if not new else "changed" if moved else "same",
    }


def difference(a: Contents, b: Contents) -> dict[str, Any]:
    """`center_shift` is in A's training scales. Each `_change` is B minus A."""
    old, new, before, after = _rows(a), _rows(b), _settings(a), _settings(b)
    return {
        "a": a.id,
        "b": b.id,
        "features": [_change(name, old.get(name, {}), new.get(name, {})) for name in old | new],
        "settings": [
            {"setting": key, "a": before.get(key), "b": after.get(key)}
            for key in before | after
            if before.get(key) != after.get(key)
        ],
    }


def contract_changes(old: Contents, new: Contents) -> dict[str, Any]:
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


def _columns_read(contents: Contents) -> list[str]:
    model = contents.manifest.model
    return [*contents.inputs, *([model.offset] if model and model.offset else [])]


def _added_and_removed(before: Sequence[str], after: Sequence[str]) -> dict[str, list[str]]:
    return {
        "added": [name for name in after if name not in before],
        "removed": [name for name in before if name not in after],
    }
