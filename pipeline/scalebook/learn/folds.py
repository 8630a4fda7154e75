"""Which fold each training row is in. Folds follow the split."""

from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
import polars as pl

from scalebook import split
from scalebook.arrays import Floats, Integers
from scalebook.config import Config, Split
from scalebook.errors import DataError
from scalebook.learn.passes import over_tasks
from scalebook.parallel import Execution
from scalebook.phrases import counted
from scalebook.read import values
from scalebook.read.batch import Batch
from scalebook.read.source import Source, Task, batches, task_rows

Fold = int | str
_DISTINCT_TIMES = 2**17


@dataclass(frozen=True)
class Folds:
    config: Config
    scheme: Literal["key", "row", "time", "column"]
    count: int = 0
    starts: tuple[float, ...] = ()  # of each block of time after the first

    def assign(self, batch: Batch, labels: split.Labels) -> tuple[list[Fold], Integers]:
        """The folds' names, and an index into them for each picked row."""
        rows = batch.positions()
        if column := self.config.fold_column:
            text = values.levels(batch, column)
            batch.flag(column, text.is_null(), "has no fold label", "Give every training row a label.")
            names = text.fill_null("").unique().sort()
            return names.to_list(), text.fill_null("").cast(pl.Enum(names)).to_physical().cast(
                pl.Int64
            ).to_numpy()
        if labels.time is not None:
            return list(range(self.count + 1)), np.searchsorted(self.starts, labels.time[rows], side="right")
        hashed = (
            split.hashes(batch, self.config.split)[1] if labels.fold_hash is None else labels.fold_hash[rows]
        )
        return list(range(self.count)), hashed % self.count


def plan(config: Config, source: Source, execution: Execution) -> Folds | None:
    if not config.model or not isinstance(config.model.penalty, str):
        return None
    count = config.model.folds
    if isinstance(count, str):
        return Folds(config, "column")
    if config.split.method == "time":
        return Folds(config, "time", count, _block_starts(config.split, source, count + 1, execution))
    return Folds(config, "key" if config.split.key else "row", count)


def _training_times(rule: Split, task: Task) -> tuple[Floats, Integers]:
    found = []
    for batch in batches(task):
        labels = split.label(batch, rule)
        batch.raise_faults()
        assert labels.time is not None
        found.append(labels.time[labels.partition == split.TRAIN])
    return np.unique(np.concatenate(found), return_counts=True)


def _block_starts(rule: Split, source: Source, blocks: int, execution: Execution) -> tuple[float, ...]:
    """Consecutive blocks of about equal rows, from the time column alone. Equal times stay together."""
    times, counts, grain = np.empty(0), np.empty(0), 0.0
    with over_tasks(
        partial(_training_times, rule), source, [str(rule.column)], task_rows(1), execution
    ) as parts:
        for more, repeats in parts:
            times, counts = np.concatenate([times, more]), np.concatenate([counts, repeats])
            while True:
                times, index = np.unique(
                    np.floor(times / grain) * grain if grain else times, return_inverse=True
                )
                counts = np.bincount(index, counts).astype(np.float64)
                if len(times) <= _DISTINCT_TIMES:
                    break
                # Rounding down to a power of two bounds the memory, whatever the order of the rows.
                grain = 2 * grain or 2.0 ** np.floor(np.log2(np.diff(times).min()))
    if not len(times):
        return ()  # The pass itself reports that there are no training rows.
    if len(times) < blocks:
        raise DataError(
            f"{counted(blocks - 1, 'fold')} in time need {blocks} distinct training times, "
            f"but {rule.column} has {len(times)}",
            "Lower model.folds, name a column of fold labels there, or give model.penalty a number.",
        )
    before = np.cumsum(counts) - counts
    firsts = [0]
    for block in range(1, blocks):
        ideal = int(np.searchsorted(before * blocks, block * counts.sum()))
        firsts.append(min(max(ideal, firsts[-1] + 1), len(times) - (blocks - block)))
    return tuple(times[firsts[1:]].tolist())
