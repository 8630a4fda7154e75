"""From what the user typed (a file, folder, glob or Delta table) to a sorted list of data files."""

import glob
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

import polars as pl

from scalebook.config import Reading
from scalebook.errors import ConfigError, DataError, InputOutputError, file_access
from scalebook.locations import Location, Remote, locate, state_of
from scalebook.read.columnar import IpcTable, ParquetTable
from scalebook.read.contract import Needs
from scalebook.read.delimited import DelimitedTable
from scalebook.read.table import Table

_TEXT = (".csv", ".tsv", ".tab", ".psv", ".txt")
PARQUET = (".parquet", ".pq")
IPC = (".arrow", ".ipc", ".feather")
_WORKBOOK = (".xlsx", ".xlsm")
# Beside data in a folder these are passed over. Anything else that cannot be read is an error, not lost rows.
_NOT_DATA = (".json", ".md", ".toml", ".yaml", ".yml", ".html", ".pdf", ".log", ".crc", ".sha256", ".ini")


@dataclass(frozen=True)
class DataFile:
    path: Location
    location: str  # as the user would write it
    inner: str | None = None  # its path within the folder or glob that it was found in
    # Columns that are stored in the path or in a Delta log, each as a series of one value.
    partition: dict[str, pl.Series] = field(default_factory=dict)
    delta_version: int | None = None
    state: tuple[int, ...] = ()  # when it was found

    def __post_init__(self) -> None:
        object.__setattr__(self, "state", self.state or state_of(self.path))

    def from_anywhere(self) -> "DataFile":
        """The same file, for a process with another working folder."""
        return replace(self, path=self.path.absolute() if isinstance(self.path, Path) else self.path)

    def open(self, needs: Needs, reading: Reading) -> Table:
        name = self.path.name.lower()
        if not self.state[0]:
            raise DataError(
                f"{self.location} is empty, or is a pipe", "Check the export that should have filled it."
            )
        if name.endswith(PARQUET):
            return ParquetTable(self.path, self.location)
        if name.endswith((*IPC, ".arrows")):
            return IpcTable(self.path, self.location)
        if name.removesuffix(".gz").endswith(_TEXT):
            return DelimitedTable(self.path, self.location, needs.names, reading.encoding)
        if name.endswith(_WORKBOOK):
            from scalebook.read.workbook import WorkbookTable

            return WorkbookTable(self.path, self.location, needs, reading)
        raise ConfigError(
            f"{self.location} does not have the extension of a format that scalebook reads",
            "Use .parquet, .csv, .tsv, .txt (these three also with .gz), .xlsx or .arrow. "
            "In a mixed folder, pick the data with a glob such as 'folder/*.csv'.",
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


def find_files(patterns: Sequence[str], folder: Path, delta_version: int | None = None) -> list[DataFile]:
    found: dict[tuple[object, ...], DataFile] = {}
    for pattern in patterns:
        where = locate(pattern, folder)
        with file_access("read", where):
            local = os.path.expanduser(pattern)
            files = list(
                _objects(where) if isinstance(where, Remote) else _matches(local, folder, delta_version)
            )
        if not files:
            problem = (
                "holds no data files" if isinstance(where, Path) and where.is_dir() else "matches no file"
            )
            raise InputOutputError(f"{where} {problem}", "Check the path, or wait for the data.")
        for file in files:
            linked = isinstance(file.path, Path) and file.path.is_symlink()
            # A file counts once, unless links put it in two partitions.
            found.setdefault(
                (file.path.resolve(), *(one.item() for one in file.partition.values() if linked)), file
            )
    return sorted(found.values(), key=lambda file: file.location)


def _matches(pattern: str, folder: Path, delta_version: int | None) -> Iterator[DataFile]:
    # A path that exists is literal, whatever brackets it holds.
    if (folder / pattern).is_file():
        yield DataFile(folder / pattern, Path(pattern).as_posix())
        return
    parts = Path(pattern).parts
    depth = len(list(takewhile(lambda n: folder.joinpath(*parts[: n + 1]).exists(), range(len(parts)))))
    root, rest = Path(*parts[:depth]), "/".join(parts[depth:])
    if not rest and (folder / root / "_delta_log").is_dir():
        from scalebook.read.delta import delta_files

        for name, partition, version in delta_files(folder / root, delta_version):
            yield DataFile(folder / root / name, (root / name).as_posix(), name, partition, version)
        return
    for match in glob.glob(rest, root_dir=folder / root, recursive=True) if rest else ["."]:
        top = folder / root / match
        for path in _walk(top) if top.is_dir() else [top]:
            if _is_data(inner := path.relative_to(folder / root)):
                yield DataFile(path, (root / inner).as_posix(), inner.as_posix(), hive_values(inner))


def _objects(where: Remote) -> Iterator[DataFile]:
    from pyarrow.fs import FileSelector

    if where.is_file():
        yield DataFile(where, str(where))
        return
    parts = where.key.split("/")
    root = "/".join(takewhile(lambda part: not set(part) & set("*?["), parts))
    rest = parts[root.count("/") + 1 :]
    for info in where.filesystem.get_file_info(FileSelector(root, allow_not_found=True, recursive=True)):
        inner = Path(info.path.removeprefix(f"{root}/"))
        if "_delta_log" in inner.parts:
            raise ConfigError(
                f"{where} holds a Delta table, which is read from local folders only", "Copy it here."
            )
        if info.is_file and _is_data(inner) and _fits(inner.parts, rest):
            yield DataFile(Remote(info.path), f"s3://{info.path}", inner.as_posix(), hive_values(inner))


def _fits(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    """Does the glob match this path, or a folder above it?"""
    if not pattern or not parts:
        return not pattern
    if pattern[0] == "**":
        return _fits(parts, pattern[1:]) or _fits(parts[1:], pattern)
    return fnmatchcase(parts[0], pattern[0]) and _fits(parts[1:], pattern[1:])


def _is_data(inner: Path) -> bool:
    return inner.suffix.lower() not in _NOT_DATA and not any(map(is_hidden, inner.parts))


def is_hidden(name: str) -> bool:
    return name.startswith((".", "~$")) or (name.startswith("_") and "=" not in name)


def _walk(folder: Path) -> Iterator[Path]:
    if (folder / "_delta_log").is_dir():
        raise ConfigError(
            f"{folder} is a Delta table, whose files may include deleted rows", "Name that folder itself."
        )
    for path in folder.iterdir():
        if not is_hidden(path.name):
            yield from _walk(path) if path.is_dir() else [path]


def hive_values(path: Path) -> dict[str, pl.Series]:
    pairs = [map(unquote, part.split("=", 1)) for part in path.parent.parts if "=" in part]
    return {
        name: pl.Series(name, [None if value == "__HIVE_DEFAULT_PARTITION__" else value], pl.String)
        for name, value in pairs
    }
