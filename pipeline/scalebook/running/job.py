"""What every job does at its start and its end, whether it succeeds or not."""

import logging
import os
import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar, cast

from scalebook.artifact.artifact import Artifact
from scalebook.config import Reading
from scalebook.errors import ConfigError, InputOutputError, ScalebookError
from scalebook.files.locations import Location, PathText, is_table_address, locate
from scalebook.files.remote import downloads
from scalebook.files.staging import Staging, uninterrupted
from scalebook.options import ApplyOptions, ReadingOptions, argument
from scalebook.parallel.threads import Execution
from scalebook.phrases import without_cells
from scalebook.results import JobResult
from scalebook.running import lineage
from scalebook.sources.opening import Opener
from scalebook.sources.source import Part
from scalebook.store.archive import Archive, Resolved, is_alias, is_reference, load_from, needs_alias
from scalebook.store.events import Applied, Dismissed, Heading, InputFile, Made, Outcome, Promoted, Stopped
from scalebook.store.overview import keep_up
from scalebook.store.timeline import Vantage
from scalebook.store.times import moment
from scalebook.wording import worded

# An artifact itself, its file, or an id prefix or name@alias in the store.
ArtifactLike = Artifact | PathText
ArtifactArgument = Annotated[
    ArtifactLike, argument("ARTIFACT", "A file; or an id prefix, name@latest or name@alias.")
]
Result = TypeVar("Result", bound=JobResult)
_LOG = logging.getLogger("scalebook")


def full_path(location: lineage.DataSet) -> str:
    return location if isinstance(location, str) else str(location.resolve())


def input_file(part: Part, sha256: str | None = None, role: str | None = None) -> InputFile:
    return InputFile(path=part.origin, sha256=sha256, role=role, **part.own_version())


def artifact_files(artifact: ArtifactLike) -> list[Location]:
    """The file that it was loaded from, if any, which no output may replace."""
    return [] if isinstance(artifact, Artifact) or is_reference(artifact) else [locate(artifact)]


def reference_text(artifact: ArtifactLike) -> str:
    return artifact.id if isinstance(artifact, Artifact) else os.fspath(artifact)


def _stop_reason(error: BaseException) -> str:
    return without_cells(error.problem) if isinstance(error, ScalebookError) else type(error).__name__


