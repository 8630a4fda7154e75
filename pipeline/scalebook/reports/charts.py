"""The report's charts of a whole model: its lift, and the choice of its penalty."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from scalebook.artifact.manifest import Curve
from scalebook.numerics.arrays import Floats
from scalebook.reports.svg import Numbers, Plot

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
FITTED, OBSERVED = COLOURS[0], "#b34700"
_MOST_PATHS = 100
Titled = tuple[str, str]
Totals = Mapping[str, Any]  # of a decile or a level


def _by_penalty(curve: Curve, chosen: float, values: Floats, label: str) -> Plot:
    plot = Plot(curve.penalty, values, "Penalty", label, log_x=min(curve.penalty) > 0)
    plot.rule(chosen, "chosen")
    return plot


def error_curve(curve: Curve, chosen: float) -> str:
    mean, se = np.array(curve.deviance), np.array(curve.se)
    label = f"Held-out {'squared error' if curve.mse else 'deviance'}"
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


def lift_and_calibration(deciles: Sequence[Totals], label: str) -> list[Titled]:
    """A model that gives every row one rate has neither."""
    if len(deciles) < 2:
        return []
    observed, fitted = rates(deciles)
    both = np.append(observed, fitted)
    calibration = Plot(both, both, f"Fitted {label.lower()}", f"Observed {label.lower()}")
    calibration.line([both.min(), both.max()], [both.min(), both.max()], FITTED, 1)
    calibration.dots(fitted, observed, OBSERVED, is_hollow=True)
    lift = Plot([str(totals["decile"]) for totals in deciles], both, "Decile of the prediction", label)
    lift.line(np.arange(len(deciles)), fitted, FITTED)
    compare(lift, np.arange(len(deciles)), deciles)
    return [("Lift", lift.svg()), ("Calibration", calibration.svg())]


def rates(groups: Sequence[Totals]) -> Floats:
    """A row of the observed rates, and one of the fitted."""
    exposures = np.array([totals["exposure"] or np.inf for totals in groups])
    return np.asarray([[totals[key] for totals in groups] for key in ("observed", "fitted")] / exposures)


def compare(plot: Plot, places: Numbers, groups: Sequence[Totals]) -> None:
    """One is hollow, so that both show where they agree, and in print without colour."""
    observed, fitted = rates(groups)
    plot.dots(places, fitted, FITTED)
    plot.dots(places, observed, OBSERVED, is_hollow=True)
