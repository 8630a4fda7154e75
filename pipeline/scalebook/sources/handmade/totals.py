"""Rows of totals in a hand-made table. A label marks them wherever it stands, if its rows add up."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from scalebook.errors import DataError
from scalebook.numerics.arrays import Floats, Integers, Mask
from scalebook.phrases import quoted
from scalebook.sources.batch import Batch
from scalebook.sources.values import numbers

_SUM = (
    "(sub-? ?|grand |sous-)?total(s|e|en|t)?|totaal|(zwischen)?summe|somme|gesamt(summe|ergebnis)?|insgesamt"
    "|итого|合计|合計|总计"
)
_WORD = f"({_SUM}|suma?|ergebnis|average|mean)"
_STATISTIC = r"^\W*(average|avg|mean|median|min(imum)?|max(imum)?|count|std|st ?dev)\W*$"
_LABEL = rf"(?i)^\W*{_WORD}\b|\b{_WORD}\W*$|^(合计|合計)|^\W*(all( \w+s)?|overall)\W*$|{_STATISTIC}"
_CERTAIN = r"(?i)\W*(sub-? ?total|grand total|zwischensumme|sous-total)"
_BARE = rf"(?i)^[\W\d]*({_SUM})[\W\d]*$"
_ROUNDED, _EXACT = 1e-2, 1e-4  # A labelled row may be rounded for display. One without a label may not.
_EXAMINED = 5_000  # labelled rows; those after them follow the others of their column
_PATTERNS = 64  # of blank and labelled cells, in one batch
_FEW_ROWS = 10  # So few rows can look like anything by chance.


@dataclass(frozen=True)
class _LabelledRow:
    """A row with a cell such as "Total" or "Average". It is a total only if it adds up."""

    column: str
    label: str
    place: int
    number: int  # among all rows
    blanks: float  # the share of its cells
    claimed: Floats  # its numbers
    above: Floats  # each column's sum over the rows above that have no label; then the counts

    @property
    def is_bare(self) -> bool:
        """Does its label say "Total" and nothing more?"""
        return bool(re.match(_BARE, self.label))


@dataclass(frozen=True)
class Totals:
    places: Collection[int]
    columns: Collection[str]  # in which every label is a total's

    def among(self, batch: Batch, drop: bool) -> Mask:
        is_total = np.isin(batch.places, list(self.places))
        for name in self.columns:
            is_total |= _labelled(batch, name)
        if is_total.any() and not drop:
            row = int(np.argmax(is_total))
            cells = [pair for pair in batch.frame.row(row, named=True).items() if pair[1] is not None]
            column, label = next((pair for pair in cells if re.search(_LABEL, str(pair[1]))), cells[0])
            remedy = (
                'Delete it or set data.totals_row = "drop" (--totals-row drop). If it is data, set "keep".'
            )
            refusal = _refusal(batch, batch.places[row], column, label, remedy)
            refusal.dropped_by = "totals_row"
            raise refusal
        return is_total


def _refusal(batch: Batch, place: int, column: str, label: object, remedy: str) -> DataError:
    where = f"in {batch.table.name}, {batch.table.place} {place:,}"
    return DataError(f"{where} looks like a totals row: column {column} has {quoted(label)}", remedy)


def _labelled(batch: Batch, name: str, label: str = _LABEL) -> Mask:
    cells = batch.column(name)
    if cells.dtype != pl.String:
        return np.zeros(len(cells), bool)
    return cells.str.contains(label).fill_null(False).to_numpy()


def may_have_totals(batch: Batch, numeric: Sequence[str], first: bool, last: bool) -> bool:
    """Only then is the table worth reading again. A sum without a label stands out from its parts."""
    if any(_labelled(batch, name).any() for name, dtype in batch.frame.schema.items() if dtype == pl.String):
        return True
    if len(batch) < 4:
        return False

    def columns_led(rows: Integers) -> int:
        """In how many columns the first of these rows has the largest number."""
        sizes = np.nan_to_num(np.abs(numbers(batch.pick(rows).without_faults(), numeric)[0]))
        return int((sizes[:, 0] > sizes[:, 1:].max(axis=1)).sum())

    top = np.arange(min(len(batch), 200))
    if first and None in batch.frame.row(0) and 2 * columns_led(top) >= max(len(numeric), 1):
        return True
    has_blank = None in batch.frame.row(-1)
    if not last or not (has_blank or len(batch) > _FEW_ROWS):
        return False
    return columns_led(len(batch) - 1 - top) >= max(len(numeric) // 2, 1 if has_blank else 2)


@dataclass
class _Margins:
    """Rows by which of their cells are blank or say only "Total", as in a pivot table or a ROLLUP."""

    sums: dict[bytes, Floats] = field(default_factory=dict)  # of each column; then the counts
    places: dict[bytes, list[Integers]] = field(default_factory=dict)

    def add(self, batch: Batch, numeric: Sequence[str], values: Floats, marked: Mask) -> None:
        marks = np.zeros((len(batch), batch.frame.width), np.uint8)
        for index, name in enumerate(batch.frame.columns):
            if name not in numeric:
                marks[:, index] = batch.column(name).is_null().to_numpy() + 2 * _labelled(batch, name, _BARE)
        rows = np.flatnonzero(~marked | (marks == 2).any(axis=1))
        patterns, owners = np.unique(marks[rows].view(f"V{marks.shape[1]}").ravel(), return_inverse=True)
        for index, pattern in enumerate(map(bytes, patterns[:_PATTERNS])):
            alike = rows[owners == index]
            added = np.array([np.nansum(values[:, alike], axis=1), (~np.isnan(values[:, alike])).sum(axis=1)])
            self.sums[pattern] = self.sums.get(pattern, 0) + added
            self.places.setdefault(pattern, []).append(
                np.asarray(batch.places)[alike if any(pattern) else []]
            )

    def totals(self, whole: Floats) -> Iterator[int]:
        """The places of each kind of row that sums up the records, in fewer rows than they are."""
        complete = next((sums for pattern, sums in self.sums.items() if not any(pattern)), 0 * whole)
        for pattern, (sums, counts) in self.sums.items():
            is_labelled = 2 in pattern
            parts, rows = whole if is_labelled and 1 not in pattern else complete
            tolerance = _ROUNDED / np.sqrt(np.maximum(counts, 1)) if is_labelled else _EXACT
            fits = np.isclose(sums, parts, tolerance, 0) & (sums != 0) & (1.5 * counts <= rows)
            if fits.any() and 2 * fits.sum() >= np.count_nonzero(counts):
                yield from np.concatenate(self.places[pattern]).tolist()


def _needed(batch: Batch, numeric: Sequence[str]) -> float:
    """How many columns of an unlabelled last row must be sums. Small tables add up by chance: 1, 2, 3."""
    if any(cells[-1] is None and cells.null_count() == 1 for cells in batch.frame):
        return max(len(numeric) // 2, 1)
    return max(len(numeric) // 2, 2) if len(batch) > _FEW_ROWS else np.inf


def find_totals(batches: Iterable[Batch], numeric: Sequence[str], categories: Collection[str]) -> Totals:
    rows: list[_LabelledRow] = []
    # `whole` has each column's sum over the rows that have no label, and then its count.
    whole, height, margins = np.zeros((2, len(numeric))), 0, _Margins()
    for batch in filter(len, batches):
        labels = {name: mask for name in batch.frame.columns if (mask := _labelled(batch, name)).any()}
        marked = np.any([np.zeros(len(batch), bool), *labels.values()], axis=0)
        values = numbers(batch, numeric)[0]
        margins.add(batch, numeric, values, marked)
        counted = ~np.isnan(values) & ~marked
        running = whole[..., None] + np.cumsum([np.where(counted, values, 0), counted], axis=-1)
        del rows[_EXAMINED:]
        for row in np.flatnonzero(marked).tolist():
            if len(rows) < _EXAMINED or row >= len(batch) - 4:  # The table's last rows are always examined.
                column = next(name for name in labels if labels[name][row])
                cells, place = batch.frame.row(row, named=True), int(batch.places[row])
                blanks = list(cells.values()).count(None) / len(cells)
                claimed, above = values[:, row].copy(), running[..., row].copy()
                rows.append(_LabelledRow(column, cells[column], place, height + row, blanks, claimed, above))
        whole, height = running[..., -1], height + len(batch)

    fits = [any(_adds_up(row, run) for run in _runs(rows, index, whole)) for index, row in enumerate(rows)]
    places, doubtful = _by_their_labels(rows, fits, set(margins.totals(whole)), height)
    places |= _among_the_doubtful(doubtful, bool(places), height, categories, batch)
    for labelled in rows:
        is_statistic = re.match(f"(?i){_STATISTIC}", labelled.label)
        # Other statistics need not add up, if they follow a total at the table's end.
        if is_statistic and labelled.place - 1 in places and height - labelled.number < _FEW_ROWS:
            places.add(labelled.place)
    last = values[:, -1]
    summed_columns = (np.isclose(last, whole[0] - last, _EXACT, 0) & (last != 0)).sum()
    if not marked[-1] and summed_columns >= _needed(batch, numeric):
        places.add(int(batch.places[-1]))
    return Totals(places, _columns_of_totals(rows, fits) if len(rows) >= _EXAMINED else ())


def _by_their_labels(
    rows: Sequence[_LabelledRow], fits: Sequence[bool], places: set[int], height: int
) -> tuple[set[int], list[_LabelledRow]]:
    """The places, with those of each label whose rows add up; and the lone rows that do not add up."""
    fits_by_label = defaultdict(list)
    for row, does_fit in zip(rows, fits, strict=True):
        fits_by_label[row.column, row.label].append(does_fit)
    doubtful = []
    for row in rows:
        of_label = fits_by_label[row.column, row.label]
        # Among a few totals, one may be off for a part that was left blank.
        enough = 0.5 if row.is_bare and len(of_label) <= _FEW_ROWS else 0.9
        if np.mean(of_label) >= enough or re.match(_CERTAIN, row.label):
            places.add(row.place)
        elif len(of_label) == 1 and (height > _FEW_ROWS or row.blanks > 0) and row.place not in places:
            doubtful.append(row)
    return places, doubtful


def _among_the_doubtful(
    rows: Sequence[_LabelledRow], has_totals: bool, height: int, categories: Collection[str], batch: Batch
) -> set[int]:
    """A bare "Total" is one if it is the first row, the last, or the table's only one. Else it is refused."""
    places = set()
    has_others = has_totals or sum(row.is_bare for row in rows) > 1
    for row in rows:
        is_last = row.number == height - 1
        at_edge = is_last or row.number == 0
        is_bare = row.is_bare and (at_edge or row.column not in categories)
        if is_bare and (at_edge or not has_others):
            places.add(row.place)
        elif is_bare or (is_last and re.match(rf"(?i)({_SUM})\b", row.label)):
            # Somme may be a place, and Total Logistics Ltd a customer.
            remedy = 'It does not add up. Delete it or, if it is data, set data.totals_row = "keep".'
            raise _refusal(batch, row.place, row.column, row.label, remedy)
    return places


