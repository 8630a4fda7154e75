"""Small charts as inline SVG.

A report may have dozens, and a plotting library takes a tenth of a second for each.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np

from scalebook.numerics.arrays import Floats
from scalebook.phrases import figure

_WIDTH, _LEFT, _RIGHT, _TOP, _BOTTOM = 440, 64, 422, 14, 180
_LETTER = 6.6  # about the width of one, at most
_LONGEST_LABEL = 14
_SOFT, _GRID, _BARS = "#5a6573", "#eef1f4", "#dfe3e8"
_LOW, _HIGH = np.array([33, 102, 172]), np.array([200, 70, 20])  # the ends of a heat map's colours
Numbers = Sequence[float] | np.ndarray


def _ticks(low: float, high: float) -> list[float]:
    rough = (high - low) / 6
    power = 10 ** math.floor(math.log10(rough))
    step = next(size * power for size in (1, 2, 5, 10) if size * power >= rough)
    return [step * count for count in range(math.ceil(low / step), math.floor(high / step) + 1)]


def _log_ticks(low: float, high: float) -> list[float]:
    """The ends are logarithms."""
    powers = range(math.floor(low), math.ceil(high) + 1, math.ceil((high - low) / 6))
    sizes = (1, 2, 5) if high - low < 2.5 else (1,)
    ticks = [size * 10.0**power for power in powers for size in sizes]
    return [tick for tick in ticks if low <= math.log10(tick) <= high] or [10 ** ((low + high) / 2)]


def _tick_texts(ticks: Sequence[float]) -> list[str]:
    """With enough digits to tell them apart. A year has no comma, and a million is 1M."""
    largest = max(map(abs, ticks))
    units = ((1e15, 1, ""), (1e9, 1e9, "bn"), (1e6, 1e6, "M"), (1e5, 1e3, "k"), (0, 1, ""))
    divisor, suffix = next((divisor, suffix) for least, divisor, suffix in units if largest >= least)
    for digits in range(4, 13):
        texts = [figure(tick / divisor, digits) + suffix * bool(tick) for tick in ticks]
        if len(set(texts)) == len(texts):
            break
    return [text.replace(",", "") for text in texts] if largest < 1e4 else texts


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


def _text(parent: Element, text: str, x: float, y: float, anchor: str, angle: int = 0) -> Element:
    element = _add(
        parent, "text", text_anchor=anchor, transform=f"translate({x:.1f} {y:.1f}) rotate({angle})"
    )
    element.text = text
    return element


def _short(label: str, most: int = _LONGEST_LABEL) -> str:
    """The middle goes, since labels often differ only at one end."""
    return label if len(label) <= most else f"{label[: most // 2]}…{label[1 - most // 2 :]}"


def _label_row(svg: Element, labels: Sequence[str], left: float, right: float, y: float) -> float:
    """Write the labels below their places, slanted and thinned as far as they must be. Gives their depth."""
    room = (right - left) / len(labels)
    longest = _LETTER * max(len(_short(label)) for label in labels)
    are_counted = all(label.isdigit() for label in labels)  # Then those that are left out can be told.
    is_slanted = longest + 3 > room and not (are_counted and longest < 3 * _LETTER)
    step = math.ceil((11.5 if is_slanted else longest + 3) / room)
    angle = (-50 if room * step > 17 else -90) if is_slanted else 0
    for place in range(0, len(labels), step):
        x = left + room * (place + 0.5) + 4 * is_slanted
        _text(
            svg,
            _short(labels[place]),
            x,
            y + (8 if is_slanted else 14),
            "end" if is_slanted else "middle",
            angle,
        )
    return 12 + longest * math.sin(math.radians(-angle)) if is_slanted else 18


class Plot:
    """The axes cover the values that they are given. A list of texts for x names the positions from 0."""

    def __init__(
        self, x: Numbers | list[str], y: Numbers, x_label: str, y_label: str, log_x: bool = False
    ) -> None:
        levels = [level for level in x if isinstance(level, str)]
        self._scale_x = np.log10 if log_x else np.asarray
        self._x = (-0.5, len(levels) - 0.5) if levels else _span(self._scale_x(x), 0)
        self._y = _span(y, 0.08)
        svg = self._svg = Element("svg", role="img")
        ticks = _ticks(*self._y)
        for tick, label in zip(ticks, _tick_texts(ticks), strict=True):
            tick_y = self._at_y(tick)
            _add(svg, "line", x1=_LEFT, x2=_RIGHT, y1=tick_y, y2=tick_y, stroke=_GRID)
            _text(svg, label, _LEFT - 5, tick_y + 4, "end")
        self._behind = SubElement(svg, "g")
        depth = _label_row(svg, levels, _LEFT, _RIGHT, _BOTTOM) if levels else self._x_ticks(log_x)
        _add(svg, "line", x1=_LEFT, x2=_RIGHT, y1=_BOTTOM, y2=_BOTTOM, stroke=_SOFT)
        if x_label:
            depth += 16
            _text(svg, _short(x_label, 56), (_LEFT + _RIGHT) / 2, _BOTTOM + depth - 3, "middle")
        if y_label:
            _text(svg, _short(y_label, 26), 10, (_TOP + _BOTTOM) / 2, "middle", -90)
        svg.set("viewBox", f"0 0 {_WIDTH} {_BOTTOM + depth + 4:.0f}")

    def _x_ticks(self, log_x: bool) -> float:
        ticks = _log_ticks(*self._x) if log_x else _ticks(*self._x)
        labels = [figure(tick, 4) for tick in ticks] if log_x else _tick_texts(ticks)
        step = math.ceil(len(labels) * (max(map(len, labels)) + 1) * _LETTER / (_RIGHT - _LEFT))
        for tick, label in zip(ticks[::step], labels[::step], strict=True):
            x = min(self._at_x(tick), _WIDTH - len(label) * _LETTER / 2)
            _text(self._svg, label, x, _BOTTOM + 14, "middle")
        return 18

    def _at_x(self, x: float) -> float:
        return float(np.interp(self._scale_x(x), self._x, (_LEFT, _RIGHT)))

    def _at_y(self, y: float) -> float:
        return float(np.interp(y, self._y, (_BOTTOM, _TOP)))

    def _points(self, xs: Iterable[float], ys: Iterable[float]) -> str:
        points = [(x, y) for x, y in zip(xs, ys, strict=True) if math.isfinite(y)]
        return " ".join(f"{self._at_x(x):.1f},{self._at_y(y):.1f}" for x, y in points)

    def line(self, x: Numbers, y: Numbers, colour: str, width: float = 2) -> None:
        _add(self._svg, "polyline", points=self._points(x, y), fill="none", stroke=colour, stroke_width=width)

    def band(self, x: Numbers, low: Numbers, high: Numbers, colour: str) -> None:
        outline = self._points([*x, *x[::-1]], [*low, *high[::-1]])
        _add(self._svg, "polygon", points=outline, fill=colour, opacity="0.18")

    def intervals(self, low: Numbers, high: Numbers, colour: str) -> None:
        """One for each level."""
        half = min(0.3, len(low) / 40)
        for place, (bottom, top) in enumerate(zip(low, high, strict=True)):
            self.band([place - half, place + half], [bottom] * 2, [top] * 2, colour)

    def dots(self, xs: Numbers, ys: Numbers, colour: str, is_hollow: bool = False) -> None:
        style = {"fill": "none", "stroke": colour, "stroke_width": "1.6"} if is_hollow else {"fill": colour}
        for x, y in zip(xs, ys, strict=True):
            if math.isfinite(y):
                _add(
                    self._svg,
                    "circle",
                    cx=self._at_x(x),
                    cy=self._at_y(y),
                    r=3.6 if is_hollow else 2.8,
                    **style,
                )

    def backdrop(self, heights: Numbers, ends: Numbers | None = None) -> None:
        """Grey bars on a scale of their own. Between uneven ends their areas, not their heights, compare."""
        places = np.array(
            [self._at_x(end) for end in (np.arange(len(heights) + 1) - 0.5 if ends is None else ends)]
        )
        widths = np.maximum(np.diff(places), 1.5)
        densities = np.asarray(heights) / widths
        sizes = 0.4 * (_BOTTOM - _TOP) * densities / (densities.max(initial=0) or 1)
        for left, width, size in zip(places, widths, sizes, strict=False):
            _add(
                self._behind, "rect", x=left + 0.5, width=width - 1, y=_BOTTOM - size, height=size, fill=_BARS
            )

    def bars(self, heights: Numbers, colour: str) -> None:
        """From 0, one for each level. The least of them stays visible."""
        for place, height in enumerate(heights):
            left, right = self._at_x(place - 0.42), self._at_x(place + 0.42)
            top, bottom = sorted([self._at_y(height), self._at_y(0)])
            size = max(bottom - top, 1.2 * bool(height))
            _add(self._svg, "rect", x=left, width=right - left, y=bottom - size, height=size, fill=colour)

    def level(self, y: float) -> None:
        at = self._at_y(y)
        _add(self._behind, "line", x1=_LEFT, x2=_RIGHT, y1=at, y2=at, stroke=_SOFT, stroke_dasharray="2 3")

    def rule(self, x: float, label: str) -> None:
        at = self._at_x(x)
        _add(self._svg, "line", x1=at, x2=at, y1=_TOP, y2=_BOTTOM, stroke=_SOFT, stroke_dasharray="4 3")
        _text(self._svg, label, min(max(at, _LEFT + 20), _RIGHT - 10), _TOP - 4, "middle")

    def svg(self) -> str:
        return tostring(self._svg, "unicode")


def heat_map(
    values: Floats, labels: Sequence[Sequence[str]], titles: Sequence[str], text_of: Callable[[float], str]
) -> str:
    """Blue below 0 and red above. `labels` and `titles` are of the rows, which rise, and then the columns."""
    rows, columns = labels
    reach = float(np.nanmax(np.abs(values), initial=0)) or 1.0
    left = 26 + _LETTER * max(len(_short(label)) for label in rows)
    width, height = (_RIGHT - left) / len(columns), min(max(200 / len(rows), 13), 36)
    bottom = 4 + height * len(rows)
    svg = Element("svg", role="img")
    has_figures = height > 15 and all(_LETTER * len(text_of(value)) + 2 < width for value in values.flat)
    for (row, column), value in np.ndenumerate(values):
        x, y = left + width * column, bottom - height * (row + 1)
        cell = _add(
            svg, "rect", x=x, y=y, width=width - 0.5, height=height - 0.5, fill=_colour(value / reach)
        )
        SubElement(cell, "title").text = f"{rows[row]}, {columns[column]}: {text_of(value)}"
        if has_figures:
            ink = "#fff" if abs(value) > 0.7 * reach else "#1b2430"
            _text(svg, text_of(value), x + width / 2, y + height / 2 + 4, "middle").set(
                "style", f"fill:{ink}"
            )
    for row, label in enumerate(rows):
        _text(svg, _short(label), left - 4, bottom - height * (row + 0.5) + 4, "end")
    _text(svg, _short(titles[0], int(bottom / _LETTER)), 10, bottom / 2, "middle", -90)
    y = bottom + _label_row(svg, columns, left, _RIGHT, bottom) + 12
    middle = (left + _RIGHT) / 2
    _text(svg, _short(titles[1], 44), middle, y, "middle")
    for step in range(-5, 6):
        _add(svg, "rect", x=middle + 12 * step - 6, y=y + 9, width=12, height=10, fill=_colour(step / 5))
    _text(svg, text_of(-reach), middle - 72, y + 18, "end")
    _text(svg, text_of(reach), middle + 72, y + 18, "start")
    svg.set("viewBox", f"0 0 {_WIDTH} {y + 24:.0f}")
    return tostring(svg, "unicode")


def _colour(share: float) -> str:
    if math.isnan(share):
        return _BARS
    channels = 250 + abs(share) * ((_HIGH if share > 0 else _LOW) - 250)
    return "#" + bytes(channels.round().astype(np.uint8)).hex()
