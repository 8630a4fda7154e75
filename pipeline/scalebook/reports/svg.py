"""Small charts as inline SVG.

A report may have dozens, and a plotting library takes a tenth of a second for each.
"""

import math
from collections.abc import Iterable, Sequence
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np

from scalebook.phrases import figure

_WIDTH, _LEFT, _RIGHT, _TOP, _BOTTOM = 380, 56, 356, 14, 190
Numbers = Sequence[float] | np.ndarray


def _ticks(low: float, high: float) -> list[float]:
    rough = (high - low) / 5
    power = 10 ** math.floor(math.log10(rough))
    step = next(size * power for size in (1, 2, 5, 10) if size * power >= rough)
    return [step * count for count in range(math.ceil(low / step), math.floor(high / step) + 1)]


def _span(values: Numbers, margin: float) -> tuple[float, float]:
    finite = np.asarray(values, float)[np.isfinite(values)]
    low, high = (float(finite.min()), float(finite.max())) if len(finite) else (0.0, 1.0)
    room = margin * (high - low) if high - low > 1e-9 * abs(high) else abs(high) / 10 or 1.0
    return low - room, high + room


def _add(parent: Element, tag: str, **attributes: float | str) -> Element:
    element = SubElement(parent, tag)
    for name, value in attributes.items():
        element.set(name.replace("_", "-"), value if isinstance(value, str) else f"{value:.1f}")
    return element


class Plot:
    """The axes cover the values that they are given. A list of texts for x names the positions from 0."""

    def __init__(
        self, x: Numbers | list[str], y: Numbers, x_label: str, y_label: str, log_x: bool = False
    ) -> None:
        levels = [level for level in x if isinstance(level, str)]
        self._scale_x = np.log10 if log_x else np.asarray
        self._x = (-0.5, len(levels) - 0.5) if levels else _span(self._scale_x(x), 0)
        self._y = _span(y, 0.06)
        is_slanted = sum(len(level[:16]) + 2 for level in levels) > 50
        height = _BOTTOM + (80 if is_slanted else 42)
        self._svg = Element("svg", viewBox=f"0 0 {_WIDTH} {height}", role="img")
        self._behind = SubElement(self._svg, "g")
        for tick in _ticks(*self._y):
            tick_y = self._at_y(tick)
            _add(self._svg, "line", x1=_LEFT, x2=_RIGHT, y1=tick_y, y2=tick_y, stroke="#eef1f4")
            self._text(figure(tick, 4), _LEFT - 5, tick_y + 4, "end")
        ticks = _ticks(*self._x)
        if log_x:
            ticks = [10.0**power for power in ticks if power == round(power)] or [10.0 ** ticks[0]]
        labels = enumerate(levels) if levels else ((tick, figure(tick, 5)) for tick in ticks)
        anchor, angle = ("end", -40) if is_slanted else ("middle", 0)
        for tick, label in labels:
            short = label if len(label) <= 16 else f"{label[:15]}…"
            self._text(short, self._at_x(tick), _BOTTOM + 14, anchor, angle)
        _add(self._svg, "line", x1=_LEFT, x2=_RIGHT, y1=_BOTTOM, y2=_BOTTOM, stroke="#5a6573")
        self._text(x_label, (_LEFT + _RIGHT) / 2, height - 8, "middle")
        self._text(y_label, 10, (_TOP + _BOTTOM) / 2, "middle", -90)

    def _at_x(self, x: float) -> float:
        return float(np.interp(self._scale_x(x), self._x, (_LEFT, _RIGHT)))

    def _at_y(self, y: float) -> float:
        return float(np.interp(y, self._y, (_BOTTOM, _TOP)))

    def _text(self, text: str, x: float, y: float, anchor: str, angle: int = 0) -> None:
        transform = f"translate({x:.1f} {y:.1f}) rotate({angle})"
        _add(self._svg, "text", text_anchor=anchor, transform=transform).text = text

    def _points(self, xs: Iterable[float], ys: Iterable[float]) -> str:
        points = [(x, y) for x, y in zip(xs, ys, strict=True) if math.isfinite(y)]
        return " ".join(f"{self._at_x(x):.1f},{self._at_y(y):.1f}" for x, y in points)

    def line(self, x: Numbers, y: Numbers, colour: str, width: float = 2) -> None:
        _add(self._svg, "polyline", points=self._points(x, y), fill="none", stroke=colour, stroke_width=width)

    def band(self, x: Numbers, low: Numbers, high: Numbers, colour: str) -> None:
        outline = self._points([*x, *x[::-1]], [*low, *high[::-1]])
        _add(self._svg, "polygon", points=outline, fill=colour, opacity="0.18")

    def dots(self, xs: Numbers, ys: Numbers, colour: str) -> None:
        for x, y in zip(xs, ys, strict=True):
            _add(self._svg, "circle", cx=self._at_x(x), cy=self._at_y(y), r=3, fill=colour)

    def bars(self, y: Numbers, base: float, colour: str) -> None:
        for place, value in enumerate(y):
            top, bottom = sorted([self._at_y(value), self._at_y(base)])
            left, right = self._at_x(place - 0.2), self._at_x(place + 0.2)
            _add(
                self._svg,
                "rect",
                x=left,
                width=right - left,
                y=top - 0.5,
                height=bottom - top + 1,
                fill=colour,
            )

    def backdrop(self, heights: Numbers, ends: Numbers | None = None) -> None:
        """Grey bars on a scale of their own, between the ends or else one for each level."""
        ends = np.arange(len(heights) + 1) - 0.5 if ends is None else ends
        tallest = max(heights, default=0) or 1
        for start, stop, height in zip(ends, ends[1:], heights, strict=False):
            left = self._at_x(start)
            width = max(self._at_x(stop) - left - 1, 0.5)
            size = 0.4 * (_BOTTOM - _TOP) * height / tallest
            _add(self._behind, "rect", x=left, width=width, y=_BOTTOM - size, height=size, fill="#dfe3e8")

    def rule(self, x: float, label: str) -> None:
        at = self._at_x(x)
        _add(self._svg, "line", x1=at, x2=at, y1=_TOP, y2=_BOTTOM, stroke="#555555", stroke_dasharray="4 3")
        self._text(label, min(at, _RIGHT - 10), _TOP - 4, "middle")

    def svg(self) -> str:
        return tostring(self._svg, "unicode")
