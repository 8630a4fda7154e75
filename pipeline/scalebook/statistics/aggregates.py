"""The statistics of one batch, as Polars aggregations.

Polars shares a long column's sum among its threads, and the last bits then vary from run to run. So each
column or group becomes one cell that holds all of its values, which one thread adds up in a fixed order.
A table of thousands of columns then needs no more calls than a table of one.
"""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
import polars as pl

from scalebook.numerics.arrays import Floats, Integers, Mask
from scalebook.numerics.moments import Moments

_CELLS_AT_ONCE = 2**19  # The deviations and their squares are copies, so this bounds their memory.
_SHORT_COLUMN = 256


def column_moments(matrix: Floats, weights: Floats | None, gaps: Mask) -> Moments:
    """An entry for each row of the matrix. `gaps` tells which may hold NaN. Weights must be positive."""
    table = Moments.empty(len(matrix)).table()
    step = max(_CELLS_AT_ONCE // matrix.shape[1], 1)
    for start in range(0, len(matrix), step):
        columns = slice(start, start + step)
        table[:, columns] = _array_moments(matrix[columns], weights, bool(gaps[columns].any()))
    return Moments(*table).centered()


def _array_moments(matrix: Floats, weights: Floats | None, has_gaps: bool) -> Floats:
    arrays = _arrays(matrix, has_gaps)
    counts = np.full(len(matrix), matrix.shape[1])
    if has_gaps:
        counts = pl.Series(~np.isnan(matrix)).arr.sum().to_numpy()
    weight_arrays = None
    if weights is not None:
        # Without gaps, one row of weights serves every column.
        observed_weights = np.where(np.isnan(matrix), np.nan, weights) if has_gaps else weights[None]
        weight_arrays = _arrays(observed_weights, has_gaps)
    extremes = arrays.arr.min(), arrays.arr.max()
    return _moments(arrays, weight_arrays, counts, extremes, partial(_array_sums, counts))


def _arrays(matrix: Floats, has_gaps: bool) -> pl.Series:
    """A cell for each row of the matrix. NaN would spoil a sum, so it becomes null."""
    return pl.Series(matrix.ravel(), nan_to_null=has_gaps).reshape(matrix.shape)


def _array_sums(counts: Integers, arrays: pl.Series) -> Floats:
    """`arr.sum` adds from left to right, and loses three digits on 100,000 values. `arr.mean` adds pairs."""
    if counts.max() <= _SHORT_COLUMN:
        return np.broadcast_to(arrays.arr.sum().to_numpy(), len(counts))
    return np.where(counts > 0, arrays.arr.mean().to_numpy() * counts, 0)


def group_moments(values: Floats, groups: Integers, count: int, weights: Floats | None) -> Moments:
    """An entry for each group. A missing value, or a negative group, counts for nothing."""
    columns = {"values": values} if weights is None else {"values": values, "weights": weights}
    grouped = _lists(np.where(np.isnan(values), -1, groups), columns)
    lists = grouped["values"]
    counts, extremes = lists.list.len().to_numpy(), (lists.list.min(), lists.list.max())
    table = Moments.empty(count).table()
    table[:, grouped["code"].to_numpy()] = _moments(
        lists, grouped.get_column("weights", default=None), counts, extremes, _list_sums
    )
    return Moments(*table).centered()


def _lists(codes: Integers, columns: Mapping[str, Floats]) -> pl.DataFrame:
    """A row for each code from 0 that occurs, with its values in the order of their rows."""
    return pl.DataFrame({"code": codes, **columns}).group_by("code").all().filter(pl.col("code") >= 0)


def _list_sums(lists: pl.Series) -> Floats:
    return lists.list.sum().to_numpy()


def _moments(
    values: pl.Series,
    weights: pl.Series | None,
    counts: Integers,
    extremes: tuple[pl.Series, pl.Series],
    sums_of: Callable[[pl.Series], Floats],
) -> Floats:
    """The fields of Moments. The sums are about a first mean: Polars' variance loses digits far from zero."""
    minimum = np.where(counts > 0, extremes[0].to_numpy(), np.inf)
    maximum = np.where(counts > 0, extremes[1].to_numpy(), -np.inf)
    weight = counts if weights is None else sums_of(weights)
    weight_squares = counts if weights is None else sums_of(weights * weights)
    origin = sums_of(values if weights is None else values * weights) / np.where(counts > 0, weight, 1)
    deviations = values - pl.Series(origin)
    weighted = deviations if weights is None else deviations * weights
    total, squares = sums_of(weighted), sums_of(weighted * deviations)
    return np.array([counts, weight, weight_squares, minimum, maximum, origin, total, squares])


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
        sums[name][grouped["code"].to_numpy()] = _list_sums(grouped[name])
    return sums
