"""How the rows of a table's partitions reach a job. Every pass sees the same rows in the same order."""

import threading
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import takewhile
from typing import Any

import polars as pl

from scalebook.errors import InputOutputError, ScalebookError
from scalebook.files.spool import Spool
from scalebook.parallel.threads import in_order
from scalebook.sources.row_digest import RowTotal, hashes_of
from scalebook.sources.spooled import PackedRun, SpooledRows, SpooledTable, StreamedTable
from scalebook.sources.table import Table
from scalebook.tables.partitions import keys_of
from scalebook.tables.stored import Rows, Snapshot


class Fetcher(ABC):
    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.expected: set[str] = set()  # partitions that will be read soon

    @cached_property
    def fingerprints(self) -> dict[str, str]:
        return self.snapshot.fingerprints()

    @abstractmethod
    def table(self, partition: str, label: str) -> Table: ...

    @abstractmethod
    def total(self, partition: str, stop: threading.Event | None) -> RowTotal: ...


class Rereader(Fetcher):
    """For files on this machine. Decoding them again is quicker than a spool, and needs no room."""

    def table(self, partition: str, label: str) -> Table:
        runs = partial(self._runs, partition)
        return StreamedTable(label, self.snapshot.schema, list(keys_of(partition)), runs)

    def total(self, partition: str, stop: threading.Event | None) -> RowTotal:
        runs = takewhile(lambda _: not (stop and stop.is_set()), self._runs(partition))
        return RowTotal.over(RowTotal.of(hashes_of(rows)) for rows in runs)

    def _runs(self, partition: str) -> Iterator[Rows]:
        return (rows for _, rows in self.snapshot.read([partition]))


class Spooler(Fetcher):
    """It fetches a partition at most once, together with all those that are expected."""

    def __init__(
        self, snapshot: Snapshot, sort_key: Sequence[str], workers: int | None, spool: Spool[Any]
    ) -> None:
        super().__init__(snapshot)
        self._sort_key, self._workers, self._spool = sort_key, workers, spool
        self._fetched: dict[str, tuple[SpooledRows, RowTotal]] = {}
        self._failure: ScalebookError | None = None
        self._lock = threading.Lock()

    def table(self, partition: str, label: str) -> Table:
        keys = list(keys_of(partition))
        return SpooledTable(label, self.snapshot.schema, keys, lambda: self._once(partition)[0])

    def total(self, partition: str, stop: threading.Event | None) -> RowTotal:
        return self._once(partition, stop)[1]

    def _once(self, partition: str, stop: threading.Event | None = None) -> tuple[SpooledRows, RowTotal]:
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
        key = self._sort_key
        # Sorting by every column takes several times as long as reading, so cheaper orders are tried first.
        for order_by in ([], key) if key else ():
            with suppress(_OutOfOrderError):
                self._keep(partitions, _strictly_rising(self.snapshot.read(partitions, order_by), key), stop)
                return
        order_by = [*key, *self.snapshot.schema.names] if key else []
        self._keep(partitions, self.snapshot.read(partitions, order_by), stop)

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
