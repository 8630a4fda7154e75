"""Write each part's rows to a file of its own, where they wait for the commit."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from scalebook.apply.batches import REJECTS
from scalebook.apply.driver import Destination, Writers
from scalebook.apply.encoder import Encoder
from scalebook.apply.operations import Operation
from scalebook.apply.writer import Writer, format_of
from scalebook.errors import DataError
from scalebook.files.locations import Location
from scalebook.sources.input import Input
from scalebook.sources.names import folded


@dataclass(frozen=True)
class PartDraft:
    target: Location
    keys: Sequence[str]  # those in its path
    path: Path | None  # None in a dry run
    sets_rows_aside: bool
    rejects: Path | None


@dataclass(frozen=True)
class PartDrafts(Destination):
    """It can be sent to a cluster's worker."""

    drafts: Mapping[str, PartDraft] = field(default_factory=dict)  # by the label of each part
    is_for_each_part = True

    @contextmanager
    def open(self, inputs: Sequence[Input], operation: Operation) -> Iterator[Writers]:
        (opened,) = inputs
        draft = self.drafts[opened.label]
        in_path = [name for name in opened.from_path if folded(name) in map(folded, draft.keys)]
        refuse_scaled_keys([*in_path, *draft.keys], opened, operation)
        with ExitStack() as stack:
            encoder = Encoder.for_output(format_of(draft.target), operation, inputs, omit=in_path)
            writers = {"": stack.enter_context(Writer(draft.target, draft.path, encoder))}
            if draft.sets_rows_aside:
                encoder = Encoder.for_rejects("ipc", operation, inputs)
                writers[REJECTS] = stack.enter_context(Writer(draft.target, draft.rejects, encoder))
            yield Writers(writers, finish=writers[""].close)
            if draft.sets_rows_aside and writers[REJECTS].rows:
                writers[REJECTS].close()


def refuse_scaled_keys(keys: Collection[str], opened: Input, operation: Operation) -> None:
    """A partition is known by its keys' raw values. In a folder, readers take those over the file's own."""
    if clashes := [name for name in operation.changes(opened.schema)[1] if name in keys]:
        raise DataError(
            f"the column {clashes[0]} is in the path of {opened.label}, where it cannot be scaled",
            "Write one file instead, or list the column under columns.categorical.",
        )
