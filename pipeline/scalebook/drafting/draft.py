"""Draft a commented config from a file."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import polars as pl

from scalebook import limits, split
from scalebook.config import PARTITIONS, Reading, Split
from scalebook.drafting import survey
from scalebook.drafting.survey import Column
from scalebook.errors import DataError
from scalebook.locations import locate
from scalebook.phrases import counted, listed, number_text
from scalebook.read.contract import Contract, Use
from scalebook.read.files import DataFile, find_files
from scalebook.read.input import joined
from scalebook.read.source import Source, task_rows
from scalebook.read.spelling import USUAL_MARKERS


@dataclass(frozen=True)
class _Plan:
    columns: list[Column]
    target: Column | None
    rule: Split
    reading: Reading
    rows: list[int]
    markers: Counter[str]

    def features(self, kind: str) -> list[Column]:
        return [column for column in self.columns if column.kind == kind and column is not self.target]


def draft(pattern: str, written_as: str, target: str | None, reading: Reading) -> tuple[str, list[str]]:
    """The config's text, and warnings about columns that had to be left out."""
    plan = _plan(find_files([pattern], Path()), target, reading)
    warnings, chosen = [], plan.target
    for column in plan.columns:
        if column.problem and column is chosen:
            raise DataError(f"in {pattern}, {column.problem}", column.remedy)
        if column.problem:
            column.kind, column.why = "other", f"{column.problem}. {column.remedy}"
            warnings.append(f"left out of the features: {column.why}")
        elif len(column.levels) > survey.MOST_LEVELS:
            column.kind, column.why = "other", f"it has more than {survey.MOST_LEVELS} levels"
    if target is not None and chosen is None:
        warnings.append(
            f"{target} is not a number, so the config only scales. It is passed through, for a classifier."
        )
    if not any(_varies(column) for column in plan.features("number") + plan.features("category")):
        raise DataError(
            f"{pattern} has no column that could be a feature",
            "\n".join(
                f"{column.name}: {column.why or 'it is constant, or the target'}"
                for column in plan.columns[:8]
            ),
        )
    name = re.sub(r"\W+", "-", locate(pattern).name.partition(".")[0]).strip("-").lower() or "data"
    sections = [_data(plan, written_as), _split(plan), _columns(plan), _scaling(plan), _model(plan)]
    head = (
        f"# Drafted by `scalebook init` from {counted(sum(plan.rows), 'row')}. Read it, then "
        "`scalebook run` it."
    )
    return "\n\n".join(
        [f"{head}\nname = {_value(name)}", *filter(None, map("\n".join, sections))]
    ) + "\n", warnings


def _plan(
    files: list[DataFile], target: str | None, reading: Reading, markers: Counter[str] | None = None
) -> _Plan:
    # A target that is text only has to exist, and a category may be of any type.
    first = Source.of_files(files, Contract(() if target is None else ((target, "category"),)), reading)
    shared = [name for name in first.inputs[0].schema if all(name in one.schema for one in first.inputs)]
    shared = [name for name in shared if first.inputs[0].schema[name] != pl.Object]
    if len(shared) > limits.FEATURES + 100:
        raise DataError(
            f"{len(shared):,} columns are past the limit of {limits.FEATURES:,} features", "Use fewer."
        )
    piece = max(
        next(first.tasks(shared, task_rows(len(shared)), keep_text=True), []),
        key=lambda one: len(one.chunk.places),
        default=None,
    )
    if piece is None or not len(piece.chunk.places):
        raise DataError(
            f"{files[0].location} has a header but no rows", "Check the export that should have filled it."
        )
    batch = joined([piece])
    columns = [survey.classify(batch, name, name in piece.input.cells) for name in shared]
    chosen = next((column for column in columns if column.name == target), None)
    if chosen and chosen.kind == "id" and batch.column(chosen.name).cast(float, strict=False).count():
        chosen.kind = "number"
    if chosen and chosen.kind != "number":
        chosen.kind, chosen.why, chosen = "other", "it is the target, and is not a number", None
    uses: dict[str, Use] = {"number": "number", "category": "category"}
    used = [column for column in columns if column.kind in uses]
    units = {column.name: column.unit for column in used if column.unit}
    for rule in _rules(columns):
        fresh = [
            replace(column, markers=Counter(), levels=Counter(), training_levels=set(), sentinels=Counter())
            for column in used
        ]
        contract = Contract(
            (*((column.name, uses[column.kind]) for column in used), *split.columns_used(rule)), units=units
        )
        goal = next((column for column in fresh if column.name == target), None)
        try:
            rows = survey.count(Source.of_files(files, contract, reading), fresh, rule, goal)
        except DataError:
            if rule.method in ("random", "none"):
                raise
            continue  # A key or a date that is bad further down.
        if rule.method == "none" or (
            rows[0] >= max(4, sum(rows) * (rule.method != "column") / 2) and rows[1]
        ):
            break
    counted_columns = {column.name: column for column in fresh}
    plan = _Plan(
        [counted_columns.get(one.name, one) for one in columns],
        goal,
        rule,
        reading,
        rows,
        markers or Counter(),
    )
    if markers is None and (found := _markers(plan)):
        declared = [*reading.missing_values, *(float(text) if text[-1].isdigit() else text for text in found)]
        return _plan(files, target, reading.overridden(missing_values=declared), found)
    return plan


