"""Turn a plan's changes to parts into one change to a table's partitions."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from scalebook.apply.common_schema import common_of
from scalebook.files.spool import Spool
from scalebook.parallel.threads import in_order
from scalebook.sinks.sink import Changes
from scalebook.sinks.table_drafts import TableDraft, arrow_schema
from scalebook.sinks.table_record import StoredPart, TableFiles, TableRecord
from scalebook.sinks.table_rows import owned_rows
from scalebook.sinks.table_state import TableState
from scalebook.sources.names import folded
from scalebook.sources.row_digest import RowTotal, hashes_of
from scalebook.tables.casting import conformed
from scalebook.tables.partitions import by_partition, check_keys
from scalebook.tables.stored import Change, Prepared, Rows, Schema, StoredTable


@dataclass(frozen=True)
class TableChange:
    change: Change
    damaged: Collection[str]  # partitions that keep the damage to a part that cannot be written again

    @property
    def touched(self) -> set[str]:
        return {*self.change.deleted, *self.change.added_to}

    def commit(self, prepared: Prepared) -> dict[str, str]:
        """Gives the fingerprints of the partitions that are now known to be whole."""
        return {name: text for name, text in prepared.commit().items() if name not in self.damaged}


@dataclass(frozen=True)
class TableChanger:
    table: StoredTable
    state: TableState
    input_keys: Sequence[str]  # A new table is partitioned by these.
    files: TableFiles
    spool: Spool[Any]
    workers: int | None

    def carry_out(
        self, after: TableRecord, drafts: Mapping[str, TableDraft], changes: Changes
    ) -> tuple[TableRecord, TableChange]:
        """Gives the record with the parts' places, and the change. A value that does not fit stops it."""
        before, (schema, keys) = self.state.record, self._layout(drafts)
        staying = {name: part for name, part in before.parts.items() if name not in changes.removed}
        added = self._placed(
            drafts, schema, keys, {name for part in staying.values() for name in part.totals}
        )
        gaining = {partition for part in added.values() for partition in part.totals}
        losing = {partition for name in changes.removed for partition in before.parts[name].totals}
        # Rows are only added unless some must go. Then each partition is replaced, with its rows that stay.
        deleted = gaining | losing if losing else set()
        keeping = (
            {name for part in staying.values() for name in part.totals} & deleted & self.state.present.keys()
        )
        owned = (
            owned_rows(self.state.snapshot, keeping, before, self.files, self.spool)
            if self.state.snapshot
            else {}
        )
        rows = chain(
            *(partition.of_parts(staying) for partition in owned.values()),
            *(self._conformed(draft, schema) for draft in drafts.values()),
        )
        change = Change(schema, keys, deleted, gaining | keeping, rows, changes.artifact)
        damaged = {
            name for part in staying.keys() & self.state.damage.keys() for name in staying[part].totals
        }
        digests = {
            name: {"sha256": RowTotal.over(part.totals.values()).sha256} for name, part in added.items()
        }
        record = after.but(
            keys=keys,
            parts=staying | added,
            files=after.files | {name: after.files[name].model_copy(update=digests[name]) for name in added},
            fingerprints={
                name: text for name, text in after.fingerprints.items() if name not in gaining | losing
            },
        )
        return record, TableChange(change, damaged)

    def _layout(self, drafts: Mapping[str, TableDraft]) -> tuple[Schema, tuple[str, ...]]:
        """The table's schema and its keys."""
        if self.state.snapshot:
            return self.state.snapshot.schema, self.state.snapshot.keys
        common = common_of((name, draft.encoder.schema) for name, draft in drafts.items())
        schema = self.table.schema_for(arrow_schema(common))
        columns = {folded(name): name for name in schema.names}
        keys = tuple(columns[folded(key)] for key in self.input_keys if folded(key) in columns)
        check_keys(keys, schema, self.table.address)
        return schema, keys

    def _conformed(self, draft: TableDraft, schema: Schema) -> Iterator[Rows]:
        return (conformed(rows, schema, self.table.address) for rows in draft.rows or ())

    def _placed(
        self, drafts: Mapping[str, TableDraft], schema: Schema, keys: Sequence[str], occupied: set[str]
    ) -> dict[str, StoredPart]:
        """Each draft's totals by partition. One that shares a partition leaves its hashes in the store."""
        totals: dict[str, dict[str, RowTotal]] = {name: {} for name in drafts}
        hashes: dict[str, list[int]] = {name: [] for name in drafts}  # their places in the spool
        runs = ((name, draft, place) for name, draft in drafts.items() for place, _ in draft.runs)
        with in_order(partial(self._hashed, schema, keys), runs, self.workers) as results:
            for name, partition, total, place in chain.from_iterable(results):
                totals[name][partition] = totals[name].get(partition, RowTotal()).merge(total)
                hashes[name].append(place)
        placed = {}
        for name in drafts:
            sha256 = None
            if occupied & totals[name].keys():
                sha256 = self.files.add_hashes(np.concatenate(list(map(self.spool.get, hashes[name]))))
            placed[name] = StoredPart(totals=totals[name], hashes=sha256)
            occupied.update(totals[name])
        return placed

    def _hashed(
        self, schema: Schema, keys: Sequence[str], run: tuple[str, TableDraft, int]
    ) -> list[tuple[str, str, RowTotal, int]]:
        name, draft, place = run
        assert draft.rows is not None
        results = []
        for partition, rows in by_partition(
            conformed(draft.rows.run_at(place), schema, self.table.address), keys
        ):
            hashes = hashes_of(rows)
            results.append((name, partition, RowTotal.of(hashes), self.spool.append(hashes[:, 0].copy())))
        return results
