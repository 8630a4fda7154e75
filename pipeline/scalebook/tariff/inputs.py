"""The inputs of a tariff: each column, read once for all of the models that use it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from scalebook.config import Reading
from scalebook.design.design import Derived, Design, NumberInput
from scalebook.design.levels import LOOKALIKE, MISSING, MISSING_LEVEL, OTHER_LEVEL, UNSEEN, LevelInput
from scalebook.errors import ConfigError
from scalebook.phrases import quoted

Models = Mapping[str, Design]  # by name
Setting = TypeVar("Setting")
_Codes = tuple[int, ...]  # one for each model that uses a column


@dataclass(frozen=True)
class JointLevels:
    """A level here is a combination of the models' own levels, which may be pooled differently."""

    input: LevelInput
    own_codes: dict[str, tuple[int, ...]]  # for each model, its code at each of these levels


@dataclass(frozen=True)
class Inputs:
    numbers: tuple[NumberInput, ...]
    categories: dict[str, JointLevels]
    derived: tuple[Derived, ...]
    reading: Reading
    units: dict[str, str]


def joint_inputs(models: Models) -> Inputs:
    _check_roles(models)
    numbers: dict[str, list[NumberInput]] = defaultdict(list)
    categories: dict[str, dict[str, LevelInput]] = defaultdict(dict)
    for name, design in models.items():
        for number in design.numbers:
            numbers[number.column].append(number)
        for category in design.categories:
            categories[category.column][name] = category
    needed = {*numbers, *(design.model.extra_column for design in models.values())}
    derived = {column.column: column for design in models.values() for column in design.derived}
    reading = {
        key: _agreed(f"data.{key}", {name: getattr(design.reading, key) for name, design in models.items()})
        for key in Reading.model_fields
        if key != "missing_in"
    }
    reading["missing_in"] = _own_markers(models)
    units = {
        column: _agreed(f"the unit of {column}", declared)
        for column in numbers
        if (declared := {name: own.units[column] for name, own in models.items() if column in own.units})
    }
    return Inputs(
        numbers=tuple(
            NumberInput(column, any(use.required for use in uses), all(use.is_flag for use in uses))
            for column, uses in numbers.items()
        ),
        categories={column: _joint_levels(column, uses) for column, uses in categories.items()},
        derived=tuple(column for name, column in derived.items() if name in needed),
        reading=Reading().overridden(**reading),
        units=units,
    )


def _own_markers(models: Models) -> dict[str, tuple[float, ...]]:
    """A column's own markers concern only the models that read it."""
    by_column: dict[str, dict[str, tuple[float, ...]]] = defaultdict(dict)
    for name, design in models.items():
        for column in _roles_in(design):
            by_column[column][name] = design.reading.missing_in.get(column, ())
    agreed = {column: _agreed(f"data.missing_in.{column}", own) for column, own in by_column.items()}
    return {column: markers for column, markers in agreed.items() if markers}


def _differently(subject: str, ways: Iterable[str], remedy: str) -> ConfigError:
    return ConfigError(f"the models read {subject} in different ways: {'; '.join(ways)}", remedy)


def _agreed(setting: str, by_model: Mapping[str, Setting]) -> Setting:
    def comparable(value: Setting) -> object:
        return frozenset(value) if isinstance(value, tuple) else value

    if len(set(map(comparable, by_model.values()))) > 1:
        shown = {name: list(value) if isinstance(value, tuple) else value for name, value in by_model.items()}
        ways = (f"{setting} is {value!r} in {name}" for name, value in shown.items())
        raise _differently("their columns", ways, "Give them the same setting, and fit again.")
    return next(iter(by_model.values()))


def _check_roles(models: Models) -> None:
    roles: dict[str, dict[str, object]] = defaultdict(dict)
    for name, design in models.items():
        for column, role in _roles_in(design).items():
            roles[column][name] = role
    for column, by_model in roles.items():
        if len(set(by_model.values())) > 1:
            ways = (f"as {_described(role)} in {name}" for name, role in by_model.items())
            raise _differently(column, ways, "Give it one meaning in all of them, and fit again.")
    for name, design in models.items():
        target = design.response.column if design.response else None
        if target in roles:
            uses = [f"as the target in {name}", *(f"as an input in {other}" for other in roles[target])]
            raise _differently(str(target), uses, "A price cannot depend on an outcome. Fit without it.")


