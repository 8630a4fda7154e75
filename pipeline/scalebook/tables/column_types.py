"""The Arrow types that tables are read in, and that new tables are given."""

from collections.abc import Callable
from typing import Any

import polars as pl
import pyarrow as pa

from scalebook.errors import DataError
from scalebook.phrases import listed
from scalebook.tables.stored import Schema

ArrowType = Any
Field = Any

TEXT = pa.large_string()
UUID_PATTERN = "^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$"
# The smallest signed type that holds every value of an unsigned one.
SIGNED = {
    pa.uint8(): pa.int16(),
    pa.uint16(): pa.int32(),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.decimal128(20, 0),
}


def text_field(name: str, declared: str, pattern: str | None, longest: int | None = None) -> Field:
    """A column that is read as text, but keeps only some texts as they are. None is for no text at all."""
    limits = {"declared": declared, "pattern": pattern or "", "longest": str(longest or "")}
    return pa.field(name, TEXT, metadata=limits)


def one_of(labels: list[str]) -> str:
    """The pattern of an enum."""
    return f"^({'|'.join(map(pl.escape_regex, labels))})$"


def plain(arrow_type: ArrowType, leaf: Callable[[ArrowType], ArrowType] = lambda same: same) -> ArrowType:
    """One spelling for types that hold the same values. `leaf` may replace each type that is not nested."""
    kinds = pa.types
    if kinds.is_dictionary(arrow_type):
        return plain(arrow_type.value_type, leaf)
    if isinstance(arrow_type, pa.BaseExtensionType):
        return plain(arrow_type.storage_type, leaf)
    if kinds.is_struct(arrow_type):
        return pa.struct([(field.name, plain(field.type, leaf)) for field in arrow_type])
    if kinds.is_map(arrow_type):
        return pa.map_(plain(arrow_type.key_type, leaf), plain(arrow_type.item_type, leaf))
    if isinstance(arrow_type, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        return pa.large_list(plain(arrow_type.value_type, leaf))
    return leaf(_plain_leaf(arrow_type))


def _plain_leaf(arrow_type: ArrowType) -> ArrowType:
    kinds = pa.types
    if arrow_type in (pa.string(), pa.string_view()):
        return TEXT
    if kinds.is_decimal(arrow_type) and arrow_type.precision <= 38:
        return pa.decimal128(arrow_type.precision, arrow_type.scale)
    if arrow_type in (pa.binary(), pa.binary_view()) or kinds.is_fixed_size_binary(arrow_type):
        return pa.large_binary()
    if kinds.is_timestamp(arrow_type):  # Polars has no unit of a second.
        return pa.timestamp("ms" if arrow_type.unit == "s" else arrow_type.unit, arrow_type.tz and "UTC")
    return arrow_type


def plain_schema(schema: Schema) -> Schema:
    return pa.schema([pa.field(field.name, plain(field.type), field.nullable) for field in schema])


def new_schema(wanted: Schema, address: str, replaced: dict[ArrowType, ArrowType | None]) -> Schema:
    """`replaced` has the types that this kind of table lacks, with what it uses instead, if anything."""

    def stored_type(name: str, arrow_type: ArrowType) -> ArrowType:
        usual = _usual_type(arrow_type)
        chosen = replaced.get(arrow_type, replaced.get(usual, usual))
        if chosen is None:
            raise no_type_for(name, arrow_type, address)
        return chosen

    def stored_field(field: Field) -> Field:
        return pa.field(field.name, plain(field.type, lambda leaf: stored_type(field.name, leaf)))

    return pa.schema(map(stored_field, wanted))


def _usual_type(arrow_type: ArrowType) -> ArrowType | None:
    kinds = pa.types
    if kinds.is_timestamp(arrow_type):
        return pa.timestamp("us", arrow_type.tz)
    if kinds.is_time(arrow_type):
        return pa.time64("us")
    if kinds.is_date(arrow_type):
        return pa.date32()
    if kinds.is_integer(arrow_type) or kinds.is_decimal128(arrow_type):
        return arrow_type
    if arrow_type in (TEXT, pa.large_binary(), pa.bool_(), pa.float32(), pa.float64()):
        return arrow_type
    return {pa.null(): TEXT, pa.float16(): pa.float32()}.get(arrow_type)


def no_type_for(name: str, arrow_type: ArrowType, address: str) -> DataError:
    return DataError(
        f"{address} has no type for the column {name}, which holds {arrow_type}",
        "Leave the column out, or convert it to numbers or text.",
    )


def refuse_names(names: list[str], fault: str, address: str) -> None:
    if names:
        raise DataError(
            f"{address} cannot have columns whose names {fault}: {listed(names)}",
            "Rename them, or write to another kind of table.",
        )


def refuse_names_alike(schema: Schema, address: str) -> None:
    """For a table that takes `Age` and `age` as one name."""
    folded = [name.lower() for name in schema.names]
    alike = [name for name in schema.names if folded.count(name.lower()) > 1]
    refuse_names(alike, "differ only in case", address)
    refuse_names(["''" for name in schema.names if not name], "are empty", address)
