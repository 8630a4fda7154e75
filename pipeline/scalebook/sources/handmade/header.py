"""Find the header among the first rows of a text file or a sheet, below any title or export notes."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from scalebook.errors import DataError
from scalebook.phrases import quoted
from scalebook.sources.names import folded, refuse_duplicates

SEARCHED_ROWS = 100
_FIGURE = re.compile(r"\s*[+-]?[.,]?[0-9][0-9.,' ]*([eE][+-]?[0-9]+)?\s*")
Row = Sequence[str]


class Rank(NamedTuple):
    """How convincing a row is as the header. Wanted names decide, and shape breaks ties."""

    matches: int = -1
    fits_rows_below: bool = False
    has_words: bool = False
    names: int = 0
    nearness_to_top: int = 0

    @property
    def index(self) -> int:  # type: ignore[override]
        return -self.nearness_to_top


def filled(row: Row) -> list[str]:
    return [text for cell in row if (text := cell.strip())]


def is_figure(cell: str) -> bool:
    return bool(_FIGURE.fullmatch(cell))


def _width(row: Row) -> int:
    return next((number for number in range(len(row), 0, -1) if row[number - 1].strip()), 0)


def best_header(rows: Sequence[Row], wanted: Collection[str]) -> Rank:
    names = {folded(name) for name in wanted}
    used = [(index, row, cells) for index, row in enumerate(rows) if (cells := filled(row))]
    widest = max((len(cells) for _, _, cells in used), default=0)
    best, above_is_data = Rank(), False
    for position, (index, row, cells) in enumerate(used):
        matches, numbers = len(names.intersection(map(folded, row))), sum(map(is_figure, cells))
        below = [other for _, other, _ in used[position + 1 : position + 6]]
        fitting = sum(len(other) >= _width(row) and _width(other) <= len(row) for other in below)
        fits = 2 * fitting >= len(below)
        named = len(set(cells))
        if not numbers:
            # A header may repeat a name. R leaves that of the row names empty, or gives it no field.
            lacks_field = len(row) > 1 and {len(other) for other in below} == {len(row) + 1}
            named = (len(cells) if 2 * named > len(cells) else named) + (lacks_field or not row[0].strip())
            fits |= lacks_field
        if matches or not above_is_data:
            best = max(best, Rank(matches, fits, numbers < len(cells), named, -index))
        if len(names) > 1 and matches == len(names) and fits:
            break
        above_is_data |= bool(numbers) and len(cells) > max(2, widest / 2)
    return best


def header_names(
    above: Sequence[Row], header: Row, below: Sequence[Row], wanted: Collection[str], name: str, place: str
) -> list[str]:
    """Empty cells at the end go. Any other empty or repeated cell is named for its position."""
    names = [cell.strip() for cell in header[: _width(header)]]
    if "" not in wanted:
        names = [name or f"column_{number}" for number, name in enumerate(names, 1)]
    elif "" not in names and len(header) > len(names):
        names.append("")
    if not names:
        raise DataError(f"{name} is empty: it has no header", "Check the export that should have filled it.")
    _refuse_data_above(above, len(names), below, f"{name}, {place}")
    counts, needed = Counter(names), set(map(folded, wanted))
    for index, text in enumerate(names):
        if counts[text] > 1 and folded(text) not in needed:
            names[index] = f"{text} (column {index + 1})"
    refuse_duplicates(names, f"{name}, {place}")
    return names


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
