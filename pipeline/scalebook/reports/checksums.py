"""Let a workbook recognise a text that it does not list, such as the name of a pooled level."""

import hashlib

# Sums of a few thousand terms below this stay within the 15 digits that a spreadsheet compares.
_MODULUS = 2**36 - 5


def weights(length: int) -> list[int]:
    """One for each letter. A letter's code times its weight is exact in Float64."""
    digests = (hashlib.sha256(str(place).encode()).digest() for place in range(length))
    return [int.from_bytes(digest[:4]) for digest in digests]


def has_checksum(text: str) -> bool:
    """Spreadsheets disagree on the length of a letter past the first 65,536."""
    return all(ord(letter) < 2**16 for letter in text)


def checksum(text: str, letter_weights: list[int]) -> int:
    letters = zip(text.ljust(len(letter_weights)), letter_weights, strict=True)
    return len(text) + sum(ord(letter) * weight % _MODULUS for letter, weight in letters)


def checksum_formula(text: str, places: str, letter_weights: str) -> str:
    """`places` is a range of the numbers from 1, as long as the range of the weights."""
    codes = f'_xlfn.UNICODE(MID({text}&REPT(" ",ROWS({places})),{places},1))'
    return f"(LEN({text})+SUMPRODUCT(MOD({codes}*{letter_weights},{_MODULUS})))"
