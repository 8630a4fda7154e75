"""The folder job: plan, write aside and judge, then record and publish."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from functools import reduce
from pathlib import Path

from scalebook.apply.outcome import Outcome
from scalebook.apply.writer import format_of
from scalebook.errors import ConfigError
from scalebook.jobs.partitions.changes import Changes
from scalebook.jobs.partitions.data_set import DataSet, Digests
from scalebook.jobs.partitions.delivery import deliveries
from scalebook.jobs.partitions.drafts import Drafts
from scalebook.jobs.partitions.listing import read_listing
from scalebook.jobs.partitions.notices import held_error, warn_of_plan
from scalebook.jobs.partitions.plan import Asked, Planner, Step
from scalebook.jobs.partitions.rejects import update_rejects
from scalebook.jobs.request import Request
from scalebook.jobs.verdict import Review, pooled_drift, warn_of_rows
from scalebook.phrases import counted
from scalebook.running.job import Job, Result, input_file, without_cells
from scalebook.sinks import places
from scalebook.storage.files import DataFile, is_hidden
from scalebook.storage.locations import Location, is_there, is_within, locate
from scalebook.storage.remote import Remote
from scalebook.storage.turns import exclusive
from scalebook.store.events import Hold, InputFile

_RECORDED_HOLDS = 8  # A held partition is tried again each night, and the entry should stay small.


def to_folder(
    job: Job, request: Request, files: Sequence[DataFile], folder: Location, asked: Asked, dry_run: bool
) -> Result:
    _check_places(job, request, files, folder, asked)
    data_set = DataSet.around(folder)
    digests = Digests(job.archive, data_set, locate(request.source))
    delivered = deliveries(files, data_set, digests, job.execution.workers)
    planner = Planner(request, asked, data_set, delivered, digests, job.archive)
    with nullcontext() if dry_run else exclusive(data_set.marker.parent, data_set.top.name):
        holdings = data_set.look(job.archive)
        steps = planner.plan(holdings)
    for name in (name for step in steps for name in step.leftovers):
        places.check_not_trained_on(data_set.top / name, request.artifact)
    if dry_run:
        planned = [step.as_json() for step in steps]
        return job.result({"artifact": request.artifact.id, "plan": planned, "partitions": _counts(steps)})

    with request.staging(files, data_set.drafts_in) as staging:
        if request.rejects:
            request.check_file(request.rejects, staging)
        drafts = Drafts(job, request, data_set, staging, Review(job, asked.accept))
        job.inputs = _inputs(step for step in steps if step.writes)
        drafts.write([step for step in steps if step.writes], holdings)
        with staging.turn(data_set.marker.parent, data_set.top.name):
            if read_listing(data_set.marker) != holdings.listing:
                # An overlapping job has published meanwhile, perhaps these very partitions.
                holdings = data_set.look(job.archive)
                steps = planner.plan(holdings)
            steps = drafts.settle(steps)
            result = _publish(drafts, steps, Changes(data_set, holdings, digests, request.artifact.id))
    if held := [step for step in steps if step.action == "hold"]:
        raise held_error(held, result)
    return result


def _check_places(
    job: Job, request: Request, files: Sequence[DataFile], folder: Location, asked: Asked
) -> None:
    source, real = locate(request.source), folder.resolve()
    if job.execution.scheduler and isinstance(folder, Remote):
        raise ConfigError(
            "a cluster writes to a shared folder, not to an object store", "Leave out --scheduler."
        )
    if not real.name:
        raise ConfigError(
            f"the output {folder} has no room beside it for its list of files", "Name a folder in it."
        )
    if isinstance(real, Path) and real.is_file():
        problem = f"the output {folder} is a file, not a folder"
        raise ConfigError(problem, "End a file's name in .parquet, .csv or .arrow.")
    inputs = (source, *(file.path for file in files))
    if is_within(real, source) or any(is_within(path, real) for path in inputs):
        problem = f"the output folder {folder} and the input overlap"
        raise ConfigError(problem, "Write to a folder apart from the input.")
    if asked.prune and files and not is_there(source, as_folder=True):
        problem = (
            f"--prune needs the whole input, and {request.source} is a pattern that may match part of it"
        )
        raise ConfigError(problem, "Name the folder.")
    places.check_place(folder)
    top = DataSet.around(folder).top
    places.check_holds_no_source(top, request.artifact)
    if all(is_there(top / name, as_folder=False) for name in ("run.json", "artifact.parquet")):
        problem = f"{top} holds the files of `scalebook run`, which would be read as partitions"
        raise ConfigError(problem, "Write to a folder of its own.")
    if request.rejects:
        format_of(request.rejects)
        if is_within(request.rejects, top) and not is_hidden(request.rejects.name):
            problem = f"{request.rejects} is inside the output {top}, so it would be read as a partition"
            raise ConfigError(problem, "Write the rejects beside that folder.")


def _inputs(steps: Iterable[Step]) -> list[InputFile]:
    delivered = [step.delivery for step in steps if step.delivery]
    return [input_file(file, one.digests[name]) for one in delivered for name, file in one.files.items()]


def _counts(steps: Iterable[Step]) -> dict[str, int]:
    """Of those that are kept, `skipped` have an input and `expired` have none."""
    names = {"write": "written", "restore": "written", "keep": "skipped", "prune": "removed", "hold": "held"}
    found = Counter(
        "expired" if step.action == "keep" and not step.delivery else names[step.action] for step in steps
    )
    return {name: found[name] for name in ("written", "skipped", "removed", "held", "expired")}


def _publish(drafts: Drafts, steps: Sequence[Step], changes: Changes) -> Result:
    job, request, staging, data_set = drafts.job, drafts.request, drafts.staging, drafts.data_set
    for step in steps:
        if step.writes or step.action == "prune":
            changes.add(step, drafts.drafts[step.partition].files if step.writes else {})
    outcome = reduce(Outcome.merge, (draft.counts for draft in drafts.drafts.values()), Outcome())
    if request.rejects:
        fresh = [one for draft in drafts.drafts.values() for one in draft.rejected]
        recorded = changes.holdings.listing.rejects
        changes.rejects = update_rejects(job, request.rejects, recorded, fresh, changes.partitions, staging)
        if outcome.rejected:
            job.warn(f"{counted(outcome.rejected, 'row')} broke the contract and went to {request.rejects}")
    warn_of_plan(job, steps, changes.holdings)
    warn_of_rows(job, outcome, request.source)
    drafts.review.warn_of_drift()

    drift = pooled_drift(request.operation, drafts.measured, request.policy, drafts.verdicts)
    held = [
        Hold(partition=step.partition, status=step.error.exit_status, reason=step.reason)
        for step in steps
        if step.action == "hold" and step.error
    ]
    recorded_holds = [
        one.model_copy(update={"reason": without_cells(one.reason)}) for one in held[:_RECORDED_HOLDS]
    ]
    event = request.event(outcome, drift, drafts.review, changes.outputs()).model_copy(
        update={
            "folder": str(data_set.top),
            "partitions": _counts(steps),
            "removed": tuple(changes.removed.values()),
            "held": tuple(recorded_holds),
        }
    )
    job.inputs = _inputs(step for step in steps if step.writes)
    listing = changes.stage(staging, drafts.review.accepted)
    job.publish(staging, event)

    data_set.remove_empty_folders(changes.removed)
    for name, one in changes.written.items():
        changes.digests.note(data_set.top / name, one.sha256)
    in_use = {str(data_set.top / name) for name in listing.files} | {
        str(one.input) for one in listing.files.values()
    }
    changes.digests.save(in_use | {one.path for one in _inputs(steps)})
    found = {"removed": [one.as_json() for one in event.removed], "held": [one.as_json() for one in held]}
    return job.result(request.summary(event, drift) | {"partitions": event.partitions} | found)
