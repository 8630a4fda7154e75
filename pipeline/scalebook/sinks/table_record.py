"""What the store keeps of an output table: its issued parts, and which of its rows are whose.

A job first writes the record that will hold after its commit. If it is killed, the table's own rows tell the
next job whether that commit was made.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from scalebook.errors import IntegrityError
from scalebook.files import digest
from scalebook.sinks.issued import Issued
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

    def to_bytes(self) -> bytes:
        return json.dumps(self.as_json(), indent=1).encode() + b"\n"


class TableFiles:
    """The store's files about one table."""

    CURRENT, NEXT = "record.json", "next.json"

    def __init__(self, archive: Archive, table: StoredTable) -> None:
        self._blobs, self._address = archive.blobs, table.address
        self._prefix = f"tables/{digest.of_value(table.identity)[:32]}"
        self.folder = archive.folder / self._prefix

    def get(self, name: str) -> bytes | None:
        return self._blobs.get(f"{self._prefix}/{name}")

    def parse(self, content: bytes | None) -> TableRecord:
        if content is None:
            return TableRecord(address=self._address, files={})
        try:
            return TableRecord.model_validate_json(content)
        except ValueError:
            raise IntegrityError(
                f"the record of {self._address} in {self.folder} is damaged", _RESTORE
            ) from None

    def announce(self, record: TableRecord) -> None:
        self._blobs.put(f"{self._prefix}/{self.NEXT}", record.to_bytes())

    def settle(self, record: TableRecord) -> None:
        self._blobs.put(f"{self._prefix}/{self.CURRENT}", record.to_bytes())
        self._blobs.delete(f"{self._prefix}/{self.NEXT}")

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
