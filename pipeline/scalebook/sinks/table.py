"""A table in a lake or a database as a sink. A job is one commit, which replaces whole partitions."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

from scalebook.apply.driver import Destination
from scalebook.errors import ConfigError, InputOutputError, ScalebookError
from scalebook.files.anchor import Anchor
from scalebook.files.data_file import keys_in
from scalebook.files.locations import Location, locate
from scalebook.files.spool import Spool
from scalebook.files.staging import Staging
from scalebook.phrases import listed
from scalebook.sinks.digest_cache import DigestCache, cache_in
from scalebook.sinks.issued import Issued, IssuedFile, Maker
from scalebook.sinks.rejects import PartitionRejects
from scalebook.sinks.sink import Changes, Commit, Sink
from scalebook.sinks.steps import ReadOrder
from scalebook.sinks.table_change import TableChanger
from scalebook.sinks.table_drafts import TableDraft, TableDrafts
from scalebook.sinks.table_record import TableFiles, TableRecord
from scalebook.sinks.table_state import TableState, after_a_stopped_job, state_of
from scalebook.sources.names import folded
from scalebook.sources.source import Part, Source
from scalebook.sources.spooled import MEMORY, SpooledRows
from scalebook.store.archive import Archive
from scalebook.store.events import Measured, OutputFile, Removal
from scalebook.tables.partitions import partition_address, partition_name
from scalebook.tables.stored import StoredTable


class TablePublication(Staging):
    """Any file of rejects, then the table's commit, then its record."""

    commit: Callable[[], None] | None = None

    @property
    def is_empty(self) -> bool:
        return self.commit is None and super().is_empty

    def publish(self) -> None:
        super().publish()
        if self.commit:
            self.commit()


