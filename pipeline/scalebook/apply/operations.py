"""Transform, its inverse and predict, for one batch. Files, frames and records all come through here."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np
import polars as pl

from scalebook.apply.encode import Encoded, Encoder
from scalebook.apply.outcome import Errors, Outcome
from scalebook.arrays import MISSING, Floats
from scalebook.artifact.contents import Contents
from scalebook.artifact.manifest import MISSING_LEVEL, Category
from scalebook.config import Reading
from scalebook.errors import DataError
from scalebook.monitor import guard
from scalebook.monitor.gate import Finding, Gate
from scalebook.monitor.measures import Gauge
from scalebook.monitor.profile import Profile
from scalebook.monitor.reference import missing_category_shares, offset_reference, references
from scalebook.phrases import listed
from scalebook.read import values
from scalebook.read.batch import Batch
from scalebook.read.contract import Contract, Use, stamp_of
from scalebook.read.input import Input

PREDICTION = "prediction"
Schema = Mapping[str, pl.DataType]
Columns = dict[str, pl.Series]


class Operation(ABC):
    action: str
    contract: Contract

    def __init__(self, contents: Contents) -> None:
        self.contents = contents
        self.reading: Reading = contents.config.data
        self._target = contents.config.columns.target

    @abstractmethod
    def __call__(self, batch: Batch) -> tuple[Columns, Outcome]:
        """The new columns. They mean nothing in rows where the batch now has a fault."""

    @abstractmethod
    def changes(self, schema: Schema) -> tuple[set[str], dict[str, pl.DataType]]:
        """The input's columns that go, and the columns that come after the rest."""

    @abstractmethod
    def findings(
        self, profile: Profile, name: str, ignored: Collection[str] = (), whole: bool = True
    ) -> list[Finding]:
        """What is broken in a batch. One that is on the wrong side of the scaling is refused outright."""

    def scaled_after(self, before: set[str], schema: Schema) -> set[str]:
        """The output's scaled columns, for its footer."""
        return before

    def never_null(self) -> tuple[str, ...]:
        """The new columns that have a value in every row."""
        return ()

    def admit(self, one: Input) -> None:  # noqa: B027
        """Refuse a file for what its footer says."""

    def output_schema(self, schema: Schema) -> dict[str, pl.DataType]:
        gone, added = self.changes(schema)
        kept = {name: dtype for name, dtype in schema.items() if name not in gone}
        if clashes := [name for name in added if name in kept]:
            raise DataError(
                f"the input already has a column that {self.action} would write: {listed(clashes)}",
                "Rename or remove it, so that nothing is overwritten.",
            )
        return kept | added


def _series(name: str, numbers: Floats, gaps: bool = True) -> pl.Series:
    return pl.Series(name, numbers, nan_to_null=gaps)


def inverse_link(linear: Floats, link: str) -> Floats:
    with np.errstate(over="ignore"):
        return np.exp(linear) if link == "log" else 1 / (1 + np.exp(-linear)) if link == "logit" else linear


def predictions(contents: Contents, z: Floats, offset: Floats | None = None) -> Floats:
    model, slopes, (c_y, s_y) = contents.model, contents.per_feature("coefficient"), contents.response
    # Term by term, in order: a matrix product would give one row and a batch different last bits.
    linear, term = np.full(z.shape[1], model.intercept), np.empty(z.shape[1])
    with np.errstate(over="ignore", invalid="ignore"):
        for index in np.flatnonzero(slopes):
            linear += np.multiply(slopes[index], z[index], out=term)
        linear = c_y + s_y * linear
    return inverse_link(linear if offset is None else linear + offset, model.link)


class Measure(Operation):
    """Read the features and note how they are spread. No policy applies, and nothing is written."""

    action = "drift"

    def __init__(self, contents: Contents, assume_raw: bool = False, measure: bool = True) -> None:
        super().__init__(contents)
        config, training = contents.config, contents.manifest.training
        uses: list[tuple[str, Use]] = [(name, "number") for name in contents.numeric]
        uses += [(category.column, "category") for category in contents.manifest.categories]
        self.contract = Contract(
            tuple(uses),
            units=config.columns.units,
            order=contents.inputs if config.scaling.order == "strict" else (),
            raw=frozenset(() if assume_raw else (name for name, _ in uses)),
        )
        self._encoder = Encoder(contents)
        shares = list(missing_category_shares(contents))
        self._gate = Gate(references(contents), len(contents.numeric), shares, assume_raw)
        self._gauge = Gauge(contents, training) if measure and training else None

    def __call__(self, batch: Batch) -> tuple[Columns, Outcome]:
        return {}, self._read(batch)[1]

    def changes(self, schema: Schema) -> tuple[set[str], dict[str, pl.DataType]]:
        return set(), {}

    def findings(
        self, profile: Profile, name: str, ignored: Collection[str] = (), whole: bool = True
    ) -> list[Finding]:
        return self._gate.findings(profile, name, ignored, whole)

    def _read(self, batch: Batch, offset: Floats | None = None) -> tuple[Encoded, Outcome]:
        encoded = self._encoder.encode(batch)
        judged = encoded.numbers if offset is None else np.vstack([encoded.numbers, offset])
        categories = zip(self.contents.manifest.categories, encoded.codes, strict=True)
        absent = Counter({one.column: int(np.count_nonzero(codes == MISSING)) for one, codes in categories})
        profile = Profile.of(judged, self._gate.numeric, batch.row_numbers(), absent)
        measures = None
        if self._gauge:
            measures = self._gauge.measure(batch, encoded.numbers, encoded.gaps, encoded.codes)
        return encoded, Outcome(len(batch), measures=measures, profile=profile)


