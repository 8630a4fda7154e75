"""Write sheets in which users' text stays text."""

import io
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import xlsxwriter


class Formula(NamedTuple):
    text: str
    value: float | str  # shown by viewers that do not calculate


class Book:
    """Only a `Formula` is ever written as one. Text is text, whatever it starts with."""

    def __init__(self, target: io.BytesIO) -> None:
        self.file = xlsxwriter.Workbook(target, {"in_memory": True})
        self.heading = self.file.add_format({"bold": True, "bottom": 1, "bg_color": "#F4F7FA"})
        self.faint = self.file.add_format({"font_color": "#8A94A0"})
        self.warning = self.file.add_format({"font_color": "#B34700", "bold": True})
        self.bold = self.file.add_format({"bold": True})
        self.number_input = self.file.add_format({"bg_color": "#FFF6CC", "border": 1})
        self.text_input = self.file.add_format({"bg_color": "#FFF6CC", "border": 1, "num_format": "@"})

    def put(self, sheet: Any, row: int, cells: Iterable[object], style: Any = None, start: int = 0) -> None:
        """`row` counts from 1, as formulas do."""
        for column, cell in enumerate(cells, start):
            if isinstance(cell, Formula):
                sheet.write_formula(row - 1, column, cell.text, style, cell.value)
            elif isinstance(cell, str):
                # XlsxWriter copies a string of this shape into the file as rich-text XML.
                safe = f"{cell} " if cell.startswith("<r>") and cell.endswith("</r>") else cell
                sheet.write_string(row - 1, column, safe, style)
            elif cell is not None:
                sheet.write_number(row - 1, column, cell, style)

    def sheet(self, name: str) -> Any:
        sheet = self.file.add_worksheet(name)
        sheet.set_landscape()
        sheet.fit_to_pages(1, 0)
        return sheet

    def table(
        self, name: str, header: Sequence[str], rows: Iterable[Iterable[object]], last_width: int = 18
    ) -> None:
        sheet = self.sheet(name)
        self.put(sheet, 1, header, self.heading)
        for number, row in enumerate(rows, 2):
            self.put(sheet, number, row)
        sheet.freeze_panes(1, 1)
        for column, title in enumerate(header):
            sheet.set_column(
                column, column, last_width if title in ("note", "value") else 20 if column else 30
            )
