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
            case nodes.AtMost(of, bound):
                # A guard would repeat the whole operand. This gives NULL, which the link passes on.
                beyond = sql.number(math.nextafter(bound, math.inf))
                return self._combined(lambda x: f"NULLIF({sql.extreme('least', x, beyond)}, {beyond})", of)
            case nodes.Function():
                return self._function(node)
            case nodes.Hinge(of, knot, power):
                given = self._of(of)
                hinge = sql.clipped(f"{given.value} - {sql.number(knot)}", 0, None)
                return replace(given, value=f"({' * '.join([hinge] * power)})")
            case nodes.Sum(weights, parts):
                return self._combined(lambda *texts: self._sum(weights, texts), *parts)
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
                results = ("0", "1", "0") if code else ("1", "0")
                return self._combined(lambda x: sql.band(x, own_edges, results[: len(own_edges) + 1]), of)
            case nodes.Indicator(nodes.Cell(left, right, width), code):
                left_code, right_code = divmod(code, width)
                both = nodes.Indicator(left, left_code), nodes.Indicator(right, right_code)
                return self._of(nodes.Product(*both))
            case nodes.Lookup(nodes.Level(column), table):
                return self._by_level(column, map(sql.number, table))
            case nodes.Lookup(nodes.Band(of, edges) as band, table):
                if sql.name == "postgres":
                    return self._combined(lambda place: sql.entry(table, "0", place, 0), self._code(band))
                return self._combined(lambda x: sql.band(x, edges, list(map(sql.number, table))), of)
            case nodes.Lookup(nodes.Cell(left, right, width), table):
                codes = self._code(left), self._code(right)
                return self._combined(lambda row, column: sql.entry(table, row, column, width), *codes)
        raise NotImplementedError(node)

    def _code(self, code: nodes.Code) -> Guarded:
        """As an integer. A cleaned level is its name."""
        match code:
            case nodes.Level(column):
                return self._by_level(column, map(str, range(len(self._levels[column]))))
            case nodes.Band(of, edges):
                return self._combined(lambda x: self._sql.band(x, edges), of)
            case nodes.Cell(left, right, width):
                return self._combined(f"({{}} * {width} + {{}})".format, self._code(left), self._code(right))

    def _by_level(self, column: str, results: Iterable[str]) -> Guarded:
        branches = zip(map(self._sql.text, self._levels[column]), results, strict=True)
        return self._combined(lambda level: case(branches, subject=level), nodes.Level(column))

    def _combined(self, combine: Callable[..., str], *operands: nodes.Node | Guarded) -> Guarded:
        parts = [operand if isinstance(operand, Guarded) else self._of(operand) for operand in operands]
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
        """NULL where it overflows, and where the exponent is NULL."""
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


def _any(conditions: Sequence[str]) -> str:
    return " OR ".join(conditions) or "1 = 0"
