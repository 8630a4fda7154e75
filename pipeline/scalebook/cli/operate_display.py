"""What status, dismiss, promote and rollback print for people."""

from collections.abc import Iterator

from scalebook.cli.layout import heading, pairs, table
from scalebook.phrases import counted, figure, headline, listed, printable
from scalebook.results import DismissResult, Json, PromoteResult, RollbackResult, StatusResult
from scalebook.store.times import spoken

_MOST_HOLDS, _MOST_FILES = 20, 10
_MORE = "--json lists them all."


def status(data: StatusResult, output: str | None) -> None:
    aliases = [
        (alias, artifact[:12] if artifact else "not yet in force")
        for alias, artifact in data["aliases"].items()
    ]
    aliases += [
        (move["alias"], f"{move['artifact'][:12]} from {spoken(move['effective'])}")
        for move in data["scheduled"]
    ]
    page = [("Page", output)] if output else []
    pairs([("Store", data["store"]), ("Open holds", f"{data['open_holds']:,}"), *aliases, *page])
    files = []
    for state in data["outputs"]:
        if state["partitions"] or state["held"]:
            heading(state["output"])
            pairs(_data_set(state))
        else:
            artifacts = listed(artifact[:12] for artifact in state["artifacts"])
            files.append(
                [state["output"], _last_success(state), artifacts, f"{state['rows']:,}", _trouble(state)]
            )
    table(["output", "last success", "artifact", "rows", "since then"], files, (0, 4), _MOST_FILES, _MORE)


def _last_success(state: Json) -> str:
    return spoken(state["last_success"]) if state["last_success"] else "never"


def _trouble(state: Json) -> str:
    job = state["last_job"]
    if job["outcome"] == "done":
        return ""
    if job["outcome"] == "held":
        return f"finished at {spoken(job['time'])} (entry {job['number']}), but held some rows"
    reason = f": {headline(job['error'])}" if job.get("error") else ""
    return f"{job['outcome'].upper()} at {spoken(job['time'])} (entry {job['number']}){reason}"


def _data_set(state: Json) -> Iterator[tuple[str, str]]:
    yield "Job", f"{state['action']} {state['reference']}"
    yield "Last success", _last_success(state)
    if trouble := _trouble(state):
        yield "Last job", trouble
    for artifact, count in state["artifacts"].items():
        yield "Issued", f"{counted(count, 'partition')} by {artifact[:12]}"
    if drifted := [partition["partition"] for partition in state["partitions"] if partition["severe"]]:
        yield "Drifted", listed(drifted[::-1], 3)
    for hold in state["held"][:_MOST_HOLDS]:
        yield "HELD", f"{hold['partition']} since {spoken(hold['since'])}: {headline(hold['reason'])}"
    if rest := state["held"][_MOST_HOLDS:]:
        yield "", f"and {len(rest):,} more. {_MORE}"


def dismissed(data: DismissResult) -> None:
    print(printable(f"The hold on {data['partition']} in {data['output']} is closed."))
    print("If its rows are still delivered as they were, the next job holds them again.")


def evidence(check: Json) -> str:
    """What `promote --check` found."""
    text = f"{check['family']} deviance {figure(check['challenger_deviance']) or 'infinite'}"
    text += f" on {counted(check['rows'], 'row')}"
    if check["incumbent"] is None:
        return f"{text}, with no incumbent to compare"
    return (
        f"{text}, against {figure(check['incumbent_deviance']) or 'infinite'} for {check['incumbent'][:12]}; "
        f"the difference has a standard error of {figure(check['standard_error'], 3)}"
    )


def rolled_back(data: RollbackResult) -> None:
    withdrawn = data["previous"][:12]
    print(printable(f"{data['alias']} is now {data['artifact'][:12]} (it was {withdrawn})"))
    if not data["issued"]:
        print(f"No output has rows that {withdrawn} issued.")
        return
    rows = [[issued["output"], listed(issued["partitions"], 20) or "all of it"] for issued in data["issued"]]
    table(["output", f"issued by {withdrawn}"], rows, (0, 1), _MOST_HOLDS, _MORE)
    print(f"\nThose rows stay. To write partitions again, run their job with --backfill-from {withdrawn}.")


def promoted(data: PromoteResult) -> None:
    before = f" (it was {data['previous'][:12]})" if data["previous"] else ""
    when = (
        f"{data['artifact'][:12]} from {spoken(data['effective'])}"
        if data["effective"]
        else f"now {data['artifact'][:12]}"
    )
    print(printable(f"{data['alias']} is {when}{before}"))
    if data["check"]:
        print(f"Checked: {evidence(data['check'])}.")
    changes = data["changes"]
    if changes is None or data["previous"] == data["artifact"]:
        return
    lines = [(f"Columns {key}", listed(names)) for key, names in changes["columns"].items() if names]
    lines += [("Now " + kind, column) for column, kind in changes["retyped"].items()]
    for column, change in changes["levels"].items():
        lines += [(f"Levels {key}", f"{column}: {listed(names)}") for key, names in change.items() if names]
    lines += [
        ("Reference", f"{column}: {pair['after']}, not {pair['before']}")
        for column, pair in changes["references"].items()
    ]
    if lines:
        pairs(lines)
    else:
        print("Its columns, levels and references are the same.")
