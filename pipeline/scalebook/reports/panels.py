"""A panel for each column: its effect, and observed against fitted over the exposure. Pairs are heat maps."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from scalebook.artifact import real_values
from scalebook.artifact.artifact import Artifact
from scalebook.artifact.relativities import Axis, Relativities
from scalebook.design.axes import band_starts, labels_of
from scalebook.design.levels import MISSING_LEVEL
from scalebook.monitor.baseline import NumberBaseline
from scalebook.numerics.arrays import Floats
from scalebook.phrases import figure, number_text
from scalebook.reports.charts import FITTED, Totals, compare, rates
from scalebook.reports.effects import DrawnEffect, DrawnEffects
from scalebook.reports.svg import Plot, heat_map

_MOST_LEVELS = 30
_FEW_VALUES = 12  # A number with no more values or bands is drawn as levels are.
_SKEW = 20  # An axis is logarithmic if its top is so many times the median.
_SCALES = 5  # Any other ends so many scales from the center, since a long tail would squeeze the rest.
_NARROWEST, _LEAST_EXPOSURE = 1 / 25, 0.005  # Bands are joined until they have these shares of the whole.


@dataclass(frozen=True)
class Panel:
    title: str
    remarks: list[str]
    charts: list[str]


class _Span(NamedTuple):
    """The totals of a number's values from `low` to below `high`."""

    low: float
    high: float
    totals: Totals


class _Scale(NamedTuple):
    """The part of a number's range that is drawn."""

    low: float
    high: float
    is_log: bool

    def share(self, value: float) -> float:
        ends = np.array([self.low, min(max(value, self.low), self.high), self.high])
        low, middle, high = np.log(ends) if self.is_log else ends
        return float((middle - low) / (high - low))

    def at(self, shares: Floats) -> Floats:
        if self.is_log:
            return np.asarray(self.low * (self.high / self.low) ** shares)
        return self.low + shares * (self.high - self.low)


