"""How one file spells its numbers and dates. Where there are two readings, the file must show which."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from scalebook.config import Reading
from scalebook.errors import ConfigError
from scalebook.phrases import number_text

USUAL_MARKERS = ["", "na", "n/a", "#n/a", "nan", "null"]
_OTHER = {".": ",", ",": "."}
_GAPS = " \u00a0\u202f'\u2019"
# The minus sign, and the full-width characters of East Asian keyboards.
_OTHER_FORMS = {"\u2212": "-"} | {chr(ord(plain) + 0xFEE0): plain for plain in "0123456789+-.,"}
_LEAD = "^[+-]?[1-9][0-9]{0,2}"
_CLOCK = (
    r"(?i)[T ,]+(?<hour>[0-9]{1,2}):(?<minute>[0-5][0-9])(?::(?<second>[0-5][0-9](?:\.[0-9]+)?))?"
    r" *(?<half>[AP]M)? *(?<zone>Z|UTC|[+-][0-9]{2}(?::?[0-9]{2})?)?$"
)
_DATES = {
    r"^[0-9]{4}-[0-9]{1,2}-[0-9]{1,2}$": "%Y-%m-%d",
    r"^[0-9]{8}$": "%Y%m%d",
    r"^[0-9]{1,2}-[A-Za-z]+-[0-9]{4}$": "%d-%B-%Y",
    r"^[A-Za-z]+-[0-9]{1,2}-[0-9]{4}$": "%B-%d-%Y",
}


@dataclass(frozen=True)
class Misreading:
    cells: pl.Series  # true where it applies
    problem: str
    remedy: str


def marker_texts(reading: Reading) -> list[str]:
    return [
        value.strip() if isinstance(value, str) else number_text(value) for value in reading.missing_values
    ]


def marker_numbers(reading: Reading) -> list[float]:
    """Markers that are numbers match by value, however a file spells them."""
    return [
        float(text)
        for text in marker_texts(reading)
        if re.fullmatch(r"[+-]?[0-9]*\.?[0-9]+([eE][+-]?[0-9]+)?", text)
    ]


def _two_readings(mark: str) -> str:
    return rf"{_LEAD}[{mark}][0-9]{{3}}$"


def _grouped(marks: str, decimal: str) -> str:
    return rf"{_LEAD}([{marks}][0-9]{{3}})+([{decimal}][0-9]*)?$"


def _shows_groups(cells: pl.Series, mark: str) -> pl.Series:
    return cells.str.contains(_grouped(mark, _OTHER[mark])) & ~cells.str.contains(_two_readings(mark))


def _shows_decimal(cells: pl.Series, mark: str) -> pl.Series:
    fraction = cells.str.contains(rf"^[+-]?[0-9{_GAPS}]*[{mark}][0-9]+([eE][+-]?[0-9]+)?$")
    return (fraction & ~cells.str.contains(_two_readings(mark))) | _shows_groups(cells, _OTHER[mark])


class Spelling:
    """Evidence is sought only when a cell needs it, from the top of the file until some is found."""

    def __init__(
        self,
        reading: Reading,
        units: Mapping[str, str],
        numeric: Sequence[str],
        scan: Callable[[Sequence[str]], Iterator[list[pl.Series]]],
        point_is_decimal: bool,
    ) -> None:
        self._reading, self._units, self._numeric = reading, units, numeric
        self._scan, self._point_is_decimal = scan, point_is_decimal
        self._day_first: dict[str, bool | None] = {}
        self.markers, self.marker_numbers = marker_texts(reading), marker_numbers(reading)

    def plain_numbers(self, cells: pl.Series) -> pl.Series | None:
        """The numbers, if a cast is all that they need."""
        values = cells.cast(pl.Float64, strict=False)
        if self.markers and values.is_infinite().any():  # Inf may be one of them.
            return None
        return values if values.null_count() == cells.null_count() and self._reads_plainly(cells) else None

    def numbers(self, cells: pl.Series, column: str) -> tuple[pl.Series, list[Misreading]]:
        text = self._cleaned(cells, column)
        mark = self.decimal if text.str.contains("[.,]").any() else "."
        declared = self._reading.thousands
        if mark is None:
            doubtful = text.str.contains(_two_readings("," if self._point_is_decimal else ".,"))
        else:
            doubtful = text.str.contains(_two_readings(_OTHER[mark]))
            if doubtful.any() and (declared or self._groups_digits):
                doubtful &= False
        mark = mark or "."
        marks = _GAPS + ("" if declared in (" ", "'") else _OTHER[mark])
        grouped = text.str.contains(_grouped(marks, mark)).fill_null(False)
        if grouped.any():
            text = text.str.replace_all(f"[{marks}]", "").zip_with(grouped, text)
        foreign = text.str.contains(rf"^[+-]?[0-9.,]*[{_OTHER[mark]}][0-9.,]*[0-9]([eE][+-]?[0-9]+)?$")
        values = text.str.replace(mark, ".", literal=True).cast(pl.Float64, strict=False)
        unread = values.is_null() & text.is_not_null() & ~foreign & ~doubtful
        with_unit = unread & text.str.contains(
            r"^(\p{Sc} *[+-]?[0-9][0-9., ]*|[+-]?[0-9][0-9., ]*[^0-9., ].*)$"
        )
        return values.set(doubtful | foreign, None), [
            Misreading(
                doubtful,
                "has a mark that could be a decimal or a thousands mark",
                "If it is a thousands mark, name it with data.thousands (--thousands). If it is a decimal "
                "mark, name it with data.decimal (--decimal).",
            ),
            Misreading(
                foreign & ~doubtful,
                f"has a number that does not fit the decimal mark {mark!r}",
                "Spell all numbers alike, or set data.decimal and data.thousands (--decimal, --thousands).",
            ),
            Misreading(
                unread & text.str.contains(r"^([0-9][0-9., ]*-|\([0-9][0-9., ]*\))$"),
                "has a number with its sign after it, or in brackets",
                "Export negative numbers with a minus sign in front.",
            ),
            Misreading(
                with_unit,
                "has a unit or other text beside a number",
                "Remove the text, or name the column's unit under columns.units, which allows it in cells.",
            ),
            Misreading(
                unread & ~with_unit,
                "has text that is not a number",
                "Correct the value, declare it in data.missing_values (--missing-value) if it means missing, "
                "or list the column under columns.categorical.",
            ),
        ]

    def _reads_plainly(self, cells: pl.Series) -> bool:
        if self.__dict__.get("decimal") == "." or not cells.str.contains(".", literal=True).any():
            return True
        return self.decimal == "." or (self.decimal is None and self._point_is_decimal)

    def _cleaned(self, cells: pl.Series, column: str) -> pl.Series:
        text = cells.str.strip_chars()
        text = text.set(text.str.to_lowercase().is_in(USUAL_MARKERS) | text.is_in(self.markers), None)
        # A unit such as - or 1 would take a sign or a digit with it.
        if (unit := self._units.get(column)) and not re.match("[-+0-9.,]", unit):
            bare = text.str.strip_suffix(unit).str.strip_prefix(unit).str.strip_chars()
            text = bare.zip_with(bare != "", text)
        return text.str.replace_many(_OTHER_FORMS)

    def _numeric_cells(self, preview: bool = True) -> Iterator[pl.Series]:
        for columns in self._scan(self._numeric):
            if texts := [
                (cells, name)
                for cells, name in zip(columns, self._numeric, strict=True)
                if cells.dtype == pl.String
            ]:
                if preview:  # usually enough
                    yield pl.concat([self._cleaned(cells.head(100), name) for cells, name in texts[:4]])
                yield pl.concat([self._cleaned(cells, name) for cells, name in texts])

    @cached_property
    def decimal(self) -> str | None:
        if mark := self._reading.decimal or _OTHER.get(self._reading.thousands or ""):
            return mark
        for cells in self._numeric_cells():
            votes = {mark: int(_shows_decimal(cells, mark).sum()) for mark in _OTHER}
            if any(votes.values()):
                return max(votes, key=lambda mark: votes[mark])
        return None

    @cached_property
    def _groups_digits(self) -> bool:
        mark = _OTHER[self.decimal or "."]
        shown = doubtful = 0
        for cells in self._numeric_cells(preview=False):
            if (shown := shown + int(_shows_groups(cells, mark).sum())) > 1:
                return True
            doubtful += int(cells.str.contains(_two_readings(mark)).sum())
        # One mistyped cell must not multiply a whole column by 1,000.
        return bool(shown) and doubtful <= 10 and not (mark == "." and self._point_is_decimal)

    def moments(self, cells: pl.Series, column: str) -> tuple[pl.DataFrame, list[Misreading]]:
        """The time on the wall clock, and the offset from UTC if one is written, in microseconds."""
        text = cells.str.strip_chars()
        text = text.set(text == "", None)
        if self._reading.date_format:
            read, doubtful = _by_format(text, self._reading.date_format), text.is_null() & False
        else:
            distinct = text.unique().drop_nulls()
            known = self._by_shape(distinct, column).with_columns(text=distinct)
            read = text.to_frame("text").join(known, "text", "left", maintain_order="left")
            doubtful = read["doubtful"].fill_null(False)
        unread = read["wall"].is_null() & text.is_not_null() & ~doubtful
        remedy = 'Give its spelling with data.date_format (--date-format), such as "%d/%m/%Y" or "%m/%d/%y".'
        return read, [
            Misreading(doubtful, "has an ambiguous date: either the day or the month could be first", remedy),
            Misreading(
                unread & text.str.contains(r"^[0-9]{5}([.,][0-9]+)?$"),
                "has a spreadsheet's day number, whose origin is not known",
                "Format the column as a date in the spreadsheet, and save it again.",
            ),
            Misreading(unread, "has no readable date", remedy),
        ]

    def _by_shape(self, text: pl.Series, column: str) -> pl.DataFrame:
        days = _day_text(text)
        day, part = pl.col("day"), pl.col("clock").struct.field
        readings = [
            pl.when(day.str.contains(shape)).then(day).str.to_date(form, strict=False)
            for shape, form in _DATES.items()
        ]
        day_first, month_first = _both_orders(days)
        order = None
        if day_first.is_not_null().any() or month_first.is_not_null().any():
            order = self._is_day_first(column)
        doubtful = (day_first != month_first).fill_null(False) & (order is None)
        readings.append(pl.lit(month_first if order is False else day_first))
        hour, half = part("hour").cast(pl.Int64), part("half").str.to_uppercase()
        hour = pl.when(half.is_null()).then(hour).otherwise(hour % 12 + 12 * (half == "PM")).fill_null(0)
        seconds = (part("minute").cast(pl.Int64) * 60).fill_null(0) + part("second").cast(
            pl.Float64
        ).fill_null(0)
        zone = part("zone").str.replace("(?i)Z|UTC", "+00").str.replace(":", "").str.pad_end(5, "0")
        minutes = zone.str.slice(1, 2).cast(pl.Int64) * 60 + zone.str.slice(3).cast(pl.Int64)
        wall = pl.coalesce(readings).dt.epoch("us") + ((hour * 3600 + seconds) * 1e6 + 1e-3).cast(pl.Int64)
        return pl.DataFrame({"day": days, "clock": text.str.extract_groups(_CLOCK)}).select(
            wall=pl.when(hour < 24).then(wall),
            offset=pl.when(zone.str.starts_with("-")).then(-minutes).otherwise(minutes) * 60_000_000,
            doubtful=doubtful,
        )

    def _is_day_first(self, column: str) -> bool | None:
        if column not in self._day_first:
            order = None
            for (cells,) in self._scan([column]):
                day_first, month_first = _both_orders(_day_text(cells.unique().str.strip_chars()))
                if (day_first.is_null() != month_first.is_null()).any():
                    order = day_first.count() >= month_first.count()
                    break
            self._day_first[column] = order
        return self._day_first[column]


def _day_text(text: pl.Series) -> pl.Series:
    return text.str.replace(_CLOCK, "").str.replace_all("[-/., ]+", "-")


def _both_orders(days: pl.Series) -> tuple[pl.Series, pl.Series]:
    # Without the test for four digits, 03/04/24 would be read as the year 24.
    days = days.str.extract(r"^([0-9]{1,2}-[0-9]{1,2}-[0-9]{4})$")
    return days.str.to_date("%d-%m-%Y", strict=False), days.str.to_date("%m-%d-%Y", strict=False)


def _by_format(text: pl.Series, form: str) -> pl.DataFrame:
    try:
        read = text.str.to_datetime(form, time_unit="us", strict=False)
    except pl.exceptions.PolarsError as error:
        problem = f"the date format {form!r} cannot be used: {str(error).splitlines()[0]}"
        raise ConfigError(problem, 'Use strftime codes, such as "%d/%m/%Y %H:%M".') from None
    offset = pl.lit(0 if re.search("%[:#]?z", form) else None, pl.Int64)
    return pl.select(wall=pl.when(read.dt.year() >= 1000).then(read.dt.epoch("us")), offset=offset)
