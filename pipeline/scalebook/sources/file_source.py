"""Files as a source: one file, a folder, a glob or a Delta table, here or in a bucket."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from scalebook.config import Reading
from scalebook.errors import InputOutputError, ScalebookError, file_access
from scalebook.files import digest
from scalebook.files.data_file import DataFile, keys_in, partition_of
from scalebook.files.locations import (
    Location,
    drop_copy,
    is_table_address,
    is_there,
    locate,
    state_of,
    version_of,
)
from scalebook.phrases import listed
from scalebook.sources.contract import Contract
from scalebook.sources.formats import open_table
from scalebook.sources.input import Input
from scalebook.sources.scan import Scan, scan
from scalebook.sources.source import Part, Partition, Source
from scalebook.tables.partitions import split_partition


@dataclass(frozen=True, eq=False)
class FilePart(Part):
    file: DataFile

    @classmethod
    def of(cls, file: DataFile, name: str = "") -> "FilePart":
        return cls(name or file.location, file.location, str(file.real), file)

    @property
    def keys(self) -> Mapping[str, str | None]:
        return self.file.outer_keys | self.file.keys

    @property
    def state(self) -> tuple[int, ...]:
        return self.file.state

    @property
    def size(self) -> int:
        return self.file.state[0]

    @property
    def agrees_with_keys(self) -> bool:
        return self.file.inner is not None  # A file that was named by itself is taken as it is.

    @property
    def is_portable(self) -> bool:
        return True

    @property
    def is_slow_to_open(self) -> bool:
        return not isinstance(self.file.path, Path)

    def open(self, contract: Contract, reading: Reading) -> Input:
        return Input(open_table(self.file, contract, reading), contract, reading, self.file)

    def digest(self, stop: threading.Event | None = None) -> str:
        return digest.of_file(self.file.path, stop)

    def content_key(self, sha256: str) -> str:
        from_log = [
            (name, column.dtype, column.to_list()) for name, column in self.file.table_columns.items()
        ]
        return repr((sha256, from_log, list(self.file.keys), self.file.inner is None))

    def own_version(self) -> dict[str, Any]:
        return {"delta_version": self.file.delta_version, "version": version_of(self.file.path)}

    def for_worker(self) -> "FilePart":
        return replace(self, file=self.file.from_anywhere())

    def check_unchanged(self) -> None:
        if state_of(self.file.path) != self.file.state:
            raise InputOutputError(
                f"{self.label} changed while it was being read", "Wait for its writer, then try again."
            )

    def release(self) -> None:
        drop_copy(self.file.path)


class FileSource(Source):
    """It looks once, when it is made. Relative patterns start at `folder`.

    `moved` says where some of the patterns' files are now. Their parts are still labelled by the patterns.
    """

    def __init__(
        self,
        patterns: Sequence[str],
        folder: Location = Path(),
        delta_version: int | None = None,
        moved: Mapping[str, str] | None = None,
    ) -> None:
        self.label = ", ".join(patterns)
        self.scans: list[Scan] = []
        for pattern in patterns:
            where = locate((moved or {}).get(pattern, pattern), folder)
            with file_access("read", where):
                self.scans.append(scan(pattern, where, delta_version))
        distinct: dict[tuple[object, ...], DataFile] = {}
        for file in (file for searched in self.scans for file in searched.files):
            is_link = bool(file.keys) and isinstance(file.path, Path) and file.path.is_symlink()
            # A file counts once, unless links put it in two partitions.
            distinct.setdefault((file.real, *(file.keys.values() if is_link else ())), file)
        self.files = sorted(distinct.values(), key=lambda file: file.location)
        if len(self.scans) == 1:
            self.place, self.outer_keys = self.scans[0].where, self.scans[0].outer_keys
            self.is_one_file = any(file.inner is None for file in self.files)
        if hidden := [searched.prefix + name for searched in self.scans for name in searched.hidden]:
            self.warnings = [f"names that start with _ or . are not data, so this skipped {listed(hidden)}"]

    def sound_parts(self) -> list[Part]:
        for searched in self.scans:
            for trouble in (*searched.troubles.values(), *searched.unfinished.values()):
                raise trouble
            if not searched.files:
                raise self.emptiness()
        return list(map(FilePart.of, self.files))

    def emptiness(self) -> ScalebookError:
        where = next(searched.where for searched in self.scans if not searched.files)
        problem = "holds no data files" if is_there(where, as_folder=True) else "matches no file"
        return InputOutputError(f"{where} {problem}", "Check the path, or wait for the data.")

    def partitions(self, rename: Callable[[str], str] | None = None) -> list[Partition]:
        distinct = set(map(id, self.files))
        partitions: dict[str, Partition] = {}
        parts: dict[str, list[Part]] = {}

        def partition_for(searched: Scan, inner: str, origin: str) -> str:
            label = searched.partition_label(inner)
            name = partition_of(rename(inner)) if rename else label
            if name not in partitions:
                keys = keys_in(rename(inner)) if rename else searched.outer_keys | keys_in(inner)
                is_whole = searched.is_table or (searched.is_committed and not keys)
                writes = (error for folder, error in searched.unfinished.items() if inner.startswith(folder))
                partitions[name] = Partition(
                    name, label, origin, (), keys, is_whole, None, next(writes, None)
                )
                parts[name] = []
            return name

        for searched in self.scans:
            for file in sorted(searched.files, key=lambda file: file.location):
                if id(file) in distinct:
                    inner = file.inner or (file.path.name if rename else "")
                    part = FilePart.of(file, rename(inner) if rename else "")
                    parts[partition_for(searched, inner, part.origin)].append(part)
            for inner, trouble in searched.troubles.items():
                name = partition_for(searched, inner, f"{searched.real_root}/{inner}")
                partitions[name] = replace(partitions[name], trouble=trouble)
            for inner in searched.written_empty:
                name = partition_for(searched, inner, f"{searched.real_root}/{inner}")
                partitions[name] = replace(partitions[name], is_whole=True)
        return [replace(partition, parts=tuple(parts[name])) for name, partition in partitions.items()]

    def covers(self, origin: str) -> bool:
        return any(not searched.is_glob or searched.matches(origin) for searched in self.scans)

    def has_lost(self, origin: str) -> bool:
        # A Delta table keeps the files that it no longer lists.
        was_searched_for = any(searched.matches(origin) for searched in self.scans)
        # It may also have been read partition by partition, as it is while it has deletion vectors.
        table = split_partition(origin)[0]
        was_this_table = any(table == f"delta:{searched.real_root}" for searched in self.scans)
        return was_searched_for or was_this_table or is_gone(origin)


def is_gone(origin: str) -> bool:
    """Of a part that another source delivered. No table is asked, so its rows count as still there."""
    return not is_table_address(origin) and not is_there(locate(origin), as_folder=False)
