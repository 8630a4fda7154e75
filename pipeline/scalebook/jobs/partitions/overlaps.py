"""Deliveries that would double issued rows, or replace rows that they do not deliver again."""

import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import PurePosixPath
from urllib.parse import unquote

from scalebook.jobs.partitions.delivery import Delivery, key_folders
from scalebook.jobs.partitions.listing import Issued
from scalebook.phrases import listed
from scalebook.storage.locations import locate

# Spark and Delta give a file a new name like this each time that they write its rows again.
_ENGINE_NAME = re.compile(r"(^|/)(part-)?\d+-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}[^/]*$")


def _as_values(partition: str) -> str:
    """Engines read day=01 and day=1 as one value."""
    return re.sub(r"(?<=[=-])0+(?=[0-9]+(-|/|$))", "", unquote(partition))


def _keys(partition: str) -> tuple[str, ...]:
    return tuple(part.partition("=")[0] for part in PurePosixPath(partition).parts if "=" in part)


class Overlaps:
    def __init__(
        self, staying: Mapping[str, Mapping[str, Issued]], in_scope: Collection[str], issued: Collection[str]
    ) -> None:
        """`staying` are the issued partitions that this job has no input for, and will not remove."""
        self._staying = staying
        self._below = {str(parent): name for name in staying for parent in PurePosixPath(name).parents[:-1]}
        self._from_input = {
            (one.input, one.input_sha256): name
            for name, files in staying.items()
            for one in files.values()
            if one.input and key_folders(one.input)
        }
        self._by_value = {_as_values(name): name for name in staying}
        self._files = [name for name in in_scope if name in staying and name in staying[name]]
        self._by_stem = {PurePosixPath(name).with_suffix(""): name for name in self._files}
        self._keyed = [name for name in in_scope if name in staying and _keys(name)]
        self._known_keys = set(map(_keys, issued))

    def of_new(self, partition: str, delivery: Delivery) -> Iterator[str]:
        if partition in self._below:
            yield f"its rows may already be issued in {self._below[partition]}"
        is_file = partition in delivery.files
        if not is_file and (same := self._by_value.get(_as_values(partition))):
            yield f"its rows may already be issued in {same}"
        if is_file and (same := self._by_stem.get(PurePosixPath(partition).with_suffix(""))):
            yield f"its rows may already be issued, in another format, in {same}"
        for parent in () if is_file else map(str, PurePosixPath(partition).parents):
            if parent in self._staying:
                yield f"its rows may already be issued in {parent}"
        for name, file in delivery.files.items():
            if other := self._from_input.get((str(file.real), delivery.digests[name])):
                yield f"{file.location} is already issued in {other}"
        if self._keyed and _keys(partition) not in self._known_keys:
            yield f"the keys have changed, so its rows may already be issued in {listed(self._keyed, 2)}"
        if is_file:
            from_delta = delivery.is_from_delta
            if from_delta or _ENGINE_NAME.search(partition):
                gone = [name for name in self._files if from_delta or _ENGINE_NAME.search(name)]
                if gone:
                    yield f"the table seems rewritten, so its rows may already be issued in {listed(gone, 2)}"


def of_redelivered(delivery: Delivery, earlier: Mapping[str, Issued]) -> Iterator[str]:
    paths = {str(file.real) for file in delivery.files.values()}
    first = min(paths)
    for before in sorted({one.input for one in earlier.values() if one.input} - paths):
        then, now = key_folders(before)[-1:], key_folders(first)[-1:]
        if then and now and then != now and then[0].partition("=")[0] == now[0].partition("=")[0]:
            yield f"it was made from {then[0]}, and {now[0]} would replace it"
        if not delivery.is_from_delta and locate(before).is_file():
            yield f"it was made from {before}, which is still there and which this job leaves out"
