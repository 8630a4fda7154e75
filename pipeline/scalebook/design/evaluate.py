"""The nodes on NumPy arrays: the back end of batches and of fits. NaN, or a negative code, is missing."""

from collections import ChainMap
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np

from scalebook.design import nodes
from scalebook.design.design import PLAIN_SUM, Design, Feature, PlainFeatures
from scalebook.design.dummies import Dummy
from scalebook.design.families import logistic
from scalebook.design.levels import MISSING
from scalebook.numerics.arrays import Floats, Integers, Mask, Rows, cached_blocks, new_matrix

FUNCTIONS: dict[str, Callable[[Any], Any]] = {
    "log": np.log,
    "log1p": np.log1p,
    "sqrt": np.sqrt,
    "nonnegative": np.positive,
    "exp": np.exp,
    "logistic": logistic,
    "abs": np.abs,
}
OUTSIDE_DOMAIN = (
    "Correct the value, or fit with a clip that keeps it inside, or with log1p in the place of log."
)


def outside(values: Floats, function: str) -> Mask:
    bound, is_included = nodes.DOMAINS[function]
    return values < bound if is_included else values <= bound


def _edges_reached(edges: tuple[float, ...], values: Floats) -> Integers:
    """On many rows, comparing with each edge takes half the time of a binary search."""
    if len(edges) > 127 or len(values) < 2048:
        return np.searchsorted(edges, values, "right")
    counts = np.zeros(len(values), np.int8)
    for edge in edges:
        counts += (values >= edge).view(np.int8)
    return counts.astype(np.int64)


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
                values = self.number(of)
                return np.where(np.isnan(values), self.number(value), values)
            case nodes.IsMissing(of):
                return np.isnan(self.number(of)).astype(np.float64)
            case nodes.Clip(of, low, high):
                return np.clip(self.number(of), low, high)
            case nodes.AtMost(of, bound):
                values = self.number(of)
                return np.where(values > bound, np.nan, values)
            case nodes.Function(_, name) if name in nodes.DOMAINS:
                return self._function(node)
            case nodes.Function(of, name):
                return np.asarray(FUNCTIONS[name](self.number(of)))
            case nodes.Hinge(of, knot, power):
                result = hinge = np.maximum(self.number(of) - knot, 0)
                for _ in range(power - 1):
                    result = result * hinge
                return result
            case nodes.Sum():
                return self._sum(node)
            case nodes.Product(left, right):
                return self.number(left) * self.number(right)
            case nodes.Extreme(left, right, name):
                extreme = np.minimum if name == "least" else np.maximum
                return np.asarray(extreme(self.number(left), self.number(right)))
            case nodes.Affine():
                return self._affine(node, np.empty(self.rows))
            case nodes.Indicator(of, code):
                codes = self.code(of)
                values = (codes == code).astype(np.float64)
                return np.where(codes < 0, np.nan, values) if codes.min(initial=0) < 0 else values
            case nodes.Lookup(of, table):
                return np.take([*table, np.nan], self.code(of))

    def code(self, node: nodes.Code) -> Integers:
        if isinstance(node, nodes.Level):
            return self.codes[node.column]
        if (codes := self._shared.get(node)) is not None:
            return codes
        if isinstance(node, nodes.Band):
            values = self.number(node.of)
            codes = np.where(np.isnan(values), MISSING, _edges_reached(node.edges, values))
        else:
            left, right = self.code(node.left), self.code(node.right)
            # A fit may hold its codes in narrow integers, which the product would overflow.
            codes = np.where((left < 0) | (right < 0), MISSING, left.astype(np.int64) * node.width + right)
        self._shared[node] = codes
        return codes

    def _function(self, node: nodes.Function) -> Floats:
        if node not in self._shared:
            values = self.number(node.of)
            refused = outside(values, node.name)
            if refused.any():
                values = np.where(refused, np.nan, values)
                if self.refuse:
                    problem = f"has a value that has no {node.name}"
                    self.refuse(nodes.columns_of(node)[0], refused, problem, OUTSIDE_DOMAIN)
            self._shared[node] = FUNCTIONS[node.name](values)
        return self._shared[node]

    def _sum(self, node: nodes.Sum) -> Floats:
        """Term by term, in order: a matrix product would give one row and a batch different last bits."""
        total = node.weights[0] * self.number(node.parts[0])
        term = np.empty(self.rows)
        for weight, part in zip(node.weights[1:], node.parts[1:], strict=True):
            values = self._affine(part, term) if isinstance(part, nodes.Affine) else self.number(part)
            total += np.multiply(weight, values, out=term)
        return total

    def _affine(self, node: nodes.Affine, out: Floats) -> Floats:
        center = node.center.value if isinstance(node.center, nodes.Constant) else self.number(node.center)
        scale = node.scale.value if isinstance(node.scale, nodes.Constant) else self.number(node.scale)
        np.subtract(self.number(node.of), center, out=out)
        out /= scale  # NumPy divides truly. Polars would multiply by a reciprocal and move the last bit.
        return out

    def scaled(self, feature: Feature, out: Floats) -> Floats:
        return self._affine(feature.scaled, out)

    def scaled_dummies(self, code: nodes.Code, dummies: Mapping[int, Dummy], out: Floats) -> None:
        """`out` has a row for each of the design's features."""
        codes = self.code(code)
        positions = np.array([dummy.position for dummy in dummies.values()])
        off, on, if_missing = np.array(
            [(dummy.off, dummy.on, dummy.if_missing) for dummy in dummies.values()]
        ).T
        out[positions] = off[:, None]
        places = np.full(max(codes.max(initial=0), *dummies) + 2, -1)  # The last is for missing.
        places[list(dummies)] = range(len(dummies))
        rows = np.flatnonzero(places[codes] >= 0)
        switched_on = places[codes[rows]]
        out[positions[switched_on], rows] = on[switched_on]
        out[np.ix_(positions, np.flatnonzero(codes < 0))] = if_missing[:, None]


