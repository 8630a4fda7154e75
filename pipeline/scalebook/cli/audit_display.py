"""What the audit commands print for people."""

import posixpath
import re
from collections.abc import Iterator

from scalebook.cli import score_display
from scalebook.cli.display import MOST_FEATURES, MOST_SOURCES, constants
from scalebook.cli.layout import formatted, heading, pairs, table
from scalebook.cli.operate_display import evidence
from scalebook.files.locations import is_table_address
from scalebook.phrases import counted, figure, headline, listed, printable
from scalebook.reports import facts
from scalebook.results import DiffResult, Json, LogResult, TraceResult, VerifyResult
from scalebook.store.archive import load
from scalebook.store.times import spoken

_MOST_PLACES = 20
_ROUNDING = 1e-14  # of a scale


def _time(entry: Json) -> str:
    return str(entry["time"][:19].replace("T", " "))


def _signer(entry: Json) -> str:
    return str(entry.get("signer") or "")[:12]


def _who(entry: Json) -> str:
    text = f"{entry['action']} at {_time(entry)} UTC by {entry['user']} on {entry['host']}"
    text += f" (entry {entry['number']})"
    for label, value in (("run id", entry["run_id"]), ("note", entry["note"]), ("signed by", _signer(entry))):
        if value:
            text += f", {label} {value}"
    return text


def _detail(entry: Json) -> str:
    parts = []
    if "error" in entry:
        parts.append(f"{entry['outcome'].upper()}: {headline(entry['error'])}")
    elif entry["action"] in ("promote", "rollback"):
        parts += _promotion(entry)
    elif entry["action"] == "dismiss":
        parts.append(f"closed the hold on {entry['hold']['partition']} in {entry['folder']}")
    else:
        if entry["outcome"] == "unconfirmed":
            parts.append("UNCONFIRMED: it was not seen to finish publishing")
        rows = entry.get("rows") or {}
        parts.append(listed(f"{count:,} {name}" for name, count in rows.items() if count and name != "input"))
        parts += [*_choice_of_artifact(entry), *_changes(entry)]
    return "; ".join(filter(None, [*parts, entry["run_id"], entry["note"]]))


def _promotion(entry: Json) -> Iterator[str]:
    yield listed(f"to {alias}" for alias in entry["moved"])
    if "effective" in entry:
        yield f"effective {spoken(entry['effective'])}"
    if "withdrawn" in entry:
        yield f"WITHDREW {entry['withdrawn'][:12]}"
    if "check" in entry:
        yield f"checked: {evidence(entry['check'])}"
    for acceptance in entry.get("accepted", ()):
        yield f"ACCEPTED: {acceptance['objection']}"


def _choice_of_artifact(entry: Json) -> Iterator[str]:
    settings = entry.get("settings", {})
    if "as_of" in settings:
        yield f"as of {spoken(settings['as_of'])}"
    if "as_of_key" in settings:
        yield f"as of each partition's {settings['as_of_key']}"
    if "backfill_from" in settings:
        yield f"in the place of {settings['backfill_from'][:12]}"


def _changes(entry: Json) -> Iterator[str]:
    # A partition may have several files. Dicts keep each name once, in order.
    new = dict.fromkeys(output["partition"] for output in entry["outputs"] if "partition" in output)
    removed_by_reason: dict[str, dict[str, None]] = {}
    for removal in entry.get("removed", ()):
        name = removal.get("partition") or posixpath.basename(removal["path"])
        removed_by_reason.setdefault(removal["reason"], {})[name] = None
        new.pop(name, None)
    if new:
        yield f"new: {listed(new, 3)}"
    for reason, names in removed_by_reason.items():
        yield f"{reason}: {listed(names, 3)}"
    if held := [hold["partition"] for hold in entry.get("held", ())]:
        yield f"HELD ({entry['partitions']['held']:,}): {listed(held, 3)}"
    if unchanged := entry.get("partitions", {}).get("skipped"):
        yield f"{unchanged:,} unchanged"
    if accepted := [acceptance["batch"] for acceptance in entry.get("accepted", ())]:
        yield f"ACCEPTED: {listed(accepted, 3)}"
    if entry.get("drifted"):
        yield f"drifted: {listed(entry['drifted'], 3)}"
    if loosened := [f"{key} {_setting(change)}" for key, change in entry.get("loosened", {}).items()]:
        yield f"LOOSENED: {listed(loosened)}"


