"""A partition's name, from the values of its keys and back. It is spelled as a Hive folder is."""

import re
from collections.abc import Iterator, Mapping, Sequence
from urllib.parse import quote, unquote

import polars as pl
import pyarrow as pa

from scalebook.errors import ConfigError
from scalebook.files.data_file import Keys
from scalebook.phrases import listed
from scalebook.tables.stored import Rows, Schema

_NULL = "__HIVE_DEFAULT_PARTITION__"


def partition_name(keys: Mapping[str, str | None]) -> str:
    return "/".join(f"{quote(key, '')}={_spelled(text)}" for key, text in keys.items())


def _spelled(text: str | None) -> str:
    if text == _NULL:  # This text must not share a partition with the nulls.
        return text.replace("_", "%5F")
    return _NULL if text is None else quote(text, "")


def partition_address(table: str, partition: str) -> str:
    """A name has no # in it, since that is quoted."""
    return f"{table}#{partition}" if partition else table


def split_partition(address: str) -> tuple[str, str]:
    """The table and the partition of a `partition_address`."""
    match = re.fullmatch(r"(?s)(.*)#([\w.~%-]*=[\w.~%-]*(/[\w.~%-]*=[\w.~%-]*)*)", address)
    return (match[1], match[2]) if match else (address, "")


def keys_of(partition: str) -> Keys:
    pairs = [part.split("=", 1) for part in partition.split("/") if "=" in part]
    return {unquote(key): None if text == _NULL else unquote(text) for key, text in pairs}


def key_texts(column: Rows) -> list[str | None]:
    """A moment has one text, whatever the unit and the zone of its column."""
    values = pl.Series(column)
    if isinstance(values.dtype, pl.Datetime) and values.dtype.time_zone:
        values = values.dt.convert_time_zone("UTC").dt.to_string("%F %T%.f+00:00")
    elif isinstance(values.dtype, pl.Datetime):
        values = values.dt.to_string("%F %T%.f")
    return values.cast(pl.String).to_list()


def partition_names(key_columns: Rows) -> list[str]:
    """For each row of a table that has the keys alone."""
    keys = key_columns.column_names
    rows = zip(*map(key_texts, key_columns.columns), strict=True)
    return [partition_name(dict(zip(keys, texts, strict=True))) for texts in rows]


def by_partition(rows: Rows, keys: Sequence[str]) -> Iterator[tuple[str, Rows]]:
    """Each partition's rows keep their order."""
    if not len(rows):
        return
    if not keys:
        yield "", rows
        return
    key_columns = pl.DataFrame({f"key {number}": pl.Series(rows[key]) for number, key in enumerate(keys)})
    groups = key_columns.with_row_index("row").group_by(pl.exclude("row"), maintain_order=True).all()["row"]
    names = partition_names(rows.select(keys).take(groups.list.first().to_arrow()))
    positions = groups.explode(empty_as_null=False)
    if not positions.is_sorted():
        rows = rows.take(pa.array(positions.to_numpy()))
    start = 0
    for name, count in zip(names, groups.list.len(), strict=True):
        yield name, rows.slice(start, count)
        start += count


def check_keys(keys: Sequence[str], schema: Schema, address: str) -> None:
    """A key's values must each have one exact text, which a float's zeros and NaNs do not."""
    kinds = pa.types
    exact = (kinds.is_large_string, kinds.is_integer, kinds.is_decimal, kinds.is_boolean)
    for key in keys:
        if key not in schema.names:
            raise ConfigError(
                f"{address} has no column {key} to partition by", f"Choose among: {listed(schema.names, 20)}"
            )
        key_type = schema.field(key).type
        if not any(is_kind(key_type) for is_kind in (*exact, kinds.is_date, kinds.is_timestamp)):
            raise ConfigError(
                f"{address} cannot be partitioned by {key}, whose type is {key_type}",
                "Choose a column of texts, whole numbers, decimals, booleans, dates or timestamps.",
            )
