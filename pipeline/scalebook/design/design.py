"""The one value that says what each feature means. A fit learns it, and every back end interprets it."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

from scalebook.config import INTERCEPT, FamilyName, Reading
from scalebook.design import nodes
from scalebook.design.dummies import Dummy, as_dummy, size_of
from scalebook.design.families import Family, Link, family_of
from scalebook.design.float32 import edge_readings
from scalebook.design.levels import LevelInput
from scalebook.errors import ConfigError
from scalebook.numerics.arrays import Floats
from scalebook.sources.contract import Use

RATE_LIMIT = 100  # A row is refused if its rate is over this many times the highest in training.
BOUNDS = "(Bounds)"  # what a minimum or a maximum adds
_WeightedPart = tuple[float, nodes.Number]


@dataclass(frozen=True)
class NumberInput:
    column: str
    required: bool  # A missing value is refused.
    is_flag: bool = False  # Training had only 0 and 1, so true and false will do too.


@dataclass(frozen=True)
class Derived:
    """A column that a formula makes. Features and the equation refer to it as they do to an input."""

    column: str
    formula: nodes.Number  # over the input's own columns

    @cached_property
    def ingredients(self) -> tuple[str, ...]:
        return nodes.columns_of(self.formula)


@dataclass(frozen=True)
class Factor:
    """A column's levels or bands, or the cells of a pair of columns. Each but the reference has a dummy."""

    name: str
    code: nodes.Code
    levels: tuple[str, ...]
    reference: int

    @property
    def is_pair(self) -> bool:
        return isinstance(self.code, nodes.Cell)


@dataclass(frozen=True)
class Feature:
    name: str
    value: nodes.Number  # in original units
    center: float
    scale: float
    column: str
    level: str | None = None  # of a dummy

    @property
    def label(self) -> str:
        """Its name without a dummy's level. Bands may be of log(x), and then go by that and not by x."""
        return self.name if self.level is None else self.name.removesuffix(f"={self.level}")

    @cached_property
    def scaled(self) -> nodes.Affine:
        return nodes.Affine(self.value, nodes.Constant(self.center), nodes.Constant(self.scale))

    @property
    def group(self) -> str | None:
        """The column whose levels each give it a center and a scale. Its value is then in those scales."""
        value = self.value.of if isinstance(self.value, nodes.Fill) else self.value
        return nodes.columns_of(value.scale)[0] if isinstance(value, nodes.Affine) else None


PLAIN_SUM = "\0the plain terms"  # No column has this name.


class PlainFeatures(NamedTuple):
    """Each array has a row for each of them."""

    size: int
    centers: Floats
    scales: Floats
    if_missing: Floats  # scaled, and NaN unless it is filled


@dataclass(frozen=True)
class Response:
    column: str
    center: float = 0.0
    scale: float = 1.0
    is_scaled: bool = False
    is_binary: bool = False  # True and false stand for 1 and 0.
    classes: tuple[str, str] | None = None  # the levels that stand for 0 and for 1
    weight: str | None = None  # the column of the rows' weights
    is_average: bool = False  # The outcome is then this column times the weight, which counts its claims.

    @property
    def outcome(self) -> str:
        """What is predicted, in words. Two models can be compared if these are equal."""
        if self.is_average:
            return f"{self.weight} times {self.column}"
        return self.column + (f" = {self.classes[1]}" if self.classes else "")


def target_use(column: str, has_classes: bool) -> tuple[str, Use]:
    return column, "category" if has_classes else "number"


