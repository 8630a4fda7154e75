"""The first pass: each task labels its rows, checks those that train, and summarises them by fold."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from itertools import pairwise

import numpy as np

from scalebook import limits
from scalebook.config import Config
from scalebook.design.cells import flag_missing, read_target
from scalebook.design.design import Equation, Response
from scalebook.design.evaluate import outside
from scalebook.design.levels import MISSING_LEVEL, OTHER_LEVEL, Coded, read_levels
from scalebook.design.nodes import Level, Value
from scalebook.errors import DataError
from scalebook.learn.distribution import sample_size
from scalebook.learn.folds import FoldRule
from scalebook.numerics.arrays import Floats, Integers, Mask, new_matrix
from scalebook.numerics.moments import Moments
from scalebook.numerics.sample import NO_BOUND, Sample
from scalebook.scoring.scores import flag_unfit_targets
from scalebook.sources import values
from scalebook.sources.batch import Batch, Fault
from scalebook.sources.table import PassedOver
from scalebook.sources.tasks import Task, batches
from scalebook.split.labels import TRAIN, Labels, Splitter
from scalebook.statistics.blocks import Fold, TrainingBlock
from scalebook.statistics.summary import Summary


@dataclass(frozen=True)
class Scanned:
    rows: Integers  # in each partition
    folds: dict[Fold, Summary] = field(default_factory=dict)
    sample: Sample | None = None
    unweighted: Moments | None = None  # only where there are weights
    passed: tuple[PassedOver, ...] = ()
    # The lowest value of each column that is outside its function's domain, and where that value stands.
    # It is refused later, unless a learned clip brings it inside.
    lowest: dict[str, tuple[float, str]] = field(default_factory=dict)
    blocks: list[TrainingBlock] = field(default_factory=list)  # A merge drops them.

    def merge(self, other: "Scanned") -> "Scanned":
        folds = self.folds | {
            fold: self.folds[fold].merge(summary) if fold in self.folds else summary
            for fold, summary in other.folds.items()
        }
        sample = (
            self.sample.merge(other.sample) if self.sample and other.sample else self.sample or other.sample
        )
        left, right = self.unweighted, other.unweighted
        unweighted = left.merge(right) if left and right else left or right
        lowest = self.lowest | {
            name: one for name, one in other.lowest.items() if one[0] < self.lowest.get(name, (np.inf,))[0]
        }
        return Scanned(self.rows + other.rows, folds, sample, unweighted, self.passed + other.passed, lowest)


def check_limits(config: Config, levels: Mapping[str, Collection[str | None]], folds: int) -> None:
    features = len(config.columns.numeric)
    for name, found in levels.items():
        is_pooled = bool(config.steps_of(name).pool_below)
        most = limits.LEVELS_BEFORE_POOLING if is_pooled else limits.LEVELS
        check_levels(name, len(found) - (None in found), most)
        features += 0 if is_pooled or name in config.groups else max(len(found) - (None in found) - 1, 0)
    check_features(config, features, folds)


def check_levels(name: str, count: int, most: int = limits.LEVELS) -> None:
    if count > most:
        raise DataError(
            f"column {name} has at least {count:,} levels, past the limit of {most:,}",
            "Pool its rare levels with pool_below or, if it is an id or free text, "
            "take it out of columns.categorical.",
        )


def check_features(config: Config, features: int, folds: int) -> None:
    if features > config.feature_limit:
        raise DataError(
            f"with their dummies the columns make at least {features:,} features, past the limit of "
            f"{config.feature_limit:,} for {'a model' if config.model else 'scaling'}",
            "Use fewer columns, or pool rare levels.",
        )
    most = min(
        limits.FOLDS + (config.split.method == "time"), limits.FOLD_MATRIX_CELLS // max(features, 1) ** 2
    )
    if config.model and folds > most:
        problem = f"{folds:,} folds are past the limit of {most:,} for {features:,} features"
        raise DataError(problem, "Use fewer in model.folds.")


@dataclass(frozen=True)
class _Picked:
    """One batch's training rows, ordered by fold."""

    batch: Batch
    weights: Floats | None
    folds: list[Fold]
    sizes: Integers


