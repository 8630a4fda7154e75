"""What a ledger entry can say. An event holds only what its job changed."""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StrictInt


def _as_time(text: str) -> str:
    if datetime.fromisoformat(text).tzinfo is None:
        raise ValueError("it has no time zone")
    return text


Time = Annotated[str, AfterValidator(_as_time)]


class Record(BaseModel):
    """An immutable part of a JSON file, which is written without the fields that have their defaults."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_defaults=True)


class InputFile(Record):
    path: str
    sha256: str | None  # None if the job stopped before it had read the file
    role: str | None = None
    delta_version: int | None = None
    version: str | None = None  # of a table in a lake, or of an object in a bucket that keeps versions


class Measured(Record):
    """What a job saw in an output's rows. Drift is of the files that it judged together."""

    mean_prediction: float | None = None
    psi: float | None = None  # the largest of any column
    column: str | None = None  # the one that has it
    mean_shift: float | None = None  # the largest of any numeric column, in training scales
    severe: bool = False

    @classmethod
    def over(cls, files: Sequence[tuple[int, "Measured | None"]]) -> "Measured":
        """Of several files, each with its rows. The drift is that of the file that has most."""
        known = [measured for _, measured in files if measured]
        worst = max(known, key=lambda measured: (measured.severe, measured.psi or 0), default=cls())
        means = [(rows, measured.mean_prediction if measured else None) for rows, measured in files if rows]
        total = sum(rows for rows, _ in means)
        shares = [mean * (rows / total) for rows, mean in means if mean is not None]
        is_known = total > 0 and len(shares) == len(means)
        return worst.model_copy(update={"mean_prediction": sum(shares) if is_known else None})


class OutputFile(Record):
    path: str
    sha256: str
    rows: int | None = None
    rejects: bool = False  # true for the file of rejected rows
    # The rest is for a partition's files.
    partition: str | None = None
    rejected: int = 0
    input: str | None = None
    input_sha256: str | None = None
    artifact: str | None = None  # where it is not the job's own, as when an older partition is restored
    where: str | None = None  # what each row was tested by, once the keys had settled the rest
    version: str | None = None  # of a table in a lake, after the job's commit
    measured: Measured | None = None


class Removal(Record):
    path: str
    sha256: str | None  # of what was there; None if nothing was
    reason: str
    partition: str | None = None


class Acceptance(Record):
    """A batch that the gate would have held, published on request."""

    batch: str
    inputs: tuple[str, ...]  # the digests of its files, sorted
    objection: str


class Hold(Record):
    """A partition that was not published, with the exit status and the reason."""

    partition: str
    status: int
    reason: str


class OpenHold(Hold):
    input: str  # the address of something in the partition
    lasts: bool = True  # False if the partition has no rows of its own, so that removing it is a remedy.
    rows: StrictInt = 0  # that it holds back


class Change(Record):
    """A setting's value in the artifact, and the value that a job used instead."""

    before: Any
    after: Any


class Where(Record):
    """The condition that chose a job's rows."""

    condition: str
    left_out: int  # of the rows that were read
    skipped_partitions: int  # which were not read


class Published(Record):
    """What the events of successful jobs share."""

    outputs: tuple[OutputFile, ...] = ()
    removed: tuple[Removal, ...] = ()
    accepted: tuple[Acceptance, ...] = ()
    loosened: dict[str, Change] = {}
    rows: dict[str, int] | None = None
    where: Where | None = None
    missing: dict[str, Any] = {}
    unseen: dict[str, Any] = {}
    drift: dict[str, Any] | None = None


class Made(Published):
    """An artifact was fitted, imported, combined or given coefficients."""

    event: Literal["made"] = "made"
    config_folders: tuple[str, ...] = ()  # Formats 1 and 2 gave the one folder in two ways.
    # For each address under [data], its place; or None if it starts from the config's folder.
    source_places: tuple[str | None, ...] = ()
    parent: str | None = None
    tariff: dict[str, Any] | None = None
    metrics: dict[str, Any] = {}
    shared_keys: int | None = None
    set: dict[str, Any] = {}  # the config's keys that --set overrode


class Applied(Published):
    """An artifact transformed, inverted or priced some rows."""

    event: Literal["applied"] = "applied"
    reference: str
    settings: dict[str, Any]
    drifted: dict[str, str] = {}  # each partition with severe drift, and the reasons
    folder: str | None = None
    partitions: dict[str, int] = {}  # how many were written, skipped, removed and held
    held: tuple[Hold, ...] = ()  # the first few of this job's
    # How the data set's open holds changed. A job that does not know what they were lists them all.
    holds_opened: tuple[OpenHold, ...] = ()
    holds_closed: tuple[str, ...] = ()
    lists_all_holds: bool = False


class Promoted(Published):
    """By `promote` or by `rollback`."""

    event: Literal["promoted"] = "promoted"
    reference: str
    effective: Time | None = None  # None if it is in force from the entry's own time
    check: dict[str, Any] | None = None  # the evidence of --check
    withdrawn: str | None = None  # the artifact that a rollback took out of force


class Dismissed(Published):
    """A hold was closed without its rows."""

    event: Literal["dismissed"] = "dismissed"
    folder: str
    hold: Hold


class Stopped(Record):
    """A job was refused, failed or was interrupted."""

    event: Literal["stopped"] = "stopped"
    error: str
    status: int | None = None
    drift: dict[str, Any] | None = None
    check: dict[str, Any] | None = None
    output: str | None = None  # the file, folder or table that it was to write
    # If it failed while publishing: the number of its first entry, and the paths there that it left alone.
    retracts: int | None = None
    unpublished: tuple[str, ...] = ()


Event = Made | Applied | Promoted | Dismissed | Stopped
# An entry is never written as unconfirmed. A reader finds that out; see `Archive.history`.
Outcome = Literal["done", "held", "refused", "failed", "interrupted", "unconfirmed"]


class Heading(Record):
    """Which job an entry is about."""

    action: str
    outcome: Outcome
    name: str | None
    artifact: str | None
    run_id: str | None
    note: str | None
    inputs: tuple[InputFile, ...]
    artifact_sha256: str | None = None
    job: str | None = None  # a random token that identifies the job


class Entry(Heading):
    """An entry as it is read. In its file the event's fields stand beside the others."""

    number: int
    time: Time
    user: str
    host: str
    hash: str
    signer: str | None = None  # the SHA-256 of a public key. Only `verify --trust` checks the claim.
    moved: dict[str, dict[str, str | None]] = {}
    event: Annotated[Event, Field(discriminator="event")]
    stored: dict[str, Any]  # the file's JSON

    @property
    def has_absolute_places(self) -> bool:
        """Since format 3, places are recorded from the store. `Archive.place` gives either kind in full."""
        return bool(self.stored["format_version"] < 3)


_PLACES = ("path", "input", "folder", "output", "unpublished", "config_folders", "source_places")
_LISTS_WITH_PLACES = ("inputs", "outputs", "removed", "holds_opened")


def with_places(fields: dict[str, Any], convert: Callable[[str], str]) -> dict[str, Any]:
    """An entry's JSON, with each place in it converted."""
    converted = dict(fields)
    for key, value in fields.items():
        if key in _LISTS_WITH_PLACES:
            converted[key] = [with_places(item, convert) for item in value]
        elif key in _PLACES and isinstance(value, list):
            converted[key] = [place and convert(place) for place in value]
        elif key in _PLACES and value:
            converted[key] = convert(value)
    return converted
