"""Lay out a batch and its new columns as an output's rows. Any thread, or a cluster's worker, may do this."""

import io
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl
import pyarrow as pa

from scalebook.apply.common_schema import common_schema
from scalebook.apply.operations import Operation, Predict, Transform
from scalebook.design.checks import stamp_of
from scalebook.errors import DataError
from scalebook.phrases import listed
from scalebook.sources.batch import Batch
from scalebook.sources.input import Input
from scalebook.sources.intervals import is_interval
from scalebook.sources.table import has_text, unnamed

REJECT_SOURCE, REJECT_REASON, REJECT_OUTPUT = REJECT_COLUMNS = (
    "reject_source",
    "reject_reason",
    "reject_output",
)
TEXT_FORMATS = {"csv": "CSV", "jsonl": "JSON Lines"}
_DAYS = 250_000 * 365  # from 1970. Polars panics when it spells a date much further off.


@dataclass(frozen=True)
class Encoder:
    format: str  # parquet, ipc, csv, jsonl, or frame for rows that stay in memory
    schema: Mapping[str, pl.DataType]
    stamp: Mapping[str, Any] = field(default_factory=dict)  # for the footer
    never_null: Collection[str] = ()

    @classmethod
    def for_file(
        cls,
        format: str,
        schema: Mapping[str, pl.DataType],
        stamp: Mapping[str, Any],
        never_null: Sequence[str] = (),
    ) -> "Encoder":
        if unknown := [name for name, dtype in schema.items() if dtype == pl.Object]:
            raise DataError(
                f"Polars cannot pass through the Arrow type of {listed(unknown)}",
                "Cast it to a common type, with any time zone by name, or leave it out of the input.",
            )
        if format in TEXT_FORMATS and (unfit := [name for name in schema if not has_text(schema[name])]):
            raise DataError(
                f"{TEXT_FORMATS[format]} cannot hold the values of {listed(unfit)}",
                "Write Parquet or Arrow instead.",
            )
        if format in TEXT_FORMATS:
            schema = {name: pl.String() if is_interval(dtype) else dtype for name, dtype in schema.items()}
        if format == "ipc":
            schema = {name: _undictionaried(dtype) for name, dtype in schema.items()}
        return cls(format, schema, stamp, set(never_null) if format == "parquet" else set())

    @classmethod
    def for_output(
        cls, format: str, operation: Operation, inputs: Sequence[Input], omit: Collection[str] = ()
    ) -> "Encoder":
        for opened in inputs:
            operation.admit(opened)
        schema = common_schema(inputs)
        if isinstance(operation, Predict) and format != "csv":
            schema = operation.with_numbers(schema)
        output = {name: dtype for name, dtype in operation.output_schema(schema).items() if name not in omit}
        stamps = [stamp_of(opened.table) for opened in inputs]
        scaled = operation.scaled_after(
            {name for stamp in stamps for name in stamp.get("scaled", ())}, schema
        )
        scalings = {scaling for stamp in stamps for scaling in stamp.get("scalings", ())}
        if isinstance(operation, Transform):
            scalings.add(operation.preparation.scaling_id)
        stamp = {
            "artifact": operation.preparation.id,
            "action": operation.action,
            "scaled": [name for name in output if name in scaled],
            "scalings": sorted(scalings) if scaled else [],
        }
        return cls.for_file(format, output, stamp, operation.never_null())

    @classmethod
    def for_rejects(cls, format: str, operation: Operation, inputs: Sequence[Input]) -> "Encoder":
        # Rejects that were corrected and are tried again bring the last reasons with them.
        schema = {name: dtype for name, dtype in common_schema(inputs).items() if name not in REJECT_COLUMNS}
        scaled = sorted({name for opened in inputs for name in stamp_of(opened.table).get("scaled", ())})
        stamp = {"artifact": operation.preparation.id, "action": "reject", "scaled": scaled, "scalings": []}
        return cls.for_file(
            format, schema | dict.fromkeys([REJECT_SOURCE, REJECT_REASON], pl.String()), stamp
        )

    def rows_of(self, batch: Batch, new: Mapping[str, pl.Series]) -> pl.DataFrame:
        """The batch under this file's schema: new columns, its own, and nulls for those of other inputs."""

        def column(name: str, dtype: pl.DataType) -> pl.Series:
            if name in new:
                return new[name]
            if name not in batch:
                return pl.Series(dtype=dtype).clear(len(batch))
            if is_interval(dtype):  # The batch would give its text.
                return unnamed(batch.frame.get_column(name)).gather(batch.positions())
            own = batch.column(name)
            if own.dtype == dtype or own.dtype == pl.Null or dtype == pl.String:
                return own.cast(dtype)
            common = own.cast(dtype, strict=False)
            problem = (
                f"has a value that would be rounded or lost, since the column is {dtype} in another file"
            )
            changed = common.cast(own.dtype, strict=False).ne_missing(own)
            batch.flag(name, changed, problem, "Give the column one type in all files.")
            return common

        return pl.DataFrame({name: column(name, dtype) for name, dtype in self.schema.items()})

    def encode(self, frame: pl.DataFrame) -> Any:
        if self.format == "frame":
            return frame
        if self.format not in TEXT_FORMATS:
            table = frame.to_arrow()
            # Parquet writes a required column three times as fast as one that may hold nulls.
            fields = [field.with_nullable(field.name not in self.never_null) for field in table.schema]
            return pa.Table.from_arrays(table.columns, schema=pa.schema(fields))
        for column in frame:
            if column.dtype in (pl.Date, pl.Datetime) and (unnamed(column).dt.epoch("d").abs() > _DAYS).any():
                kind = TEXT_FORMATS[self.format]
                problem = f"{kind} cannot hold a date in {column.name} that is endless, or nearly so"
                raise DataError(problem, "Write Parquet or Arrow instead.")
            # Polars would write it as null.
            if self.format == "jsonl" and column.dtype.is_float() and unnamed(column).is_infinite().any():
                problem = f"JSON Lines cannot hold the infinite value in {column.name}"
                raise DataError(problem, "Write Parquet, Arrow or CSV instead.")
        text = io.BytesIO()
        if self.format == "csv":
            frame.write_csv(text, include_header=False)
        else:
            frame.write_ndjson(text)
        return text.getvalue()


def _undictionaried(dtype: Any) -> Any:
    """An IPC file has one dictionary per column, which a stream of batches cannot promise."""
    if isinstance(dtype, pl.Struct):
        return pl.Struct({field.name: _undictionaried(field.dtype) for field in dtype.fields})
    if isinstance(dtype, pl.List):
        return pl.List(_undictionaried(dtype.inner))
    if isinstance(dtype, pl.Array):
        return pl.Array(_undictionaried(dtype.inner), dtype.size)
    return pl.String() if dtype == pl.Categorical else dtype
