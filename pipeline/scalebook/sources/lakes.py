"""Table formats, whose folders hold files that are not the table. Delta is read; the others are refused."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote

import polars as pl

from scalebook.errors import DataError, extra
from scalebook.storage.locations import Location, ancestors, files_under, is_there, locate
from scalebook.storage.remote import Remote

MARKS = {"_delta_log": "Delta", ".hoodie": "Hudi", "_spark_metadata": "Spark streaming"}
_ICEBERG = re.compile(r"(^|/)metadata/[^/]*\.metadata\.json(\.gz)?$")


class DeltaFile(NamedTuple):
    path: Location
    name: str  # under its partition's key=value folders, wherever it is stored
    partition: dict[str, pl.Series]
    nulls: dict[str, pl.Series]  # one for each of the table's columns
    version: int


def enclosing_table(place: Location) -> Location | None:
    """The Delta table that this place is in, if any."""
    for folder in (place, *ancestors(place)):
        found = [f"{mark}/" for mark in MARKS if is_there(folder / mark, as_folder=True)]
        if "_delta_log/" in found:
            return folder
        if is_there(folder / "metadata", as_folder=True):
            found += [f"metadata/{name}" for name in files_under(folder / "metadata")]
        refuse_tables(folder, found)
    return None


def refuse_tables(folder: Location, names: Iterable[str]) -> None:
    for name in names:
        kinds = [MARKS[part] for part in name.split("/") if part in MARKS]
        for kind in kinds or ["Iceberg"] * bool(_ICEBERG.search(name)):
            raise DataError(
                f"{folder} holds a table in the {kind} format, whose files may include stale or deleted rows",
                "Name the table's own folder."
                if kind == "Delta"
                else "Export it as Parquet, or as a Delta table.",
            )


def delta_files(folder: Location, version: int | None) -> Iterator[DeltaFile]:
    """The files that make up one version of the table."""
    with extra("delta", f"reading the Delta table {folder}"):
        from deltalake import DeltaTable
        from deltalake.exceptions import DeltaError
    try:
        options = {"allow_http": "true"} if isinstance(folder, Remote) else None
        table = DeltaTable(str(folder), version=version, storage_options=options)
        metadata = table.metadata()
        features = table.protocol().reader_features or ()
        renamed = metadata.configuration.get("delta.columnMapping.mode", "none") != "none"
        masked = "deletionVectors" in features and table.deletion_vectors().read_all().num_rows
        actions = pl.DataFrame(table.get_add_actions(flatten=True))
        columns = pl.Schema(table.schema().to_arrow())
    except DeltaError as error:
        problem = f"{folder} is not a readable Delta table: {str(error).splitlines()[0]}"
        raise DataError(problem, "Repair its log, or export it as Parquet.") from None
    if renamed or masked:
        raise DataError(
            f"{folder} uses Delta's {'column mapping' if renamed else 'deletion vectors'}, "
            "so its files alone are not the table",
            "Rewrite the table without that feature, or export it as Parquet.",
        )
    nulls = {name: pl.Series(name, [None], dtype) for name, dtype in columns.items()}
    for row, name in enumerate(map(unquote, actions["path"])):
        values = {
            key: actions[f"partition.{key}"].slice(row, 1).alias(key) for key in metadata.partition_columns
        }
        path = locate(re.sub("^s3a:", "s3:", re.sub("^file:/+", "/", name)), folder)
        if isinstance(path, Path):
            path = Path(os.path.normpath(path))
        keys = [part for part in Path(name).parent.parts if "=" in part]
        if [unquote(key.partition("=")[0]) for key in keys] != list(values):
            texts = {
                key: one.cast(pl.String).item() or "__HIVE_DEFAULT_PARTITION__" for key, one in values.items()
            }
            keys = [f"{quote(key, '')}={quote(text, '')}" for key, text in texts.items()]
        yield DeltaFile(path, "/".join([*keys, Path(name).name]), values, nulls, table.version())
