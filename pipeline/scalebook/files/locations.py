"""Where a file is: on a local path, or in an object store."""

import errno
import os
import posixpath
import re
import stat
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from scalebook.errors import ConfigError, file_access
from scalebook.files.objects import SCHEMES
from scalebook.files.remote import Remote
from scalebook.options import PathText as PathText

if TYPE_CHECKING:
    import pyarrow as pa

Location = Path | Remote
_TABLE_PREFIXES = ("delta:", "iceberg:", "postgresql://", "postgres://", "duckdb:")
FilesByPath = Mapping[str, Location]  # files, by their paths within a folder


def is_table_address(text: object) -> bool:
    return isinstance(text, str) and text.startswith(_TABLE_PREFIXES)


def locate(text: PathText | Remote, folder: Location = Path()) -> Location:
    if isinstance(text, Remote):
        return text
    if not isinstance(text, str | os.PathLike):
        raise ConfigError(
            f"expected a path, not {type(text).__name__}",
            "Only a job's input can be a frame. To get a frame back, use the artifact's own methods, "
            "such as artifact.predict(frame).",
        )
    if is_table_address(text):
        # The address is not repeated, since it may hold a password.
        raise ConfigError(
            f"this needs a file or a folder, and was given a {str(text).partition(':')[0]} table",
            "Only a job's rows can come from a table, or go to one with transform and predict.",
        )
    scheme, is_url, key = os.fspath(text).partition("://")
    if is_url:
        return _remote(scheme, key)
    path = os.path.expanduser(text)
    if isinstance(folder, Remote) and not os.path.isabs(path):
        joined = posixpath.normpath(posixpath.join(folder.key, path))
        if joined.partition("/")[0] == "..":
            raise ConfigError(
                f"the path {path} leads from {folder} out of its bucket", "Give a full address."
            )
        return _remote(folder.scheme, posixpath.normpath(f"{folder.bucket}/{joined}"))
    return local_path(text, folder if isinstance(folder, Path) else Path())


def _remote(scheme: str, address: str) -> Remote:
    bucket, _, key = address.rstrip("/").partition("/")
    # The address is not repeated, since it may hold a password.
    if scheme not in SCHEMES or not re.fullmatch(r"[\w.-]+", bucket) or "=" in key.partition("?")[2]:
        raise ConfigError(
            "an address is neither a local path nor a plain s3://, az:// or gs://bucket/key",
            "Give credentials and endpoints through the service's usual settings, not in the address.",
        )
    if key and {"", ".", ".."} & set(key.split("/")):
        raise ConfigError(
            f"the address {scheme}://{address} has an empty, . or .. part, which would be taken literally",
            "Put one slash between names. A variable in the address may be empty.",
        )
    return Remote(scheme, bucket, key)


def local_path(text: PathText, folder: Path = Path()) -> Path:
    """A path that the system can follow, whether or not anything is there yet."""
    path = folder / os.path.expanduser(text)
    try:
        path.stat()
    except ValueError:
        raise ConfigError(f"{os.fspath(text)!r} cannot be a path", "Remove its control characters.") from None
    except OSError as error:
        if error.errno in (errno.ELOOP, errno.ENAMETOOLONG):
            raise ConfigError(f"cannot follow the path {path}: {error.strerror}", "Correct it.") from None
    return path


def ancestors(location: Location) -> Iterator[Location]:
    """The folders above it, nearest first."""
    while location.parent != location:
        location = location.parent
        yield location


def split_glob(location: Location) -> tuple[Location, tuple[str, ...]]:
    """The folder above the first wildcard, and the names from there on. A path that exists is literal."""
    root = location
    while re.search(r"[*?\[]", str(root)) and not _exists(root):
        root = root.parent
    return root, PurePosixPath(str(location)).relative_to(str(root)).parts


def _exists(location: Location) -> bool:
    return is_there(location, as_folder=True) or is_there(location, as_folder=False)


def files_under(
    folder: Location, enters: Callable[[Sequence[str]], bool] = lambda parts: True
) -> FilesByPath:
    """Every file below the folder.

    A local subfolder for whose path `enters` is false is not searched. It is listed with a final slash.
    """
    with file_access("read", folder):
        if isinstance(folder, Remote):
            return dict(folder.listing())
        names: list[str] = []
        for top, folders, files in os.walk(folder, onerror=_raise_unless_absent, followlinks=True):
            parts = top[len(str(folder)) :].removeprefix(os.sep).split(os.sep) if top != str(folder) else []
            skipped = [name for name in folders if not enters((*parts, name))]
            if skipped:
                folders[:] = set(folders) - set(skipped)
            prefix = "".join(f"{part}/" for part in parts)
            names += [prefix + name for name in files] + [f"{prefix}{name}/" for name in skipped]
        return _LocalFiles(folder, names)


class _LocalFiles(FilesByPath):
    """Makes each Path on demand. Making them all slows `log` by 45% at 100,000 ledger entries."""

    def __init__(self, folder: Path, names: Sequence[str]) -> None:
        self._folder, self._names = folder, dict.fromkeys(names)

    def __getitem__(self, name: str) -> Location:
        if name not in self._names:
            raise KeyError(name)
        return self._folder / name

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def _raise_unless_absent(error: OSError) -> None:
    """os.walk passes over a folder that it cannot list, so that its rows would be lost in silence."""
    if not isinstance(error, FileNotFoundError | NotADirectoryError):
        raise error


def is_there(location: Location, as_folder: bool) -> bool:
    """Also false where there is no right to look, as above the prefix that a role is confined to."""
    with file_access("read", location), suppress(PermissionError):
        return location.is_dir() if as_folder else location.is_file()
    return False


def is_within(location: Location, folder: Location) -> bool:
    return Path(str(location.resolve())).is_relative_to(str(folder.resolve()))


def relative(location: Location, folder: Location) -> str:
    """What `locate` needs to find it from that folder, even after the two have moved together."""
    roots = {
        (place.scheme, place.bucket) if isinstance(place, Remote) else place.anchor
        for place in (location, folder)
    }
    if len(roots) > 1:
        return str(location)
    return Path(os.path.relpath(str(location), str(folder))).as_posix()


def open_input(location: Location) -> "pa.NativeFile":
    """A seekable Arrow file. It is not memory-mapped, since truncating a mapped file would cause SIGBUS."""
    import pyarrow as pa

    if isinstance(location, Remote):
        if location.by_ranges:
            return pa.PythonFile(location.ranges(), "r")
        location = location.downloaded()
    mode = location.stat().st_mode
    if stat.S_ISDIR(mode):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
    if not stat.S_ISREG(mode):  # Opening a named pipe would wait for a writer, for ever.
        raise OSError("it is a pipe or a device, not a file")
    return pa.OSFile(os.fsencode(location))


def read_bytes(location: Location) -> bytes:
    with file_access("read", location), open_input(location) as file:
        return bytes(file.read())


def state_of(location: Location) -> tuple[int, ...]:
    """The size, then what else changes when a file is written or replaced."""
    with file_access("read", location):
        if isinstance(location, Path):
            status = location.stat()
            return status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns
        remote_status = location.stat()
        return remote_status.size, int.from_bytes(remote_status.etag.strip('"').encode())


def version_of(location: Location) -> str | None:
    return location.version if isinstance(location, Remote) else None


def drop_copy(location: Location) -> None:
    """Free the disk space of a download that will not be read again."""
    if isinstance(location, Remote):
        location.drop_copy()
