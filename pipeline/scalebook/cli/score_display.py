"""What evaluate, diff and explore print."""

from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter

from scalebook.cli.layout import formatted, heading, pairs, table
from scalebook.phrases import counted, figure
from scalebook.results import EvaluateResult, ExploreResult, Json
from scalebook.scoring.ranking import ranking_titles

_MOST_GROUPS, _MOST_MOVERS = 120, 20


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
    # The usual tables would bury those that were asked for.
    if "by_column" not in data and "against" not in data:
        table(
            ["decile", *header], [[str(decile["decile"]), *_totals(decile)] for decile in data["by_decile"]]
        )
        _level_table(
            header, [[level["factor"], level["level"], *_totals(level)] for level in data["by_level"]]
        )
    for column, groups in groupby(data.get("by_column", ()), itemgetter("column")):
        lines_by_level = [[group["level"], *_totals(group)] for group in groups]
        table([column, *header], lines_by_level, most=_MOST_GROUPS, more="--json lists them all.")
    if "against" in data:
        _comparison(data, data["against"])


def _comparison(data: EvaluateResult, against: Json) -> None:
    column = against["column"]
    scores = [
        ["Total", figure(data["fitted"]), figure(against["total"])],
        ["Deviance", figure(data["deviance"]), figure(against["deviance"])],
    ]
    if rebased := against.get("rebased_deviances"):
        scores.append(["Deviance, scaled to the observed total", *map(figure, rebased.values())])
    if against["gini"] is not None:
        scores.append(["Gini", formatted(data["gini"], ".4f"), formatted(against["gini"], ".4f")])
    table(["", "model", column], scores)
    heading(f"Double lift: from where the model is lowest against {column} to where it is highest")
    deciles = [
        [str(decile["decile"]), *_totals(decile)[:-1], figure(decile["against"], 5)]
        + [
            formatted(decile["observed"] / decile[key] if decile[key] else None, ".3f")
            for key in ("fitted", "against")
        ]
        for decile in against["double_lift"]
    ]
    header = ["decile", "rows", "exposure", "observed", "fitted", column]
    table([*header, "observed/fitted", f"observed/{column}"], deciles)
    heading(f"From {column} to the model")
    levels = [level for level in against["movement"]["by_level"] if level["rows"] >= data["rows"] / 100]
    levels.sort(key=lambda level: -abs(level["change"] or 0))
    movement(against["movement"] | {"by_level": levels[:_MOST_MOVERS]}, (column, "fitted"))
    if len(levels) < len(against["movement"]["by_level"]) or len(levels) > _MOST_MOVERS:
        print("These move most, of the levels that have 1% of the rows. --json lists them all.")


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


def movement(data: Json, titles: tuple[str, str] = ("total A", "total B")) -> None:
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
    _level_table(["rows", *titles, "change"], rows)


def exploration(data: ExploreResult) -> None:
    pairs([("Training rows", f"{data['rows']:,}"), ("Wrote", data["output"])])
    rows = [
        [column["column"], column["kind"], f"{column['missing']:,}", column["summary"]]
        for column in data["columns"]
    ]
    table(["column", "kind", "missing", "values"], rows, (0, 1, 3), most=60, more="--json lists them all.")
