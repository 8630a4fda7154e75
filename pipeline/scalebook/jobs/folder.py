"""A folder of outputs: which files earlier jobs put there, and replacing them as a set."""

import json
import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from scalebook import digest
from scalebook.errors import ConfigError, file_access
from scalebook.jobs.job import Job
from scalebook.locations import Location, read_bytes
from scalebook.phrases import counted, listed
from scalebook.staging import Staging, exclusive, write_file
from scalebook.store.store import Store


class Digests:
    """Remembers the digests of local files by their size, inode and times, as git does."""

    def __init__(self, store: Store | None, folder: Location) -> None:
        self._path = store and store.folder / "cache" / f"{digest.of_value(str(folder.resolve()))}.json"
        self._known: dict[str, Any] = {}
        self._current: dict[str, Any] = {}
        with suppress(OSError, ValueError, TypeError):
            self._known = dict(json.loads(self._path.read_bytes())) if self._path else {}

    def of(self, location: Location, state: tuple[int, ...]) -> str:
        known = self._known.get(f"{location.resolve()} {state}")
        return self.note(location, state, known if isinstance(known, str) else digest.of_file(location))

    def note(self, location: Location, state: tuple[int, ...], sha256: str) -> str:
        self._current[f"{location.resolve()} {state}"] = sha256
        return sha256

    def save(self) -> None:
        if self._path:
            write_file(self._path, json.dumps(self._current).encode())


class OutputFolder:
    def __init__(self, path: Location, source: Location) -> None:
        self._path, self._real, source = path, path.resolve(), source.resolve()
        # The marker and the drafts go beside the data set. Within it they would break other programs' scans.
        top, name = self._real, f"{self._real.name}.run.json"
        while "=" in top.name and top.parent != top:
            top, name = top.parent, f"{top.parent.name}.{name}"
        self._marker = top.with_name(name)
        mounted = [one for one in (self._real, top) if isinstance(one, Path) and one.is_mount()]
        self.drafts_in = next(iter(mounted), top.parent) if isinstance(top, Path) else None
        self._source = str(source)
        if isinstance(source, Path) and isinstance(self._marker, Path):
            with suppress(ValueError):  # On another drive. A relative path lets the two move together.
                self._source = Path(os.path.relpath(source, self._marker.parent)).as_posix()

    def _earlier(self) -> tuple[str, list[str]]:
        """The last job's source, and the files that jobs put here. Only these are ever deleted."""
        with file_access("read", self._marker):
            if not self._marker.is_file():
                return self._source, []
        try:
            marker = json.loads(read_bytes(self._marker))
            source, paths = str(marker["source"]), [PurePosixPath(name) for name in marker["files"]]
        except (ValueError, KeyError, TypeError):
            raise ConfigError(
                f"{self._marker} is not scalebook's list of outputs", "Move it away, or use another folder."
            ) from None
        return source, [str(path) for path in paths if not path.is_absolute() and ".." not in path.parts]

    def stale(self, wanted: Collection[str]) -> list[str]:
        source, names = self._earlier()
        stale = [name for name in names if name not in wanted]
        if stale and source != self._source:
            raise ConfigError(
                f"{self._path} mirrors {source}, so a job on {self._source} would delete "
                f"{counted(len(stale), 'earlier output')}: {listed(stale, 3)}",
                "Name the same input, whose unchanged partitions a store skips, or write to another folder. "
                f"To start afresh, delete the folder and {self._marker.name}.",
            )
        return stale

    def last_job(self, store: Store | None) -> Mapping[str, Any] | None:
        entries = store.ledger.newest_first() if store and self._earlier()[1] else ()
        return next((entry for entry in entries if entry.get("folder") == str(self._real)), None)

    def publish(
        self, job: Job, staging: Staging, files: Mapping[str, Mapping[str, Any]], **facts: Any
    ) -> list[str]:
        """Gives the files that were removed."""
        assert job.artifact is not None
        listing = {name: {"sha256": file["sha256"], "rows": file["rows"]} for name, file in files.items()}
        marker = {"complete": True, "source": self._source, "artifact": job.artifact.id, "files": listing}
        staging.write(self._marker, json.dumps(marker, indent=1).encode())
        with exclusive(self._marker.parent if isinstance(self._marker, Path) else None):
            stale = self.stale(files)
            # While files change, the marker says so, and lists them all for the job that follows a kill.
            interim = {"complete": False, "source": self._source, "files": [*files, *stale]}
            staging.first(self._marker, json.dumps(interim).encode())
            for name in stale:
                staging.remove(self._path / name)
            job.publish(staging, folder=str(self._real), **facts)
        for name in stale:
            for parent in PurePosixPath(name).parents[:-1] if isinstance(self._path, Path) else ():
                with suppress(OSError):
                    Path(str(self._path), parent).rmdir()
        return stale
