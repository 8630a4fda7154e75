"""Find the header among the first rows of a text file or a sheet.

It is the row with the most of the wanted names. Failing that, it is the row above the first record that
names the most columns. A record is a row whose cells are like those of their columns.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import pairwise, zip_longest
from typing import NamedTuple

from scalebook.errors import DataError
from scalebook.phrases import quoted
from scalebook.sources.handmade.cells import filled, is_figure, is_rule, is_value, kind_of
from scalebook.sources.names import distinct_names, folded

SEARCHED_ROWS = 100
_YEARS = range(1800, 2200)
Row = Sequence[str]


class Rank(NamedTuple):
    """How convincing a row is as the header. Wanted names decide, and shape breaks ties."""

    matches: int = -1
    fits_rows_below: bool = False
    gaps_above: int = 0  # An empty row parts a title from the header more often than a header from its units.
    named_values: int = 0  # the columns of numbers or dates that it gives a name
    names: int = 0
    nearness_to_top: int = 0
    is_record: bool = False  # Then the table has no header.

    @property
    def index(self) -> int:  # type: ignore[override]
        return -self.nearness_to_top


class _Columns:
    """What each column holds in the rows that span the table. Titles and notes are too sparse to count."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self._rows = rows

    @cached_property
    def usual_cells(self) -> int:
        # The header may be far fuller than any record, so the second fullest row sets the standard.
        counts = sorted((len(filled(row)) for row in self._rows), reverse=True)
        return counts[1] if len(counts) > 1 and counts[1] > 1 else counts[0]

    @cached_property
    def _spanning(self) -> set[tuple[str, ...]]:
        return {tuple(map(str.strip, row)) for row in self._rows if self.spans(row)}

    @cached_property
    def _texts(self) -> list[Counter[str]]:
        return [Counter(column) for column in zip_longest(*self._spanning, fillvalue="")]

    @cached_property
    def _kinds(self) -> list[Counter[str]]:
        return [Counter(map(kind_of, texts.elements())) for texts in self._texts]

    def spans(self, row: Row) -> bool:
        return 2 * len(filled(row)) > self.usual_cells

    def reaches_across(self, row: Row) -> bool:
        return 2 * _width(row) > self.usual_cells

    def _cells(self, row: Row) -> Iterator[tuple[str, bool, Counter[str]]]:
        """Each text, whether its column has it again, and the kinds of that column's other cells."""
        own = int(self.spans(row))
        for cell, texts, kinds in zip(row, self._texts, self._kinds, strict=False):
            if text := cell.strip():
                yield text, texts[text] > own, kinds - Counter({kind_of(text): own})

    def named_values(self, row: Row) -> int:
        """Words above numbers or dates, dates above numbers, and figures that count off the columns."""
        names = set()
        for text, recurs, others in self._cells(row):
            values = others["number"] + others["moment"]
            if kind_of(text) == "words" and not recurs and values >= max(others["words"], 1):
                names.add(text)
            if kind_of(text) == "moment" and others["number"] and not others["moment"]:
                names.add(text)
        return len(names) + (sum(map(is_figure, row)) if self._is_numbered(row) else 0)

    def _is_numbered(self, row: Row) -> bool:
        if not _counts_off(row) or not self.reaches_across(row):
            return False
        if any(recurs for text, recurs, _ in self._cells(row) if not is_figure(text)):
            return False
        is_new = not all(recurs for text, recurs, _ in self._cells(row) if is_figure(text))
        others = self._spanning - {tuple(map(str.strip, row))}
        return (is_new or not row[0].strip()) and 5 * sum(map(_counts_off, others)) < max(len(others), 1)

    def is_record(self, row: Row) -> bool:
        if not self.spans(row):
            return False
        cells, named_values = filled(row), self.named_values(row)
        recurring = sum(recurs for _, recurs, _ in self._cells(row))
        return sum(map(is_value, cells)) > named_values or (not named_values and 2 * recurring > len(cells))


def _counts_off(row: Row) -> bool:
    """Are its figures years in order, or a series such as 0, 1, 2 or 12, 24, 36?"""
    try:
        figures = [float(cell) for cell in row if is_figure(cell)]
    except ValueError:
        return False
    steps = [round(later - earlier, 6) for earlier, later in pairwise(figures)]
    if figures and all(figure in _YEARS for figure in figures):
        return all(step > 0 for step in steps) or all(step < 0 for step in steps)
    is_even = len(set(steps)) == 1 and (len(steps) > 1 or figures == [0, 1])
    return (is_even or len(steps) > 6) and min(steps) > 0


def _width(row: Row) -> int:
    return next((number for number in range(len(row), 0, -1) if row[number - 1].strip()), 0)


def best_headers(tables: Mapping[str, Sequence[Row]], wanted: Collection[str]) -> dict[str, Rank]:
    """For each sheet, or each way to split a text. Shape is looked at only if no name is found in any."""
    used = {
        key: {index: row for index, row in enumerate(rows) if _has_content(row)}
        for key, rows in tables.items()
    }
    ranks = {key: _by_names(rows, wanted) for key, rows in used.items()}
    if any(rank.matches > 0 for rank in ranks.values()):
        return ranks
    return {key: _by_shape(rows) for key, rows in used.items()}


