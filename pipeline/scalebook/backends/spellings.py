"""A categorical input as plain tables of texts, for SQL and spreadsheets, which cannot run its code."""

import re
from functools import cache
from unicodedata import decomposition, normalize

from scalebook.config import Reading
from scalebook.design.levels import MISSING, UNSEEN, WHOLE, LevelInput, is_marker, lookalike_form
from scalebook.phrases import number_text
from scalebook.sources.spelling import marker_numbers, marker_texts

_EXACT_AS_FLOAT = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]*[1-9])?(e[+-][0-9]{2,3})?")


def exact_texts(category: LevelInput, reading: Reading) -> dict[str, int]:
    """What each trimmed text is, before the policies."""
    markers = marker_texts(reading)
    numbers = marker_numbers(reading)
    known = {text: code for text, code in category.spellings.items() if not is_marker(text, markers, numbers)}
    known |= dict.fromkeys(["", *markers, *map(number_text, numbers)], MISSING)
    return known | {normalize("NFD", text): code for text, code in known.items()}


def whole_numbers(category: LevelInput, reading: Reading) -> dict[str, int]:
    """Those of the exact texts that stay the same with a point and any zeros after them."""
    return {text: code for text, code in exact_texts(category, reading).items() if WHOLE.fullmatch(text)}


def number_values(category: LevelInput, reading: Reading) -> dict[float, int]:
    """In a column of floats or decimals, levels match by value."""
    codes = {
        float(text): category.code_of(number_text(float(text)), is_number=True)
        for text in category.numeric_spellings
        if _EXACT_AS_FLOAT.fullmatch(text)
    }
    return codes | dict.fromkeys(marker_numbers(reading), MISSING)


def lookalike_texts(category: LevelInput) -> dict[str, int]:
    """What texts are after `letter_folds`, where that matters to a cell that matches no level exactly."""
    codes: dict[str, int] = {}
    for text, code in category.lookalikes.items():
        if category.resolved(code) != category.resolved(UNSEEN):
            # The Turkish dotted capital I is the one letter whose lower case has two, so it is not folded.
            forms = text, normalize("NFD", text), text.replace("i\u0307", "\u0130")
            codes |= dict.fromkeys(forms, code)
    return codes


def letter_folds(category: LevelInput) -> dict[str, str]:
    """The letters to replace in a cell before it is compared with the lookalike texts.

    An engine's own LOWER will not do: many know only ASCII, and none narrows full-width letters.
    """
    letters = set("".join(lookalike_texts(category)))
    return {letter: fold for letter, fold in _all_folds().items() if fold in letters} if letters else {}


@cache
def _all_folds() -> dict[str, str]:
    letters = map(chr, range(0x30000))  # No letter past these has a case or another form.
    candidates = [letter for letter in letters if letter != letter.swapcase() or decomposition(letter)]
    return {letter: lookalike_form(letter) for letter in candidates if lookalike_form(letter) != letter}