def _roles_in(design: Design) -> dict[str, object]:
    """Of the columns that a prediction needs. That of a derived one is its formula."""
    needed = [number.column for number in design.prediction_numbers]
    roles: dict[str, object] = dict.fromkeys(design.ingredients_of(*needed), "a number")
    roles |= {column.column: column for column in design.derived if column.column in needed}
    return roles | {category.column: "levels" for category in design.categories}


def _described(role: object) -> str:
    return "a derived column of its own" if isinstance(role, Derived) else str(role)


def _joint_levels(column: str, uses: Mapping[str, LevelInput]) -> JointLevels:
    """A cell that any model refuses is refused. Every other gets what each model would make of it."""
    similar = _agreed("data.similar_levels", {name: use.similar for name, use in uses.items()})
    first = next(iter(uses.values()))
    own_levels = dict.fromkeys(level for use in uses.values() for level in use.levels if level != OTHER_LEVEL)
    other_texts = dict.fromkeys(text for use in uses.values() for text, _ in use.aliases)
    levels = {level: codes for level in own_levels if (codes := _codes_of(level, column, uses))}

    def code_for(codes: _Codes) -> int:
        """That of a level that is priced so, which is the pool unless one of a model's own levels is."""
        if codes not in levels.values() and levels.setdefault(OTHER_LEVEL, codes) != codes:
            ways = [f"{name} pools its own levels and has its own rule for new ones" for name in uses]
            raise _differently(column, ways, f'Fit them with features.{column}.unseen = "other".')
        return list(levels.values()).index(codes)

    unseen_codes, missing_codes = (_resolved([code] * len(uses), uses) for code in (UNSEEN, MISSING))
    if unseen_codes and first.unseen != "error" and first.levels[first.unseen] == OTHER_LEVEL:
        levels[OTHER_LEVEL] = unseen_codes
    aliases = {text: _codes_of(text, column, uses) for text in other_texts if text not in own_levels}
    joint = LevelInput(
        column,
        levels=(),
        aliases=tuple((text, code_for(codes)) for text, codes in aliases.items() if codes),
        unseen=code_for(unseen_codes) if unseen_codes else "error",
        missing=code_for(missing_codes) if missing_codes else "error",
        similar=similar,
    )
    if not levels:
        raise _differently(column, ["they have no level in common"], "Fit them on rows of one portfolio.")
    if missing_codes and levels.get(MISSING_LEVEL) == missing_codes:
        joint = replace(joint, missing=list(levels).index(MISSING_LEVEL))
    elif missing_codes == unseen_codes and first.missing == "unseen":
        joint = replace(joint, missing="unseen")
    if unseen_codes and levels.get(OTHER_LEVEL) == unseen_codes:
        joint = replace(joint, unseen=list(levels).index(OTHER_LEVEL), pooled_marks=first.pooled_marks)
    own_codes = dict(zip(uses, zip(*levels.values(), strict=True), strict=True))
    return JointLevels(replace(joint, levels=tuple(levels)), own_codes)


def _codes_of(text: str, column: str, uses: Mapping[str, LevelInput]) -> _Codes | None:
    for name, use in uses.items():
        if use.code_of(text) == LOOKALIKE or use.resolved(use.code_of(text)) != use.resolved(
            use.code_of(text, True)
        ):
            ways = [f"{name} has another spelling of the level {quoted(text)}"]
            raise _differently(column, ways, "Spell it alike in their training rows, and fit again.")
    return _resolved([use.code_of(text) for use in uses.values()], uses)


def _resolved(read_codes: Sequence[int], uses: Mapping[str, LevelInput]) -> _Codes | None:
    """None if any model refuses the cell."""
    codes = [use.resolved(code) for use, code in zip(uses.values(), read_codes, strict=True)]
    taken = tuple(code for code in codes if code is not None and code != MISSING)
    return taken if len(taken) == len(codes) else None
