"""Turn what was learned into an artifact."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from scalebook.artifact.artifact import Artifact
from scalebook.artifact.conversion import with_equation
from scalebook.artifact.manifest import Category, Training
from scalebook.artifact.storing import stored
from scalebook.config import Reading
from scalebook.design import nodes
from scalebook.design.design import Design, Equation, NumberInput
from scalebook.design.evaluate import predictions
from scalebook.design.levels import MISSING_LEVEL
from scalebook.errors import DataError
from scalebook.learn.distribution import distributions
from scalebook.learn.models.cross_validation import ModelFit
from scalebook.learn.scaling import ScaledPlan, response_constants
from scalebook.learn.scan import Scan, Scanned
from scalebook.numerics.moments import Moments
from scalebook.phrases import listed, number_text
from scalebook.scoring.scores import Scored, Scorer, scored
from scalebook.statistics.blocks import TrainingBlock
from scalebook.statistics.summary import ROWS

_NORMAL_975 = 1.959963984540054


def artifact_of(
    found: ScaledPlan,
    fit: ModelFit | None,
    scan: Scan,
    scanned: Scanned,
    order: Sequence[str],
    **lineage: Any,
) -> Artifact:
    design = _design(found, scan, order)
    categories = _categories(found)
    table, manifest = stored(
        design,
        scan.config,
        _statistics(found, design, {one.column: one.missing for one in categories}),
        steps=_steps(found, design),
        training=_training(found, scan, scanned, design),
        categories=categories,
        dropped=found.plan.dropped,
        **lineage,
    )
    return Artifact.sealed(
        *with_equation(table, manifest, **_model(fit, design)) if fit else (table, manifest)
    )


def _design(found: ScaledPlan, scan: Scan, order: Sequence[str]) -> Design:
    plan, config, training = found.plan, scan.config, found.plan.training
    features, moments = found.features(), training.summary.moments
    ends_are_flags = np.isin([moments.minimum, moments.maximum], [0, 1]).all(axis=0)
    is_flag = dict(zip(scan.columns, np.asarray(ends_are_flags).tolist(), strict=True))
    with_dummies = {feature.column for feature in features if feature.level is not None}
    response = scan.response
    if response:
        center, scale = response_constants(training)
        response = replace(response, center=center, scale=scale)
    return Design(
        numbers=tuple(
            NumberInput(name, config.steps_of(name).missing == "error", is_flag[name])
            for name in plan.numeric
        ),
        categories=tuple(one.input for one in plan.categories.values()),
        factors=tuple(factor for factor in plan.factors if factor.name in with_dummies),
        features=features,
        reading=Reading().overridden(**config.data.model_dump(include=set(Reading.model_fields))),
        units=config.columns.units,
        columns=tuple(order),
        is_ordered=config.scaling.order == "strict",
        groups=tuple(name for name in plan.categories if name not in with_dummies),
        response=response,
    )


def _categories(found: ScaledPlan) -> list[Category]:
    plan, categories = found.plan, []
    for name, one in plan.categories.items():
        raw = plan.training.summary.tallies[nodes.Level(name)]
        levels = one.factor.levels
        is_filled = isinstance(one.input.missing, int)
        categories.append(
            Category(
                column=name,
                levels=levels,
                reference=levels[one.factor.reference] if one.factor in plan.factors else None,
                counts=tuple(int(one.tally[level][ROWS]) for level in levels),
                missing=int(raw.get(MISSING_LEVEL if is_filled else None, [0])[ROWS]),
            )
        )
    return categories


def _statistics(found: ScaledPlan, design: Design, missing_levels: dict[str, int]) -> dict[str, Any]:
    training, moments, counts = found.plan.training, found.moments, found.observed
    missing = [
        missing_levels.get(one.column, training.summary.rows - count)
        for one, count in zip(found.terms, counts, strict=True)
    ]
    if design.response:
        moments = Moments.stacked([moments, training.moments(design.response.column)])
        counts = np.append(counts, training.summary.rows)
        missing = [*missing, 0]
    return {
        "count": counts,
        "missing": np.array(missing),
        "minimum": moments.minimum + 0.0,
        "maximum": moments.maximum + 0.0,
    }


def _steps(found: ScaledPlan, design: Design) -> dict[str, tuple[str, ...]]:
    """A column that is only filled with its mean and scaled has all that in its row of the table."""
    steps = {name: list(words) for name, words in found.plan.words.items()}
    config = found.plan.training.config
    fills: dict[str, list[str]] = {}
    for feature in design.features:
        match feature.value:
            case nodes.Fill(_, nodes.Constant(mean)) if config.steps_of(feature.column).missing == "mean":
                if steps.get(feature.column) or mean != feature.center:
                    fills.setdefault(feature.column, []).append(f"{feature.name} becomes {number_text(mean)}")
    for column, own in fills.items():
        steps.setdefault(column, []).append(
            f"Where a value is missing, each feature takes its training mean: {', '.join(own)}."
        )
    for column in dict.fromkeys(term.column for term in found.constant):
        names = listed(term.name for term in found.constant if term.column == column)
        steps.setdefault(column, []).append(
            f"Left out, since they are constant in the training rows: {names}."
        )
    return {name: tuple(words) for name, words in steps.items() if words}


def _training(found: ScaledPlan, scan: Scan, scanned: Scanned, design: Design) -> Training:
    assert scanned.sample is not None
    whole, dropped = found.plan.training.summary, {one.column for one in found.plan.dropped}
    plain, ddof = scanned.unweighted or whole.moments, scan.config.scaling.ddof
    kept = {index: name for index, name in enumerate(scan.judged) if name not in dropped}
    return Training(
        weight=whole.weight,
        target_mean=whole.moments.origin[-1] if design.response else None,
        target_deviation=math.sqrt(whole.moments.sum_of_squares[-1] / whole.weight)
        if design.response
        else None,
        column_order=design.columns,
        distributions=tuple(
            distributions(kept, scanned.sample.values, whole.rows, whole.moments, plain, ddof)
        ),
    )


def _model(fit: ModelFit, design: Design) -> dict[str, Any]:
    found, training = fit.scaled, fit.scaled.plan.training
    request, columns = training.config.model, training.config.columns
    assert request is not None
    # The solvers' features are (x - mean) / deviation. The artifact's are (x - center) / scale.
    slopes = fit.slopes * (found.scale / found.deviation)
    intercept = fit.intercept + float(fit.slopes @ ((found.center - found.moments.origin) / found.deviation))
    equation = Equation(
        intercept, tuple(slopes.tolist()), request.family, request.power, columns.offset, columns.exposure
    )
    facts = {
        "intercept": intercept,
        "slopes": slopes,
        "origin": "solved",
        "link": equation.link,
        "family": request.family,
        "power": request.power,
        "offset": columns.offset,
        "exposure": columns.exposure,
        "penalty": fit.penalty,
        "l1_ratio": request.l1_ratio,
        "kkt_residual": fit.kkt_residual,
        "unique": fit.unique,
        "cv": fit.curve,
    }
    return facts | _scores(found, replace(design, equation=equation)) | _errors(fit, design, equation)


def _errors(fit: ModelFit, design: Design, equation: Equation) -> dict[str, Any]:
    if fit.covariance is None:
        return {}
    found, critical = fit.scaled, _NORMAL_975
    at_zero = np.append(1, -found.moments.origin / found.deviation)
    variances = np.append(
        at_zero @ fit.covariance @ at_zero, fit.covariance.diagonal()[1:] / found.deviation**2
    )
    if equation.family_name == "gaussian":
        from scipy.special import stdtrit

        critical = float(stdtrit(found.plan.training.summary.rows - len(at_zero), 0.975))
    return {
        "std_errors": (design.response_constants[1] * np.sqrt(variances)).tolist(),
        "critical_value": critical,
    }


def _scored(design: Design, block: TrainingBlock) -> Scored:
    extra = block.column(design.model.extra_column)
    return scored(design, block.values(design.categories), block.numbers[-1], block.weights, extra)


def _negatives(design: Design, block: TrainingBlock) -> int:
    return int(
        (predictions(design, block.values(design.categories), block.column(design.model.offset)) < 0).sum()
    )


def _overflow(found: ScaledPlan, equation: Equation) -> DataError:
    """A gamma loss grows only as the logarithm of a high prediction, so an optimum can overflow."""
    ends = np.array([found.moments.minimum, found.moments.maximum])
    reach = (np.array(equation.slopes) * (ends - found.center) / found.scale).max(axis=0)
    return DataError(
        "the fitted model predicts more than Float64 can hold for a training row, at an extreme value of "
        f"{found.terms[int(reach.argmax())].name}",
        'Give that column a clip, or function = "log".',
    )


def _scores(found: ScaledPlan, design: Design) -> dict[str, Any]:
    training, equation = found.plan.training, design.model
    rows = training.evidence.rows
    if equation.family_name != "gaussian":
        with Scorer(design) as scorer:
            for part in rows.map(partial(_scored, design)):
                if not np.isfinite(part.sums).all():
                    raise _overflow(found, equation)
                scorer.add(part)
            return {"scores": scorer.scores(), "scored_on": "the training rows"}
    # No row can be predicted lower than with every feature at its worse end.
    ends = (
        np.array([found.moments.minimum - found.center, found.moments.maximum - found.center]) / found.scale
    )
    center, scale = design.response_constants
    lowest = center + scale * (equation.intercept + (ends * equation.slopes).min(axis=0).sum())
    if training.summary.moments.minimum[-1] < 0 or (lowest >= 0 and not equation.offset):
        return {}
    return {"negative_predictions": sum(rows.map(partial(_negatives, design)))}
