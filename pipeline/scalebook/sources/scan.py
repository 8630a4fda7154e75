"""Search a folder or a glob, and tell its data files from everything else that is there."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import chain, takewhile
from pathlib import Path, PurePosixPath

from scalebook.errors import ConfigError, ScalebookError
from scalebook.files.data_file import DataFile, Keys, is_hidden, keys_in, partition_of
from scalebook.files.locations import FilesByPath, Location, ancestors, files_under
from scalebook.sources import lakes
from scalebook.sources.formats import DATA_SUFFIXES, may_be_data, unknown_format

# Beside data in a folder these are passed over. Anything else that cannot be read is an error, not lost rows.
_NOTES = re.compile(
    r"(?i)\.(json|md|toml|ya?ml|html|pdf|log|crc|sha256|ini)$|^(readme|license)(\.txt)?$|^thumbs\.db$"
)


@dataclass
class Scan:
    """What one pattern finds. Paths are from its root."""

    where: Location
    root: Location  # the part of `where` that exists, which is literal whatever brackets it holds
    pattern: tuple[str, ...]  # the rest of it
    shown: str  # the root as the user would write it
    outer_keys: Keys
    is_table: bool = False  # A log says which files are live.
    is_committed: bool = False  # The root has the _SUCCESS that an engine writes last.
    files: list[DataFile] = field(default_factory=list)
    troubles: dict[str, ScalebookError] = field(default_factory=dict)  # stray and unfinished files
    unfinished: dict[str, ScalebookError] = field(default_factory=dict)  # folders that are being written
    written_empty: list[str] = field(default_factory=list)  # each _SUCCESS that has no data beside it
    hidden: list[str] = field(default_factory=list)  # what may be data, but has a name that hides it

    @cached_property
    def real_root(self) -> Location:
        return self.root.resolve()

    @cached_property
    def prefix(self) -> str:
        return "" if self.shown == "." else f"{self.shown.rstrip('/')}/"

    @property
    def is_glob(self) -> bool:
        return bool(re.search(r"[*?\[]", "".join(self.pattern)))

    def matches(self, origin: str) -> bool:
        inner = origin.removeprefix(f"{self.real_root}/")
        return inner != origin and _fits(inner.split("/"), self.pattern)

    def partition_label(self, inner: str) -> str:
        if not inner or (self.outer_keys and not keys_in(inner)):
            return self.shown
        return self.prefix + partition_of(inner)


def scan(typed: str, where: Location, delta_version: int | None) -> Scan:
    # A pipe counts as a file here, so that opening it says what is wrong.
    is_file = where.is_file() or (isinstance(where, Path) and where.is_fifo())
    root = where if is_file else next((up for up in (where, *ancestors(where)) if up.is_dir()), where)
    pattern = PurePosixPath(str(where)).relative_to(str(root)).parts
    typed_root = Path(*Path(os.path.expanduser(typed)).parts[: -len(pattern) or None])
    shown = typed.rstrip("/").rsplit("/", len(pattern))[0] if "://" in typed else typed_root.as_posix()
    folders = shown.split("/")[: -1 if is_file else None]
    key_folders = list(takewhile(lambda name: "=" in name, reversed(folders)))[::-1]
    result = Scan(where, root, pattern, shown, keys_in("/".join([*key_folders, ""])))
    table = lakes.enclosing_table(result.real_root)
    if table is not None:
        result.is_table, result.files = True, list(_live_files(result, table, is_file, delta_version))
    elif is_file:
        result.files = [DataFile(where, shown, outer_keys=result.outer_keys)]
    elif result.is_glob or not pattern:
        _search(result)
    return result


def _live_files(result: Scan, table: Location, is_file: bool, version: int | None) -> Iterator[DataFile]:
    within = PurePosixPath(str(result.real_root)).relative_to(str(table))
    # A partition need not have a folder, but as a source it is named like one.
    named = within if result.is_glob else within.joinpath(*result.pattern)
    # One listing spares a request for each object.
    present = {} if isinstance(table, Path) else {path: path for path in files_under(table).values()}
    for live in lakes.delta_files(table, version):
        path, name = present.get(live.path, live.path), PurePosixPath(live.name)
        facts = keys_in(live.name), Keys(), live.columns, live.version
        if is_file:
            if path == result.real_root:
                yield DataFile(result.root, result.shown, None, *facts)
        elif name.is_relative_to(within) and _fits(name.relative_to(within).parts, result.pattern):
            is_in_place = path == table / live.name
            location = result.prefix + str(name.relative_to(within)) if is_in_place else str(path)
            yield DataFile(path, location, str(name.relative_to(named)), *facts)


def _search(result: Scan) -> None:
    listing = files_under(result.root, lambda folder: _may_lead_to(result.pattern, folder))
    visible: list[str] = []
    # By folder, which is empty or ends in a slash. So does a hidden name that is a folder's.
    hidden: dict[str, set[str]] = defaultdict(set)
    for name in listing:
        parts = name.split("/")
        shown = list(takewhile(lambda part: not is_hidden(part), parts))
        if shown == parts:
            visible += [name] if parts[-1] and _fits(parts, result.pattern) else []
        elif _may_lead_to(result.pattern, shown):
            slash = "/" if len(shown) + 1 < len(parts) else ""
            hidden["".join(f"{part}/" for part in shown)].add(parts[len(shown)] + slash)
    names = _without_notes(visible)
    lakes.refuse_tables_among(result.root, listing, names)
    for folder, entries in hidden.items():
        _heed_hidden(result, listing, folder, entries, names)
    for inner in chain.from_iterable(names.values()):
        location = result.prefix + inner
        try:
            if not may_be_data(inner):
                raise unknown_format(location)
            result.files.append(DataFile(listing[inner], location, inner, keys_in(inner), result.outer_keys))
        except ScalebookError as error:  # Or it is a link that leads nowhere.
            result.troubles[inner] = error
    linked = [file for file in result.files if str(file.real) != f"{result.real_root}/{file.inner}"]
    for target in {file.real.parent for file in linked}:
        if linked_table := lakes.enclosing_table(target):
            lakes.refuse_tables(linked_table, ["_delta_log/"])
    # A file is known by its first name. Its own outlasts one through a link such as `latest`.
    through_links = {file.location for file in linked}
    result.files.sort(key=lambda file: (file.location in through_links, file.location))


def _heed_hidden(
    result: Scan, listing: FilesByPath, folder: str, entries: set[str], names: dict[str, list[str]]
) -> None:
    """Hidden names are not data, but engines use some to say how far they got."""
    marks = {entry.removesuffix("/") for entry in entries}
    for mark in lakes.unfinished_writes(marks):
        _heed_unfinished(result, folder, mark, names)
    if folder in names:
        names[folder] = lakes.without_overwritten(listing, folder, marks, names[folder])
    if "_SUCCESS" in marks:
        result.is_committed |= not folder
        if not names.get(folder) and not any(other.startswith(folder) for other in names if other != folder):
            result.written_empty.append(f"{folder}_SUCCESS")
    for entry in sorted(entries):
        is_data_file = entry.lower().removesuffix(".gz").endswith(DATA_SUFFIXES)
        is_users_folder = re.fullmatch(r"_(?!temporary/).*/", entry)
        is_programs_own = entry.startswith(("._", "~$"))  # macOS and Excel put these beside a file.
        is_named = _fits([*folder.split("/")[:-1], entry], result.pattern)
        if (is_data_file or is_users_folder) and is_named and not is_programs_own:
            result.hidden.append(folder + entry)


def _heed_unfinished(result: Scan, folder: str, mark: str, names: dict[str, list[str]]) -> None:
    """Spark's work folder is at the root of its write, and has the keys of the partitions that it fills."""
    error = ConfigError(
        f"{result.prefix}{folder}{mark} shows that a write there has not finished",
        "Wait for its writer. If that has failed, deliver the partition again, or delete what it left.",
    )
    ways = (name.split("/")[:-1] for name in files_under(result.root / f"{folder}{mark}"))
    filled = {"".join(f"{part}/" for part in way if "=" in part) for way in ways} - {""}
    for keys in filled:
        if _may_lead_to(result.pattern, f"{folder}{keys}".split("/")[:-1]):
            result.troubles[folder + keys + mark] = error
    beneath = [path for other, paths in names.items() if other.startswith(folder) for path in paths]
    is_above_partitions = any(partition_of(path) != partition_of(folder + mark) for path in beneath)
    if not filled and is_above_partitions:
        result.unfinished[folder] = error
    elif not filled:
        result.troubles[folder + mark] = error


