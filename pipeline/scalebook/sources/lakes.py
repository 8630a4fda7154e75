"""Folders with files that are not part of the table. Delta and Databricks are read, and others refused."""

import json
import os
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote

import polars as pl

from scalebook.errors import DataError, extra
from scalebook.files.locations import (
    FilesByPath,
    Location,
    ancestors,
    files_under,
    is_there,
    locate,
    read_bytes,
)
from scalebook.files.remote import Remote

MARKS = {"_delta_log": "Delta", ".hoodie": "Hudi", "_spark_metadata": "Spark streaming"}
_ICEBERG = re.compile(r"(^|/)metadata/[^/]*\.metadata\.json(\.gz)?$")
_HIVE = re.compile(r"(^|/)((delete_)?delta_[0-9]+_[0-9]+|base_[0-9]{7,})(_v?[0-9]+)*/")
_TABLE_MARK = re.compile(rf"(^|/)(_delta_log|\.hoodie|_spark_metadata|metadata)/|{_HIVE.pattern}")


class NotJustFilesError(DataError):
    """A Delta table whose rows cannot be read from its files alone."""

    table: Location


class DeltaFile(NamedTuple):
    path: Location
    name: str  # under its partition's key=value folders, wherever it is stored
    columns: dict[str, pl.Series]  # each of the table's, with the partition's value or else a null
    version: int


def enclosing_table(place: Location) -> Location | None:
    """The Delta table that this place is in, if any."""
    for folder in (place, *ancestors(place)):
        marks = [f"{mark}/" for mark in MARKS if is_there(folder / mark, as_folder=True)]
        if "_delta_log/" in marks:
            return folder
        if is_there(folder / "metadata", as_folder=True):
            marks += [f"metadata/{name}" for name in files_under(folder / "metadata")]
        refuse_tables(folder, marks)
    return None


def refuse_tables(folder: Location, names: Iterable[str]) -> None:
    for name in names:
        kinds = [MARKS[part] for part in name.split("/") if part in MARKS]
        kinds += [kind for kind, mark in (("Iceberg", _ICEBERG), ("Hive ACID", _HIVE)) if mark.search(name)]
        if kinds:
            raise DataError(
                f"{folder} holds a table in the {kinds[0]} format, "
                "whose files may include stale or deleted rows",
                "Name the table's own folder."
                if kinds[0] == "Delta"
                else "Name it by its catalog, as iceberg:CATALOG/NAMESPACE.TABLE."
                if kinds[0] == "Iceberg"
                else "Export it as Parquet, or as a Delta table.",
            )


def refuse_tables_among(root: Location, names: Iterable[str], data_folders: Collection[str]) -> None:
    """Refuse a table below the root if it has one of these folders in it."""
    for name in names:
        if mark := _TABLE_MARK.search(name):
            table = name[: mark.start()]
            if any(folder.startswith(f"{table}/".lstrip("/")) for folder in data_folders):
                refuse_tables(root / table if table else root, [name])


def unfinished_writes(marks: Collection[str]) -> list[str]:
    """Of a folder's hidden names, Hadoop's work folder and Databricks' starts that have no commit."""
    starts = [mark for mark in marks if mark.startswith("_started_")]
    uncommitted = [mark for mark in starts if mark.replace("_started_", "_committed_") not in marks]
    return sorted(uncommitted) + [mark for mark in marks if mark == "_temporary"]


def without_overwritten(
    listing: FilesByPath, folder: str, marks: Collection[str], paths: list[str]
) -> list[str]:
    """Databricks leaves the files that it overwrites until a VACUUM. Its commits name them."""
    commits = sorted(mark for mark in marks if mark.startswith("_committed_"))
    # A file's name has the id of the write that made it. One write cannot have overwritten itself.
    writes = {tuple(re.findall(r"-tid-([0-9]+)-", path)) or path for path in paths}
    if len(writes) < 2 and len(commits) < 2:
        return paths
    removed = set[str]()
    for commit in commits:
        try:
            removed.update(json.loads(read_bytes(listing[folder + commit]))["removed"])
        except (ValueError, LookupError, TypeError):
            problem = f"{listing[folder + commit]} is not a readable Databricks commit"
            raise DataError(problem, "Export the table as Parquet, or as a Delta table.") from None
    return [path for path in paths if path.removeprefix(folder) not in removed]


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
        refusal = NotJustFilesError(
            f"{folder} uses Delta's {'column mapping' if renamed else 'deletion vectors'}, "
            "so its files alone are not the table",
            f"Name the whole table, as delta:{folder}, and choose its rows with where.",
        )
        refusal.table = folder
        raise refusal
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
                key: value.cast(pl.String).item() or "__HIVE_DEFAULT_PARTITION__"
                for key, value in values.items()
            }
            keys = [f"{quote(key, '')}={quote(text, '')}" for key, text in texts.items()]
        yield DeltaFile(path, "/".join([*keys, Path(name).name]), nulls | values, table.version())
