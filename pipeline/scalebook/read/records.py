"""Cut delimited text into blocks of whole, well-quoted records, and keep their line numbers.

Tokenisers let an unclosed quote swallow the rows after it. Checking quotes here makes that an error.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TextIO

import numpy as np

from scalebook import limits
from scalebook.arrays import Integers
from scalebook.errors import DataError
from scalebook.phrases import quoted

_BLOCK = 2**22


@dataclass(frozen=True)
class Block:
    data: bytes
    first_line: int
    continued: list[int]  # lines that carry on a quoted value from the line before

    def lines(self, records: int) -> Integers:
        """The line on which each record starts."""
        every = np.arange(self.first_line, self.first_line + records + len(self.continued))
        return np.setdiff1d(every, self.continued) if self.continued else every


def too_long(name: str, line: int) -> DataError:
    return DataError(
        f"{name}, line {line:,} is longer than the limit of {limits.LINE_CHARACTERS // 2**20} MB",
        "Check that this is a delimited text file with one row per line.",
    )


def as_utf8(text: str, name: str, first_line: int, encoding: str) -> bytes:
    """Bytes that could not be decoded arrive as lone surrogates, which tells us where they are."""
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        line = first_line + text.count("\n", 0, error.start)
        before = text[text.rfind("\n", 0, error.start) + 1 : error.start][-30:]
        byte = f"0x{ord(text[error.start]) & 0xFF:02X}"
        raise undecodable(f"{name}, line {line:,}", encoding, f"byte {byte} after {quoted(before)}") from None


def undecodable(where: str, encoding: str, detail: str) -> DataError:
    return DataError(
        f"{where} is not {encoding.upper()} text: {detail}",
        'Save it as UTF-8, or set data.encoding (--encoding) to its own, such as "cp1252" or "utf-16".',
    )


class Cutter:
    def __init__(self, name: str, separator: str, names: list[str], encoding: str) -> None:
        self._name, self._separator, self._names, self._encoding = name, separator, names, encoding
        sep = re.escape(separator)
        inside = r'[^"]*+(?:""[^"]*+)*+'
        field = rf'(?: *+"{inside}" *+|(?! *+")[^{sep}\n]*+)'
        # Most lines need no attention: their quotes sit tight around whole values on one line.
        tight = rf'(?<![^{sep}\n])"[^"\n]*+(?:""[^"\n]*+)*+"(?=[{sep}\n])'
        self._tidy = re.compile(rf'(?:[^"\n]*+(?:{tight}[^"\n]*+)*+\n)*+')
        self._record = re.compile(rf"(?:{field}{sep})*+{field}\n")
        self._field = re.compile(rf"({field})[{sep}\n]")
        self._good_fields = re.compile(rf"(?:{field}{sep})*+")
        self._still_open = re.compile(rf' *"{inside}\Z')

    def blocks(self, file: TextIO, line: int) -> Iterator[Block]:
        rest = ""
        # A small first block keeps a look at the top of a file cheap.
        size = 2**16
        while text := file.read(size):
            size = _BLOCK
            ending = "" if text.endswith("\n") else file.readline(limits.LINE_CHARACTERS + 1)
            if ending and len(text) - text.rfind("\n") + len(ending) - 2 > limits.LINE_CHARACTERS:
                raise too_long(self._name, line + (rest + text).count("\n"))
            text = "".join([rest, text, ending, "" if (ending or text).endswith("\n") else "\n"])
            whole, rest, continued = self._whole_records(text, line) if '"' in text else (text, "", [])
            if whole:
                data = as_utf8(whole, self._name, line, self._encoding)
                yield Block(data, line, continued)
                line += int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))
            if len(rest) > limits.LINE_CHARACTERS:
                break
        if rest:
            raise self._bad_quote(rest, line)

    def _whole_records(self, text: str, line: int) -> tuple[str, str, list[int]]:
        parts: list[str] = []
        continued: list[int] = []
        start = 0
        while True:
            stop = _end(self._tidy, text, start)
            parts.append(text[start:stop])
            line += parts[-1].count("\n")
            if not (match := self._record.match(text, stop)):
                break
            record, start = match[0], match.end()
            lines = record.split("\n")[:-1]
            if len(lines) > 1 and self._are_rows(lines):
                raise self._bad_quote(record, line)
            fields = self._field.findall(record)
            unpadded = [cell.strip(" ") if cell.lstrip(" ").startswith('"') else cell for cell in fields]
            parts.append(self._separator.join(unpadded) + "\n")
            continued += range(line + 1, line + len(lines))
            line += len(lines)
        rest = text[stop:]
        if rest and not self._still_open.match(rest, _end(self._good_fields, rest, 0)):
            raise self._bad_quote(rest, line)
        return "".join(parts), rest, continued

    def _are_rows(self, lines: list[str]) -> bool:
        """Two stray quotes make a legal value of the rows between them."""
        width = len(self._names)
        return width > 2 and all(line.count(self._separator) == width - 1 for line in lines)

    def _bad_quote(self, record: str, line: int) -> DataError:
        first = record.partition("\n")[0]
        start = _end(self._good_fields, first, 0)
        column = self._names[min(len(self._field.findall(first[:start])), len(self._names) - 1)]
        return DataError(
            f"{self._name}, line {line:,}, column {column} has an unclosed quote: {quoted(first[start:])}",
            'Close the quote at the end of the value, and write any quote inside it as "".',
        )


def _end(pattern: re.Pattern[str], text: str, start: int) -> int:
    match = pattern.match(text, start)
    return match.end() if match else start
