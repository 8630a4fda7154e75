"""How a cell becomes a level. Batches, records and fits all come through here."""

import hashlib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from scalebook.numerics.arrays import Integers
from scalebook.phrases import number_text
from scalebook.sources.batch import Batch
from scalebook.sources.values import flag_errors, times

MISSING_LEVEL, OTHER_LEVEL = "(missing)", "(other)"
# Codes of cells that name no level. As indices, they are the last entries of a table of the levels.
LOOKALIKE, UNSEEN, MISSING = -3, -2, -1
# Unicode's White_Space.
BLANKS = "".join(char for char in map(chr, range(0x3001)) if char.isspace() and not "\x1c" <= char <= "\x1f")
WHOLE = re.compile(r"-?(0|[1-9][0-9]*)")
# An exponent needs a sign, or a point before it. Without either, a text such as 2E5 is taken for a code.
_NUMBER = re.compile(rf"{WHOLE.pattern}((\.[0-9]+)?([eE][+-][0-9]{{1,3}})?|\.[0-9]+[eE][0-9]{{1,3}})")
_DATE = re.compile(r"([0-9]{4}-[0-9]{2}-[0-9]{2})([T ]00:00:00(\.0+)?)?")
_INTERVAL = re.compile(r"([(\[])(-?[0-9]+)(?:\.0)?, (-?[0-9]+)(?:\.0)?([)\]])")
_MIDNIGHTS = ("", *(f"{gap}00:00:00{zeros}" for gap in " T" for zeros in ("", ".000", ".000000")))
_MICROSECONDS_A_DAY = 86_400e6
_TEXTS_TO_A_MATCH = 128  # One in so many of all texts has the mark of a pooled name.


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


def _narrow_and_lower(text: str) -> str:
    letters = [unicodedata.normalize("NFKC", char) if "\uff00" < char < "\ufff0" else char for char in text]
    return unicodedata.normalize("NFC", "".join(letters)).lower()


def likeness(text: str) -> str:
    """What levels share that differ only in letter case, character width or a final full stop."""
    return _narrow_and_lower(text).removesuffix(".")


def lookalike_form(text: str) -> str:
    """Narrow and in lower case. Both small sigmas become one, so that SQL can fold a letter at a time."""
    return _narrow_and_lower(text).replace("\u03c2", "\u03c3")


def without_trailing_zeros(text: str) -> str:
    return re.sub(r"^(-?[0-9]+\.[0-9]*[1-9])0+$", r"\1", text)


def _other_spellings(text: str) -> Iterable[str]:
    """How programs write the same truth value, date, interval or number."""
    if text.lower() in ("true", "false"):
        return text.lower(), text.title(), text.upper()
    if date := _DATE.fullmatch(text):
        return [date[1] + midnight for midnight in _MIDNIGHTS]
    if interval := _INTERVAL.fullmatch(text):  # pandas makes floats of the ends once a value is missing.
        return interval.expand(r"\1\2, \3\4"), interval.expand(r"\1\2.0, \3.0\4")
    return _notations(text) if _NUMBER.fullmatch(text) else ()


def _notations(text: str) -> list[str]:
    """Programs use an exponent for a number below 0.001, or where it saves digits. Each has its own style."""
    number = float(text)
    plain = np.format_float_positional(number, trim="-")
    saves_digits = len(np.format_float_scientific(number, trim="-")) < len(plain)
    if Decimal(plain) != Decimal(text) or not (saves_digits or 0 < abs(number) < 1e-3 or "e" in text.lower()):
        return []
    styles = [
        np.format_float_scientific(number, trim=trim, exp_digits=digits)
        for trim in ("-", "0")
        for digits in (1, 2)
    ]
    styles += [style.replace("+", "") for style in styles if "." in style]
    if float(f"{number:.2e}") == number:
        styles.append(f"{number:.2e}")
    return [plain, *styles, *map(str.upper, styles)]


def _spellings_as_number(text: str) -> list[str]:
    """A Float32 0.1 becomes 0.10000000149011612 in a record, and the two name the same level."""
    if not _NUMBER.fullmatch(text):
        return []
    spellings = [without_trailing_zeros(text)]
    if abs(float(text)) < 1e6:
        single = np.float32(text)
        short, widened = number_text(float(str(single))), number_text(float(single))
        # A widened number with few digits, such as 65536.125, may well be a value of its own.
        if len(widened) > 12 and float(text) in (float(short), float(widened)):
            spellings += [short, widened]
    return spellings


