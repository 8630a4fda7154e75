"""What can be done to one batch. Files, frames and unusual records all come through here."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from scalebook import limits
from scalebook.apply.columns import NewColumns
from scalebook.apply.intake import Intake, Preparation
from scalebook.apply.outcome import Errors, Outcome
from scalebook.config import Reading
from scalebook.design.cells import Cells, admitted, flag_extra_column, read_target
from scalebook.design.design import Response, no_model, target_use
from scalebook.design.evaluate import Values, predictions, scale_plain
from scalebook.design.families import linked
from scalebook.design.nodes import columns_of
from scalebook.errors import ConfigError, DataError
from scalebook.monitor.extreme_rates import flag_extreme_rates
from scalebook.monitor.gate import Finding
from scalebook.monitor.profile import Profile
from scalebook.numerics.arrays import Floats, new_matrix
from scalebook.phrases import listed
from scalebook.scoring.breakdown import GroupCells, cells_in_bands, cells_of_levels, read_cells
from scalebook.scoring.scores import Scored, flag_unfit_rivals, flag_unfit_targets, scored
from scalebook.sources import values as cell_values
from scalebook.sources.batch import Batch
from scalebook.sources.contract import Contract, Use
from scalebook.sources.input import Input

PREDICTION = "prediction"
Schema = Mapping[str, pl.DataType]
Columns = dict[str, pl.Series]


@dataclass(frozen=True)
class BatchResult:
    columns: Mapping[str, pl.Series]  # the new ones. They mean nothing in rows that now have a fault.
    outcomes: list[Outcome]  # for each file that shares the batch. The first also has the batch's counts.
    scored: Scored | None = None


class Operation(ABC):
    action: str
    numbers: tuple[str, ...] = ()  # the first of its new columns, which it gives as one matrix

    def __init__(self, preparation: Preparation, intake: Intake) -> None:
        self.preparation, self.design, self.intake = preparation, preparation.design, intake
        self.contract: Contract = intake.contract
        self.reading: Reading = self.design.reading

    @abstractmethod
    def __call__(self, batch: Batch) -> BatchResult: ...

    def changes(self, schema: Schema) -> tuple[set[str], dict[str, pl.DataType]]:
        """The input's columns that go, and the columns that come after the rest."""
        return set(), {}

    def findings(
        self, profile: Profile, name: str, ignored: Collection[str] = (), whole: bool = True
    ) -> list[Finding]:
        """What is broken in a batch. One that is on the wrong side of the scaling is refused outright."""
        return self.intake.gate.findings(profile, name, ignored, whole)

    def scaled_after(self, before: set[str], schema: Schema) -> set[str]:
        """The output's scaled columns, for its footer."""
        return before

    def made_from(self) -> dict[str, tuple[str, ...]]:
        """Each new column, with the input's columns that enter it."""
        return {}

    def never_null(self) -> tuple[str, ...]:
        """The new columns that have a value in every row."""
        return ()

    def admit(self, opened: Input) -> None:  # noqa: B027
        """Refuse a file for what its footer says."""

    @property
    def added_width(self) -> int:
        """About how many more columns a batch has in memory while it is worked on."""
        return len(self.design.factors)

    @property
    def columns_looked_at(self) -> list[str]:
        return [*self.contract.names, *(column for column, _ in self.preparation.baseline.dropped)]

    def output_schema(self, schema: Schema) -> dict[str, pl.DataType]:
        gone, added = self.changes(schema)
        kept = {name: dtype for name, dtype in schema.items() if name not in gone}
        clashes = [name for name in added if name in kept]
        if clashes:
            rename = "Name the new column with --as" if self.action == "predict" else "Rename or remove it"
            raise DataError(
                f"the input already has a column that {self.action} would write: {listed(clashes)}",
                f"{rename}, so that nothing is overwritten.",
            )
        return kept | added

    def cautions(self) -> list[str]:
        """What anyone who uses it should be told."""
        return []

    @cached_property
    def _places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.numbers)}

    def _raw_with(self, response: Response) -> Collection[str]:
        """The columns that must not be scaled yet, for an operation that also reads the target."""
        if response.is_scaled and not self.intake.assume_raw:
            return {*self.contract.raw, response.column}
        return self.contract.raw

    def _matrix_for(self, batch: Batch) -> Floats:
        return new_matrix(len(self.numbers), len(batch)) if batch.out is None else batch.out

    def _admitted(self, batch: Batch, out: Floats | None = None) -> tuple[Cells, Values, list[Outcome]]:
        cells, (first, *others) = self.intake.read(batch, out)
        values, missing, unseen = admitted(self.design, batch, cells)
        return cells, values, [replace(first, missing=missing, unseen=unseen), *others]

    def _extra(self, cells: Cells) -> Floats | None:
        """The exposure or the offset."""
        return cells.numbers[-1] if self.intake.reads_extra and self.design.model.extra_column else None

    def _predicted(self, batch: Batch, values: Values, extra: Floats | None) -> Floats:
        if extra is not None:
            flag_extra_column(self.design.model, batch, extra)
        predicted = predictions(self.design, values, extra)
        unbounded = ~np.isfinite(predicted)
        if unbounded.any():
            unbounded &= ~np.isin(batch.positions(), [row for fault in batch.faults for row in fault.rows])
            explained = flag_extreme_rates(self.design, self.preparation.baseline, batch, values, unbounded)
            remedy = "Check the row's units, and that an offset is on the link's scale: log exposure."
            batch.flag(PREDICTION, unbounded & ~explained, "is past what Float64 can hold", remedy)
        return predicted

    def _weighted_target(self, batch: Batch) -> tuple[Floats, Floats | None]:
        """A row of weight 0 counts for nothing, so nothing in its target is a fault."""
        response = self.design.response
        assert response is not None
        look = batch.without_faults()
        target = read_target(response, look)
        has_weights = response.weight is not None and response.weight in batch
        weights = cell_values.number(batch.without_faults(), str(response.weight)) if has_weights else None
        if look.faults:
            read_target(response, batch if weights is None else batch.pick(np.flatnonzero(weights != 0)))
        return target, weights

    def _outcome(self, batch: Batch) -> tuple[Floats, Floats | None]:
        """What a prediction is compared with, and each row's weight."""
        (target, weights), response = self._weighted_target(batch), self.design.response
        if weights is None or response is None:
            return target, None
        cell_values.weights(batch.where(~np.isnan(target)), str(response.weight))
        return (
            (np.where(weights == 0, 0, target * weights), None) if response.is_average else (target, weights)
        )

    def _scored(
        self, batch: Batch, values: Values, extra: Floats | None, result: BatchResult, ranks: bool = True
    ) -> BatchResult:
        target, weights = self._outcome(batch)
        assert self.design.response is not None
        flag_unfit_targets(self.design.model, self.design.response.column, batch, target, weights, extra)
        predicted = self._predicted(batch, values, extra)
        by = self._groups(batch, values) if ranks else {}
        rival = self._rival(batch, target, weights, extra)
        batch.raise_faults()
        counted = extra != 0 if extra is not None and self.design.model.exposure else slice(None)
        mean = self.preparation.baseline.target_mean
        errors = Errors.of(
            target[counted], predicted[counted], mean, None if weights is None else weights[counted]
        )
        outcomes = [replace(result.outcomes[0], errors=errors), *result.outcomes[1:]]
        rows = scored(self.design, values, target, weights, extra, by, rival) if ranks else None
        return BatchResult(result.columns, outcomes, rows)

    def _groups(self, batch: Batch, values: Values) -> dict[str, GroupCells]:
        """The columns that the scores are broken down by, beside the model's factors."""
        return {}

    def _rival(
        self, batch: Batch, target: Floats, weights: Floats | None, extra: Floats | None
    ) -> Floats | None:
        """Other predictions to compare the model's with."""
        return None


