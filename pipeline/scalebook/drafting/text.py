"""A draft as a commented TOML file."""

from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np
import tomlkit

from scalebook.config import SIDES
from scalebook.design.levels import likeness
from scalebook.drafting.column import Column
from scalebook.drafting.draft import LEAK, Draft
from scalebook.drafting.family import positive_level
from scalebook.drafting.names import hints_at
from scalebook.drafting.splits import splits_by_time
from scalebook.phrases import counted, listed, printable

_MOST_SUGGESTIONS = 6
_DOUBTS = {"number": " It could be a measurement.", "levels": " It could be levels.", "id": ""}


def config_text(draft: Draft, name: str, source: str | None) -> str:
    """A frame has no `source`."""
    rows = counted(draft.profile.rows, "row")
    head = [_comment(f"Drafted by `scalebook init` from {rows}. Read it, then `scalebook run` it.")]
    sections = [
        [*head, _entry("name", name)],
        _data(draft, source),
        _split(draft),
        _columns(draft),
        _scaling(draft),
        _model(draft),
        _pooling(draft),
        _suggestions(draft),
    ]
    return "\n\n".join(filter(None, map("\n".join, sections))) + "\n"


def _as_toml(value: object) -> object:
    if isinstance(value, dict):
        table = tomlkit.inline_table()
        table.update({key: _as_toml(item) for key, item in value.items()})
        return table
    if isinstance(value, list | tuple):
        array = tomlkit.array()
        array.extend(map(_as_toml, value))
        return array.multiline(len(array.as_string()) > 90)
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 1e15 else value


def _entry(key: str, value: object) -> str:
    return tomlkit.dumps({key: _as_toml(value)}).rstrip()


def _readable(text: str) -> str:
    """In single quotes where TOML allows, since the double quotes of SQL then need no escapes."""
    return tomlkit.string(text, literal=text.isprintable() and "'" not in text).as_string()


def _comment(text: str) -> str:
    return "# " + printable(text)


def _counts(pairs: Iterable[tuple[str, int]]) -> str:
    return listed(f"{name} ({count:,})" for name, count in pairs if count)


def _rows_like(draft: Draft, in_sample: int) -> str:
    """How many of all rows stand behind so many of the sample."""
    if draft.profile.is_complete:
        return f"{in_sample:,}"
    return (
        f"about {float(f'{in_sample * draft.profile.rows / len(draft.sides):.2g}'):,.0f}"
        if in_sample
        else "a few"
    )


def _data(draft: Draft, source: str | None) -> Iterator[str]:
    yield "[data]"
    yield (
        _entry("source", source)
        if source
        else "# Name a source here, or pass the frame: sb.fit(config, data=frame)"
    )
    if draft.required:
        rows = _rows_like(draft, int((draft.sides < 0).sum()))
        yield _comment(f"This leaves out the rows that have no {' or no '.join(draft.required)} ({rows}).")
        tests = ['"{}" {}'.format(name.replace('"', '""'), test) for name, test in draft.required.items()]
        yield f"where = {_readable(' AND '.join(tests))}"
    reading = draft.profile.reading.model_dump(exclude_defaults=True)
    numbers = {column.name for column in draft.numbers}
    if own := {name: markers for name, markers in reading.pop("missing_in", {}).items() if name in numbers}:
        reading["missing_in"] = own
    if draft.profile.markers and reading.keys() & {"missing_values", "missing_in"}:
        markers = _counts(draft.profile.markers.items())
        yield _comment(f"These seem to mean missing: {markers}. Move any real number to real_values.")
    for evidence in draft.profile.dropped_rows:
        yield _comment(f"This drops a row, so check that it is not a record: {evidence}.")
    yield from (_entry(key, value) for key, value in reading.items())
    if draft.real_values:
        yield _comment(
            "These stand out among the training rows. Move any that means missing to missing_values."
        )
        yield _entry("real_values", draft.real_values)
    alike = []
    for column in draft.features("levels"):
        levels = sorted(column.tally.levels or ())
        spellings = Counter(map(likeness, levels))
        alike += [f"{column.name}={level}" for level in levels if spellings[likeness(level)] > 1]
    if alike:
        yield _comment(f'These levels look alike: {listed(alike)}. If they differ, write "keep".')
        yield _entry("similar_levels", "merge")


