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

    def totals(one: Data) -> list[str]:
        ratio = f"{one['observed'] / one['fitted']:.3f}" if one["fitted"] else ""
        return [
            f"{one['rows']:,}",
            *(figure(one[key], 5) for key in ("exposure", "observed", "fitted")),
            ratio,
        ]

    header = ["rows", "exposure", "observed", "fitted", "ratio"]
    table(["decile", *header], [[str(one["decile"]), *totals(one)] for one in data["by_decile"]])
    if data["by_level"]:
        rows = [[one["factor"], one["level"], *totals(one)] for one in data["by_level"]]
        table(["factor", "level", *header], rows, (0, 1), _MOST_LEVELS, _MORE)


def relativities(found: Sequence[Data]) -> None:
    rows = [
        [
            one["factor"],
            one["level"] + (" (base)" if one["level"] == one["base"] else ""),
            figure(one["a"], 4),
            figure(one["b"], 4),
        ]
        for one in found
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
    tallest = max(one["rows"] for one in data["histogram"]) or 1

    def span(one: Data) -> str:
        if one["from"] is None or one["to"] is None:
            return f"below {one['to']:+.0%}" if one["from"] is None else f"{one['from']:+.0%} or more"
        return f"{one['from']:+.0%} to {one['to']:+.0%}"

    rows = [
        [span(one), f"{one['rows']:,}", "█" * round(30 * one["rows"] / tallest)] for one in data["histogram"]
    ]
    table(["change", "rows", ""], rows, (0, 2))
    rows = [
        [
            one["factor"],
            one["level"],
            f"{one['rows']:,}",
            figure(one["total_a"]),
            figure(one["total_b"]),
            _change(one["change"]),
        ]
        for one in data["by_level"]
    ]
    if rows:
        table(["factor", "level", "rows", "total A", "total B", "change"], rows, (0, 1), _MOST_LEVELS, _MORE)
