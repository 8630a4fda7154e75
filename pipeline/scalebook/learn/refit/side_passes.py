"""The two passes over a few columns that a fit may need: for its folds in time, and for shared keys."""

from collections.abc import Iterator
from functools import reduce
from typing import Any

import numpy as np

from scalebook.learn.folds import TimeCounts, training_times
from scalebook.learn.refit.packing import Packed
from scalebook.learn.refit.passes import PartPasses, TaskQuestion
from scalebook.learn.sources import keys_and_sides
from scalebook.sources.tasks import Task, task_rows
from scalebook.split.labels import Splitter, TimeSpan, columns_used
from scalebook.split.tagged import TaggedHashes


def times_by_part(passes: PartPasses) -> TimeCounts:
    answers = passes.answers(_Times(passes.sources.splitter))
    return reduce(TimeCounts.merge, (counts for counts, _ in answers), TimeCounts.empty())


def keys_by_part(passes: PartPasses) -> Iterator[TaggedHashes]:
    return (keys for keys, _ in passes.answers(_Keys(passes.sources.splitter)))


def span_facts(splitter: Splitter, span: TimeSpan) -> dict[str, Any]:
    return {"span": list(span), "starts": splitter.starts_within(span)}


def is_split_alike(splitter: Splitter, packed: Packed) -> bool:
    """Is each row on the side that it was on? The starts of a split in time may have moved since."""
    return bool(packed.facts["starts"] == splitter.starts_within(TimeSpan(*packed.facts["span"])))


class _Times(TaskQuestion[tuple[TimeCounts, TimeSpan]]):
    topic = "times"

    def __init__(self, splitter: Splitter) -> None:
        self._splitter, self.columns, self.rows = splitter, [str(splitter.rule.column)], task_rows(1)

    def answer(self, keys: str, task: Task) -> tuple[TimeCounts, TimeSpan]:
        return training_times(self._splitter, task)

    def packed(self, answer: tuple[TimeCounts, TimeSpan]) -> Packed:
        (times, counts, grain), span = answer
        return Packed(span_facts(self._splitter, span) | {"grain": grain}, {"times": times, "counts": counts})

    def unpacked(self, packed: Packed) -> tuple[TimeCounts, TimeSpan]:
        facts, arrays = packed
        return TimeCounts(arrays["times"], arrays["counts"], facts["grain"]), TimeSpan(*facts["span"])

    def still_holds(self, packed: Packed) -> bool:
        return is_split_alike(self._splitter, packed)


class _Keys(TaskQuestion[tuple[TaggedHashes, TimeSpan]]):
    topic = "keys"

    def __init__(self, splitter: Splitter) -> None:
        self._splitter, self.rows = splitter, task_rows(1)
        self.columns = [name for name, _ in columns_used(splitter.rule)]

    def answer(self, keys: str, task: Task) -> tuple[TaggedHashes, TimeSpan]:
        return keys_and_sides(self._splitter, task)

    def packed(self, answer: tuple[TaggedHashes, TimeSpan]) -> Packed:
        (hashes, sides), span = answer
        return Packed(span_facts(self._splitter, span), {"hashes": hashes, "sides": sides.astype(np.int8)})

    def unpacked(self, packed: Packed) -> tuple[TaggedHashes, TimeSpan]:
        facts, arrays = packed
        return (arrays["hashes"], arrays["sides"].astype(np.int64)), TimeSpan(*facts["span"])

    def still_holds(self, packed: Packed) -> bool:
        return is_split_alike(self._splitter, packed)
