"""Publish many files so that a later job can finish the work of one that was killed.

The files first wait beside their targets, where they outlast the job. A journal then says what is to move and
what is to go. Each of those steps can be taken twice without harm.
"""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from scalebook.errors import file_access
from scalebook.files.locations import Location
from scalebook.files.remote import Remote
from scalebook.files.staging import UPLOADS_AT_ONCE, Staging, sync_parents
from scalebook.parallel.threads import in_order


def waiting_beside(target: Location) -> Location:
    return target.with_name(f".{target.name}.staged")


class Journal(Staging):
    def __init__(self, inputs: Iterable[Location | str] = ()) -> None:
        super().__init__(inputs)
        self._waiting: dict[Location, Location] = {}  # by target
        self._marker: Location | None = None
        self._record = Staging()

    def __exit__(self, *error: object) -> None:
        self._record.__exit__()
        # Once publishing has begun, the waiting files must stay for the job that finishes it.
        if not self.changed:
            for waiting in self._waiting.values():
                with suppress(OSError):  # The next job clears away what is left.
                    waiting.unlink(missing_ok=True)
        super().__exit__()

    def add(self, scratch: Path, waiting: Location, target: Location) -> None:
        self.check(target)
        self.adopt(scratch, target)
        self._waiting[target] = waiting

    def describe(self, marker: Location, journal: Callable[[], bytes], record: bytes) -> None:
        """The marker holds the journal while files change, and the record afterwards."""
        if not self.is_empty:
            self._marker = marker
            scratch = self.scratch(marker)
            with file_access("write", marker):
                scratch.write_bytes(journal())
            self.add(scratch, waiting_beside(marker), marker)
        self._record.write(marker, record)

    def sync(self) -> None:
        super().sync()
        _for_each(self._set_aside, self._waiting)
        sync_parents(self._waiting.values())
        self._record.sync()

    def _set_aside(self, target: Location) -> None:
        waiting = self._waiting[target]
        self._check_turn()
        with file_access("write", target):
            if isinstance(waiting, Path):
                self._make_folder(waiting.parent)
                os.replace(self._drafts[target], waiting)
            else:
                waiting.put(self._drafts[target])

    def publish(self) -> None:
        self._check_turn()
        # From here on the changes count as made, since the next job finishes them if this one cannot.
        self.changed = {*self._waiting, *self._stale}
        moves = dict(self._waiting)
        if self._marker:
            self.finish({self._marker: moves.pop(self._marker)}, ())
        self.finish(moves, self._stale)
        self._check_turn()
        self._record.publish()
        self._new_folders.clear()

    def finish(self, moves: Mapping[Location, Location], removals: Iterable[Location]) -> None:
        """`moves` are by target. Old files go before new ones come, so that no reader sees a row twice."""

        def move(target: Location) -> None:
            self._check_turn()
            waiting = moves[target]
            with file_access("write", target), suppress(FileNotFoundError):  # It has been moved already.
                if isinstance(waiting, Remote) and isinstance(target, Remote):
                    waiting.replace(target)
                else:
                    Path(str(target)).parent.mkdir(parents=True, exist_ok=True)
                    os.replace(str(waiting), str(target))

        _for_each(self._delete, removals)
        _for_each(move, moves)
        sync_parents(moves)


def _for_each(action: Callable[[Location], None], targets: Iterable[Location]) -> None:
    """Requests to an object store are made several at a time."""
    targets = list(targets)
    threads = UPLOADS_AT_ONCE if any(isinstance(target, Remote) for target in targets) else 1
    with in_order(action, targets, threads) as results:
        list(results)
