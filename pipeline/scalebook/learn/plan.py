"""Run every column's steps on one training set, which gives its features before they are scaled."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from scalebook.artifact.manifest import Dropped
from scalebook.config import Config
from scalebook.design.design import Factor
from scalebook.design.levels import MISSING_LEVEL
from scalebook.design.nodes import IsMissing, Value, columns_of
from scalebook.errors import DataError
from scalebook.learn.sizes import check_features
from scalebook.learn.steps import (
    bands,
    clip,
    fill,
    function,
    groups,
    interactions,
    levels,
    priced_levels,
    shape,
    spline,
)
from scalebook.learn.steps.column import QUARTILES, NumericColumn, Shaped, Term, dummies
from scalebook.learn.steps.pairs import Pair, axis_of
from scalebook.learn.training_set import TrainingSet
from scalebook.phrases import counted, listed, number_text
from scalebook.statistics.asking import Asking, together
from scalebook.statistics.quantiles import QuantilesOf


@dataclass(frozen=True)
class Findings:
    """What a first fit found, for the plan of a second."""

    edges: Mapping[str, tuple[float, ...]] = field(default_factory=dict)  # where a column's steps are
    pairs: tuple[Pair, ...] = ()


@dataclass
class FeaturePlan:
    training: TrainingSet
    categories: dict[str, levels.CategoricalColumn] = field(default_factory=dict)
    numeric: list[str] = field(default_factory=list)
    factors: list[Factor] = field(default_factory=list)
    terms: list[Term] = field(default_factory=list)
    words: dict[str, tuple[str, ...]] = field(default_factory=dict)
    dropped: list[Dropped] = field(default_factory=list)
    quartiles: dict[Term, list[float]] = field(default_factory=dict)  # of the terms with a robust scale
    shapes: dict[str, Shaped] = field(default_factory=dict)
    fixed: dict[Factor, list[float]] = field(default_factory=dict)  # each level's relativity
    interactions: dict[str, list[tuple[Term, ...]]] = field(default_factory=dict)  # each column's part
    axes: list[Factor] = field(default_factory=list)  # of the columns that may enter a pair
    pairs: tuple[Pair, ...] = ()


def plan_features(training: TrainingSet, findings: Findings | None = None) -> Asking[FeaturePlan]:
    findings = findings or Findings()
    config, plan = training.config, FeaturePlan(training, pairs=findings.pairs)
    columns = config.columns
    categories = {
        name: priced_levels.with_levels_without_rows(levels.learn(name, training), config)
        for name in (*columns.categorical, *config.groups)
    }
    _keep_varying_numbers(plan)
    numeric = yield from together(
        _numeric_steps(name, training, categories, findings) for name in plan.numeric
    )
    parts: dict[str, tuple[Term, ...]] = {}  # what each column brings to an interaction
    for column, for_interactions in numeric:
        parts[column.name] = for_interactions
        plan.terms += column.terms
        plan.words[column.name] = column.words
        if column.factor:
            plan.factors.append(column.factor)
        if column.shaped:
            plan.shapes[column.name] = column.shaped
    for name in columns.categorical:
        factor = categories[name].factor
        if len(factor.levels) < 2:
            only_level = next((level for level in factor.levels if level != MISSING_LEVEL), None)
            plan.dropped.append(Dropped(column=name, value=only_level))
            continue
        parts[name] = dummies(factor, name, config, config.is_auto or bool(config.steps_of(name).fixed))
        if shaped := priced_levels.shaped(factor, config):
            plan.shapes[name] = shaped
        plan.factors.append(factor)
        plan.terms += parts[name]
    used = {*parts, *(column.steps.by for column, _ in numeric)}
    plan.categories = {name: column for name, column in categories.items() if name in used}
    plan.words |= {name: column.words for name, column in plan.categories.items()}
    for factor in plan.factors:
        if fixed := config.steps_of(factor.name).fixed:
            plan.fixed[factor] = priced_levels.relativities_of(factor, fixed)
            plan.words[factor.name] += ("Its relativities are fixed by the config.",)
    _add_interactions(plan, parts)
    if config.model and config.model.pairs:
        axes = yield from together(axis_of(column, training) for column, _ in numeric if not column.steps.by)
        axes += [categories[name].factor for name in columns.categorical if name in parts]
        plan.axes = [axis for axis in axes if len(axis.levels) > 1 and not config.is_constrained(axis.name)]
    _add_pairs(plan)
    if training.is_whole:
        _check(plan, config)
    robust = [term for term in plan.terms if term.method == "robust"]
    quartiles = yield from together(_quartiles(term, plan) for term in robust)
    plan.quartiles = dict(zip(robust, quartiles, strict=True))
    return plan


def _keep_varying_numbers(plan: FeaturePlan) -> None:
    config, inputs = plan.training.config, plan.training.inputs
    varies = inputs.moments.varies
    for index, name in enumerate(config.columns.numeric):
        steps, count = config.steps_of(name), inputs.moments.count[index]
        shows_gaps = steps.flag_missing or isinstance(steps.missing, float)
        if varies[index] or (shows_gaps and 0 < count < inputs.rows):
            plan.numeric.append(name)
        else:
            only_value = float(inputs.moments.minimum[index]) if count else None
            plan.dropped.append(Dropped(column=name, value=only_value))


def _numeric_steps(
    name: str, training: TrainingSet, categories: dict[str, levels.CategoricalColumn], findings: Findings
) -> Asking[tuple[NumericColumn, tuple[Term, ...]]]:
    """The column, and its terms for an interaction. A step that is not asked for changes nothing."""
    config, steps = training.config, training.config.steps_of(name)
    column = NumericColumn(name, steps, name, Value(name))
    column = yield from fill.learn(column, training)
    column = yield from clip.learn(column, training)
    column = function.learn(column, training)
    column = yield from bands.learn(column, training)
    column = yield from spline.learn(column, training)
    column = yield from shape.learn(column, training, findings.edges.get(name))
    # A shape's bands are too fine to multiply, so it brings only its slope.
    for_interactions = column.terms[:1] if column.shaped and steps.bands is None else column.terms
    if steps.missing == "mean" and any(name in names for names in config.columns.interactions):
        for_interactions = yield from interactions.filled(for_interactions, training)
    if steps.by:
        column = yield from groups.learn(column, categories[steps.by].input, training)
    if steps.flag_missing:
        flag = Term(f"missing({name})", IsMissing(Value(name)), name, config.scaling.dummies, is_dummy=True)
        sentence = f"missing({name}) is 1 where the value was missing, and otherwise 0."
        column = column.then(sentence, made=(*column.terms, flag))
    return column, for_interactions


def _add_interactions(plan: FeaturePlan, parts: dict[str, tuple[Term, ...]]) -> None:
    config = plan.training.config
    for names in config.columns.interactions:
        if not parts.keys() >= set(names):
            continue  # One of its columns was dropped.
        products = math.prod(len(parts[name]) for name in names)
        check_features(config, len(plan.terms) + products, len(plan.training.folds))
        plan.interactions[":".join(names)] = [parts[name] for name in names]
        # Under "auto" an empty cell is priced too, or its price would depend on the references.
        is_shrunk = config.is_auto and not set(names) <= set(config.unpenalised)
        plan.terms += interactions.terms_of([parts[name] for name in names], keeps_empty_cells=is_shrunk)
        plan.words[":".join(names)] = (
            *plan.words.get(":".join(names), ()),  # A column may have that name.
            f"Each feature of {' is multiplied by each of '.join(names)}, after filling and before scaling.",
        )


def _add_pairs(plan: FeaturePlan) -> None:
    for pair in plan.pairs:
        plan.factors.append(pair.factor)
        plan.terms += dummies(pair.factor, pair.name, plan.training.config, may_be_constant=True)
        rows, columns = pair.shape
        plan.words[pair.name] = (
            f"The training rows support a table of this pair, of {rows} by {columns} cells.",
        )


def _quartiles(term: Term, plan: FeaturePlan) -> Asking[list[float]]:
    inputs = tuple(plan.categories[name].input for name in columns_of(term.value) if name in plan.categories)
    return plan.training.quantiles(QuantilesOf(term.value, QUARTILES, inputs))


def _check(plan: FeaturePlan, config: Config) -> None:
    if plan.dropped and (config.scaling.constant == "error" or not plan.terms):
        raise _constant_columns(plan, config)
    check_features(config, len(plan.terms), len(plan.training.folds))
    names = Counter([*(term.name for term in plan.terms), config.columns.target])
    twice = [name for name, count in names.items() if count > 1]
    if twice:
        raise DataError(f"two features would share the name {listed(twice)}", "Rename one of their columns.")


def _constant_columns(plan: FeaturePlan, config: Config) -> DataError:
    shown, kinds = [], set()
    for dropped in plan.dropped:
        value = number_text(dropped.value) if isinstance(dropped.value, float) else dropped.value
        shown.append(f"{dropped.column} ({value or 'always missing'})")
        kinds.add("columns.numeric" if dropped.column in config.columns.numeric else "columns.categorical")
    verb, pronoun = ("is", "it") if len(shown) == 1 else ("are", "them")
    lists = " and ".join(sorted(kinds, reverse=True))
    remedy = f'Remove {pronoun} from {lists}, or set scaling.constant = "drop".'
    if not plan.terms:
        remedy = "List at least one column that varies."
    rows = counted(plan.training.inputs.rows, "training row")
    problem = f"{counted(len(shown), 'column')} {verb} constant in the {rows}: {listed(shown)}"
    return DataError(problem, f"A constant column has no scale. {remedy}")
