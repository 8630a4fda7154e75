"""How a database's cells become numbers and levels."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from sqlglot import exp

from scalebook import limits
from scalebook.backends import spellings
from scalebook.backends.sql.dialects import Dialect, Sql, binary, call, case, chained, negated, switch, whole
from scalebook.config import Reading
from scalebook.design.design import NumberInput
from scalebook.design.levels import MISSING, UNSEEN, LevelInput
from scalebook.sources.spelling import marker_numbers, marker_texts

_FRACTIONAL_TYPES = ("deci", "doub", "floa", "nume", "real")  # how their names start
_text = exp.Literal.string


@dataclass(frozen=True)
class Guarded:
    """An expression, with the conditions under which it means something."""

    value: Sql
    missing: tuple[Sql, ...] = ()  # if any of these holds
    usable: tuple[Sql, ...] = ()  # Unless all of these hold, the row is refused.


def number(dialect: Dialect, cell: Sql, one: NumberInput, reading: Reading) -> Guarded:
    markers = marker_numbers(reading)
    words = [_text(text) for text in marker_texts(reading) if not text[-1:].isdigit()]
    is_word = (
        [exp.In(this=call("TRIM", dialect.as_text(cell)), expressions=[_text(""), *words])] if words else []
    )
    value = dialect.as_double(cell, lenient=True)
    if dialect.name == "postgres":
        # It has no lenient cast, and cannot cast a boolean at all, so some columns go by way of text.
        value = dialect.as_double(dialect.as_text(cell)) if one.is_flag else value
        flags = [(_text("true"), whole(1)), (_text("false"), whole(0))] if one.is_flag else []
        value = case([(word, exp.Null()) for word in is_word], case(flags, value, dialect.as_text(cell)))
    valid: list[Sql] = [
        binary(exp.LTE, call("ABS", value), exp.Literal(this=f"{limits.LARGEST_VALUE:g}", is_string=False))
    ]
    # A single-precision column holds a marker to its own precision.
    spelled = sorted({*markers, *(float(np.float32(marker)) for marker in markers if abs(marker) < 1e38)})
    marked: list[Sql] = (
        [exp.In(this=value, expressions=list(map(dialect.number, spelled)))] if markers else []
    )
    missing: list[Sql] = [exp.Is(this=cell, expression=exp.Null()), *is_word]
    if dialect.name == "sqlite":
        # It would cast any text to 0. Compared with a number, only text that is one is converted.
        valid.append(binary(exp.EQ, value, cell))
        marked = [chained(exp.And, [condition, valid[-1]]) for condition in marked]
    else:
        missing.append(binary(exp.EQ, value, dialect.as_double(_text("NaN"))))
    if one.required:
        return Guarded(value, (), (*valid, *map(negated, marked)))
    absent = chained(exp.Or, [*missing, *marked])
    return Guarded(value, (absent,), (chained(exp.Or, [absent, chained(exp.And, valid)]),))


def by_level(
    dialect: Dialect,
    cell: Sql,
    category: LevelInput,
    reading: Reading,
    result_of: Callable[[int | None], Sql],
) -> Sql:
    """`result_of` is given the level that a cell takes, or MISSING, or None if the cell is refused."""

    def result(code: int) -> Sql:
        return result_of(category.resolved(code))

    text, found = dialect.trimmed(cell), result(UNSEEN)
    # From the last resort to the first: a lookalike, a number's value, a whole number, and the exact text.
    alike = [(_text(form), result(code)) for form, code in spellings.lookalike_texts(category).items()]
    found = switch(call("LOWER", text), [branch for branch in alike if branch[1] != found], found)
    values = spellings.number_values(category, reading)
    if any(code != MISSING for code in values.values()):
        # Each engine spells a float or a DECIMAL in its own way. By way of text, PostgreSQL takes any column.
        value = cell if dialect.name == "sqlite" else dialect.as_double(text)
        numbers = [(dialect.number(number), result(code)) for number, code in values.items()]
        by_value = switch(value, numbers, result(UNSEEN))
        kind = call("SUBSTR", dialect.type_name(cell), whole(1), whole(4))
        is_text = negated(exp.In(this=kind, expressions=list(map(_text, _FRACTIONAL_TYPES))))
        found = case(
            [(is_text, found), (binary(exp.EQ, call("LOWER", text), _text("nan")), result(MISSING))], by_value
        )
    wholes = [
        (_text(f"{digits}."), result(code))
        for digits, code in spellings.whole_numbers(category, reading).items()
    ]
    trim = (
        call("RTRIM", text, _text("0"))
        if dialect.name != "spark"
        else exp.Trim(this=text, expression=_text("0"), position="TRAILING")
    )
    found = switch(case([(exp.Like(this=text, expression=_text("%0")), trim)]), wholes, found)
    exact = spellings.exact_texts(category, reading)
    if dialect.name == "sqlite":  # It has no booleans.
        exact = {
            digit: exact[word] for digit, word in (("0", "false"), ("1", "true")) if word in exact
        } | exact
    texts = [(_text(one), result(code)) for one, code in exact.items()]
    return switch(call("COALESCE", text, _text("")), texts, found)
