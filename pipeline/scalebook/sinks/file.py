"""Files that take all of a delivery: one output, or a run's three, and perhaps a file of rejects."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from scalebook.apply.batches import REJECTS
from scalebook.apply.driver import Destination, Writers
from scalebook.apply.encoder import REJECT_OUTPUT, Encoder
from scalebook.apply.operations import Operation
from scalebook.apply.writer import Writer, format_of
from scalebook.errors import ConfigError
from scalebook.files.locations import Location
from scalebook.files.staging import Staging
from scalebook.sinks.rejects import existing_rejects
from scalebook.sinks.sink import Changes, Commit, Sink
from scalebook.sinks.steps import ReadOrder
from scalebook.sources.input import Input
from scalebook.store.archive import Archive
from scalebook.store.events import Applied, OutputFile, Published
from scalebook.store.outputs import current_outputs


class FileSink(Sink):
    """Its writers close with the stack."""

    def __init__(
        self,
        target: Location,
        rejects: Location | None,
        staging: Staging,
        stack: ExitStack,
        archive: Archive | None,
        is_dry: bool,
    ) -> None:
        super().__init__()
        self._target, self._rejects, self._staging, self._stack = target, rejects, staging, stack
        self._archive, self.is_dry, self.needs_versions = archive, is_dry, archive is not None
        self.opened: dict[str, Writer] = {}  # by route
        if rejects and rejects.resolve() == target.resolve():
            raise ConfigError(f"two outputs have the same path, {target}", "Give each its own path.")
        if rejects:
            _refuse_a_folder_jobs_rejects(rejects, archive)

    def was_accepted(self, versions: Callable[[], tuple[str, ...]]) -> bool:
        archive, path = self._archive, str(self._target.resolve())
        if archive is None:
            return False
        for entry in archive.ledger.mentioning(["accepted"], place=path):
            event = entry.event
            if isinstance(event, Published):
                is_same_file = path in (archive.place(entry, output.path) for output in event.outputs)
                if is_same_file and any(acceptance.inputs == versions() for acceptance in event.accepted):
                    return True
        return False

    def stage(self, order: ReadOrder) -> Destination:
        return Destination(self.writers) if self.writers else _OpensWriters(None, self)

    def open_writer(self, route: str, target: Location, encoder: Encoder) -> Writer:
        draft = None if self.is_dry else self._staging.draft(target)
        self.opened[route] = self._stack.enter_context(Writer(target, draft, encoder))
        return self.opened[route]

    def open_writers(self, inputs: Sequence[Input], operation: Operation) -> Mapping[str, Writer]:
        writers = {
            "": self.open_writer(
                "", self._target, Encoder.for_output(format_of(self._target), operation, inputs)
            )
        }
        return writers | self.open_rejects(inputs, operation)

    def open_rejects(self, inputs: Sequence[Input], operation: Operation) -> dict[str, Writer]:
        if self._rejects is None:
            return {}
        encoder = Encoder.for_rejects(format_of(self._rejects), operation, inputs)
        return {REJECTS: self.open_writer(REJECTS, self._rejects, encoder)}

    def close_writers(self) -> dict[str, OutputFile]:
        return {
            route: OutputFile(
                path=str(writer.target.resolve()),
                sha256=writer.close(),
                rows=writer.rows,
                rejects=route == REJECTS,
            )
            for route, writer in self.opened.items()
        }

    @contextmanager
    def commit(self, planned: Callable[[], Changes]) -> Iterator[Commit]:
        yield Commit(self._staging, list(self.close_writers().values()))


@dataclass(frozen=True)
class _OpensWriters(Destination):
    """An output's columns are known only when all of the inputs are open."""

    sink: FileSink | None = None

    @contextmanager
    def open(self, inputs: Sequence[Input], operation: Operation) -> Iterator[Writers]:
        assert self.sink is not None
        yield Writers(self.sink.open_writers(inputs, operation))


def _refuse_a_folder_jobs_rejects(rejects: Location, archive: Archive | None) -> None:
    """That file gathers the rows of many nights, and this job would replace it."""
    rows = existing_rejects(rejects)
    if rows is None:
        return
    path = str(rejects.resolve())
    # A file that version 0.2 wrote does not say so itself.
    recorded = current_outputs(archive, path).get(path, ()) if archive else ()
    from_folder = any(
        isinstance(entry.event, Applied) and entry.event.folder and file.rows for entry, file, _ in recorded
    )
    if from_folder or REJECT_OUTPUT in rows.collect_schema():
        raise ConfigError(f"{rejects} holds the rejects of a folder job", "Name another file with --rejects.")
