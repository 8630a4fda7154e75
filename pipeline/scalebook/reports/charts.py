"""The report's charts."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from scalebook.artifact.artifact import Artifact
from scalebook.artifact.manifest import Curve, Effect
from scalebook.artifact.rating import levels_in_order
from scalebook.design import nodes
from scalebook.design.design import Factor
from scalebook.monitor.baseline import LevelBaseline, NumberBaseline
from scalebook.numerics.arrays import Floats
from scalebook.reports import facts
from scalebook.reports.svg import Plot

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_FITTED, _OBSERVED = COLOURS[0], "#b34700"
_MOST_CHARTS, _MOST_LEVELS, _MOST_PATHS = 60, 20, 100
Titled = tuple[str, str]
Totals = Mapping[str, Any]  # of a decile or a level


def _by_penalty(curve: Curve, chosen: float, values: Floats, label: str) -> Plot:
    plot = Plot(curve.penalty, values, "Penalty", label, log_x=min(curve.penalty) > 0)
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
    """Of the columns that have an effect. Of very many, only the largest are drawn."""
    design, baseline = artifact.design, artifact.preparation.baseline
    slopes = np.abs(design.model.slopes)
    sizes = {column: slopes[positions].sum() for column, positions in design.features_of.items()}
    shown = {column for column in _largest(sizes, _MOST_CHARTS) if sizes[column]}
    factors = {factor.name: factor for factor in design.factors}
    tuned = {effect.name: effect for effect in artifact.model.effects if effect.effects}
    charts = []
    for number in baseline.numbers:
        if number.column in shown and number.column in tuned:
            charts.append(_with_its_band(artifact, tuned[number.column], factors.get(number.column)))
        elif number.column in shown:
            charts.append((number.column, _curve(artifact, number, factors.get(number.column))))
    for category in baseline.categories:
        if category.column in shown and category.column in tuned:
            charts.append(_with_its_band(artifact, tuned[category.column], factors[category.column]))
        elif category.column in shown and category.column in factors:
            charts.append((category.column, _bars(artifact, category, factors[category.column])))
    return charts


def _with_its_band(artifact: Artifact, effect: Effect, factor: Factor | None) -> Titled:
    """An effect that penalty = "auto" chose, about its mean."""
    link = artifact.model.link
    linear = np.array(effect.effects) + np.outer([-1.96, 0, 1.96], effect.std_errors)
    curves = linear if link == "identity" else np.exp(np.minimum(linear, 700))
    label = {"identity": "Effect", "log": "Relativity", "logit": "Odds ratio"}[link]
    if effect.at:
        plot, places = Plot(effect.at, curves.ravel(), "", label), np.array(effect.at)
        plot.line(places, curves[1], _FITTED)
    else:
        assert factor is not None
        sizes = dict(zip(factor.levels, -np.array(effect.std_errors), strict=True))
        levels, remark = _commonest(artifact, factor, sizes)
        curves = curves[:, [factor.levels.index(level) for level in levels]]
        plot, places = Plot(levels, curves.ravel(), remark, label), np.arange(len(levels))
        plot.dots(places, curves[1], _FITTED)
    plot.band(places, curves[0], curves[2], _FITTED)
    return f"{effect.name}, {effect.degrees_of_freedom:.1f} degrees of freedom", plot.svg()


def _largest(sizes: Mapping[str, float], count: int) -> list[str]:
    return sorted(sizes, key=lambda name: -sizes[name])[:count]


def _effect(artifact: Artifact, column: str, inputs: np.ndarray, base: float) -> tuple[Floats, str]:
    """Of each of these numbers or codes against the base, and the label of its axis."""
    design = artifact.design
    rows = facts.typical_rows(artifact, len(inputs) + 1)
    cells = rows.numbers[column] if column in rows.numbers else rows.codes[column]
    cells[:] = [*inputs, base]
    linear = rows.number(design.effect_of(design.features_of[column]))
    effects = linear[:-1] - linear[-1]
    if design.model.link == "identity":
        unit = facts.target_unit(design)
        return effects, f"Effect, in {unit}" if unit else "Effect"
    return np.exp(np.minimum(effects, 700)), "Relativity" if design.model.link == "log" else "Odds ratio"


def _curve(artifact: Artifact, training: NumberBaseline, bands: Factor | None) -> str:
    edges = np.array(bands.code.edges if bands and isinstance(bands.code, nodes.Band) else [])
    # A long tail would squeeze the rest, so the axis ends four scales from the center, or past the last edge.
    reach = [training.center - 4 * training.scale, training.center + 4 * training.scale]
    reach += [*(edges - training.scale), *(edges + training.scale)]
    low, high = max(training.minimum, min(reach)), min(training.maximum, max(reach))
    x = np.unique(np.clip([*np.linspace(low, high, 120), *edges, *np.nextafter(edges, -np.inf)], low, high))
    base = [training.minimum, *edges][bands.reference] if bands else training.center
    y, label = _effect(artifact, training.column, x, base)
    plot = Plot(x, y, artifact.design.units.get(training.column, ""), label)
    if training.counts and low < high:
        ends = np.array([training.minimum, *training.edges, training.maximum])
        plot.backdrop(np.array(training.counts) / np.maximum(np.diff(ends), (high - low) / 60), ends)
    plot.line(x, y, _FITTED)
    return plot.svg()


def _commonest(artifact: Artifact, factor: Factor, sizes: Mapping[str, float]) -> tuple[list[str], str]:
    """The levels to draw, in their natural order, and a remark if they are not all."""
    kept = _largest(sizes, _MOST_LEVELS)
    ordered = dict.fromkeys([*levels_in_order(factor, artifact.manifest), *sizes])
    remark = f"The {len(kept)} largest of {len(sizes):,} levels" if len(kept) < len(sizes) else ""
    return [level for level in ordered if level in kept], remark


def _bars(artifact: Artifact, training: LevelBaseline, factor: Factor) -> str:
    counts = dict(zip(factor.levels, training.counts.tolist(), strict=True))
    levels, remark = _commonest(artifact, factor, counts)
    codes = np.array([factor.levels.index(level) for level in levels])
    y, label = _effect(artifact, factor.name, codes, factor.reference)
    base = 0 if artifact.model.link == "identity" else 1
    plot = Plot(levels, np.append(y, base), remark, label)
    plot.backdrop([counts[level] for level in levels])
    plot.bars(y, base, _FITTED)
    return plot.svg()


def diagnostics(artifact: Artifact, scores: Mapping[str, Any]) -> list[Titled]:
    deciles = {str(totals["decile"]): totals for totals in scores["by_decile"]}
    label = "Rate" if artifact.model.exposure else "Mean"
    observed, fitted = _rates(scores["by_decile"])
    both = np.append(observed, fitted)
    calibration = Plot(both, both, f"Fitted {label.lower()}", f"Observed {label.lower()}")
    calibration.line([both.min(), both.max()], [both.min(), both.max()], _FITTED, 1)
    calibration.dots(fitted, observed, _OBSERVED)
    lift = _compared(deciles, "Decile of the prediction", label, is_joined=True)
    charts = [("Lift", lift), ("Calibration", calibration.svg())]
    for factor in artifact.design.factors[:_MOST_CHARTS]:
        by_level = {
            totals["level"]: totals for totals in scores["by_level"] if totals["factor"] == factor.name
        }
        exposures = {level: totals["exposure"] for level, totals in by_level.items()}
        levels, remark = _commonest(artifact, factor, exposures)
        if levels:
            shown = {level: by_level[level] for level in levels}
            charts.append((factor.name, _compared(shown, remark, label, isinstance(factor.code, nodes.Band))))
    return charts


def _rates(groups: Sequence[Totals]) -> Floats:
    """A row of the observed rates, and one of the fitted."""
    exposures = np.array([totals["exposure"] or np.inf for totals in groups])
    return np.asarray([[totals[key] for totals in groups] for key in ("observed", "fitted")] / exposures)


def _compared(groups: Mapping[str, Totals], remark: str, label: str, is_joined: bool) -> str:
    observed, fitted = _rates(list(groups.values()))
    places = np.arange(len(groups))
    plot = Plot(list(groups), np.append(observed, fitted), remark, label)
    plot.backdrop([totals["exposure"] for totals in groups.values()])
    if is_joined:
        plot.line(places, fitted, _FITTED)
    plot.dots(places, fitted, _FITTED)
    plot.dots(places + 0.1, observed, _OBSERVED)
    return plot.svg()