@dataclass
class Job:
    """A context in which a job runs. If the job stops, the ledger says why."""

    action: str
    archive: Archive | None = None
    options: ApplyOptions = field(default_factory=ApplyOptions)  # A verb takes some of these.
    records: bool = True  # false for a job that only looks
    # Filled in as they become known, so that a refusal's entry has them too.
    artifact: Artifact | None = None
    name: str | None = None
    output: str | None = None  # the file, folder or table that it issues rows to
    inputs: list[InputFile] = field(default_factory=list)
    overrides: dict[str, Any] = field(default_factory=dict)  # of a config's keys
    warnings: list[str] = field(default_factory=list)
    resources: ExitStack = field(default_factory=ExitStack)  # closed when the job ends
    flow: lineage.Flow = field(default_factory=lineage.Flow)
    token: str = field(default_factory=lambda: secrets.token_hex(8))
    _head: str | None = None  # the hash of this job's entry
    _number: int = 0  # of that entry, once the job has published
    _lineage: lineage.Lineage | None = None
    _has_ended: bool = False

    @classmethod
    def of(cls, action: str, options: Mapping[str, object], records: bool = True) -> Self:
        """With the store that the options name, or else that of SCALEBOOK_STORE."""
        typed = cast(ApplyOptions, options)
        return cls(action, Archive.given(typed.get("store")), typed, records and not typed.get("dry_run"))

    def __post_init__(self) -> None:
        self.execution = Execution.of_job(self.options.get("workers"), self.options.get("scheduler"))
        self.run_id = self.options.get("run_id")
        as_of = self.options.get("as_of")
        self.as_of = None if as_of is None else moment(as_of, "--as-of")
        reading = {key: value for key, value in self.options.items() if key in ReadingOptions.__annotations__}
        self.reading_flags: dict[str, Any] = {
            "missing_values" if key == "missing_value" else key: value for key, value in reading.items()
        }
        self.assumes_raw = self.options.get("assume_raw", False)  # or scaled, for the inverse
        self.rejects = locate(rejects) if (rejects := self.options.get("rejects")) else None

    @property
    def partition_by(self) -> tuple[str, ...]:
        given = self.options.get("partition_by") or ()
        return (given,) if isinstance(given, str) else tuple(dict.fromkeys(given))

    def opener(self) -> Opener:
        only_reads = not any(map(is_table_address, self.flow.outputs))
        return Opener(self.resources, Path(), self.partition_by, (), self.execution.workers, only_reads)

    def reading(self, stored: Reading | None = None) -> Reading:
        return (stored or Reading()).overridden(**self.reading_flags)

    def __enter__(self) -> Self:
        self.resources.enter_context(downloads())
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.resources.close()
        stopped = error
        if isinstance(error, OSError):
            error = InputOutputError(str(error), "Check the paths and their permissions, then try again.")
        if error is not None:
            self._record_stop(error)
        if isinstance(error, ScalebookError) and self._head:
            error.details["head"] = self._head
        if self.archive and self._number:
            keep_up(self.archive, self._number)
        self._end_lineage(error)
        if error is not None and error is not stopped:
            raise error from stopped

    def begin(self, flow: lineage.Flow) -> None:
        """Call this once it is known what the job will read and write, and before the work."""
        self.flow = flow
        if self.archive and self.records:
            self.archive.ledger.prepare()
        self._start_lineage()

    def _start_lineage(self) -> None:
        if self._lineage is None and self.records and lineage.is_configured():
            name = self.artifact.config.name if self.artifact else self.name
            self._lineage = lineage.Lineage(".".join(filter(None, [name, self.action])))
            self._lineage.emit("START", self.flow, self._lineage_facts())

    def _end_lineage(self, error: BaseException | None) -> None:
        self._start_lineage()
        if self._lineage is None:
            return
        state, facts = "COMPLETE", self._lineage_facts()
        if error is not None:
            state = "FAIL" if isinstance(error, Exception) else "ABORT"
            facts["error"] = _stop_reason(error)
        self._lineage.emit(state, self.flow, facts)
        failure = self._lineage.failure()
        if failure:
            self.warn(f"OpenLineage events were not sent: {failure}")

    def _lineage_facts(self) -> dict[str, Any]:
        return {
            "artifact": self.artifact.id if self.artifact else None,
            "head": self.head(),
            "store": full_path(self.archive.folder) if self.archive else None,
            "runId": self.run_id,
        }

    def head(self) -> str | None:
        """The hash of this job's entry, or else of the ledger's last."""
        if self._head is None and self.archive:
            with suppress(ScalebookError):  # A job that does not need the ledger does not fail with it.
                return self.archive.ledger.head()
        return self._head

    def load(
        self, artifact: ArtifactLike, output: lineage.DataSet | None = None, is_retry: bool = True
    ) -> Artifact:
        """An alias is resolved once, so a move during the job is ignored.

        So is a move before a retry, which is a job with the same run id and the same output.
        """
        with self.unrecorded(when="as_of" in self.options):
            if is_alias(artifact) and self.archive:
                self.name = artifact.partition("@")[0]
                artifact = self._resolved(self.archive, artifact, output, is_retry)
            elif self.as_of and not is_alias(artifact):
                raise needs_alias("--as-of")
        return self.load_fixed(artifact)

    def load_fixed(self, artifact: ArtifactLike) -> Artifact:
        self.artifact = artifact if isinstance(artifact, Artifact) else load_from(self.archive, artifact)
        return self.artifact

    def _resolved(self, archive: Archive, alias: str, output: lineage.DataSet | None, is_retry: bool) -> str:
        resolve = partial(archive.resolve, alias, self.as_of)
        first = self.as_first_tried(alias, output, is_retry, resolve)
        if self.run_id and is_retry:
            with suppress(ScalebookError):  # A retry does not depend on what has been promoted since.
                if first != resolve():
                    self.warn(
                        f"{alias} has moved since run {self.run_id} began, so this retry uses {first[:12]}"
                    )
        return first

    def as_first_tried(
        self,
        alias: str,
        output: lineage.DataSet | None,
        is_retry: bool,
        resolve: Callable[[Vantage], Resolved],
    ) -> Resolved:
        assert self.archive is not None
        if not (self.run_id and is_retry):
            return resolve(Vantage.present(self.archive.ledger))
        place = [self.archive.anchor.recorded(full_path(output))] if output else []
        return self.archive.for_run([self.action, alias, str(self.run_id), *place], self.records, resolve)

    @contextmanager
    def unrecorded(self, when: bool = True) -> Iterator[None]:
        """If the block finds that the request makes no sense, the job ends without an entry."""
        try:
            yield
        except ConfigError:
            self._has_ended |= when
            raise

    def warn(self, text: str) -> None:
        text = worded(text)
        if text not in self.warnings:  # Two passes over one file pass over the same rows.
            self.warnings.append(text)
            _LOG.warning(text)

    def result(self, kind: type[Result], facts: Mapping[str, Any]) -> Result:
        """Its list of warnings is the job's own, so it gains any that come as the job ends."""
        return cast(Result, {"head": self.head(), **facts, "warnings": self.warnings})

    def publish(
        self, staging: Staging, event: Made | Applied | Promoted | Dismissed, alias: str | None = None
    ) -> None:
        """Record the job, then let its outputs appear. `alias` is moved to the job's artifact."""
        staging.sync()
        with uninterrupted():
            if self.archive is None:
                staging.publish()
                return
            outcome: Outcome = "held" if isinstance(event, Applied) and event.held else "done"
            heading = self._heading(outcome, self.archive.add(self.artifact) if self.artifact else None)
            moves = {f"{heading.name}@{alias}": str(heading.artifact)} if alias else None
            if not staging.is_empty:
                self.archive.begin_publishing(self.token)
            entry = self.archive.ledger.append(heading, event, moves)
            self._head = entry["hash"]
            try:
                staging.publish()
            except Exception as error:
                changed = set(map(str, staging.changed))
                paths = [file.path for file in event.outputs] + [removal.path for removal in event.removed]
                self._record_stop(
                    error, entry["number"], tuple(path for path in paths if path not in changed)
                )
                raise
            if not staging.is_empty:
                self.archive.end_publishing(self.token)
            self._has_ended = True  # A job has one entry, whatever it raises from here on.
            self._number = entry["number"]

    def _record_stop(
        self, error: BaseException, retracts: int | None = None, unpublished: tuple[str, ...] = ()
    ) -> None:
        if self.archive is None or not self.records or self._has_ended:
            return
        self._has_ended = True
        outcome: Outcome = "failed" if isinstance(error, Exception) else "interrupted"
        event = Stopped(
            error=_stop_reason(error), output=self.output, retracts=retracts, unpublished=unpublished
        )
        if isinstance(error, ScalebookError):
            outcome = "failed" if isinstance(error, InputOutputError) else "refused"
            refusal = {"status": error.exit_status} | {
                key: error.details.get(key) for key in ("drift", "check")
            }
            event = event.model_copy(update=refusal)
        with suppress(ScalebookError):  # The first error is the one to report.
            if self.artifact is None and self.action not in ("fit", "run", "import", "combine"):
                self.archive.check_exists()  # A mistyped address must not become a store.
            self._head = self.archive.ledger.append(self._heading(outcome), event)["hash"]
            # Otherwise the mark stays: an entry whose put seemed to fail may have arrived after all.
            if retracts:
                self.archive.end_publishing(self.token)

    def _heading(self, outcome: Outcome, artifact_sha256: str | None = None) -> Heading:
        return Heading(
            action=self.action,
            outcome=outcome,
            name=self.artifact.config.name if self.artifact else self.name,
            artifact=self.artifact.id if self.artifact else None,
            artifact_sha256=artifact_sha256,
            run_id=None if self.run_id is None else str(self.run_id),
            note=str(self.options["note"]) if "note" in self.options else None,
            inputs=tuple(self.inputs),
            job=self.token,
        )
