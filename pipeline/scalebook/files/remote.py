"""An object or a prefix in an object store, with the few methods of `Path` that scalebook uses."""

import io
import math
import os
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

from scalebook.files import objects
from scalebook.files.drafts import new_draft, sweep

_RANGE_BYTES = 2**22
# S3's limits on an upload in parts, and on a copy.
_SMALLEST_PART, _MOST_PARTS = 5 * 2**20, 10_000
_LARGEST_COPY = 5 * 2**30


@dataclass(frozen=True)
class ObjectStat:
    size: int
    etag: str
    modified: datetime  # by the service's clock


class _LocalCopy:
    """A local copy of an object. It goes with its last reference, or at the end of `downloads`."""

    def __init__(self, version: str | None = None) -> None:
        self.version = version
        self.lock = threading.Lock()
        self.path: Path | None = None
        self.remove: Callable[[], object] = lambda: None
        # The enclosing `downloads` block is noted now, since the thread that downloads cannot see it.
        self.owner = _DOWNLOADS.get()

    def __reduce__(self) -> tuple[object, ...]:
        """Another process gets only the version, and makes its own copy."""
        return _LocalCopy, (self.version,)

    def drop(self) -> None:
        with self.lock:
            if self.path is not None:
                self.remove()
                self.path = None


_DOWNLOADS: ContextVar[weakref.WeakSet[_LocalCopy] | None] = ContextVar("downloads", default=None)


@contextmanager
def downloads() -> Iterator[None]:
    """Finally delete the copies of objects located in the block, even if an error still refers to them."""
    copies = weakref.WeakSet[_LocalCopy]()
    token = _DOWNLOADS.set(copies)
    try:
        yield
    finally:
        _DOWNLOADS.reset(token)
        for copy in list(copies):
            copy.drop()


