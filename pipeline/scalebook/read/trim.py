"""Rows of a hand-made table that are not data: units below the header, and totals at the foot."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from scalebook.arrays import Floats, Mask
from scalebook.errors import DataError
from scalebook.phrases import quoted
from scalebook.read.batch import Batch
from scalebook.read.table import TAIL, unnamed
from scalebook.read.values import numbers

_SUBTOTAL = r"(?i)^\s*(sub-? ?totals?|grand totals?|zwischensumme|sous-total)\b"
_TOTAL = (
    r"(?i)^\s*((grand )?total(s|e|en)?|totaal|sum(me|a)?|gesamt(summe)?|insgesamt|average|mean)\b|^合计|^合計"
)

_GROUP_TOTAL = "(?i) (total|totaal|totale|ergebnis|summe)$|^(total|somme|summe) "


def _peek(batch: Batch, numeric: Sequence[str]) -> tuple[Floats, Batch]:
    """Numbers, with their faults kept apart from the job's."""
    apart = replace(batch, faults=[])
    return numbers(apart, numeric)[0], apart


def is_units_row(batch: Batch, numeric: Sequence[str], drop: bool) -> bool:
    """Is the first row words where the rows below it have numbers?"""
    values, top = _peek(batch.pick(np.arange(min(len(batch), TAIL))), numeric)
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


def totals_rows(
    batch: Batch,
    above: Sequence[object] | None,
    numeric: Sequence[str],
    last: bool,
    whole: Callable[[], Iterator[Batch]],
    drop: bool,
) -> Mask:
    """Subtotals anywhere, by their label. Totals at the foot, by their label or by their sums."""
    first = unnamed(batch.frame.to_series(0))
    found = np.zeros(len(batch), bool)
    if first.dtype == pl.String:
        found |= first.str.contains(_SUBTOTAL).fill_null(False).to_numpy()
    found[list(_group_totals(batch, above, numeric))] = True
    if last and len(batch) > 1:
        for row, bare in _labelled(batch):
            blanks = _new_blanks(batch, row)
            found[row] |= (bare and row >= 10) or blanks or _adds_up(batch, numeric, row, whole, 1)
        row = len(batch) - 1
        # Without a label, small tables add up by chance: 1, 2, 3.
        if not found.any() and (row >= 10 or (row >= 3 and _new_blanks(batch, row))):
            needed = max(1 if _new_blanks(batch, row) else 2, len(numeric) // 2)
            found[row] = _adds_up(batch, numeric, row, whole, needed)
    if drop or not found.any():
        return found
    row = int(np.argmax(found))
    cells = zip(batch.frame.columns, batch.frame.row(row), strict=True)
    column, value = next((name, cell) for name, cell in cells if cell is not None)
    raise DataError(
        f"in {batch.table.name}, {batch.place(row)} looks like a totals row: column {column} has "
        f"{quoted(value)}",
        'Delete it or set data.totals_row = "drop" (--totals-row drop). If it is data, set "keep".',
    )


def _group_totals(batch: Batch, above: Sequence[object] | None, numeric: Sequence[str]) -> Iterator[int]:
    """Rows such as "north Total" below the rows of north, as Excel's subtotals and pivot tables have."""
    skipped = set(numeric)
    for index, cells in enumerate(map(unnamed, batch.frame)):
        if cells.dtype != pl.String or batch.frame.columns[index] in skipped:
            continue
        if not len(rows := cells.str.contains(_GROUP_TOTAL).arg_true()):
            continue
        labels, values = cells.forward_fill().to_list(), _peek(batch, numeric)[0]
        for row in rows:
            group, start = re.sub(_GROUP_TOTAL, "", labels[row]), row
            while start and labels[start - 1] in (group, None):
                start -= 1
            sums = np.nansum(values[:, start:row], axis=1)
            # The name of a product may end in Total too, so the row must add up, where that can be seen.
            adds_up = (
                start < row and ((sums != 0) & np.isclose(values[:, row], sums, rtol=1e-4, atol=0)).any()
            )
            if adds_up or (not start and above and above[index] in (group, None)):
                yield row


def _labelled(batch: Batch) -> Iterator[tuple[int, bool]]:
    """Last rows whose first text is a word for a total that no other row has there.

    With each, whether the word stands alone: Total Logistics Ltd is a customer.
    """
    for row in range(max(len(batch) - 4, 1), len(batch)):
        cells = zip(map(unnamed, batch.frame), batch.frame.row(row), strict=True)
        column, label = next(((column, cell) for column, cell in cells if cell is not None), (None, None))
        if column is not None and isinstance(label, str):
            worded = column.slice(0, row + 1).str.contains(_TOTAL)
            if worded[row] and not worded.slice(0, max(row - 3, 1)).any() and (column == label).sum() == 1:
                yield row, not any(map(str.isalpha, re.sub(_TOTAL, "", label)))


def _new_blanks(batch: Batch, row: int) -> bool:
    """Has this row a blank in a column that is filled above it?"""
    cells = zip(map(unnamed, batch.frame), batch.frame.row(row), strict=True)
    return any(cell is None and not column.slice(0, row).has_nulls() for column, cell in cells)


def _adds_up(
    batch: Batch, numeric: Sequence[str], row: int, whole: Callable[[], Iterator[Batch]], needed: int
) -> bool:
    near, _ = _peek(batch.pick(np.arange(max(row - 200, 0), row + 1)), numeric)
    claimed = near[:, -1]
    # A sum stands out from its parts. Only then is the file worth reading again.
    stands_out = np.abs(claimed) > np.nan_to_num(np.abs(near[:, :-1])).max(axis=1)
    if stands_out.sum() < needed:
        return False
    sums = np.zeros(len(numeric))
    for part in whole():
        above = np.flatnonzero(np.asarray(part.places) < batch.places[row])
        sums += np.nansum(_peek(part.pick(above), numeric)[0], axis=1)
    return int((stands_out & np.isclose(claimed, sums, rtol=1e-4, atol=0)).sum()) >= needed
