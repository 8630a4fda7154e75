"""Where the notes below a table start.

The rows below the last full record are judged from the top. The notes start at the first that stands out
from the records, by its wording or by a gap or a rule above it. No record may follow them. A row that
could be either is refused.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from scalebook.errors import DataError
from scalebook.numerics.arrays import Integers
from scalebook.phrases import quoted
from scalebook.sources.batch import Batch
from scalebook.sources.handmade.cells import filled, is_figure, is_rule, is_value, kind_of
from scalebook.sources.table import TAIL
from scalebook.sources.values import numbers

MOST_NOTES = 1000
_NEARBY = 8
_HEADING = r"(?i)^\s*(sources?|notes?|footnotes?|quellen?|bron|fuente|hinweis)\b"
# A heading, a symbol, a footnote's mark or a label with a colon.
_LIKE_A_NOTE = rf"{_HEADING}|^\s*([*©†]|[#(\[_=~`/-].*\s\w|\w{{1,2}}\)\s|[^0-9]+:(\s|$))"
_SURELY_A_NOTE = rf"{_HEADING}[ 0-9]*:|^(?!.*(total|sum)).*:\s*$"
_TOTAL = re.compile(r"(?i)\b(total|sum)")
_FIELDS = re.compile(r"[,;|\t]| {2,}")  # of a ragged row, which arrives as one cell


def _shape(text: str) -> str:
    """P-0017 and AB-3 are both a-9."""
    return re.sub(r"[0-9]+", "9", re.sub(r"[^\W\d]+", "a", text))


@dataclass(frozen=True)
class _Column:
    """Its cells in the records nearest the end."""

    texts: list[str]

    @cached_property
    def has_values(self) -> bool:
        return 2 * sum(map(is_value, self.texts)) > sum(kind_of(text) != "missing" for text in self.texts)

    @cached_property
    def has_codes(self) -> bool:
        return self.most_words == 1 and all("9" in _shape(text) for text in self.texts)

    @cached_property
    def most_words(self) -> int:
        return max((len(text.split()) for text in self.texts), default=0)

    def has_the_like_of(self, text: str) -> bool:
        """The same text, the start of one, or a code of the same shape."""
        shape = _shape(text)
        return any(
            known.startswith(text) or ("9" in shape and _shape(known) == shape) for known in self.texts
        )

    def is_foreign(self, text: str) -> bool:
        """Words among numbers or codes, or a sentence among names."""
        if kind_of(text) != "words" or self.has_the_like_of(text):
            return False
        words = len(text.split())
        is_unlike_a_code = "9" not in _shape(text) or words > self.most_words
        return self.has_values or (self.has_codes and is_unlike_a_code) or words > max(2 * self.most_words, 3)


class _Foot:
    """The last rows of a table. `rows` are those that are neither empty nor rules."""

    def __init__(self, batch: Batch, rows: Integers, numeric: Sequence[str]) -> None:
        self._batch, self._rows, self._numeric = batch, rows, numeric
        self._columns: dict[str, _Column] = {}
        self._records = self._count_records()

    def _cells(self, position: int) -> dict[str, str]:
        cells = self._batch.frame.row(int(self._rows[position]), named=True)
        return {
            name: text for name, cell in cells.items() if cell is not None and (text := str(cell).strip())
        }

    def _is_ragged(self, position: int) -> bool:
        return self._batch.places[self._rows[position]] in self._batch.table.ragged

    @cached_property
    def _usual_cells(self) -> float:
        last = self._batch.frame[self._rows[-TAIL:]]
        return float(np.median(np.sum([cells.is_not_null().to_numpy() for cells in last], axis=0)))

    def _is_full_record(self, position: int) -> bool:
        texts, width = list(self._cells(position).values()), self._batch.frame.width
        if self._is_ragged(position) or re.match(_SURELY_A_NOTE, texts[0]):
            return False
        if not any(map(is_value, texts)):
            # Where the first record has no number either, a row needs none.
            return len(texts) == width > 1 and not any(map(is_value, self._cells(0).values()))
        if len(texts) == width or len(self._rows) - position > TAIL:
            return True
        return len(texts) > max(width / 2, 2) and len(texts) >= self._usual_cells

    def _column(self, name: str) -> _Column:
        if name not in self._columns:
            cells = self._batch.stored(name).gather(self._rows[: self._records][-MOST_NOTES:])
            self._columns[name] = _Column(filled(cells.drop_nulls().cast(pl.String)))
        return self._columns[name]

    def _count_records(self) -> int:
        """Up to the last full record, or to a sure note a few rows above it."""
        count = len(self._rows)
        while count > max(len(self._rows) - MOST_NOTES, 1) and not self._is_full_record(count - 1):
            count -= 1
        nearby = range(max(count - _NEARBY, 1), count)
        firsts = self._batch.frame.to_series(0).gather(self._rows[nearby.start : count]).to_list()
        for position, first in zip(nearby, firsts, strict=True):
            is_sure = isinstance(first, str) and re.match(_SURELY_A_NOTE, first)
            if is_sure and len(self._cells(position)) == 1 < self._batch.frame.width:
                return position
        return count

    def first_note(self) -> int | None:
        doubtful = range(self._records, len(self._rows))
        if not doubtful:
            return None
        values = numbers(self._batch.pick(self._rows[self._records :]).without_faults(), self._numeric)[0]
        start = None
        for position, is_missing in zip(doubtful, np.isnan(values.T), strict=True):
            has_number = not is_missing.all()
            if start is None and not self._starts_notes(position, has_number):
                if not has_number:
                    self._add_record(position)
                continue
            start = int(self._rows[position]) if start is None else start
            if has_number:
                finding = "starts like a note or follows one"
                raise self._refusal(position, finding, "but has a number where the records have one")
            if self._is_like_a_record(position):
                raise self._refusal(position, "follows a note", "but is like a record")
        return start

    def _add_record(self, position: int) -> None:
        """What one record has in a column is no longer foreign to it."""
        for name, text in self._cells(position).items():
            self._columns[name] = _Column([*self._column(name).texts[-MOST_NOTES:], text])

    def _is_like_a_record(self, position: int) -> bool:
        cells = self._cells(position)
        name, text = next(iter(cells.items()))
        if len(cells) == 1:
            first, *others = filled(_FIELDS.split(text)) or [text]
            is_cut_short = (
                self._is_ragged(position) and bool(others) and self._column(name).has_the_like_of(first)
            )
            return is_cut_short or sum(map(is_figure, [first, *others])) >= min(self._batch.frame.width, 3)
        return (
            not self._foreign(cells) and not self._prose(cells) and self._column(name).has_the_like_of(text)
        )

    def _foreign(self, cells: dict[str, str]) -> list[str]:
        return [text for name, text in cells.items() if self._column(name).is_foreign(text)]

    def _prose(self, cells: dict[str, str]) -> list[str]:
        """Phrases where numbers or codes belong, or of more words than their column ever has."""
        phrases = {name: text for name, text in cells.items() if " " in text and not _TOTAL.search(text)}
        longer = [
            text
            for name, text in phrases.items()
            if len(text.split()) > max(self._column(name).most_words, 2)
        ]
        return self._foreign(phrases) + longer

    def _is_set_apart(self, position: int) -> bool:
        """Is there a gap or a rule above it, in a table that does not have one above every row?"""
        steps = np.diff(np.asarray(self._batch.places)[self._rows[max(position - _NEARBY, 0) : position + 1]])
        usual_step = steps[:-1].min() if len(steps) > 1 else 1
        return self._batch.frame.width > 1 and bool(steps[-1] > usual_step)

    def _starts_notes(self, position: int, has_number: bool) -> bool:
        cells, width = self._cells(position), self._batch.frame.width
        name, text = next(iter(cells.items()))
        is_apart, is_worded = self._is_set_apart(position), bool(re.match(_LIKE_A_NOTE, text))
        if has_number and not is_apart and not is_worded:
            return False
        column = self._column(name)
        is_announced = is_worded and not any(re.match(_LIKE_A_NOTE, known) for known in column.texts)
        if is_announced and re.match(_SURELY_A_NOTE, text):
            return True
        if has_number:
            return is_apart and bool(self._prose(cells))
        markers = self._batch.spelling.markers
        if width == 1 and is_rule(text) and text not in markers:
            return not any(map(is_rule, column.texts))
        fields = filled(_FIELDS.split(text)) if self._is_ragged(position) else list(cells.values())
        is_marked_missing = any(field in markers or kind_of(field) == "missing" for field in fields)
        if not fields or column.has_the_like_of(fields[0]) or (is_marked_missing and not is_announced):
            return is_apart and bool(self._prose(cells))
        is_sparse = len(cells) <= max(width // 2, 1)
        if is_apart:
            return is_sparse or is_announced or bool(self._foreign(cells))
        return is_sparse and (is_announced or (not any(map(is_figure, fields)) and self._is_remark(position)))

    def _is_remark(self, position: int) -> bool:
        """Of a sparse row of plain words, directly below the records."""
        cells, width = self._cells(position), self._batch.frame.width
        name, text = next(iter(cells.items()))
        column, words = self._column(name), len(text.split())
        if width == 1 and not column.has_values:
            return False
        if column.is_foreign(text):
            # One stray word where a number belongs is a bad value, which has its own message.
            is_lone_word = len(cells) == 1 and name not in self._numeric
            return words > 2 or (width > 2 and (words == 2 or is_lone_word))
        if words > max(column.most_words, 1) and len(cells) == 1 and width > 2:
            raise self._refusal(position, "could be a note or a record", "and no other value")
        return False

    def _refusal(self, position: int, finding: str, evidence: str) -> DataError:
        batch, row = self._batch, int(self._rows[position])
        if self._is_ragged(position):
            return batch.table.ragged[batch.places[row]]
        text = next(iter(self._cells(position).values()))
        return DataError(
            f"in {batch.table.name}, {batch.place(row)} {finding}, with {quoted(text)}, {evidence}",
            "If it is a note, delete it, or put all of it in one cell below an empty row. If it is a record, "
            "move it up among the others.",
        )


def first_note(batch: Batch, rows: Integers, numeric: Sequence[str]) -> int:
    """Its position in a table's last batch; or else the batch's length."""
    start = _Foot(batch, rows, numeric).first_note()
    return len(batch) if start is None else start
