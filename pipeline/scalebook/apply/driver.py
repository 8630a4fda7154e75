"""Read, apply and judge partitions. Every verb and every frame method comes through here."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from operator import call
from typing import Any, Protocol

from scalebook.apply.batches import REJECTS, Divide, Layout, TaskWork
from scalebook.apply.encoder import Encoder
from scalebook.apply.operations import Operation, Predict
from scalebook.apply.outcome import Outcome
from scalebook.apply.sketch import Sketch
from scalebook.apply.verdict import Policy, Verdict, judge
from scalebook.config import Reading
from scalebook.design.checks import checked
from scalebook.errors import ConfigError, DataError, ScalebookError
from scalebook.parallel.cluster import on_cluster
from scalebook.parallel.threads import Execution, default_workers, in_order
from scalebook.scoring.scores import Scorer
from scalebook.sources.contract import Contract
from scalebook.sources.input import Input
from scalebook.sources.passes import over_tasks
from scalebook.sources.source import Part, Partition, unchanged
from scalebook.sources.tasks import Inputs, task_rows

TRAIN = "train"  # Rows on this route are what the others are compared with, so they are not judged.


@dataclass(frozen=True)
class Recipe:
    """What is done to the rows. `divide` sends them down routes by name. Without it, there is one route."""

    routes: Mapping[str, Operation]
    reading: Reading
    policy: Policy | None = None  # None for rows that are not to be judged
    divide: Divide | None = None
    # A random share of each file is like the training rows of that file, so it is not judged by itself.
    is_drawn: bool = False
    contract: Contract | None = None  # if it is not the operation's own
    sketch_size: int = 0
    # The sets of keys of these partitions, and of those that they will be compared with.
    layouts: frozenset[Layout] = frozenset()

    @property
    def operation(self) -> Operation:
        return next(iter(self.routes.values()))


class RowWriter(Protocol):
    encoder: Encoder

    def write(self, encoded: Any, rows: int) -> None: ...


@dataclass(frozen=True)
class Writers:
    rows: Mapping[str, RowWriter] = field(default_factory=dict)  # by route, and under REJECTS
    scorer: Scorer | None = None
    finish: Callable[[], str | None] = lambda: None  # It gives the digest of a part's own output.


@dataclass(frozen=True)
class Destination:
    """Where the rows go. This one has writers that are open already, or none."""

    writers: Writers | None = None
    is_for_each_part = False  # If not, the rows of all parts go to the same writers.

    @contextmanager
    def open(self, inputs: Sequence[Input], operation: Operation) -> Iterator[Writers]:
        yield self.writers or Writers()


@dataclass
class PartResult:
    outcomes: dict[str, Outcome] = field(default_factory=lambda: defaultdict(Outcome))  # by route
    sketches: list[Sketch] = field(default_factory=list)
    sha256: str | None = None

    def add(self, route: str, outcome: Outcome) -> None:
        self.outcomes[route] = self.outcomes[route].merge(outcome)

    def add_sketches(self, more: list[Sketch], size: int) -> None:
        pairs = zip(self.sketches, more, strict=True)
        self.sketches = [Sketch.union([old, new]).cut(size) if old.rows else new for old, new in pairs]

    def without_measures(self) -> "PartResult":
        counts = {
            route: replace(outcome, measures=None, profile=None) for route, outcome in self.outcomes.items()
        }
        return replace(self, outcomes=counts)

    @property
    def counts(self) -> Outcome:
        """Over all routes."""
        return reduce(Outcome.merge, self.outcomes.values(), Outcome())


@dataclass(frozen=True)
class PartitionResult:
    parts: Sequence[PartResult] = ()  # in the partition's order, with their counts alone
    outcomes: Mapping[str, Outcome] = field(default_factory=dict)  # by route, over all of the parts
    verdicts: Sequence[Verdict] = ()  # on each file that has findings, and then on the partition
    fault: ScalebookError | None = None  # why it could not be read


def apply_and_judge(
    partitions: Sequence[Partition], recipe: Recipe, destination: Destination, execution: Execution
) -> Iterator[tuple[Partition, PartitionResult]]:
    """Gives each partition as it is finished. Rows are written in the order of their files' paths."""
    partition_of = {part: partition for partition in partitions for part in partition.parts}
    parts = sorted(partition_of, key=lambda part: part.label)
    passes = [[part] for part in parts] if destination.is_for_each_part else [parts]
    pending: dict[str, dict[Part, PartResult]] = defaultdict(dict)
    with unchanged(parts):
        for together in passes:
            for part, result in _read(together, partition_of, recipe, destination, execution):
                partition = partition_of[part]
                pending[partition.name][part] = result
                if len(pending[partition.name]) == len(partition.parts):
                    yield partition, _judged(partition, pending.pop(partition.name), recipe)


