"""A partition's name, from the values of its keys and back. It is spelled as a Hive folder is."""

from collections.abc import Iterator, Mapping, Sequence
from urllib.parse import quote

import polars as pl
import pyarrow as pa

from scalebook.files.data_file import Keys, keys_in
from scalebook.tables.stored import Rows


def partition_name(keys: Mapping[str, str | None]) -> str:
    texts = {key: "__HIVE_DEFAULT_PARTITION__" if text is None else text for key, text in keys.items()}
    return "/".join(f"{quote(key, '')}={quote(text, '')}" for key, text in texts.items())


def keys_of(partition: str) -> Keys:
    return keys_in(f"{partition}/")


def partition_names(key_columns: Rows) -> list[str]:
    """For each row of a table that has the keys alone."""
    texts = {name: pl.Series(key_columns[name]).cast(pl.String) for name in key_columns.column_names}
    return [partition_name(row) for row in pl.DataFrame(texts).iter_rows(named=True)]


def by_partition(rows: Rows, keys: Sequence[str]) -> Iterator[tuple[str, Rows]]:
    """Each partition's rows keep their order."""
    if not keys or not len(rows):
        yield from [("", rows)] if len(rows) else []
        return
    key_columns = pl.DataFrame({f"key {key}": pl.Series(rows[key]) for key in keys})
    groups = key_columns.with_row_index("row").group_by(pl.exclude("row"), maintain_order=True).all()["row"]
    names = partition_names(rows.select(keys).take(groups.list.first().to_arrow()))
    positions = groups.explode(empty_as_null=False)
    if not positions.is_sorted():
        rows = rows.take(pa.array(positions.to_numpy()))
    start = 0
    for name, count in zip(names, groups.list.len(), strict=True):
        yield name, rows.slice(start, count)
        start += count
