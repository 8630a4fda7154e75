"""One sheet of a workbook, read by Calamine. Numbers and dates keep their type and every digit."""

import html
import io
import re
import zipfile
from collections.abc import Collection, Iterator
from datetime import date, datetime
from decimal import Decimal
from typing import Any
from xml.etree import ElementTree

import numpy as np
import polars as pl
from python_calamine import CalamineWorkbook, CellError, SheetTypeEnum
from xlsxwriter.utility import xl_cell_to_rowcol

from scalebook import limits
from scalebook.config import Reading
from scalebook.errors import ConfigError, DataError, ScalebookError
from scalebook.files.locations import Location, read_bytes
from scalebook.phrases import listed, number_text, quoted
from scalebook.sources.contract import Contract
from scalebook.sources.handmade.cells import filled
from scalebook.sources.handmade.header import (
    SEARCHED_ROWS,
    Rank,
    best_headers,
    header_names,
    refuse_no_header,
)
from scalebook.sources.names import folded
from scalebook.sources.spelling import as_text
from scalebook.sources.table import SPREADSHEET_ERRORS, Chunk, Selection, Table, recut

Rows = list[list[Any]]
_CHOOSE = "Choose one with data.sheet or --sheet."
_CELL = re.compile(r'<(?:\w+:)?c (?=[^>]*\br="(\w+)")([^>]*)(?<!/)>(.*?)</(?:\w+:)?c>', re.DOTALL)


class WorkbookTable(Table):
    cells = True
    point_is_decimal = False  # For numbers stored as text: nothing says which locale typed them.

    def __init__(self, path: Location, name: str, contract: Contract, reading: Reading) -> None:
        content, numeric = read_bytes(path), set(map(folded, contract.numeric))
        try:
            sheet, rows, rank = _sheet(content, name, contract.names, reading.sheet)
            index = rank.index
            percent = {folded(column) for column, unit in contract.units.items() if unit == "%"}
            columns = [at for at, cell in enumerate(rows[index]) if folded(_text(cell)) in percent]
            is_xlsx = b"xl/workbook.xml" in content
            formulas = _mend(content, sheet.name, rows, columns) if is_xlsx else []
            merged = sheet.merged_cell_ranges or () if _has_merges(content) else ()
        except ScalebookError:
            raise
        except Exception as error:  # Zip, XML and Calamine each fail in their own way.
            problem = f"{name} is not a readable workbook: {error}"
            raise DataError(problem, "Save it again as .xlsx, without a password.") from None
        self.name = f"{name}, sheet {sheet.name}"
        if not is_xlsx and any(type(row[at]) is float and row[at] % 1 for row in rows for at in columns):
            problem = f"{self.name} has a column in %, and its format does not tell 32% from 0.32"
            raise DataError(problem, "Save it as .xlsx or as CSV.")
        top = [list(map(_text, row)) for row in rows[:SEARCHED_ROWS]]
        below = [row for row in top[index + 1 :] if any(row)]
        refuse_no_header(rank, top[index], self.name, f"row {index + 1}")
        names = header_names(top[:index], top[index], below, contract.names, f"{self.name}, row {index + 1}")
        # A label that is merged over rows is stored in the first. A merged amount may be their sum.
        for (first, column), (last, _) in merged:
            if index < first < len(rows) and column < len(names) and folded(names[column]) not in numeric:
                for row in rows[first + 1 : last + 1]:
                    row[column] = rows[first][column] if any(map(_text, row)) else None
        body = rows[index + 1 :]
        self.ragged: dict[int, DataError] = {}
        for place, row in enumerate(body, index + 2):
            # As in a text file, such a row becomes one cell, and is refused unless it is a note.
            if strays := filled(map(_text, row[len(names) :])):
                problem = f"{self.name}, row {place:,} has a value under no header: {quoted(strays[0])}"
                self.ragged[place] = DataError(problem, "Name that column, or clear the cell.")
                row[:] = ["\t".join(filled(map(_text, row))), *[None] * (len(row) - 1)]
        decimal = reading.decimal or ("," if reading.thousands == "." else ".")
        numeric |= set(map(folded, contract.compared))
        cells = zip(*body, strict=True) if body else [()] * len(names)
        self._frame = pl.DataFrame(
            _column(header, column, decimal if folded(header) in numeric else None)
            for header, column in zip(names, cells, strict=False)
        )
        self._places, self.titles = np.arange(len(body)) + index + 2, sum(map(any, top[:index]))
        failures = [cell.value for row in body for cell in row if type(cell) is CellError]
        self.errors = SPREADSHEET_ERRORS.union(formulas, failures)
        self.schema = self._frame.schema

    def chunks(self, selection: Selection) -> Iterator[Chunk]:
        return recut([(self._frame, self._places)], selection.rows)


def _has_merges(content: bytes) -> bool:
    return b"opendocument" not in content[:100]  # Calamine does not read those of an .ods file.


