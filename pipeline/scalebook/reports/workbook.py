"""A workbook for a reviewer without Python: the tables, and live formulas that price one record."""

import io
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import xlsxwriter

from scalebook.artifact.contents import Contents
from scalebook.artifact.manifest import MISSING_LEVEL, Category
from scalebook.reports import facts
from scalebook.reports.coefficients import coefficient_table
from scalebook.reports.files import CONSTANT_COLUMNS


class Formula(NamedTuple):
    text: str
    value: float | str  # shown by viewers that do not calculate


class _Book:
    """Only a `Formula` is ever written as one. Text is text, whatever it starts with."""

    def __init__(self, target: io.BytesIO) -> None:
        self.file = xlsxwriter.Workbook(target, {"in_memory": True})
        self.heading = self.file.add_format({"bold": True, "bottom": 1, "bg_color": "#F4F7FA"})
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


def workbook(contents: Contents) -> bytes:
    book = _Book(buffer := io.BytesIO())
    if contents.manifest.model:
        table = coefficient_table(contents)
        book.table("Coefficients", table.columns, table.iter_rows(), 60)
        _calculator(book, contents)
    book.table("Constants", CONSTANT_COLUMNS, contents.constants[CONSTANT_COLUMNS].iter_rows())
    if contents.manifest.categories:
        levels = [
            (one.column, level, "reference" if level == one.reference else None)
            for one in contents.manifest.categories
            for level in one.levels
        ]
        book.table("Levels", ["column", "level", "role"], levels)
    notes = [("Note", caution) for caution in facts.cautions(contents)]
    book.table(
        "Lineage", ["item", "value"], [*facts.overview(contents), *facts.lineage(contents), *notes], 110
    )
    book.file.close()
    return buffer.getvalue()


def _calculator(book: _Book, contents: Contents) -> None:
    model, (c_y, s_y) = contents.model, contents.response
    sheet = book.sheet("Calculator")
    sheet.set_column(0, 0, 38)
    sheet.set_column(1, 8, 20)
    book.put(
        sheet,
        1,
        ["Type one record into the yellow cells. A value that the artifact refuses gives #N/A."],
        book.bold,
    )
    book.put(sheet, 7, ["Input", "Value", "Unit", "Used as"], book.heading)
    values, offset, row = _inputs(book, sheet, contents, 8)

    header = [
        "Term",
        "x",
        "center",
        "scale",
        "z",
        "standardized",
        "standardized * z",
        "original",
        "original * x",
    ]
    book.put(sheet, row + 1, header, book.heading)
    first, by_z, by_x = row + 2, model.intercept, model.original_intercept
    intercepts = Formula("=Coefficients!B2", by_z), Formula(f"=F{first}", by_z)
    intercepts_x = Formula("=Coefficients!C2", by_x), Formula(f"=H{first}", by_x)
    book.put(sheet, first, ["(Intercept)", None, None, None, None, *intercepts, *intercepts_x])
    for index, (x, term) in enumerate(zip(values, contents.constants.iter_rows(named=True), strict=False)):
        at, number = first + 1 + index, float(x.value)
        z, theta, beta = (
            (number - term["center"]) / term["scale"],
            term["coefficient"],
            term["original_coefficient"],
        )
        cells = [
            term["feature"],
            x,
            Formula(f"=Constants!C{index + 2}", term["center"]),
            Formula(f"=Constants!D{index + 2}", term["scale"]),
            Formula(f"=(B{at}-C{at})/D{at}", z),
            Formula(f"=Coefficients!B{index + 3}", theta),
            Formula(f"=F{at}*E{at}", theta * z),
            Formula(f"=Coefficients!C{index + 3}", beta),
            Formula(f"=H{at}*B{at}", beta * number),
        ]
        book.put(sheet, at, cells)
        by_z, by_x = by_z + theta * z, by_x + beta * number
    last = first + len(values)
    book.put(sheet, last + 2, ["Response center and scale", None, c_y, s_y])
    standardized = _linked(
        f"C{last + 2}+D{last + 2}*SUM(G{first}:G{last}){offset}", c_y + s_y * by_z, model.link
    )
    original = _linked(f"SUM(I{first}:I{last}){offset}", by_x, model.link)
    unit = contents.config.columns.units.get(contents.config.columns.target or "")
    book.put(sheet, 3, ["Prediction, by standardized form", standardized, unit], book.bold)
    book.put(sheet, 4, ["Prediction, by original units", original, unit], book.bold)
    book.put(sheet, 5, ["Difference", Formula("=B3-B4", float(standardized.value) - float(original.value))])


def _linked(text: str, value: float, link: str) -> Formula:
    if link == "log":
        return Formula(f"=EXP({text})", math.exp(min(value, 709)))
    if link == "logit":
        return Formula(f"=1/(1+EXP(-({text})))", 1 / (1 + math.exp(min(-value, 709))))
    return Formula(f"={text}", value)


def _inputs(book: _Book, sheet: Any, contents: Contents, row: int) -> tuple[list[Formula], str, int]:
    """The input cells. Gives each feature's x, the offset as a term of a sum, and the next free row."""
    config, values = contents.config, []
    markers = [value for value in config.data.missing_values if not isinstance(value, str)]
    for index, (name, center) in enumerate(
        zip(contents.numeric, contents.per_feature("center"), strict=False)
    ):
        absent = ",".join([f'B{row}=""', *(f"B{row}={marker!r}" for marker in markers)])
        fill = f"Constants!C{index + 2}" if config.scaling.missing == "mean" else "NA()"
        used = Formula(f"=IF(OR({absent}),{fill},IF(ISNUMBER(B{row}),B{row},NA()))", center)
        book.put(sheet, row, [name, None, config.columns.units.get(name), used])
        book.put(sheet, row, [center], book.number_input, start=1)
        values.append(Formula(f"=D{row}", center))
        row += 1
    top = 2
    for category in contents.manifest.categories:
        choices = f"Levels!$B${top}:$B${top + len(category.levels) - 1}"
        book.put(
            sheet, row, [category.column, None, None, _level(contents, category, f"B{row}", top, choices)]
        )
        book.put(sheet, row, [category.reference], book.text_input, start=1)
        sheet.data_validation(row - 1, 1, row - 1, 1, {"validate": "list", "source": f"={choices}"})
        places = [top + category.levels.index(level) for level in category.dummies]
        values += [Formula(f"=IF(EXACT(D{row},Levels!B{place}),1,0)", 0) for place in places]
        row, top = row + 1, top + len(category.levels)
    if contents.model.offset is None:
        return values, "", row
    used = Formula(f"=IF(ISNUMBER(B{row}),B{row},NA())", 0)
    book.put(sheet, row, [contents.model.offset, None, "offset", used])
    book.put(sheet, row, [0], book.number_input, start=1)
    return values, f"+D{row}", row + 1


def _level(contents: Contents, category: Category, cell: str, top: int, choices: str) -> Formula:
    scaling = contents.config.scaling
    reference = f"Levels!B{top + category.levels.index(category.reference)}"
    unseen = reference if scaling.unseen == "reference" else "NA()"
    absent = "NA()" if scaling.missing == "error" else unseen
    if scaling.missing == "mean" and MISSING_LEVEL in category.levels:
        absent = f'"{MISSING_LEVEL}"'
    # EXACT, since = ignores letter case and MATCH reads wildcards.
    known = f'SUMPRODUCT(--EXACT({choices},{cell}&""))>0'
    return Formula(f'=IF({cell}="",{absent},IF({known},{cell}&"",{unseen}))', category.reference)
