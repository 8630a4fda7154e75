"""Rows of a hand-made table that are not data: units below the header, and the header again."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from scalebook.arrays import Mask
from scalebook.errors import DataError
from scalebook.read.batch import Batch
from scalebook.read.table import TAIL, unnamed
from scalebook.read.values import numbers


def is_units_row(batch: Batch, numeric: Sequence[str], drop: bool) -> bool:
    """Is the first row words where the rows below it have numbers?"""
    top = batch.apart().pick(np.arange(min(len(batch), TAIL)))
    values = numbers(top, numeric)[0]
    words = [fault.column for fault in top.faults if list(fault.rows) == [0]]
    if not words or len(batch) < 2 or not np.isnan(values[:, 0]).all():
        return False
    # With one numeric column, a bad first value looks the same. Digits beside it show that it is data.
    if any(isinstance(cell, str) and cell.strip()[:1].isdigit() for cell in batch.frame.row(0)):
        return False
    if drop:
        return True
    raise DataError(
        f"in {batch.table.name}, {batch.place(0)} looks like units or a second header row: column {words[0]} "
        f"has {batch.cell(words[0], 0)}, which is not a number",
        'If it is one, delete it or set data.units_row = "drop" (--units-row drop). If the text means '
        "missing, "
        "declare it in data.missing_values (--missing-value).",
    )


def header_rows(batch: Batch) -> Mask:
    """Files that were joined end to end repeat their header."""
    names = list(batch.table.schema)
    same = np.full(len(batch), len(names) > 1)
    for index, name in reversed(list(enumerate(names))):
        # After a BOM, the quotes around the first name are part of its text.
        text = unnamed(batch.frame.to_series(index)).cast(pl.String).str.strip_chars(' "\ufeff')
        same &= (text == name).fill_null(name == f"column_{index + 1}").to_numpy()
        if not same.any():
            break
    if same.any() and batch.table.titled:
        raise DataError(
            f"in {batch.table.name}, {batch.place(int(np.argmax(same)))} repeats the header, so a title may "
            "repeat too",
            "Delete what is repeated, or keep each export as its own file in one folder.",
        )
    return np.asarray(same)
