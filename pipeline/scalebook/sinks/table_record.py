"""What the store keeps of an output table: its issued parts, and which of its rows are whose.

A job first writes the record that will hold after its commit. If it is killed, the table's own rows tell the
next job whether that commit was made.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import numpy as np

from scalebook.errors import IntegrityError
from scalebook.files import digest
from scalebook.files.staging import Staging
from scalebook.sinks.issued import Issued, with_inputs
from scalebook.sinks.listing import RejectsFile
from scalebook.sources.row_digest import Cells, RowTotal
from scalebook.store.archive import Archive
from scalebook.store.events import Record
from scalebook.tables.stored import StoredTable

_RESTORE = "Restore the store's folder tables/ from a backup. Or write to a new table."


class StoredPart(Record):
    """Where the rows of an issued file are."""

    totals: dict[str, RowTotal]  # by the table's partitions
    # The digest of the file of its rows' hashes. A part that has its partitions to itself needs none.
    hashes: str | None = None


class TableRecord(Issued):
    address: str
    former_address: str | None = None  # by which rejects named the table before format 3
    keys: tuple[str, ...] = ()
    parts: dict[str, StoredPart] = {}  # noqa: RUF012
    fingerprints: dict[str, str] = {}  # noqa: RUF012 - of the partitions, when they were last seen to be whole
    rejects: tuple[RejectsFile, ...] = ()
    job: str | None = None  # the token of the job that wrote this
    # Partitions whose commit was made though it seemed to fail, so that the ledger does not have them yet.
    unrecorded: tuple[str, ...] = ()

    @cached_property
    def parts_in(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = defaultdict(list)
        for name, part in self.parts.items():
            for partition in part.totals:
                names[partition].append(name)
        return dict(names)

    def total_of(self, partition: str) -> RowTotal:
        return RowTotal.over(self.parts[name].totals[partition] for name in self.parts_in.get(partition, ()))

    def differing_from(self, other: "TableRecord") -> list[str]:
        partitions = sorted(self.parts_in.keys() | other.parts_in.keys())
        return [
            partition for partition in partitions if self.total_of(partition) != other.total_of(partition)
        ]

    def matches(self, totals: Mapping[str, RowTotal]) -> int:
        """How many of these partitions have the rows that this record gives them."""
        return sum(self.total_of(partition) == total for partition, total in totals.items())

    def but(self, **changes: Any) -> "TableRecord":
        """`model_copy` would keep what was cached."""
        fields = {name: getattr(self, name) for name in TableRecord.model_fields}
        return TableRecord.model_construct(**fields | changes)


class TableFiles:
    """The store's files about one table."""

    CURRENT, NEXT = "record.json", "next.json"

    def __init__(self, archive: Archive, table: StoredTable) -> None:
        self._archive, self._blobs, self._address = archive, archive.blobs, table.address
        self._prefix = f"tables/{digest.of_value(archive.anchor.recorded(table.identity))[:32]}"
        if table.place and self.get(self.CURRENT) is None:
            self._prefix = self._former_prefix() or self._prefix
        self.folder = archive.folder / self._prefix

    def _former_prefix(self) -> str | None:
        """Before format 3, the folder was named for the table's absolute address."""
        for path in self._blobs.list("tables"):
            folder, _, name = path.partition("/")
            if name in (self.CURRENT, self.NEXT):
                with suppress(IntegrityError):  # Damage to another table's record is not this job's concern.
                    content = self._blobs.get(f"tables/{path}")
                    if content and self.parse(content).address == self._address:
                        return f"tables/{folder}"
        return None

    def get(self, name: str) -> bytes | None:
        return self._blobs.get(f"{self._prefix}/{name}")

    def parse(self, content: bytes | None) -> TableRecord:
        if content is None:
            return TableRecord(address=self._address, files={})
        try:
            stored = json.loads(content)
            in_full: Callable[[str], str] = self._archive.anchor.full
            if "format_version" not in stored and stored["address"] == in_full(stored["address"]):
                in_full = self._archive.former_places.now
                stored["former_address"] = stored["address"]
            placed = with_inputs(stored, in_full) | {"address": in_full(stored["address"])}
            return TableRecord.model_validate(placed)
        except (ValueError, TypeError, LookupError, AttributeError):
            folder = self._archive.folder / self._prefix
            raise IntegrityError(f"the record of {self._address} in {folder} is damaged", _RESTORE) from None

    def to_bytes(self, record: TableRecord) -> bytes:
        recorded = self._archive.anchor.recorded
        fields = with_inputs(record.as_json(), recorded) | {"address": recorded(record.address)}
        return json.dumps(fields, indent=1).encode() + b"\n"

    def announce(self, record: TableRecord) -> None:
        self._blobs.put(f"{self._prefix}/{self.NEXT}", self.to_bytes(record))

    def settle(self, record: TableRecord) -> None:
        self._blobs.put(f"{self._prefix}/{self.CURRENT}", self.to_bytes(record))
        self._blobs.delete(f"{self._prefix}/{self.NEXT}")

    @contextmanager
    def without_hold(self, partition: str, warn: Callable[[str], None]) -> Iterator[Staging]:
        """In the table's turn. The record changes when the caller publishes what this gives."""
        with Staging() as staging, staging.turn(self.folder, "table", warn):
            for name in (self.CURRENT, self.NEXT):
                record = self.parse(self.get(name))
                if partition in record.held:
                    held = {other: hold for other, hold in record.held.items() if other != partition}
                    staging.write(self.folder / name, self.to_bytes(record.but(held=held)))
            yield staging

    def add_hashes(self, hashes: Cells) -> str:
        content = hashes.astype("<u8").tobytes()
        sha256 = digest.of_bytes(content)
        self._blobs.put(f"{self._prefix}/hashes/{sha256}", content)
        return sha256

    def hashes(self, sha256: str) -> Cells:
        content = self.get(f"hashes/{sha256}")
        if content is None or digest.of_bytes(content) != sha256:
            problem = f"{self.folder / 'hashes' / sha256}, which tells the rows of {self._address} apart"
            raise IntegrityError(f"{problem}, is missing or damaged", _RESTORE)
        return np.frombuffer(content, "<u8")

    def keep_only_hashes(self, wanted: Collection[str | None]) -> None:
        for sha256 in self._blobs.list(f"{self._prefix}/hashes"):
            if sha256 not in wanted:
                self._blobs.delete(f"{self._prefix}/hashes/{sha256}")
