"""What the audit commands print for people."""

import posixpath
from collections.abc import Iterator, Mapping
from typing import Any

from scalebook.cli import score_display
from scalebook.cli.display import MOST_SOURCES, constants
from scalebook.cli.layout import heading, pairs, table
from scalebook.phrases import counted, figure, listed, printable
from scalebook.reports import facts
from scalebook.store.archive import load

Data = Mapping[str, Any]


def _time(entry: Data) -> str:
    return str(entry["time"][:19].replace("T", " "))


def _signer(entry: Data) -> str:
    return str(entry.get("signer") or "")[:12]


def _who(entry: Data) -> str:
    tags = "".join(f", {key.replace('_', ' ')} {entry[key]}" for key in ("run_id", "note") if entry[key])
    tags += f", signed by {_signer(entry)}" if _signer(entry) else ""
    return (
        f"{entry['action']} at {_time(entry)} UTC by {entry['user']} on {entry['host']} (entry "
        f"{entry['number']}){tags}"
    )


def _detail(entry: Data) -> str:
    parts = []
    if "error" in entry:
        parts.append(f"{entry['outcome'].upper()}: {entry['error'].splitlines()[0]}")
    elif entry["action"] == "promote":
        parts.append(listed(f"to {alias}" for alias in entry["moved"]))
    else:
        if entry["outcome"] == "unconfirmed":
            parts.append("UNCONFIRMED: it was not seen to finish publishing")
        rows = entry.get("rows") or {}
        parts.append(listed(f"{count:,} {name}" for name, count in rows.items() if count and name != "input"))
        parts += _changes(entry)
    return "; ".join(filter(None, [*parts, entry["run_id"], entry["note"]]))


def _changes(entry: Data) -> Iterator[str]:
    written = dict.fromkeys(one["partition"] for one in entry["outputs"] if "partition" in one)
    removals: dict[str, dict[str, None]] = {}
    for one in entry.get("removed", ()):
        name = one.get("partition") or posixpath.basename(one["path"])
        removals.setdefault(one["reason"], {})[name] = None
        written.pop(name, None)
    if written:
        yield f"new: {listed(written, 3)}"
    for reason, names in removals.items():
        yield f"{reason}: {listed(names, 3)}"
    if entry.get("held"):
        yield (
            f"HELD ({entry['partitions']['held']:,}): "
            f"{listed((one['partition'] for one in entry['held']), 3)}"
        )
    if entry.get("partitions", {}).get("skipped"):
        yield f"{entry['partitions']['skipped']:,} unchanged"
    if entry.get("accepted"):
        yield f"ACCEPTED: {listed((one['batch'] for one in entry['accepted']), 3)}"
    if entry.get("drifted"):
        yield f"drifted: {listed(entry['drifted'], 3)}"
    if entry.get("loosened"):
        changes = entry["loosened"].items()
        yield f"LOOSENED: {listed(f'{key} {_setting(one)}' for key, one in changes)}"


def _setting(change: Data) -> str:
    if isinstance(change["after"], bool):
        return "on" if change["after"] else "off"
    return f"from {change['before']:g} to {change['after']:g}"


def log(data: Data) -> None:
    rows = [
        [
            str(entry["number"]),
            _time(entry),
            entry["user"],
            _signer(entry),
            entry["action"],
            entry["name"] or "",
            (entry["artifact"] or "")[:12],
            _detail(entry),
        ]
        for entry in data["entries"]
    ]
    if rows:
        table(
            ["#", "time (UTC)", "user", "signer", "action", "name", "artifact", "outcome"],
            rows,
            (2, 3, 4, 5, 7),
        )
    else:
        print("No entries.")
    if data["more"]:
        print("\nThere are older entries. --limit N shows more.")


