"""What a folder job says about the partitions that need someone's attention."""

from collections.abc import Sequence

from scalebook.errors import ScalebookError
from scalebook.jobs.partitions import plan
from scalebook.jobs.partitions.data_set import Holdings
from scalebook.jobs.partitions.delivery import key_folders
from scalebook.jobs.partitions.plan import Step
from scalebook.phrases import counted, listed
from scalebook.running.job import Job, Result

_NAMED_HOLDS = 8
# The exit status is that of the gravest reason: tampering, then a wrong request, bad data and the gate.
_GRAVITY = (4, 2, 3, 5)


def warn_of_plan(job: Job, steps: Sequence[Step], holdings: Holdings) -> None:
    assert job.artifact is not None
    artifact = job.artifact.id
    notices: dict[str, list[str]] = {}
    for step in steps:
        other = any(one.artifact != artifact for one in step.earlier.values())
        notice = None
        if step.action == "restore" and step.reason != "renamed":
            notice = f"output was {step.reason}, and was written again as it had been issued"
        elif step.action == "write" and step.reason == "re-delivered" and other:
            notice = (
                f"input was re-delivered, so artifact {artifact[:12]} has replaced what another had issued"
            )
        elif step.action == "keep" and step.reason == plan.OTHER_SETTINGS:
            notice = "output was issued with other settings, and stays so unless --backfill is given"
        elif step.action == "keep" and step.partition in holdings.unfinished:
            notice = "output was left unfinished, and there is no input to write it from"
        elif step.action == "keep" and step.partition in holdings.strays:
            notice = "folder holds a data file that no job is known to have written"
        if notice:
            notices.setdefault(notice, []).append(step.partition)
    for notice, partitions in notices.items():
        job.warn(f"in {listed(partitions)}, the {notice}")
    if copies := _copies(steps):
        job.warn(f"these inputs have the bytes of another, so their rows are there twice: {listed(copies)}")
    if moved := _moved(steps):
        job.warn(
            f"these inputs have the bytes of one that has gone, whose output stays: {listed(moved)}. "
            "If they were moved, pass --prune"
        )


def _moved(steps: Sequence[Step]) -> list[str]:
    gone = [one for step in steps if step.reason == plan.GONE for one in step.earlier.values()]
    digests = {one.input_sha256 for one in gone if one.rows}
    written = [step.delivery for step in steps if step.action == "write" and step.delivery]
    return [name for one in written for name, sha256 in one.digests.items() if sha256 in digests]


def _copies(steps: Sequence[Step]) -> list[str]:
    """Files that are written now. In another key=value folder, the same bytes are other rows."""
    seen, found = set(), []
    for step in sorted(steps, key=lambda step: step.writes):
        for name, sha256 in step.delivery.digests.items() if step.delivery else ():
            content = key_folders(name), sha256
            if step.writes and content in seen:
                found.append(name)
            seen.add(content)
    return found


def held_error(held: Sequence[Step], result: Result) -> ScalebookError:
    errors = {step.partition: step.error for step in held if step.error}
    gravest = min(errors.values(), key=lambda error: _GRAVITY.index(error.exit_status))
    reasons = [error.problem.replace("\n", "\n  ") for error in errors.values()][:_NAMED_HOLDS]
    remedies = list(dict.fromkeys(error.remedy for error in errors.values()))[:3]
    counts = f"{counted(len(held), 'partition')} held, {result['partitions']['written']:,} published"
    error = type(gravest)(
        "\n  ".join([f"{counts}. Held: {listed(errors, 20)}", *reasons]), "\n".join(remedies)
    )
    error.details |= result
    return error
