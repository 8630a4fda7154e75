"""Read a batch's inputs, and note what the gate and the drift measures need."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from scalebook.apply.furthest import ComparisonAtOnce
from scalebook.apply.outcome import Outcome
from scalebook.config import Drift
from scalebook.design.cells import Cells, read_cells
from scalebook.design.derived import batch_formulas
from scalebook.design.design import Design
from scalebook.design.levels import MISSING
from scalebook.errors import ConfigError
from scalebook.monitor.baseline import Baseline, NumberBaseline
from scalebook.monitor.drift import DriftReport
from scalebook.monitor.gate import Gate
from scalebook.monitor.measures import Measures, measure, thresholds
from scalebook.monitor.profile import Profile
from scalebook.numerics.arrays import Floats
from scalebook.sources.batch import Batch
from scalebook.sources.contract import Contract, Use


@dataclass(frozen=True)
class Preparation:
    """As much of an artifact as applying it takes."""

    id: str
    scaling_id: str  # shared by artifacts that scale alike
    design: Design
    baseline: Baseline

    def require_training_rows(self) -> None:
        if not self.baseline.rows:
            raise ConfigError(
                f"drift is unavailable for artifact {self.id[:12]}: its constants were imported, "
                "without training rows",
                "Fit it from the training rows to get a drift reference.",
            )


@dataclass(frozen=True)
class Intake:
    preparation: Preparation
    assume_raw: bool = False
    measures: bool = False  # for drift, beyond what the gate needs
    reads_extra: bool = False  # the exposure or the offset

    @cached_property
    def _references(self) -> list[NumberBaseline]:
        baseline = self.preparation.baseline
        return (
            [*baseline.numbers, baseline.extra]
            if self.reads_extra and baseline.extra
            else list(baseline.numbers)
        )

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return tuple(reference.column for reference in self._references)

    @cached_property
    def contract(self) -> Contract:
        design = self.preparation.design
        uses: list[tuple[str, Use]] = [(reference.column, "number") for reference in self._references]
        uses += [(category.column, "category") for category in design.categories]
        accepts_empty = [number.column for number in design.numbers if not number.required]
        accepts_empty += [
            category.column for category in design.categories if category.resolved(MISSING) is not None
        ]
        needs_value = design.ingredients_of(*(name for name, _ in uses if name not in accepts_empty))
        return Contract(
            tuple(uses),
            units=design.units,
            order=design.columns if design.is_ordered else (),
            raw=frozenset(() if self.assume_raw else (*design.columns, *design.features_of)),
            may_be_empty=frozenset(design.ingredients_of(*accepts_empty)).difference(needs_value),
            float32_readings=design.float32_readings,
            derived=batch_formulas(design.derived),
        )

    @cached_property
    def gate(self) -> Gate:
        baseline = self.preparation.baseline
        shares = [(category.column, category.missing / baseline.rows) for category in baseline.categories]
        return Gate(self._references, len(baseline.numbers), shares, self.assume_raw)

    @cached_property
    def _thresholds(self) -> Floats:
        return thresholds([reference for reference in self._references if reference.rows])

    @cached_property
    def comparison(self) -> ComparisonAtOnce:
        return ComparisonAtOnce(
            self.preparation.baseline, [reference for reference in self._references if reference.rows]
        )

    def read(self, batch: Batch, out: Floats | None = None) -> tuple[Cells, list[Outcome]]:
        """The outcomes are one for each of the files that share the batch. The numbers may go to `out`."""
        cells = read_cells(self.preparation.design, batch, self.columns, out)
        if len(batch.parts) == 1:
            return cells, [self._outcome(cells, batch)]
        return cells, [
            self._outcome(cells.between(start, stop), batch.pick(np.arange(start, stop)))
            for start, stop in batch.spans()
        ]

    def _outcome(self, cells: Cells, batch: Batch) -> Outcome:
        if not len(batch):
            return Outcome()
        baseline = self.preparation.baseline
        measures = (
            measure(baseline, self._thresholds, cells, batch) if self.measures and baseline.rows else None
        )
        categories = zip(self.preparation.design.categories, cells.codes, strict=True)
        absent = Counter(
            {category.column: int(np.count_nonzero(codes == MISSING)) for category, codes in categories}
        )
        extremes = cells.extremes
        if extremes is None and measures and len(measures.moments.count) == len(cells.numbers):
            extremes = np.array([measures.moments.minimum, measures.moments.maximum])
        profile = Profile.of(cells.numbers, self.gate.calm, batch.places_in_files(), absent, extremes)
        return Outcome(len(batch), profile=profile, measures=measures)

    def drift(self, measures: Measures, limits: Drift, brief: bool = False) -> DriftReport:
        return self.comparison.report(measures, limits, brief)
