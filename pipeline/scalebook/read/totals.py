"""Rows of totals in a hand-made table: subtotals anywhere, and sums or averages at the foot."""

import re
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import polars as pl

from scalebook.arrays import Floats, Mask
from scalebook.errors import DataError
from scalebook.phrases import quoted
from scalebook.read.batch import Batch
from scalebook.read.table import unnamed
from scalebook.read.values import numbers

_SUBTOTAL = r"(?i)^\s*(sub-? ?totals?|grand totals?|zwischensumme|sous-total)\b"
_TOTAL = (
    r"(?i)^\s*((grand )?total(s|e|en)?|totaal|sum(me|a)?|gesamt(summe|ergebnis)?|insgesamt|average|mean)\b"
    "|^合计|^合計"
)
_GROUP_TOTAL = "(?i)( -)? ((sub-?)?totale?|totaal|ergebnis|summe)$|^(total( for)?|totaal|somme|summe) "
# A labelled row may have been rounded for display. One without a label must be nearly exact.
_ROUNDED, _EXACT = 1e-2, 1e-4

Whole = Callable[[], Iterator[Batch]]


def totals_rows(
    batch: Batch, above: Batch | None, numeric: Sequence[str], last: bool, whole: Whole, drop: bool
) -> Mask:
    """`above` is the batch before this one, and `whole` reads the table again."""
    first = unnamed(batch.frame.to_series(0))
    found = np.zeros(len(batch), bool)
    if first.dtype == pl.String:
        found |= first.str.contains(_SUBTOTAL).fill_null(False).to_numpy()
    found[list(_group_totals(batch, above, numeric))] = True
    if last and len(batch) > 1:
        _mark_foot(batch, numeric, whole, found)
    if found.any() and not drop:
        remedy = 'Delete it or set data.totals_row = "drop" (--totals-row drop). If it is data, set "keep".'
        raise _refusal(batch, int(np.argmax(found)), remedy)
    return found


def _refusal(batch: Batch, row: int, remedy: str) -> DataError:
    cells = [
        pair for pair in zip(batch.frame.columns, batch.frame.row(row), strict=True) if pair[1] is not None
    ]
    worded = (pair for pair in cells if re.search(_GROUP_TOTAL, str(pair[1])))
    column, value = next(worded, cells[0])
    where = f"in {batch.table.name}, {batch.place(row)}"
    return DataError(f"{where} looks like a totals row: column {column} has {quoted(value)}", remedy)


def _group_totals(batch: Batch, above: Batch | None, numeric: Sequence[str]) -> Iterator[int]:
    """Rows such as "north Total" below the rows of north, as Excel's subtotals and pivot tables have."""
    skipped, parts = set(numeric), [batch] if above is None else [above, batch]
    before, values = 0 if above is None else len(above), None
    for name, dtype in batch.frame.schema.items():
        if dtype != pl.String or name in skipped:
            continue
        if not len(rows := batch.column(name).str.contains(_GROUP_TOTAL).arg_true()):
            continue
        labels = pl.concat([part.column(name) for part in parts]).forward_fill().to_list()
        for row in rows + before:
            group, start = re.sub(_GROUP_TOTAL, "", labels[row]), row
            while start and labels[start - 1] == group:
                start -= 1
            if start == row:
                continue
            values = np.hstack([_peek(part, numeric) for part in parts]) if values is None else values
            # A product's name may end in Total too, so the row must add up, if its group's start is here.
            if (before and not start) or _sums_up(values[:, row], values[:, start:row]):
                yield row - before


def _sums_up(claimed: Floats, rows: Floats) -> bool:
    """Are most of the numbers that are given the sums, or the means, of the rows?"""
    sums, counts = np.nansum(rows, axis=1), (~np.isnan(rows)).sum(axis=1)
    fits = _near(claimed, sums, _ROUNDED) | _near(claimed, sums / np.maximum(counts, 1), _ROUNDED)
    given = (~np.isnan(claimed)).sum()
    # A subtotal of some other column leaves these blank.
    return bool(2 * fits.sum() > given if given else counts.any())


