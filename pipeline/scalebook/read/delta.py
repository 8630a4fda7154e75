"""The Parquet files that make up one version of a Delta table."""

from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

import polars as pl

from scalebook.errors import DataError, extra


def delta_files(folder: Path, version: int | None) -> Iterator[tuple[str, dict[str, pl.Series], int]]:
    """Each file's path within the table, its partition values, and the version read."""
    with extra("delta", f"reading the Delta table {folder}"):
        from deltalake import DeltaTable
        from deltalake.exceptions import DeltaError
    try:
        table = DeltaTable(folder.resolve(), version=version)
        features = set(table.protocol().reader_features or ())
        renamed = table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none"
        masked = "deletionVectors" in features and table.deletion_vectors().read_all().num_rows
        actions = pl.DataFrame(table.get_add_actions(flatten=True))
    except DeltaError as error:
        problem = f"{folder} is not a readable Delta table: {str(error).splitlines()[0]}"
        raise DataError(problem, "Repair its log, or export it as Parquet.") from None
    if renamed or masked:
        raise DataError(
            f"{folder} uses Delta's {'column mapping' if renamed else 'deletion vectors'}, "
            "so its files alone are not the table",
            "Rewrite the table without that feature, or export it as Parquet.",
        )
    for row, name in enumerate(map(unquote, actions["path"])):
        columns = table.metadata().partition_columns
        yield (
            name,
            {key: actions[f"partition.{key}"].slice(row, 1).alias(key) for key in columns},
            table.version(),
        )
