"""What makes an artifact that artifact: its checked table, its id and its checksum."""

import json
from collections.abc import Mapping
from functools import cache
from importlib.metadata import version
from typing import Any

import polars as pl

from scalebook.artifact import format1
from scalebook.artifact.manifest import Manifest
from scalebook.errors import IntegrityError
from scalebook.files import digest

RESTORE = "Do not use it. Restore it from the store or a backup, or fit it again."


def _without(mapping: Mapping[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in mapping.items() if key not in keys}


def identify(table: pl.DataFrame, document: Mapping[str, Any]) -> str:
    """The artifact's id. It does not depend on where the files were, or on which versions did the work."""
    manifest = _without(document, "id", "checksum", "libraries", "config")
    manifest["sources"] = [_without(source, "location", "version") for source in document["sources"]]
    manifest |= format1.hashed_fields(document)
    return digest.of_value({"table": table.to_dict(as_series=False), "manifest": manifest})


@cache
def _library_versions() -> dict[str, str]:
    return {name: version(name) for name in ("scalebook", "polars", "pyarrow", "numpy", "pandera")}


def sealed(table: pl.DataFrame, manifest: Manifest) -> tuple[str, dict[str, Any]]:
    """The footer, and what `verified` would give for it."""
    check_table(table, "the new artifact")
    document = manifest.model_dump(mode="json") | {"libraries": _library_versions()}
    document["id"] = identify(table, document)
    return json.dumps(document | {"checksum": digest.of_value(document)}), document


def verified(table: pl.DataFrame, footer: str, name: str) -> dict[str, Any]:
    """The footer's JSON, if it and the table are as they were written."""
    check_table(table, name)
    document: dict[str, Any] = json.loads(footer)
    checksum = document.pop("checksum")
    if identify(table, document) != document["id"] or digest.of_value(document) != checksum:
        raise IntegrityError(f"{name} has been altered: its contents do not match its id", RESTORE)
    return document


def table_of(columns: Mapping[str, Any]) -> pl.DataFrame:
    """The table of constants, with nulls in the columns that are not given."""
    from scalebook_schemas import ARTIFACT

    height = len(columns["feature"])
    given = {"position": range(height), **columns}
    return pl.DataFrame(
        pl.Series(name, given.get(name, [None] * height)).cast(column.dtype.type)
        for name, column in ARTIFACT.columns.items()
    )


def check_table(table: pl.DataFrame, name: str) -> None:
    from scalebook_schemas import ARTIFACT, SchemaBreachError, enforce

    try:
        enforce(ARTIFACT, table)
    except SchemaBreachError as error:
        rows = [breach.row for breach in error.breaches if breach.row is not None and breach.column]
        feature = f" (feature {table['feature'][rows[0]]})" if rows else ""
        raise IntegrityError(f"{name} has invalid constants: {error}{feature}", RESTORE) from None
