"""The one pass: each task labels its rows, then summarises those that train."""

from collections.abc import Mapping, Sized
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
import polars as pl

from scalebook import limits, split
from scalebook.arrays import Floats, Integers, new_matrix
from scalebook.artifact.manifest import MISSING_LEVEL
from scalebook.config import Config
from scalebook.errors import DataError
from scalebook.learn.distribution import sample_size
from scalebook.learn.folds import Fold, Folds
from scalebook.learn.products import Coded
from scalebook.learn.summary import Summary
from scalebook.moments import Moments
from scalebook.monitor.sample import NO_BOUND, Sample
from scalebook.read import values
from scalebook.read.batch import Batch
from scalebook.read.contract import Contract, Use
from scalebook.read.source import Task, batches
from scalebook.read.table import PassedOver


def training_contract(config: Config, assume_raw: bool) -> Contract:
    columns = config.columns
    uses: list[tuple[str, Use]] = [(name, "number") for name in columns.numeric]
    uses += [(name, "category") for name in (*columns.categorical, config.fold_column) if name is not None]
    uses += [(name, "number") for name in (columns.target, columns.weight) if name is not None]
    raw = frozenset(() if assume_raw else (*columns.numeric, *filter(None, [columns.target])))
    return Contract(
        (*uses, *split.columns_used(config.split)),
        units=columns.units,
        raw=raw,
        trains=partial(split.trains, config.split),
    )


@dataclass(frozen=True)
class Scanned:
    rows: Integers  # in each partition
    folds: dict[Fold, Summary]
    sample: Sample | None = None
    unweighted: Moments | None = None  # only where there are weights
    passed: tuple[PassedOver, ...] = ()

    def merge(self, other: "Scanned") -> "Scanned":
        folds = dict(self.folds)
        for fold, summary in other.folds.items():
            folds[fold] = folds[fold].merge(summary) if fold in folds else summary
        sample = (
            self.sample.merge(other.sample) if self.sample and other.sample else self.sample or other.sample
        )
        left, right = self.unweighted, other.unweighted
        return Scanned(
            self.rows + other.rows,
            folds,
            sample,
            left.merge(right) if left and right else left or right,
            self.passed + other.passed,
        )

    def check_limits(self, config: Config) -> None:
        summaries = self.folds.values()
        levels = {
            name: {level for summary in summaries for level in summary.tallies[name] if level is not None}
            for name in config.columns.categorical
        }
        _check_limits(config, levels, len(self.folds))


def _check_limits(config: Config, levels: Mapping[str, Sized], folds: int) -> None:
    for name, found in levels.items():
        if len(found) > limits.LEVELS:
            raise DataError(
                f"column {name} has at least {len(found):,} levels, past the limit of {limits.LEVELS:,}",
                "Group its rare levels or, if it is an id or free text, take it out of columns.categorical.",
            )
    features = len(config.columns.numeric) + sum(max(len(found) - 1, 0) for found in levels.values())
    if features > config.feature_limit:
        raise DataError(
            f"with their dummies the columns make at least {features:,} features, past the limit of "
            f"{config.feature_limit:,} for {'a model' if config.model else 'scaling'}",
            "Use fewer columns, or group rare levels.",
        )
    most = min(
        limits.FOLDS + (config.split.method == "time"), limits.FOLD_MATRIX_CELLS // max(features, 1) ** 2
    )
    if config.model and folds > most:
        raise DataError(
            f"{folds:,} folds are past the limit of {most:,} for {features:,} features",
            "Use fewer in model.folds.",
        )


@dataclass(frozen=True)
class _Rows:
    """One piece's training rows, ordered by fold."""

    batch: Batch
    weights: Floats | None
    fold_names: list[Fold]
    fold_sizes: Integers