def _columns_of_totals(rows: Sequence[_LabelledRow], fits: Sequence[bool]) -> list[str]:
    """Those in which nearly every labelled row that was examined adds up."""
    fits_by_column = defaultdict(list)
    for row, does_fit in zip(rows, fits, strict=True):
        fits_by_column[row.column].append(does_fit)
    return [column for column, of_column in fits_by_column.items() if np.mean(of_column) >= 0.9]


def _runs(rows: Sequence[_LabelledRow], index: int, whole: Floats) -> Iterator[Floats]:
    """The sums and counts of the rows that a label may be about: those above it, below it, or all."""
    above = rows[index].above
    yield from (above, (rows[index + 1].above if index + 1 < len(rows) else whole) - above)
    if re.match(rf"(?i)\W*{_WORD}", rows[index].label):
        yield whole
    # A total that directly follows a subtotal spans several groups.
    nested = index > 0 and rows[index - 1].number == rows[index].number - 1
    yield from (above - earlier.above for earlier in rows[max(index - (100 if nested else 1), 0) : index])


def _adds_up(row: _LabelledRow, run: Floats) -> bool:
    (sums, counts), given = run, ~np.isnan(row.claimed)
    if not given.any():  # It may be the subtotal of a column that is not read.
        return bool(counts.any()) and row.blanks > 0 and bool(re.search(rf"(?i)(^|\s)({_SUM})$", row.label))
    is_mean = bool(re.search("(?i)average|mean", row.label))
    expected = sums / np.maximum(counts, 1) if is_mean else sums
    fits = np.isclose(row.claimed, expected, _ROUNDED, 0) & (counts > 0)
    if not (fits & (row.claimed != 0)).any():
        return False
    if is_mean or counts.max() == 1:
        return bool(fits[given].all())
    return bool(re.fullmatch(_BARE, row.label)) or bool(2 * fits.sum() >= given.sum())
