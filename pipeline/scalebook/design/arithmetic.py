"""SQL text to a tree, and its arithmetic to nodes. SQLGlot is slow to import, so import this module late."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import reduce
from typing import Any

import sqlglot
from sqlglot import exp
from sqlglot.errors import ParseError, SqlglotError

from scalebook import limits
from scalebook.design import nodes
from scalebook.errors import ConfigError

_FUNCTIONS: dict[type, Any] = {exp.Abs: "abs", exp.Ln: "log", exp.Exp: "exp", exp.Sqrt: "sqrt"}


class UnusableSql(Exception):
    """Why a text is not SQL that scalebook takes."""


@contextmanager
def explained(subject: str, remedy: str) -> Iterator[None]:
    """Report unusable SQL in the block as a mistake in `subject`."""
    try:
        yield
    except UnusableSql as error:
        raise ConfigError(f"{subject} cannot be used: {error}", remedy) from None
    except RecursionError:
        raise ConfigError(f"{subject} cannot be used: it is too long or too deeply nested", remedy) from None


def parsed(text: str) -> Any:
    try:
        tokens, trees = sqlglot.tokenize(text), sqlglot.parse(text)
    except SqlglotError as error:
        near = error.errors[0]["highlight"] if isinstance(error, ParseError) and error.errors else None
        raise UnusableSql(f"it does not parse{f', near {near}' if near else ''}") from None
    # To SQL, a--b is a and a comment.
    if any(token.comments for token in tokens):
        raise UnusableSql("it has a comment, which starts with -- or /*")
    if len(trees) != 1 or trees[0] is None:
        raise UnusableSql("it is not one expression")
    return trees[0]


def column_name(tree: Any) -> str | None:
    """None for anything but a plain column."""
    is_plain = isinstance(tree, exp.Column) and not tree.table and isinstance(tree.this, exp.Identifier)
    return tree.name if is_plain else None


def as_node(tree: Any, earlier: Mapping[str, nodes.Number]) -> nodes.Number:
    """`earlier` has the formulas that take the place of their names."""

    def of(operand: Any) -> nodes.Number:
        return as_node(operand, earlier)

    if (name := column_name(tree)) is not None:
        return earlier.get(name, nodes.Value(name))
    match tree:
        case exp.Paren():
            return of(tree.this)
        case exp.Literal() if not tree.is_string:
            return nodes.Constant(_number(tree.name))
        case exp.Neg():
            return nodes.Sum((-1.0,), (of(tree.this),))
        case exp.Add() | exp.Sub():
            left, sign = of(tree.left), 1.0 if isinstance(tree, exp.Add) else -1.0
            # A sum is taken from the left, so one long sum has the bits of nested ones.
            start = left if isinstance(left, nodes.Sum) else nodes.Sum((1.0,), (left,))
            return nodes.Sum((*start.weights, sign), (*start.parts, of(tree.right)))
        case exp.Mul():
            return nodes.Product(of(tree.left), of(tree.right))
        case exp.Div():
            return nodes.Affine(of(tree.left), nodes.Constant(0.0), of(tree.right))
        case exp.Least() | exp.Greatest():
            which: Any = tree.key
            parts = map(of, [tree.this, *tree.expressions])
            return reduce(lambda left, right: nodes.Extreme(left, right, which), parts)
    if type(tree) in _FUNCTIONS:
        return nodes.Function(of(tree.this), _FUNCTIONS[type(tree)])
    raise unsupported(tree)


def unsupported(tree: Any) -> UnusableSql:
    if isinstance(tree, exp.Alias):
        return UnusableSql(f"an operator is missing before {tree.alias}")
    return UnusableSql(f"{tree.sql(unsupported_level=sqlglot.ErrorLevel.IGNORE)} is not supported there")


def _number(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        raise UnusableSql(f"{text} is not a number") from None
    if number > limits.LARGEST_VALUE:
        raise UnusableSql(f"{text} is past the limit of {limits.LARGEST_VALUE:g}")
    return number
