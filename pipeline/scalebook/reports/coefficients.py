"""The coefficient table, with a sentence for each row."""

import math
from typing import Any

import polars as pl

from scalebook.artifact.contents import Contents
from scalebook.config import INTERCEPT
from scalebook.errors import DataError
from scalebook.phrases import figure

MULTIPLIERS = {"log": "relativity", "logit": "odds_ratio"}
_PLURALS = (
    "years months weeks days hours minutes seconds miles metres meters kilometres kilometers litres liters "
    "grams kilograms tonnes pounds euros dollars points rooms claims units degrees"
)


def coefficient_table(contents: Contents) -> pl.DataFrame:
    from scalebook_schemas import COEFFICIENTS, enforce

    model, columns = contents.model, contents.config.columns
    unit = columns.units.get(columns.target or "")
    references = {category.column: category.reference for category in contents.manifest.categories}
    baseline = ["every number at 0"] * bool(contents.numeric)
    baseline += [f"{column} at its reference level {level}" for column, level in references.items()]
    note = f"With {', '.join(baseline)}"
    if contents.manifest.dropped:
        note += f". Dropped as constant: {', '.join(one.column for one in contents.manifest.dropped)}"
    rows: list[tuple[Any, ...]] = [
        (INTERCEPT, model.intercept, model.original_intercept, unit, None, None, note)
    ]
    for row in contents.constants.filter(role="predictor").iter_rows(named=True):
        slope = row["original_coefficient"]
        # "For" keeps a spreadsheet from taking +1 for a formula.
        sentence = f"For {_step(row, references)}: {_effect(slope, model.link, unit)}"
        rows.append(
            (row["feature"], row["coefficient"], slope, row["unit"], row["center"], row["scale"], sentence)
        )
    schema = {name: column.dtype.type for name, column in COEFFICIENTS.columns.items() if column.required}
    table = pl.DataFrame(rows, schema, orient="row")
    if model.link in MULTIPLIERS:
        factors = [_factor(value) for value in table["original"]]
        table = table.with_columns(pl.Series(MULTIPLIERS[model.link], factors, pl.Float64))
    try:
        enforce(COEFFICIENTS, table)
    except ValueError as error:
        raise DataError(
            f"the coefficient table is not valid: {error}", "Fit or attach the model again."
        ) from None
    return table


def _factor(slope: float) -> float | None:
    return math.exp(slope) if slope < 709 else None


def _step(row: dict[str, Any], references: dict[str, str]) -> str:
    if row["level"] is not None:
        return f"{row['column']} {row['level']} instead of {references[row['column']]}"
    if unit := row["unit"]:
        return f"+1 {unit[:-1] if unit in _PLURALS.split() else unit} of {row['feature']}"
    return f"+1 in {row['feature']}"


def _effect(slope: float, link: str, unit: str | None) -> str:
    if not slope:
        return "no effect"
    if link == "identity":
        amount = f"{slope:+,.2f}" if 1 <= abs(slope) < 1e12 else f"{slope:+.3g}"
        return f"{amount} {unit}" if unit else amount
    if (factor := _factor(slope)) is None:
        return f"{slope:+.3g} on the {link} scale"
    change = 100 * math.expm1(slope)
    return f"{'odds ' * (link == 'logit')}times {figure(factor)} ({'+' * (change > 0)}{figure(change, 3)}%)"
