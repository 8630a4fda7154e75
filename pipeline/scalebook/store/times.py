"""Read the times that users give. All are compared in UTC."""

from datetime import UTC, date, datetime, time

from scalebook.errors import ConfigError

TimeLike = str | date  # A datetime is a date too.


def moment(given: TimeLike, what: str, time_of_day: time = time.min) -> datetime:
    """A date without a time stands for `time_of_day`. A time without a zone is in UTC."""
    text = given.isoformat() if isinstance(given, date) else str(given).strip()
    try:
        if len(text) <= 10:
            return datetime.combine(date.fromisoformat(text), time_of_day, UTC)
        parsed = datetime.fromisoformat(text)
        return parsed.astimezone(UTC) if parsed.tzinfo else parsed.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise ConfigError(
            f"{what} {text!r} is not a date or a time",
            "Write it as 2026-01-31, 2026-01-31T08:00 or 2026-01-31T09:00+01:00. Without a zone, it is UTC.",
        ) from None


def spoken(when: datetime | str) -> str:
    utc = (datetime.fromisoformat(when) if isinstance(when, str) else when).astimezone(UTC)
    return f"{utc.replace(tzinfo=None).isoformat(' ', 'seconds')} UTC"
