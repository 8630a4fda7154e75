"""Withhold the totals of small groups, and those from which they follow by subtraction."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from scalebook.design.design import Design
from scalebook.design.nodes import columns_of
from scalebook.results import Json

FEWEST_ROWS = 5


def disclosed_scores(design: Design, scores: Mapping[str, Any]) -> Json:
    """`withheld_levels` counts the levels that `by_level` leaves out."""
    by_level = scores.get("by_level", [])
    shown = disclosed_levels(design, by_level)
    if len(shown) == len(by_level):
        return dict(scores)
    if against := scores.get("against"):
        scores = {
            **scores,
            "against": against | {"double_lift": _joined_deciles(design, against["double_lift"])},
        }
    return {
        **scores,
        "by_decile": _joined_deciles(design, scores["by_decile"]),
        "by_level": shown,
        "withheld_levels": scores.get("withheld_levels", 0) + len(by_level) - len(shown),
    }


def disclosed_levels(design: Design, by_level: Sequence[Json]) -> list[Json]:
    """Each entry has `factor`, as a name or a label, `level` and `rows`."""
    by_factor = defaultdict(list)
    for totals in by_level:
        by_factor[totals["factor"]].append(totals)
    withheld: set[tuple[str, str]] = set()
    with_gaps: set[str] = set()
    for factor in sorted(design.factors, key=lambda factor: factor.is_pair):
        name = factor.name if factor.name in by_factor else design.label_of(factor.name)
        rows = {totals["level"]: totals["rows"] for totals in by_factor[name]}
        levels = withheld_among(rows, design.training_rows.get(factor.name))
        if factor.is_pair and (levels or with_gaps.intersection(columns_of(factor.code))):
            # Its rows and columns add up to the two columns' own totals, which gives too many equations.
            levels = list(rows)
        elif levels:
            with_gaps.add(factor.name)
        withheld.update((name, level) for level in levels)
    return [totals for totals in by_level if (totals["factor"], totals["level"]) not in withheld]


def withheld_among(rows: Mapping[str, int], training_rows: Mapping[str, int] | None = None) -> list[str]:
    """Where a level's training rows are not known, the rows at hand stand in for them."""
    known = {**rows, **(training_rows or {})}
    levels = [level for level in rows if known[level] < FEWEST_ROWS]
    others = sorted(
        (level for level in rows if known[level] >= FEWEST_ROWS), key=rows.__getitem__, reverse=True
    )
    # The grand total gives their sum away, so the smallest others join them until that is a group.
    while levels and others and (len(levels) == 1 or sum(rows[level] for level in levels) < FEWEST_ROWS):
        levels.append(others.pop())
    return levels


def _joined_deciles(design: Design, deciles: Sequence[Json]) -> list[Json]:
    """A small level may be a decile by itself. In a model of one column, every decile is a set of levels."""
    pairs = zip(design.features, design.model.slopes, strict=True)
    has_one_column = len({feature.column for feature, slope in pairs if slope}) == 1
    return without_small_deciles(deciles, joins_all=has_one_column)


def without_small_deciles(deciles: Sequence[Json], joins_all: bool = False) -> list[Json]:
    joined: list[Json] = []
    for totals in deciles:
        if joined and (joins_all or min(joined[-1]["rows"], totals["rows"]) < FEWEST_ROWS):
            joined[-1] = joined[-1] | {
                key: joined[-1][key] + totals[key] for key in totals if key != "decile"
            }
        else:
            joined.append(totals)
    return joined
