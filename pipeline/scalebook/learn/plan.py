"""Run every column's steps on one training set, which gives its features before they are scaled."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from scalebook.artifact.manifest import Dropped
from scalebook.config import Config
from scalebook.design.design import Factor
from scalebook.design.levels import MISSING_LEVEL
from scalebook.design.nodes import IsMissing, Value
from scalebook.errors import DataError
from scalebook.learn.evidence import Evidence, Stream, TrainingSet
from scalebook.learn.scan import check_features
from scalebook.learn.steps import NUMERIC_STEPS, groups, interactions, levels
from scalebook.learn.steps.column import NumericColumn, Term, dummies
from scalebook.phrases import counted, listed, number_text


@dataclass
class FeaturePlan:
    training: TrainingSet
    categories: dict[str, levels.CategoricalColumn] = field(default_factory=dict)
    numeric: list[str] = field(default_factory=list)
    factors: list[Factor] = field(default_factory=list)
    terms: list[Term] = field(default_factory=list)
    words: dict[str, tuple[str, ...]] = field(default_factory=dict)
    dropped: list[Dropped] = field(default_factory=list)


def plans(evidence: Evidence, spellings: Mapping[str, Mapping[str, str]]) -> list[FeaturePlan]:
    config = evidence.config
    shares = {
        name: [share for step in NUMERIC_STEPS for share in step.shares(config.steps_of(name))]
        for name in config.columns.numeric
    }
    evidence.quantiles(
        (one, Stream(Value(name)), share)
        for one in evidence.sets
        for name in shares
        for share in shares[name]
    )
    return [_plan(training, spellings) for training in evidence.sets]


def _plan(training: TrainingSet, spellings: Mapping[str, Mapping[str, str]]) -> FeaturePlan:
    config, plan = training.config, FeaturePlan(training)
    columns = config.columns
    learned = {
        name: levels.learn(name, spellings[name], training) for name in (*columns.categorical, *config.groups)
    }
    parts: dict[str, tuple[Term, ...]] = {}  # what each column brings to an interaction
    moments, varies = training.summary.moments, training.summary.moments.varies
    for index, name in enumerate(columns.numeric):
        steps, count = config.steps_of(name), moments.count[index]
        gaps_vary = 0 < count < training.summary.rows and (
            steps.flag_missing or isinstance(steps.missing, float)
        )
        if not varies[index] and not gaps_vary:
            plan.dropped.append(Dropped(column=name, value=float(moments.minimum[index]) if count else None))
            continue
        column = NumericColumn(name, steps, name, Value(name))
        for step in NUMERIC_STEPS:
            column = step.learn(column, training)
        parts[name] = column.terms
        if steps.missing == "mean" and any(name in names for names in columns.interactions):
            parts[name] = interactions.filled(column.terms, training)
        if steps.by:
            column = groups.learn(column, learned[steps.by].input, training)
            plan.categories[steps.by] = learned[steps.by]
        plan.numeric.append(name)
        plan.terms += column.terms
        plan.factors += [column.factor] if column.factor else []
        if steps.flag_missing:
            plan.terms.append(
                Term(f"missing({name})", IsMissing(Value(name)), name, config.scaling.dummies, is_dummy=True)
            )
            column = column.then(f"missing({name}) is 1 where the value was missing, and otherwise 0.")
        plan.words[name] = column.words
    for name in columns.categorical:
        one = learned[name]
        if len(one.factor.levels) < 2:
            plan.dropped.append(
                Dropped(column=name, value=next((x for x in one.factor.levels if x != MISSING_LEVEL), None))
            )
            continue
        parts[name] = dummies(one.factor, name, config)
        plan.categories[name] = one
        plan.factors.append(one.factor)
        plan.terms += parts[name]
    plan.categories = {name: one for name, one in learned.items() if name in plan.categories}
    plan.words |= {name: one.words for name, one in plan.categories.items()}
    for names in (names for names in columns.interactions if parts.keys() >= set(names)):
        check_features(
            config, len(plan.terms) + math.prod(len(parts[name]) for name in names), len(training.folds)
        )
        plan.terms += interactions.terms_of([parts[name] for name in names])
        plan.words[":".join(names)] = (
            *plan.words.get(":".join(names), ()),  # A column may have that name.
            f"Each feature of {' is multiplied by each of '.join(names)}, after filling and before scaling.",
        )
    if training.is_whole:
        _check(plan, config)
    return plan


def _check(plan: FeaturePlan, config: Config) -> None:
    if plan.dropped and (config.scaling.constant == "error" or not plan.terms):
        raise _constant(plan.dropped, plan.training.summary.rows, config, others=bool(plan.terms))
    check_features(config, len(plan.terms), len(plan.training.folds))
    names = Counter([*(term.name for term in plan.terms), config.columns.target])
    twice = [name for name, count in names.items() if count > 1]
    if twice:
        raise DataError(f"two features would share the name {listed(twice)}", "Rename one of their columns.")


def _constant(dropped: list[Dropped], rows: int, config: Config, others: bool) -> DataError:
    shown = [
        f"{one.column} "
        f"({number_text(one.value) if isinstance(one.value, float) else one.value or 'always missing'})"
        for one in dropped
    ]
    verb, pronoun = ("is", "it") if len(dropped) == 1 else ("are", "them")
    kinds = {"numeric" if one.column in config.columns.numeric else "categorical" for one in dropped}
    lists = " and ".join(f"columns.{kind}" for kind in sorted(kinds, reverse=True))
    remedy = f'Remove {pronoun} from {lists}, or set scaling.constant = "drop".'
    return DataError(
        f"{counted(len(dropped), 'column')} {verb} constant in the {counted(rows, 'training row')}: "
        f"{listed(shown)}",
        f"A constant column has no scale. {remedy if others else 'List at least one column that varies.'}",
    )
