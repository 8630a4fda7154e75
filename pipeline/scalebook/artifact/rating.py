"""The rating table: the rate of a base policy, and the relativities that multiply it."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import polars as pl

from scalebook.artifact.manifest import Manifest
from scalebook.artifact.relativities import Axis, EffectTable, Relativities
from scalebook.design.design import Design
from scalebook.design.levels import MISSING_LEVEL
from scalebook.errors import ConfigError
from scalebook.scoring.small_groups import disclosed_levels

BASE_RATE = "(Base rate)"
_TOTALS = ("exposure", "observed", "fitted")
_COLUMNS = {
    "factor": pl.String,
    "level": pl.String,
    "is_base": pl.Boolean,
    **dict.fromkeys((*_TOTALS, "relativity"), pl.Float64),
}


def relativity(effect: float) -> float | None:
    """None if it is too large or too small for a float, or if the model refuses such a policy."""
    return math.exp(effect) if abs(effect) < 708 else None


def rating_table(design: Design, manifest: Manifest) -> pl.DataFrame:
    """After the base rate come the cells of `Relativities.tables`, in their order."""
    if design.model.link != "log" or manifest.model is None:
        raise ConfigError(
            f"a rating table needs a log link, and this model's is {design.model.link}",
            "Fit a poisson, gamma or tweedie model, or read the coefficient table.",
        )
    scores = (manifest.model.scores if manifest.model.scored_on != "other rows" else None) or {}
    by_level = disclosed_levels(design, scores.get("by_level", []))
    totals = {(level["factor"], level["level"]): level for level in by_level}
    relativities = Relativities(design, manifest)
    rows = [(BASE_RATE, None, True, *map(scores.get, _TOTALS), relativity(relativities.base_effect))]
    for table in relativities.tables():
        base = np.ravel_multi_index([axis.base for axis in table.axes], table.effects.shape)
        cells = zip(table.labels, _scored_levels(relativities, table), table.effects.flat, strict=True)
        title = title_of(relativities, table.axes)
        for place, (label, scored_level, effect) in enumerate(cells):
            amounts = map(totals.get((table.name, scored_level), {}).get, _TOTALS)
            rows.append((title, label, bool(place == base), *amounts, relativity(effect)))
    return pl.DataFrame(rows, _COLUMNS, orient="row")


def title_of(relativities: Relativities, axes: Sequence[Axis]) -> str:
    """The config may cut bands of log(x). They then go by that, since their edges are in its unit."""
    titles = []
    for axis in axes:
        bands = relativities.bands.get(axis.column)
        has_own_bands = bands is not None and axis.observed.labels == bands.factor.levels
        titles.append(relativities.design.label_of(axis.column) if has_own_bands else axis.column)
    return ":".join(titles)


def _scored_levels(relativities: Relativities, table: EffectTable) -> Sequence[str | None]:
    """Whose totals stand beside each cell. Beside a curve's value are those of a band that starts there."""
    axis, *others = table.axes
    bands = relativities.bands.get(axis.column)
    if others or axis.code is not None or bands is None:
        return table.labels
    codes = bands.codes_at(axis.observed.inputs).tolist()
    starts = [
        bands.factor.levels[code] if code != before else None for before, code in pairwise([-1, *codes])
    ]
    return [*starts, MISSING_LEVEL][: len(axis.labels)]
