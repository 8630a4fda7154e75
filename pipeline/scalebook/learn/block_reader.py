"""Turn a task into blocks: label its rows, check those that train, and divide them by fold."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from scalebook.config import SIDES, Config
from scalebook.design.cells import flag_missing, read_target
from scalebook.design.design import Equation, Response
from scalebook.design.evaluate import outside
from scalebook.design.levels import MISSING_LEVEL, OTHER_LEVEL, Coded, read_levels
from scalebook.learn.distribution import sample_size
from scalebook.learn.folds import FoldRule
from scalebook.numerics.arrays import Floats, Integers, Mask, new_matrix
from scalebook.numerics.sample import NO_BOUND, Ranks, Sample
from scalebook.scoring.scores import flag_unfit_targets
from scalebook.sources import values
from scalebook.sources.batch import Batch, Fault
from scalebook.sources.table import PassedOver
from scalebook.sources.tasks import Task, batches
from scalebook.split.labels import TRAIN, Labels, Splitter, TimeSpan
from scalebook.statistics.aggregates import mask_count
from scalebook.statistics.blocks import RUN_ROWS, TrainingBlock
from scalebook.statistics.folds import Fold

_SALTING_ROWS = 256


class OutsideDomain(NamedTuple):
    """A batch's lowest value that its column's function does not take. A learned clip may yet mend it."""

    column: str
    value: float
    place: str


@dataclass(frozen=True)
class ReadingNotes:
    """What reading the rows shows, beside the blocks."""

    split_counts: Integers  # the rows under each of SIDES
    sample: Sample  # of the training rows
    passed: tuple[PassedOver, ...]
    outside_domain: tuple[OutsideDomain, ...]
    span: TimeSpan  # of all rows

    @classmethod
    def empty(cls, config: Config) -> "ReadingNotes":
        monitored = len(monitored_columns(config))
        no_rows = np.empty((monitored + (config.columns.target is not None), 0))
        sample = Sample.of(no_rows, np.empty(0, np.int64), sample_size(monitored))
        return cls(np.zeros(len(SIDES), np.int64), sample, (), (), TimeSpan())

    @staticmethod
    def joined(notes: Sequence["ReadingNotes"]) -> "ReadingNotes":
        return ReadingNotes(
            np.sum([note.split_counts for note in notes], axis=0),
            Sample.joined([note.sample for note in notes]),
            tuple(passed for note in notes for passed in note.passed),
            tuple(value for note in notes for value in note.outside_domain),
            reduce(TimeSpan.merge, (note.span for note in notes)),
        )


class _TrainingBatch(NamedTuple):
    batch: Batch  # ordered by fold
    weights: Floats | None
    fold_sizes: dict[Fold, int]


def monitored_columns(config: Config) -> tuple[str, ...]:
    """Those whose distributions the artifact keeps. A block has them first."""
    columns = config.columns
    extra = columns.exposure or columns.offset
    return (*columns.numeric, extra) if extra else columns.numeric


@dataclass(frozen=True)
class BlockReader:
    config: Config
    splitter: Splitter
    fold_rule: FoldRule | None
    response: Response | None

    @property
    def columns(self) -> tuple[str, ...]:
        monitored = monitored_columns(self.config)
        return (*monitored, self.response.column) if self.response else monitored

    def blocks(self, task: Task) -> list[TrainingBlock]:
        return self.for_later_passes(self.read(task, sample_bound=0)[1])

    def for_later_passes(self, blocks: list[TrainingBlock]) -> list[TrainingBlock]:
        """A model's passes are quickest on short runs of rows, and those for quantiles on long ones."""
        if not self.config.model:
            return blocks
        return [run for block in blocks for run in block.runs(self._run_rows)]

    @property
    def _run_rows(self) -> int:
        """With few features, short runs would spend a pass in Python, where threads cannot help."""
        columns = self.config.columns
        multiplies = columns.interactions or any(steps.spline for steps in self.config.features.values())
        is_narrow = len(columns.numeric) + len(columns.categorical) <= 24 and not multiplies
        return 4 * RUN_ROWS if is_narrow else RUN_ROWS

    def block_of(self, sample: Sample) -> TrainingBlock:
        """The rows of a sample that has levels."""
        codes = np.arange(len(sample.ranks))
        by_column = zip(self.config.columns.categorical, sample.levels, strict=False)
        levels = {name: Coded([], codes).renamed(texts.tolist()) for name, texts in by_column}
        gaps = np.isnan(sample.values.sum(axis=1))
        return TrainingBlock(0, self.columns, sample.values, gaps, levels, None, 0)

    def read(
        self, task: Task, sample_bound: int = NO_BOUND, sample_salt: str | None = None
    ) -> tuple[ReadingNotes, list[TrainingBlock]]:
        """A block for each fold that has rows. `sample_salt` is for rows that are numbered within a part."""
        split_counts, parts, span = np.zeros(len(SIDES), np.int64), [], TimeSpan()
        for batch in batches(task):
            labels = self.splitter.label(batch)
            batch.raise_faults()
            split_counts += [mask_count(labels.side == side) for side in range(len(SIDES))]
            span = span.merge(labels.span)
            parts.append(self._training_batch(batch, labels))

        starts = [0, *accumulate(len(part.batch) for part in parts)]
        matrix, gaps = new_matrix(len(self.columns), starts[-1]), np.zeros(len(self.columns), bool)
        levels: dict[str, list[Coded]] = defaultdict(list)
        outside_domain = []
        for part, (start, stop) in zip(parts, pairwise(starts), strict=True):
            gaps |= self._read_numbers(part.batch, matrix[:, start:stop])
            for name in (*self.config.columns.categorical, *self.config.groups):
                levels[name].append(self._read_levels(part.batch, name))
            part.batch.raise_faults()
            outside_domain += self._outside_domain(part.batch, matrix[:, start:stop])

        coded = {name: Coded.joined(by_batch) for name, by_batch in levels.items()}
        row_numbers = np.concatenate([part.batch.row_numbers() for part in parts])
        by_batch = [part.weights for part in parts if part.weights is not None]
        weights = np.concatenate(by_batch) if by_batch else None
        blocks = [
            TrainingBlock(
                fold,
                self.columns,
                matrix[:, rows] if isinstance(rows, slice) else np.take(matrix, rows, axis=1),
                gaps,
                {name: Coded(column.levels, column.codes[rows]) for name, column in coded.items()},
                None if weights is None else weights[rows],
                int(row_numbers[rows][0]),
            )
            for fold, rows in _rows_by_fold(parts).items()
        ]
        size = sample_size(len(monitored_columns(self.config)))
        if sample_salt is None:
            sample = Sample.of(matrix, row_numbers, size, sample_bound)
        else:
            # A model's predictions are checked on this sample, which needs the levels too.
            levels_too = list(coded.values()) if self.config.model else []
            numbers = _salted(row_numbers, sample_salt, matrix)
            sample = Sample.of(matrix, numbers, size, sample_bound, levels_too)
        passed = tuple(passed for piece in task for passed in piece.chunk.passed)
        return ReadingNotes(split_counts, sample, passed, tuple(outside_domain), span), blocks

    def _training_batch(self, batch: Batch, labels: Labels) -> _TrainingBatch:
        """Rows that count for nothing are left out first, so that nothing else in them is a fault."""
        columns, response = self.config.columns, self.response
        batch = batch.where(labels.side == TRAIN)
        if columns.weight is not None:
            batch = batch.where(values.number(batch.without_faults(), columns.weight) != 0)
        if response and self.config.scaling.missing_target == "skip":
            batch = batch.where(~np.isnan(read_target(response, batch)))
        if columns.exposure is not None:
            exposure = values.weights(batch, columns.exposure, "exposure")
            if response:
                idle = batch.pick(np.flatnonzero(exposure == 0))
                claims = np.maximum(read_target(response, idle), 0)
                equation = Equation(0, (), exposure=columns.exposure)
                flag_unfit_targets(equation, response.column, idle, claims, None, exposure[exposure == 0])
            batch = batch.where(exposure != 0)
        fold_sizes: dict[Fold, int] = {0: len(batch)}
        if self.fold_rule and len(batch):
            folds, codes = self.fold_rule.assign(batch, labels)
            # Picking the rows in this order makes each fold a slice. Small integers sort in linear time.
            batch = batch.pick(np.argsort(codes.astype(np.min_scalar_type(len(folds))), kind="stable"))
            fold_sizes = dict(zip(folds, np.bincount(codes, minlength=len(folds)).tolist(), strict=True))
        weights = None if columns.weight is None else values.weights(batch, columns.weight)
        return _TrainingBatch(batch, weights, fold_sizes)

    def _read_numbers(self, batch: Batch, out: Floats) -> Mask:
        """Gives the columns that have gaps."""
        names = monitored_columns(self.config)
        gaps = np.zeros(len(out), bool)
        gaps[: len(names)] = values.numbers(batch, names, out[: len(names)]).gaps
        for index in np.flatnonzero(gaps):
            name, is_missing = names[index], np.isnan(out[index])
            if name == self.config.columns.offset:
                batch.flag(name, is_missing, "has no offset", "Give each row one, on the link's scale.")
            elif self.config.steps_of(name).missing == "error":
                flag_missing(batch, name, is_missing)
        if self.response:
            out[-1] = read_target(self.response, batch)
            self._flag_targets(batch, self.response.column, out[-1])
        return gaps

    def _flag_targets(self, batch: Batch, name: str, target: Floats) -> None:
        model = self.config.model
        remedy = 'A target is never filled. Remove those rows, or set scaling.missing_target = "skip".'
        batch.flag(name, np.isnan(target), "has a missing target in a training row", remedy)
        if model:
            flag_unfit_targets(Equation(0, (), model.family, model.power), name, batch, target, None, None)
        if model and model.family == "binomial" and self.config.columns.weight is None:
            remedy = "A share needs the number of trials behind it. Name that column as columns.weight."
            batch.flag(name, (target > 0) & (target < 1), "is neither 0 nor 1", remedy)

    def _outside_domain(self, batch: Batch, numbers: Floats) -> list[OutsideDomain]:
        lowest_values = []
        for name, steps in self.config.features.items():
            if steps.function is None:
                continue
            column = numbers[self.columns.index(name)]
            if outside(column, steps.function).any():
                lowest = float(np.nanmin(column))
                row = batch.positions()[column == lowest].min()
                fault = Fault(name, f"has a value that has no {steps.function}", "", np.array([row]))
                place = f"in {batch.table_at(row).name}, {batch.describe(fault)}"
                lowest_values.append(OutsideDomain(name, lowest, place))
        return lowest_values

    def _read_levels(self, batch: Batch, name: str) -> Coded:
        coded, steps = read_levels(batch, name), self.config.steps_of(name)
        if steps.missing == "error":
            flag_missing(batch, name, coded.where(None))
        fills = steps.missing in ("mean", "median")
        for level, is_reserved in ((MISSING_LEVEL, fills), (OTHER_LEVEL, steps.pool_below)):
            if is_reserved and level in coded.levels:
                problem = f"has a level spelled like scalebook's own {level}"
                remedy = f'Rename that level, or declare "{level}" in data.missing_values.'
                batch.flag(name, coded.where(level), problem, remedy)
        if fills and None in coded.levels:
            return coded.renamed([level or MISSING_LEVEL for level in coded.levels])
        return coded


