"""What one look at the head of a text file settles."""

import csv
import re
from collections.abc import Collection
from dataclasses import dataclass
from itertools import pairwise, takewhile

from scalebook.sources.handmade.cells import filled, is_figure, is_rule
from scalebook.sources.handmade.header import best_headers, header_names, refuse_no_header

# Columns that are lined up with spaces are read as if this character separated them.
ALIGNED = "\x1f"
ALIGNED_CELL = r'"(?:[^"]|"")*"|[^ \t\r\n]+'
_Rows = list[tuple[list[str], int]]  # each with the number of the line on which it ends


@dataclass(frozen=True)
class TextDialect:
    separator: str
    header_line: int  # on which the header ends
    titles: int  # the rows of text above it
    names: tuple[str, ...]
    width: int  # the fields in a row, with any empty ones at its end
    has_row_names: bool = False  # in a first field that the header lacks


def dialect_of(head: list[str], wanted: Collection[str], name: str) -> TextDialect:
    declared = re.fullmatch(r'"?sep=([\t -!#-~])"?[,;\t|]*\s*', head[0], re.IGNORECASE)
    head = ["\n", *head[1:]] if declared else head
    separators = declared[1] if declared else ",;\t|"
    # A separator that is absent gives one column. One such candidate is enough.
    present = [mark for mark in separators if any(mark in line for line in head)]
    absent = [mark for mark in separators if mark not in present][:1]
    readings = {mark: _split(head, mark) for mark in absent + present}
    ranks = best_headers({mark: [row for row, _ in rows] for mark, rows in readings.items()}, wanted)
    separator = max(ranks, key=lambda mark: ranks[mark])
    if len(readings[separator][ranks[separator].index][0]) == 1 or (wanted and not ranks[separator].matches):
        readings[ALIGNED] = _split([ALIGNED.join(re.findall(ALIGNED_CELL, line)) for line in head], ALIGNED)
        ranks |= best_headers({ALIGNED: [row for row, _ in readings[ALIGNED]]}, wanted)
        rank = ranks[ALIGNED]
        rows = [row for row, _ in readings[ALIGNED][rank.index :] if row and not is_rule("".join(row))][:4]
        lined_up = len(rows) > 1 and len(rows[0]) > 1 and any(map(is_figure, rows[1]))
        if rank.matches > ranks[separator].matches or (lined_up and (not wanted or rank.is_record)):
            separator = ALIGNED if all(len(row) - len(rows[0]) in (0, 1) for row in rows) else separator

    top, index = readings[separator], ranks[separator].index
    (header, line), below = top[index], [row for row, _ in top[index + 1 :] if filled(row)]
    refuse_no_header(ranks[separator], header, name, f"line {line}")
    has_row_names = _has_row_names(header, below, head[line - 1 : line + 1], separator)
    if has_row_names:
        header = ["", *header]
    above = [row for row, _ in top[:index]]
    names = header_names(above, header, below, wanted, f"{name}, line {line}")
    # Exports often end every row, but not the header, in a separator; or the other way round.
    widths = {len(row) for row in below if len(filled(row)) > 1 or len(names) == 1}
    padded = len(widths) == 1 and not any(filled(row[len(names) :]) for row in below)
    width = max(widths.pop(), len(names)) if padded else len(header)
    return TextDialect(
        separator, line, sum(bool(filled(row)) for row in above), tuple(names), width, has_row_names
    )


def _has_row_names(header: list[str], below: list[list[str]], lines: list[str], separator: str) -> bool:
    """R's write.table gives the names of the rows no header, so each row has one field more."""
    records = list(takewhile(lambda row: len(row) == len(header) + 1, below))
    has_other_rows = any(
        sum(map(is_figure, row)) > 1 or len(row) == len(header) > 1 for row in below[len(records) :]
    )
    names = [row[0] for row in records]
    if has_other_rows or not any(row[-1].strip() for row in records) or len(set(names)) < len(names):
        return False
    if all(line.startswith('"') for line in lines):
        return True
    # Without quotes, the extra field may as well come from a comma in a value, or a name that was forgotten.
    if separator == "," and (", " in lines[-1] or _may_split_a_number(records)):
        return False
    if not all(map(is_figure, names)):
        return True
    # Rows keep their numbers when some are left out, or when they are shuffled.
    numbers = [int(name) for name in names if name.isdecimal()]
    is_subset = numbers == sorted(numbers) and min(numbers, default=0) <= 100
    return len(numbers) == len(names) and (is_subset or max(numbers) == len(numbers))


def _may_split_a_number(records: list[list[str]]) -> bool:
    """Could two neighbouring fields be the halves of 1,234 or of 1,5 in every row?"""
    has_points = any("." in cell and is_figure(cell) for row in records for cell in row)
    for left, right in pairwise(zip(*records, strict=True)):
        numbers = list(map(",".join, zip(left, right, strict=True)))
        if all(re.fullmatch(r"\W?[1-9][0-9]{0,2},[0-9]{3}(\.[0-9]+)?\W?", number) for number in numbers):
            return True
        # A program writes a fixed number of decimals, or else no zero at their end.
        are_decimals = len(set(map(len, right))) == 1 or not any(re.search(".0$", cell) for cell in right)
        if (
            are_decimals
            and not has_points
            and all(re.fullmatch(r"\W?[0-9]+,[0-9]+\W?", number) for number in numbers)
        ):
            return True
    return False


def _split(lines: list[str], separator: str) -> _Rows:
    rows: _Rows = []
    start = 0
    while start < len(lines):
        try:
            reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True, strict=True)
            row = next(reader)
            start += reader.line_num
        except csv.Error:  # A stray quote in a title must not swallow the header.
            cut = lines[start][: csv.field_size_limit() - 1].rstrip("\n")
            row = next(csv.reader([cut], delimiter=separator, skipinitialspace=True))
            start += 1
        rows.append((row, start))
    return rows
