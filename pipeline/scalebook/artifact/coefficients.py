"""The coefficient table, with a sentence for each row."""

import math

import polars as pl

from scalebook.artifact.manifest import Manifest
from scalebook.config import INTERCEPT
from scalebook.design.design import Design, Feature
from scalebook.design.effects import original_slopes
from scalebook.design.nodes import Hinge, IsMissing, Product, columns_of, walk
from scalebook.errors import DataError
from scalebook.phrases import figure

MULTIPLIERS = {"log": "relativity", "logit": "odds_ratio"}
_PLURALS = (
    "years months weeks days hours minutes seconds miles metres meters kilometres kilometers litres liters "
    "grams kilograms tonnes pounds euros dollars points rooms claims units degrees"
)


def coefficient_table(design: Design, manifest: Manifest) -> pl.DataFrame:
    from scalebook_schemas import COEFFICIENTS, enforce

    equation, model = design.model, manifest.model
    assert model is not None
    target_unit = design.units.get(design.response.column) if design.response else None
    references = {factor.name: factor.levels[factor.reference] for factor in design.factors}
    note = _intercept_note(design, manifest, references)
    rows: list[tuple[object, ...]] = [
        (INTERCEPT, model.intercept, model.original_intercept, target_unit, None, None, note)
    ]
    curved = _inputs_of(design, Hinge)
    interacting = _inputs_of(design, Product)
    interacting |= {
        column for factor in design.factors if factor.is_pair for column in columns_of(factor.code)
    }
    for feature, standardized, slope in zip(
        design.features, equation.slopes, original_slopes(design).tolist(), strict=True
    ):
        unit = design.unit_of(feature)
        # "For" keeps a spreadsheet from taking +1 for a formula.
        sentence = f"For {_change_in(feature, unit, references)}: {_effect(slope, model.link, target_unit)}"
        if (
            feature.column in references
            and feature.level is None
            and not isinstance(feature.value, IsMissing)
        ):
            sentence += ", beside the effect of its band"
        if feature.column in curved and feature.level is None and not isinstance(feature.value, IsMissing):
            sentence = f"One term of the spline of {feature.column}. Its terms only move together"
        elif feature.column in interacting and not isinstance(feature.value, Product | IsMissing):
            sentence += ", before any interaction"
        rows.append((feature.name, standardized, slope, unit, feature.center, feature.scale, sentence))
    schema = {name: column.dtype.type for name, column in COEFFICIENTS.columns.items() if column.required}
    table = pl.DataFrame(rows, schema, orient="row")
    if model.std_errors is not None and model.critical_value is not None:
        errors = pl.Series(model.std_errors)
        half_width = errors * model.critical_value
        table = table.with_columns(
            std_error=errors, lower=pl.col("original") - half_width, upper=pl.col("original") + half_width
        )
    if model.link in MULTIPLIERS:
        multipliers = [_multiplier(value) for value in table["original"]]
        table = table.with_columns(pl.Series(MULTIPLIERS[model.link], multipliers, pl.Float64))
    try:
        enforce(COEFFICIENTS, table)
    except ValueError as error:
        raise DataError(
            f"the coefficient table is not valid: {error}", "Fit or attach the model again."
        ) from None
    return table


def _intercept_note(design: Design, manifest: Manifest, references: dict[str, str]) -> str:
    conditions = [f"{column} at its reference level {level}" for column, level in references.items()]
    if any(feature.level is None for feature in design.features):
        conditions.insert(0, "every number at 0")
    note = f"With {', '.join(conditions)}" if conditions else "For every row"
    if manifest.model and manifest.model.dispersion:
        note += f". The standard errors use Pearson's dispersion, {figure(manifest.model.dispersion, 4)}"
    if manifest.dropped:
        note += f". Dropped as constant: {', '.join(dropped.column for dropped in manifest.dropped)}"
    return note


def _inputs_of(design: Design, kind: type) -> set[str]:
    """The columns that pass through a node of this kind."""
    used = (node for feature in design.other_features.values() for node in walk(feature.value))
    return {column for node in used if isinstance(node, kind) for column in columns_of(node)}


def _multiplier(slope: float) -> float | None:
    """None if it is too large for a float."""
    return math.exp(slope) if slope < 709 else None


def _change_in(feature: Feature, unit: str | None, references: dict[str, str]) -> str:
    if feature.level is not None:
        return f"{feature.label} {feature.level} instead of {references[feature.column]}"
    if feature.group:
        return f"+1 scale of {feature.name} within its {feature.group}"
    if unit:
        return f"+1 {unit[:-1] if unit in _PLURALS.split() else unit} of {feature.name}"
    return f"+1 in {feature.name}"


def _effect(slope: float, link: str, unit: str | None) -> str:
    if not slope:
        return "no effect"
    if link == "identity":
        amount = f"{slope:+,.2f}" if 1 <= abs(slope) < 1e12 else f"{slope:+.3g}"
        return f"{amount} {unit}" if unit else amount
    if (multiplier := _multiplier(slope)) is None:
        return f"{slope:+.3g} on the {link} scale"
    change = 100 * math.expm1(slope)
    subject = "odds " if link == "logit" else ""
    sign = "+" if change > 0 else ""
    return f"{subject}times {figure(multiplier)} ({sign}{figure(change, 3)}%)"
