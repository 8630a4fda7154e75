"""How a cell becomes a level. Batches, records and fits all come through here."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from scalebook.numerics.arrays import Integers
from scalebook.phrases import number_text
from scalebook.sources.batch import Batch
from scalebook.sources.values import flag_errors

MISSING_LEVEL, OTHER_LEVEL = "(missing)", "(other)"
# Codes of cells that name no level. As indices, they are the last entries of a table of the levels.
LOOKALIKE, UNSEEN, MISSING = -3, -2, -1
# Unicode's White_Space.
BLANKS = "".join(one for one in map(chr, range(0x3001)) if one.isspace() and not "\x1c" <= one <= "\x1f")
WHOLE = re.compile(r"-?(0|[1-9][0-9]*)")


def level_text(text: str, is_float: bool = False) -> str | None:
    """One spelling per level: 20, 20.0 and " 20" agree, and so do the Unicode forms of an accent."""
    if is_float:
        return None if text.lower() == "nan" else number_text(float(text))
    text = unicodedata.normalize("NFC", text.rstrip("\0").strip(BLANKS))
    whole, _, fraction = text.partition(".")
    return (whole if fraction and not fraction.strip("0") and WHOLE.fullmatch(whole) else text) or None


def named_level(text: str) -> str:
    """A level from the config, as the data would spell it. A blank one matches none."""
    return level_text(text) or text


def likeness(text: str) -> str:
    """What levels share that differ only in letter case, character width or a final full stop."""
    narrow = "".join(unicodedata.normalize("NFKC", one) if "\uff00" < one < "\ufff0" else one for one in text)
    return unicodedata.normalize("NFC", narrow).lower().removesuffix(".")


def without_trailing_zeros(text: str) -> str:
    return re.sub(r"^(-?[0-9]+\.[0-9]*[1-9])0+$", r"\1", text)


def is_marker(text: str, markers: list[str], marker_numbers: list[float]) -> bool:
    if marker_numbers and re.fullmatch(r"[-+]?[0-9]*[.,]?[0-9]+([eE][-+]?[0-9]+)?", text):
        return text in markers or float(text.replace(",", ".")) in marker_numbers
    return text in markers


class Coded(NamedTuple):
    """A column as its distinct levels in order, with None for missing, and each row's index into them."""

    levels: list[str | None]
    codes: Integers

    @staticmethod
    def joined(parts: Sequence["Coded"]) -> "Coded":
        if len(parts) == 1:
            return parts[0]
        starts = np.cumsum([0, *(len(part.levels) for part in parts)])
        codes = np.concatenate([part.codes + start for part, start in zip(parts, starts, strict=False)])
        return Coded([], codes).renamed([level for part in parts for level in part.levels])

    def where(self, level: str | None) -> np.ndarray:
        return np.asarray(self.codes == (self.levels.index(level) if level in self.levels else -1))

    def renamed(self, names: list[str | None]) -> "Coded":
        """With these names in the place of its levels. Equal names become one level."""
        levels = sorted(set(names), key=lambda name: (name is None, name))
        position = {name: index for index, name in enumerate(levels)}
        return Coded(levels, np.array([position[name] for name in names], np.int64)[self.codes])


def read_levels(batch: Batch, name: str) -> Coded:
    """A cell is missing where it is empty, null or a declared marker."""
    cells, spelling = batch.column(name), batch.spelling
    if cells.null_count() == len(cells):
        return Coded([None] if len(cells) else [], np.zeros(len(cells), np.int64))
    stored = cells if cells.dtype.is_integer() or cells.dtype.is_float() else cells.cast(pl.String)
    encoded = stored.rechunk().to_arrow().dictionary_encode(null_encoding="encode")
    # By way of its shortest text, a Float32 0.1 stays 0.1.
    texts = [
        one and level_text(one, cells.dtype.is_float())
        for one in pl.Series(encoded.dictionary).cast(pl.String)
    ]
    names = [
        None if not one or is_marker(one, spelling.markers, spelling.marker_numbers) else one for one in texts
    ]
    coded = Coded([], encoded.indices.to_numpy()).renamed(names)
    for error in batch.table.errors.intersection(names):
        flag_errors(batch, name, coded.where(error))
    return coded


@dataclass(frozen=True)
class LevelInput:
    """A categorical column. A policy is the code of the level that such a cell takes, or "error"."""

    column: str
    levels: tuple[str, ...]
    missing: int | Literal["error", "keep", "unseen"]
    unseen: int | Literal["error"]
    similar: Literal["error", "merge", "keep"] = "error"
    aliases: tuple[tuple[str, int], ...] = ()  # other texts of training rows: merged spellings, pooled levels

    @cached_property
    def spellings(self) -> dict[str, int]:
        """Each text that names a level. Tools differ in how they write a boolean."""
        exact = dict(self.aliases) | {level: code for code, level in enumerate(self.levels)}
        booleans = {
            spelling: code
            for text, code in exact.items()
            if text.lower() in ("true", "false")
            for spelling in (text.lower(), text.title(), text.upper())
        }
        return booleans | exact

    @cached_property
    def numeric_spellings(self) -> dict[str, int]:
        """In a column of numbers, 2.5 names the level 2.50. In text, such as versions, the zeros count."""
        short = [(without_trailing_zeros(text), code) for text, code in self.spellings.items()]
        counts = Counter(text for text, _ in short)
        return {text: code for text, code in short if counts[text] == 1} | self.spellings

    @cached_property
    def lookalikes(self) -> dict[str, int]:
        return (
            {} if self.similar == "keep" else {likeness(text): code for text, code in self.spellings.items()}
        )

    def code_of(self, text: str | None, is_number: bool = False) -> int:
        """What a level's text is, before the policies for missing and unseen cells."""
        if text is None:
            return MISSING
        known = self.numeric_spellings if is_number else self.spellings
        code = known.get(text, known.get(without_trailing_zeros(text), UNSEEN) if is_number else UNSEEN)
        if code == UNSEEN and likeness(text) in self.lookalikes:
            return self.lookalikes[likeness(text)] if self.similar == "merge" else LOOKALIKE
        return code

    def resolved(self, code: int) -> int | None:
        """The level that a cell takes, or MISSING if it stays so, or None if it is refused."""
        policy = {LOOKALIKE: "error", UNSEEN: self.unseen, MISSING: self.missing}.get(code, code)
        policy = self.unseen if policy == "unseen" else policy
        if isinstance(policy, int):
            return policy
        return MISSING if policy == "keep" else None
