"""What moved between two artifacts."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np

from scalebook.artifact.artifact import Artifact
from scalebook.artifact.rating import relativity, title_of
from scalebook.artifact.relativities import Relativities, thinned
from scalebook.config import INTERCEPT
from scalebook.phrases import number_text
from scalebook.reports import facts

_VALUES_OF_A_CURVE = 8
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


def _common_base(old: Relativities, new: Relativities) -> tuple[dict[str, float], dict[str, float]]:
    """One policy, in each side's codes. It is A's base, unless B cannot price that."""
    before, after = dict(old.base), dict(new.base)
    for column in old.numbers.keys() & new.numbers.keys():
        if np.isfinite(new.one_way(column, np.array([before[column]]))).all():
            after[column] = before[column]
    for column in old.level_rows.keys() & new.level_rows.keys():
        axis = old.axes[column]
        codes = [_inputs(side, other, column) for side, other in ((old, new), (new, old))]
        candidates = (axis.labels[axis.base], *axis.labels, *new.axes[column].labels)
        shared = next((level for level in candidates if level in codes[0] and level in codes[1]), None)
        # With no level in common, each side keeps its own reference.
        if shared is not None:
            before[column], after[column] = codes[0][shared], codes[1][shared]
    return before, after


def _inputs(side: Relativities, other: Relativities, column: str) -> dict[str, float]:
    """By label: what one side lists of a column, and the other side's levels that it pooled."""
    if column not in side.axes:
        return {}
    axis = thinned(side.axes[column].observed, _VALUES_OF_A_CURVE)
    inputs = dict(zip(axis.labels, axis.inputs.tolist(), strict=True))
    for category in side.design.categories:
        if category.column == column and column in other.level_rows:
            codes = {level: category.code_of(level) for level in other.axes[column].labels}
            inputs |= {level: code for level, code in codes.items() if code >= 0}
    return inputs


def _relativities(a: Artifact, b: Artifact) -> Iterator[dict[str, Any]]:
    """Of each level, band and listed value against one base policy. A side that lacks it has None."""
    if not all(side.manifest.model and side.model.link == "log" for side in (a, b)):
        return
    old, new = (Relativities(side.design, side.manifest) for side in (a, b))
    bases = _common_base(old, new)
    for column in old.axes | new.axes:
        inputs = [_inputs(old, new, column), _inputs(new, old, column)]
        if column in old.numbers and column in new.numbers:
            # A curve is listed at values, which the other side can price too.
            curves = [own for own, side in zip(inputs, (old, new), strict=True) if not side.axes[column].code]
            inputs = [curves[0], curves[0]] if curves else inputs
        by_side: list[dict[str, float | None]] = []
        for side, own, base in zip((old, new), inputs, bases, strict=True):
            effects = side.one_way(column, np.array(list(own.values())), base).tolist() if own else []
            by_side.append(dict(zip(own, map(relativity, effects), strict=True)))
        first = 0 if column in old.axes else 1
        leader = (old, new)[first]
        title = title_of(leader, [leader.axes[column]]) if inputs[0] is not inputs[1] else column
        base_level = _label_at(inputs[first], bases[first][column], column in leader.numbers)
        for level in inputs[0] | inputs[1]:
            relativities = {"a": by_side[0].get(level), "b": by_side[1].get(level)}
            yield {"factor": title, "level": level, "base": base_level, **relativities}


def _label_at(inputs: Mapping[str, float], value: float, is_number: bool) -> str:
    """A band's input is its lowest value."""
    if not is_number:
        return next(label for label, code in inputs.items() if code == value)
    label, start = max(
        ((label, start) for label, start in inputs.items() if start <= value),
        key=itemgetter(1),
        default=("", value),
    )
    return label if label and label != number_text(start) else number_text(value)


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
