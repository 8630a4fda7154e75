"""The whole query. An inner query cleans each input once, and then each feature or term has a line."""

import hashlib
import math
from collections import Counter
from collections.abc import Iterable, Sequence

from scalebook.apply.intake import Preparation
from scalebook.backends.sql import inputs
from scalebook.backends.sql.dialects import JINJA_TAG, Dialect
from scalebook.backends.sql.expressions import CLEANED, Expressions, ingredient_names
from scalebook.design.design import Design, NumberInput
from scalebook.errors import ConfigError
from scalebook.phrases import counted, listed

_MOST_COLUMNS = {"postgres": 1_664, "sqlite": 2_000}
# Without these, an engine would copy the cleaning of an input into every feature that uses it.
_AGAINST_INLINING = {"postgres": "OFFSET 0", "sqlite": "LIMIT -1 OFFSET 0"}


def select(
    preparation: Preparation,
    dialect: str,
    table: str | None,
    relation: str | None,
    predict: str | None,
    keep: Sequence[str],
) -> str:
    """`relation` is used as it is written. `predict` names the new column."""
    is_template = bool(JINJA_TAG.search(relation or ""))
    sql = Dialect(dialect.lower().replace("postgresql", "postgres"), is_template)
    if (table is None) == (relation is None):
        raise ConfigError("the query needs one source", "Give either --table NAME or --from TEXT.")
    source = relation or ".".join(map(sql.identifier, str(table).split(".")))
    design = preparation.design
    body = (
        _scaling(design, sql, source, keep) if predict is None else _prediction(design, sql, source, predict)
    )
    return (
        f"-- scalebook artifact {preparation.id}\n"
        f"-- In {CLEANED}, a refused cell is NULL and a missing number is {inputs.MISSING_NUMBER}.\n{body}"
    )


def _cell(sql: Dialect, column: str) -> str:
    """The table's alias keeps SQLite from reading an unknown name as text."""
    return f"t.{sql.identifier(column)}"


def _cleaned(design: Design, sql: Dialect, numbers: Iterable[NumberInput]) -> dict[str, str]:
    columns, names = {}, ingredient_names(design)
    for number in numbers:
        if number.column not in design.derived_by_name:
            columns[number.column] = inputs.number(sql, _cell(sql, number.column), number, design)
            continue
        for column in design.ingredients_of(number.column):
            ingredient = NumberInput(column, required=False, is_flag=True)
            columns[names[column]] = inputs.number(sql, _cell(sql, column), ingredient, design)
    for category in design.categories:
        columns[category.column] = inputs.level(sql, _cell(sql, category.column), category, design.reading)
    return columns


def _named(sql: Dialect, columns: dict[str, str]) -> str:
    lines = [f"\n  {value} AS {sql.identifier(name)}" for name, value in columns.items()]
    return ",".join(lines) + "\n"


def _scaling(design: Design, sql: Dialect, source: str, keep: Sequence[str]) -> str:
    names = [*keep, *(_short(sql, name) for name in design.names)]
    _check_result(sql, names)
    # A kept column may be an input too, so it travels under a name of its own.
    kept = {f"kept {index}": _cell(sql, name) for index, name in enumerate(keep)}
    inner = _named(sql, kept | _cleaned(design, sql, design.numbers))
    expressions = Expressions(design, sql)
    values = [f"{CLEANED}.{sql.identifier(alias)}" for alias in kept]
    values += [expressions.value_or_null(feature.scaled) for feature in design.features]
    outer = _named(sql, dict(zip(names, values, strict=True)))
    fence = _AGAINST_INLINING.get(sql.name, "")
    return f"SELECT{outer}FROM (\nSELECT{inner}FROM {source} AS t\n{fence}) AS {CLEANED}"


def _short(sql: Dialect, name: str) -> str:
    """PostgreSQL cuts a name at 63 bytes, so a longer one keeps its start and gets a digest."""
    if sql.name != "postgres" or len(name.encode()) <= 63:
        return name
    return f"{name.encode()[:54].decode(errors='ignore')}~{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def _check_result(sql: Dialect, names: Sequence[str]) -> None:
    # Only PostgreSQL tells names apart by their letter case.
    keys = names if sql.name == "postgres" else [name.lower() for name in names]
    counts = Counter(keys)
    if clashes := [name for name, key in zip(names, keys, strict=True) if counts[key] > 1]:
        raise ConfigError(
            f"{sql.name} would have one name twice in the result: {listed(clashes)}",
            "Keep only other columns. For levels that differ in letter case, "
            'fit with data.similar_levels = "merge".',
        )
    most = _MOST_COLUMNS.get(sql.name, math.inf)
    if len(names) > most:
        raise ConfigError(
            f"{counted(len(names), 'column')} are past the {most:,} that {sql.name} can select",
            "Pool rare levels, export the prediction instead, or use another engine.",
        )


def _prediction(design: Design, sql: Dialect, source: str, name: str) -> str:
    """The result has all of the table's columns, so the cleaned inputs must stay out of `t.*`."""
    cleaned = _cleaned(design, sql, design.prediction_numbers)
    needed = [number.column for number in design.prediction_numbers]
    needed += [category.column for category in design.categories]
    mean = design.model.mean_of(design.tabulated_predictor)
    prediction = Expressions(design, sql, "\n    ").value_or_null(mean, also_needs=needed)
    columns, lateral_view = "t.*", ""
    # DuckDB would turn a subquery into a join, which loses the order of the rows, and Spark would inline it.
    if cleaned and sql.name == "duckdb":
        fields = ",\n  ".join(f"{sql.identifier(column)} := {value}" for column, value in cleaned.items())
        source = f"(\nSELECT t.*, STRUCT_PACK(\n  {fields}\n) AS {CLEANED}\nFROM {source} AS t\n)"
        columns = f"t.* EXCLUDE ({CLEANED})"
    elif cleaned and sql.name == "spark":
        lateral_view = f"LATERAL VIEW INLINE(ARRAY(STRUCT({_named(sql, cleaned)}))) {CLEANED}\n"
    elif cleaned:
        inner = f"SELECT{_named(sql, cleaned)}{_AGAINST_INLINING[sql.name]}"
        prediction = f"(SELECT {prediction}\nFROM ({inner}) AS {CLEANED})"
    column = sql.identifier(name)
    return (
        f"SELECT\n  {columns},\n  {prediction} AS {column}\nFROM {source} AS t\n"
        "-- This name is ambiguous, and so an error, if the table already has such a column.\n"
        f"CROSS JOIN (SELECT 1 AS {column}) AS new_column\n{lateral_view}WHERE {column} = 1"
    )
