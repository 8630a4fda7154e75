"""Rows of totals in a hand-made table. A label marks them wherever it stands, if its rows add up."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from scalebook.errors import DataError
from scalebook.numerics.arrays import Floats, Mask
from scalebook.phrases import quoted
from scalebook.read.batch import Batch
from scalebook.read.values import numbers

_SUM = "(sub-? ?|grand |sous-)?total(s|e|en)?|totaal|(zwischen)?summe|somme|gesamt(summe|ergebnis)?|insgesamt"
_WORD = f"({_SUM}|suma?|ergebnis|average|mean)"
_LABEL = rf"(?i)^\W*{_WORD}\b|\b{_WORD}\W*$|^(合计|合計)"
_CERTAIN = r"(?i)\W*(sub-? ?total|grand total|zwischensumme|sous-total)"
_BARE = rf"(?i)[\W\d]*({_SUM}|合计|合計)[\W\d]*"
_ROUNDED, _EXACT = 1e-2, 1e-4  # A labelled row may be rounded for display. One without a label may not.
_EXAMINED = 5_000  # labelled rows; those after them follow the others of their column
_FEW_ROWS = 10  # So few rows can look like anything by chance.


@dataclass(frozen=True)
class _Row:
    column: str
    label: str
    place: int
    number: int  # among all rows
    blanks: float  # the share of its cells
    claimed: Floats
    above: Floats  # each column's sum over the rows above that have no label; then the counts


@dataclass(frozen=True)
class Totals:
    places: Collection[int]
    columns: Collection[str]  # in which every label is a total's

    def among(self, batch: Batch, drop: bool) -> Mask:
        found = np.isin(batch.places, list(self.places))
        for name in self.columns:
            found |= _labelled(batch, name)
        if found.any() and not drop:
            row = int(np.argmax(found))
            cells = [pair for pair in batch.frame.row(row, named=True).items() if pair[1] is not None]
            column, label = next((pair for pair in cells if re.search(_LABEL, str(pair[1]))), cells[0])
            remedy = (
                'Delete it or set data.totals_row = "drop" (--totals-row drop). If it is data, set "keep".'
            )
            raise _refusal(batch, batch.places[row], column, label, remedy)
        return found


def _refusal(batch: Batch, place: int, column: str, label: object, remedy: str) -> DataError:
    where = f"in {batch.table.name}, {batch.table.place} {place:,}"
    return DataError(f"{where} looks like a totals row: column {column} has {quoted(label)}", remedy)


def _labelled(batch: Batch, name: str) -> Mask:
    cells = batch.column(name)
    return (
        cells.str.contains(_LABEL).fill_null(False).to_numpy()
        if cells.dtype == pl.String
        else np.zeros(len(cells), bool)
    )


def may_have_totals(batch: Batch, numeric: Sequence[str], last: bool) -> bool:
    """Only then is the table worth reading again. A sum without a label stands out from its parts."""
    if any(_labelled(batch, name).any() for name, dtype in batch.frame.schema.items() if dtype == pl.String):
        return True
    if not last or len(batch) < 4:
        return False
    foot = replace(batch.apart(), frame=batch.frame.tail(200), places=batch.places[-200:])
    sizes = np.nan_to_num(np.abs(numbers(foot, numeric)[0]))
    return bool((sizes[:, -1] > sizes[:, :-1].max(axis=1)).sum() >= _needed(batch, numeric))


def _needed(batch: Batch, numeric: Sequence[str]) -> float:
    """How many columns of an unlabelled last row must be sums. Small tables add up by chance: 1, 2, 3."""
    if any(cells[-1] is None and cells.null_count() == 1 for cells in batch.frame):
        return max(len(numeric) // 2, 1)
    return max(len(numeric) // 2, 2) if len(batch) > _FEW_ROWS else np.inf


def find_totals(batches: Iterable[Batch], numeric: Sequence[str], categories: Collection[str]) -> Totals:
    rows: list[_Row] = []
    whole, height = np.zeros((2, len(numeric))), 0
    for batch in filter(len, batches):
        labels = {name: mask for name in batch.frame.columns if (mask := _labelled(batch, name)).any()}
        marked = np.any([np.zeros(len(batch), bool), *labels.values()], axis=0)
        values = numbers(batch, numeric)[0]
        counted = ~np.isnan(values) & ~marked
        running = whole[..., None] + np.cumsum([np.where(counted, values, 0), counted], axis=-1)
        del rows[_EXAMINED:]
        for row in np.flatnonzero(marked).tolist():
            if len(rows) < _EXAMINED or row >= len(batch) - 4:
                column = next(name for name in labels if labels[name][row])
                cells = batch.frame.row(row, named=True)
                blanks = list(cells.values()).count(None) / len(cells)
                figures = values[:, row].copy(), running[..., row].copy()
                rows.append(
                    _Row(column, cells[column], int(batch.places[row]), height + row, blanks, *figures)
                )
        whole, height = running[..., -1], height + len(batch)

    verdicts: dict[tuple[str, str | None], list[bool]] = {}
    for index, one in enumerate(rows):
        for key in ((one.column, one.label), (one.column, None)):
            verdicts.setdefault(key, []).append(any(_adds_up(one, run) for run in _runs(rows, index, whole)))
    places = set()
    for one in rows:
        fits, at_edge = verdicts[one.column, one.label], one.number in (0, height - 1)
        alone = len(fits) == 1 and (height > _FEW_ROWS or one.blanks > 0)
        bare = alone and re.fullmatch(_BARE, one.label) and (at_edge or one.column not in categories)
        if np.mean(fits) >= 0.9 or bare or re.match(_CERTAIN, one.label):
            places.add(one.place)
        elif alone and one.number == height - 1 and re.match(rf"(?i)({_SUM})\b", one.label):
            # Total Logistics Ltd may be a customer. With no record below it, nothing tells.
            remedy = 'It does not add up. Delete it or, if it is data, set data.totals_row = "keep".'
            raise _refusal(batch, one.place, one.column, one.label, remedy)
    last = values[:, -1]
    if not marked[-1] and (np.isclose(last, whole[0] - last, _EXACT, 0) & (last != 0)).sum() >= _needed(
        batch, numeric
    ):
        places.add(int(batch.places[-1]))
    columns = [key[0] for key, fits in verdicts.items() if key[1] is None and np.mean(fits) >= 0.9]
    return Totals(places, columns if len(rows) >= _EXAMINED else ())


def _runs(rows: Sequence[_Row], index: int, whole: Floats) -> Iterator[Floats]:
    """The sums and counts of the rows that a label may be about: those above it, below it, or all."""
    own = rows[index].above
    yield from (own, (rows[index + 1].above if index + 1 < len(rows) else whole) - own)
    if re.match(rf"(?i)\W*{_WORD}", rows[index].label):
        yield whole
    # A total that directly follows a subtotal spans several groups.
    nested = index > 0 and rows[index - 1].number == rows[index].number - 1
    yield from (own - earlier.above for earlier in rows[max(index - (100 if nested else 1), 0) : index])


def _adds_up(row: _Row, run: Floats) -> bool:
    (sums, counts), given = run, ~np.isnan(row.claimed)
    if not given.any():  # It may be the subtotal of a column that is not read.
        return bool(counts.any()) and row.blanks > 0 and bool(re.search(rf"(?i)(^|\s)({_SUM})$", row.label))
    is_mean = bool(re.search("(?i)average|mean", row.label))
    fits = np.isclose(row.claimed, sums / np.maximum(counts, 1) if is_mean else sums, _ROUNDED, 0) & (
        counts > 0
    )
    if not (fits & (row.claimed != 0)).any():
        return False
    if is_mean or counts.max() == 1:
        return bool(fits[given].all())
    return bool(re.fullmatch(_BARE, row.label)) or bool(2 * fits.sum() >= given.sum())
