"""A model's effects against a base policy, on the link's scale.

A column's effect is what it adds when every other column stays at its base. An interaction's is what its
columns add together, beyond their own effects. So the base and all effects add up to the linear predictor.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np

from scalebook.artifact import real_values
from scalebook.artifact.baseline import baseline_of
from scalebook.artifact.manifest import Manifest
from scalebook.design import nodes
from scalebook.design.axes import edges_in, labels_of
from scalebook.design.design import Design, Factor
from scalebook.design.evaluate import Values
from scalebook.design.levels import MISSING_LEVEL
from scalebook.monitor.baseline import NumberBaseline
from scalebook.numerics.arrays import Floats, Integers
from scalebook.phrases import natural_order, number_text

_CELLS_OF_CURVES = 144  # An interaction of numbers is listed at about so many combinations of their values.
_MOST_VALUES_ON_A_SIDE = 12
Policy = Mapping[str, float]  # each number's value, and each categorical column's code


def levels_in_order(factor: Factor, manifest: Manifest) -> list[str]:
    """The order to show levels in: natural, unless they are bands or cells, or the config orders them."""
    has_given_order = manifest.settings.get("features", {}).get(factor.name, {}).get("order")
    if has_given_order or not isinstance(factor.code, nodes.Level):
        return list(factor.levels)
    return natural_order(factor.levels)


@dataclass(frozen=True)
class Axis:
    """The levels, bands or values at which a table lists one column."""

    column: str
    labels: tuple[str, ...]
    inputs: Floats  # for each label, a level's code or a number. NaN stands for a missing number.
    base: int
    code: nodes.Code | None  # It finds a row's level or band. A curve has none, and is listed at some values.

    @property
    def observed(self) -> "Axis":
        """Without the entry for a missing number, which is the last."""
        count = int(np.count_nonzero(~np.isnan(self.inputs)))
        return replace(self, labels=self.labels[:count], inputs=self.inputs[:count])


@dataclass(frozen=True)
class EffectTable:
    axes: tuple[Axis, ...]
    effects: Floats  # with a dimension for each axis

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(axis.column for axis in self.axes)

    @property
    def name(self) -> str:
        return ":".join(self.columns)

    @property
    def labels(self) -> list[str]:
        """Of the cells, row by row."""
        return list(map(":".join, product(*(axis.labels for axis in self.axes))))


@dataclass(frozen=True)
class Bands:
    column: str
    factor: Factor
    edges: tuple[float, ...]  # in the column's own unit

    def codes_at(self, values: Floats) -> Integers:
        return Values(len(values), {self.column: values}, {}).code(self.factor.code)


class Relativities:
    def __init__(self, design: Design, manifest: Manifest) -> None:
        self.design, self._manifest = design, manifest
        baseline = baseline_of(design, manifest)
        numbers = {training.column: training for training in baseline.numbers}
        # A column that is derived from other inputs moves with them, or the policy would not be a real one.
        self._formulas = {
            derived.column: derived
            for derived in design.derived
            if derived.column in numbers and numbers.keys() >= set(derived.ingredients)
        }
        self.numbers = {name: training for name, training in numbers.items() if name not in self._formulas}
        self.level_rows = {training.column: training.counts for training in baseline.categories}
        self._factors = {
            nodes.columns_of(factor.code)[0]: factor for factor in design.factors if not factor.is_pair
        }
        self._may_be_missing = {number.column for number in design.numbers if not number.required}
        self._expressions: dict[tuple[str, ...], nodes.Number] = {}

    @cached_property
    def terms(self) -> dict[tuple[str, ...], list[int]]:
        """The features' positions, by the columns that they depend on."""
        terms: dict[tuple[str, ...], list[int]] = defaultdict(list)
        first_order: dict[frozenset[str], tuple[str, ...]] = {}
        for position, feature in enumerate(self.design.features):
            columns = self._inputs_behind(nodes.columns_of(feature.value))
            terms[first_order.setdefault(frozenset(columns), columns)].append(position)
        return dict(terms)

    @cached_property
    def terms_of(self) -> dict[str, list[tuple[str, ...]]]:
        """For each column, the terms that it enters."""
        entered = defaultdict(list)
        for term in self.terms:
            for column in term:
                entered[column].append(term)
        return dict(entered)

    @cached_property
    def base(self) -> Policy:
        """Each reference level. A number is at a listed value near its median, within any reference band."""
        policy = {column: self._base_value(training) for column, training in self.numbers.items()}
        for column, rows in self.level_rows.items():
            policy[column] = (
                self._factors[column].reference if column in self._factors else int(rows.argmax())
            )
        return policy

    @cached_property
    def base_effect(self) -> float:
        return float(self.values_at({}).number(self.design.linear_predictor)[0])

    @cached_property
    def axes(self) -> dict[str, Axis]:
        return {column: self._axis(column, terms) for column, terms in self.terms_of.items()}

    def tables(self) -> list[EffectTable]:
        """One for each column, and then one for each interaction and pair."""
        tables = [EffectTable((axis,), self.one_way(axis.column, axis.inputs)) for axis in self.axes.values()]
        return [*tables, *(self.interaction(term) for term in self.terms if len(term) > 1)]

    def one_way(self, column: str, inputs: Floats, base: Policy | None = None) -> Floats:
        """Against this model's base policy, or another."""
        base = self.base if base is None else base
        linear = self.effect_at(self.terms_of[column], {column: np.append(inputs, base[column])}, base)
        return np.asarray(linear[:-1] - linear[-1])

    def interaction(self, term: tuple[str, ...]) -> EffectTable:
        own = self.term_table(term)
        base = [axis.base for axis in own.axes]
        effects = own.effects + (len(term) - 1) * own.effects[tuple(base)]
        for moved in range(len(term)):
            line = [slice(None) if side == moved else slice(at, at + 1) for side, at in enumerate(base)]
            effects = effects - own.effects[tuple(line)]
        # Where only one column leaves its base, rounding would leave a trace.
        places = np.indices(effects.shape)
        effects[sum(place != at for place, at in zip(places, base, strict=True)) < 2] = 0
        return replace(own, effects=effects)

    def term_table(self, term: tuple[str, ...]) -> EffectTable:
        """All that the term's own features add."""
        axes = [self._axis(column, [term]) for column in term]
        curves = sum(axis.code is None for axis in axes)
        most = min(int(_CELLS_OF_CURVES ** (1 / max(curves, 1))), _MOST_VALUES_ON_A_SIDE)
        axes = [thinned(axis, most) for axis in axes]
        grid = np.meshgrid(*(axis.inputs for axis in axes), indexing="ij")
        effects = self.effect_at(
            [term], {name: cells.ravel() for name, cells in zip(term, grid, strict=True)}
        )
        return EffectTable(tuple(axes), effects.reshape(grid[0].shape))

    def effect_at(
        self, terms: Sequence[tuple[str, ...]], inputs: Mapping[str, Floats], base: Policy | None = None
    ) -> Floats:
        """What these terms add for policies that have these inputs, and otherwise the base's."""
        values = self.values_at(inputs, {column for term in terms for column in term}, base)
        for term in terms:
            if term not in self._expressions:
                self._expressions[term] = self.design.effect_of(self.terms[term])
        with np.errstate(all="ignore"):
            return np.asarray(np.sum([values.number(self._expressions[term]) for term in terms], axis=0))

    def values_at(
        self, inputs: Mapping[str, Floats], columns: Iterable[str] | None = None, base: Policy | None = None
    ) -> Values:
        """Only `columns` are given, if they are named."""
        base = self.base if base is None else base
        count = max(map(len, inputs.values()), default=1)
        cells = {
            column: inputs[column] if column in inputs else np.full(count, float(base[column]))
            for column in (base if columns is None else columns)
        }
        numbers = {column: row for column, row in cells.items() if column in self.numbers}
        codes = {column: row.astype(np.int64) for column, row in cells.items() if column in self.level_rows}
        for column, derived in self._formulas.items():
            if numbers.keys() >= set(derived.ingredients):
                with np.errstate(all="ignore"):
                    numbers[column] = Values(count, numbers, {}).number(derived.formula)
        return Values(count, numbers, codes)

    @cached_property
    def bands(self) -> dict[str, Bands]:
        """Of the numbers that have their own."""
        factors = {column: factor for column, factor in self._factors.items() if column in self.numbers}
        edges = {column: edges_in([factor.code], column) for column, factor in factors.items()}
        return {column: Bands(column, factors[column], own) for column, own in edges.items() if own}

    def _inputs_behind(self, columns: Iterable[str]) -> tuple[str, ...]:
        groups = (self._formulas[name].ingredients if name in self._formulas else (name,) for name in columns)
        return tuple(dict.fromkeys(name for group in groups for name in group))

    def _listed_values(self, training: NumberBaseline) -> Floats:
        values = real_values.listed_values(training)
        if bands := self.bands.get(training.column):
            edges = [edge for edge in bands.edges if training.minimum < edge <= training.maximum]
            others = values if len(values) > len(edges) else values[[0, -1]]
            return np.unique([*others, *edges])
        return values

    def _base_value(self, training: NumberBaseline) -> float:
        values = self._listed_values(training)
        if bands := self.bands.get(training.column):
            # The reference may be a band that no training row is in.
            for candidates in (values, _band_inputs(training, bands.edges)):
                if len(within := candidates[bands.codes_at(candidates) == bands.factor.reference]):
                    values = within
                    break
        median = real_values.quantiles(training, np.array([0.5]))
        return float(values[np.abs(values - median).argmin()])

    def _axis(self, column: str, terms: Sequence[tuple[str, ...]]) -> Axis:
        if column in self.level_rows:
            return self._axis_of_levels(column)
        training, edges = self.numbers[column], self._steps(column, terms)
        if edges is None:
            inputs = np.unique([*self._listed_values(training), self.base[column]])
            labels, code = tuple(map(number_text, inputs.tolist())), None
            base = int(np.searchsorted(inputs, self.base[column]))
        else:
            own = self.bands.get(column)
            is_own = own is not None and own.edges == edges and len(own.factor.levels) == len(edges) + 1
            labels = own.factor.levels if own and is_own else labels_of(edges)
            inputs, code = _band_inputs(training, edges), nodes.Band(nodes.Value(column), edges)
            base = int(np.searchsorted(edges, self.base[column], "right"))
        if column in self._may_be_missing:
            labels, inputs = (*labels, MISSING_LEVEL), np.append(inputs, math.nan)
        return Axis(column, labels, inputs, base, code)

    def _axis_of_levels(self, column: str) -> Axis:
        (levels,) = (category.levels for category in self.design.categories if category.column == column)
        factor = self._factors.get(column) or Factor(column, nodes.Level(column), levels, 0)
        labels = levels_in_order(factor, self._manifest)
        codes = {level: code for code, level in enumerate(levels)}
        inputs = np.array([codes[label] for label in labels], np.float64)
        return Axis(column, tuple(labels), inputs, labels.index(levels[int(self.base[column])]), factor.code)

    def _steps(self, column: str, terms: Sequence[tuple[str, ...]]) -> tuple[float, ...] | None:
        """The edges at which these terms change with the number, or None if they change between edges."""
        design = self.design
        positions = [at for term in terms for at in self.terms[term]]
        used = [at for at in positions if at not in design.other_features or design.model.slopes[at]]
        bands: set[nodes.Node] = set()
        pending: list[nodes.Node] = [design.features[at].value for at in used]
        while pending:
            node = pending.pop()
            if isinstance(node, nodes.Band) and nodes.columns_of(node) == (column,):
                bands.add(node)
            elif isinstance(node, nodes.Value) and column in self._inputs_behind([node.column]):
                return None
            elif not isinstance(node, nodes.IsMissing):
                pending += nodes.operands(node)
        return edges_in(bands, column) or None


def _band_inputs(training: NumberBaseline, edges: tuple[float, ...]) -> Floats:
    """A value in each band."""
    return np.array([min(training.minimum, math.nextafter(edges[0], -math.inf)), *edges])


def thinned(axis: Axis, most: int) -> Axis:
    """A curve at about so many of its values. The base and the entry for a missing number stay."""
    count = len(axis.observed.inputs)
    if axis.code is not None or count <= most:
        return axis
    spread = np.linspace(0, count - 1, most if most > 1 else 0).round().astype(int).tolist()
    kept = sorted({*spread, axis.base, *range(count, len(axis.inputs))})
    labels = tuple(axis.labels[index] for index in kept)
    return Axis(axis.column, labels, axis.inputs[kept], kept.index(axis.base), None)
