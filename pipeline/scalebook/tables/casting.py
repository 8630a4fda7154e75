"""Give rows the types of a table, or refuse them if any value would change."""

from datetime import date
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from scalebook.errors import DataError
from scalebook.phrases import listed, quoted
from scalebook.tables.column_types import TEXT, ArrowType, Field, plain
from scalebook.tables.partitions import key_texts
from scalebook.tables.stored import Rows, Schema

Column = Any  # a pyarrow.ChunkedArray

_REMEDY = "Change the column's type in the table, or write to a new table."
# From each family of types, the other families that can hold some of its values.
_CONVERSIONS = {
    "integer": {"float", "decimal", "text"},
    "float": {"integer", "decimal"},
    "decimal": {"integer", "float"},
    "text": {"integer", "float", "decimal", "boolean", "date", "timestamp", "zoned timestamp"},
    "date": {"timestamp", "text"},
    "timestamp": {"date"},
}
_EPOCH = date(1970, 1, 1)
_FIRST_DAY, _LAST_DAY = (date.min - _EPOCH).days, (date.max - _EPOCH).days
_TICKS_A_DAY = {"s": 86_400, "ms": 86_400 * 10**3, "us": 86_400 * 10**6, "ns": 86_400 * 10**9}


def check_columns(wanted: Schema, schema: Schema, address: str) -> None:
    """Refuse rows of the `wanted` schema if a table of `schema` could hold none of them."""
    lacking = sorted(set(wanted.names) - set(schema.names))
    unfilled = sorted(set(schema.names) - set(wanted.names))
    faults = [f"it lacks {listed(lacking)}"] if lacking else []
    faults += [f"the rows lack {listed(unfilled)}"] if unfilled else []
    if faults:
        raise DataError(
            f"{address} does not have the columns of the rows: {'; '.join(faults)}",
            "Change the table's columns, or write to a new table.",
        )
    for field in schema:
        source_type = plain(wanted.field(field.name).type)
        takes_no_text = (field.metadata or {}).get(b"pattern") == b""
        if source_type != pa.null() and (takes_no_text or not _convertible(source_type, field.type)):
            raise DataError(
                f"the column {field.name} of {address} is {_declared(field)}, "
                f"which cannot hold {_type_name(source_type)} values as they are",
                _REMEDY,
            )


def conformed(rows: Rows, schema: Schema, address: str) -> Rows:
    """The same values, with the table's order of columns and its types."""
    check_columns(rows.schema, schema, address)
    columns = []
    for field in schema:
        column = rows[field.name]
        converted = _held(column, field)
        if converted is None:
            raise DataError(
                f"the column {field.name} of {address} is {_declared(field)}, which cannot hold "
                f"the {_type_name(column.type)} value {_first_refused(column, field)} as it is",
                _REMEDY,
            )
        columns.append(converted)
    return pa.Table.from_arrays(columns, schema=schema)


