"""Choose the sink for a job's output, and refuse a place where the output would do harm."""

from pathlib import Path

from scalebook.apply.writer import FORMATS, format_of
from scalebook.errors import ConfigError
from scalebook.files.journal import Journal
from scalebook.files.locations import Location, is_table_address, is_there, locate
from scalebook.files.staging import Staging
from scalebook.running.job import ArtifactLike, Job, artifact_files
from scalebook.sinks import places
from scalebook.sinks.file import FileSink
from scalebook.sinks.folder import FolderSink
from scalebook.sinks.sink import Sink
from scalebook.sources.source import Source
from scalebook.tables.addresses import table_at


def open_sink(job: Job, reference: ArtifactLike, source: Source, output: str) -> Sink:
    assert job.artifact is not None
    inputs: list[Location | str] = [*artifact_files(reference), *(str(file.real) for file in source.files)]
    if is_table_address(output):
        return _table_sink(job, source, output, inputs)
    target = locate(output)
    if not source.is_one_file and _names_a_folder(output, target):
        journal = job.resources.enter_context(Journal(inputs))
        places.check_folder(target, source, job.rejects, job.artifact)
        _check_files(job, [job.rejects], source, journal)
        return FolderSink(
            target, job.rejects, journal, job.archive, job.token if job.records else None, job.warn
        )
    for option in ("prune", "keep_issued", "backfill_from", "as_of_key"):
        if job.options.get(option):
            raise ConfigError(
                f"--{option.replace('_', '-')} is for a folder of partitions, and {target} is one file",
                "Leave it out, or give a folder as the input and as -o.",
            )
    staging = job.resources.enter_context(Staging(inputs))
    _check_files(job, [target, job.rejects], source, staging)
    return FileSink(target, job.rejects, staging, job.resources, job.archive, not job.records)


def _table_sink(job: Job, source: Source, output: str, inputs: list[Location | str]) -> Sink:
    from scalebook.sinks.table import TablePublication, TableSink

    table = table_at(output, Path())
    if job.archive is None:
        raise ConfigError(
            f"writing to the table {table.address} needs a store, which records whose its rows are",
            "Give the store's folder or address with --store or SCALEBOOK_STORE.",
        )
    places.check_table(table, source)
    staging = job.resources.enter_context(TablePublication(inputs))
    _check_files(job, [job.rejects], source, staging)
    token = job.token if job.records else None
    return TableSink(table, source, job.rejects, staging, job.archive, token, job.resources, job.warn)


def _check_files(job: Job, files: list[Location | None], source: Source, staging: Staging) -> None:
    for file in filter(None, files):
        format_of(file)
        staging.check(file)
        places.check_outside_input(file, source.place)
        places.check_file(file, job.artifact)


def _names_a_folder(written: str, output: Location) -> bool:
    if written.endswith("/") or not output.suffix:
        return True
    return output.suffix.lower() not in FORMATS and ("=" in output.name or is_there(output, as_folder=True))
