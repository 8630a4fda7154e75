"""Polars, pandas and Arrow frames in; the same kind out, with its other columns never converted.

Work for each column takes longer than the arithmetic, so numbers go in and out as one matrix.
"""

import sys
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from scalebook.numerics.arrays import Floats, Integers
from scalebook.sources.columnar import describe, from_arrow

NAME = "the frame"
_FLOAT = np.dtype(np.float64)


class NamedArray(NamedTuple):
    """A NumPy array, with a name for each of its columns."""

    array: np.ndarray
    names: Sequence[str]

    @classmethod
    def of(cls, output: "OutputLayout", matrix: Floats, others: Sequence[pl.Series]) -> "NamedArray":
        """Only the new columns of a result."""
        if not others:
            return cls(matrix.T, output.numbers)
        array = np.column_stack([*matrix, *(column.to_numpy() for column in others)])
        return cls(array, (*output.numbers, *(column.name for column in others)))


@dataclass(frozen=True, eq=False)
class OutputLayout:
    """A result's columns: some of the frame's own, then the new ones."""

    kept: list[int]
    numbers: tuple[str, ...]  # the first new columns, which come as a matrix
    is_each_kept: bool

    @cached_property
    def pandas_headers(self) -> Any:
        return sys.modules["pandas"].Index(self.numbers)

    @cached_property
    def arrow_schema(self) -> Any:
        return pa.schema((name, pa.float64()) for name in self.numbers)


class Frame(ABC):
    """A user's frame. Its columns are known by their positions."""

    def __init__(self, native: Any) -> None:
        self.native = native

    def __len__(self) -> int:
        return len(self.native)

    @abstractmethod
    def headers(self) -> list[str]: ...

    def index_names(self) -> tuple[str, ...]:
        return ()

    @abstractmethod
    def layout(self) -> Hashable:
        """Equal for frames with the same names and types."""

    @abstractmethod
    def plain_numbers(self) -> list[bool]:
        """For each column: is it of floats or integers that NumPy can convert?"""

    @abstractmethod
    def matrix(self, positions: Sequence[int], rows: range) -> Floats:
        """A row for each of those columns, with NaN where a value is missing. It may be a view."""

    @abstractmethod
    def columns(self, positions: Sequence[int]) -> tuple[list[pl.Series], dict[int, int]]:
        """In their own types. Also gives the offset of each whose time zone is a fixed one."""

    @abstractmethod
    def rows_at(self, positions: Integers) -> Any: ...

    @abstractmethod
    def joined(
        self, output: OutputLayout, matrix: Floats, may_be_null: bool, others: Sequence[pl.Series]
    ) -> Any:
        """A frame of this kind, in which NaN stands for null if there may be any."""


class _Polars(Frame):
    def headers(self) -> list[str]:
        return list(self.native.columns)

    def layout(self) -> Hashable:
        return tuple(self.native.columns), tuple(map(type, self.native.dtypes))

    def plain_numbers(self) -> list[bool]:
        return [
            dtype.is_float() or (dtype.is_integer() and "128" not in str(dtype))
            for dtype in self.native.dtypes
        ]

    def matrix(self, positions: Sequence[int], rows: range) -> Floats:
        frame = self.native if len(rows) == len(self) else self.native.slice(rows.start, len(rows))
        if positions != range(frame.width):
            frame = pl.DataFrame(list(map(frame.to_series, positions)))
        if len(set(map(type, frame.dtypes))) > 1:  # Polars might choose Float32 for them all.
            frame = frame.cast(pl.Float64)
        return np.asarray(frame.to_numpy().T, np.float64)

    def columns(self, positions: Sequence[int]) -> tuple[list[pl.Series], dict[int, int]]:
        return list(map(self.native.to_series, positions)), {}

    def rows_at(self, positions: Integers) -> Any:
        return self.native[positions]

    def joined(
        self, output: OutputLayout, matrix: Floats, may_be_null: bool, others: Sequence[pl.Series]
    ) -> Any:
        new = [
            pl.Series(name, row, nan_to_null=may_be_null)
            for name, row in zip(output.numbers, matrix, strict=True)
        ]
        if output.is_each_kept:
            return self.native.hstack([*new, *others])
        columns = [*map(self.native.to_series, output.kept), *new, *others]
        # The constructor is slower on a wide frame, and given a list it renames a column whose name is empty.
        return columns[0].to_frame().hstack(columns[1:])


