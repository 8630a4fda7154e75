"""Write aside, then rename, so that no reader sees a partial file."""

import os
import signal
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from scalebook.errors import ConfigError, file_access
from scalebook.files.drafts import new_draft, sweep, sync_folder
from scalebook.files.locations import Location, is_there
from scalebook.files.remote import Remote
from scalebook.files.turns import TurnCheck, exclusive

UPLOADS_AT_ONCE = 8


class Staging:
    """Files that appear on `publish`. Leaving the block without it leaves nothing behind."""

    def __init__(self, inputs: Iterable[Location | str] = ()) -> None:
        """No output may replace an input. One that is given as text is a full address."""
        self._inputs = {place if isinstance(place, str) else str(place.resolve()) for place in inputs}
        self._drafts: dict[Location, Path] = {}  # by target
        self._stale: list[Location] = []  # what `publish` will remove
        self._new_folders: list[Path] = []
        self._swept: set[Path] = set()
        self._check_turn: TurnCheck = lambda: None
        self._scratch: set[Path] = set()
        self.changed: set[Location] = set()  # what `publish` has renamed or removed so far

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        for draft in (*self._drafts.values(), *self._scratch):
            draft.unlink(missing_ok=True)
        for folder in reversed(self._new_folders):
            with suppress(OSError):
                folder.rmdir()

    def check(self, target: Location) -> None:
        """Refuse a bad target before any work is spent on it."""
        real = target.resolve()
        if str(real) in self._inputs:
            raise ConfigError(f"the output {target} is also an input", "Write to another path.")
        if real in self._drafts:
            raise ConfigError(f"two outputs have the same path, {target}", "Give each its own path.")
        with file_access("write", target):
            if isinstance(real, Path) and real.exists() and not real.is_file():
                raise ConfigError(f"the output {target} exists and is not a plain file", "Name a file.")
        in_store = real.parent.name in ("artifacts", "ledger")
        if in_store and is_there(real.parent.parent / "ledger/000000000001.json", as_folder=False):
            raise ConfigError(
                f"the output {target} is in a store, whose files never change", "Write elsewhere."
            )

    def draft(self, target: Location) -> Path:
        """An empty hidden file, to be filled by the caller."""
        self.check(target)
        return self.adopt(self.scratch(target), target.resolve())

    def adopt(self, scratch: Path, real: Location) -> Path:
        """Make a scratch file the draft of the target `real`, whose links must already be resolved."""
        self._scratch.discard(scratch)
        self._drafts[real] = scratch
        with file_access("write", real):
            # The new file keeps the old one's permissions, so that a private file stays private.
            if isinstance(real, Path) and real.exists():
                scratch.chmod(real.stat().st_mode & 0o777 | 0o200)
        return scratch

    def scratch(self, beside: Location, folder: Path | None = None) -> Path:
        """A draft that is published only if it is adopted."""
        if folder is None:
            folder = beside.resolve().parent if isinstance(beside, Path) else Path(tempfile.gettempdir())
        with file_access("write", beside):
            if folder not in self._swept:
                self._make_folder(folder)
                sweep(folder)
                self._swept.add(folder)
            # The draft of an upload waits in a shared temporary folder, so only its owner may read it.
            scratch = new_draft(folder, 0o666 if isinstance(beside, Path) else 0o600)
            self._scratch.add(scratch)
        return scratch

    def _make_folder(self, folder: Path) -> None:
        if not folder.is_dir():
            self._new_folders += [path for path in (*reversed(folder.parents), folder) if not path.exists()]
            folder.mkdir(parents=True, exist_ok=True)

    @property
    def is_empty(self) -> bool:
        return not self._drafts and not self._stale

    def write(self, target: Location, content: bytes) -> None:
        draft = self.draft(target)
        with file_access("write", target):
            draft.write_bytes(content)

    def remove(self, target: Location) -> bool:
        """On `publish`, delete this before anything is renamed. False for an input, which stays."""
        if str(target.resolve()) in self._inputs:
            return False
        self._stale.append(target)
        return True

    def sync(self) -> None:
        """A full disk may show only now, so this comes before anything is recorded."""
        for target, draft in self._drafts.items():
            if isinstance(target, Path):
                with file_access("write", target), draft.open("rb+") as file:
                    self._make_folder(target.parent)
                    os.fsync(file.fileno())

    @contextmanager
    def turn(self, folder: Location, name: str, warn: Callable[[str], None]) -> Iterator[None]:
        """Publish within this block, and no other job's files can mix with these."""
        if isinstance(folder, Path):
            with file_access("write", folder):
                self._make_folder(folder)
        with exclusive(folder, name, warn) as check_turn:
            self._check_turn = check_turn
            yield

    def publish(self) -> None:
        """Put the drafts in their places. The one that was made last comes last."""
        self._check_turn()
        for target in self._stale:
            self._delete(target)
            self.changed.add(target.resolve())
        targets = list(self._drafts)
        uploads = [target for target in targets[:-1] if isinstance(target, Remote)]
        with ThreadPoolExecutor(UPLOADS_AT_ONCE) as pool:
            list(pool.map(self._place, uploads))
        for target in targets:
            if isinstance(target, Path) or target == targets[-1]:
                self._place(target)
        sync_parents(self._drafts)
        self._new_folders.clear()

    def _delete(self, target: Location) -> None:
        self._check_turn()
        with file_access("remove", target):
            target.unlink(missing_ok=True)

    def _place(self, target: Location) -> None:
        self._check_turn()
        with file_access("write", target):
            if isinstance(target, Path):
                os.replace(self._drafts[target], target)
            else:
                target.put(self._drafts[target])
        self.changed.add(target)


def sync_parents(files: Iterable[Location]) -> None:
    for folder in {file.parent for file in files if isinstance(file, Path)}:
        sync_folder(folder)


def write_file(target: Location, content: bytes, inputs: Iterable[Location] = ()) -> None:
    with Staging(inputs) as staging:
        staging.write(target, content)
        staging.sync()
        staging.publish()


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold SIGTERM and Ctrl-C until the block ends, so that a set of files is all old or all new."""
    held: list[int] = []
    handlers = {}
    if threading.current_thread() is threading.main_thread():  # No other thread may set a handler.
        for number in (signal.SIGTERM, signal.SIGINT):
            if signal.getsignal(number) is not None:  # A handler that was set from C could not be put back.
                handlers[number] = signal.signal(number, lambda received, _: held.append(received))
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if held:
            signal.raise_signal(held[0])
