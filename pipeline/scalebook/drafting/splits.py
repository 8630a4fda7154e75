"""The splits that the data allows, best first."""

from collections.abc import Iterator, Mapping
from datetime import date, timedelta

import numpy as np
import polars as pl

from scalebook.config import Reading, Split
from scalebook.drafting.column import Column
from scalebook.drafting.names import hints_at
from scalebook.drafting.profile import Profile
from scalebook.drafting.roles import Role
from scalebook.numerics.arrays import Integers, Mask
from scalebook.sources.columnar import FrameTable
from scalebook.sources.contract import Contract
from scalebook.sources.tasks import Inputs, batches
from scalebook.split.labels import Splitter

_MICROSECONDS_A_DAY = 86_400e6
_MOST_WITHOUT_KEY = 1 / 3  # The draft leaves those rows out.


def splits_for(profile: Profile, roles: Mapping[str, Role], target: Column | None) -> Iterator[Split]:
    """An id that repeats ties rows together, which any split but the file's own would leak."""
    columns = {column.name: column for column in profile.columns}
    for name, role in roles.items():
        if role.kind == "side" and not columns[name].tally.missing:
            yield Split(method="column", column=name)
    keys = {name: role.rows_per_value > 1 for name, role in roles.items() if role.is_key}
    for name, repeats in keys.items():
        if repeats and columns[name].tally.missing <= _MOST_WITHOUT_KEY * profile.rows:
            yield Split(method="key", key=(name,))
    unique = [name for name, repeats in keys.items() if not repeats and not columns[name].tally.missing]
    # A bare counter says less about the rows than a date does.
    named = [name for name in unique if hints_at(name, "id") or not columns[name].is_number]
    yield from (Split(method="key", key=(name,)) for name in named[:1])
    yield from splits_by_time(profile, roles, target)
    yield from (Split(method="key", key=(name,)) for name in unique[:1] if name not in named)
    yield Split(method="random")
    yield Split(method="none")


def splits_by_time(profile: Profile, roles: Mapping[str, Role], target: Column | None) -> Iterator[Split]:
    """Each validates on about the last fifth of the rows with a target. The latest date comes first."""
    dates = [
        column for column in profile.columns if column is not target and roles[column.name].kind == "date"
    ]
    complete = [column for column in dates if not column.tally.missing and not column.tally.problem]
    for column in sorted(complete, key=lambda column: (column.is_number, -np.median(column.values)))[:2]:
        times = column.values[target.is_present] if target else column.values
        days, rows = np.unique(
            times if column.is_number else times // _MICROSECONDS_A_DAY, return_counts=True
        )
        if len(days) > 1:
            first = float(days[max(np.searchsorted(np.cumsum(rows), 0.8 * rows.sum()), 1)])
            start = first if column.is_number else date(1970, 1, 1) + timedelta(first)
            yield Split(method="time", column=column.name, validation_from=start)


def sides_of(rule: Split, profile: Profile, is_chosen: Mask) -> Integers:
    """For each chosen row of the sample, the side that a run will give it."""
    if rule.method == "none":
        return np.zeros(is_chosen.sum(), np.int64)
    if rule.method == "random":
        # A random split hashes the numbers that the rows have once `where` has chosen them.
        numbers = profile.row_numbers[is_chosen]
        cells = pl.Series(np.argsort(np.argsort(numbers)) if profile.is_complete else numbers)
    else:
        column = next(column for column in profile.columns if column.name in (*rule.key, rule.column))
        cells = column.at(is_chosen).cells
        if column.format.kind == "date":
            cells = cells.cast(pl.Int64).cast(pl.Datetime("us"))
    changes = {"column": "by"} if rule.column is not None else {"method": "key", "key": ("by",)}
    source = Inputs.of_table(FrameTable(cells.to_frame("by")), Contract(()), Reading())
    splitter = Splitter(rule.model_copy(update=changes))
    sides = [splitter.label(batch).side for task in source.tasks(["by"], 2**17) for batch in batches(task)]
    return np.concatenate(sides)
