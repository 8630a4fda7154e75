"""The nodes in SQL."""

from collections.abc import Callable, Sequence
from functools import reduce

from sqlglot import exp

from scalebook.backends.sql import inputs
from scalebook.backends.sql.dialects import Dialect, Sql, binary, call, case, chained, negated, whole
from scalebook.backends.sql.inputs import Guarded
from scalebook.design import nodes
from scalebook.design.design import Design, NumberInput
from scalebook.design.levels import MISSING


class Features:
    """With `cleaned`, an inner query has selected each input as `cleaned_input` gives it."""

    def __init__(self, design: Design, dialect: Dialect, cleaned: bool) -> None:
        self._design, self._dialect, self._cleaned = design, dialect, cleaned
        self._categories = {one.column: one for one in design.categories}
        self._inputs = {one.column: self.number_input(one) for one in design.numbers}

        self._prepared = _prepared_numbers(design)

    def cleaned_input(self, column: str) -> Sql:
        """A level's name, or a number with its fill. NULL where the cell is refused."""
        if column in self._categories:
            return self.level_name(column)
        return self.guarded(self._prepared[column]) if column in self._prepared else self.cell(column)

    def _is_ready(self, node: nodes.Number) -> bool:
        is_input = isinstance(node, nodes.Value | nodes.Fill)
        return (
            self._cleaned
            and is_input
            and any(self._prepared.get(name) == node for name in nodes.columns_of(node))
        )

    def cell(self, column: str) -> Sql:
        """The table's alias keeps SQLite from reading an unknown name as text."""
        return exp.Column(this=self._dialect.identifier(column), table=exp.to_identifier("t"))

    def number_input(self, one: NumberInput) -> Guarded:
        return inputs.number(self._dialect, self.cell(one.column), one, self._design.reading)

    def level_name(self, column: str) -> Sql:
        levels = self._categories[column].levels
        return self._by_level(
            column,
            lambda code: exp.Null() if code is None or code == MISSING else exp.Literal.string(levels[code]),
        )

    def _by_level(self, column: str, result_of: Callable[[int | None], Sql]) -> Sql:
        return inputs.by_level(
            self._dialect, self.cell(column), self._categories[column], self._design.reading, result_of
        )

    def guarded(self, node: nodes.Number) -> Sql:
        """NULL where the node is missing or the row is refused."""
        found = self.of(node)
        if isinstance(node, nodes.Affine) and self._is_ready(node.of):
            return found.value  # Arithmetic on NULL gives NULL.
        conditions = [
            *found.usable,
            *(negated(exp.Is(this=exp.Paren(this=one), expression=exp.true())) for one in found.missing),
        ]
        return case([(chained(exp.And, conditions), found.value)]) if conditions else found.value

    def of(self, node: nodes.Number) -> Guarded:
        sql, number = self._dialect, self._dialect.number
        if self._is_ready(node):
            cell = self.cell(nodes.columns_of(node)[0])
            return Guarded(cell, (), (negated(exp.Is(this=cell, expression=exp.Null())),))
        match node:
            case nodes.Value(column):
                return self._inputs[column]
            case nodes.Constant(value):
                return Guarded(number(value))
            case nodes.Fill(of, value):
                given, fill = self.of(of), self.of(value)
                filled = (
                    case([(chained(exp.Or, given.missing), fill.value)], given.value)
                    if given.missing
                    else given.value
                )
                return Guarded(filled, fill.missing, given.usable + fill.usable)
            case nodes.IsMissing(of):
                given = self.of(of)
                return Guarded(case([(chained(exp.Or, given.missing), whole(1))], whole(0)), (), given.usable)
            case nodes.Clip(of, low, high):
                return self._combined(lambda x: self._clipped(x, low, high), of)
            case nodes.Function():
                return self._function(node)
            case nodes.Hinge(of, knot, power):
                hinge = self._combined(
                    lambda x: sql.greatest(binary(exp.Sub, x, number(knot)), number(0)), of
                )
                return Guarded(reduce(_times, [hinge.value] * power), hinge.missing, hinge.usable)
            case nodes.Sum(weights, parts):
                return self._combined(
                    lambda *xs: reduce(_plus, map(_times, map(number, weights), xs)), *parts
                )
            case nodes.Product(left, right):
                return self._combined(_times, left, right)
            case nodes.Affine(of, center, nodes.Constant(1)):
                return self._combined(lambda x, c: binary(exp.Sub, x, c), of, center)
            case nodes.Affine(of, center, scale):
                return self._combined(
                    lambda x, c, s: binary(exp.Div, binary(exp.Sub, x, c), s), of, center, scale
                )
            case nodes.Indicator(of, code):
                return self._chosen(of, {code: whole(1)}, whole(0))
            case nodes.Lookup(of, table):
                return self._chosen(of, dict(enumerate(map(number, table))), exp.Null())

    def _combined(self, combine: Callable[..., Sql], *operands: nodes.Number) -> Guarded:
        parts = [self.of(operand) for operand in operands]
        missing, usable = (sum((getattr(part, name) for part in parts), ()) for name in ("missing", "usable"))
        return Guarded(combine(*(part.value for part in parts)), missing, usable)

    def _clipped(self, x: Sql, low: float | None, high: float | None) -> Sql:
        x = x if low is None else self._dialect.greatest(x, self._dialect.number(low))
        return x if high is None else self._dialect.least(x, self._dialect.number(high))

    def _function(self, node: nodes.Function) -> Guarded:
        given = self.of(node.of)
        (bound, is_included) = nodes.DOMAINS[node.name]
        inside = binary(exp.GTE if is_included else exp.GT, given.value, self._dialect.number(bound))
        operand = _plus(whole(1), given.value) if node.name == "log1p" else given.value
        usable = (*given.usable, chained(exp.Or, [*given.missing, inside]))
        return Guarded(call("SQRT" if node.name == "sqrt" else "LN", operand), given.missing, usable)

    def _chosen(self, code: nodes.Code, results: dict[int, Sql], otherwise: Sql) -> Guarded:
        if isinstance(code, nodes.Band):
            return self._combined(lambda x: self._banded(x, code.edges, results, otherwise), code.of)
        name = self.cell(code.column) if self._cleaned else self.level_name(code.column)
        has_level = negated(exp.Is(this=name, expression=exp.Null()))
        if not self._cleaned:
            value = self._by_level(
                code.column, lambda one: otherwise if one is None else results.get(one, otherwise)
            )
            return Guarded(value, (), (has_level,))
        levels = self._categories[code.column].levels
        branches = [(exp.Literal.string(levels[index]), result) for index, result in results.items()]
        return Guarded(case(branches, otherwise, name), (), (has_level,))

    def _banded(self, x: Sql, edges: Sequence[float], results: dict[int, Sql], otherwise: Sql) -> Sql:
        if len(results) > 1:
            below = [
                (binary(exp.LT, x, self._dialect.number(edge)), results[band])
                for band, edge in enumerate(edges)
            ]
            return case(below, results[len(edges)])
        ((band, result),) = results.items()
        bounds = [binary(exp.GTE, x, self._dialect.number(edges[band - 1]))] if band else []
        bounds += [binary(exp.LT, x, self._dialect.number(edges[band]))] if band < len(edges) else []
        return case([(chained(exp.And, bounds), result)], otherwise)


def _prepared_numbers(design: Design) -> dict[str, nodes.Number]:
    """The inputs that are never missing to a feature: they are required, or always get one fill."""
    prepared: dict[str, nodes.Number] = {}
    for one in design.numbers:
        value = nodes.Value(one.column)
        used = [
            node
            for index in design.features_of[one.column]
            for node in nodes.walk(design.features[index].value)
        ]
        fills = [node for node in used if isinstance(node, nodes.Fill) and node.of == value]
        if one.required:
            prepared[one.column] = value
        elif (
            len(fills) == used.count(value)
            and len(set(fills)) == 1
            and isinstance(fills[0].value, nodes.Constant)
        ):
            prepared[one.column] = fills[0]
    return prepared


def _plus(left: Sql, right: Sql) -> Sql:
    return binary(exp.Add, left, right)


def _times(left: Sql, right: Sql) -> Sql:
    return binary(exp.Mul, left, right)
