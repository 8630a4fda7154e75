"""One sheet of an Excel workbook. Numbers and dates keep their type and every digit."""

import re
import warnings
import zipfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing
from datetime import datetime, time
from decimal import Decimal
from typing import Any, BinaryIO

import numpy as np
import openpyxl
import polars as pl
from openpyxl.utils import range_boundaries

from scalebook import limits
from scalebook.config import Reading
from scalebook.errors import ConfigError, DataError, ScalebookError, file_access
from scalebook.locations import Location, open_input
from scalebook.phrases import listed, number_text, quoted
from scalebook.read.contract import Needs
from scalebook.read.header import SEARCHED_ROWS, best_header, column_names, no_header, refuse_data_above
from scalebook.read.names import folded
from scalebook.read.table import Chunk, Table, recut

Rows = list[list[Any]]


class WorkbookTable(Table):
    cells = True
    point_is_decimal = False  # For numbers stored as text: nothing says which locale typed them.

    def __init__(self, path: Location, name: str, needs: Needs, reading: Reading) -> None:
        with file_access("read", name), open_input(path) as file, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # openpyxl remarks on styles and extensions that it skips.
            try:
                title, rows, index = _sheet(file, name, needs, reading.sheet)
            except (ScalebookError, OSError):
                raise
            except Exception as error:  # Zip, XML and openpyxl each fail in their own way.
                problem = f"{name} is not a readable Excel workbook: {error}"
                raise DataError(problem, "Save it again as .xlsx, without a password.") from None
        self.name = f"{name}, sheet {title}"
        top, where = [list(map(_text, row)) for row in rows[:SEARCHED_ROWS]], f"{self.name}, row {index + 1}"
        refuse_data_above(top, index, where)
        names = column_names(top[index], where)
        body = {place: row for place, row in enumerate(rows[index + 1 :], index + 2) if _used(row)}
        for place, row in body.items():
            if stray := _used(row[len(names) :]):
                raise DataError(
                    f"{self.name}, row {place:,} has a value under no header: {quoted(stray[0])}",
                    "Name that column, or clear the cell.",
                )
        decimal = reading.decimal or ("," if reading.thousands == "." else ".")
        self._places = np.array(list(body), np.int64)
        numeric, self.titled = set(map(folded, needs.numeric)), any(map(_used, rows[:index]))
        self._frame = pl.DataFrame(
            _column(
                name,
                [row[at] if at < len(row) else None for row in body.values()],
                decimal if folded(name) in numeric else None,
            )
            for at, name in enumerate(names)
        )
        self.schema, self.height = self._frame.schema, self._frame.height

    def chunks(self, columns: Sequence[str], rows: int) -> Iterator[Chunk]:
        return recut(iter([(self._frame, self._places)]), rows)


def _sheet(file: BinaryIO, name: str, needs: Needs, sheet: str | None) -> tuple[str, Rows, int]:
    """The sheet's title, its rows, and the index of its header."""
    with zipfile.ZipFile(file) as archive:
        if (size := sum(member.file_size for member in archive.infolist())) > limits.WORKBOOK_BYTES:
            raise DataError(
                f"{name} unzips to {size / 2**20:,.0f} MB, past the limit of "
                f"{limits.WORKBOOK_BYTES // 2**20} MB for a workbook",
                "Save the sheet as CSV or Parquet, which stream.",
            )
    with closing(openpyxl.load_workbook(file, read_only=True)) as book:
        pages = {page.title: page for page in book.worksheets}
        if sheet is not None and sheet not in pages:
            raise ConfigError(
                f"{name} has no sheet {quoted(sheet)}; it has {listed(map(quoted, pages))}",
                "Choose one with data.sheet or --sheet.",
            )
        ranks = {}
        for title in pages if sheet is None else [sheet]:
            pages[title].reset_dimensions()  # Some writers state a wrong size.
            head = pages[title].iter_rows(max_row=SEARCHED_ROWS, values_only=True)
            ranks[title] = best_header([[_text(cell) for cell in row] for row in head], needs.names)
        most = max(rank[0] for rank, _ in ranks.values())
        if most < 0:
            raise no_header(name)
        title, *others = [title for title, (rank, _) in ranks.items() if rank[0] == most]
        if others:
            raise DataError(
                f"{name} has several sheets that could be the data: {listed(map(quoted, [title, *others]))}",
                "Choose one with data.sheet or --sheet.",
            )
        page, index = pages[title], ranks[title][1]
        rows: Rows = list(map(list, page.iter_rows(values_only=True)))
        if any(cell is not None and _may_be_formula(cell) for row in rows for cell in row):
            rows = _calculated(file, title, rows)
        _fill_merged(page, rows, index, set(map(folded, needs.numeric)))
        _show_percentages(page, rows, index, [column for column, unit in needs.units.items() if unit == "%"])
    return title, rows, index