def trace(data: Data, store: str | None) -> None:
    job, artifact = data["job"], load(data["artifact"], store=store)
    lines = [
        ("File", f"{data['file']['path']}, SHA-256 {data['file']['sha256']}"),
        ("Written as", data["file"]["written_as"]),
        ("Job", _who(job)),
    ]
    if job["outcome"] in ("unconfirmed", "failed"):
        lines.append(("Caution", "that job was not seen to finish publishing its other files"))
    if later := data["superseded"]:
        what = f"by {later['action']} at {_time(later)} UTC (entry {later['number']}): {later['reason']}"
        lines.append(("SUPERSEDED", what))
    if job["artifact"] != data["artifact"]:
        lines.append(("Restored", "with the artifact that first issued it, not the job's own"))
    elif "reference" in job:
        lines.append(("Asked for", job["reference"]))
    lines += [("Input", f"{one['path']}, SHA-256 {one['sha256']}") for one in job["inputs"][:MOST_SOURCES]]
    if rest := job["inputs"][MOST_SOURCES:]:
        lines.append(("", f"and {counted(len(rest), 'more file')}; --json lists them all"))
    digests = {one["sha256"] for one in job["inputs"]}
    lines += [
        ("Accepted", one["objection"]) for one in job.get("accepted", ()) if digests & set(one["inputs"])
    ]
    if earlier := data["earlier_jobs"]:
        lines.append(
            ("Also made by", listed(f"entry {one['number']} ({one['artifact'][:12]})" for one in earlier))
        )
    pairs(lines)
    heading("The constants")
    history = [("Made", _who(data["made"]))] if data["made"] else []
    history += [("Promoted", f"to {listed(one['moved'])}: {_who(one)}") for one in data["promotions"]]
    lineage = facts.lineage(artifact, MOST_SOURCES)
    pairs([("Name", artifact.config.name), *facts.overview(artifact), *history, *lineage])
    constants(artifact, most=40)


def promoted(data: Data) -> None:
    before = f" (it was {data['previous'][:12]})" if data["previous"] else ""
    print(printable(f"{data['alias']} is now {data['artifact'][:12]}{before}"))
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


def _signed(value: float | None) -> str:
    return "" if value is None else f"{value:+z.4g}"


def difference(data: Data) -> None:
    pairs([("A", data["a"]), ("B", data["b"])])
    moved = [one for one in data["features"] if one["status"] != "same"]

    def name(one: Data) -> str:
        return str(one["feature"]) + ("" if one["status"] == "changed" else f" ({one['status']})")

    if rows := [
        [
            name(one),
            figure(one["center_a"]),
            figure(one["center_b"]),
            _signed(one["center_shift"]),
            figure(one["scale_a"]),
            figure(one["scale_b"]),
            figure(one["scale_ratio"], 4),
        ]
        for one in moved
        if (one["center_a"], one["scale_a"]) != (one["center_b"], one["scale_b"])
    ]:
        table(["feature", "center A", "center B", "in scales", "scale A", "scale B", "ratio"], rows)
    if regrouped := [one["feature"] for one in moved if one["groups_changed"]]:
        print(printable(f"\nThe centers or scales within groups differ for {listed(regrouped)}."))
    elif not rows:
        print("\nThe centers and scales are the same.")
    if rows := [
        [
            name(one),
            figure(one["original_a"]),
            figure(one["original_b"]),
            _signed(one["original_change"]),
            _signed(one["standardized_change"]),
        ]
        for one in moved
        if (one["original_a"], one["standardized_a"]) != (one["original_b"], one["standardized_b"])
    ]:
        table(["term", "original A", "original B", "change", "standardized change"], rows)
    if rows := [
        [one["setting"], *("-" if one[side] is None else str(one[side]) for side in "ab")]
        for one in data["settings"]
    ]:
        table(["setting", "A", "B"], rows, (0, 1, 2))
    score_display.relativities(data["relativities"])
    if "predictions" in data:
        score_display.movement(data["predictions"])


def verified(data: Data) -> None:
    recomputed = [
        ("Recomputed", f"{one['artifact'][:12]}: {one['result']}") for one in data.get("recomputed", ())
    ]
    if "entries" not in data:
        pairs([("Artifact", f"{data['artifact']}, intact. Give --store to check a ledger too."), *recomputed])
        return
    entries = f"{data['entries']:,} {'entry' if data['entries'] == 1 else 'entries'}"
    lines = [
        ("Ledger", f"{entries}, unbroken"),
        ("Artifacts", f"{counted(data['artifacts'], 'file')}, intact"),
    ]
    lines += [
        ("Signed", f"{count:,} by the trusted key {key[:12]}")
        for key, count in (data["signers"] or {}).items()
    ]
    if "outputs" in data:
        lines.append(("Outputs", f"{counted(data['outputs'], 'file')}, as issued"))
    if data["head_found_at"]:
        lines.append(
            ("Earlier head", f"found at entry {data['head_found_at']}; nothing up to it has changed")
        )
    lines += [
        ("Unrecorded", f"{one[:12]} is in no entry: a killed job left it, or entries were cut")
        for one in data["unrecorded"]
    ]
    pairs([*lines, *recomputed, ("Head", data["head"] or "none")])
    print("\nKeep the head elsewhere: `verify --head` then detects a cut or a rewrite.")