class Identify(Operation):
    """Only count the rows, for a pass that sketches them. No column is required."""

    action = "read"

    def __init__(self, like: Operation) -> None:
        super().__init__(like.preparation, like.intake)
        self.contract = replace(like.contract, required=(), optional=like.contract.required, raw=(), order=())

    def __call__(self, batch: Batch) -> BatchResult:
        return BatchResult({}, [Outcome(stop - start) for start, stop in batch.spans()])


class Measure(Operation):
    """Read the inputs and note how they are spread. No policy applies, and nothing is written."""

    action = "drift"

    def __init__(self, preparation: Preparation, assume_raw: bool = False) -> None:
        preparation.require_training_rows()
        extra = preparation.baseline.extra
        super().__init__(preparation, Intake(preparation, assume_raw, True, bool(extra and extra.rows)))

    def __call__(self, batch: Batch) -> BatchResult:
        return BatchResult({}, self.intake.read(batch)[1])


class Evaluate(Operation):
    action = "evaluate"

    def __init__(
        self,
        preparation: Preparation,
        assume_raw: bool = False,
        measure: bool = False,
        by: Sequence[str] | str = (),
        against: str | None = None,
    ) -> None:
        super().__init__(preparation, Intake(preparation, assume_raw, measure, reads_extra=True))
        self._by, self.against = tuple(dict.fromkeys([by] if isinstance(by, str) else by)), against
        if self.design.equation is None:
            raise no_model()
        response = self.design.response
        if response is None:
            raise ConfigError(
                "this artifact has no target to compare with",
                "Fit it with columns.target or, for a tariff, combine it with tariff.target.",
            )
        required = (*self.contract.required, target_use(response.column, bool(response.classes)))
        weight: tuple[tuple[str, Use], ...] = ((response.weight, "number"),) if response.weight else ()
        required += weight
        if against is not None:
            required += ((against, "number"),)
        known = {name for name, _ in required}
        required += tuple(
            (name, "number" if name in self.contract.derived else "category")
            for name in self._by
            if name not in known
        )
        self.contract = replace(
            self.contract, required=required, raw=self._raw_with(response), may_be_empty=()
        )

    def _groups(self, batch: Batch, values: Values) -> dict[str, GroupCells]:
        categories = {category.column: category for category in self.design.categories}
        return {
            name: cells_of_levels(categories[name], values) if name in categories else read_cells(batch, name)
            for name in self._by
        }

    def _rival(
        self, batch: Batch, target: Floats, weights: Floats | None, extra: Floats | None
    ) -> Floats | None:
        if self.against is None:
            return None
        is_used = ~np.isnan(target) if weights is None else ~np.isnan(target) & (weights != 0)
        if extra is not None and self.design.model.exposure:
            is_used &= extra != 0
        rival = cell_values.number(batch, self.against)
        flag_unfit_rivals(self.design.model, self.against, batch, rival, is_used)
        return rival

    def __call__(self, batch: Batch) -> BatchResult:
        cells, values, outcomes = self._admitted(batch)
        return self._scored(batch, values, self._extra(cells), BatchResult({}, outcomes))


