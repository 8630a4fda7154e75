"""CSV and its relatives. Blocks are parsed in parallel, straight to numbers where they can be."""

import codecs
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.csv

from scalebook import limits
from scalebook.config import Reading
from scalebook.errors import DataError
from scalebook.files.locations import Location
from scalebook.numerics.arrays import Floats, Mask
from scalebook.parallel.threads import in_order
from scalebook.phrases import counted, quoted
from scalebook.sources.blocks import Block, blocks, whole_lines
from scalebook.sources.columnar import from_arrow
from scalebook.sources.handmade.dialect import ALIGNED, dialect_of
from scalebook.sources.handmade.extent import blank
from scalebook.sources.handmade.footer import MOST_NOTES
from scalebook.sources.handmade.header import SEARCHED_ROWS
from scalebook.sources.spelling import Spelling, as_text, marker_texts
from scalebook.sources.table import SPREADSHEET_ERRORS, Chunk, NumberedRows, Selection, Table, recut
from scalebook.sources.text_file import decoded, undecodable, utf8_pieces

_CACHED_BYTES = 2**19  # Arrow is quickest on this much at a time. A longer line takes the strict path.
_MAGIC = re.compile(rb"[^ -~]|x[\x01^\x80-\xff]|\(\xb5")  # Polars would drop a BOM, or try to decompress.


