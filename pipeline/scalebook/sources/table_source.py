"""A table in a lake or a database as a source. Each of its partitions is one part.

A partition is fetched at most once, into a spool. So every pass sees the same rows in the same order, and the
table is spared all passes but one.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import polars as pl

from scalebook.config import Reading
from scalebook.errors import InputOutputError, ScalebookError
from scalebook.files import digest
from scalebook.files.data_file import keys_in, partition_of
from scalebook.files.spool import Spool
from scalebook.parallel.threads import in_order
from scalebook.sources.contract import Contract
from scalebook.sources.file_source import is_gone
from scalebook.sources.input import Input
from scalebook.sources.names import bind
from scalebook.sources.row_digest import RowTotal, hashes_of
from scalebook.sources.source import Part, Partition, Source
from scalebook.sources.spooled import MEMORY, PackedRun, SpooledRows, SpooledTable
from scalebook.tables.partitions import keys_of, partition_address, split_partition
from scalebook.tables.stored import Rows, Snapshot

_FILE_NAME = "part-0.parquet"  # of a partition's rows, in a folder


class _Fetcher:
    def __init__(
        self, snapshot: Snapshot, sort_key: Sequence[str], workers: int | None, spool: Spool[Any]
    ) -> None:
        self.snapshot, self._sort_key, self._workers, self._spool = snapshot, sort_key, workers, spool
        self.fingerprints = snapshot.fingerprints()
        self.expected: set[str] = set()
        self._fetched: dict[str, tuple[SpooledRows, RowTotal]] = {}
        self._failure: ScalebookError | None = None
        self._lock = threading.Lock()

    def fetched(self, partition: str, stop: threading.Event | None = None) -> tuple[SpooledRows, RowTotal]:
        if partition not in self._fetched:
            with self._lock:
                if self._failure:
                    raise self._failure
                try:
                    if partition not in self._fetched:
                        self._fetch({partition, *self.expected.copy()} - self._fetched.keys(), stop)
                except ScalebookError as error:
                    self._failure = error
                    raise
        return self._fetched[partition]

    def _fetch(self, partitions: set[str], stop: threading.Event | None) -> None:
        wanted = None if partitions == self.fingerprints.keys() else partitions
        key = self._sort_key
        # Sorting by every column takes several times as long as reading, so cheaper orders are tried first.
        for order_by in ([], key) if key else ():
            with suppress(_OutOfOrderError):
                self._keep(partitions, _strictly_rising(self.snapshot.read(wanted, order_by), key), stop)
                return
        order_by = [*key, *self.snapshot.schema.names] if key else []
        self._keep(partitions, self.snapshot.read(wanted, order_by), stop)

    def _keep(
        self, partitions: set[str], runs: Iterator[tuple[str, Rows]], stop: threading.Event | None
    ) -> None:
        rows = {partition: SpooledRows(self._spool) for partition in partitions}
        totals: dict[str, RowTotal] = defaultdict(RowTotal)
        with in_order(_packed_and_totalled, runs, self._workers) as results:
            for partition, packed, total in results:
                if stop and stop.is_set():
                    raise InputOutputError("the job ended while a table was being read")
                rows[partition].extend(packed)
                totals[partition] = totals[partition].merge(total)
        self._fetched |= {partition: (rows[partition], totals[partition]) for partition in partitions}


class _OutOfOrderError(Exception):
    """A key repeats, or comes after a larger one."""


def _strictly_rising(runs: Iterator[tuple[str, Rows]], key: Sequence[str]) -> Iterator[tuple[str, Rows]]:
    """Keys that rise strictly are in the order that sorting by every column would give."""
    last: dict[str, pl.DataFrame] = {}
    for partition, rows in runs:
        keys = pl.DataFrame({str(place): pl.Series(rows[name]) for place, name in enumerate(key)})
        keys = pl.concat([last.get(partition, keys.clear()), keys])
        if not keys.equals(keys.sort(keys.columns, nulls_last=True)) or keys.n_unique() < keys.height:
            raise _OutOfOrderError
        last[partition] = keys[-1:].rechunk()
        yield partition, rows


def _packed_and_totalled(run: tuple[str, Rows]) -> tuple[str, list[PackedRun], RowTotal]:
    partition, rows = run
    return partition, PackedRun.all_of(rows), RowTotal.of(hashes_of(rows))


@dataclass(frozen=True, eq=False)
class PartitionPart(Part):
    partition: str  # its name in the table
    fetcher: _Fetcher

    @property
    def keys(self) -> Mapping[str, str | None]:
        return keys_of(self.partition)

    @property
    def state(self) -> tuple[int, ...]:
        return 0, int(digest.of_value(self.fetcher.fingerprints[self.partition])[:32], 16)

    def expect(self) -> None:
        self.fetcher.expected.add(self.partition)

    def open(self, contract: Contract, reading: Reading) -> Input:
        self.expect()
        table = SpooledTable(self.label, self.fetcher.snapshot.schema, list(self.keys), self.rows)
        return Input(table, contract, reading)

    def rows(self) -> SpooledRows:
        return self.fetcher.fetched(self.partition)[0]

    def digest(self, stop: threading.Event | None = None) -> str:
        return self.fetcher.fetched(self.partition, stop)[1].sha256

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
        self._fetcher = _Fetcher(snapshot, order_by, workers, stack.enter_context(Spool[Any](MEMORY)))

    def partitions(self, rename: Callable[[str], str] | None = None) -> list[Partition]:
        return list(map(partial(self._partition, rename), sorted(self._fetcher.fingerprints)))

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