class Transform(Measure):
    action = "transform"

    def __init__(
        self, contents: Contents, assume_raw: bool = False, measure: bool = False, score: bool = False
    ) -> None:
        super().__init__(contents, assume_raw, measure)
        self._score = score
        if self._target is not None:
            scaled = not assume_raw and contents.config.scaling.response != "unchanged"
            raw = frozenset([*self.contract.raw, *[self._target] * scaled])
            self.contract = replace(self.contract, optional=((self._target, "number"),), raw=raw)

    def __call__(self, batch: Batch) -> tuple[Columns, Outcome]:
        encoded, outcome = self._read(batch)
        z, missing, unseen = self._encoder.scale(batch, encoded)
        gaps = bool(missing) and self.contents.config.scaling.missing == "keep"
        columns = {
            name: _series(name, row, gaps) for name, row in zip(self.contents.features, z, strict=True)
        }
        errors = None
        if self._target is not None and self._target in batch.frame:
            target, (c_y, s_y) = values.number(batch, self._target), self.contents.response
            columns[self._target] = _series(self._target, (target - c_y) / s_y)
            errors = self._errors(batch, z, target) if self._score else None
        return columns, replace(outcome, missing=missing, unseen=unseen, errors=errors)

    def _errors(self, batch: Batch, z: Floats, target: Floats) -> Errors:
        name, training = self.contents.config.columns.weight, self.contents.manifest.training
        assert training is not None
        assert training.target_mean is not None
        weights = None
        if name is not None and name in batch.frame:
            known, weights = np.flatnonzero(~np.isnan(target)), np.zeros(len(batch))
            weights[known] = values.weights(batch.pick(known), name)
        return Errors.of(target, predictions(self.contents, z), training.target_mean, weights)

    def changes(self, schema: Schema) -> tuple[set[str], dict[str, pl.DataType]]:
        target = [self._target] if self._target is not None and self._target in schema else []
        return set(self.contract.names), dict.fromkeys([*self.contents.features, *target], pl.Float64())

    def scaled_after(self, before: set[str], schema: Schema) -> set[str]:
        unchanged = {self._target} if self.contents.config.scaling.response == "unchanged" else set()
        return before | {name for name in self.changes(schema)[1] if name not in unchanged}

    def never_null(self) -> tuple[str, ...]:
        return () if self.contents.config.scaling.missing == "keep" else self.contents.features

    def check_output(self, schema: Schema) -> None:
        from scalebook_schemas import SCALED, describe_scaled, enforce

        enforce(SCALED, describe_scaled(list(self.changes(schema)[1]), schema))


class Predict(Measure):
    action = "predict"

    def __init__(self, contents: Contents, assume_raw: bool = False, measure: bool = False) -> None:
        super().__init__(contents, assume_raw, measure)
        self._offset = contents.model.offset
        self._parsed: list[int] = []
        if self._offset is not None:
            self.contract = replace(
                self.contract, required=(*self.contract.required, (self._offset, "number"))
            )
            judged = [*self._gate.numeric, offset_reference(self._offset, contents.model.link)]
            self._gate = replace(self._gate, numeric=judged)

    def with_numbers(self, schema: Schema) -> dict[str, pl.DataType]:
        """For a typed output: numeric features that arrive as text go out as the numbers that were read."""
        self._parsed = [
            index for index, name in enumerate(self.contents.numeric) if schema[name] == pl.String
        ]
        return dict(schema) | {self.contents.numeric[index]: pl.Float64() for index in self._parsed}

    def __call__(self, batch: Batch) -> tuple[Columns, Outcome]:
        offset = None if self._offset is None else values.number(batch, self._offset)
        encoded, outcome = self._read(batch, offset)
        names = self.contents.numeric
        columns = {
            names[index]: _series(names[index], encoded.numbers[index].copy()) for index in self._parsed
        }
        z, missing, unseen = self._encoder.scale(batch, encoded)
        if self._offset is not None and offset is not None:
            batch.flag(
                self._offset, np.isnan(offset), "has no offset", "Give each row one, on the link's scale."
            )
        predicted = predictions(self.contents, z, offset)
        if (unbounded := ~np.isfinite(predicted)).any():
            unbounded &= ~np.isin(batch.positions(), [row for fault in batch.faults for row in fault.rows])
            remedy = "Check the row's units, and that an offset is on the link's scale: log exposure."
            batch.flag(PREDICTION, unbounded, "is past what Float64 can hold", remedy)
        columns[PREDICTION] = _series(PREDICTION, predicted, gaps=False)
        return columns, replace(outcome, missing=missing, unseen=unseen)

    def changes(self, schema: Schema) -> tuple[set[str], dict[str, pl.DataType]]:
        return set(), {PREDICTION: pl.Float64()}


