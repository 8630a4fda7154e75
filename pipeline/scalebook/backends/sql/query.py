"""The whole query, with a line for each feature or term."""

import hashlib
import math
from collections import Counter
from collections.abc import Sequence

from sqlglot import exp

from scalebook.apply.intake import Preparation
from scalebook.backends.sql.dialects import Dialect, Sql, binary, call, whole
from scalebook.backends.sql.features import Features
from scalebook.design import nodes
from scalebook.design.design import Design, NumberInput
from scalebook.design.effects import dummies_of, level_effects, original_slopes
from scalebook.errors import ConfigError
from scalebook.phrases import counted, listed

_MOST_COLUMNS = {"postgres": 1_664, "sqlite": 2_000}
_TERMS_IN_BRACKETS = 50  # Engines limit the depth of an expression.
# Between these, EXP neither overflows nor underflows, which PostgreSQL would refuse.
_LEAST_EXPONENT, _GREATEST_EXPONENT = -700, 709


def select(
    preparation: Preparation,
    dialect: str,
    table: str | None,
    relation: str | None,
    predict: str | None,
    keep: Sequence[str],
) -> str:
    """`relation` is used as it is written. `predict` names the new column."""
    sql = Dialect.named(dialect)
    if (table is None) == (relation is None):
        raise ConfigError("the query needs one source", "Give either --table NAME or --from TEXT.")
    source = relation or ".".join(sql.render(sql.identifier(part)) for part in str(table).split("."))
    design = preparation.design
    body = _prediction(design, sql, source, predict) if predict else _scaling(design, sql, source, keep)
    return f"-- scalebook artifact {preparation.id}\n{body}"


def _select(sql: Dialect, columns: Sequence[tuple[Sql, str]], source: str) -> str:
    lines = [sql.render(exp.Alias(this=value, alias=sql.identifier(name))) for value, name in columns]
    return "SELECT\n  " + ",\n  ".join(lines) + f"\nFROM {source} AS t"


def _scaling(design: Design, sql: Dialect, source: str, keep: Sequence[str]) -> str:
    names = [*keep, *(_short(sql, name) for name in design.names)]
    # Only PostgreSQL tells names apart by their letter case.
    counts = Counter(name if sql.name == "postgres" else name.lower() for name in names)
    clashes = [name for name in names if counts[name if sql.name == "postgres" else name.lower()] > 1]
    if clashes:
        raise ConfigError(
            f"{sql.name} would have one name twice in the result: {listed(clashes)}",
            "Keep only other columns. For levels that differ in letter case, "
            'fit with data.similar_levels = "merge".',
        )
    if len(names) > _MOST_COLUMNS.get(sql.name, math.inf):
        raise ConfigError(
            f"{counted(len(names), 'column')} are past the {_MOST_COLUMNS[sql.name]:,} that {sql.name} can "
            "select",
            "Pool rare levels, export the prediction instead, or use another engine.",
        )
    features = Features(design, sql, cleaned=True)
    # A kept column may be an input too, so it travels under a name of its own.
    carried = {name: f"kept {index}" for index, name in enumerate(keep)}
    values = [
        *map(features.cell, carried.values()),
        *(features.guarded(one.scaled) for one in design.features),
    ]
    # An inner query cleans each input once, so that a feature's line has only its own arithmetic.
    raw = Features(design, sql, cleaned=False)
    inner = [(raw.cell(name), alias) for name, alias in carried.items()]
    inner += [(raw.cleaned_input(column), column) for column in design.columns]
    cleaned = _select(sql, inner, source)
    return _select(sql, list(zip(values, names, strict=True)), f"(\n{cleaned}\n)")


def _short(sql: Dialect, name: str) -> str:
    """PostgreSQL cuts a name at 63 bytes, so a longer one keeps its start and gets a digest."""
    if sql.name != "postgres" or len(name.encode()) <= 63:
        return name
    return f"{name.encode()[:54].decode(errors='ignore')}~{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def _terms(design: Design) -> tuple[float, list[nodes.Number]]:
    """In original units. Numbers stay centered, which keeps their digits when they are far from 0."""
    center, scale = design.response_constants
    slopes = original_slopes(design).tolist()
    constant = [center, scale * design.model.intercept]
    terms: dict[int, nodes.Number] = {
        index: nodes.Product(
            nodes.Constant(slope), nodes.Affine(one.value, nodes.Constant(one.center), nodes.Constant(1))
        )
        for index, (slope, one) in enumerate(zip(slopes, design.features, strict=True))
    }
    for factor in design.factors:
        dummies = list(dummies_of(design, factor).values())
        if dummies and isinstance(design.features[dummies[0]].value, nodes.Indicator):
            constant += [-slopes[index] * design.features[index].center for index in dummies]
            for index in dummies[1:]:
                del terms[index]
            terms[dummies[0]] = nodes.Lookup(factor.code, tuple(level_effects(design, factor).tolist()))
    return math.fsum(constant), list(terms.values())


def _prediction(design: Design, sql: Dialect, source: str, name: str) -> str:
    equation = design.model
    features = Features(design, sql, cleaned=False)
    constant, terms = _terms(design)
    # A slope of 0 stays in, so that a refused value in its column still gives NULL.
    parts = [features.of(term) for term in terms]
    lines = [f"{sql.render(sql.number(constant))} /* at the centers and the reference levels */"]
    lines += [sql.render(part.value) for part in parts]
    usable = [condition for part in parts for condition in part.usable]
    extra = (
        features.number_input(NumberInput(equation.extra_column, required=True))
        if equation.extra_column
        else None
    )
    usable += extra.usable if extra else ()
    if extra and equation.offset:
        lines.append(sql.render(extra.value))
    groups = [
        "\n      + ".join(lines[at : at + _TERMS_IN_BRACKETS])
        for at in range(0, len(lines), _TERMS_IN_BRACKETS)
    ]
    value = _mean(sql, exp.Var(this="\0"), equation.link)
    if extra and equation.exposure:
        usable.append(binary(exp.GTE, extra.value, whole(0)))
        value = binary(exp.Mul, extra.value, value)
    refusals = [
        f"    WHEN ({text}) IS NOT TRUE THEN NULL\n" for text in dict.fromkeys(map(sql.render, usable))
    ]
    mean = sql.render(value).replace("\0", "((" + ")\n      + (".join(groups) + "))")
    column = sql.render(sql.identifier(name))
    return (
        f"SELECT\n  t.*,\n  CASE\n{''.join(refusals)}    ELSE {mean}\n  END AS {column}\nFROM {source} AS t\n"
        f"-- This name is ambiguous, and so an error, if the table already has such a column.\n"
        f"CROSS JOIN (SELECT 1 AS {column}) AS new_column WHERE {column} = 1"
    )


def _mean(sql: Dialect, linear: Sql, link: str) -> Sql:
    if link == "identity":
        return linear
    exponent = linear if link == "log" else exp.Neg(this=linear)
    bounded = sql.least(sql.greatest(exponent, sql.number(_LEAST_EXPONENT)), sql.number(_GREATEST_EXPONENT))
    finite = call("NULLIF", call("EXP", bounded), call("EXP", sql.number(_GREATEST_EXPONENT)))
    if link == "log":
        return finite
    return call("COALESCE", binary(exp.Div, whole(1), binary(exp.Add, whole(1), finite)), whole(0))
