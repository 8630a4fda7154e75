"""Read an output table's partitions back, to see that they are whole and to tell whose rows they hold."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from scalebook.files.spool import Spool
from scalebook.parallel.threads import in_order
from scalebook.sinks.table_record import TableFiles, TableRecord
from scalebook.sources.row_digest import RowHashes, RowTotal, hashes_of
from scalebook.sources.spooled import PackedRun, SpooledRows
from scalebook.tables.stored import Rows, Snapshot


def totals_in(snapshot: Snapshot, partitions: Collection[str], workers: int | None) -> dict[str, RowTotal]:
    """Each of these partitions must have rows."""
    totals = dict.fromkeys(partitions, RowTotal())
    with in_order(_totalled, snapshot.read(partitions) if partitions else (), workers) as runs:
        for partition, total in runs:
            totals[partition] = totals[partition].merge(total)
    return totals


def _totalled(run: tuple[str, Rows]) -> tuple[str, RowTotal]:
    partition, rows = run
    return partition, RowTotal.of(hashes_of(rows))


@dataclass(frozen=True)
class OwnedRows:
    """A partition's rows, each with the name of the part that it was issued as, if any."""

    rows: SpooledRows
    hashes: RowHashes
    owners: pl.Series

    def total_of(self, name: str) -> RowTotal:
        return RowTotal.of(self.hashes[(self.owners == name).fill_null(False).to_numpy()])

    def of_parts(self, names: Collection[str], with_unclaimed: bool) -> Iterator[Rows]:
        is_wanted, start = self.owners.cast(pl.String).is_in(list(names)).fill_null(with_unclaimed), 0
        for run in self.rows:
            yield run.filter(is_wanted.slice(start, len(run)).to_arrow())
            start += len(run)


def owned_rows(
    snapshot: Snapshot, partitions: Collection[str], record: TableRecord, files: TableFiles, spool: Spool[Any]
) -> dict[str, OwnedRows]:
    rows = {partition: SpooledRows(spool) for partition in partitions}
    hashes: dict[str, list[RowHashes]] = {partition: [] for partition in partitions}
    for partition, run in snapshot.read(partitions) if partitions else ():
        rows[partition].extend(PackedRun.all_of(run))
        hashes[partition].append(hashes_of(run))
    owned = {}
    for partition in partitions:
        joined = np.concatenate(hashes.pop(partition))
        claims = {name: record.parts[name].hashes for name in record.parts_in[partition]}
        owned[partition] = OwnedRows(rows[partition], joined, _owners(joined, claims, files))
    return owned


def _owners(hashes: RowHashes, claims: Mapping[str, str | None], files: TableFiles) -> pl.Series:
    """Equal rows may be in several parts, so each claim is for one occurrence of a hash."""
    owners = pl.Enum(list(claims))
    if None in claims.values():
        (only_part,) = claims
        return pl.repeat(only_part, len(hashes), dtype=owners, eager=True)
    claimed = pl.concat(
        pl.DataFrame({"hash": files.hashes(str(sha256))}).with_columns(owner=pl.lit(name, owners))
        for name, sha256 in claims.items()
    )
    occurrence = pl.int_range(pl.len()).over("hash").alias("occurrence")
    rows = pl.DataFrame({"hash": hashes[:, 0]}).with_columns(occurrence)
    matched = rows.join(
        claimed.with_columns(occurrence), ["hash", "occurrence"], "left", maintain_order="left"
    )
    return matched["owner"]
