"""Rows of a hand-made table that are not records: empty rows, rules, units and the header again."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from scalebook.config import Reading
from scalebook.errors import DataError
from scalebook.numerics.arrays import Mask
from scalebook.sources.batch import Batch
from scalebook.sources.handmade.cells import filled, is_rule
from scalebook.sources.table import Chunk, unnamed
from scalebook.sources.values import numbers


def blank(cells: pl.Series) -> Mask:
    if cells.dtype != pl.String:
        return cells.is_null().to_numpy()
    return unnamed(cells).str.contains(r"^[\s\x1a-\x1f]*$").fill_null(True).to_numpy()


def empty_rows_and_rules(frame: pl.DataFrame, markers: Collection[str] = ()) -> tuple[Mask, Mask]:
    """Of the rows without a letter or a digit: those with nothing in them, and those that draw a line."""
    empty, rules = np.zeros((2, frame.height), bool)
    is_bare = np.ones(frame.height, bool)
    # A column of numbers clears most tables at once, without a look at any text.
    for cells in sorted(frame.iter_columns(), key=lambda cells: cells.dtype == pl.String):
        has_content = (
            unnamed(cells).str.contains(r"[\p{L}\p{N}]")
            if cells.dtype == pl.String
            else unnamed(cells).is_not_null()
        )
        is_bare &= ~has_content.fill_null(False).to_numpy()
        if not is_bare.any():
            return empty, rules
    bare = frame.filter(pl.Series(is_bare))
    empty[is_bare] = np.all([blank(cells) for cells in bare], axis=0)
    # In a single column, symbols such as ++ or $$$ may be levels. There a rule is one only as a footer.
    if frame.width > 1:
        for row in np.flatnonzero(is_bare & ~empty).tolist():
            texts = filled(filter(None, frame.row(row)))
            is_line = len(texts) == 1 or all(re.fullmatch("[-_=~]+", text) for text in texts)
            rules[row] = is_line and any(is_rule(text) and text not in markers for text in texts)
    return empty, rules


def with_last_record(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """Mark the chunk of the last record as last. A spreadsheet may add any number of empty rows to it."""
    held: list[Chunk] = []
    for chunk in chunks:
        if not empty_rows_and_rules(chunk.load())[0].all():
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
    refusal = DataError(
        f"in {top.table.name}, {top.place(first)} looks like units or a second header row: column {words[0]} "
        f"has {top.cell(words[0], first)}, which is not a number",
        'If it is one, delete it or set data.units_row = "drop" (--units-row drop). If the text means '
        "missing, declare it in data.missing_values (--missing-value).",
    )
    refusal.dropped_by = "units_row"
    raise refusal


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