def _setting(change: Json) -> str:
    if isinstance(change["after"], bool):
        return "on" if change["after"] else "off"
    return f"from {change['before']:g} to {change['after']:g}"


def log(data: LogResult) -> None:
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
    table(
        ["#", "time (UTC)", "user", "signer", "action", "name", "artifact", "outcome"], rows, (2, 3, 4, 5, 7)
    )
    if not rows:
        print("No entries.")
    if data["more"]:
        print("\nThere are older entries. --limit N shows more.")


def _traced_job(data: TraceResult) -> Iterator[tuple[str, str]]:
    job = data["job"]
    yield (
        "Table" if is_table_address(data["file"]["path"]) else "File",
        f"{data['file']['path']}, SHA-256 {data['file']['sha256']}",
    )
    yield "Written as", data["file"]["written_as"]
    yield "Job", _who(job)
    if job["outcome"] in ("unconfirmed", "failed"):
        yield "Caution", "that job was not seen to finish publishing its other files"
    if later := data["superseded"]:
        when = f"{_time(later)} UTC (entry {later['number']})"
        yield "SUPERSEDED", f"by {later['action']} at {when}: {later['reason']}"
    if job["artifact"] != data["artifact"] and "as_of_key" not in job.get("settings", {}):
        yield "Restored", "with the artifact that first issued it, not the job's own"
    elif "reference" in job:
        yield "Asked for", ", ".join([job["reference"], *_choice_of_artifact(job)])
    for file in job["inputs"][:MOST_SOURCES]:
        yield "Input", f"{file['path']}, SHA-256 {file['sha256']}"
    if rest := job["inputs"][MOST_SOURCES:]:
        yield "", f"and {counted(len(rest), 'more file')}; --json lists them all"
    digests = {file["sha256"] for file in job["inputs"]}
    for acceptance in job.get("accepted", ()):
        if digests & set(acceptance["inputs"]):
            yield "Accepted", acceptance["objection"]
    if earlier := [f"entry {other['number']} ({other['artifact'][:12]})" for other in data["earlier_jobs"]]:
        yield "Also made by", listed(earlier)


def trace(data: TraceResult, store: str | None) -> None:
    artifact = load(data["artifact"], store=store)
    pairs(_traced_job(data))
    heading("The constants")
    history = [("Made", _who(data["made"]))] if data["made"] else []
    for entry in data["promotions"]:
        if entry.get("withdrawn") == artifact.id:
            history.append(("WITHDRAWN", f"from {listed(entry['moved'])}: {_who(entry)}"))
        else:
            history.append(("Promoted", f"{'; '.join(_promotion(entry))}: {_who(entry)}"))
    lineage = facts.lineage(artifact, MOST_SOURCES)
    pairs([("Name", artifact.config.name), *facts.overview(artifact), *history, *lineage])
    if not artifact.manifest.tariff:
        constants(artifact, MOST_FEATURES)
    for model in data.get("models", []):
        heading(f"The model {printable(model['name'])}")
        if "rows" not in model:
            pairs([("Artifact", f"{model['id']}, which is not in this store")])
            continue
        parent, made = (
            load(model["id"], store=store),
            [("Made", _who(model["made"]))] if model["made"] else [],
        )
        pairs([*facts.overview(parent), *made, *facts.lineage(parent, MOST_SOURCES)])


def _feature_label(feature: Json) -> str:
    name, status = feature["feature"], feature["status"]
    return str(name) if status == "changed" else f"{name} ({status})"


def _differs(feature: Json, *keys: str) -> bool:
    return any(feature[f"{key}_a"] != feature[f"{key}_b"] for key in keys)


def _differs_by_rounding(feature: Json) -> bool:
    """Two fits on the same rows may add them up in another order, as with and without folds."""
    shift, ratio = feature["center_shift"], feature["scale_ratio"]
    return shift is not None and max(abs(shift), abs(ratio - 1)) < _ROUNDING