def _split(draft: Draft) -> Iterator[str]:
    rule = draft.rule
    reasons = {
        "key": f"Rows with the same {listed(rule.key)} stay together, and stay put when the file grows.",
        "time": "Train on the past and validate on the latest rows.",
        "column": "The file says which rows are which.",
        "random": "No key or date divides the rows. If rows belong together, split by their key.",
        "none": "No rows can be held out.",
    }
    counts = np.bincount(draft.sides[draft.sides >= 0], minlength=len(SIDES)).tolist()
    sizes = [f"{side} ({_rows_like(draft, rows)})" for side, rows in zip(SIDES, counts, strict=True) if rows]
    yield "[split]"
    yield _comment(f"{reasons[rule.method]} Rows: {listed(sizes)}.")
    for key, value in rule.model_dump(exclude_defaults=True).items():
        yield _entry(key, value[0] if key == "key" else value)
    by_time = next(splits_by_time(draft.profile, draft.roles, draft.target), None)
    if by_time and rule.method == "key":
        keys = by_time.model_dump(exclude_defaults=True).items()
        yield _comment(f"To validate on later rows instead: {', '.join(_entry(*pair) for pair in keys)}")


def _columns(draft: Draft) -> Iterator[str]:
    yield "[columns]"
    for key, kind in (("numeric", "number"), ("categorical", "levels")):
        if draft.features(kind):
            yield _entry(key, [column.name for column in draft.features(kind)])
    for column in draft.features("levels"):
        if reason := draft.roles[column.name].reason:
            yield _comment(f"{column.name} is levels, since {reason}. If not, list it as numeric.")
    codes = [column.name for column in draft.features("number") if _may_be_code(column)]
    if codes:
        yield _comment(f"If these numbers are codes, list them as categorical: {listed(codes)}")
    if draft.target and (draft.has_model or draft.target.is_number):
        yield _entry("target", draft.target.name)
    if draft.target and draft.has_classes:
        yield _entry("positive", positive_level(draft.target))
    for key, choice, meaning in (
        ("exposure", draft.exposure, "A prediction is in proportion to this column"),
        ("weight", draft.weight, "A row counts in proportion to this column"),
    ):
        if choice:
            yield _comment(f"{meaning}, since {choice.reason}. If not, list it as numeric.")
            yield _entry(key, choice.column.name)
    sizes = [column.name for column in draft.features("number") if hints_at(column.name, "size")]
    if sizes and draft.family == "poisson" and not (draft.exposure or draft.weight):
        yield _comment(
            f"If the count is in proportion to one of these, make it the exposure: {listed(sizes)}"
        )
    if units := {column.name: column.format.unit for column in draft.numbers if column.format.unit}:
        yield _comment("These units are typed in the cells.")
        yield _entry("units", units)
    for name in draft.columns:
        role = draft.roles.get(name)
        if role and role.kind not in ("number", "levels"):
            reason = f"{role.reason.removesuffix('.')}.{_DOUBTS[role.otherwise]}"
            yield _comment(f"Not a feature: {name or 'the unnamed column'}, since {reason}")

    if any(role.reason.startswith(LEAK) for role in draft.roles.values()):
        yield "# A column that gives the target away is an honest feature only if it is known beforehand."


def _may_be_code(column: Column) -> bool:
    if not column.is_whole or not 2 < column.distinct <= min(12, len(column.cells) / 10):
        return False
    return column.tally.lowest in (0, 1) and column.tally.highest - column.tally.lowest < column.distinct


