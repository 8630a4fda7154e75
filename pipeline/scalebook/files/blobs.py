"""Small named files under a folder or a prefix: get, put, put if absent, list and delete.

Local files are not written through obstore. It does not flush them, so a power cut could leave one empty.
"""

import os
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from scalebook.errors import ConfigError, file_access
from scalebook.files.drafts import new_draft, sweep, sync_folder
from scalebook.files.locations import Location, files_under
from scalebook.files.remote import Remote

_TRIES = 8


@dataclass(frozen=True)
class Blobs:
    root: Location

    @property
    def is_remote(self) -> bool:
        return isinstance(self.root, Remote)

    def get(self, name: str) -> bytes | None:
        with file_access("read", self.root / name), suppress(FileNotFoundError):
            return (self.root / name).read_bytes()
        return None

    def has(self, name: str) -> bool:
        with file_access("read", self.root / name):
            return (self.root / name).is_file()

    def list(self, folder: str) -> list[str]:
        return sorted(files_under(self.root / folder))

    def delete(self, name: str) -> None:
        with file_access("remove", self.root / name):
            (self.root / name).unlink(missing_ok=True)

    def put(self, name: str, content: bytes) -> None:
        target = self.root / name
        with file_access("write", target):
            if isinstance(target, Remote):
                target.put(content)
            else:
                self._write(target, content, replaces=True)

    def put_if_absent(self, name: str, content: bytes) -> bool:
        """Create a whole file, or nothing if one is there. Of racing writers, one wins."""
        target = self.root / name
        with file_access("write", target):
            if isinstance(target, Remote):
                return _create_object(target, content)
            with suppress(FileExistsError):
                self._write(target, content, replaces=False)
                return True
        return False

    def check_conditions(self) -> None:
        """Refuse a service that would let a put-if-absent replace an object."""
        target = self.root / "conditional-put-check"
        if not isinstance(target, Remote):
            return
        created = 0
        with file_access("write", target):
            for attempt in range(_TRIES):
                try:
                    target.put(b"scalebook\n", only_if_absent=True)
                    created += 1
                except FileExistsError:
                    return
                except OSError:
                    _wait_or_raise(attempt)
                if created == 2:
                    raise ConfigError(
                        f"the service at {self.root} ignores conditional puts, "
                        "so racing jobs would lose entries",
                        "Keep the store in a folder, or on a service that honours If-None-Match.",
                    )

    def _write(self, target: Path, content: bytes, replaces: bool) -> None:
        drafts = Path(str(self.root), "drafts")
        for folder in (target.parent, drafts):
            folder.mkdir(parents=True, exist_ok=True)
        sweep(drafts)
        draft = new_draft(drafts)
        try:
            with draft.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            if replaces:
                os.replace(draft, target)
            else:
                os.link(draft, target)  # Unlike a rename, this fails if the target exists.
        finally:
            draft.unlink(missing_ok=True)
        sync_folder(target.parent)


def _create_object(target: Remote, content: bytes) -> bool:
    """A put whose reply was lost may have succeeded. So after an error, the object's content decides."""
    for attempt in range(_TRIES):
        try:
            target.put(content, only_if_absent=True)
            return True
        except OSError:
            with suppress(FileNotFoundError):
                return target.read_bytes() == content
            _wait_or_raise(attempt)
    raise AssertionError


def _wait_or_raise(attempt: int) -> None:
    """Call this while an error is being handled. obstore does not retry a conditional put itself."""
    if attempt == _TRIES - 1:
        raise
    time.sleep(0.01 * 2**attempt)