def _with_spellings(codes: dict[str, int], spellings_of: Callable[[str], Iterable[str]]) -> dict[str, int]:
    """Add the texts' other spellings, but for those that two levels share."""
    candidates = defaultdict[str, set[int]](set)
    for text, code in codes.items():
        for spelling in spellings_of(text):
            candidates[spelling].add(code)
    return {spelling: min(shared) for spelling, shared in candidates.items() if len(shared) == 1} | codes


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
    if cells.dtype == pl.Datetime:
        cells = _dates(batch, name)
    stored = cells if cells.dtype.is_integer() or cells.dtype.is_float() else cells.cast(pl.String)
    encoded = stored.rechunk().to_arrow().dictionary_encode(null_encoding="encode")
    texts = pl.Series(encoded.dictionary).cast(pl.String)  # As its shortest text, a Float32 0.1 stays 0.1.
    levels = [level_text(text, cells.dtype.is_float()) if text else None for text in texts]
    markers = spelling.markers, spelling.marker_numbers
    names = [None if level is None or is_marker(level, *markers) else level for level in levels]
    coded = Coded([], encoded.indices.to_numpy()).renamed(names)
    for error in batch.table.errors.intersection(names):
        flag_errors(batch, name, coded.where(error))
    return coded


def _dates(batch: Batch, name: str) -> pl.Series:
    """pandas has no type for dates, and holds them as timestamps at midnight."""
    days, time_of_day = np.divmod(times(batch, name, in_utc=False), _MICROSECONDS_A_DAY)
    batch.flag(name, time_of_day > 0, "has a time of day, so it is no level", "Cast it to a date or to text.")
    return pl.Series(days, nan_to_null=True).cast(pl.Int32).cast(pl.Date)


def _mark(text: str, names: int) -> int:
    digest = hashlib.sha256(text.encode(errors="surrogatepass")).digest()
    return int.from_bytes(digest[:8]) % (_TEXTS_TO_A_MATCH * names)


@dataclass(frozen=True)
class LevelInput:
    """A categorical column. A policy is the code of the level that such a cell takes, or "error"."""

    column: str
    levels: tuple[str, ...]
    missing: int | Literal["error", "keep", "unseen"]
    unseen: int | Literal["error"]
    similar: Literal["error", "merge", "keep"] = "error"
    aliases: tuple[tuple[str, int], ...] = ()  # other texts of training rows: merged spellings, pooled levels
    # Where a new level is priced as the pooled ones are, their names are not kept. These short hashes stand
    # in for them, so that new levels can still be counted. They never change a price.
    pooled_marks: tuple[int, ...] = ()

    @property
    def pooled_names(self) -> set[str]:
        return {text for text, code in self.aliases if self.levels[code] == OTHER_LEVEL}

    def without_needless_names(self) -> "LevelInput":
        """A pooled name is needed only if an unknown text of that spelling would get another price."""
        pooled = self.pooled_names
        if not pooled or self.unseen != self.levels.index(OTHER_LEVEL):
            return self
        bare = replace(self, aliases=tuple(alias for alias in self.aliases if alias[0] not in pooled))
        needless = {text for text in pooled if bare.code_of(text) == bare.code_of(text, True) == UNSEEN}
        kept = replace(self, aliases=tuple(alias for alias in self.aliases if alias[0] not in needless))
        texts = self.numeric_spellings.keys() - kept.numeric_spellings.keys()
        return replace(kept, pooled_marks=tuple(sorted(_mark(text, len(texts)) for text in texts)))

    @cached_property
    def _marks(self) -> frozenset[int]:
        return frozenset(self.pooled_marks)

    @cached_property
    def spellings(self) -> dict[str, int]:
        """Each text that names a level."""
        trained = dict(self.aliases) | {level: code for code, level in enumerate(self.levels)}
        return _with_spellings(trained, _other_spellings)

    @cached_property
    def numeric_spellings(self) -> dict[str, int]:
        """In a column of numbers, 2.5 names the level 2.50. In text, such as versions, the zeros count."""
        return _with_spellings(self.spellings, _spellings_as_number)

    @cached_property
    def lookalikes(self) -> dict[str, int]:
        """What a folded text is, if it is no spelling of a level."""
        if self.similar == "keep":
            return {}
        return {
            lookalike_form(text).removesuffix(".") + stop: code if self.similar == "merge" else LOOKALIKE
            for text, code in self.spellings.items()
            for stop in ("", ".")
        }

    def code_of(self, text: str | None, is_number: bool = False) -> int:
        """What a level's text is, before the policies for missing and unseen cells."""
        if text is None:
            return MISSING
        known = self.numeric_spellings if is_number else self.spellings
        if text in known:
            return known[text]
        if is_number and without_trailing_zeros(text) in known:
            return known[without_trailing_zeros(text)]
        code = self.lookalikes.get(lookalike_form(text), UNSEEN)
        if code == UNSEEN and self._marks and _mark(text, len(self.pooled_marks)) in self._marks:
            return self.levels.index(OTHER_LEVEL)
        return code

    def resolved(self, code: int) -> int | None:
        """The level that a cell takes, or MISSING if it stays so, or None if it is refused."""
        policy = {LOOKALIKE: "error", UNSEEN: self.unseen, MISSING: self.missing}.get(code, code)
        policy = self.unseen if policy == "unseen" else policy
        if isinstance(policy, int):
            return policy
        return MISSING if policy == "keep" else None
