"""Write sheets in which users' text stays text."""

import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import xlsxwriter

_STYLES = {
    "heading": {"bold": True, "bottom": 1, "bg_color": "#F4F7FA"},
    "faint": {"font_color": "#8A94A0"},
    "warning": {"font_color": "#B34700", "bold": True},
    "bold": {"bold": True},
    "number input": {"bg_color": "#FFF6CC", "border": 1},
    "text input": {"bg_color": "#FFF6CC", "border": 1, "num_format": "@"},
}


class Formula(NamedTuple):
    text: str
    value: float | str  # shown by viewers that do not calculate


@dataclass(frozen=True)
class Sheet:
    """Only a `Formula` is ever written as one. Text is text, whatever it starts with."""

    worksheet: Any
    formats: dict[str, Any]

    def put(self, row: int, cells: Iterable[object], style: str | None = None, start: int = 0) -> None:
        """`row` counts from 1, as formulas do."""
        cell_format = self.formats[style] if style else None
        for column, cell in enumerate(cells, start):
            if isinstance(cell, Formula):
                self.worksheet.write_formula(row - 1, column, cell.text, cell_format, cell.value)
            elif isinstance(cell, str):
                # XlsxWriter copies a string of this shape into the file as rich-text XML.
                safe = f"{cell} " if cell.startswith("<r>") and cell.endswith("</r>") else cell
                self.worksheet.write_string(row - 1, column, safe, cell_format)
            elif cell is not None:
                self.worksheet.write_number(row - 1, column, cell, cell_format)

    def set_widths(self, widths: Iterable[int]) -> None:
        for column, width in enumerate(widths):
            self.worksheet.set_column(column, column, width)

    def offer_choices(self, cell: str, choices: str, allows_others: bool) -> None:
        rule = {"validate": "list", "source": f"={choices}", "show_error": not allows_others}
        self.worksheet.data_validation(cell, rule)


class Book:
    def __init__(self, target: io.BytesIO) -> None:
        self.file = xlsxwriter.Workbook(target, {"in_memory": True})
        self._formats = {name: self.file.add_format(style) for name, style in _STYLES.items()}

    def sheet(self, name: str) -> Sheet:
        worksheet = self.file.add_worksheet(name)
        worksheet.set_landscape()
        worksheet.fit_to_pages(1, 0)
        return Sheet(worksheet, self._formats)

    def table(self, name: str, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
        sheet = self.sheet(name)
        sheet.put(1, header, "heading")
        for number, row in enumerate(rows, 2):
            sheet.put(number, row)
        sheet.worksheet.freeze_panes(1, 1)
        sheet.set_widths([30, *(110 if title in ("note", "value") else 20 for title in header[1:])])
