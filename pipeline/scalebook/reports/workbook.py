"""A workbook for a reviewer without Python: the tables, and live formulas that price one record."""

import io

from scalebook.artifact.artifact import Artifact
from scalebook.reports import facts
from scalebook.reports.calculator import Calculator
from scalebook.reports.cautions import cautions
from scalebook.reports.sheets import Book


def workbook(artifact: Artifact) -> bytes:
    design = artifact.design
    buffer = io.BytesIO()
    book = Book(buffer)
    lookup_rows = []
    if design.equation:
        coefficients = facts.coefficients(artifact)
        book.table("Coefficients", coefficients.columns, coefficients.iter_rows())
        if design.model.link == "log":
            rating = artifact.rating_table()
            book.table("Rating", rating.columns, rating.iter_rows())
        calculator = Calculator(book, artifact)
        calculator.write()
        lookup_rows = calculator.lookup_rows
    book.table("Constants", facts.CONSTANT_COLUMNS, facts.constants(artifact).iter_rows())
    if artifact.manifest.steps:
        book.table("Steps", ["column", "note"], facts.steps(artifact))
    if design.factors:
        levels = [
            (factor.name, level, "reference" if code == factor.reference else None)
            for factor in design.factors
            for code, level in enumerate(factor.levels)
        ]
        book.table("Levels", ["column", "level", "role"], levels)
    notes = [("Note", caution) for caution in cautions(artifact)]
    book.table("Lineage", ["item", "value"], [*facts.overview(artifact), *facts.lineage(artifact), *notes])
    if lookup_rows:
        book.table("Lookups", ["column", "text", "number"], lookup_rows)
    book.file.close()
    return buffer.getvalue()
