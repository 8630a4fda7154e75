"""Validation that nothing can switch off, and the checks that the schemas share."""

import threading
from collections.abc import Callable
from dataclasses import dataclass

import pandera.polars as pa
import polars as pl
from pandera.config import ValidationDepth, config_context
from pandera.errors import SchemaError, SchemaErrorReason, SchemaErrors

# Pandera swaps its configuration while it validates, so validations take turns.
_TURN = threading.Lock()
_LAYOUT_RULES = {
    SchemaErrorReason.COLUMN_NOT_IN_DATAFRAME: "present",
    SchemaErrorReason.COLUMN_NOT_IN_SCHEMA: "no other column",
    SchemaErrorReason.COLUMN_NOT_ORDERED: "in order",
    SchemaErrorReason.WRONG_DATATYPE: "of its type",
}


@dataclass(frozen=True)
class Breach:
    column: str | None
    rule: str
    row: int | None
    value: str | None

    def __str__(self) -> str:
        place = "" if self.row is None else f" in row {self.row + 1}"
        return f"{self.column or 'the table'}{place} breaks the rule '{self.rule}'"


class SchemaBreachError(ValueError):
    def __init__(self, breaches: list[Breach]) -> None:
        super().__init__("; ".join(map(str, breaches[:5])))
        self.breaches = breaches


def enforce(schema: pa.DataFrameSchema, table: pl.DataFrame | pl.LazyFrame) -> None:
    """Raise `SchemaBreachError` unless the table's layout and every value meet the schema."""
    table = table.collect() if isinstance(table, pl.LazyFrame) else table
    always = config_context(validation_enabled=True, validation_depth=ValidationDepth.SCHEMA_AND_DATA)
    with _TURN, always:
        try:
            schema.validate(table, lazy=True)
        except SchemaErrors as errors:
            raise SchemaBreachError(_breaches(errors)) from None


def _breaches(errors: SchemaErrors) -> list[Breach]:
    """A table of another shape also fails the checks on its values, with a query plan for a message."""
    if misshapen := [error for error in errors.schema_errors if error.reason_code in _LAYOUT_RULES]:
        return [
            Breach(_column_in(error), _LAYOUT_RULES[error.reason_code], None, None) for error in misshapen
        ]
    cases = errors.failure_cases.select("column", "check", "index", "failure_case")
    return [Breach(*case) for case in cases.iter_rows()]


def _column_in(error: SchemaError) -> str:
    is_of_a_column = error.reason_code == SchemaErrorReason.WRONG_DATATYPE
    return str(error.schema.name if is_of_a_column else error.failure_cases)


def rule(text: str, holds: pl.Expr) -> pa.Check:
    """A check on whole rows, or on the whole table, that is reported under `text`."""
    return pa.Check(lambda data: _verdict(data, holds.fill_null(False)), error=text)


def _of_values(text: str, holds: Callable[[pl.Expr], pl.Expr]) -> pa.Check:
    return pa.Check(lambda data: _verdict(data, holds(pl.col(data.key))), error=text)


def _verdict(data: pa.PolarsData, holds: pl.Expr) -> bool | pl.LazyFrame:
    """Pandera needs the rows only of a check that fails. Its queries for them take most of a small fit."""
    by_row = data.lazyframe.select(holds).collect(engine="in-memory")
    return by_row.to_series().all() or by_row.lazy()


FINITE = _of_values("finite", pl.Expr.is_finite)
POSITIVE = _of_values("positive", lambda values: values > 0)
NOT_NEGATIVE = _of_values("not negative", lambda values: values >= 0)
