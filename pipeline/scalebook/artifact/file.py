"""The artifact as one Parquet file."""

import json
from collections.abc import Callable
from typing import TypeVar

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from scalebook.artifact.identity import RESTORE
from scalebook.artifact.manifest import FORMAT_VERSION
from scalebook.design.checks import FOOTER_KEY
from scalebook.errors import ConfigError, IntegrityError, ScalebookError, file_access, is_system_error
from scalebook.files.locations import Location, open_input

MANIFEST_KEY = b"scalebook"
Opened = TypeVar("Opened")
# An opener makes an artifact from the table, the footer and the file's name. It is called while the file is
# read, so that whatever it raises is reported as damage to that file.
Opener = Callable[[pl.DataFrame, str, str], Opened]


def to_bytes(constants: pl.DataFrame, footer: str) -> bytes:
    table = constants.to_arrow()
    sink = pa.BufferOutputStream()
    # Arrow's own schema entry would hold a second copy of the manifest.
    with pq.ParquetWriter(sink, table.schema, store_schema=False, write_page_checksum=True) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata({MANIFEST_KEY: footer})
    return bytes(sink.getvalue())


def not_an_artifact(name: str) -> ConfigError:
    return ConfigError(
        f"{name} is not an artifact, which is a Parquet file of constants",
        "Name the artifact first, such as out/artifact.parquet or name@latest, and the data after it. "
        "To find the artifact that made an output, use `scalebook trace`.",
    )


def _refuse_data(name: str, file: pa.NativeFile) -> None:
    """A sound file of rows in an artifact's place is a wrong call. `_read` reports any damage."""
    try:
        is_arrow = file.read(6) == b"ARROW1"
        schema = pa.ipc.open_file(file).schema if is_arrow else pq.read_schema(file)
        footer = (schema.metadata if is_arrow else pq.read_metadata(file).metadata) or {}
        made_by = json.loads(footer[FOOTER_KEY])["artifact"][:12] if FOOTER_KEY in footer else None
    except Exception:
        return
    if made_by:
        raise ConfigError(
            f"{name} is not an artifact, but an output of artifact {made_by}",
            f"Name that artifact. To see what made this file, run: scalebook trace {name}",
        )
    if MANIFEST_KEY not in footer and not {"feature", "center", "scale"} <= set(schema.names):
        raise not_an_artifact(name)


def load(path: Location, opener: Opener[Opened]) -> Opened:
    with file_access("read", path), open_input(path) as file:
        _refuse_data(str(path), file)
        return _read(file, str(path), opener)


def from_bytes(content: bytes, name: str, opener: Opener[Opened]) -> Opened:
    return _read(pa.BufferReader(content), name, opener)


def _read(file: pa.NativeFile, name: str, opener: Opener[Opened]) -> Opened:
    try:
        parquet = pq.ParquetFile(file, page_checksum_verification=True, pre_buffer=False)
        footer = (parquet.metadata.metadata or {}).get(MANIFEST_KEY)
        if footer is None:
            raise IntegrityError(
                f"{name} is not a scalebook artifact: its footer has no manifest",
                "A tool that rewrites Parquet may drop the footer. Restore the file from a copy.",
            )
        if (version := json.loads(footer)["format_version"]) > FORMAT_VERSION:
            raise IntegrityError(
                f"{name} has format version {version}, and this scalebook reads up to {FORMAT_VERSION}",
                "Upgrade scalebook.",
            )
        table = parquet.read(use_threads=False)
        table.validate(full=True)
        return opener(pl.DataFrame(table), footer.decode(), name)
    except ScalebookError:
        raise
    except Exception as error:  # Damage can surface in Parquet, JSON or the manifest, as any error.
        if is_system_error(error):
            raise
        cause = (str(error).splitlines() or [type(error).__name__])[0]
        raise IntegrityError(f"{name} is damaged, or is not an artifact: {cause}", RESTORE) from None
