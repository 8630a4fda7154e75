"""From scaled features back to the columns that they were made from, as far as that can be done."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from scalebook.apply.intake import Intake, Preparation
from scalebook.apply.operations import BatchResult, Operation, Schema
from scalebook.apply.outcome import Outcome
from scalebook.config import Reading
from scalebook.design import nodes
from scalebook.design.cells import admitted, read_cells
from scalebook.design.checks import stamp_of
from scalebook.design.design import Design, Factor
from scalebook.design.effects import dummies_of
from scalebook.design.evaluate import Values
from scalebook.design.levels import MISSING, MISSING_LEVEL, OTHER_LEVEL
from scalebook.errors import DataError
from scalebook.monitor import guard
from scalebook.monitor.gate import Finding
from scalebook.monitor.profile import Profile
from scalebook.numerics.arrays import Floats, Integers
from scalebook.sources import values as cell_values
from scalebook.sources.batch import Batch
from scalebook.sources.contract import Contract, Use
from scalebook.sources.input import Input

_UNDO = {"log": np.exp, "log1p": np.expm1, "sqrt": np.square}


def _is_reversible(node: nodes.Number) -> bool:
    if isinstance(node, nodes.Fill | nodes.Clip | nodes.Function | nodes.Affine):
        return _is_reversible(node.of)
    return isinstance(node, nodes.Value)


def _undone(node: nodes.Number, found: Floats, levels: Values) -> Floats:
    match node:
        case nodes.Affine(of, center, scale):
            return _undone(of, found * levels.number(scale) + levels.number(center), levels)
        case nodes.Function(of, name):
            return _undone(of, _UNDO[name](found), levels)
        case nodes.Fill(of) | nodes.Clip(of):
            return _undone(of, found, levels)
    return found


def losses(design: Design) -> Iterator[str]:
    """What the inverse cannot bring back."""
    for one in design.numbers:
        carriers = [design.features[index].value for index in design.features_of[one.column]]
        steps = [node for carrier in filter(_is_reversible, carriers) for node in nodes.walk(carrier)]
        if not any(map(_is_reversible, carriers)) and all(
            factor.name != one.column for factor in design.factors
        ):
            yield f"the features of {one.column} were constant and were dropped, so it does not come back"
        elif any(factor.name == one.column for factor in design.factors):
            yield f"{one.column} was cut into bands, so it comes back as their names"
        elif any(isinstance(step, nodes.Clip) for step in steps):
            yield f"{one.column} was clipped, so values beyond its bounds come back as the bounds"
    for category in design.categories:
        if OTHER_LEVEL in category.levels and category.column not in design.groups:
            yield f"the pooled levels of {category.column} come back as {OTHER_LEVEL}"


class Inverse(Operation):
    action = "inverse"

    def __init__(self, preparation: Preparation, assume_scaled: bool = False) -> None:
        super().__init__(preparation, Intake(preparation))
        design, self._assume_scaled = self.design, assume_scaled
        # Scaled rows are as scalebook wrote them. The raw data's marks and markers would misread them.
        self.reading = Reading(totals_row="keep")
        uses: list[tuple[str, Use]] = [(name, "number") for name in design.names]
        uses += [(name, "category") for name in design.groups]
        self._target = design.response.column if design.response else None
        self.contract = Contract(tuple(uses), ((self._target, "number"),) if self._target is not None else ())
        self._dummies = {factor.name: dummies_of(design, factor) for factor in design.factors}
        self._carriers = {
            one.column: index
            for one in design.numbers
            for index in reversed(design.features_of[one.column])
            if _is_reversible(design.features[index].value)
        }
        self._references = [one for one in preparation.baseline.numbers if one.scaling]
        self._fills = np.array([self._scaled_fill(one.column) for one in self._references]).reshape(-1, 1)

    def _scaled_fill(self, column: str) -> float:
        feature = self.design.features[self._carriers[column]]
        gap = Values(1, {column: np.array([np.nan])}, {})
        return np.nan if feature.group else float(gap.number(feature.scaled)[0])

    def admit(self, one: Input) -> None:
        stamp = stamp_of(one.table)
        if self._assume_scaled or not stamp:
            return
        if not set(self.design.names) <= set(stamp["scaled"]):
            problem = "its footer says that its features are in original units"
        elif self.preparation.scaling_id not in stamp["scalings"]:
            problem = f"its footer says that artifact {stamp['artifact'][:12]} scaled it"
        else:
            return
        raise DataError(
            f"{one.table.name} was not scaled with the constants of artifact {self.preparation.id[:12]}: "
            f"{problem}",
            "Invert it with the artifact that scaled it or, if the footer is out of date, "
            "pass --assume-scaled.",
        )

    def __call__(self, batch: Batch) -> BatchResult:
        design = self.design
        z = cell_values.numbers(batch, self.design.names)[0]
        ranges = np.array([[-np.inf], [np.inf]]).repeat(len(self._references), axis=1)
        named = z[[self._carriers[one.column] for one in self._references]]
        named[np.isclose(named, self._fills)] = np.nan  # A fill may lie far from the observed values.
        places = batch.places_in_files()
        outcomes = [
            Outcome(
                stop - start, profile=Profile.of(named[:, start:stop], ranges, places[start:stop], Counter())
            )
            for start, stop in batch.spans()
        ]
        x = z * np.array([[one.scale] for one in design.features]) + [[one.center] for one in design.features]
        codes = {factor.name: self._codes(batch, factor, x) for factor in design.factors}
        groups = replace(
            design,
            numbers=(),
            categories=tuple(one for one in design.categories if one.column in design.groups),
        )
        levels = Values(
            len(batch), {}, {**codes, **admitted(groups, batch, read_cells(groups, batch))[0].codes}
        )
        columns = {factor.name: self._names(factor, codes[factor.name]) for factor in design.factors}
        for column, carrier in self._carriers.items():
            found = _undone(design.features[carrier].value, x[carrier], levels)
            columns[column] = pl.Series(column, found, nan_to_null=True)
        for feature, flags in zip(design.features, x, strict=True):
            if isinstance(feature.value, nodes.IsMissing) and feature.column in columns:
                gaps = np.flatnonzero(flags > 0.5)
                columns[feature.column] = columns[feature.column].clone().scatter(gaps, None)
        if design.response and design.response.column in batch:
            response = design.response
            target = cell_values.number(batch, response.column) * response.scale + response.center
            columns[response.column] = pl.Series(response.column, target, nan_to_null=True)
            if response.classes:
                labels = pl.Series(response.classes).gather(
                    columns[response.column].alias("").clip(0, 1).cast(pl.Int64)
                )
                columns[response.column] = labels.alias(response.column)
        return BatchResult(columns, outcomes)

    def findings(
        self, profile: Profile, name: str, ignored: Collection[str] = (), whole: bool = True
    ) -> list[Finding]:
        if not self._assume_scaled:
            guard.refuse_raw(self._references, guard.looks(self._references, profile), name)
        return []

    def _codes(self, batch: Batch, factor: Factor, x: Floats) -> Integers:
        own = self._dummies[factor.name]
        dummies = x[list(own.values())]
        features = [self.design.features[index] for index in own.values()]
        on, off = np.abs(dummies - 1) < 1e-3, np.abs(dummies) < 1e-3
        is_one_level = (on | off).all(axis=0) & (on.sum(axis=0) <= 1)
        absent = np.isnan(dummies).all(axis=0)
        fills = [
            [one.value.value.value]
            for one in features
            if isinstance(one.value, nodes.Fill) and isinstance(one.value.value, nodes.Constant)
        ]
        if fills:
            absent |= (np.abs(dummies - fills) < 1e-9).all(axis=0)
        problem = f"and the other dummies of {factor.name} do not describe one level"
        batch.flag(
            features[0].name, ~absent & ~is_one_level, problem, "Pass rows as this artifact scaled them."
        )
        found = np.where(on.any(axis=0), np.array(list(own))[on.argmax(axis=0)], factor.reference)
        return np.where(absent, MISSING, found)

    def _names(self, factor: Factor, codes: Integers) -> pl.Series:
        filled = any(
            one.column == factor.name and isinstance(one.missing, int) for one in self.design.categories
        )
        names = [None if filled and level == MISSING_LEVEL else level for level in factor.levels]
        return pl.Series([*names, None], dtype=pl.String).gather(codes).alias(factor.name)

    def changes(self, schema: Schema) -> tuple[set[str], dict[str, pl.DataType]]:
        added: dict[str, pl.DataType] = dict.fromkeys(self._carriers, pl.Float64())
        added |= {factor.name: pl.String() for factor in self.design.factors}
        if self.design.response and self.design.response.column in schema:
            added[self.design.response.column] = pl.String() if self.design.response.classes else pl.Float64()
        return set(self.contract.names) - set(self.design.groups), added

    def made_from(self) -> dict[str, tuple[str, ...]]:
        features = self.design.features_of
        return {column: tuple(self.design.names[index] for index in own) for column, own in features.items()}

    def scaled_after(self, before: set[str], schema: Schema) -> set[str]:
        return before - set(self.contract.names)
