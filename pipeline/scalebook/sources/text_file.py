"""A text file's bytes as UTF-8, whatever its encoding and whether or not it is compressed."""

import codecs
import gzip
import zlib
from collections.abc import Iterator
from itertools import chain, repeat
from typing import Any

from scalebook.errors import DataError, file_access
from scalebook.files.locations import Location, open_input
from scalebook.phrases import quoted

_FIRST_BLOCK, _BLOCK = 2**16, 2**22  # A small first block keeps a look at the top of a file cheap.


def utf8_pieces(path: Location, name: str, encoding: str) -> Iterator[bytes]:
    with file_access("read", name), open_input(path) as stored:
        file: Any = gzip.open(stored) if path.suffix.lower() == ".gz" else stored  # noqa: SIM115
        sizes = chain([_FIRST_BLOCK], repeat(_BLOCK))
        pieces = iter(lambda: file.read(next(sizes)), b"")
        try:
            if codecs.lookup(encoding).name == "utf-8":
                yield from pieces
            else:
                yield from map(str.encode, codecs.iterdecode(pieces, encoding))
        except UnicodeError as error:
            raise undecodable(name, encoding, str(error)) from None
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            problem = f"{name} is not a whole gzip file: {error}"
            raise DataError(problem, "Export or download it again.") from None


def decoded(data: bytes, name: str, first_line: int, encoding: str) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        *above, before = data[: error.start].decode().split("\n")
        detail = f"byte 0x{data[error.start]:02X} after {quoted(before[-30:])}"
        raise undecodable(f"{name}, line {first_line + len(above):,}", encoding, detail) from None


def undecodable(where: str, encoding: str, detail: str) -> DataError:
    return DataError(
        f"{where} is not {encoding.upper()} text: {detail}",
        'Save it as UTF-8, or set data.encoding (--encoding) to its own, such as "cp1252" or "utf-16".',
    )
