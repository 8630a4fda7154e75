"""JSON Lines: an object on each line.

Any line may bring a new key or a new kind of value, so the whole file is surveyed before a row is given.
Arrow parses the plain blocks. Python parses the others, since it keeps every digit and can name the line.
"""

import codecs
import json
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.json

from scalebook.config import Reading
from scalebook.errors import DataError
from scalebook.files.locations import Location
from scalebook.limits import EXACT_INTEGERS
from scalebook.parallel.threads import in_order
from scalebook.phrases import quoted
from scalebook.sources.blocks import whole_lines
from scalebook.sources.columnar import from_arrow
from scalebook.sources.names import folded
from scalebook.sources.table import Chunk, NumberedRows, Selection, Table, recut
from scalebook.sources.text_file import decoded, utf8_pieces

# A column has the first of these types that holds all of its kinds of value. Any other column is text.
_TYPES: list[tuple[set[str], pl.DataType]] = [
    (set(), pl.Null()),
    ({"boolean"}, pl.Boolean()),
    ({"integer", "long integer"}, pl.Int64()),
    ({"integer", "float"}, pl.Float64()),
]
_ARROW_KINDS = {"bool": "boolean", "int64": "integer", "double": "float"}
_ARROW_KINDS |= {"string": "text", "timestamp[s]": "text"}
_THREE_DECIMALS = re.compile(r"-?[0-9]+\.[0-9]{3}")


@dataclass(frozen=True)
class _Block:
    texts: list[bytes]
    lines: list[int]  # the number of each


class JsonLinesTable(Table):
    place = "line"
    quotes_numbers = True

    def __init__(self, path: Location, name: str, numeric: Collection[str], reading: Reading) -> None:
        self.name, self._path, self._encoding = name, path, reading.encoding
        self._numeric = set(map(folded, numeric))
        kinds: dict[str, set[str]] = {}
        self.height = 0
        for block in self._blocks():
            self.height += len(block.lines)
            for key, in_block in (_plain_kinds(block) or self._kinds(block)).items():
                kinds.setdefault(key, set()).update(in_block)
        self.schema = pl.Schema({key: _type_for(kinds[key]) for key in kinds})

    def chunks(self, selection: Selection) -> Iterator[Chunk]:
        with in_order(partial(self._part, selection.columns), self._blocks(), selection.workers) as parts:
            yield from recut(parts, selection.rows)

    def _blocks(self) -> Iterator[_Block]:
        """Without the blank lines."""
        pieces = utf8_pieces(self._path, self.name, self._encoding)
        for data, _, first_line in whole_lines(pieces, self.name):
            decoded(data, self.name, first_line, self._encoding)  # Arrow would not check the bytes.
            # Files that were joined end to end have a BOM at the start of each.
            texts = [text.removeprefix(codecs.BOM_UTF8).strip() for text in data.split(b"\n")]
            if lines := [line for line, text in enumerate(texts, first_line) if text]:
                yield _Block(list(filter(None, texts)), lines)

    def _kinds(self, block: _Block) -> dict[str, set[str]]:
        kinds: dict[str, set[str]] = {}
        for record in map(self._record, block.texts, block.lines):
            for key, value in record.items():
                kinds.setdefault(key, set()).update([] if value is None else [_kind_of(value)])
        return kinds

    def _part(self, keys: Sequence[str], block: _Block) -> NumberedRows:
        schema = pl.Schema({key: self.schema[key] for key in keys})
        table = _by_arrow(
            block, pl.DataFrame(schema=schema).to_arrow(compat_level=pl.CompatLevel.oldest()).schema
        )
        if table is not None:
            return from_arrow(table), np.array(block.lines)
        records = list(map(self._record, block.texts, block.lines))
        return pl.DataFrame({key: self._column(key, records) for key in keys}), np.array(block.lines)

    def _column(self, key: str, records: list[dict[str, Any]]) -> pl.Series:
        values = [record.get(key) for record in records]
        if self.schema[key] == pl.String:
            values = [_as_text(value, folded(key) in self._numeric) for value in values]
        return pl.Series(values, dtype=self.schema[key])

    def _record(self, text: bytes, line: int) -> dict[str, Any]:
        where = f"{self.name}, line {line:,}"
        remedy = "Write one whole object on each line. If the file was cut short, export it again."
        try:
            record = json.loads(text.decode(), object_pairs_hook=_without_repeats)
            if b"\\u" in text:  # Half of a surrogate pair is no text.
                json.dumps(record, ensure_ascii=False).encode()
        except (ValueError, RecursionError) as error:
            reason = (
                f"{error.msg}: column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
            )
            raise DataError(
                f"{where} is not valid JSON ({reason}): {quoted(text.decode())}", remedy
            ) from None
        if not isinstance(record, dict):
            raise DataError(f"{where} is not a JSON object: {quoted(text.decode())}", remedy)
        return record


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {quoted(key)} comes twice")
    return record


def _by_arrow(block: _Block, schema: Any = None) -> Any:
    """None unless each line gives one row, and each column has one type. Types are found or given."""
    if not all(text.startswith(b"{") and text.endswith(b"}") for text in block.texts):
        return None
    data = b"\n".join(block.texts)
    others = "infer" if schema is None else "ignore"
    with suppress(pa.ArrowException):
        table = pyarrow.json.read_json(
            pa.BufferReader(data),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
            pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior=others),
        )
        return table if len(table) == len(block.lines) else None
    return None


def _plain_kinds(block: _Block) -> dict[str, set[str]] | None:
    """None if a value is nested, or is so large that Arrow may have rounded an integer."""
    # Arrow recurses into nested values, and crashes on one that is thousands deep.
    if any(text.count(b"[") + text.count(b"{") > 100 for text in block.texts):
        return None
    table = _by_arrow(block)
    if table is None:
        return None
    kinds: dict[str, set[str]] = {}
    for key, column in zip(table.schema.names, table.columns, strict=True):
        kind = _ARROW_KINDS.get(str(column.type))
        if kind is None and column.type != pa.null():
            return None
        if kind in ("integer", "float") and (np.abs(column.to_numpy() * 1.0) >= EXACT_INTEGERS).any():
            return None
        kinds[key] = {kind} if kind else set()
    return kinds


def _kind_of(value: object) -> str:
    if type(value) is int and abs(value) < 2**63:
        return "integer" if abs(value) < EXACT_INTEGERS else "long integer"
    if isinstance(value, bool):
        return "boolean"
    return "float" if isinstance(value, float) else "text"


def _type_for(kinds: set[str]) -> pl.DataType:
    return next((dtype for held, dtype in _TYPES if kinds <= held), pl.String())


def _as_text(value: object, is_numeric: bool) -> str | None:
    if value is None or isinstance(value, str):
        return value
    text = json.dumps(value, ensure_ascii=False)
    # The text will be read again, and a fourth decimal keeps the point of 1.234 from being a thousands mark.
    return f"{text}0" if is_numeric and _THREE_DECIMALS.fullmatch(text) else text
