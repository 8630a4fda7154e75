"""What scalebook needs of a table, whichever library keeps it.

A partition is known by its name, such as `day=2027-01-02/region=north`. A table without keys has one, whose
name is empty. Every error is a ScalebookError, and has no credential in it.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from scalebook.files.locations import Location

Schema = Any  # a pyarrow.Schema
Rows = Any  # a pyarrow.Table

RUN_ROWS = 2**17  # the most that `read` gives at a time


class Snapshot(ABC):
    """A table at one moment. Any thread may use it, one at a time."""

    schema: Schema  # of the rows that `read` gives
    keys: tuple[str, ...]  # Those that the table derives, as the day of a timestamp, are not in the schema.
    version: int | None = None  # of a Delta table, or the id of an Iceberg snapshot
    is_on_local_files = False  # Then reading it again is cheap, and several threads may do so at once.

    def partitions(self) -> Collection[str]:
        """Those that have rows."""
        return self.fingerprints().keys()

    @abstractmethod
    def fingerprints(self) -> dict[str, str]:
        """For each partition that has rows, a text that changes when they do, as a file's time does.

        It may change at other times too. No row leaves the table for it.
        """

    @abstractmethod
    def read(
        self, partitions: Collection[str] | None, order_by: Sequence[str] = ()
    ) -> Iterator[tuple[str, Rows]]:
        """Runs of rows, each with its partition's name, in one pass and in flat memory. None is for all.

        A lake's snapshot always gives a partition's rows in the same order, and ignores `order_by`. A
        database sorts them by those columns, or else gives them as it stores them.
        Asking a database's snapshot for anything else ends a read that is under way.
        """


@dataclass(frozen=True)
class Replacement:
    """Delete some partitions and add rows. The rows are all in those partitions, unless none is deleted."""

    schema: Schema  # The rows have exactly this, which is the table's own if it exists.
    keys: tuple[str, ...]
    deleted: Collection[str]
    added_to: Collection[str]  # the partitions that the rows are in
    rows: Iterator[Rows]
    artifact: str  # for a table that keeps notes on its commits


@dataclass(frozen=True)
class Prepared:
    """A change that no reader sees yet."""

    version: int | None  # that the table will have
    commit: Callable[[], dict[str, str]]  # It gives the new fingerprints of the partitions that gained rows.


class StoredTable(ABC):
    """It holds no connection of its own."""

    address: str  # in full and in one spelling, without credentials
    has_own_partitions: bool  # If not, a partition is a value of the columns that a job names.
    place: Location | None = None  # a Delta table's folder, or a DuckDB file

    @property
    def identity(self) -> str:
        """Its address without what only says how to reach it, such as a user's name."""
        return self.address

    @abstractmethod
    def snapshot(
        self, partition_by: Sequence[str] = (), version: int | None = None
    ) -> AbstractContextManager[Snapshot | None]:
        """None if there is no such table. One that has its own partitions ignores `partition_by`."""

    @abstractmethod
    def schema_for(self, wanted: Schema) -> Schema:
        """What `read` would give of a table that was created for such rows."""

    @abstractmethod
    def prepare(self, base: Snapshot | None, change: Replacement) -> AbstractContextManager[Prepared]:
        """Create the table if `base` is None. Leaving the block without a commit leaves it as it was.

        `base` is still open, and `change.rows` no longer reads from it. If another writer has changed one of
        these partitions since, this raises InputOutputError.
        """
