"""Small charts as inline SVG.

A report may have dozens, and a plotting library takes a tenth of a second for each.
"""

import math
from collections.abc import Iterable, Sequence
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np

from scalebook.phrases import figure

_WIDTH, _LEFT, _RIGHT, _TOP, _BOTTOM = 380, 56, 356, 14, 190
GREY = "#dfe3e8"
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


class Plot:
    """The axes cover the values that they are given. With `levels`, x is a position among those names."""

    def __init__(
        self,
        x: Numbers,
        y: Numbers,
        x_label: str,
        y_label: str,
        levels: Sequence[str] = (),
        logarithmic: bool = False,
    ) -> None:
        self._scale_x = np.log10 if logarithmic else np.asarray
        self._x = (-0.5, len(levels) - 0.5) if levels else _span(self._scale_x(x), 0)
        self._y = _span(y, 0.06)
        is_slanted = sum(len(level[:16]) + 2 for level in levels) > 50
        height = _BOTTOM + (80 if is_slanted else 42)
        self._svg = Element("svg", viewBox=f"0 0 {_WIDTH} {height}", role="img")
        self._behind = SubElement(self._svg, "g")
        for tick in _ticks(*self._y):
            self._shape(
                "line", x1=_LEFT, x2=_RIGHT, y1=self._at_y(tick), y2=self._at_y(tick), stroke="#eef1f4"
            )
            self._text(figure(tick, 4), _LEFT - 5, self._at_y(tick) + 4, "end")
        ticks = _ticks(*self._x)
        if logarithmic:
            ticks = [10.0**power for power in ticks if power == round(power)] or [10.0 ** ticks[0]]
        for tick, text in enumerate(levels) if levels else ((tick, figure(tick, 5)) for tick in ticks):
            short = text if len(text) <= 16 else f"{text[:15]}…"
            self._text(
                short,
                self._at_x(tick),
                _BOTTOM + 14,
                "end" if is_slanted else "middle",
                -40 if is_slanted else 0,
            )
        self._shape("line", x1=_LEFT, x2=_RIGHT, y1=_BOTTOM, y2=_BOTTOM, stroke="#5a6573")
        self._text(x_label, (_LEFT + _RIGHT) / 2, height - 8, "middle")
        self._text(y_label, 10, (_TOP + _BOTTOM) / 2, "middle", -90)

    def _at_x(self, x: float) -> float:
        share = (float(self._scale_x(x)) - self._x[0]) / (self._x[1] - self._x[0])
        return _LEFT + (_RIGHT - _LEFT) * min(max(share, 0), 1)

    def _at_y(self, y: float) -> float:
        return _BOTTOM - (_BOTTOM - _TOP) * min(max((y - self._y[0]) / (self._y[1] - self._y[0]), 0), 1)

    def _shape(self, tag: str, parent: Element | None = None, **attributes: float | str) -> Element:
        texts = {
            key.replace("_", "-"): value if isinstance(value, str) else f"{value:.1f}"
            for key, value in attributes.items()
        }
        return SubElement(self._svg if parent is None else parent, tag, texts)

    def _text(self, text: str, x: float, y: float, anchor: str, angle: int = 0) -> None:
        self._shape(
            "text", text_anchor=anchor, transform=f"translate({x:.1f} {y:.1f}) rotate({angle})"
        ).text = text

    def _points(self, x: Iterable[float], y: Iterable[float]) -> str:
        return " ".join(
            f"{self._at_x(a):.1f},{self._at_y(b):.1f}" for a, b in zip(x, y, strict=True) if math.isfinite(b)
        )

    def line(self, x: Numbers, y: Numbers, colour: str, width: float = 2) -> None:
        self._shape("polyline", points=self._points(x, y), fill="none", stroke=colour, stroke_width=width)

    def band(self, x: Numbers, low: Numbers, high: Numbers, colour: str) -> None:
        self._shape(
            "polygon", points=self._points([*x, *x[::-1]], [*low, *high[::-1]]), fill=colour, opacity="0.18"
        )

    def dots(self, x: Numbers, y: Numbers, colour: str) -> None:
        for a, b in zip(x, y, strict=True):
            self._shape("circle", cx=self._at_x(a), cy=self._at_y(b), r=3, fill=colour)

    def bars(self, y: Numbers, base: float, colour: str) -> None:
        for place, value in enumerate(y):
            top, bottom = sorted([self._at_y(value), self._at_y(base)])
            left, right = self._at_x(place - 0.2), self._at_x(place + 0.2)
            self._shape("rect", x=left, width=right - left, y=top - 0.5, height=bottom - top + 1, fill=colour)

    def backdrop(self, ends: Numbers, heights: Numbers) -> None:
        """Grey bars between the ends, on a scale of their own."""
        tallest = max(heights, default=0) or 1
        for start, stop, height in zip(ends, ends[1:], heights, strict=False):
            left = self._at_x(start)
            size = 0.4 * (_BOTTOM - _TOP) * height / tallest
            self._shape(
                "rect",
                self._behind,
                x=left,
                width=max(self._at_x(stop) - left - 1, 0.5),
                y=_BOTTOM - size,
                height=size,
                fill=GREY,
            )

    def rule(self, x: float, label: str) -> None:
        self._shape(
            "line",
            x1=self._at_x(x),
            x2=self._at_x(x),
            y1=_TOP,
            y2=_BOTTOM,
            stroke="#555555",
            stroke_dasharray="4 3",
        )
        self._text(label, min(self._at_x(x), _RIGHT - 10), _TOP - 4, "middle")

    def svg(self) -> str:
        return tostring(self._svg, "unicode")
