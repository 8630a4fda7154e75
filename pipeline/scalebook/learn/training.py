"""Split, scan, learn the steps and the model, and make the artifact."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from scalebook.artifact.artifact import Artifact
from scalebook.artifact.manifest import Rows as RowCounts
from scalebook.artifact.manifest import SourceFile
from scalebook.config import PARTITIONS, Config
from scalebook.design.nodes import Level
from scalebook.errors import DataError
from scalebook.files.data_file import unchanged
from scalebook.files.locations import Location, version_of
from scalebook.learn import basis as basing
from scalebook.learn.evidence import Evidence
from scalebook.learn.folds import FoldRule, plan_folds
from scalebook.learn.models import least_squares
from scalebook.learn.models.cross_validation import ModelFit
from scalebook.learn.plan import plans
from scalebook.learn.result import artifact_of
from scalebook.learn.scaling import ScaledPlan, quartile_wishes, scaled
from scalebook.learn.scan import Scan, Scanned, check_limits
from scalebook.learn.sources import Sources
from scalebook.learn.steps.levels import merged_spellings
from scalebook.parallel.cluster import connected
from scalebook.parallel.threads import Execution
from scalebook.phrases import counted
from scalebook.sources.passes import Digests, cluster_tasks, over_tasks
from scalebook.sources.table import mentions
from scalebook.sources.tasks import Inputs, task_rows
from scalebook.statistics.blocks import (
    MEMORY,
    Blocks,
    ClusterBlocks,
    RereadBlocks,
    SpooledBlocks,
    TrainingBlock,
)
from scalebook.statistics.summary import added


@dataclass(frozen=True)
class Trained:
    """What is known of the validation rows stays beside the artifact, not in it."""

    artifact: Artifact
    warnings: list[str]
    shared_keys: int | None


def train(config: Config, sources: Sources, execution: Execution, digests: Digests) -> Trained:
    # One BLAS thread per task: more would oversubscribe the cores, and make the bits depend on their number.
    with ExitStack() as stack:
        stack.enter_context(unchanged(sources.files))
        stack.enter_context(threadpool_limits(1, "blas"))
        folds = plan_folds(config, sources.main, execution)
        response = sources.response(config, execution)
        is_gaussian = bool(config.model and config.model.family == "gaussian")
        scan = Scan(
            config, sources.splitter, folds, response, is_gaussian and _is_plain(config), keeps_blocks=False
        )
        scanned, rows = _first_pass(scan, sources.main, execution, stack)
        counts = _counts(config, sources, scanned)
        scanned, spellings = _with_merged_spellings(config, scanned)
        evidence = Evidence(config, rows, scanned.folds, folds.scheme if folds else None, scanned.lowest)
        found, fit = _learn(evidence, spellings, folds, execution)
        shared_keys = sources.shared_keys(execution)
        used = {*found.plan.numeric, *found.plan.categories}
        order = [name for name in sources.main.inputs[0].schema if name in used]
        artifact = artifact_of(
            found, fit, scan, scanned, order, rows=counts, sources=_lineage(config, sources, digests())
        )
    warnings = mentions(scanned.passed)
    if shared_keys:
        warnings.append(
            f"{counted(shared_keys, 'validation row')} share a key with a training row, "
            "so the validation scores may flatter."
        )
    return Trained(artifact, warnings, shared_keys)


def _is_plain(config: Config) -> bool:
    """Is each feature an input, or one of its levels?

    Then the first pass's summaries are all that a scale needs.
    """
    policies = ("method", "missing", "unseen", "order")
    every = [config.steps_of(name) for name in (*config.columns.numeric, *config.columns.categorical)]
    numeric = every[: len(config.columns.numeric)]
    return (
        all(
            set(steps.model_dump(exclude_defaults=True)) <= set(policies)
            for steps in config.features.values()
        )
        and all(steps.method != "robust" and steps.missing in ("error", "mean", "keep") for steps in numeric)
        and not config.columns.interactions
        and not (config.columns.offset and config.model)
    )


def _first_pass(
    scan: Scan, source: Inputs, execution: Execution, stack: ExitStack
) -> tuple[Scanned, Blocks[TrainingBlock]]:
    config, names = scan.config, source.inputs[0].contract.names
    needs_rows = not _is_plain(config) or bool(config.model and not scan.with_products)
    # Merging a matrix per fold costs as much as several rows per column, so wide tasks take more rows.
    size = max(task_rows(len(names)), 8 * len(names) if scan.folds else 0)
    spooled = stack.enter_context(SpooledBlocks[TrainingBlock](execution.workers))
    scanned = Scanned(np.zeros(len(PARTITIONS), np.int64))
    # Squared error needs its rows again only to count negative predictions, so it keeps them while they fit.
    may_fit = 8 * len(scan.columns) * (source.height or 0) < MEMORY
    scan.keeps_blocks = (needs_rows or (bool(config.model) and may_fit)) and not execution.scheduler
    with over_tasks(scan, source, names, size, execution) as parts:
        for part in parts:
            scanned = scanned.merge(part)
            _check_limits(config, scanned)
            for block in part.blocks if scan.keeps_blocks else ():
                if not needs_rows and (
                    block.numbers[-1].min() < 0 or spooled.spool.room < 2 * block.numbers.nbytes
                ):
                    scan.keeps_blocks = False
                    spooled.spool.clear()
                    break
                spooled.spool.append(block)
            scan.sample_bound = scanned.sample.bound if scanned.sample else scan.sample_bound
            execution.progress("Fitting", int(scanned.rows.sum()), source.height)
    if execution.scheduler and needs_rows:
        client = stack.enter_context(connected(execution.scheduler))
        calls = cluster_tasks(scan.blocks, source, names, size, execution.scheduler)
        return scanned, ClusterBlocks(client, [client.submit(call, pure=False) for call in calls])
    return scanned, spooled if scan.keeps_blocks else RereadBlocks(
        scan.blocks, source, names, size, execution
    )


def _check_limits(config: Config, scanned: Scanned) -> None:
    columns = (*config.columns.categorical, *config.groups)
    summaries = scanned.folds.values()
    levels = {
        name: {level for summary in summaries for level in summary.tallies[Level(name)]} for name in columns
    }
    check_limits(config, levels, len(scanned.folds))


def _with_merged_spellings(config: Config, scanned: Scanned) -> tuple[Scanned, dict[str, dict[str, str]]]:
    folds, spellings = scanned.folds, {}
    for name in (*config.columns.categorical, *config.groups):
        whole = reduce(added, (summary.tallies[Level(name)] for summary in folds.values()))
        spellings[name] = merged_spellings(config, name, whole)
        if spellings[name]:
            folds = {fold: summary.renamed(Level(name), spellings[name]) for fold, summary in folds.items()}
    return replace(scanned, folds=folds), spellings


def _learn(
    evidence: Evidence,
    spellings: Mapping[str, Mapping[str, str]],
    folds: FoldRule | None,
    execution: Execution,
) -> tuple[ScaledPlan, ModelFit | None]:
    model = evidence.config.model
    if folds and len(evidence.sets) < 3:
        found = counted(len(evidence.folds) - (folds.scheme == "time"), "fold")
        raise DataError(
            f"cross-validation needs 2 folds, but the training rows fall into {found}",
            "Use more rows or keys, check model.folds, or give model.penalty a number.",
        )
    planned = plans(evidence, spellings)
    evidence.quantiles(wish for plan in planned for wish in quartile_wishes(plan))
    if model is None:
        (basis,) = basing.bases(planned, [])
        return scaled(*next(basing.summaries(basis, evidence, with_products=False))[:2]), None
    if model.family == "gaussian":
        fit = least_squares.fit(
            basing.bases(planned, [least_squares.response_of(evidence.config)]), evidence, folds, execution
        )
    else:
        from scalebook.learn.models import glm

        with threadpool_limits(1, "blas"):  # SciPy has just brought a BLAS of its own.
            fit = glm.fit(basing.bases(planned, []), evidence, folds, execution)
    return fit.scaled, fit


def _counts(config: Config, sources: Sources, scanned: Scanned) -> RowCounts:
    counts = dict(zip(PARTITIONS, scanned.rows.tolist(), strict=True))
    for role, found in sources.counts.items():
        if role == "validation" and not found:
            raise DataError(
                "data.validation has no rows", "Point it at the held-out rows, or remove the key."
            )
        counts[role] += found
    used = sum(summary.rows for summary in scanned.folds.values())
    rows = RowCounts(**counts, unused=counts["train"] - used)
    split = config.split
    outcome = ", ".join(f"{counts[name]:,} {name}" for name in PARTITIONS)
    outcome = (
        f"the {split.method} split gave {outcome}" if split.method != "none" else f"the rows are {outcome}"
    )
    if used < 2:
        unused = (
            f"; {rows.unused:,} of the training rows have no weight, exposure or target"
            if rows.unused
            else ""
        )
        raise DataError(
            f"a scale needs 2 training rows, but there {'is' if used == 1 else 'are'} "
            f"{counted(used, 'training row')}: {outcome}{unused}",
            "Check the data and the [split] section.",
        )
    asked = bool(split.validation) or split.method in ("time", "column")
    if asked and not rows.validation and not (split.method == "column" and rows.production):
        raise DataError(
            f"there are no validation rows: {outcome}",
            'Change the [split] section so that some rows are held out, or set method = "none".',
        )
    return rows


def _lineage(config: Config, sources: Sources, digests: Mapping[Location, str]) -> tuple[SourceFile, ...]:
    roles: dict[Any, Inputs] = {"source": sources.main, **sources.apart}
    files, first = [], dict[str, Any]()
    for role, source in roles.items():
        for one, file in zip(source.inputs, source.files, strict=False):
            files.append(
                SourceFile(
                    role=role,
                    location=file.location,
                    sha256=digests[file.path],
                    delta_version=file.delta_version,
                    version=version_of(file.path),
                )
            )
            original = (
                first.setdefault(digests[file.path], file)
                if role == "source"
                else first.get(digests[file.path], file)
            )
            # Partitions may have the same rows in earnest, unless the split could put them on both sides.
            is_other_partition = (
                file.keys != original.keys and config.split.method == "none" and role == "source"
            )
            if (
                original is not file
                and role != "production"
                and not is_other_partition
                and Inputs([one]).count()
            ):
                raise DataError(
                    f"the {'validation file' if role == 'validation' else 'source'} {file.location} is a "
                    f"copy of the source {original.location}",
                    "Its rows would count twice, or be on both sides of the split. Remove one of the two.",
                )
    return tuple(files if sources.main.files else [SourceFile(role="source", location="a frame"), *files])