def is_in_calendar(column: Column) -> bool:
    """False for dates beyond the years 1 to 9999, which is how a database's infinite dates arrive."""
    if pa.types.is_time64(column.type):  # A database has the time 24:00 too.
        return (pc.max(column.cast(pa.int64())).as_py() or 0) < _TICKS_A_DAY[column.type.unit]
    if pa.types.is_timestamp(column.type):
        ticks, ticks_a_day = column.cast(pa.int64()), _TICKS_A_DAY[column.type.unit]
    elif pa.types.is_date32(column.type):
        ticks, ticks_a_day = column.cast(pa.int32()), 1
    else:
        return True
    extremes = [tick for tick in pc.min_max(ticks).as_py().values() if tick is not None]
    # In nanoseconds, DuckDB's infinities are the largest integers, which fall within those years.
    return all(_FIRST_DAY <= tick // ticks_a_day <= _LAST_DAY and abs(tick) < 2**63 - 1 for tick in extremes)


def _family(arrow_type: ArrowType) -> str:
    if pa.types.is_timestamp(arrow_type):
        return "zoned timestamp" if arrow_type.tz else "timestamp"
    if pa.types.is_floating(arrow_type):
        return "float"
    for family in ("integer", "decimal", "boolean", "date", "time", "struct", "map", "large_list"):
        if getattr(pa.types, f"is_{family}")(arrow_type):
            return family
    return _type_name(arrow_type)


def _convertible(source_type: ArrowType, target_type: ArrowType) -> bool:
    source, target = _family(source_type), _family(target_type)
    if source == target == "struct" and source_type.names != target_type.names:
        return False
    if source == target and pa.types.is_nested(source_type):
        pairs = [(source_type.field(i), target_type.field(i)) for i in range(source_type.num_fields)]
        return all(_convertible(part.type, target_part.type) for part, target_part in pairs)
    return source in (target, "null") or target in _CONVERSIONS.get(source, ())


def _held(column: Column, field: Field) -> Column | None:
    """The column as the field would hold it, or None if that would change a value."""
    try:
        source = column.cast(plain(column.type))
        converted = _cast(source, field.type)
        if source.type not in (field.type, pa.null()):
            converted.validate(full=True)  # A cast can give a decimal more digits than its type has.
            restored = _cast(converted, source.type)
            spelling = _digits if source.type == TEXT and pa.types.is_floating(field.type) else pl.Series
            if not spelling(restored).equals(spelling(source)):
                return None
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError):
        return None
    if converted.null_count and not field.nullable:
        return None
    return converted if is_in_calendar(converted) and _is_within_limits(converted, field) else None


def _digits(texts: Column) -> pl.Series:
    """A float holds 1.50 and 15e-1 alike. It does not hold the zeros of a code such as 007."""
    numbers = pl.Series(texts).str.to_lowercase().str.strip_chars_start("+-")
    digits = numbers.str.replace(r"e.*", "").str.replace(".", "", literal=True).str.strip_chars("0")
    return numbers.zip_with(numbers.str.contains("^0[0-9]").fill_null(False), digits)


def _cast(column: Column, target_type: ArrowType) -> Column:
    families = {_family(column.type), _family(target_type)}
    if families in ({"decimal", "float"}, {"decimal", "integer"}):
        # Arrow's direct casts round floats, and refuse any decimal that is narrower than the integer type.
        column = column.cast(TEXT)
        if pa.types.is_integer(target_type):
            column = column.cast(pa.decimal128(38, 0))
    if pa.types.is_timestamp(column.type) and target_type == TEXT:
        return pa.chunked_array([key_texts(column)], TEXT)
    return column.cast(target_type)


def _is_within_limits(column: Column, field: Field) -> bool:
    limits = field.metadata or {}
    if pattern := limits.get(b"pattern"):
        matches = pl.Series(column).str.contains(pattern.decode())
        if not matches.all():
            return False
    if tick := limits.get(b"tick"):  # what a time is rounded to, in the unit of its type
        return (pl.Series(column.cast(pa.int64())) % int(tick) == 0).all()
    if longest := limits.get(b"longest"):
        return (pc.max(pc.utf8_length(column)).as_py() or 0) <= int(longest)
    return True


def _first_refused(column: Column, field: Field) -> str:
    while len(column) > 1:
        half = column[: len(column) // 2]
        column = half if _held(half, field) is None else column[len(half) :]
    if not len(column) or not column[0].is_valid:
        return "null"
    return quoted(column.cast(TEXT)[0] if pa.types.is_temporal(column.type) else column[0])


def _declared(field: Field) -> str:
    declared = (field.metadata or {}).get(b"declared", b"").decode() or _type_name(field.type)
    return declared if field.nullable else f"{declared} not null"


def _type_name(arrow_type: ArrowType) -> str:
    names = {TEXT: "text", pa.float32(): "float32", pa.float64(): "float64", pa.date32(): "date"}
    return names.get(plain(arrow_type), str(arrow_type))