@dataclass(frozen=True)
class Remote:
    scheme: str
    bucket: str
    key: str = ""
    # What a listing said of the object. If this is set, a read gives the bytes that were listed, or fails.
    listed: ObjectStat | None = field(default=None, compare=False)
    # A cluster's workers each read a part of an object, so they ask for ranges and keep no copy.
    by_ranges: bool = field(default=False, compare=False)
    _copy: _LocalCopy = field(default_factory=_LocalCopy, compare=False, repr=False)

    def __str__(self) -> str:
        return f"{self.scheme}://{self.bucket}/{self.key}".rstrip("/")

    def __truediv__(self, more: str) -> "Remote":
        return Remote(self.scheme, self.bucket, f"{self.key}/{more}".strip("/"))

    @property
    def name(self) -> str:
        return PurePosixPath(self.key).name

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.key).suffix

    @property
    def parent(self) -> "Remote":
        return Remote(self.scheme, self.bucket, self.key.rpartition("/")[0])

    def with_name(self, name: str) -> "Remote":
        return self.parent / name

    def resolve(self) -> "Remote":
        return self

    @property
    def _client(self) -> Any:
        return objects.client(self.scheme, self.bucket)

    def stat(self) -> ObjectStat:
        with objects.request(self.bucket):
            return self.listed or _stat(self._client.head(self.key))

    def is_file(self) -> bool:
        try:
            return bool(self.key and self.stat())
        except FileNotFoundError:
            return False

    def is_dir(self) -> bool:
        """A bucket is there if it can be listed, and a prefix if anything is under it."""
        try:
            with objects.request(self.bucket):
                first = next(iter(self._client.list(self.key, chunk_size=1)), None)
        except FileNotFoundError:
            return False
        return first is not None or not self.key

    def listing(self) -> Iterator[tuple[str, "Remote"]]:
        """Every object below, with its path from here. A request gives a thousand of them."""
        with objects.request(self.bucket):
            entries = self._client.list(self.key).collect()
        keys = [entry["path"] for entry in entries]
        folders = {key.rpartition("/")[0] for key in keys}
        for key, entry in zip(keys, entries, strict=True):
            listed = Remote(self.scheme, self.bucket, key, _stat(entry))
            is_marker = not entry["size"] and (key in folders or listed._marks_an_empty_folder())
            if key != self.key and not is_marker:
                yield key[len(self.key) :].strip("/"), listed

    def _marks_an_empty_folder(self) -> bool:
        """Consoles and Hadoop put an empty object where a folder would be.

        Its key ends in a slash, which obstore drops. So no object answers to the key as it is listed.
        """
        if "=" in self.name or not self.suffix:
            return not self.name.startswith("_")  # _SUCCESS is a file.
        return not replace(self, listed=None).is_file()

    def read_bytes(self) -> bytes:
        with objects.request(self.bucket):
            return bytes(self._client.get(self.key).bytes())

    def put(self, content: bytes | Path, only_if_absent: bool = False) -> None:
        """The object appears when its upload is complete."""
        size = content.stat().st_size if isinstance(content, Path) else len(content)
        part_bytes = max(_SMALLEST_PART, math.ceil(size / _MOST_PARTS))
        mode = "create" if only_if_absent else "overwrite"
        with objects.request(self.bucket):
            self._client.put(self.key, content, mode=mode, chunk_size=part_bytes)

    def replace(self, target: "Remote") -> None:
        """Move it. The target appears whole."""
        if target.bucket != self.bucket or self.stat().size > _LARGEST_COPY:
            target.put(self.downloaded())
        else:
            with objects.request(self.bucket):
                self._client.copy(self.key, target.key)
        self.unlink()

    def unlink(self, missing_ok: bool = True) -> None:
        try:
            with objects.request(self.bucket):
                self._client.delete(self.key)
        except FileNotFoundError:
            if not missing_ok:
                raise

    @property
    def version(self) -> str | None:
        """The service's id for the bytes that were downloaded, if the bucket keeps versions."""
        return self._copy.version

    def at_version(self, version: str) -> "Remote":
        return replace(self, _copy=_LocalCopy(version))

    def downloaded(self) -> Path:
        """However often it is read, it is downloaded once."""
        copy = self._copy
        with copy.lock:
            if copy.path is None:
                path = new_draft(_swept_once(Path(tempfile.gettempdir())), mode=0o600)
                copy.remove = weakref.finalize(copy, path.unlink, missing_ok=True)
                try:
                    copy.version = self._download(path)
                except BaseException:
                    copy.remove()
                    raise
                copy.path = path
                if copy.owner is not None:
                    copy.owner.add(copy)
            return copy.path

    def _download(self, path: Path) -> str | None:
        """Gives the version's id."""
        with objects.request(self.bucket), path.open("wb") as file:
            reply = self._client.get(self.key, options=self._version_options())
            version = reply.meta["version"]
            file.writelines(reply.stream(_RANGE_BYTES))
        return None if version == "null" else version

    def _version_options(self) -> dict[str, Any]:
        if self.version:
            return {"version": self.version}
        return {"if_match": self.listed.etag} if self.listed else {}

    def drop_copy(self) -> None:
        self._copy.drop()

    def ranges(self) -> io.BufferedReader:
        return io.BufferedReader(_RangeReader(replace(self, listed=self.stat())), _RANGE_BYTES)

    def read_range(self, start: int, stop: int) -> bytes:
        options = {"range": (start, stop), **self._version_options()}
        with objects.request(self.bucket):
            return bytes(self._client.get(self.key, options=options).bytes())


@cache
def _swept_once(folder: Path) -> Path:
    """The folder may soon hold thousands of copies, so it is not searched again for each download."""
    sweep(folder)
    return folder


def _stat(meta: Mapping[str, Any]) -> ObjectStat:
    return ObjectStat(meta["size"], meta["e_tag"], meta["last_modified"])


class _RangeReader(io.RawIOBase):
    """A seekable file that makes a request for each read, and keeps no copy."""

    def __init__(self, remote: Remote) -> None:
        self._remote = remote
        self._size = remote.stat().size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}
        self._position = origins[whence] + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        stop = min(self._position + len(buffer), self._size)
        content = self._remote.read_range(self._position, stop) if stop > self._position else b""
        buffer[: len(content)] = content
        self._position += len(content)
        return len(content)
