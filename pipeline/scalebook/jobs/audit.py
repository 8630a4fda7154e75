"""The verbs of the audit trail, as the methods of `Store`."""

import os
from collections.abc import Mapping, Sequence
from datetime import date
from typing import Annotated, Unpack

from scalebook.audit.dismiss import dismiss
from scalebook.audit.log import log
from scalebook.audit.promote import promote, rollback
from scalebook.audit.status import status
from scalebook.audit.trace import trace
from scalebook.audit.verify import verify
from scalebook.errors import ConfigError
from scalebook.files.locations import PathText, locate
from scalebook.options import (
    DiffOptions,
    EntryOptions,
    Flag,
    JobInput,
    PromoteOptions,
    TimeOptions,
    VerifyOptions,
    argument,
    output_flag,
    verb,
)
from scalebook.reports.difference import difference
from scalebook.results import (
    DiffResult,
    DismissResult,
    LogResult,
    PromoteResult,
    RollbackResult,
    StatusResult,
    TraceResult,
    VerifyResult,
)
from scalebook.running.job import ArtifactArgument, ArtifactLike, Job
from scalebook.running.movement import movement
from scalebook.store.archive import Archive, is_alias


class Store:
    """A store's folder or address (default: SCALEBOOK_STORE). Each method gives what its command prints with
    --json.

    It can be passed wherever a job takes `store`. With no folder, `diff` and `verify` still work on files.
    """

    def __init__(self, folder: PathText | None = None) -> None:
        given = folder or os.environ.get("SCALEBOOK_STORE")
        self._address = str(locate(given)) if given else None

    def __repr__(self) -> str:
        return f"Store({self._address!r})"

    def __fspath__(self) -> str:
        if self._address is None:
            raise ConfigError("this Store has no folder", "Give it one, or set SCALEBOOK_STORE.")
        return self._address

    def _job(self, action: str, options: Mapping[str, object], needs_entries: bool = True) -> Job:
        if needs_entries:
            Archive.existing(self._address)
        records = action in ("promote", "rollback", "dismiss")
        return Job.of(action, {**options, "store": self._address}, records)

    @verb
    def status(
        self, output: Annotated[PathText | None, output_flag("FILE", "Write an HTML page too.")] = None
    ) -> StatusResult:
        """The aliases; and for each output its last success, its partitions and its open holds.

        Unlike the command, it raises nothing while a hold is open: see `open_holds` in the result.
        """
        with self._job("status", {}) as job:
            return status(job, output)

    @verb
    def dismiss(
        self,
        output: Annotated[PathText, argument("OUTPUT", "The folder or table, as its job names it.")],
        partition: Annotated[str, argument("PARTITION", "As status names it, such as day=2027-01-02.")],
        *,
        note: Annotated[str, Flag("For the ledger: why the rows will never come.")],
    ) -> DismissResult:
        """Close a hold whose rows will never come. If they are still delivered, the next job holds them."""
        with self._job("dismiss", {"note": note or ""}) as job:
            return dismiss(job, output, partition)

    @verb
    def promote(
        self,
        artifact: ArtifactArgument,
        alias: Annotated[str, argument("ALIAS", "Such as production.")],
        *,
        check: Annotated[
            JobInput | None,
            Flag("Refuse it if it is clearly worse than the incumbent on these rows.", "DATA"),
        ] = None,
        effective: Annotated[
            str | date | None, Flag("It is in force from this date or time, in UTC. Default: now.", "TIME")
        ] = None,
        accept: Annotated[bool, Flag("Promote what would be refused. That is recorded.")] = False,
        **options: Unpack[PromoteOptions],
    ) -> PromoteResult:
        """Point name@alias at an artifact. One that is worse, or ten times off, raises DriftError."""
        if self._address is None:
            problem = "an alias lives in a store, and none is given"
            raise ConfigError(problem, "Give it with --store or SCALEBOOK_STORE.")
        with self._job("promote", {**options, "accept": accept}, needs_entries=False) as job:
            return promote(job, artifact, alias, check, effective)

    @verb
    def rollback(
        self,
        alias: Annotated[str, argument("NAME@ALIAS", "Such as motor@production.")],
        **options: Unpack[EntryOptions],
    ) -> RollbackResult:
        """Go back to the artifact before. The result's `issued` has what the withdrawn one issued."""
        with self._job("rollback", options) as job:
            return rollback(job, alias)

    @verb
    def log(
        self,
        *,
        name: Annotated[str | None, Flag("Only artifacts of this name.")] = None,
        artifact: Annotated[ArtifactLike | None, Flag("Only this artifact.", "ARTIFACT")] = None,
        run_id: Annotated[str | None, Flag("Only this run, with its retries.")] = None,
        since: Annotated[str | date | None, Flag("From this date or time, in UTC.", "DATE")] = None,
        until: Annotated[str | date | None, Flag("Up to and including this date or time.", "DATE")] = None,
        limit: Annotated[
            int | None, Flag("The newest N entries. Default: 50, or 1,000 as JSON.", "N")
        ] = 1000,
        **options: Unpack[TimeOptions],
    ) -> LogResult:
        """The newest `limit` entries that pass the filters, oldest first. None gives them all."""
        with self._job("log", options) as job:
            return log(job, name, artifact, run_id, since, until, limit)

    @verb
    def trace(
        self,
        file: Annotated[PathText, argument("FILE", "An output, under any name; or a table.")],
        *,
        partition: Annotated[
            Sequence[str] | str,
            Flag("Of a table, such as day=2027-01-02. Repeat for more keys.", "KEY=VALUE"),
        ] = (),
    ) -> TraceResult:
        """The job, the constants and the training data behind an output, which is found by its digest."""
        with self._job("trace", {}) as job:
            return trace(job, file, [partition] if isinstance(partition, str) else partition)

    @verb
    def diff(
        self,
        a: Annotated[ArtifactLike, argument("A", "The older artifact.")],
        b: Annotated[ArtifactLike, argument("B", "The newer one.")],
        *,
        data: Annotated[JobInput | None, Flag("Also show how these rows' predictions move.", "INPUT")] = None,
        **options: Unpack[DiffOptions],
    ) -> DiffResult:
        """Which constants, coefficients and settings moved; and with `data`, which predictions."""
        with self._job("diff", options, needs_entries=False) as job:
            # With --as-of, one of the two may be named by its id or its file.
            old, new = (
                job.load(side) if is_alias(side) or not (is_alias(a) or is_alias(b)) else job.load_fixed(side)
                for side in (a, b)
            )
            changes = difference(old, new)
            if data is not None:
                changes["predictions"] = movement(job, data, old, new)
            return job.result(DiffResult, changes)

    @verb
    def verify(
        self,
        artifact: Annotated[ArtifactLike | None, argument("[ARTIFACT]", "Recompute only this one.")] = None,
        *,
        head: Annotated[
            str | None, Flag("A head printed earlier, which must be in the chain.", "HASH")
        ] = None,
        trust: Annotated[
            PathText | Sequence[PathText] | None,
            Flag("Require a signature by one of these public keys.", "FILE"),
        ] = None,
        outputs: Annotated[bool, Flag("Check that issued files are in place, unaltered.")] = False,
        under: Annotated[PathText | None, Flag("With --outputs: only those in this folder.", "PATH")] = None,
        recompute: Annotated[bool, Flag("Check the sources, and derive the constants again.")] = False,
        **options: Unpack[VerifyOptions],
    ) -> VerifyResult:
        """Check the ledger and every artifact. A check that fails raises IntegrityError."""
        needs_entries = bool(artifact is None or head or outputs or trust or self._address)
        with self._job("verify", options, needs_entries) as job:
            files = [trust] if isinstance(trust, str | os.PathLike) else trust or ()
            return verify(job, artifact, head, files, outputs, under, recompute)
