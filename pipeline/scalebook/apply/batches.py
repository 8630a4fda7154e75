"""What a worker does with one task: apply the operations, set bad rows aside, and sketch the rows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from scalebook.apply.encoder import REJECT_REASON, REJECT_SOURCE, Encoder
from scalebook.apply.operations import BatchResult, Operation
from scalebook.apply.outcome import Outcome
from scalebook.apply.sketch import Sketch, row_hashes
from scalebook.scoring.scores import Scored
from scalebook.sources.batch import Batch
from scalebook.sources.names import folded
from scalebook.sources.tasks import Task, batches

REJECTS = "rejects"  # the route of bad rows
_SET_ASIDE = "To set a few bad rows aside and publish the rest, pass --rejects FILE."
Divide = Callable[[Batch], Mapping[str, Batch]]
Layout = frozenset[str]  # the folded names of a partition's keys


def layout_of(keys: Mapping[str, object]) -> Layout:
    return frozenset(map(folded, keys))


@dataclass
class TaskResult:
    """Files are known by their labels."""

    outcomes: list[tuple[str, str, Outcome]] = field(default_factory=list)  # with the file and the route
    sketches: list[tuple[str, list[Sketch]]] = field(default_factory=list)
    scored: list[Scored] = field(default_factory=list)
    rows: dict[str, tuple[Any, int]] = field(default_factory=dict)  # by route: encoded, and how many


@dataclass(frozen=True)
class TaskWork:
    routes: Mapping[str, Operation]
    divide: Divide | None
    encoders: Mapping[str, Encoder]  # for the routes whose rows are written
    keys: Mapping[str, Mapping[str, str | None]]  # of each file's partition
    layouts: frozenset[Layout]
    sketch_size: int

    def __call__(self, task: Task) -> TaskResult:
        result = TaskResult()
        frames: dict[str, list[pl.DataFrame]] = {}
        pieces = iter(task)
        for whole in batches(task):
            labels = [next(pieces).input.label for _ in whole.parts]
            if self.sketch_size:
                whole = whole.decoded()
                result.sketches += self._sketches(whole, labels)
            result.outcomes.append((labels[0], next(iter(self.routes)), Outcome(passed=whole.passed)))
            for route, batch in (
                self.divide(whole) if self.divide else dict.fromkeys(self.routes, whole)
            ).items():
                applied = self._apply(route, batch, frames)
                pairs = zip(labels, applied.outcomes, strict=True)
                result.outcomes += [(label, route, outcome) for label, outcome in pairs]
                result.scored += [applied.scored] if applied.scored else []
        for route, parts in frames.items():
            rows = pl.concat(parts, rechunk=False)
            if rows.height:
                result.rows[route] = self.encoders[route].encode(rows), rows.height
        return result

    def _apply(self, route: str, batch: Batch, frames: dict[str, list[pl.DataFrame]]) -> BatchResult:
        operation = self.routes[route]
        batch = batch.without_faults()  # One route's faults are not another's.
        applied = operation(batch)
        if batch.faults and REJECTS in self.encoders:
            bad = np.unique(np.concatenate([fault.rows for fault in batch.faults]))
            frames.setdefault(REJECTS, []).append(self._rejects(batch, bad.tolist()))
            rejections = _rejections(batch)
            batch = replace(batch.without_faults(), picked=np.setdiff1d(batch.positions(), bad))
            applied = operation(batch)
            applied = replace(applied, outcomes=list(map(Outcome.merge, applied.outcomes, rejections)))
        if route in self.encoders:
            frames.setdefault(route, []).append(self.encoders[route].rows_of(batch, applied.columns))
        could_reject = route in self.encoders and REJECTS not in self.encoders
        batch.raise_faults(*[_SET_ASIDE] if could_reject else [])
        return applied

    def _rejects(self, batch: Batch, bad: list[int]) -> pl.DataFrame:
        reasons: dict[int, list[str]] = {row: [] for row in bad}
        for fault in batch.faults:
            for row in fault.rows.tolist():
                reasons[row].append(f"column {fault.column} {fault.problem}")
        columns = {
            REJECT_SOURCE: pl.Series([f"{batch.table_at(row).name}, {batch.place(row)}" for row in bad]),
            REJECT_REASON: pl.Series(["; ".join(reasons[row]) for row in bad]),
        }
        return self.encoders[REJECTS].rows_of(replace(batch.without_faults(), picked=np.array(bad)), columns)

    def _sketches(self, batch: Batch, labels: list[str]) -> list[tuple[str, list[Sketch]]]:
        """For each file: one without its partition's keys, then one for each other layout."""
        keys = [self.keys[label] for label in labels]
        layouts = sorted(self.layouts, key=sorted)
        operation = next(iter(self.routes.values()))
        numeric, feature_inputs = set(operation.contract.numeric), set(operation.design.columns)
        in_layouts, of_features = row_hashes(batch, numeric, feature_inputs, keys, layouts)
        hashes = dict(zip(layouts, in_layouts, strict=True))
        sketches = []
        for label, own_keys, span in zip(labels, keys, batch.spans(), strict=True):
            own, rows = layout_of(own_keys), slice(*span)
            wanted = [hashes[layout][rows] for layout in (own, *sorted(self.layouts - {own}, key=sorted))]
            sketches.append(
                (label, [Sketch.of(each, of_features[rows], self.sketch_size) for each in wanted])
            )
        return sketches


def _rejections(batch: Batch) -> list[Outcome]:
    """For each file that shares the batch, how many rows it loses, and why the first."""
    outcomes = []
    for start, stop in batch.spans():
        own = batch.positions()[start:stop]
        faults = [replace(fault, rows=np.intersect1d(fault.rows, own)) for fault in batch.faults]
        faults = [fault for fault in faults if len(fault.rows)]
        rejected = len({row for fault in faults for row in fault.rows.tolist()})
        first = f"in {batch.table_at(int(own[0])).name}, {batch.describe(faults[0])}" if faults else ""
        outcomes.append(Outcome(rejected=rejected, first_rejection=first))
    return outcomes
