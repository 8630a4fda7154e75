"""Where a file is: on a local path, or in S3."""

import errno
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

from scalebook.errors import ConfigError, file_access

PathText = str | os.PathLike[str]


@cache
def _s3(bucket: str, endpoint: str | None) -> Any:
    from pyarrow import fs

    if endpoint:
        return fs.S3FileSystem(endpoint_override=endpoint)
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    return fs.S3FileSystem(region=region or fs.resolve_s3_region(bucket))


@dataclass(frozen=True)
class Remote:
    """An object or a prefix in S3, with the few methods of `Path` that scalebook uses."""

    key: str  # starts with the bucket

    def __str__(self) -> str:
        return f"s3://{self.key}"

    def __truediv__(self, more: str) -> "Remote":
        return Remote(f"{self.key}/{more}")

    @property
    def name(self) -> str:
        return PurePosixPath(self.key).name

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.key).suffix

    @property
    def filesystem(self) -> Any:
        """Credentials come from the AWS SDK's usual places, and are never seen here."""
        endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
        return _s3(self.key.partition("/")[0], endpoint)

    @property
    def parent(self) -> "Remote":
        return Remote(self.key.rpartition("/")[0] or self.key)

    def with_name(self, name: str) -> "Remote":
        return self.parent / name

    def resolve(self) -> "Remote":
        return self

    def is_file(self) -> bool:
        return bool(self.filesystem.get_file_info(self.key).is_file)

    def is_dir(self) -> bool:
        from pyarrow.fs import FileType

        return bool(self.filesystem.get_file_info(self.key).type == FileType.Directory)

    def unlink(self, missing_ok: bool = False) -> None:
        if not missing_ok or self.is_file():
            self.filesystem.delete_file(self.key)


Location = Path | Remote


def locate(text: PathText | Remote, folder: Path = Path()) -> Location:
    if isinstance(text, Remote):
        return text
    if not isinstance(text, str | os.PathLike):
        raise ConfigError(
            f"expected a path, not {type(text).__name__}",
            "Jobs work on files. For a frame, use the artifact's own methods, "
            "such as artifact.predict(frame).",
        )
    scheme, is_url, key = os.fspath(text).partition("://")
    if not is_url:
        return local_path(text, folder)
    bucket = key.partition("/")[0]
    # The address is not repeated, since it may hold a password.
    if (
        scheme != "s3"
        or not bucket
        or set(bucket) & set("@:?*")
        or ("?" in key and "=" in key.partition("?")[2])
    ):
        raise ConfigError(
            "an address is neither a local path nor a plain s3://bucket/key",
            "Give credentials and endpoints through the usual AWS settings, not in the address.",
        )
    key = key.rstrip("/")
    if {"", ".", ".."} & set(key.split("/")):
        raise ConfigError(
            f"the address s3://{key} has an empty, . or .. part, which S3 would take literally",
            "Put one slash between names. A variable in the address may be empty.",
        )
    return Remote(key)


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


def files_under(folder: Location, enters: Callable[[Sequence[str]], bool] = lambda parts: True) -> set[str]:
    """The files' paths within the folder. `enters` may spare the search of a local folder below it."""
    with file_access("read", folder):
        if isinstance(folder, Path):
            names: set[str] = set()
            for top, folders, files in os.walk(folder, onerror=_unless_absent, followlinks=True):
                parts = Path(top).relative_to(folder).parts
                folders[:] = [name for name in folders if enters((*parts, name))]
                names.update("/".join((*parts, name)) for name in files)
            return names
        from pyarrow.fs import FileSelector

        listing = folder.filesystem.get_file_info(FileSelector(folder.key, True, recursive=True))
        return {one.path.removeprefix(f"{folder.key}/") for one in listing if one.is_file}


def _unless_absent(error: OSError) -> None:
    """A folder that cannot be listed would otherwise lose its rows in silence."""
    if not isinstance(error, FileNotFoundError | NotADirectoryError):
        raise error


def is_there(location: Location, as_folder: bool) -> bool | None:
    """None if we may not look, as above the prefix that a role is confined to."""
    try:
        return location.is_dir() if as_folder else location.is_file()
    except OSError:
        return None


def is_within(location: Location, folder: Location) -> bool:
    return Path(str(location.resolve())).is_relative_to(str(folder.resolve()))


def open_input(location: Location) -> Any:
    """A seekable Arrow file. Not mapped: a file cut short meanwhile would end the process with SIGBUS."""
    import pyarrow as pa

    if isinstance(location, Remote):
        return location.filesystem.open_input_file(location.key)
    if location.is_dir():
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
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
        with open_input(location) as file:
            return file.size(), int.from_bytes(file.metadata().get("ETag", b""))
