"""Split, read, learn the steps and the model, and make the artifact."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

from threadpoolctl import threadpool_limits

from scalebook.artifact.artifact import Artifact
from scalebook.artifact.manifest import RowCounts, SourceFile
from scalebook.config import SIDES, Config
from scalebook.errors import DataError, ScalebookError
from scalebook.learn import least_squares
from scalebook.learn.basis import bases_of
from scalebook.learn.block_reader import BlockReader
from scalebook.learn.cross_validation import ModelFit
from scalebook.learn.first_pass import FirstPass, first_pass
from scalebook.learn.folds import FoldRule, fold_rule_of, times_in
from scalebook.learn.markers import refuse_markers
from scalebook.learn.plan import FeaturePlan, plan_features
from scalebook.learn.refit.cache import AnswerCache
from scalebook.learn.refit.main_pass import first_pass_by_part
from scalebook.learn.refit.passes import PartPasses
from scalebook.learn.refit.side_passes import keys_by_part, times_by_part
from scalebook.learn.result import artifact_of, design_of
from scalebook.learn.reuse import is_answered_by_part
from scalebook.learn.scaling import ScaledPlan, scaled_plan
from scalebook.learn.sources import Sources
from scalebook.learn.training_set import training_sets
from scalebook.numerics.moments import Moments
from scalebook.parallel.threads import Execution
from scalebook.phrases import counted
from scalebook.sources.passes import Digests
from scalebook.sources.source import Part, unchanged
from scalebook.sources.table import left_out, mentions
from scalebook.split.copies import refuse_repeated_tables
from scalebook.split.keys import refuse_mixed_cases
from scalebook.statistics.asking import together
from scalebook.statistics.engine import Engine
from scalebook.statistics.folds import Folds

_COMPARED_COLUMNS = 16  # With the target, so many tell one table from another.


@dataclass(frozen=True)
class Trained:
    """What is known of the validation rows stays beside the artifact, not in it."""

    artifact: Artifact
    warnings: list[str]
    shared_keys: int | None
    partitions: dict[str, int]  # those of the source that were read, and those whose answers were reused


def train(
    config: Config, sources: Sources, execution: Execution, digests: Digests, cache: AnswerCache | None = None
) -> Trained:
    is_moved_to_utc = sources.splitter.rule != config.split
    config = config.model_copy(update={"split": sources.splitter.rule})
    with PartPasses(config, sources, execution, digests, cache) as passes:
        # One BLAS thread per task: more would crowd the cores, and make the bits depend on their number.
        with unchanged(sources.parts), ExitStack() as stack:
            if config.model:
                stack.enter_context(threadpool_limits(1, "blas"))
            trained = _trained(config, passes, digests, stack)
        if is_moved_to_utc:
            trained.warnings.append(
                f"{config.split.column} has times of several zones, so the split's dates are taken in UTC. "
                "To choose another zone, write them with an offset"
            )
        try:
            passes.save()
        except ScalebookError as error:
            trained.warnings.append(f"the next fit may have to read every partition again: {error.problem}")
    return trained


def _trained(config: Config, passes: PartPasses, digests: Digests, stack: ExitStack) -> Trained:
    sources, execution = passes.sources, passes.execution
    by_part = is_answered_by_part(config, sources.main_parts)
    fold_rule = fold_rule_of(
        config,
        lambda: times_by_part(passes) if by_part else times_in(sources.splitter, sources.main, execution),
    )
    # Rows that have too few times, and no key, are folded by their numbers after all.
    by_part = by_part and not (fold_rule and fold_rule.scheme == "row")
    reader = BlockReader(config, sources.splitter, fold_rule, sources.response(config, execution))
    scan = (
        first_pass_by_part(reader, passes) if by_part else first_pass(reader, sources.main, execution, stack)
    )
    rows = _row_counts(config, sources, scan)
    if not config.has_first_rules:
        _refuse_markers(reader, scan)
    engine = Engine(scan.blocks, _folds(fold_rule, scan), scan.inputs)
    sets = training_sets(config, engine, scan.notes.outside_domain)
    plans = engine.run(together(map(plan_features, sets)))
    scaled, fit = _fitted(plans, engine, fold_rule, execution)
    main_keys = partial(keys_by_part, passes) if by_part else partial(sources.main_keys, execution)
    shared_keys = sources.shared_keys(execution, main_keys)
    design = design_of(scaled, reader.response, sources.column_order)
    lineage = _lineage(config, sources, digests())
    if not config.has_first_rules:
        refuse_leaks(config, sources, passes.read if by_part else None, execution)
        categories = tuple(category.without_needless_names() for category in design.categories)
        design = replace(design, categories=categories)
    artifact = artifact_of(design, scaled, fit, scan, rows, lineage)
    warnings = mentions(scan.notes.passed)
    if shared_keys:
        warnings.append(
            f"{counted(shared_keys, 'validation row')} share a key with a training row, "
            "so the validation scores may flatter."
        )
    read = passes.read if by_part else sources.main_parts
    return Trained(artifact, warnings, shared_keys, _partition_counts(sources.main_parts, read))


def _refuse_markers(reader: BlockReader, scan: FirstPass) -> None:
    moments = reduce(Moments.merge, (summary.moments for summary in scan.inputs.values()))
    refuse_markers(reader.columns, scan.notes.sample.values, moments, reader.config.data.real_values)


def refuse_leaks(
    config: Config, sources: Sources, read: Collection[Part] | None, execution: Execution
) -> None:
    """Rows that would be on both sides of the split. A refit looks only at the parts that it has `read`."""
    rule, validation = config.split, sources.validation
    main = (
        sources.main
        if read is None
        else sources.inputs_of([part for part in sources.main_parts if part in read])
    )
    if rule.key_spelling == "canonical":
        refuse_mixed_cases([*main.inputs, *validation.inputs], rule.key)
    is_drawn_by_row = rule.method == "random" and len(main.inputs) > 1
    if is_drawn_by_row or (validation.inputs and main.inputs and not rule.key):
        target = [use for use in sources.contract.required if use[0] == config.columns.target]
        uses = dict.fromkeys([*target, *sources.contract.required[:_COMPARED_COLUMNS]])
        own = [(name, use) for name, use in uses if use in ("number", "category")]
        refuse_repeated_tables([main, validation], own, execution, is_drawn_by_row)


def _partition_counts(parts: Sequence[Part], read: Collection[Part]) -> dict[str, int]:
    """Parts with the same keys are one partition. Where no keys tell them apart, each part is one."""
    partition_of: dict[Part, object] = {part: tuple(part.keys.items()) for part in parts}
    if len(set(partition_of.values())) == 1:
        partition_of = {part: part for part in parts}
    were_read = {partition_of[part] for part in read}
    return {"read": len(were_read), "reused": len(set(partition_of.values()) - were_read)}


def _folds(rule: FoldRule | None, scan: FirstPass) -> Folds:
    folds = Folds(tuple(sorted(scan.inputs)), is_by_time=bool(rule and rule.scheme == "time"))
    if rule and len(folds.held_out) < 2:
        count = counted(len(folds.names) - folds.is_by_time, "fold")
        raise DataError(
            f"cross-validation needs 2 folds, but the training rows fall into {count}",
            "Use more rows or keys, check model.folds, or give model.penalty a number.",
        )
    return folds


def _fitted(
    plans: list[FeaturePlan], engine: Engine, fold_rule: FoldRule | None, execution: Execution
) -> tuple[ScaledPlan, ModelFit | None]:
    model = plans[0].training.config.model
    if model is None:
        (basis,) = bases_of(plans)
        (summary,) = engine.summaries(basis.question).values()
        return scaled_plan(plans[0], summary), None
    if not plans[0].training.config.needs_likelihood_passes:
        return least_squares.fit(model, plans, engine, fold_rule, execution)
    from scalebook.learn import auto, glm

    with threadpool_limits(1, "blas"):  # SciPy has just brought a BLAS of its own.
        if model.penalty == "auto":
            return auto.fit(model, plans[0], engine, execution)
        return glm.fit(model, plans, engine, fold_rule, execution)


def _row_counts(config: Config, sources: Sources, scan: FirstPass) -> RowCounts:
    if sources.counts.get("validation") == 0:
        raise DataError("data.validation has no rows", "Point it at the held-out rows, or remove the key.")
    from_split = zip(SIDES, scan.notes.split_counts.tolist(), strict=True)
    counts = {role: count + sources.counts.get(role, 0) for role, count in from_split}
    used = sum(summary.rows for summary in scan.inputs.values())
    failing = None
    if config.data.where is not None:
        failing = left_out(scan.notes.passed) + sum(
            apart.count_left_out() for apart in sources.apart.values()
        )
    rows, split = RowCounts(**counts, unused=counts["train"] - used, left_out=failing), config.split
    outcome = "the rows are " if split.method == "none" else f"the {split.method} split gave "
    outcome += ", ".join(f"{counts[role]:,} {role}" for role in SIDES)
    if rows.left_out:
        outcome += f"; data.where left out {rows.left_out:,}"
    if used < 2:
        if rows.unused:
            outcome += f"; {rows.unused:,} of the training rows have no weight, exposure or target"
        raise DataError(
            f"a scale needs 2 training rows, but there {'is' if used == 1 else 'are'} "
            f"{counted(used, 'training row')}: {outcome}",
            "Check the data and the [split] section.",
        )
    wants_validation = bool(split.validation) or split.method in ("time", "column")
    if wants_validation and not rows.validation and not (split.method == "column" and rows.production):
        raise DataError(
            f"there are no validation rows: {outcome}",
            'Change the [split] section so that some rows are held out, or set method = "none".',
        )
    return rows


def _lineage(config: Config, sources: Sources, digests: Mapping[Part, str]) -> tuple[SourceFile, ...]:
    _refuse_copies(config, sources, digests)
    roles: dict[Any, Sequence[Part]] = {"source": sources.main_parts}
    roles |= {role: source.parts for role, source in sources.apart.items()}
    files = tuple(
        SourceFile(role=role, location=part.label, sha256=digests[part], **part.own_version())
        for role, parts in roles.items()
        for part in parts
    )
    return files if sources.main_parts else (SourceFile(role="source", location="a frame"), *files)


def _refuse_copies(config: Config, sources: Sources, digests: Mapping[Part, str]) -> None:
    originals: dict[str, Part] = {}
    for part in sources.main_parts:
        originals.setdefault(digests[part], part)
    for role, parts in (("source", sources.main_parts), ("validation file", sources.validation.parts)):
        for part in parts:
            original = originals.get(digests[part], part)
            # Partitions may have the same rows in earnest, unless the split could put them on both sides.
            may_repeat = role == "source" and part.keys != original.keys and config.split.method == "none"
            if original is not part and not may_repeat and sources.inputs_of([original]).count():
                raise DataError(
                    f"the {role} {part.label} is a copy of the source {original.label}",
                    "Its rows would count twice, or be on both sides of the split. Remove one of the two.",
                )
