"""The file NAME.run.json beside a data set, which says who issued each of its files, and from what."""

import json
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Annotated, Any

from pydantic import AfterValidator, StrictBool, StrictInt, model_validator

from scalebook.errors import ConfigError, file_access
from scalebook.storage.locations import Location, read_bytes
from scalebook.store.events import Record


def _within_the_data_set(name: str) -> str:
    """Listed files may be deleted, so a name must not lead elsewhere."""
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts or not path.parts:
        raise ValueError("not within the data set")
    return name


Name = Annotated[str, AfterValidator(_within_the_data_set)]


class Issued(Record):
    """One output file. The last four fields are None for a file that version 0.1 wrote without a store."""

    sha256: str
    rows: StrictInt
    artifact: str
    rejected: StrictInt = 0
    column: str | None = None  # the prediction's name, if it is not the usual one
    action: str | None = None
    reading: dict[str, Any] | None = None
    input: str | None = None
    input_sha256: str | None = None


class RejectsFile(Record):
    path: str
    sha256: str
    partitions: tuple[tuple[str, StrictInt], ...]  # whose rows it holds, and how many of each, in order


class Listing(Record):
    complete: StrictBool
    files: dict[Name, Issued]
    accepted: tuple[tuple[str, ...], ...] = ()  # the input digests of each partition that was accepted
    rejects: tuple[RejectsFile, ...] = ()
    # Files that a job was writing or removing. They stay listed until another job has seen to them.
    unfinished: tuple[Name, ...] = ()

    @model_validator(mode="before")
    @classmethod
    def _from_format_1(cls, stored: Any) -> Any:
        """It named one artifact for the whole folder, and while a job published it had only names."""
        match stored:
            case {"source": str(), "complete": False, "files": [*names]}:
                return {"complete": False, "files": {}, "unfinished": names}
            case {"source": str(), "artifact": artifact, "files": Mapping() as files}:
                if all(isinstance(file, dict) for file in files.values()):
                    return {
                        **stored,
                        "files": {name: {**file, "artifact": artifact} for name, file in files.items()},
                    }
        return stored

    def to_bytes(self) -> bytes:
        return json.dumps(self.as_json(), indent=1).encode() + b"\n"


EMPTY = Listing.model_construct(complete=True, files={})


def read_listing(marker: Location) -> Listing:
    with file_access("read", marker):
        if not marker.is_file():
            return EMPTY
    try:
        return Listing.model_validate(json.loads(read_bytes(marker)))
    except (ValueError, RecursionError):
        raise ConfigError(
            f"{marker} is not scalebook's list of outputs",
            "Restore it, or move it away. With the store, the next job writes it again from the ledger.",
        ) from None
