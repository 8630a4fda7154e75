"""What a job needs of the place that its rows come from."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from scalebook.config import Reading
from scalebook.errors import ScalebookError
from scalebook.files.digest import Digests
from scalebook.sources.contract import Contract
from scalebook.sources.input import Input
from scalebook.sources.table import Table


@dataclass(frozen=True, eq=False)
class Part(ABC):
    """Rows that are delivered, and expire, together: a file, a frame, or one partition of a table."""

    name: str  # within the data set that it goes to
    label: str  # as the user would write it
    origin: str  # its full address

    @property
    def keys(self) -> Collection[str]:
        """The columns whose values are in its address."""
        return ()

    @property
    def is_slow_to_open(self) -> bool:
        return False

    @abstractmethod
    def open(self, contract: Contract, reading: Reading) -> Input: ...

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

    @abstractmethod
    def partitions(self, rename: Callable[[str], str] | None = None) -> list[Partition]:
        """`rename` gives a part's name in the data set that it goes to, from its name in this one."""

    @abstractmethod
    def versions(self, parts: Sequence[Part], digests: Digests) -> dict[Part, str]:
        """For each part, a SHA-256 that changes when its rows do."""

    @abstractmethod
    def covers(self, origin: str) -> bool:
        """Is a part that came from there this source's concern?"""

    @abstractmethod
    def has_lost(self, origin: str) -> bool:
        """Has a part that is not delivered now really gone? It may only be outside this source."""

    @abstractmethod
    def emptiness(self) -> ScalebookError:
        """What to say if it has no parts at all."""


@contextmanager
def unchanged(parts: Sequence[Part]) -> Iterator[None]:
    """Read these parts in the block. If one changes meanwhile, that is the error, whatever it caused."""
    try:
        yield
    finally:
        for part in parts:
            part.check_unchanged()