class Transform(Operation):
    action = "transform"

    def __init__(
        self,
        preparation: Preparation,
        assume_raw: bool = False,
        measure: bool = False,
        score: bool = False,
        ranks: bool = False,
    ) -> None:
        """With `score`, the outcome has the model's errors. With `ranks`, it has what a Scorer needs too."""
        self._ranks = ranks
        extra = preparation.design.equation and preparation.design.equation.extra_column
        super().__init__(
            preparation, Intake(preparation, assume_raw, measure, reads_extra=bool(score and extra))
        )
        self._score = score
        response = self.design.response
        if response:
            optional = (target_use(response.column, bool(response.classes)),)
            self.contract = replace(self.contract, optional=optional, raw=self._raw_with(response))
        self.numbers = self.design.names
        plain = self.design.plain.size
        self._others = {
            index: feature for index, feature in self.design.other_features.items() if index >= plain
        }
        # If every input is a plain feature, it can be read into that feature's place, which saves memory.
        self._is_in_place = plain == len(self.intake.columns)

    @property
    def added_width(self) -> int:
        return len(self.design.features) - len(self.design.numbers)

    def _groups(self, batch: Batch, values: Values) -> dict[str, GroupCells]:
        return {column: cells_in_bands(column, edges, values) for column, edges in self._deciles.items()}

    @cached_property
    def _deciles(self) -> dict[str, tuple[float, ...]]:
        """The report draws the strongest numbers that have no bands by their training deciles."""
        design, slopes = self.design, np.abs(self.design.model.slopes)
        banded = {factor.name for factor in design.factors}
        numbers = [number for number in self.preparation.baseline.numbers if number.column not in banded]
        numbers.sort(key=lambda number: -slopes[design.features_of[number.column]].sum())
        return {number.column: number.edges for number in numbers[: limits.PANELS] if number.edges}

    def __call__(self, batch: Batch) -> BatchResult:
        design, scaled = self.design, self._matrix_for(batch)
        is_in_place = self._is_in_place and not cell_values.is_ready(batch, self.intake.columns)
        cells, values, outcomes = self._admitted(batch, scaled[: design.plain.size] if is_in_place else None)
        for index, feature in self._others.items():
            values.scaled(feature, scaled[index])
        for code, dummies in design.dummies.items():
            values.scaled_dummies(code, dummies, scaled)
        may_be_null = bool(outcomes[0].missing) and design.keeps_missing
        target = self._scaled_target(batch)
        result = BatchResult(NewColumns(self._places, scaled, may_be_null, target), outcomes)
        if self._score and target:
            result = self._scored(batch, values, self._extra(cells), result, self._ranks)
        scale_plain(design.plain, cells.numbers, cells.gaps, scaled)  # It is last, since it may be in place.
        return result

    def _scaled_target(self, batch: Batch) -> Columns:
        response = self.design.response
        if response is None or response.column not in batch:
            return {}
        target = (self._weighted_target(batch)[0] - response.center) / response.scale
        return {response.column: pl.Series(response.column, target, nan_to_null=True)}

    def changes(self, schema: Schema) -> tuple[set[str], dict[str, pl.DataType]]:
        target = self._target_in(schema)
        return {*self.design.replaced, *target}, dict.fromkeys([*self.design.names, *target], pl.Float64())

    def scaled_after(self, before: set[str], schema: Schema) -> set[str]:
        response = self.design.response
        target = self._target_in(schema) if response and response.is_scaled else []
        return before | {*self.design.names, *target}

    def _target_in(self, schema: Schema) -> list[str]:
        """The target's name, if such an input has it or all that it is derived from."""
        response = self.design.response
        if response and all(name in schema for name in self.design.ingredients_of(response.column)):
            return [response.column]
        return []

    def made_from(self) -> dict[str, tuple[str, ...]]:
        return {
            feature.name: self.design.ingredients_of(*columns_of(feature.value))
            for feature in self.design.features
        }

    def never_null(self) -> tuple[str, ...]:
        return () if self.design.keeps_missing else self.design.names


