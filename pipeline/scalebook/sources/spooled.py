"""Rows that were read once, and wait in memory or in a temporary file for the passes that need them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from scalebook.errors import ConfigError
from scalebook.files.spool import Spool
from scalebook.sources.columnar import describe, from_arrow
from scalebook.sources.table import Chunk, NumberedRows, Selection, Table, recut
from scalebook.tables.stored import Rows, Schema

MEMORY = 2**26  # bytes of a spool that stay in memory
_RUN_CELLS = 2**20  # A task reads the runs at its ends whole, so runs are much shorter than tasks.


@dataclass(frozen=True)
class PackedRun:
    """Rows in Arrow's stream format. Any thread may pack them."""

    content: Any
    rows: int

    @classmethod
    def all_of(cls, rows: Rows) -> list["PackedRun"]:
        step = max(_RUN_CELLS // max(rows.num_columns, 1), 256)
        runs = (rows.slice(start, step) for start in range(0, len(rows), step))
        return [cls(_packed(run), len(run)) for run in runs]


def _packed(rows: Rows) -> Any:
    # Measuring first spares the copies of a buffer that grows.
    measure = pa.MockOutputStream()
    _write(rows, measure)
    content = pa.allocate_buffer(measure.size())
    _write(rows, pa.FixedSizeBufferWriter(content))
    return content


def _write(rows: Rows, stream: Any) -> None:
    with pa.ipc.new_stream(stream, rows.schema) as writer:
        writer.write_table(rows)


@dataclass
class SpooledRows:
    """Many may share a spool."""

    spool: Spool[Any]
    runs: list[tuple[int, int]] = field(default_factory=list)  # each one's place in the spool, and its rows

    def __len__(self) -> int:
        return sum(rows for _, rows in self.runs)

    def __iter__(self) -> Iterator[Rows]:
        return (self.run_at(place) for place, _ in self.runs)

    def extend(self, runs: Sequence[PackedRun]) -> None:
        self.runs += [(self.spool.append(run.content), run.rows) for run in runs]

    def run_at(self, place: int) -> Rows:
        return pa.ipc.open_stream(self.spool.get(place)).read_all()

    def cut(self, rows: int) -> Iterator[tuple[int, Callable[[], Rows]]]:
        """Pieces of so many rows, and a last one with the rest. Each has its size, and a call to load it."""
        slices: list[tuple[int, int, int]] = []
        room = rows
        for place, size in self.runs:
            start = 0
            while start < size:
                taken = min(size - start, room)
                slices.append((place, start, taken))
                start, room = start + taken, room - taken
                if not room:
                    yield rows, partial(self._joined, slices)
                    slices, room = [], rows
        if slices:
            yield rows - room, partial(self._joined, slices)

    def _joined(self, slices: Sequence[tuple[int, int, int]]) -> Rows:
        return pa.concat_tables(self.run_at(place).slice(start, size) for place, start, size in slices)


class _FetchedTable(Table):
    """Its rows are fetched when they are needed."""

    def __init__(self, name: str, schema: Schema, keys: Sequence[str], rows: Callable[[], Any]) -> None:
        self.name, self._rows = name, rows
        self.schema, self.offsets = describe(schema, name)
        self.keys = [key for key in keys if key in self.schema]

    def __getstate__(self) -> dict[str, Any]:
        """A cluster's worker is sent its task's rows, and cannot fetch others."""
        return vars(self) | {"_rows": partial(_out_of_reach, self.name)}


class StreamedTable(_FetchedTable):
    """`rows` gives runs of them, anew for each pass."""

    def chunks(self, selection: Selection) -> Iterator[Chunk]:
        return recut(self._numbered(list(selection.columns)), selection.rows)

    def _numbered(self, columns: list[str]) -> Iterator[NumberedRows]:
        first = 1
        for rows in self._rows():
            yield from_arrow(rows.select(columns)), np.arange(first, first + len(rows))
            first += len(rows)


class SpooledTable(_FetchedTable):
    """`rows` gives them as SpooledRows."""

    @property
    def height(self) -> int:  # type: ignore[override]
        return len(self._rows())

    def chunks(self, selection: Selection) -> Iterator[Chunk]:
        rows, first = self._rows(), 1
        height = len(rows)
        for size, load in rows.cut(selection.rows):
            yield self._chunk(range(first, first + size), load, list(selection.columns), size == height)
            first += size

    def _chunk(self, places: range, load: Callable[[], Rows], columns: list[str], is_whole: bool) -> Chunk:
        return Chunk(places, lambda: load().select(columns), is_whole)


def _out_of_reach(name: str) -> SpooledRows:
    raise ConfigError(
        f"a cluster's worker has only some rows of {name}, and needs all to tell how its texts are spelled",
        "Give the column a type of its own, or say how it is spelled with date_format or decimal.",
    )
