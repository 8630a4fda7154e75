"""What the audit commands print for people."""

from collections.abc import Mapping
from typing import Any

from scalebook.artifact.contents import Contents
from scalebook.cli.display import constants, heading, pairs, table
from scalebook.phrases import counted, figure, listed
from scalebook.report import facts

Data = Mapping[str, Any]


def _time(entry: Data) -> str:
    return str(entry["time"][:19].replace("T", " "))


def _who(entry: Data) -> str:
    tags = "".join(f", {key.replace('_', ' ')} {entry[key]}" for key in ("run_id", "note") if entry[key])
    return (
        f"{entry['action']} at {_time(entry)} UTC by {entry['user']} on {entry['host']} (entry "
        f"{entry['number']}){tags}"
    )


def _detail(entry: Data) -> str:
    if entry["outcome"] != "done":
        what = f"{entry['outcome'].upper()}: {entry['error'].splitlines()[0]}"
    elif entry["action"] == "promote":
        what = listed(f"to {alias}" for alias in entry["moved"])
    else:
        what = listed(
            (
                f"{count:,} {name}"
                for name, count in (entry["rows"] or {}).items()
                if count and name != "input"
            )
        )
    return "; ".join(filter(None, [what, entry["run_id"], entry["note"]]))


def log(data: Data) -> None:
    rows = [
        [
            str(entry["number"]),
            _time(entry),
            entry["user"],
            entry["action"],
            entry["name"] or "",
            (entry["artifact"] or "")[:12],
            _detail(entry),
        ]
        for entry in data["entries"]
    ]
    if rows:
        table(["#", "time (UTC)", "user", "action", "name", "artifact", "outcome"], rows, (2, 4, 6))
    else:
        print("No entries.")


def trace(data: Data, contents: Contents) -> None:
    job = data["job"]
    lines = [
        ("File", f"{data['file']['path']}, SHA-256 {data['file']['sha256']}"),
        ("Written as", data["file"]["written_as"]),
        ("Job", _who(job)),
    ]
    if "reference" in job:
        lines.append(("Asked for", job["reference"]))
    lines += [("Input", f"{one['path']}, SHA-256 {one['sha256']}") for one in job["inputs"]]
    if earlier := data["earlier_jobs"]:
        lines.append(
            ("Also made by", listed(f"entry {one['number']} ({one['artifact'][:12]})" for one in earlier))
        )
    pairs(lines)
    heading("The constants")
    history = [("Made", _who(data["made"]))] if data["made"] else []
    history += [("Promoted", f"to {listed(one['moved'])}: {_who(one)}") for one in data["promotions"]]
    pairs([("Name", contents.config.name), *facts.overview(contents), *history, *facts.lineage(contents)])
    constants(contents, most=40)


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
    else:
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


def verified(data: Data) -> None:
    entries = f"{data['entries']:,} {'entry' if data['entries'] == 1 else 'entries'}"
    lines = [
        ("Ledger", f"{entries}, unbroken"),
        ("Artifacts", f"{counted(data['artifacts'], 'file')}, intact"),
    ]
    if data["head_found_at"]:
        lines.append(
            ("Earlier head", f"found at entry {data['head_found_at']}; nothing up to it has changed")
        )
    lines += [
        ("Unrecorded", f"{one[:12]} is in no entry: a killed job left it, or entries were cut")
        for one in data["unrecorded"]
    ]
    lines += [
        ("Recomputed", f"{one['artifact'][:12]}: {one['result']}") for one in data.get("recomputed", ())
    ]
    pairs([*lines, ("Head", data["head"] or "none")])
    print("\nKeep the head elsewhere: `verify --head` then detects a cut or a rewrite.")
