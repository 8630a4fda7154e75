"""The nodes in SQL, over inputs that an inner query has cleaned."""

import copy
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from scalebook.backends.sql.dialects import Dialect, case
from scalebook.backends.sql.inputs import MISSING_NUMBER
from scalebook.design import nodes
from scalebook.design.derived import requirements
from scalebook.design.design import Derived, Design

CLEANED = "_cleaned"  # the name under which the cleaned inputs are
_TERMS_IN_BRACKETS = 50  # Engines limit the depth of an expression.
# Between these, EXP neither overflows nor underflows, which PostgreSQL would refuse.
_LEAST_EXPONENT, _GREATEST_EXPONENT = -700, 709


@dataclass(frozen=True)
class Guarded:
    """An expression, with the conditions under which it means nothing."""

    value: str
    missing: tuple[str, ...] = ()
    refused: tuple[str, ...] = ()


def ingredient_names(design: Design) -> dict[str, str]:
    """An ingredient may also be a feature, under other policies. So it is cleaned under a name of its own."""
    ingredients = design.ingredients_of(*design.derived_by_name)
    return {column: f"ingredient {index}" for index, column in enumerate(ingredients)}


class Expressions:
    def __init__(self, design: Design, sql: Dialect, line_break: str = " ") -> None:
        self._sql = sql
        self._line_break = line_break  # between the terms of a sum, and between its guards
        self._levels = {category.column: category.levels for category in design.categories}
        self._optional = {number.column for number in design.numbers if not number.required}
        self._renamed: dict[str, str] = {}
        self._derived = design.derived_by_name
        self._ingredient_names = ingredient_names(design)

    def value_or_null(self, node: nodes.Number, also_needs: Iterable[str] = ()) -> str:
        """NULL where the node is missing, or where one of its inputs or of `also_needs` is refused."""
        guarded = self._of(node)
        refused = [f"{self._cell(column)} IS NULL" for column in also_needs]
        conditions = dict.fromkeys([*refused, *guarded.refused, *guarded.missing])
        guards = [f"WHEN {condition} THEN NULL" for condition in conditions]
        return (
            self._line_break.join(["CASE", *guards, f"ELSE {guarded.value} END"]) if guards else guarded.value
        )

    def _cell(self, column: str) -> str:
        """A cleaned input, or a derived column in the same form."""
        if column in self._derived:
            return self._derived_cell(self._derived[column])
        return f"{CLEANED}.{self._sql.identifier(self._renamed.get(column, column))}"

    def _derived_cell(self, derived: Derived) -> str:
        # Within a formula, a column's name stands for the ingredient.
        within = copy.copy(self)
        within._renamed, within._line_break = self._ingredient_names, " "
        cells = [within._cell(name) for name in derived.ingredients]
        missing = MISSING_NUMBER if derived.column in self._optional else "NULL"
        branches = [(f"{cell} IS NULL", "NULL") for cell in cells]
        branches += [(f"{cell} = {MISSING_NUMBER}", missing) for cell in cells]
        for requirement in requirements(derived.formula):
            value, bound = within._of(requirement.of).value, self._sql.number(requirement.bound)
            branches.append((f"NOT ({value} {requirement.comparison} {bound})", "NULL"))
        return case(branches, within._of(derived.formula).value)

    def _of(self, node: nodes.Node) -> Guarded:
        sql = self._sql
        match node:
            case nodes.Value(column) | nodes.Level(column):
                cell = self._cell(column)
                missing = (f"{cell} = {MISSING_NUMBER}",) if column in self._optional else ()
                return Guarded(cell, missing, (f"{cell} IS NULL",))
            case nodes.Constant(value):
                return Guarded(sql.number(value))
            case nodes.Fill(of, value):
                given, fill = self._of(of), self._of(value)
                filled = case([(_any(given.missing), fill.value)], given.value)
                return Guarded(filled, fill.missing, given.refused + fill.refused)
            case nodes.IsMissing(of):
                given = self._of(of)
                return Guarded(case([(_any(given.missing), "1")], "0"), (), given.refused)
            case nodes.Clip(of, low, high):
                return self._combined(lambda x: sql.clipped(x, low, high), of)
            case nodes.Function():
                return self._function(node)
            case nodes.Hinge(of, knot, power):
                given = self._of(of)
                hinge = sql.clipped(f"{given.value} - {sql.number(knot)}", 0, None)
                return replace(given, value=f"({' * '.join([hinge] * power)})")
            case nodes.Sum():
                shorter = self._with_lookups(node)
                return self._combined(lambda *parts: self._sum(shorter.weights, parts), *shorter.parts)
            case nodes.Product(left, right):
                return self._combined("({} * {})".format, left, right)
            case nodes.Extreme(left, right, which):
                return self._combined(partial(sql.extreme, which), left, right)
            case nodes.Affine(of, center, scale):
                return self._combined("(({} - {}) / {})".format, of, center, scale)
            case nodes.Indicator(nodes.Level(column), code):
                name = sql.text(self._levels[column][code])
                return self._combined(lambda level: case([(name, "1")], "0", level), nodes.Level(column))
            case nodes.Indicator(nodes.Band(of, edges), code):
                own_edges = edges[max(code - 1, 0) : code + 1]
                table = (0, 1, 0) if code else (1, 0)
                return self._of(nodes.Lookup(nodes.Band(of, own_edges), table[: len(own_edges) + 1]))
            case nodes.Lookup(nodes.Level(column), table):
                branches = zip(map(sql.text, self._levels[column]), map(sql.number, table), strict=True)
                return self._combined(lambda level: case(branches, subject=level), nodes.Level(column))
            case nodes.Lookup(nodes.Band(of, edges), table):
                return self._combined(lambda x: self._by_band(x, edges, table), of)
        raise NotImplementedError(node)

    def _combined(self, combine: Callable[..., str], *operands: nodes.Node) -> Guarded:
        parts = [self._of(operand) for operand in operands]
        return Guarded(
            combine(*(part.value for part in parts)),
            tuple(dict.fromkeys(condition for part in parts for condition in part.missing)),
            tuple(condition for part in parts for condition in part.refused),
        )

    def _function(self, node: nodes.Function) -> Guarded:
        given = self._of(node.of)
        x = given.value
        value = {
            "log": f"LN({x})",
            "log1p": f"LN(1 + {x})",
            "sqrt": f"SQRT({x})",
            "nonnegative": x,
            "abs": f"ABS({x})",
            "exp": self._exp_or_null(x),
            "logistic": f"COALESCE(1 / (1 + {self._exp_or_null(f'-({x})')}), 0)",
        }[node.name]
        if node.name not in nodes.DOMAINS:
            return replace(given, value=value)
        bound, is_included = nodes.DOMAINS[node.name]
        outside = f"{x} {'<' if is_included else '<='} {self._sql.number(bound)}"
        if given.missing:
            outside = f"NOT ({_any(given.missing)}) AND {outside}"
        return Guarded(value, given.missing, (*given.refused, outside))

    def _exp_or_null(self, exponent: str) -> str:
        """NULL where it overflows."""
        bounded = self._sql.clipped(exponent, _LEAST_EXPONENT, _GREATEST_EXPONENT)
        return f"NULLIF(EXP({bounded}), EXP({self._sql.number(_GREATEST_EXPONENT)}))"

    def _sum(self, weights: Sequence[float], parts: Sequence[str]) -> str:
        terms = [
            part if weight == 1 else f"{self._sql.number(weight)} * {part}"
            for weight, part in zip(weights, parts, strict=True)
        ]
        plus = f"{self._line_break}+ "
        if len(terms) > _TERMS_IN_BRACKETS:
            starts = range(0, len(terms), _TERMS_IN_BRACKETS)
            terms = [f"({plus.join(terms[start : start + _TERMS_IN_BRACKETS])})" for start in starts]
        return f"({plus.join(terms)})"

    def _with_lookups(self, node: nodes.Sum) -> nodes.Sum:
        """The same sum to rounding, with one lookup in the place of all of a factor's scaled dummies."""
        terms: list[tuple[float, nodes.Number]] = []
        tables: dict[nodes.Code, list[float]] = {}
        at_references = []
        for weight, part in zip(node.weights, node.parts, strict=True):
            match part:
                case nodes.Affine(nodes.Indicator(of, code), nodes.Constant(center), nodes.Constant(scale)):
                    size = len(of.edges) + 1 if isinstance(of, nodes.Band) else len(self._levels[of.column])
                    tables.setdefault(of, [0.0] * size)[code] += weight / scale
                    at_references.append(-weight / scale * center)
                case _:
                    terms.append((weight, part))
        if tables:
            terms.append((1, nodes.Constant(math.fsum(at_references))))
            terms += [(1, nodes.Lookup(code, tuple(table))) for code, table in tables.items()]
        weights, parts = zip(*terms, strict=True)
        return nodes.Sum(weights, parts)

    def _by_band(self, x: str, edges: Sequence[float], table: Sequence[float]) -> str:
        *lower_entries, last_entry = map(self._sql.number, table)
        is_below = [f"{x} < {self._sql.number(edge)}" for edge in edges]
        return case(zip(is_below, lower_entries, strict=True), last_entry)


def _any(conditions: Sequence[str]) -> str:
    return " OR ".join(conditions) or "1 = 0"
