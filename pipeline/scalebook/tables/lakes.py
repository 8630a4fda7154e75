"""What Delta and Iceberg tables share: a snapshot is a list of Parquet files, each in one partition."""

import hashlib
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from scalebook.errors import ConfigError
from scalebook.phrases import listed
from scalebook.tables.partitions import by_partition
from scalebook.tables.stored import RUN_ROWS, Replacement, Rows, Snapshot

_ROUND_BYTES = 2**27
_RUN_BYTES = 2**25


@dataclass(frozen=True)
class LakeFile:
    partition: str
    identity: str  # its path, and whatever masks some of its rows
    entry: Any  # the library's own record of it


class LakeSnapshot(Snapshot):
    files: list[LakeFile]  # oldest first
    columns_identity: str  # It changes when a column is renamed, retyped, or dropped and added again.

    @abstractmethod
    def rows_of(self, file: LakeFile) -> Iterator[Rows]:
        """Those that have not been deleted, in the snapshot's schema."""

    def fingerprints(self) -> dict[str, str]:
        return {name: self._fingerprint(files) for name, files in self._by_partition.items()}

    def read(
        self, partitions: Collection[str] | None, order_by: Sequence[str] = ()
    ) -> Iterator[tuple[str, Rows]]:
        files = self._by_partition
        for name in sorted(files if partitions is None else files.keys() & set(partitions)):
            for file in files[name]:
                yield from ((name, rows) for rows in self.rows_of(file) if len(rows))

    def files_in(self, partitions: Collection[str]) -> list[LakeFile]:
        names = set(partitions)
        return [file for file in self.files if file.partition in names]

    @cached_property
    def _by_partition(self) -> dict[str, list[LakeFile]]:
        files = defaultdict(list)
        for file in self.files:
            files[file.partition].append(file)
        return dict(files)

    def _fingerprint(self, files: Iterable[LakeFile]) -> str:
        identities = [self.columns_identity, *sorted(file.identity for file in files)]
        return hashlib.sha256("\n".join(identities).encode()).hexdigest()[:32]

    def fingerprints_of(self, partitions: Collection[str]) -> dict[str, str]:
        names = set(partitions)
        return {name: text for name, text in self.fingerprints().items() if name in names}


def open_parquet(source: Any) -> Any:
    """With a buffer, even a file of one huge row group is read in flat memory."""
    return pq.ParquetFile(source, buffer_size=2**18, pre_buffer=False, coerce_int96_timestamp_unit="us")


def runs_of(parquet: Any) -> Iterator[Any]:
    """Record batches, which are shorter where the rows are wide."""
    row_bytes = 8 * max(parquet.metadata.num_columns, 1)
    yield from parquet.iter_batches(min(RUN_ROWS, _RUN_BYTES // row_bytes))


def rounds_of_files(change: Replacement) -> Iterator[dict[str, Rows]]:
    """The rows of the files to write, by partition. Each round is as much as may be held in memory."""
    held: dict[str, list[Rows]] = defaultdict(list)
    held_bytes = 0

    def files() -> dict[str, Rows]:
        return {name: pa.concat_tables(held.pop(name)) for name in list(held)}

    for rows in change.rows:
        if not rows.schema.equals(change.schema):
            raise TypeError("the rows were not conformed to the table's schema")
        for name, run in by_partition(rows, change.keys):
            held[name].append(run)
        held_bytes += rows.nbytes
        if held_bytes >= _ROUND_BYTES:
            yield files()
            held_bytes = 0
    yield files()


def check_layout(base: Snapshot, change: Replacement, address: str) -> None:
    if change.keys != base.keys:
        raise ConfigError(
            f"{address} is partitioned by {listed(base.keys) or 'nothing'}, "
            f"but the rows by {listed(change.keys) or 'nothing'}",
            "Partition the job as the table is, or write to a new table.",
        )
    if not change.schema.equals(base.schema):
        raise TypeError("the change does not have the table's schema")