def _fill_merged(page: Any, rows: Rows, header: int, numeric: Collection[str]) -> None:
    """A label merged over rows is stored in the first. A merged amount may be their sum, so it stays."""
    with page._get_source() as xml:  # openpyxl's streaming mode does not list merged cells.
        ranges = re.findall(rb'<(?:\w+:)?mergeCell ref="([A-Z0-9:]+)"', xml.read())
    labels = {at + 1 for at, cell in enumerate(rows[header]) if folded(_text(cell)) not in numeric}
    for column, top, _, bottom in (range_boundaries(ref.decode()) for ref in ranges):
        if column in labels and header < top - 1 < len(rows) and column <= len(rows[top - 1]):
            for row in filter(_used, rows[top:bottom]):
                row += [None] * (column - len(row))
                row[column - 1] = rows[top - 1][column - 1]


def _show_percentages(page: Any, rows: Rows, header: int, columns: Collection[str]) -> None:
    """A cell that shows 32% holds 0.32. Where the column's unit is %, its value is 32, as in a CSV export."""
    places = [at for at, cell in enumerate(rows[header]) if folded(_text(cell)) in map(folded, columns)]
    for row, cells in zip(rows, page.iter_rows(), strict=True) if places else ():
        for at in places:
            # In quotes or after \, _ or *, the sign is only a label or padding.
            if (
                at < len(row)
                and type(row[at]) in (int, float)
                and "%" in re.sub(r'"[^"]*"|[\\_*].', "", cells[at].number_format)
            ):
                row[at] = float(Decimal(repr(row[at])) * 100)


def _may_be_formula(cell: object) -> bool:
    return cell.startswith("=") if isinstance(cell, str) else type(cell).__name__.endswith("Formula")


def _calculated(file: BinaryIO, title: str, formulas: Rows) -> Rows:
    """Stored results. A formula that was never calculated stays as text, and is not taken for a blank."""
    with closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book:
        book[title].reset_dimensions()
        return [
            [
                formula if cell.value is None and cell.data_type == "n" else cell.value
                for cell, formula in zip(cells, row, strict=True)
            ]
            for cells, row in zip(book[title].iter_rows(), formulas, strict=True)
        ]


def _used(row: list[Any]) -> list[Any]:
    return [cell for cell in row if cell is not None and str(cell).strip()]


def _text(cell: object, decimal: str | None = None) -> str:
    """`decimal` is the mark for text that will be parsed as numbers again."""
    if isinstance(cell, float):
        if decimal is None:
            return number_text(cell)
        # A fourth decimal keeps 1.234 from looking like a thousands mark beside cells of text.
        return re.sub(r"(\.[0-9]{3})$", r"\g<1>0", number_text(cell)).replace(".", decimal)
    if isinstance(cell, datetime):
        return cell.isoformat().removesuffix("T00:00:00")
    return "" if cell is None else str(cell).lower() if isinstance(cell, bool) else str(cell)


def _column(name: str, cells: list[Any], decimal: str | None) -> pl.Series:
    present = [cell for cell in cells if cell is not None]
    kinds = set(map(type, present))
    if kinds == {int} and max(map(abs, present)) < 2**63:
        return pl.Series(name, cells, pl.Int64)
    if float in kinds and kinds <= {int, float}:
        return pl.Series(name, [None if cell is None else float(cell) for cell in cells], pl.Float64)
    if kinds == {bool}:
        return pl.Series(name, cells, pl.Boolean)
    if kinds == {datetime}:
        moments = pl.Series(name, cells, pl.Datetime("us"))
        return moments.dt.date() if all(cell.time() == time() for cell in present) else moments
    return pl.Series(name, [_text(cell, decimal) or None for cell in cells], pl.String)
