"""The report's two charts, as inline SVG. Users' names stay out of them: the legend is HTML."""

import io
import re

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from scalebook.artifact.manifest import Curve

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")


def _axes(curve: Curve, chosen: float, label: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(4.8, 3.2), layout="constrained")
    axes = figure.add_subplot(xlabel="Penalty", ylabel=label)
    if min(curve.penalty) > 0:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    if len(curve.penalty) > 1:
        axes.set_xlim(min(curve.penalty), max(curve.penalty))
    else:
        axes.set_xlim(chosen / 10, chosen * 10 or 1)
    axes.axvline(chosen, color="#555555", linestyle="--", linewidth=1, clip_on=False)
    axes.text(chosen, 1.01, "chosen", transform=axes.get_xaxis_transform(), ha="center", va="bottom", size=9)
    return figure, axes


def _svg(figure: Figure, name: str) -> str:
    # A fixed salt and no date make the same report the same bytes.
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": name}):
        blank = dict.fromkeys(("Date", "Creator", "Format", "Type"))
        figure.savefig(text := io.StringIO(), format="svg", metadata=blank)
    svg = text.getvalue()
    # Inside HTML the namespaces are implied, and the groups' ids would repeat from chart to chart.
    return re.sub(r' xmlns(:\w+)?="[^"]*"|(?<=<g) id="[^"]*"', "", svg[svg.index("<svg") :])


def error_curve(curve: Curve, chosen: float) -> str:
    figure, axes = _axes(curve, chosen, "Held-out mean squared error")
    mse, se = np.array(curve.mse), np.array(curve.se)
    axes.fill_between(curve.penalty, mse - se, mse + se, color=COLOURS[0], alpha=0.18, linewidth=0)
    axes.plot(curve.penalty, mse, color=COLOURS[0], marker="." if len(mse) < 20 else "")
    return _svg(figure, "error")


def coefficient_path(curve: Curve, chosen: float, named: list[int]) -> str:
    figure, axes = _axes(curve, chosen, "Standardized coefficient")
    path = np.array(curve.path)
    others = [np.column_stack([curve.penalty, line]) for line in np.delete(path, named, axis=1).T]
    axes.add_collection(LineCollection(others, colors="#c4c9cf", linewidths=0.7))
    for index, colour in zip(named, COLOURS, strict=False):
        axes.plot(curve.penalty, path[:, index], color=colour, marker="." if len(path) < 20 else "")
    return _svg(figure, "path")