def _may_lead_to(pattern: Sequence[str], folder: Sequence[str]) -> bool:
    if folder and folder[-1] == "metadata":  # It may show that the folder is an Iceberg table.
        return True
    if any(map(is_hidden, folder)):
        return False
    return "**" in pattern or _fits(folder, pattern[: len(folder)])


def _fits(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    """Does the glob match this path, or a folder above it?"""
    if not pattern or not parts:
        return not pattern
    if pattern[0] == "**":
        return _fits(parts, pattern[1:]) or _fits(parts[1:], pattern)
    return fnmatchcase(parts[0], pattern[0]) and _fits(parts[1:], pattern[1:])


def _without_notes(paths: Sequence[str]) -> dict[str, list[str]]:
    """The paths by folder. JSON is a note, unless it has an engine's name or stands in a day's place."""
    names = {path: path.rpartition("/")[2] for path in paths}
    stems = {name.partition(".")[0] for name in names.values() if not _NOTES.search(name)}
    series = {re.sub("[0-9]+", "0", stem) for stem in stems}
    by_folder = defaultdict(list)
    for path, name in names.items():
        folder, stem = path.removesuffix(name), name.partition(".")[0]
        if name.endswith(".json"):
            is_in_series = stem not in stems and re.sub("[0-9]+", "0", stem) in series
            is_note = not (is_in_series or "=" in PurePosixPath(folder).name or stem.startswith("part-"))
        else:
            is_note = bool(_NOTES.search(name))
        if not is_note:
            by_folder[folder].append(path)
    return dict(by_folder)
