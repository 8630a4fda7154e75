"""Have the planned partitions written aside, and decide which of them may be published."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from scalebook.apply.operations import PREDICTION, Operation
from scalebook.apply.outcome import Outcome
from scalebook.config import Reading
from scalebook.errors import ConfigError, DataError, InputOutputError, ScalebookError
from scalebook.jobs.partitions.data_set import DataSet, Holdings
from scalebook.jobs.partitions.delivery import key_folders
from scalebook.jobs.partitions.listing import Issued
from scalebook.jobs.partitions.plan import Step
from scalebook.jobs.partitions.rejects import Rejected
from scalebook.jobs.partitions.worker import FileOrder, Order, Written, write_all
from scalebook.jobs.request import Request, operation_for
from scalebook.jobs.verdict import Review, Verdict
from scalebook.phrases import counted, listed
from scalebook.running.job import Job
from scalebook.storage import digest
from scalebook.storage.files import check_unchanged
from scalebook.storage.staging import Staging


@dataclass(frozen=True)
class Draft:
    """One partition, written aside."""

    step: Step  # as it was planned
    files: dict[str, Issued]
    rejected: list[Rejected]
    counts: Outcome  # without its measures
    error: ScalebookError | None  # why it is held


@dataclass
class Drafts:
    job: Job
    request: Request
    data_set: DataSet
    staging: Staging
    review: Review
    drafts: dict[str, Draft] = field(default_factory=dict)
    # For the job's drift report, which covers the partitions that were judged and passed.
    measured: Outcome = field(default_factory=Outcome)
    verdicts: list[Verdict] = field(default_factory=list)
    _older: dict[tuple[str, str | None], Operation] = field(default_factory=dict)

    def write(self, steps: Sequence[Step], holdings: Holdings) -> None:
        orders = [self._order(step) for step in steps]
        with write_all(orders, self.job.execution) as results:
            for step, order, result in zip(steps, orders, results, strict=True):
                if isinstance(result, DataError):
                    self.drafts[step.partition] = Draft(step, {}, [], Outcome(), result)
                else:
                    self.drafts[step.partition] = self._reviewed(step, order, result, holdings)
                self.job.execution.progress(self.job.action.capitalize(), len(self.drafts), len(steps))
        check_unchanged(file.input for order in orders for file in order.files)

    def _order(self, step: Step) -> Order:
        assert step.delivery is not None
        request, restores = self.request, step.action == "restore"
        had_rejects = restores and any(one.rejected for one in step.earlier.values())
        files = []
        for name, file in step.delivery.files.items():
            target = self.data_set.top / name
            rejects = self.staging.scratch(target) if request.rejects or had_rejects else None
            source = file.from_anywhere() if self.job.execution.scheduler else file
            files.append(FileOrder(source, target, self.staging.draft(target), rejects))
        keys = [
            *files[0].input.partition,
            *(key.partition("=")[0] for key in key_folders(str(files[0].target))),
        ]
        order = Order(step.delivery.batch, files, request.operation, request.reading, request.policy, keys)
        if not restores:
            return order
        earlier = next(iter(step.earlier.values()))
        reading = request.reading if earlier.reading is None else Reading().overridden(**earlier.reading)
        return replace(order, operation=self._operation_of(earlier), reading=reading, policy=None)

    def _operation_of(self, earlier: Issued) -> Operation:
        key = earlier.artifact, earlier.column
        if key not in self._older:
            artifact = self.request.artifact
            if earlier.artifact != artifact.id:
                assert self.job.archive is not None
                artifact = self.job.archive.load(earlier.artifact)
            self._older[key] = operation_for(self.job.action, artifact, True, earlier.column or PREDICTION)
        return self._older[key]

    def _reviewed(self, step: Step, order: Order, written: Written, holdings: Holdings) -> Draft:
        assert step.delivery is not None
        files, rejected = {}, []
        for name, file, result in zip(step.delivery.files, order.files, written.files, strict=True):
            files[name] = Issued(
                sha256=result.sha256,
                rows=result.rows,
                rejected=result.rejected,
                artifact=order.operation.preparation.id,
                action=self.job.action,
                column=self.request.column if order.policy else next(iter(step.earlier.values())).column,
                reading=order.reading.model_dump(mode="json", exclude_defaults=True),
                input=str(file.input.real),
                input_sha256=step.delivery.digests[name],
            )
            if file.rejects and result.rejected:
                rejected.append(Rejected(step.partition, result.rejected, file.rejects))
        verdict = written.verdict
        if order.policy and verdict.objection is None:
            objection = _emptied(step, verdict.batch, files) or _maybe_compacted(step, files) or step.error
            verdict = replace(verdict, objection=objection)
        error = self._strays(step, files) or self.review.objection(
            verdict, step.delivery.contents, holdings.listing.accepted
        )
        if order.policy and error is None:
            self.measured = self.measured.merge(written.outcome)
            if verdict.drift and verdict.drift.severe:
                self.verdicts.append(verdict)
        return Draft(step, files, rejected, replace(written.outcome, measures=None), error)

    def _strays(self, step: Step, files: dict[str, Issued]) -> ScalebookError | None:
        for name in step.strays:
            if name not in files or digest.of_file(self.data_set.top / name) != files[name].sha256:
                return ConfigError(
                    f"{self.data_set.top / name} is not known to come from any job, and stands where "
                    f"{step.partition} would go",
                    "Move it away, or pass --backfill to replace it.",
                )
        return None

    def settle(self, steps: Sequence[Step]) -> list[Step]:
        """The plan, with the partitions held that did not pass. Drafts that it does not need are dropped."""
        settled = []
        for step in steps:
            draft = self.drafts.get(step.partition)
            if step.writes and (draft is None or draft.step != step):
                problem = f"another job changed {step.partition} in {self.data_set.top} while this one ran"
                raise InputOutputError(problem, "Nothing was published. Try again.")
            settled.append(step.held(draft.error) if step.writes and draft and draft.error else step)
        wanted = {step.partition for step in settled if step.writes}
        for partition in self.drafts.keys() - wanted:
            delivery = self.drafts.pop(partition).step.delivery
            for name in delivery.files if delivery else ():
                self.staging.discard(self.data_set.top / name)
        return settled


def _maybe_compacted(step: Step, files: Mapping[str, Issued]) -> ConfigError | None:
    """Delta rewrites files without changing a row. That must not let another artifact reprice them."""
    assert step.delivery is not None
    if step.reason != "re-delivered" or not step.delivery.is_from_delta:
        return None
    before = next(iter(step.earlier.values())).artifact[:12]
    after = next(iter(files.values())).artifact[:12]
    if before == after or _input_rows(step.earlier) != _input_rows(files):
        return None
    return ConfigError(
        f"{step.partition} has new files with as many rows as before, as after a compaction, and "
        f"artifact {after} would replace what {before} issued",
        f"To keep the values, run the job once with artifact {before}. To replace them, pass --accept.",
    )


def _input_rows(files: Mapping[str, Issued]) -> int:
    return sum(one.rows + one.rejected for one in files.values())


def _emptied(step: Step, batch: str, files: Mapping[str, Issued]) -> DataError | None:
    """Objects if the partition, or one of its files, has no rows where it had some."""
    lost = step.earlier
    if any(one.rows for one in files.values()):
        lost = {name: one for name, one in lost.items() if name in files and not files[name].rows}
        batch = listed(lost)
    before = sum(one.rows for one in lost.values())
    if not before:
        return None
    return DataError(
        f"{batch} has no rows, and would replace {counted(before, 'issued row')}",
        "Check the export that should have filled it. If it is meant to be empty, pass --accept.",
    )
