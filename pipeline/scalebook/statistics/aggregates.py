"""The statistics of one batch, as Polars aggregations.

A query shares a sum among Polars' threads, and its last bits then vary from run to run. A series of one
chunk, or a cell that holds a list, is added up by one thread in a fixed order. So only those are summed here.
"""

from collections.abc import Mapping

import numpy as np
import polars as pl

from scalebook.numerics.arrays import Floats, Integers, Mask, new_matrix
from scalebook.numerics.moments import Moments

_CELLS_AT_ONCE = 2**19  # The deviations are copies, so this bounds their memory.
_SHORT = 2**8  # So many values can be added from left to right without losing a digit.
_ARRAYS = pl.col("values").arr


def column_moments(matrix: Floats, weights: Floats | None, gaps: Mask) -> Moments:
    """An entry for each row of the matrix. `gaps` tells which may hold NaN. Weights must be positive."""
    table = np.zeros((8, len(matrix)))
    step = max(_CELLS_AT_ONCE // max(matrix.shape[1], 1), 1)
    for start in range(0, len(matrix) if matrix.size else 0, step):
        columns = slice(start, start + step)
        table[:, columns] = _fields(matrix[columns], weights, bool(gaps[columns].any()))
    return _moments(table)


def _fields(matrix: Floats, weights: Floats | None, has_gaps: bool) -> list[Floats]:
    """Those of Moments. The sums are about a first mean: Polars' own variance loses digits far from zero."""
    values = np.ascontiguousarray(matrix)
    count = np.full(len(values), float(values.shape[1]))
    if has_gaps:
        count = pl.Series(~np.isnan(values)).arr.sum().cast(pl.Float64).to_numpy()

    def sums(terms: Floats) -> Floats:
        # `arr.sum` loses three digits on 100,000 values. `arr.mean` adds pairs, and so loses none.
        if terms.shape[1] <= _SHORT:
            return _aggregated(terms, has_gaps, _ARRAYS.sum())[0]
        return np.asarray(_aggregated(terms, has_gaps, _ARRAYS.mean())[0] * count)

    low, high, origin = _aggregated(values, has_gaps, _ARRAYS.min(), _ARRAYS.max(), _ARRAYS.mean())
    weight = weight_squares = count
    if weights is not None:
        weight, weight_squares = _weight_sums(values, weights, has_gaps)
        with np.errstate(invalid="ignore"):  # A column may have no value at all.
            origin = sums(values * weights) / weight
    deviations = np.subtract(values, origin[:, None], out=new_matrix(*values.shape))
    if weights is None and values.shape[1] > _SHORT:
        # Near zero the variance keeps its digits, and it spares a pass that squares the deviations.
        mean, variance = _aggregated(deviations, has_gaps, _ARRAYS.mean(), _ARRAYS.var(ddof=0))
        total, squares = mean * count, (variance + mean**2) * count
    else:
        weighted = deviations if weights is None else deviations * weights
        total, squares = sums(weighted), sums(weighted * deviations)
    return [count, weight, weight_squares, low, high, origin, total, squares]


def _aggregated(matrix: Floats, has_gaps: bool, *aggregations: pl.Expr) -> list[Floats]:
    """Each row of the matrix is one cell of a series. NaN would spoil a sum, so it becomes null."""
    cells = pl.Series("values", matrix.ravel(), nan_to_null=has_gaps).reshape(matrix.shape)
    named = [aggregation.alias(str(index)) for index, aggregation in enumerate(aggregations)]
    return [results.to_numpy() for results in cells.to_frame().select(named)]


def _weight_sums(matrix: Floats, weights: Floats, has_gaps: bool) -> Floats:
    """For each column, the sum of the weights of its observed values, and that of their squares."""
    observed = [weights[~np.isnan(column)] for column in matrix] if has_gaps else [weights]
    sums = [(pl.Series(by_row).sum(), pl.Series(by_row**2).sum()) for by_row in observed]
    return np.broadcast_to(np.array(sums, np.float64).T, (2, len(matrix)))


def group_moments(values: Floats, groups: Integers, count: int, weights: Floats | None) -> Moments:
    """An entry for each group. A missing value, or a negative group, counts for nothing."""
    columns = {"values": values, "weights": np.ones(len(values)) if weights is None else weights}
    grouped = _lists(np.where(np.isnan(values), -1, groups), columns).filter(pl.col("code") >= 0)
    lists, by_row = grouped["values"], grouped["weights"]
    weight = by_row.list.sum()
    origin = (lists * by_row).list.sum() / weight
    deviations = lists - origin
    weighted = deviations * by_row
    fields = [
        lists.list.len(),
        weight,
        (by_row * by_row).list.sum(),
        lists.list.min(),
        lists.list.max(),
        origin,
        weighted.list.sum(),
        (weighted * deviations).list.sum(),
    ]
    table = np.zeros((8, count))
    table[:, grouped["code"].to_numpy()] = [field.to_numpy() for field in fields]
    return _moments(table)


def _lists(codes: Integers, columns: Mapping[str, Floats]) -> pl.DataFrame:
    """A row for each code that occurs, with its values in the order of their rows."""
    return pl.DataFrame({"code": codes, **columns}).group_by("code").all()


def _moments(table: Floats) -> Moments:
    has_values = table[0] > 0
    return Moments(*np.where(has_values, table, Moments.empty(1).table())).centered()


def mask_count(is_counted: Mask) -> int:
    return int(pl.Series(is_counted).sum())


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
        sums[name][grouped["code"].to_numpy()] = grouped[name].list.sum().to_numpy()
    return sums
