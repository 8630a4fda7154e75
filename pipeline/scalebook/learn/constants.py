"""From a summary to centers and scales."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from scalebook import limits
from scalebook.arrays import Floats, Mask
from scalebook.artifact.contents import table_of
from scalebook.artifact.manifest import MISSING_LEVEL, Category, Dropped
from scalebook.config import Config, Scaling
from scalebook.errors import DataError
from scalebook.learn.products import Term
from scalebook.learn.summary import Summary
from scalebook.phrases import counted, listed, number_text, quoted
from scalebook.read.values import level_text


@dataclass(frozen=True)
class Statistics:
    """An entry per term. The scale of a term that does not vary is NaN."""

    center: Floats
    scale: Floats
    count: Floats
    minimum: Floats
    maximum: Floats

    @property
    def varies(self) -> Mask:
        return self.minimum < self.maximum

    def response(self, scaling: Scaling) -> tuple[float, float]:
        """The center and scale of the response, which is the last term."""
        center = 0.0 if scaling.response == "unchanged" else float(self.center[-1])
        return center, float(self.scale[-1]) if scaling.response == "standardized" else 1.0


def statistics(summary: Summary, terms: Sequence[Term], ddof: int) -> Statistics:
    moments = summary.moments
    fields = (moments.count, moments.weight, moments.weight_squares, moments.minimum, moments.maximum)
    table = np.column_stack([*fields, moments.origin, moments.sum_of_squares])
    numbers = dict(zip(summary.names, table, strict=True))
    totals = {
        column: [
            math.fsum(sums[field] for level, sums in tally.items() if level is not None) for field in range(3)
        ]
        for column, tally in summary.tallies.items()
    }

    def dummy(term: Term) -> list[float]:
        rows, weight, squares = totals[term.column]
        own_rows, own, _ = summary.tallies[term.column].get(term.level, (0, 0, 0))
        return [
            rows,
            weight,
            squares,
            own_rows == rows,
            own_rows > 0,
            own / weight,
            own * (weight - own) / weight,
        ]

    found = np.array(
        [numbers[term.column] if term.level is None else dummy(term) for term in terms], np.float64
    )
    count, weight, weight_squares, minimum, maximum, center, squares = found.T
    varies = minimum < maximum
    with np.errstate(all="ignore"):
        divisor = weight - ddof * weight_squares / weight
        scale = np.where(varies, np.sqrt(squares / divisor), np.nan)
    _refuse(terms, varies & (weight < limits.SMALLEST_SPREAD), "the weights are too small", "Rescale them.")
    _refuse(
        terms,
        varies & ~(divisor > 1e-6 * weight),
        "one row holds nearly all of the weight",
        "Check the weights, or set scaling.ddof = 0.",
    )
    _refuse(
        terms,
        varies & ~((scale >= limits.SMALLEST_SPREAD) & np.isfinite(scale)),
        f"the spread is below {limits.SMALLEST_SPREAD:g}, or its square is past what Float64 can hold",
        "Express the values, and any weights, in units nearer to 1.",
    )
    return Statistics(center, scale, count, minimum, maximum)


def _refuse(terms: Sequence[Term], where: Mask, problem: str, remedy: str) -> None:
    if where.any():
        names = listed(terms[index].name for index in np.flatnonzero(where).tolist())
        raise DataError(f"no exact scale can be learned for {names}: {problem}", remedy)


@dataclass(frozen=True)
class Layout:
    terms: tuple[Term, ...]  # the features, then the target if there is one
    categories: tuple[Category, ...]
    dropped: tuple[Dropped, ...]


def layout(summary: Summary, config: Config) -> Layout:
    columns, terms, categories, dropped = config.columns, [], [], []
    for name, low, high in zip(
        columns.numeric, summary.moments.minimum, summary.moments.maximum, strict=False
    ):
        if low < high:
            terms.append(Term(name))
        else:
            dropped.append(Dropped(column=name, value=float(low) if low == high else None))
    for name in columns.categorical:
        levels = sorted(level for level in summary.tallies[name] if level is not None)
        if len(levels) < 2:
            dropped.append(Dropped(column=name, value=next((x for x in levels if x != MISSING_LEVEL), None)))
            continue
        counts = tuple(int(summary.tallies[name][level][0]) for level in levels)
        reference = _reference(name, levels, columns.reference.get(name))
        categories.append(Category(column=name, levels=tuple(levels), reference=reference, counts=counts))
        terms += [Term(name, level) for level in categories[-1].dummies]
    if dropped and (config.scaling.constant == "error" or not terms):
        raise _constant(dropped, summary.rows, config, others=bool(terms))
    if columns.target is not None:
        terms.append(Term(columns.target))
    if twice := [name for name, count in Counter(term.name for term in terms).items() if count > 1]:
        raise DataError(f"two features would share the name {listed(twice)}", "Rename one of their columns.")
    return Layout(tuple(terms), tuple(categories), tuple(dropped))


def _reference(column: str, levels: list[str], wanted: str | None) -> str:
    if wanted is None:
        return next(level for level in levels if level != MISSING_LEVEL)
    if (level := level_text(pl.Series([wanted]))[0]) not in levels:
        raise DataError(
            f"the reference level {quoted(wanted)} of {column} is in no training row",
            f"Set columns.reference to one of: {listed(map(quoted, levels))}.",
        )
    return str(level)


def _constant(dropped: list[Dropped], rows: int, config: Config, others: bool) -> DataError:
    shown = [
        f"{one.column} "
        f"({number_text(one.value) if isinstance(one.value, float) else one.value or 'always missing'})"
        for one in dropped
    ]
    verb, pronoun = ("is", "it") if len(dropped) == 1 else ("are", "them")
    kinds = {"numeric" if one.column in config.columns.numeric else "categorical" for one in dropped}
    lists = " and ".join(f"columns.{kind}" for kind in sorted(kinds, reverse=True))
    remedy = f'Remove {pronoun} from {lists}, or set scaling.constant = "drop".'
    return DataError(
        f"{counted(len(dropped), 'column')} {verb} constant in the {counted(rows, 'training row')}: "
        f"{listed(shown)}",
        f"A constant column has no scale. {remedy if others else 'List at least one column that varies.'}",
    )


def constants_table(
    summary: Summary, terms: Sequence[Term], found: Statistics, config: Config
) -> pl.DataFrame:
    center, scale, roles = found.center.copy(), found.scale.copy(), ["predictor"] * len(terms)
    if config.columns.target is not None:
        (center[-1], scale[-1]), roles[-1] = found.response(config.scaling), "response"
        if math.isnan(scale[-1]):
            raise DataError(
                f"the target {config.columns.target} is constant in the training rows, so it has no scale",
                'Check the target, or set scaling.response = "centered".',
            )
    # Under the mean policy a missing category is a level, which every dummy has observed.
    filled = {column: tally.get(MISSING_LEVEL, [0])[0] for column, tally in summary.tallies.items()}
    extra = [filled.get(term.column, 0) * (config.scaling.missing == "mean") for term in terms]
    return table_of(
        {
            "feature": [term.name for term in terms],
            "role": roles,
            "center": center + 0.0,
            "scale": scale,
            "column": [term.column for term in terms],
            "level": [term.level for term in terms],
            "unit": [config.columns.units.get(term.column) for term in terms],
            "count": found.count,
            "missing": summary.rows - found.count + extra,
            "minimum": found.minimum + 0.0,
            "maximum": found.maximum + 0.0,
        }
    )
