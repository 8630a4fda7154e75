"""Turn a plan's changes to parts into one change to a table's partitions."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from scalebook.apply.common_schema import common_of
from scalebook.errors import IntegrityError
from scalebook.files.spool import Spool
from scalebook.parallel.threads import in_order
from scalebook.phrases import listed
from scalebook.sinks.sink import Changes
from scalebook.sinks.table_drafts import TableDraft, arrow_schema
from scalebook.sinks.table_record import StoredPart, TableFiles, TableRecord
from scalebook.sinks.table_rows import OwnedRows, owned_rows
from scalebook.sinks.table_state import TableState
from scalebook.sources.names import folded
from scalebook.sources.row_digest import RowTotal, hashes_of
from scalebook.tables.casting import conformed
from scalebook.tables.partitions import by_partition, check_keys, partition_address
from scalebook.tables.stored import Prepared, Replacement, Rows, Schema, StoredTable


@dataclass(frozen=True)
class TableChange:
    change: Replacement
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
        added, spooled_hashes = self._hashed_drafts(drafts, schema, keys)
        gaining = _partitions_of(added.values())
        losing = _partitions_of(before.parts[name] for name in changes.removed)
        # Rows are only added unless some must go. Then each partition is replaced, with its rows that stay.
        deleted = gaining | losing if losing else set()
        keeping = _partitions_of(staying.values()) & deleted & self.state.present.keys()
        kept_rows = [
            rows.of_parts(staying, with_unclaimed=self._has_edits_that_stay(partition, staying))
            for partition, rows in self._owned(keeping).items()
        ]
        new_rows = [self._conformed(draft, schema) for draft in drafts.values()]
        change = Replacement(
            schema, keys, deleted, gaining | keeping, chain(*kept_rows, *new_rows), changes.artifact
        )

        files = dict(after.files)
        for name, part in added.items():
            files[name] = files[name].model_copy(
                update={"sha256": RowTotal.over(part.totals.values()).sha256}
            )
        untouched = after.fingerprints.keys() - gaining - losing
        record = after.but(
            keys=keys,
            parts=self._told_apart(staying | added, spooled_hashes),
            files=files,
            fingerprints={partition: after.fingerprints[partition] for partition in sorted(untouched)},
        )
        damaged = _partitions_of(staying[name] for name in staying.keys() & self.state.damage.keys())
        return record, TableChange(change, damaged)

    def _has_edits_that_stay(self, partition: str, staying: Collection[str]) -> bool:
        """An edited row has no known hash. It is dropped only if its own part is written again."""
        record = self.state.record
        altered = {name for name in record.parts_in[partition] if name in self.state.damage}
        expired = sorted(altered.intersection(staying))
        if expired and len(expired) < len(altered):
            inputs = listed(record.files[name].input for name in expired)
            raise IntegrityError(
                f"in {partition_address(record.address, partition)}, another program changed some rows that "
                f"can be written again, and some that cannot, from {inputs}",
                "The two cannot be told apart. Undo the change or deliver that input again, or pass --prune.",
            )
        return bool(expired)

    def _owned(self, partitions: Collection[str]) -> dict[str, OwnedRows]:
        if self.state.snapshot is None:
            return {}
        return owned_rows(self.state.snapshot, partitions, self.state.record, self.files, self.spool)

    def _told_apart(
        self, parts: Mapping[str, StoredPart], spooled_hashes: Mapping[str, Sequence[int]]
    ) -> dict[str, StoredPart]:
        """From the time that a part shares a partition, the store has the hashes of its rows."""
        sharers = Counter(partition for part in parts.values() for partition in part.totals)
        lacking = [
            name
            for name, part in parts.items()
            if part.hashes is None and any(sharers[partition] > 1 for partition in part.totals)
        ]
        # A part that stays has had its partitions to itself until now.
        alone = _partitions_of(parts[name] for name in lacking if name not in spooled_hashes)
        owned = self._owned(alone & self.state.present.keys())
        told_apart = dict(parts)
        for name in lacking:
            if name in spooled_hashes:
                hashes = list(map(self.spool.get, spooled_hashes[name]))
            else:
                hashes = [
                    owned[partition].hashes[:, 0] for partition in parts[name].totals if partition in owned
                ]
            sha256 = self.files.add_hashes(np.concatenate([np.empty(0, np.uint64), *hashes]))
            told_apart[name] = StoredPart(totals=parts[name].totals, hashes=sha256)
        return told_apart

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

    def _hashed_drafts(
        self, drafts: Mapping[str, TableDraft], schema: Schema, keys: Sequence[str]
    ) -> tuple[dict[str, StoredPart], dict[str, list[int]]]:
        """Each draft's totals by partition, and the places of its rows' hashes in the spool."""
        totals: dict[str, dict[str, RowTotal]] = {name: {} for name in drafts}
        hashes: dict[str, list[int]] = {name: [] for name in drafts}
        runs = ((name, draft, place) for name, draft in drafts.items() for place, _ in draft.runs)
        with in_order(partial(self._hashed, schema, keys), runs, self.workers) as results:
            for name, partition, total, place in chain.from_iterable(results):
                totals[name][partition] = totals[name].get(partition, RowTotal()).merge(total)
                hashes[name].append(place)
        return {name: StoredPart(totals=totals[name]) for name in drafts}, hashes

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


def _partitions_of(parts: Iterable[StoredPart]) -> set[str]:
    return {partition for part in parts for partition in part.totals}
