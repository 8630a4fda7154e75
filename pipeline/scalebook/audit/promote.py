"""Point an alias at an artifact, or back at the one before."""

import re
from datetime import datetime

from scalebook.artifact.artifact import Artifact
from scalebook.audit.tenfold import mean_prediction_change, tenfold_changes
from scalebook.errors import ConfigError, DriftError, IntegrityError
from scalebook.files.staging import Staging
from scalebook.options import JobInput
from scalebook.phrases import figure, listed, natural_order
from scalebook.reports.difference import contract_changes
from scalebook.results import Json, PromoteResult, RollbackResult
from scalebook.running.challenge import challenge
from scalebook.running.job import ArtifactLike, Job, reference_text
from scalebook.store.archive import Archive
from scalebook.store.events import Acceptance, Promoted
from scalebook.store.overview import MOST_KEPT, overview_of, partitions_of
from scalebook.store.timeline import Timeline, Vantage
from scalebook.store.times import TimeLike, moment, spoken


def promote(
    job: Job, artifact: ArtifactLike, alias: str, check: JobInput | None, effective: TimeLike | None
) -> PromoteResult:
    archive = job.archive
    assert archive is not None
    with job.unrecorded():
        archive.ledger.check_may_promote()
        start = None if effective is None else moment(effective, "--effective")
    challenger = job.load(artifact)
    name = challenger.config.name
    alias = _checked_alias(name, alias.removeprefix(f"{name}@"))
    full_alias = f"{name}@{alias}"
    incumbent_id = _incumbent(archive, full_alias, start)
    incumbent = _loaded(job, archive, incumbent_id)
    evidence = None if check is None else challenge(job, check, challenger, incumbent)
    accepted = []
    if objection := incumbent and _objection(incumbent, challenger, evidence):
        if not job.options.get("accept"):
            raise objection
        job.warn(f"accepted: {objection.problem}")
        digests = tuple(sorted(str(file.sha256) for file in job.inputs))
        accepted.append(Acceptance(batch=full_alias, inputs=digests, objection=objection.problem))
    event = Promoted(
        reference=reference_text(artifact),
        effective=start.isoformat() if start else None,
        check=evidence,
        accepted=tuple(accepted),
    )
    job.publish(Staging(), event, alias)
    return job.result(
        PromoteResult,
        {
            "alias": full_alias,
            "artifact": challenger.id,
            "previous": incumbent_id,
            "changes": incumbent and contract_changes(incumbent, challenger),
            "effective": event.effective,
            "in_force": _in_force_afterwards(job, archive, full_alias, challenger.id, start),
            "check": evidence,
        },
    )


def _checked_alias(name: str, alias: str) -> str:
    if not re.fullmatch(r"[\w-]+", alias) or alias.lower() == "latest":
        raise ConfigError(
            f"{alias!r} cannot be an alias of {name} that is promoted or rolled back",
            "Use letters, digits, - and _, as in production. The alias latest follows the newest fit "
            "by itself.",
        )
    return alias


def _dated_timeline(archive: Archive, alias: str, start: datetime | None) -> Timeline | None:
    """None where the last move is the one in force, and no other need be read."""
    is_dated = start or alias in archive.ledger.aliases().dated
    return Timeline(archive.ledger, alias, Vantage.present(archive.ledger)) if is_dated else None


def _incumbent(archive: Archive, alias: str, start: datetime | None) -> str | None:
    """It need not be trusted, since a promotion must be able to replace a forged one."""
    timeline = _dated_timeline(archive, alias, start)
    if timeline is None or not timeline.moves:
        return archive.ledger.aliases().targets.get(alias)
    # A promotion that is dated before all others is compared with the one that follows it.
    return (timeline.latest(start) or timeline.moves[0]).artifact


def _loaded(job: Job, archive: Archive, incumbent_id: str | None) -> Artifact | None:
    try:
        return archive.load(incumbent_id) if incumbent_id else None
    except IntegrityError as error:  # A promotion must be able to replace a lost or damaged artifact.
        job.warn(f"the artifact that it replaces cannot be compared: {error.problem}")
        return None


