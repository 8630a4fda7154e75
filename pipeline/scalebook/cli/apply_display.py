"""What transform, predict and drift print for people."""

from collections import defaultdict
from collections.abc import Mapping

from scalebook.cli.layout import formatted, pairs, table
from scalebook.phrases import counted, figure, headline, listed, percent, printable
from scalebook.results import ApplyResult, DriftResult, Json


def _partition_counts(counts: Mapping[str, int]) -> str:
    labels = {"removed": "removed", "held": "held", "expired": "kept without an input"}
    others = [f"{counts[key]:,} {label}" for key, label in labels.items() if counts[key]]
    return ", ".join([f"{counts['written']:,} written", f"{counts['skipped']:,} unchanged", *others])


def _artifacts(data: ApplyResult) -> str:
    """Under --as-of-key, and for late rows, a partition's artifact may not be the job's own."""
    partitions: dict[str, set[str]] = defaultdict(set)
    for file in data["outputs"]:
        if file.get("partition"):
            partitions[file.get("artifact") or data["artifact"]].add(file["partition"])
    if partitions.keys() <= {data["artifact"]}:
        return data["artifact"][:12]
    return listed(
        f"{artifact[:12]} for {counted(len(names), 'partition')}" for artifact, names in partitions.items()
    )


def applied(data: ApplyResult, output: str) -> None:
    rows = data["rows"]
    lines = [("Artifact", _artifacts(data)), ("Wrote", f"{counted(rows['output'], 'row')} to {output}")]
    if rows["rejected"]:
        lines.append(("Rejected", f"{rows['rejected']:,} of {counted(rows['input'], 'row')}"))
    if rows.get("left_out"):
        lines.append(("Left out", f"{rows['left_out']:,} of {counted(rows['input'], 'row')}"))
    if "partitions" in data:
        lines.append(("Partitions", _partition_counts(data["partitions"])))
    if data.get("held"):
        lines.append(("Held", listed(hold["partition"] for hold in data["held"])))
    if data["accepted"]:
        lines.append(("Accepted", listed(acceptance["batch"] for acceptance in data["accepted"])))
    for label, counts in (("Missing", data["missing"]), ("Unseen", data["unseen"])):
        if counts:
            lines.append((label, ", ".join(f"{column} ({count:,})" for column, count in counts.items())))
    if data["drift"]:
        where = f" in {listed(data['drifted'], 3)}" if data["drifted"] else ""
        lines.append(("Drift", f"SEVERE{where}" if data["drift"]["severe"] else "ok"))
    pairs(lines)


def plan(data: ApplyResult) -> None:
    pairs([("Artifact", data["artifact"][:12])])
    # Each partition that changes has a row. Those that are kept share one row for each reason.
    kept: dict[str, list[str]] = {}
    rows = []
    for step in data["plan"]:
        if step["action"] == "keep":
            kept.setdefault(step["reason"], []).append(step["partition"])
        else:
            rows.append([step["action"], step["partition"], headline(step["reason"])])
    rows += [["keep", listed(partitions, 2), reason] for reason, partitions in kept.items()]
    table(["action", "partition", "reason"], rows, (0, 1, 2))
    print("\nThis was a dry run. Nothing was written.")


def _drift_row(column: Json) -> list[str]:
    name = column["column"]
    if column["kind"] == "dropped":
        name += " (dropped)"
    if column["severe"]:
        name += " !"
    return [
        name,
        formatted(column["mean_shift"], "+z,.2f"),
        formatted(column["spread_ratio"], ",.2f"),
        *(percent(column[key]) for key in ("out_of_range", "missing", "unseen")),
        formatted(column["psi"], ".3f"),
        figure(column["prediction_shift"], 3),
    ]


def drift(data: DriftResult) -> None:
    verdict = "ok"
    if data["broken"]:
        verdict = "BROKEN"
    elif data["severe"]:
        verdict = "SEVERE"
    pairs([("Artifact", data["artifact"][:12]), ("Rows", f"{data['rows']:,}"), ("Drift", verdict)])
    rows = [_drift_row(column) for column in data["columns"]]
    table(["column", "shift", "spread", "outside", "missing", "unseen", "PSI", "effect"], rows)
    print("\nshift: of the mean, in training scales. spread: ratio to training's.")
    print("outside: of the training range.")
    if data["effect_unit"]:
        print(f"effect: on the mean prediction, in {printable(data['effect_unit'])}.")
