"""The pass that reads the source. It answers the questions that follow from the config alone."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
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
Scanned = tuple[ReadingNotes, RoundAnswers, list[TrainingBlock]]  # what one task gives


@dataclass(frozen=True)
class FirstPass:
    notes: ReadingNotes
    inputs: dict[Fold, Summary]
    unweighted: Moments | None  # of the monitored columns, where there are weights
    blocks: Blocks[TrainingBlock]  # for the later passes
    sampled: TrainingBlock | None = None  # It stands in for the rows where a pass would only check the model.

    @classmethod
    def of(
        cls, config: Config, notes: ReadingNotes, answers: RoundAnswers, blocks: Blocks[TrainingBlock]
    ) -> "FirstPass":
        unweighted = None
        if config.columns.weight and answers.by_fold:
            unweighted = reduce(Moments.merge, answers.to(1).values())
        return cls(notes, answers.to(0), unweighted, blocks)


def first_pass(reader: BlockReader, source: Inputs, execution: Execution, stack: ExitStack) -> FirstPass:
    config, names = reader.config, source.inputs[0].contract.names
    needs_rows = not needs_one_pass(config)
    # Squared error needs its rows again only to count negative predictions, so it keeps them if they fit.
    keeps_rows = needs_rows or (bool(config.model) and _bytes_of(source, len(reader.columns)) < MEMORY)
    keeps_here = keeps_rows and not execution.scheduler
    rows = rows_per_task(reader, len(names))
    over_source = partial(over_tasks, source=source, columns=names, rows=rows, execution=execution)

    spooled = stack.enter_context(SpooledBlocks[TrainingBlock](execution.workers, MEMORY))
    scan = TaskScan.of(reader, keeps_here)
    with over_source(scan) as scans:
        notes, answers = merged_scans(scan, scans, execution, source.height, spooled.spool.append)
    if notes.split_counts.sum() * len(names) < _FEW_VALUES:
        spooled.workers = 1

    blocks: Blocks[TrainingBlock] = spooled if keeps_here else RereadBlocks(over_source, reader.blocks)
    if execution.scheduler and needs_rows:
        client = stack.enter_context(connected(execution.scheduler))
        calls = cluster_tasks(reader.blocks, source, names, rows, execution.scheduler)
        blocks = ClusterBlocks(client, [client.submit(call, pure=False) for call in calls])
    return FirstPass.of(config, notes, answers, blocks)


def rows_per_task(reader: BlockReader, width: int) -> int:
    # Merging a matrix per fold costs as much as several rows per column, so wide tasks take more rows.
    return max(task_rows(width), 8 * width if reader.fold_rule else 0)


def merged_scans(
    scan: "TaskScan",
    scans: Iterable[Scanned],
    execution: Execution,
    height: int | None,
    keep: Callable[[TrainingBlock], object] = lambda block: None,
) -> tuple[ReadingNotes, RoundAnswers]:
    config = scan.reader.config
    notes, answers, rows = [ReadingNotes.empty(config)], RoundAnswers(), 0
    for task_notes, task_answers, task_blocks in scans:
        answers = answers.merge(task_answers)
        _check_sizes(config, answers.to(0))
        for block in task_blocks:
            keep(block)
        notes.append(task_notes)
        # Joining copies the whole sample, so it waits until as many rows again may enter.
        if sum(len(note.sample.ranks) for note in notes[1:]) >= notes[0].sample.size:
            notes = [ReadingNotes.joined(notes)]
            scan.sample_bound = notes[0].sample.bound
        rows += int(task_notes.split_counts.sum())
        execution.progress("Fitting", rows, height)
    all_notes = ReadingNotes.joined(notes)
    scan.sample_bound = all_notes.sample.bound
    return all_notes, answers


def needs_one_pass(config: Config) -> bool:
    """Do the first pass's answers give the whole design, and any model?"""
    return _has_plain_features(config) and not config.needs_likelihood_passes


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
        return sum(part.size or MEMORY for part in source.parts)  # A size that is not known may be any.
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
class TaskScan:
    """What is done to each task."""

    reader: BlockReader
    questions: Sequence[Question[Any]]
    keeps_blocks: bool
    sample_bound: int = NO_BOUND  # It falls as the sample fills. That saves work, and changes no result.
    sample_salt: str | None = None

    @classmethod
    def of(cls, reader: BlockReader, keeps_blocks: bool) -> "TaskScan":
        with_products = reader.config.model is not None and needs_one_pass(reader.config)
        return cls(reader, _questions(reader, with_products), keeps_blocks)

    def __call__(self, task: Task) -> Scanned:
        notes, blocks = self.reader.read(task, self.sample_bound, self.sample_salt)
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
