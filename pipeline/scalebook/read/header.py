"""Find the header among the first rows of a text file or a sheet, below any title or export notes."""

import re
from collections.abc import Collection, Sequence

from scalebook.errors import DataError
from scalebook.phrases import quoted
from scalebook.read.names import folded
from scalebook.read.table import refuse_duplicates

SEARCHED_ROWS = 100
_NUMBER = re.compile(r"[+-]?[0-9]*[.,]?[0-9]+([eE][+-]?[0-9]+)?")

_FIGURES = re.compile(r"[+-]?[.,]?[0-9][0-9.,' ]*([eE][+-]?[0-9]+)?")  # also with thousands marks
Row = Sequence[str]


def filled(row: Row) -> list[str]:
    return [text for cell in row if (text := cell.strip())]


def _width(row: Row) -> int:
    return max((number for number, cell in enumerate(row, 1) if cell.strip()), default=0)


def best_header(rows: Sequence[Row], wanted: Collection[str]) -> tuple[tuple[float, ...], int]:
    """How convincing the likeliest header is, and its index. Wanted names decide; shape breaks ties."""
    names = {folded(name) for name in wanted}
    used = [(index, row, cells) for index, row in enumerate(rows) if (cells := filled(row))]
    widest = max((len(cells) for _, _, cells in used), default=0)
    best: tuple[tuple[float, ...], int] = ((-1,), 0)
    above_is_data = False
    for position, (index, row, cells) in enumerate(used):
        matches = len(names.intersection(map(folded, cells)))
        numbers = sum(bool(_NUMBER.fullmatch(cell)) for cell in cells)
        below = [other for _, other, _ in used[position + 1 : position + 6]]
        fitting = sum(len(other) >= _width(row) and _width(other) <= len(row) for other in below)
        fits = 2 * fitting >= len(below)
        # An unnamed first column of row numbers is common, and should not count against a header.
        named = len(set(cells)) + (not row[0].strip() and not numbers)
        if matches or not above_is_data:
            best = max(best, ((matches, fits, numbers < len(cells), named, -index), index))
        if len(names) > 1 and matches == len(names) and fits:
            break
        above_is_data |= bool(numbers) and len(cells) > max(2, widest / 2)
    return best


def no_header(name: str) -> DataError:
    return DataError(f"{name} is empty: it has no header", "Check the export that should have filled it.")


def refuse_data_above(rows: Sequence[Row], index: int, where: str) -> None:
    """What is above the header is skipped, so it must not look like the rows below it."""
    if not index:
        return
    width = _width(rows[index])

    def kinds(row: Row) -> dict[int, bool]:
        """For each filled cell, is it a number?"""
        return {at: bool(_FIGURES.fullmatch(cell.strip())) for at, cell in enumerate(row) if cell.strip()}

    below = [kinds(row) for row in rows[index + 1 :] if filled(row)]
    for row in rows[:index]:
        own = kinds(row)
        # A note such as "Rows,5" has the shape of data too.
        if own == {0: False, 1: True} or not any(own.values()) or not width / 2 < len(own) <= width:
            continue
        if not below or any(all(other.get(at, kind) == kind for at, kind in own.items()) for other in below):
            raise DataError(
                f"{where} is the header, but a row above it looks like data: {quoted(','.join(row))}",
                "Move the header above all of the data, or delete the rows that are not data.",
            )


def column_names(header: Row, where: str) -> list[str]:
    """The header's names without trailing empty cells. Any other empty cell is named for its position."""
    names = [cell.strip() or f"column_{number}" for number, cell in enumerate(header[: _width(header)], 1)]
    refuse_duplicates(names, where)
    return names
