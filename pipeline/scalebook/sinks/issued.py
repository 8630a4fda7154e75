"""The record of what a data set holds: who issued each file, from what, and which partitions are held."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from pydantic import StrictInt

from scalebook.apply.operations import PREDICTION
from scalebook.config import Reading
from scalebook.files.data_file import partition_of
from scalebook.store.events import Measured, OpenHold, Record

# Since this format, inputs are recorded from the record's own place, and the ledger knows every hold.
FORMAT_VERSION = 3


@dataclass(frozen=True)
class Maker:
    """All that decides an output's values, besides its input."""

    action: str
    artifact: str
    reading: Reading
    column: str = PREDICTION
    where: str | None = None  # what each row is tested by, once a partition's keys have settled the rest

    @cached_property
    def fields(self) -> dict[str, Any]:
        """As an `IssuedFile` has them."""
        return {
            "action": self.action,
            "artifact": self.artifact,
            "reading": self.reading.model_dump(mode="json", exclude_defaults=True),
            "column": self.column,
            "where": self.where,
        }


class IssuedFile(Record):
    """The output of one part. A field is None where an earlier version did not record it."""

    sha256: str
    rows: StrictInt
    artifact: str
    rejected: StrictInt = 0
    column: str = PREDICTION
    action: str | None = None
    reading: dict[str, Any] | None = None
    where: str | None = None  # None is for no condition, in every version.
    input: str | None = None
    input_sha256: str | None = None
    partition: str | None = None  # only where its name does not tell
    accepted: bool = False
    # Its input has gone. That is disputed while a partition is held, which may have its rows.
    gone: Literal["expired", "disputed"] | None = None
    sketch: str | None = None  # of its input's rows
    measured: Measured | None = None

    def maker(self, job: Maker) -> Maker:
        reading = job.reading if self.reading is None else Reading().overridden(**self.reading)
        return Maker(job.action, self.artifact, reading, self.column, self.where)

    def is_made_by(self, maker: Maker) -> bool:
        fields = maker.fields.items()
        return self.where == maker.where and all(
            getattr(self, name) in (None, value) for name, value in fields
        )


class Issued(Record):
    format_version: int = 2
    files: dict[str, IssuedFile]  # by name, in the order of their issue
    held: dict[str, OpenHold] = {}  # noqa: RUF012
    recent: tuple[dict[str, float], ...] = ()  # each column's size in the last few partitions, for the gate

    def partition_of(self, name: str) -> str:
        return self.files[name].partition or partition_of(name)

    def by_partition(self) -> dict[str, dict[str, IssuedFile]]:
        grouped: dict[str, dict[str, IssuedFile]] = defaultdict(dict)
        for name, file in self.files.items():
            grouped[self.partition_of(name)][name] = file
        return dict(grouped)


def with_inputs(record: dict[str, Any], convert: Callable[[str], str]) -> dict[str, Any]:
    """The JSON of an `Issued`, with the place of each input converted."""

    def converted(fields: dict[str, Any]) -> dict[str, Any]:
        return fields | {"input": convert(fields["input"])} if fields.get("input") else fields

    return record | {
        key: {name: converted(fields) for name, fields in record[key].items()}
        for key in ("files", "held")
        if key in record
    }
