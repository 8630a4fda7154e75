"""How the predictions for a portfolio move from one artifact to another."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from scalebook.apply.operations import Predict
from scalebook.apply.outcome import Outcome
from scalebook.artifact.artifact import Artifact
from scalebook.artifact.rating import levels_in_order
from scalebook.design.checks import checked
from scalebook.design.levels import MISSING_LEVEL
from scalebook.errors import DataError
from scalebook.monitor.gate import broken
from scalebook.numerics.arrays import Floats, Integers
from scalebook.parallel.threads import in_order
from scalebook.read.table import mentions
from scalebook.read.tasks import Inputs, Task, batches, task_rows
from scalebook.running.job import Job, reading_with
from scalebook.storage.files import DataFile, find_files, unchanged
from scalebook.storage.spool import Spool

_CHANGES = (-0.5, -0.25, -0.1, -0.05, -0.02, 0.02, 0.05, 0.1, 0.25, 0.5)


@dataclass(frozen=True)
class Portfolio:
    source: str
    reading: Mapping[str, Any]
    assume_raw: bool
    accept: bool


def _priced(
    job: Job, artifact: Artifact, files: list[DataFile], portfolio: Portfolio
) -> Iterator[tuple[Floats, list[Integers]]]:
    """Each batch's predictions, and its levels. After the last, the rows pass the gate."""
    operation = Predict(artifact.preparation, portfolio.assume_raw)
    reading = reading_with(operation.reading, portfolio.reading)
    source = checked(Inputs.of_files(files, operation.contract, reading))

    def work(task: Task) -> list[tuple[Floats, list[Integers], Outcome]]:
        return [operation.with_levels(batch) for batch in batches(task)]

    names, whole = operation.contract.names, Outcome()
    tasks = source.tasks(names, task_rows(len(names)), workers=job.execution.workers)
    with in_order(work, tasks, job.execution.workers) as results:
        for predicted, levels, outcome in chain.from_iterable(results):
            whole = whole.merge(outcome)
            yield predicted, levels
    for mention in mentions(whole.passed):
        job.warn(mention)
    findings = operation.findings(whole.profile, portfolio.source) if whole.profile else []
    if findings and not portfolio.accept:
        raise broken(portfolio.source, findings)


def movement(job: Job, old: Artifact, new: Artifact, portfolio: Portfolio) -> dict[str, Any]:
    """Each artifact reads the rows in its own way, so A's predictions wait in a spool for B's."""
    files = find_files([portfolio.source], Path())
    factors = new.design.factors
    bins = np.zeros((3, len(_CHANGES) + 1))
    by_level = [np.zeros((3, len(one.levels) + 1)) for one in factors]
    with unchanged(files), Spool[Floats](2**25) as spool:
        for predicted, _ in _priced(job, old, files, portfolio):
            spool.append(predicted)
        waiting, earlier = np.empty(0), iter(spool)
        for after, levels in _priced(job, new, files, portfolio):
            while len(waiting) < len(after) and (more := next(earlier, None)) is not None:
                waiting = np.concatenate([waiting, more])
            before, waiting = waiting[: len(after)], waiting[len(after) :]
            if len(before) < len(after):
                raise _other_rows(portfolio.source)
            with np.errstate(divide="ignore", invalid="ignore"):
                change = np.where(after == before, 0, (after - before) / np.abs(before))
            for table, codes in zip(
                [bins, *by_level], [np.searchsorted(_CHANGES, change, "right"), *levels], strict=True
            ):
                table += [
                    np.bincount(codes % table.shape[1], one, table.shape[1]) for one in (None, before, after)
                ]
        if len(waiting) or any(map(len, earlier)):
            raise _other_rows(portfolio.source)
    levels_found = []
    for factor, table in zip(factors, by_level, strict=True):
        totals = dict(zip((*factor.levels, None), table.T, strict=True))
        label = new.design.label_of(factor.name)
        levels_found += [
            {"factor": label, "level": level or MISSING_LEVEL, **_totals(totals[level])}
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


def _other_rows(data: str) -> DataError:
    return DataError(f"the two artifacts find different rows in {data}", "Remove its empty rows and totals.")
