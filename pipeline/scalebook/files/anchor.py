"""Record a place by the way to it from a folder, so that the two can be moved or copied together.

A place is a path, an object's address, or the address of a Delta or DuckDB table, and may end in a partition.
Any other text, such as a PostgreSQL address, is recorded as it is. Nothing here looks at a file.
"""

import re
from itertools import takewhile
from operator import eq

from scalebook.files.locations import Location

_PLACE = re.compile(r"(?s)(delta:|duckdb:|)((?:s3|az|gs)://[^/]+|)(/.*)")
_WAY = re.compile(r"(?s)(delta:|duckdb:|)(\.\.?(?:/.*)?)")


def split_place(place: str) -> tuple[str, str, str] | None:
    """The kind of table, the bucket and the absolute path. The first two may be empty."""
    match = _PLACE.fullmatch(place) or _PLACE.fullmatch(f"{place}/")
    return (match[1], match[2], match[3]) if match and place else None


class Anchor:
    def __init__(self, folder: Location | str) -> None:
        """`folder` is absolute, with its links followed."""
        parts = split_place(str(folder))
        assert parts is not None
        _, self._bucket, path = parts
        self._names = _names_in(path)

    def recorded(self, place: str) -> str:
        """It starts with ./ or ../ if both are on this machine, or both in one bucket."""
        parts = split_place(place)
        if parts is None or parts[1] != self._bucket:
            return place
        kind, _, path = parts
        names = _names_in(path)
        shared = sum(takewhile(bool, map(eq, names, self._names)))
        steps_up = [".."] * (len(self._names) - shared) or ["."]
        return kind + "/".join([*steps_up, *names[shared:]])

    def full(self, recorded: str) -> str:
        way = _WAY.fullmatch(recorded)
        if way is None:
            return recorded
        kind, steps = way[1], way[2].split("/")
        above = self._names[: max(len(self._names) - steps.count(".."), 0)]
        below = [step for step in steps if step not in (".", "..")]
        return kind + ("/".join([self._bucket, *above, *below]) or "/")

    def ending(self, place: str) -> str:
        """What every record of the place has in it, wherever the folder was then."""
        return re.sub(r"^(delta:|duckdb:|)(\.\.?(?=/|$)/?)*", "", self.recorded(place))


def _names_in(path: str) -> list[str]:
    return [name for name in path.split("/") if name]