@dataclass
class Scan:
    config: Config
    folds: Folds | None
    # Lowered as results come in. That spares work, and a task that sees an old value gives the same sample.
    sample_bound: int = NO_BOUND

    @property
    def names(self) -> tuple[str, ...]:
        columns = self.config.columns
        return columns.numeric if columns.target is None else (*columns.numeric, columns.target)

    def __call__(self, task: Task) -> Scanned:
        counts, parts = np.zeros(3, np.int64), []
        passed = tuple(one for piece in task for one in piece.chunk.passed)
        for batch in batches(task):
            labels = split.label(batch, self.config.split)
            batch.raise_faults()
            counts += np.bincount(labels.partition, minlength=3)
            parts.append(self._training_rows(batch, labels))
        if not (total := sum(len(part.batch) for part in parts)):
            for part in parts:
                part.batch.raise_faults()
            return Scanned(counts, {}, passed=passed)

        matrix, gaps = new_matrix(len(self.names), total), np.zeros(len(self.names), bool)
        texts: dict[str, list[pl.Series]] = {name: [] for name in self.config.columns.categorical}
        start = 0
        for part in parts:
            out = matrix[:, start : (start := start + len(part.batch))]
            gaps |= self._numbers(part.batch, out)
            for name, found in texts.items():
                found.append(self._levels(part.batch, name))
            part.batch.raise_faults()
        categories = [_coded(name, pl.concat(found)) for name, found in texts.items()]
        weights = None
        if self.config.columns.weight is not None:
            weights = np.concatenate([part.weights for part in parts if part.weights is not None])
        numeric = matrix[: len(self.config.columns.numeric)]
        sample = Sample.of(
            numeric,
            np.concatenate([part.batch.row_numbers() for part in parts]),
            sample_size(len(numeric)),
            self.sample_bound,
        )
        unweighted = None if weights is None else Moments.of(numeric, None, gaps)

        members = _members(parts)
        present = {name: [level for level in levels if level is not None] for name, levels, _ in categories}
        _check_limits(self.config, present, len(members))
        summaries = {
            fold: Summary.of(
                self.names,
                matrix[:, rows] if isinstance(rows, slice) else np.take(matrix, rows, axis=1),
                gaps,
                [coded._replace(codes=coded.codes[rows]) for coded in categories],
                None if weights is None else weights[rows],
                for_model=self.config.model is not None,
            )
            for fold, rows in members.items()
        }
        return Scanned(counts, summaries, sample, unweighted, passed)

    def _training_rows(self, batch: Batch, labels: split.Labels) -> _Rows:
        columns, weights = self.config.columns, None
        batch = batch.pick(np.flatnonzero(labels.partition == split.TRAIN))
        if columns.target is not None and self.config.scaling.missing_target == "skip":
            batch = batch.pick(np.flatnonzero(~np.isnan(values.number(batch, columns.target))))
        if columns.weight is not None:
            weights = values.weights(batch, columns.weight)
            batch, weights = batch.pick(np.flatnonzero(weights > 0)), weights[weights > 0]
        if self.folds is None or not len(batch):
            return _Rows(batch, weights, [0], np.array([len(batch)]))
        names, codes = self.folds.assign(batch, labels)
        # Picking the rows in this order makes each fold a slice. Small integers sort in linear time.
        order = np.argsort(codes.astype(np.min_scalar_type(len(names))), kind="stable")
        sizes = np.bincount(codes, minlength=len(names))
        return _Rows(batch.pick(order), None if weights is None else weights[order], names, sizes)

    def _numbers(self, batch: Batch, out: Floats) -> np.ndarray:
        gaps = values.numbers(batch, self.names, out)[1]
        for index in np.flatnonzero(gaps):
            name = self.names[index]
            if name == self.config.columns.target:
                remedy = (
                    'A target is never filled. Remove those rows, or set scaling.missing_target = "skip".'
                )
                batch.flag(name, np.isnan(out[index]), "has a missing target in a training row", remedy)
            elif self.config.scaling.missing == "error":
                values.flag_missing(batch, name, np.isnan(out[index]))
        return gaps

    def _levels(self, batch: Batch, name: str) -> pl.Series:
        text = values.levels(batch, name)
        if self.config.scaling.missing == "error":
            values.flag_missing(batch, name, text.is_null())
        if self.config.scaling.missing != "mean":
            return text
        remedy = f'Rename that level, or declare "{MISSING_LEVEL}" in data.missing_values.'
        batch.flag(name, text == MISSING_LEVEL, "has a level spelled like the one for missing values", remedy)
        return text.fill_null(MISSING_LEVEL)


def _coded(name: str, text: pl.Series) -> Coded:
    levels = text.drop_nulls().unique().sort()
    codes = text.cast(pl.Enum(levels)).to_physical().cast(pl.Int64).fill_null(len(levels))
    return Coded(name, levels.to_list() + [None] * text.has_nulls(), codes.to_numpy())


def _members(parts: list[_Rows]) -> dict[Fold, slice | Integers]:
    """Where each fold's rows are in the task's matrix."""
    names = [name for part in parts for name in part.fold_names]
    bounds = pairwise([0, *np.cumsum([size for part in parts for size in part.fold_sizes]).tolist()])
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