def _objection(incumbent: Artifact, challenger: Artifact, evidence: Json | None) -> DriftError | None:
    new, old = challenger.id[:12], incumbent.id[:12]
    if evidence and evidence["is_worse"]:
        shown = {
            key: figure(evidence[key]) or "infinite"
            for key in evidence
            if isinstance(evidence[key], float | None)
        }
        error = DriftError(
            f"{new} is worse than the incumbent {old} on {evidence['rows']:,} rows: its deviance is "
            f"{shown['challenger_deviance']}, not {shown['incumbent_deviance']}, and the standard error of "
            f"the difference is {shown['standard_error']}",
            "Nothing was promoted. To promote it all the same, pass --accept.",
        )
    else:
        changes = list(_tenfold(incumbent, challenger, evidence))
        if not changes:
            return None
        error = DriftError(
            f"{new} is about ten times or more off the incumbent {old}: {listed(changes, 5)}",
            "Nothing was promoted. Check its units, and score it with --check DATA. If the change is meant, "
            "pass --accept.",
        )
    error.details["check"] = evidence
    return error


def _tenfold(incumbent: Artifact, challenger: Artifact, evidence: Json | None) -> list[str]:
    if evidence is None:
        return list(tenfold_changes(incumbent, challenger))
    # A few absurd predictions make the standard error as large as the difference, and so pass that test.
    means = [evidence["incumbent_mean"], evidence["challenger_mean"]]
    if None in means or (evidence["difference"] or 0) <= 0:
        return []
    return list(mean_prediction_change(incumbent, challenger, *means))


def _in_force_afterwards(
    job: Job, archive: Archive, alias: str, artifact_id: str, start: datetime | None
) -> str | None:
    """Warns of any promotion that takes over from this one."""
    timeline = _dated_timeline(archive, alias, start)
    if timeline is None:
        return artifact_id
    later = [move for move in timeline.moves if move.effective > (start or timeline.now)]
    if successor := next((move for move in later if move.artifact != artifact_id), None):
        job.warn(
            f"{artifact_id[:12]} is in force only until {spoken(successor.effective)}, "
            f"when ledger entry {successor.entry.number} gives {alias} to {successor.artifact[:12]}"
        )
    in_force = timeline.latest()
    return in_force and in_force.artifact


def rollback(job: Job, alias: str) -> RollbackResult:
    archive = job.archive
    assert archive is not None
    with job.unrecorded():
        archive.ledger.check_may_promote()
        name, is_full, short_alias = alias.partition("@")
        if not is_full:
            raise ConfigError(f"{alias} is not NAME@ALIAS", "Name the alias in full, as in motor@production.")
        _checked_alias(name, short_alias)
        timeline = archive.timeline(alias)
        present, earlier = timeline.latest(), timeline.before_the_present()
        if present is None or earlier is None:
            raise ConfigError(
                f"{alias} has no earlier artifact to go back to",
                "Nothing was changed. `scalebook log` lists its promotions, and `scalebook promote` sets any "
                "artifact.",
            )
    job.name = name
    timeline.check_trusted(earlier)
    job.artifact = archive.load(earlier.artifact)
    issued = _issued_by(job, archive, present.artifact)
    job.publish(Staging(), Promoted(reference=alias, withdrawn=present.artifact), short_alias)
    _in_force_afterwards(job, archive, alias, earlier.artifact, None)
    facts = {"alias": alias, "artifact": earlier.artifact, "previous": present.artifact, "issued": issued}
    return job.result(RollbackResult, facts)


def _issued_by(job: Job, archive: Archive, artifact_id: str) -> list[Json]:
    """Each output that has rows of the artifact now. A single file has no partitions."""
    overview, issued = overview_of(archive), []
    for place, state in overview.outputs.items():
        own = [
            partition["partition"]
            for partition in partitions_of(state)
            if artifact_id in partition["artifacts"]
        ]
        if own:
            partitions = natural_order(filter(None, own))
            issued.append({"output": archive.anchor.full(place), "partitions": partitions})
    if overview.omitted_files:
        job.warn(
            f"of single files, only the newest {MOST_KEPT:,} were looked at. "
            f"`scalebook log --artifact {artifact_id[:12]}` lists every job that used the artifact"
        )
    return issued
