"""The nodes on NumPy arrays: the back end of batches and of fits. NaN, or a negative code, is missing."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

import numpy as np

from scalebook.design import nodes
from scalebook.design.design import Design, Feature
from scalebook.design.families import inverse_link
from scalebook.design.levels import MISSING
from scalebook.numerics.arrays import Floats, Integers, Mask

FUNCTIONS = {"log": np.log, "log1p": np.log1p, "sqrt": np.sqrt}
OUTSIDE_DOMAIN = (
    "Correct the value, or fit with a clip that keeps it inside, or with log1p in the place of log."
)


def outside(values: Floats, function: str) -> Mask:
    bound, is_included = nodes.DOMAINS[function]
    return values < bound if is_included else values <= bound


@dataclass
class Values:
    """The inputs of some rows. Arrays that it gives may be shared, and must not be changed."""

    rows: int
    numbers: Mapping[str, Floats]
    codes: Mapping[str, Integers]
    complete: Collection[str] = ()  # numeric inputs that are known to have no gaps
    # It is told the column, the rows, the problem and the remedy.
    refuse: Callable[[str, Mask, str, str], None] | None = None
    _shared: dict[nodes.Node, np.ndarray] = field(default_factory=dict)

    def number(self, node: nodes.Number) -> Floats:
        match node:
            case nodes.Value(column):
                return self.numbers[column]
            case nodes.Constant(value):
                return np.broadcast_to(np.float64(value), self.rows)
            case nodes.Fill(nodes.Value(column)) if column in self.complete:
                return self.numbers[column]
            case nodes.Fill(of, value):
                found = self.number(of)
                return np.where(np.isnan(found), self.number(value), found)
            case nodes.IsMissing(of):
                return np.isnan(self.number(of)).astype(np.float64)
            case nodes.Clip(of, low, high):
                return np.clip(self.number(of), low, high)
            case nodes.Function():
                return self._function(node)
            case nodes.Hinge(of, knot, power):
                result = hinge = np.maximum(self.number(of) - knot, 0)
                for _ in range(power - 1):
                    result = result * hinge
                return result
            case nodes.Sum(weights, parts):
                terms = [weight * self.number(part) for weight, part in zip(weights, parts, strict=True)]
                return sum(terms[1:], terms[0])
            case nodes.Product(left, right):
                return self.number(left) * self.number(right)
            case nodes.Affine(of, center, scale):
                # NumPy divides truly. Polars would multiply by a reciprocal and move the last bit.
                difference = self.number(of) - self.number(center)
                return np.divide(difference, self.number(scale), out=difference)
            case nodes.Indicator(of, code):
                codes = self.code(of)
                found = (codes == code).astype(np.float64)
                return np.where(codes < 0, np.nan, found) if codes.min(initial=0) < 0 else found
            case nodes.Lookup(of, table):
                return np.take([*table, np.nan], self.code(of))

    def code(self, node: nodes.Code) -> Integers:
        if isinstance(node, nodes.Level):
            return self.codes[node.column]
        if node not in self._shared:
            found = self.number(node.of)
            self._shared[node] = np.where(
                np.isnan(found), MISSING, np.searchsorted(node.edges, found, "right")
            )
        return self._shared[node]

    def _function(self, node: nodes.Function) -> Floats:
        if node not in self._shared:
            found = self.number(node.of)
            refused = outside(found, node.name)
            if self.refuse:
                self.refuse(
                    nodes.columns_of(node)[0], refused, f"has a value that has no {node.name}", OUTSIDE_DOMAIN
                )
            self._shared[node] = FUNCTIONS[node.name](np.where(refused, np.nan, found))
        return self._shared[node]

    def scaled(self, feature: Feature, out: Floats) -> Floats:
        """The same bits as `number(feature.scaled)`, with less copying."""
        np.subtract(self.number(feature.value), feature.center, out=out)
        out /= feature.scale
        return out


def linear_predictor(design: Design, values: Values, offset: Floats | None = None) -> Floats:
    """Term by term, in order: a matrix product would give one row and a batch different last bits."""
    equation, (center, scale) = design.model, design.response_constants
    linear = np.full(values.rows, equation.intercept)
    term = np.empty(values.rows)
    with np.errstate(over="ignore", invalid="ignore"):
        for feature, slope in zip(design.features, equation.slopes, strict=True):
            if slope:
                linear += np.multiply(slope, values.scaled(feature, term), out=term)
            elif feature.level is None:
                values.number(feature.value)  # A value that has no logarithm is refused at any slope.
        linear = center + scale * linear
    return np.asarray(linear if offset is None else linear + offset)


def predictions(design: Design, values: Values, extra: Floats | None) -> Floats:
    """`extra` is the column of exposures or offsets, if the equation has one."""
    equation = design.model
    mean = inverse_link(linear_predictor(design, values, extra if equation.offset else None), equation.link)
    with np.errstate(over="ignore", invalid="ignore"):
        return mean * extra if equation.exposure and extra is not None else mean
