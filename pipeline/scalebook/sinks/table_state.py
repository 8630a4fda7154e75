"""Compare an output table with its record: what a killed job left, what is damaged, and what is not ours."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from scalebook.errors import ConfigError
from scalebook.files.spool import Spool
from scalebook.phrases import counted, listed
from scalebook.sinks.table_record import TableFiles, TableRecord
from scalebook.sinks.table_rows import owned_rows, totals_in
from scalebook.sources.row_digest import RowTotal
from scalebook.sources.spooled import MEMORY
from scalebook.store.archive import Archive
from scalebook.tables.stored import Snapshot


@dataclass(frozen=True)
class TableState:
    snapshot: Snapshot | None  # None if there is no table
    record: TableRecord
    present: dict[str, RowTotal] = field(default_factory=dict)  # what the table's partitions hold now
    damage: dict[str, str] = field(default_factory=dict)  # for an issued file, "missing" or "altered"
    dropped: TableRecord | None = None  # the record of a table that is no longer there


def after_a_stopped_job(
    old: TableRecord, new: TableRecord, snapshot: Snapshot | None, archive: Archive, workers: int | None
) -> TableRecord:
    """Whichever record the table agrees with. A job commits only after its entry in the ledger."""
    entries = [entry for entry in archive.history([str(new.job)]) if entry.job == new.job]
    if not entries:
        return old
    changed = old.differing_from(new)
    totals = dict.fromkeys(changed, RowTotal())
    if snapshot:
        totals |= totals_in(snapshot, totals.keys() & snapshot.fingerprints().keys(), workers)
    if changed and new.matches(totals) <= old.matches(totals):
        return old
    # A connection that is lost during the commit looks like a failure, and the job then retracts its entry.
    was_retracted = any(entry.outcome in ("failed", "interrupted") for entry in entries)
    return new.but(unrecorded=tuple(changed)) if was_retracted else new


def state_of(
    snapshot: Snapshot | None,
    record: TableRecord,
    files: TableFiles,
    workers: int | None,
    warn: Callable[[str], None],
) -> TableState:
    if snapshot is None:
        # Dropping the table is the way to start afresh.
        afresh = TableRecord(address=record.address, files={}, rejects=record.rejects)
        return TableState(None, afresh, dropped=record) if record.parts else TableState(None, record)
    fingerprints = snapshot.fingerprints()
    if foreign := sorted(fingerprints.keys() - record.parts_in.keys()):
        raise _unknown_rows(record, "rows" if foreign == [""] else f"rows in {listed(foreign)}")
    unsure = [
        name for name, fingerprint in fingerprints.items() if record.fingerprints.get(name) != fingerprint
    ]
    issued = {partition: record.total_of(partition) for partition in fingerprints}
    present = issued | totals_in(snapshot, unsure, workers)
    altered = [partition for partition in unsure if present[partition] != issued[partition]]
    for partition in altered:
        if (more := present[partition].rows - issued[partition].rows) > 0:
            raise _unknown_rows(record, counted(more, "row") + (f" in {partition}" if partition else ""))

    damage = {
        name: "missing"
        for partition in record.parts_in.keys() - fingerprints.keys()
        for name in record.parts_in[partition]
    }
    shared = [partition for partition in altered if len(record.parts_in[partition]) > 1]
    with Spool[Any](MEMORY) as spool:
        owned = owned_rows(snapshot, shared, record, files, spool)
        for partition in altered:
            warn(
                f"{record.address} has been changed by another program" + (partition and f", in {partition}")
            )
            for name in record.parts_in[partition]:
                if (
                    partition not in owned
                    or owned[partition].total_of(name) != record.parts[name].totals[partition]
                ):
                    damage[name] = "altered"
    whole = {partition: fingerprints[partition] for partition in fingerprints if partition not in altered}
    return TableState(snapshot, record.but(fingerprints=whole), present, damage)


def _unknown_rows(record: TableRecord, which: str) -> ConfigError:
    return ConfigError(
        f"{record.address} holds {which} that no job of this store is known to have written",
        "Nothing was changed. Give the store that wrote them, move them away, or write to another table. "
        "If the store has moved without the table, set SCALEBOOK_STORE_HOME to where it was.",
    )
