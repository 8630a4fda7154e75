"""The report's charts."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from scalebook.artifact.artifact import Artifact
from scalebook.artifact.manifest import Curve
from scalebook.artifact.rating import levels_in_order
from scalebook.design import nodes
from scalebook.design.effects import effect
from scalebook.design.evaluate import Values
from scalebook.monitor.baseline import LevelBaseline, NumberBaseline
from scalebook.numerics.arrays import Floats
from scalebook.reports.svg import Plot

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_FITTED, _OBSERVED = COLOURS[0], "#b34700"
_MOST_CHARTS, _MOST_LEVELS, _MOST_PATHS = 60, 20, 100
Titled = tuple[str, str]


def _by_penalty(curve: Curve, chosen: float, values: Floats, label: str) -> Plot:
    plot = Plot(curve.penalty, values, "Penalty", label, logarithmic=min(curve.penalty) > 0)
    plot.rule(chosen, "chosen")
    return plot


def error_curve(curve: Curve, chosen: float) -> str:
    mean, se = np.array(curve.deviance), np.array(curve.se)
    label = f"Held-out mean {'squared error' if curve.mse else 'deviance'}"
    plot = _by_penalty(curve, chosen, np.append(mean - se, mean + se), label)
    plot.band(curve.penalty, mean - se, mean + se, COLOURS[0])
    plot.line(curve.penalty, mean, COLOURS[0])
    if len(mean) < 20:
        plot.dots(curve.penalty, mean, COLOURS[0])
    return plot.svg()


def coefficient_path(curve: Curve, chosen: float, named: list[int]) -> str:
    path = np.array(curve.path)
    plot = _by_penalty(curve, chosen, path.ravel(), "Standardized coefficient")
    for index in np.argsort(-np.abs(path).max(axis=0), kind="stable")[:_MOST_PATHS]:
        plot.line(curve.penalty, path[:, index], "#c4c9cf", 0.7)
    for index, colour in zip(named, COLOURS, strict=False):
        plot.line(curve.penalty, path[:, index], colour, 1.6)
    return plot.svg()


def column_effects(artifact: Artifact) -> list[Titled]:
    """Of the columns that have one, and if they are very many of those with the largest."""
    design, baseline = artifact.design, artifact.preparation.baseline
    sizes = {
        name: sum(abs(design.model.slopes[index]) for index in own)
        for name, own in design.features_of.items()
    }
    shown = {name for name in sorted(sizes, key=lambda name: -sizes[name])[:_MOST_CHARTS] if sizes[name]}
    charts = [(one.column, _curve(artifact, one)) for one in baseline.numbers if one.column in shown]
    factors = {factor.name for factor in design.factors}
    return charts + [
        (one.column, _bars(artifact, one)) for one in baseline.categories if one.column in shown & factors
    ]


def _effect(artifact: Artifact, column: str, values: np.ndarray) -> tuple[Floats, str]:
    """At each of the values but the last, which they are compared with; and the axis's label."""
    design, rows = artifact.design, len(values)
    numbers = {one.column: np.full(rows, one.center) for one in artifact.preparation.baseline.numbers}
    references = {factor.name: factor.reference for factor in design.factors}
    codes = {one.column: np.full(rows, references.get(one.column, 0)) for one in design.categories}
    (numbers if column in numbers else codes)[column] = values
    found = effect(design, design.features_of[column], Values(rows, numbers, codes))
    if design.model.link == "identity":
        unit = design.units.get(design.response.column) if design.response else None
        return found[:-1] - found[-1], f"Effect, in {unit}" if unit else "Effect"
    return np.exp(
        np.minimum(found[:-1] - found[-1], 700)
    ), "Relativity" if design.model.link == "log" else "Odds ratio"