def _by_names(rows: Mapping[int, Row], wanted: Collection[str]) -> Rank:
    names, best = set(map(folded, wanted)), Rank()
    for index, row, below in _with_rows_below(rows) if names else ():
        if matches := len(names.intersection(map(folded, row))):
            rank = Rank(matches, _fits(row, below), names=_names(row, below), nearness_to_top=-index)
            best = max(best, rank)
            if matches == len(names) > 1 and rank.fits_rows_below:
                break
    return best


def _by_shape(rows: Mapping[int, Row]) -> Rank:
    columns, best, records = _Columns(list(rows.values())), Rank(), list[Rank]()
    for position, (index, row, below) in enumerate(_with_rows_below(rows)):
        rank = Rank(0, _fits(row[: _width(row)], below), names=_names(row, below), nearness_to_top=-index)
        if columns.is_record(row):
            records.append(rank._replace(is_record=True))
            # An export's notes may have the shape of a record too: a single one, or a few such as "Rows,5".
            is_label_and_value = len(filled(row)) == 2 and not is_value(filled(row)[0])
            is_followed = all(map(columns.is_record, below[:1]))
            if (columns.usual_cells == 2 and len(records) > 2) or (is_followed and not is_label_and_value):
                break
        elif columns.reaches_across(row) and (not records or any(map(columns.is_record, below[:2]))):
            named_values = columns.named_values(["", *row] if _lacks_field(row, below) else row)
            heads_next_row = index + 1 in rows and named_values > (0 if columns.spans(row) else 1)
            gaps_above = index - position if heads_next_row else 0
            values = sum(map(is_value, filled(row)))
            # A record may count off by chance, so such a row does not displace the words above it.
            is_headed = (
                values
                and (records or best.index == index - 1)
                and best.named_values >= max(named_values - 1, 2)
            )
            if named_values >= values and not is_headed:
                best = max(best, rank._replace(named_values=named_values, gaps_above=gaps_above))
    if best.named_values or best.fits_rows_below:
        return best
    return records[0] if records else best


def _with_rows_below(rows: Mapping[int, Row]) -> Iterator[tuple[int, Row, Sequence[Row]]]:
    in_order = list(rows.values())
    return ((index, row, in_order[place : place + 5]) for place, (index, row) in enumerate(rows.items(), 1))


def _lacks_field(row: Row, below: Sequence[Row]) -> bool:
    """R leaves the header of the row names empty, or gives it no field."""
    is_one_short = 2 * sum(len(other) == len(row) + 1 for other in below) > len(below)
    return is_one_short and len(row) > 1 and not any(map(is_value, row))


def _fits(row: Row, below: Sequence[Row]) -> bool:
    fitting = sum(len(other) >= _width(row) and _width(other) <= len(row) for other in below)
    return 2 * fitting >= len(below) or _lacks_field(row, below)


def _names(row: Row, below: Sequence[Row]) -> int:
    """A header may repeat a name, but a row of units or of groups repeats most of its own."""
    cells = filled(row)
    names = len(cells) if 2 * len(set(cells)) > len(cells) else len(set(cells))
    return names + (_lacks_field(row, below) or not row[0].strip())


def _has_content(row: Row) -> bool:
    return any(not is_rule(text) for cell in row if (text := cell.strip()))


def header_names(
    above: Sequence[Row], header: Row, below: Sequence[Row], wanted: Collection[str], where: str
) -> list[str]:
    """Empty cells at the end go. Any other empty or repeated cell is named for its position."""
    names = [cell.strip() for cell in header[: _width(header)]]
    if "" not in wanted:
        names = [name or f"column_{number}" for number, name in enumerate(names, 1)]
    elif "" not in names and len(header) > len(names):
        names.append("")
    _refuse_data_above(above, len(names), below, where)
    return distinct_names(names, wanted, where)


def refuse_no_header(rank: Rank, row: Row, name: str, place: str) -> None:
    if not filled(row):
        raise DataError(f"{name} is empty: it has no header", "Check the export that should have filled it.")
    if rank.is_record:
        raise DataError(
            f"{name} has no header: {place} is like the records below it: {quoted(','.join(row))}",
            "Add a row of column names above it. If it is the header, put a word in each name.",
        )


def _refuse_data_above(above: Sequence[Row], width: int, below: Sequence[Row], where: str) -> None:
    """What is above the header is skipped, so it must not look like the rows below it."""

    def figures(row: Row) -> dict[int, bool]:
        return {at: is_figure(cell) for at, cell in enumerate(row) if cell.strip()}

    for row in above:
        shape = figures(row)
        # A note such as "Rows,5" has the shape of data too.
        if shape == {0: False, 1: True} or not any(shape.values()) or not width / 2 < len(shape) <= width:
            continue
        if not below or any(shape | other == other | shape for other in map(figures, below)):
            raise DataError(
                f"{where} is the header, but a row above it looks like data: {quoted(','.join(row))}",
                "Move the header above all of the data, or delete the rows that are not data.",
            )
