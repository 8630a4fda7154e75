"""How the predictions for a portfolio move from one artifact to another."""

import os
from collections.abc import Iterator, Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from scalebook.apply.operations import Predict
from scalebook.artifact.artifact import Artifact
from scalebook.artifact.rating import levels_in_order
from scalebook.design.checks import checked
from scalebook.design.levels import MISSING_LEVEL
from scalebook.errors import DataError
from scalebook.jobs.job import Job, reading_with
from scalebook.numerics.arrays import Floats, Integers
from scalebook.parallel.threads import in_order
from scalebook.read.source import Source, Task, batches, task_rows
from scalebook.storage.files import DataFile, find_files, unchanged
from scalebook.storage.locations import PathText
from scalebook.storage.spool import Spool

_CHANGES = (-0.5, -0.25, -0.1, -0.05, -0.02, 0.02, 0.05, 0.1, 0.25, 0.5)


def _priced(
    job: Job, artifact: Artifact, files: list[DataFile], reading: Mapping[str, Any]
) -> Iterator[tuple[Floats, list[Integers]]]:
    """Each batch's predictions, and its levels."""
    operation = Predict(artifact.preparation)
    source = checked(Source.of_files(files, operation.contract, reading_with(operation.reading, reading)))

    def work(task: Task) -> list[tuple[Floats, list[Integers]]]:
        return [operation.with_levels(batch) for batch in batches(task)]

    tasks = source.tasks(
        operation.contract.names, task_rows(len(operation.contract.names)), workers=job.execution.workers
    )
    with in_order(work, tasks, job.execution.workers) as results:
        yield from (part for parts in results for part in parts)


def movement(
    job: Job, old: Artifact, new: Artifact, data: PathText, reading: Mapping[str, Any]
) -> dict[str, Any]:
    """Each artifact reads the rows in its own way, so A's predictions wait in a spool for B's."""
    files = find_files([os.fspath(data)], Path())
    factors = new.design.factors
    bins = np.zeros((3, len(_CHANGES) + 1))
    by_level = [np.zeros((3, len(one.levels) + 1)) for one in factors]
    with unchanged(files), Spool[Floats](2**25) as spool:
        for predicted, _ in _priced(job, old, files, reading):
            spool.append(predicted)
        waiting, earlier = np.empty(0), iter(spool)
        for after, levels in _priced(job, new, files, reading):
            while len(waiting) < len(after) and (more := next(earlier, None)) is not None:
                waiting = np.concatenate([waiting, more])
            before, waiting = waiting[: len(after)], waiting[len(after) :]
            if len(before) < len(after):
                raise _other_rows(data)
            with np.errstate(divide="ignore", invalid="ignore"):
                change = np.where(after == before, 0, (after - before) / np.abs(before))
            for table, codes in zip(
                [bins, *by_level], [np.searchsorted(_CHANGES, change, "right"), *levels], strict=True
            ):
                table += [
                    np.bincount(codes % table.shape[1], one, table.shape[1]) for one in (None, before, after)
                ]
        if len(waiting) or any(map(len, earlier)):
            raise _other_rows(data)
    levels_found = []
    for factor, table in zip(factors, by_level, strict=True):
        totals = dict(zip((*factor.levels, None), table.T, strict=True))
        levels_found += [
            {"factor": factor.name, "level": level or MISSING_LEVEL, **_totals(totals[level])}
            for level in (*levels_in_order(factor, new.manifest), None)
            if totals[level][0]
        ]
    spans = pairwise([None, *_CHANGES, None])
    histogram = [
        {"from": low, "to": high, **_totals(one)} for (low, high), one in zip(spans, bins.T, strict=True)
    ]
    return {**_totals(bins.sum(axis=1)), "histogram": histogram, "by_level": levels_found}


def _totals(sums: Floats) -> dict[str, Any]:
    rows, before, after = sums.tolist()
    return {
        "rows": int(rows),
        "total_a": before,
        "total_b": after,
        "change": (after - before) / abs(before) if before else None,
    }


def _other_rows(data: PathText) -> DataError:
    return DataError(f"the two artifacts find different rows in {data}", "Remove its empty rows and totals.")
