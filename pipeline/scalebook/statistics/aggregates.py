"""The statistics of one batch, as Polars aggregations.

A query shares a sum among Polars' threads, and its last bits then vary from run to run. A series of one
chunk, or a cell that holds a list, is added up by one thread in a fixed order. So only those are summed here.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from scalebook.numerics.arrays import Floats, Integers, Mask
from scalebook.numerics.moments import Moments

_MANY_COLUMNS = 16
_ROWS_PER_COLUMN = 64
_CELLS_AT_ONCE = 2**19  # The deviations and their squares are copies, so this bounds their memory.


def column_moments(matrix: Floats, weights: Floats | None, gaps: Mask) -> Moments:
    """An entry for each row of the matrix. `gaps` tells which may hold NaN. Weights must be positive."""
    table = np.zeros((8, len(matrix)))
    # A series for each column is quickest, unless the columns are many and short. Then Python's time counts.
    if len(matrix) <= _MANY_COLUMNS or matrix.shape[1] >= _ROWS_PER_COLUMN * len(matrix):
        for index, column in enumerate(matrix):
            table[:, index] = _of_series(column, weights, gaps[index])
    else:
        step = max(_CELLS_AT_ONCE // matrix.shape[1], 1)
        for start in range(0, len(matrix), step):
            columns = slice(start, start + step)
            table[:, columns] = _of_arrays(matrix[columns], weights, bool(gaps[columns].any()))
    return _moments(table)


def _of_series(column: Floats, weights: Floats | None, has_gaps: bool) -> list[Any]:
    values = pl.Series(column)
    by_row = None if weights is None else pl.Series(weights)
    if has_gaps:
        is_observed = pl.Series(~np.isnan(column))
        values = values.filter(is_observed)
        by_row = None if by_row is None else by_row.filter(is_observed)
    if not len(values):
        return [0] * 8
    return _fields(values, by_row, len(values), values.min(), values.max(), pl.Series.sum)


def _of_arrays(matrix: Floats, weights: Floats | None, has_gaps: bool) -> list[Any]:
    """Each column is one cell of a series. NaN would spoil a sum, so it becomes null."""
    values = pl.Series(matrix.ravel(), nan_to_null=has_gaps).reshape(matrix.shape)
    count = pl.Series(~np.isnan(matrix)).arr.sum() if has_gaps else pl.Series([matrix.shape[1]] * len(matrix))
    by_row = None
    if weights is not None:
        # Without gaps, one cell of weights serves every column.
        cells = np.where(np.isnan(matrix), np.nan, weights) if has_gaps else weights[None]
        by_row = pl.Series(cells.ravel(), nan_to_null=has_gaps).reshape(cells.shape)
    return _fields(values, by_row, count, values.arr.min(), values.arr.max(), partial(_array_sums, count))


def _array_sums(count: pl.Series, arrays: pl.Series) -> pl.Series:
    """`arr.sum` adds from left to right, and loses three digits on 100,000 values. `arr.mean` adds pairs."""
    return arrays.arr.mean() * count


def group_moments(values: Floats, groups: Integers, count: int, weights: Floats | None) -> Moments:
    """An entry for each group. A missing value, or a negative group, counts for nothing."""
    columns = {"values": values} if weights is None else {"values": values, "weights": weights}
    grouped = _lists(np.where(np.isnan(values), -1, groups), columns).filter(pl.col("code") >= 0)
    lists, by_row = grouped["values"], grouped.get_column("weights", default=None)
    fields = _fields(lists, by_row, lists.list.len(), lists.list.min(), lists.list.max(), _list_sums)
    table = np.zeros((8, count))
    table[:, grouped["code"].to_numpy()] = fields
    return _moments(table)


def _lists(codes: Integers, columns: Mapping[str, Floats]) -> pl.DataFrame:
    """A row for each code that occurs, with its values in the order of their rows."""
    return pl.DataFrame({"code": codes, **columns}).group_by("code").all()


def _list_sums(lists: pl.Series) -> pl.Series:
    return lists.list.sum()


def _fields(
    values: pl.Series, weights: pl.Series | None, count: Any, low: Any, high: Any, sum_of: Callable[..., Any]
) -> list[Any]:
    """Those of Moments. The sums are about a first mean: Polars' own variance loses digits far from zero."""
    weight = count if weights is None else sum_of(weights)
    weight_squares = count if weights is None else sum_of(weights * weights)
    origin = sum_of(values if weights is None else values * weights) / weight
    deviations = values - origin
    weighted = deviations if weights is None else deviations * weights
    fields = [
        count,
        weight,
        weight_squares,
        low,
        high,
        origin,
        sum_of(weighted),
        sum_of(weighted * deviations),
    ]
    return [field.to_numpy() if isinstance(field, pl.Series) else field for field in fields]


def _moments(table: Floats) -> Moments:
    has_values = table[0] > 0
    return Moments(*np.where(has_values, table, Moments.empty(1).table())).centered()


def code_counts(codes: Integers, size: int) -> Integers:
    """The rows that have each code from 0."""
    present, rows = pl.Series("code", codes).value_counts().get_columns()
    counts = np.zeros(size, np.int64)
    counts[present.to_numpy()] = rows.to_numpy()
    return counts


def code_sums(codes: Integers, size: int, columns: Mapping[str, Floats]) -> dict[str, Floats]:
    """Each column's sum at each code from 0."""
    grouped = _lists(codes, columns)
    sums = {name: np.zeros(size) for name in columns}
    for name in columns:
        sums[name][grouped["code"].to_numpy()] = _list_sums(grouped[name]).to_numpy()
    return sums
