"""From what the user typed (a file, folder, glob or Delta table) to a sorted list of data files."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

import polars as pl

from scalebook.errors import InputOutputError, file_access
from scalebook.sources import lakes as tables
from scalebook.storage.locations import (
    Location,
    ancestors,
    files_under,
    is_there,
    locate,
    state_of,
)

# Beside data in a folder these are passed over. Anything else that cannot be read is an error, not lost rows.
_NOT_DATA = re.compile(
    r"(?i)\.(json|md|toml|ya?ml|html|pdf|log|crc|sha256|ini)$|^(readme|license)(\.txt)?$|^thumbs\.db$"
)


@dataclass(frozen=True)
class DataFile:
    path: Location
    location: str  # as the user would write it
    inner: str | None = None  # its path within the folder or glob that it was found in
    # Columns that are stored in the path or in a Delta log, each as a series of one value.
    partition: dict[str, pl.Series] = field(default_factory=dict)
    table_columns: dict[str, pl.Series] = field(default_factory=dict)  # nulls, for those that it predates
    delta_version: int | None = None
    state: tuple[int, ...] = ()  # when it was found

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
        path = self.path
        return replace(
            self, path=path.absolute() if isinstance(path, Path) else replace(path, by_ranges=True)
        )


def check_unchanged(files: Iterable[DataFile]) -> None:
    for file in files:
        if state_of(file.path) != file.state:
            raise InputOutputError(
                f"{file.location} changed while it was being read", "Wait for its writer, then try again."
            )


@contextmanager
def unchanged(files: Sequence[DataFile]) -> Iterator[None]:
    """Read these files in the block. If one changes meanwhile, that is the error, whatever it caused."""
    try:
        yield
    except Exception:
        check_unchanged(files)
        raise
    check_unchanged(files)


def find_files(patterns: Sequence[str], folder: Location, delta_version: int | None = None) -> list[DataFile]:
    found: dict[tuple[object, ...], DataFile] = {}
    for pattern in patterns:
        where = locate(pattern, folder)
        with file_access("read", where):
            files = list(_matches(os.path.expanduser(pattern), where, delta_version))
        if not files:
            problem = "holds no data files" if is_there(where, as_folder=True) else "matches no file"
            raise InputOutputError(f"{where} {problem}", "Check the path, or wait for the data.")
        for file in files:
            linked = bool(file.partition) and isinstance(file.path, Path) and file.path.is_symlink()
            # A file counts once, unless links put it in two partitions.
            found.setdefault((file.real, *(one.item() for one in file.partition.values() if linked)), file)
    return sorted(found.values(), key=lambda file: file.location)


def _matches(typed: str, where: Location, delta_version: int | None) -> Iterator[DataFile]:
    # The part of a path that exists is literal, whatever brackets it holds.
    # A pipe counts as a file here, so that opening it says what is wrong.
    is_file = where.is_file() or (isinstance(where, Path) and where.is_fifo())
    root = where if is_file else next((one for one in (where, *ancestors(where)) if one.is_dir()), where)
    pattern = PurePosixPath(str(where)).relative_to(str(root)).parts
    shown = str(root) if "://" in typed else Path(*Path(typed).parts[: -len(pattern) or None]).as_posix()
    prefix = "" if shown == "." else f"{shown.rstrip('/')}/"
    table = tables.enclosing_table(root.resolve())
    if table is not None:
        within = PurePosixPath(str(root.resolve())).relative_to(str(table))
        # A partition need not have a folder, but as a source it is named like one.
        named = within.joinpath(*pattern) if not re.search(r"[*?\[]", "".join(pattern)) else within
        # One listing spares a request for each object.
        present = {} if isinstance(table, Path) else {one: one for one in files_under(table).values()}
        for one in tables.delta_files(table, delta_version):
            path, inner = present.get(one.path, one.path), one.name
            facts = one.partition, one.nulls, one.version
            if is_file and path == root.resolve():
                yield DataFile(root, shown, None, *facts)
            elif PurePosixPath(inner).is_relative_to(within) and not is_file:
                name = PurePosixPath(inner).relative_to(within)
                if _fits(name.parts, pattern):
                    location = prefix + str(name) if path == table / inner else str(path)
                    yield DataFile(path, location, str(PurePosixPath(inner).relative_to(named)), *facts)
    elif is_file:
        yield DataFile(where, shown)
    elif not pattern or re.search(r"[*?\[]", "".join(pattern)):
        names = files_under(root, partial(_may_lead_to, pattern))
        found = [PurePosixPath(name) for name in names if _fits(name.split("/"), pattern)]
        found = _data_among(found)
        above = {str(folder) for name in found for folder in name.parents}
        for text in names:
            mark = re.search(r"(^|/)(_delta_log|\.hoodie|_spark_metadata|metadata)/", text)
            if mark and (text[: mark.start()] or ".") in above:
                tables.refuse_tables(root / text[: mark.start()] if mark.start() else root, [text])
        files = [DataFile(names[str(one)], prefix + str(one), str(one), hive_values(one)) for one in found]
        real_root = root.resolve()
        linked = {file.location: file for file in files if file.real != real_root / str(file.inner)}
        for folder in {file.real.parent for file in linked.values()}:
            if linked_table := tables.enclosing_table(folder):
                tables.refuse_tables(linked_table, ["_delta_log/"])
        # A file is known by its first name. Its own outlasts one through a link such as `latest`.
        yield from sorted(files, key=lambda file: (file.location in linked, file.location))


def _may_lead_to(pattern: Sequence[str], folder: Sequence[str]) -> bool:
    marks_a_table = folder[-1] in (*tables.MARKS, "metadata")
    return (
        marks_a_table
        or (not is_hidden(folder[-1]) and _fits(folder, pattern[: len(folder)]))
        or "**" in pattern
    )


def _fits(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    """Does the glob match this path, or a folder above it?"""
    if not pattern or not parts:
        return not pattern
    if pattern[0] == "**":
        return _fits(parts, pattern[1:]) or _fits(parts[1:], pattern)
    return fnmatchcase(parts[0], pattern[0]) and _fits(parts[1:], pattern[1:])


def _data_among(names: Sequence[PurePosixPath]) -> list[PurePosixPath]:
    names = [name for name in names if not any(map(is_hidden, name.parts))]
    data = [name for name in names if not _NOT_DATA.search(name.name)]
    stems = {name.name.partition(".")[0] for name in data}
    series = {re.sub("[0-9]+", "0", stem) for stem in stems}

    def is_rows(name: PurePosixPath) -> bool:
        """JSON may be a note.

        Under an engine's name, or in the place of a day, it is data that we cannot read.
        """
        stem = name.name.partition(".")[0]
        is_in_series = stem not in stems and re.sub("[0-9]+", "0", stem) in series
        return is_in_series or "=" in name.parent.name or stem.startswith("part-")

    return data + [name for name in names if name.suffix == ".json" and is_rows(name)]


def is_hidden(name: str) -> bool:
    return name.startswith((".", "~$")) or name.endswith("_$folder$") or (name[:1] == "_" and "=" not in name)


def hive_values(path: PurePosixPath) -> dict[str, pl.Series]:
    pairs = [map(unquote, part.split("=", 1)) for part in path.parts[:-1] if "=" in part]
    return {
        name: pl.Series(name, [None if value == "__HIVE_DEFAULT_PARTITION__" else value], pl.String)
        for name, value in pairs
    }
