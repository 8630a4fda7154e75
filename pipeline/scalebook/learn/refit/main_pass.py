"""The first pass, part by part: each fold's summary, and the rows that may enter the sample."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import astuple, replace
from typing import Any

import numpy as np

from scalebook.learn.block_reader import BlockReader, ReadingNotes
from scalebook.learn.first_pass import FirstPass, Scanned, TaskScan, merged_scans, rows_per_task
from scalebook.learn.refit.packing import Packed
from scalebook.learn.refit.passes import PartPasses, TaskQuestion
from scalebook.learn.refit.side_passes import is_split_alike, span_facts
from scalebook.learn.refit.summaries import packed_summary, unpacked_summary
from scalebook.numerics.moments import Moments
from scalebook.numerics.sample import NO_BOUND, Sample
from scalebook.sources.passes import over_tasks
from scalebook.sources.table import PassedOver
from scalebook.sources.tasks import Task
from scalebook.split.labels import TimeSpan
from scalebook.statistics.blocks import RereadBlocks
from scalebook.statistics.questions import RoundAnswers

# A part keeps twice its share of the sample, so that the window can shrink by half before it is read again.
_SAMPLE_MARGIN = 2


def first_pass_by_part(reader: BlockReader, passes: PartPasses) -> FirstPass:
    question = _Summaries(reader, passes.sources.contract.names)

    def merged() -> tuple[ReadingNotes, RoundAnswers]:
        return merged_scans(question.scan, passes.answers(question), passes.execution, None)

    notes, answers = merged()
    if notes.sample.bound > question.complete_to:
        # Some parts kept too few rows for a window of this size. This time they are read.
        question.needed_bound, question.scan.sample_bound = notes.sample.bound, NO_BOUND
        notes, answers = merged()

    def over_source(function: Callable[[Task], Any]) -> AbstractContextManager[Iterator[Any]]:
        passes.read.update(passes.sources.main_parts)
        return over_tasks(function, passes.sources.main, question.columns, question.rows, passes.execution)

    scan = FirstPass.of(reader.config, notes, answers, RereadBlocks(over_source, reader.blocks))
    return replace(scan, sampled=reader.block_of(notes.sample))


class _Summaries(TaskQuestion[Scanned]):
    def __init__(self, reader: BlockReader, columns: list[str]) -> None:
        self.topic = f"summaries by {reader.fold_rule and reader.fold_rule.scheme}"
        self.columns, self.rows = columns, rows_per_task(reader, len(columns))
        self.scan = TaskScan.of(reader, keeps_blocks=False)
        self.needed_bound = 0  # An answer is of no use unless it has its rows up to this rank.
        self.complete_to = NO_BOUND  # Up to this rank, no answer that was reused lacks a row.
        self._reader, self._sample_size = reader, ReadingNotes.empty(reader.config).sample.size

    def answer(self, keys: str, task: Task) -> Scanned:
        return replace(self.scan, sample_bound=self._kept_bound(), sample_salt=keys)(task)

    def packed(self, answer: Scanned) -> Packed:
        notes, answers, _ = answer
        first_fold, fold_starts = self._folds_in(notes.span)
        facts: dict[str, Any] = span_facts(self._reader.splitter, notes.span) | {
            "fold_starts": fold_starts,
            "split_counts": notes.split_counts.tolist(),
            "passed": list(map(astuple, notes.passed)),
            "folds": [],
        }
        arrays: dict[str, Any] = {}
        for place, (fold, (summary, *unweighted)) in enumerate(answers.by_fold.items()):
            packed = packed_summary(summary, self._reader.columns)
            if unweighted:
                packed.arrays["unweighted"] = unweighted[0].table()
            own_name = fold if isinstance(fold, str) else fold - first_fold
            facts["folds"].append((own_name, packed.facts, list(packed.arrays)))
            arrays |= {f"{name} {place}": array for name, array in packed.arrays.items()}
        return _with_sample(Packed(facts, arrays), notes.sample, self._kept_bound())

    def unpacked(self, packed: Packed) -> Scanned:
        facts, span = packed.facts, TimeSpan(*packed.facts["span"])
        self.complete_to = min(self.complete_to, facts["sample_bound"])
        first_fold, _ = self._folds_in(span)
        by_fold = {}
        for place, (own_name, summary_facts, names) in enumerate(facts["folds"]):
            arrays = {name: packed.arrays[f"{name} {place}"] for name in names}
            summary = unpacked_summary(Packed(summary_facts, arrays), self._reader.columns)
            unweighted = [Moments(*arrays["unweighted"])] if "unweighted" in arrays else []
            by_fold[own_name if isinstance(own_name, str) else own_name + first_fold] = [summary, *unweighted]
        notes = ReadingNotes(
            split_counts=np.array(facts["split_counts"]),
            sample=self._sample_in(packed),
            passed=tuple(PassedOver(*passed) for passed in facts["passed"]),
            outside_domain=(),  # Only a column with a function has any.
            span=span,
        )
        return notes, RoundAnswers(by_fold), []

    def still_holds(self, packed: Packed) -> bool:
        _, fold_starts = self._folds_in(TimeSpan(*packed.facts["span"]))
        return bool(
            is_split_alike(self._reader.splitter, packed)
            and packed.facts["fold_starts"] == fold_starts
            and packed.facts["sample_bound"] >= self.needed_bound
        )

    def trimmed(self, packed: Packed) -> Packed:
        bound = min(self._kept_bound(), packed.facts["sample_bound"])
        return _with_sample(packed, self._sample_in(packed), bound)

    def _kept_bound(self) -> int:
        """It only falls during a pass, so an answer has at least the rows up to it."""
        return min(_SAMPLE_MARGIN * self.scan.sample_bound, NO_BOUND)

    def _folds_in(self, span: TimeSpan) -> tuple[int, list[float]]:
        """The fold that rows of this span begin in, and the starts of any further folds among them.

        Folds in time move with the window. Rows that are still together only change their fold's number.
        """
        starts = self._reader.fold_rule.starts if self._reader.fold_rule else ()
        first, last = bisect_right(starts, span.first), bisect_right(starts, span.last)
        return first, list(starts[first:last])

    def _sample_in(self, packed: Packed) -> Sample:
        ranks, values, levels = packed.arrays["ranks"], packed.arrays["values"], packed.facts["levels"]
        return Sample(self._sample_size, ranks, values, tuple(np.array(row, object) for row in levels))


def _with_sample(packed: Packed, sample: Sample, bound: int) -> Packed:
    kept = sample.up_to(bound)
    facts = {"sample_bound": bound, "levels": [column.tolist() for column in kept.levels]}
    return Packed(packed.facts | facts, packed.arrays | {"ranks": kept.ranks, "values": kept.values})
