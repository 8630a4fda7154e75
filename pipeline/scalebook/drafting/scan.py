"""One pass over all rows, which tallies each column and draws a sample."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from scalebook.design.levels import read_levels
from scalebook.drafting.cells import CellFormat, is_marker
from scalebook.drafting.column import MOST_LEVELS, Column, Tally
from scalebook.numerics.arrays import Floats, Integers
from scalebook.numerics.sample import NO_BOUND, scrambled
from scalebook.parallel.threads import Execution
from scalebook.sources import values
from scalebook.sources.batch import Batch
from scalebook.sources.passes import over_tasks
from scalebook.sources.tasks import Inputs, Task, batches, task_rows

_SAMPLED_CELLS, _MOST_SAMPLED_ROWS, _FEWEST_SAMPLED_ROWS = 2**21, 2**17, 2**10


class Scan(NamedTuple):
    rows: int
    columns: list[Column]
    row_numbers: Integers  # of the sample's rows
    written: dict[str, pl.Series]  # the sample's cells as they stand, for the columns that are stored as text


@dataclass
class _BatchScanner:
    formats: Mapping[str, CellFormat]
    stored_as_text: Sequence[str]
    size: int
    bound: int  # No row of a higher rank can enter the sample. It falls as the sample fills.
    has_too_many_levels: frozenset[str] = frozenset()

    def __call__(self, task: Task) -> list[tuple[int, list[Tally], pl.DataFrame]]:
        return [self._scanned(batch) for batch in batches(task)]

    def _scanned(self, batch: Batch) -> tuple[int, list[Tally], pl.DataFrame]:
        """The sample's columns are numbered, since a name may be anything."""
        ranks = scrambled(batch.row_numbers())
        picked = np.flatnonzero(ranks <= self.bound)
        sample = {"rank": pl.Series(ranks[picked]), "row": pl.Series(batch.row_numbers()[picked])}
        tallies = []
        for index, (name, cell_format) in enumerate(self.formats.items()):
            own = batch.without_faults()
            if cell_format.kind == "text":
                tally, sample[f"read {index}"] = self._text(own, name, picked)
            else:
                is_date = cell_format.kind == "date"
                numbers = values.times(own, name, in_utc=False) if is_date else values.number(own, name)
                tally = _tally_of_numbers(own, name, numbers)
                sample[f"read {index}"] = pl.Series(numbers[picked], nan_to_null=True)
            tallies.append(_with_problem(tally, own, name, cell_format))
        for index, name in enumerate(self.stored_as_text):
            sample[f"written {index}"] = _copied(batch.column(name).gather(picked))
        return len(batch), tallies, pl.DataFrame(sample)

    def _text(self, batch: Batch, name: str, picked: Integers) -> tuple[Tally, pl.Series]:
        cells = batch.column(name)
        if cells.dtype == pl.Binary:
            return Tally(cells.null_count(), levels=None), _copied(cells.gather(picked).bin.encode("hex"))
        if name in self.has_too_many_levels or cells.n_unique() > MOST_LEVELS:
            # Levels are read one by one in Python, which would be slow for ids.
            text = cells.cast(pl.String).str.strip_chars()
            text = text.set(text.is_in(["", *batch.spelling.markers]).fill_null(False), None)
            return Tally(text.null_count(), levels=None), _copied(text.gather(picked))
        coded = read_levels(batch, name)
        tally = Tally(int(coded.where(None).sum()), levels=frozenset(filter(None, coded.levels)))
        return tally, pl.Series(coded.levels, dtype=pl.String).gather(coded.codes[picked])


def _copied(cells: pl.Series) -> pl.Series:
    """Text that is gathered from a batch would keep all of the batch's text in memory."""
    return pl.Series(cells.cast(pl.String).to_arrow(compat_level=pl.CompatLevel.oldest()))


def _tally_of_numbers(batch: Batch, name: str, numbers: Floats) -> Tally:
    is_missing = np.isnan(numbers)
    missing = int(np.count_nonzero(is_missing))
    ends = () if missing == len(numbers) else (np.fmin.reduce(numbers), np.fmax.reduce(numbers))
    words = Counter[str]()
    if missing and batch.stored(name).dtype == pl.String:
        text = batch.column(name).filter(pl.Series(is_missing)).drop_nulls().str.strip_chars()
        words.update(dict(text.filter(is_marker(text) & (text != "")).value_counts().iter_rows()))
    return Tally(missing, {float(end): int(np.count_nonzero(numbers == end)) for end in ends}, words)


def _with_problem(tally: Tally, batch: Batch, name: str, cell_format: CellFormat) -> Tally:
    """A marker among numbers is no problem, since the draft will declare it."""
    for fault in batch.faults:
        rows = fault.rows
        if cell_format.kind == "number":
            text = batch.column(name).gather(rows).cast(pl.String).str.strip_chars()
            rows = rows[~is_marker(text).to_numpy()]
        if len(rows):
            return replace(tally, problem=batch.describe(replace(fault, rows=rows)), remedy=fault.remedy)
    return tally


def scan(source: Inputs, formats: Mapping[str, CellFormat], execution: Execution) -> Scan:
    """The sample has the rows whose scrambled numbers are lowest, which is all rows of a small table."""
    readable = {name: own for name, own in formats.items() if own.kind != "unusable"}
    as_text = [name for name in formats if source.inputs[0].schema[name] == pl.String]
    size = min(max(_SAMPLED_CELLS // max(len(readable), 1), _FEWEST_SAMPLED_ROWS), _MOST_SAMPLED_ROWS)
    bound = min(NO_BOUND * size // source.height, NO_BOUND) if source.height else NO_BOUND
    scanner = _BatchScanner(readable, as_text, size, bound)
    rows, tallies, samples = 0, [Tally()] * len(readable), []
    names = list(dict.fromkeys([*readable, *as_text]))
    with over_tasks(scanner, source, names, task_rows(len(names)), execution, keep_text=True) as by_task:
        for task in by_task:
            for batch_rows, batch_tallies, batch_sample in task:
                rows += batch_rows
                tallies = list(map(Tally.merge, tallies, batch_tallies))
                samples.append(batch_sample)
            by_name = zip(readable, tallies, strict=True)
            scanner.has_too_many_levels = frozenset(name for name, tally in by_name if tally.levels is None)
            if sum(map(len, samples)) > 2 * size:
                samples = [pl.concat(samples).bottom_k(size, by="rank")]
                scanner.bound = int(samples[0]["rank"].to_numpy().max())
    sample = pl.concat(samples).bottom_k(size, by="rank")
    # In an order that follows from their contents, the same rows give the same draft however they came.
    sample = sample[sample.select(pl.lit(0), pl.exclude("rank", "row")).hash_rows().arg_sort()].rechunk()
    empty = pl.Series(dtype=pl.Float64).clear(len(sample))
    columns = {name: Column(name, own, Tally(), empty) for name, own in formats.items()}
    for index, (name, tally) in enumerate(zip(readable, tallies, strict=True)):
        columns[name] = Column(name, formats[name], tally, sample[f"read {index}"])
    written = {name: sample[f"written {index}"] for index, name in enumerate(as_text)}
    return Scan(rows, list(columns.values()), sample["row"].to_numpy(), written)
