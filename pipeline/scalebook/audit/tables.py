"""The digests of a table's partitions as they are now, for `trace` and `verify`."""

from collections.abc import Collection, Sequence
from pathlib import Path

from scalebook.errors import ConfigError, InputOutputError
from scalebook.phrases import listed
from scalebook.sinks.table_record import TableFiles
from scalebook.sinks.table_rows import totals_in
from scalebook.store.archive import Archive
from scalebook.tables.addresses import table_at
from scalebook.tables.partitions import keys_of, partition_address, partition_name


def digests_in(address: str, partitions: Collection[str], workers: int | None) -> dict[str, str]:
    """Of those partitions that have rows. Every row is read, whatever an earlier job has noted."""
    keys = list(keys_of(next(iter(partitions))))
    with table_at(address, Path(), only_reads=True).snapshot(keys) as snapshot:
        if snapshot is None:
            return {}
        totals = totals_in(snapshot, snapshot.fingerprints().keys() & set(partitions), workers)
    return {partition: total.sha256 for partition, total in totals.items()}


def digest_of_partition(archive: Archive, address: str, pairs: Sequence[str]) -> tuple[str, str]:
    """Gives its full address too. `pairs` are as the user typed them, such as day=2027-01-02."""
    table = table_at(address, Path(), only_reads=True)
    files = TableFiles(archive, table)
    record = files.parse(files.get(TableFiles.CURRENT))
    if not all("=" in pair for pair in pairs):
        raise ConfigError("--partition takes KEY=VALUE", "For example: --partition day=2027-01-02")
    with table.snapshot(record.keys or list(keys_of("/".join(pairs)))) as snapshot:
        if snapshot is None:
            raise InputOutputError(f"there is no table at {address}", "Check the address.")
        present = sorted(snapshot.fingerprints())
        partition = next((name for name in _spellings(pairs, snapshot.keys) if name in present), None)
        if partition is None:
            asked = f"has no partition {'/'.join(pairs)}" if pairs else "has no single partition to trace"
            choices = f"Name one with --partition: {listed(present[::-1], 5)}." if any(present) else ""
            raise ConfigError(f"{address} {asked}", choices or "It is not partitioned, or has no rows.")
        (total,) = totals_in(snapshot, [partition], None).values()
    return partition_address(record.address, partition), total.sha256


def _spellings(pairs: Sequence[str], keys: Sequence[str]) -> list[str]:
    """A value may be typed as it is, or as it stands in a partition's name."""
    as_typed = {key: value for key, _, value in (pair.partition("=") for pair in pairs)}
    readings = [given for given in (as_typed, keys_of("/".join(pairs))) if given.keys() == set(keys)]
    return [partition_name({key: given[key] for key in keys}) for given in readings]
