"""What a model's user should know before trusting it."""

import math
from collections.abc import Iterator

from scalebook.artifact.artifact import Artifact
from scalebook.artifact.attaching import has_wrong_total
from scalebook.design import nodes
from scalebook.phrases import counted, figure, listed

_FAR = 10  # deviations of the other rows
_FEWEST_ROWS = 20  # Among fewer, any value may look far.


def cautions(artifact: Artifact) -> Iterator[str]:
    model, training = artifact.manifest.model, artifact.manifest.training
    if model is None:
        return
    if artifact.manifest.tariff and model.exposure in artifact.design.features_of:
        yield (
            f"{model.exposure} is the exposure and also a model's feature, so a price is not in "
            "proportion to it. Fit that model without it."
        )
    yield from _about_far_values(artifact)
    yield from _about_the_penalty(artifact)
    if model.origin == "attached" and not model.scores:
        yield (
            "the attached coefficients are unchecked: no rows were scored with them. "
            "`scalebook attach --data` does that."
        )
    if model.scores and model.scores.get("accepted"):
        yield (f"the attached coefficients do not fit {model.scored_on}, and were accepted.")
    if model.origin != "attached" and model.scores and has_wrong_total(model.scores):
        yield (
            f"the predictions for the training rows add up to {figure(model.scores['fitted'])}, and the "
            f"target to {figure(model.scores['observed'])}. A long-tailed feature does that under a log "
            "link: clip it, or take its logarithm."
        )
    if model.negative_predictions:
        rows = counted(model.negative_predictions, "training row")
        if model.negative_predictions_among:
            rows += f" in a sample of {model.negative_predictions_among:,}"
        yield (
            f"squared error predicts below 0 for {rows}, "
            f"though the target never is. Set model.family = {_better_family(artifact)}."
        )
    if not model.unique:
        yield (
            "some features are exactly dependent, so other coefficients would fit the training rows as well."
        )
    spread = training and training.target_deviation
    if spread and model.link == "identity" and model.conversion_error > 1e-6 * spread:
        yield (
            f"in original units the equation loses digits (up to {figure(model.conversion_error, 2)}), "
            "because a feature is far from 0 for its scale. `predict` uses the standardized form, "
            "which does not."
        )


def _about_far_values(artifact: Artifact) -> Iterator[str]:
    """One value that holds most of a column's variance decides that column's slope."""
    design, training, curve = artifact.design, artifact.manifest.training, artifact.model.cv
    as_given = {nodes.unfilled(feature.value) for feature in design.other_features.values()}
    flags = {number.column for number in design.numbers if number.is_flag}
    for column in training.distributions if training else ():
        rows = column.count
        if nodes.Value(column.column) not in as_given or column.column in flags or rows < _FEWEST_ROWS:
            continue
        extreme = max(column.minimum, column.maximum, key=lambda value: abs(value - column.mean))
        share = ((extreme - column.mean) / column.deviation) ** 2 / (rows - 1) if column.deviation else 0
        if share > 0.5 and math.sqrt(share * rows) > _FAR * math.sqrt(max(1 - share, 0)):
            yield (
                f"{column.column} has a training value that is far from the others, {figure(extreme)}, "
                "which decides its slope. Correct that row, or clip the column."
            )
    if curve and curve.folds_left_out:
        yield (
            f"{counted(curve.folds_left_out, 'fold')} had no say in the penalty, because the error there "
            f"comes from an extreme value of {listed(curve.far_features)}."
        )


def _about_the_penalty(artifact: Artifact) -> Iterator[str]:
    config, curve = artifact.config, artifact.model.cv
    if curve is None or config.model is None:
        return
    start = f"the best penalty, {figure(curve.best)}, is the {curve.at_edge} of the grid"
    if curve.at_edge == "smallest" and curve.unsolved:
        yield f"{start} that can be solved accurately. Smaller ones leave the features too nearly collinear."
    elif curve.at_edge and len(curve.penalty) > 1 and config.model.grid:
        yield f"{start}, so a better one may lie past that end. Extend model.grid."
    elif curve.at_edge == "largest" and len(curve.penalty) > 1:
        yield f"{start}: at this end the features predict no better than the mean."
    elif curve.at_edge == "smallest":
        limit = "least squares" if artifact.model.link == "identity" else "unpenalised"
        yield f"{start}: at this end the fit is practically {limit}."
    if config.model.penalty == "cv-1se" and not any(artifact.design.model.slopes):
        yield (
            'cv-1se has set every slope to 0, so the model predicts a constant. penalty = "cv" shrinks less.'
        )
    if config.split.method == "time" and curve.scheme == "row":
        yield "the training rows have too few distinct times for folds in time, so the folds are by row."
    if isinstance(config.model.folds, int) and curve.folds < config.model.folds:
        yield f"only {counted(curve.folds, 'fold')} of the {config.model.folds} asked for had rows."


def _better_family(artifact: Artifact) -> str:
    lowest, highest = artifact.constants.select("minimum", "maximum").row(-1)
    if lowest > 0:
        return '"gamma"'
    return '"binomial"' if highest == 1 else '"poisson" for counts, or "tweedie" for amounts'