def _sheet(content: bytes, name: str, wanted: Collection[str], chosen: str | None) -> tuple[Any, Rows, Rank]:
    """The sheet, its rows, and the rank of its header."""
    size = len(content)
    if zipfile.is_zipfile(io.BytesIO(content)):
        size = sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(content)).infolist())
    if size > limits.WORKBOOK_BYTES:
        raise DataError(
            f"{name} unzips to {size / 2**20:,.0f} MB, past the limit of {limits.WORKBOOK_BYTES // 2**20} MB",
            "Save the sheet as CSV or Parquet, which stream.",
        )
    book = CalamineWorkbook.from_filelike(io.BytesIO(content))
    titles = [
        sheet_info.name for sheet_info in book.sheets_metadata if sheet_info.typ == SheetTypeEnum.WorkSheet
    ]
    if chosen is not None and chosen not in titles:
        raise ConfigError(
            f"{name} has no sheet {quoted(chosen)}; it has {listed(map(quoted, titles))}", _CHOOSE
        )
    sheets = {
        title: book.get_sheet_by_name(title, load_merged_cells=_has_merges(content))
        for title in ([chosen] if chosen else titles)
    }
    heads = {title: sheet.to_python(False, SEARCHED_ROWS) for title, sheet in sheets.items()}
    ranks = best_headers({title: [list(map(_text, row)) for row in heads[title]] for title in sheets}, wanted)
    likely = [title for title, rank in ranks.items() if rank.matches == max(ranks.values()).matches]
    if not ranks[likely[0]].matches:
        # With no names to go by, a sheet of notes gives way to a longer one that has columns of numbers.
        longest = max(likely, key=lambda title: len(heads[title]))
        if [title for title in likely if ranks[title].named_values] == [longest]:
            likely = [longest]
    if len(likely) > 1 and ranks[likely[0]].matches >= 0:
        raise DataError(
            f"{name} has several sheets that could be the data: {listed(map(quoted, likely))}", _CHOOSE
        )
    rows = sheets[likely[0]].to_python(False, preserve_errors=True, empty_as_none=True)
    return sheets[likely[0]], rows or [[]], ranks[likely[0]]


def _mend(content: bytes, title: str, rows: Rows, percent_columns: Collection[int]) -> list[str]:
    """Calamine gives neither formulas nor formats. Gives the formulas that were never calculated.

    Those stay as text, and are not taken for a blank or for the 0 that some writers store. A cell that
    shows 32% holds 0.32; where its column's unit is %, it becomes 32, as in a CSV export.
    """
    archive = zipfile.ZipFile(io.BytesIO(content))
    book = ElementTree.fromstring(archive.read("xl/workbook.xml"))
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    sheet = next(sheet for sheet in book.iterfind(".//{*}sheet") if sheet.get("name") == title)
    target = next(link.attrib["Target"] for link in links if link.get("Id") in sheet.attrib.values())
    xml = archive.read(target[1:] if target.startswith("/") else f"xl/{target}").decode()
    stale = any(options.get("fullCalcOnLoad") in ("1", "true") for options in book.iterfind("{*}calcPr"))
    percent = set[int]()
    if percent_columns:
        percent = _percent_styles(ElementTree.fromstring(archive.read("xl/styles.xml")))
    if not percent and not re.search(r"[<:]f[ >]", xml):
        return []
    formulas = []
    for reference, attributes, inside in _CELL.findall(xml):
        formula, style = re.search(r"[<:]f\b[^>]*>([^<]*)", inside), re.search(r'\bs="(\d+)"', attributes)
        row, column = xl_cell_to_rowcol(reference)
        rows += [[None] * len(rows[0]) for _ in range(len(rows), row + 1)]
        value = rows[row][column] if column < len(rows[row]) else None
        no_result = value in (None, "") and 't="str"' not in attributes
        if formula and column < len(rows[row]) and (no_result or (stale and value == 0)):
            rows[row][column] = f"={html.unescape(formula[1])}"
            formulas.append(rows[row][column])
        elif style and int(style[1]) in percent and column in percent_columns and type(value) is float:
            rows[row][column] = float(Decimal(repr(value)) * 100)
    return formulas


def _percent_styles(styles: ElementTree.Element) -> set[int]:
    codes = {entry.get("numFmtId"): entry.get("formatCode", "") for entry in styles.iterfind("{*}numFmts/*")}
    # In quotes or after \, _ or *, the sign is only a label or padding.
    formats = {key for key, code in codes.items() if "%" in re.sub(r'"[^"]*"|[\\_*].', "", code)}
    formats |= {"9", "10"}  # These are built in.
    cell_styles = enumerate(styles.iterfind("{*}cellXfs/*"))
    return {position for position, style in cell_styles if style.get("numFmtId") in formats}


def _text(cell: Any) -> str:
    if isinstance(cell, bool | float):
        return str(cell).lower() if isinstance(cell, bool) else number_text(cell)
    if isinstance(cell, date):
        return cell.isoformat().removesuffix("T00:00:00")
    if isinstance(cell, CellError):
        return cell.value
    return "" if cell is None else str(cell)


def _column(name: str, cells: tuple[Any, ...], decimal: str | None) -> pl.Series:
    """`decimal` is the mark for text that will be parsed as numbers again."""
    kinds = set(map(type, cells)) - {type(None)}
    if kinds and kinds <= {int, float}:
        numbers = pl.Series(cells, dtype=pl.Float64)
        whole = ((numbers == numbers.round()) & (numbers.abs() < limits.EXACT_INTEGERS)).all()
        return numbers.cast(pl.Int64 if whole else pl.Float64).alias(name)
    if kinds in ({bool}, {date}, {datetime}, {date, datetime}):
        return pl.Series(name, cells, pl.Datetime("us") if datetime in kinds else None, strict=False)
    text = pl.Series([_text(cell) or None for cell in cells], dtype=pl.String)
    if decimal:
        numbers = pl.Series([cell if type(cell) is float else None for cell in cells], dtype=pl.Float64)
        text = as_text(numbers, decimal).fill_null(text)
    return text.alias(name)
