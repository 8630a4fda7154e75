"""Apply an artifact to a file, or to all of a folder, and write one file."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property

from scalebook.apply.outcome import Outcome
from scalebook.apply.stream import open_output, open_rejects, stream
from scalebook.apply.writer import Writer, format_of
from scalebook.design.checks import checked
from scalebook.errors import ConfigError, file_access
from scalebook.jobs.request import Request, batch_of
from scalebook.jobs.verdict import Policy, Review, Verdict, judge, pooled_drift, warn_of_rows
from scalebook.parallel.threads import Execution
from scalebook.phrases import counted
from scalebook.read.input import Input
from scalebook.read.tasks import Inputs
from scalebook.running.job import Job, Result, full_path, input_file
from scalebook.storage import digest
from scalebook.storage.files import DataFile, unchanged
from scalebook.storage.locations import Location, is_there
from scalebook.store.archive import Archive
from scalebook.store.events import Applied, OutputFile
from scalebook.store.outputs import current_outputs


@dataclass
class _EachPartition:
    """Judges the input's partitions one by one as their rows pass, so that a bad day cannot hide."""

    request: Request
    count: int
    verdicts: list[Verdict] = field(default_factory=list)  # only those that found something
    _file: DataFile | None = None
    _outcome: Outcome = field(default_factory=Outcome)

    @cached_property
    def _policy(self) -> Policy:
        """The output is one file, so its partitions share the false alarms and the limit on rejects."""
        limits = self.request.policy.drift
        return Policy(
            limits.model_copy(update={"false_alarms": limits.false_alarms / self.count}), max_rejects=1
        )

    def observe(self, route: str, one: Input, outcome: Outcome) -> None:
        assert one.file is not None
        if self._file and batch_of(self._file) != batch_of(one.file):
            self.finish()
        self._file = one.file
        self._outcome = self._outcome.merge(outcome)

    def finish(self) -> None:
        if self._file is None:
            return
        verdict = judge(
            self.request.operation,
            self._outcome,
            batch_of(self._file),
            self._policy,
            self._file.partition,
            brief=True,
        )
        if verdict.objection or (verdict.drift and verdict.drift.severe):
            self.verdicts.append(verdict)
        self._file, self._outcome = None, Outcome()


def apply_and_judge(
    request: Request,
    source: Inputs,
    execution: Execution,
    writer: Writer | None = None,
    rejects: Writer | None = None,
) -> tuple[Outcome, list[Verdict]]:
    """The verdicts on the partitions that have findings, then the one on all of the rows."""
    each = _EachPartition(request, len(set(map(batch_of, source.files))))
    observe = each.observe if each.count > 1 else None
    outcome = stream(source, {"": (request.operation, writer)}, execution, rejects=rejects, observe=observe)[
        ""
    ]
    each.finish()
    # Only a refusal needs every column's measures from this verdict.
    whole = judge(
        request.operation, outcome, request.source, request.policy, brief=not request.policy.drift.gate
    )
    return outcome, [*each.verdicts, whole]


def to_file(job: Job, request: Request, files: Sequence[DataFile], output: Location, dry_run: bool) -> Result:
    if job.execution.scheduler:
        raise ConfigError("a cluster writes a folder of partitions, not one file", "Give -o a folder.")
    job.inputs = [input_file(file) for file in files]
    with request.staging(files) as staging, ExitStack() as stack:
        for target in filter(None, (output, request.rejects)):
            format_of(target)
            request.check_file(target, staging)
        if request.rejects and job.archive and is_there(request.rejects, as_folder=False):
            _refuse_a_folder_jobs_rejects(request.rejects, job.archive)
        if dry_run:
            return job.result({"artifact": request.artifact.id, "plan": [_planned(files, output)]})
        with unchanged(files):
            # An input's digest is for the ledger, so without a store it has no reader.
            digesting = stack.enter_context(digest.alongside([file.path for file in files if job.archive]))
            source = checked(Inputs.of_files(files, request.operation.contract, request.reading))
            writer = open_output(request.operation, source.inputs, output, staging.draft(output))
            stack.enter_context(writer)
            rejects = None
            if request.rejects:
                draft = staging.draft(request.rejects)
                rejects = stack.enter_context(
                    open_rejects(request.operation, source.inputs, request.rejects, draft)
                )
            outcome, verdicts = apply_and_judge(request, source, job.execution, writer, rejects)
            digests = digesting.result()
        job.inputs = [input_file(file, digests.get(file.path)) for file in files]

        review = Review(job, request.accept)
        for verdict in verdicts:
            judged = [file for file in files if verdict.batch in (request.source, batch_of(file))]
            objection = review.objection(verdict, [digests[file.path] for file in judged if digests])
            if objection:
                raise objection
        review.warn_of_drift()
        warn_of_rows(job, outcome, request.source)

        outputs = [OutputFile(path=full_path(output), sha256=writer.close(), rows=writer.rows)]
        if rejects:
            path = full_path(rejects.target)
            outputs.append(OutputFile(path=path, sha256=rejects.close(), rows=rejects.rows, rejects=True))
        if outcome.rejected:
            job.warn(f"{counted(outcome.rejected, 'row')} broke the contract and went to {request.rejects}")
        drift = pooled_drift(request.operation, outcome, request.policy, verdicts)
        event = request.event(outcome, drift, review, outputs)
        job.publish(staging, event)
    return job.result(request.summary(event, drift))


def _refuse_a_folder_jobs_rejects(rejects: Location, archive: Archive) -> None:
    """A folder job's file of rejects gathers the rows of many nights, and this job would replace it."""
    path = full_path(rejects)
    for entry, file in current_outputs(archive, path).get(path, ()):
        if isinstance(entry.event, Applied) and entry.event.folder and file.rows:
            raise ConfigError(
                f"{rejects} holds the rejects of {entry.event.folder}", "Name another file with --rejects."
            )


def _planned(files: Sequence[DataFile], output: Location) -> dict[str, object]:
    with file_access("read", output):
        reason = "replaces the file that is there" if output.is_file() else "new"
    return {
        "partition": str(output),
        "action": "write",
        "reason": reason,
        "inputs": [file.location for file in files],
    }