@dataclass
class Scan:
    config: Config
    splitter: Splitter
    folds: FoldRule | None
    response: Response | None
    with_products: bool
    keeps_blocks: bool
    # The rank past which no row can enter the sample. An old value gives the same sample, with more work.
    sample_bound: int = NO_BOUND

    @property
    def judged(self) -> tuple[str, ...]:
        """The columns whose distributions the artifact keeps."""
        columns = self.config.columns
        return (*columns.numeric, *filter(None, [columns.exposure or columns.offset]))

    @property
    def columns(self) -> tuple[str, ...]:
        return (*self.judged, self.response.column) if self.response else self.judged

    @cached_property
    def _inputs(self) -> tuple[Value, ...]:
        return tuple(map(Value, self.columns))

    def blocks(self, task: Task) -> list[TrainingBlock]:
        return self._to_keep(self._read(task)[1])

    def _to_keep(self, folds: list[TrainingBlock]) -> list[TrainingBlock]:
        """A model's passes are quickest on short runs of rows, and those for quantiles on long ones."""
        return [run for whole in folds for run in whole.runs()] if self.config.model else folds

    def __call__(self, task: Task) -> Scanned:
        scanned, folds = self._read(task)
        summaries, unweighted = {}, []
        for whole in folds:
            check_limits(
                self.config, {name: coded.levels for name, coded in whole.levels.items()}, len(folds)
            )
            summaries[whole.fold] = Summary.of(
                self._inputs,
                whole.numbers,
                whole.gaps,
                {Level(name): coded for name, coded in whole.levels.items()},
                whole.weights,
                whole.column(self.config.columns.exposure),
                self.with_products,
            )
            if whole.weights is not None:
                unweighted.append(Moments.of(whole.numbers[: len(self.judged)], None, whole.gaps))
        return replace(
            scanned,
            folds=summaries,
            unweighted=reduce(Moments.merge, unweighted) if unweighted else None,
            blocks=self._to_keep(folds) if self.keeps_blocks else [],
        )

    def _read(self, task: Task) -> tuple[Scanned, list[TrainingBlock]]:
        """The counts and the sample, then each fold's rows."""
        counts, picks = np.zeros(3, np.int64), []
        for batch in batches(task):
            labels = self.splitter.label(batch)
            batch.raise_faults()
            counts += np.bincount(labels.partition, minlength=3)
            picks.append(self._training_rows(batch, labels))
        bounds = list(pairwise([0, *np.cumsum([len(one.batch) for one in picks]).tolist()]))
        matrix = new_matrix(len(self.columns), bounds[-1][1])
        gaps = np.zeros(len(self.columns), bool)
        levels: dict[str, list[Coded]] = {
            name: [] for name in (*self.config.columns.categorical, *self.config.groups)
        }
        scanned = Scanned(counts, passed=tuple(one for piece in task for one in piece.chunk.passed))
        for one, (start, stop) in zip(picks, bounds, strict=True):
            gaps |= self._numbers(one, matrix[:, start:stop])
            for name, found in levels.items():
                found.append(self._levels(one.batch, name))
            one.batch.raise_faults()
            scanned = scanned.merge(
                Scanned(0 * counts, lowest=self._lowest(one.batch, matrix[:, start:stop]))
            )
        coded = {name: Coded.joined(found) for name, found in levels.items()}
        weights = (
            np.concatenate([one.weights for one in picks if one.weights is not None])
            if self.config.columns.weight
            else None
        )
        row_numbers = np.concatenate([one.batch.row_numbers() for one in picks])
        members = _members(picks)
        folds = [
            TrainingBlock(
                fold,
                self.columns,
                matrix[:, rows] if isinstance(rows, slice) else np.take(matrix, rows, axis=1),
                gaps,
                {name: Coded(one.levels, one.codes[rows]) for name, one in coded.items()},
                None if weights is None else weights[rows],
                int(row_numbers[rows][0]),
            )
            for fold, rows in members.items()
        ]
        judged = matrix[: len(self.judged)]
        sample = Sample.of(judged, row_numbers, sample_size(len(judged)), self.sample_bound)
        return replace(scanned, sample=sample), folds

    def _training_rows(self, batch: Batch, labels: Labels) -> _Picked:
        """Rows that count for nothing are left out first, so that nothing else in them is a fault."""
        columns, response = self.config.columns, self.response
        batch = batch.pick(np.flatnonzero(labels.partition == TRAIN))
        if columns.weight is not None:
            batch = batch.pick(np.flatnonzero(values.number(batch.apart(), columns.weight) != 0))
        if response and self.config.scaling.missing_target == "skip":
            batch = batch.pick(np.flatnonzero(~np.isnan(read_target(response, batch))))
        if columns.exposure is not None:
            exposure = values.weights(batch, columns.exposure, "exposure")
            if response:
                idle = batch.pick(np.flatnonzero(exposure == 0))
                claims = np.maximum(read_target(response, idle), 0)
                flag_unfit_targets(
                    Equation(0, (), exposure=columns.exposure),
                    response.column,
                    idle,
                    claims,
                    None,
                    exposure[exposure == 0],
                )
            batch = batch.pick(np.flatnonzero(exposure != 0))
        names, sizes = list[Fold]([0]), np.array([len(batch)])
        if self.folds and len(batch):
            names, codes = self.folds.assign(batch, labels)
            # Picking the rows in this order makes each fold a slice. Small integers sort in linear time.
            batch = batch.pick(np.argsort(codes.astype(np.min_scalar_type(len(names))), kind="stable"))
            sizes = np.bincount(codes, minlength=len(names))
        return _Picked(
            batch, None if columns.weight is None else values.weights(batch, columns.weight), names, sizes
        )

    def _numbers(self, picked: _Picked, out: Floats) -> Mask:
        batch = picked.batch
        columns = self.config.columns
        gaps = np.zeros(len(out), bool)
        gaps[: len(self.judged)] = values.numbers(batch, self.judged, out[: len(self.judged)])[1]
        for index in np.flatnonzero(gaps):
            name = self.judged[index]
            if name == columns.offset:
                batch.flag(
                    name, np.isnan(out[index]), "has no offset", "Give each row one, on the link's scale."
                )
            elif self.config.steps_of(name).missing == "error":
                flag_missing(batch, name, np.isnan(out[index]))
        if self.response:
            name = self.response.column
            model = self.config.model
            out[-1] = read_target(self.response, batch)
            remedy = 'A target is never filled. Remove those rows, or set scaling.missing_target = "skip".'
            batch.flag(name, np.isnan(out[-1]), "has a missing target in a training row", remedy)
            if model:
                flag_unfit_targets(
                    Equation(0, (), model.family, model.power), name, batch, out[-1], None, None
                )
            if model and model.family == "binomial" and picked.weights is None:
                remedy = "A share needs the number of trials behind it. Name that column as columns.weight."
                batch.flag(name, (out[-1] > 0) & (out[-1] < 1), "is neither 0 nor 1", remedy)
        return gaps

    def _lowest(self, batch: Batch, numbers: Floats) -> dict[str, tuple[float, str]]:
        found = {}
        for name, steps in self.config.features.items():
            own = numbers[self.columns.index(name)] if steps.function else None
            if own is not None and steps.function and outside(own, steps.function).any():
                row = batch.positions()[own == np.nanmin(own)].min()
                fault = Fault(name, f"has a value that has no {steps.function}", "", np.array([row]))
                found[name] = float(np.nanmin(own)), f"in {batch.table_at(row).name}, {batch.describe(fault)}"
        return found

    def _levels(self, batch: Batch, name: str) -> Coded:
        coded = read_levels(batch, name)
        steps = self.config.steps_of(name)
        if steps.missing == "error":
            flag_missing(batch, name, coded.where(None))
        fills = steps.missing in ("mean", "median")
        for level, is_ours in ((MISSING_LEVEL, fills), (OTHER_LEVEL, steps.pool_below)):
            if is_ours and level in coded.levels:
                remedy = f'Rename that level, or declare "{level}" in data.missing_values.'
                batch.flag(
                    name, coded.where(level), f"has a level spelled like scalebook's own {level}", remedy
                )
        return (
            coded.renamed([level or MISSING_LEVEL for level in coded.levels])
            if fills and None in coded.levels
            else coded
        )


def _members(picks: list[_Picked]) -> dict[Fold, slice | Integers]:
    """Where each fold's rows are in the task's matrix."""
    names = [name for one in picks for name in one.folds]
    bounds = pairwise([0, *np.cumsum([size for one in picks for size in one.sizes]).tolist()])
    spans: dict[Fold, list[tuple[int, int]]] = {}
    for name, (start, stop) in zip(names, bounds, strict=True):
        if stop > start:
            spans.setdefault(name, []).append((start, stop))
    return {
        name: slice(runs[0][0], runs[-1][1])
        if len(runs) == 1 or len(spans) == 1
        else np.concatenate([np.arange(*run) for run in runs])
        for name, runs in spans.items()
    }
