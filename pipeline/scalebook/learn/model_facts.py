"""What an artifact says of its model: the equation, its standard errors, and its training scores."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from scalebook.design.design import Design, Equation
from scalebook.design.evaluate import predictions
from scalebook.errors import DataError
from scalebook.learn.cross_validation import ModelFit
from scalebook.learn.first_pass import FirstPass
from scalebook.learn.scaling import ScaledPlan
from scalebook.numerics.arrays import Floats
from scalebook.scoring.scores import Scored, Scorer, scored
from scalebook.statistics.blocks import Blocks, TrainingBlock

_NORMAL_975 = 1.959963984540054


def model_facts(design: Design, scaled: ScaledPlan, fit: ModelFit, scan: FirstPass) -> dict[str, Any]:
    config = scaled.plan.training.config
    model, offset, exposure = config.model, config.columns.offset, config.columns.exposure
    assert model is not None
    theta = fit.solution.theta
    slopes = theta[1:] * scaled.slope_factors
    intercept = float(theta[0] + theta[1:] @ ((scaled.center - scaled.moments.origin) / scaled.deviation))
    equation = Equation(
        intercept,
        tuple(slopes.tolist()),
        model.family,
        model.power,
        offset,
        exposure,
        config.weighs_by_exposure,
    )
    design = replace(design, equation=equation)
    facts = {
        "intercept": intercept,
        "slopes": slopes,
        "origin": "solved",
        "link": equation.link,
        "family": model.family,
        "power": model.power,
        "offset": offset,
        "exposure": exposure,
        "weighs_by_exposure": equation.weighs_by_exposure,
        "penalty": fit.penalty,
        "l1_ratio": None if fit.penalty is None else model.l1_ratio,
        "effects": fit.effects,
        "dispersion": fit.dispersion,
        "kkt_residual": fit.solution.kkt_residual,
        "unique": fit.solution.unique,
        "cv": fit.curve,
    }
    if model.family == "gaussian":
        facts |= _negative_predictions(design, scaled, scan)
    else:
        scores = _scores(design, scaled, scan.blocks)
        facts |= {"scores": scores, "scored_on": "the training rows"}
        if not config.has_first_rules:
            facts["highest_rate"] = scores.get("highest_rate")
    if fit.covariance is not None:
        facts |= _standard_errors(design, scaled, fit.covariance)
    return facts


def _standard_errors(design: Design, scaled: ScaledPlan, covariance: Floats) -> dict[str, Any]:
    at_zero = np.append(1, -scaled.moments.origin / scaled.deviation)
    variances = np.append(at_zero @ covariance @ at_zero, covariance.diagonal()[1:] / scaled.deviation**2)
    critical = _NORMAL_975
    if design.model.family_name == "gaussian":
        from scipy.special import stdtrit

        critical = float(stdtrit(scaled.plan.training.inputs.rows - len(at_zero), 0.975))
    errors = design.response_constants[1] * np.sqrt(variances)
    return {"std_errors": errors.tolist(), "critical_value": critical}


def _effects_at_extremes(design: Design, scaled: ScaledPlan) -> Floats:
    """Each feature's part of the linear predictor at its training minimum, and then at its maximum."""
    extremes = np.array([scaled.moments.minimum, scaled.moments.maximum])
    return np.asarray((extremes - scaled.center) / scaled.scale * design.model.slopes)


def _scores(design: Design, scaled: ScaledPlan, blocks: Blocks[TrainingBlock]) -> dict[str, Any]:
    with Scorer(design) as scorer:
        for part in blocks.map(partial(_scored, design)):
            # A gamma loss grows only as the logarithm of a high prediction, so an optimum can overflow.
            if not np.isfinite(part.sums).all():
                strongest = scaled.terms[int(_effects_at_extremes(design, scaled).max(axis=0).argmax())]
                raise DataError(
                    "the fitted model predicts more than Float64 can hold for a training row, "
                    f"at an extreme value of {strongest.name}",
                    'Give that column a clip, or function = "log".',
                )
            scorer.add(part)
        return scorer.scores()


def _scored(design: Design, block: TrainingBlock) -> Scored:
    extra = block.column(design.model.extra_column)
    return scored(design, block.values(design.categories), block.numbers[-1], block.weights, extra)


def _negative_predictions(design: Design, scaled: ScaledPlan, scan: FirstPass) -> dict[str, int]:
    """They are counted only for a target that is never negative."""
    center, scale = design.response_constants
    # No row can be predicted lower than with every feature at its worse end.
    lowest = center + scale * (
        design.model.intercept + _effects_at_extremes(design, scaled).min(axis=0).sum()
    )
    if scaled.plan.training.inputs.moments.minimum[-1] < 0 or (lowest >= 0 and not design.model.offset):
        return {}
    if scan.sampled is None:
        return {"negative_predictions": sum(scan.blocks.map(partial(_negatives_in, design)))}
    facts = {"negative_predictions": _negatives_in(design, scan.sampled)}
    if len(scan.sampled) < scaled.plan.training.inputs.rows:
        facts["negative_predictions_among"] = len(scan.sampled)
    return facts


def _negatives_in(design: Design, block: TrainingBlock) -> int:
    predicted = predictions(design, block.values(design.categories), block.column(design.model.offset))
    return int((pl.Series(predicted) < 0).sum())