def _policies(draft: Draft) -> Iterator[tuple[str, str, str]]:
    """The evidence, the key and the value of each policy that the data needs."""
    features = draft.features()
    if gaps := _counts((column.name, column.tally.missing) for column in features):
        yield (
            f"Missing values: {gaps}. Numbers get the mean.",
            "missing",
            "mean",
        )
    if draft.target and draft.target.tally.missing:
        rows = counted(draft.target.tally.missing, "row")
        yield f"{draft.target.name} is missing in {rows}.", "missing_target", "skip"
    if constant := [column.name for column in features if not draft.varies(column)]:
        yield f"Constant in the training rows: {listed(constant)}.", "constant", "drop"
    with_levels = [column for column in draft.features("levels") if column.name not in constant]
    if unseen := [column.name for column in with_levels if _may_have_unseen_levels(draft, column)]:
        policy, price = (
            ("other", "the common mean") if draft.is_auto else ("reference", "the reference level")
        )
        yield (
            f"Training may lack some levels of {listed(unseen)}. They are taken as {price}.",
            "unseen",
            policy,
        )


def _may_have_unseen_levels(draft: Draft, column: Column) -> bool:
    trained = column.at(draft.training)
    if column.is_number and not draft.profile.is_complete:
        return True
    levels = column.distinct if column.is_number else len(column.tally.levels or ())
    return trained.distinct < levels or bool(column.tally.missing and trained.is_present.all())


def _scaling(draft: Draft) -> list[str]:
    lines = []
    for evidence, key, value in _policies(draft):
        lines += [_comment(evidence), _entry(key, value)]
    return ["[scaling]", *lines] if lines else []


def _model(draft: Draft) -> Iterator[str]:
    yield from (_comment(f"Check this: {caution}.") for caution in draft.cautions)
    if not draft.has_model:
        if draft.target:
            yield "# No [model]: the target is constant, or there are too many features."
        return
    yield "[model]"
    if draft.target and draft.family != "gaussian":
        yield _comment(f"{draft.target.name} {draft.family_reason}.")
        yield _entry("family", draft.family)
    if draft.family == "tweedie":
        yield "power = 1.5        # between Poisson's 1 and gamma's 2"
    if draft.is_auto:
        yield 'penalty = "auto"   # each column is shrunk by how little the training rows support it'
    if draft.family != "gaussian":
        yield 'shape = "smooth"   # the effect of each number may bend'
    if draft.is_auto:
        return
    yield "l1_ratio = 0.0   # 0 is ridge, 1 is lasso"
    if draft.training.sum() < 10:
        yield "penalty = 0.1    # There are too few training rows to cross-validate."
    else:
        yield 'penalty = "cv"   # chosen by cross-validation within the training rows'


def _heading(name: str) -> str:
    return f"[features.{tomlkit.key(name).as_string()}]"


def _pooling(draft: Draft) -> Iterator[str]:
    for name, rows in draft.pooled.items():
        yield _comment(f"{name} has too many levels for a quick fit, so its rare ones are pooled.")
        yield from (_heading(name), _entry("pool_below", rows), _entry("unseen", "other"))


def _suggestions(draft: Draft) -> Iterator[str]:
    """Shapes make these needless."""
    ratios, training = {}, draft.training
    for column in draft.features("number") if draft.family == "gaussian" else ():
        values = column.values[training & (column.values > 0)]
        if column.tally.lowest >= 0 and len(values) >= 50:
            ratios[column] = float(np.quantile(values, 0.99) / np.median(values))
    long_tailed = [column for column, ratio in ratios.items() if ratio >= 5]
    if long_tailed:
        yield "# Steps to consider. To take one, remove the # before its heading and its keys."
    for column in long_tailed[:_MOST_SUGGESTIONS]:
        yield "#"
        yield _comment(
            f"{column.name} has a long tail: its 99th percentile is {ratios[column]:,.0f} times its median."
        )
        yield _comment(_heading(column.name))
        yield _comment(_entry("function", "log" if column.tally.lowest > 0 else "log1p"))
