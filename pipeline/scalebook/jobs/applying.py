"""Transform, invert or predict from files to files."""

from collections.abc import Collection, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from scalebook import digest
from scalebook.apply.drift import DriftReport, assess, require_reference
from scalebook.apply.operations import Inverse, Measure, Operation, Predict, Transform
from scalebook.apply.outcome import Outcome
from scalebook.apply.stream import check_rejected_share, open_output, open_rejects, stream
from scalebook.apply.writer import Writer, format_of
from scalebook.config import Drift, Reading
from scalebook.errors import ConfigError
from scalebook.jobs.gate import for_ledger, review
from scalebook.jobs.job import Job, file_record
from scalebook.locations import Location, is_within, locate
from scalebook.phrases import counted
from scalebook.read.files import DataFile, find_files
from scalebook.read.source import Source
from scalebook.staging import Staging
from scalebook.store.store import is_reference


@dataclass(frozen=True)
class Request:
    artifact: str
    input: str
    reading: Mapping[str, Any] = field(default_factory=dict)  # in place of the artifact's settings
    drift: Mapping[str, Any] = field(default_factory=dict)  # likewise
    unguarded: bool = False  # --assume-raw, or --assume-scaled for the inverse
    rejects: Location | None = None
    max_rejects: float = 0.01


@dataclass(frozen=True)
class Work:
    """A request, resolved once: an alias that moves meanwhile changes nothing."""

    request: Request
    operation: Operation
    reading: Reading
    limits: Drift
    files: list[DataFile]

    @classmethod
    def prepare(cls, job: Job, request: Request) -> "Work":
        contents = job.load(request.artifact)
        limits = contents.config.drift.overridden(**request.drift)
        operation: Operation
        if job.action == "inverse":
            if request.drift:
                raise ConfigError(
                    "drift is measured on raw rows, not by --inverse", "Leave out --gate and --threshold."
                )
            operation = Inverse(contents, request.unguarded)
        else:
            kind = {"transform": Transform, "predict": Predict, "drift": Measure}[job.action]
            operation = kind(contents, request.unguarded, measure=True)
            if limits.gate or job.action == "drift":
                require_reference(contents)
        files = find_files([request.input], Path())
        job.inputs = [file_record(file.path, None) for file in files]
        return cls(request, operation, operation.reading.overridden(**request.reading), limits, files)

    def open(self, files: list[DataFile]) -> Source:
        return Source.of_files(files, self.operation.needs, self.reading)

    def staging(self, drafts_in: Path | None = None) -> Staging:
        artifact = [] if is_reference(self.request.artifact) else [locate(self.request.artifact)]
        return Staging([*artifact, *(file.path for file in self.files)], drafts_in)

    def check_outside(self, target: Location) -> None:
        if self.files[0].inner is not None and is_within(target, locate(self.request.input)):
            raise ConfigError(
                f"{target} is inside the input {self.request.input}, so the next job would read it as data",
                "Write it outside that folder.",
            )

    def open_rejects(self, source: Source, staging: Staging, stack: ExitStack) -> Writer | None:
        if (target := self.request.rejects) is None:
            return None
        self.check_outside(target)
        return stack.enter_context(open_rejects(self.operation, source.inputs, target, staging.draft(target)))

    def conclude(
        self,
        job: Job,
        outcome: Outcome,
        rejects: Writer | None,
        judged: Outcome | None = None,
        keys: Collection[str] = (),
    ) -> tuple[dict[str, Any], list[dict[str, Any]]]:
        """Apply the limits on rejects and drift to the `judged` rows, or else to all.

        Gives the job's summary, and the rejects file's record.
        """
        check_rejected_share(judged or outcome, self.request.max_rejects)
        contents = self.operation.contents
        drift = review(job, contents, judged or outcome, self.limits, self.request.input, keys)
        if rejects and outcome.rejected:
            job.warn(f"{counted(outcome.rejected, 'row')} broke the contract and went to {rejects.target}")
        summary = {
            "artifact": contents.id,
            "rows": {
                "input": outcome.rows + outcome.rejected,
                "output": outcome.rows,
                "rejected": outcome.rejected,
            },
            "missing": dict(outcome.missing),
            "unseen": dict(outcome.unseen),
            "drift": drift,
        }
        return summary, [
            file_record(rejects.target, rejects.close(), rows=rejects.rows, rejects=True)
        ] if rejects else []

    def facts(self, summary: Mapping[str, Any]) -> dict[str, Any]:
        """For the ledger: the counts, and each setting that could change a result or let one through."""
        settings = {
            "reading": self.reading.model_dump(mode="json", exclude_defaults=True),
            "unguarded": self.request.unguarded,
        }
        if self.limits.gate:
            settings["gate"] = self.limits.model_dump()
        counts = {key: summary[key] for key in ("rows", "missing", "unseen") if key in summary}
        return {
            "reference": self.request.artifact,
            "settings": settings,
            **counts,
            "drift": for_ledger(summary.get("drift")),
        }


def input_record(file: DataFile, sha256: str | None) -> dict[str, Any]:
    return file_record(
        file.path, sha256, **({} if file.delta_version is None else {"delta_version": file.delta_version})
    )


def to_file(job: Job, work: Work, output: Location) -> dict[str, Any]:
    if job.pace.scheduler:
        raise ConfigError("a cluster writes a folder of partitions, not one file", "Give -o a folder.")
    format_of(output)
    with ExitStack() as stack:
        staging = stack.enter_context(work.staging())
        staging.check(output)
        work.check_outside(output)
        # An input's digest is for the ledger, so without a store it has no reader.
        digests = stack.enter_context(
            digest.alongside([file.path for file in work.files] if job.store else ())
        )
        source = work.open(work.files)
        rejects = work.open_rejects(source, staging, stack)
        writer = stack.enter_context(
            open_output(work.operation, source.inputs, output, staging.draft(output))
        )
        outcome = stream(source, {"": (work.operation, writer)}, job.pace, rejects=rejects)[""]
        job.inputs = [input_record(file, digests.result().get(file.path)) for file in work.files]
        source.check_unchanged()
        summary, outputs = work.conclude(job, outcome, rejects)
        outputs.insert(0, file_record(output, writer.close(), rows=writer.rows))
        job.publish(staging, outputs=outputs, **work.facts(summary))
    return summary | {"outputs": outputs}


def measure(job: Job, work: Work) -> DriftReport:
    """Only the drift. Nothing is written, and nothing is recorded."""
    source = work.open(work.files)
    outcome = stream(source, {"": (work.operation, None)}, job.pace)[""]
    source.check_unchanged()
    return assess(work.operation.contents, outcome.measures, work.limits)
