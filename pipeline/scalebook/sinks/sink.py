"""What a job needs of the place that its rows go to."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field

from scalebook.apply.driver import Destination, Writers
from scalebook.errors import ScalebookError
from scalebook.files.digest import Digests
from scalebook.files.staging import Staging
from scalebook.sinks.issued import Issued, IssuedFile
from scalebook.sinks.steps import ReadOrder
from scalebook.sources.source import Part
from scalebook.store.events import OutputFile, Removal


@dataclass(frozen=True)
class Changes:
    """What a plan comes to. Files are known by their names in the data set."""

    artifact: str  # the job's own
    after: Issued
    written: Mapping[str, tuple[ReadOrder, Part]]
    removed: Mapping[str, tuple[str, str]]  # each one's partition, and the reason. Some are written again.


@dataclass(frozen=True)
class Commit:
    """Changes that are ready. They appear when `staging` is published."""

    staging: Staging
    outputs: Sequence[OutputFile]
    removed: Sequence[Removal] = ()


@dataclass
class Sink:
    """This one remembers nothing, and takes all of a delivery or none of it. Its writers may only look."""

    writers: Writers | None = None
    digests: Digests = field(default_factory=Digests)
    data_set: str | None = None  # The address of a sink that keeps partitions, and takes each by itself.
    rename: Callable[[str], str] | None = None  # for `Source.partitions`
    is_dry = False  # It writes nothing, and the job wants to hear of every fault.
    is_shared = False  # A cluster's workers can write to its destinations.
    needs_versions = False
    scope = ""  # the partition that the job names, as in `out/day=1`, if it names one

    def issued(self) -> Issued:
        return Issued(files={})

    def covers(self, partition: str) -> bool:
        """Is this partition within the place that the job names?"""
        return not self.scope or f"{partition}/".startswith(f"{self.scope}/")

    def damage(self, name: str, file: IssuedFile) -> str | None:
        """Whether an issued file is "missing" or "altered"."""
        return None

    def as_part(self, name: str) -> Part | None:
        """An issued file, to be read."""
        return None

    def obstacle(self, partition: str, digests: Mapping[str, str | None]) -> ScalebookError | None:
        """Why files with these names and digests cannot be written."""
        return None

    def was_accepted(self, versions: Callable[[], tuple[str, ...]]) -> bool:
        """Did an earlier job accept these very rows into this very place?"""
        return False

    def stage(self, order: ReadOrder) -> Destination:
        """Where the order's rows wait for the commit."""
        return Destination(self.writers)

    def turn(self) -> AbstractContextManager[None]:
        """No other job commits within this block, and `issued` is current at its start."""
        return nullcontext()

    def commit(self, planned: Callable[[], Changes]) -> AbstractContextManager[Commit]:
        """The caller records and publishes the commit in this block."""
        raise NotImplementedError
