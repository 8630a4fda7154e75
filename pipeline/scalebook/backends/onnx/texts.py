"""Which level a text is, for a runtime that can neither trim a text nor normalize it.

A table has the usual spellings of each level. Any other text is refused or, if the artifact has a level for
unseen texts, is tested against patterns. They match every text that a batch might not take for an unseen one.
Such a text is doubtful, and is refused too. So a pattern may match too much, but never too little.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import groupby

from scalebook.backends import spellings
from scalebook.config import Reading
from scalebook.design.levels import (
    BLANKS,
    MISSING,
    UNSEEN,
    WHOLE,
    LevelInput,
    is_marker,
    level_text,
    lookalike_form,
)
from scalebook.sources.spelling import marker_numbers, marker_texts

_PRINTED_NULL = "(?i:none|null|nil|undefined|nan|nat|<na>)"  # what programs make of a null, as text
_TIMESTAMP = "[0-9]{4}-[0-9]{2}-[0-9]{2}[T ][0-9]{2}:.*"  # A batch refuses one that has a time of day.
# Any of these numerals may have the value of a marker.
_FRACTION_OR_LONG_NUMERAL = r"[-+]?(?:[0-9]*[.,][0-9]+|[0-9]{16,}|[0-9]*[.,]?[0-9]+[eE][-+]?[0-9]+)"
_PATTERN_BYTES = (
    4_000  # At 25,000, RE2 ran out of memory for its quick method, and logged that for every text.
)


def known_texts(category: LevelInput, reading: Reading) -> dict[str, int]:
    """What a batch takes each of the usual spellings for, before the policies."""
    texts = list(spellings.exact_texts(category, reading))
    texts += [f"{digits}.0" for digits in spellings.whole_numbers(category, reading)]
    if category.similar == "merge":
        texts += [recased(text) for text in texts for recased in (str.lower, str.upper, str.title)]
    markers = marker_texts(reading), marker_numbers(reading)
    levels = {text: level_text(text) for text in texts}
    codes = {
        text: MISSING if level is None or is_marker(level, *markers) else category.code_of(level)
        for text, level in levels.items()
    }
    return {text: code for text, code in codes.items() if code != UNSEEN}


def doubtful_patterns(category: LevelInput, reading: Reading) -> list[str]:
    """In RE2's syntax. Each must match a whole text."""
    # The service may have had a number, and as a number 2.5 is the level 2.50.
    codes = category.numeric_spellings | spellings.exact_texts(category, reading)
    unseen = category.resolved(UNSEEN)
    stems = {text.removesuffix(".") for text in spellings.lookalike_texts(category)}
    choices = [rf"(?i:{_with_any_zeros(stem)}\.?)" for stem in stems]
    choices += [
        _with_any_zeros(text)
        for text, code in codes.items()
        if category.resolved(code) != unseen and lookalike_form(text) not in stems
    ]
    choices.append(_TIMESTAMP)
    if category.resolved(MISSING) != unseen:
        choices += [_PRINTED_NULL, *_marker_numerals(reading)]
    padding = f"{_any_letter_of(BLANKS + chr(0))}*"
    patterns = [f"{padding}(?:{'|'.join(group)}){padding}" for group in _short_groups(choices)]
    return [*patterns, f"(?s).*{_unstable_letter()}.*"]


def _short_groups(choices: list[str]) -> Iterable[list[str]]:
    """In order, since RE2 merges the common starts of neighbours."""
    groups, size = defaultdict(list), 0
    for choice in sorted(choices):
        groups[size // _PATTERN_BYTES].append(choice)
        size += len(choice.encode())
    return groups.values()


def _with_any_zeros(text: str) -> str:
    if WHOLE.fullmatch(text):
        return rf"{text}(?:\.0+)?"
    literal = re.sub(r"[\x00-/:-@\[-^`{-\x7f]", lambda sign: _escaped(ord(sign[0])), text)
    return f"{literal}0*" if re.fullmatch(r"-?[0-9]+\.[0-9]+", text) else literal


def _marker_numerals(reading: Reading) -> Iterator[str]:
    for marker in marker_numbers(reading):
        if marker.is_integer():
            yield f"{'-' if marker < 0 else '[-+]?'}0*{abs(int(marker))}"
    if marker_numbers(reading):
        yield _FRACTION_OR_LONG_NUMERAL


@cache
def _unstable_letter() -> str:
    """Matches the letters that normalizing or narrowing may change, or join to the one before."""
    unstable = {"\u0130"}  # Its lower case has two letters.
    unstable.update(map(chr, range(0x1160, 0x1200)))  # Korean vowels and final consonants
    unstable.update(map(chr, range(0xFF01, 0xFFF0)))  # full-width and half-width forms
    for letter in map(chr, range(0x30000)):  # No letter past these has another form.
        if unicodedata.combining(letter) or not unicodedata.is_normalized("NFC", letter):
            unstable.add(letter)
        elif unicodedata.decomposition(letter):
            unstable.update(unicodedata.normalize("NFD", letter)[1:])
    return _any_letter_of(unstable)


def _any_letter_of(letters: Iterable[str]) -> str:
    points = sorted(map(ord, letters))
    ranges = []
    for _, neighbours in groupby(enumerate(points), lambda pair: pair[1] - pair[0]):
        run = [point for _, point in neighbours]
        ranges.append(f"{_escaped(run[0])}-{_escaped(run[-1])}")
    return f"[{''.join(ranges)}]"


def _escaped(point: int) -> str:
    return f"\\x{{{point:x}}}"
