"""The nodes as ONNX operators. NaN, or a code of -1, is missing.

Nothing is refused here, except by `outside_domains`. The operations and their order are those of a batch.
"""

from collections.abc import Mapping
from functools import reduce

import numpy as np

from scalebook.backends.onnx.graph import FLOAT64, INT64, Graph
from scalebook.design import nodes
from scalebook.design.levels import MISSING


class Expressions:
    def __init__(self, graph: Graph, inputs: Mapping[nodes.Node, str]) -> None:
        """`inputs` has the tensor of each Value and Level."""
        self._graph = graph
        self._tensors = dict(inputs)

    def of(self, node: nodes.Node) -> str:
        if node not in self._tensors:
            tensor = self._built(node)
            # onnxruntime would fold this into a constant, which it might then drop: see Graph.number.
            would_fold = not isinstance(node, nodes.Constant) and not nodes.columns_of(node)
            self._tensors[node] = self._graph.in_every_row(tensor) if would_fold else tensor
        return self._tensors[node]

    def outside_domains(self, expressions: list[nodes.Number]) -> list[str]:
        """For each function and each bound in these expressions, the rows that it refuses."""
        graph, conditions = self._graph, []
        for node in dict.fromkeys(node for expression in expressions for node in nodes.walk(expression)):
            match node:
                case nodes.Function(x, name) if name in nodes.DOMAINS:
                    bound, is_included = nodes.DOMAINS[name]
                    comparison = "Less" if is_included else "LessOrEqual"
                    conditions.append(graph.apply(comparison, self.of(x), graph.number(bound)))
                case nodes.AtMost(x, bound):
                    conditions.append(graph.apply("Greater", self.of(x), graph.number(bound)))
        return conditions

    def _built(self, node: nodes.Node) -> str:
        graph, of = self._graph, self.of
        apply, number = graph.apply, graph.number
        match node:
            case nodes.Constant(value):
                return number(value)
            case nodes.Fill(x, value):
                return apply("Where", apply("IsNaN", of(x)), of(value), of(x))
            case nodes.IsMissing(x):
                return apply("Cast", apply("IsNaN", of(x)), to=FLOAT64)
            case nodes.Clip(x, low, high):
                raised = of(x) if low is None else apply("Max", of(x), number(low))
                return raised if high is None else apply("Min", raised, number(high))
            case nodes.AtMost(x, _):
                return of(x)
            case nodes.Function(x, name):
                return self._function(name, of(x))
            case nodes.Hinge(x, knot, power):
                hinge = apply("Max", apply("Sub", of(x), number(knot)), number(0))
                return reduce(lambda left, right: apply("Mul", left, right), [hinge] * power)
            case nodes.Sum(weights, parts):
                terms = [
                    of(part) if weight == 1 else apply("Mul", number(weight), of(part))
                    for weight, part in zip(weights, parts, strict=True)
                ]
                return reduce(lambda total, term: apply("Add", total, term), terms)
            case nodes.Product(left, right):
                return apply("Mul", of(left), of(right))
            case nodes.Extreme(left, right, name):
                return apply("Min" if name == "least" else "Max", of(left), of(right))
            case nodes.Affine(x, center, scale):
                return apply("Div", apply("Sub", of(x), of(center)), of(scale))
            case nodes.Indicator(x, code):
                is_on = apply("Cast", apply("Equal", of(x), graph.integer(code)), to=FLOAT64)
                return graph.nan_where(self.is_missing(x), is_on)
            case nodes.Lookup(x, table):
                return graph.entries([*table, np.nan], of(x))
            case nodes.Band(x, edges):
                return self._band(of(x), edges)
            case nodes.Cell(left, right, width):
                place = apply("Add", apply("Mul", of(left), graph.integer(width)), of(right))
                either_missing = apply("Or", self.is_missing(left), self.is_missing(right))
                return apply("Where", either_missing, graph.integer(MISSING), place)
        raise NotImplementedError(node)

    def is_missing(self, code: nodes.Code) -> str:
        return self._graph.apply("Less", self.of(code), self._graph.integer(0))

    def _function(self, name: str, x: str) -> str:
        apply, number = self._graph.apply, self._graph.number
        match name:
            case "nonnegative":
                return x
            case "logistic":
                return apply("Div", number(1), apply("Add", number(1), apply("Exp", apply("Neg", x))))
            case "log1p":
                # ONNX has none, and log(1 + x) loses the digits of a small x. The correction is the ratio
                # of x to what the rounding has left of it.
                rounded = apply("Add", number(1), x)
                correction = apply("Div", x, apply("Sub", rounded, number(1)))
                corrected = apply("Mul", apply("Log", rounded), correction)
                return apply("Where", apply("Equal", rounded, number(1)), x, corrected)
        return apply({"log": "Log", "sqrt": "Sqrt", "exp": "Exp", "abs": "Abs"}[name], x)

    def _band(self, values: str, edges: tuple[float, ...]) -> str:
        """A binary search. Each round adds one binary digit to the number of edges that a value reaches."""
        graph = self._graph
        rounds = len(edges).bit_length()
        padded = np.full(2**rounds - 1, np.nan)  # No value reaches NaN.
        padded[: len(edges)] = edges
        reached = graph.in_every_row(graph.integer(0))
        for digit in reversed(range(rounds)):
            middle_edges = padded[2**digit - 1 :: 2 ** (digit + 1)]
            is_reached = graph.apply("GreaterOrEqual", values, graph.entries(middle_edges, reached))
            doubled = graph.apply("Add", reached, reached)
            reached = graph.apply("Add", doubled, graph.apply("Cast", is_reached, to=INT64))
        # NaN has reached no edge, so this makes its code -1.
        return graph.apply("Sub", reached, graph.apply("Cast", graph.apply("IsNaN", values), to=INT64))
