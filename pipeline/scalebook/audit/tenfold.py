"""Find what is ten times off between two artifacts, as when a column's unit has changed."""

from collections.abc import Iterator

import numpy as np

from scalebook.artifact.artifact import Artifact
from scalebook.design.families import inverse_link
from scalebook.monitor.baseline import NumberBaseline
from scalebook.phrases import figure

# A change of unit by ten gives a ratio that is only near 10, since the two were fitted on different rows.
_TENFOLD = 9.5


def tenfold_changes(incumbent: Artifact, challenger: Artifact) -> Iterator[str]:
    """Columns are compared as they are read, so a new way of scaling or shaping them changes nothing."""
    before = {column.column: column for column in incumbent.preparation.baseline.numbers}
    for new in challenger.preparation.baseline.numbers:
        if old := before.get(new.column):
            noise = max(old.scale, new.scale) if min(old.minimum, new.minimum) < 0 else 0
            if is_tenfold(_mean(old), _mean(new), noise):
                yield _change(f"the center of {new.column}", _mean(old), _mean(new))
            elif is_tenfold(_spread(old), _spread(new)):
                yield _change(f"the scale of {new.column}", _spread(old), _spread(new))
    if incumbent.manifest.model and challenger.manifest.model:
        yield from mean_prediction_change(
            incumbent, challenger, _mean_prediction(incumbent), _mean_prediction(challenger)
        )


def mean_prediction_change(
    incumbent: Artifact, challenger: Artifact, old: float, new: float
) -> Iterator[str]:
    # For a target of both signs, the mean may be near 0 by chance. Its spread then shows the unit.
    spreads = [_spread_of_signed_target(side) for side in (incumbent, challenger)]
    if is_tenfold(old, new, max(spreads)):
        yield _change("the mean prediction", old, new)
    elif all(spreads) and is_tenfold(*spreads):
        yield _change("the scale of the target", *spreads)


def is_tenfold(old: float, new: float, noise: float = 0) -> bool:
    """A difference within `noise` is none."""
    smaller, larger = sorted((abs(old), abs(new)))
    return abs(new - old) > noise and larger >= _TENFOLD * smaller


def _change(what: str, old: float, new: float) -> str:
    return f"{what} is {figure(new, 4)}, not {figure(old, 4)}"


def _mean(column: NumberBaseline) -> float:
    return column.mean if column.rows else column.center


def _spread(column: NumberBaseline) -> float:
    return column.deviation if column.rows else column.scale


def _spread_of_signed_target(artifact: Artifact) -> float:
    training, least = artifact.manifest.training, artifact.constants.filter(role="response")["minimum"]
    return (training.target_deviation or 0) if training and (least < 0).any() else 0


def _mean_prediction(artifact: Artifact) -> float:
    """For an exposure of 1. With nothing better to go by, it is the prediction at the features' centers."""
    model, training = artifact.model, artifact.manifest.training
    if model.scores and model.scores.get("exposure"):
        return float(model.scores["fitted"] / model.scores["exposure"])
    if model.origin == "solved" and model.link == "identity" and training:
        return training.target_mean or 0
    center, scale = artifact.design.response_constants
    return float(inverse_link(np.array(center + scale * model.intercept), model.link))