class TableSink(Sink):
    needs_versions = True
    _state: TableState

    def __init__(
        self,
        table: StoredTable,
        source: Source,
        rejects: Location | None,
        staging: TablePublication,
        archive: Archive,
        job: str | None,
        stack: ExitStack,
        warn: Callable[[str], None],
    ) -> None:
        """`job` is the token of the job's entry in the ledger. Without one, this is a dry run."""
        self._table, self._rejects, self._staging = table, rejects, staging
        # A job on `in/day=1` writes that partition of the table, and leaves the others alone.
        self.scope = partition_name(source.outer_keys)
        self._keys = tuple({key: None for partition in source.partitions() for key in partition.keys})
        self._archive, self._job, self._warn = archive, job, warn
        self._files = TableFiles(archive, table)
        self._cache = DigestCache(cache_in(archive, table.identity))
        super().__init__(digests=self._cache.digests, data_set=table.address, rename=self._name_for)
        self._spool, self._opened = stack.enter_context(Spool[Any](MEMORY)), stack.enter_context(ExitStack())
        self._drafts: dict[tuple[Part, Maker], TableDraft] = {}
        self._stored: bytes | None = None  # the record, as the store has it
        self._has_looked = False
        self.is_dry = job is None

    def _name_for(self, inner: str) -> str:
        """Keys get one spelling, whether they come from the address or from the folders within it."""
        *folders, name = inner.split("/")
        spelled = [partition_name(keys_in(f"{folder}/")) or folder for folder in folders]
        return "/".join(filter(None, [self.scope, *spelled, name]))

    @contextmanager
    def turn(self) -> Iterator[None]:
        """The table and its record agree only in a job's turn, so that is when they are read."""
        if self.is_dry:
            self._read()
            yield
            return
        with self._staging.turn(self._files.folder, "table", self._warn):
            if self._read():
                record = self._state.dropped or self._state.record
                self._files.settle(record)
                self._archive.end_publishing(str(record.job))
                self._stored = self._files.to_bytes(record)
            yield

    def issued(self) -> Issued:
        return self._state.record

    def _read(self) -> bool:
        """Look at the table again if another job has been at it. True if that job left its work unsettled."""
        current, announced = self._files.get(TableFiles.CURRENT), self._files.get(TableFiles.NEXT)
        if self._has_looked and current == self._stored and announced is None:
            return False
        record, workers = self._files.parse(current), self.digests.workers
        successor = None if announced is None else self._files.parse(announced)
        keys = next((known.keys for known in (record, successor) if known and known.parts), self._keys)
        self._opened.close()
        snapshot = self._opened.enter_context(self._table.snapshot(keys))
        if snapshot and self._table.has_own_partitions and not record.parts:
            self._refuse_absent_keys(snapshot.keys)
        if successor:
            record = after_a_stopped_job(record, successor, snapshot, self._archive, workers)
        self._state = state_of(snapshot, record, self._files, workers, self._warn)
        self._stored, self._has_looked = current, True
        return successor is not None

    def _refuse_absent_keys(self, keys: Sequence[str]) -> None:
        if absent := [key for key in keys if folded(key) not in map(folded, self._keys)]:
            raise ConfigError(
                f"{self._table.address} is partitioned by {listed(absent)}, and the input is not",
                f"Pass {' '.join(f'--partition-by {key}' for key in keys)}.",
            )

    def damage(self, name: str, file: IssuedFile) -> str | None:
        return self._state.damage.get(name)

    def stage(self, order: ReadOrder) -> Destination:
        sets_rows_aside = bool(self._rejects) or order.purpose == "restore"
        drafts = {}
        for part in order.partition.parts:
            rows = None if self.is_dry else SpooledRows(self._spool)
            aside = self._staging.scratch(self._rejects) if self._rejects and not self.is_dry else None
            draft = TableDraft(keys_in(part.name), rows, sets_rows_aside, aside)
            drafts[part.label] = self._drafts[part, order.maker] = draft
        snapshot = self._state.snapshot
        return TableDrafts(None, drafts, self._table.address, snapshot and snapshot.schema)

    @contextmanager
    def commit(self, planned: Callable[[], Changes]) -> Iterator[Commit]:
        changes, state = planned(), self._state
        drafts = {name: self._drafts[part, order.maker] for name, (order, part) in changes.written.items()}
        rejects = self._rejects_after(changes, drafts)
        issued = {name: getattr(changes.after, name) for name in Issued.model_fields}
        after = state.record.but(**issued, rejects=rejects.recorded, unrecorded=())
        written, version = set(state.record.unrecorded), None
        with ExitStack() as stack:
            commit_rows: Callable[[], dict[str, str]] = dict
            if drafts or changes.removed:
                after, change = self._changer(state).carry_out(after, drafts, changes)
                prepared = stack.enter_context(self._table.prepare(state.snapshot, change.change))
                commit_rows, version = partial(change.commit, prepared), prepared.version
                written |= change.touched
            if drafts or self._files.to_bytes(after) != self._stored:
                after = after.but(job=self._job)
                self._files.announce(after)
                self._staging.commit = partial(self._publish, after, commit_rows)
            outputs = [
                _output(after, partition, version, changes.artifact)
                for partition in sorted(written & after.parts_in.keys())
            ]
            yield Commit(self._staging, [*outputs, *rejects.outputs], _removals(state, changes))
        with suppress(ScalebookError):  # If this fails, the store is only larger.
            if changes.removed or state.dropped:
                self._files.keep_only_hashes({part.hashes for part in after.parts.values()})
        self._cache.save({file.input for file in after.files.values()})

    def _changer(self, state: TableState) -> TableChanger:
        return TableChanger(self._table, state, self._keys, self._files, self._spool, self.digests.workers)

    def _rejects_after(self, changes: Changes, drafts: Mapping[str, TableDraft]) -> PartitionRejects:
        dropped = self._state.dropped
        before = dropped or self._state.record
        rejects = PartitionRejects(
            before,
            before.rejects,
            self._files.folder,
            partial(self._names_in_rejects, before),
            self._rejects,
            self._staging,
            self._warn,
        )
        removed = {*changes.removed, *(dropped.files if dropped else ())}
        rejects.update(changes, removed, {name: draft.rejects for name, draft in drafts.items()})
        for path, scratch in rejects.drafts.items():
            self._staging.adopt(scratch, locate(path, self._files.folder).resolve())
        return rejects

    def _names_in_rejects(self, record: TableRecord, name: str, rejects: Location) -> list[str]:
        addresses = [Anchor(rejects.parent).recorded(record.address), *filter(None, [record.former_address])]
        return [partition_address(address, name) for address in addresses]

    def _publish(self, after: TableRecord, commit_rows: Callable[[], dict[str, str]]) -> None:
        fingerprints = after.fingerprints | commit_rows()
        # The rows are in. If the record cannot follow, the next job settles the one that was announced.
        with suppress(InputOutputError):
            self._files.settle(after.but(fingerprints=fingerprints))


def _output(record: TableRecord, partition: str, version: int | None, own_artifact: str) -> OutputFile:
    """The ledger knows a table by its partitions."""
    files, total = [record.files[name] for name in record.parts_in[partition]], record.total_of(partition)
    only_input = files[0].model_dump(include={"input", "input_sha256"}) if len(files) == 1 else {}
    # What was measured of a file that is spread over several partitions says nothing of any one of them.
    is_measured = all(len(record.parts[name].totals) == 1 for name in record.parts_in[partition])
    return OutputFile(
        path=partition_address(record.address, partition),
        sha256=total.sha256,
        rows=total.rows,
        partition=partition or None,
        rejected=sum(file.rejected for file in files),
        artifact=None if files[-1].artifact == own_artifact else files[-1].artifact,
        version=None if version is None else str(version),
        measured=Measured.over([(file.rows, file.measured) for file in files]) if is_measured else None,
        **only_input,
    )


def _removals(state: TableState, changes: Changes) -> list[Removal]:
    reasons = dict.fromkeys(state.dropped.parts_in if state.dropped else (), "the table was dropped")
    for name, (_, reason) in changes.removed.items():
        reasons |= dict.fromkeys(state.record.parts[name].totals, reason)
    return [
        Removal(
            path=partition_address(state.record.address, partition),
            sha256=state.present[partition].sha256 if partition in state.present else None,
            partition=partition or None,
            reason=reason,
        )
        for partition, reason in sorted(reasons.items())
    ]