def _markers(plan: _Plan) -> Counter[str]:
    numeric = [column for column in plan.columns if column.kind == "number"]
    found = sum((column.markers for column in numeric), Counter[str]())
    levels = sum((column.levels for column in plan.columns), Counter[str | None]())
    # NA needs declaring only if categories have it too, and is believed there only because numbers have it.
    wanted = {text for text in found if text.lower() not in USUAL_MARKERS or text in levels}
    markers = Counter(
        {text: found[text] + levels[text] for text in sorted(wanted - set(plan.reading.missing_values))}
    )
    for value in survey.sentinels(numeric):
        markers[number_text(value)] = sum(column.sentinels[value] for column in numeric)
    return markers


def _rules(columns: Sequence[Column]) -> Iterator[Split]:
    """Splits to try, best first."""
    yield from (Split(method="column", column=one.name) for one in columns if one.kind == "partition")
    keys = [one for one in columns if one.key_worthy]
    # An id that repeats ties rows together, which a random split would leak.
    keys.sort(key=lambda one: not re.search(r"(?i:id|key)\W*$", one.name))
    yield from (Split(method="key", key=(one.name,)) for one in keys[:2])
    for one in [one for one in columns if one.times is not None and one.distinct >= 20][:2]:
        yield Split(method="time", column=one.name, validation_from=_late_date(one))
    yield Split(method="random")
    yield Split(method="none")


