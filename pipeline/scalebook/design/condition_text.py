"""Parse a `where` condition. SQLGlot is slow to import, so import this module late."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np
import polars as pl
from sqlglot import exp

from scalebook.config import Reading
from scalebook.design import nodes
from scalebook.design.arithmetic import UnusableSql, as_node, column_name, explained, parsed, unsupported
from scalebook.design.condition import ALWAYS, NEVER, Condition, Tree, junction
from scalebook.design.derived import BatchFormula
from scalebook.design.design import Derived
from scalebook.design.evaluate import Values
from scalebook.design.levels import named_level
from scalebook.design.predicates import Column, Kind, Operand, Predicate
from scalebook.limits import EXACT_INTEGERS

_REMEDY = (
    "A condition has comparisons, BETWEEN, IN, LIKE and IS NULL, joined by AND, OR and NOT. "
    "Put texts and dates in single quotes, and odd names in double quotes, "
    "as in: day >= '2026-01-01' AND \"floor area\" > 0"
)
_TESTS = {exp.EQ: "=", exp.NEQ: "=", exp.LT: "<", exp.LTE: "<=", exp.GT: ">", exp.GTE: ">="}
_DATE = re.compile(r"([0-9]{4})-([0-9]{1,2})-([0-9]{1,2})([T ][0-9]{2}:.*)?")
_NUMERAL = re.compile(r"[+-]?[0-9]*\.?[0-9]+")


def parse_condition(
    text: str, reading: Reading, formulas: Mapping[str, nodes.Number] | None = None
) -> Condition:
    """`formulas` are those of the derived columns that it may name."""
    with explained(f"the condition {text!r}", _REMEDY):
        return Condition(_Parser(formulas or {}).tree(parsed(str(text)), is_negated=False), reading)


@dataclass(frozen=True)
class _Parser:
    formulas: Mapping[str, nodes.Number]

    def tree(self, sql: Any, is_negated: bool) -> Tree:
        if sql.args.get("negate"):  # as in NOT LIKE
            sql, is_negated = sql.copy(), not is_negated
            sql.set("negate", None)
        match sql:
            case exp.Paren():
                return self.tree(sql.this, is_negated)
            case exp.Not():
                return self.tree(sql.this, not is_negated)
            case exp.And() | exp.Or():
                parts = [self.tree(part, is_negated) for part in sql.flatten()]
                return junction(isinstance(sql, exp.And) != is_negated, parts)
            case exp.Boolean():
                return ALWAYS if sql.this != is_negated else NEVER
            case exp.Between() if not sql.args.get("symmetric"):
                return self.tree(
                    exp.and_(sql.this >= sql.args["low"], sql.this <= sql.args["high"]), is_negated
                )
            case exp.Column():
                return self.tree(sql.neq(0), is_negated)
            case exp.Is(expression=exp.Boolean()):
                is_known = sql.this.is_(exp.null()).not_()
                return self.tree(exp.and_(is_known, sql.this.eq(sql.expression)), is_negated)
        return self._predicate(sql, is_negated)

    def _predicate(self, sql: Any, is_negated: bool) -> Predicate:
        text = f"NOT ({sql.sql()})" if is_negated else sql.sql()
        if type(sql) in _TESTS:
            test, sides = _TESTS[type(sql)], [sql.left, sql.right]
        elif isinstance(sql, exp.In) and sql.expressions:
            test, sides = "in", [sql.this, *sql.expressions]
        elif isinstance(sql, exp.Is) and isinstance(sql.expression, exp.Null):
            test, sides = "is null", [sql.this]
        elif isinstance(sql, exp.Like | exp.ILike) and sql.expression.is_string:
            test, sides = "matches", [sql.this]
        else:
            raise unsupported(sql)
        operands, kinds = map(list, zip(*map(self._operand, sides), strict=True))
        if test == "matches":
            operands.append(_pattern(sql))
            kinds.append("text")
        _check(sql.sql(), test, operands, set(kinds) - {None})
        kind = next(filter(None, kinds), None)
        return Predicate(text, kind, test, tuple(operands), is_negated != isinstance(sql, exp.NEQ))

    def _operand(self, sql: Any) -> tuple[Any, Any]:
        """An operand, and the kind of value that it is, if that shows."""
        sql = sql.unnest()
        name = column_name(sql)
        if name is not None and name not in self.formulas:
            return Column(name), None
        match sql:
            case exp.Null():
                raise UnusableSql("nothing equals NULL, so write IS NULL or IS NOT NULL")
            case exp.Boolean():
                return float(sql.this), "number"
            case exp.Literal() if sql.is_string:
                return _moment(sql.name) if _DATE.fullmatch(sql.name) else (named_level(sql.name), "text")
            case exp.Cast() if sql.this.is_string and sql.to.is_type(*exp.DataType.TEMPORAL_TYPES):
                return _moment(sql.this.name[:10] if sql.to.is_type("date") else sql.this.name)
            case exp.Mod() if sql.right.is_number and float(sql.right.to_py()):
                return self._arithmetic(sql.left, float(sql.right.to_py())), "number"
        return self._arithmetic(sql), "number"

    def _arithmetic(self, sql: Any, modulus: float | None = None) -> Operand:
        node = as_node(sql, self.formulas)
        if nodes.columns_of(node):
            name = f"({sql.sql()})"
            return Column(name, BatchFormula(Derived(name, node)), modulus)
        with np.errstate(all="ignore"):
            value = float(Values(1, {}, {}).number(node)[0])
        if not abs(value) < EXACT_INTEGERS:
            raise UnusableSql(f"{sql.sql()} is too large to be exact; put a long id in quotes")
        return float(np.fmod(value, modulus)) if modulus else value


def _check(text: str, test: str, operands: list[Operand], kinds: set[Kind]) -> None:
    is_column = [isinstance(operand, Column) for operand in operands]
    if not any(is_column):
        raise UnusableSql(f"{text} names no column")
    if test == "in" and any(is_column[1:]):
        raise UnusableSql(f"the list in {text} must have values, not columns")
    if len(kinds) > 1:
        raise UnusableSql(f"{text} mixes kinds of value: {' and '.join(sorted(kinds))}")
    is_quoted_number = any(isinstance(operand, str) and _NUMERAL.fullmatch(operand) for operand in operands)
    if is_quoted_number and test[0] in "<>":
        raise UnusableSql(f"{text} would compare texts, in which '9' comes after '10'; leave out the quotes")


def _moment(text: str) -> tuple[float, Kind]:
    try:
        match = _DATE.fullmatch(text)
        padded = f"{match[1]}-{match[2]:0>2}-{match[3]:0>2}{match[4] or ''}" if match else text
        moment = datetime.fromisoformat(padded)
    except ValueError:
        raise UnusableSql(f"{text!r} is not a date such as '2026-01-31' or '2026-01-31 08:00'") from None
    since = moment.replace(tzinfo=moment.tzinfo or UTC) - datetime(1970, 1, 1, tzinfo=UTC)
    return since / timedelta(microseconds=1), "instant" if moment.tzinfo else "time"


def _pattern(sql: Any) -> str:
    wildcards = {"%": ".*", "_": "."}
    body = "".join(wildcards.get(letter) or pl.escape_regex(letter) for letter in sql.expression.name)
    return f"(?s{'i' if isinstance(sql, exp.ILike) else ''})^{body}$"