class Panels:
    def __init__(self, artifact: Artifact, relativities: Relativities, scores: Mapping[str, Any]) -> None:
        self._units, self._relativities = artifact.design.units, relativities
        self._effects = DrawnEffects(artifact, relativities)
        self.rate_title = "Rate" if artifact.model.exposure else "Mean"
        self._totals: dict[str, dict[str, Totals]] = defaultdict(dict)
        for totals in scores.get("by_level", ()):
            self._totals[totals["factor"]][totals["level"]] = totals
        for totals in scores.get("by_column", ()):
            self._totals[totals["column"]][totals["level"]] = totals

    def of_column(self, column: str) -> Panel:
        axis = self._relativities.axes[column]
        remarks = self._freedom([column])
        if column in self._relativities.level_rows:
            charts = self._as_levels(self._commonest(axis, remarks), self._totals[column], remarks)
        elif len(axis.observed.labels) <= _FEW_VALUES:
            axis = self._plainly(axis)
            charts = self._as_levels(axis, self._by_label(axis), remarks)
        else:
            charts = self._as_curve(axis, remarks)
        return Panel(column, remarks, charts)

    def of_pair(self, term: tuple[str, ...]) -> Panel:
        """Of more than two columns, the first two are drawn, at the last entry of each of the others."""
        table, is_about_mean = self._effects.of_term(term)
        remarks = self._freedom(sorted(self._effects.names_in(term)))
        sides = [self._plainly(axis) for axis in table.axes[:2]]
        rows, columns = (self._commonest(axis, remarks) for axis in sides)
        places = [
            [whole.labels.index(label) for label in shown.labels]
            for whole, shown in zip(sides, (rows, columns), strict=True)
        ]
        effects = table.effects[np.ix_(*places)]
        for axis in table.axes[2:]:
            last = len(axis.observed.labels) - 1
            place = last if last != axis.base else 0
            effects = effects[:, :, place]
            remarks.append(f"at {axis.column} {axis.labels[place]}")
        remarks.append("about its mean" if is_about_mean else "against the base policy")
        chart = heat_map(effects, (rows.labels, columns.labels), term, self._effects.text)
        return Panel(" and ".join(term), remarks, [chart])

    def _freedom(self, names: Sequence[str]) -> list[str]:
        tuned = [self._effects.tuned[name] for name in names if name in self._effects.tuned]
        return [
            f"{effect.kind}, about {effect.degrees_of_freedom:.1f} degrees of freedom" for effect in tuned
        ]

    def _plainly(self, axis: Axis) -> Axis:
        """A band that holds one whole number is called by it."""
        training = self._relativities.numbers.get(axis.column)
        if training is None or axis.code is None or not real_values.is_whole(training):
            return axis
        labels, starts = list(axis.labels), np.ceil(axis.observed.inputs)
        for band in np.flatnonzero(np.diff(starts, append=training.maximum + 1) == 1):
            labels[band] = number_text(starts[band])
        return replace(axis, labels=tuple(labels))

    def _commonest(self, axis: Axis, remarks: list[str]) -> Axis:
        """Of very many bands, evenly spaced ones."""
        count = len(axis.labels)
        if count <= _MOST_LEVELS:
            return axis
        if axis.column in self._relativities.level_rows:
            rows = self._relativities.level_rows[axis.column][axis.inputs.astype(np.int64)]
            kept = np.sort(np.argsort(-rows, kind="stable")[:_MOST_LEVELS])
            remarks.append(f"the {_MOST_LEVELS} largest of the {count:,} levels of {axis.column}")
        else:
            kept = np.linspace(0, count - 1, _MOST_LEVELS).round().astype(np.int64)
            remarks.append(f"{_MOST_LEVELS} of the {count:,} bands of {axis.column}")
        return Axis(axis.column, tuple(axis.labels[place] for place in kept), axis.inputs[kept], 0, axis.code)

    def _effect_plot(
        self, x: Floats | list[str], drawn: DrawnEffect, x_label: str, log_x: bool = False
    ) -> Plot:
        """A wide band is cut off, so that it does not flatten the effect."""
        effects = np.append(drawn.effects[np.isfinite(drawn.effects)], 0)
        least_reach = 0.05 * self._effects.neutral  # A relativity of 1.001 should look like none.
        ends = [min(effects.min(), -least_reach), max(effects.max(), least_reach)]
        if drawn.margins is not None:
            room = (ends[1] - ends[0]) * (0.35 if drawn.is_about_mean else 1)
            outer = [np.nanmin(drawn.effects - drawn.margins), np.nanmax(drawn.effects + drawn.margins)]
            ends += np.clip(outer, ends[0] - room, ends[1] + room).tolist()
        plot = Plot(x, self._effects.shown(np.array(ends)), x_label, self._effects.title, log_x)
        plot.level(self._effects.neutral)
        return plot

    def _band(self, drawn: DrawnEffect) -> tuple[Floats, Floats] | None:
        if drawn.margins is None:
            return None
        return self._effects.shown(drawn.effects - drawn.margins), self._effects.shown(
            drawn.effects + drawn.margins
        )

    def _drawn(self, column: str, inputs: Floats, remarks: list[str]) -> DrawnEffect:
        drawn, axis = self._effects.of_column(column, inputs), self._relativities.axes[column]
        against = f"against {axis.labels[axis.base]}"
        if len(self._relativities.terms_of[column]) > 1:
            against += ", with the other columns at the base policy"
        remarks.append("about its mean" if drawn.is_about_mean else against)
        return drawn

    def _as_levels(self, axis: Axis, totals: Mapping[str, Totals], remarks: list[str]) -> list[str]:
        drawn, labels = self._drawn(axis.column, axis.inputs, remarks), list(axis.labels)
        unit = self._units.get(axis.column, "")
        if np.isnan(axis.inputs[-1]) and drawn.margins is not None:
            drawn.margins[-1] = 0  # A missing number has no standard error of its own.
        effect = self._effect_plot(labels, drawn, unit)
        if band := self._band(drawn):
            effect.intervals(*band, FITTED)
        effect.dots(np.arange(len(labels)), self._effects.shown(drawn.effects), FITTED)
        if axis.column in self._relativities.level_rows:
            totals = {label: totals[label] for label in labels if label in totals}
            if not totals:
                effect.backdrop(self._relativities.level_rows[axis.column][axis.inputs.astype(np.int64)])
        if not totals:
            return [effect.svg()]
        groups = list(totals.values())
        fit = Plot(list(totals), rates(groups).ravel(), unit, self.rate_title)
        fit.backdrop([group["exposure"] for group in groups])
        compare(fit, np.arange(len(groups)), groups)
        return [effect.svg(), fit.svg()]

    def _spans(self, column: str) -> list[_Span]:
        """Those whose totals are disclosed: of the number's own bands, or else of its training deciles."""
        if bands := self._relativities.bands.get(column):
            edges = bands.edges
            labels = tuple(bands.factor.levels[code] for code in bands.codes_at(band_starts(edges)))
        else:
            edges = self._relativities.numbers[column].edges
            labels = labels_of(edges)
        spans = zip((-math.inf, *edges), (*edges, math.inf), labels, strict=True)
        totals = self._totals[column]
        return [_Span(low, high, totals[label]) for low, high, label in spans if label in totals]

    def _by_label(self, axis: Axis) -> dict[str, Totals]:
        by_label = {}
        for low, high, totals in self._spans(axis.column):
            within = [
                label for label, value in zip(axis.labels, axis.inputs, strict=True) if low <= value < high
            ]
            if within:
                by_label[within[0] if len(within) == 1 else f"{within[0]} to {within[-1]}"] = totals
        if missing := self._totals[axis.column].get(MISSING_LEVEL):
            by_label[MISSING_LEVEL] = missing
        return by_label

    def _as_curve(self, axis: Axis, remarks: list[str]) -> list[str]:
        column, training = axis.column, self._relativities.numbers[axis.column]
        scale, unit = _scale_of(training), self._units.get(column, "")
        steps = axis.observed.inputs[(axis.observed.inputs > scale.low) & (axis.observed.inputs < scale.high)]
        x = np.unique([*scale.at(np.linspace(0, 1, 100)), *steps, *np.nextafter(steps, -np.inf)])
        drawn = self._drawn(column, x, remarks)
        effect = self._effect_plot(x, drawn, unit, scale.is_log)
        if band := self._band(drawn):
            effect.band(x, *band, FITTED)
        effect.line(x, self._effects.shown(drawn.effects), FITTED)
        if (scale.low, scale.high) != (training.minimum, training.maximum):
            remarks.append(
                f"the training rows reach from {figure(training.minimum)} to {figure(training.maximum)}"
            )
        if training.missing:
            remarks.append(self._where_missing(column))
        spans = _joined(self._spans(column), scale)
        if not spans:
            bins = zip(pairwise([-math.inf, *training.edges, math.inf]), training.counts, strict=False)
            deciles = [_Span(low, high, {"exposure": rows}) for (low, high), rows in bins]
            _backdrop(effect, _joined(deciles, scale), scale)
            return [effect.svg()]
        groups = [span.totals for span in spans]
        fit = Plot(x, rates(groups).ravel(), unit, self.rate_title, scale.is_log)
        _backdrop(fit, spans, scale)
        middles = scale.at(np.array([(scale.share(span.low) + scale.share(span.high)) / 2 for span in spans]))
        fit.line(middles, rates(groups)[1], FITTED, 1.2)
        compare(fit, middles, groups)
        return [effect.svg(), fit.svg()]

    def _where_missing(self, column: str) -> str:
        effect = self._effects.of_column(column, np.array([math.nan])).effects[0]
        text = f"where it is missing: {self._effects.text(effect)}"
        if totals := self._totals[column].get(MISSING_LEVEL):
            observed, fitted = rates([totals]).ravel()
            text += f", with {figure(observed, 3)} observed and {figure(fitted, 3)} fitted"
        return text


