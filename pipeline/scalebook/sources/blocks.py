"""Cut delimited text into blocks of whole, well-quoted records, and keep their line numbers.

Tokenisers let an unclosed quote swallow the rows after it. Checking quotes here makes that an error.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from scalebook import limits
from scalebook.errors import DataError
from scalebook.numerics.arrays import Integers
from scalebook.phrases import quoted
from scalebook.sources.handmade.dialect import ALIGNED, ALIGNED_CELL, TextDialect

_LF, _CR, _QUOTE = b'\n\r"'


@dataclass(frozen=True)
class Block:
    data: bytes
    lines: Integers  # on which each record starts
    multiline: bool = False


def whole_lines(pieces: Iterable[bytes], name: str) -> Iterator[tuple[bytes, Integers, int]]:
    """Runs of lines, each with the places of its line feeds and its first line's number."""
    rest, line = b"", 1
    for piece in pieces:
        if b"\r" in piece or rest.endswith(b"\r"):
            # A carriage return alone ends a line too. The last byte waits for the one that follows it.
            rest, piece = b"", rest + piece
            codes = np.frombuffer(piece, np.uint8)
            if (codes[np.flatnonzero(codes[:-1] == _CR) + 1] != _LF).any():
                piece = re.sub(rb"\r(?=[^\n])", b"\n", piece)
        ends = np.flatnonzero(np.frombuffer(piece, np.uint8) == _LF) + len(rest)
        if (ends[0] if len(ends) else len(rest) + len(piece)) > limits.LINE_BYTES:
            raise DataError(
                f"{name}, line {line:,} is longer than the limit of {limits.LINE_BYTES // 2**20} MB",
                "Check that this is a text file with one row per line.",
            )
        stop = piece.rfind(b"\n") + 1
        if stop:
            yield b"".join([rest, memoryview(piece)[:stop]]), ends, line
        rest, line = piece[stop:] if stop else rest + piece, line + len(ends)
    if rest:
        yield rest + b"\n", np.array([len(rest)]), line


def blocks(pieces: Iterable[bytes], dialect: TextDialect, name: str) -> Iterator[Block]:
    """The records below the header."""
    strict, rest, rest_line = _StrictCutter(dialect, name), b"", 0
    for data, ends, line in whole_lines(pieces, name):
        above = min(dialect.header_line + 1 - line, len(ends))
        if above > 0:
            data, ends, line = data[ends[above - 1] + 1 :], ends[above:] - ends[above - 1] - 1, line + above
        if not data:
            continue
        if dialect.separator == ALIGNED:
            cells = pl.Series(data.decode("latin-1").split("\n")).str.extract_all(ALIGNED_CELL)
            data = "\n".join(cells.list.join(ALIGNED)).encode("latin-1")
            ends = np.flatnonzero(np.frombuffer(data, np.uint8) == _LF)
        if rest or not _is_tidy(data, ends, ord(dialect.separator)):
            block, rest, rest_line = strict.cut(rest + data, rest_line if rest else line)
        elif np.diff(ends, prepend=-1).min() <= len(b"\r\n") and len(dialect.names) > 1:
            block = _without_blanks(data, line, dialect)
        else:
            block = Block(data, np.arange(line, line + len(ends)))
        if block.data:
            yield block
        if len(rest) > limits.LINE_BYTES:
            raise DataError(
                f"{name}, line {rest_line:,} has a quoted value that runs past the limit of "
                f"{limits.LINE_BYTES // 2**20} MB",
                "Shorten the value or, if its closing quote is missing, add that.",
            )
    if rest:
        raise strict.bad_quote(rest, rest_line)


def _without_blanks(data: bytes, first_line: int, dialect: TextDialect) -> Block:
    """In a file of one column, a blank line is a missing value. In any other it is nothing."""
    texts = enumerate(data.split(b"\n")[:-1], first_line)
    kept = {line: text + b"\n" for line, text in texts if text.strip(b"\r") or len(dialect.names) == 1}
    return Block(b"".join(kept.values()), np.array(list(kept), np.int64))


