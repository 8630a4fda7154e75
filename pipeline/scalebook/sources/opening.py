"""Choose the source for an address, or for a frame."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from scalebook.config import Reading
from scalebook.errors import ConfigError, InputOutputError
from scalebook.files.locations import Location, is_table_address, locate
from scalebook.sources import lakes
from scalebook.sources.contract import Contract
from scalebook.sources.file_source import FileSource
from scalebook.sources.frame_kinds import NAME
from scalebook.sources.source import Source
from scalebook.tables.addresses import table_at


@dataclass(frozen=True)
class Opener:
    stack: ExitStack  # A table stays open, and its rows are kept, until this closes.
    folder: Location = Path()  # where relative paths start
    partition_by: Sequence[str] = ()
    order_by: Sequence[str] = ()  # for a database
    workers: int | None = None
    only_reads: bool = True  # False if the job writes to a table, which may be in the same DuckDB file.
    moved: Mapping[str, str] = field(default_factory=dict)  # where the tables at some addresses are now

    def addresses(self, addresses: Sequence[str], version: int | None = None) -> Source:
        """Files, folders and globs, or one table. `version` is that of a table in a lake."""
        if not any(map(is_table_address, addresses)):
            try:
                return FileSource(addresses, self.folder, version)
            except lakes.NotJustFilesError as refusal:
                if len(addresses) > 1 or locate(addresses[0], self.folder).resolve() != refusal.table:
                    raise
                addresses = [f"delta:{addresses[0]}"]
        if len(addresses) > 1:
            raise ConfigError(
                "a table is a source by itself, and cannot be listed with others",
                "Name one table. In a database, a view can join several.",
            )
        return self._table(addresses[0], version)

    def _table(self, address: str, version: int | None) -> Source:
        from scalebook.sources.table_source import TableSource

        table = table_at(self.moved.get(address, address), self.folder, self.only_reads)
        snapshot = self.stack.enter_context(table.snapshot(self.partition_by, version))
        if snapshot is None:
            raise InputOutputError(
                f"there is no table at {address}", "Check the address, or wait for the data."
            ) from FileNotFoundError(table.address)
        order_by = () if table.has_own_partitions else self.order_by  # A lake's version fixes its order.
        source = TableSource(snapshot, address, table.identity, self.stack, order_by, self.workers)
        source.place = table.place
        return source

    def frame(self, data: Any) -> Source:
        from scalebook.sources.streams import StreamSnapshot
        from scalebook.sources.table_source import TableSource

        return TableSource(StreamSnapshot(data), NAME, NAME, self.stack, workers=self.workers)

    def job_input(self, given: Any, contract: Contract, reading: Reading) -> Source:
        """A path, an address or a frame, with the partitions that the job asks for."""
        is_address = isinstance(given, str | os.PathLike)
        source = self.addresses([os.fspath(given)]) if is_address else self.frame(given)
        if not self.partition_by:
            return source
        wanted = set(self.partition_by)
        if all(partition.keys.keys() == wanted for partition in source.partitions()):
            return source
        from scalebook.sources.regrouped import RegroupedSource

        return RegroupedSource(source, self.partition_by, contract, reading, self.stack)


def files_among(inputs: Iterable[Any], folder: Location = Path()) -> list[Location]:
    """Those that are neither tables nor frames."""
    paths = [given for given in inputs if isinstance(given, str | os.PathLike)]
    return [locate(path, folder) for path in paths if not is_table_address(path)]


def data_sets_among(inputs: Sequence[Any], folder: Location = Path()) -> list[Location | str]:
    """For lineage: the places of files, and the full addresses of tables."""
    tables = [table_at(given, folder).address for given in inputs if is_table_address(given)]
    return [*files_among(inputs, folder), *tables]


def stem_of(address: str) -> str:
    """A table's own name, or a file's without its extensions."""
    if is_table_address(address):
        return re.split(r"[/.=]", unquote(table_at(address, Path()).address.partition("&")[0]))[-1]
    return locate(address).name.partition(".")[0]
