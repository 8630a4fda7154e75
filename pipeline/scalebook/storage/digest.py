"""SHA-256 of files and of JSON values."""

import hashlib
import json
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

from scalebook.errors import file_access
from scalebook.storage.locations import Location, open_input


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


def of_file(path: Location) -> str:
    return RunningDigest(path).catch_up()


@contextmanager
def alongside(paths: Iterable[Location]) -> Iterator[Future[dict[Location, str]]]:
    """Digest files in the background. Leaving the block abandons the work, so refusals stay quick."""
    stop = threading.Event()
    with ThreadPoolExecutor(1) as thread:
        try:
            yield thread.submit(lambda: {path: RunningDigest(path).catch_up(stop) for path in paths})
        finally:
            stop.set()