def _is_tidy(data: bytes, ends: Integers, separator: int) -> bool:
    """Does each pair of quotes sit tight around a whole value, on one line?"""
    if b'"' not in data:
        return True
    codes = np.frombuffer(data, np.uint8)
    quotes = np.flatnonzero(codes == _QUOTE)
    if (np.searchsorted(quotes, ends) % 2).any():
        return False
    # Before the first byte stands the last, which is a line feed.
    outside = np.concatenate([codes[quotes[::2] - 1], codes[quotes[1::2] + 1]])
    return bool(np.isin(outside, [separator, _LF, _CR, _QUOTE]).all())


class _StrictCutter:
    """For spaces around quotes, inch marks, and values of several lines."""

    def __init__(self, dialect: TextDialect, name: str) -> None:
        self._name, self._names, self._separator = name, dialect.names, dialect.separator.encode()
        self._dialect = dialect
        sep, inside = re.escape(self._separator), rb'[^"]*+(?:""[^"]*+)*+'
        field = rb'(?: *+"%b"[ \r]*+|(?! *+")[^%b\n]*+)' % (inside, sep)
        tight = rb'(?<![^%b\n])"[^"\n]*+(?:""[^"\n]*+)*+"(?=[%b\r\n])' % (sep, sep)
        self._tidy_lines = re.compile(rb'(?:[^"\n]*+(?:%b[^"\n]*+)*+\n)*+' % tight)
        self._record = re.compile(rb"(?:%b%b)*+%b\n" % (field, sep, field))
        self._field = re.compile(rb"(%b)[%b\n]" % (field, sep))
        self._good_fields = re.compile(rb"(?:%b%b)*+" % (field, sep))
        self._still_open = re.compile(rb' *"%b\Z' % inside)

    def cut(self, data: bytes, line: int) -> tuple[Block, bytes, int]:
        """The whole records; then one whose quote is still open, and its line."""
        parts: list[bytes] = []
        lines: list[int] = []
        start = 0
        while True:
            stop = _end(self._tidy_lines, data, start)
            tidy = _without_blanks(data[start:stop], line, self._dialect)
            parts.append(tidy.data)
            lines += tidy.lines.tolist()
            line += data.count(b"\n", start, stop)
            match = self._record.match(data, stop)
            if not match:
                break
            own_lines = match[0].split(b"\n")[:-1]
            # Two stray quotes make a legal value of the rows between them.
            widths = {line.count(self._separator) + 1 for line in own_lines}
            if len(own_lines) > 1 and len(self._names) > 2 and widths == {len(self._names)}:
                raise self.bad_quote(match[0], line)
            cells = self._field.findall(match[0])
            unpadded = [cell.strip(b" \r") if cell.lstrip(b" ")[:1] == b'"' else cell for cell in cells]
            parts.append(self._separator.join(unpadded) + b"\n")
            lines.append(line)
            start, line = match.end(), line + len(own_lines)
        rest = data[stop:]
        if rest and not self._still_open.match(rest, _end(self._good_fields, rest, 0)):
            raise self.bad_quote(rest, line)
        return Block(b"".join(parts), np.array(lines, np.int64), multiline=True), rest, line

    def bad_quote(self, record: bytes, line: int) -> DataError:
        first = record.partition(b"\n")[0]
        start = _end(self._good_fields, first, 0)
        column = self._names[min(len(self._field.findall(first[:start])), len(self._names) - 1)]
        value = quoted(first[start:].decode(errors="replace").rstrip("\r"))
        return DataError(
            f"{self._name}, line {line:,}, column {column} has an unclosed quote: {value}",
            'Close the quote at the end of the value, and write any quote inside it as "".',
        )


def _end(pattern: re.Pattern[bytes], data: bytes, start: int) -> int:
    match = pattern.match(data, start)
    return match.end() if match else start