@dataclass(frozen=True)
class Equation:
    """link(mean) = response.center + response.scale * (intercept + slopes . z) + offset"""

    intercept: float
    slopes: tuple[float, ...]
    family_name: FamilyName = "gaussian"
    power: float | None = None
    offset: str | None = None
    exposure: str | None = None  # It multiplies the mean.
    weighs_by_exposure: bool = False  # Its deviance is that of the rate, weighted by the exposure.
    highest_rate: float | None = None  # in the training rows, without the offset or the exposure
    minimum: float | None = None  # A tariff's rate is held within these.
    maximum: float | None = None
    adds_each_dummy: bool = False  # as artifacts of the first rules do, which keep their last bits so
    is_unchecked: bool = False  # It was attached, and no rows have been scored with it.

    @property
    def family(self) -> Family:
        return family_of(self.family_name, self.power)

    @property
    def link(self) -> Link:
        return self.family.link

    @property
    def extra_column(self) -> str | None:
        """What a prediction needs beside the features."""
        return self.offset if self.exposure is None else self.exposure

    @property
    def highest_linear_predictor(self) -> float | None:
        """A row above it is refused."""
        return math.log(RATE_LIMIT) + math.log(self.highest_rate) if self.highest_rate else None

    @property
    def is_bounded(self) -> bool:
        return bool(self.minimum or self.maximum)

    def bounded(self, linear_predictor: nodes.Number) -> nodes.Number:
        """Within the logarithms of any bounds."""
        low, high = (math.log(bound) if bound else None for bound in (self.minimum, self.maximum))
        return nodes.Clip(linear_predictor, low, high) if self.is_bounded else linear_predictor

    def mean_of(self, linear_predictor: nodes.Number) -> nodes.Number:
        """The prediction that a linear predictor gives, with the offset, the link and the exposure."""
        mean = linear_predictor
        if self.highest_linear_predictor is not None:
            mean = nodes.AtMost(mean, self.highest_linear_predictor)
        if self.is_bounded:
            mean = nodes.Clip(nodes.Function(mean, "exp"), self.minimum, self.maximum)
            if self.offset is not None:
                mean = nodes.Product(mean, nodes.Function(nodes.Value(self.offset), "exp"))
        else:
            if self.offset is not None:
                mean = nodes.Sum((1.0, 1.0), (mean, nodes.Value(self.offset)))
            if self.link != "identity":
                mean = nodes.Function(mean, "exp" if self.link == "log" else "logistic")
        if self.exposure is not None:
            mean = nodes.Product(mean, nodes.Function(nodes.Value(self.exposure), "nonnegative"))
        return mean


