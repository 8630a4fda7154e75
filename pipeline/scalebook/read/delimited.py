"""CSV and its relatives, read as text cells in flat memory."""

import csv
import gzip
import io
import re
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any, TextIO

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.csv

from scalebook import limits
from scalebook.arrays import Integers, Mask
from scalebook.errors import DataError, file_access
from scalebook.locations import Location, open_input
from scalebook.phrases import counted, quoted
from scalebook.read.header import (
    SEARCHED_ROWS,
    best_header,
    column_names,
    filled,
    no_header,
    refuse_data_above,
)
from scalebook.read.records import Block, Cutter, as_utf8, too_long, undecodable
from scalebook.read.table import Chunk, Table, recut, unnamed

_SEPARATORS = ",;\t|"


class DelimitedTable(Table):
    place = "line"
    cells = True

    def __init__(self, path: Location, name: str, wanted: Collection[str], encoding: str) -> None:
        self.name, self._path, self._encoding = name, path, encoding
        head = self._head()
        declared = re.fullmatch(r'"?sep=(.)"?[,;\t|]*\s*', head[0], re.IGNORECASE)
        if declared:
            head[0] = "\n"
        separators = declared[1] if declared and declared[1].isascii() else _SEPARATORS
        # A separator that is absent gives one column. One such candidate is enough.
        present = [mark for mark in separators if any(mark in line for line in head)]
        absent = [mark for mark in separators if mark not in present][:1]
        readings = {mark: _split(head, mark) for mark in absent + present}
        ranks = {mark: best_header([row for row, _ in rows], wanted) for mark, rows in readings.items()}
        self._separator = max(ranks, key=lambda mark: ranks[mark][0])
        top, index = readings[self._separator], ranks[self._separator][1]
        header, self._header_line = top[index]
        where = f"{name}, line {self._header_line}"
        refuse_data_above([row for row, _ in top], index, where)
        self._names = column_names(header, where)
        self.titled = any(filled(row) for row, _ in top[:index])
        if not self._names:
            raise no_header(name)
        self.schema = pl.Schema(dict.fromkeys(self._names, pl.String))
        self.point_is_decimal = self._separator == "," or len(self._names) == 1
        # Exports often end every row, but not the header, in a separator; or the other way round.
        below = [row for row, _ in top[index + 1 :] if filled(row)]
        widths = {len(row) for row in below}
        padded = len(widths) == 1 and not any(filled(row[len(self._names) :]) for row in below)
        self._width = max(widths.pop(), len(self._names)) if padded else len(header)

    def chunks(self, columns: Sequence[str], rows: int) -> Iterator[Chunk]:
        # A cell of text takes about four times the memory of a number, and every column is tokenised.
        return recut(self._parts(), max(rows * len(columns) // (4 * self._width), min(rows, 256)))

    @contextmanager
    def _open(self) -> Iterator[TextIO]:
        with file_access("read", self.name), open_input(self._path) as stored:
            plain = gzip.open(stored) if self._path.suffix.lower() == ".gz" else stored  # noqa: SIM115
            try:
                with io.TextIOWrapper(
                    io.BufferedReader(plain, 2**20), self._encoding, "surrogateescape"
                ) as file:
                    yield file
            except UnicodeError as error:
                raise undecodable(self.name, self._encoding, str(error)) from None
            except (gzip.BadGzipFile, EOFError, zlib.error) as error:
                problem = f"{self.name} is not a whole gzip file: {error}"
                raise DataError(problem, "Export or download it again.") from None

    def _head(self) -> list[str]:
        lines: list[str] = []
        with self._open() as file:
            while len(lines) < SEARCHED_ROWS and sum(map(len, lines)) < 2**20:
                if not (line := file.readline(limits.LINE_CHARACTERS + 2)):
                    break
                if len(line.rstrip("\n")) > limits.LINE_CHARACTERS:
                    raise too_long(self.name, len(lines) + 1)
                lines.append(line if lines else line.removeprefix("\ufeff"))
        as_utf8("".join(lines), self.name, 1, self._encoding)
        if not "".join(lines).strip():
            raise no_header(self.name)
        if "\0" in lines[0]:
            raise undecodable(f"{self.name}, line 1", self._encoding, "it holds NUL bytes, as UTF-16 does")
        return lines

    def _parts(self) -> Iterator[tuple[pl.DataFrame, Integers]]:
        cutter = Cutter(self.name, self._separator, self._names, self._encoding)
        blanks: list[tuple[pl.DataFrame, Integers]] = []
        with self._open() as file:
            for _ in islice(file, self._header_line):
                pass
            for block in cutter.blocks(file, self._header_line + 1):
                frame, lines = self._tokenised(block)
                empty = _empty_rows(frame)
                if not empty.any():
                    yield from [*blanks, (frame, lines)]
                    blanks = []
                elif frame.width > 1:
                    yield frame.filter(pl.Series(~empty)), lines[~empty]
                elif empty.all():
                    blanks.append((frame, lines))
                else:
                    # With one column, an empty line is a missing value, unless nothing follows it.
                    stop = int(np.flatnonzero(~empty)[-1]) + 1
                    yield from [*blanks, (frame.slice(0, stop), lines[:stop])]
                    blanks = [(frame.slice(stop), lines[stop:])]

    def _tokenised(self, block: Block) -> tuple[pl.DataFrame, Integers]:
        odd: list[Any] = []

        def set_aside(row: Any) -> str:
            odd.append(row)
            return "skip"

        table = pyarrow.csv.read_csv(
            pa.BufferReader(block.data),
            pyarrow.csv.ReadOptions(
                column_names=[str(number) for number in range(self._width)],
                use_threads=False,
                block_size=len(block.data) + 1,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self._separator,
                newlines_in_values=bool(block.continued),
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            pyarrow.csv.ConvertOptions(
                default_column_type=pa.string(), strings_can_be_null=True, null_values=[""], check_utf8=False
            ),
        )
        lines = block.lines(table.num_rows + len(odd))
        for row in odd:
            if row.text.replace(self._separator, "").strip(' \t"\x1a'):
                raise self._ragged(lines[row.number - 1], row.actual_columns, self._width, row.text)
        lines = np.delete(lines, [row.number - 1 for row in odd]) if odd else lines
        frame = pl.DataFrame(table)
        for extra in frame.get_columns()[len(self._names) :]:
            if len(strays := np.flatnonzero(~_blank(extra))):
                text = self._separator.join(cell or "" for cell in frame.row(int(strays[0])))
                raise self._ragged(lines[strays[0]], int(extra.name) + 1, len(self._names), text)
        if frame.width > len(self._names):
            frame = frame[:, : len(self._names)]
        frame.columns = self._names
        return frame, lines

    def _ragged(self, line: int, found: int, expected: int, text: str) -> DataError:
        return DataError(
            f"{self.name}, line {line:,} is a ragged row: it has {counted(found, 'field')} where the header "
            f"(line {self._header_line}) has {expected}: {quoted(text)}",
            f"Put quotes around any value that holds {self._separator!r}, such as a number with a thousands "
            "mark, and give every column a name."
            if found > expected
            else "Complete the row, or delete it if it is a note or a total.",
        )


def _split(lines: list[str], separator: str) -> list[tuple[list[str], int]]:
    """Each row, with the number of the line on which it ends."""
    rows: list[tuple[list[str], int]] = []
    start = 0
    while start < len(lines):
        try:
            reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True, strict=True)
            row = next(reader)
            start += reader.line_num
        except csv.Error:  # A stray quote in a title must not swallow the header.
            cut = lines[start][: csv.field_size_limit()].rstrip("\n")
            row = next(csv.reader([cut], delimiter=separator, skipinitialspace=True))
            start += 1
        rows.append((row, start))
    return rows


def _blank(cells: pl.Series) -> Mask:
    return (unnamed(cells).str.strip_chars() == "").fill_null(True).to_numpy()


def _empty_rows(frame: pl.DataFrame) -> Mask:
    empty = np.ones(frame.height, bool)
    for cells in frame.iter_columns():
        if not (empty := empty & _blank(cells)).any():
            break
    return empty
