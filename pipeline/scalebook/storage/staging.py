"""Write aside, then rename, so that no reader sees a partial file."""

import os
import secrets
import signal
import socket
import sys
import tempfile
import threading
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from scalebook.errors import ConfigError, file_access
from scalebook.storage.locations import Location, Remote

# A draft's name tells which process on which machine owns it, so a retry can clear up after a kill.
_PREFIX = f".scalebook-{zlib.crc32(socket.gethostname().encode()):08x}-"


def _is_running(process: int) -> bool:
    if sys.platform == "win32":  # There, signal 0 is Ctrl-C.
        return True
    try:
        os.kill(process, 0)
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True


def sync_folder(folder: Path) -> None:
    """Make renames and links last through a power cut, where the system can."""
    with suppress(OSError):
        handle = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)


class Staging:
    """Files that appear on `publish`. Leaving the block without it leaves nothing behind."""

    def __init__(self, inputs: Iterable[Location] = (), drafts_in: Path | None = None) -> None:
        self._inputs = {path.resolve() for path in inputs}
        self._drafts_in = drafts_in
        self._drafts: dict[Location, Path] = {}
        self._stale: list[Location] = []
        self._new_folders: list[Path] = []
        self._swept: set[Path] = set()
        self._interim: Staging | None = None
        self._scratch: list[Path] = []
        self.changed: set[Location] = set()  # what `publish` has renamed or removed so far

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._interim:
            self._interim.__exit__()
        for draft in (*self._drafts.values(), *self._scratch):
            draft.unlink(missing_ok=True)
        for folder in reversed(self._new_folders):
            with suppress(OSError):
                folder.rmdir()

    def check(self, target: Location) -> None:
        """Refuse a bad target before any work is spent on it."""
        real = target.resolve()
        if real in self._inputs:
            raise ConfigError(f"the output {target} is also an input", "Write to another path.")
        if real in self._drafts:
            raise ConfigError(f"two outputs have the same path, {target}", "Give each its own path.")
        if isinstance(real, Remote):
            return
        with file_access("write", target):
            if real.exists() and not real.is_file():
                raise ConfigError(f"the output {target} exists and is not a plain file", "Name a file.")
            if real.parent.name in ("artifacts", "ledger") and (real.parent.parent / "ledger").is_dir():
                raise ConfigError(
                    f"the output {target} is in a store, whose files never change", "Write elsewhere."
                )

    def draft(self, target: Location) -> Path:
        """An empty hidden file, to be filled by the caller."""
        self.check(target)
        real = target.resolve()
        with file_access("write", target):
            self._drafts[real] = draft = self._new_draft(real)
            if isinstance(real, Remote):
                draft.chmod(0o600)
            elif real.exists():  # Replacing a private file must not open it up.
                draft.chmod(real.stat().st_mode & 0o777 | 0o200)
        return draft

    def scratch(self, beside: Location) -> Path:
        """A draft that is never published."""
        with file_access("write", beside):
            self._scratch.append(self._new_draft(beside.resolve()))
        return self._scratch[-1]

    def _new_draft(self, real: Location) -> Path:
        folder = self._drafts_in or real.parent if isinstance(real, Path) else Path(tempfile.gettempdir())
        self._make(folder)
        draft = new_draft(folder, sweep=folder not in self._swept)
        self._swept.add(folder)
        return draft

    def _make(self, folder: Path) -> None:
        if not folder.is_dir():
            self._new_folders += [one for one in (*reversed(folder.parents), folder) if not one.exists()]
            folder.mkdir(parents=True, exist_ok=True)

    def discard(self, target: Location) -> None:
        self._drafts.pop(target.resolve()).unlink(missing_ok=True)

    @property
    def is_empty(self) -> bool:
        return not self._drafts and not self._stale

    def write(self, target: Location, content: bytes) -> None:
        draft = self.draft(target)
        with file_access("write", target):
            draft.write_bytes(content)

    def first(self, target: Location, content: bytes) -> None:
        """What `target` holds while the other files are published. Its own draft comes last."""
        self._interim = Staging(drafts_in=self._drafts_in)
        self._interim.write(target, content)
        self._interim.sync()

    def remove(self, target: Location) -> bool:
        """On `publish`, delete this before anything is renamed. False for an input, which stays."""
        if target.resolve() in self._inputs:
            return False
        self._stale.append(target)
        return True

    def sync(self) -> None:
        """A full disk may show only now, so this comes before anything is recorded."""
        for target, draft in self._drafts.items():
            with file_access("write", target), draft.open("rb+") as file:
                if isinstance(target, Path):
                    self._make(target.parent)
                os.fsync(file.fileno())

    def publish(self) -> None:
        """Rename the drafts, in the order in which they were made."""
        if self._interim:
            self._interim.publish()
        for target in self._stale:
            with file_access("remove", target):
                target.unlink(missing_ok=True)
            self.changed.add(target.resolve())
        for target, draft in self._drafts.items():
            with file_access("write", target):
                if isinstance(target, Path):
                    os.replace(draft, target)
                else:
                    from pyarrow import fs

                    # An object appears only when its upload is complete.
                    fs.copy_files(str(draft), target.key, destination_filesystem=target.filesystem)
            self.changed.add(target)
        for folder in {target.parent for target in self._drafts if isinstance(target, Path)}:
            sync_folder(folder)
        self._new_folders.clear()


def new_draft(folder: Path, sweep: bool = True) -> Path:
    for old in folder.glob(f"{_PREFIX}*.draft") if sweep else ():
        with suppress(ValueError, OSError):
            if not _is_running(int(old.name.removeprefix(_PREFIX).partition("-")[0])):
                old.unlink()
    draft = folder / f"{_PREFIX}{os.getpid()}-{secrets.token_hex(6)}.draft"
    draft.touch(exist_ok=False)
    return draft


def write_file(target: Location, content: bytes, inputs: Iterable[Location] = ()) -> None:
    with Staging(inputs) as staging:
        staging.write(target, content)
        staging.sync()
        staging.publish()


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold SIGTERM and Ctrl-C until the block ends, so that a set of files is all old or all new."""
    held: list[int] = []
    on_main = threading.current_thread() is threading.main_thread()
    handlers = {
        number: signal.signal(number, lambda number, _: held.append(number))
        for number in (signal.SIGTERM, signal.SIGINT)
        if on_main and signal.getsignal(number) is not None
    }
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if held:
            signal.raise_signal(held[0])


@contextmanager
def exclusive(folder: Location | None) -> Iterator[None]:
    """Let overlapping jobs publish into one folder in turn. The system frees the lock of a killed job."""
    if sys.platform == "win32" or not isinstance(folder, Path) or not folder.is_dir():
        yield
        return
    import fcntl

    with file_access("write", folder):
        handle = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # Some network file systems cannot lock a folder.
            fcntl.flock(handle, fcntl.LOCK_EX)
        yield
    finally:
        os.close(handle)
