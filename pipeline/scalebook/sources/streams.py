"""A frame, or a stream of Arrow batches, as the input of a job. It is a table of one partition."""

import secrets
from collections.abc import Collection, Iterator, Sequence
from itertools import chain
from typing import Any

import polars as pl
import pyarrow as pa

from scalebook.errors import ConfigError, DataError
from scalebook.sources import frames
from scalebook.sources.frame_kinds import NAME
from scalebook.tables.stored import Rows, Snapshot

_RUN_ROWS = 2**16


class StreamSnapshot(Snapshot):
    """A stream can be read only once, which is all that a source asks."""

    keys = ()

    def __init__(self, data: Any) -> None:
        self._runs = _runs_of(data)
        self._first = next(self._runs)
        self.schema = self._first.schema

    def fingerprints(self) -> dict[str, str]:
        return {"": secrets.token_hex()}  # Nothing tells that two frames are alike, short of their rows.

    def read(
        self, partitions: Collection[str] | None, order_by: Sequence[str] = ()
    ) -> Iterator[tuple[str, Rows]]:
        return (("", rows) for rows in chain([self._first], self._runs))


def _runs_of(data: Any) -> Iterator[Rows]:
    """The first run is empty, and has the schema."""
    try:
        if isinstance(data, pl.LazyFrame):
            yield data.clear().collect().to_arrow()
            yield from (frame.to_arrow() for frame in data.collect_batches(chunk_size=_RUN_ROWS))
        elif frames.is_frame(data):
            frame = frames.as_table(data, frames.headers(data)).frame
            yield from (rows.to_arrow() for rows in chain([frame.clear()], frame.iter_slices(_RUN_ROWS)))
        elif hasattr(data, "__arrow_c_stream__"):
            reader = pa.RecordBatchReader.from_stream(data)
            yield reader.schema.empty_table()
            yield from _gathered(reader)
        else:
            raise ConfigError(
                f"expected a path, a table's address, a frame or an Arrow stream, not {type(data).__name__}",
                "Columns bind by name, so wrap the data in a frame, such as polars.DataFrame(data).",
            )
    except (pl.exceptions.PolarsError, pa.ArrowException) as error:
        problem = f"{NAME} could not be read: {str(error).splitlines()[0]}"
        raise DataError(problem, "Check the query or the stream that makes it.") from error


def _gathered(reader: Any) -> Iterator[Rows]:
    """Some streams have batches of a few rows, and each run costs time of its own."""
    batches, rows = [], 0
    for batch in reader:
        batches.append(batch)
        rows += len(batch)
        if rows >= _RUN_ROWS:
            yield pa.Table.from_batches(batches).combine_chunks()
            batches, rows = [], 0
    yield pa.Table.from_batches(batches, reader.schema).combine_chunks()
