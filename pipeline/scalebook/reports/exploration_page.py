"""The page of `explore`: for each column, its distribution and the target by it."""

import numpy as np

from scalebook.config import Config
from scalebook.design.levels import MISSING_LEVEL
from scalebook.reports import facts
from scalebook.reports.charts import OBSERVED
from scalebook.reports.svg import Plot
from scalebook.reports.templating import template
from scalebook.results import Json

_BARS = "#8fb8d6"
_MOST_CHARTS = 200


def exploration_page(config: Config, findings: Json) -> str:
    target, columns = findings["target"], findings["columns"]
    panels = [(column, _charts(column, target, config)) for column in columns[:_MOST_CHARTS]]
    return template("exploration.html").render(
        config=config,
        split=facts.split_rule(config.split),
        rows=findings["rows"],
        target=target,
        target_charts=_target_charts(target) if target else [],
        columns=columns,
        panels=panels,
    )


def _bars(column: Json, key: str, title: str) -> str:
    labels, heights = ([group[name] for group in column["groups"]] for name in ("level", key))
    plot = Plot(labels, [0, *heights], "", title)
    plot.bars(heights, _BARS)
    return plot.svg()


def _target_charts(target: Json) -> list[str]:
    """The second shows how much of the total the largest values hold."""
    return [_bars(target, "rows", "Rows"), _bars(target, "observed", "Total")] if target["groups"] else []


def _charts(column: Json, target: Json | None, config: Config) -> list[str]:
    groups, roles = column["groups"], config.columns
    if not groups:
        return []
    size = "Exposure" if roles.exposure else "Weight" if roles.weight else "Rows"
    if target is None:
        return [_bars(column, "exposure", size)]
    means = np.array([group["observed"] / group["exposure"] for group in groups])
    overall = target["observed"] / target["exposure"]
    title = f"{roles.target} per {roles.exposure}" if roles.exposure else f"Mean {roles.target}"
    plot = Plot([group["level"] for group in groups], [*means, 0.95 * overall, 1.05 * overall], "", title)
    plot.level(overall)
    if column["kind"] == "numeric":
        count = len(groups) - (groups[-1]["level"] == MISSING_LEVEL)
        plot.line(np.arange(count), means[:count], OBSERVED, 1.2)
    plot.dots(np.arange(len(groups)), means, OBSERVED)
    return [_bars(column, "exposure", size), plot.svg()]
