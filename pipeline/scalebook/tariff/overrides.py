"""Put the relativities that a tariff states in the place of the fitted ones."""

import math
from collections.abc import Mapping
from dataclasses import replace

from scalebook.artifact.manifest import Override
from scalebook.design import nodes
from scalebook.design.levels import likeness, named_level
from scalebook.errors import ConfigError
from scalebook.phrases import listed, quoted
from scalebook.tariff.product import Product, Table


def overridden(product: Product, wanted: Mapping[str, Mapping[str, float]]) -> tuple[Product, list[Override]]:
    tables = {table.factor.name: table for table in product.tables}
    overrides = []
    for column, relativities in wanted.items():
        table = _only_table_of(column, product)
        factor, effects = table.factor, table.effects.copy()
        codes = [_code_of(level, table) for level in relativities]
        if len(set(codes)) < len(codes):
            raise ConfigError(f"tariff.overrides.{column} names a level twice", "Give each one relativity.")
        for code, relativity in zip(codes, relativities.values(), strict=True):
            level, reference = factor.levels[code], factor.levels[factor.reference]
            if code == factor.reference and relativity != 1:
                raise ConfigError(
                    f"tariff.overrides.{column} changes {quoted(level)}, which is the reference level",
                    "An override is a relativity against that level. Override the others, or fit the first "
                    "model with another columns.reference.",
                )
            fitted, effects[code] = math.exp(effects[code]), math.log(relativity)
            overrides.append(
                Override(
                    column=column, level=level, reference=reference, fitted=fitted, relativity=relativity
                )
            )
        tables[column] = Table(factor, effects)
    return replace(product, tables=list(tables.values())), overrides


def _only_table_of(column: str, product: Product) -> Table:
    singles = {table.factor.name: table for table in product.tables if not table.factor.is_pair}
    if column not in singles:
        raise ConfigError(
            f"tariff.overrides names {column}, and no model has levels or bands of it",
            f"These have: {listed(singles, 20)}." if singles else "Fit a model that has.",
        )
    pairs = [table.factor for table in product.tables if table.factor.is_pair]
    others = [factor.name for factor in pairs if column in nodes.columns_of(factor.code)]
    others += [term.name for term, slope in product.terms if slope and column in nodes.columns_of(term.value)]
    if others:
        raise ConfigError(
            f"tariff.overrides names {column}, whose levels have no one relativity: it also enters "
            f"{listed(others, 3)}",
            f"Fit the models with features.{column}.fixed instead, which keeps it out of pairs.",
        )
    return singles[column]


def _code_of(level: str, table: Table) -> int:
    levels, spelled = table.factor.levels, named_level(level)
    alike = [code for code, known in enumerate(levels) if likeness(known) == likeness(spelled)]
    if spelled in levels:
        return levels.index(spelled)
    if len(alike) != 1:
        raise ConfigError(
            f"tariff.overrides.{table.factor.name} names {quoted(level)}, and there is no such level",
            f"The levels are {listed(map(quoted, levels), 20)}.",
        )
    return alike[0]