@dataclass(frozen=True)
class Design:
    numbers: tuple[NumberInput, ...]
    categories: tuple[LevelInput, ...]
    factors: tuple[Factor, ...]
    features: tuple[Feature, ...]
    reading: Reading
    units: dict[str, str]
    columns: tuple[str, ...]  # the input's own that the features need, in the order of the training data
    is_ordered: bool = False  # Input in another order is refused.
    groups: tuple[str, ...] = ()  # inputs that only choose a center and a scale, and so pass through
    response: Response | None = None
    equation: Equation | None = None
    derived: tuple[Derived, ...] = ()
    # By factor and level, as far as the artifact knows them. They decide which totals are disclosed.
    training_rows: dict[str, dict[str, int]] = field(default_factory=dict)

    @cached_property
    def derived_by_name(self) -> dict[str, Derived]:
        return {derived.column: derived for derived in self.derived}

    def ingredients_of(self, *columns: str) -> tuple[str, ...]:
        """The input's own columns behind these. One that is not derived stands for itself."""
        by_name = self.derived_by_name
        groups = (by_name[name].ingredients if name in by_name else (name,) for name in columns)
        return tuple(dict.fromkeys(chain.from_iterable(groups)))

    @cached_property
    def replaced(self) -> frozenset[str]:
        """The input's columns whose features take their place in a transform. The others pass through."""
        direct = {number.column for number in self.numbers} | {level.column for level in self.categories}
        return frozenset(direct - {*self.groups, *self.derived_by_name})

    @cached_property
    def number_places(self) -> dict[str, int]:
        return {number.column: place for place, number in enumerate(self.numbers)}

    @cached_property
    def plain(self) -> PlainFeatures:
        """The leading features that are the leading inputs, at most filled. They are scaled all at once."""
        fills = []
        for feature, number in zip(self.features, self.numbers, strict=False):
            match feature.value:
                case nodes.Value(number.column):
                    fills.append(math.nan)
                case nodes.Fill(nodes.Value(number.column), nodes.Constant(fill)):
                    fills.append(fill)
                case _:
                    break
        constants = [(feature.center, feature.scale) for feature in self.features[: len(fills)]]
        centers, scales = np.array(constants).reshape(-1, 2).T[:, :, None]
        return PlainFeatures(len(fills), centers, scales, (np.array(fills)[:, None] - centers) / scales)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(feature.name for feature in self.features)

    @cached_property
    def response_constants(self) -> tuple[float, float]:
        return (self.response.center, self.response.scale) if self.response else (0.0, 1.0)

    @cached_property
    def dummies(self) -> dict[nodes.Code, dict[int, Dummy]]:
        """For each code that has dummies, the dummy of each of its values."""
        by_code: dict[nodes.Code, dict[int, Dummy]] = defaultdict(dict)
        for position, feature in enumerate(self.features):
            if parts := as_dummy(feature.value):
                indicator, fill = parts
                dummy = Dummy.of(position, fill, feature.center, feature.scale)
                by_code[indicator.of][indicator.code] = dummy
        return dict(by_code)

    @cached_property
    def other_features(self) -> dict[int, Feature]:
        """By position, those that are not among `dummies`."""
        return {index: feature for index, feature in enumerate(self.features) if not as_dummy(feature.value)}

    @cached_property
    def linear_predictor(self) -> nodes.Number:
        """On the link's scale, without the offset. The order of its terms fixes a prediction's last bits."""
        return self._with_intercept(self._terms(range(len(self.features))))

    @cached_property
    def tabulated_predictor(self) -> nodes.Number:
        """The linear predictor, with one look-up for all of a code's dummies."""
        return self._with_intercept(self._tabulated(range(len(self.features))))

    def effect_of(self, positions: Iterable[int]) -> nodes.Number:
        """What these features add to the linear predictor."""
        scale = self.response_constants[1]
        parts = [(scale * weight, part) for weight, part in self._tabulated(positions)]
        return _sum([(1.0, nodes.Constant(0.0)), *parts])

    @cached_property
    def contributions(self) -> dict[str, nodes.Number]:
        """The intercept, then each column, interaction and pair. They add up to the link of the rate."""
        positions = defaultdict(list)
        for index, feature in enumerate(self.features):
            positions[feature.column].append(index)
        center, scale = self.response_constants
        intercept = nodes.Constant(center + scale * self.model.intercept)
        parts = {INTERCEPT: intercept} | {name: self.effect_of(own) for name, own in positions.items()}
        if self.model.is_bounded:
            linear = self.linear_predictor
            parts[BOUNDS] = nodes.Sum((1.0, -1.0), (self.model.bounded(linear), linear))
        return parts

    @cached_property
    def in_original_units(self) -> "Design":
        """The design that takes the same coefficients to be those of the unscaled features and target."""
        features = tuple(replace(feature, center=0.0, scale=1.0) for feature in self.features)
        return replace(self, features=features, response=None)

    def _with_intercept(self, parts: list[_WeightedPart]) -> nodes.Number:
        return self._added_to(nodes.Constant(self.model.intercept + 0.0), parts)  # No negative zero.

    def _added_to(self, start: nodes.Number, parts: list[_WeightedPart]) -> nodes.Number:
        """Their sum, in the response's own units."""
        linear = _sum([(1.0, start), *parts])
        center, scale = self.response_constants
        is_unchanged = (center, scale) == (0, 1)
        return linear if is_unchanged else nodes.Sum((1.0, scale), (nodes.Constant(center), linear))

    def _terms(self, positions: range) -> list[_WeightedPart]:
        return self._term_by_term(positions) if self.model.adds_each_dummy else self._tabulated(positions)

    def _term_by_term(self, positions: Iterable[int]) -> list[_WeightedPart]:
        parts = [(self.model.slopes[index], self.features[index].scaled) for index in positions]
        return [(slope, part) for slope, part in parts if slope or _can_refuse(part)]

    def _tabulated(self, positions: Iterable[int]) -> list[_WeightedPart]:
        """The other features in order, then all dummies as if off, then what each code's value adds."""
        wanted, slopes = set(positions), self.model.slopes
        level_counts = {category.column: len(category.levels) for category in self.categories}
        all_off: list[float] = []
        lookups: list[_WeightedPart] = []
        for code, dummies in self.dummies.items():
            own = {value: dummy for value, dummy in dummies.items() if dummy.position in wanted}
            if not own or not (any(slopes[dummy.position] for dummy in own.values()) or _can_refuse(code)):
                continue
            table, if_missing = [0.0] * size_of(code, level_counts), 0.0
            for value, dummy in own.items():
                feature, slope = self.features[dummy.position], slopes[dummy.position]
                table[value] = slope / feature.scale + 0.0
                all_off.append(-table[value] * feature.center)
                if_missing += slope * (dummy.if_missing - dummy.off)
            lookup = nodes.Lookup(code, tuple(table))
            is_filled = not math.isnan(if_missing)
            lookups.append((1.0, nodes.Fill(lookup, nodes.Constant(if_missing)) if is_filled else lookup))
        parts = self._term_by_term(sorted(wanted & self.other_features.keys()))
        return [*parts, (1.0, nodes.Constant(math.fsum(all_off))), *lookups] if lookups else parts

    @cached_property
    def prediction(self) -> nodes.Number:
        return self.model.mean_of(self.linear_predictor)

    @cached_property
    def prediction_after_plain(self) -> nodes.Number:
        """The same prediction, where the input PLAIN_SUM has the intercept plus the plain features' terms."""
        other_terms = self._terms(range(self.plain.size, len(self.features)))
        return self.model.mean_of(self._added_to(nodes.Value(PLAIN_SUM), other_terms))

    @cached_property
    def plain_slopes(self) -> Floats:
        """A row for each plain feature."""
        return np.array(self.model.slopes[: self.plain.size], np.float64)[:, None]

    @cached_property
    def prediction_numbers(self) -> tuple[NumberInput, ...]:
        """The numeric inputs of the features, then any exposure or offset."""
        extra = self.model.extra_column
        return self.numbers if extra is None else (*self.numbers, NumberInput(extra, required=True))

    @cached_property
    def keeps_missing(self) -> bool:
        """Can a feature be missing in the output?"""
        gaps = {number.column for number in self.numbers if not number.required}
        gaps |= {category.column for category in self.categories if category.missing == "keep"}
        return bool(gaps) and any(nodes.may_be_missing(feature.value, gaps) for feature in self.features)

    @cached_property
    def float32_readings(self) -> dict[str, dict[float, float]]:
        """For each column that is cut into bands, the Float32 cells that are read as an edge."""
        # A band in an interaction is its column's factor too.
        readings: dict[str, dict[float, float]] = defaultdict(dict)
        for code in dict.fromkeys([*(factor.code for factor in self.factors), *self.dummies]):
            for node in nodes.walk(code):
                if isinstance(node, nodes.Band):
                    readings[nodes.columns_of(node)[0]] |= edge_readings(node.edges)
        return dict(readings)

    @cached_property
    def features_of(self) -> dict[str, list[int]]:
        """For each numeric and categorical input, derived or not, the positions of the features it enters."""
        direct = dict.fromkeys(number.column for number in self.numbers)
        direct |= dict.fromkeys(category.column for category in self.categories)
        positions: dict[str, list[int]] = {name: [] for name in (*self.columns, *direct) if name in direct}
        for index, feature in self.other_features.items():
            for column in nodes.columns_of(feature.value):
                positions[column].append(index)
        for code, dummies in self.dummies.items():
            for column in nodes.columns_of(code):
                positions[column] += [dummy.position for dummy in dummies.values()]
        return {column: sorted(entered) for column, entered in positions.items()}

    @cached_property
    def _factor_labels(self) -> dict[str, str]:
        return {feature.column: feature.label for feature in self.features if feature.level}

    def label_of(self, factor: str) -> str:
        return self._factor_labels.get(factor, factor)

    def unit_of(self, feature: Feature) -> str | None:
        """A column's unit holds for the feature that keeps its name, unless each group has its own scale."""
        if feature.name != feature.column or feature.column not in self.units:
            return None
        return self.units[feature.column] if len(nodes.columns_of(feature.value)) == 1 else None

    @property
    def model(self) -> Equation:
        """The equation, for work that cannot do without one."""
        if self.equation is None:
            raise no_model()
        return self.equation


def _sum(parts: list[_WeightedPart]) -> nodes.Sum:
    return nodes.Sum(tuple(weight for weight, _ in parts), tuple(part for _, part in parts))


def _can_refuse(part: nodes.Node) -> bool:
    """A value outside a function's domain is refused at any slope, so such a part stays in a sum."""
    return any(isinstance(node, nodes.Function) for node in nodes.walk(part))


def no_model() -> ConfigError:
    return ConfigError(
        "this artifact only scales: it has no model",
        "Fit it with a [model] section, or attach coefficients that were fitted elsewhere.",
    )