def _peek(batch: Batch, numeric: Sequence[str]) -> Floats:
    return numbers(batch.apart(), numeric)[0]


def _near(claimed: Floats, expected: Floats, tolerance: float) -> Mask:
    return np.asarray(np.isclose(claimed, expected, rtol=tolerance, atol=0))


def _mark_foot(batch: Batch, numeric: Sequence[str], whole: Whole, found: Mask) -> None:
    last, subtotals = len(batch) - 1, found.any()
    if subtotals and any(isinstance(cell, str) and re.search(_TOTAL, cell) for cell in batch.frame.row(last)):
        found[last] = True
    for row, label in reversed(list(_labelled(batch))):
        bare = not any(map(str.isalpha, re.sub(_TOTAL, "", label)))
        if found[row] or (bare and row >= 10) or _new_blanks(batch, row):
            found[row] = True
            continue
        sums, counts = _sums_above(batch, numeric, row, whole)
        claimed, means = _peek(batch.pick(np.array([row])), numeric)[:, 0], sums / np.maximum(counts, 1)
        averaged = _near(claimed, means, _ROUNDED) & bool(re.match(r"(?i)\s*(average|mean)", label))
        found[row] = ((_near(claimed, sums, _ROUNDED) & (counts > 1)) | averaged).any()
        # Total Logistics Ltd may be a customer. With no data below it, nothing tells.
        if not found[row] and row >= 10 and found[row + 1 :].all():
            raise _refusal(
                batch, row, 'It does not add up. Delete it or, if it is data, set data.totals_row = "keep".'
            )
    # Without a label, small tables add up by chance: 1, 2, 3.
    if not found[last] and (last >= 10 or (last >= 3 and _new_blanks(batch, last))):
        needed = max(1 if _new_blanks(batch, last) else 2, len(numeric) // 2)
        near = _peek(batch.pick(np.arange(max(last - 200, 0), last + 1)), numeric)
        # A sum stands out from its parts. Only then is the file worth reading again.
        stands_out = np.abs(near[:, -1]) > np.nan_to_num(np.abs(near[:, :-1])).max(axis=1)
        if stands_out.sum() >= needed:
            sums = _sums_above(batch, numeric, last, whole)[0] / (2 if subtotals else 1)
            found[last] = (stands_out & _near(near[:, -1], sums, _EXACT)).sum() >= needed


def _labelled(batch: Batch) -> Iterator[tuple[int, str]]:
    """Last rows whose first text is a word for a total that no other row has there."""
    for row in range(max(len(batch) - 4, 1), len(batch)):
        cells = zip(map(unnamed, batch.frame), batch.frame.row(row), strict=True)
        column, label = next(((column, cell) for column, cell in cells if cell is not None), (None, None))
        if column is not None and isinstance(label, str):
            worded = column.slice(0, row + 1).str.contains(_TOTAL)
            if worded[row] and not worded.slice(0, max(row - 3, 1)).any() and (column == label).sum() == 1:
                yield row, label


def _new_blanks(batch: Batch, row: int) -> bool:
    """Has this row a blank in a column that is filled above it?"""
    cells = zip(map(unnamed, batch.frame), batch.frame.row(row), strict=True)
    return any(cell is None and not column.slice(0, row).has_nulls() for column, cell in cells)


def _sums_above(batch: Batch, numeric: Sequence[str], row: int, whole: Whole) -> tuple[Floats, Floats]:
    """Each column's sum and count, over the whole table down to this row."""
    sums, counts = np.zeros(len(numeric)), np.zeros(len(numeric))
    for part in whole():
        values = _peek(part.pick(np.flatnonzero(np.asarray(part.places) < batch.places[row])), numeric)
        sums += np.nansum(values, axis=1)
        counts += (~np.isnan(values)).sum(axis=1)
    return sums, counts
