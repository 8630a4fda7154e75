"""Turn what was learned into an artifact."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from scalebook.artifact.artifact import Artifact
from scalebook.artifact.conversion import with_equation
from scalebook.artifact.manifest import Category, RowCounts, SourceFile, Training
from scalebook.artifact.storing import stored
from scalebook.config import Reading
from scalebook.design import nodes
from scalebook.design.design import Design, NumberInput, Response
from scalebook.learn.block_reader import monitored_columns
from scalebook.learn.cross_validation import ModelFit
from scalebook.learn.distribution import distributions
from scalebook.learn.first_pass import FirstPass
from scalebook.learn.formulas import derived_columns
from scalebook.learn.model_facts import model_facts
from scalebook.learn.plan import FeaturePlan
from scalebook.learn.scaling import ScaledPlan, response_constants
from scalebook.numerics.moments import Moments
from scalebook.phrases import listed, number_text
from scalebook.statistics.summary import LevelCount


def design_of(scaled: ScaledPlan, response: Response | None, source_columns: Sequence[str]) -> Design:
    plan, training, config = scaled.plan, scaled.plan.training, scaled.plan.training.config
    features, moments = scaled.features(), training.inputs.moments
    are_flags = np.isin(moments.minimum, [0, 1]) & np.isin(moments.maximum, [0, 1])
    is_flag = dict(zip(config.columns.numeric, are_flags.tolist(), strict=False))
    numbers = [
        NumberInput(name, config.steps_of(name).missing == "error", is_flag[name]) for name in plan.numeric
    ]
    roles = config.columns
    with_role = {*plan.numeric, roles.target, roles.weight, roles.exposure, roles.offset}
    derived = tuple(column for column in derived_columns(config) if column.column in with_role)
    used = {*plan.numeric, *plan.categories}
    used |= {name for column in derived if column.column in plan.numeric for name in column.ingredients}
    with_dummies = {feature.column for feature in features if feature.level is not None}
    if response:
        center, scale = response_constants(training)
        response = replace(response, center=center, scale=scale)
    return Design(
        numbers=tuple(numbers),
        categories=tuple(column.input for column in plan.categories.values()),
        factors=tuple(factor for factor in plan.factors if factor.name in with_dummies),
        features=features,
        reading=Reading().overridden(**config.data.model_dump(include=set(Reading.model_fields))),
        units=config.columns.units,
        columns=tuple(name for name in source_columns if name in used),
        is_ordered=config.scaling.order == "strict",
        groups=tuple(name for name in plan.categories if name not in with_dummies),
        response=response,
        derived=derived,
    )


def artifact_of(
    design: Design,
    scaled: ScaledPlan,
    fit: ModelFit | None,
    scan: FirstPass,
    rows: RowCounts,
    sources: tuple[SourceFile, ...],
) -> Artifact:
    plan = scaled.plan
    table, manifest = stored(
        design,
        plan.training.config,
        _statistics(scaled, design),
        steps=_steps(scaled, design),
        training=_training(plan, scan, design),
        categories=_categories(plan),
        dropped=plan.dropped,
        rows=rows,
        sources=sources,
    )
    if fit:
        table, manifest = with_equation(table, manifest, **model_facts(design, scaled, fit, scan))
    return Artifact.sealed(table, manifest)


def _categories(plan: FeaturePlan) -> list[Category]:
    return [
        Category(
            column=name,
            levels=column.factor.levels,
            reference=column.factor.levels[column.factor.reference]
            if column.factor in plan.factors
            else None,
            counts=tuple(column.counts.get(level, LevelCount()).rows for level in column.factor.levels),
            missing=column.missing_rows,
        )
        for name, column in plan.categories.items()
    ]


def _statistics(scaled: ScaledPlan, design: Design) -> dict[str, Any]:
    training, moments, counts = scaled.plan.training, scaled.moments, scaled.observed
    missing = training.inputs.rows - counts
    for index, term in enumerate(scaled.terms):
        if term.column in scaled.plan.categories:
            missing[index] = scaled.plan.categories[term.column].missing_rows
    if design.response:
        moments = Moments.stacked([moments, training.moments(design.response.column)])
        counts, missing = np.append(counts, training.inputs.rows), np.append(missing, 0)
    # A feature that no training row has is without a range. Adding 0 turns a negative zero into 0.
    has_range = moments.varies | (np.arange(len(counts)) == len(scaled.terms))
    extremes = {
        name: pl.Series(np.where(has_range, values + 0.0, np.nan), nan_to_null=True)
        for name, values in (("minimum", moments.minimum), ("maximum", moments.maximum))
    }
    return {"count": counts, "missing": missing, **extremes}


def _steps(scaled: ScaledPlan, design: Design) -> dict[str, tuple[str, ...]]:
    """A column that is only filled with its mean and scaled has all that in its row of the table."""
    steps = {name: list(words) for name, words in scaled.plan.words.items()}
    config = scaled.plan.training.config
    fills: dict[str, list[str]] = {}
    for feature in design.features:
        match feature.value:
            case nodes.Fill(_, nodes.Constant(mean)) if config.steps_of(feature.column).missing == "mean":
                if steps.get(feature.column) or mean != feature.center:
                    fills.setdefault(feature.column, []).append(f"{feature.name} becomes {number_text(mean)}")
    tables = {*scaled.plan.shapes, *(pair.name for pair in scaled.plan.pairs)}  # too long to list
    for column, phrases in fills.items():
        means = "" if column in tables else f": {', '.join(phrases)}"
        sentence = f"Where a value is missing, each feature takes its training mean{means}."
        steps.setdefault(column, []).append(sentence)
    for column in dict.fromkeys(term.column for term in scaled.constant):
        names = listed(term.name for term in scaled.constant if term.column == column)
        sentence = f"Left out, since they are constant in the training rows: {names}."
        steps.setdefault(column, []).append(sentence)
    for name, text in config.derived.items():
        steps.setdefault(name, []).insert(0, f"Derived as {text}.")
    return {name: tuple(words) for name, words in steps.items() if words}


def _training(plan: FeaturePlan, scan: FirstPass, design: Design) -> Training:
    config, inputs = plan.training.config, plan.training.inputs
    dropped = {constant.column for constant in plan.dropped}
    kept = {index: name for index, name in enumerate(monitored_columns(config)) if name not in dropped}
    sample, unweighted = scan.notes.sample.values, scan.unweighted or inputs.moments
    shapes = distributions(kept, sample, inputs.rows, inputs.moments, unweighted, config.scaling.ddof)
    target = plan.training.moments(design.response.column) if design.response else None
    return Training(
        weight=inputs.weight,
        target_mean=target.origin[0] if target else None,
        target_deviation=math.sqrt(target.sum_of_squares[0] / inputs.weight) if target else None,
        column_order=design.columns,
        distributions=tuple(shapes),
        rules=1 if config.has_first_rules else 2,
    )