def _curve(artifact: Artifact, known: NumberBaseline) -> str:
    design = artifact.design
    # A long tail would squeeze the rest, so the axis ends four scales from the center, or past the last edge.
    edges = [
        edge
        for factor in design.factors
        if factor.name == known.column and isinstance(factor.code, nodes.Band)
        for edge in factor.code.edges
    ]
    low = max(known.minimum, min([known.center - 4 * known.scale, *(edge - known.scale for edge in edges)]))
    high = min(known.maximum, max([known.center + 4 * known.scale, *(edge + known.scale for edge in edges)]))
    x = np.unique(np.clip([*np.linspace(low, high, 120), *edges, *np.nextafter(edges, -np.inf)], low, high))
    base = next((factor for factor in design.factors if factor.name == known.column), None)
    anchor = [known.minimum, *edges][base.reference] if base else known.center
    y, label = _effect(artifact, known.column, np.append(x, anchor))
    unit = design.units.get(known.column)
    plot = Plot(x, y, unit or "", label)
    ends = np.array([known.minimum, *known.edges, known.maximum])
    if known.counts and low < high:
        plot.backdrop(ends, np.array(known.counts) / np.maximum(np.diff(ends), (high - low) / 60))
    plot.line(x, y, _FITTED)
    return plot.svg()


def _commonest(artifact: Artifact, name: str, sizes: Mapping[str, float]) -> tuple[list[str], str]:
    """The levels to draw, in their natural order, and a remark if they are not all."""
    factor = next(one for one in artifact.design.factors if one.name == name)
    kept = set(sorted(sizes, key=lambda level: -sizes[level])[:_MOST_LEVELS])
    ordered = dict.fromkeys([*levels_in_order(factor, artifact.manifest), *sizes])
    remark = f"The {len(kept)} largest of {len(sizes):,} levels" if len(kept) < len(sizes) else ""
    return [level for level in ordered if level in kept], remark


def _bars(artifact: Artifact, known: LevelBaseline) -> str:
    factor = next(one for one in artifact.design.factors if one.name == known.column)
    counts = dict(zip(factor.levels, known.counts.tolist(), strict=True))
    levels, remark = _commonest(artifact, known.column, counts)
    y, label = _effect(
        artifact, known.column, np.array([*map(factor.levels.index, levels), factor.reference])
    )
    base = 0 if artifact.model.link == "identity" else 1
    plot = Plot([], np.append(y, base), remark, label, levels)
    plot.backdrop(np.arange(len(levels) + 1) - 0.5, [counts[level] for level in levels])
    plot.bars(y, base, _FITTED)
    return plot.svg()


def diagnostics(artifact: Artifact, scores: Mapping[str, Any]) -> list[Titled]:
    deciles = scores["by_decile"]
    label = "Rate" if artifact.model.exposure else "Mean"
    observed, fitted = _rates(deciles)
    both = np.append(observed, fitted)
    calibration = Plot(both, both, f"Fitted {label.lower()}", f"Observed {label.lower()}")
    calibration.line([both.min(), both.max()], [both.min(), both.max()], _FITTED, 1)
    calibration.dots(fitted, observed, _OBSERVED)
    lift = _compared(
        deciles, [str(one["decile"]) for one in deciles], "Decile of the prediction", label, joined=True
    )
    charts = [("Lift", lift), ("Calibration", calibration.svg())]
    for factor in artifact.design.factors[:_MOST_CHARTS]:
        totals = {one["level"]: one for one in scores["by_level"] if one["factor"] == factor.name}
        levels, remark = _commonest(
            artifact, factor.name, {level: one["exposure"] for level, one in totals.items()}
        )
        if levels:
            charts.append(
                (
                    factor.name,
                    _compared(
                        [totals[level] for level in levels],
                        levels,
                        remark,
                        label,
                        isinstance(factor.code, nodes.Band),
                    ),
                )
            )
    return charts


def _rates(totals: list[Mapping[str, Any]]) -> tuple[Floats, Floats]:
    exposure = np.array([one["exposure"] or np.inf for one in totals])
    return np.array([one["observed"] for one in totals]) / exposure, np.array(
        [one["fitted"] for one in totals]
    ) / exposure


def _compared(
    totals: list[Mapping[str, Any]], names: list[str], remark: str, label: str, joined: bool
) -> str:
    (observed, fitted) = _rates(totals)
    places = np.arange(len(names))
    plot = Plot([], np.append(observed, fitted), remark, label, names)
    plot.backdrop(np.arange(len(names) + 1) - 0.5, [one["exposure"] for one in totals])
    if joined:
        plot.line(places, fitted, _FITTED)
    plot.dots(places, fitted, _FITTED)
    plot.dots(places + 0.1, observed, _OBSERVED)
    return plot.svg()
