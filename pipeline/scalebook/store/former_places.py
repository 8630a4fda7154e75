"""Find the places that entries of formats 1 and 2 recorded in full, after the store was moved or copied.

Those entries do not say where the store was. This reader works that out, and is frozen.
"""

import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from scalebook.errors import ScalebookError
from scalebook.files.anchor import Anchor, split_place
from scalebook.files.locations import Location, ancestors, files_under, is_there, locate
from scalebook.store.chain import name_of
from scalebook.store.events import Made
from scalebook.store.ledger import Ledger

_PARTITION = re.compile(r"(?s)(\?table=.*|#[^/#]*=.*|(?<=.)/[^/]*=[^/]*/.*)$")


class _Move(NamedTuple):
    """A folder that has the store in it: where it was, and where it is."""

    before: str
    after: str

    def applied(self, place: str) -> str:
        return Anchor(self.after).full(Anchor(self.before).recorded(place))

    def holds(self, path: str) -> bool:
        return f"{path}/".startswith(f"{self.before.rstrip('/')}/")


class FormerPlaces:
    def __init__(self, ledger: Ledger) -> None:
        self._store, self._ledger = ledger.home, ledger
        self._moves: dict[str, _Move | None] = {}  # by file or data set
        self._is_copy: dict[Location, bool] = {}

    def now(self, place: str) -> str:
        return self.as_moved_with(place, place)

    def as_moved_with(self, place: str, companion: str) -> str:
        """For a folder, which is harder to recognise than a file that moved with it."""
        parts = split_place(companion)
        # If a fit shows that the store was a local folder, then a bucket has not moved with it.
        if parts is None or (parts[1] and self._shown_by_fits):
            return place
        path = _PARTITION.sub("", parts[1] + parts[2])
        if path not in self._moves:
            self._moves[path] = self._move_of(path)
        move = self._moves[path]
        return move.applied(place) if move else place

    def _move_of(self, path: str) -> _Move | None:
        """The nearest folder above the path that is known to have held the store decides."""
        here = str(self._store.parent)
        known = [*self._shown_by_fits, _Move(here, here), *self._from_other_copies(path)]
        holders = [move for move in known if move.holds(path)]
        if holders:
            return max(holders, key=lambda move: len(move.before))
        return self._shown_by_fits[0] if self._shown_by_fits else self._by_name(path)

    @cached_property
    def _shown_by_fits(self) -> list[_Move]:
        """Newest first. A local fit recorded its config's folder both from the store and in full."""
        moves: dict[_Move, None] = {}
        for entry in self._ledger.mentioning(["config_folders"]):
            if isinstance(entry.event, Made) and len(entry.event.config_folders) == 2:
                way, before = entry.event.config_folders
                steps = way.split("/")
                for _ in range(len(steps) - steps.count("..") - steps.count(".")):
                    before = posixpath.dirname(before)
                after = Anchor(self._store).full("/".join([".", *[".."] * steps.count("..")]))
                moves[_Move(before, after)] = None
        return list(moves)

    def _from_other_copies(self, path: str) -> Iterator[_Move]:
        """A file beside another copy of this ledger belongs to that copy, so this one has its own."""
        own_folders = [self._store, *ancestors(self._store)]
        for folder in ancestors(locate(path)):
            if folder in own_folders:
                return
            for project in own_folders[1:3]:
                if self._has_this_ledger(folder / str(self._store).removeprefix(str(project)).strip("/")):
                    yield _Move(str(folder), str(project))

    def _has_this_ledger(self, folder: Location) -> bool:
        if folder not in self._is_copy:
            self._is_copy[folder] = False
            with suppress(OSError, ScalebookError):
                is_alike = (folder / name_of(1)).read_bytes() == self._ledger.chain.content(1)
                self._is_copy[folder] = is_alike and folder.resolve() != self._store
        return self._is_copy[folder]

    def _by_name(self, path: str) -> _Move | None:
        """With nothing else to go by, what has gone is looked for beside the store, under its last names."""
        if _exists(locate(path)):
            return None
        for folder in reversed(list(ancestors(locate(path)))):
            move = _Move(str(folder), str(self._store.parent))
            if _exists(locate(move.applied(path))):
                return move
        return None


def _exists(location: Location) -> bool:
    with suppress(ScalebookError):  # An auditor's copy may be out of reach of the original's bucket.
        return is_there(location, as_folder=False) or bool(files_under(location))
    return False
