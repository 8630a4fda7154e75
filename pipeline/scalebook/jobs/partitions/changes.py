"""What a folder job changes, gathered step by step for the listing, the ledger and the staged files."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from scalebook.jobs.partitions.data_set import DataSet, Digests, Holdings
from scalebook.jobs.partitions.listing import Issued, Listing, RejectsFile
from scalebook.jobs.partitions.plan import Step
from scalebook.jobs.request import partition_of
from scalebook.storage.staging import Staging
from scalebook.store.events import Acceptance, OutputFile, Removal


@dataclass
class Changes:
    data_set: DataSet
    holdings: Holdings
    digests: Digests
    artifact: str  # the job's own
    written: dict[str, Issued] = field(default_factory=dict)
    removed: dict[str, Removal] = field(default_factory=dict)
    rejects: RejectsFile | None = None

    def __post_init__(self) -> None:
        for name in self.holdings.deleted:
            path = str(self.data_set.top / name)
            reason = "the folder was deleted"
            self.removed[name] = Removal(path=path, sha256=None, reason=reason, partition=partition_of(name))

    def add(self, step: Step, written: Mapping[str, Issued]) -> None:
        """Replace all of the step's earlier files with these."""
        self.written |= written
        for name in sorted({*step.earlier, *step.leftovers}):
            path = self.data_set.top / name
            sha256 = self.digests.of(self.holdings.present[name]) if name in self.holdings.present else None
            self.removed[name] = Removal(
                path=str(path), sha256=sha256, reason=step.reason, partition=step.partition
            )

    @property
    def partitions(self) -> set[str]:
        return set(map(partition_of, [*self.written, *self.removed]))

    def outputs(self) -> list[OutputFile]:
        files = [
            OutputFile(
                path=str(self.data_set.top / name),
                partition=partition_of(name),
                artifact=None if one.artifact == self.artifact else one.artifact,
                **one.model_dump(include={"sha256", "rows", "rejected", "input", "input_sha256"}),
            )
            for name, one in self.written.items()
        ]
        if self.rejects:
            rows = sum(count for _, count in self.rejects.partitions)
            files.append(
                OutputFile(path=self.rejects.path, sha256=self.rejects.sha256, rows=rows, rejects=True)
            )
        return files

    def stage(self, staging: Staging, accepted: list[Acceptance]) -> Listing:
        """Old files go before new ones come, so that no reader sees a row twice. Gives the new listing."""
        before = self.holdings.listing
        files = {name: one for name, one in self.holdings.issued.items() if name not in self.removed}
        unfinished = tuple(name for name in before.unfinished if name not in self.removed)
        rejects = before.rejects
        if self.rejects:
            rejects = tuple(one for one in rejects if one.path != self.rejects.path)
            rejects += (self.rejects,) if self.rejects.partitions else ()
        after = Listing(
            complete=not unfinished,
            files=dict(sorted((files | self.written).items())),
            accepted=tuple(sorted({*before.accepted, *(one.inputs for one in accepted)})),
            rejects=rejects,
            unfinished=unfinished,
        )
        if self.written or self.removed or self.rejects:
            # While files change, the listing says so, and names them all for the job that follows a kill.
            changing = {
                "complete": False,
                "unfinished": tuple(sorted({*unfinished, *self.written, *self.removed})),
                "rejects": tuple(dict.fromkeys(before.rejects + rejects)),
            }
            staging.first(self.data_set.marker, after.model_copy(update=changing).to_bytes())
        for name in self.removed:
            if name not in self.written:
                staging.remove(self.data_set.top / name)
        if not staging.is_empty or after.files != before.files:
            staging.write(self.data_set.marker, after.to_bytes())
        return after