def difference(data: DiffResult) -> None:
    pairs([("A", data["a"]), ("B", data["b"])])
    moved = [feature for feature in data["features"] if feature["status"] != "same"]
    scalings = [
        [
            _feature_label(feature),
            figure(feature["center_a"]),
            figure(feature["center_b"]),
            formatted(feature["center_shift"], "+z.4g"),
            figure(feature["scale_a"]),
            figure(feature["scale_b"]),
            figure(feature["scale_ratio"], 4),
        ]
        for feature in moved
        if _differs(feature, "center", "scale") and not _differs_by_rounding(feature)
    ]
    table(["feature", "center A", "center B", "in scales", "scale A", "scale B", "ratio"], scalings)
    if regrouped := [feature["feature"] for feature in moved if feature["groups_changed"]]:
        print(printable(f"\nThe centers or scales within groups differ for {listed(regrouped)}."))
    elif not scalings:
        is_exact = not any(_differs(feature, "center", "scale") for feature in moved)
        print(f"\nThe centers and scales are the same{'' if is_exact else ', apart from rounding'}.")
    coefficients = [
        [
            _feature_label(feature),
            figure(feature["original_a"]),
            figure(feature["original_b"]),
            formatted(feature["original_change"], "+z.4g"),
            formatted(feature["standardized_change"], "+z.4g"),
        ]
        for feature in moved
        if _differs(feature, "original", "standardized")
    ]
    table(["term", "original A", "original B", "change", "standardized change"], coefficients)
    settings = [
        [
            setting["setting"],
            *("-" if value is None else str(value) for value in (setting["a"], setting["b"])),
        ]
        for setting in data["settings"]
    ]
    table(["setting", "A", "B"], settings, (0, 1, 2))
    score_display.relativities(data["relativities"])
    if "predictions" in data:
        score_display.movement(data["predictions"])


def _read(places: list[str]) -> Iterator[tuple[str, str]]:
    """The files of a folder share a line, and so do the partitions of a data set."""
    groups: dict[str, list[str]] = {}
    for place in places:
        data_set = re.sub(r"(?s)[#/][^/#?]*=[^?]*$", "", place)
        is_plain_file = data_set == place and not is_table_address(place)
        groups.setdefault(posixpath.dirname(place) if is_plain_file else data_set, []).append(place)
    for group, members in list(groups.items())[:_MOST_PLACES]:
        yield "", f"read {members[0]}" if len(members) == 1 else f"read {len(members):,} in {group}"
    if len(groups) > _MOST_PLACES:
        yield "", f"and in {len(groups) - _MOST_PLACES:,} more places; --json lists them all"


def _verified_store(data: VerifyResult) -> Iterator[tuple[str, str]]:
    yield "Store", data["store"]
    yield "Ledger", f"{data['entries']:,} {'entry' if data['entries'] == 1 else 'entries'}, unbroken"
    yield "Artifacts", f"{counted(data['artifacts'], 'file')}, intact"
    for key, count in (data["signers"] or {}).items():
        yield "Signed", f"{count:,} by the trusted key {key[:12]}"
    if "outputs" in data:
        yield "Outputs", f"{data['outputs']:,}, as issued"
        yield from _read(data["outputs_read"])
    if data["head_found_at"]:
        yield "Earlier head", f"found at entry {data['head_found_at']}; nothing up to it has changed"
    for artifact_id in data["unrecorded"]:
        yield "Unrecorded", f"{artifact_id[:12]} is in no entry: a killed job left it, or entries were cut"


def verified(data: VerifyResult) -> None:
    recomputed = []
    for check in data.get("recomputed", ()):
        recomputed += [("Recomputed", f"{check['artifact'][:12]}: {check['result']}"), *_read(check["read"])]
    if "entries" not in data:
        pairs([("Artifact", f"{data['artifact']}, intact. Give --store to check a ledger too."), *recomputed])
        return
    pairs([*_verified_store(data), *recomputed, ("Head", data["head"] or "none")])
    print("\nKeep the head elsewhere: `verify --head` then detects a cut or a rewrite.")
