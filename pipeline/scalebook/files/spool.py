"""A list that lives in memory up to a budget, and in a temporary file beyond it."""

import os
import pickle
import tempfile
import threading
from collections.abc import Iterator
from typing import IO, Generic, Self, TypeVar

import pyarrow as pa

from scalebook.errors import InputOutputError

Item = TypeVar("Item")


class Spool(Generic[Item]):
    """The file has no name and is this process's own, so nothing foreign is ever unpickled."""

    def __init__(self, budget: int) -> None:
        self.room = budget  # bytes of memory that are left
        self._kept: list[Item] = []
        self._spilled: list[tuple[bytes, int, list[int]]] = []  # a pickle, and its arrays' offset and sizes
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.clear()

    def clear(self) -> None:
        if self._file:
            self._file.close()
        self._kept, self._spilled, self._file = [], [], None

    def __len__(self) -> int:
        return len(self._kept) + len(self._spilled)

    def __iter__(self) -> Iterator[Item]:
        return map(self.get, range(len(self)))

    def append(self, item: Item) -> int:
        """Gives the item's index. This is safe to call from any thread."""
        with self._lock:
            self._keep(item)
            return len(self) - 1

    def _keep(self, item: Item) -> None:
        buffers: list[pickle.PickleBuffer] = []
        pickled = pickle.dumps(item, protocol=5, buffer_callback=buffers.append)
        sizes = [buffer.raw().nbytes for buffer in buffers]
        self.room -= len(pickled) + sum(sizes)
        if self.room >= 0:
            self._kept.append(item)
            return
        try:
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
            self._spilled.append((pickled, self._file.seek(0, os.SEEK_END), sizes))
            self._file.writelines(buffer.raw() for buffer in buffers)
            self._file.flush()
        except OSError as error:
            raise InputOutputError(
                f"cannot keep the job's rows in the temporary folder {tempfile.gettempdir()}: "
                f"{error.strerror}",
                "Make room there, or point TMPDIR at a folder that has it.",
            ) from error

    def get(self, index: int) -> Item:
        """This is safe to call from any thread."""
        if index < len(self._kept):
            return self._kept[index]
        assert self._file is not None
        pickled, start, sizes = self._spilled[index - len(self._kept)]
        buffers = [pa.allocate_buffer(size) for size in sizes]
        with self._lock:
            self._file.seek(start)
            for buffer in buffers:
                self._file.readinto(buffer)  # type: ignore[attr-defined]
        item: Item = pickle.loads(pickled, buffers=buffers)
        return item
