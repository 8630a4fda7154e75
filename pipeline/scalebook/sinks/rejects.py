"""The rejects of jobs on partitions. Each row names the output that it was left out of, and goes with it."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import polars as pl

from scalebook.apply.encoder import REJECT_COLUMNS, REJECT_OUTPUT, REJECT_REASON, Encoder
from scalebook.apply.writer import Writer, format_of
from scalebook.design.checks import stamp_of
from scalebook.errors import ConfigError
from scalebook.files import digest
from scalebook.files.locations import Location, is_there, locate, read_bytes, relative
from scalebook.files.staging import Staging
from scalebook.phrases import listed
from scalebook.sinks.issued import Issued
from scalebook.sinks.listing import RejectsFile
from scalebook.sinks.sink import Changes
from scalebook.sources.columnar import IpcTable, readable
from scalebook.store.events import OutputFile


def existing_rejects(target: Location) -> pl.LazyFrame | None:
    """The rows of a file that is about to be replaced. Any other kind of file is refused."""
    if not is_there(target, as_folder=False):
        return None
    source = target if isinstance(target, Path) else read_bytes(target)
    with suppress(pl.exceptions.PolarsError):
        if format_of(target) == "csv":
            rows = pl.scan_csv(source, infer_schema=False, glob=False, raise_if_empty=False)
        elif format_of(target) == "jsonl":
            rows = _json_lines_as_text(read_bytes(target))
        else:
            scan = pl.scan_parquet if format_of(target) == "parquet" else pl.scan_ipc
            rows = scan(source, glob=False, hive_partitioning=False)
        columns = rows.collect_schema()
        if REJECT_REASON in columns and sum(batch.height for batch in rows.collect_batches()) >= 0:
            return rows
        if not columns:
            return None
    raise ConfigError(
        f"{target} is not a file of rejects as scalebook writes them, so it is left alone",
        "Nothing was published. Move it away, or name another file with --rejects.",
    )


def _json_lines_as_text(content: bytes) -> pl.LazyFrame:
    if not content:
        return pl.LazyFrame()
    first_line = content.partition(b"\n")[0]  # Each line that scalebook writes has all of the keys.
    return pl.scan_ndjson(content, schema=dict.fromkeys(pl.read_ndjson(first_line).columns, pl.String))


class PartitionRejects:
    def __init__(
        self,
        before: Issued,
        earlier: Sequence[RejectsFile],
        base: Location,
        owner: Callable[[str, Location], list[str]],
        named: Location | None,
        staging: Staging,
        warn: Callable[[str], None],
    ) -> None:
        """`named` is the job's --rejects, and the paths of those that `earlier` jobs named start at `base`.

        `owner` says what a file of rejects at some place calls an issued file, and then what it once did.
        """
        self._before, self._base, self._owner, self._staging, self._warn = before, base, owner, staging, warn
        self._named = named.resolve() if named else None
        self._records = {locate(record.path, base).resolve(): record for record in earlier}
        self.drafts: dict[str, Path] = {}  # by their paths as the listing has them
        self.outputs: list[OutputFile] = []

    @property
    def recorded(self) -> tuple[RejectsFile, ...]:
        return tuple(self._records.values())

    def update(
        self, changes: Changes, removed: Collection[str], set_aside: Mapping[str, Path | None]
    ) -> None:
        """`set_aside` has, for each file that was written, an Arrow file with its rejects."""
        had_rejects = [name for name, file in self._before.files.items() if file.rejected]
        # A file that is restored has the rejects that it had. They are written again only if the job can.
        restored = {name for name, (order, _) in changes.written.items() if order.purpose == "restore"}
        dropped = [name for name in had_rejects if name in removed and (self._named or name not in restored)]
        fresh = {
            name: path for name, path in set_aside.items() if path and changes.after.files[name].rejected
        }
        for target in dict.fromkeys([*self._records, *filter(None, [self._named])]):
            own = fresh if target == self._named else {}
            is_absent = not is_there(target, as_folder=False)
            lost = {self._before.partition_of(name) for name in had_rejects if name not in removed}
            if is_absent and self._records.pop(target, None) is not None and lost:
                self._warn(
                    f"{target} was removed, and with it rows that were rejected from {listed(sorted(lost))}. "
                    "To set them aside again, delete those outputs"
                )
            if own or (target == self._named if is_absent else dropped):
                self._rewrite(target, dropped, own, changes.artifact)

    def _rewrite(
        self, target: Location, dropped: Collection[str], fresh: Mapping[str, Path], artifact: str
    ) -> None:
        def owner(name: str) -> str:
            return self._owner(name, target)[0]

        parts = [pl.LazyFrame(schema=dict.fromkeys(REJECT_COLUMNS, pl.String))]
        if (earlier := existing_rejects(target)) is not None:
            if REJECT_OUTPUT not in earlier.collect_schema():
                earlier = earlier.with_columns(self._counted_owners(target, owner).alias(REJECT_OUTPUT))
            # A job that was killed before its commit may have left rejects of the fresh files.
            stale = [text for name in (*dropped, *fresh) for text in self._owner(name, target)]
            parts.append(earlier.filter(~pl.col(REJECT_OUTPUT).is_in(stale).fill_null(False)))
        for name, path in fresh.items():
            parts.append(pl.scan_ipc(path, glob=False).with_columns(pl.lit(owner(name)).alias(REJECT_OUTPUT)))
        rows = pl.concat(parts, how="diagonal_relaxed")
        with readable(str(target), "rejects"):
            dtypes = rows.collect_schema()
        schema = {name: dtypes[name] for name in sorted(dtypes, key=lambda name: name in REJECT_COLUMNS)}
        scaled = [
            name for path in list(fresh.values())[:1] for name in stamp_of(IpcTable(path, ""))["scaled"]
        ]
        stamp = {"artifact": artifact, "action": "reject", "scaled": scaled, "scalings": []}
        encoder, listed_path = (
            Encoder.for_file(format_of(target), schema, stamp),
            relative(target, self._base),
        )
        self.drafts[listed_path] = self._staging.scratch(target)
        with Writer(target, self.drafts[listed_path], encoder) as writer:
            for batch in rows.collect_batches():
                ordered = pl.DataFrame([batch[name].cast(dtype) for name, dtype in encoder.schema.items()])
                writer.write(encoder.encode(ordered), batch.height)
            self.outputs.append(
                OutputFile(path=str(target), sha256=writer.close(), rows=writer.rows, rejects=True)
            )
        self._records.pop(target, None)
        if writer.rows:
            self._records[target] = RejectsFile(path=listed_path)

    def _counted_owners(self, target: Location, owner: Callable[[str], str]) -> pl.Expr:
        """For a file whose rows do not say. Those that the listing cannot place stay until it is deleted."""
        record, files_of = self._records.get(target), self._before.by_partition()
        owners: list[str | None] = []
        for partition, count in (
            record.partitions if record and record.sha256 == digest.of_file(target) else ()
        ):
            files = files_of.get(partition, {})
            own: list[str | None] = [
                owner(name) for name, file in files.items() for _ in range(file.rejected)
            ]
            owners += own if len(own) == count else [None] * count
        return pl.lit(pl.Series(owners) if owners else None, pl.String)
