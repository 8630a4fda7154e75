"""A data file, with the columns that its path or its table's log gives it."""

import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

import polars as pl

from scalebook.errors import file_access
from scalebook.files.locations import Location, state_of

Keys = dict[str, str | None]


@dataclass(frozen=True)
class DataFile:
    path: Location
    location: str  # as the user would write it
    inner: str | None = None  # its path within the folder or glob that it was found in
    keys: Keys = field(default_factory=dict)  # from the key=value folders in `inner`
    outer_keys: Keys = field(default_factory=dict)  # from those that the user named, as in `in/day=1`
    # Columns that a Delta log gives the file, each as a series of one value. That is the value of a partition
    # column, or null for a column that was added after the file was written.
    table_columns: dict[str, pl.Series] = field(default_factory=dict)
    delta_version: int | None = None
    state: tuple[int, ...] = ()  # what `state_of` gave when the file was found

    def __post_init__(self) -> None:
        if not isinstance(self.path, Path):
            with file_access("read", self.path):
                object.__setattr__(self, "path", replace(self.path, listed=self.path.stat()))
        object.__setattr__(self, "state", self.state or state_of(self.path))

    @cached_property
    def real(self) -> Location:
        """With any links followed."""
        return self.path.resolve()

    def from_anywhere(self) -> "DataFile":
        """The same file, for a cluster's workers."""
        if isinstance(self.path, Path):
            return replace(self, path=self.path.absolute())
        return replace(self, path=replace(self.path, by_ranges=True))


def is_hidden(name: str) -> bool:
    """Dot files, Office's lock files, and Hadoop's markers such as _SUCCESS. A folder _key=value is data."""
    is_marker = name.endswith("_$folder$") or (name.startswith("_") and "=" not in name)
    return is_marker or name.startswith((".", "~$"))


def keys_in(path: str) -> Keys:
    """What the key=value folders above a file say."""
    pairs = [map(unquote, folder.split("=", 1)) for folder in path.split("/")[:-1] if "=" in folder]
    return {name: None if value == "__HIVE_DEFAULT_PARTITION__" else value for name, value in pairs}


def partition_of(path: str) -> str:
    """A partition is the deepest key=value folder above a file, or else the file itself."""
    folder = re.match(r"(?s)(.*=[^/]*)/", path)
    return folder[1] if folder else path
