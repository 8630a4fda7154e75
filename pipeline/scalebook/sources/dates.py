"""Dates and times that are written as text."""

import re
from collections.abc import Callable, Iterable

import polars as pl

from scalebook.errors import ConfigError
from scalebook.sources.spelling import Misreading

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


def read_times(
    cells: pl.Series, date_format: str | None, day_first: Callable[[], bool | None]
) -> tuple[pl.DataFrame, list[Misreading]]:
    """The time on the `wall` clock, and the `offset` from UTC if one is written, in microseconds."""
    text = cells.str.strip_chars().replace("", None)
    distinct = text.unique().drop_nulls()
    known = _by_format(distinct, date_format) if date_format else _by_shape(distinct, day_first)
    read = text.to_frame("text").join(
        known.with_columns(text=distinct), "text", "left", maintain_order="left"
    )
    unread = read["wall"].is_null() & text.is_not_null()
    remedy = 'Give its spelling with data.date_format (--date-format), such as "%d/%m/%Y" or "%m/%d/%y".'
    return read, [
        Misreading(
            read["doubtful"], "has an ambiguous date: either the day or the month could be first", remedy
        ),
        Misreading(
            unread & text.str.contains(r"^[0-9]{5}([.,][0-9]+)?$"),
            "has a spreadsheet's day number, whose origin is not known",
            "Format the column as a date in the spreadsheet, and save it again.",
        ),
        Misreading(unread, "has no readable date", remedy),
    ]


def is_day_first(runs: Iterable[pl.Series]) -> bool | None:
    for cells in runs:
        day_first, month_first = _both_orders(_day_text(cells.cast(pl.String).unique().str.strip_chars()))
        if (day_first.is_null() != month_first.is_null()).any():
            return day_first.count() >= month_first.count()
    return None


def _by_shape(text: pl.Series, is_day_first: Callable[[], bool | None]) -> pl.DataFrame:
    days, day, part = _day_text(text), pl.col("day"), pl.col("clock").struct.field
    day_first, month_first = _both_orders(days)
    order = is_day_first() if day_first.count() or month_first.count() else None
    readings = [
        pl.when(day.str.contains(shape)).then(day).str.to_date(form, strict=False)
        for shape, form in _DATES.items()
    ]
    date = pl.coalesce(*readings, pl.lit(month_first if order is False else day_first))
    hour, half = part("hour").cast(pl.Int64), part("half").str.to_uppercase()
    afternoon = (half == "PM").cast(pl.Int64)
    hour = pl.when(half.is_null()).then(hour).otherwise(hour % 12 + 12 * afternoon).fill_null(0)
    seconds = (part("minute").cast(pl.Int64) * 60).fill_null(0) + part("second").cast(float).fill_null(0)
    wall = date.dt.epoch("us") + ((hour * 3600 + seconds) * 1e6 + 1e-3).cast(pl.Int64)
    return pl.DataFrame({"day": days, "clock": text.str.extract_groups(_CLOCK)}).select(
        wall=pl.when(hour < 24).then(wall),
        offset=_offset(part("zone")),
        doubtful=(day_first != month_first) & (order is None),
    )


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
    # Polars gives the instant in UTC, so the offset is read again from the text.
    zone = pl.lit(text).str.extract(r"(Z|[+-][0-9]{2}(?::?[0-9]{2})?)(?: [^:+-]*)?$")
    offset = _offset(zone) if re.search("%[:#]?z", form) else pl.lit(None, pl.Int64)
    wall = pl.when(read.dt.year() >= 1000).then(read.dt.epoch("us") + offset.fill_null(0))
    return pl.select(wall=wall, offset=offset, doubtful=False)


def _offset(zone: pl.Expr) -> pl.Expr:
    zone = zone.str.replace("(?i)Z|UTC", "+00").str.replace(":", "").str.pad_end(5, "0")
    minutes = zone.str.slice(1, 2).cast(pl.Int64) * 60 + zone.str.slice(3).cast(pl.Int64)
    return pl.when(zone.str.starts_with("-")).then(-minutes).otherwise(minutes) * 60_000_000
