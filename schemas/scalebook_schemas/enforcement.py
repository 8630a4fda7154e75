"""Validation that nothing can switch off, and the checks that the schemas share."""

import threading
from dataclasses import dataclass

import pandera.polars as pa
import polars as pl
from pandera.config import ValidationDepth, config_context
from pandera.errors import SchemaErrors

# Pandera swaps its configuration while it validates, so validations take turns.
_TURN = threading.Lock()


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
    # Value checks on a table of another shape would fail with a query plan for a message.
    expected = [
        (name, column.dtype.type)
        for name, column in schema.columns.items()
        if column.required or name in table
    ]
    if list(table.schema.items()) != expected:
        layout = ", ".join(f"{name}: {dtype}" for name, dtype in expected)
        raise SchemaBreachError([Breach(None, f"has the columns {layout}", None, None)])
    always = config_context(validation_enabled=True, validation_depth=ValidationDepth.SCHEMA_AND_DATA)
    with _TURN, always:
        try:
            schema.validate(table, lazy=True)
        except SchemaErrors as errors:
            cases = errors.failure_cases.select("column", "check", "index", "failure_case")
            raise SchemaBreachError([Breach(*case) for case in cases.iter_rows()]) from None


def rule(text: str, holds: pl.Expr) -> pa.Check:
    """A check on whole rows, or on the whole table, that is reported under `text`."""
    return pa.Check(lambda data: data.lazyframe.select(holds.fill_null(False)), error=text)


FINITE = pa.Check(lambda data: data.lazyframe.select(pl.col(data.key).is_finite()), error="finite")
POSITIVE = pa.Check.gt(0, error="positive")
