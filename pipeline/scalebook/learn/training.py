"""Split, scan, and turn the result into an artifact."""

import math
from collections.abc import Mapping
from functools import reduce
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from scalebook.artifact.contents import Contents
from scalebook.artifact.equation import with_equation
from scalebook.artifact.manifest import Manifest, Rows, SourceFile, Training
from scalebook.config import PARTITIONS, Config
from scalebook.errors import DataError
from scalebook.learn import folds as folding
from scalebook.learn.constants import Layout, constants_table, layout, statistics
from scalebook.learn.cross_validation import cross_validate
from scalebook.learn.distribution import distribution
from scalebook.learn.equations import Equations
from scalebook.learn.passes import digests_of, over_tasks
from scalebook.learn.scan import Scan, Scanned, training_contract
from scalebook.learn.solve import solve
from scalebook.learn.sources import Sources
from scalebook.learn.summary import Summary
from scalebook.locations import Location
from scalebook.parallel import Execution
from scalebook.phrases import counted
from scalebook.read.files import unchanged
from scalebook.read.source import Source, task_rows


def train(config: Config, sources: Sources, execution: Execution) -> Contents:
    # One BLAS thread per task: more would oversubscribe the cores, and make the bits depend on their number.
    with (
        unchanged(sources.files),
        threadpool_limits(1, "blas"),
        digests_of(sources.files, execution) as digests,
    ):
        folds = folding.plan(config, sources.main, execution)
        scanned = _scan(config, sources.main, folds, execution)
        rows = _rows(config, sources, scanned)
        whole = reduce(Summary.merge, (scanned.folds[fold] for fold in sorted(scanned.folds)))
        shape = layout(whole, config)
        table = constants_table(
            whole, shape.terms, statistics(whole, shape.terms, config.scaling.ddof), config
        )
        model = _model(config, scanned, folds, whole, shape, execution) if config.model else None
        manifest = Manifest(
            config=config,
            rows=rows,
            training=_training(config, sources.main, scanned, whole, shape),
            categories=shape.categories,
            dropped=shape.dropped,
            sources=_lineage(sources, digests()),
        )
    return with_equation(table, manifest, **model) if model else Contents.sealed(table, manifest)


def _scan(config: Config, source: Source, folds: folding.Folds | None, execution: Execution) -> Scanned:
    names = training_contract(config, assume_raw=True).names
    # Merging a matrix per fold costs as much as several rows per column, so wide tasks take more rows.
    rows = max(task_rows(len(names)), 8 * len(names) if folds else 0)
    scanned = Scanned(np.zeros(len(PARTITIONS), np.int64), {})
    scan = Scan(config, folds)
    with over_tasks(scan, source, names, rows, execution) as parts:
        for part in parts:
            scanned = scanned.merge(part)
            scanned.check_limits(config)
            scan.sample_bound = scanned.sample.bound if scanned.sample else scan.sample_bound
            execution.progress("Fitting", int(scanned.rows.sum()), source.height)
    return scanned


def _rows(config: Config, sources: Sources, scanned: Scanned) -> Rows:
    counts = dict(zip(PARTITIONS, scanned.rows.tolist(), strict=True))
    for role, found in sources.counts.items():
        if role == "validation" and not found:
            raise DataError(
                "data.validation has no rows", "Point it at the held-out rows, or remove the key."
            )
        counts[role] += found
    used = sum(summary.rows for summary in scanned.folds.values())
    rows = Rows(**counts, unused=counts["train"] - used)
    split = config.split
    outcome = ", ".join(f"{counts[name]:,} {name}" for name in PARTITIONS)
    outcome = (
        f"the {split.method} split gave {outcome}" if split.method != "none" else f"the rows are {outcome}"
    )
    if used < 2:
        unused = f"; {rows.unused:,} of the training rows have weight 0 or no target" if rows.unused else ""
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


def _model(
    config: Config,
    scanned: Scanned,
    folds: folding.Folds | None,
    whole: Summary,
    shape: Layout,
    execution: Execution,
) -> dict[str, Any]:
    model = config.model
    assert model is not None
    equations = Equations.of(whole, shape.terms, config.scaling)
    if folds:
        penalty, curve = cross_validate(
            scanned.folds, folds, shape.terms, equations, model, config.scaling, execution
        )
    else:
        penalty, curve = float(model.penalty), None
    solution = solve(equations, penalty, model.l1_ratio)
    return {
        "intercept": equations.intercept(solution.slopes),
        "slopes": equations.for_all_features(solution.slopes),
        "origin": "solved",
        "penalty": penalty,
        "l1_ratio": model.l1_ratio,
        "kkt_residual": solution.kkt_residual,
        "unique": solution.unique,
        "cv": curve,
    }


def _training(config: Config, source: Source, scanned: Scanned, whole: Summary, shape: Layout) -> Training:
    assert scanned.sample is not None
    moments, dropped = whole.moments, {one.column for one in shape.dropped}
    weight = whole.weight
    kept = {*config.columns.numeric, *config.columns.categorical} - dropped
    plain = scanned.unweighted or moments
    deviations = np.sqrt(plain.squares / np.maximum(plain.count, 1))
    targeted = config.columns.target is not None
    return Training(
        weight=weight,
        target_mean=moments.origin[-1] if targeted else None,
        target_deviation=math.sqrt(moments.sum_of_squares[-1] / weight) if targeted else None,
        column_order=tuple(name for name in source.inputs[0].schema if name in kept),
        distributions=tuple(
            distribution(scanned.sample.values[index], plain.origin[index], deviations[index])
            for index, name in enumerate(config.columns.numeric)
            if name not in dropped
        ),
    )


def _lineage(sources: Sources, digests: Mapping[Location, str]) -> tuple[SourceFile, ...]:
    roles: dict[Any, Source] = {"source": sources.main, **sources.apart}
    files = [
        SourceFile(
            role=role, location=file.location, sha256=digests[file.path], delta_version=file.delta_version
        )
        for role, source in roles.items()
        for file in source.files
    ]
    training = {file.sha256: file.location for file in files if file.role == "source"}
    for file in files:
        if file.role == "validation" and file.sha256 in training:
            raise DataError(
                f"the validation file {file.location} is a copy of the source {training[file.sha256]}",
                "Validation rows must be apart from the training rows.",
            )
    return tuple(files if sources.main.files else [SourceFile(role="source", location="a frame"), *files])