class DelimitedTable(Table):
    place = "line"
    cells = True
    _is_plain = True  # until a block shows otherwise
    errors = SPREADSHEET_ERRORS

    def __init__(self, path: Location, name: str, wanted: Collection[str], reading: Reading) -> None:
        self.name, self._path, self._reading = name, path, reading
        self.ragged: dict[int, DataError] = {}
        self.dialect = dialect_of(self._head(), wanted, name)
        self.schema = pl.Schema(dict.fromkeys(self.dialect.names, pl.String))
        self.titles, self.has_row_names = self.dialect.titles, self.dialect.has_row_names
        self.point_is_decimal = self.dialect.separator in (",", ALIGNED) or len(self.schema) == 1

    def chunks(self, selection: Selection) -> Iterator[Chunk]:
        # A cell of text takes about four times the memory of a number, and every column is tokenised.
        weight = 4 * self.dialect.width - 3 * len(selection.numbers)
        rows = max(selection.rows * len(selection.columns) // weight, min(selection.rows, 256))
        return recut(self._parts(selection), rows, partial(_joined, selection.spelling))

    def _pieces(self) -> Iterator[bytes]:
        return utf8_pieces(self._path, self.name, self._reading.encoding)

    def _head(self) -> list[str]:
        head = b""
        for data, ends, line in whole_lines(self._pieces(), self.name):
            head += data[: ends[: SEARCHED_ROWS + 1 - line][-1] + 1]
            if line + len(ends) > SEARCHED_ROWS or len(head) > 2**20:
                break
        text = (
            decoded(head, self.name, 1, self._reading.encoding).removeprefix("\ufeff").replace("\r\n", "\n")
        )
        if "\0" in text.partition("\n")[0]:
            raise undecodable(
                f"{self.name}, line 1", self._reading.encoding, "it holds NUL bytes, as UTF-16 does"
            )
        return [f"{line}\n" for line in text.removesuffix("\n").split("\n")]

    def _parts(self, selection: Selection) -> Iterator[NumberedRows]:
        unparsed = blocks(self._pieces(), self.dialect, self.name)
        parse = partial(
            self._parsed, selection.numbers, selection.spelling.first_decimal if selection.numbers else None
        )
        yield from map(parse, islice(unparsed, 1))
        with in_order(parse, unparsed, selection.workers) as parts:
            yield from parts

    def _parsed(self, numbers: Collection[str], decimal: str | None, block: Block) -> NumberedRows:
        """The quick path, and then the strict one, which keeps each cell's text and can name it."""
        with suppress(pa.ArrowInvalid):
            if numbers:
                frame = self._quick(block, numbers, decimal)
                if frame is not None and not _needs_text(frame[list(numbers)].to_numpy()):
                    return frame, block.lines
        decoded(block.data, self.name, int(block.lines[0]), self._reading.encoding)
        odd: list[Any] = []

        def set_aside(row: Any) -> str:
            odd.append(row)
            return "skip"

        table = self._tokenised(block, (), ".", set_aside)
        frame, lines = from_arrow(table), np.delete(block.lines, [row.number - 1 for row in odd])
        misfits = {int(block.lines[row.number - 1]): (row.actual_columns, row.text) for row in odd}
        overflows = self._overflows(frame)
        for line, cells in zip(lines[overflows].tolist(), frame.filter(overflows).iter_rows(), strict=True):
            text = self.dialect.separator.join(cells).rstrip(self.dialect.separator)
            misfits[line] = max(number for number, cell in enumerate(cells, 1) if cell.strip()), text
        if overflows.any():
            frame, lines = frame.filter(~overflows), lines[~overflows]
        return self._with_misfits(self._trimmed(frame), lines, misfits)

    def _quick(self, block: Block, numbers: Collection[str], decimal: str | None) -> pl.DataFrame | None:
        separator, data = self.dialect.separator, block.data
        # Polars is the quickest. But it knows no markers, and pads short rows.
        if decimal == "." and self._is_plain and b'"' not in data and not _MAGIC.match(data):
            separators = np.count_nonzero(np.frombuffer(data, np.uint8) == ord(separator))
            schema = {**self.schema, **dict.fromkeys(numbers, pl.Float64())}
            with suppress(pl.exceptions.PolarsError):
                if separators == len(block.lines) * (len(schema) - 1):
                    return pl.read_csv(data, has_header=False, separator=separator, schema=schema)
            self._is_plain = False
        # Until the file has shown its decimal mark, only whole numbers are quick.
        frame = from_arrow(self._tokenised(block, numbers, decimal or "\x01", None))
        return None if self._overflows(frame).any() else self._trimmed(frame)

    def _tokenised(
        self, block: Block, numbers: Collection[str], decimal: str, on_ragged: Callable[[Any], str] | None
    ) -> Any:
        names = [*self.schema, *(f"\n{number}" for number in range(len(self.schema), self.dialect.width))]
        return pyarrow.csv.read_csv(
            # Arrow would drop a BOM at the start of a block, so an extra line stands there.
            pa.BufferReader(b"\n" + block.data if block.data.startswith(codecs.BOM_UTF8) else block.data),
            pyarrow.csv.ReadOptions(
                column_names=names,
                use_threads=False,
                block_size=_CACHED_BYTES if numbers else len(block.data) + 2,
                skip_rows=int(block.data.startswith(codecs.BOM_UTF8)),
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self.dialect.separator,
                newlines_in_values=block.multiline,
                ignore_empty_lines=False,
                invalid_row_handler=on_ragged,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()) | dict.fromkeys(numbers, pa.float64()),
                null_values=["", "NA", "N/A", "#N/A", "NULL", *marker_texts(self._reading)],
                decimal_point=decimal,
            ),
        )

    def _overflows(self, frame: pl.DataFrame) -> Mask:
        """The rows that have a value in an unnamed column at the end."""
        overflows = np.zeros(frame.height, bool)
        for position in range(len(self.schema), frame.width):
            overflows |= ~blank(frame.to_series(position))
        return overflows

    def _trimmed(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Without those columns, and with null for an empty cell."""
        frame = frame[:, : len(self.schema)] if frame.width > len(self.schema) else frame
        return frame.with_columns(pl.col(pl.String).replace("", None))

    def _with_misfits(
        self, frame: pl.DataFrame, lines: Any, misfits: dict[int, tuple[int, str]]
    ) -> NumberedRows:
        """A row of another width becomes one cell. It is refused later, unless it turns out to be a note."""
        notes = {}
        for line, (fields, text) in sorted(misfits.items()):
            if text.replace(self.dialect.separator, "").strip(' \t"\x1a'):
                self.ragged[line] = self._ragged(line, fields, text)
                notes[line] = text.replace(ALIGNED, " ").strip('"')
            if len(self.ragged) > MOST_NOTES:
                raise self.ragged[min(self.ragged.copy())]
        if not notes:
            return frame, lines
        added = pl.DataFrame({frame.columns[0]: list(notes.values())})
        order = np.argsort([*lines, *notes])
        return pl.concat([frame, added], how="diagonal")[order], np.array([*lines, *notes])[order]

    def _ragged(self, line: int, fields: int, text: str) -> DataError:
        expected = self.dialect.width if fields == len(self.schema) else len(self.schema)
        separator = self.dialect.separator.replace(ALIGNED, " ")
        return DataError(
            f"{self.name}, line {line:,} is a ragged row: it has {counted(fields, 'field')} where the header "
            f"(line {self.dialect.header_line}) has {expected}: {quoted(text.replace(ALIGNED, ' '))}",
            f"Put quotes around any value that holds {separator!r}, such as a number with a thousands "
            "mark, and give every column a name, also one of row names."
            if fields > expected
            else "Complete the row, or delete it if it is a note or a total.",
        )


def _needs_text(values: Floats) -> bool:
    """A large number may have been rounded. In a last row with no numbers, NA tells a record from a note."""
    return bool((np.abs(values) >= limits.EXACT_INTEGERS).any() or np.isnan(values[-1]).all())


def _joined(spelling: Spelling, frames: list[pl.DataFrame]) -> pl.DataFrame:
    """Beside a block that took the strict path, numbers go back to text."""
    with suppress(pl.exceptions.SchemaError):
        return pl.concat(frames)
    return pl.concat(
        pl.DataFrame({cells.name: as_text(cells, spelling.decimal or ".") for cells in frame})
        for frame in frames
    )
