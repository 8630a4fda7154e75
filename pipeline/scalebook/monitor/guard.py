"""Recognise, from its values, input that is already scaled, or that is not scaled and should be."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from scalebook.design.checks import already_scaled
from scalebook.errors import DataError
from scalebook.monitor.baseline import NumberBaseline
from scalebook.monitor.profile import Profile
from scalebook.numerics.arrays import Floats
from scalebook.phrases import listed

# "only raw" is a column that no scaled batch could hold.
Appearance = Literal["scaled", "raw", "only raw", "unclear"]

FEWEST_ROWS = 10
# Later rows may lie this many scales outside the training range and still be scaled ones.
_MARGIN = 3
_LOG_ODDS = 7  # about 1,000 to 1


def looks(baselines: Sequence[NumberBaseline], profile: Profile) -> list[Appearance]:
    return [look(training, profile, index) for index, training in enumerate(baselines)]


def scaled_ranges(baselines: Sequence[NumberBaseline]) -> Floats:
    """The lowest value that each column may have once it is scaled, and then the highest."""
    return np.array(list(map(_scaled_range, baselines))).reshape(-1, 2).T


def _scaled_range(training: NumberBaseline) -> tuple[float, float]:
    center, scale = training.scaling or (0, 1)
    margin = _MARGIN * training.scale
    return (training.minimum - margin - center) / scale, (training.maximum + margin - center) / scale


def refuse_scaled(baselines: Sequence[NumberBaseline], appearances: Sequence[Appearance], name: str) -> None:
    scaled = [
        training.column
        for training, appearance in zip(baselines, appearances, strict=True)
        if appearance == "scaled"
    ]
    if len(scaled) > appearances.count("raw") + appearances.count("only raw"):
        raise already_scaled(name, f"the values of {listed(scaled)} fit the scaled range, not the raw one")


def refuse_raw(baselines: Sequence[NumberBaseline], appearances: Sequence[Appearance], name: str) -> None:
    raw = [
        training.column
        for training, appearance in zip(baselines, appearances, strict=True)
        if appearance == "only raw"
    ]
    if len(raw) > appearances.count("scaled"):
        raise DataError(
            f"{name} is not scaled: the values of {listed(raw)} fit the raw range, not the scaled one",
            "Pass the output of transform or, if these are scaled values, --assume-scaled.",
        )


def look(training: NumberBaseline, profile: Profile, index: int) -> Appearance:
    """Whether the profile's column at this index looks raw or scaled."""
    values = profile.observed(index)
    if profile.rows < FEWEST_ROWS or not len(values) or training.scaling is None:
        return "unclear"
    center, scale = training.scaling
    low, high = (training.minimum - center) / scale, (training.maximum - center) / scale
    lowest, highest = _scaled_range(training)
    fits_raw = (training.minimum <= values) & (values <= training.maximum)
    fits_scaled = (lowest <= values) & (values <= highest)
    # The values' z-scores if they are raw, and if they are scaled.
    if_raw = (values - training.center) / training.scale
    if_scaled = values * (scale / training.scale) + (center - training.center) / training.scale
    # Ranges can overlap, and a small training set has a narrow one. So the values must also be far more
    # likely as scaled ones than as raw ones, under Student's t with 4 degrees of freedom.
    log_odds = float(np.sum(5 * np.log(np.hypot(2, if_raw) / np.hypot(2, if_scaled)) + math.log(scale)))
    only_scaled = np.count_nonzero(fits_scaled & ~fits_raw) >= len(values) / 5
    other_sign = values.max() < 0 < training.minimum
    if only_scaled and log_odds > _LOG_ODDS and _is_standardized(if_scaled, if_raw, other_sign):
        return "scaled"
    # Those odds assume a bell shape, which a rare 0/1 feature lacks. Once scaled, its values are exactly the
    # two ends of the scaled range.
    if training.rows and not fits_raw.all():
        at_ends = np.isclose(values, low, rtol=1e-5, atol=0) | np.isclose(values, high, rtol=1e-5, atol=0)
        if np.mean(at_ends & ~fits_raw) > 0.5:
            return "scaled"
    if log_odds >= -_LOG_ODDS:
        return "unclear"
    return "only raw" if np.mean(fits_raw & ~fits_scaled) > 0.5 else "raw"


def _is_standardized(if_scaled: Floats, if_raw: Floats, other_sign: bool) -> bool:
    """Tell scaled values from a raw series that has merely drifted towards 0.

    Such a series keeps its raw spread, and mostly keeps its sign.
    """
    around_zero = if_scaled.min() < 0 < if_scaled.max() and abs(if_scaled.mean()) <= 1
    spread = float(if_scaled.std())
    if not (around_zero or other_sign) or not 0.2 < spread < 5:
        return False
    # The allowance is for a scale near 1, where the two spreads cannot be told apart.
    return abs(math.log(spread)) < abs(math.log(if_raw.std() or 1e-300)) + 0.5
