"""The pieces that messages are made of."""

import difflib
import re
from collections.abc import Iterable


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(items: Iterable[object], most: int = 8) -> str:
    texts = [str(item) for item in items]
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest


def headline(problem: str) -> str:
    """A problem on one line. If its first line only introduces a list of faults, the first of them follow."""
    first, *faults = [line.strip() for line in problem.split("\n")]
    if not (faults and first.endswith(":")):
        return first
    rest = f"; and {len(faults) - 3:,} more" if len(faults) > 3 else ""
    return f"{first} {'; '.join(faults[:3])}{rest}"


def quoted(value: object) -> str:
    """A cell as a message shows it: short, and with control characters made visible."""
    text = str(value)
    return repr(text if len(text) <= 40 else text[:37] + "...")


def nearest(name: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    return next(iter(difflib.get_close_matches(name, list(known), n=1, cutoff=cutoff)), None)


def number_text(value: float) -> str:
    """The shortest text that reads back as the same number, whole numbers without a point."""
    return str(int(value)) if float(value).is_integer() and abs(value) < 1e16 else repr(float(value))


def figure(value: float | None, digits: int = 6) -> str:
    """A number for reading: this many significant digits, and every digit before the point."""
    if value is None:
        return ""
    if 10 ** (digits - 1) <= abs(value) < 1e15:
        return f"{value:,.0f}"
    return f"{value:z,.{digits}g}"


def percent(share: float | None) -> str:
    return "" if share is None else f"{share:z.1%}"


def printable(text: str) -> str:
    """Users' text must not move the cursor or change a terminal's colours."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def natural_order(levels: Iterable[str]) -> list[str]:
    """Levels that start with a number by that number, as in 2, 10, 10-20 and [25,35); P2 before P10."""

    def key(level: str) -> tuple[object, ...]:
        number = re.match(r"([<>≤≥\[(]?)=? *(-?([0-9]+(\.[0-9]+)?(e[+-]?[0-9]+)?|inf\b))", level)
        if number:
            return 0, float(number[2]), {"<": -1, "≤": -1, ">": 1, "≥": 1}.get(number[1], 0), level
        return (
            2 if level.startswith("(") else 1,
            0,
            0,
            re.sub("[0-9]+", lambda digits: digits[0].zfill(20), level),
        )

    return sorted(levels, key=key)


def without_cells(message: str) -> str:
    """The ledger is forever, so the cells that a message quotes stay out of it."""
    return re.sub(r"""(?<!\w)('(\\.|[^'\\])*'|"(\\.|[^"\\])*")""", "'...'", message)
