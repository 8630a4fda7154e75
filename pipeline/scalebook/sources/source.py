"""What a job needs of the place that its rows come from."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from scalebook.config import Reading
from scalebook.errors import ScalebookError
from scalebook.files.data_file import DataFile
from scalebook.files.digest import Digests
from scalebook.files.locations import Location
from scalebook.parallel.threads import in_order
from scalebook.sources.contract import Contract
from scalebook.sources.input import Input
from scalebook.sources.names import folded
from scalebook.sources.row_filter import RowFilter
from scalebook.sources.table import Table


@dataclass(frozen=True, eq=False)
class Part(ABC):
    """Rows that are delivered, and expire, together: a file, a frame, or one partition of a table."""

    name: str  # within the data set that it goes to
    label: str  # as the user would write it
    origin: str  # its full address
    where: RowFilter | None = field(default=None, kw_only=True)  # None if all of its rows count

    @property
    def keys(self) -> Mapping[str, str | None]:
        """The columns whose values are in its address."""
        return {}

    @property
    def state(self) -> tuple[int, ...]:
        """Numbers that change when its rows do, and are cheaper to find than its digest."""
        raise NotImplementedError

    @property
    def size(self) -> int:
        """In bytes, or 0 if that is not known."""
        return 0

    def state_for(self, digests: Digests) -> tuple[int, ...]:
        """Within one job its address is enough, and a database is spared a scan."""
        return self.state if digests.outlasts_the_job else ()

    @property
    def agrees_with_keys(self) -> bool:
        """Must a column of its own have the value that a key of the same name has?"""
        return True

    @property
    def is_portable(self) -> bool:
        """Can a cluster's worker open it? If not, this process reads it and sends the rows."""
        return False

    @property
    def is_slow_to_open(self) -> bool:
        return False

    @abstractmethod
    def open(self, contract: Contract, reading: Reading) -> Input: ...

    def open_chosen(self, contract: Contract, reading: Reading) -> Input:
        """Without the rows that fail its condition."""
        if self.where is None:
            return self.open(contract, reading)
        opened = self.open(replace(contract, compared=self.where.numeric), reading)
        own = set(map(folded, opened.schema))
        only_in_address = {key: value for key, value in self.keys.items() if folded(key) not in own}
        return opened.keep_only(self.where.settled(only_in_address))

    def digest(self, stop: threading.Event | None = None) -> str:
        """A SHA-256 that changes when its rows do. Once `stop` is set, it need not be right."""
        raise NotImplementedError

    def content_key(self, sha256: str) -> str:
        """From its digest, a text that changes whenever its rows or their order may have."""
        return sha256

    def expect(self) -> None:  # noqa: B027
        """It will be read soon. A table fetches all of the partitions that it expects in one query."""

    def own_version(self) -> dict[str, Any]:
        """For the ledger: the version that its table or its bucket gives it."""
        return {}

    def for_worker(self) -> "Part":
        """The same rows, for a cluster's worker to open."""
        return self

    def check_unchanged(self) -> None:  # noqa: B027
        """Raise if the rows are no longer those that were listed."""

    def release(self) -> None:  # noqa: B027
        """Free what was kept to read it."""


@dataclass(frozen=True, eq=False)
class TablePart(Part):
    """Rows that are open already, such as a frame's."""

    table: Table

    def open(self, contract: Contract, reading: Reading) -> Input:
        return Input(self.table, contract, reading)


@dataclass(frozen=True)
class Partition:
    """Rows that are published, or held, together."""

    name: str
    label: str  # as the user would write it
    origin: str  # the full address of something in it
    parts: tuple[Part, ...]
    keys: Mapping[str, str | None] = field(default_factory=dict, compare=False)
    # Its writer says that these are all of its rows. So a part that has gone was replaced, not expired.
    is_whole: bool = False
    trouble: ScalebookError | None = field(default=None, compare=False)  # why it is not fit to be read
    # A write that may reach it has not finished, so its new parts are not fit to be read yet.
    unfinished: ScalebookError | None = field(default=None, compare=False)

    @property
    def where(self) -> str | None:
        """The condition that each of its rows is tested by."""
        return next((part.where.text for part in self.parts if part.where), None)

    def filtered(self, where: RowFilter | None) -> "Partition":
        return replace(self, parts=tuple(replace(part, where=where) for part in self.parts))

    def for_worker(self) -> "Partition":
        return replace(self, parts=tuple(part.for_worker() for part in self.parts))

    @classmethod
    def of_table(cls, table: Table) -> "Partition":
        return cls(
            table.name, table.name, table.name, (TablePart(table.name, table.name, table.name, table),)
        )


class Source(ABC):
    label: str  # as the user wrote it
    warnings: Sequence[str] = ()
    files: Sequence[DataFile] = ()  # the plain files that it reads
    place: Location | None = None  # the file, folder or glob that holds its rows
    address: str | None = None  # of a table, in full
    outer_keys: Mapping[str, str | None] = {}  # those in its own address, as in `in/day=1`
    is_one_file = False

    @abstractmethod
    def partitions(self, rename: Callable[[str], str] | None = None) -> list[Partition]:
        """`rename` gives a part's name in the data set that it goes to, from its name in this one."""

    def sound_parts(self) -> list[Part]:
        """For work that needs all of the rows, and so cannot hold some back."""
        parts = [part for partition in self.partitions() for part in partition.parts]
        if not parts:
            raise self.emptiness()
        return sorted(parts, key=lambda part: part.label)

    def selects(self, keys: Mapping[str, str | None]) -> bool:
        """Would it list a partition with these keys, if there were one?"""
        return True

    @abstractmethod
    def covers(self, origin: str) -> bool:
        """Is a part that came from there this source's concern?"""

    @abstractmethod
    def has_lost(self, origin: str) -> bool:
        """Has a part that is not delivered now really gone? It may only be outside this source."""

    @abstractmethod
    def emptiness(self) -> ScalebookError:
        """What to say if it has no parts at all."""


def versions_of(parts: Sequence[Part], digests: Digests) -> dict[Part, str]:
    """Each part's digest. Only those that are not remembered are read."""
    known = {part: digests.recall(part.origin, part.state_for(digests)) for part in parts}
    unknown = [part for part, sha256 in known.items() if sha256 is None]
    for part in unknown:
        part.expect()
    with in_order(lambda part: part.digest(digests.stop), unknown, digests.workers) as results:
        for part, sha256 in zip(unknown, results, strict=True):
            digests.note(part.origin, part.state_for(digests), sha256)
            known[part] = sha256
    return {part: str(sha256) for part, sha256 in known.items()}


def as_one_partition(parts: Sequence[Part]) -> Partition:
    return Partition(parts[0].name, parts[0].label, parts[0].origin, tuple(parts))


@contextmanager
def unchanged(parts: Sequence[Part]) -> Iterator[None]:
    """Read these parts in the block. If one changes meanwhile, that is the error, whatever it caused."""
    try:
        yield
    finally:
        for part in parts:
            part.check_unchanged()