def apply_separately(
    jobs: Sequence[tuple[Partition, Recipe, Destination]], execution: Execution, is_shared: bool
) -> AbstractContextManager[Iterator[PartitionResult]]:
    """Each partition by itself, so that a fault in one stops no other.

    `is_shared` says that a cluster's workers can write to the destinations.
    """
    is_portable = all(part.is_portable for partition, _, _ in jobs for part in partition.parts)
    if execution.scheduler and is_shared and is_portable:
        calls = [
            partial(_alone, partition.for_worker(), recipe, destination, Execution(1))
            for partition, recipe, destination in jobs
        ]
        return on_cluster(call, calls, execution.scheduler)
    # Many partitions are spread over the threads. Few are each cut into tasks.
    if execution.scheduler or len(jobs) < 2 * (execution.workers or default_workers()):
        within, across = Execution(execution.workers, execution.scheduler), 1
    else:
        within, across = Execution(1), execution.workers or default_workers()
    return in_order(call, [partial(_alone, *job, within) for job in jobs], across)


def _alone(
    partition: Partition, recipe: Recipe, destination: Destination, execution: Execution
) -> PartitionResult:
    try:
        ((_, result),) = apply_and_judge([partition], recipe, destination, execution)
    except (DataError, ConfigError) as fault:
        # It is copied, since its traceback would keep the rows in memory.
        return PartitionResult(fault=type(fault)(*fault.args))
    finally:
        for part in partition.parts:
            part.release()
    return result


def _read(
    parts: Sequence[Part],
    partition_of: Mapping[Part, Partition],
    recipe: Recipe,
    destination: Destination,
    execution: Execution,
) -> Iterator[tuple[Part, PartResult]]:
    """One pass, in flat memory. Small files share tasks."""
    # Opening a writer tells an operation which columns to give, so each pass has its own copy.
    recipe = replace(
        recipe, routes={route: copy.copy(operation) for route, operation in recipe.routes.items()}
    )
    operation, contract = recipe.operation, recipe.contract or recipe.operation.contract
    readable = [part.for_worker() for part in parts] if execution.scheduler else parts
    inputs = checked(Inputs.of_parts(readable, contract, recipe.reading))
    no_rows = [Sketch.union([])] * len(recipe.layouts) if recipe.sketch_size else []
    results = {part.label: PartResult(sketches=no_rows) for part in parts}
    finished, rows_done = 0, 0
    with destination.open(inputs.inputs, operation) as writers:
        encoders = {route: writer.encoder for route, writer in writers.rows.items()}
        keys = {part.label: partition_of[part].keys for part in parts}
        work = TaskWork(recipe.routes, recipe.divide, encoders, keys, recipe.layouts, recipe.sketch_size)
        with _over_tasks(work, inputs, execution) as tasks:
            for task in tasks:
                for route, (encoded, rows) in task.rows.items():
                    writers.rows[route].write(encoded, rows)
                for scored in task.scored:
                    assert writers.scorer is not None
                    writers.scorer.add(scored)
                for label, sketches in task.sketches:
                    results[label].add_sketches(sketches, recipe.sketch_size)
                for label, route, outcome in task.outcomes:
                    results[label].add(route, outcome)
                    rows_done += outcome.rows + outcome.rejected
                execution.progress(operation.action.capitalize(), rows_done, inputs.height)
                # The last file of a task may go on in the next.
                while parts[finished].label != task.outcomes[-1][0]:
                    yield parts[finished], results.pop(parts[finished].label)
                    finished += 1
        results[parts[-1].label].sha256 = writers.finish()
    yield from ((part, results[part.label]) for part in parts[finished:])


def _over_tasks(work: TaskWork, inputs: Inputs, execution: Execution) -> Any:
    operation = next(iter(work.routes.values()))
    every_column = list(dict.fromkeys(name for opened in inputs.inputs for name in opened.schema))
    needed = [*inputs.inputs[0].contract.names, *operation.columns_looked_at]
    columns = every_column if work.encoders or work.sketch_size else needed
    width = len(every_column) + operation.added_width
    # A number is wanted as it is stored where it is written out again.
    keep_text = REJECTS in work.encoders
    if isinstance(operation, Predict) and "" in work.encoders:
        keep_text |= work.encoders[""].format == "csv" or not any(opened.cells for opened in inputs.inputs)
    return over_tasks(work, inputs, columns, task_rows(width), execution, keep_text)


def _judged(partition: Partition, results: Mapping[Part, PartResult], recipe: Recipe) -> PartitionResult:
    outcomes, verdicts = {}, []
    for route, operation in recipe.routes.items():
        by_part = {part: results[part].outcomes[route] for part in partition.parts}
        outcomes[route] = reduce(Outcome.merge, by_part.values())
        if recipe.policy is None or route == TRAIN or recipe.is_drawn:
            continue
        whose = f"the {route} rows of " if len(recipe.routes) > 1 else ""
        keys = [*partition.keys, *partition.parts[0].keys]
        # The limit on rejects is the partition's, since one bad row is a large share of a small file.
        lenient = replace(recipe.policy, max_rejects=1)
        if len(by_part) > 1:
            for part, outcome in by_part.items():
                verdict = judge(operation, outcome, lenient, whose + part.label, route, keys)
                if not verdict.is_quiet:
                    verdicts.append(verdict)
        label = partition.label if len(by_part) > 1 or partition.keys else partition.parts[0].label
        verdict = judge(operation, outcomes[route], recipe.policy, whose + label, route, keys)
        verdicts.append(replace(verdict, is_of_partition=True))
    return PartitionResult([results[part].without_measures() for part in partition.parts], outcomes, verdicts)
