"""Add up the models' linear predictors, which multiplies their rates.

All of their levels, bands and pairs become one table for each column or pair. The other features are kept.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from scalebook import limits
from scalebook.design import nodes
from scalebook.design.axes import band_starts, edges_in, labels_of, tabulated
from scalebook.design.design import Design, Factor, Feature
from scalebook.design.levels import MISSING_LEVEL
from scalebook.numerics.arrays import Floats
from scalebook.tariff.inputs import Inputs, Models

# A missing number takes a band of its own, above every value that an input may have.
_ABOVE_ALL = 10 * limits.LARGEST_VALUE
Term = tuple[Feature, float]  # with its standardized slope


@dataclass(frozen=True, eq=False)
class Table:
    factor: Factor
    effects: Floats  # the logarithm of each level's relativity against the reference


@dataclass(frozen=True)
class Product:
    intercept: float
    terms: list[Term]
    tables: list[Table]


@dataclass(frozen=True, eq=False)
class _Axis:
    code: nodes.Code
    labels: tuple[str, ...]
    points: np.ndarray  # a value or a code for each label


def product_of(models: Models, inputs: Inputs) -> Product:
    terms, shifts = _terms(models, inputs)
    by_columns: dict[frozenset[str], list[tuple[str, Factor]]] = defaultdict(list)
    for name, design in models.items():
        for factor in design.factors:
            by_columns[frozenset(nodes.columns_of(factor.code))].append((name, factor))
    tables = []
    for factors in by_columns.values():
        table, at_reference = _table(factors, models, inputs)
        tables += [table] if len(table.effects) > 1 else []
        shifts.append(at_reference)
    return Product(
        math.fsum([*(design.model.intercept for design in models.values()), *shifts]), terms, tables
    )


def _terms(models: Models, inputs: Inputs) -> tuple[list[Term], list[float]]:
    """A feature that two models share keeps the first one's center. That moves the intercept by a shift."""
    terms: dict[nodes.Number, Term] = {}
    names, shifts = set(), []
    for name, design in models.items():
        for feature, slope in _other_terms(design):
            value = _recoded(feature.value, name, inputs)
            if value not in terms:
                label = f"{feature.name} ({name})" if feature.name in names else feature.name
                terms[value] = replace(feature, name=label, value=value), 0.0
                names.add(label)
            kept, so_far = terms[value]
            terms[value] = kept, so_far + slope * (kept.scale / feature.scale)
            shifts.append(slope * (kept.center - feature.center) / feature.scale)
    return list(terms.values()), shifts


def _other_terms(design: Design) -> Iterator[Term]:
    """Tables are over raw values. A function beneath bands stays, with no slope, to refuse what it did."""
    for index, feature in design.other_features.items():
        yield feature, design.model.slopes[index]
    kept = {part for feature in design.other_features.values() for part in nodes.walk(feature.value)}
    for part in dict.fromkeys(part for factor in design.factors for part in nodes.walk(factor.code)):
        if isinstance(part, nodes.Function) and part not in kept:
            (column,) = nodes.columns_of(part)
            yield (
                Feature(f"{part.name}({column})", nodes.Fill(part, nodes.Constant(0.0)), 0.0, 1.0, column),
                0.0,
            )


def _recoded(node: nodes.Number, model: str, inputs: Inputs) -> nodes.Number:
    """The same number, from the tariff's codes in the place of the model's."""
    match node:
        case nodes.Indicator(nodes.Level(column) as level, code):
            matches = [float(own == code) for own in inputs.categories[column].own_codes[model]]
            is_single = sum(matches) == 1
            return (
                nodes.Indicator(level, matches.index(1)) if is_single else nodes.Lookup(level, tuple(matches))
            )
        case nodes.Lookup(nodes.Level(column) as level, table):
            return nodes.Lookup(
                level, tuple(table[own] for own in inputs.categories[column].own_codes[model])
            )
        case nodes.Sum(weights, parts):
            return nodes.Sum(weights, tuple(_recoded(part, model, inputs) for part in parts))
    operands = {field: operand for field, operand in vars(node).items() if hasattr(operand, "node")}
    changes: dict[str, Any] = {field: _recoded(operand, model, inputs) for field, operand in operands.items()}
    return replace(node, **changes)


def _table(factors: list[tuple[str, Factor]], models: Models, inputs: Inputs) -> tuple[Table, float]:
    """Also gives the effect at its reference, which is that of the first model."""
    first_model, first = factors[0]
    codes = [factor.code for _, factor in factors]
    axes = {column: _axis(column, codes, inputs) for column in nodes.columns_of(first.code)}

    def on_axes(expression: nodes.Number, model: str) -> Floats:
        return tabulated(expression, _own_points(axes, model, inputs), inputs.categories).ravel()

    effects = np.zeros(math.prod(len(axis.labels) for axis in axes.values()))
    for name, factor in factors:
        positions = [dummy.position for dummy in models[name].dummies.get(factor.code, {}).values()]
        # A band that lies outside a function's domain has no effect, and no row that is priced.
        effects += np.nan_to_num(on_axes(models[name].effect_of(positions), name))
    reference = int(
        np.nan_to_num(on_axes(nodes.Indicator(first.code, first.reference), first_model)).argmax()
    )
    left, *right = axes.values()
    code = nodes.Cell(left.code, right[0].code, len(right[0].labels)) if right else left.code
    labels = tuple(map(":".join, itertools.product(*(axis.labels for axis in axes.values()))))
    table = Table(Factor(first.name, code, labels, reference), effects - effects[reference])
    return table, float(effects[reference])


def _axis(column: str, codes: list[nodes.Code], inputs: Inputs) -> _Axis:
    if column in inputs.categories:
        levels = inputs.categories[column].input.levels
        return _Axis(nodes.Level(column), levels, np.arange(len(levels)))
    edges = edges_in(codes, column)
    if any(number.column == column and number.required for number in inputs.numbers):
        return _Axis(nodes.Band(nodes.Value(column), edges), labels_of(edges), band_starts(edges))
    band = nodes.Band(nodes.Fill(nodes.Value(column), nodes.Constant(10 * _ABOVE_ALL)), (*edges, _ABOVE_ALL))
    return _Axis(band, (*labels_of(edges), MISSING_LEVEL), np.append(band_starts(edges), np.nan))


def _own_points(axes: Mapping[str, _Axis], model: str, inputs: Inputs) -> dict[str, np.ndarray]:
    return {
        column: np.array(inputs.categories[column].own_codes[model])
        if column in inputs.categories
        else axis.points
        for column, axis in axes.items()
    }