class Predict(Operation):
    action = "predict"

    def __init__(
        self,
        preparation: Preparation,
        assume_raw: bool = False,
        measure: bool = False,
        column: str = PREDICTION,
    ) -> None:
        super().__init__(preparation, Intake(preparation, assume_raw, measure, reads_extra=True))
        if self.design.equation is None:
            raise no_model()
        self.column, self.numbers = column, (column,)
        self._parsed: dict[str, int] = {}

    def with_numbers(self, schema: Schema) -> dict[str, pl.DataType]:
        """For a typed output: numeric inputs that arrive as text go out as the numbers that were read."""
        self._parsed = {
            name: row for row, name in enumerate(self.intake.columns) if schema.get(name) == pl.String
        }
        return dict(schema) | dict.fromkeys(self._parsed, pl.Float64())

    def __call__(self, batch: Batch) -> BatchResult:
        cells, values, outcomes = self._admitted(batch)
        predicted = self._predicted(batch, values, self._extra(cells))
        with np.errstate(over="ignore", invalid="ignore"):
            sums = [float(predicted[start:stop].sum()) for start, stop in batch.spans()]
        outcomes = [replace(outcome, predicted=total) for outcome, total in zip(outcomes, sums, strict=True)]
        matrix = self._matrix_for(batch)
        matrix[0] = predicted
        return BatchResult(NewColumns(self._places, matrix, others=self._beside(cells, values)), outcomes)

    def _beside(self, cells: Cells, values: Values) -> Columns:
        """The columns that it gives beside the prediction."""
        return {name: pl.Series(cells.numbers[row], nan_to_null=True) for name, row in self._parsed.items()}

    def changes(self, schema: Schema) -> tuple[set[str], dict[str, pl.DataType]]:
        return set(), {self.column: pl.Float64()}

    def made_from(self) -> dict[str, tuple[str, ...]]:
        return {self.column: tuple(self.contract.names)}


class Explain(Operation):
    """Each row's prediction in parts, on the link's scale. Of the input, only the columns in `keep` stay."""

    action = "explain"

    def __init__(
        self,
        preparation: Preparation,
        assume_raw: bool = False,
        measure: bool = False,
        keep: Sequence[str] = (),
    ) -> None:
        super().__init__(preparation, Intake(preparation, assume_raw, measure, reads_extra=True))
        self._keep = tuple(keep)
        self._columns = {name: columns_of(part) for name, part in self.design.contributions.items()}
        if (extra := self.design.model.extra_column) is not None:
            self._columns[extra] = (extra,)
        self.numbers = tuple(self._columns)

    def __call__(self, batch: Batch) -> BatchResult:
        cells, values, outcomes = self._admitted(batch)
        extra, equation = self._extra(cells), self.design.model
        self._predicted(batch, values, extra)  # A row that has no prediction has no parts.
        parts, contributions = self._matrix_for(batch), self.design.contributions
        with np.errstate(over="ignore", invalid="ignore"):
            for name, row in zip(self.numbers, parts, strict=True):
                row[:] = values.number(contributions[name]) if name in contributions else 0
            if extra is not None and equation.extra_column is not None:
                offset = extra if equation.exposure is None else linked(extra, "log")
                parts[self._places[equation.extra_column]] += offset
        return BatchResult(NewColumns(self._places, parts), outcomes)

    @property
    def added_width(self) -> int:
        return len(self._columns)

    def changes(self, schema: Schema) -> tuple[set[str], dict[str, pl.DataType]]:
        if absent := [name for name in self._keep if name not in schema]:
            raise DataError(
                f"the input has no column {listed(absent)} to keep",
                f"The columns there are: {listed(schema, 20)}.",
            )
        return set(schema) - set(self._keep), dict.fromkeys(self._columns, pl.Float64())

    def made_from(self) -> dict[str, tuple[str, ...]]:
        return {name: self.design.ingredients_of(*columns) for name, columns in self._columns.items()}

    def never_null(self) -> tuple[str, ...]:
        return tuple(self._columns)