def _scale_of(training: NumberBaseline) -> _Scale:
    (median,) = real_values.quantiles(training, np.array([0.5]))
    if training.minimum > 0 and training.maximum > _SKEW * median:
        return _Scale(training.minimum, training.maximum, True)
    reach = _SCALES * training.scale
    return _Scale(
        max(training.minimum, training.center - reach), min(training.maximum, training.center + reach), False
    )


def _joined(spans: Sequence[_Span], scale: _Scale) -> list[_Span]:
    """Neighbours are joined until each is wide enough to see, and large enough to be more than noise."""
    least = _LEAST_EXPOSURE * sum(span.totals["exposure"] for span in spans)

    def is_thin(span: _Span) -> bool:
        return scale.share(span.high) - scale.share(span.low) < _NARROWEST or span.totals["exposure"] < least

    def join(left: _Span, right: _Span) -> _Span:
        keys = left.totals.keys() & {"exposure", "observed", "fitted"}
        return _Span(left.low, right.high, {key: left.totals[key] + right.totals[key] for key in keys})

    joined: list[_Span] = []
    for span in spans:
        joined.append(join(joined.pop(), span) if joined and is_thin(joined[-1]) else span)
    if len(joined) > 1 and is_thin(joined[-1]):
        joined[-2:] = [join(*joined[-2:])]
    return joined


def _backdrop(plot: Plot, spans: Sequence[_Span], scale: _Scale) -> None:
    if spans:
        ends = np.clip([*(span.low for span in spans), spans[-1].high], scale.low, scale.high)
        plot.backdrop([span.totals["exposure"] for span in spans], ends)
