"""Bind the names that a job asks for to the headers that a table has."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from functools import lru_cache

from scalebook.errors import DataError
from scalebook.phrases import listed, quoted

# A gap between two digits stays, so that x1_1 and x11 differ.
_SPACING = re.compile(r"(?<![0-9\s_])[\s_]+|[\s_]+(?![0-9\s_])")


@lru_cache(maxsize=2**15)
def folded(name: str) -> str:
    """A name without its letter case, spacing and Unicode form."""
    return _SPACING.sub("", unicodedata.normalize("NFKC", name).casefold())


def bind(headers: Sequence[str], wanted: Collection[str], where: str) -> list[str]:
    """The headers, each under the wanted name that it stands for, if any. An exact match wins."""
    absent = set(wanted) - set(headers)
    if not absent:
        return list(headers)
    spare: dict[str, list[str]] = defaultdict(list)
    for header in set(headers) - set(wanted):
        spare[folded(header)].append(header)
    renames: dict[str, str] = {}
    for name in sorted(absent):
        candidates = sorted(spare.get(folded(name), ()))
        if len(candidates) > 1:
            problem = f"{where} has two candidates for the column {name}: {listed(map(quoted, candidates))}"
            raise DataError(problem, f"Name the right one exactly {quoted(name)}.")
        if candidates and renames.setdefault(candidates[0], name) != name:
            both = f"{renames[candidates[0]]} or {name}"
            problem = f"in {where}, the header {quoted(candidates[0])} could be the column {both}"
            raise DataError(problem, "Give it the exact name.")
    return [renames.get(header, header) for header in headers]


def distinct_names(names: Sequence[str], wanted: Collection[str], where: str) -> list[str]:
    """Columns that share a name are told apart by their positions, unless the job needs that name."""
    counts = Counter(names)
    if len(counts) == len(names):
        return list(names)
    needed = set(map(folded, wanted))
    renamed = [
        f"{name} (column {number})" if counts[name] > 1 and folded(name) not in needed else name
        for number, name in enumerate(names, 1)
    ]
    refuse_duplicates(renamed, where)
    return renamed


def refuse_duplicates(names: Sequence[str], where: str) -> None:
    if len(set(names)) < len(names):
        name = next(name for name, count in Counter(names).items() if count > 1)
        places = listed(number for number, other in enumerate(names, 1) if other == name)
        raise DataError(
            f"{where} has a duplicate header: columns {places} are each named {quoted(name)}",
            "Give each column its own name, or delete the copies.",
        )
