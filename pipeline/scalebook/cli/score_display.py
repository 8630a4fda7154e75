"""What evaluate and diff print about predictions."""

from collections.abc import Sequence

from scalebook.cli.layout import formatted, pairs, table
from scalebook.phrases import counted, figure
from scalebook.results import EvaluateResult, Json
from scalebook.scoring.ranking import ranking_titles


def _level_table(header: list[str], rows: list[list[str]]) -> None:
    table(["factor", "level", *header], rows, (0, 1), most=60, more="--json lists them all.")


def _totals(group: Json) -> list[str]:
    ratio = f"{group['observed'] / group['fitted']:.3f}" if group["fitted"] else ""
    amounts = [figure(group[key], 5) for key in ("exposure", "observed", "fitted")]
    return [f"{group['rows']:,}", *amounts, ratio]


def evaluation(data: EvaluateResult) -> None:
    rows = f"{data['rows']:,}"
    if data["missing_target"]:
        rows += f", and {data['missing_target']:,} with no target"
    deviance = (
        f"{figure(data['deviance'])} ({data['family']}); a constant has {figure(data['null_deviance'])}"
    )
    lines = [
        ("Artifact", data["artifact"][:12]),
        ("Rows", rows),
        ("Deviance", deviance),
        ("Observed", figure(data["observed"])),
        ("Fitted", figure(data["fitted"])),
    ]
    scores: Json = dict(data)
    for key, title in ranking_titles(data["family"]).items():
        if scores.get(key) is not None:
            lines.append((title, f"{scores[key]:.4f}"))
    if withheld := data.get("withheld_levels"):
        lines.append(
            ("Withheld", f"the totals of {counted(withheld, 'level')}, to keep small groups private")
        )
    pairs(lines)
    header = ["rows", "exposure", "observed", "fitted", "ratio"]
    table(["decile", *header], [[str(decile["decile"]), *_totals(decile)] for decile in data["by_decile"]])
    _level_table(header, [[level["factor"], level["level"], *_totals(level)] for level in data["by_level"]])


def relativities(levels: Sequence[Json]) -> None:
    rows = [
        [
            level["factor"],
            level["level"] + (" (base)" if level["level"] == level["base"] else ""),
            figure(level["a"], 4),
            figure(level["b"], 4),
        ]
        for level in levels
    ]
    _level_table(["relativity A", "relativity B"], rows)


def _span(bucket: Json) -> str:
    if bucket["from"] is None:
        return f"below {bucket['to']:+.0%}"
    if bucket["to"] is None:
        return f"{bucket['from']:+.0%} or more"
    return f"{bucket['from']:+.0%} to {bucket['to']:+.0%}"


def movement(data: Json) -> None:
    totals = f"{figure(data['total_a'])} becomes {figure(data['total_b'])}"
    print()
    pairs([("Predictions", f"{data['rows']:,} rows: {totals} ({formatted(data['change'], '+z.1%')})")])
    tallest = max(bucket["rows"] for bucket in data["histogram"]) or 1
    bars = [
        [_span(bucket), f"{bucket['rows']:,}", "█" * round(30 * bucket["rows"] / tallest)]
        for bucket in data["histogram"]
    ]
    table(["change", "rows", ""], bars, (0, 2))
    rows = [
        [
            level["factor"],
            level["level"],
            f"{level['rows']:,}",
            figure(level["total_a"]),
            figure(level["total_b"]),
            formatted(level["change"], "+z.1%"),
        ]
        for level in data["by_level"]
    ]
    _level_table(["rows", "total A", "total B", "change"], rows)
