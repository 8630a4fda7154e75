"""How one file spells its numbers. Where there are two readings, the file must show which."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np
import polars as pl

from scalebook.config import Reading
from scalebook.phrases import number_text
from scalebook.sources.table import unnamed

USUAL_MARKERS = ["", "na", "n/a", "#n/a", "nan", "null"]
_OTHER = {".": ",", ",": "."}
_GAPS = " \u00a0\u202f'\u2019"
# The minus sign, and the full-width characters of East Asian keyboards.
_OTHER_FORMS = {"\u2212": "-"} | {chr(ord(plain) + 0xFEE0): plain for plain in "0123456789+-.,"}
_LEAD = "^[+-]?[1-9][0-9]{0,2}"


class Misreading(NamedTuple):
    cells: pl.Series  # true where it applies
    problem: str
    remedy: str


def marker_texts(reading: Reading) -> list[str]:
    return [
        marker.strip() if isinstance(marker, str) else number_text(marker)
        for marker in reading.missing_values
    ]


def marker_numbers(reading: Reading) -> list[float]:
    """Markers that are numbers match by value, however a file spells them."""
    number = re.compile(r"[+-]?[0-9]*\.?[0-9]+([eE][+-]?[0-9]+)?")
    texts = [re.sub(r",(?![0-9]{3}$)", ".", text) for text in marker_texts(reading)]
    return [float(text) for text in texts if number.fullmatch(text)]


def as_text(cells: pl.Series, decimal: str) -> pl.Series:
    """Numbers that will be read again. A fourth decimal keeps 1.234 from having two readings."""
    if cells.dtype != pl.Float64:
        return cells
    text = unnamed(cells).cast(pl.String).str.strip_suffix(".0").str.replace(r"(\.[0-9]{3})$", "${1}0")
    return text.str.replace(".", decimal, literal=True).alias(cells.name)


def _two_readings(mark: str) -> str:
    return rf"{_LEAD}[{mark}][0-9]{{3}}$"


def _grouped(marks: str, decimal: str) -> str:
    """In threes or, as in India, in twos and a last three."""
    return rf"{_LEAD}(([{marks}][0-9]{{3}})*|(,[0-9]{{2}})+)[{marks}][0-9]{{3}}([{decimal}][0-9]*)?$"


def _shows_groups(cells: pl.Series, mark: str) -> pl.Series:
    return cells.str.contains(_grouped(mark, _OTHER[mark])) & ~cells.str.contains(_two_readings(mark))


def _shows_decimal(cells: pl.Series, mark: str) -> pl.Series:
    fraction = cells.str.contains(rf"^[+-]?[0-9{_GAPS}]*[{mark}][0-9]+([eE][+-]?[0-9]+)?$")
    return (fraction & ~cells.str.contains(_two_readings(mark))) | _shows_groups(cells, _OTHER[mark])


def _sizes(cells: pl.DataFrame) -> pl.DataFrame:
    """By column: the largest number without a point, the smallest with one, and whether one ends in 0."""
    text = pl.col("text")
    size, has_point = text.cast(pl.Float64, strict=False).abs(), text.str.contains(".", literal=True)
    is_marker = size.is_in([99.0, 999.0, 9999.0])
    sizes = cells.select(
        "column",
        whole=pl.when(~has_point & ~is_marker).then(size),
        pointed=pl.when(has_point).then(size),
        is_padded=has_point & text.str.ends_with("0"),
    )
    return _by_column(sizes)


def _by_column(sizes: pl.DataFrame) -> pl.DataFrame:
    return sizes.group_by("column").agg(pl.max("whole"), pl.min("pointed"), pl.any("is_padded"))


def _points_may_group(sizes: pl.DataFrame) -> bool:
    """Does a column have whole numbers that fit 1,234 better than 1.234, as 950 does and 2 does not?

    A program that writes 950.000 as 950 would not write 1.230 either. And 1500 shows that nothing is grouped.
    """
    whole = pl.col("whole")
    is_odd = (whole > 4 * pl.col("pointed")) | pl.col("is_padded")
    return not _by_column(sizes).filter(whole >= 10, whole < 1000, is_odd).is_empty()


@dataclass
class Spelling:
    """The first rows usually settle the marks. Further evidence is sought only when a cell needs it."""

    reading: Reading
    units: Mapping[str, str]
    # Gives the numeric columns of the rows that may count as evidence, in runs of about this many cells.
    evidence: Callable[[int], Iterator[dict[str, pl.Series]]]
    point_is_decimal: bool
    float32_readings: Mapping[str, Mapping[float, float]]

    @cached_property
    def markers(self) -> list[str]:
        return marker_texts(self.reading)

    @cached_property
    def marker_numbers(self) -> list[float]:
        return marker_numbers(self.reading)

    @cached_property
    def first_decimal(self) -> str | None:
        declared = self.reading.decimal or _OTHER.get(self.reading.thousands or "")
        return declared or self._vote(islice(self._cells(256), 1))

    @cached_property
    def decimal(self) -> str | None:
        return self.first_decimal or self._whole_file[0]

    @cached_property
    def _whole_file(self) -> tuple[str | None, bool]:
        """The decimal mark. If no cell shows one: do the sizes in some column suggest that points group?"""
        sizes = []
        for cells in self._cells_by_column(2**16):
            if mark := self._vote([cells["text"]]):
                return mark, False
            sizes.append(_sizes(cells))
        return None, bool(sizes) and _points_may_group(pl.concat(sizes))

    @property
    def _presumes_point(self) -> bool:
        """For a file that does not show its decimal mark."""
        return self.point_is_decimal and not self._whole_file[1]

    def _cells(self, count: int) -> Iterator[pl.Series]:
        return (cells["text"] for cells in self._cells_by_column(count))

    def _cells_by_column(self, count: int) -> Iterator[pl.DataFrame]:
        """Runs of cleaned cells, each with the number of its column."""
        for columns in self.evidence(count):
            by_unit: dict[str | None, dict[int, pl.Series]] = {None: {-1: pl.Series(dtype=pl.String)}}
            for number, (name, cells) in enumerate(columns.items()):
                if cells.dtype == pl.String:
                    by_unit.setdefault(self.units.get(name), {})[number] = cells
            texts = [self._cleaned(pl.concat(group.values()), unit) for unit, group in by_unit.items()]
            lengths = {number: len(cells) for group in by_unit.values() for number, cells in group.items()}
            yield pl.DataFrame(
                {"text": pl.concat(texts), "column": np.repeat(list(lengths), list(lengths.values()))}
            )

    def _vote(self, runs: Iterable[pl.Series]) -> str | None:
        for run in runs:
            cells = run.filter(~run.str.contains(f"{_two_readings('.,')}|^[^.,]*$"))  # These show nothing.
            votes = {mark: int(_shows_decimal(cells, mark).sum()) for mark in _OTHER}
            if any(votes.values()):
                return max(votes, key=lambda mark: votes[mark])
        return None

    @cached_property
    def _groups_digits(self) -> bool:
        mark, shown, doubtful = _OTHER[self.decimal or "."], 0, 0
        for cells in self._cells(2**16):
            shown += int(_shows_groups(cells, mark).sum())
            doubtful += int(cells.str.contains(_two_readings(mark)).sum())
            if shown > 1:
                return True
        # One mistyped cell must not multiply a whole column by 1,000.
        return bool(shown) and doubtful <= 10 and not (mark == "." and self.point_is_decimal)

    def _cleaned(self, cells: pl.Series, unit: str | None) -> pl.Series:
        text = cells.str.strip_chars()
        text = text.set(text.str.to_lowercase().is_in(USUAL_MARKERS) | text.is_in(self.markers), None)
        text = text.str.replace_many(_OTHER_FORMS)
        # A unit such as - or 1 would take a sign or a digit with it.
        if unit and not re.match("[-+0-9.,]", unit):
            sign = rf"\s*{pl.escape_regex(unit)}\s*"
            # An accountant's zero is a dash beside the currency.
            text = text.str.replace(f"^({sign}-|-{sign})$", "0").str.replace(f"^([-+(]?){sign}(.+)$", "$1$2")
            text = text.str.replace(f"^(.+?){sign}([-)]?)$", "$1$2")
        return text.str.replace(r"^(?:\(\s*([.,]?[0-9][^()]*?)\s*\)|([0-9][0-9., ]*?)\s*-)$", "-$1$2")

    def plain_numbers(self, cells: pl.Series) -> pl.Series | None:
        """The numbers, if a cast is all that they need."""
        values = cells.cast(pl.Float64, strict=False)
        if values.null_count() > cells.null_count() or (self.markers and values.is_infinite().any()):
            return None
        if self.first_decimal == "." or not cells.str.contains(".", literal=True).any():
            return values
        return values if self.decimal == "." or (self.decimal is None and self._presumes_point) else None

    def numbers(self, cells: pl.Series, column: str) -> tuple[pl.Series, list[Misreading]]:
        text = self._cleaned(cells, self.units.get(column))
        mark = self.decimal if text.str.contains("[.,]").any() else "."
        if mark is None:
            doubtful = text.str.contains(_two_readings("," if self._presumes_point else ".,"))
        else:
            doubtful = text.str.contains(_two_readings(_OTHER[mark]))
            if doubtful.any() and (self.reading.thousands or self._groups_digits):
                doubtful &= False
        mark = mark or "."
        marks = _GAPS + ("" if self.reading.thousands in (" ", "'") else _OTHER[mark])
        grouped = text.str.contains(_grouped(marks, mark)).fill_null(False)
        if grouped.any():
            text = text.str.replace_all(f"[{marks}]", "").zip_with(grouped, text)
        foreign = text.str.contains(rf"^[+-]?[0-9.,]*[{_OTHER[mark]}][0-9.,]*[0-9]([eE][+-]?[0-9]+)?$")
        values = text.str.replace(mark, ".", literal=True).cast(pl.Float64, strict=False)
        unread = values.is_null() & text.is_not_null() & ~foreign & ~doubtful
        with_unit = unread & text.str.contains(r"^([+-]?\p{Sc}.*|[+-]?[0-9][0-9., ]*[^0-9., ].*)$")
        return values.set(doubtful | foreign, None), [
            Misreading(
                doubtful,
                "has a mark that could be a decimal or a thousands mark",
                "If it is a thousands mark, name it with data.thousands (--thousands). If it is a decimal "
                "mark, name it with data.decimal (--decimal).",
            ),
            Misreading(
                foreign,
                f"has a number that does not fit the decimal mark {mark!r}",
                "Spell all numbers alike, or set data.decimal and data.thousands (--decimal, --thousands).",
            ),
            Misreading(
                with_unit,
                "has a unit or other text beside a number",
                "Remove the text, or name the column's unit under columns.units, which allows it in cells.",
            ),
            Misreading(
                unread,
                "has text that is not a number",
                "Correct the value, declare it in data.missing_values (--missing-value) if it means missing, "
                "or list the column under columns.categorical.",
            ),
        ]
