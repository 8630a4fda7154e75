"""What evaluate and diff print about predictions."""

from collections.abc import Mapping, Sequence
from typing import Any

from scalebook.cli.layout import pairs, table
from scalebook.phrases import figure

Data = Mapping[str, Any]
_MOST_LEVELS = 60
_MORE = "--json lists them all."


def _change(share: float | None) -> str:
    return "" if share is None else f"{share:+z.1%}"


def evaluation(data: Data) -> None:
    lines = [
        ("Artifact", data["artifact"][:12]),
        (
            "Rows",
            f"{data['rows']:,}"
            + (f", and {data['missing_target']:,} with no target" if data["missing_target"] else ""),
        ),
        (
            "Deviance",
            f"{figure(data['deviance'])} ({data['family']}); a constant has {figure(data['null_deviance'])}",
        ),
        ("Observed", figure(data["observed"])),
        ("Fitted", figure(data["fitted"])),
    ]
    pairs(
        lines
        + [
            (label, f"{data[key]:.4f}")
            for label, key in (("Gini", "gini"), ("AUC", "auc"))
            if data.get(key) is not None
        ]
    )

    def totals(group: Data) -> list[str]:
        ratio = f"{group['observed'] / group['fitted']:.3f}" if group["fitted"] else ""
        return [
            f"{group['rows']:,}",
            *(figure(group[key], 5) for key in ("exposure", "observed", "fitted")),
            ratio,
        ]

    header = ["rows", "exposure", "observed", "fitted", "ratio"]
    table(["decile", *header], [[str(decile["decile"]), *totals(decile)] for decile in data["by_decile"]])
    if data["by_level"]:
        rows = [[level["factor"], level["level"], *totals(level)] for level in data["by_level"]]
        table(["factor", "level", *header], rows, (0, 1), _MOST_LEVELS, _MORE)


def relativities(levels: Sequence[Data]) -> None:
    rows = [
        [
            level["factor"],
            level["level"] + (" (base)" if level["level"] == level["base"] else ""),
            figure(level["a"], 4),
            figure(level["b"], 4),
        ]
        for level in levels
    ]
    if rows:
        table(["factor", "level", "relativity A", "relativity B"], rows, (0, 1), _MOST_LEVELS, _MORE)


def movement(data: Data) -> None:
    print()
    pairs(
        [
            (
                "Predictions",
                f"{data['rows']:,} rows: {figure(data['total_a'])} becomes {figure(data['total_b'])} "
                f"({_change(data['change'])})",
            )
        ]
    )
    tallest = max(bucket["rows"] for bucket in data["histogram"]) or 1

    def span(bucket: Data) -> str:
        if bucket["from"] is None or bucket["to"] is None:
            return (
                f"below {bucket['to']:+.0%}" if bucket["from"] is None else f"{bucket['from']:+.0%} or more"
            )
        return f"{bucket['from']:+.0%} to {bucket['to']:+.0%}"

    rows = [
        [span(bucket), f"{bucket['rows']:,}", "█" * round(30 * bucket["rows"] / tallest)]
        for bucket in data["histogram"]
    ]
    table(["change", "rows", ""], rows, (0, 2))
    rows = [
        [
            level["factor"],
            level["level"],
            f"{level['rows']:,}",
            figure(level["total_a"]),
            figure(level["total_b"]),
            _change(level["change"]),
        ]
        for level in data["by_level"]
    ]
    if rows:
        table(["factor", "level", "rows", "total A", "total B", "change"], rows, (0, 1), _MOST_LEVELS, _MORE)
