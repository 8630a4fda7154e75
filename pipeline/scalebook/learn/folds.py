"""Which fold each training row is in. Folds follow the split."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Literal, NamedTuple

import numpy as np

from scalebook.config import Config
from scalebook.design.levels import read_levels
from scalebook.numerics.arrays import Floats, Integers
from scalebook.parallel.threads import Execution
from scalebook.sources.batch import Batch
from scalebook.sources.passes import over_tasks
from scalebook.sources.tasks import Inputs, Task, batches, task_rows
from scalebook.split.labels import TRAIN, Labels, Splitter, TimeSpan
from scalebook.statistics.folds import Fold

_DISTINCT_TIMES = 2**17


@dataclass(frozen=True)
class FoldRule:
    config: Config
    scheme: Literal["key", "row", "time", "column"]
    count: int = 0
    starts: tuple[float, ...] = ()  # of each block of time after the first

    def assign(self, batch: Batch, labels: Labels) -> tuple[list[Fold], Integers]:
        """The folds' names, and an index into them for each picked row."""
        rows, column = batch.positions(), self.config.fold_column
        if column:
            coded = read_levels(batch, column)
            batch.flag(column, coded.where(None), "has no fold label", "Give every training row a label.")
            return [level or "" for level in coded.levels], coded.codes
        if self.scheme == "time" and labels.time is not None:
            return list(range(self.count + 1)), np.searchsorted(self.starts, labels.time[rows], side="right")
        hashes = Splitter(self.config.split).hashes(batch) if labels.hashes is None else labels.hashes[rows]
        # The split used the first four bytes, so the folds take the next four.
        return list(range(self.count)), (hashes & 0xFFFFFFFF).astype(np.int64) % self.count


class TimeCounts(NamedTuple):
    """The training rows at each distinct time."""

    times: Floats
    counts: Floats
    grain: float = 0.0  # The times are rounded down to multiples of it.

    @classmethod
    def empty(cls) -> "TimeCounts":
        return cls(np.empty(0), np.empty(0))

    def merge(self, other: "TimeCounts") -> "TimeCounts":
        grain = max(self.grain, other.grain)
        times, counts = _totals(
            np.append(self.times, other.times), np.append(self.counts, other.counts), grain
        )
        # Rounding down to a power of two bounds the memory, whatever the order of the rows.
        while len(times) > _DISTINCT_TIMES:
            grain = 2 * grain or 2.0 ** np.floor(np.log2(np.diff(times).min()))
            times, counts = _totals(times, counts, grain)
        return TimeCounts(times, counts, grain)


def fold_rule_of(config: Config, count_times: Callable[[], TimeCounts]) -> FoldRule | None:
    if not config.model or not config.model.is_cross_validated:
        return None
    count = config.model.folds
    if isinstance(count, str):
        return FoldRule(config, "column")
    # A key's rows stay in one fold, which folds in time cannot promise.
    if config.split.method == "time" and (not config.split.key or config.has_first_rules):
        starts = _block_starts(count_times(), count + 1)
        # Two folds in time need three distinct times. With fewer, the rows are folded as if they had none.
        if len(starts) >= 2:
            return FoldRule(config, "time", len(starts), starts)
    return FoldRule(config, "key" if config.split.key else "row", count)


def times_in(splitter: Splitter, source: Inputs, execution: Execution) -> TimeCounts:
    columns = [str(splitter.rule.column)]
    with over_tasks(partial(training_times, splitter), source, columns, task_rows(1), execution) as by_task:
        return reduce(TimeCounts.merge, (counts for counts, _ in by_task), TimeCounts.empty())


def training_times(splitter: Splitter, task: Task) -> tuple[TimeCounts, TimeSpan]:
    """The span is that of all of the task's rows."""
    times, span = [], TimeSpan()
    for batch in batches(task):
        labels = splitter.label(batch)
        batch.raise_faults()
        assert labels.time is not None
        times.append(labels.time[labels.side == TRAIN])
        span = span.merge(labels.span)
    distinct, counts = np.unique(np.concatenate(times), return_counts=True)
    return TimeCounts(distinct, counts.astype(np.float64)), span


def _totals(times: Floats, counts: Floats, grain: float) -> tuple[Floats, Floats]:
    distinct, index = np.unique(np.floor(times / grain) * grain if grain else times, return_inverse=True)
    return distinct, np.bincount(index, counts).astype(np.float64)


def _block_starts(training: TimeCounts, blocks: int) -> tuple[float, ...]:
    """Consecutive blocks of about equal rows, from the time column alone. Equal times stay together."""
    times, counts, _ = training
    blocks = min(blocks, len(times))
    before = np.cumsum(counts) - counts
    firsts = [0]
    for block in range(1, blocks):
        ideal = int(np.searchsorted(before * blocks, block * counts.sum()))
        firsts.append(min(max(ideal, firsts[-1] + 1), len(times) - (blocks - block)))
    return tuple(times[firsts[1:]].tolist())
