"""The pass that reads the source. It answers the questions that follow from the config alone."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

from scalebook.config import Config
from scalebook.design.nodes import Level, Value
from scalebook.learn.block_reader import BlockReader, ReadingNotes, monitored_columns
from scalebook.learn.sizes import check_inputs
from scalebook.numerics.moments import Moments
from scalebook.numerics.sample import NO_BOUND
from scalebook.parallel.cluster import connected
from scalebook.parallel.threads import Execution
from scalebook.sources.passes import cluster_tasks, over_tasks
from scalebook.sources.tasks import Inputs, Task, task_rows
from scalebook.statistics.blocks import (
    MEMORY,
    Blocks,
    ClusterBlocks,
    RereadBlocks,
    SpooledBlocks,
    TrainingBlock,
)
from scalebook.statistics.folds import Fold
from scalebook.statistics.questions import Grouping, MomentsOf, Question, RoundAnswers, SummaryOf
from scalebook.statistics.summary import Summary

_FEW_VALUES = 2**16  # A pass over so few takes less time than starting its threads.


@dataclass(frozen=True)
class FirstPass:
    notes: ReadingNotes
    inputs: dict[Fold, Summary]
    unweighted: Moments | None  # of the monitored columns, where there are weights
    blocks: Blocks[TrainingBlock]  # for the later passes


def first_pass(reader: BlockReader, source: Inputs, execution: Execution, stack: ExitStack) -> FirstPass:
    config, names = reader.config, source.inputs[0].contract.names
    is_gaussian = bool(config.model and config.model.family == "gaussian")
    needs_rows = not _has_plain_features(config) or bool(config.model and not is_gaussian)
    # Squared error needs its rows again only to count negative predictions, so it keeps them if they fit.
    keeps_rows = needs_rows or (is_gaussian and _bytes_of(source, len(reader.columns)) < MEMORY)
    keeps_here = keeps_rows and not execution.scheduler
    # Merging a matrix per fold costs as much as several rows per column, so wide tasks take more rows.
    rows = max(task_rows(len(names)), 8 * len(names) if reader.fold_rule else 0)
    over_source = partial(over_tasks, source=source, columns=names, rows=rows, execution=execution)
    questions = _questions(reader, with_products=is_gaussian and not needs_rows)

    spooled = stack.enter_context(SpooledBlocks[TrainingBlock](execution.workers, MEMORY))
    notes, answers = ReadingNotes.empty(config), RoundAnswers()
    scan = _TaskScan(reader, questions, keeps_here)
    with over_source(scan) as scans:
        for task_notes, task_answers, task_blocks in scans:
            notes, answers = notes.merge(task_notes), answers.merge(task_answers)
            scan.sample_bound = notes.sample.bound
            _check_sizes(config, answers.to(0))
            for block in task_blocks:
                spooled.spool.append(block)
            execution.progress("Fitting", int(notes.split_counts.sum()), source.height)
    if notes.split_counts.sum() * len(names) < _FEW_VALUES:
        spooled.workers = 1

    blocks: Blocks[TrainingBlock] = spooled if keeps_here else RereadBlocks(over_source, reader.blocks)
    if execution.scheduler and needs_rows:
        client = stack.enter_context(connected(execution.scheduler))
        calls = cluster_tasks(reader.blocks, source, names, rows, execution.scheduler)
        blocks = ClusterBlocks(client, [client.submit(call, pure=False) for call in calls])
    unweighted = None
    if config.columns.weight and answers.by_fold:
        unweighted = reduce(Moments.merge, answers.to(1).values())
    return FirstPass(notes, answers.to(0), unweighted, blocks)


def _has_plain_features(config: Config) -> bool:
    """Is each feature an input, or one of its levels as they are read? Then a scale needs one pass."""
    columns, policies = config.columns, {"method", "missing", "unseen", "order"}
    numeric = [config.steps_of(name) for name in columns.numeric]
    return (
        all(steps.model_dump(exclude_defaults=True).keys() <= policies for steps in config.features.values())
        and all(steps.method != "robust" and steps.missing in ("error", "mean", "keep") for steps in numeric)
        and not columns.interactions
        and not (columns.offset and config.model)
        and not (columns.categorical and config.data.similar_levels == "merge")
    )


def _bytes_of(source: Inputs, columns: int) -> int:
    """About what its numbers take in memory."""
    if source.height is None:
        return sum(part.state[0] for part in source.parts)
    return 8 * columns * source.height


def _questions(reader: BlockReader, with_products: bool) -> list[Question[Any]]:
    config, numbers = reader.config, tuple(map(Value, reader.columns))
    groupings = tuple(Grouping(Level(name)) for name in (*config.columns.categorical, *config.groups))
    summary = SummaryOf(numbers, groupings, with_products, config.columns.exposure)
    if config.columns.weight is None:
        return [summary]
    # Drift is measured without weights, since a batch may have none.
    return [summary, MomentsOf(numbers[: len(monitored_columns(config))], is_weighted=False)]


@dataclass
class _TaskScan:
    """What is done to each task."""

    reader: BlockReader
    questions: Sequence[Question[Any]]
    keeps_blocks: bool
    sample_bound: int = NO_BOUND  # It falls as the sample fills. That saves work, and changes no result.

    def __call__(self, task: Task) -> tuple[ReadingNotes, RoundAnswers, list[TrainingBlock]]:
        notes, blocks = self.reader.read(task, self.sample_bound)
        answers = RoundAnswers()
        for block in blocks:
            levels = {name: coded.levels for name, coded in block.levels.items()}
            check_inputs(self.reader.config, levels, len(blocks))
            answers = answers.merge(RoundAnswers.of(self.questions, block))
        return notes, answers, self.reader.for_later_passes(blocks) if self.keeps_blocks else []


def _check_sizes(config: Config, inputs: dict[Fold, Summary]) -> None:
    levels: dict[str, set[str | None]] = defaultdict(set)
    for name in (*config.columns.categorical, *config.groups):
        for summary in inputs.values():
            levels[name].update(summary.level_counts[Level(name)])
    check_inputs(config, levels, len(inputs))