class _Arrow(Frame):
    def headers(self) -> list[str]:
        return list(self.native.column_names)

    def layout(self) -> Hashable:
        return bytes(self.native.schema.remove_metadata().serialize())

    def plain_numbers(self) -> list[bool]:
        return [pa.types.is_floating(kind) or pa.types.is_integer(kind) for kind in self.native.schema.types]

    def matrix(self, positions: Sequence[int], rows: range) -> Floats:
        table = pa.table(self.native.slice(rows.start, len(rows)).select(positions))
        matrix, start = np.empty((len(positions), len(rows))), 0
        for batch in table.to_batches():
            if len(set(batch.schema.types)) > 1:  # Arrow might choose Float32 for them all.
                batch = batch.cast(pa.schema((name, pa.float64()) for name in batch.column_names), safe=False)
            values = batch.to_tensor(null_to_nan=True, row_major=False).to_numpy().T
            if len(batch) == len(rows):
                return np.asarray(values, np.float64)
            matrix[:, start : start + len(batch)] = values
            start += len(batch)
        return matrix

    def columns(self, positions: Sequence[int]) -> tuple[list[pl.Series], dict[int, int]]:
        return _from_arrow([self.native.column(position) for position in positions], positions, len(self))

    def rows_at(self, positions: Integers) -> Any:
        return self.native.take(positions)

    def joined(
        self, output: OutputLayout, matrix: Floats, may_be_null: bool, others: Sequence[pl.Series]
    ) -> Any:
        new = [pa.array(row, from_pandas=True) if may_be_null else _wrapped(row) for row in matrix]
        if not output.kept and not others:
            schema = output.arrow_schema.with_metadata(self.native.schema.metadata or {})
            return type(self.native).from_arrays(new, schema=schema)
        kept = self.native if output.is_each_kept else self.native.select(output.kept)
        names, new = (
            [*output.numbers, *(column.name for column in others)],
            new + [column.to_arrow() for column in others],
        )
        if len(new) == 1:
            return kept.append_column(names[0], new[0])
        fields = [
            *kept.schema,
            *(pa.field(name, column.type) for name, column in zip(names, new, strict=True)),
        ]
        return type(kept).from_arrays([*kept.columns, *new], schema=pa.schema(fields, kept.schema.metadata))


def _wrapped(row: Floats) -> Any:
    return pa.Array.from_buffers(pa.float64(), len(row), [None, pa.py_buffer(row)])


class _Pandas(Frame):
    def headers(self) -> list[str]:
        return list(map(str, self.native.columns.tolist()))

    def index_names(self) -> tuple[str, ...]:
        return tuple(map(str, self.native.index.names))

    def layout(self) -> Hashable:
        return tuple(self.native.columns.tolist()), tuple(self.native.dtypes.to_numpy().tolist())

    def plain_numbers(self) -> list[bool]:
        return [dtype.kind in "fiu" and "Sparse" not in str(dtype) for dtype in self.native.dtypes]

    def matrix(self, positions: Sequence[int], rows: range) -> Floats:
        frame = self.native
        if positions != range(frame.shape[1]):
            frame = frame.iloc[
                :, slice(positions.start, positions.stop) if isinstance(positions, range) else positions
            ]
        if len(rows) < len(frame):
            frame = frame.iloc[rows.start : rows.stop]
        try:
            return _by_column(frame.to_numpy(np.float64))
        except (TypeError, ValueError):  # It has pandas's own NA. Looking for that takes a pass.
            return _by_column(frame.to_numpy(np.float64, na_value=np.nan))

    def columns(self, positions: Sequence[int]) -> tuple[list[pl.Series], dict[int, int]]:
        dtypes = self.native.dtypes.tolist()
        floats = [position for position in positions if dtypes[position] == _FLOAT]
        others = [position for position in positions if dtypes[position] != _FLOAT]
        arrays = [_arrow(self.native.iloc[:, position]) for position in others]
        converted, offsets = _from_arrow(arrays, others, len(self))
        by_position = dict(zip(others, converted, strict=True))
        if floats:
            matrix = self.matrix(as_run(floats), range(len(self)))
            gaps = np.isnan(matrix.min(axis=1, initial=0)).tolist()
            for position, row, has_gaps in zip(floats, matrix, gaps, strict=True):
                by_position[position] = pl.Series(row, nan_to_null=has_gaps)
        return [by_position[position] for position in positions], offsets

    def rows_at(self, positions: Integers) -> Any:
        return self.native.iloc[positions]

    def joined(
        self, output: OutputLayout, matrix: Floats, may_be_null: bool, others: Sequence[pl.Series]
    ) -> Any:
        pandas, frame = sys.modules["pandas"], self.native
        new = pandas.DataFrame(matrix.T, frame.index, output.pandas_headers.view(), copy=False)
        for column in others:
            new[column.name] = column.to_arrow().to_pandas().set_axis(frame.index)
        if output.kept:
            new = pandas.concat([frame if output.is_each_kept else frame.iloc[:, output.kept], new], axis=1)
        new.columns.name = frame.columns.name
        return new


