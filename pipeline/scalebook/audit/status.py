"""What is in force, what has been issued, and what is held. All of it comes from the ledger."""

from collections import Counter

from scalebook.errors import ConfigError, IntegrityError
from scalebook.files.locations import PathText, locate
from scalebook.files.staging import write_file
from scalebook.phrases import natural_order
from scalebook.results import Json, StatusResult
from scalebook.running.job import Job
from scalebook.sinks import places
from scalebook.store.archive import Archive
from scalebook.store.overview import OutputState, overview_of, partitions_of
from scalebook.store.timeline import Vantage


def status(job: Job, page: PathText | None) -> StatusResult:
    archive = job.archive
    assert archive is not None
    overview, vantage = overview_of(archive), Vantage.present(archive.ledger)
    outputs = [_output(archive.anchor.full(place), state) for place, state in overview.outputs.items()]
    outputs.sort(
        key=lambda output: (not output["held"], not output["partitions"], -output["last_job"]["number"])
    )
    facts = {
        "store": str(archive.folder.resolve()),
        "time": vantage.now.isoformat(timespec="seconds"),
        **_aliases(job, archive, vantage),
        "promotions": overview.promotions,
        "outputs": outputs,
        "omitted_files": overview.omitted_files,
        "open_holds": sum(len(output["held"]) for output in outputs),
    }
    result = job.result(StatusResult, facts)
    if page is not None:
        _write_page(result, page)
    return result


def _aliases(job: Job, archive: Archive, vantage: Vantage) -> Json:
    listed = archive.ledger.aliases(vantage.entries)
    in_force: dict[str, str | None] = dict(sorted(listed.targets.items()))
    scheduled = []
    for alias in in_force:
        if alias in listed.dated:
            timeline = archive.timeline(alias, vantage)
            latest = timeline.latest()
            in_force[alias] = latest and latest.artifact
            scheduled += [
                {"alias": alias, "artifact": move.artifact, "effective": move.effective.isoformat()}
                for move in timeline.scheduled
            ]
        if in_force[alias] and archive.ledger.trust:
            try:
                archive.resolve(alias, vantage=vantage)
            except IntegrityError as error:
                job.warn(error.problem)
    return {"aliases": in_force, "scheduled": scheduled}


def _output(place: str, state: OutputState) -> Json:
    by_name = {partition["partition"]: partition for partition in partitions_of(state)}
    partitions = [by_name[name] for name in natural_order(by_name)]
    holds = [state["held"][partition] for partition in natural_order(state["held"])]
    return {
        "output": place,
        **{key: state[key] for key in ("name", "action", "reference", "last_success", "last_job")},
        "rows": sum(partition["rows"] for partition in partitions),
        "artifacts": dict(
            Counter(artifact for partition in partitions for artifact in partition["artifacts"])
        ),
        "held": [{key: hold[key] for key in ("partition", "reason", "since", "status")} for hold in holds],
        "partitions": partitions if state["is_partitioned"] else [],
    }


def _write_page(result: StatusResult, page: PathText) -> None:
    from scalebook.reports.status_page import status_page  # It imports Jinja, which the text does not need.

    target = locate(page)
    if target.suffix.lower() not in (".html", ".htm"):
        raise ConfigError(f"the page is HTML, and {target} is not", "End its name in .html.")
    places.check_file(target)
    write_file(target, status_page(result).encode(errors="backslashreplace"))
