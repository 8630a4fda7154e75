"""A categorical input as plain tables of texts, for SQL and spreadsheets, which cannot run its code."""

import re
import unicodedata

from scalebook.config import Reading
from scalebook.design.levels import MISSING, WHOLE, LevelInput, is_marker, without_trailing_zeros
from scalebook.phrases import number_text
from scalebook.sources.spelling import marker_numbers, marker_texts

_FULL_WIDTH = {point: point + 0xFEE0 for point in range(0x21, 0x7F)}


def exact_texts(category: LevelInput, reading: Reading) -> dict[str, int]:
    """What each trimmed text is, before the policies."""
    markers = marker_texts(reading)
    numbers = marker_numbers(reading)
    known = {text: code for text, code in category.spellings.items() if not is_marker(text, markers, numbers)}
    known |= dict.fromkeys(["", *markers, *map(number_text, numbers)], MISSING)
    return known | {unicodedata.normalize("NFD", text): code for text, code in known.items()}


def whole_numbers(category: LevelInput, reading: Reading) -> dict[str, int]:
    """Those of the exact texts that stay the same with a point and any zeros after them."""
    return {text: code for text, code in exact_texts(category, reading).items() if WHOLE.fullmatch(text)}


def number_values(category: LevelInput, reading: Reading) -> dict[float, int]:
    """In a column of floats or decimals, levels match by value."""
    plain = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]*[1-9])?(e[+-][0-9]{2})?")
    texts = [without_trailing_zeros(text) for text in category.numeric_spellings]
    found = {float(text): category.code_of(text, is_number=True) for text in texts if plain.fullmatch(text)}
    return {value: code for value, code in found.items() if code >= 0} | dict.fromkeys(
        marker_numbers(reading), MISSING
    )


def lookalike_texts(category: LevelInput) -> dict[str, int]:
    """What texts in lower case are, where they match no level exactly."""
    found: dict[str, int] = {}
    for text, code in category.lookalikes.items():
        capitals = "".join(one if one.isascii() else one.upper() for one in text)  # SQLite lowers only ASCII.
        forms = (text, text.translate(_FULL_WIDTH), text.upper().translate(_FULL_WIDTH), capitals)
        found |= dict.fromkeys(forms, code)
    return found
