"""Rows, drift and the mean prediction over an output's partitions, as one SVG with a shared axis."""

from collections.abc import Collection, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

from scalebook.phrases import figure
from scalebook.results import Json

_WIDTH, _LEFT, _RIGHT = 1000, 64, 990
_LINE, _MARK_LINES, _STRIP, _PANEL, _GAP = 14, 3, 12, 72, 30  # heights
_LETTER = 7  # about how wide one is
_INK, _GRID, _TROUBLE = "#1b2430", "#dfe3e8", "#d55e00"
_PANELS = {
    "rows": "Rows",
    "psi": "Drift: the largest PSI of any column",
    "mean_prediction": "Mean prediction",
}
_LEAST_PSI_AXIS = 0.25  # Below the usual threshold, noise should look small.
_MOST_DOTS = 60  # With more partitions, a line is clearer.


class Mark(NamedTuple):
    position: int  # the number of partitions before it
    label: str


def partition_chart(
    names: Sequence[str],
    partitions: Sequence[Json | None],
    held: Collection[str],
    marks: Sequence[Mark],
    colours: Mapping[str, str],
) -> str:
    """A partition is None if it is held and has never been issued."""
    chart = _Chart(len(names))
    series = {key: [partition[key] if partition else None for partition in partitions] for key in _PANELS}
    series = {key: values for key, values in series.items() if any(value is not None for value in values)}
    top = chart.label_marks(marks)
    bottom = top + _STRIP + len(series) * (_GAP + _PANEL)
    chart.shade([index for index, name in enumerate(names) if name in held], top, bottom)
    chart.strip([colours[partition["artifacts"][-1]] if partition else None for partition in partitions], top)
    severe = [index for index, partition in enumerate(partitions) if partition and partition["severe"]]
    for number, (key, values) in enumerate(series.items()):
        panel_top = top + _STRIP + _GAP + number * (_GAP + _PANEL)
        least_top = _LEAST_PSI_AXIS if key == "psi" else 0
        latest = next(
            partition for partition in reversed(partitions) if partition and partition[key] is not None
        )
        title = f"{_PANELS[key]} · latest {figure(latest[key], 4)}"
        if key == "psi":
            title += f", in {latest['column']}"
        chart.panel(title, values, panel_top, least_top, severe if key == "psi" else ())
    chart.rule_marks(marks, top, bottom)
    chart.axis(names, bottom)
    chart.svg.set("viewBox", f"0 0 {_WIDTH} {bottom + 2 * _LINE}")
    return tostring(chart.svg, "unicode")


class _Chart:
    def __init__(self, count: int) -> None:
        self.svg = Element("svg", role="img")
        self._count, self._step = count, (_RIGHT - _LEFT) / count

    def _x(self, position: float) -> float:
        return _LEFT + position * self._step

    def _add(self, tag: str, text: str | None = None, **attributes: float | str) -> None:
        spelled = {
            name.replace("_", "-"): value if isinstance(value, str) else f"{value:.1f}"
            for name, value in attributes.items()
        }
        SubElement(self.svg, tag, spelled).text = text

    def label_marks(self, marks: Sequence[Mark]) -> float:
        """The newest get the room. Gives the height that the labels take."""
        taken: list[list[tuple[float, float]]] = [[] for _ in range(_MARK_LINES)]
        placed = []
        for mark in reversed(marks):
            width = _LETTER * len(mark.label)
            start = min(self._x(mark.position), _RIGHT - width)
            for line, spans in enumerate(taken):
                if all(start + width < left or right < start for left, right in spans):
                    spans.append((start, start + width))
                    placed.append((line, start, mark.label))
                    break
        height = _LINE * sum(map(bool, taken)) + 6
        for line, start, label in placed:
            self._add("text", label, x=start, y=height - 8 - _LINE * line, style=f"fill:{_INK}")
        return height

    def rule_marks(self, marks: Sequence[Mark], top: float, bottom: float) -> None:
        for x in {self._x(mark.position) for mark in marks}:
            self._add("line", x1=x, x2=x, y1=top - 5, y2=bottom, stroke=_INK, stroke_dasharray="4 3")

    def shade(self, positions: Sequence[int], top: float, bottom: float) -> None:
        width = max(self._step, 5)
        for position in positions:
            x = self._x(position + 0.5) - width / 2
            self._add("rect", x=x, y=top, width=width, height=bottom - top, fill=_TROUBLE, opacity="0.35")

    def strip(self, fills: Sequence[str | None], top: float) -> None:
        """Which artifact issued each partition."""
        self._add("text", "Artifact", x=_LEFT - 6, y=top + _STRIP - 2, text_anchor="end")
        position = 0
        for fill, run in groupby(fills):
            length = len(list(run))
            if fill:
                self._add(
                    "rect", x=self._x(position), y=top, width=length * self._step, height=_STRIP, fill=fill
                )
            position += length

    def panel(
        self,
        title: str,
        values: Sequence[float | None],
        top: float,
        least_top: float,
        severe: Collection[int],
    ) -> None:
        """The axis includes 0, so that a change looks as large as it is."""
        known = [value for value in values if value is not None]
        low, high = min(0, *known), max(least_top, *known)
        span = high - low or 1

        def at(index: int) -> tuple[float, float]:
            return self._x(index + 0.5), top + _PANEL * (high - (values[index] or 0)) / span

        self._add("text", title, x=_LEFT + 6, y=top - 7, style=f"fill:{_INK};font-weight:600")
        for value, y in ((high, top), (low, top + _PANEL)):
            self._add("line", x1=_LEFT, x2=_RIGHT, y1=y, y2=y, stroke=_GRID)
            self._add("text", figure(value, 3), x=_LEFT - 6, y=y + 4, text_anchor="end")
        for has_values, run in groupby(range(self._count), lambda index: values[index] is not None):
            points = list(map(at, run)) if has_values else []
            if len(points) > 1:
                spelled = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
                self._add("polyline", points=spelled, fill="none", stroke=_INK, stroke_width=1.2)
            if len(points) == 1 or self._count <= _MOST_DOTS:
                for x, y in points:
                    self._add("circle", cx=x, cy=y, r=2.2, fill=_INK)
        for x, y in map(at, severe):
            self._add("circle", cx=x, cy=y, r=3.5, fill=_TROUBLE)

    def axis(self, names: Sequence[str], y: float) -> None:
        labels = [name if len(name) <= 30 else f"…{name[-29:]}" for name in names]
        room = int((_RIGHT - _LEFT) / (1.6 * _LETTER * max(map(len, labels)) + 10))
        count = max(min(room, 7, self._count), 1)
        for tick in range(count):
            index = round(tick * (self._count - 1) / max(count - 1, 1))
            x = self._x(index + 0.5)
            half = _LETTER * len(labels[index]) / 2
            self._add("line", x1=x, x2=x, y1=y, y2=y + 4, stroke=_INK)
            self._add(
                "text", labels[index], x=min(max(x, half), _WIDTH - half), y=y + 17, text_anchor="middle"
            )
