"""The input of a folder job, grouped into the partitions that it will become."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import PurePosixPath

from scalebook.apply.writer import FORMATS
from scalebook.errors import ConfigError
from scalebook.jobs.partitions.data_set import DataSet, Digests
from scalebook.jobs.request import batch_of, partition_of
from scalebook.parallel.threads import in_order
from scalebook.storage.files import DataFile, hive_values


@dataclass(frozen=True)
class Delivery:
    """One partition's input. Both mappings are by the output's path within the data set."""

    files: dict[str, DataFile]
    digests: dict[str, str]

    @property
    def batch(self) -> str:
        """Its name for messages, as the user would write it."""
        first = next(iter(self.files.values()))
        alone = len(self.files) == 1 and not first.partition
        return first.location if alone else _folder_of(first)

    @property
    def is_from_delta(self) -> bool:
        return any(file.delta_version is not None for file in self.files.values())

    @property
    def contents(self) -> tuple[str, ...]:
        """Its bytes, whatever the files are called."""
        return tuple(sorted(self.digests.values()))


def _folder_of(file: DataFile) -> str:
    batch = batch_of(file)
    return batch if batch != file.location else file.location.removesuffix(str(file.inner)).rstrip("/")


def key_folders(path: str) -> tuple[str, ...]:
    """The key=value folders that stand directly above a file."""
    above = reversed(PurePosixPath(path).parent.parts)
    return tuple(takewhile(lambda name: "=" in name, above))[::-1]


def deliveries(
    files: Sequence[DataFile], data_set: DataSet, digests: Digests, workers: int | None
) -> dict[str, Delivery]:
    named: dict[str, DataFile] = {}
    for file in files:
        name = str(data_set.scope / _output_name(file))
        if name in named:
            raise ConfigError(
                f"{named[name].location} and {file.location} would both become {name}", "Rename one."
            )
        named[name] = _with_all_keys(file)
    with in_order(lambda file: digests.of(file.path, file.state), named.values(), workers) as results:
        found = dict(zip(named, results, strict=True))
    names: dict[str, list[str]] = defaultdict(list)
    for name in named:
        names[partition_of(name)].append(name)
    return {
        partition: Delivery({name: named[name] for name in own}, {name: found[name] for name in own})
        for partition, own in names.items()
    }


def _output_name(file: DataFile) -> PurePosixPath:
    inner = PurePosixPath(str(file.inner))
    if inner.suffix.lower() in FORMATS:
        return inner
    return (inner.with_suffix("") if inner.suffix.lower() == ".gz" else inner).with_suffix(".parquet")


def _with_all_keys(file: DataFile) -> DataFile:
    """A job on `in/day=1` knows the day, as one on `in` does."""
    named = file.location.removesuffix(str(file.inner))
    above = hive_values(PurePosixPath(*key_folders(f"{named}file"), "file"))
    return replace(file, partition=above | file.partition) if above else file
