"""The verbs of the audit trail, as the methods of `Store`."""

import os
from collections.abc import Sequence
from datetime import date
from typing import Unpack

from scalebook.audit.log import log
from scalebook.audit.promote import promote
from scalebook.audit.trace import trace
from scalebook.audit.verify import verify
from scalebook.errors import ConfigError
from scalebook.files.locations import PathText, locate, path_text
from scalebook.parallel.threads import Execution
from scalebook.reports.difference import difference
from scalebook.running.job import ArtifactLike, Job, Result
from scalebook.running.movement import movement
from scalebook.running.request import LookFlags, Request
from scalebook.sources.file_source import FileSource
from scalebook.store.archive import Archive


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

    def _existing(self) -> Archive:
        return Archive.existing(self._address)

    def promote(
        self, artifact: ArtifactLike, alias: str, *, run_id: str | None = None, note: str | None = None
    ) -> Result:
        """Point name@alias at an artifact. To roll back, promote an older one."""
        if self._address is None:
            problem = "an alias lives in a store, and none is given"
            raise ConfigError(problem, "Give it with --store or SCALEBOOK_STORE.")
        with Job("promote", Archive(self._address), run_id=run_id, note=note) as job:
            return promote(job, artifact, alias)

    def log(
        self,
        *,
        name: str | None = None,
        artifact: ArtifactLike | None = None,
        run_id: str | None = None,
        since: str | date | None = None,
        until: str | date | None = None,
        limit: int | None = 1000,
    ) -> Result:
        """The newest `limit` entries that pass the filters, oldest first. None gives them all."""
        with Job("log", self._existing(), records=False) as job:
            return log(job, name, artifact, run_id, since, until, limit)

    def trace(self, file: PathText) -> Result:
        """The job, the constants and the training data behind a file, which is found by its digest."""
        with Job("trace", self._existing(), records=False) as job:
            return trace(job, file)

    def diff(
        self,
        a: ArtifactLike,
        b: ArtifactLike,
        *,
        data: PathText | None = None,
        **flags: Unpack[LookFlags],
    ) -> Result:
        """Which constants, coefficients and settings moved from `a` to `b`; and with `data`, which
        predictions.
        """
        request = Request.of("diff", flags, LookFlags)
        with Job("diff", Archive.given(self._address), request.execution, records=False) as job:
            old, new = job.load(a), job.load(b)
            changes = difference(old, new)
            if data:
                changes["predictions"] = movement(job, request, FileSource([path_text(data)]), old, new)
            return job.result(changes)

    def verify(
        self,
        artifact: ArtifactLike | None = None,
        *,
        head: str | None = None,
        trust: PathText | Sequence[PathText] | None = None,
        outputs: bool = False,
        under: PathText | None = None,
        recompute: bool = False,
        workers: int | None = None,
        scheduler: str | None = None,
    ) -> Result:
        """Check the ledger and every artifact. A check that fails raises IntegrityError."""
        needs_store = artifact is None or head or outputs or trust or self._address
        archive = self._existing() if needs_store else None
        with Job("verify", archive, Execution.of_job(workers, scheduler), records=False) as job:
            files = [trust] if isinstance(trust, str | os.PathLike) else trust or ()
            return verify(job, artifact, head, files, outputs, under, recompute)
