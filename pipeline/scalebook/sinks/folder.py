"""A folder of partitions, here or in a bucket, with one output file for each part."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path, PurePosixPath

from scalebook.apply.driver import Destination
from scalebook.apply.writer import FORMATS
from scalebook.errors import ConfigError, ScalebookError
from scalebook.files import digest
from scalebook.files.data_file import DataFile, is_hidden, keys_in, partition_of
from scalebook.files.journal import Journal, waiting_beside
from scalebook.files.locations import (
    Location,
    files_under,
    is_there,
    locate,
    relative,
    state_of,
)
from scalebook.files.staging import Staging, write_file
from scalebook.phrases import listed
from scalebook.sinks.digest_cache import DigestCache, cache_in
from scalebook.sinks.drafts import PartDraft, PartDrafts
from scalebook.sinks.issued import Issued, IssuedFile, Maker
from scalebook.sinks.listing import Listing, Pending, from_ledger, listing_bytes, parse_listing
from scalebook.sinks.places import data_set_around, marker_of
from scalebook.sinks.rejects import PartitionRejects
from scalebook.sinks.sink import Changes, Commit, Sink
from scalebook.sinks.steps import ReadOrder
from scalebook.sources.file_source import FilePart
from scalebook.sources.formats import may_be_data
from scalebook.sources.source import Part
from scalebook.store.archive import Archive
from scalebook.store.events import OutputFile, Removal
from scalebook.store.overview import overview_of


class FolderSink(Sink):
    """A job on `out/day=1` and one on `out` write the same data set, `out`."""

    needs_versions = True

    def __init__(
        self,
        folder: Location,
        rejects: Location | None,
        journal: Journal,
        archive: Archive | None,
        job: str | None,
        warn: Callable[[str], None],
    ) -> None:
        """`job` is the token of the job's entry in the ledger. Without one, this is a dry run."""
        self._top, self.scope = data_set_around(folder)
        beside = self._top.with_name(f".{self._top.name}.digests.json")
        self._cache = DigestCache(cache_in(archive, str(self._top)) if archive else beside)
        super().__init__(digests=self._cache.digests, data_set=str(self._top), rename=self._name_for)
        self._rejects, self._journal, self._archive, self._job, self._warn = (
            rejects,
            journal,
            archive,
            job,
            warn,
        )
        self._marker = marker_of(self._top)
        self._drafts: dict[tuple[Part, Maker], PartDraft] = {}
        self._content: bytes | None = None  # of the listing, when it was last read
        self._stored: Listing | None = None
        self._listing = Listing(complete=True, files={})  # as the folder and the ledger amend it
        self._amended: Listing | None = None  # what was stored when that was made
        self.is_dry = job is None
        self.is_shared = isinstance(self._top, Path)

    def _name_for(self, inner: str) -> str:
        """Parquet, CSV, JSON Lines and Arrow keep their format, and the others become Parquet."""
        name = f"{self.scope}/{inner}".removeprefix("/")
        if (
            name.lower().endswith(tuple(FORMATS))
            or not may_be_data(name)
            or is_hidden(name.rpartition("/")[2])
        ):
            return name
        path = PurePosixPath(name)
        return str((path.with_suffix("") if path.suffix.lower() == ".gz" else path).with_suffix(".parquet"))

    @property
    def _shelf(self) -> Location:
        """Beside the data set, where no scan sees it, unless that is another file system."""
        scopes = [PurePosixPath(self.scope), *PurePosixPath(self.scope).parents]
        places = [self._top / str(scope) for scope in scopes] if isinstance(self._top, Path) else []
        mount = next((place for place in places if Path(str(place)).is_mount()), None)
        return (mount or self._top.parent) / f".{self._top.name}.staged"

    @contextmanager
    def turn(self) -> Iterator[None]:
        if self.is_dry:
            yield
            return
        with self._journal.turn(self._top.parent, self._top.name, self._warn):
            # Only in its turn can a job know that whoever left work unfinished is not still at it.
            self._adopt_a_recorded_journal()
            self._finish_earlier_job(self._read_listing())
            yield

    @contextmanager
    def without_hold(self, partition: str) -> Iterator[Staging]:
        """In its turn. The list changes when the caller publishes what this gives."""
        with self.turn():
            listing = self._read_listing()
            if partition in listing.held:
                held = {name: hold for name, hold in listing.held.items() if name != partition}
                content = listing.model_copy(update={"held": held}).to_bytes(self._marker)
                self._journal.describe(self._marker, bytes, content)
            yield self._journal

    def _read_listing(self) -> Listing:
        content = listing_bytes(self._marker)
        if self._stored is None or content != self._content:
            self._content, self._stored = content, parse_listing(content, self._marker, self._archive)
        return self._stored

    def issued(self) -> Issued:
        stored = self._read_listing()
        if stored is self._amended:
            return self._listing
        self._amended = stored
        names = files_under(self._top)
        self._present = {name: names[name] for name in names if _is_output(name)}
        self._listing, self._deleted = stored, list[str]()
        if stored.files and not names and not stored.pending and not is_there(self._top, as_folder=True):
            # Deleting the whole folder is the way to start afresh.
            self._listing = Listing(complete=True, files={}, rejects=stored.rejects)
            self._deleted = list(stored.files)
        files = self._listing.files
        is_lacking = self._content is None or any(not file.input_sha256 for file in files.values())
        if self._archive and self._present and is_lacking:
            unknown = self._present.keys() - {name for name, file in files.items() if file.input_sha256}
            recovered = from_ledger(self._archive, self._top, unknown)
            held = stored.held
            if self._content is None:
                held = overview_of(self._archive).lasting_holds(str(self._top))
            self._listing = self._listing.model_copy(update={"files": files | recovered, "held": held})
        self._strays = defaultdict(list)
        for name in sorted(self._present.keys() - self._listing.files.keys() - set(self._unfinished.removed)):
            self._strays[partition_of(name)].append(name)
        if strays := [name for names in self._strays.values() for name in names if self.covers(name)]:
            self._warn(f"no job is known to have written these files in {self._top}: {listed(strays)}")
        return self._listing

    @property
    def _unfinished(self) -> Pending:
        """In a job's turn, nothing is unfinished."""
        return self._listing.pending or Pending()

    def _adopt_a_recorded_journal(self) -> None:
        """A job that was killed just after its entry in the ledger has promised its files."""
        waiting = waiting_beside(self._marker)
        content = listing_bytes(waiting)
        if content is None:
            return
        pending = parse_listing(content, waiting).pending
        if self._archive and pending and pending.job and any(self._archive.history([pending.job])):
            self._journal.finish({self._marker: waiting}, ())
        else:
            self._journal.finish({}, [waiting])

    def _finish_earlier_job(self, stored: Listing) -> None:
        pending = stored.pending
        if pending:
            self._journal.finish(self._moves(pending), [self._top / name for name in pending.removed])
            self._stored = stored.model_copy(update={"complete": True, "pending": None})
            self._content = self._stored.to_bytes(self._marker)
            write_file(self._marker, self._content)
            if self._archive and pending.job:
                self._archive.end_publishing(pending.job)
            self._warn(
                f"a job on {self._top} had stopped while it was publishing, and this one finished that"
            )
        self._tidy(pending.removed if pending else ())

    def _moves(self, pending: Pending) -> dict[Location, Location]:
        """For each file, where it waits."""
        shelf = self._top.parent / (pending.shelf or "")
        moves = {self._top / name: shelf / digest.of_value([pending.job, name]) for name in pending.written}
        for path in pending.rejects:
            target = locate(path, self._top.parent).resolve()
            moves[target] = waiting_beside(target)
        return moves

    def _tidy(self, removed: Sequence[str]) -> None:
        """Clear away what a job staged and never announced, and the folders that are now empty."""
        with suppress(OSError):
            for waiting in files_under(self._shelf).values():
                waiting.unlink(missing_ok=True)
        folders = [self._top / str(parent) for name in removed for parent in PurePosixPath(name).parents[:-1]]
        for folder in (self._shelf, *folders):
            with suppress(OSError):
                if isinstance(folder, Path):
                    folder.rmdir()

    def _digest(self, name: str) -> str:
        location = self._present[name]
        return self.digests.of(location, f"{self.data_set}/{name}", state_of(location))

    def damage(self, name: str, file: IssuedFile) -> str | None:
        if self._listing.pending and name in self._listing.pending.written:
            return None
        if name not in self._present:
            return "missing"
        return None if self._digest(name) == file.sha256 else "altered"

    def as_part(self, name: str) -> Part | None:
        return FilePart.of(DataFile(self._present[name], name)) if name in self._present else None

    def obstacle(self, partition: str, digests: Mapping[str, str | None]) -> ScalebookError | None:
        """A file of unknown origin may only be taken over, if it is just what the job would write."""
        for name in self._strays.get(partition, ()):
            if name not in digests or digests[name] not in ("", self._digest(name)):
                return ConfigError(
                    f"{self._top / name} is not known to come from any job, and is in the way of {partition}",
                    f"Move it away. If a job did write it, delete {self._marker} and give the store.",
                )
        return None

    def stage(self, order: ReadOrder) -> Destination:
        folder = self._shelf.parent if isinstance(self._shelf, Path) else None
        sets_rows_aside = bool(self._rejects) or order.purpose == "restore"
        drafts = {}
        for part in order.partition.parts:
            target = self._top / part.name
            path = None if self.is_dry else self._journal.scratch(target, folder)
            aside = self._journal.scratch(target, folder) if path and self._rejects else None
            draft = PartDraft(target, list(keys_in(part.name)), path, sets_rows_aside, aside)
            drafts[part.label] = self._drafts[part, order.maker] = draft
        return PartDrafts(None, drafts)

    @contextmanager
    def commit(self, planned: Callable[[], Changes]) -> Iterator[Commit]:
        assert self._stored is not None
        journal, changes = self._journal, planned()
        removed = {name: (partition_of(name), "the folder was deleted") for name in self._deleted} | dict(
            changes.removed
        )
        removals = [
            Removal(
                path=f"{self._top}/{name}",
                sha256=self._digest(name) if name in self._present else None,
                partition=partition,
                reason=reason,
            )
            for name, (partition, reason) in sorted(removed.items())
        ]
        drafts = {name: self._drafts[part, order.maker] for name, (order, part) in changes.written.items()}
        rejects = PartitionRejects(
            self._stored,
            self._stored.rejects,
            self._top.parent,
            lambda name, target: [relative(self._top / name, target.parent)],
            self._rejects,
            journal,
            self._warn,
        )
        rejects.update(changes, removed, {name: draft.rejects for name, draft in drafts.items()})
        pending = Pending(
            shelf=relative(self._shelf, self._top.parent),
            written=tuple(changes.written),
            removed=tuple(name for name in removed if name not in changes.written),
            rejects=tuple(rejects.drafts),
            job=self._job,
        )
        scratches = [*(draft.path for draft in drafts.values()), *rejects.drafts.values()]
        for (target, waiting), scratch in zip(self._moves(pending).items(), scratches, strict=True):
            journal.add(Path(str(scratch)), waiting, target)
        for name in pending.removed:
            journal.remove(self._top / name)
        listing = Listing.model_construct(**dict(changes.after), complete=True, rejects=rejects.recorded)
        if not journal.is_empty or dict(listing) != dict(self._stored):
            unfinished = listing.model_copy(update={"complete": False, "pending": pending})
            journal.describe(
                self._marker, partial(unfinished.to_bytes, self._marker), listing.to_bytes(self._marker)
            )
        outputs = [self._output(name, changes) for name in changes.written]
        yield Commit(journal, [*outputs, *rejects.outputs], removals)
        self._tidy(pending.removed)
        with suppress(ScalebookError):  # Without the digests, the next job is only slower.
            self._save_digests(changes)

    def _save_digests(self, changes: Changes) -> None:
        files = changes.after.files
        for name in changes.written:
            self.digests.note(f"{self._top}/{name}", state_of(self._top / name), files[name].sha256)
        addresses = {f"{self.data_set}/{name}" for name in files} | {
            str(file.input) for file in files.values()
        }
        # Without a store they would be one more file beside the output, which only downloads are worth.
        if self._archive or any("://" in address for address in addresses):
            self._cache.save(addresses)

    def _output(self, name: str, changes: Changes) -> OutputFile:
        file = changes.after.files[name]
        return OutputFile(
            path=f"{self._top}/{name}",
            partition=changes.after.partition_of(name),
            artifact=None if file.artifact == changes.artifact else file.artifact,
            measured=file.measured,
            **file.model_dump(include={"sha256", "rows", "rejected", "input", "input_sha256", "where"}),
        )


def _is_output(name: str) -> bool:
    return name.lower().endswith(tuple(FORMATS)) and not any(map(is_hidden, name.split("/")))
