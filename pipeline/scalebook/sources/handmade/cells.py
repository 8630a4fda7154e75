"""What the text of one cell looks like, before any column has a type or the file a decimal mark."""

import re
from collections.abc import Iterable

_FIGURE = re.compile(r"\s*[+-]?[.,]?[0-9][0-9.,' ]*([eE][+-]?[0-9]+)?\s*")
_DIGITS = r"([0-9]{1,3}([.,'\u2019\s][0-9]{2,3})*[.,'\u2019\s][0-9]{3}|[0-9]+)([.,][0-9]*)?|[.,][0-9]+"
_AMOUNT = re.compile(rf"[-+\u2212(<>$€£¥ ]*({_DIGITS})([eE][+-]?[0-9]+)?[-)%$€£¥ ]*")
_MOMENT = re.compile(
    r"[0-9]{1,4}([-/.])[0-9]{1,2}\1[0-9]{1,4}([T ][0-9].*)?|[0-9]{4}-[0-9]{2}|[0-9]+:[0-9:.]+"
)
_MISSING = re.compile(r"(?i)#?n[./]?a\.?|nan|null|none|\\N|[-.:*/\u2013\u2014…]{1,2}|\.\.\.|\?+")
_LETTER_OR_DIGIT = re.compile(r"[^\W_]")


def filled(row: Iterable[str]) -> list[str]:
    return [text for cell in row if (text := cell.strip())]


def is_figure(cell: str) -> bool:
    return bool(_FIGURE.fullmatch(cell))


def kind_of(text: str) -> str:
    """One of "moment", "number", "missing" and "words"."""
    if _MOMENT.fullmatch(text):
        return "moment"
    if _AMOUNT.fullmatch(text):
        return "number"
    return "missing" if not text or _MISSING.fullmatch(text) else "words"


def is_value(text: str) -> bool:
    return kind_of(text) in ("moment", "number")


def is_rule(text: str) -> bool:
    """A line that is drawn with symbols, such as ______ or a code fence. A lone dash is a missing value."""
    return len(text) > 1 and not _LETTER_OR_DIGIT.search(text) and kind_of(text) != "missing"
