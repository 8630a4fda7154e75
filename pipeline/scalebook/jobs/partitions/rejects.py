"""A folder job's file of rejected rows, which keeps those of the partitions that earlier jobs issued."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from scalebook.apply.stream import REJECT_COLUMNS
from scalebook.apply.writer import Writer, format_of
from scalebook.design.checks import stamp_of
from scalebook.errors import ConfigError, file_access
from scalebook.jobs.partitions.listing import RejectsFile
from scalebook.phrases import counted, listed
from scalebook.read.columnar import IpcTable, readable
from scalebook.running.job import Job, full_path
from scalebook.storage import digest
from scalebook.storage.locations import Location, read_bytes
from scalebook.storage.staging import Staging


@dataclass(frozen=True)
class Rejected:
    """The rows that one input file lost, in an Arrow file."""

    partition: str
    rows: int
    path: Path


def update_rejects(
    job: Job,
    target: Location,
    recorded: Sequence[RejectsFile],
    fresh: Sequence[Rejected],
    replaced: Collection[str],
    staging: Staging,
) -> RejectsFile | None:
    """Draft the file, without the earlier rows of the `replaced` partitions. None if it needs no change."""
    assert job.artifact is not None
    with file_access("read", target):
        found = digest.of_file(target) if target.is_file() else None
    earlier = next((one for one in recorded if one.sha256 == found), None)
    if found and not earlier and not fresh:
        return None
    if earlier:
        before = list(earlier.partitions)
    else:
        before = _unaccounted(target) if found else []
        _warn_of_unlisted(job, target, before, recorded, replaced)
    kept = [(partition, rows) for partition, rows in before if partition not in replaced]
    if earlier and not fresh and kept == before:
        return None
    parts = list(_kept_rows(target, before, replaced)) if kept else []
    parts += [pl.scan_ipc(one.path, glob=False) for one in fresh]
    parts = parts or [pl.LazyFrame(schema=dict.fromkeys(REJECT_COLUMNS, pl.String))]
    rows = pl.concat(parts, how="diagonal_relaxed")
    with readable(str(target), "rejects"):
        dtypes = rows.collect_schema()
    names = [name for name in dtypes if name not in REJECT_COLUMNS]
    schema = {name: dtypes[name] for name in (*names, *REJECT_COLUMNS)}
    scaled = stamp_of(IpcTable(fresh[0].path, str(target)))["scaled"] if fresh else []
    stamp = {"artifact": job.artifact.id, "action": "reject", "scaled": scaled, "scalings": []}
    with Writer(target, staging.draft(target), schema, stamp) as writer:
        for batch in rows.collect_batches():
            ordered = pl.DataFrame([batch[name].cast(dtype) for name, dtype in writer.schema.items()])
            writer.write(writer.encode(ordered), batch.height)
        partitions = (*kept, *((one.partition, one.rows) for one in fresh))
        return RejectsFile(path=full_path(target), sha256=writer.close(), partitions=partitions)


def _warn_of_unlisted(
    job: Job,
    target: Location,
    unaccounted: Sequence[tuple[str, int]],
    recorded: Sequence[RejectsFile],
    replaced: Collection[str],
) -> None:
    """The file is not one that the list knows, or is absent."""
    noted = (name for one in recorded if one.path == full_path(target) for name, _ in one.partitions)
    if unaccounted:
        job.warn(
            f"{target} has {counted(unaccounted[0][1], 'row')} whose partitions are not known, so they stay "
            "until the file is deleted"
        )
    elif lost := dict.fromkeys(name for name in noted if name and name not in replaced):
        job.warn(
            f"{target} was removed or changed, so it starts again without the rows that were rejected "
            f"from {listed(lost)}. To set them aside again, delete those outputs"
        )


def _scanned(target: Location) -> pl.LazyFrame:
    source = target if isinstance(target, Path) else read_bytes(target)
    if format_of(target) == "csv":
        return pl.scan_csv(source, infer_schema=False, glob=False, raise_if_empty=False)
    scan = pl.scan_parquet if format_of(target) == "parquet" else pl.scan_ipc
    return scan(source, glob=False, hive_partitioning=False)


def _unaccounted(target: Location) -> list[tuple[str, int]]:
    """Rejects that the list does not know may be nowhere else. They go under a name that no partition has."""
    with suppress(pl.exceptions.PolarsError):
        rows = _scanned(target)
        count = sum(batch.height for batch in rows.collect_batches())
        if not count or set(REJECT_COLUMNS) <= set(rows.collect_schema()):
            return [("", count)] if count else []
    raise ConfigError(
        f"{target} is not a file of rejects as scalebook writes them, so new rows cannot be added to it",
        "Nothing was published. Move it away, or name another file with --rejects.",
    )


def _kept_rows(
    target: Location, partitions: Sequence[tuple[str, int]], replaced: Collection[str]
) -> Iterator[pl.LazyFrame]:
    rows = _scanned(target)
    # Each run of kept partitions is one slice.
    start = stop = 0
    for partition, count in partitions:
        if partition in replaced:
            yield rows.slice(start, stop - start)
            start = stop + count
        stop += count
    yield rows.slice(start, stop - start)
