"""From scaled features back to the columns that they were made from, as far as that can be done."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace

import numpy as np
import polars as pl

from scalebook.apply.columns import NewColumns
from scalebook.apply.intake import Intake, Preparation
from scalebook.apply.operations import BatchResult, Operation, Schema
from scalebook.apply.outcome import Outcome
from scalebook.config import Reading
from scalebook.design import nodes
from scalebook.design.cells import admitted, read_cells
from scalebook.design.checks import stamp_of
from scalebook.design.design import Design, Factor, Response
from scalebook.design.effects import dummies_of
from scalebook.design.evaluate import Values
from scalebook.design.levels import MISSING, MISSING_LEVEL, OTHER_LEVEL
from scalebook.errors import DataError
from scalebook.monitor import guard
from scalebook.monitor.gate import Finding
from scalebook.monitor.profile import Profile
from scalebook.numerics.arrays import Floats, Integers, cached_blocks
from scalebook.sources import values as cell_values
from scalebook.sources.batch import Batch
from scalebook.sources.contract import Contract, Use
from scalebook.sources.input import Input

_UNDO = {"log": np.exp, "log1p": np.expm1, "sqrt": np.square}


def _is_reversible(node: nodes.Number) -> bool:
    if isinstance(node, nodes.Fill | nodes.Clip | nodes.Function | nodes.Affine):
        return _is_reversible(node.of)
    return isinstance(node, nodes.Value)


def _undone(node: nodes.Number, values: Floats, levels: Values) -> Floats:
    match node:
        case nodes.Affine(of, center, scale):
            return _undone(of, values * levels.number(scale) + levels.number(center), levels)
        case nodes.Function(of, name):
            return _undone(of, _UNDO[name](values), levels)
        case nodes.Fill(of) | nodes.Clip(of):
            return _undone(of, values, levels)
    return values


def _target(batch: Batch, response: Response) -> pl.Series:
    values = cell_values.number(batch, response.column) * response.scale + response.center
    target = pl.Series(values, nan_to_null=True)
    if response.classes:
        target = pl.Series(response.classes).gather(target.clip(0, 1).cast(pl.Int64))
    return target.alias(response.column)


def losses(design: Design) -> Iterator[str]:
    """What the inverse cannot bring back."""
    banded = {factor.name for factor in design.factors}
    for column in (number.column for number in design.numbers):
        expressions = [design.features[index].value for index in design.features_of[column]]
        reversible = list(filter(_is_reversible, expressions))
        if column in banded and not reversible:
            yield f"{column} was cut into bands, so it comes back as their names"
        elif not reversible:
            yield f"the features of {column} were constant and were dropped, so it does not come back"
        elif any(isinstance(node, nodes.Clip) for value in reversible for node in nodes.walk(value)):
            yield f"{column} was clipped, so values beyond its bounds come back as the bounds"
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
        # For each numeric column, the first feature from which its values can be worked back.
        self._carriers = {
            number.column: index
            for number in design.numbers
            for index in reversed(design.features_of[number.column])
            if _is_reversible(design.features[index].value)
        }
        # The bands of such a column, and the cells of a pair, tell nothing more.
        self._factors = [
            factor for factor in design.factors if not factor.is_pair and factor.name not in self._carriers
        ]
        self._references = [reference for reference in preparation.baseline.numbers if reference.scaling]
        self._fills = np.array([self._scaled_fill(own.column) for own in self._references]).reshape(-1, 1)
        self._observed = np.array([self._carriers[own.column] for own in self._references], np.int64)
        self._scaled_ranges = guard.scaled_ranges(self._references)
        self.numbers = tuple(self._carriers)
        constants = [(feature.center, feature.scale) for feature in design.features]
        self._centers, self._scales = np.array(constants).reshape(-1, 2).T[:, :, None]
        self._flags = {
            index: feature.column
            for index, feature in design.other_features.items()
            if isinstance(feature.value, nodes.IsMissing)
        }

    def cautions(self) -> list[str]:
        return list(losses(self.design))

    @property
    def added_width(self) -> int:
        return len(self.design.features) - len(self.design.numbers)

    def _scaled_fill(self, column: str) -> float:
        feature = self.design.features[self._carriers[column]]
        gap = Values(1, {column: np.array([np.nan])}, {})
        return np.nan if feature.group else float(gap.number(feature.scaled)[0])

    def admit(self, opened: Input) -> None:
        stamp = stamp_of(opened.table)
        if self._assume_scaled or not stamp:
            return
        if not set(self.design.names) <= set(stamp["scaled"]):
            problem = "its footer says that its features are in original units"
        elif self.preparation.scaling_id not in stamp["scalings"]:
            problem = f"its footer says that artifact {stamp['artifact'][:12]} scaled it"
        else:
            return
        raise DataError(
            f"{opened.table.name} was not scaled with the constants of artifact {self.preparation.id[:12]}: "
            f"{problem}",
            "Invert it with the artifact that scaled it or, if the footer is out of date, "
            "pass --assume-scaled.",
        )

    def __call__(self, batch: Batch) -> BatchResult:
        design, plain = self.design, self.design.plain.size
        scaled, gaps, extremes = cell_values.numbers(batch, design.names)
        outcomes, raw = self._outcomes(batch, scaled, extremes), self._matrix_for(batch)
        for block in cached_blocks(raw[:plain]):
            rows = np.multiply(scaled[:plain][block], self._scales[:plain][block], out=raw[:plain][block])
            rows += self._centers[:plain][block]

        def unscaled(positions: int | list[int]) -> Floats:
            return np.asarray(scaled[positions] * self._scales[positions] + self._centers[positions])

        codes = {factor.name: self._codes(batch, factor, unscaled) for factor in self._factors}
        levels = Values(len(batch), {}, {**codes, **self._group_codes(batch)})
        for column, row in zip(self.numbers[plain:], raw[plain:], strict=True):
            carrier = self._carriers[column]
            row[:] = _undone(design.features[carrier].value, unscaled(carrier), levels)
        for flag, column in self._flags.items():
            if column in self._places:
                raw[self._places[column], unscaled(flag) > 0.5] = np.nan
            elif column in codes:
                codes[column][unscaled(flag) > 0.5] = MISSING
        others = {factor.name: self._names(factor, codes[factor.name]) for factor in self._factors}
        if design.response and design.response.column in batch:
            others[design.response.column] = _target(batch, design.response)
        may_be_null = bool(gaps.any() or self._flags or len(self.numbers) > plain)
        return BatchResult(NewColumns(self._places, raw, may_be_null, others), outcomes)

    def _outcomes(self, batch: Batch, scaled: Floats, extremes: Floats) -> list[Outcome]:
        """For each file, the profile from which the guard tells whether its values are really scaled."""
        no_limits = np.array([[-np.inf], [np.inf]])
        places, outcomes = batch.places_in_files(), []
        for start, stop in batch.spans():
            known = extremes if len(batch.parts) == 1 else None
            profile = Profile.of(scaled[:, start:stop], no_limits, places[start:stop], Counter(), known)
            outcomes.append(Outcome(stop - start, profile=profile))
        return outcomes

    def _group_codes(self, batch: Batch) -> Mapping[str, Integers]:
        """Of the columns that choose a center and a scale. A transform passes them through as they were."""
        if not self.design.groups:
            return {}
        groups = [category for category in self.design.categories if category.column in self.design.groups]
        design = replace(self.design, numbers=(), categories=tuple(groups))
        return admitted(design, batch, read_cells(design, batch, ()))[0].codes

    def findings(
        self, profile: Profile, name: str, ignored: Collection[str] = (), whole: bool = True
    ) -> list[Finding]:
        lows, highs = self._scaled_ranges
        is_outside = (profile.lowest.value[self._observed] < lows) | (
            -profile.highest.value[self._observed] > highs
        )
        if self._assume_scaled or not is_outside.any():
            return []
        observed = profile.sample.values[self._observed]
        observed[np.isclose(observed, self._fills)] = np.nan  # A fill may lie far from the observed values.
        # Only a column with mostly such values can be one that no scaled batch could hold.
        outside = ((observed < lows[:, None]) | (observed > highs[:, None])).sum(axis=1)
        if (2 * outside > (~np.isnan(observed)).sum(axis=1)).any():
            of_inputs = replace(profile, sample=replace(profile.sample, values=observed))
            guard.refuse_raw(self._references, guard.looks(self._references, of_inputs), name)
        return []

    def _codes(self, batch: Batch, factor: Factor, unscaled: Callable[[list[int]], Floats]) -> Integers:
        """The level that each row's dummies describe."""
        position_by_code = dummies_of(self.design, factor)
        dummies = unscaled(list(position_by_code.values()))
        features = [self.design.features[position] for position in position_by_code.values()]
        is_on, is_off = np.abs(dummies - 1) < 1e-3, np.abs(dummies) < 1e-3
        is_one_level = (is_on | is_off).all(axis=0) & (is_on.sum(axis=0) <= 1)
        is_missing = np.isnan(dummies).all(axis=0)
        fills = [feature.value.value for feature in features if isinstance(feature.value, nodes.Fill)]
        if constants := [[fill.value] for fill in fills if isinstance(fill, nodes.Constant)]:
            is_missing |= (np.abs(dummies - constants) < 1e-9).all(axis=0)
        problem = f"and the other dummies of {factor.name} do not describe one level"
        remedy = "Pass rows as this artifact scaled them."
        batch.flag(features[0].name, ~is_missing & ~is_one_level, problem, remedy)
        switched_on = np.array(list(position_by_code))[is_on.argmax(axis=0)]
        return np.where(is_missing, MISSING, np.where(is_on.any(axis=0), switched_on, factor.reference))

    def _names(self, factor: Factor, codes: Integers) -> pl.Series:
        filled = any(
            category.column == factor.name and isinstance(category.missing, int)
            for category in self.design.categories
        )
        names = [None if filled and level == MISSING_LEVEL else level for level in factor.levels]
        return pl.Series([*names, None], dtype=pl.String).gather(codes).alias(factor.name)

    def changes(self, schema: Schema) -> tuple[set[str], dict[str, pl.DataType]]:
        added: dict[str, pl.DataType] = dict.fromkeys(self._carriers, pl.Float64())
        added |= {factor.name: pl.String() for factor in self._factors}
        if self.design.response and self.design.response.column in schema:
            added[self.design.response.column] = pl.String() if self.design.response.classes else pl.Float64()
        return set(self.contract.names) - set(self.design.groups), added

    def made_from(self) -> dict[str, tuple[str, ...]]:
        features = self.design.features_of
        return {
            column: tuple(self.design.names[index] for index in positions)
            for column, positions in features.items()
        }

    def scaled_after(self, before: set[str], schema: Schema) -> set[str]:
        return before - set(self.contract.names)