class _Array(Frame):
    """Its result is only the new columns."""

    def __len__(self) -> int:
        return len(self.native.array)

    def headers(self) -> list[str]:
        return list(self.native.names)

    def layout(self) -> Hashable:
        return tuple(self.native.names), self.native.array.dtype

    def plain_numbers(self) -> list[bool]:
        return [self.native.array.dtype.kind in "fiu"] * len(self.native.names)

    def matrix(self, positions: Sequence[int], rows: range) -> Floats:
        array = self.native.array[rows.start : rows.stop]
        return _by_column(array if positions == range(array.shape[1]) else array[:, positions])

    def columns(self, positions: Sequence[int]) -> tuple[list[pl.Series], dict[int, int]]:
        # An array of objects has numbers in some columns and text in others.
        by_column = (self.native.array[:, position] for position in positions)
        return [
            pl.Series(cells.tolist() if cells.dtype == object else cells, strict=False) for cells in by_column
        ], {}

    def rows_at(self, positions: Integers) -> Any:
        return NamedArray(self.native.array[positions], self.native.names)

    def joined(
        self, output: OutputLayout, matrix: Floats, may_be_null: bool, others: Sequence[pl.Series]
    ) -> Any:
        return NamedArray.of(output, matrix, others)


def _by_column(array: np.ndarray) -> Floats:
    """The transpose, in Float64, with each of its rows in one piece."""
    is_ready = array.dtype == np.float64 and (array.strides[0] == 8 or len(array) < 2)
    return array.T if is_ready else np.ascontiguousarray(array.T, np.float64)


def as_run(positions: Sequence[int]) -> Sequence[int]:
    """As a range, if they follow each other. Those columns can be had without a copy."""
    run = range(positions[0], positions[-1] + 1) if positions else range(0)
    return run if list(run) == list(positions) else positions


def kind_of(data: Any) -> type[Frame] | None:
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(data, pandas.DataFrame):
        return _Pandas
    kinds = {pl.DataFrame: _Polars, pa.Table: _Arrow, pa.RecordBatch: _Arrow, NamedArray: _Array}
    return next((kind for native, kind in kinds.items() if isinstance(data, native)), None)


def _from_arrow(
    arrays: Sequence[Any], positions: Sequence[int], rows: int
) -> tuple[list[pl.Series], dict[int, int]]:
    if not arrays:
        return [], {}
    arrow = pa.table(list(arrays), names=list(map(str, positions)))
    schema, offsets = describe(arrow.schema, NAME)
    known = from_arrow(arrow.select([name for name in schema if schema[name] != pl.Object])).to_dict()
    columns = [
        known[name] if name in known else pl.Series([object()] * rows, dtype=pl.Object) for name in schema
    ]
    return columns, {int(name): offset for name, offset in offsets.items()}


def _arrow(column: Any) -> Any:
    if str(getattr(column.dtype, "categories", column).dtype).startswith("interval"):  # from pandas.cut
        column = column.astype("string")
    if str(column.dtype).startswith(("Sparse", ">")):  # Arrow takes neither sparse nor big-endian numbers.
        column = column.to_numpy()
        return pa.array(column.astype(column.dtype.newbyteorder("=")), from_pandas=True)
    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # Mixed objects. As text, the odd ones can be named.
        return pa.array(column.astype("string"), from_pandas=True)
