"""A draft as a commented TOML file."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

import tomlkit

from scalebook import limits
from scalebook.config import SIDES
from scalebook.design.levels import likeness
from scalebook.drafting import advice
from scalebook.drafting.draft import Draft, varies
from scalebook.phrases import counted, listed

_MOST_SUGGESTIONS = 12


def config_text(draft: Draft, name: str, source: str) -> str:
    rows = counted(sum(draft.rows), "row")
    head = [_comment(f"Drafted by `scalebook init` from {rows}. Read it, then `scalebook run` it.")]
    sections = [
        [*head, _entry("name", name)],
        _data(draft, source),
        _split(draft),
        _columns(draft),
        _scaling(draft),
        _steps(draft),
        _model(draft),
    ]
    return "\n\n".join(filter(None, map("\n".join, sections))) + "\n"


def _entry(key: str, value: object) -> str:
    """One `key = value` of TOML."""
    if isinstance(value, dict):
        table = tomlkit.inline_table()
        table.update(value)
        return tomlkit.dumps({key: table}).rstrip()
    if isinstance(value, list | tuple):
        array = tomlkit.array()
        array.extend(int(item) if isinstance(item, float) and item.is_integer() else item for item in value)
        value = array.multiline(len(array.as_string()) > 90)
    return tomlkit.dumps({key: value}).rstrip()


def _comment(text: str) -> str:
    return "# " + re.sub(r"[\x00-\x1f\x7f]", " ", text)


def _counts(pairs: Iterable[tuple[str, int]]) -> str:
    return listed(f"{name} ({count:,})" for name, count in pairs if count)


def _data(draft: Draft, source: str) -> Iterator[str]:
    yield "[data]"
    yield _entry("source", source)
    for key, value in draft.reading.model_dump(exclude_defaults=True).items():
        if key == "missing_values" and draft.markers:
            markers = _counts(draft.markers.items())
            yield _comment(f"These seem to mean missing: {markers}. Remove any that is a real value.")
        yield _entry(key, value)
    alike = []
    for column in draft.features("category"):
        levels = [level for level in column.levels if level is not None]
        spellings = Counter(map(likeness, levels))
        alike += [f"{column.name}={level}" for level in levels if spellings[likeness(level)] > 1]
    if alike:
        yield _comment(f'These levels look alike: {listed(alike)}. If they differ, write "keep".')
        yield _entry("similar_levels", "merge")


def _split(draft: Draft) -> Iterator[str]:
    rule = draft.rule
    has_dates = any(column.kind == "date" for column in draft.columns)
    lack = "No key was found, and no date divides the rows well" if has_dates else "No key or date was found"
    reasons = {
        "key": f"Rows with the same {listed(rule.key)} stay together, and stay put when the file grows.",
        "time": "Train on the past and validate on the latest rows.",
        "column": "The file says which rows are which.",
        "random": f"{lack}. If rows belong together, as by customer, split by that key.",
        "none": "There are too few rows to hold any out.",
    }
    yield "[split]"
    yield _comment(f"{reasons[rule.method]} Rows: {_counts(zip(SIDES, draft.rows, strict=True))}.")
    for key, value in rule.model_dump(exclude_defaults=True).items():
        yield _entry(key, value[0] if key == "key" else value)
    if draft.by_time and rule.method != "time":
        keys = draft.by_time[0].model_dump(exclude_defaults=True).items()
        yield _comment(f"To validate on later rows instead: {', '.join(_entry(*pair) for pair in keys)}")


def _columns(draft: Draft) -> Iterator[str]:
    yield "[columns]"
    for key, kind in (("numeric", "number"), ("categorical", "category")):
        if draft.features(kind):
            yield _entry(key, [column.name for column in draft.features(kind)])
    if draft.target:
        yield _entry("target", draft.target.name)
    if draft.target and draft.target.kind == "category":
        yield _entry("positive", advice.positive_level(draft.target))
    if draft.exposure:
        yield _comment("The model is of a rate: a prediction is in proportion to this column.")
        yield _entry("exposure", draft.exposure.name)
    if draft.weight:
        yield _comment("The target is an average over this column, so a row counts in proportion to it.")
        yield _entry("weight", draft.weight.name)
    units = {column.name: column.unit for column in draft.columns if column.kind == "number" and column.unit}
    if units:
        yield _comment("These units are typed in the cells.")
        yield _entry("units", units)
    codes = [
        column.name for column in draft.features("number") if advice.may_be_code(column, sum(draft.rows))
    ]
    if codes:
        yield _comment(f"If these numbers are codes, list them as categorical: {listed(codes)}")
    for column in draft.columns:
        if column.kind not in ("number", "category"):
            yield _comment(f"Not a feature: {column.name}, since {column.why.removesuffix('.')}.")


def _policies(draft: Draft) -> Iterator[tuple[str, str, str]]:
    """The evidence, the key and the value of each policy that the file needs."""
    features = draft.features("number") + draft.features("category")
    if gaps := _counts((column.name, column.missing) for column in features):
        evidence = f"Missing values: {gaps}. A number gets the training mean, a category its own level."
        yield evidence, "missing", "mean"
    if draft.target and draft.target.missing_in_training:
        rows = counted(draft.target.missing_in_training, "training row")
        yield f"{draft.target.name} is missing in {rows}.", "missing_target", "skip"
    constant = [column.name for column in draft.features() if not varies(column)]
    if constant:
        rows = counted(draft.rows[0], "training row")
        yield f"Constant in the {rows}: {listed(constant)}.", "constant", "drop"
    unseen = _counts(
        (column.name, sum(column.levels[level] for level in column.levels.keys() - column.training_levels))
        for column in filter(varies, draft.features("category"))
    )
    if unseen:
        yield f"Rows with a level that training lacks: {unseen}.", "unseen", "reference"


def _scaling(draft: Draft) -> list[str]:
    lines = []
    for evidence, key, value in _policies(draft):
        lines += [_comment(evidence), _entry(key, value)]
    return ["[scaling]", *lines] if lines else []


def _steps(draft: Draft) -> Iterator[str]:
    suggestions = [(column.name, *step) for column in draft.features() for step in advice.steps_for(column)]
    if suggestions:
        yield _comment("Steps to consider. To take one, remove the # before its heading and its keys.")
    for name, evidence, keys in suggestions[:_MOST_SUGGESTIONS]:
        yield "#"
        yield _comment(f"{name} has {evidence}.")
        yield _comment(f"[features.{tomlkit.key(name).as_string()}]")
        yield from (_comment(_entry(*pair)) for pair in keys.items())


def _model(draft: Draft) -> Iterator[str]:
    if draft.target is None:
        return
    width = len(draft.features("number")) + sum(
        len(column.levels) - 1 for column in draft.features("category")
    )
    if width > limits.MODEL_FEATURES or not varies(draft.target):
        yield _comment(
            f"No [model]: it needs a target that varies, and at most {limits.MODEL_FEATURES:,} features."
        )
        return
    yield "[model]"
    if draft.family != "gaussian":
        yield _comment(f"{draft.target.name} {draft.family_evidence}.")
        yield _entry("family", draft.family)
    if draft.family == "tweedie":
        yield "power = 1.5      # between Poisson's 1 and gamma's 2"
    yield "l1_ratio = 0.0   # 0 is ridge, 1 is lasso"
    if draft.rows[0] - draft.target.missing_in_training < 10:
        yield "penalty = 0.1    # There are too few training rows to cross-validate."
    else:
        yield 'penalty = "cv"   # chosen by cross-validation within the training rows'