class Inverse(Operation):
    action = "inverse"

    def __init__(self, contents: Contents, assume_scaled: bool = False) -> None:
        super().__init__(contents)
        # Scaled rows are as scalebook wrote them. The raw data's marks and markers would misread them.
        self.reading = Reading(totals_row="keep")
        target: tuple[tuple[str, Use], ...] = () if self._target is None else ((self._target, "number"),)
        self.contract = Contract(tuple((name, "number") for name in contents.features), target)
        self._assume_scaled, self._references = assume_scaled, references(contents)
        self._center, self._scale = contents.per_feature("center"), contents.per_feature("scale")

    def admit(self, one: Input) -> None:
        stamp = stamp_of(one.table)
        if self._assume_scaled or not stamp:
            return
        if not set(self.contents.features) <= set(stamp["scaled"]):
            problem = "its footer says that its features are in original units"
        elif self.contents.scaling_id not in stamp["scalings"]:
            problem = f"its footer says that artifact {stamp['artifact'][:12]} scaled it"
        else:
            return
        raise DataError(
            f"{one.table.name} was not scaled with the constants of artifact {self.contents.id[:12]}: "
            f"{problem}",
            "Invert it with the artifact that scaled it or, if the footer is out of date, pass "
            "--assume-scaled.",
        )

    def __call__(self, batch: Batch) -> tuple[Columns, Outcome]:
        numeric = self.contents.numeric
        z = values.numbers(batch, self.contents.features)[0]
        profile = Profile.of(z[: len(numeric)], self._references, batch.row_numbers(), Counter())
        x = z * self._scale[:, None] + self._center[:, None]
        columns = {name: _series(name, row) for name, row in zip(numeric, x, strict=False)}
        start = len(numeric)
        for category in self.contents.manifest.categories:
            columns[category.column] = self._levels(
                batch, category, x[start : (start := start + len(category.dummies))]
            )
        if self._target is not None and self._target in batch.frame:
            c_y, s_y = self.contents.response
            columns[self._target] = _series(self._target, values.number(batch, self._target) * s_y + c_y)
        return columns, Outcome(len(batch), profile=profile)

    def findings(
        self, profile: Profile, name: str, ignored: Collection[str] = (), whole: bool = True
    ) -> list[Finding]:
        if not self._assume_scaled:
            guard.refuse_raw(self._references, guard.looks(self._references, profile), name)
        return []

    def _levels(self, batch: Batch, category: Category, dummies: Floats) -> pl.Series:
        on, off, absent = np.abs(dummies - 1) < 1e-3, np.abs(dummies) < 1e-3, np.isnan(dummies).all(axis=0)
        batch.flag(
            f"{category.column}={category.dummies[0]}",
            ~absent & ~((on | off).all(axis=0) & (on.sum(axis=0) <= 1)),
            f"and the other dummies of {category.column} do not describe one level",
            "Pass rows as this artifact scaled them.",
        )
        filled = self.contents.config.scaling.missing == "mean"
        names = [
            None if filled and level == MISSING_LEVEL else level
            for level in (*category.dummies, category.reference)
        ]
        codes = np.where(absent, len(names), np.where(on.any(axis=0), on.argmax(axis=0), len(names) - 1))
        return pl.Series([*names, None], dtype=pl.String).gather(codes).alias(category.column)

    def changes(self, schema: Schema) -> tuple[set[str], dict[str, pl.DataType]]:
        added: dict[str, pl.DataType] = dict.fromkeys(self.contents.numeric, pl.Float64())
        added |= {category.column: pl.String() for category in self.contents.manifest.categories}
        if self._target is not None and self._target in schema:
            added[self._target] = pl.Float64()
        return set(self.contract.names), added

    def scaled_after(self, before: set[str], schema: Schema) -> set[str]:
        return before - set(self.contract.names)