def _late_date(column: Column) -> date:
    assert column.times is not None
    return date(1970, 1, 1) + timedelta(days=int(np.quantile(column.times, 0.8) // 86_400e6))


def _value(value: object) -> str:
    if isinstance(value, list | tuple):
        items = [_value(item) for item in value]
        short = f"[{', '.join(items)}]"
        return short if len(short) <= 90 else "[\n" + "".join(f"    {item},\n" for item in items) + "]"
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
    return number_text(value) if isinstance(value, float) else str(value)


def _comment(text: str) -> str:
    return "# " + re.sub(r"[\x00-\x1f\x7f]", " ", text)


def _counts(pairs: Iterable[tuple[str, int]]) -> str:
    return listed(f"{name} ({count:,})" for name, count in pairs if count)


def _data(plan: _Plan, source: str) -> Iterator[str]:
    yield f"[data]\nsource = {_value(source)}"
    for key, value in plan.reading.model_dump(exclude_defaults=True).items():
        if key == "missing_values" and plan.markers:
            yield _comment(
                f"These seem to mean missing: {_counts(plan.markers.items())}. Remove any that is a "
                "real value."
            )
        yield f"{key} = {_value(value)}"


def _split(plan: _Plan) -> Iterator[str]:
    rule = plan.rule
    reasons = {
        "key": f"Rows with the same {listed(rule.key)} stay together, and stay put when the file grows.",
        "time": "Train on the past and validate on the latest rows.",
        "column": "The file says which rows are which.",
        "random": "No key or date was found. If rows belong together, as by customer, split by that key.",
        "none": "There are too few rows to hold any out.",
    }
    yield "[split]"
    yield _comment(f"{reasons[rule.method]} Rows: {_counts(zip(PARTITIONS, plan.rows, strict=True))}.")
    for key, value in rule.model_dump(exclude_defaults=True).items():
        yield f"{key} = {_value(value[0] if key == 'key' else value)}"
    dates = [one for one in plan.columns if one.times is not None and one.distinct >= 20]
    if dates and rule.method != "time":
        other = f'method = "time", column = {_value(dates[0].name)}, validation_from = {_late_date(dates[0])}'
        yield _comment(f"To validate on later rows instead: {other}")


def _columns(plan: _Plan) -> Iterator[str]:
    yield "[columns]"
    for key, kind in (("numeric", "number"), ("categorical", "category")):
        if names := [column.name for column in plan.features(kind)]:
            yield f"{key} = {_value(names)}"
    if plan.target:
        yield f"target = {_value(plan.target.name)}"
    if units := [column for column in plan.columns if column.kind == "number" and column.unit]:
        yield _comment("These units are typed in the cells.")
        yield "units = { " + ", ".join(f"{_value(one.name)} = {_value(one.unit)}" for one in units) + " }"
    if codes := [
        one.name for one in plan.features("number") if 2 < one.distinct <= min(10, sum(plan.rows) / 10)
    ]:
        yield _comment(
            f"These numbers take few values. If they are codes, list them as categorical: {listed(codes)}"
        )
    for column in plan.columns:
        if column.kind not in ("number", "category"):
            yield _comment(f"Not a feature: {column.name}, since {column.why.removesuffix('.')}.")


def _varies(column: Column) -> bool:
    return column.training_range[0] < column.training_range[1] or len(column.training_levels) > 1


def _scaling(plan: _Plan) -> Iterator[str]:
    features = plan.features("number") + plan.features("category")
    policies = []
    if gaps := _counts((column.name, column.missing) for column in features):
        policies += [
            f"Missing values: {gaps}. A number gets the training mean, a category its own level.",
            'missing = "mean"',
        ]
    if plan.target and (absent := plan.target.missing_in_training):
        policies += [
            f"{plan.target.name} is missing in {counted(absent, 'training row')}.",
            'missing_target = "skip"',
        ]
    if constant := [column.name for column in features if not _varies(column)]:
        policies += [
            f"Constant in the {counted(plan.rows[0], 'training row')}: {listed(constant)}.",
            'constant = "drop"',
        ]
    new = [
        (
            column.name,
            sum(rows for level, rows in column.levels.items() if level not in column.training_levels),
        )
        for column in plan.features("category")
        if _varies(column)
    ]
    if unseen := _counts(new):
        policies += [f"Rows with a level that training lacks: {unseen}.", 'unseen = "reference"']
    if policies:
        yield "[scaling]"
        yield from (line if index % 2 else _comment(line) for index, line in enumerate(policies))


def _model(plan: _Plan) -> Iterator[str]:
    if plan.target is None:
        return
    width = len(plan.features("number")) + sum(len(column.levels) - 1 for column in plan.features("category"))
    if width > limits.MODEL_FEATURES or not _varies(plan.target):
        yield _comment(
            f"No [model]: it needs a target that varies, and at most {limits.MODEL_FEATURES:,} features."
        )
        return
    yield "[model]\nl1_ratio = 0.0   # 0 is ridge, 1 is lasso"
    if plan.rows[0] - plan.target.missing_in_training < 10:
        yield "penalty = 0.1    # There are too few training rows to cross-validate."
    else:
        yield 'penalty = "cv"   # chosen by cross-validation within the training rows'