def _salted(row_numbers: Integers, salt: str, training_values: Floats) -> Ranks:
    """Every part numbers its rows from 0, and must not give the sample the same rows as the others do.

    So the numbers move by a hash of some training values. The part's digest would let other rows have a say.
    """
    some_values = training_values[:, :: max(len(row_numbers) // _SALTING_ROWS, 1)]
    hashed = hashlib.sha256(salt.encode() + np.nan_to_num(some_values + 0.0).tobytes()).digest()
    return row_numbers.astype(np.uint64) + np.uint64(int.from_bytes(hashed[:8]))


def _rows_by_fold(parts: list[_TrainingBatch]) -> dict[Fold, slice | Integers]:
    """Where each fold's rows are in the task's matrix. A slice spares a copy."""
    runs: dict[Fold, list[Integers]] = defaultdict(list)
    start = 0
    for part in parts:
        for fold, size in part.fold_sizes.items():
            if size:
                runs[fold].append(np.arange(start, start + size))
            start += size
    rows_by_fold: dict[Fold, slice | Integers] = {}
    for fold in runs:
        rows = np.concatenate(runs[fold])
        rows_by_fold[fold] = slice(rows[0], rows[-1] + 1) if rows[-1] - rows[0] < len(rows) else rows
    return rows_by_fold
