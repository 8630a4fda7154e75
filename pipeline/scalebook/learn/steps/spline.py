"""Let a number's effect bend at knots.

The natural cubic basis is that of Hastie, Tibshirani and Friedman (2009), equations 5.4 and 5.5, divided by
the knots' span so that it has the column's unit.
"""

from dataclasses import replace

import numpy as np

from scalebook.config import Steps
from scalebook.design.axes import tabulated
from scalebook.design.nodes import Clip, Hinge, Number, Sum, Value
from scalebook.errors import DataError
from scalebook.learn.steps.column import NumericColumn, Term, numbers_text
from scalebook.learn.training_set import TrainingSet
from scalebook.phrases import number_text
from scalebook.statistics.asking import Asking
from scalebook.statistics.quantiles import QuantilesOf


def _shares(steps: Steps, knots: int) -> tuple[float, ...]:
    """Evenly spaced. A cubic spline's outer knots are its boundary, so they stand nearer to the ends."""
    if steps.spline == "cubic":
        return tuple(round(share, 12) for share in np.linspace(0.05, 0.95, knots).tolist())
    return tuple(knot / (knots + 1) for knot in range(1, knots + 1))


def learn(column: NumericColumn, training: TrainingSet) -> Asking[NumericColumn]:
    steps, label = column.steps, column.label
    if steps.knots is None:
        return column
    if isinstance(steps.knots, tuple):
        knots, origin = list(steps.knots), ""
    else:
        shares = _shares(steps, steps.knots)
        knots = yield from _knots_at(shares, column, training)
        origin = f", the training quantiles at {numbers_text(shares)}"
    if len(knots) < (3 if steps.spline == "cubic" else 1) and training.is_whole:
        raise DataError(
            f"{column.name} has too few distinct training values for a {steps.spline} spline of "
            f"{steps.knots} knots",
            "Give the knots yourself, or use bands.",
        )
    kind = "natural cubic" if steps.spline == "cubic" else "linear"
    sentence = f"A {kind} spline has knots at {numbers_text(knots)}{origin}."
    if steps.spline == "linear":
        bends = [column.term(f"max({label}{_less(knot)},0)", Hinge(column.value, knot)) for knot in knots]
        return column.then(sentence, made=(*column.terms, *bends))
    sentence += (
        " With a and b for the last two knots, and L for the last less the first, "
        f"spline({label},k) is (d(k) - d(a)) / L, where "
        f"d(k) = (max({label} - k, 0)^3 - max({label} - b, 0)^3) / (b - k)."
    )
    return column.then(sentence, made=_cubic_terms(column, knots))


def _cubic_terms(column: NumericColumn, knots: list[float]) -> tuple[Term, ...]:
    (line,) = column.terms
    terms = [replace(line, at_knots=tuple(knots))]
    for knot in knots[:-2]:
        bend = column.term(f"spline({column.label},{number_text(knot)})", _natural(column.value, knot, knots))
        values = tabulated(_natural(Value(column.name), knot, knots), {column.name: np.array(knots)}, ())
        terms.append(replace(bend, at_knots=tuple(values.tolist())))
    return tuple(terms)


def _knots_at(shares: tuple[float, ...], column: NumericColumn, training: TrainingSet) -> Asking[list[float]]:
    quantiles = yield from training.quantiles(QuantilesOf(column.value, shares))
    knots = sorted(set(quantiles))
    if column.steps.spline == "cubic":
        return knots
    # A hinge at either end of the values would repeat the column, or be 0.
    moments = training.moments(column.name)
    lowest, highest = column.at(*moments.minimum, *moments.maximum)
    return [knot for knot in knots if lowest < knot < highest]


def _less(knot: float) -> str:
    return f"-{number_text(knot)}" if knot >= 0 else f"+{number_text(-knot)}"


def _natural(value: Number, knot: float, knots: list[float]) -> Number:
    """Past the last knot the cubes would cancel to a line and lose digits, so the line is written out."""
    before_last, last = knots[-2:]
    within, span = Clip(value, None, last), last - knots[0]
    weights = 1 / (last - knot) / span, -1 / (last - before_last) / span, 3 * (before_last - knot) / span
    return Sum(weights, (Hinge(within, knot, 3), Hinge(within, before_last, 3), Hinge(value, last)))
