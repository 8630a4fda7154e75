"""Give a source other partitions: one for each value of some columns, as --partition-by asks."""

import threading
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any

import polars as pl

from scalebook.config import Reading
from scalebook.errors import ConfigError, DataError, ScalebookError
from scalebook.files import digest
from scalebook.files.data_file import keys_in, partition_of
from scalebook.files.spool import Spool
from scalebook.phrases import listed
from scalebook.sources.contract import Contract
from scalebook.sources.frame_kinds import NAME
from scalebook.sources.input import Input
from scalebook.sources.row_digest import RowTotal, hashes_of
from scalebook.sources.source import Part, Partition, Source, unchanged
from scalebook.sources.spooled import MEMORY, PackedRun, SpooledRows, SpooledTable
from scalebook.sources.table import Chunk, mentions
from scalebook.sources.tasks import Inputs, batches, task_rows
from scalebook.tables.partitions import by_partition, keys_of, partition_address, split_partition
from scalebook.tables.stored import Rows, Schema

_PLACE = "scalebook place"  # a column for each row's line or row number in the part that it came from


@dataclass
class _Share:
    """The rows of one part that have one value of the keys."""

    whole: Part
    partition: str
    schema: Schema
    rows: SpooledRows
    total: RowTotal = field(default_factory=RowTotal)


class _ShareTable(SpooledTable):
    def _chunk(self, places: range, load: Callable[[], Rows], columns: list[str], is_whole: bool) -> Chunk:
        rows = load()
        return Chunk(rows[_PLACE].to_numpy(), lambda: rows.select(columns))


@dataclass(frozen=True, eq=False)
class _SharePart(Part):
    share: _Share
    opened_wholes: dict[tuple[str, str, Reading], Input]  # All shares of a source have this in common.

    @property
    def keys(self) -> Mapping[str, str | None]:
        return keys_of(self.share.partition)

    @property
    def state(self) -> tuple[int, ...]:
        return (int(self.share.total.sha256, 16),)

    def digest(self, stop: threading.Event | None = None) -> str:
        return self.share.total.sha256

    def own_version(self) -> dict[str, Any]:
        return self.share.whole.own_version()

    def open(self, contract: Contract, reading: Reading) -> Input:
        share, key = self.share, (self.share.whole.origin, repr(contract), reading)
        if key not in self.opened_wholes:
            self.opened_wholes[key] = share.whole.open(contract, reading)
        whole = self.opened_wholes[key]
        table = _ShareTable(whole.table.name, share.schema, list(self.keys), lambda: share.rows)
        table.place, table.errors, table.offsets = whole.table.place, whole.table.errors, whole.table.offsets
        table.footer = whole.table.footer  # type: ignore[method-assign]
        return whole.some_rows(table, self.label)


class RegroupedSource(Source):
    """It reads all of the other source at once, since only the rows tell which partitions there are."""

    def __init__(
        self, source: Source, keys: Sequence[str], contract: Contract, reading: Reading, stack: ExitStack
    ) -> None:
        self.label, self.files = source.label, source.files
        self.place, self.address = source.place, source.address
        self._source, self._keys, self._spool = source, keys, stack.enter_context(Spool[Any](MEMORY))
        self.warnings = source.warnings
        parts = source.sound_parts()
        for part in parts:
            part.expect()
        needed = replace(contract, optional=(*contract.optional, *((key, "category") for key in keys)))
        with unchanged(parts):
            self._shares = [share for part in parts for share in self._shares_of(part, needed, reading)]
        named = (part for partition in source.partitions(str) for part in partition.parts)
        self._file_names = {part.origin: _file_name(part.name) for part in named}
        self._origins = {partition_address(share.whole.origin, share.partition) for share in self._shares}

    def _shares_of(self, part: Part, contract: Contract, reading: Reading) -> list[_Share]:
        opened = part.open(contract, reading)
        if absent := [key for key in self._keys if key not in opened.schema]:
            raise ConfigError(
                f"--partition-by names {listed(absent)}, which {part.label} lacks",
                f"The columns there are: {listed(opened.schema, 20)}.",
            )
        shares: dict[str, _Share] = {}
        tasks = Inputs([opened]).tasks(None, task_rows(len(opened.schema)), keep_text=True)
        for batch in (batch for task in tasks for batch in batches(task)):
            self.warnings = [*self.warnings, *mentions(batch.passed)]
            columns = {name: batch.column(name) for name in opened.schema}
            table = pl.DataFrame(columns | {_PLACE: pl.Series(batch.places_in_files())}).to_arrow()
            for partition, rows in by_partition(table, self._keys):
                cells = rows.drop_columns(_PLACE)
                if partition not in shares:
                    shares[partition] = _Share(part, partition, cells.schema, SpooledRows(self._spool))
                shares[partition].rows.extend(PackedRun.all_of(rows))
                shares[partition].total = shares[partition].total.merge(RowTotal.of(hashes_of(cells)))
        return list(shares.values())

    def partitions(self, rename: Callable[[str], str] | None = None) -> list[Partition]:
        parts: dict[str, list[Part]] = defaultdict(list)
        opened_wholes: dict[tuple[str, str, Reading], Input] = {}
        for share in self._shares:
            inner = f"{share.partition}/{self._file_names[share.whole.origin]}"
            name = rename(inner) if rename else inner
            label, origin = (
                partition_address(place, share.partition) for place in (share.whole.label, share.whole.origin)
            )
            parts[partition_of(name)].append(_SharePart(name, label, origin, share, opened_wholes))
        return [
            Partition(
                name, partition_address(self.label, name), own[0].origin, tuple(own), keys_in(own[0].name)
            )
            for name, own in sorted(parts.items())
        ]

    def covers(self, origin: str) -> bool:
        return self._source.covers(_whole_of(origin))

    def has_lost(self, origin: str) -> bool:
        if _whole_of(origin) == NAME:  # A frame is any selection, so it says nothing of other days.
            return origin in self._origins
        return _whole_of(origin) in self._file_names or self._source.has_lost(_whole_of(origin))

    def emptiness(self) -> ScalebookError:
        return DataError(f"{self.label} has no rows", "Check the export that should have filled it.")


def _whole_of(origin: str) -> str:
    return split_partition(origin)[0]


def _file_name(inner: str) -> str:
    """From the part's path within its source. Files of one name, from several folders, may meet here."""
    suffix = ".csv" if inner.lower().endswith(".csv") else ".parquet"
    return f"part-{digest.of_value(inner)[:8]}{suffix}"
