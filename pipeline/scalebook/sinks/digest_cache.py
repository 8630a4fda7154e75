"""The digests that a data set's jobs remember from one night to the next."""

from collections.abc import Container
from contextlib import suppress

from scalebook.errors import ScalebookError
from scalebook.files import digest
from scalebook.files.digest import Digests
from scalebook.files.locations import Location
from scalebook.files.staging import write_file
from scalebook.store.archive import Archive


def cache_in(archive: Archive, data_set: str) -> Location:
    return archive.folder / "cache" / f"{digest.of_value(data_set)}.json"


class DigestCache:
    """Without it a job is only slower, so a failure to read or write it is ignored."""

    def __init__(self, file: Location) -> None:
        self._file, self._content = file, b"{}"
        with suppress(OSError):
            self._content = file.read_bytes()
        self.digests = Digests(self._content)

    def save(self, addresses: Container[str | None]) -> None:
        content = self.digests.to_bytes(addresses)
        if content != self._content:
            with suppress(ScalebookError):
                write_file(self._file, content)
