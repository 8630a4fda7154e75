"""A workbook for a reviewer without Python: the tables, and live formulas that price one record."""

import io

from scalebook.artifact.artifact import Artifact
from scalebook.reports import facts
from scalebook.reports.calculator import Calculator
from scalebook.reports.sheets import Book


def workbook(artifact: Artifact) -> bytes:
    book, design = Book(buffer := io.BytesIO()), artifact.design
    calculator = Calculator(book, artifact) if design.equation else None
    if calculator:
        table = facts.coefficients(artifact)
        book.table("Coefficients", table.columns, table.iter_rows(), 60)
        if design.model.link == "log":
            book.table("Rating", artifact.rating_table().columns, artifact.rating_table().iter_rows())
        calculator.write()
    book.table("Constants", facts.CONSTANT_COLUMNS, facts.constants(artifact).iter_rows())
    if artifact.manifest.steps:
        book.table("Steps", ["column", "note"], facts.steps(artifact), 140)
    if design.factors:
        levels = [
            (one.name, level, "reference" if code == one.reference else None)
            for one in design.factors
            for code, level in enumerate(one.levels)
        ]
        book.table("Levels", ["column", "level", "role"], levels)
    notes = [("Note", caution) for caution in facts.cautions(artifact)]
    book.table(
        "Lineage", ["item", "value"], [*facts.overview(artifact), *facts.lineage(artifact), *notes], 110
    )
    if calculator:
        calculator.write_lookups()
    book.file.close()
    return buffer.getvalue()
