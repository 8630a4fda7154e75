"""The one value that says what each feature means. A fit learns it, and every back end interprets it."""

from dataclasses import dataclass
from functools import cached_property
from itertools import chain

from scalebook.config import FamilyName, Reading
from scalebook.design import nodes
from scalebook.design.families import Family, Link, family_of
from scalebook.design.float32 import edge_readings
from scalebook.design.levels import LevelInput
from scalebook.errors import ConfigError
from scalebook.sources.contract import Use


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
    """A column's levels or bands. Each but the reference has a dummy."""

    name: str
    code: nodes.Code
    levels: tuple[str, ...]
    reference: int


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


@dataclass(frozen=True)
class Response:
    column: str
    center: float = 0.0
    scale: float = 1.0
    is_scaled: bool = False
    is_binary: bool = False  # True and false stand for 1 and 0.
    classes: tuple[str, str] | None = None  # the levels that stand for 0 and for 1
    weight: str | None = None  # the column of the rows' weights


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

    def mean_of(self, linear_predictor: nodes.Number) -> nodes.Number:
        """The prediction that a linear predictor gives, with the offset, the link and the exposure."""
        mean = linear_predictor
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
    def names(self) -> tuple[str, ...]:
        return tuple(feature.name for feature in self.features)

    @cached_property
    def response_constants(self) -> tuple[float, float]:
        return (self.response.center, self.response.scale) if self.response else (0.0, 1.0)

    @cached_property
    def linear_predictor(self) -> nodes.Number:
        """On the link's scale, without the offset. The order of its terms fixes a prediction's last bits."""
        weights = [1.0]
        parts: list[nodes.Number] = [nodes.Constant(self.model.intercept + 0.0)]  # No negative zero.
        for feature, slope in zip(self.features, self.model.slopes, strict=True):
            # A value outside a function's domain is refused at any slope, so that feature stays in.
            if slope or any(isinstance(node, nodes.Function) for node in nodes.walk(feature.value)):
                weights.append(slope)
                parts.append(feature.scaled)
        linear = nodes.Sum(tuple(weights), tuple(parts))
        center, scale = self.response_constants
        is_unchanged = (center, scale) == (0, 1)
        return linear if is_unchanged else nodes.Sum((1.0, scale), (nodes.Constant(center), linear))

    @cached_property
    def prediction(self) -> nodes.Number:
        return self.model.mean_of(self.linear_predictor)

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
        banded = {factor.name: factor.code for factor in self.factors if isinstance(factor.code, nodes.Band)}
        return {column: edge_readings(band.edges) for column, band in banded.items()}

    @cached_property
    def features_of(self) -> dict[str, list[int]]:
        """For each numeric and categorical input, derived or not, the positions of the features it enters."""
        direct = dict.fromkeys(number.column for number in self.numbers)
        direct |= dict.fromkeys(category.column for category in self.categories)
        positions: dict[str, list[int]] = {name: [] for name in (*self.columns, *direct) if name in direct}
        for index, feature in enumerate(self.features):
            for column in nodes.columns_of(feature.value):
                positions[column].append(index)
        return positions

    @cached_property
    def _factor_labels(self) -> dict[str, str]:
        return {feature.column: feature.label for feature in self.features if feature.level}

    def label_of(self, factor: str) -> str:
        return self._factor_labels.get(factor, factor)

    def unit_of(self, feature: Feature) -> str | None:
        """A column's unit holds for the feature that keeps its name, unless each group has its own scale."""
        keeps_unit = feature.name == feature.column and len(nodes.columns_of(feature.value)) == 1
        return self.units.get(feature.column) if keeps_unit else None

    @property
    def model(self) -> Equation:
        """The equation, for work that cannot do without one."""
        if self.equation is None:
            raise no_model()
        return self.equation


def no_model() -> ConfigError:
    return ConfigError(
        "this artifact only scales: it has no model",
        "Fit it with a [model] section, or attach coefficients that were fitted elsewhere.",
    )
