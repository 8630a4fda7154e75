"""Rows of a hand-made table that are not records: empty rows, units, the header again, and notes."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from scalebook.config import Reading
from scalebook.errors import DataError
from scalebook.numerics.arrays import Mask
from scalebook.phrases import quoted
from scalebook.sources.batch import Batch
from scalebook.sources.handmade.header import filled, is_figure
from scalebook.sources.table import TAIL, Chunk, unnamed
from scalebook.sources.values import numbers

_SPACE = " \t\u00a0\x1a"
_HEADING = r"(?i)^\s*(sources?|notes?|footnotes?|quellen?|bron|fuente|hinweis)\b"
_NOTE = rf"{_HEADING}|^\s*([*©†]|# |[^0-9]+:(\s|$))"
_SURE_NOTE = rf"{_HEADING}[ 0-9]*:|^(?!.*(total|sum)).*:\s*$"


def blank(cells: pl.Series) -> Mask:
    if cells.dtype != pl.String:
        return cells.is_null().to_numpy()
    return (unnamed(cells).str.strip_chars(_SPACE) == "").fill_null(True).to_numpy()


def empty_rows(frame: pl.DataFrame) -> Mask:
    empty = np.ones(frame.height, bool)
    for cells in frame.iter_columns():
        empty &= blank(cells)
        if not empty.any():
            break
    return empty


def may_be_note(cells: Sequence[str]) -> bool:
    """Words with no figure beside them, or anything that starts as notes do."""
    # A record from a file with another separator arrives as one cell.
    texts = filled([part for cell in cells for part in re.split(r"\t| {2,}", cell)])
    return bool(texts) and (bool(re.match(_NOTE, texts[0])) or not any(map(is_figure, texts)))


def first_note(batch: Batch, empty: Mask, numeric: Sequence[str]) -> int:
    """In a table's last rows, the first of the sparse texts below the last record; or else their length."""
    width, rows, start = batch.frame.width, np.flatnonzero(~empty).tolist(), len(batch)
    for row, before in zip(rows[:-TAIL:-1], rows[-2::-1], strict=False):
        cells = {
            name: str(cell) for name, cell in batch.frame.row(row, named=True).items() if cell is not None
        }
        name, text = next((name, text) for name, text in cells.items() if text.strip(_SPACE))
        texts, is_sure = filled(list(cells.values())), bool(re.match(_SURE_NOTE, text))
        if not is_sure and (len(texts) > max(width // 2, 1) or not may_be_note(texts)):
            break
        # A record may lack its numbers too, so the first note must stand out from the cells above it.
        above, words = batch.column(name).head(row).cast(pl.String), len(text.split())
        announced = bool(re.match(_NOTE, text)) and not above.str.contains(_NOTE).any()
        if not np.isnan(numbers(batch.pick(np.array([row])).without_faults(), numeric)[0]).all():
            if not (is_sure and announced):
                break
            raise DataError(
                f"in {batch.table.name}, {batch.place(row)} starts like a note, with {quoted(text)}, but has "
                "a number where the records have one",
                "If it is a note, delete it or put all of it in one cell. If it is a record, "
                "reword that cell.",
            )
        if announced:
            start = row
        elif words > 2 or (words == 2 and width > 2 and name not in numeric):
            set_apart = width > 1 and batch.places[row] > batch.places[before] + 1
            wordier = not (2 * above.str.count_matches(r"\S+") > words).any()
            if set_apart or (wordier and (width > 1 or name in numeric)):
                start = row
    return start


def with_last_record(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """Mark the chunk of the last record as last. A spreadsheet may add any number of empty rows to it."""
    held: list[Chunk] = []
    for chunk in chunks:
        if not empty_rows(chunk.load()).all():
            yield from held
            held = []
        held.append(chunk)
    yield from (replace(chunk, last=True) for chunk in held)


def is_units_row(top: Batch, numeric: Sequence[str], reading: Reading) -> bool:
    """Is the first row words where the rows below it have numbers?"""
    first = int(top.positions()[0])
    if len(top) < 2 or any(str(cell).strip()[:1].isdigit() for cell in top.frame.row(first)):
        return False
    top = top.without_faults()
    values = numbers(top, numeric)[0]
    words = [fault.column for fault in top.faults if list(fault.rows) == [first]]
    if not words or not np.isnan(values[:, 0]).all():
        return False
    if reading.units_row == "drop":
        return True
    raise DataError(
        f"in {top.table.name}, {top.place(first)} looks like units or a second header row: column {words[0]} "
        f"has {top.cell(words[0], first)}, which is not a number",
        'If it is one, delete it or set data.units_row = "drop" (--units-row drop). If the text means '
        "missing, declare it in data.missing_values (--missing-value).",
    )


def header_rows(batch: Batch) -> Mask:
    """Files that were joined end to end repeat their header."""
    names = [re.sub(r" \(column \d+\)$|^column_\d+$", "", name) for name in batch.table.schema]
    is_header = np.full(len(batch), len(names) > 1 and pl.Float64 not in batch.frame.dtypes)
    texts = []
    for cells in batch.frame.get_columns()[: len(names)]:
        if not is_header.any():
            return is_header
        # After a BOM, the quotes around the first name are part of its text.
        texts.append(unnamed(cells).cast(pl.String).str.strip_chars(' "\ufeff').fill_null(""))
        is_header &= texts[-1].is_in([*names, *batch.table.schema]).to_numpy()
    for row in np.flatnonzero(is_header).tolist():
        cells_of_row = [re.sub(r"^column_\d+$", "", text[row]) for text in texts]
        is_header[row] = sorted(cells_of_row) == sorted(names)
        if is_header[row] and (cells_of_row != names or batch.table.titles):
            cause = ", so a title may repeat too" if cells_of_row == names else " in another order"
            raise DataError(
                f"in {batch.table.name}, {batch.place(row)} repeats the header{cause}",
                "Keep each export as its own file, in one folder.",
            )
    return is_header
