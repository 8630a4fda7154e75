"""A table in a lake or a database as a source. Each of its partitions is one part."""

import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

from scalebook.config import Reading
from scalebook.errors import InputOutputError, ScalebookError
from scalebook.files import digest
from scalebook.files.data_file import keys_in, partition_of
from scalebook.files.spool import Spool
from scalebook.sources.contract import Contract
from scalebook.sources.fetching import Fetcher, Rereader, Spooler
from scalebook.sources.file_source import is_gone
from scalebook.sources.input import Input
from scalebook.sources.names import bind
from scalebook.sources.source import Part, Partition, Source
from scalebook.sources.spooled import MEMORY
from scalebook.tables.partitions import keys_of, partition_address, split_partition
from scalebook.tables.stored import Snapshot

_FILE_NAME = "part-0.parquet"  # of a partition's rows, in a folder


@dataclass(frozen=True, eq=False)
class PartitionPart(Part):
    partition: str  # its name in the table
    fetcher: Fetcher

    @property
    def keys(self) -> Mapping[str, str | None]:
        return keys_of(self.partition)

    @property
    def state(self) -> tuple[int, ...]:
        return (int(digest.of_value(self.fetcher.fingerprints[self.partition])[:32], 16),)

    def expect(self) -> None:
        self.fetcher.expected.add(self.partition)

    def open(self, contract: Contract, reading: Reading) -> Input:
        self.expect()
        return Input(self.fetcher.table(self.partition, self.label), contract, reading)

    def digest(self, stop: threading.Event | None = None) -> str:
        return self.fetcher.total(self.partition, stop).sha256

    def content_key(self, sha256: str) -> str:
        """The digest ignores the order of the rows, and the state does not."""
        return repr((sha256, self.state, str(self.fetcher.snapshot.schema)))

    def own_version(self) -> dict[str, Any]:
        version = self.fetcher.snapshot.version
        return {} if version is None else {"version": str(version)}


class TableSource(Source):
    address: str

    def __init__(
        self,
        snapshot: Snapshot,
        label: str,
        address: str,
        stack: ExitStack,
        order_by: Sequence[str] = (),
        workers: int | None = None,
    ) -> None:
        """Its rows stay until the stack closes."""
        self.label, self.address = label, address
        headers = snapshot.schema.names
        header_of = dict(zip(bind(headers, order_by, label), headers, strict=True))
        order_by = [header_of[name] for name in order_by if name in header_of]
        self._fetcher: Fetcher = Rereader(snapshot)
        if not snapshot.is_on_local_files:
            self._fetcher = Spooler(snapshot, order_by, workers, stack.enter_context(Spool[Any](MEMORY)))
        self._names = sorted(snapshot.partitions())

    def partitions(self, rename: Callable[[str], str] | None = None) -> list[Partition]:
        return list(map(partial(self._partition, rename), self._names))

    def _partition(self, rename: Callable[[str], str] | None, partition: str) -> Partition:
        label, origin = partition_address(self.label, partition), partition_address(self.address, partition)
        inner = f"{partition}/{_FILE_NAME}".removeprefix("/")
        name = rename(inner) if rename else inner
        part = PartitionPart(name if rename else label, label, origin, partition, self._fetcher)
        return Partition(
            partition_of(name) if rename else label, label, origin, (part,), keys_in(name), is_whole=True
        )

    def covers(self, origin: str) -> bool:
        return True

    def has_lost(self, origin: str) -> bool:
        # A Delta table may have been read file by file, through its plain path.
        is_own_file = self.place is not None and origin.startswith(f"{self.place}/")
        return is_own_file or split_partition(origin)[0] == self.address or is_gone(origin)

    def emptiness(self) -> ScalebookError:
        return InputOutputError(f"{self.label} has no rows", "Check the address, or wait for the data.")