def scale_plain(plain: PlainFeatures, numbers: Floats, gaps: Mask, out: Floats) -> None:
    """The leading rows of the numbers, into those of `out`, which may be the same matrix."""
    for block in cached_blocks(out[: plain.size]):
        has_gaps = bool(gaps[: plain.size][block].any())
        _scale_block(plain, numbers, block, has_gaps, out[: plain.size][block])


def _scale_block(plain: PlainFeatures, numbers: Floats, block: slice, has_gaps: bool, out: Floats) -> None:
    np.subtract(numbers[: plain.size][block], plain.centers[block], out=out)
    out /= plain.scales[block]
    if has_gaps:
        np.copyto(out, plain.if_missing[block], where=np.isnan(out))


def _plain_sum(design: Design, numbers: Floats, has_gaps: bool) -> Floats:
    """The intercept plus the plain features' terms. They are added in order, but many in one call."""
    plain, rows = design.plain, numbers.shape[1]
    total, scratch = np.full(rows, design.model.intercept + 0.0), np.empty((0, rows))
    for block in cached_blocks(numbers[: plain.size]):
        slopes = design.plain_slopes[block]
        scratch = scratch[: len(slopes)] if len(scratch) else new_matrix(len(slopes), rows)
        _scale_block(plain, numbers, block, has_gaps, scratch)
        scratch *= slopes
        scratch[0] += total
        # NumPy adds the rows of a matrix in order, but the entries of a single column in pairs.
        total = scratch.cumsum()[-1:] if rows == 1 else scratch.sum(axis=0, out=total)
    return total


def linear_predictor(design: Design, values: Values) -> Floats:
    with np.errstate(over="ignore", invalid="ignore"):
        return values.number(design.linear_predictor)


def predictions(design: Design, values: Values, extra: Floats | None) -> Floats:
    """`extra` is the column of exposures or offsets, if the equation has one. An overflow is not finite."""
    column, prediction = design.model.extra_column, design.prediction
    more = {} if column is None or extra is None else {column: extra}
    with np.errstate(over="ignore", invalid="ignore"):
        if isinstance(values.numbers, Rows):
            has_gaps = len(values.complete) < len(design.numbers)
            more[PLAIN_SUM] = _plain_sum(design, values.numbers.matrix, has_gaps)
            prediction = design.prediction_after_plain
        numbers = ChainMap(more, cast(dict[str, Floats], values.numbers))
        return replace(values, numbers=numbers).number(prediction)
