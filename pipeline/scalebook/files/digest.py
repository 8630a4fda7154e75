"""SHA-256 of files and of JSON values."""

import hashlib
import json
import threading
from collections.abc import Container
from contextlib import suppress

from scalebook.errors import file_access
from scalebook.files.locations import Location, open_input


def of_value(value: object) -> str:
    """The digest of canonical JSON: sorted keys, no spaces, ASCII, floats in their shortest exact form."""
    text = json.dumps(value, sort_keys=True, separators=(",", ":"), allow_nan=False)
    return of_bytes(text.encode())


def of_bytes(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


class RunningDigest:
    """The digest of a file that may still be growing at its end."""

    def __init__(self, path: Location) -> None:
        self._path = path
        self._hash = hashlib.sha256()
        self._position = 0

    def catch_up(self, stop: threading.Event | None = None) -> str:
        """Takes in what the file holds now. What is added meanwhile is left for the next call."""
        with file_access("read", self._path), open_input(self._path) as file:
            end = file.size()
            # Each block waits twice for the interpreter's lock, so blocks are large.
            buffer = memoryview(bytearray(min(max(end - self._position, 0), 2**23)))
            file.seek(self._position)
            while self._position < end and not (stop and stop.is_set()):
                if not (size := file.readinto(buffer)):
                    break  # It was cut short, which the job finds when it checks its sources.
                self._hash.update(buffer[:size])
                self._position += size
        return self._hash.hexdigest()


def of_file(path: Location, stop: threading.Event | None = None) -> str:
    return RunningDigest(path).catch_up(stop)


class Digests:
    """Remembers files' digests by their size, inode and times, as git does; and objects' by their ETag."""

    def __init__(self, stored: bytes | None = None, workers: int | None = 1) -> None:
        self.outlasts_the_job = stored is not None
        self.workers = workers
        self.stop = threading.Event()  # Once it is set, no digest is finished or right.
        self._known: dict[str, tuple[tuple[int, ...], str]] = {}
        with suppress(ValueError, TypeError, AttributeError):  # Without them a job is slower, and as right.
            pairs = json.loads(stored or b"{}").items()
            self._known = {address: (tuple(state), str(sha256)) for address, (state, sha256) in pairs}

    def recall(self, address: str, state: tuple[int, ...]) -> str | None:
        known_state, sha256 = self._known.get(address, (None, None))
        return sha256 if known_state == state else None

    def of(self, location: Location, address: str, state: tuple[int, ...]) -> str:
        sha256 = self.recall(address, state) or of_file(location, self.stop)
        self.note(address, state, sha256)
        return sha256

    def note(self, address: str, state: tuple[int, ...], sha256: str) -> None:
        self._known[address] = state, sha256

    def to_bytes(self, wanted: Container[str | None]) -> bytes:
        return json.dumps(
            {address: known for address, known in self._known.items() if address in wanted}
        ).encode()
