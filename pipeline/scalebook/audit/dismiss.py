"""Close a hold whose rows will never come, on the record."""

from contextlib import AbstractContextManager
from pathlib import Path

from scalebook.errors import ConfigError
from scalebook.files.journal import Journal
from scalebook.files.locations import PathText, is_table_address, is_there, locate
from scalebook.files.staging import Staging
from scalebook.phrases import listed
from scalebook.results import DismissResult
from scalebook.running.job import Job
from scalebook.running.lineage import Flow
from scalebook.sinks.folder import FolderSink
from scalebook.sinks.listing import listing_bytes, parse_listing
from scalebook.sinks.places import data_set_around, marker_of
from scalebook.store.archive import Archive
from scalebook.store.events import Dismissed, Hold
from scalebook.store.overview import overview_of
from scalebook.tables.addresses import table_at


def dismiss(job: Job, output: PathText, partition: str) -> DismissResult:
    archive = job.archive
    assert archive is not None
    partition = partition.rstrip("/")
    with job.unrecorded():
        if not str(job.options.get("note", "")).strip():
            raise ConfigError(
                "a dismissal needs a note", "Say why the rows will never come, with --note TEXT."
            )
        place, holds, without_hold = _holds_of(job, archive, output, partition)
        # The ledger and the output's own record each have holds that the other may lack, after an upgrade.
        state = overview_of(archive).outputs.get(archive.anchor.recorded(place))
        if state:
            job.name = state["name"]
            holds |= {name: Hold(**hold) for name, hold in state["held"].items()}
        if partition not in holds:
            others = f"Its open holds are {listed(sorted(holds))}. " if holds else ""
            raise ConfigError(
                f"{place} has no open hold on {partition}", f"{others}`scalebook status` lists them all."
            )
    job.begin(Flow())
    hold = Hold(**holds[partition].model_dump(include=set(Hold.model_fields)))
    with without_hold as staging:
        job.publish(staging, Dismissed(folder=place, hold=hold))
    return job.result(DismissResult, {"output": place, **hold.as_json()})


def _holds_of(
    job: Job, archive: Archive, output: PathText, partition: str
) -> tuple[str, dict[str, Hold], AbstractContextManager[Staging]]:
    """The data set's address, the holds in its own record, and the way to change that record."""
    if is_table_address(output):
        from scalebook.sinks.table_record import TableFiles

        files = TableFiles(archive, table_at(str(output), Path()))
        record = files.parse(files.get(TableFiles.CURRENT))
        return record.address, dict(record.held), files.without_hold(partition, job.warn)
    top = data_set_around(locate(output))[0]
    if not (top.name and is_there(marker_of(top), as_folder=False)):
        return str(top), {}, Staging()
    listing = parse_listing(listing_bytes(marker_of(top)), marker_of(top))
    sink = FolderSink(top, None, job.resources.enter_context(Journal()), archive, job.token, job.warn)
    return str(top), dict(listing.held), sink.without_hold(partition)
